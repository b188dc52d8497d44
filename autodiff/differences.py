"""One derivative by finite differences, with the uncertainty of that measurement.

No single step ε suits every function. A long step has truncation error, or crosses a kink; a short one has
rounding error. So if the default step does not confirm a claimed derivative, a range of steps is tried.
"""

import math
import sys
from collections.abc import Callable, Iterable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

ROUNDING_ERROR = 2 * sys.float_info.epsilon  # the relative error of one operation, with a margin
TOLERANCE = 1e-7  # derivatives within this relative distance agree

_MARGIN = 5  # an uncertainty is itself an estimate, so a derivative is wrong only this many of them away
_DEFAULT_STEP = 1e-5  # times |x|, if that is above 1
_LONGER_STEPS = (1e4, 1e3, 1e2, 1e1)  # times the default step
_MIN_RESOLVED_DERIVATIVE = 1e-13  # a smaller one cannot change an intermediate result such as 1 + f(x)


class Estimate(NamedTuple):
    """A derivative, plus or minus `uncertainty`."""

    derivative: float
    uncertainty: float

    def is_consistent_with(self, derivative: float) -> bool:
        return abs(derivative - self.derivative) <= _MARGIN * self.uncertainty + TOLERANCE * abs(derivative)


class Measurement(NamedTuple):
    """The verdict of finite differences on a claimed derivative."""

    derivative: float
    uncertainty: float
    agrees: bool  # at a kink: whether the claim lies between the one-sided derivatives
    kink: tuple[float, float] | None = None  # the derivatives on the left and on the right
    is_marginal: bool = False  # the short steps cannot resolve the disagreement


class _Differences(NamedTuple):
    """The three differences at one ε. Any that leaves the function's domain is NaN."""

    eps: float
    left: float
    central: float
    right: float

    def is_confirmation_of(self, derivative: float) -> bool:
        is_smooth = abs(self.right - self.left) <= 1e-3 * abs(derivative)
        return is_smooth and Estimate(self.central, 0.0).is_consistent_with(derivative)


class UnivariateFunction:
    """A function of one number near x. `estimate_noise(x, f(x))` bounds the rounding error in f(x)."""

    def __init__(
        self, f: Callable[[float], float], x: float, estimate_noise: Callable[[float, float], float]
    ) -> None:
        self._x, self._estimate_noise = x, estimate_noise
        self._default_step = _DEFAULT_STEP * max(1.0, abs(x))
        self._f = cache(lambda x: _evaluate_or_nan(f, x))
        self._estimate_rounding_error = cache(self._compute_rounding_error)

    def validate_deterministic(self, repeat_count: int) -> None:
        """Refuse a function whose result changes between calls, since its differences measure nothing."""
        expected = self._f(x := self._x + self._default_step)
        for _ in range(repeat_count):
            if abs((actual := self._f.__wrapped__(x)) - expected) > 0:
                raise ValueError(
                    f"the function gave {expected!r} and then {actual!r} at the same point, so its "
                    "differences mean nothing: fix any random seed inside it, or turn dropout off"
                )

    def compute_central_difference(self, eps: float) -> float:
        """(f(x + ε) − f(x − ε)) / 2ε, exactly as the textbook has it."""
        return (self._f(self._x + eps) - self._f(self._x - eps)) / (2 * eps)

    def measure_derivative(self, claimed: float) -> Measurement:
        """Measure f′(x) and compare it with `claimed`."""
        longer_steps = [self._default_step * factor for factor in _LONGER_STEPS]
        samples = [self._compute_differences(self._default_step)]
        # A zero needs the longest step too, since rounding can hide the change at a short one.
        if samples[0].is_confirmation_of(claimed) and (
            claimed or self._compute_differences(longer_steps[0]).is_confirmation_of(0.0)
        ):
            return Measurement(samples[0].central, 0.0, True)

        while self._can_shorten_step(samples[-1], claimed):
            samples.append(sample := self._compute_differences(samples[-1].eps / 10))
            # A step with a large rounding error can match a wrong claim by chance.
            is_precise = self._estimate_rounding_error(sample.eps) < 10 * TOLERANCE * abs(claimed)
            if is_precise and sample.is_confirmation_of(claimed):
                return Measurement(sample.central, 0.0, True)
        return self._judge_claim([*map(self._compute_differences, longer_steps), *samples][::-1], claimed)

    def _judge_claim(self, samples: list[_Differences], claimed: float) -> Measurement:
        """The verdict from the differences at every step, shortest first."""
        local_samples = self._select_local_samples(samples)
        left, central, right = (self._list_estimates(local_samples, k) for k in ("left", "central", "right"))
        below, above = (_select_converged(_extrapolate_richardson(side)) for side in (left, right))
        derivative, uncertainty = _select_converged(
            central if len(central) > 1 else max(left, right, key=len)
        )
        measured = Estimate(0.0 if abs(derivative) <= uncertainty else derivative, uncertainty)

        # Adjacent floats can be too far apart to resolve a function, as they are for sin at 1e20.
        variation = max((abs(s.right) * s.eps for s in samples if math.isfinite(s.right)), default=0)
        if 0 < variation < 1e4 * abs(claimed) * math.ulp(self._x):
            return Measurement(measured.derivative, math.inf, True)

        if abs(above.derivative - below.derivative) > below.uncertainty + above.uncertainty:
            sides = _get_one_sided_limit(below), _get_one_sided_limit(above)
            is_on_a_side = below.is_consistent_with(claimed) or above.is_consistent_with(claimed)
            agrees = min(sides) <= claimed <= max(sides) or is_on_a_side
            return Measurement(self.compute_central_difference(self._default_step), math.inf, agrees, sides)
        if measured.is_consistent_with(claimed):
            return Measurement(*measured, True)
        if agreement := self._judge_with_observed_noise(samples, claimed):
            return agreement
        resolution = 2 * _MARGIN * self._estimate_rounding_error(self._default_step)
        is_extremum = not claimed and min(samples[0][1:]) < 0 < max(samples[0][1:])
        is_marginal = is_extremum or abs(claimed - measured.derivative) < resolution
        return Measurement(*measured, False, is_marginal=is_marginal)

    def _judge_with_observed_noise(self, samples: list[_Differences], claimed: float) -> Measurement | None:
        """Agreement that the short steps hide if f rounds more than its graph shows, as 1 + erf(x) does."""
        samples = [sample for sample in samples if math.isfinite(sample.central)]
        noise, estimates = 0.0, []
        for short, sample, long in zip(samples, samples[1:], samples[2:]):
            noise = max(noise, abs(short.central - sample.central) * short.eps)
            error = self._estimate_rounding_error(sample.eps) + noise / sample.eps
            estimates.append(Estimate(sample.central, error + abs(sample.central - long.central)))
        best = _select_most_certain(e for e in estimates if abs(e.derivative - claimed) < abs(claimed) / 2)
        if best.uncertainty < abs(claimed) and best.is_consistent_with(claimed):
            return Measurement(*best, True)
        ratios = [abs(sample.central / claimed) for sample in samples if claimed]
        is_unresolved = ratios and ratios[0] < 0.1 and (ratios[0] == 0 or max(ratios) > 0.5)
        if is_unresolved and abs(claimed) < _MIN_RESOLVED_DERIVATIVE:
            return Measurement(0.0, abs(claimed), True)
        return None

    def _select_local_samples(self, samples: list[_Differences]) -> list[_Differences]:
        """The steps that resolve f near x. While they do, right − left grows with the step."""
        for count, (short, long) in enumerate(pairwise(samples), 1):
            limit = 2 * abs(long.right - long.left) + 100 * self._estimate_rounding_error(short.eps)
            if abs(short.right - short.left) > limit:
                return samples[: max(count, 3)]
        return samples

    def _list_estimates(self, samples: list[_Differences], side: str) -> list[Estimate]:
        # For a smooth f, right − left is proportional to ε. Any excess is a kink within the step.
        gaps = [sample.right - sample.left for sample in samples]
        excesses = [
            abs(short - long / 10) / 2 if side == "central" else 0.0 for short, long in pairwise(gaps)
        ]
        return [
            Estimate(derivative, max(self._estimate_rounding_error(sample.eps), excess))  # max skips a NaN
            for sample, excess in zip(samples, [*excesses, 0.0])
            if math.isfinite(derivative := getattr(sample, side))
        ]

    def _compute_differences(self, eps: float) -> _Differences:
        f, x = self._f, self._x
        low, high = x - eps, x + eps  # rounded, so the divisions below use the actual steps
        return _Differences(
            eps, (f(x) - f(low)) / (x - low), (f(high) - f(low)) / (high - low), (f(high) - f(x)) / (high - x)
        )

    def _compute_rounding_error(self, eps: float) -> float:
        """How far rounding alone can move a difference at this ε."""
        points = [(x, y) for x in (self._x - eps, self._x, self._x + eps) if math.isfinite(y := self._f(x))]
        noises = (self._estimate_noise(x, y) + ROUNDING_ERROR * abs(y) for x, y in points)
        return 2 * max([sys.float_info.min, *filter(math.isfinite, noises)]) / eps

    def _can_shorten_step(self, sample: _Differences, claimed: float) -> bool:
        if sample.eps < (100 * math.ulp(self._x) if self._x else 1e-40):
            return False
        magnitude = max(abs(derivative) for derivative in (claimed, *sample[1:]) if math.isfinite(derivative))
        return (
            not math.isfinite(sample.central) or self._estimate_rounding_error(sample.eps) < 0.01 * magnitude
        )


def _evaluate_or_nan(f: Callable[[float], float], x: float) -> float:
    try:
        return y if math.isfinite(y := f(x)) else math.nan
    except ValueError, ArithmeticError:
        return math.nan


def _select_most_certain(estimates: Iterable[Estimate]) -> Estimate:
    return min(estimates, key=lambda estimate: estimate.uncertainty, default=Estimate(math.nan, math.nan))


def _add_truncation_error(estimates: list[Estimate]) -> list[Estimate]:
    """Add to each uncertainty the change of the derivative at the next step in the list."""
    return [
        Estimate(a.derivative, a.uncertainty + abs(a.derivative - b.derivative))
        for a, b in pairwise(estimates)
    ]


def _extrapolate_richardson(estimates: list[Estimate]) -> list[Estimate]:
    """Remove the curvature term of one-sided differences, which is ten times as large at the next step."""
    return [
        Estimate(a.derivative + (a.derivative - b.derivative) / 9, 2 * a.uncertainty)
        for a, b in pairwise(estimates)
    ]


def _select_converged(estimates: list[Estimate]) -> Estimate:
    """The most certain estimate among the shortest steps, for as long as their intervals intersect."""
    low, high, count = -math.inf, math.inf, 0
    for derivative, uncertainty in estimates:
        low, high = max(low, derivative - uncertainty), min(high, derivative + uncertainty)
        if low > high:
            break
        count += 1
    return _select_most_certain(_add_truncation_error(estimates)[:count])


def _get_one_sided_limit(side: Estimate) -> float:
    """One side's derivative at a kink. Across a jump it grows without bound as the step shrinks."""
    if abs(side.derivative) <= side.uncertainty:
        return 0.0
    is_unbounded = side.uncertainty > abs(side.derivative) / 2
    return math.copysign(math.inf, side.derivative) if is_unbounded else side.derivative
