"""Backpropagation: forward, loss, `backward()`. No formula for δ or Δ appears: they are in the graph."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from nn._internal.parameter_layout import make_read_only
from nn._internal.pass_protocols import PassProtocols
from nn._internal.pass_table import PassNumbers, PassTabulator
from nn._internal.problem import Problem
from nn._internal.validation import Array, validate_nonnegative_float
from nn.losses import Loss, compute_example_loss
from nn.module import Module
from nn.network import MLP

_MAX_EAGER_EXAMPLES = 8


def backpropagate_examples(net: MLP, X: Any, Y: Any, loss_name: Loss) -> PassNumbers:
    """Run each example forward and backward. z[l], a[l] and delta[l] get a row for each."""
    losses, z, a, delta = [], defaultdict(list), defaultdict(list), defaultdict(list)
    for x, y in zip(X, Y):
        layers = net.forward(x)
        output_z, output_a = layers[-1]
        loss = compute_example_loss(loss_name, net.activations[-1], output_z, output_a, y)
        loss.backward()

        losses.append(loss.data)
        for l, (z_nodes, a_nodes) in enumerate(layers, start=2):  # layer 1 is the input
            z[l].append([z_j.data for z_j in z_nodes])
            a[l].append([a_j.data for a_j in a_nodes])
            delta[l].append([z_j.grad for z_j in z_nodes])  # δ = ∂loss/∂z

    Delta = [weight.grad for weight in net.list_weights()]  # every example has added to each weight's grad
    return PassNumbers(losses, z, a, delta, Delta)


def backprop(net: Module, X: Any, Y: Any, loss: Loss | None = None, lam: float = 0) -> Pass:
    """Run the examples forward and backward, and return every intermediate number. `net` is not modified.

    `loss` is "cross_entropy", "squared_error", "softmax_cross_entropy" for a Module that returns logits,
    or a function `(outputs, targets) -> Value` for one example. None means cross-entropy for a sigmoid or
    softmax output, and squared error otherwise.
    """
    return Pass(Problem(net, X, Y, loss, lam))  # a Problem is a validated copy of the arguments


class Pass(PassProtocols):  # the base arranges the numbers by layer, and adds one example's labeled graph
    """Every number of one pass, as a snapshot that later training does not change.

    J, grad                   the cost, and its unrolled gradient
    losses, penalty           each example's loss, and the λ term
    z, a, delta               by layer; a row for each example, or flat if one example was given flat
    theta, Delta, D           by layer, shaped like Θ; delta_net, dW and dB are the same in the W notation
    values, grads             by the name given to `nn.record`, with shape (examples, calls, width)
    net, X, Y, m, loss, lam   the arguments; X and Y always have a row for each example

    The arrays by layer exist if `has_layers`, as for any MLP.
    """

    def __init__(self, problem: Problem, theta: Any = None, tabulator: PassTabulator | None = None) -> None:
        theta = problem.theta if theta is None else np.array(theta, dtype=float)
        self._problem, self._theta = problem, theta
        self.X, self.Y, self.m = problem.X, problem.Y, len(problem.X)
        self.loss, self.lam = problem.loss, problem.lam

        if self.m <= _MAX_EAGER_EXAMPLES and not problem.user_code:
            net = problem.make_model(theta)  # a copy, in which every grad is 0
            numbers = backpropagate_examples(net, self.X.tolist(), self.Y.tolist(), self.loss)
        else:  # the same steps, compiled for a large batch, and with checks for a user's code
            numbers = self._tabulate_examples(tabulator)
        self._store_arrays(numbers)

        self.penalty, penalty_gradient = self._differentiate_penalty(tabulator) if self.lam else (0.0, 0.0)
        self.J = float((self.losses / self.m).sum()) + self.penalty
        self.grad = make_read_only(self._unrolled_Delta / self.m + penalty_gradient)  # D, unrolled

    def step(self, lr: float) -> Any:
        """One step of gradient descent: a new model with Θ − lr·D."""
        return self._problem.make_model(self._theta - validate_nonnegative_float(lr, "lr") * self.grad)


def generate_passes(problem: Problem, thetas: Iterable[Array]) -> Iterator[Pass]:
    """The pass of `problem` at each parameter vector, tracing only once."""
    tabulator = PassTabulator(problem)
    return (Pass(problem, theta, tabulator) for theta in thetas)
