import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from published_cases import CASES

import autodiff
import nn
from autodiff import Value, check_gradient, define_op
from nn.checking import textbook


def make_scaled_tanh(factor):
    return define_op("my_tanh", math.tanh, lambda x, out: factor * (1 - out * out))


naive_softplus = define_op(
    "softplus", lambda x: math.log(1 + math.exp(x)), lambda x, out: autodiff.sigmoid(x)
)


# Any function


def test_report_holds_both_gradients_and_the_courses_error():
    report = check_gradient(lambda x: x[0] ** 3 + 2 * x[1], [2, 5], eps=0.1)
    assert report.analytic.tolist() == [12, 2]
    assert report.numeric == pytest.approx([12.01, 2])  # a cube's central difference is 3x² + ε²
    assert report.error == pytest.approx(0.01 / math.hypot(24.01, 4))
    assert report.ok and "ε = 0.1" in str(report)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: x**2, 0),
        (lambda x: x**3, 0),
        (lambda x: 4.0, 1),
        (lambda x: x.sin() ** 2 + x.cos() ** 2, 0.3),
        (lambda x: x * 0.1 * 3 - 0.3 * x, 0),
        (autodiff.cos, math.pi),
        (lambda x: x**2, 1e100),
        (autodiff.sin, 1e9),
        (autodiff.sin, 1e20),
        (autodiff.exp, 709.7),
        (autodiff.log, 1e-200),
        (lambda x: 1 / x, 1e-12),
        (lambda x: x**1.5, 0),
        (lambda x: (1e6 * x).sin(), 0.3),
        (lambda x: 1e20 + x, 1),
        (lambda x: (x + 1e8) - 1e8, 0.1),
        (lambda x: 1e-200 * x.sin(), 1),
        (autodiff.tanh, 18),
        (autodiff.sigmoid, -700),
        (lambda x: -(1 - x.sigmoid()).log(), 30),
        (naive_softplus, -20),
        (naive_softplus, -40),
        (autodiff.relu, 1e-9),
        (abs, -1e-12),
    ],
)
def test_no_false_alarm_at_zeros_extremes_or_near_kink(f, x):
    report = check_gradient(f, x)
    assert report and not report.kinks


@example(2.2e-311, 17, 1)  # a subnormal intermediate result
@given(st.floats(-3, 3), st.integers(-100, 100), st.integers(-12, 12))
def test_derivative_wrong_by_a_hundred_thousandth_is_caught_at_any_scale(x, y_exponent, x_exponent):
    def check(factor):
        return check_gradient(
            lambda v: 10.0**y_exponent * make_scaled_tanh(factor)(v / 10.0**x_exponent), x * 10.0**x_exponent
        )

    assert check(1)
    assert not check(1.00001)


@pytest.mark.parametrize("factor", [0, -1, 1.01])
def test_wrong_derivative_does_not_hide_beside_a_large_term(factor):
    report = check_gradient(lambda x: 1e8 * x[0] + make_scaled_tanh(factor)(x[1]), [1, 0.5])
    assert not report and report.wrong == [1]


def test_wrong_operation_is_named():
    product = define_op("product", lambda a, b: a * b, lambda a, b, out: b, lambda a, b, out: b)
    report = check_gradient(lambda x: product(*x).sin(), [2, 3])
    assert report.verdict.startswith("The gradient is WRONG in 1 of 2 entries, first at x[1]")
    assert "product(2, 3) by argument 2 is given as 3, but measures 2" in str(report)


def test_detached_node_is_detected():
    assert not check_gradient(lambda x: x.data**2, 1e-3)
    assert not check_gradient(lambda x: 1e6 + x * x.data, 0.5)
    report = check_gradient(lambda x: x * x.data, 2)
    assert not report and ".data" in str(report)


@pytest.mark.parametrize(
    ("f", "x", "sides"),
    [
        (autodiff.relu, 0, "0 on the left, 1 on the right"),
        (abs, 0, "−1 on the left, 1 on the right"),
        (lambda x: autodiff.maximum(x * x, 4), 2, "0 on the left, 4 on the right"),
        (lambda x: autodiff.where(x > 1, 1, 0), 1, "0 on the left, ∞ on the right"),
    ],
)
def test_kink_is_reported_with_both_derivatives(f, x, sides):
    report = check_gradient(f, x)
    assert report.ok and report.kinks == [0] and "kink" in report.verdict and sides in str(report)


def test_kink_does_not_excuse_a_wrong_operation():
    assert not check_gradient(lambda x: abs(x) + make_scaled_tanh(5)(x), 0)


def test_long_table_is_truncated_but_keeps_the_wrong_entries():
    text = str(check_gradient(lambda x: autodiff.sum(x[:-1] ** 2) + x[-1].data, np.ones(100)))
    assert text.count("x[99]") == 2 and "60 more" in text


def test_callers_values_are_unchanged():
    w = Value(2.0)
    assert check_gradient(lambda x: w * x[0], [w]) and not w.has_grad


def test_bad_input_is_refused():
    rng = np.random.default_rng(0)
    for f, x, eps, message in [
        (abs, 1, 0, "eps"),
        (abs, 1, math.nan, "eps"),
        (abs, math.inf, None, "finite"),
        (sum, [], None, "one or more"),
        (lambda x: x * rng.random(), 1, None, "random"),
    ]:
        with pytest.raises(ValueError, match=message):
            check_gradient(f, x, eps)
    with pytest.raises(ArithmeticError, match="sqrt"):
        check_gradient(autodiff.sqrt, 0)


# Networks


@pytest.fixture(scope="module")
def course():
    return CASES["ng_checknngradients_lambda3"]


def test_all_three_columns_are_the_courses_published_numbers(course):
    net = nn.MLP.from_theta(course["thetas"])
    before = net.unroll()
    report = nn.check_gradient(net, course["X"], course["Y"], lam=3, eps=1e-4)
    published = np.concatenate([np.array(D, float).ravel("F") for D in course["expected"]["grad"].values()])
    for column in (report.textbook, report.analytic, report.numeric):
        assert column == pytest.approx(published, abs=1e-9)
    assert report.ok and report.error < 1e-9 and not report.sampled
    assert report.names[:2] + report.names[-1:] == ["Θ⁽¹⁾₁₀", "Θ⁽¹⁾₂₀", "Θ⁽²⁾₃₅"]
    assert (net.unroll() == before).all() and not any(w.has_grad for w in net.parameters())


def test_derivative_at_a_for_the_derivative_at_z_is_caught_on_the_courses_network(course):
    g = define_op("g", autodiff.sigmoid, lambda z, a: autodiff.sigmoid(a) * (1 - autodiff.sigmoid(a)))
    report = nn.check_gradient(nn.MLP.from_theta(course["thetas"], activation=g), course["X"], course["Y"])
    assert not report and report.error < 0.01 and report.textbook is None
    assert report.wrong == list(range(20))  # all of Θ⁽¹⁾, and none of Θ⁽²⁾
    assert "The slope of g(" in str(report)


@example([2, 1, 2, 2], "tanh", "tanh", None, 1e-8, 1e6, 2)
@example([1, 1, 1], "linear", "sigmoid", None, 30, 0, 2)  # a perfect fit, far into saturation
@example([2, 1, 1, 1], "tanh", "sigmoid", None, 1e-8, 1e6, 0)  # saturates before J changes by one ulp
@given(
    st.lists(st.integers(1, 3), min_size=2, max_size=4),
    st.sampled_from(["sigmoid", "tanh", "relu", "linear"]),
    st.sampled_from(["sigmoid", "tanh", "linear", "softmax"]),
    st.sampled_from([None, "squared_error"]),
    st.sampled_from([1, 0, 1e-8, 30, 1e3]),
    st.sampled_from([1, 0, 1e-9, 1e6]),
    st.sampled_from([0, 2]),
)
def test_no_network_raises_a_false_alarm(sizes, activation, output, loss, init, scale, lam):
    X = scale * np.random.default_rng(0).normal(size=(2, sizes[0]))
    net = nn.MLP(sizes, activation, output, init, seed=0)
    assert nn.check_gradient(net, X, np.eye(sizes[-1])[[0, -1]], loss, lam)
    assert nn.check_gradient(net, X, net.predict(X), "squared_error", lam)


def test_relu_units_at_zero_are_kinks():
    net = nn.MLP.from_theta([[[0, 0]], [[0, 2]]], "relu", "linear")
    report = nn.check_gradient(net, [3], [1])
    assert report.ok and report.kinks == [0, 1]


def test_textbook_column_is_judged_too(monkeypatch):
    monkeypatch.setitem(textbook.DERIVATIVES, "sigmoid", np.ones_like)
    report = nn.check_gradient(nn.MLP([2, 2, 1], seed=0), [1, 2], [1])
    assert not report and "DISAGREE" in report.verdict


@pytest.mark.parametrize("factor", [1, 0, 1.001])
def test_large_network_is_sampled_where_the_input_is_not_blank(factor):
    x = np.zeros(400)
    x[100:110] = 1
    report = nn.check_gradient(nn.MLP([400, 25, 10], make_scaled_tanh(factor), seed=0), x, np.eye(10)[3])
    assert report.ok == (factor == 1)
    assert report.sampled and "24 of the 10,285 weights" in str(report)
    assert not factor or np.count_nonzero(report.analytic) >= 22


def test_checking_one_example_does_not_load_the_compiler():
    code = "import nn, sys; assert nn.check_gradient(nn.MLP([400, 25, 2], seed=0), [1] * 400, [0, 1]); "
    subprocess.run([sys.executable, "-c", code + "assert 'numba' not in sys.modules"], check=True)


@pytest.mark.slow
def test_gradient_over_all_the_digits_checks(digits):
    report = nn.check_gradient(*digits, lam=1)
    assert report and report.error < 1e-6


@pytest.mark.parametrize("seed", [62, 65, 67, 72, 75, 76, 83])
def test_kink_within_long_step_raises_no_false_alarm(seed):
    assert nn.check_gradient(nn.MLP([4, 4, 1, 4, 3], "relu", init=1e-3, seed=seed), [0] * 4, [1, 0, 0])


def test_operation_that_loses_digits_raises_no_false_alarm():
    def compute_density(x):
        return math.exp(-x * x / 2) / math.sqrt(2 * math.pi)

    def compute_cdf(x):
        return (1 + math.erf(x / math.sqrt(2))) / 2

    cdf = define_op("cdf", compute_cdf, lambda x, out: compute_density(x))
    gelu = define_op(
        "gelu",
        lambda x: x * compute_cdf(x),
        lambda x, out: math.erfc(-x / math.sqrt(2)) / 2 + x * compute_density(x),
    )
    assert all(check_gradient(op, x) for op in (cdf, gelu) for x in np.arange(-9, -4, 0.05))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("keep_probability", [0.5, 0.9])
def test_random_mask_is_refused(seed, keep_probability):
    rng, wrong_tanh = np.random.default_rng(seed), make_scaled_tanh(2)
    net = nn.MLP([2, 3, 1], lambda z: wrong_tanh(z) * float(rng.random() < keep_probability), seed=0)
    with pytest.raises(ValueError, match="random"):
        nn.check_gradient(net, [1, 2], [1])


def test_work_is_about_two_evaluations_for_each_entry():
    calls = []

    def f(x):
        calls.append(None)
        return autodiff.dot(x, x)

    assert check_gradient(f, np.random.default_rng(0).normal(size=500))
    assert len(calls) < 2.3 * 500


def test_tree_is_checked_under_its_own_names():
    x = {"W": np.array([[1.0, 2.0], [3.0, 4.0]]), "b": [0.5]}
    report = check_gradient(lambda t: t["W"][0, 1] * t["W"][1, 0] + make_scaled_tanh(2)(t["b"][0]), x)
    assert [report.names[k] for k in report.wrong] == ["x.b[0]"]
    assert report.analytic["W"].tolist() == [[0, 3], [2, 0]]


@pytest.mark.parametrize("width", [3, 15])
@pytest.mark.parametrize("factor", [1, 1.01])
def test_module_is_checked_under_its_parameter_names(width, factor):
    class Residual(nn.Module):
        def __init__(self):
            self.layer, self.gain = nn.Layer(width, width, "linear", seed=0), Value(0.7)
            self.activation = make_scaled_tanh(factor)

        def __call__(self, x):
            return autodiff.sum(x_j + self.gain * self.activation(z_j) for x_j, z_j in zip(x, self.layer(x)))

    report = nn.check_gradient(Residual(), np.random.default_rng(0).normal(size=(2, width)), [1, 0], lam=0.5)
    assert report.ok == (factor == 1) and report.sampled == (width == 15) and report.textbook is None
    assert report.names.index("gain") not in report.wrong


def test_network_without_biases_is_named_in_the_notation():
    report = nn.check_gradient(nn.MLP([2, 2, 1], bias=False, seed=0), [1, 2], [1], lam=1, notation="W")
    assert report and report.names == ["W₁₁", "W₁₂", "W₂₁", "W₂₂", "V₁₁", "V₂₁"]
