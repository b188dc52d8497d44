"""Numerical evidence that a mismatch comes from clipping, an optimizer or randomness, and not from a bug."""

import math

import numpy as np

from nn.checking.code.oracle.comparison import Comparison, fit_factor
from nn.checking.code.oracle.gradient_check import NONDETERMINISM, GradientCheck, are_gradients_equal
from nn.checking.code.oracle.parameters import Arrays
from nn.checking.code.oracle.reference import ReferenceGradient
from nn.checking.code.oracle.user_model import UserModel

_MAX_ENTRY_COUNT = 24  # measured in one array at one point
_ENTRY_TOLERANCE = 1e-4


def detect_doubt(check: GradientCheck, comparison: Comparison) -> str:
    """Why the mismatch in `comparison` may not be a bug, or an empty string."""
    if check.model.is_pairing_ambiguous:
        return "the order of the arrays that gradient() returns is ambiguous; return a dict by name"
    return (
        _detect_randomness(check.model, check.references[0].point)
        or _detect_adaptive_step(comparison)
        or _detect_rescaling(check, comparison)
    )


def _detect_randomness(model: UserModel, point: Arrays) -> str:
    loss = model.compute_loss(point)
    numbers_after_loss = model.draw_random_numbers()
    gradient = model.compute_gradient(point)
    numbers_after_gradient = model.draw_random_numbers()
    if not are_gradients_equal(gradient, model.compute_gradient(point)):
        return f"{model.function_name} {NONDETERMINISM}"
    if model.calls_loss_first:  # if the loss is random, the gradient reads the masks that it stored
        is_shared = not math.isclose(loss, model.compute_loss(point, seed=1), rel_tol=1e-13)
    else:
        is_shared = numbers_after_loss == numbers_after_gradient
    if is_shared or all(are_gradients_equal(gradient, model.compute_gradient(point, x)) for x in range(1, 5)):
        return ""
    return (
        f"{model.function_name} draws other random numbers than loss() does; give both the same examples "
        "and the same dropout masks"
    )


def _detect_adaptive_step(comparison: Comparison) -> str:
    """From zero state, an adaptive optimizer moves each entry by the sign of its gradient."""
    updates = [x for x in comparison.gradients[0].values() if np.isfinite(x).all()]
    sizes = np.abs(np.concatenate([x[x != 0] for x in updates] or [[]]))
    if not comparison.model.is_step or sizes.size < 2 or np.mean(sizes > 0.98 * sizes.max()) <= 0.6:
        return ""
    return (
        "step() moves nearly every entry equally far, as Adam, RMSProp and clipping do; pass gradient= "
        "instead, or use plain gradient descent"
    )


def _detect_rescaling(check: GradientCheck, comparison: Comparison) -> str:
    kinds = {name: check.results[name].cause_kind for name in comparison.wrong_names}
    names = [name for name, kind in kinds.items() if kind != "factor"]
    if not names or any(kinds[name] != "other" or check.results[name].is_marginal for name in names):
        return ""
    references = check.references
    if sum(references[0].point[name].size for name in names) < _MAX_ENTRY_COUNT:
        references = references + check.draw_references(10)  # a few entries may be in order by chance
    gradients = [check.model.compute_gradient(reference.point) for reference in references]
    for name in names:
        bound = max(np.abs(gradient[name]).max() for gradient in gradients)
        for reference, gradient in zip(references, gradients):
            claimed, measured = _sample_entries(reference, name, gradient[name])
            if not (
                _is_monotonic(claimed, measured)
                if check.up_to_factor
                else _is_clipped(claimed, measured, bound)
            ):
                return ""
    return "the result is the gradient after clipping or normalization; check the gradient before that"


def _sample_entries(
    reference: ReferenceGradient, name: str, gradient: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The claimed and the measured derivatives of entries of every size."""
    ranks = np.linspace(0, gradient.size - 1, min(gradient.size, _MAX_ENTRY_COUNT)).astype(int)
    indices = np.argsort(gradient, axis=None)[ranks]
    derivatives = [reference.differentiate_entry(name, index) for index in indices]
    return gradient.flat[indices], np.array([x.central_difference for x in derivatives])


def _is_monotonic(claimed: np.ndarray, measured: np.ndarray) -> bool:
    """Whether the entries have the same signs and the same order."""
    first, second = (np.append(x / np.abs(x).max(), 0) for x in (claimed, measured))
    is_inverted = (first[:, None] < first - _ENTRY_TOLERANCE) & (second[:, None] > second + _ENTRY_TOLERANCE)
    return bool(np.isfinite(first + second).all() and not is_inverted.any())


def _is_clipped(claimed: np.ndarray, measured: np.ndarray, bound: float) -> bool:
    """Whether `claimed` is `measured` after clipping by value or by norm."""
    factor, error = fit_factor(claimed, measured)
    is_shortened = claimed.size > 1 and 0 < factor < 1 + _ENTRY_TOLERANCE and error < _ENTRY_TOLERANCE
    return is_shortened or np.allclose(claimed, measured.clip(-bound, bound), atol=_ENTRY_TOLERANCE * bound)
