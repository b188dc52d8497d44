"""Which entries of a submission are right, under the interpretation that its numbers support best."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nn._internal.validation import Array
from nn.checking.homework.intervals import Interval, IntervalBackprop, compute_hull
from nn.checking.homework.precision import Precision, infer_precision
from nn.checking.homework.submission import Entry, Submission
from nn.checking.textbook import Key

_HALF_UNIT = 0.55  # a little over half, for a number that was rounded twice
_EPSILON = 1e-6  # of a unit, for the floating-point error in a bound that falls on a written digit
_MIN_PLACEHOLDER_COUNT = 3  # a value that is written for this many different numbers was not computed
_BACKWARD_QUANTITIES = ("a_gradient", "delta", "Delta", "D")


@dataclass(frozen=True)
class Marking:
    """One interpretation of a submission, and the verdicts under it.

    Arrays have an element for each entry, in the pass's own sign and scale.
    """

    submission: Submission
    precision: Precision
    is_precision_required: bool = False  # the instructor chose it, so the entries' own digits do not count
    allows_shorter_entries: bool = False  # a nonzero entry is held to its own digits only
    has_fixed_biases: bool = False
    scaled_quantities: tuple[str, ...] = ()  # these are written times `factor`
    factor: float = 1.0  # −1 for the convention δ = y − a, and 1/m for δ = ∂J/∂z

    @cached_property
    def factors(self) -> Array:
        return np.where([e.key[0] in self.scaled_quantities for e in self.submission.entries], self.factor, 1)

    @cached_property
    def values(self) -> Array:
        return np.array([entry.value for entry in self.submission.entries], np.float64) / self.factors

    def is_fixed_bias(self, entry: Entry) -> bool:
        return self.has_fixed_biases and entry.key[0] == "theta" and entry.index[1] == 0

    @cached_property
    def expected(self) -> Array:
        return np.array([e.value if self.is_fixed_bias(e) else e.expected for e in self.submission.entries])

    @cached_property
    def units(self) -> Array:
        """The value of the last digit to which each entry is held."""
        entries = self.submission.entries
        magnitudes = np.array([entry.value if entry.digits else entry.expected for entry in entries])
        units = compute_hull(0 * magnitudes, *self.precision.list_units(magnitudes, min_count=0)).high
        units = units if self.is_precision_required else np.array(list(map(self._get_unit, entries, units)))
        return units / abs(self.factors)

    def _get_unit(self, entry: Entry, common_unit: float) -> float:
        unit = 10.0**-entry.decimals
        if not entry.is_text and entry.is_unchanged_weight:  # the float 0.6 may stand for 0.6000
            return min(unit, common_unit, 0.01)
        shows_precision = entry.digits > 1 or (entry.is_text and entry.digits and entry.decimals > 0)
        return unit if self.allows_shorter_entries and shows_precision else min(unit, common_unit)

    def get_written_bounds(self, is_truncating: bool) -> Interval:
        """The numbers that are written as each entry. Those cut off to 0.202 are in [0.202, 0.203)."""
        x, inner, outer = self.values, _EPSILON * self.units, (1 - _EPSILON) * self.units
        if is_truncating:
            return Interval(x - np.where(x <= 0, outer, inner), x + np.where(x >= 0, outer, inner))
        return Interval(x - _HALF_UNIT * self.units, x + _HALF_UNIT * self.units)

    @cached_property
    def written_bounds(self) -> Interval:
        return self.get_written_bounds(self.precision.is_truncating)

    @cached_property
    def rounding_bounds(self) -> Interval:
        """The results of a right calculation with rounded steps."""
        return _EntryBounds(self, carries_errors=False).bounds

    @cached_property
    def correct_flags(self) -> Any:
        # One number may be rounded and the next cut off, so either is accepted for the exact result.
        exact = Interval(self.expected, self.expected)
        is_rounded, is_truncated = (self.get_written_bounds(flag).overlaps(exact) for flag in (False, True))
        return is_rounded | is_truncated | self.written_bounds.overlaps(self.rounding_bounds)

    @cached_property
    def error_count(self) -> int:
        return int(np.sum(~self.correct_flags))

    @cached_property
    def carried_flags(self) -> Any:
        """Whether each entry is wrong, but was computed rightly from the wrong entries before it."""
        is_wrong = ~self.correct_flags & ~np.isnan(self.values)
        is_later = is_wrong & (np.cumsum(is_wrong) > 1)  # the first error has none to follow from
        if not is_later.any():
            return is_later
        follows = self.written_bounds.overlaps(_EntryBounds(self, carries_errors=True).bounds)
        return is_later & follows & self._list_computed_flags()

    def _list_computed_flags(self) -> list[bool]:
        """Whether each entry shows that its step was done.

        A zero follows from a zero by any formula, an old weight from a zero gradient, and a placeholder
        such as 1.000 often from itself.
        """
        entries, replaced_numbers = self.submission.entries, defaultdict(set)
        for k in np.flatnonzero(~self.correct_flags):
            replaced_numbers[entries[k].value].add(f"{entries[k].expected:.9g}")
        placeholders = {
            x for x, numbers in replaced_numbers.items() if len(numbers) >= _MIN_PLACEHOLDER_COUNT
        }
        return [not (e.value == 0 or e.is_unchanged_weight or e.value in placeholders) for e in entries]

    def get_precision(self, quantity: str) -> Precision:
        """How the steps of a quantity are rounded. A δ that holds 1/m is rounded more coarsely."""
        scale = abs(self.factor) if quantity in _BACKWARD_QUANTITIES else 1
        return self.precision if scale == 1 else replace(self.precision, scale=scale)


class _EntryBounds(IntervalBackprop):
    """The pass on intervals, narrowed at each right entry, or with `carries_errors` replaced at each entry.

    `bounds` holds each entry's interval from before that.
    """

    def __init__(self, marking: Marking, carries_errors: bool) -> None:
        submission = marking.submission
        super().__init__(submission.p, submission.lr, submission.expected, marking.get_precision)
        self._marking, self._carries_errors = marking, carries_errors
        self.bounds = Interval(*np.full((2, len(submission.entries)), np.nan))
        self._entries = defaultdict(list)
        for k in np.flatnonzero(~np.isnan(marking.values)):
            self._entries[submission.entries[k].key].append((k, submission.entries[k].index))
        self.compute_in_order(list(self._entries))

    def record(self, key: Key, interval: Interval) -> Interval:
        marking, exact = self._marking, self._expected.get(key)
        if exact is None:
            return self.round_step(interval)
        ends = [np.where(np.isfinite(end), end, exact) for end in interval]
        interval = compute_hull(*ends) if self._carries_errors else compute_hull(*ends, exact)
        low, high = self.round_step(interval)
        for k, index in self._entries[key]:
            value, computed, written = marking.values[k], interval[index], marking.written_bounds[k]
            self.bounds.low[k], self.bounds.high[k] = computed
            if self._carries_errors:
                low[index], high[index] = written
            elif written.overlaps(computed):  # later steps use the entry, or more of its digits
                low[index] = min(value, max(computed.low, written.low), exact[index])
                high[index] = max(value, min(computed.high, written.high), exact[index])
            elif abs(value - exact[index]) < marking.units[k]:
                low[index], high[index] = min(low[index], value), max(high[index], value)
        return Interval(low, high)


def mark_submission(submission: Submission, required_precision: Precision | None) -> Marking:
    """The marking with the fewest errors, among the precisions and conventions that may have been used."""
    if required_precision:
        return _select_marking(Marking(submission, required_precision, is_precision_required=True))
    precision = infer_precision(submission.entries)
    if precision.is_too_coarse:  # floats lose trailing zeros, so they may be more precise than they look
        digits = None if precision.digits == 1 else precision.digits
        finer = _select_marking(Marking(submission, Precision(max(precision.decimals or 0, 2), digits)))
        if not finer.error_count:
            return finer
    return _select_marking(Marking(submission, precision))


def _select_marking(best: Marking) -> Marking:
    for candidate in (x for rounding in generate_roundings(best) for x in _generate_conventions(rounding)):
        best = min(best, candidate, key=_rank_marking)
        if not best.error_count:
            break
    return best


def _rank_marking(marking: Marking) -> tuple[int, int]:
    """Lowest for the fewest errors that are not carried, and then for the latest first error.

    A count of all errors would prefer a false marking under which one carried number is right by chance.
    """
    return marking.error_count - marking.carried_flags.sum(), -[*marking.correct_flags, False].index(False)


def generate_roundings(marking: Marking) -> Iterator[Marking]:
    """The marking under each way of shortening numbers, the strictest first."""
    strict, shorter = (replace(marking, allows_shorter_entries=flag) for flag in (False, True))
    for candidate in [strict] if np.array_equal(shorter.units, strict.units) else [strict, shorter]:
        for is_truncating in False, True:
            rounding = replace(candidate, precision=replace(marking.precision, is_truncating=is_truncating))
            yield marking if rounding == marking else rounding  # which has its results cached


def _generate_conventions(marking: Marking) -> Iterator[Marking]:
    """The marking, and then its conventions. Only a right D or update tells one of those from a mistake."""
    yield marking
    entries, m = marking.submission.entries, marking.submission.p.m
    new_weights = [entry for entry in entries if entry.key[0] == "theta"]
    unchanged_biases = {entry.is_unchanged_weight for entry in new_weights if entry.index[1] == 0}
    if unchanged_biases == {True} and not all(entry.is_unchanged_weight for entry in new_weights):
        fixed = replace(marking, has_fixed_biases=True)
        if fixed.error_count < marking.error_count:
            yield (marking := fixed)
    is_result = [e.key[0] in ("D", "theta") and e.digits > 0 and not e.is_unchanged_weight for e in entries]
    for factor, count in [(-1, 2), (-1, 3), (-1, 4), (1 / m, 2), (1 / m, 3)]:
        scaled = replace(marking, scaled_quantities=_BACKWARD_QUANTITIES[:count], factor=factor)
        is_scaled = scaled.factors != 1
        is_closer = abs(scaled.values - scaled.expected) < abs(marking.values - marking.expected)
        if _is_majority(is_closer[is_scaled]) and _is_majority(scaled.correct_flags[~is_scaled & is_result]):
            yield scaled


def _is_majority(flags: Any) -> bool:
    return bool(2 * flags.sum() > len(flags))
