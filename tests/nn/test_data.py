"""Examples, targets and labels in the forms that people have them, and the errors for invalid_data ones."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import textbook
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nn

X, Y = [[0, 1], [1, 1], [1, 0], [0, 0]], [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 1, 0]]
NET = nn.MLP([2, 4, 3], seed=0)

FORMS = {
    "lists": lambda rows: rows,
    "tuples": lambda rows: tuple(map(tuple, rows)),
    "list of arrays": lambda rows: list(np.array(rows)),
    "fractions": lambda rows: [list(map(Fraction, row)) for row in rows],
    "column-major": lambda rows: np.asfortranarray(rows, dtype=float),
    "masked": np.ma.array,
    "sparse array": scipy.sparse.csr_array,
    "sparse matrix": scipy.sparse.coo_matrix,
    **{
        kind: lambda rows, t=kind: np.array(rows, dtype=t)
        for kind in ["bool", "uint8", "int64", "float32", "O"]
    },
    **{
        f"frame of {kind}": lambda rows, t=kind: pd.DataFrame(rows, index=[9, 3, 7, 1]).astype(t)
        for kind in ["float64", "bool", "Int64", "Float64", "boolean", "category"]
    },
    "mixed frame": lambda rows: pd.DataFrame(rows).astype({0: "bool", 1: "Int8"}),
}


def compute_expected_gradient(net, X, Y):
    return textbook.backprop(net.theta.values(), net.activations, X, Y, "cross_entropy").grad


@pytest.mark.parametrize("form", FORMS)
def test_any_table_of_numbers_gives_the_same_pass(form):
    p = nn.backprop(NET, FORMS[form](X), FORMS[form](Y))
    assert_allclose(p.grad, compute_expected_gradient(NET, X, Y), rtol=1e-12)
    assert_allclose(NET.predict(FORMS[form](X)), p.a[3], rtol=1e-12)


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.DataFrame, lambda x: [[k] for k in x]])
def test_one_example_may_be_flat_or_a_column(form):
    assert_allclose(
        nn.backprop(NET, form(X[0]), form(Y[0])).grad, compute_expected_gradient(NET, X[:1], Y[:1])
    )


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.DataFrame])
def test_for_a_layer_one_unit_wide_a_flat_list_is_one_number_for_each_example(form):
    net = nn.MLP([1, 1, 1], seed=0)
    p = nn.backprop(net, form([2, 3, 4]), form([1, 0, 1]))
    assert p.a[3].shape == (3, 1)
    assert_allclose(p.grad, compute_expected_gradient(net, [[2], [3], [4]], [[1], [0], [1]]))


def test_a_scalar_is_one_example_of_a_layer_one_unit_wide():
    net = nn.MLP([1, 2, 1], seed=0)
    assert_allclose(nn.backprop(net, 2, 1).grad, compute_expected_gradient(net, [[2]], [[1]]))


def append_entry(entry):
    return [*X, [0, entry]]


def make_frame(column):
    return pd.DataFrame({"length": [1.0, 2.0], "mass": column})


INVALID_X = {
    "too many inputs": ([1, 2, 3], "3 numbers, but the network has 2 inputs"),
    "too many columns": (np.ones((4, 3)), "3 columns, but the network has 2 inputs"),
    "examples in columns": (np.transpose(X), "transpose"),
    "images": (np.ones((4, 2, 2)), r"\(4, 2, 2\).*flatten"),
    "no rows": ([], "no rows"),
    "no rows left": (np.ones((0, 2)), "no rows"),
    "no rows left in a frame": (make_frame(pd.array([None, None], dtype="Int64")).dropna(), "no rows"),
    "ragged": ([[1, 2], [3]], "row 0 has 2, row 1 has 1"),
    "nan": (append_entry(math.nan), "NaN.*row 4, column 1"),
    "infinity": (append_entry(math.inf), "infinite.*row 4, column 1"),
    "None": (append_entry(None), "missing.*row 4, column 1"),
    "text": (append_entry("n/a"), "'n/a' at row 4, column 1"),
    "digits as text": (append_entry("3"), "'3' at row 4, column 1"),
    "complex": (append_entry(1j), "complex at row 4, column 1"),
    "masked": (np.ma.masked_equal(append_entry(-99), -99), "missing.*row 4, column 1"),
    "masked rows": (list(np.ma.masked_equal(append_entry(-99), -99)), "missing.*row 4, column 1"),
    "masked constant": (append_entry(np.ma.masked), "missing.*row 4, column 1"),
    "huge sparse": (scipy.sparse.coo_array((10**6, 10**6)), "sparse.*limit"),
    "nan in a frame": (make_frame([1, math.nan]), "NaN.*row 1, column 'mass'"),
    "NA in a frame": (make_frame(pd.array([1, None], dtype="Int64")), "row 1, column 'mass'"),
    "text in a frame": (make_frame(["heavy", "light"]), "'heavy' at row 0, column 'mass'"),
    "dates in a frame": (make_frame(pd.to_datetime(["2020", "2021"])), "row 0, column 'mass'"),
}


@pytest.mark.parametrize("name", INVALID_X)
def test_invalid_inputs_raise_a_value_error_that_names_the_cause(name):
    invalid_data, cause = INVALID_X[name]
    for run_job in (NET.predict, lambda X: NET.accuracy(X, Y), lambda X: nn.backprop(NET, X, Y)):
        with pytest.raises(ValueError, match=cause):
            run_job(invalid_data)


INVALID_Y = {
    "too few rows": (Y[:3], "X has 4 rows and Y has 3"),
    "one row for all": (Y[0], "X has 4 rows and Y has 1"),
    "too narrow": (X, "2 columns, but the network has 3 outputs"),
    "nan": ([*Y[:3], [0, 0, math.nan]], "Y has NaN.*row 3, column 2"),
    "labels": ([0, 1, 2, 1], "one_hot"),
    "a column of labels": ([[1], [2], [3], [2]], "one_hot"),
    "names": (pd.Series(["a", "b", "c", "b"]), "one_hot"),
    "categories": (pd.Categorical(["a", "b", "c", "b"]), "one_hot"),
}


@pytest.mark.parametrize("name", INVALID_Y)
def test_invalid_targets_raise_a_value_error_that_names_the_cause(name):
    invalid_data, cause = INVALID_Y[name]
    for run_job in (NET.accuracy, lambda X, Y: nn.backprop(NET, X, Y)):
        with pytest.raises(ValueError, match=cause):
            run_job(X, invalid_data)


def test_labels_are_not_taken_for_one_examples_targets_when_their_counts_agree():
    with pytest.raises(ValueError, match="one_hot"):
        nn.backprop(NET, X[:3], [0, 1, 0])


@pytest.mark.parametrize("target", [-1, 2])
def test_only_cross_entropy_needs_targets_between_0_and_1(target):
    net = nn.MLP([2, 1], init=0)
    with pytest.raises(ValueError, match=f"between 0 and 1, but Y has {target} at row 1, column 0"):
        nn.backprop(net, X[:2], [1, target])
    assert_allclose(nn.backprop(net, X[0], [target], "squared_error").J, (0.5 - target) ** 2 / 2)


def test_softmax_targets_must_sum_to_one_within_float32_rounding():
    net = nn.MLP([2, 3], output="softmax", init=0)
    with pytest.raises(ValueError, match="row 1 of Y sums to 2"):
        nn.backprop(net, X[:2], [[1, 0, 0], [1, 1, 0]])
    assert_allclose(nn.backprop(net, X[0], np.full(3, 1 / 3, dtype=np.float32)).J, math.log(3))


@pytest.mark.parametrize("lam", [-1, math.nan, math.inf, "1", None])
def test_lambda_must_be_a_number_that_is_not_negative(lam):
    with pytest.raises(ValueError, match=f"lam.*{lam}"):
        nn.backprop(NET, X, Y, lam=lam)


def test_the_penguins_work_once_the_missing_measurements_are_dropped(data_directory):
    penguins = pd.read_csv(data_directory / "penguins.csv")
    sizes, net = penguins[["bill_length_mm", "bill_depth_mm"]] / 50, NET
    with pytest.raises(ValueError, match="row 3, column 'bill_length_mm'"):
        nn.backprop(net, sizes, nn.one_hot(penguins["species"]))

    species = penguins["species"][sizes.dropna().index]
    p = nn.backprop(net, sizes.dropna(), nn.one_hot(species))
    assert_allclose(p.grad, compute_expected_gradient(net, sizes.dropna(), pd.get_dummies(species)))


# one_hot


@given(st.lists(st.integers(-3, 12), min_size=1) | st.lists(st.text("abcé ", max_size=2), min_size=1))
def test_one_hot_has_a_column_for_each_label_in_sorted_order(labels):
    expected = [[float(label == column) for column in sorted(set(labels))] for label in labels]
    assert_array_equal(nn.one_hot(labels), expected, strict=True)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([[10], [2], [10]], dtype=np.uint8),
        [10.0, 2.0, 10],
        [True, False, True],
        pd.Series([10, 2, 10], dtype="Int64", index=[5, 0, 1]),
        pd.Series(["b", "a", "b"], dtype="category"),
        pd.DataFrame({"species": ["b", "a", "b"]}),
    ],
)
def test_one_hot_takes_labels_in_any_form(labels):
    assert nn.one_hot(labels).tolist() == [[0, 1], [1, 0], [0, 1]]


def test_classes_set_the_columns_for_a_split_that_lacks_one():
    assert nn.one_hot(["a", "c"], classes=["c", "b", "a"]).tolist() == [[0, 0, 1], [1, 0, 0]]
    assert nn.one_hot([1.0, 3.0], classes=np.arange(1, 4)).tolist() == [[1, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("labels", "classes", "cause"),
    [
        ([], None, "one label for each example"),
        (Y, None, r"one label for each example.*\(4, 3\)"),
        ([1, math.nan], None, "row 1 is missing"),
        (["a", None], None, "row 1 is missing"),
        (pd.array([1, None], dtype="Int64"), None, "row 1 is missing"),
        (np.ma.array([1, 2], mask=[0, 1]), None, "row 1 is missing"),
        ([1, "a"], None, "int and str"),
        (["a", "d"], ["a", "b"], "'d' is not among"),
        (["a"], ["a", "a"], "each label once"),
    ],
)
def test_invalid_labels_raise_a_value_error_that_names_the_cause(labels, classes, cause):
    with pytest.raises(ValueError, match=cause):
        nn.one_hot(labels, classes)


def test_one_hot_iterates_over_views_and_iterators_and_rejects_a_string():
    assert (
        nn.one_hot({"a": 1, "b": 2}.values()).tolist()
        == nn.one_hot(map(int, "12")).tolist()
        == [[1, 0], [0, 1]]
    )
    with pytest.raises(ValueError, match="got one str"):
        nn.one_hot("species")


@pytest.mark.parametrize("form", [pd.Series, pd.DataFrame, lambda labels: labels])
def test_a_categorical_keeps_its_own_categories_in_every_split(form):
    labels = pd.Categorical(list("abbc"), categories=list("cab"))
    assert nn.one_hot(form(labels[:2])).tolist() == [[0, 1, 0], [0, 0, 1]]
    assert nn.one_hot(form(labels[2:])).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_text_labels_that_spell_numbers_are_sorted_as_numbers():
    assert nn.one_hot(["10", "2", "-1.5"]).argmax(axis=1).tolist() == [2, 1, 0]


def test_a_count_given_as_classes_is_named_in_the_error():
    with pytest.raises((TypeError, ValueError), match=r"classes.*3"):
        nn.one_hot([0, 1], classes=3)
