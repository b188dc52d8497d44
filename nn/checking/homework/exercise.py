"""`make_exercise`: a random pass that is fit to be worked by hand."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from autodiff.validation import validate_integer
from nn._internal.parameter_layout import validate_sizes
from nn.activations import Activation
from nn.backpropagation import Pass, backprop
from nn.checking.textbook import ReferenceBackprop
from nn.losses import Loss
from nn.network import MLP

# There is no 0 or ±1, since a product with one of those hides a missing factor.
_GIVENS = np.array([sign * tenths / 10 for tenths in range(2, 16) if tenths != 10 for sign in (1, -1)])
_MAX_ABS_Z: dict[Activation, float] = {"sigmoid": 2.0, "softmax": 2.0, "tanh": 1.2}  # g′ is above 0.1
_MIN_UNITS = 10  # of the last decimal place, so that each rounded result has two significant digits
_MAX_WEIGHTS, _MAX_EXAMPLES, _MAX_ITERATIONS = 200, 20, 5_000


def make_exercise(
    sizes: Sequence[int],
    seed: Any = None,
    *,
    examples: int = 1,
    lam: float = 0,
    activation: Activation | Sequence[Activation] = "sigmoid",
    output: Activation = "sigmoid",
    loss: Loss | None = None,
    bias: bool = True,
    decimals: int = 3,
) -> Pass:
    """A pass with random weights and data, for working by hand. The same `seed` gives the same pass.

    Weights and inputs have one decimal place and are never 0 or ±1. No unit is saturated or inactive, and
    every z, a, δ, Δ and D has at least two significant digits when it is rounded to `decimals` places.
    `examples` is the size of the batch. The other arguments are those of `MLP` and `backprop`.
    """
    sizes = validate_sizes(sizes, bias)
    if (weight_count := sum((n_in + bias) * n for n_in, n in pairwise(sizes))) > _MAX_WEIGHTS:
        raise ValueError(f"an exercise has at most {_MAX_WEIGHTS} weights, but {sizes} has {weight_count:,}")
    examples = validate_integer("examples", examples, 1, _MAX_EXAMPLES)
    min_magnitude = _MIN_UNITS * 10.0 ** -validate_integer("decimals", decimals, 2, 12)

    rng, net = np.random.default_rng(seed), MLP(sizes, activation, output, bias=bias)
    net.roll(rng.choice(_GIVENS, weight_count))
    X, Y = rng.choice(_GIVENS, (examples, sizes[0])), rng.choice(_GIVENS[:16], (examples, sizes[-1]))
    if net.activations[-1] in ("sigmoid", "softmax"):  # class labels, which cycle through the classes
        class_count = max(sizes[-1], 2)
        Y = np.eye(class_count)[(rng.integers(class_count) + np.arange(examples)) % class_count, -sizes[-1] :]

    reference = ReferenceBackprop(backprop(net, X, Y, loss, lam))
    reference.X, reference.theta = X, {l: theta.copy() for l, theta in reference.theta.items()}
    if not _search_givens(reference, min_magnitude, rng):
        raise ValueError(
            f"found no exercise with sizes={sizes} in which every number shows at decimals={decimals}: "
            "pass a larger decimals=, or use fewer layers, units or examples"
        )
    net = MLP.from_theta(list(reference.theta.values()), activation, output, bias=bias)
    return backprop(net, X, Y, loss, lam) if examples > 1 else backprop(net, X[0], Y[0], loss, lam)


def _search_givens(reference: ReferenceBackprop, min_magnitude: float, rng: np.random.Generator) -> bool:
    """Redraw one weight or input at a time, in place, until no number is out of range. False on failure."""
    first_column = 0 if reference.p.net.has_bias else 1
    arrays = [reference.X, *(theta[:, first_column:] for theta in reference.theta.values())]
    cells = [(array, index) for array in arrays for index in np.ndindex(array.shape)]
    violation = _measure_violation(reference, min_magnitude)
    for _ in range(_MAX_ITERATIONS):
        if not violation:
            break
        array, index = cells[rng.integers(len(cells))]
        previous, array[index] = array[index], rng.choice(_GIVENS)
        # A small increase is accepted, to leave local minima.
        if (candidate := _measure_violation(reference, min_magnitude)) <= violation + rng.exponential(0.1):
            violation = candidate
        else:
            array[index] = previous
    return not violation


def _measure_violation(reference: ReferenceBackprop, min_magnitude: float) -> float:
    """How far the numbers of the pass are out of range, in total. 0 for a usable exercise."""
    reference.results.clear()
    first_column, total = 0 if reference.p.net.has_bias else 1, 0.0
    for l, g in reference.g.items():
        total += np.maximum(abs(reference["z", l]) - _MAX_ABS_Z.get(g, 5.0), 0).sum()
        gradients = (reference[quantity, l - 1][:, first_column:] for quantity in ("Delta", "D"))
        for array in reference["z", l], reference["a", l], reference["delta", l], *gradients:
            total += np.maximum(1 - abs(array) / min_magnitude, 0).sum()
    return float(np.nan_to_num(total, nan=np.inf))
