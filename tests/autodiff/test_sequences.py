"""softmax, logsumexp and take, and the tree utility."""

import math
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import autodiff
from autodiff import Value, grad, jacobian, logsumexp, softmax, take
from autodiff.trees import flatten_tree, format_path, get_subtree, unflatten_tree, walk_tree


@given(st.lists(st.floats(-30, 30), min_size=1, max_size=5), st.sampled_from([0, 700, -1e4, 1e9, 1e16]))
def test_softmax_and_its_jacobian_match_scipy(scores, offset):
    scores = np.array(scores) + offset
    expected = special.softmax(scores)
    assert softmax(scores) == pytest.approx(expected, abs=1e-12)
    assert jacobian(softmax)(scores) == pytest.approx(
        np.diag(expected) - np.outer(expected, expected), abs=1e-12
    )


@pytest.mark.parametrize("xs", [[-math.inf, -math.inf], [math.inf, 1], [math.inf, math.inf], [-math.inf, 2]])
def test_logsumexp_of_infinities_matches_numpy(xs):
    assert logsumexp(xs) == logsumexp(map(Value, xs)).data == np.logaddexp.reduce(xs)


@pytest.mark.parametrize("mask", [lambda x: -math.inf, lambda x: x - math.inf, lambda x: x * -math.inf])
def test_masked_term_gets_no_gradient(mask):
    def f(x):
        return logsumexp([x[0], x[1], mask(x[2])])

    assert grad(f)([1.0, 1.0, 1.0]).tolist() == pytest.approx([0.5, 0.5, 0])
    assert autodiff.hessian(f)([1.0, 1.0, 1.0])[0].tolist() == pytest.approx([0.25, -0.25, 0])


def test_sum_takes_a_start_like_the_builtin():
    assert grad(lambda x: autodiff.sum((w * 2 for w in x[1:]), x[0]))([1, 2, 3]).tolist() == [1, 2, 2]


def test_softmax_gives_masked_score_probability_zero():
    assert jacobian(lambda x: softmax([x[0], x[1] - math.inf]))([1.0, 2.0]).tolist() == [[0, 0], [0, 0]]
    with pytest.raises(ValueError, match="finite"):
        softmax([-math.inf, -math.inf])


@pytest.mark.parametrize("index", [1, 1.0, np.int8(1), Value(1)])
def test_take_passes_the_gradient_to_the_selected_row(index):
    gradient = grad(lambda table: autodiff.dot(take(table, index), [2, 3]))(np.ones((3, 2)))
    assert gradient.tolist() == [[0, 0], [2, 3], [0, 0]]


@pytest.mark.parametrize("index", [-1, 3, 0.5, math.nan, math.inf])
def test_take_refuses_invalid_index(index):
    with pytest.raises(IndexError, match="from 0 to 2"):
        take([4, 5, 6], index)


LEAVES = st.floats(-9, 9) | st.integers(0, 3).map(lambda n: np.arange(2.0 * n).reshape(n, 2))
TREES = st.recursive(
    LEAVES,
    lambda tree: st.lists(tree) | st.tuples(tree, tree) | st.dictionaries(st.sampled_from("wbu"), tree),
)


@given(TREES)
def test_unflatten_inverts_flatten(tree):
    assert repr(unflatten_tree(tree, flatten_tree(tree), float)) == repr(tree)
    assert all(get_subtree(tree, path) is leaf for path, leaf in walk_tree(tree))


def test_containers_keep_their_types_and_paths_are_readable():
    Pair = namedtuple("Pair", "w b")
    tree = OrderedDict(layers=[Pair(1.0, 2.0)])
    assert repr(unflatten_tree(tree, [3, 4])) == repr(OrderedDict(layers=[Pair(3, 4)]))
    assert [format_path(path) for path, _ in walk_tree(tree)] == ["layers[0][0]", "layers[0][1]"]
