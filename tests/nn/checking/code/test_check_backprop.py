import random
import re
import sys
from functools import partial
from itertools import combinations, cycle

import numpy as np
import pytest
from backprop_fixtures import make_column_backprop, make_course_backprop, make_loop_backprop, sigmoid

import autodiff
import nn
from nn.checking.mistakes import MISTAKES

check_backprop = partial(nn.check_backprop, timeout=0)  # the search for the line has its own tests

DELTA_BUGS = ["missing_slope", "slope_of_activation", "extra_output_slope", "flipped_sign"]
GRADIENT_BUGS = ["missing_mean", "regularised_bias", "missing_regularisation", "lambda_not_over_m"]
LOOP_BUGS = [*DELTA_BUGS, "wrong_bias_entry", *GRADIENT_BUGS]
COLUMN_BUGS = [*DELTA_BUGS, "transposed_theta", "transposed_gradient", "row_major"]
COURSE_BUGS = [*LOOP_BUGS, "transposed_theta", "row_major", "mutates_parameters"]
PORTS = [{"order": o, "first": f, "column": c} for o in "FC" for f in (0, 1) for c in (False, True)]

# In these pairs one bug leaves no trace of the other.
MASKED_PAIRS = [
    {"missing_slope", "slope_of_activation"},
    {"missing_regularisation", "regularised_bias"},
    {"missing_regularisation", "lambda_not_over_m"},
    {"regularised_bias", "mutates_parameters"},
    {"transposed_gradient", "row_major"},
]


# Written out, so that the report is not compared with the table that it is made from.
HIDDEN_DELTA, D = "δ⁽ˡ⁾ = ((Θ⁽ˡ⁾)ᵀδ⁽ˡ⁺¹⁾) ⊙ g′(z⁽ˡ⁾)", "D = Δ/m + (λ/m)Θ"
EXPECTED_FORMULAS = {
    "transposed_theta": ("δ⁽ˡ⁾ = (Θ⁽ˡ⁾δ⁽ˡ⁺¹⁾) ⊙ g′(z⁽ˡ⁾)", HIDDEN_DELTA),
    "missing_slope": ("δ⁽ˡ⁾ = (Θ⁽ˡ⁾)ᵀδ⁽ˡ⁺¹⁾", HIDDEN_DELTA),
    "slope_of_activation": ("δ⁽ˡ⁾ = ((Θ⁽ˡ⁾)ᵀδ⁽ˡ⁺¹⁾) ⊙ g′(a⁽ˡ⁾)", HIDDEN_DELTA),
    "extra_output_slope": ("δ⁽ᴸ⁾ = (a⁽ᴸ⁾ − y) ⊙ g′(z⁽ᴸ⁾)", "δ⁽ᴸ⁾ = a⁽ᴸ⁾ − y"),
    "wrong_bias_entry": ("((Θ⁽ˡ⁾)ᵀδ⁽ˡ⁺¹⁾)[:-1]", "((Θ⁽ˡ⁾)ᵀδ⁽ˡ⁺¹⁾)[1:]"),
    "flipped_sign": ("δ⁽ᴸ⁾ = y − a⁽ᴸ⁾", "δ⁽ᴸ⁾ = a⁽ᴸ⁾ − y"),
    "missing_mean": ("D = Δ + (λ/m)Θ", D),
    "regularised_bias": ("D[:, 0] = Δ[:, 0]/m + (λ/m)Θ[:, 0]", "D[:, 0] = Δ[:, 0]/m"),
    "missing_regularisation": ("D = Δ/m", D),
    "lambda_not_over_m": ("D = Δ/m + λΘ", D),
    "transposed_gradient": ("Δ⁽ˡ⁾ = Σ a⁽ˡ⁾(δ⁽ˡ⁺¹⁾)ᵀ", "Δ⁽ˡ⁾ = Σ δ⁽ˡ⁺¹⁾(a⁽ˡ⁾)ᵀ"),
    "row_major": ('D.ravel(order="C")', 'D.ravel(order="F")'),
    "mutates_parameters": ("T = Theta; T[:, 0] = 0", "T = Theta.copy(); T[:, 0] = 0"),
}


def sample_bug_pairs(ids, count):
    return random.Random(0).sample([x for x in combinations(ids, 2) if set(x) not in MASKED_PAIRS], count)


def make_altered_backprop(change, *bugs):
    """A function whose answer is changed afterwards."""
    return lambda thetas, X, Y, lam: change(*make_column_backprop(*bugs)(thetas, X, Y, lam), lam)


# Right code is never called wrong.


@pytest.mark.parametrize("fn", [make_loop_backprop(), make_column_backprop()])
def test_right_code_passes_at_every_depth(fn):
    report = check_backprop(fn)
    assert report and report.mistakes == []
    assert "2-5-3-6" in str(report)


@pytest.mark.parametrize("port", PORTS, ids=str)
def test_every_port_of_the_course_passes_and_is_described(port):
    report = check_backprop(make_course_backprop(**port))
    assert report
    assert f"by {'column' if port['order'] == 'F' else 'row'} and labels from {port['first']}" in str(report)


def test_code_for_one_hidden_layer_passes_and_the_report_says_what_was_not_checked():
    def compute_shallow(thetas, X, Y, lam):
        Theta1, Theta2 = thetas
        return make_column_backprop()([Theta1, Theta2], X, Y, lam)

    report = check_backprop(compute_shallow)
    assert report and "Networks of 4 layers were not checked" in str(report)


@pytest.mark.parametrize(
    "change",
    [
        lambda J, D, lam: (np.array([[J]]), np.concatenate([d.ravel("F") for d in D])[:, None]),
        lambda J, D, lam: [np.float32(J), tuple(d.astype(np.float32) for d in D)],
        lambda J, D, lam: (J, [x for d in D for x in d.ravel("F")]),
    ],
)
def test_column_list_and_float32_results_are_accepted(change):
    assert check_backprop(make_altered_backprop(change))


@pytest.mark.parametrize(
    ("style", "options"),
    [
        ({"g": np.tanh, "derivative": lambda z: np.cosh(z) ** -2}, {"activation": "tanh"}),
        ({"g": np.sin, "derivative": np.cos}, {"activation": autodiff.sin}),
        ({"output": "softmax"}, {"output": "softmax"}),
        ({"output": "linear", "squared": True}, {"output": "linear"}),
        ({"squared": True}, {"loss": "squared_error"}),
        ({"squared": True}, {"loss": lambda a, y: sum((p - q) ** 2 for p, q in zip(a, y)) / 2}),
        ({}, {"sizes": [400, 25, 10]}),
        ({}, {"sizes": [2, 3, 1]}),
    ],
)
def test_other_networks_and_losses_are_judged_by_their_own_formulas(style, options):
    assert check_backprop(make_column_backprop(**style), **options)
    wrong = make_column_backprop("slope_of_activation", **style)
    assert check_backprop(wrong, **options).mistakes == ["slope_of_activation"]


def test_relu_derivative_at_a_is_no_mistake():
    fn = make_column_backprop("slope_of_activation", g=lambda z: z * (z > 0), derivative=lambda z: z > 0)
    assert check_backprop(fn, activation="relu")


# Known mistakes get their names.


def test_fixtures_and_formulas_cover_every_mistake():
    assert {*LOOP_BUGS, *COLUMN_BUGS, *COURSE_BUGS} == set(MISTAKES) == set(EXPECTED_FORMULAS)


@pytest.mark.parametrize(
    ("style", "bug"),
    [*((make_loop_backprop, b) for b in LOOP_BUGS), *((make_column_backprop, b) for b in COLUMN_BUGS)],
)
def test_each_mistake_is_named_with_its_two_formulas(style, bug):
    report = check_backprop(style(bug))
    assert not report and report.mistakes == [bug]
    assert report.J_ok and not report.gradient_ok
    assert bug in repr(report)[:118]
    assert "wrong:  {}\n  right:  {}\n".format(*EXPECTED_FORMULAS[bug]) in f"{report}\n"


@pytest.mark.parametrize(("bug", "port"), list(zip(COURSE_BUGS, cycle(PORTS))), ids=str)
def test_each_mistake_is_named_in_ports_of_the_course(bug, port):
    report = check_backprop(make_course_backprop(bug, **port))
    assert not report and report.mistakes == [bug]
    assert (report.convention.order, report.convention.first_label) == (port["order"], port["first"])


@pytest.mark.parametrize("bugs", sample_bug_pairs(COURSE_BUGS, 12), ids="+".join)
def test_pairs_are_named_in_the_course(bugs):
    assert set(check_backprop(make_course_backprop(*bugs)).mistakes) == set(bugs)


@pytest.mark.parametrize("bugs", sample_bug_pairs(COLUMN_BUGS, 6), ids="+".join)
def test_pairs_are_named_in_deep_code(bugs):
    assert set(check_backprop(make_column_backprop(*bugs)).mistakes) == set(bugs)


@pytest.mark.parametrize("sizes", [None, [2, 3, 3, 2]])
def test_the_transposed_V_that_runs_because_V_is_square_is_named(sizes):
    fn = make_column_backprop("only_V", output="linear", squared=True)
    assert check_backprop(fn, sizes, output="linear").mistakes == ["transposed_theta"]


def test_a_transposed_theta_is_named_even_where_the_given_sizes_make_it_raise():
    assert check_backprop(make_course_backprop("transposed_theta"), [400, 25, 10]).mistakes == [
        "transposed_theta"
    ]


def test_squared_error_needs_the_output_derivative():
    report = check_backprop(make_column_backprop("no_output_derivative", squared=True), loss="squared_error")
    assert report.mistakes == ["missing_slope"] and "wrong:  δ⁽ᴸ⁾ = a⁽ᴸ⁾ − y\n" in str(report)


def test_J_is_judged_apart_from_the_gradient():
    def fn(thetas, X, Y, lam):
        J, grads = make_column_backprop()(thetas, X, Y, lam)
        return J + lam / (2 * len(X)) * sum((t[:, 0] ** 2).sum() for t in thetas), grads

    report = check_backprop(fn)
    assert report.gradient_ok and not report.J_ok and report.mistakes == ["regularised_bias"]
    assert check_backprop(make_altered_backprop(lambda J, D, lam: (0, D), "missing_slope")).mistakes == [
        "missing_slope"
    ]


# Unknown mistakes get no name, but a location.


@pytest.mark.parametrize(
    ("change", "hint"),
    [
        (lambda J, D, lam: (J, [2 * d for d in D]), "2 times the right matrix"),
        (lambda J, D, lam: (J, [1.0001 * d for d in D]), "1.0001 times"),
        (lambda J, D, lam: (J, [D[0][::-1], *D[1:]]), "D⁽²⁾ is right. The first mismatch is at D⁽¹⁾"),
        (lambda J, D, lam: (J, [d + lam for d in D]), "look at the λ term"),
        (lambda J, D, lam: (J, [np.c_[0 * d[:, 0], d[:, 1:]] for d in D]), "Only column 0"),
        (lambda J, D, lam: (J, [0 * d for d in D]), "all zeros"),
        (lambda J, D, lam: (J + 0.01, D), "The gradient is right, but J is WRONG"),
        (lambda J, D, lam: (np.nan, D), "J is NaN"),
        (lambda J, D, lam: (J, [d * np.nan for d in D]), "log(0)"),
        (lambda J, D, lam: (np.inf, [d * np.inf for d in D]), "log(0)"),
        (
            lambda J, D, lam: (J, [d[:, 1:] for d in D]),
            "(6, 3), (4, 6), but should be matrices of shape (6, 4)",
        ),
        (lambda J, D, lam: (J, []), "should be matrices"),
        (lambda J, D, lam: J, "not the pair"),
        (lambda J, D, lam: None, "returned None"),
        (lambda J, D, lam: (J, *D), "returned 3 things"),
        (lambda J, D, lam: (J, None), "None as the gradient"),
        (lambda J, D, lam: ("1.5", D), "str as J"),
        (lambda J, D, lam: (np.ones(3), D), "a J of shape (3,)"),
        (lambda J, D, lam: sys.exit(), "raised SystemExit"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_other_wrong_answers_are_described_and_given_no_name(change, hint):
    report = check_backprop(make_altered_backprop(change))
    assert not report and report.mistakes == [] and hint in str(report)


def test_three_mistakes_are_not_reported_as_fewer():
    report = check_backprop(make_course_backprop("missing_slope", "flipped_sign", "regularised_bias"))
    assert not report and report.mistakes == []


def test_unknown_derivative_gets_no_mistake_id():
    assert check_backprop(make_column_backprop(derivative=lambda z: z * (1 - z))).mistakes == []
    assert check_backprop(make_column_backprop(derivative=sigmoid)).mistakes == []


def test_an_error_is_shown_with_its_line():
    def fn(thetas, X, Y, lam):
        return np.dot(X, thetas[0].T)

    report = check_backprop(fn)
    assert not report and report.verdict.startswith("The function raised ValueError")
    assert "return np.dot(X, thetas[0].T)" in str(report)


def test_printing_is_hidden(capsys):
    assert check_backprop(make_altered_backprop(lambda J, D, lam: print("cost", J) or (J, D)))
    assert capsys.readouterr().out == ""


def test_changing_the_data_is_reported_even_if_the_numbers_are_right():
    def fn(thetas, X, Y, lam):
        answer = make_column_backprop()(thetas, X, Y, lam)
        X *= 2
        return answer

    report = check_backprop(fn)
    assert not report and report.mistakes == ["mutates_parameters"] and "wrote to X" in str(report)
    assert "wrong:  {}\n  right:  {}".format(*EXPECTED_FORMULAS["mutates_parameters"]) in str(report)


def test_what_cannot_be_checked_is_refused():
    with pytest.raises(ValueError, match=r"must take \(thetas, X, Y, lam\)"):
        check_backprop(lambda theta: 0)
    with pytest.raises(TypeError, match="function itself"):
        check_backprop((1.0, []))
    with pytest.raises(ValueError, match="one hidden layer"):
        check_backprop(make_course_backprop(), [2, 3, 3, 2])


def test_code_without_lambda():
    def without_argument(thetas, X, Y):
        return make_column_backprop()(thetas, X, Y, 0)

    assert "without λ" in str(report := check_backprop(without_argument)) and report
    with pytest.raises(ValueError, match="lam"):
        check_backprop(without_argument, lam=1)
    ignores_lambda = make_course_backprop("missing_regularisation")
    assert "give lam=0" in str(report := check_backprop(ignores_lambda)) and not report
    assert check_backprop(ignores_lambda, lam=0)
    assert check_backprop(make_course_backprop("missing_slope"), lam=0).mistakes == ["missing_slope"]


@pytest.mark.parametrize("sizes", [None, [2, 3, 3, 2], [3, 5, 2, 2], [2, 3, 3, 4, 4]])
def test_transposed_theta_in_square_layers_only(sizes):
    assert check_backprop(make_column_backprop("only_square"), sizes).mistakes == ["transposed_theta"]


def compute_with_wrong_derivative(thetas, X, Y, lam):
    Theta1, Theta2 = thetas
    a1 = np.c_[np.ones(len(X)), X]
    a2 = np.c_[np.ones(len(X)), sigmoid(a1 @ Theta1.T)]
    a3 = sigmoid(a2 @ Theta2.T)
    J = -np.sum(Y * np.log(a3) + (1 - Y) * np.log(1 - a3)) / len(X)
    delta3 = a3 - Y
    delta2 = delta3 @ Theta2 * a2 * (1 + a2)
    return J, [delta2[:, 1:].T @ a1 / len(X), delta3.T @ a2 / len(X)]


@pytest.mark.parametrize("answers", [True, False])
def test_wrong_line_is_located(answers):
    report = check_backprop(compute_with_wrong_derivative, lam=0, answers=answers, timeout=60)
    assert report.path == __file__
    assert report.line_number == compute_with_wrong_derivative.__code__.co_firstlineno + 7
    assert report.fix == ("delta2 = delta3 @ Theta2 * a2 * (1 - a2)" if answers else None)
    assert ("(1 - a2)" in str(report)) == bool(re.search("yours +right", str(report))) == answers


@pytest.mark.parametrize(
    ("notation", "symbol"),
    [("W", "dW"), ("nielsen", "∂C/∂w²"), ("deeplearning.ai", "dW[1]"), ("bishop", "∂Ē/∂w⁽¹⁾")],
)
def test_report_uses_the_notation(notation, symbol):
    report = check_backprop(compute_with_wrong_derivative, lam=0, notation=notation)
    assert f"first mismatch is at {symbol}," in str(report)
    assert "Θ" not in str(check_backprop(make_loop_backprop("missing_slope"), notation=notation))
