"""nn.draw of an MLP: its numbers, their positions, and its options."""

from itertools import product

import numpy as np
import pytest
import textbook
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import BLUE, ORANGE, SVG, Picture, parse_number

import nn
from nn.notation import NOTATIONS

X, Y = np.array([0.5, -1.0]), np.array([1.0, 0.0])


@pytest.fixture(scope="module")
def p():
    return nn.backprop(nn.MLP([2, 3, 3, 2], output="linear", seed=0), X, Y)


def compute_reference(net, x, y):
    """a and δ of the 2-3-3-2 network, from the textbook's formulas."""
    activations = ["sigmoid", "sigmoid", "linear"]
    reference = textbook.backprop(net.theta.values(), activations, x[None], y[None], "squared_error")
    return [{l: rows[0] for l, rows in layers.items()} for layers in (reference.a, reference.delta)]


def test_unit_and_edge_numbers_match_reference(p):
    a, delta = compute_reference(p.net, X, Y)
    picture = Picture(nn.draw(p, digits=8))
    assert len(picture.get_ids("weight-")) == 29
    for l, j in [*product((2, 3), (1, 2, 3)), (4, 1), (4, 2)]:
        numbers = {name[0]: x for name, x in picture.get_numbers(f"unit-{l}-{j}").items()}
        assert (numbers["a"], numbers["δ"]) == pytest.approx((a[l][j - 1], delta[l][j - 1]))
        for i, a_i in enumerate([1, *a[l - 1]]):
            expected = [p.net.theta[l - 1][j - 1, i], delta[l][j - 1] * a_i]
            assert list(picture.get_numbers(f"weight-{l - 1}-{j}-{i}").values()) == pytest.approx(expected)


def test_index_order_in_theta_and_W_notations(p):
    theta, W = Picture(nn.draw(p)), Picture(nn.draw(p, notation="W"))
    assert list(theta.get_numbers("weight-2-3-1")) == ["Θ⁽²⁾₃₁", "D⁽²⁾₃₁"]
    assert list(W.get_numbers("weight-2-3-1")) == ["V₁₃", "dV₁₃"]
    assert W.get_numbers("weight-2-3-1")["V₁₃"] == pytest.approx(p.net.W[2][0, 2], rel=1e-3)
    assert list(W.get_numbers("weight-1-2-0")) == ["B1₂", "dB1₂"] and "Θ" not in W.text


@pytest.mark.parametrize(
    ("edges", "notation", "answers"),
    list(product(["both", "theta", "D", "Delta", "none"], ["theta", "W"], [True, False])),
)
def test_pass_fits_slide_without_overlaps(p, edges, notation, answers):
    picture = Picture(nn.draw(p, edges=edges, notation=notation, answers=answers))
    assert max(picture.width, picture.height) <= 1300
    assert not picture.find_overlaps()


@settings(max_examples=10)
@given(
    st.lists(st.sampled_from([1, 2, 3, 14]), min_size=2, max_size=3),
    st.sampled_from(list(NOTATIONS)),
    st.sampled_from([1, 4, 9]),
    st.sampled_from([0, 1, 3]),
)
def test_labels_do_not_overlap_for_any_shape(sizes, notation, digits, m):
    net, rng = nn.MLP(sizes, seed=0), np.random.default_rng(0)
    subject = nn.backprop(net, rng.normal(size=(m, sizes[0])), rng.random((m, sizes[-1]))) if m else net
    assert not Picture(nn.draw(subject, notation=notation, digits=digits)).find_overlaps()


def test_edges_do_not_cross_labels(p):
    picture = Picture(nn.draw(p))
    t = np.linspace(0, 1, 60)[:, None]
    basis = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    lines = [picture.get_points(weight) for weight in picture.get_ids("weight-")]
    x, y = np.vstack([basis @ line[k : k + 4] for line in lines for k in range(0, len(line) - 1, 3)]).T
    for text, left, top, right, bottom in picture.get_text_boxes():
        assert not ((left < x) & (x < right) & (top < y) & (y < bottom)).any(), text


def test_layer_and_unit_order(p):
    picture = Picture(nn.draw(p))
    lefts = [picture.get_text_boxes(f"unit-{l}-1")[0][1] for l in (1, 2, 3, 4)]
    tops = [picture.get_text_boxes(f"unit-2-{j}")[0][2] for j in (0, 1, 2, 3)]
    assert lefts == sorted(lefts) and tops == sorted(tops) and "unit-4-0" not in picture.elements


def test_edge_color_encodes_sign_and_width_encodes_magnitude():
    net = nn.MLP.from_theta([[[0.5, -2.0, 1.0]]], output="linear")
    picture = Picture(nn.draw(net))
    colors, widths = zip(*(picture.get_stroke(f"weight-1-1-{i}") for i in range(3)))
    assert colors == (BLUE, ORANGE, BLUE) and widths[0] < widths[2] < widths[1]
    assert "Lines show Θ:" in picture.text and "δ" not in picture.text
    gradients = Picture(nn.draw(nn.backprop(net, [1, -1], [-9]), edges="D"))  # δ = 6.5
    assert [gradients.get_stroke(f"weight-1-1-{i}")[0] for i in range(3)] == [BLUE, BLUE, ORANGE]


@pytest.mark.parametrize("options", [{}, {"edges": "D"}, {"numbers": False}, {"unit": (2, 1)}])
def test_homework_sheet_contains_no_answers(p, options):
    a, delta = compute_reference(p.net, X, Y)
    source = nn.draw(p, answers=False, **options).graph.source
    key = nn.draw(p, **options).graph.source
    for answer in (f"{a[2][0]:.4f}", f"{abs(delta[2][0]):.5f}"):
        assert answer in key and answer not in source
    assert "Fills show" not in source and "____" in source


def test_homework_sheet_keeps_givens_and_layout(p):
    sheet, key = Picture(nn.draw(p, answers=False)), Picture(nn.draw(p))
    assert sheet.get_lines("unit-1-2") == ["x₂ = −1"] and "y₁ = 1" in sheet.get_lines("unit-4-1")
    for weight in key.get_ids("weight-"):
        assert sheet.get_lines(weight)[0] == key.get_lines(weight)[0]
        offsets = np.subtract(sheet.get_points(weight), key.get_points(weight))
        assert np.ptp(offsets, axis=0).max() < 0.1
    assert ORANGE not in nn.draw(p, answers=False, edges="D").svg()


def test_batch_shows_unit_means_and_batch_gradient(p):
    (a, delta), (a2, delta2) = compute_reference(p.net, X, Y), compute_reference(p.net, -X, -3 * Y)
    picture = Picture(nn.draw(nn.backprop(p.net, [X, -X], [Y, -3 * Y]), digits=8))
    numbers = picture.get_numbers("unit-4-1")
    assert numbers["⟨a⁽⁴⁾₁⟩"] == pytest.approx((a[4][0] + a2[4][0]) / 2)
    assert numbers["⟨|δ⁽⁴⁾₁|⟩"] == pytest.approx((abs(delta[4][0]) + abs(delta2[4][0])) / 2)
    assert picture.get_numbers("weight-3-1-0")["D⁽³⁾₁₀"] == pytest.approx((delta[4][0] + delta2[4][0]) / 2)
    assert "mean over the 2 examples" in picture.text


def test_unit_option_draws_scalar_graph_of_neuron(p):
    _, delta = compute_reference(p.net, X, Y)
    picture = Picture(nn.draw(p, unit=(3, 2), notation="W", digits=8))
    boxes = {lines[0]: lines for lines in map(picture.get_lines, picture.get_ids("node-"))}
    assert set(boxes) == {"B2₂", "V₁₂", "V₂₂", "V₃₂", "h₁,₁", "h₁,₂", "h₁,₃", "net₂,₂", "h₂,₂"}
    assert parse_number(boxes["net₂,₂"][-1]) == pytest.approx(delta[3][1])


def test_each_stage_shows_only_its_own_numbers(p):
    a, delta = compute_reference(p.net, X, Y)
    forward, backward = (Picture(nn.draw(p, stage=stage, digits=8)) for stage in ("forward", "backward"))
    assert list(forward.get_numbers("unit-3-2")) == ["z⁽³⁾₂", "a⁽³⁾₂"]
    assert forward.get_numbers("unit-3-2")["a⁽³⁾₂"] == pytest.approx(a[3][1])
    assert backward.get_numbers("unit-3-2") == {"δ⁽³⁾₂": pytest.approx(delta[3][1])}
    assert backward.get_numbers("weight-2-2-1") == {"D⁽²⁾₂₁": pytest.approx(delta[3][1] * a[2][0])}
    assert "δ" not in forward.text and "D" not in forward.text and "Θ⁽" not in backward.text


@pytest.mark.parametrize("notation", NOTATIONS)
def test_stages_share_layout_and_have_opposite_arrowheads(p, notation):
    forward, backward = (Picture(nn.draw(p, stage=s, notation=notation)) for s in ("forward", "backward"))
    for weight in forward.get_ids("weight-"):
        assert max(forward.get_arrowhead_points(weight))[0] > max(forward.get_points(weight))[0]
        assert min(backward.get_arrowhead_points(weight))[0] < min(backward.get_points(weight))[0]
    offsets = [
        np.subtract(forward.get_points(w)[3], backward.get_points(w)[3]) for w in forward.get_ids("weight-")
    ]
    assert np.ptp(offsets, axis=0).max() < 0.1
    assert not forward.find_overlaps() and not backward.find_overlaps()
    assert not Picture(nn.draw(p)).get_arrowhead_points("weight-1-1-1")


@pytest.mark.parametrize(
    ("notation", "unit_names", "weight_names", "layer_title"),
    [
        ("nielsen", ["z³₂", "a³₂", "δ³₂"], ["w³₂₁", "∂C/∂w³₂₁"], "layer 3"),
        ("deeplearning.ai", ["Z[2]₂", "A[2]₂", "dZ[2]₂"], ["W[2]₂₁", "dW[2]₂₁"], "layer 2"),
        ("bishop", ["a⁽²⁾₂", "z⁽²⁾₂", "δ⁽²⁾₂"], ["w⁽²⁾₂₁", "∂Ē/∂w⁽²⁾₂₁"], "layer 2"),
    ],
)
def test_notation_renames_same_numbers(p, notation, unit_names, weight_names, layer_title):
    picture, theta_picture = Picture(nn.draw(p, notation=notation)), Picture(nn.draw(p))
    for element_id, names in (("unit-3-2", unit_names), ("weight-2-2-1", weight_names)):
        assert picture.get_numbers(element_id) == dict(
            zip(names, theta_picture.get_numbers(element_id).values())
        )
    assert picture.get_lines("layer-3")[0] == layer_title
    assert "Θ" not in picture.text + Picture(nn.draw(p, notation=notation, unit=(3, 2))).text


def test_dZ_of_batch_is_not_divided_by_example_count():
    p = nn.backprop(nn.MLP.from_theta([[[0, 1]]], output="linear"), [[3], [5]], [0, 0])
    picture = Picture(nn.draw(p, notation="deeplearning.ai"))
    assert picture.get_numbers("unit-2-1")["⟨|dZ[1]₁|⟩"] == (3 + 5) / 2 and "no 1/m" in picture.text
    assert picture.get_numbers("weight-1-1-1")["dW[1]₁₁"] == (9 + 25) / 2


def test_column_and_class_names_are_literal_text():
    net = nn.MLP([2, 2, 3], output="softmax", seed=0)
    net.feature_names, net.class_names = ("bill_length", r"mass <b>&\N"), ("Adelie", 'Chin"strap', "Gentoo")
    p = nn.backprop(net, [39.1, 2], [0, 0, 1])
    for picture in (Picture(nn.draw(net)), Picture(nn.draw(p)), Picture(nn.draw(p, stage="backward"))):
        assert picture.get_lines("unit-1-2")[0].startswith(r"mass <b>&\N")
        assert tuple(picture.get_lines(f"unit-3-{j}")[0] for j in (1, 2, 3)) == net.class_names
        assert not picture.find_overlaps()
    assert Picture(nn.draw(p)).get_numbers("unit-1-1") == {"bill_length": 39.1}
    assert "bill_length" in Picture(nn.draw(p, unit=(2, 1))).get_lines()


def test_network_without_biases_has_no_bias_units():
    net = nn.MLP([2, 3, 1], bias=False, seed=0)
    for picture in (Picture(nn.draw(net)), Picture(nn.draw(nn.backprop(net, X, [1])))):
        assert len(picture.get_ids("unit-")) == 6 and len(picture.get_ids("weight-")) == 9
        assert "+1" not in picture.get_lines()
    assert "9 weights" in Picture(nn.draw(net)).text


@pytest.mark.parametrize("options", [{}, {"unit": (2, 1)}])
def test_sheet_has_title_on_top_and_no_formulas(p, options):
    picture = Picture(nn.draw(p, answers=False, formulas=False, title="Week 3 <A&B>\nName:", **options))
    assert [box[0] for box in sorted(picture.get_text_boxes(), key=lambda box: box[2])[:2]] == [
        "Week 3 <A&B>",
        "Name:",
    ]
    assert not picture.find_overlaps()
    formula = "sigmoid(" if options else "∂loss/∂z"
    assert formula not in picture.text and formula in Picture(nn.draw(p, answers=False, **options)).text


def test_wide_network_keeps_largest_weights_and_counts_omissions():
    theta = np.zeros((1, 31))
    theta[0, [7, 20]] = -5, 4
    picture = Picture(nn.draw(nn.MLP.from_theta([theta]), max_units=2))
    assert picture.get_ids("unit-1-") == {"unit-1-0", "unit-1-7", "unit-1-20"}
    assert [picture.get_lines(f"skipped-1-{j}") for j in (1, 8, 21)] == [
        ["⋮ 6 more"],
        ["⋮ 12 more"],
        ["⋮ 10 more"],
    ]
    assert "28 units" in picture.text


def test_target_output_is_visible_despite_smallest_delta():
    theta = np.zeros((12, 2))
    theta[8, 0] = 30
    p = nn.backprop(nn.MLP.from_theta([theta]), [1], np.eye(12)[8])
    assert "unit-2-9" in Picture(nn.draw(p, max_units=3)).elements


def test_deep_network_shows_first_and_last_layers():
    picture = Picture(nn.draw(nn.MLP([2] * 100, seed=0)))
    assert picture.get_ids("layer-") == {f"layer-{l}" for l in [*range(1, 7), *range(95, 101)]}
    assert "88 more" in picture.text and not picture.find_overlaps()


def test_dense_layer_lists_largest_gradients():
    p = nn.backprop(nn.MLP([7, 7], output="linear", init=0), [1, 2, 3, 4, 5, 6, 70], [0, -2, 0, 0, 0, 0, 0])
    listed = [line.strip() for line in Picture(nn.draw(p)).get_lines("largest-1") if line.startswith("D")]
    assert listed == ["D⁽¹⁾₂₅ = 10", "D⁽¹⁾₂₆ = 12", "D⁽¹⁾₂₇ = 140"]
    assert Picture(nn.draw(p, numbers=True)).get_numbers("weight-1-2-3")["D⁽¹⁾₂₃"] == 6


@pytest.mark.parametrize(("order", "cell_index"), [("F", 3 * 8 + 1), ("C", 1 * 8 + 3)])
def test_input_image_follows_order(order, cell_index):
    p = nn.backprop(nn.MLP([64, 1], seed=0), np.eye(64)[11], [1])
    image = Picture(nn.draw(p, order=order, max_units=1)).elements["image"]
    fills = [cell.get("fill") for cell in image.iter(f"{SVG}polygon")][:64]
    assert [k for k, fill in enumerate(fills) if fill != "#ffffff"] == [cell_index]
    assert "image" not in Picture(nn.draw(p, order=None)).elements


def test_digit_pass_shows_nonzero_pixels_and_omissions(digits):
    net, X, Y = digits
    p = nn.backprop(net, X[1700], Y[1700])
    picture = Picture(nn.draw(p))
    assert max(picture.width, picture.height) <= 1300
    inputs = [x for j in picture.get_ids("unit-1-") - {"unit-1-0"} for x in picture.get_numbers(j).values()]
    assert len(inputs) == 10 and min(inputs) > 0.5
    assert "10 of 400 units" in picture.text and "405 units" in picture.text
    assert not picture.find_overlaps()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: nn.draw(p.root), TypeError, "autodiff.draw"),
        (lambda p: nn.draw(p, stage="both"), ValueError, "'forward', 'backward'"),
        (lambda p: nn.draw(p, stage="forward", edges="D"), ValueError, "shows no gradients"),
        (lambda p: nn.draw(p.net, stage="backward"), ValueError, "needs gradients"),
        (lambda p: nn.draw(p, unit=(2, 1), stage="forward"), ValueError, "does not apply"),
        (lambda p: nn.draw(p, order="rows"), ValueError, "order must be"),
        (lambda p: nn.draw(p, title=3), TypeError, "title must be a string"),
        (lambda p: nn.draw(p, title="x" * 20_000), ValueError, "at most 500"),
        (lambda p: nn.draw(p, edges="all"), ValueError, "'both', 'theta'"),
        (lambda p: nn.draw(p.net, edges="D"), ValueError, "needs gradients"),
        (lambda p: nn.draw(p, notation="V"), ValueError, "unknown notation"),
        (lambda p: nn.draw(p, max_units=400), ValueError, "from 1 to 32"),
        (lambda p: nn.draw(p.net, unit=(2, 1)), ValueError, "of a pass"),
        (lambda p: nn.draw(p, unit=2), ValueError, r"\(layer, unit\)"),
        (lambda p: nn.draw(p, unit=(1, 1)), ValueError, "is an input"),
        (lambda p: nn.draw(p, unit=(2, 4)), IndexError, "from 1 to 3"),
        (lambda p: nn.draw(nn.backprop(p.net, [X, X], [Y, Y]), unit=(2, 1)), ValueError, "p.example"),
    ],
)
def test_invalid_arguments_raise(p, call, error, message):
    with pytest.raises(error, match=message):
        call(p)
