"""The loss of one example, and the penalty on the weights. Their derivatives come from the graph."""

from collections.abc import Callable, Sequence
from typing import Any

import autodiff
from autodiff import Value, log, softplus
from nn._internal.outputs import validate_loss_result
from nn.activations import Activation

type Loss = str | Callable[[list[Value], list[Any]], Any]

LOSS_DISPLAY_NAMES = {  # keyed by the value of `loss=`
    "cross_entropy": "cross-entropy",
    "squared_error": "squared error",
    "softmax_cross_entropy": "softmax cross-entropy",
}


def compute_example_loss(
    loss: Loss, output: Activation, z: Sequence[Value], a: Sequence[Value], y: Sequence[Any]
) -> Any:
    """The loss of one example, from the output layer's activation, its z and a, and the targets y."""
    if callable(loss):  # the user's own function
        return validate_loss_result(loss(list(a), list(y)))
    if loss == "squared_error":
        return 0.5 * autodiff.sum((a_j - y_j) ** 2 for a_j, y_j in zip(a, y))
    return cross_entropy_in_z(output, z, y)


def cross_entropy_in_a(output: Activation, a: Sequence[Value], y: Sequence[Any]) -> Any:
    """Cross-entropy as the textbook writes it. It fails once an a has rounded to 0 or 1."""
    if output == "softmax":
        return -autodiff.sum(y_j * log(a_j) for a_j, y_j in zip(a, y))
    return -autodiff.sum(y_j * log(a_j) + (1 - y_j) * log(1 - a_j) for a_j, y_j in zip(a, y))


def cross_entropy_in_z(output: Activation, z: Sequence[Value], y: Sequence[Any]) -> Any:
    """The same number computed from z, which stays exact when a unit saturates."""
    if output == "softmax":
        # Softmax is invariant to a shift of every z. This shift keeps the digits of a tiny loss and δ.
        target_score = autodiff.dot(y, z)
        shifted_scores = [z_j - target_score for z_j in z]
        return autodiff.logsumexp(shifted_scores) - autodiff.dot(y, shifted_scores)
    # −log a is softplus(−z), and −log(1 − a) is softplus(z).
    return autodiff.sum(y_j * softplus(-z_j) + (1 - y_j) * softplus(z_j) for z_j, y_j in zip(z, y))


def compute_penalty(weights: Sequence[Value], lam: float, m: int) -> Any:
    """(λ/2m) Σ Θ², given the parameters that are not biases."""
    return lam / (2 * m) * autodiff.dot(weights, weights)
