"""The four files that a learner reads are what runs, and the compiled batch gives the same numbers."""

import sys
from pathlib import Path

import numpy as np
import pytest
import textbook
from numpy.testing import assert_allclose

import nn
from autodiff import Value
from nn.backpropagation import backpropagate_examples


def list_called_functions(function):
    """The qualified names of nn's functions that `function()` runs."""
    directory, codes = str(Path(nn.__file__).parent), set()
    previous_profiler = sys.getprofile()
    sys.setprofile(lambda frame, event, _: codes.add(frame.f_code))
    try:
        function()
    finally:
        sys.setprofile(previous_profiler)
    return [x.co_qualname for x in codes if x.co_filename.startswith(directory) and x.co_name.isidentifier()]


def test_delta_of_a_small_network_comes_from_the_constructors_and_the_loop():
    names = list_called_functions(lambda: nn.backprop(nn.MLP([2, 3, 1]), [0.5, -1], [1]).delta[2])
    assert {"Neuron.__init__", "Layer.__init__", "MLP.forward", "backpropagate_examples"} <= set(names)
    assert len(names) <= 45


@pytest.mark.parametrize(
    ("hidden", "output", "loss"),
    [
        ("sigmoid", "sigmoid", "cross_entropy"),
        ("relu", "softmax", "cross_entropy"),
        ("tanh", "linear", "squared_error"),
    ],
)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_batch_has_the_numbers_of_the_loop(hidden, output, loss, is_compiled, monkeypatch):
    thetas, X, Y = textbook.random_problem([3, 4, 3, 2], m=20, seed=0)
    net, repeat_count = nn.MLP.from_theta(thetas, hidden, output), 1500 if is_compiled else 1
    expected = backpropagate_examples(net.copy(), X.tolist(), Y.tolist(), loss)
    if is_compiled:
        monkeypatch.delattr(Value, "backward")
    p = nn.backprop(net, np.tile(X, (repeat_count, 1)), np.tile(Y, (repeat_count, 1)), loss)
    assert_allclose([*p.losses[-20:], *p.grad * 20], [*expected.losses, *expected.Delta], atol=1e-11)
    for l in 2, 3, 4:
        actual = [p.z[l][-20:], p.a[l][-20:], p.delta[l][-20:]]
        assert_allclose(actual, [expected.z[l], expected.a[l], expected.delta[l]], atol=1e-12)


def test_each_constructor_uses_the_given_values_in_the_order_of_list_weights():
    for build, weight_count in (
        (lambda weights: nn.Neuron(2, weights=weights), 3),
        (lambda weights: nn.Layer(2, 3, bias=False, weights=weights), 6),
        (lambda weights: nn.MLP([2, 3, 1], weights=weights), 13),
    ):
        weights = list(map(Value, range(weight_count)))
        assert build(weights).list_weights() == weights
        with pytest.raises(ValueError, match=f"need {weight_count} weights, but got {weight_count - 1}"):
            build(weights[1:])
