"""Deciding whether the code, as it is installed now, passes the check with an unchanged loss."""

import math
from functools import cached_property

import numpy as np

from nn.checking.code.oracle.comparison import TOLERANCE, fit_factor, is_shape_compatible
from nn.checking.code.oracle.gradient_check import GradientCheck
from nn.checking.code.oracle.parameters import Arrays
from nn.checking.code.oracle.reference import DirectionalDerivative, ReferenceGradient

_MAX_QUICK_TOLERANCE = 0.01
_FRESH_SEED = 1000


class Verifier:
    """Tests edits against the references of `judgement`, and then against fresh ones."""

    def __init__(self, judgement: GradientCheck) -> None:
        self.judgement, self.model = judgement, judgement.model
        self.wrong_names = {name for name, result in judgement.results.items() if result.status == "wrong"}
        errors = [judgement.results[name].relative_error for name in self.wrong_names]
        self._tolerance = min([_MAX_QUICK_TOLERANCE, *(max(x / 10, TOLERANCE) for x in errors if x > 0)])
        for reference in judgement.references:  # a bug in a branch may show at only one of the points
            self._reference, self.loss = reference, reference.loss
            self.point, self._derivatives = reference.point, reference.derivatives
            self._expected = {
                name: np.array([_estimate_derivative(x) for x in derivatives]).T
                for name, derivatives in self._derivatives.items()
            }
            if not self.wrong_names <= self.list_agreeing_names(self.model.compute_gradient(self.point)):
                break

    def list_agreeing_names(self, gradient: Arrays) -> set[str]:
        """The arrays of `gradient`, taken at `point`, that roughly agree. This calls no user code."""
        claims = {
            array.name: np.array([np.vdot(values, x.direction) for x in self._derivatives[array.name]])
            for array in self.model.parameters
            if (values := gradient.get(array.name)) is not None and is_shape_compatible(array, values)
        }
        factors = [1.0]
        if self.judgement.up_to_factor and claims:
            expected = np.concatenate([self._expected[name][0] for name in claims])
            factors = [self.judgement.factor, fit_factor(np.concatenate(list(claims.values())), expected)[0]]
        name_sets = [
            {name for name, claim in claims.items() if self._is_close(name, claim / factor)}
            for factor in factors
            if factor > 0
        ]
        return max(name_sets, key=len, default=set())

    def _is_close(self, name: str, claim: np.ndarray) -> bool:
        expected, uncertainty = self._expected[name]
        tolerance = self._tolerance * np.abs(expected).max() + 5 * uncertainty + 1e-9
        return bool((np.abs(claim - expected) <= tolerance).all())

    def has_wrong_entries(self, name: str, gradient: Arrays, mask: np.ndarray) -> bool:
        """Whether `gradient`, taken at `point`, is wrong in the entries `mask` of the array `name`."""
        if not mask.any() or self.judgement.up_to_factor:
            return False
        direction = self._derivatives[name][0].direction * mask
        claim = float(np.vdot(gradient[name], direction))
        expected, uncertainty = _estimate_derivative(DirectionalDerivative(self._reference, name, direction))
        return abs(claim - expected) > self._tolerance * abs(expected) + 5 * uncertainty + 1e-9

    def verify_names(self, names: set[str]) -> bool:
        """Whether the loss is unchanged and the arrays `names` are right, at old and at fresh points."""
        return self._verify_at(self.judgement.references, names) and self._verify_at(
            self._fresh_references, names
        )

    @cached_property
    def _fresh_references(self) -> list[ReferenceGradient]:
        return self.judgement.draw_references(_FRESH_SEED)

    def _verify_at(self, references: list[ReferenceGradient], names: set[str]) -> bool:
        losses = [(self.model.compute_loss(reference.point), reference.loss) for reference in references]
        if not losses or not all(math.isclose(*pair, rel_tol=1e-12) for pair in losses):
            return False
        results = self.judgement.compare_at(references).results
        for name in names:
            result, previous = results[name], self.judgement.results[name]
            # A remainder such as an epsilon's is acceptable only beside a far larger error that is gone.
            is_improved = previous.status != "wrong" or result.relative_error < previous.relative_error / 100
            is_right = result.status == "right" and is_improved
            is_as_before = result.status == previous.status != "wrong"
            is_frozen = result.status == previous.status == "unchecked"
            if not (is_right or is_as_before or is_frozen or result.is_negligible):
                return False
        return any(results[name].status == "right" for name in names & self.wrong_names or names)


def _estimate_derivative(derivative: DirectionalDerivative) -> tuple[float, float]:
    """The derivative and its uncertainty, which is infinite at a kink."""
    uncertainty = abs(derivative.long_difference - derivative.central_difference)
    if uncertainty < 1e-3 * abs(derivative.central_difference):
        return derivative.central_difference, uncertainty
    # The long step may have crossed a kink; the short one may have been lost to rounding.
    measurement = derivative.judge_claim(derivative.central_difference or derivative.long_difference)
    is_finite = math.isfinite(measurement.derivative + measurement.uncertainty)
    return (measurement.derivative, measurement.uncertainty) if is_finite else (0.0, math.inf)
