"""The four plots put the right numbers on their axes."""

import math

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from pictures import Picture, parse_number
from small_modules import Line, Recurrence, Residual

import nn
from autodiff import Value

POINTS = [[-2, -2], [-2, 1], [2, -1], [2, 2]]
LINE = nn.MLP.from_theta([[[-1, 2, 1]]])  # its boundary is 2x₁ + x₂ = 1


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def get_contours(ax):
    contours = [c for c in ax.collections if isinstance(c, ContourSet) and not c.filled]
    return [contour.get_paths()[0].vertices for contour in contours]


def get_displayed_texts(texts):
    """What Matplotlib draws for each text, which must not be mathtext."""
    results = [text._preprocess_math(text.get_text()) for text in texts]
    assert not any(is_math for _, is_math in results)
    return [string.lstrip() for string, _ in results]


def get_legend_texts(ax):
    return get_displayed_texts(ax.get_legend().texts)


def test_cost_starts_at_epoch_0_and_switches_to_log_scale():
    def plot_run(epochs):  # with x = 0 only the bias learns, and each step halves it
        net = nn.MLP.from_theta([[[1, 0]]], output="linear")
        return nn.plot_cost(nn.train(net, [0], [0], method="gd", lr=0.5, epochs=epochs))

    short, long = plot_run(2), plot_run(9)
    assert short.lines[0].get_xydata().tolist() == [[0, 1 / 2], [1, 1 / 8], [2, 1 / 32]]
    assert (short.get_yscale(), long.get_yscale()) == ("linear", "log")


@pytest.fixture(scope="module")
def history():
    net = nn.MLP.from_theta([[[1, 0]]], output="linear")
    return nn.train(net, [0], [0], method="gd", lr=0.5, epochs=9)


@pytest.mark.parametrize("add_line", [lambda ax: ax.axvline(3), lambda ax: ax.axhline(0)])
def test_reference_line_keeps_log_scale(history, add_line):
    _, ax = plt.subplots()
    add_line(ax)
    assert nn.plot_cost(history, ax=ax).get_yscale() == "log"


def test_run_labels_are_literal_and_user_labels_keep_mathtext(history):
    labels = ["$a_$", "_a", 0.1]
    for plot, subject in ((nn.plot_cost, history), (nn.plot_flow, nn.backprop(LINE, [1, 1], [1]))):
        _, ax = plt.subplots()
        ax.axvline(2, label=r"$\alpha$")
        for label in labels:
            plot(subject, label=label, ax=ax)
        ax.figure.canvas.draw()
        user_text, *texts = ax.get_legend().texts
        assert get_displayed_texts(texts) == ["$a_$", "_a", "0.1"]
        assert user_text.get_text() == r"$\alpha$" and user_text.get_parse_math()


@pytest.mark.parametrize(
    ("notation", "cost", "delta", "layers", "matrix"),
    [
        ("theta", "J", "δ", [2, 3], "Θ⁽¹⁾ without its biases"),
        ("W", "J", "δnet", [1, 2], "W"),
        ("nielsen", "C", "δ", [2, 3], "w²"),
        ("deeplearning.ai", "J", "dZ", [1, 2], "W[1]"),
        ("bishop", "Ē", "δ", [1, 2], "w⁽¹⁾ without its biases"),
    ],
)
def test_notation_names_and_orients_plots(history, notation, cost, delta, layers, matrix):
    net = nn.MLP([2, 3, 1], seed=0)
    assert nn.plot_cost(history, notation=notation).get_ylabel() == f"cost {cost}"
    ax = nn.plot_flow(nn.backprop(net, [1, 1], [1]), notation=notation)
    assert ax.get_ylabel() == f"mean |{delta}|" and list(ax.lines[0].get_xdata()) == layers
    ax = nn.plot_weights(net, notation=notation)
    expected = net.W[1] if notation == "W" else net.theta[1][:, 1:]
    assert ax.get_title() == matrix and np.array_equal(ax.images[0].get_array(), expected)
    assert ax.get_xlabel().startswith("to" if notation == "W" else "from")


def test_network_names_label_boundary_and_weights():
    net = nn.MLP([2, 2], seed=0)
    net.feature_names, net.class_names = ("bill_length", "$m_$"), ("Adelie", "_Gentoo")
    frame = pd.DataFrame(POINTS, columns=["$m_$", "bill_length"])
    ax = nn.plot_boundary(net, frame, np.eye(2)[[0, 0, 1, 1]])
    ax.figure.canvas.draw()
    assert (ax.get_xlabel(), ax.get_ylabel()) == net.feature_names
    assert get_legend_texts(ax) == ["Adelie", "_Gentoo"]
    assert ax.collections[-1].get_offsets().tolist() == [[-1, 2], [2, 2]]
    ax = nn.plot_weights(net)
    ax.figure.canvas.draw()
    assert tuple(get_displayed_texts(ax.get_xticklabels())) == net.feature_names
    assert tuple(get_displayed_texts(ax.get_yticklabels())) == net.class_names


def test_validation_plot_includes_unregularized_training_loss():
    net = nn.MLP.from_theta([[[0, 2]]], output="linear")
    ax = nn.plot_cost(nn.train(net, [1], [0], method="gd", lr=0.1, lam=3, epochs=1, validation=([1], [1])))
    assert get_legend_texts(ax) == ["cost J", "training loss, without λ", "validation loss"]
    assert [line.get_ydata()[0] for line in ax.lines] == [2 + 6, 2, 0.5]


@pytest.mark.parametrize(("output", "low"), [("sigmoid", 0), ("sigmoid", -1), ("tanh", -1), ("linear", -1)])
def test_single_output_boundary_is_at_zero_z(output, low):
    ax = nn.plot_boundary(nn.MLP.from_theta(LINE.theta, output=output), POINTS, [low, low, 1, 1])
    (line,) = get_contours(ax)
    assert line @ [2, 1] == pytest.approx(1, abs=1e-3)
    assert ax.get_title() == "accuracy 100.0%"
    assert ax.collections[-1].get_offsets().tolist() == POINTS[2:]


def test_class_contours_follow_argmax():
    net = nn.MLP.from_theta([[[-1, -1, 0], [0, 0, 0], [-1, 1, 0]]], output="softmax")
    ax = nn.plot_boundary(net, POINTS, np.eye(3)[[0, 0, 1, 2]])
    first, _, last = get_contours(ax)
    assert first[:, 0] == pytest.approx(-1, abs=0.01) and last[:, 0] == pytest.approx(1, abs=0.01)
    assert ax.get_title() == "accuracy 75.0%" and len(get_legend_texts(ax)) == 3


def test_regression_has_no_contour_and_columns_name_axes():
    frame = pd.DataFrame(POINTS, columns=[r"$\cost$", "mass"])
    ax = nn.plot_boundary(nn.MLP.from_theta(LINE.theta, output="linear"), frame, [-7, -4, 2, 5])
    ax.figure.canvas.draw()
    assert not get_contours(ax) and (ax.get_xlabel(), ax.get_ylabel()) == (r"$\cost$", "mass")


def test_target_columns_name_classes_literally():
    names = ["_ant", r"$\bee$"]
    ax = nn.plot_boundary(
        nn.MLP([2, 2], seed=0), POINTS, pd.DataFrame(np.eye(2)[[0, 0, 1, 1]], columns=names)
    )
    ax.figure.canvas.draw()
    assert get_legend_texts(ax) == names


@pytest.mark.parametrize(
    ("n_in", "options", "tile"),
    [
        (9, {}, [[1, 4, 7], [2, 5, 8], [3, 6, 9]]),
        (9, {"order": "C"}, [[1, 2, 3], [4, 5, 6], [7, 8, 9]]),
        (6, {"shape": (2, 3)}, [[1, 3, 5], [2, 4, 6]]),
        (5, {}, [[1, 2, 3, 4, 5]]),
    ],
)
def test_tile_is_theta_row_without_bias(n_in, options, tile):
    (image,) = nn.plot_weights(nn.MLP.from_theta([[range(n_in + 1)]]), 1, **options).images
    assert image.get_array().tolist() == tile and image.origin == "upper"
    assert image.get_clim() == (-n_in, n_in)


def test_tiles_are_in_row_major_order_and_limited_to_100():
    ax = nn.plot_weights(nn.MLP.from_theta([np.arange(120)[:, None] * np.ones(10)]))
    assert ax.images[0].get_array()[::4, ::4].ravel().tolist() == list(range(100))
    assert "first 100 of the 120" in ax.get_title()


def test_course_digit_is_upright(digits):
    _, X, Y = digits
    one = X[Y[:, 0] == 1].mean(axis=0)
    mask = nn.plot_weights(nn.MLP.from_theta([[[0, *one]]])).images[0].get_array() > 0.3
    assert mask.any(axis=1).sum() > 1.5 * mask.any(axis=0).sum()


def test_flow_plots_mean_delta_by_layer():
    net = nn.MLP.from_theta([[[0, 0.1]]] * 4, activation="linear", output="linear")
    ax = nn.plot_flow(nn.backprop(net, [0, 0], [1, -3]))  # δ is −1 and 3 at the output
    assert ax.lines[0].get_xydata() == pytest.approx(np.array([[2, 0.002], [3, 0.02], [4, 0.2], [5, 2]]))
    assert ax.get_yscale() == "log" and not ax.texts


def test_flow_counts_dead_units():
    net = nn.MLP.from_theta([[[0, 1], [0, -1], [-9, 1]], [[0, 1, 1, 1]]], activation="relu")
    assert [text.get_text() for text in nn.plot_flow(nn.backprop(net, [1, -1], [0, 0])).texts] == [
        "1/3\ndead"
    ]


@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")
def test_flow_with_all_zero_deltas():
    ax = nn.plot_flow(nn.backprop(nn.MLP([1, 2, 1], output="linear", init=0), [1], [0]))
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.texts] == ["2/2\ndead", "δ = 0"]
    assert all(map(math.isnan, ax.lines[0].get_ydata()))


def test_flow_of_module_is_by_call():
    p = nn.backprop(Recurrence(), [[1, 1, 1, 1], [0, 0, 0, 0]], [0, 2])
    ax = nn.plot_flow(p)
    last_delta = (1.875 + 2) / 2  # |output − y| of the two examples
    assert ax.lines[0].get_xydata().tolist() == [[t, last_delta * 0.5 ** (3 - t)] for t in range(4)]
    assert get_legend_texts(ax) == ["h"] and ax.get_yscale() == "log" and ax.get_xlabel().startswith("call")


def test_flow_of_single_calls_is_by_name():
    ax = nn.plot_flow(p := nn.backprop(Residual(), [1.0], [0]))  # the output is 2·(1 + 3) = 8
    assert [text.get_text() for text in ax.get_xticklabels()] == ["h", "f", "sum"]
    assert list(ax.lines[0].get_ydata()) == [8 * (1 + 3), 8, 8]
    assert list(nn.plot_flow(p, name="f").lines[0].get_ydata()) == [8]


def test_flow_skips_padding_of_calls_with_different_widths():
    class Growing(Recurrence):
        def __call__(self, x):
            return sum(sum(nn.record("v", [self.w * 1 for _ in range(width)])) for width in (1, 3))

    assert list(nn.plot_flow(nn.backprop(Growing(), [0.0], [0])).lines[0].get_ydata()) == [2, 2]


def test_cost_of_module():
    history = nn.train(Line(), [[1.0]], [0], method="gd", lr=0.25, epochs=2)  # each step halves the error
    assert list(nn.plot_cost(history).lines[0].get_ydata()) == [4.5, 4.5 / 4, 4.5 / 16]


def test_boundary_of_module():
    class Plane(Line):
        def __call__(self, x):
            return (self.slope * x[0] + x[1] - self.intercept).sigmoid()

    ax = nn.plot_boundary(Plane(), POINTS, [-1, -1, 1, 1])
    assert get_contours(ax)[0] @ [2, 1] == pytest.approx(1, abs=1e-3) and ax.get_title() == "accuracy 100.0%"


def test_multilabel_classes_are_label_combinations():
    net = nn.MLP.from_theta([[[0, 5, 0], [0, 0, 5]]])
    ax = nn.plot_boundary(net, POINTS, pd.DataFrame(np.array(POINTS) > 0, columns=["east", "north"]))
    assert get_legend_texts(ax) == ["none", "north", "east", "east + north"]
    assert ax.get_title() == "accuracy 100.0%"
    assert max(abs(contour).min(axis=1).max() for contour in get_contours(ax)) < 0.05  # along the axes


def test_plots_use_and_return_given_axes():
    figure, axes = plt.subplots(1, 4)
    history = nn.train(nn.MLP([2, 1], seed=0), POINTS, [0, 0, 1, 1], method="gd", lr=0.1, epochs=1)
    assert nn.plot_cost(history, label="run", ax=axes[0]) is axes[0] and get_legend_texts(axes[0]) == ["run"]
    assert nn.plot_boundary(LINE, POINTS, [0, 0, 1, 1], ax=axes[1]) is axes[1]
    assert nn.plot_weights(LINE, 1, ax=axes[2]) is axes[2]
    assert nn.plot_flow(nn.backprop(LINE, [1, 1], [1]), ax=axes[3]) is axes[3]
    assert plt.get_fignums() == [figure.number] and all(ax.has_data() for ax in axes)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.plot_cost([3, 2, 1]), TypeError, "nn.train returns"),
        (lambda: nn.plot_flow(LINE), TypeError, "nn.backprop returns"),
        (lambda: nn.plot_boundary(nn.MLP([3, 1]), [[1, 2, 3]], [1]), ValueError, "2 inputs"),
        (lambda: nn.plot_boundary(nn.MLP([2, 3]), POINTS, [0, 1, 2, 2]), ValueError, "one_hot"),
        (lambda: nn.plot_boundary(nn.MLP([2, 2]), POINTS, POINTS), ValueError, "one regression output"),
        (lambda: nn.plot_flow(nn.backprop(Line(), [1.0], [0])), ValueError, "nn.record"),
        (lambda: nn.plot_flow(nn.backprop(Residual(), [1.0], [0]), name="g"), KeyError, "recorded names"),
        (lambda: nn.plot_weights(LINE, notation="V"), ValueError, "unknown notation"),
        (lambda: nn.plot_weights(LINE, 0), KeyError, "count from 1"),
        (lambda: nn.plot_weights(LINE, shape=(3, 3)), ValueError, "2 pixels"),
        (lambda: nn.plot_weights(LINE, shape=(1, 2), order="rows"), ValueError, '"C"'),
    ],
)
def test_invalid_arguments_raise_without_creating_figure(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not plt.get_fignums()


class Tagger(nn.Module):
    """Two scores for each token, from a running sum that it records."""

    def __init__(self):
        self.w = Value(0.5)

    def __call__(self, tokens):
        h, rows = 0.0, []
        for token in tokens:
            h = nn.record("h", self.w * (h + token))
            rows.append([h, -h])
        return rows


def test_flow_of_padded_sequences_is_the_mean_over_real_tokens():
    sequences = [[1, 0, 1, 1], [1, 1], [0], [1, 0, 0]]
    padded = [[*tokens, *[-1] * (5 - len(tokens))] for tokens in sequences]
    p = nn.backprop(Tagger(), padded, padded, "softmax_cross_entropy")
    unpadded = [
        nn.backprop(Tagger(), [x], [x], "softmax_cross_entropy").grads["h"].ravel() for x in sequences
    ]
    expected = [np.mean([abs(deltas[t]) for deltas in unpadded if t < len(deltas)]) for t in range(4)]
    assert nn.plot_flow(p).lines[0].get_ydata() == pytest.approx([*expected, np.nan], nan_ok=True)
    assert parse_number(Picture(nn.draw(p, digits=9)).get_lines("group-0-3")[-1]) == pytest.approx(
        expected[3]
    )


def test_flow_counts_a_zero_delta_that_is_not_padding():
    p = nn.backprop(Tagger(), [[1], [0]], [[1], [0]], lambda rows, y: rows[0][0] * y[0])  # δ is y
    assert nn.plot_flow(p).lines[0].get_ydata() == [0.5]
