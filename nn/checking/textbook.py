"""The one reference backpropagation, by the textbook's matrix formulas, with a row for each example.

Only the checkers use it. Subclasses replace single formulas to replay a mistake, or the arithmetic to
follow rounding errors.
"""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

import autodiff
from nn._internal.validation import Array
from nn.activations import Activation, apply_activation
from nn.backpropagation import Pass

type Key = tuple[str, int]  # a quantity and its layer, which is 0 for J, the losses and the penalty


def _sigmoid(z: Array) -> Array:
    return np.exp(-np.logaddexp(0, -z))


ACTIVATIONS: dict[Activation, Callable[[Array], Array]] = {
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "linear": lambda z: z,
    "softmax": lambda z: np.exp(z - np.logaddexp.reduce(z, axis=1, keepdims=True)),
}

DERIVATIVES: dict[Activation, Callable[[Array], Array]] = {
    "sigmoid": lambda z: _sigmoid(z) * _sigmoid(-z),  # g(z)(1 − g(z))
    "tanh": lambda z: 1 - np.tanh(z) ** 2,
    "relu": lambda z: np.where(z > 0, 1.0, 0.0),
    "linear": np.ones_like,
}


def evaluate_activation(g: Activation, z: Array) -> Array:
    """g(z). A user's own g runs on the engine, and gives NaN outside its domain."""
    return ACTIVATIONS[g](z) if isinstance(g, str) else _evaluate_user_activation(g, z)[0]


def differentiate_activation(g: Activation, z: Array) -> Array:
    """g′(z), for any g but softmax."""
    return DERIVATIVES[g](z) if isinstance(g, str) else _evaluate_user_activation(g, z)[1]


def _evaluate_user_activation(g: Activation, z: Array) -> Array:
    pairs = [_evaluate_with_gradient(lambda x: apply_activation(g, list(x))[0], [z_j]) for z_j in z.flat]
    return np.transpose(pairs).reshape(2, *z.shape)


def evaluate_user_loss(loss: Any, a: Array, Y: Array) -> Array:
    """A row for each example: the loss, then its gradient with respect to the outputs."""
    return np.array(
        [_evaluate_with_gradient(lambda x, y=y: loss(list(x), y), a_i) for a_i, y in zip(a, Y.tolist())]
    )


def _evaluate_with_gradient(f: Callable[..., Any], x: Any) -> list[float]:
    try:
        value, gradient = autodiff.value_and_grad(f)(x)
    except ValueError, ArithmeticError:
        return [np.nan] * (1 + len(x))
    return [getattr(number, "data", number) for number in (value, *gradient.tolist())]


def list_keys(layer_count: int, has_update: bool, has_a_gradients: bool = False) -> list[Key]:
    """Every quantity of a pass, in the order of the computation. "a_gradient" is ∂loss/∂a."""
    matrices = range(layer_count - 1, 0, -1)
    keys = [
        ("a", 1),
        *((quantity, l) for l in range(2, layer_count + 1) for quantity in ("z", "a")),
        *((quantity, 0) for quantity in ("losses", "penalty", "J")),
        *((quantity, l + 1) for l in matrices for quantity in ("a_gradient", "delta")),
        ("a_gradient", 1),
        *((quantity, l) for l in matrices for quantity in ("Delta", "D")),
        *(("theta", l) for l in matrices if has_update),
    ]
    return [key for key in keys if has_a_gradients or key[0] != "a_gradient"]


class ReferenceBackprop:
    """The numbers of `p`, computed again from its weights and data. "theta" is Θ after one update by `lr`."""

    def __init__(self, p: Pass, lr: float | None = None) -> None:
        self.p, self.lr, self.L = p, lr, len(p.sizes)
        self.g = dict(enumerate(p.net.activations, 2))
        self.theta: dict[int, Any] = dict(p.theta)
        self.X: Any = p.X
        self.Y: Any = p.Y
        self.results: dict[Key, Any] = {}
        self.current_quantity = ""  # the innermost one that is being computed

    def __getitem__(self, key: Key) -> Any:
        if key not in self.results:
            outer_quantity, self.current_quantity = self.current_quantity, key[0]
            try:
                self.results[key] = self.compute_quantity(*key)
            finally:
                self.current_quantity = outer_quantity
        return self.results[key]

    def compute_quantity(self, quantity: str, l: int) -> Any:
        return getattr(self, f"compute_{quantity}")(l)

    def compute_in_order(self, keys: Collection[Key]) -> dict[Key, Any]:
        """These quantities, computed in the order of the pass, so that a deep network needs no deep stack."""
        order = list_keys(self.L, has_update=True, has_a_gradients=True)
        for key in order[: max(map(order.index, keys), default=0)]:
            if key[0] in ("a", "delta") or key in keys:
                self[key]
        return {key: self[key] for key in keys}

    def compute_gradient(self) -> list[Any]:
        """Every D, first layer first."""
        return list(self.compute_in_order([("D", l) for l in self.theta]).values())

    # The quantities.

    def compute_z(self, l: int) -> Any:
        return self.multiply_matrices(self.prepend_bias(self["a", l - 1]), self.theta[l - 1].T)

    def compute_a(self, l: int) -> Any:
        return self.X if l == 1 else evaluate_activation(self.g[l], self["z", l])

    def compute_losses(self, _: int) -> Any:
        z, a, Y = self["z", self.L], self["a", self.L], self.Y
        if callable(self.p.loss):
            return self.evaluate_user_loss()[:, 0]
        if self.p.loss == "squared_error":
            return ((a - Y) ** 2).sum(axis=1) / 2
        if self.g[self.L] == "softmax":  # from z, since an a can round to 0
            return (Y * (np.logaddexp.reduce(z, axis=1, keepdims=True) - z)).sum(axis=1)
        return (Y * np.logaddexp(0, -z) + (1 - Y) * np.logaddexp(0, z)).sum(axis=1)

    def compute_penalty(self, _: int) -> Any:
        rows = [self.select_penalized(l).reshape(1, -1) for l in self.theta]
        total = sum(self.multiply_matrices(row, row.T)[0] for row in rows)
        return total * self.round_step(self.compute_strength() * 0.5)

    def compute_J(self, _: int) -> Any:
        total = self.multiply_matrices(self["losses", 0][None], np.ones((self.p.m, 1)))[0]
        return self.round_step(self.compute_mean(total)) + self["penalty", 0]

    def compute_a_gradient(self, l: int) -> Any:
        if l < self.L:  # Θᵀδ without column 0. No transpose shows, because each δ is a row here.
            return self.multiply_matrices(self["delta", l + 1], self.theta[l][:, 1:])
        a, Y, rounded = self["a", l], self.Y, self.round_step
        if callable(self.p.loss):
            return self.evaluate_user_loss()[:, 1:]
        if self.p.loss == "squared_error":
            return a - Y
        if self.g[l] == "softmax":
            return 0 - Y / a
        return rounded((1 - Y) / rounded(1 - a)) - rounded(Y / a)

    def compute_delta(self, l: int) -> Any:
        if l == self.L and self.p.loss == "cross_entropy":  # g′ cancels
            return self.round_step(self["a", l] - self.Y)
        a_gradient = self["a_gradient", l]
        if self.g[l] == "softmax":
            a = self["a", l]
            weighted_mean = self.multiply_matrices(a * a_gradient, np.ones((self.p.sizes[l - 1], 1)))
            return a * self.round_step(a_gradient - weighted_mean)
        return a_gradient * self.round_step(self.compute_derivative(l))

    def compute_Delta(self, l: int) -> Any:
        return self.multiply_matrices(self["delta", l + 1].T, self.prepend_bias(self["a", l]))

    def compute_D(self, l: int) -> Any:
        mean = self.round_step(self.compute_mean(self["Delta", l]))
        return mean + self.round_step(self.compute_strength() * self.select_penalized(l))

    def compute_theta(self, l: int) -> Any:
        return self.theta[l] - self.round_step(self["D", l] * self.lr)

    # Their parts.

    def evaluate_user_loss(self) -> Any:
        return evaluate_user_loss(self.p.loss, self["a", self.L], self.Y)

    def compute_derivative(self, l: int) -> Any:
        """g′(z⁽ˡ⁾)."""
        return differentiate_activation(self.g[l], self["z", l])

    def compute_mean(self, total: Any) -> Any:
        return total / self.p.m

    def compute_strength(self) -> Any:
        return self.p.lam / self.p.m

    def select_penalized(self, l: int) -> Any:
        """Θ⁽ˡ⁾ with zeros for its biases."""
        return self.theta[l] * (np.arange(self.p.sizes[l - 1] + 1) > 0)

    # The arithmetic.

    def prepend_bias(self, a: Any) -> Any:
        """[1; a] for each example, or [0; a] in a network without biases."""
        return np.column_stack([np.full(len(a), float(self.p.net.has_bias)), a])

    def multiply_matrices(self, left: Any, right: Any) -> Any:
        return left @ right

    def round_step(self, x: Any) -> Any:
        """Marks an intermediate result that a calculation by hand may round."""
        return x
