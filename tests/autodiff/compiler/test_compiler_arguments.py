"""What `jit`, `Objective`, `Descent` and `tabulate` take as θ, data and row order."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pytest

import autodiff
from autodiff import Descent, Objective, jit
from autodiff.trees import flatten_tree, map_tree

Pair = namedtuple("Pair", "weights bias")


def describe_structure(tree):
    return repr(map_tree(lambda x: (type(x), np.shape(x)), tree))


@pytest.mark.parametrize(
    "theta",
    [
        3.0,
        np.float64(3),
        np.array(3.0),
        (1.0, 2),
        range(3),
        pd.Series([1.0, 2.0]),
        pd.DataFrame([[1.0, 2.0], [3.0, 4.0]]),
        np.arange(6).reshape(2, 3).T,
        [[1.0, 2.0], [3, True], []],
        [np.ones((2, 2), "f4"), 2.0],
        {"W": np.arange(4.0).reshape(2, 2), "b": [1.0, 2.0], "scale": 3, "heads": ({"q": np.array([5.0])},)},
        {"b": pd.Series([1.0, 2.0]), "c": np.array(4.0)},
        Pair([1.0, 2.0], 3.0),
    ],
    ids=lambda theta: type(theta).__name__,
)
def test_jit_reads_theta_and_returns_gradient_as_grad_does(theta):
    def f(tree):
        return sum((k + 1) * x**2 for k, x in enumerate(flatten_tree(tree)))

    expected_value, expected = autodiff.value_and_grad(f)(theta)
    fast = jit(f)
    for _ in range(2):
        value, gradient = fast(theta)
        assert describe_structure(gradient) == describe_structure(expected)
        assert (value, flatten_tree(gradient)) == (expected_value, flatten_tree(expected))


def test_matrix_parameters_with_rows_match_least_squares_formula():
    rng = np.random.default_rng(0)
    X, W, b = rng.normal(size=(30, 3)), rng.normal(size=(2, 3)), rng.normal(size=2)
    value, gradient = jit(lambda p, x: ((p["W"] @ x + p["b"]) ** 2).sum(keepdims=True))({"W": W, "b": b}, X)
    Z = X @ W.T + b
    assert value == pytest.approx((Z**2).sum())
    np.testing.assert_allclose(gradient["W"], 2 * Z.T @ X)
    np.testing.assert_allclose(gradient["b"], 2 * Z.sum(0))


def test_structures_of_equal_size_are_traced_separately():
    fast = jit(lambda p: p["a"] - 2 * p["b"])
    assert fast({"a": 1.0, "b": 2.0}) == (-3, {"a": 1, "b": -2})
    assert fast({"b": 1.0, "a": 2.0}) == (0, {"a": 1, "b": -2})
    fast = jit(lambda W: W[1][0])
    assert [fast(np.arange(6.0).reshape(shape))[0] for shape in [(2, 3), (3, 2)]] == [3, 2]


MASKED = np.ma.array([[1.0], [999.0]], mask=[[0], [1]])


@pytest.mark.parametrize(
    "call",
    [
        lambda: jit(lambda t, row: t[0] * row[0])([1.0], MASKED),
        lambda: jit(lambda t, row: t[0] * row[0])([1.0], list(MASKED)),
        lambda: jit(lambda t: t[1])(MASKED[:, 0]),
        lambda: jit(lambda t: t["w"][1, 0])({"w": MASKED}),
        lambda: Objective(lambda t, row: t[0] * row[0], 1, MASKED),
        lambda: autodiff.tabulate(lambda t, row: [t[0] * row[0]], [1.0], MASKED),
    ],
)
def test_masked_entry_is_a_missing_value(call):
    with pytest.raises(ValueError, match="missing value"):
        call()


def test_masked_array_without_masked_entries_is_read():
    assert jit(lambda t, row: t[0] * row[0])([1.0], np.ma.array([[1.0], [2.0]]))[0] == 3


@pytest.mark.parametrize("theta", ["12", {"w": "1"}, [[1.0], None], {1.0, 2.0}, [autodiff.Value(1.0)]])
def test_theta_that_is_not_numbers_is_refused(theta):
    with pytest.raises(TypeError, match="number"):
        jit(lambda t: 0.0)(theta)


def compute_squared_distance(theta, row):
    return 0.5 * (theta[0] - row[0]) ** 2


def test_descent_ignores_later_changes_to_data_and_follows_lr():
    X = np.array([[1.0], [3.0]])
    descent = Descent(Objective(compute_squared_distance, 1, X), [0.0], lr=1)
    X *= 5
    descent.epoch([0, 1], 2)
    assert descent.theta[0] == 2
    descent.lr = 0.5
    descent.epoch([1], 9)
    assert descent.theta[0] == 2.5


@pytest.mark.parametrize(
    ("order", "batch_size", "message"),
    [([2], 1, "there are 2 rows"), ([0.5], 1, "row indices"), (3, 1, "row indices"), ([0], 0, "batch_size")],
)
def test_bad_epoch_arguments_name_the_cause(order, batch_size, message):
    descent = Descent(Objective(compute_squared_distance, 1, [[1.0], [3.0]]), [0.0], lr=1)
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        descent.epoch(order, batch_size)
    assert descent.theta[0] == 0
