"""The reference backpropagation on intervals, which bound what rounding by hand can make of each number.

After each step an interval grows to include its rounded ends, since a student may or may not round there.
Rounding never changes a sign, so neither does this.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from nn._internal.validation import Array
from nn.backpropagation import Pass
from nn.checking import textbook
from nn.checking.homework.precision import Precision
from nn.checking.textbook import Key

_MAX_ROUNDED_TERMS = 30  # nobody rounds each term of a longer sum
_MAX_UNITS, _MAX_PRODUCTS = 2_000, 500_000  # over all examples; above these, only the totals are rounded


@dataclass(frozen=True)
class Interval:
    """Arrays of lower and upper bounds, with interval arithmetic. The other operand may be a plain array."""

    low: Array
    high: Array

    __array_ufunc__ = None  # so that array * interval comes here

    def __iter__(self) -> Iterator[Array]:
        return iter((self.low, self.high))

    def __getitem__(self, index: Any) -> Interval:
        return Interval(self.low[index], self.high[index])

    @property
    def T(self) -> Interval:
        return Interval(self.low.T, self.high.T)

    def reshape(self, *shape: int) -> Interval:
        return Interval(self.low.reshape(shape), self.high.reshape(shape))

    def __add__(self, other: Any) -> Interval:
        low, high = _convert_to_interval(other)
        return Interval(self.low + low, self.high + high)

    def __sub__(self, other: Any) -> Interval:
        low, high = _convert_to_interval(other)
        return Interval(self.low - high, self.high - low)

    def __rsub__(self, other: Any) -> Interval:
        return _convert_to_interval(other) - self

    def __mul__(self, other: Any) -> Interval:
        return compute_hull(*(x * y for x in self for y in _convert_to_interval(other)))

    def __truediv__(self, other: Any) -> Interval:
        quotients = (x / y for x in self for y in _convert_to_interval(other))
        return compute_hull(*(np.where(np.isfinite(end), end, np.nan) for end in quotients))

    def __rtruediv__(self, other: Any) -> Interval:
        return _convert_to_interval(other) / self

    __radd__, __rmul__ = __add__, __mul__

    def overlaps(self, other: Interval) -> Any:
        """The mask of the elements at which the two have a number in common."""
        return (self.low <= other.high) & (other.low <= self.high)

    def apply_function(self, f: Callable[[Array], Array]) -> Interval:
        """The image under a function that is monotonic between each end and the midpoint."""
        return compute_hull(f(self.low), f((self.low + self.high) / 2), f(self.high))


def compute_hull(*arrays: Any) -> Interval:
    """The narrowest interval that holds all the arrays. A NaN is ignored."""
    return Interval(reduce(np.fmin, arrays), reduce(np.fmax, arrays))


def _convert_to_interval(x: Any) -> Interval:
    return x if isinstance(x, Interval) else Interval(array := np.asarray(x, dtype=float), array)


def round_interval(x: Interval, precision: Precision) -> Interval:
    """The hull of the interval and its rounded ends, with ties going both ways."""
    if precision.is_truncating:
        ends = (np.trunc(end / unit * (1 + 1e-12)) * unit for end in x for unit in precision.list_units(end))
        return compute_hull(*x, *ends)
    lows = (np.ceil(x.low / unit - 0.500001) * unit for unit in precision.list_units(x.low))
    highs = (np.floor(x.high / unit + 0.500001) * unit for unit in precision.list_units(x.high))
    return compute_hull(*x, *lows, *highs)


class IntervalBackprop(textbook.ReferenceBackprop):
    """A pass on intervals. `get_precision(quantity)` says how the steps of each quantity are rounded."""

    def __init__(
        self,
        p: Pass,
        lr: float | None,
        expected: Mapping[Key, Array],
        get_precision: Callable[[str], Precision],
    ) -> None:
        super().__init__(p, lr)
        self._get_precision, self._expected = get_precision, expected
        self._is_large = p.m * sum(p.sizes[1:]) > _MAX_UNITS or p.m * len(p.grad) > _MAX_PRODUCTS
        self.theta = {l: self._round_given(theta) for l, theta in p.theta.items()}
        if not self._is_large:
            self.X, self.Y = self._round_given(p.X), self._round_given(p.Y)

    @property
    def precision(self) -> Precision:
        return self._get_precision(self.current_quantity)

    def record(self, key: Key, interval: Interval) -> Interval:
        """The interval that later steps use for this quantity. A subclass may narrow it."""
        return self.round_step(interval)

    def compute_in_order(self, keys: Collection[Key]) -> dict[Key, Any]:
        if self._is_large:  # its layers do not depend on each other, so only those asked for are rounded
            return {key: self[key] for key in keys}
        return super().compute_in_order(keys)

    def compute_quantity(self, quantity: str, l: int) -> Any:
        if self._is_large and quantity not in ("penalty", "J", "D", "theta"):
            return self.record((quantity, l), _convert_to_interval(self._expected[quantity, l]))
        return self.record((quantity, l), super().compute_quantity(quantity, l))

    def _round_given(self, values: Array) -> Interval:
        """Weights or data, which may have been copied rounded, in either sense of "four digits"."""
        exact = _convert_to_interval(values)
        if values.shape[-1] > _MAX_ROUNDED_TERMS:
            return exact
        as_digits = Precision(None, self.precision.decimals, self.precision.is_truncating)
        return compute_hull(*self.round_step(exact), *round_interval(exact, as_digits))

    # The arithmetic.

    def round_step(self, x: Any) -> Interval:
        return round_interval(_convert_to_interval(x), self.precision)

    def _widen_interval(self, x: Interval) -> Interval:
        """The interval after one more rounding, for a step whose operations can be done in several orders."""
        fraction = 1.0 if self.precision.is_truncating else 0.5
        below, above = (fraction * compute_hull(*self.precision.list_units(end)).high for end in x)
        low, high = x.low - below, x.high + above
        return Interval(np.where(x.low >= 0, low.clip(0), low), np.where(x.high <= 0, high.clip(max=0), high))

    def _sum_terms(self, terms: Interval) -> Interval:
        """The sum along the last axis, with each term and each subtotal rounded."""
        count = terms.low.shape[-1]
        if count > _MAX_ROUNDED_TERMS:
            return self.round_step(Interval(terms.low.sum(-1), terms.high.sum(-1)))
        terms, totals = self.round_step(terms), list[Array]()
        for order in (range(count), [*range(1, count), 0]):  # a bias is added first or last
            total = terms[..., order[0]]
            for k in order[1:]:
                total = self.round_step(total + terms[..., k])
            totals.extend(total)
        return compute_hull(*totals)

    def multiply_matrices(self, left: Any, right: Any) -> Interval:
        return self._sum_terms(left[:, None] * right.T[None])

    def prepend_bias(self, a: Any) -> Interval:
        return Interval(*map(super().prepend_bias, a))

    def compute_mean(self, total: Any) -> Any:
        return total * self.round_step(1 / self.p.m)

    def compute_strength(self) -> Interval:
        return compute_hull(*self.round_step(super().compute_strength()), *self.compute_mean(self.p.lam))

    # The functions, which a student evaluates in several rounded steps.

    def compute_a(self, l: int) -> Any:
        if l == 1:
            return self.X
        g, z = self.g[l], self["z", l]
        if g == "softmax":
            ends: list[Array] = []
            for shift in (0.0, z.high.max(axis=1, keepdims=True)):  # with or without subtracting the maximum
                exponentials = self.round_step((z - shift).apply_function(np.exp))
                ends.extend(exponentials / self._sum_terms(exponentials)[:, None])
            return compute_hull(*ends)
        a = z.apply_function(lambda end: textbook.evaluate_activation(g, end))
        if g == "sigmoid":  # 1/(1 + e⁻ᶻ), a step at a time
            denominator = self.round_step(1 + self.round_step(z.apply_function(lambda end: np.exp(-end))))
            return compute_hull(*a, *(1 / denominator))
        return a

    def compute_derivative(self, l: int) -> Any:
        g, a = self.g[l], self["a", l]
        if g not in ("sigmoid", "tanh"):
            return self["z", l].apply_function(lambda end: textbook.differentiate_activation(g, end))
        argmax = np.clip(0.5 if g == "sigmoid" else 0.0, a.low, a.high)
        derivatives = [
            x * self.round_step(1 - x) if g == "sigmoid" else 1 - self.round_step(x * x) for x in (*a, argmax)
        ]
        return compute_hull(*(end for derivative in derivatives for end in derivative))

    def compute_delta(self, l: int) -> Any:
        is_difference = l == self.L and self.p.loss == "cross_entropy"
        has_three_factors = self.g[l] in ("sigmoid", "softmax") and not is_difference
        return (
            self._widen_interval(super().compute_delta(l)) if has_three_factors else super().compute_delta(l)
        )

    def compute_losses(self, _: int) -> Any:
        a, Y, rounded = self["a", self.L], self.Y, self.round_step
        if callable(self.p.loss):
            return self.evaluate_user_loss()[:, 0]
        if self.p.loss == "squared_error":
            squares = rounded(rounded(a - Y) * rounded(a - Y))
            return compute_hull(*(self._sum_terms(squares) * 0.5), *self._sum_terms(squares * 0.5))

        def compute_log(x: Interval, exact: Array) -> Interval:  # a student whose a is 0 keeps more digits
            return rounded(x.apply_function(lambda end: np.log(np.where(end > 0, end, exact))))

        outputs = self._expected["a", self.L]
        terms = rounded(Y * compute_log(a, outputs))
        if self.g[self.L] == "sigmoid":
            terms = terms + rounded(rounded(1 - Y) * compute_log(rounded(1 - a), 1 - outputs))
        return 0 - self._sum_terms(terms)

    def evaluate_user_loss(self) -> Interval:
        """The result at the outputs' midpoints, plus the effect of each output's interval."""
        a, loss, Y = self["a", self.L], self.p.loss, self.p.Y
        midpoint = (a.low + a.high) / 2
        at_midpoint = textbook.evaluate_user_loss(loss, midpoint, Y)
        total = _convert_to_interval(at_midpoint)
        for mask in np.eye(midpoint.shape[1], dtype=bool):
            at_ends = (textbook.evaluate_user_loss(loss, np.where(mask, end, midpoint), Y) for end in a)
            total = total + compute_hull(0.0, *(result - at_midpoint for result in at_ends))
        return self._widen_interval(total)
