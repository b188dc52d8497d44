"""The reference backpropagation with known mistakes in it. A checker names only what this reproduces."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from nn._internal.validation import Array
from nn.backpropagation import Pass
from nn.checking.textbook import ReferenceBackprop, differentiate_activation


class MistakeVariant(NamedTuple):
    """One way of making a mistake. `scope` is a description, or the number of the only layer that has it."""

    id: str
    scope: str | int = ""


def _list_variants(**scopes: Sequence[str | int]) -> list[MistakeVariant]:
    return [MistakeVariant(id, scope) for id in scopes for scope in scopes[id]]


GRADIENT_VARIANTS = _list_variants(
    transposed_theta=["", "between hidden layers", "square without biases", "square with biases", 2, 3],
    missing_slope=["hidden", "output", "", 2, 3],
    slope_of_activation=["hidden", "output", "", 2, 3],
    extra_output_slope=[""],
    wrong_bias_entry=["", "after g′([1; z])", "after a(1 − a)"],
    flipped_sign=["", "whole"],
    missing_mean=[""],
    regularised_bias=["", 1, 2],
    missing_regularisation=["", 1, 2],
    lambda_not_over_m=[""],
)
_COST_IDS = "flipped_sign", "missing_mean", "regularised_bias", "missing_regularisation", "lambda_not_over_m"
COST_VARIANTS = [MistakeVariant(id, "J") for id in _COST_IDS]
HOMEWORK_VARIANTS = _list_variants(
    updated_weights=[""],
    single_path=["first", "last", "same index", "second"],
    missing_bias=["", "hidden", "output"],
    transposed_gradient=["", "and applied"],
    extra_mean=[""],
    base_10_log=["J"],
    missing_half=["J"],
)


def generate_mistake_combinations(
    variants: Sequence[MistakeVariant], size: int
) -> Iterator[tuple[MistakeVariant, ...]]:
    """Every set of `size` variants of different mistakes."""
    return (subset for subset in combinations(variants, size) if len({id for id, _ in subset}) == size)


class MistakeReplay(ReferenceBackprop):
    """`p` with these mistakes. A quantity raises ValueError if they make shapes that do not fit."""

    def __init__(self, p: Pass, variants: Sequence[MistakeVariant], lr: float | None = None) -> None:
        super().__init__(p, lr)
        self._variants = variants

    def compute_cost(self) -> float:
        return float(self["J", 0][0])

    def _get_scope(self, id: str) -> str | int | None:
        """How the mistake is made in the quantity being computed, or None if it is not."""
        is_in_cost = self.current_quantity in ("losses", "penalty", "J")
        return next((v.scope for v in self._variants if v.id == id and (v.scope == "J") == is_in_cost), None)

    def _has_mistake(self, id: str, l: int = 0) -> bool:
        scope = self._get_scope(id)
        if not isinstance(scope, str):
            return scope == l
        rows, columns = self.theta[l].shape if l in self.theta else (0, 0)
        conditions = {
            "hidden": l < self.L,
            "output": l == self.L,
            "between hidden layers": l < self.L - 1,
            "square without biases": rows == columns - 1,
            "square with biases": l in self.theta and self._is_square_with_biases(self.theta[l]),
        }
        return conditions.get(scope, True)

    def compute_z(self, l: int) -> Any:
        return super().compute_z(l) - (self.theta[l - 1][:, 0] if self._has_mistake("missing_bias", l) else 0)

    def compute_losses(self, l: int) -> Any:
        factors = {
            "flipped_sign": -1,
            "base_10_log": 1 / math.log(10) if self.p.loss == "cross_entropy" else 1,
            "missing_half": 2 if self.p.loss == "squared_error" else 1,
        }
        return super().compute_losses(l) * math.prod(factors[id] for id in factors if self._has_mistake(id))

    def compute_delta(self, l: int) -> Any:
        delta = super().compute_delta(l)
        if delta.shape != (self.p.m, self.p.sizes[l - 1]):
            raise ValueError(f"delta[{l}] has shape {delta.shape}")
        if l < self.L:
            return delta
        if self._has_mistake("extra_output_slope") and not self._has_output_derivative():
            delta = delta * self._compute_extra_derivative(l)
        delta = delta / self.p.m if self._has_mistake("extra_mean") else delta
        return -delta if self._get_scope("flipped_sign") == "" else delta

    def compute_Delta(self, l: int) -> Any:
        Delta = super().compute_Delta(l)
        return self._transpose_square(Delta) if self._has_mistake("transposed_gradient") else Delta

    def compute_D(self, l: int) -> Any:
        D = super().compute_D(l)
        if self._has_mistake("transposed_gradient"):  # Δ is transposed already, and the λ term follows it
            penalized = self.select_penalized(l)
            D = D + self.compute_strength() * (self._transpose_square(penalized) - penalized)
        return -D if self._get_scope("flipped_sign") == "whole" else D

    def compute_theta(self, l: int) -> Any:
        if self.lr is None:
            raise ValueError("the update needs lr")
        if self._get_scope("transposed_gradient") == "":
            return self.theta[l] - self.lr * self._transpose_square(self["D", l])
        return super().compute_theta(l)

    def compute_a_gradient(self, l: int) -> Any:
        if l == self.L:
            return super().compute_a_gradient(l)
        theta = self["theta", l] if self._has_mistake("updated_weights") else self.theta[l]
        delta = self["delta", l + 1]
        columns = slice(-1) if self._has_mistake("wrong_bias_entry") else slice(1, None)
        if self._has_mistake("transposed_theta", l):
            if self._is_square_with_biases(theta):
                return (delta @ theta.T)[:, columns]
            return delta @ theta[:, columns].T
        weights = theta[:, columns]
        if term := self._get_scope("single_path"):
            last, units = len(weights) - 1, np.arange(weights.shape[1])
            rows: Any = {"first": 0, "second": 1, "last": last, "same index": units}[str(term)]
            weights = weights * (np.arange(len(weights))[:, None] == np.minimum(rows, last))
        return delta @ weights

    def compute_derivative(self, l: int) -> Any:
        if l == self.L and not self._has_output_derivative():
            return super().compute_derivative(l)
        if self._has_mistake("missing_slope", l):
            derivative = np.ones_like(self["z", l])
        else:
            argument = self["a" if self._has_mistake("slope_of_activation", l) else "z", l]
            derivative = differentiate_activation(self.g[l], argument)
        if l < self.L and (scope := self._get_scope("wrong_bias_entry")):
            # The entry was dropped after the multiplication, so the derivatives are shifted by one too.
            at_bias = differentiate_activation(self.g[l], np.ones(1))[0] if scope == "after g′([1; z])" else 0
            return np.insert(derivative[:, :-1], 0, at_bias, axis=1)
        return derivative

    def _has_output_derivative(self) -> bool:
        return self.p.loss != "cross_entropy" and self.g[self.L] not in ("linear", "softmax")

    def _compute_extra_derivative(self, l: int) -> Any:
        """The g′ that is wrongly applied to an output: a(1 − a) for softmax, a hidden layer's for linear."""
        if self.g[l] == "softmax":
            return self["a", l] * (1 - self["a", l])
        g = self.g[l] if self.g[l] != "linear" else self.g[2] if l > 2 else "sigmoid"
        return differentiate_activation(g, self["z", l])

    def compute_mean(self, total: Any) -> Any:
        return total if self._has_mistake("missing_mean") else super().compute_mean(total)

    def compute_strength(self) -> Any:
        return self.p.lam if self._has_mistake("lambda_not_over_m") else super().compute_strength()

    def select_penalized(self, l: int) -> Any:
        if self._has_mistake("missing_regularisation", l):
            return np.zeros_like(self.theta[l])
        return self.theta[l] if self._has_mistake("regularised_bias", l) else super().select_penalized(l)

    def _is_square_with_biases(self, matrix: Array) -> bool:
        return bool(self.p.net.has_bias and len(matrix) == matrix.shape[1])

    def _transpose_square(self, matrix: Array) -> Array:
        """The matrix transposed, with or without its bias column, if that keeps its shape."""
        if matrix.shape[1] == len(matrix) + 1:
            return np.column_stack([matrix[:, 0], matrix[:, 1:].T])
        return matrix.T if self._is_square_with_biases(matrix) else matrix
