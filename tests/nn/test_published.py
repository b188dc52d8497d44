"""Numbers that other people have published. Each file in cases/ names its source."""

import operator
from decimal import Decimal

import numpy as np
import pytest
import textbook
from published_cases import CASES

import autodiff
import nn
from autodiff import Value

OPERATIONS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
    "neg": operator.neg,
    "max": autodiff.maximum,
    "exp": autodiff.exp,
    "relu": autodiff.relu,
}


def parametrize_fields(kind):
    """Every expected field is a test, so one that this file cannot read fails instead of being skipped."""
    fields = [
        (name, field) for name, case in CASES.items() if case["kind"] == kind for field in case["expected"]
    ]
    return pytest.mark.parametrize(("name", "field"), fields)


def assert_matches_printed(actual, printed, label=""):
    """Within half of the last printed digit. None is an entry that the source leaves out."""
    if isinstance(printed, dict):
        for key, part in printed.items():
            assert_matches_printed(actual[int(key) if key.isdigit() else key], part, f"{label}[{key}]")
    elif isinstance(printed, list):
        for k, (item, part) in enumerate(zip(actual, printed, strict=True)):
            assert_matches_printed(item, part, f"{label}[{k}]")
    elif printed is not None:
        tolerance = 0.5 * 10.0 ** Decimal(printed).as_tuple().exponent
        assert abs(actual - float(printed)) <= tolerance, (
            f"{label} is {actual}, but was published as {printed}"
        )


@parametrize_fields("scalar")
def test_scalar_graph_gives_the_published_numbers(name, field):
    case = CASES[name]
    nodes = {label: Value(x, label) for label, x in case["inputs"].items()}
    for label, step, *arguments in case["steps"]:
        nodes[label] = root = OPERATIONS[step](*[nodes[x] if isinstance(x, str) else x for x in arguments])
    root.backward()

    attribute = {"value": "data", "grad": "grad"}[field]
    assert_matches_printed(
        {label: getattr(v, attribute) for label, v in nodes.items()}, case["expected"][field]
    )


def run_case(case, net=None):
    *hidden, output = case["activations"]
    net = net or nn.MLP.from_theta(case["thetas"], hidden, output)
    assert net.sizes == case["sizes"]
    return nn.backprop(net, case["X"], case["Y"], case["loss"], case["lambda"])


def collect_numbers(p):
    """A pass under the names that the cases use."""
    examples = [p.example(i) for i in range(p.m)]
    return {
        "thetas": p.net.theta,
        "J": p.J,
        "J_per_example": [example.J for example in examples],
        "z": p.z,
        "a": p.a,
        "delta": p.delta,
        "Delta": p.Delta,
        "grad": p.D,
        "grad_per_example": {l: [example.D[l] for example in examples] for l in p.D},
    }


def collect_numbers_after(case, steps):
    assert case["training"]["mode"] == "batch"
    p = run_case(case)
    for _ in range(steps):
        p = run_case(case, p.step(case["training"]["learning_rate"]))
    return collect_numbers(p)


@parametrize_fields("network")
def test_network_gives_the_published_numbers(name, field):
    case = CASES[name]
    actual = collect_numbers(run_case(case))
    actual["after"] = {int(n): collect_numbers_after(case, int(n)) for n in case["expected"].get("after", [])}
    assert_matches_printed(actual[field], case["expected"][field], field)


# Exercise 4 of Andrew Ng's Machine Learning course: its trained 400-25-10 network on 5,000 digits.


@pytest.mark.parametrize(("lam", "J"), [(0, "0.287629"), (1, "0.383770"), (3, "0.576051")])
def test_digits_have_the_courses_cost(digits, lam, J):
    assert_matches_printed(nn.backprop(*digits, lam=lam).J, J)


def test_digits_have_the_courses_accuracy(digits):
    net, X, Y = digits
    assert_matches_printed(100 * net.accuracy(X, Y), "97.52")


def test_every_delta_and_gradient_of_the_digits_follows_the_formulas(digits):
    net, X, Y = digits
    expected = textbook.backprop(net.theta.values(), ["sigmoid", "sigmoid"], X, Y, "cross_entropy", lam=1)

    p = nn.backprop(net, X, Y, lam=1)
    np.testing.assert_allclose(p.grad, expected.grad, atol=1e-12)
    for l in (2, 3):
        np.testing.assert_allclose(p.delta[l], expected.delta[l], atol=1e-12)
    assert p.example(4999).unit(2, 25).z.grad == pytest.approx(expected.delta[2][4999, 24])


def test_courses_data_file_loads_with_label_10_in_the_last_column(digits, data_directory):
    X, Y = nn.storage.load_data(data_directory / "ex4data1.mat", digits[0])
    assert X.shape == (5000, 400)
    assert Y.sum(axis=0).tolist() == [500] * 10
    assert Y[0].argmax() == 9  # the file begins with the digit 0, which it labels 10
