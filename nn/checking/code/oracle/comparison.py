"""Comparing a claimed gradient with the measured one, array by array."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Literal

import numpy as np

from nn.checking.code.oracle.parameters import Arrays, ParameterArray
from nn.checking.code.oracle.reference import ReferenceGradient

type Status = Literal["right", "wrong", "unknown", "unchecked"]
type CauseKind = Literal[
    "sign",
    "factor",
    "penalty",
    "missing_penalty",
    "offset",
    "transpose",
    "shape",
    "zero",
    "nonfinite",
    "unused",
    "error",
    "other",
]

TOLERANCE = 1e-6  # a smaller relative error is exact agreement
APPROXIMATION_TOLERANCE = 1e-3  # a smaller one may come from a rounded constant or from an epsilon
_MAX_RELATIVE_UNCERTAINTY = 0.05


@dataclass
class ArrayResult:
    """The result for one array."""

    status: Status
    relative_error: float = math.nan
    cause: str = ""
    cause_kind: CauseKind = "other"
    is_marginal: bool = False  # the mismatch is below APPROXIMATION_TOLERANCE
    is_negligible: bool = False  # the claimed and the measured gradient are both too small to compare


def project_gradient(
    references: Sequence[ReferenceGradient], gradients: Sequence[Arrays], name: str
) -> np.ndarray:
    """The directional derivatives that `gradients`, one for each reference, claim for the array `name`."""
    return np.array(
        [
            np.vdot(gradient[name], derivative.direction)
            for reference, gradient in zip(references, gradients)
            for derivative in reference.derivatives[name]
        ]
    )


def list_penalty_gradients(values: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the L2 and the L1 term of `values`, each with its formula. A matrix may hold exempt biases."""
    yield "{}", values
    yield "sign({})", np.sign(values)
    for index in (np.s_[:, 0], np.s_[0], np.s_[:, -1], np.s_[-1]) if values.ndim == 2 else ():
        weights = values.copy()
        weights[index] = 0
        yield "{} without its biases", weights


def is_shape_compatible(array: ParameterArray, gradient: np.ndarray) -> bool:
    """Whether `gradient` has the entries of `array`, and subtracting it would broadcast to no more."""
    if gradient.shape == array.shape:
        return True
    if gradient.squeeze().shape != array.initial_values.squeeze().shape:
        return False
    return not array.path or np.broadcast(gradient, array.initial_values).size == gradient.size


class Comparison:
    """`results` by parameter name for `gradients`, which holds one claimed gradient for each reference.

    If `up_to_factor`, the claims are compared with `factor` times the true gradient. If the model
    `allows_penalty`, they are compared without an L1 or L2 term, and `penalized_names` had one.
    """

    def __init__(
        self, references: Sequence[ReferenceGradient], gradients: Sequence[Arrays], up_to_factor: bool
    ):
        self.references, self.gradients = references, gradients
        self.model = references[0].model
        self._derivatives = {
            name: [x for reference in references for x in reference.derivatives[name]]
            for name in references[0].derivatives
        }
        defects = {array.name: self._find_structural_defect(array) for array in self.model.parameters}
        self.claims = {
            name: project_gradient(references, gradients, name) for name in defects if not defects[name]
        }
        self.measurements = {
            name: np.array([x.central_difference for x in self._derivatives[name]]) for name in self.claims
        }
        self.penalized_names = [
            x for x in self.claims if self.model.allows_penalty and self._remove_penalty(x)
        ]
        self.factor = self._fit_common_factor() if up_to_factor else 1.0
        self._norm = max((_compute_norm(x) for x in self.claims.values()), default=0.0) / self.factor
        self.results = {x.name: defects[x.name] or self._compare_array(x) for x in self.model.parameters}

    @property
    def wrong_names(self) -> list[str]:
        """The arrays that differ from the measured gradient."""
        return [name for name, result in self.results.items() if result.status == "wrong"]

    def project_penalties(self, name: str) -> list[tuple[str, np.ndarray]]:
        """The directional derivatives of each penalty on the array `name`, with its formula."""
        terms = zip(*(list_penalty_gradients(reference.point[name]) for reference in self.references))
        return [
            (term[0][0].format(name), project_gradient(self.references, [{name: x} for _, x in term], name))
            for term in terms
        ]

    def _remove_penalty(self, name: str) -> bool:
        claim, measured = self.claims[name], self.measurements[name]
        error = fit_factor(claim, measured)[1]
        terms = [term for _, term in self.project_penalties(name)] if TOLERANCE < error < math.inf else []
        for selected in [*([term] for term in terms), terms[:2]]:
            if not 0 < len(selected) < len(claim) - 1:
                continue
            coefficients = np.linalg.lstsq(np.transpose([measured, *selected]), claim)[0][1:]
            remainder = claim - coefficients @ selected
            is_overwritten = self.model.is_step and math.isclose(coefficients[0], 1, rel_tol=1e-3)
            is_fit = fit_factor(remainder, measured)[1] < min(1e-4, error / 100)
            if is_fit and coefficients.min() > 0 and not is_overwritten:
                self.claims[name] = remainder
                return True
        return False

    def _find_structural_defect(self, array: ParameterArray) -> ArrayResult | None:
        name, is_step = array.name, self.model.is_step
        claims = [gradient[name] for gradient in self.gradients if name in gradient]
        is_missing = len(claims) < len(self.gradients)
        cause = "step() does not update it" if is_step else "gradient() returns nothing for it"
        if name in self.model.frozen_names and (is_missing or not any(claim.any() for claim in claims)):
            return ArrayResult("unchecked", cause=cause)
        if is_missing:
            return ArrayResult("unknown", 1.0, cause, cause_kind="zero")
        for claim in claims:
            if not is_shape_compatible(array, claim):
                subject = "step() changes its shape to" if is_step else "the gradient has shape"
                suffix = ": it is transposed" if claim.shape == array.shape[::-1] else ""
                cause = f"{subject} {claim.shape}, not {array.shape}{suffix}"
                return ArrayResult("wrong", math.inf, cause, cause_kind="transpose" if suffix else "shape")
            if not np.isfinite(claim).all():
                cause = "the gradient has entries that are infinite or NaN"
                return ArrayResult("wrong", math.inf, cause, cause_kind="nonfinite")
        return None

    def _fit_common_factor(self) -> float:
        """The positive factor that most arrays share. A tie goes to the matrix that is nearest the loss."""
        fits = {name: fit_factor(claim, self.measurements[name]) for name, claim in self.claims.items()}
        if not any(error < TOLERANCE for _, error in fits.values()):  # float32 needs the longer step
            for name, claim in self.claims.items():
                differences = np.array([x.long_difference for x in self._derivatives[name]])
                fits[name] = min(fits[name], fit_factor(claim, differences), key=itemgetter(1))
        names = sorted(fits, key=lambda name: self.references[0].point[name].squeeze().ndim)[::-1]
        usable = [(abs(factor), error) for factor, error in map(fits.__getitem__, names) if error < 1]
        accurate = [fit for fit in usable if fit[1] < 10 * APPROXIMATION_TOLERANCE]
        clusters = [[x for x in accurate if math.isclose(x[0], fit[0], rel_tol=0.02)] for fit in accurate]
        largest = max(clusters, key=len) if clusters else usable
        return min(largest, key=itemgetter(1), default=(1.0, 0.0))[0]

    def _compare_array(self, array: ParameterArray) -> ArrayResult:
        name = array.name
        claim = self.claims[name] / self.factor
        error = compute_relative_error(claim, self.measurements[name])
        if error <= TOLERANCE:
            return ArrayResult("right", error)

        measurements = [x.judge_claim(float(value)) for x, value in zip(self._derivatives[name], claim)]
        is_smooth = np.array([math.isfinite(x.uncertainty + x.derivative) for x in measurements])
        if not is_smooth.any():
            return ArrayResult("unknown", cause="the loss has a kink or a jump at every point tried")
        measured, uncertainty, agrees = np.array([x[:3] for x in measurements], float)[is_smooth].T
        self.measurements[name][is_smooth] = measured
        claim = claim[is_smooth]
        norm = max(_compute_norm(claim), _compute_norm(measured))
        tolerance = 5 * uncertainty + 100 * max(array.epsilon, self.model.gradient_epsilon) * norm
        if self.model.is_step:  # the update is the difference of two rounded values
            largest = max(np.abs(reference.point[name]).max() for reference in self.references)
            tolerance += 2 * array.epsilon * largest / self.factor
        excess = np.where(agrees, 0, np.maximum(np.abs(claim - measured) - tolerance, 0))
        error = compute_relative_error(claim, measured)

        rounding_error = 1e3 * max(array.epsilon, self.model.gradient_epsilon) * self._norm
        if _compute_norm(excess) <= TOLERANCE * norm or norm <= rounding_error:
            if norm > rounding_error and tolerance.min() < _MAX_RELATIVE_UNCERTAINTY * norm:
                return ArrayResult("right", error)
            is_negligible = max(norm, tolerance.min()) < _MAX_RELATIVE_UNCERTAINTY * self._norm
            cause = "the loss changes too little, beside its rounding error, to measure this gradient"
            return ArrayResult("unknown", cause=cause, is_negligible=is_negligible)
        if all(reference.is_loss_independent_of(name) for reference in self.references):
            others = [other for other in self._derivatives if other != name]
            is_significant = norm > 1e-4 * max(abs(reference.loss) for reference in self.references)
            if (
                is_significant
                and array.is_writable
                and any(not self.references[0].is_loss_independent_of(x) for x in others)
            ):
                cause = "the gradient is not zero, but the forward pass of loss() does not use this array"
                return ArrayResult("wrong", error, cause, cause_kind="unused")
            return ArrayResult("unknown", cause="loss() does not depend on this array; does it read a copy?")
        return ArrayResult("wrong", error, is_marginal=_compute_norm(excess) < APPROXIMATION_TOLERANCE * norm)


def _compute_norm(vector: np.ndarray) -> float:
    return math.hypot(*vector)


def compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """‖actual − expected‖ over the larger of the two norms; NaN if both are zero."""
    norm = max(_compute_norm(actual), _compute_norm(expected))
    return _compute_norm(actual - expected) / norm if norm else math.nan


def fit_factor(actual: np.ndarray, expected: np.ndarray) -> tuple[float, float]:
    """The least-squares factor in `actual` = factor × `expected`, and the relative error that remains."""
    factor = float(np.divide(actual @ expected, expected @ expected))
    error = compute_relative_error(actual, factor * expected)
    return factor, math.inf if math.isnan(error) else error
