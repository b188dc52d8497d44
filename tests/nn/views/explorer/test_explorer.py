"""The explorer's pages in a browser. Expected numbers come from the textbook's matrix formulas."""

import itertools
import math
import re
import subprocess
import sys

import numpy as np
import pytest
import textbook
from explorer_driver import PageDriver, in_both_browsers, parse_number, wait_until

import autodiff
import nn
from autodiff import Value
from nn import cli

BLUE, ORANGE = "rgb(31, 119, 196)", "rgb(238, 132, 25)"
XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1.0]]), np.array([[0], [1], [1], [0.0]])
PHONE = {"width": 375, "height": 667}
NOTATION_LABELS = {
    "theta": "Θ", "W": "W", "nielsen": "Nielsen", "deeplearning.ai": "deeplearning.ai", "bishop": "Bishop",
}  # fmt: skip


def approx(expected):
    """Equal to four significant digits."""
    return pytest.approx(expected, rel=6e-4, abs=1e-15)


def make_pass(sizes, m=1, activation="sigmoid", output="linear", loss="squared_error", lam=0.0):
    """A pass, and the textbook's numbers for it."""
    thetas, X, Y = textbook.random_problem(sizes, m, seed=3)
    net = nn.MLP.from_theta(thetas, activation=activation, output=output)
    activations = [activation] * (len(sizes) - 2) + [output]
    return nn.backprop(net, X, Y, loss, lam), textbook.backprop(thetas, activations, X, Y, loss, lam)


def make_default_pass():
    """The pass of `glassgrad explain`."""
    net = nn.MLP([2, 3, 3, 2], output="linear", seed=0)
    net.roll(net.unroll().round(2))
    return nn.backprop(net, [0.5, -1.0], [1.0, 0.0])


def make_xor_pass():
    return nn.backprop(nn.MLP([2, 3, 1], activation="tanh", seed=0), *XOR, lam=0.1)


def iterate_unit_values(reference, row=0):
    """(quantity, its letter, l, j, its value) for every unit."""
    for quantity, letter in (("z", "z"), ("a", "a"), ("delta", "δ")):
        for l, rows in getattr(reference, quantity).items():
            yield from ((quantity, letter, l, j, x) for j, x in enumerate(rows[row], 1))


def get_picture_values(reference, row=0):
    return {f"{quantity}-{l}-{j}": x for quantity, _, l, j, x in iterate_unit_values(reference, row)}


def get_weight_values(letter, matrices):
    return {f"{letter}{j + 1}{i}({l})": x for l, M in matrices.items() for (j, i), x in np.ndenumerate(M)}


def assert_contains(actual, expected):
    assert {key: actual.get(key) for key in expected} == approx(expected)


def collect_results(page):
    """The results of the equations from the current step to the last."""
    results = {}
    for _ in page.iterate_steps():
        results |= page.get_results()
    return results


def get_matrix(page):
    return np.vectorize(parse_number)(page.get_cells("mtable"))


# The numbers of a pass.


@pytest.mark.parametrize(
    ("browser_name", "sizes", "options"),
    [
        ("chromium", [2, 3, 3, 2], {}),
        ("firefox-esr", [2, 3, 3, 2], {}),
        ("chromium", [3, 4, 3], {"activation": "relu", "output": "softmax", "loss": "cross_entropy"}),
        ("chromium", [2, 2, 2], {"activation": "tanh", "output": "softmax"}),
        ("chromium", [2, 2, 2], {"output": "sigmoid", "loss": "cross_entropy", "lam": 2.0}),
        ("chromium", [1, 1, 1], {}),
        ("chromium", [2, 1], {}),
    ],
)
def test_steps_compute_every_number_from_x_to_D(open_page, sizes, options):
    p, reference = make_pass(sizes, **options)
    page = open_page(nn.explore(p))
    expected = {f"{letter}{j}({l})": x for _, letter, l, j, x in iterate_unit_values(reference) if l > 1}
    expected |= get_weight_values("D", reference.D) | {"J": reference.J, "loss": reference.losses[0]}
    assert_contains(collect_results(page), expected)
    assert_contains(page.get_numbers(), get_picture_values(reference))
    assert get_matrix(page) == approx(reference.D[1])


@in_both_browsers
def test_number_is_visible_only_from_its_step(open_page):
    page = open_page(nn.explore(make_pass([2, 2, 1])[0]))
    given_ids = {"a-1-1", "a-1-2", "y-3-1"}
    assert set(page.get_numbers()) == given_ids
    page.press_keys("ArrowLeft", "ArrowRight")  # without a click first
    assert {key for key in page.get_numbers() if "label" not in key} == given_ids | {"z-2-1", "a-2-1"}
    page.click_element("#next")
    assert "a-2-2" in page.get_numbers()
    page.click_element("#back")
    page.press_keys("ArrowLeft")
    assert set(page.get_numbers()) == given_ids
    page.click_element("#chapters button", "Backward")
    assert [key for key in page.get_numbers() if "delta" in key] == ["delta-3-1"]
    assert page.get_text("#chapters [aria-pressed=true]") == "Backward"


def test_step_highlights_its_operands_and_substitutes_them(open_page):
    net = nn.MLP.from_theta([[[0.5, -2], [1, 3]], [[0.25, 4, -1]]], activation="relu", output="linear")
    page = open_page(nn.explore(nn.backprop(net, [2], [1])))
    page.go_to_title("Forward: unit 2 of layer 2")
    assert page.get_ids(".highlighted") == {
        "unit-1-0",
        "unit-1-1",
        "unit-2-2",
        "weight-1-2-0",
        "weight-1-2-1",
    }
    assert "z2(2)=Θ20(1)+Θ21(1)·a1(1)=1+3×2=7" in page.get_text()
    assert [page.get_style(f"#weight-1-{j}-1 .line", "stroke") for j in (1, 2)] == [ORANGE, BLUE]
    page.go_to_title("Backward: unit 2 of layer 2")
    assert page.get_ids(".highlighted") == {"unit-2-2", "unit-3-1", "weight-2-1-2"}
    assert page.get_numbers()["label-weight-2-1-2"] == -1
    assert "=−1×(−7.75)×1=7.75" in page.get_text()
    page.press_keys("End")  # the edges now show D: −7.75 × 7, and 0 into the inactive unit
    assert page.get_style("#weight-2-1-2 .line", "stroke") == ORANGE
    assert page.get_style("#weight-1-1-1 .line", "stroke") not in (BLUE, ORANGE)


@in_both_browsers
def test_click_opens_each_unit_and_weight(open_page):
    p, reference = make_pass([2, 3, 2])
    page = open_page(nn.explore(p))
    for l, j in [(2, 1), (2, 2), (2, 3), (3, 1), (3, 2)]:
        page.click_element(f"#unit-{l}-{j}")
        values = iterate_unit_values(reference)
        assert_contains(
            page.get_results(), {f"{c}{j}({l})": x for _, c, *unit, x in values if unit == [l, j]}
        )
    for l, D in reference.D.items():
        for (j, i), x in np.ndenumerate(D):
            page.press_keys("Escape")
            page.click_edge(f"weight-{l}-{j + 1}-{i}")
            assert page.get_results() == approx({f"D{j + 1}{i}({l})": x})
            assert ("lowers it" in page.get_text()) == (x > 0)
    page.click_element("#unit-2-0")
    assert "always 1" in page.get_text()
    page.press_keys("Escape")
    assert page.get_text("#title") == "The network and its example"


@in_both_browsers
def test_keyboard_opens_a_unit(open_page):
    page = open_page(nn.explore(make_pass([1, 1])[0]))
    for _ in range(25):
        page.press_keys("Tab")
        if page.get_ids(":focus") == {"unit-2-1"}:
            break
    page.press_keys("Enter")
    assert page.get_text("#title") == "Unit 1 of layer 2"


@pytest.mark.parametrize(
    ("options", "expected"), [({}, "M0 1"), ({"order": "C"}, "M1 0"), ({"order": None}, "")]
)
def test_order_option_places_the_pixels(open_page, options, expected):
    page = open_page(nn.explore(nn.backprop(nn.MLP([64, 1], seed=0), np.eye(64)[1], [1]), **options))
    assert (
        "".join(page.map_elements("#image path", "(path) => path.getAttribute('d').slice(0, 4)")) == expected
    )


def test_digits_option(open_page):
    p, reference = make_pass([2, 2, 1])
    page = open_page(nn.explore(p, digits=9))
    page.press_keys("End")
    assert page.get_numbers()["delta-2-1"] == float(f"{reference.delta[2][0, 0]:.9g}")


@pytest.mark.parametrize("m", [1, 3])
def test_lr_adds_the_update(open_page, m):
    p, reference = make_pass([2, 2, 1], m, lam=0.5)
    page = open_page(nn.explore(p, lr=0.25))
    page.click_element("#chapters button", "Update")
    new_thetas = {l: p.theta[l] - 0.25 * D for l, D in reference.D.items()}
    assert_contains(collect_results(page), get_weight_values("new\u00a0Θ", new_thetas))
    assert get_matrix(page) == approx(new_thetas[1])
    assert "Update" not in open_page(nn.explore(p)).get_texts("#chapters button")


def test_each_backward_layer_ends_with_its_matrix_form(open_page):
    page = open_page(nn.explore(make_default_pass()))
    texts = {title: page.get_text("#body") for title in page.iterate_steps()}
    titles = [title for title, text in texts.items() if "matrix form" in text]
    assert titles == [f"Backward: unit {j} of layer {l}" for l, j in ((4, 2), (3, 3), (2, 3))]
    assert re.search(r"δ\(2\)=.*Θ.*\(2\).*Tδ\(3\).*⊙", texts[titles[-1]])


def test_custom_activation_and_loss_with_other_target_width(open_page):
    def cube(z):
        return z**3

    net = nn.MLP.from_theta([[[0, 2]], [[1, 0.5]]], activation=cube, output="linear")
    page = open_page(
        nn.explore(nn.backprop(net, [1], [[3, 10]], loss=lambda a, y: y[1] * (a[0] - y[0]) ** 2))
    )
    assert "y=310" in page.get_text() and page.get_ids(".target") == set()
    # a = 2³ = 8, the output is 5, and the loss is 10 × (5 − 3)².
    expected = {"a1(2)": 8, "J": 40, "δ1(3)": 40, "g′(z1(2))": 12, "δ1(2)": 240, "D11(2)": 320}
    assert_contains(collect_results(page), expected)


@pytest.mark.parametrize(("output_count", "targets"), [(1, [3, 10]), (3, [3])])
def test_every_view_accepts_targets_of_another_width(open_page, output_count, targets):
    p = nn.backprop(nn.MLP([1, output_count], seed=0), [1], [targets], loss=lambda a, y: (a[-1] - y[-1]) ** 2)
    assert f"y = [{'  '.join(map(str, targets))}]" in str(nn.explain(p))
    assert "y₁" not in nn.draw(p).svg() and open_page(nn.explore(p)).get_ids(".target") == set()


def test_saturated_output_has_delta_but_no_gradient_by_a(open_page):
    page = open_page(nn.explore(nn.backprop(nn.MLP.from_theta([[[0, 800]]]), [1], [0])))
    page.click_element("#unit-2-1")
    assert page.get_results()["δ1(2)"] == 1 and math.isnan(page.get_results()["∂loss∂a1(2)"])
    page.click_element("#chapters button", "Loss")
    assert page.get_results()["J"] == 800


def test_deep_network_reports_omitted_layers(open_page):
    p, reference = make_pass([2] * 15)
    page = open_page(nn.explore(p), fragment="#open=unit-6-1")
    assert "3 more layers" in page.get_text("#picture")
    assert page.get_results()["δ1(6)"] == approx(reference.delta[6][0, 0])


def test_command_writes_the_default_page_with_the_update(open_tab, tmp_path):
    assert cli.main(["explain", "--lr", "0.5", "--out", str(tmp_path / "pass.html")]) == 0
    page = PageDriver(open_tab((tmp_path / "pass.html").read_text(encoding="utf-8")))
    assert_contains(page.get_numbers(), {"a-1-1": 0.5, "a-1-2": -1})
    page.press_keys("End")
    assert page.get_text("#chapters [aria-pressed=true]") == "Update"


# Notations and names.


@in_both_browsers
def test_notation_switches_in_place(open_page):
    p, reference = make_pass([2, 3, 3, 2])
    page = open_page(nn.explore(p, notation="W"))
    assert np.vectorize(parse_number)(page.get_cells("mtable:has(mtr + mtr)")) == approx(p.theta[1][:, 1:].T)
    page.click_edge("weight-2-3-1")
    names = {
        "W": "dV13",
        "Θ": "D31(2)",
        "deeplearning.ai": "dW31[2]",
        "Nielsen": "∂C∂w313",
        "Bishop": "∂Ē∂w31(2)",
    }
    for label, name in names.items():
        page.click_element("#notations button", label)
        results = {left.replace("/", ""): x for left, x in page.get_results().items()}
        assert results == approx({name: reference.D[2][2, 1]})
        assert ("net" in page.get_text("#picture")) == (label == "W")


@pytest.mark.parametrize("notation", list(NOTATION_LABELS)[1:])
def test_no_step_leaks_another_notation(open_page, notation):
    page = open_page(nn.explore(make_xor_pass(), notation=notation, lr=0.5))
    assert page.get_text("#notations [aria-pressed=true]") == NOTATION_LABELS[notation]
    foreign_symbols = "Θ\ue000" + ("Jα" if notation in ("nielsen", "bishop") else "")
    for _ in page.iterate_steps():
        text = page.get_text("h1") + page.get_text("main")
        assert not set(foreign_symbols) & set(text), text
        assert not re.search(r"(?i)\bx=x=", text)


@pytest.mark.parametrize("sizes", [[2, 3, 1], [2, 12, 1]])
def test_no_number_overlaps_its_label(open_page, sizes):
    page = open_page(nn.explore(nn.backprop(nn.MLP(sizes, activation="tanh", seed=0), *XOR)))
    page.press_keys("End")
    gap = "(e) => e.getBoundingClientRect().left - e.previousSibling.getBoundingClientRect().right"
    for label in NOTATION_LABELS.values():
        page.click_element("#notations button", label)
        assert min(page.map_elements(".node .number", gap)) >= 2


def test_column_and_class_names_are_displayed_as_text(open_page):
    net = nn.MLP([2, 3], output="softmax", seed=0)
    net.feature_names, net.class_names = (
        ["bill_length", "a<b>\ue0000\ue001"],
        ["Adelie", "</script>", "<u>&amp;"],
    )
    X, Y = [[1, 2], [3, 1], [0, -1]], np.eye(3)
    for subject in (nn.backprop(net, X, Y), nn.train(net, X, Y, epochs=1)):
        page = open_page(nn.explore(subject))
        assert all(name in page.get_text("#picture") for name in ["bill_length", "a<b>", *net.class_names])
        panel_text = ""
        for _ in page.iterate_steps():
            assert page.get_texts("main u, main script, main b:not([data-by-step])") == []
            panel_text += page.get_text()
        assert "bill_length" in panel_text and "<u>&amp;" in panel_text


def test_network_without_biases_shows_none(open_page):
    net = nn.MLP([2, 2, 1], bias=False, seed=0)
    reference = textbook.backprop(net.theta.values(), ["sigmoid"] * 2, *XOR, "cross_entropy")
    page = open_page(nn.explore(nn.backprop(net, *XOR), lr=1))
    for title in page.iterate_steps():
        assert "bias" not in page.get_text("main").lower(), title
        if title == "The whole gradient":
            assert get_matrix(page) == approx(reference.D[1][:, 1:])
    for checked_page in (page, open_page(nn.explore(nn.train(net, *XOR, epochs=1)))):
        assert len(checked_page.get_ids(".node")) == 5 and len(checked_page.get_ids(".edge")) == 6


# A batch.


@pytest.mark.parametrize(("m", "examples"), [(3, None), (11, None), (11, [9, 2])])
def test_batch_adds_each_example_to_Delta(open_page, m, examples):
    p, reference = make_pass([2, 2, 2], m, lam=1.5)
    page = open_page(nn.explore(p, examples=examples))
    rows = list(map(int, page.get_texts("#sequences button")))
    assert rows == examples if examples else len(set(rows)) == min(m, 8)
    has_omitted_rows = len(rows) < m
    assert (f"{len(rows)} of the {m} examples" in page.get_text("#notes")) == has_omitted_rows

    page.click_element("#chapters button", "Sum")
    assert page.get_results()["J"] == approx(reference.J)
    totals = [0.0]
    for row in rows:
        page.press_keys("ArrowRight")
        totals.append(totals[-1] + np.outer(reference.delta[2][row], [1, *reference.a[1][row]]))
        assert page.get_text("#title") == f"Sum: add example {row}"
        assert f"example {row}" in page.get_text("#caption")
        assert get_matrix(page) == approx(totals[-1])
        assert_contains(page.get_numbers(), get_picture_values(reference, row))
    page.press_keys(*["ArrowRight"] * has_omitted_rows)
    assert get_matrix(page) == approx(reference.Delta[1])
    assert_contains(collect_results(page), get_weight_values("D", reference.D))

    page.click_edge("weight-1-2-1")
    expected = [total[1, 1] for total in totals[1:]] + [reference.Delta[1][1, 1]] * has_omitted_rows
    assert [parse_number(cells[-1]) for cells in page.get_cells("table")[1:]] == approx(expected)


@in_both_browsers
def test_example_button_keeps_the_step_and_selects_the_numbers(open_page):
    p, reference = make_pass([2, 2, 1], 3)
    page = open_page(nn.explore(p))
    for step, title in enumerate(page.iterate_steps(), 1):
        row = int(title[-1]) if title.startswith("Sum: add") else step % 3
        if not title.startswith("Sum: add"):  # that step selects its own example
            page.click_element("#sequences button", str(row))
        assert page.get_text("#count").startswith(f"{step} /")
        assert page.get_text("#sequences [aria-pressed=true]") == str(row)
        assert f"example {row}" in page.get_text("#caption")
        expected = get_picture_values(reference, row)
        assert_contains(expected, {key: x for key, x in page.get_numbers().items() if key in expected})

        page.click_element("#unit-2-1")
        assert page.get_text("#title") == f"Example {row}, unit 1 of layer 2"
        assert f"example {row}" in page.get_text("#caption")
        assert page.get_results()["δ1(2)"] == approx(reference.delta[2][row, 0])
        assert page.get_numbers()["a-1-1"] == approx(reference.a[1][row, 0])
    page.go_to_title("Sum: add example 2")
    page.click_element("#sequences button", "1")
    assert page.get_text("#title") == "Sum: add example 1"


# The course's digits.


@pytest.fixture(scope="module")
def digit_page(digits):
    """The explorer of row 1234, a 2, and the textbook's numbers for it."""
    net, X, Y = digits
    reference = textbook.backprop(
        net.theta.values(), ["sigmoid"] * 2, X[1234:1235], Y[1234:1235], "cross_entropy"
    )
    return nn.explore(nn.backprop(net, X, Y).example(1234)), reference


def test_digit_page_names_its_row_and_prediction(open_page, digit_page):
    explorer, reference = digit_page
    page = open_page(explorer)
    assert "1234" in page.get_text("#caption") and page.get_texts("#image path")
    assert "predicts" not in page.get_text("#caption")
    page.go_to_title("Forward: layer 3")
    assert (reference.a[3].argmax(), abs(reference.delta[3]).argmax()) == (1, 2)
    assert page.get_ids(".focused") == {"unit-3-2", "unit-3-3"}
    assert "predicts output 2" in page.get_text("#caption")


def test_gradients_called_largest_are_the_largest_highlighted(open_page, digit_page):
    explorer, reference = digit_page
    page = open_page(explorer)
    for step in (7, 8):
        page.go_to_step(step)
        weights = [tuple(map(int, key.split("-")[1:])) for key in page.get_ids(".edge.highlighted")]
        assert f"works 3 of {len(weights)} weights, by largest gradient" in page.get_text()
        expected = sorted(abs(reference.D[l][j - 1, i]) for l, j, i in weights)[-3:]
        assert sorted(map(abs, page.get_results().values())) == approx(expected)


def test_all_digits_make_a_small_page(open_page, digits):
    net, X, Y = digits
    reference = textbook.backprop(net.theta.values(), ["sigmoid"] * 2, X, Y, "cross_entropy", 1)
    explorer = nn.explore(nn.backprop(net, X, Y, lam=1))
    assert len(explorer.html().encode()) < 1_000_000
    page = open_page(explorer)
    assert "405 units" in page.get_text("#notes") and "8 of the 5,000 examples" in page.get_text("#notes")
    page.go_to_title("Example 0, backward: layer 2")
    actual = {key: x for key, x in page.get_numbers().items() if key[0] != "y"}
    assert len(actual) == 50
    assert_contains(get_picture_values(reference), actual)
    page.press_keys("Home")
    page.click_edge("weight-2-10-0")
    assert page.get_results()["D10,0(2)"] == approx(reference.D[2][9, 0])


# Hit testing, by screen position.


@in_both_browsers
def test_every_edge_label_opens_its_own_weight(open_page):
    p, label_count = make_default_pass(), 0
    page = open_page(nn.explore(p))
    page.go_to_step(5)
    page.click_element("#edge-labels > g", "0.71")
    assert "Θ13(2)=0.71" in page.get_text()
    page.press_keys("Home")
    for _ in page.iterate_steps():
        for label in page.get_rectangles("#edge-labels > g"):
            page.click_point(label)
            assert page.get_ids(".focused") == {label["id"].removeprefix("label-")}
            page.press_keys("Escape")
            label_count += 1
    assert label_count == 73


@in_both_browsers
def test_every_edge_of_a_dense_picture_can_be_clicked(open_page):
    page = open_page(nn.explore(make_pass([400, 25, 10])[0]))
    edge_ids = sorted(page.get_ids(".edge"))
    assert len(edge_ids) == 220
    for edge_id, point in zip(edge_ids, page.find_edge_points(edge_ids)):
        page.click_point(point)
        assert page.get_ids(".focused") == {edge_id}


@in_both_browsers
def test_highlighted_edge_wins_at_a_crossing(open_page):
    page = open_page(nn.explore(make_pass([2, 2])[0]))
    sample_points = """(line) => Array.from({length: 200}, (_, k) => {
        const point = line.getPointAtLength(line.getTotalLength() * k / 200);
        const {x, y} = point.matrixTransform(line.getScreenCTM());
        return [x, y];
    })"""
    first, second = np.array(page.map_elements("#weight-1-1-2 .line, #weight-1-2-1 .line", sample_points))
    x, y = first[np.linalg.norm(first[:, None] - second, axis=-1).min(axis=1).argmin()]
    for title, expected in (("1", "weight-1-1-2"), ("2", "weight-1-2-1")):
        page.go_to_title(f"Forward: unit {title} of layer 2")
        page.click_point({"x": x, "y": y})
        assert page.get_ids(".focused") == {expected}


@in_both_browsers
@pytest.mark.parametrize("step", [7, 8])
def test_worked_edges_have_labels_and_win_clicks(open_page, digit_page, step):
    page = open_page(digit_page[0], fragment=f"#step={step}")
    worked_ids = page.get_ids(".edge.focused")
    assert len(worked_ids) == 3
    for label in page.get_rectangles("#edge-labels > g"):
        page.click_point(label)
        assert page.get_ids(".focused") == {label["id"].removeprefix("label-")}
        page.press_keys("Escape")
    sample_points = """(line) => [0.15, 0.3, 0.45, 0.6, 0.75, 0.9].map((fraction) => {
        const point = line.getPointAtLength(line.getTotalLength() * fraction);
        const {x, y} = point.matrixTransform(line.getScreenCTM());
        return {x, y: y + 2};
    })"""
    for point in itertools.chain(*page.map_elements(".edge.focused .line", sample_points)):
        page.click_point(point)
        assert page.get_ids(".focused") < worked_ids
        page.press_keys("Escape")


# Layout.


def get_font_pixels(page):
    """The size on the screen of the picture's numbers."""
    return 13 * page.map_elements("#picture svg", "(svg) => svg.getScreenCTM().a")[0]


def test_wide_graph_fills_the_height_of_its_pane(open_page):
    w, u, h = Value(0.5), Value(0.5), 0.0
    for x in (1, 0, 0, 0):
        h = (w * h + u * x).tanh()
    page = open_page(nn.explore(h))
    assert get_font_pixels(page) >= 11 and "rounded to 4 significant digits" in page.get_text("#notes")
    assert page.map_elements("#picture", "(pane) => pane.scrollHeight - pane.clientHeight") == [0]
    assert all(page.is_visible(".node.focused") for _ in page.iterate_steps())


def assert_steps_fit_on_screen(page, equations="#body .equality"):
    for title in page.iterate_steps():
        assert page.is_visible(f".node, #legend, #title, {equations}"), title
        assert page.tab.evaluate("() => document.documentElement.scrollHeight <= innerHeight"), title


@in_both_browsers
@pytest.mark.parametrize("width", [1280, 1265])  # the latter as with a scrollbar
def test_default_page_fits_on_a_laptop_screen(open_page, width):
    assert_steps_fit_on_screen(open_page(nn.explore(make_default_pass()), width=width))


@in_both_browsers
def test_digit_page_fits_on_a_laptop_screen(open_page, digit_page):
    # The matrix form, which follows the equations of two outputs, is reached by scrolling the text pane.
    assert_steps_fit_on_screen(open_page(digit_page[0], width=1265), "#body > .equality")


@in_both_browsers
def test_history_plots_stay_visible_when_a_weight_is_open(open_page):
    X = np.random.default_rng(0).normal(size=(40, 2))
    history = nn.train(nn.MLP([2, 8, 8, 1], "tanh", seed=0), X, (X[:, 0] * X[:, 1] > 0) * 1, epochs=3)
    page = open_page(nn.explore(history), width=1265)
    assert len(page.get_texts("#body figure")) == 2 and page.is_visible(".node, #body figure")
    page.click_edge("weight-2-1-1")
    page.press_keys("ArrowRight")
    assert len(page.get_texts("#body figure")) == 4 and page.is_visible(".node, #body figure")
    assert "Decision boundary" in page.get_text() and "cost J" in page.get_text()


def test_tall_graph_scrolls_to_the_focused_node(open_page):
    page = open_page(nn.explore(autodiff.sum(Value(float(k)).tanh() for k in range(12))))
    assert not page.is_visible(".node")
    assert all(page.is_visible(".node.focused") for _ in page.iterate_steps())


def test_phone_shows_the_focused_unit_and_whole_equations(open_page):
    page = open_page(nn.explore(make_pass([2, 2, 3, 1], 2)[0]), **PHONE)
    for title in page.iterate_steps():
        assert page.is_visible(".node.focused, #title"), title
        assert (
            max(
                page.map_elements("html, .equation:not(:has(mtable))", "(e) => e.scrollWidth - e.clientWidth")
            )
            == 0
        )
    page.click_element("#zoom")
    assert page.is_visible(".node")


@in_both_browsers
def test_phone_shows_a_readable_history_and_large_buttons(open_page, descent):
    history_page = open_page(nn.explore(descent[0]), **PHONE)
    assert get_font_pixels(history_page) >= 11
    history_page.click_element("#zoom")
    assert history_page.is_visible(".node")
    for page in (history_page, open_page(nn.explore(make_xor_pass()), **PHONE, fragment="#open=unit-2-1")):
        sizes = [min(r["width"], r["height"]) for r in page.get_rectangles("button") if r["height"]]
        assert len(sizes) > 8 and min(sizes) >= 44


@in_both_browsers
def test_reload_restores_the_state(open_page):
    page = open_page(nn.explore(make_xor_pass()))
    page.go_to_step(8)
    page.click_element("#sequences button", "2")
    page.click_element("#notations button", "Nielsen")
    page.click_element("#unit-2-1")
    expected = page.get_text("#count"), page.get_text("main")
    page.tab.reload()
    page.wait_until_loaded()
    assert (page.get_text("#count"), page.get_text("main")) == expected


@pytest.mark.parametrize("name", ["nielsen", "Nielsen"])
def test_link_selects_a_notation_by_its_name(open_page, name):
    page = open_page(nn.explore(make_xor_pass()), fragment=f"#notation={name}")
    assert page.get_text("#notations [aria-pressed=true]") == "Nielsen"


@pytest.mark.parametrize("fragment", ["#step=-3&show=9&notation=V&open=constructor", "#step=abc", "#section"])
def test_invalid_url_fragment_opens_the_first_step(open_page, fragment):
    assert (
        open_page(nn.explore(make_xor_pass()), fragment=fragment).get_text("#title")
        == "The network and example 0"
    )


# A Value.


@in_both_browsers
def test_shared_node_accumulates_one_use_in_each_step(open_page):
    x = Value(3.0, "x")
    square, line = x * x, 5 * x
    root = square + line
    square.label, line.label, root.label = "s", "t", "f"
    page = open_page(autodiff.explore(root))
    gradients = [page.get_numbers().get("grad-node-0") for _ in page.iterate_steps()]
    assert list(dict.fromkeys(gradients)) == [None, 0, 5, 8, 11]
    assert_contains(page.get_numbers(), {"data-node-3": 24, "local-edge-1-1": 3, "local-edge-2-0": 5})
    page.click_element("#node-0")
    assert "used 3 times" in page.get_text() and page.get_results()["∂f∂x"] == 11
    page.click_element("#local-edge-2-0")
    assert page.get_results()["∂t∂x"] == 5


def test_legend_calls_edge_numbers_local_derivatives(open_page):
    page = open_page(nn.explore(3 * (Value(2.0) * 5)))
    page.press_keys("End")
    assert_contains(page.get_numbers(), {"local-edge-1-0": 5, "grad-node-0": 15})
    assert re.search("number.* local derivative", page.get_text("#legend span"), re.IGNORECASE)


def test_tie_splits_the_gradient(open_page):
    page = open_page(autodiff.explore(autodiff.maximum(Value(2.0, "a"), Value(2.0, "b"))))
    assert any("tie" in page.get_text() for _ in page.iterate_steps())
    page.press_keys("End")
    assert_contains(page.get_numbers(), {"grad-node-0": 0.5, "grad-node-1": 0.5})


def test_unchosen_branch_with_infinite_derivative_adds_nothing(open_page):
    x = Value(0.0, "x")
    root = autodiff.where(x > 0.5, autodiff.sqrt(x), 3 * x)
    page = open_page(autodiff.explore(root))
    for title in page.iterate_steps():
        assert all(math.isfinite(x) for key, x in page.get_numbers().items() if key.startswith("grad")), title
    assert page.get_numbers()["grad-node-0"] == 3


def test_user_operation_with_a_builtin_name_is_not_written_as_the_builtin(open_page):
    cube = autodiff.define_op("abs", lambda x: x**3, lambda x, out: 3 * x**2)
    page = open_page(autodiff.explore(cube(Value(2.0, "x"))))
    page.press_keys("ArrowRight")
    assert "abs(x)" in page.get_text() and "|" not in page.get_text("main")


def test_explore_neither_reads_nor_changes_grad(open_page):
    x, other = Value(3.0), Value(1.0)
    root = x * x + other
    x.grad = 100.0
    page = open_page(autodiff.explore(root))
    page.press_keys("End")
    assert page.get_numbers()["grad-node-0"] == 6
    assert (x.grad, other.has_grad, root.has_grad) == (100, False, False)


def test_long_edge_labels_cause_no_graphviz_warning(capfd):
    autodiff.explore(Value(-1 / 3e7) * Value(1.0), digits=12)
    assert capfd.readouterr().err == ""


def test_single_leaf_and_infinite_derivative(open_page):
    page = open_page(autodiff.explore(Value(2.0)))
    page.press_keys("End")
    assert page.get_numbers() == {"data-node-0": 2, "grad-node-0": 1}
    page = open_page(autodiff.explore(Value(0.0).sqrt()))
    page.press_keys("End")
    assert not math.isfinite(page.get_numbers()["grad-node-0"])


def test_large_graph_is_summarised_with_complete_gradients(open_page):
    x = total = Value(0.5, "x")
    for _ in range(19_999):
        total = total + x
    page = open_page(autodiff.explore(total, digits=6))
    visible_count = len(page.get_ids(".node"))
    assert visible_count <= 28 and f"Left out: {20_000 - visible_count:,} nodes" in page.get_text("#notes")
    page.press_keys("End")
    assert page.get_numbers()["grad-node-0"] == 20_000


def test_labels_are_displayed_as_text(open_page, open_tab):
    labels = [
        "</script>",
        "<b>",
        '"',
        "a\\nb",
        "x:y",
        "<!--<script>",
        "&amp;'",
        "$title",
        "Θ^{(1)}_{10}",
        "вес",
    ]
    root = autodiff.define_op("<u>", lambda x: x, lambda x, out: 1)(
        autodiff.sum(Value(1.0, k) for k in labels)
    )
    root.label = "</title><b>"
    explorer = autodiff.explore(root)
    page = open_page(explorer)
    assert set(labels) <= set(page.get_texts(".node .heading"))
    assert "</title><b>" in page.tab.evaluate("() => document.title")
    assert not any(page.get_texts("b, u") for _ in page.iterate_steps())
    assert set(page.get_results()) == {f"∂</title><b>∂{label}" for label in labels}
    framed_page = PageDriver(open_tab(explorer._repr_html_()).page.frames[1])
    assert set(labels) <= set(framed_page.get_texts(".node .heading"))


# A History.


@pytest.fixture(scope="module")
def descent():
    """Forty epochs on XOR: the History, and the textbook's weights and pass at each epoch."""
    thetas = textbook.random_problem([2, 3, 1], 1, seed=1)[0]
    history = nn.train(nn.MLP.from_theta(thetas, activation="tanh"), *XOR, method="gd", lr=3, epochs=40)
    epochs = []
    for _ in range(41):
        epochs.append(
            (thetas, reference := textbook.backprop(thetas, ["tanh", "sigmoid"], *XOR, "cross_entropy"))
        )
        thetas = [theta - 3 * D for theta, D in zip(thetas, reference.D.values())]
    return history, epochs


@in_both_browsers
def test_each_epoch_shows_its_cost_errors_and_weights(open_page, descent):
    history, epochs = descent
    page = open_page(nn.explore(history))
    assert "21 of the epochs from 0 to 40" in page.get_text("#notes")
    for step in (0, 7, 20):
        page.go_to_step(step + 1)
        thetas, reference = epochs[2 * step]
        assert page.get_text("#title").startswith(f"Epoch {2 * step}")
        assert parse_number(page.get_text("figcaption b")) == approx(reference.J)
        assert page.get_numbers()["delta-2-3"] == approx(abs(reference.delta[2][:, 2]).mean())
        for label, matrix in (("gradients", reference.D[1]), ("weights", thetas[0])):
            page.click_element("#sequences button", label)
            colours = [
                [page.get_style(f"#weight-1-{j}-{i} .line", "stroke") for i in range(3)] for j in (1, 2, 3)
            ]
            assert colours == np.where(matrix > 0, BLUE, ORANGE).tolist()
    page.click_edge("weight-2-1-2")
    page.press_keys("ArrowLeft")  # the details stay open
    thetas, reference = epochs[38]
    actual = list(map(parse_number, page.get_texts("figcaption b")))
    assert actual == approx([reference.J, thetas[1][0, 2], reference.D[2][0, 2]])


def test_boundary_agrees_with_the_predictions(open_page, descent):
    history, epochs = descent
    page = open_page(nn.explore(history))
    is_in_blue_region = """({cx, cy}) => [...document.querySelectorAll("g[data-step] [fill]")].find(
        (region) => region.isPointInFill(new DOMPoint(cx.baseVal.value, cy.baseVal.value))
    ).getAttribute("fill") === "#1f77c4" """
    predictions = []
    for key, epoch in (("Home", 0), ("End", 40)):
        page.press_keys(key)
        predictions.append(page.map_elements("circle.dot", is_in_blue_region))
        assert predictions[-1] == (epochs[epoch][1].a[3][:, 0] > 0.5).tolist()
    assert predictions[0] != predictions[1]


def test_play_runs_to_the_last_epoch(open_page):
    _, X, Y = textbook.random_problem([2, 3], 12, seed=0)
    history = nn.train(nn.MLP([2, 3], output="softmax", seed=0), X, Y, epochs=2, validation=(X[:3], Y[:3]))
    page = open_page(nn.explore(history))
    page.click_element("#play")
    wait_until(lambda: page.get_text("#title") == "Epoch 2")
    assert page.get_text("#play") == "Play" and "output 3" in page.get_text()
    assert parse_number(page.get_text("figcaption span:has(.curve-1) b")) == approx(history.val_loss[2])


def test_history_without_epochs_or_boundary(open_page):
    _, X, Y = textbook.random_problem([3, 1], 4, seed=0)
    page = open_page(nn.explore(nn.train(nn.MLP([3, 1], init=0), X, Y, epochs=0)))
    assert len(page.get_texts("#body figure")) == 1
    assert parse_number(page.get_text("figcaption b")) == approx(math.log(2))


def test_history_whose_loss_has_changed_is_rejected():
    factor = 1
    net = nn.MLP([2, 1], seed=0)
    history = nn.train(net, *XOR, loss=lambda a, y: factor * (a[0] - y[0]) ** 2, epochs=2)
    nn.explore(history)
    factor = 100
    with pytest.raises(ValueError, match="reads a value that has changed"):
        nn.explore(history)


def test_history_of_a_random_model_says_so(open_page):
    generator = np.random.default_rng(0)
    net = nn.MLP([2, 4, 1], activation=lambda z: z.tanh() * generator.uniform(), seed=0)
    page = open_page(nn.explore(nn.train(net, *XOR, method="gd", lr=0.1, epochs=2)))
    assert "random" in page.get_text("#notes")


# A Module.


class AffineModel(nn.Module):
    def __init__(self):
        self.w, self.b = Value(2.0), Value(1.0)

    def __call__(self, x):
        return [self.w * x[0] + self.b]


def test_module_pass_is_shown_as_its_graph(open_page):
    page = open_page(nn.explore(nn.backprop(AffineModel(), [[3], [0]], [[5], [0]]).example(0)))
    page.press_keys("End")
    # The loss is (2·3 + 1 − 5)² / 2, so the gradient is 2·3 for w and 2 for b.
    assert page.get_results() == {"∂J∂w": 6, "∂J∂b": 2}


def test_module_batch_and_history_say_what_to_explore():
    with pytest.raises(ValueError, match=r"explore p\.example\(i\)"):
        nn.explore(nn.backprop(AffineModel(), [[3], [0]], [[5], [0]]))
    with pytest.raises(ValueError, match="lr= applies only to"):
        nn.explore(nn.backprop(AffineModel(), [[3]], [[5]]), lr=0.1)
    with pytest.raises(TypeError, match=r"nn\.plot_cost"):
        nn.explore(nn.train(AffineModel(), [[3], [0]], [[5], [0]], epochs=1))


# The document.


def test_two_iframes_are_independent_and_follow_the_notebook(open_tab):
    html = nn.explore(make_default_pass())._repr_html_()
    notebook = open_tab(
        f"<!doctype html><meta charset=utf-8><body style='color:#eee'>{html}{html}", width=900
    )
    first, second = map(PageDriver, notebook.page.frames[1:])
    second.tab.click("#next")
    notebook.press("ArrowRight")
    assert (first.get_text("#count"), second.get_text("#count")) == ("1 / 27", "3 / 27")
    for page in (first, second):
        page.tab.wait_for_function("Math.abs(innerHeight - document.body.offsetHeight) <= 1")
    assert first.get_style("html", "colorScheme") == "dark"  # the notebook's text is light
    notebook.evaluate("document.body.style.color = '#111'")
    wait_until(lambda: first.get_style("html", "colorScheme") == "light")


def test_saved_page_follows_the_system_color_scheme(open_page):
    page = open_page(autodiff.explore(Value(1.0)))
    assert page.get_style("html", "backgroundColor") == "rgb(255, 255, 255)"
    page.tab.page.emulate_media(color_scheme="dark")
    wait_until(lambda: page.get_style("html", "colorScheme") == "dark")
    assert page.get_style("html", "backgroundColor") != "rgb(255, 255, 255)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "unused_modules"),
    [
        ("import autodiff; page = autodiff.explore(autodiff.Value(2.0) * 3)", ["nn", "numba", "matplotlib"]),
        (
            "import nn; X = [[k / 8, 1] for k in range(8)]; "
            "page = nn.explore(nn.backprop(nn.MLP([2, 3, 3, 2]), X, X))",
            ["numba", "matplotlib"],
        ),
    ],
)
def test_small_page_is_small_and_imports_no_heavy_library(statement, unused_modules):
    code = f"import sys; {statement}; print(len(page.html().encode()), *sys.modules)"
    size, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert int(size) < 200_000 and not set(unused_modules) & set(modules)


def test_save_writes_the_document_and_rejects_other_suffixes(tmp_path):
    explorer = autodiff.explore(Value(1.0))
    explorer.save(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == explorer.html()
    with pytest.raises(ValueError, match=r"end the name in \.html"):
        explorer.save(tmp_path / "page.png")


# Arguments.


class ForeignValue:
    data = grad = 0.0


@pytest.mark.parametrize("explore", [nn.explore, autodiff.explore])
def test_subject_of_another_type_is_rejected(explore):
    with pytest.raises(TypeError, match=r"a Value.* got list"):
        explore([Value(1.0)])
    with pytest.raises(TypeError, match="check_engine"):
        explore(ForeignValue())
    with pytest.raises(TypeError, match=r"got MLP; .*nn\.(backprop|explore)"):
        explore(nn.MLP([1, 1]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"notation": "V"}, "unknown notation"),
        ({"digits": 0}, "digits must be an integer from 1 to 17"),
        ({"order": "X"}, "order must be"),
        ({"order": "C"}, "2 inputs are not a square image"),
        ({"lr": -1}, "lr must be"),
        ({"examples": [4]}, "from 0 to 3, but got 4"),
        ({"examples": [-1]}, "from 0 to 3, but got -1"),
        ({"examples": [True, False, True, False]}, "but got True"),
        ({"examples": [1, 1]}, "row 1 twice"),
        ({"examples": []}, "of 1 to 16 row indices"),
        ({"examples": range(10**9)}, "of 1 to 16 row indices"),
        ({"examples": 2}, r"such as \[0, 3\]"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        nn.explore(make_xor_pass(), **options)


@pytest.mark.parametrize("options", [{"order": "F"}, {"order": None}, {"lr": 0.1}, {"examples": [0]}])
def test_option_without_effect_is_rejected(descent, options):
    for subject in (descent[0], Value(1.0)):
        with pytest.raises(ValueError, match=f"{next(iter(options))}= applies only to"):
            nn.explore(subject, **options)
    with pytest.raises(ValueError, match="notation= applies only to"):
        nn.explore(Value(1.0), notation="W")
