"""Accuracy for each encoding of classes, and its errors for targets that encode none."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score

import nn

BITS = [[0, 0], [0, 1], [1, 0], [1, 1]]


def make_identity_network(width, output):
    return nn.MLP.from_weights([np.eye(width)], output=output, bias=False)


@pytest.mark.parametrize(("negative", "positive"), [(0, 1), (-1, 1), (0.01, 0.99)])
def test_with_one_positive_target_in_each_row_the_largest_output_is_the_prediction(negative, positive):
    Y = np.where(nn.one_hot([0, 1, 1, 1], range(3)), positive, negative)
    X = [[2, 1, 0], [1, 2, 0], [-5, -4, -6], [9, 8, 0]]
    assert make_identity_network(3, "sigmoid").accuracy(X, Y) == 0.75


def test_a_softmax_accepts_any_distribution_as_a_target():
    assert make_identity_network(2, "softmax").accuracy([[1, 0], [1, 0]], [[0.7, 0.3], [0.4, 0.6]]) == 0.5


def test_a_perfect_multi_label_network_scores_1():
    assert nn.MLP.from_theta([[[-5, 10, 0], [-4, 0, 10]]]).accuracy(BITS, BITS) == 1


@given(st.integers(0, 999), st.sampled_from([("sigmoid", 0), ("sigmoid", -1), ("tanh", -1), ("linear", -1)]))
def test_multi_label_accuracy_is_scikit_learns_subset_accuracy(seed, encoding):
    output, negative = encoding
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(20, 3))
    is_positive = X + 0.5 * rng.normal(size=X.shape) > 0
    actual = make_identity_network(3, output).accuracy(X, np.where(is_positive, 1, negative))
    assert actual == accuracy_score(is_positive, X > 0)


@pytest.mark.parametrize(
    ("output", "negative"), [("sigmoid", 0), ("sigmoid", -1), ("tanh", -1), ("linear", -1)]
)
def test_one_output_is_thresholded_where_z_is_0(output, negative):
    assert (
        make_identity_network(1, output).accuracy([-2, -0.1, 0.1, 2], [negative, negative, 1, negative])
        == 0.75
    )


@pytest.mark.parametrize("output", ["linear", "relu", "tanh"])
def test_labels_0_and_1_are_thresholded_at_one_half(output):
    assert make_identity_network(1, output).accuracy([0.3, 0.9], [0, 1]) == 1


@pytest.mark.parametrize("output", ["linear", "tanh"])
def test_an_ambiguous_threshold_raises_unless_it_is_given_or_changes_nothing(output):
    net = make_identity_network(1, output)
    with pytest.raises(ValueError, match=r"ambiguous.*threshold="):
        net.accuracy([[0.3]], [1])
    assert [net.accuracy([[0.3]], [1], threshold) for threshold in (0, 0.5)] == [1, 0]
    assert net.accuracy([[0.9], [-0.1]], [1, 1]) == 0.5
    with pytest.raises(ValueError, match="threshold must be a finite number"):
        net.accuracy([[0.3]], [1], threshold=float("nan"))


def test_a_threshold_makes_one_hot_rows_multi_label():
    net = make_identity_network(2, "sigmoid")
    assert [net.accuracy([[2, 1]], [[1, 0]], threshold) for threshold in (None, 0.5, 0.8)] == [1, 0, 1]


@pytest.mark.parametrize("output", ["linear", "sigmoid"])
@pytest.mark.parametrize("width", [1, 3])
@pytest.mark.parametrize("scale", [1, 10])
def test_regression_targets_are_rejected(output, width, scale):
    Y = scale * np.random.default_rng(0).random((5, width))
    with pytest.raises(ValueError, match="class targets"):
        make_identity_network(width, output).accuracy(Y, Y)
