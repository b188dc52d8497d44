"""A model's gradient compared with its loss, at random points where both can be measured."""

import math

import numpy as np

from nn.checking.code.oracle.causes import describe_cause
from nn.checking.code.oracle.comparison import APPROXIMATION_TOLERANCE, ArrayResult, Comparison
from nn.checking.code.oracle.parameters import Arrays
from nn.checking.code.oracle.reference import ReferenceGradient, choose_scale, draw_point
from nn.checking.code.oracle.user_model import GradientCallError, UserModel

NONDETERMINISM = (
    "gives different results for the same parameters; seed its random generator, or reset its state, at the "
    "start of each call"
)


class GradientCheck:
    """Compares `model` at random points. `results` holds an `ArrayResult` for each parameter.

    The status "wrong" means only that the numbers differ: `Verdict` decides whether that is a bug.
    """

    def __init__(self, model: UserModel, up_to_factor: bool) -> None:
        self.model, self.up_to_factor = model, up_to_factor
        self.factor = math.nan
        self.references: list[ReferenceGradient] = []
        self.comparison: Comparison | None = None  # None if the loss cannot be measured
        model.find_parameters()
        self.scale = choose_scale(model)
        if cause := self._detect_unusable_loss():
            self.results = {name: ArrayResult("unknown", cause=cause) for name in model.parameter_names}
            return
        self.references = self.draw_references(0)
        self.comparison = self._retry_at_smaller_scales(self._compare_with_call_order())
        self.results, self.factor = self.comparison.results, self.comparison.factor
        for name, result in self.results.items():
            if result.is_negligible:  # such as a bias before batch normalization
                result.status, result.relative_error, result.cause = "right", 0.0, ""
            elif result.status == "wrong" and not result.cause:
                result.cause_kind, result.cause = describe_cause(self.comparison, name)

    def draw_references(self, first_seed: int) -> list[ReferenceGradient]:
        """References at the chosen scale. A point at which the loss is not finite is skipped."""
        # For a single number, some factor and some penalty fit any two points.
        has_scalar = any(array.initial_values.size == 1 for array in self.model.parameters)
        count = 3 if has_scalar and self.model.allows_penalty else 2
        references = []
        for seed in range(first_seed, first_seed + 10):
            try:
                reference = ReferenceGradient(self.model, self.scale, seed)
            except ValueError, ArithmeticError:
                continue
            references += [reference] if math.isfinite(reference.loss) else []
            if len(references) == count:
                break
        return references

    def compare_at(self, references: list[ReferenceGradient]) -> Comparison:
        """Call the user's gradient or step at each reference, and compare."""
        gradients = [self.model.compute_gradient(reference.point) for reference in references]
        return Comparison(references, gradients, self.up_to_factor)

    def _detect_unusable_loss(self) -> str:
        point = draw_point(self.model, self.scale, 0)
        first_loss, second_loss = self.model.compute_loss(point), self.model.compute_loss(point)
        if not math.isfinite(first_loss):
            return "loss() is infinite or NaN at every point tried"
        if not math.isclose(first_loss, second_loss, rel_tol=1e-13):
            return f"loss() {NONDETERMINISM}"
        return ""

    def _compare_with_call_order(self) -> Comparison:
        """Compare, calling loss() first if the gradient needs the cache of a forward pass."""
        if self.model.calls_loss_first:
            return self.compare_at(self.references)
        direct = self.compare_at(self.references)
        is_passed = all(x.status in ("right", "unchecked") for x in direct.results.values())
        if is_passed or self.model.has_loss_side_effects(self.references[0].point):
            return direct
        self.model.calls_loss_first = True
        try:
            after_loss = self.compare_at(self.references)
            is_changed = not are_gradients_equal(direct.gradients[0], after_loss.gradients[0])
            if is_changed and len(after_loss.wrong_names) <= len(direct.wrong_names):
                return after_loss
        except GradientCallError:
            pass
        self.model.calls_loss_first = False
        return direct

    def _retry_at_smaller_scales(self, comparison: Comparison) -> Comparison:
        """Large inputs saturate the hidden units, which makes a gradient overflow or too small to measure."""

        def count_unmeasured(candidate: Comparison) -> int:
            results = candidate.results.values()
            return sum(x.status == "unknown" or x.cause_kind == "nonfinite" for x in results)

        best_scale = self.scale
        for scale in [self.scale * ratio for ratio in (0.1, 0.01, 0.001)] if self.scale else []:
            if not count_unmeasured(comparison):
                break
            self.scale = scale
            if references := self.draw_references(0):
                retried = self.compare_at(references)
                if count_unmeasured(retried) < count_unmeasured(comparison) and (
                    retried.wrong_names or not _has_finite_error(comparison)
                ):
                    comparison, self.references, best_scale = retried, references, scale
        self.scale = best_scale
        return comparison


def _has_finite_error(comparison: Comparison) -> bool:
    errors = (comparison.results[name].relative_error for name in comparison.wrong_names)
    return any(APPROXIMATION_TOLERANCE < error < math.inf for error in errors)


def are_gradients_equal(first: Arrays, second: Arrays) -> bool:
    """Whether two gradients differ only by the rounding of a different summation order."""
    return first.keys() == second.keys() and all(
        x.shape == second[name].shape
        and np.allclose(
            x, second[name], rtol=1e-5, atol=1e-6 * np.abs(np.nan_to_num(x)).max(), equal_nan=True
        )
        for name, x in first.items()
    )
