"""nn.explain: a reader with a calculator can follow a pass to the published numbers."""

import math
import re
import shutil
import subprocess
import xml.etree.ElementTree as ET
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from calculator import ROUNDING_REMARK, evaluate_text, parse_equations, parse_results, verify_lines
from hypothesis import given, settings
from hypothesis import strategies as st
from published_cases import CASES

import autodiff
import nn
from nn.equations.worked import explain_number
from nn.notation import NOTATIONS, Notation
from nn.views.explanation.narration import PassNarrator


def load_published_pass(name):
    case = CASES[name]
    return nn.backprop(nn.MLP.from_theta(case["thetas"]), case["X"], case["Y"], case["loss"], case["lambda"])


def swish(z):
    return z * z.sigmoid()


def log_cosh(outputs, targets):
    return sum(autodiff.log(((a - y).exp() + (y - a).exp()) / 2) for a, y in zip(outputs, targets))


def test_a_hidden_delta_is_worked_to_the_published_number():
    p = load_published_pass("umass_cs589_1").example(0)
    explanation = nn.explain(p, p.unit(2, 1).z)
    assert "δ⁽²⁾₁ = Θ⁽²⁾₁₁ · δ⁽³⁾₁ · g′(z⁽²⁾₁) = 0.5 × (−0.1060) × 0.2396 = −0.01270" in str(explanation)
    assert explanation.value == pytest.approx(-0.01270, abs=5e-6)
    assert verify_lines(explanation) == 3


def test_a_batch_shows_how_Delta_builds_up_and_becomes_D():
    p = load_published_pass("ng_forum_lambda4")
    results = parse_results(nn.explain(p, digits=5))
    assert [results[name] for name in ("J", "Δ⁽¹⁾₁₁", "D⁽¹⁾₁₁", "D⁽¹⁾₁₀")] == [
        "19.474",
        "−0.082619",
        "0.37246",
        "0.76614",
    ]
    weight, bias = (str(nn.explain(p, p.weight(1, 1, i))) for i in (1, 0))
    assert "δ⁽²⁾₁[0] · a⁽¹⁾₁[0] + δ⁽²⁾₁[1] · a⁽¹⁾₁[1] + δ⁽²⁾₁[2] · a⁽¹⁾₁[2]" in weight
    assert "Δ⁽¹⁾₁₁/m + λ/m · Θ⁽¹⁾₁₁" in weight and "λ" not in bias


def test_the_update_reaches_the_published_weights_in_both_notations():
    p = load_published_pass("mazur")
    assert parse_results(nn.explain(p, lr=0.5, digits=9))["new Θ⁽²⁾₁₂"] == "0.408666186"
    assert (
        parse_results(nn.explain(p, p.weight(2, 1, 2), lr=0.5, digits=9, notation="W"))["new V₂₁"]
        == "0.408666186"
    )


@settings(max_examples=25)
@given(
    st.integers(0, 10**6),
    st.lists(st.sampled_from([1, 2, 3, 9]), min_size=2, max_size=5),
    st.sampled_from(["sigmoid", "tanh", "relu", "linear", swish]),
    st.sampled_from(["sigmoid", "softmax", "linear", autodiff.softplus]),
    st.sampled_from([None, "squared_error", log_cosh]),
    st.sampled_from([1, 2, 9]),
    st.sampled_from(list(NOTATIONS)),
    st.integers(2, 6),
)
def test_every_line_of_any_pass_checks_on_a_calculator(
    seed, sizes, hidden, output, loss, m, notation, digits
):
    rng = np.random.default_rng(seed)
    X, Y = rng.normal(size=(m, sizes[0])), np.eye(sizes[-1])[rng.integers(sizes[-1], size=m)]
    p = nn.backprop(nn.MLP(sizes, hidden, output, seed=seed), X, Y, loss, lam=seed % 2)
    explanation = nn.explain(p, lr=0.1, notation=notation, digits=digits)
    assert verify_lines(explanation) >= 2 * len(sizes)
    # The remark replaces a line's numbers, so it must not hide a wrong formula.
    for line in re.sub(r"\n +(?=\(floating)", " ", str(explanation)).splitlines():
        if ROUNDING_REMARK in line:
            assert abs(evaluate_text(line.removesuffix(ROUNDING_REMARK).split("= ")[-1].strip())) < 1e-9
    if loss is not log_cosh:  # its derivative is one long fraction, and fractions are never broken
        assert max(map(len, str(explanation).splitlines())) <= 100
    assert sum(term.value for term in explanation.terms) == pytest.approx(p.J)
    assert ET.fromstring(explanation.html()).find(".//math") is not None


@pytest.mark.parametrize(("output", "loss"), [("sigmoid", None), ("softmax", None), ("softmax", log_cosh)])
def test_any_node_is_explained_to_its_own_gradient(output, loss):
    p = nn.backprop(nn.MLP([2, 3, 2], swish, output, seed=1), [0.5, -1], [0.25, 0.75], loss, lam=0.3)
    for node in autodiff.topological_order(p.root)[:-1]:
        explanation = nn.explain(p, node)
        assert explanation.value == pytest.approx(node.grad)
        assert sum(term.value for term in explanation.terms) == pytest.approx(node.grad)
        verify_lines(explanation)
    assert nn.explain(p, p.root).value == p.J


def test_a_users_activation_is_differentiated_symbolically():
    p = nn.backprop(nn.MLP([1, 1, 1], lambda z: (z * z).sin(), seed=0), [1], [1])
    assert "g⁽²⁾′(z⁽²⁾₁) = cos(z⁽²⁾₁ · z⁽²⁾₁) · (z⁽²⁾₁ + z⁽²⁾₁)" in str(nn.explain(p, p.unit(2, 1).z))


def test_an_activation_too_long_to_write_is_given_as_a_number():
    def double_and_halve(z):
        for _ in range(60):
            z = (z + z) / 2
        return z

    p = nn.backprop(nn.MLP([1, 1, 1], double_and_halve, seed=0), [1], [1])
    assert parse_results(nn.explain(p))["g⁽²⁾′(z⁽²⁾₁)"] == "1" and "too long" in str(nn.explain(p))


def test_cross_entropy_shows_the_derivative_cancel():
    p = load_published_pass("umass_cs589_1").example(0)
    explanation = nn.explain(p, p.unit(3, 1).z)
    a, y = 0.79403, 0.9
    assert parse_results(explanation)["∂loss/∂a⁽³⁾₁"] == f"{(a - y) / (a * (1 - a)):.3f}0".replace("-", "−")
    assert "cancels" in str(explanation)
    assert parse_equations(explanation)[-1][1:] == [
        "∂loss/∂a⁽³⁾₁ · g′(z⁽³⁾₁)",
        "a⁽³⁾₁ − y₁",
        "0.7940 − 0.9",
        "−0.1060",
    ]


def test_softmax_has_a_term_for_every_output():
    p = nn.backprop(nn.MLP([2, 2], output="softmax", seed=0), [1, 2], [0, 1])
    text = str(nn.explain(p, p.unit(2, 1).z))
    assert "∂a⁽²⁾₁/∂z⁽²⁾₁ = a⁽²⁾₁ · (1 − a⁽²⁾₁)" in text and "∂a⁽²⁾₂/∂z⁽²⁾₁ = −a⁽²⁾₂ · a⁽²⁾₁" in text


@pytest.mark.parametrize(
    ("z", "y", "output", "loss"),
    [
        ([37], [1], "sigmoid", "8.533e−17"),
        ([-400], [1], "sigmoid", "400"),
        ([1000, 0], [0, 1], "softmax", "1000"),
    ],
)
def test_a_saturated_output_checks_on_a_calculator(z, y, output, loss):
    p = nn.backprop(nn.MLP.from_theta([[[0, z_j] for z_j in z]], output=output), [1], y)
    explanation = nn.explain(p)
    assert parse_results(explanation)["loss"] == loss and "undefined" not in str(explanation)
    assert verify_lines(explanation) >= 4
    assert math.isnan(nn.explain(p, p.unit(2, 1).a).value) == (z != [-400])


def test_the_W_notation_indexes_inputs_by_outputs():
    W, V, U = np.full((2, 3), 0.5), np.arange(9).reshape(3, 3) / 10, np.ones((3, 2))
    net = nn.MLP.from_weights([W, V, U], [np.zeros(3), np.zeros(3), np.zeros(2)], output="linear")
    p = nn.backprop(net, [1, 2], [0, 1])
    *_, (left, symbols, numbers, _) = parse_equations(nn.explain(p, p.unit(2, 2).z, notation="W"))
    assert (left, symbols) == ("δnet₁,₂", "(V₂₁ · δnet₂,₁ + V₂₂ · δnet₂,₂ + V₂₃ · δnet₂,₃) · g′(net₁,₂)")
    assert [term.split(" × ")[0] for term in numbers[1:].split(" + ")] == ["0.3", "0.4", "0.5"]
    assert "Θ" not in str(nn.explain(p, notation="W", lr=1))


def test_more_than_three_matrices_are_numbered():
    assert str(Notation("W", 5).get_name("D", 4, 12, 3)) == "dW⁽⁴⁾₃,₁₂"


@pytest.mark.parametrize("form", [str, lambda e: e.markdown(), lambda e: e.latex(), lambda e: e.html()])
def test_a_homework_sheet_has_the_givens_and_none_of_the_answers(form):
    p = load_published_pass("umass_cs589_1")
    sheet, key = (form(nn.explain(p, lr=0.7, answers=answers)) for answers in (False, True))
    assert all(given in sheet for given in ("0.13", "0.42", "0.23", "0.7"))
    for answer in ("0.413", "0.6018", "0.7940", "0.1060", "0.01270", "0.8210", "0.02735", "0.1404"):
        assert answer in key and answer not in sheet


def test_a_sheet_for_one_number_gives_what_it_needs():
    p = load_published_pass("umass_cs589_1").example(0)
    results = parse_results(nn.explain(p, p.weight(1, 1, 1), answers=False))
    assert results == {"δ⁽²⁾₁": "−0.01270", "a⁽¹⁾₁": "0.13", "D⁽¹⁾₁₁": "_" * 10}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize(("notation", "answers"), [*((key, True) for key in NOTATIONS), ("W", False)])
def test_the_latex_compiles_and_fits_the_page(tmp_path, notation, answers):
    p = nn.backprop(nn.MLP([2, 3, 9, 3], "relu", "softmax", seed=0), [[1, 2], [3, -4]], np.eye(3)[:2], lam=1)
    nn.explain(p, lr=0.1, notation=notation, answers=answers).save(tmp_path / "p.tex")
    run = subprocess.run(["pdflatex", "-interaction=nonstopmode", "p.tex"], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0 and b"Overfull" not in run.stdout, run.stdout


def test_single_numbers_of_a_batch_are_the_published_ones():
    explain = partial(explain_number, load_published_pass("umass_cs589_1"), Notation("theta", 3), row=1)
    results = [explain("z", 2, 2), explain("a", 3, 1), explain("delta", 2, 1), explain("D", 2, 1, 1)]
    assert [e.value for e in results] == pytest.approx([0.384, 0.79597, 0.06740, 0.14037], abs=5e-6)
    assert [explain("losses").value, explain("J").value] == pytest.approx([1.276, 0.821], abs=5e-4)


def test_the_digits_fit_two_screens_and_say_what_is_left_out(digits):
    net, X, Y = digits
    one = nn.explain(nn.backprop(net, X[0], Y[0]))
    assert verify_lines(one) > 20 and len(str(one).splitlines()) <= 100
    assert "2 of 25 units" in str(one) and "(398 more terms)" in str(one)


@pytest.mark.slow
def test_the_cost_of_all_digits_is_worked_to_the_published_number(digits):
    net, X, Y = digits
    everything = nn.explain(nn.backprop(net, X, Y, lam=1), digits=6)
    assert verify_lines(everything) > 20 and parse_results(everything)["J"] == "0.383770"


def test_bad_arguments_say_what_to_do():
    p = load_published_pass("mazur")
    for call, error, message in [
        (lambda: nn.explain(p.net), TypeError, "nn.backprop"),
        (lambda: nn.explain(p, p.delta[2]), TypeError, r"p.unit\(l, j\).z"),
        (lambda: nn.explain(p, p.net.weight(1, 1, 1)), ValueError, "not part of this pass"),
        (lambda: nn.explain(p, type("Value", (), {"data": 1, "grad": 0})()), TypeError, "check_engine"),
        (lambda: nn.explain(p, notation="V"), ValueError, "unknown notation"),
        (lambda: nn.explain(p, lr=-1), ValueError, "lr"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_large_result_has_inputs_with_as_many_digits():
    p = nn.backprop(nn.MLP.from_theta([[[0, 1.2345678912]]], output="linear"), [700], [3])
    explanation = nn.explain(p, p.weight(1, 1, 1))
    assert parse_results(explanation)["D⁽¹⁾₁₁"] == f"{(1.2345678912 * 700 - 3) * 700:.0f}"
    assert verify_lines(explanation) == 1


@settings(max_examples=40)
@given(
    st.integers(0, 10**6),
    st.sampled_from(["sigmoid", "tanh", "relu", "linear"]),
    st.sampled_from(["sigmoid", "softmax", "linear", "tanh"]),
    st.sampled_from([None, "squared_error"]),
    st.sampled_from([1e-6, 10, 40, 700, 1e5]),
    st.sampled_from([1, 3]),
    st.integers(1, 10),
)
def test_lines_check_at_extreme_magnitudes_and_saturation(seed, hidden, output, loss, scale, m, digits):
    rng = np.random.default_rng(seed)
    net = nn.MLP([2, 2, 3], hidden, output, init=min(scale, 50.0), seed=seed)
    p = nn.backprop(net, scale * rng.normal(size=(m, 2)), np.eye(3)[rng.integers(3, size=m)], loss, seed % 2)
    assert verify_lines(nn.explain(p, lr=0.1, digits=digits)) >= 20


def test_a_saturated_softmax_delta_comes_from_the_other_outputs():
    p = nn.backprop(nn.MLP.from_theta([[[0, 172.24], [0, 0]]], output="softmax"), [1], [1, 0])
    explanation = nn.explain(p)
    results = parse_results(explanation)
    tiny = f"{math.exp(-172.24):.3e}".replace("-", "−")
    assert (results["loss"], results["δ⁽²⁾₁"]) == (tiny, "−" + tiny)
    assert verify_lines(explanation) >= 8 and ROUNDING_REMARK not in str(explanation)


def test_a_result_that_is_only_rounding_error_says_so():
    p = nn.backprop(nn.MLP.from_theta([[[-0.3, 0.1]]], output="linear"), [3], [1])
    text = str(nn.explain(p, p.unit(2, 1).z)).splitlines()[0]
    assert "e−17" in text and ROUNDING_REMARK in text and "0.1 × 3" not in text


@pytest.mark.parametrize(
    ("notation", "expected"),
    [
        ("theta", "δ⁽²⁾ = (Θ⁽²⁾[:, 1:]ᵀδ⁽³⁾) ⊙ g′(z⁽²⁾)"),
        ("W", "δnet₁ = (Vδnet₂) ⊙ g′(net₁)"),
        ("nielsen", "δ² = ((w³)ᵀδ³) ⊙ σ′(z²)"),
        ("deeplearning.ai", "dZ[1] = (W[2]ᵀdZ[2]) ⊙ g′(Z[1])"),
        ("bishop", "δ⁽¹⁾ = (w⁽²⁾[:, 1:]ᵀδ⁽²⁾) ⊙ h′(a⁽¹⁾)"),
    ],
)
def test_each_backward_layer_closes_with_its_matrix_form(notation, expected):
    p = load_published_pass("umass_cs589_1").example(0)
    sections = str(nn.explain(p, notation=notation)).split("\n\n")
    output, hidden = (section.splitlines()[-1] for section in sections if section.startswith("Backward"))
    assert output.endswith("= −0.1060")
    assert hidden == f"  {expected} = [−0.01270  −0.01548]ᵀ"


@pytest.mark.parametrize("notation", NOTATIONS)
def test_the_input_is_named_once(notation):
    assert "x = x" not in str(nn.explain(load_published_pass("mazur"), notation=notation)).lower()


@pytest.mark.parametrize("notation", NOTATIONS)
def test_a_network_without_biases_mentions_none(notation):
    p = nn.backprop(nn.MLP([2, 2, 1], bias=False, seed=0), [[1, 2], [3, -1]], [1, 0], lam=1)
    explanation = nn.explain(p, lr=0.1, notation=notation)
    assert verify_lines(explanation) > 20 and "+1" not in explanation.latex()
    assert "bias" not in str(explanation).replace("It has no biases.", "")
    assert sum(left.startswith("new ") for left in parse_results(explanation)) == 6


@pytest.mark.parametrize("notation", NOTATIONS)
def test_column_and_class_names_replace_indices(notation):
    net = nn.MLP([2, 2, 2], output="softmax", seed=0)
    net.feature_names, net.class_names = ("bill_length", "<b>mass</b>"), ("Adelie", "Gentoo")
    explanation = nn.explain(nn.backprop(net, [0.5, -1], [0, 1]), notation=notation)
    text = str(explanation)
    assert "bill_length = 0.5" in text and "· bill_length" in text and "(Gentoo)" in text
    assert not re.search("[xX]₁", text) and verify_lines(explanation) > 20
    assert ET.fromstring(explanation.html()).find(".//b") is None


def test_a_sheet_without_formulas_asks_for_each_result_by_name():
    p = load_published_pass("umass_cs589_1").example(0)
    sheet = nn.explain(p, lr=0.5, answers=False, formulas=False, title="Homework 3")
    blanks = [sides for sides in parse_equations(sheet) if sides[-1] == "_" * 10]
    assert str(sheet).startswith("Homework 3\n") and {len(sides) for sides in blanks} == {2}
    assert len(blanks) == 3 * 3 + 2 + 7 + 7  # z, a and δ of 3 units; loss and J; D and the new weights
    assert not any(word in str(sheet) for word in ("g′", "·", "cancels", "times"))
    assert parse_results(nn.explain(p, formulas=False))["δ⁽²⁾₁"] == "−0.01270"


def test_a_sheet_without_formulas_states_the_definitions_that_differ_between_books():
    p = nn.backprop(nn.MLP([2, 2, 1], seed=0), [[1, 2], [0, 1]], [1, 0], "squared_error", lam=0.5)
    text = " ".join(str(nn.explain(p, answers=False, formulas=False)).split())
    for definition in "half the sum", "δ = ∂loss/∂z", "D = ∂J/∂Θ", "λ/(2 · m)", "biases are not part":
        assert definition in text


def test_a_sheet_without_formulas_keeps_those_that_no_student_could_recall():
    net = nn.MLP([1, 1, 1], lambda z: z**3, "linear", seed=0)
    p = nn.backprop(net, [1], [1], lambda a, y: (a[0] - y[0]) ** 4)
    text = str(nn.explain(p, answers=False, formulas=False))
    assert "a⁽²⁾₁ = (z⁽²⁾₁)³ = _" in text and "loss = (a⁽³⁾₁ − 1)⁴ = _" in text
    wide = nn.backprop(nn.MLP([2, 8, 1], seed=0), [1, 2], [1])
    assert "+ (6 more terms) = _" in str(nn.explain(wide, answers=False, formulas=False))


def test_a_small_sheet_gives_no_part_of_the_penalty_away():
    p = nn.backprop(nn.MLP([2, 3, 3, 2], seed=0), [1, 2], [1, 0], lam=0.5)
    assert "more terms" not in str(nn.explain(p, answers=False))


def test_given_vectors_are_columns():
    net = nn.MLP.from_theta([[[0.1, 1, 2], [0.2, 3, 4]]])
    text = str(nn.explain(nn.backprop(net, [5, 6], [1, 0]), notation="nielsen"))
    assert "b² = [0.1  0.2]ᵀ" in text and "x = [5  6]ᵀ" in text and "y = [1  0]ᵀ" in text


def test_a_title_is_text_in_every_format():
    sheet = nn.explain(load_published_pass("mazur"), title=r"<i>#1</i> \input{x} 50%")
    assert ET.fromstring(sheet.html()).find("h3").text == r"<i>#1</i> \input{x} 50%"
    assert r"\input" not in sheet.latex() and "<i>" not in sheet.markdown()


def test_the_latex_sheet_has_a_picture_with_every_weight():
    p = load_published_pass("mazur")
    sheet = nn.explain(p, answers=False)
    (picture,) = re.findall(r"\\begin\{picture\}.*\\end\{picture\}", sheet.latex(), re.DOTALL)
    labels = re.findall(r"\\small\\\(([\d.]+)\\\)", picture)
    assert sorted(map(float, labels)) == sorted(p.net.unroll())
    assert "picture" not in sheet.latex(document=False)


def test_a_hint_has_the_formula_and_no_number():
    p = load_published_pass("umass_cs589_1")
    hint = explain_number(p, Notation("theta", 3), "delta", 2, 1, numbers=False)
    assert str(hint) == "g′(z⁽²⁾₁) = a⁽²⁾₁ · (1 − a⁽²⁾₁)\nδ⁽²⁾₁ = Θ⁽²⁾₁₁ · δ⁽³⁾₁ · g′(z⁽²⁾₁)"


def test_a_tied_weight_is_explained_by_its_uses_in_the_graph():
    net = nn.MLP([1, 1, 1], "linear", "linear", bias=False)
    weight = autodiff.Value(3.0)
    p = nn.backprop(net.with_parameters([weight, weight]), [2], [0])  # J = ½(2w²)², so dJ/dw = 8w³
    explanation = nn.explain(p, p.weight(1, 1, 1))
    assert (explanation.value, len(explanation.terms)) == (216, 2) and verify_lines(explanation)
    with pytest.raises(ValueError, match="tied"):
        nn.explain(p)


def test_a_module_is_explained_a_node_at_a_time():
    class Scale(nn.Module):
        def __init__(self):
            self.gain = autodiff.Value(3.0)

        def __call__(self, x):
            return self.gain * x[0]

    p = nn.backprop(Scale(), [[2.0]], [[1.0]])
    assert parse_results(nn.explain(p, p.parameter_nodes["gain"]))["∂J/∂gain"] == "10"  # (3·2 − 1)·2
    with pytest.raises(ValueError, match=r"nn\.explain\(p, node\)"):
        nn.explain(p)


@pytest.mark.parametrize("visible_units", [None, {1: [1, 2], 2: list(range(1, 9)), 3: [1, 2, 3]}])
def test_steps_compute_each_number_once_and_after_its_operands(visible_units):
    p = nn.backprop(nn.MLP([2, 8, 3], output="softmax", seed=0), [0.5, -1.0], [0, 1, 0])
    narrator = PassNarrator(p, Notation("theta", 3), visible_units=visible_units)
    steps = [*narrator.generate_example_steps(0), *narrator.generate_gradient_steps()]
    computed = [(quantity, step.l, j) for step in steps for quantity in step.quantities for j in step.units]
    order = [("z", 2), ("a", 2), ("z", 3), ("a", 3), ("delta", 3), ("delta", 2), ("D", 3), ("D", 2)]
    assert computed == [(quantity, l, j + 1) for quantity, l in order for j in range(p.sizes[l - 1])]


def test_latex_allows_no_page_break_inside_an_equation():
    lines = nn.explain(nn.backprop(nn.MLP([6, 2, 1], seed=0), [0.5] * 6, [1])).latex().splitlines()
    previous_lines = [previous for previous, line in pairwise(lines) if line.startswith("&")]
    assert previous_lines and all(line.removesuffix("[1ex]").endswith(r"\\*") for line in previous_lines)
