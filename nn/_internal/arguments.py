"""The arguments of Neuron, Layer and MLP, validated and converted to activations and weights."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

import autodiff
from autodiff import Value
from autodiff.validation import is_integer
from nn._internal.parameter_layout import validate_sizes
from nn._internal.validation import validate_nonnegative_float
from nn.activations import ELEMENTWISE_ACTIVATIONS, Activation


def initialize_weights(
    sizes: Sequence[int], has_bias: bool, weights: Sequence[Value] | None, seed: Any, init: Any = None
) -> list[list[Value]]:
    """Each Θ, column by column: its part of `weights`, or else random leaves, uniform in [−ε, ε].

    `init` is ε, one ε for each Θ, or None for √6/√(inputs + outputs).
    """
    if weights is not None:
        start, thetas = 0, []
        for n_in, n_out in pairwise(sizes):
            thetas.append(list(weights[start : (start := start + n_out * (n_in + 1 if has_bias else n_in))]))
        if len(weights) != start:
            raise ValueError(f"sizes {sizes} need {start} weights, but got {len(weights)}")
        return thetas
    shapes = list(pairwise(validate_sizes(sizes, has_bias)))
    if init is None:
        init = [math.sqrt(6 / (n_in + n_out)) for n_in, n_out in shapes]
    items = list(init) if isinstance(init, Iterable) and not isinstance(init, str) else [init] * len(shapes)
    if len(items) != len(shapes):
        raise ValueError(f"init needs one ε, or one for each of the {len(shapes)} Θ matrices; got {init!r}")
    rng, thetas = np.random.default_rng(seed), []
    for item, (n_in, n_out) in zip(items, shapes):
        epsilon = validate_nonnegative_float(item, "init")
        theta = rng.uniform(-epsilon, epsilon, (n_out, n_in + 1))[:, 0 if has_bias else 1 :]
        thetas.append(list(map(Value, theta.ravel(order="F").tolist())))
    return thetas


def resolve_layers(
    sizes: Any, activation: Any, output: Any, has_bias: bool
) -> tuple[list[int], list[Activation]]:
    """The size of each layer, and the activation of each layer after the input."""
    is_list = isinstance(activation, (list, tuple))
    if is_list and is_integer(sizes):
        raise TypeError(
            "sizes includes the input layer here, and the default activation is sigmoid: for micrograd's "
            f'network write MLP({[sizes, *activation]}, activation="relu", output="linear")'
        )
    sizes = validate_sizes(sizes, has_bias)
    hidden_count = len(sizes) - 2
    hidden = activation if is_list else [resolve_activation(activation)] * hidden_count
    if len(hidden) != hidden_count:
        raise ValueError(
            f"activation lists {len(hidden)}, but sizes {sizes} have {hidden_count} hidden layer(s); "
            "the last layer's is given as output="
        )
    return sizes, [*map(resolve_activation, hidden), resolve_activation(output, allows_softmax=True)]


def resolve_activation(activation: Any, allows_softmax: bool = False) -> Activation:
    """The name of a built-in activation, given by name or as a function, or else the user's function."""
    if callable(activation) and activation is not autodiff.softmax:
        for name, op in ELEMENTWISE_ACTIVATIONS.items():
            if activation is op or activation is getattr(Value, name, None):
                return name
        return activation  # type: ignore[no-any-return]
    name = "softmax" if activation is autodiff.softmax else str(activation).strip().lower()
    if name in ELEMENTWISE_ACTIVATIONS or (allows_softmax and name == "softmax"):
        return name
    names = [*ELEMENTWISE_ACTIVATIONS, "softmax"] if allows_softmax else list(ELEMENTWISE_ACTIVATIONS)
    cause = (
        "softmax is for the output layer only" if name == "softmax" else f"unknown activation {activation!r}"
    )
    raise ValueError(f"{cause}: use one of {', '.join(names)}, or a function of a Value")
