"""The matrix equations of backpropagation. They are for showing: a pass takes its numbers from the graph.

Each function gives the right side of one equation, in `Quantity`s, for `translate_formula`.
"""

from collections.abc import Sequence

import autodiff
from autodiff.formulas.expressions import Call, Formula, Symbol, make_formula
from nn.activations import Activation
from nn.equations.symbols import LAM, LOSS, LR, M, Quantity, get_g_layer, make_g_prime, make_sum
from nn.losses import Loss
from nn.notation import MatrixPart, Notation


def make_layer_input(l: int, part: MatrixPart) -> Formula:
    """What that part of Θ⁽ˡ⁾ multiplies: a⁽ˡ⁾, under a 1 if the biases are a column of the matrix."""
    return Call("prepend 1", (Quantity("a", l),)) if part == "all" else Quantity("a", l)


def make_weighted_sum(l: int, notation: Notation) -> Formula:
    """z⁽ˡ⁾."""
    part, *others = notation.matrix_parts
    product = Quantity("theta", l - 1, part) @ make_layer_input(l - 1, part)
    return product + Quantity("theta", l - 1, "biases") if others else product


def make_sum_of_squares(L: int) -> Formula:
    """ΣΘ², without the biases."""
    total: Formula = autodiff.sum(Call("norm²", (Quantity("theta", l, "weights"),)) for l in range(1, L))
    return total


def make_cost(L: int) -> Formula:
    """J."""
    cost: Formula = 1 / M * make_sum(LOSS) + Call("scale", (LAM / (2 * M), make_sum_of_squares(L)))
    return cost


def make_loss_gradient(L: int, j: int | str | None = None) -> Formula:
    """∂loss/∂a⁽ᴸ⁾, or its entry j."""
    return Call("∂", (LOSS, Quantity("a", L, j=j)))


def make_delta(l: int, activations: Sequence[Activation], loss: Loss) -> Formula:
    """δ⁽ˡ⁾. A hidden layer's is the next layer's δ, sent back through the weights."""
    L, output = len(activations) + 1, activations[-1]
    g_prime = make_g_prime(Quantity("z", l), get_g_layer(activations, l))
    if l < L:
        product = Quantity("theta", l, "weights").T @ Quantity("delta", l + 1)
        return make_formula(autodiff.OPS["*"], [product, g_prime])
    a, error = Quantity("a", L), Quantity("a", L) - Quantity("y", L)
    gradient: Formula = make_loss_gradient(L) if callable(loss) else error
    if loss == "cross_entropy" or output == "linear":
        return gradient
    if output == "softmax":  # the Jacobian diag(a) − aaᵀ times the gradient, multiplied out
        a_k = Quantity("a", L, j="k")
        gradient_k = make_loss_gradient(L, "k") if callable(loss) else a_k - Quantity("y", L, j="k")
        delta: Formula = a * (gradient - make_sum(a_k * gradient_k, Symbol("k")))
    else:
        delta = gradient * g_prime
    return delta


def make_example_gradient(l: int, part: MatrixPart) -> Formula:
    """∂loss/∂Θ⁽ˡ⁾ for one example: an outer product."""
    delta = Quantity("delta", l + 1)
    return delta if part == "biases" else delta @ make_layer_input(l, part).T


def make_summed_gradient(l: int, part: MatrixPart, notation: Notation) -> Formula:
    """Δ⁽ˡ⁾. With a column for each example, the matrix product does the summing."""
    term = make_example_gradient(l, part)
    return term if notation.entry.is_batched and part != "biases" else make_sum(term)


def make_cost_gradient(l: int, part: MatrixPart, notation: Notation) -> Formula:
    """D⁽ˡ⁾, with the λ term for every weight but the biases."""
    is_batched = notation.entry.is_batched
    total = make_summed_gradient(l, part, notation) if is_batched else Quantity("Delta", l, part)
    mean: Formula = 1 / M * total
    weights = Quantity("theta", l, "weights")
    penalized = Call("prepend 0", (weights,)) if part == "all" else weights
    return mean if part == "biases" else mean + LAM / M * penalized


def make_update(l: int | None, part: MatrixPart) -> Formula:
    """Θ⁽ˡ⁾, or any Θ if l is None, after one step of gradient descent."""
    updated: Formula = Quantity("theta", l, part) - LR * Quantity("D", l, part)
    return updated
