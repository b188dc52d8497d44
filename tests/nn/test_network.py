"""Neurons, layers and networks: building them, reading and setting their weights, and running them."""

import copy
import math
import pickle
import time

import numpy as np
import pandas as pd
import pytest
import textbook
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import autodiff
import nn
from autodiff import Value

layer_sizes = st.lists(st.integers(1, 4), min_size=2, max_size=4)
THETAS = [[[1, 2, 3], [4, 5, 6]], [[7, 8, 9]]]


def run_gradient_descent(net, X, Y, steps):
    """A training loop written by hand, on the squared error."""
    for _ in range(steps):
        net.zero_grad()
        sum((net(x)[0] - y) ** 2 for x, y in zip(X, Y)).backward()
        for weight in net.parameters():
            weight.data -= 0.1 * weight.grad


# Neurons and layers.


def test_a_neuron_is_g_of_one_dot_node():
    neuron = nn.Neuron(2, "tanh")
    neuron.b.data, neuron.w[0].data, neuron.w[1].data = 0.1, 0.2, -0.3
    a = neuron([4, 5])
    assert a.data == pytest.approx(math.tanh(0.1 + 0.8 - 1.5))
    assert [node.op for node in autodiff.topological_order(a) if node.parents] == ["dot", "tanh"]
    assert neuron.parameters() == [neuron.b, *neuron.w]


def test_a_layer_and_a_network_return_a_list_even_for_one_unit():
    for module in (nn.Layer(2, 1, "relu"), nn.MLP([2, 1, 1])):
        outputs = module([1, 2])
        assert type(outputs) is list
        assert list(map(type, outputs)) == [Value]


@pytest.mark.parametrize("module", [nn.Neuron(2), nn.Layer(2, 3), nn.MLP([2, 3, 1])], ids=repr)
def test_zero_grad_clears_every_parameter(module):
    autodiff.sum(module.parameters()).backward()
    assert {weight.grad for weight in module.parameters()} == {1}
    module.zero_grad()
    assert {weight.grad for weight in module.parameters()} == {0}


@pytest.mark.parametrize("module", [nn.Neuron(2), nn.Layer(2, 3), nn.MLP([2, 3, 1])], ids=repr)
@pytest.mark.parametrize("x", [[1], [1, 2, 3]])
def test_inputs_are_never_truncated_or_padded(module, x):
    with pytest.raises(ValueError, match=f"2 inputs, but got {len(x)}"):
        module(x)


@pytest.mark.parametrize(
    "x",
    [
        (5, 7),
        np.array([5, 7], dtype=np.uint8),
        [Value(5), 7],
        pd.Series({"a": 5, "b": 7}),
        np.array([[5.0], [7.0]]),
    ],
    ids=["tuple", "bytes", "Values", "series", "column"],
)
def test_a_network_is_called_on_one_example_in_any_form(x):
    net = nn.MLP.from_theta([[[1, 2, 3]]], output="linear")
    assert net(x)[0].data == 1 + 2 * 5 + 3 * 7


@pytest.mark.parametrize("X", [[[5, 7], [1, 2]], pd.DataFrame([[5, 7], [1, 2]])], ids=["rows", "frame"])
def test_calling_a_network_on_many_examples_points_to_predict(X):
    with pytest.raises((TypeError, ValueError), match="predict"):
        nn.MLP([2, 1])(X)


def test_inputs_that_are_values_get_a_gradient():
    x = [Value(5), Value(7)]
    nn.MLP.from_theta([[[1, 2, 3]]], output="linear")(x)[0].backward()
    assert [x_j.grad for x_j in x] == [2, 3]


def test_a_training_loop_written_by_hand_learns_xor():
    X, Y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    net = nn.MLP([2, 4, 1], "tanh", seed=0)
    run_gradient_descent(net, X, Y, steps=1000)
    assert net.predict(X).round().ravel().tolist() == Y


@pytest.mark.parametrize("copy_network", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_training_a_copy_leaves_the_original_unchanged(copy_network):
    net = nn.MLP([2, 3, 1], "tanh", seed=0)
    before, duplicate = net.unroll(), copy_network(net)
    assert_array_equal(duplicate.predict([1, 2]), net.predict([1, 2]))
    run_gradient_descent(duplicate, [[1, 2]], [1], steps=1)
    assert (duplicate.unroll() != before).all()
    assert_array_equal(net.unroll(), before)


# Construction.


def test_initial_weights_fill_the_default_range_of_their_layer():
    net = nn.MLP([40, 25, 100], seed=0)
    for l, eps in {1: math.sqrt(6) / math.sqrt(65), 2: math.sqrt(6) / math.sqrt(125)}.items():
        quantiles = np.quantile(net.theta[l], [0, 0.25, 0.5, 0.75, 1])
        assert_allclose(quantiles / eps, [-1, -0.5, 0, 0.5, 1], atol=0.1)
        assert 0.99 * eps < abs(net.theta[l]).max() <= eps


@pytest.mark.parametrize(("init", "expected"), [(0.12, [0.12, 0.12]), ([2, 0.01], [2, 0.01]), (0, [0, 0])])
def test_init_is_one_epsilon_or_one_a_layer(init, expected):
    net = nn.MLP([30, 30, 30], init=init, seed=0)
    assert [abs(theta).max() for theta in net.theta.values()] == pytest.approx(expected, rel=0.02)


def test_a_seed_repeats_the_weights_and_no_seed_does_not():
    assert_array_equal(nn.MLP([2, 3], seed=0).unroll(), nn.MLP([2, 3], seed=0).unroll())
    assert (nn.MLP([2, 3], seed=0).unroll() != nn.MLP([2, 3], seed=1).unroll()).all()
    assert (nn.MLP([2, 3]).unroll() != nn.MLP([2, 3]).unroll()).all()


def test_symmetric_initialization_is_preserved_by_training():
    net = nn.MLP([2, 3, 1], init=0)
    for _ in range(5):
        net = nn.backprop(net, [[1, 2], [3, -1]], [1, 0.5]).step(1)
    assert net.theta[1].all()
    assert_array_equal(net.theta[1], [net.theta[1][0]] * 3)


def test_micrograd_signature_error_gives_the_equivalent_call():
    with pytest.raises(TypeError) as error_info:
        nn.MLP(2, [16, 16, 1])
    assert 'MLP([2, 16, 16, 1], activation="relu", output="linear")' in str(error_info.value)


@pytest.mark.parametrize("sizes", [[], [3], 3, [2, 0, 1], [2, -1], [2, 1.5], "231", None])
def test_sizes_must_be_two_or_more_positive_integers(sizes):
    with pytest.raises(ValueError, match="positive integers"):
        nn.MLP(sizes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"activation": "gelu"}, "'gelu'.*sigmoid, tanh, relu, linear"),
        ({"activation": "softmax"}, "output layer only"),
        ({"activation": ["relu", "sigmoid"]}, "1 hidden layer.*output="),
        ({"output": "gelu"}, "'gelu'.*softmax"),
        ({"init": -1}, "init.*-1"),
        ({"init": math.nan}, "init.*nan"),
        ({"init": "xavier"}, "init.*xavier"),
        ({"init": [1, 1, 1]}, "each of the 2"),
    ],
)
def test_an_invalid_option_is_named_in_the_error(options, cause):
    with pytest.raises(ValueError, match=cause):
        nn.MLP([2, 3, 1], **options)


@pytest.mark.parametrize("build", [nn.MLP, lambda sizes: nn.Layer(*sizes)])
@pytest.mark.parametrize("sizes", [[100_000, 100_000], np.array([100_000, 100_000], dtype=np.int32)])
def test_too_many_weights_are_rejected_before_allocation(build, sizes):
    start = time.process_time()
    with pytest.raises(ValueError, match=r"10,000,100,000 weights.*limit"):
        build(sizes)
    assert time.process_time() - start < 1


def test_ten_times_a_784_30_10_network_is_within_the_limit():
    assert len(nn.MLP([784, 300, 10]).parameters()) == 300 * 785 + 10 * 301


@pytest.mark.parametrize(
    ("thetas", "cause"),
    [
        ([], "list with one matrix"),
        ([[1, 2, 3]], "Theta1 must be a matrix"),
        ([[[1], [2]]], "Theta1 has one column"),
        ([np.ones((3, 3)), np.ones((1, 3))], "Theta2 has 3 columns, but needs 4"),
        ([[[1, 2], [3]]], "Theta1 differ in length"),
        ([[[1, math.nan]]], "Theta1 has NaN.*row 0, column 1"),
    ],
)
def test_invalid_thetas_are_named_in_the_error(thetas, cause):
    with pytest.raises(ValueError, match=cause):
        nn.MLP.from_theta(thetas)


@pytest.mark.parametrize(
    ("weights", "biases", "cause"),
    [
        ([np.ones((2, 3))], [np.ones(3), np.ones(1)], "1 weight matrices and 2 bias"),
        ([np.ones((3, 2))], [np.ones(3)], "inputs × outputs"),
        ([np.ones((2, 3)), np.ones((2, 3))], [np.ones(3)] * 2, r"W\[2\] has shape \(2, 3\).*3 inputs"),
        ([np.ones((2, 4))], [np.ones((2, 2))], r"B\[1\] has shape \(2, 2\)"),
    ],
)
def test_invalid_weights_are_named_in_the_error(weights, biases, cause):
    with pytest.raises(ValueError, match=cause):
        nn.MLP.from_weights(weights, biases)


def test_suggest_hidden_gives_the_ten_sizes_of_the_rule():
    assert nn.suggest_hidden(400, 10) == list(range(21, 31))  # √410 = 20.2
    assert nn.suggest_hidden(4, 3) == list(range(4, 14))  # √7 = 2.6
    with pytest.raises(ValueError, match=r"n_in.*at least 1"):
        nn.suggest_hidden(0, 3)


# Reading and setting weights.


def test_unrolling_goes_column_by_column():
    net = nn.MLP.from_theta(THETAS)
    assert (
        net.unroll().tolist() == [weight.data for weight in net.parameters()] == [1, 4, 2, 5, 3, 6, 7, 8, 9]
    )


@given(layer_sizes, st.integers(0, 99))
def test_every_accessor_returns_the_weights_set_by_roll(sizes, seed):
    thetas, _, _ = textbook.random_problem(sizes, 1, seed)
    net = nn.MLP(sizes)
    parameters = net.parameters()
    net.roll(textbook.unroll(thetas))

    assert (net.sizes, net.parameters()) == (sizes, parameters)
    for l, theta in enumerate(thetas, 1):
        assert_array_equal(net.theta[l], theta, strict=True)
        assert_array_equal(net.W[l], theta[:, 1:].T, strict=True)
        assert_array_equal(net.B[l], theta[:, 0], strict=True)
        for (row, i), x in np.ndenumerate(theta):
            neuron = net.layers[l - 1].neurons[row]
            assert net.weight(l, row + 1, i) is [neuron.b, *neuron.w][i]
            assert net.weight(l, row + 1, i).data == x


@given(layer_sizes)
def test_a_networks_own_matrices_rebuild_it_in_either_notation(sizes):
    net = nn.MLP(sizes, seed=0)
    columns = [B.reshape(-1, 1) for B in net.B.values()]
    for duplicate in (
        nn.MLP.from_theta(net.theta),
        *[nn.MLP.from_weights(net.W, B) for B in (net.B, columns)],
    ):
        assert_array_equal(duplicate.unroll(), net.unroll())


def test_a_network_shares_no_memory_with_arguments_or_results():
    theta = np.array([[1.0, 2.0]])
    net = nn.MLP.from_theta([theta])
    theta[:] = net.unroll()[:] = 0
    assert net.unroll().tolist() == [1, 2]


def test_setting_one_weight_updates_theta_and_predictions():
    net = nn.MLP.from_theta([[[1, 2, 3]]], output="linear")
    assert net.predict([1, 1]) == 6
    net.weight(1, 1, 2).data = 10
    assert (net.theta[1][0, 2], net.predict([1, 1])) == (10, 13)


@pytest.mark.parametrize("name", ["theta", "W", "B"])
def test_assignment_to_a_matrix_raises(name):
    net = nn.MLP.from_theta(THETAS)
    with pytest.raises(ValueError, match="read-only"):
        getattr(net, name)[1][0] = 0
    with pytest.raises(TypeError, match="roll"):
        getattr(net, name)[1] = np.zeros((2, 3))
    with pytest.raises(AttributeError):
        setattr(net, name, THETAS)


@pytest.mark.parametrize("l", [0, -1, 3])
def test_an_invalid_layer_index_lists_the_valid_ones(l):
    with pytest.raises(LookupError, match=r"only theta\[1\], theta\[2\]"):
        nn.MLP.from_theta(THETAS).theta[l]


@pytest.mark.parametrize("indices", [(0, 1, 0), (3, 1, 0), (1, 0, 0), (1, 3, 0), (1, 1, -1), (1, 1, 3)])
def test_a_weights_indices_never_wrap_around(indices):
    with pytest.raises(IndexError, match=r"must be an integer from \d to 2"):
        nn.MLP.from_theta(THETAS).weight(*indices)


def test_roll_takes_octaves_column_vector():
    net = nn.MLP([2, 2, 1])
    net.roll(np.arange(9).reshape(9, 1))
    assert net.unroll().tolist() == list(range(9))


@pytest.mark.parametrize(
    ("vector", "cause"),
    [
        ([0] * 8, "9 weights"),
        ([0] * 10, "9 weights"),
        (np.eye(3), "9 weights"),
        ([0] * 8 + [math.nan], "NaN"),
    ],
)
def test_a_failed_roll_changes_nothing(vector, cause):
    net = nn.MLP.from_theta(THETAS)
    with pytest.raises(ValueError, match=cause):
        net.roll(vector)
    assert [theta.tolist() for theta in net.theta.values()] == THETAS


# Prediction.


@given(layer_sizes, st.sampled_from(["sigmoid", "tanh", "relu", "linear"]), st.sampled_from(list(textbook.g)))
def test_predicting_and_calling_give_the_forward_formula(sizes, hidden, output):
    thetas, X, _ = textbook.random_problem(sizes, 3, seed=0)
    activations = [hidden] * (len(sizes) - 2) + [output]
    expected = [textbook.forward(dict(enumerate(thetas, 1)), activations, x)[1][len(sizes)] for x in X]

    net = nn.MLP.from_theta(thetas, hidden, output)
    assert_allclose(net.predict(X), expected, atol=1e-12, strict=True)
    assert_allclose(net.predict(X[0]), expected[0], atol=1e-12, strict=True)
    assert_allclose([a.data for a in net(X[0])], expected[0], atol=1e-12)


def test_softmax_does_not_overflow():
    assert nn.MLP.from_theta([[[1000, 0], [0, 0]]], output="softmax").predict([0]).tolist() == [1, 0]


def test_softmax_of_equal_huge_scores_is_uniform():
    net = nn.MLP.from_theta([[[1e16, 0], [1e16, 0]]], output="softmax")
    assert net.predict([0]).tolist() == nn.backprop(net, [0], [1, 0]).a[2].tolist() == [0.5, 0.5]
    assert_allclose(net.predict(np.zeros((5000, 1))), 0.5)


def test_calling_a_network_on_a_masked_entry_raises():
    with pytest.raises(TypeError, match="real number, but got NoneType"):
        nn.MLP([2, 1])(np.ma.array([1.0, 999.0], mask=[0, 1]))


# Networks without biases.


@given(layer_sizes, st.sampled_from([1, 3]))
def test_without_biases_column_0_is_zero_and_the_rest_follows_the_formulas(sizes, m):
    thetas, X, Y = textbook.random_problem(sizes, m, seed=0)
    thetas = [np.column_stack([np.zeros(len(theta)), theta[:, 1:]]) for theta in thetas]
    net = nn.MLP.from_weights([theta[:, 1:].T for theta in thetas], bias=False)
    expected = textbook.backprop(thetas, net.activations, X, Y, "cross_entropy", lam=2)
    p = nn.backprop(net, X, Y, lam=2)

    assert_allclose([p.J, nn.objective(net, X, Y, lam=2)(net.unroll())[0]], expected.J)
    assert_array_equal(net.unroll(), textbook.unroll([theta[:, 1:] for theta in thetas]))
    assert_allclose(p.grad, textbook.unroll([D[:, 1:] for D in expected.D.values()]), atol=1e-14)
    for l, theta in enumerate(thetas, 1):
        assert_array_equal(net.theta[l], theta)
        assert_allclose(p.D[l][:, 1:], expected.D[l][:, 1:], atol=1e-14)
        assert not np.any([p.D[l][:, 0], p.Delta[l][:, 0], p.step(1).B[l]])
        assert_allclose(p.weight(l, 1, 1).grad, expected.D[l][0, 1], atol=1e-14)


def test_without_biases_there_is_no_bias_node():
    net = nn.MLP([2, 3, 1], bias=False)
    assert (net.has_bias, net.layers[0].neurons[0].b, len(net.parameters())) == (False, None, 9)
    assert [len(nn.Layer(2, 3, bias=False).parameters()), len(nn.Neuron(2, bias=False).parameters())] == [
        6,
        2,
    ]
    assert repr(net.copy()).endswith("bias=False)")
    with pytest.raises(IndexError, match="bias=False"):
        net.weight(1, 1, 0)


def test_bias_false_never_discards_given_biases_and_is_never_assumed():
    with pytest.raises(ValueError, match="zero biases"):
        nn.MLP.from_theta(THETAS, bias=False)
    with pytest.raises(ValueError, match="zero biases"):
        nn.MLP.from_weights([[[1]]], [[2]], bias=False)
    with pytest.raises(ValueError, match="bias=False"):
        nn.MLP.from_weights([[[1]]])


def test_transposed_weights_are_outputs_by_inputs():
    net = nn.MLP.from_weights([[[2, 3], [5, 6]], [[8, 9]]], [[[1], [4]], [7]], transposed=True)
    assert [theta.tolist() for theta in net.theta.values()] == THETAS
    with pytest.raises(ValueError, match="transposed=True"):
        nn.MLP.from_weights([[[8, 9]]], [[7]])
