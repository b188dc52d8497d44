"""The activations g, which turn a layer's z into its a. None has a derivative here: the graph computes it."""

from collections.abc import Callable, Sequence
from typing import Any

import autodiff
from autodiff import Value
from nn._internal.outputs import convert_activation_result

type Activation = str | Callable[[Value], Any]

ELEMENTWISE_ACTIVATIONS = {
    "sigmoid": autodiff.sigmoid,  # 1 / (1 + exp(−z))
    "tanh": autodiff.tanh,
    "relu": autodiff.relu,  # max(0, z)
    "linear": autodiff.OPS["identity"],  # z again, but as a node of its own
}


def apply_activation(activation: Activation, z: Sequence[Value]) -> list[Value]:
    """A layer's a from its z."""
    if callable(activation):  # the user's own function
        return [convert_activation_result(activation(z_j), z_j) for z_j in z]
    if activation == "softmax":  # exp(zⱼ) / Σ exp(z), so each a depends on every z
        return autodiff.softmax(z)
    g = ELEMENTWISE_ACTIVATIONS[activation]
    method = getattr(Value, activation, g)  # such as Value.sigmoid, which makes the same node sooner
    return [method(z_j) if type(z_j) is Value else g(z_j) for z_j in z]


def get_activation_name(activation: Activation) -> str:
    """A short display name: "sigmoid", the name of a user's function, or "g" for a lambda."""
    name = activation if isinstance(activation, str) else getattr(activation, "__name__", "g")
    return "g" if name == "<lambda>" else name
