"""Deciding whether the code, as it is installed now, passes the check with an unchanged loss."""

import math
from collections.abc import Collection
from functools import cached_property

import numpy as np

from nn.checking.code.oracle.comparison import (
    TOLERANCE,
    fit_factor,
    is_shape_compatible,
    list_penalty_gradients,
)
from nn.checking.code.oracle.gradient_check import GradientCheck
from nn.checking.code.oracle.parameters import Arrays
from nn.checking.code.oracle.reference import DirectionalDerivative, ReferenceGradient

_MAX_QUICK_TOLERANCE = 0.01
_FRESH_SEED = 1000


class Verifier:
    """Tests edits that should repair `wrong_names`: quickly at one `point`, and then in full.

    `right_names` are the arrays that were right before, which an edit must leave right.
    """

    def __init__(self, check: GradientCheck, wrong_names: Collection[str]) -> None:
        self.check, self._model, self.wrong_names = check, check.model, set(wrong_names)
        self.right_names = {
            name for name, x in check.results.items() if x.status == "right"
        } - self.wrong_names
        errors = [check.results[name].relative_error for name in wrong_names]
        self._tolerance = min([_MAX_QUICK_TOLERANCE, *(max(x / 10, TOLERANCE) for x in errors if x > 0)])
        for reference in check.references:  # a bug in a branch may show at only one of the points
            self.point, self.loss = reference.point, reference.loss
            self._derivatives = {name: _list_derivatives(reference, name) for name in reference.derivatives}
            self._expected = {
                name: np.array([_estimate_derivative(x) for x in derivatives]).T
                for name, derivatives in self._derivatives.items()
            }
            if not self.wrong_names <= self.list_agreeing_names(self._model.compute_gradient(self.point)):
                break

    def list_agreeing_names(self, gradient: Arrays) -> set[str]:
        """The arrays of `gradient`, taken at `point`, that roughly agree. This calls no user code."""
        claims = {
            array.name: np.array([np.vdot(values, x.direction) for x in self._derivatives[array.name]])
            for array in self._model.parameters
            if (values := gradient.get(array.name)) is not None and is_shape_compatible(array, values)
        }
        factors = [1.0]
        if self.check.up_to_factor and claims:
            expected = np.concatenate([self._expected[name][0] for name in claims])
            factors = [self.check.factor, fit_factor(np.concatenate(list(claims.values())), expected)[0]]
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

    def verify_names(self, names: set[str]) -> bool:
        """Whether the loss is unchanged and the arrays `names` are right, at old and at fresh points."""
        return self._verify_at(self.check.references, names) and self._verify_at(
            self._fresh_references, names
        )

    @cached_property
    def _fresh_references(self) -> list[ReferenceGradient]:
        return self.check.draw_references(_FRESH_SEED)

    def _verify_at(self, references: list[ReferenceGradient], names: set[str]) -> bool:
        losses = [(self._model.compute_loss(reference.point), reference.loss) for reference in references]
        if not losses or not all(math.isclose(*pair, rel_tol=1e-12) for pair in losses):
            return False
        results = self.check.compare_at(references).results
        return all(results[name].status == "right" or results[name].is_negligible for name in names)


def _list_derivatives(reference: ReferenceGradient, name: str) -> list[DirectionalDerivative]:
    """The derivatives by the array `name`, in directions that are orthogonal to any allowed penalty."""
    values = reference.point[name]
    if not reference.model.allows_penalty or values.size < 3:
        return reference.derivatives[name]
    penalties = [penalty.ravel() for _, penalty in list_penalty_gradients(values)][: values.size - 2]
    basis = np.linalg.qr(np.transpose(penalties)).Q
    directions = [x.direction.ravel() for x in reference.derivatives[name]]
    directions = [x - basis @ (basis.T @ x) for x in directions]
    return [DirectionalDerivative(reference, name, x.reshape(values.shape)) for x in directions]


def _estimate_derivative(derivative: DirectionalDerivative) -> tuple[float, float]:
    """The derivative and its uncertainty, which is infinite at a kink."""
    uncertainty = abs(derivative.long_difference - derivative.central_difference)
    if uncertainty < 1e-3 * abs(derivative.central_difference):
        return derivative.central_difference, uncertainty
    # The long step may have crossed a kink; the short one may have been lost to rounding.
    measurement = derivative.judge_claim(derivative.central_difference or derivative.long_difference)
    is_finite = math.isfinite(measurement.derivative + measurement.uncertainty)
    return (measurement.derivative, measurement.uncertainty) if is_finite else (0.0, math.inf)
