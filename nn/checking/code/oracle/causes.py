"""Saying how a wrong gradient differs from the true one."""

import math

import numpy as np

from autodiff.formatting import format_number
from nn.checking.code.oracle.comparison import (
    APPROXIMATION_TOLERANCE,
    CauseKind,
    Comparison,
    compute_relative_error,
    fit_factor,
    project_gradient,
)


def format_rounded(number: float) -> str:
    """`number` to four significant digits."""
    return format_number(float(f"{number:.4g}"))


def describe_cause(comparison: Comparison, name: str) -> tuple[CauseKind, str]:
    """How the claim for the array `name` is wrong, as a kind and a description."""
    references, gradients = comparison.references, comparison.gradients
    claim, measured = comparison.claims[name] / comparison.factor, comparison.measurements[name]
    is_step = comparison.model.is_step
    subject = "the step" if is_step else "the gradient"
    tolerance = min(10 * APPROXIMATION_TOLERANCE, compute_relative_error(claim, measured) / 100)
    if not claim.any():
        return "zero", "step() does not update it" if is_step else "the gradient is zero"

    factor, error = fit_factor(claim, measured)
    if error < tolerance:
        size = f"{format_rounded(max(abs(factor), 1 / abs(factor)))} times too "
        size += "large" if abs(factor) > 1 else "small"
        size += ", beside the other arrays' steps" if is_step else ""
        if factor > 0:
            return "factor", f"{subject} is off by a factor: {size}"
        return "sign", f"{subject} has the wrong sign" + (
            "" if abs(factor + 1) < 1e-3 else f", and is {size}"
        )

    shape = references[0].point[name].shape
    if len(shape) == 2:
        reordered = [{name: gradient[name].reshape(shape).T} for gradient in gradients]
        if fit_factor(project_gradient(references, reordered, name), measured)[1] < tolerance:
            return "transpose", f"{subject} is transposed"

    for formula, term in comparison.project_penalties(name):
        coefficient, error = fit_factor(claim - measured, term)
        if error < 10 * APPROXIMATION_TOLERANCE:
            if is_step and math.isclose(coefficient * comparison.factor, 1, rel_tol=1e-3):
                return "other", "step() overwrites it, and drops its previous value"
            text = f"a penalty term, {format_rounded(abs(coefficient))} × {formula}"
            if coefficient > 0:
                return "penalty", f"{subject} has {text}, that the loss does not account for"
            return "missing_penalty", f"{subject} lacks {text}"

    ones = project_gradient(references, [{name: np.ones(shape)}] * len(references), name)
    offset, error = fit_factor(claim - measured, ones)
    if error < APPROXIMATION_TOLERANCE:
        return "offset", f"every entry of {subject} is off by {format_rounded(offset)}"

    cause = f"the relative error is {format_number(compute_relative_error(claim, measured), 2)}"
    gradient = gradients[0][name].reshape(shape) / comparison.factor
    for flat_index in np.argsort(-np.abs(gradient), axis=None)[:3]:
        index = tuple(map(int, np.unravel_index(flat_index, shape)))
        measurement = references[0].differentiate_entry(name, flat_index).judge_claim(float(gradient[index]))
        actual, expected = format_number(gradient[index]), format_number(measurement.derivative)
        if not measurement.agrees and actual != expected and not is_step:
            return "other", f"{cause}; {name}{list(index) or ''} gets {actual}, but the loss gives {expected}"
    return "other", cause
