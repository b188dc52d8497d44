"""From the results of a function's calls to the smallest set of mistakes that reproduces them."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from autodiff.formatting import format_number
from autodiff.reports import format_table
from nn._internal.validation import Array
from nn.checking.code.calls import CallForm, CallResult
from nn.checking.replay import (
    COST_VARIANTS,
    GRADIENT_VARIANTS,
    MistakeReplay,
    MistakeVariant,
    generate_mistake_combinations,
)
from nn.checking.trials import Trial
from nn.notation import Notation

TOLERANCE = 2e-6  # relative to a matrix's largest entry: allows float32, or a log(a + 1e-8)
_NONFINITE_HINT = "Look for a log(0), a division by zero or an array that was never filled."

type Variants = tuple[MistakeVariant, ...]


class Diagnosis:
    """A function's results under one call form.

    `cost_mistakes` and `gradient_mistakes` are empty if that part is right, and None if no known ones fit.
    """

    def __init__(
        self,
        form: CallForm,
        results: list[CallResult],
        skipped: list[CallResult],
        replay_gradient: Callable[[Trial, Variants], list[Array]],
    ) -> None:
        self.form, self.skipped, self._replay_gradient = form, skipped, replay_gradient
        self.is_form_confirmed = False  # for a function that always raises: whether the call is not at fault
        self.succeeded = [result for result in results if not result.failure]
        self.failed = [result for result in results if result.failure]
        self.mutated_arguments = list(dict.fromkeys(name for x in results for name in x.mutated_arguments))

    @cached_property
    def cost_mistakes(self) -> Variants | None:
        candidates = (x for size in range(3) for x in generate_mistake_combinations(COST_VARIANTS, size))
        return next(filter(self._reproduces_J, candidates), None) if self.succeeded else None

    @cached_property
    def gradient_mistakes(self) -> Variants | None:
        if not self.succeeded:
            return None
        layouts = [id for id in self.succeeded[0].layouts if all(id in x.layouts for x in self.succeeded)]
        for size in range(3):
            for layout in layouts if size else [id for id in layouts if not id]:
                layout_mistakes = (MistakeVariant(layout, self.form.order),) if layout else ()
                for variants in generate_mistake_combinations(GRADIENT_VARIANTS, size - len(layout_mistakes)):
                    if self._reproduces_gradient(variants, layout):
                        return variants + layout_mistakes
        return None

    @property
    def is_right(self) -> bool:
        """Whether every call gave the right numbers."""
        return not self.failed and self._reproduces_J(()) and not any(map(find_wrong_layer, self.succeeded))

    @property
    def has_forward_pass(self) -> bool:
        """Whether the function returned, or raised only after a right forward pass."""
        return bool(self.succeeded) or self.failed[0].is_forward_right

    @property
    def is_cost_approximate(self) -> bool:
        """Whether J differs from the textbook's by no more than an epsilon in a logarithm explains."""
        return all(math.isclose(x.J, x.trial.p.J, rel_tol=1e-3) for x in self.succeeded)

    def select_failing_trial(self) -> Trial:
        """A trial that raised, or else one with a wrong gradient; with λ if there is one."""
        results = self.failed or list(filter(find_wrong_layer, self.succeeded)) or self.succeeded
        return max(results, key=lambda result: result.trial.p.lam).trial

    def compute_mismatch_score(self) -> tuple[float, ...]:
        """A sort key that is smallest for the call form that the function most likely follows."""
        if not self.succeeded:
            return (np.inf, not self.is_form_confirmed, -self.failed[0].line_number)
        mistakes = [self.cost_mistakes, self.gradient_mistakes]
        mistake_count = sum(len(variants) for variants in mistakes if variants)
        distance = sum(map(_compute_distance, self.succeeded))
        # A mistake in the backward pass can imitate another label format, under which J is then wrong.
        return (mistakes.count(None), len(self.failed), self.cost_mistakes is None, mistake_count, distance)

    def _reproduces_J(self, variants: Variants) -> bool:
        return all(
            _is_J_close(x.J, MistakeReplay(x.trial.p, variants).compute_cost() if variants else x.trial.p.J)
            for x in self.succeeded
        )

    def _reproduces_gradient(self, variants: Variants, layout: str) -> bool:
        return all(
            _are_close(x.layouts[layout], self._replay_gradient(x.trial, variants) if variants else x.trial.D)
            for x in self.succeeded
        )

    # The first wrong numbers, for what no known mistake explains. The trials without λ come first.

    def describe_wrong_J(self, notation: str, answers: bool) -> str:
        """The first wrong J, beside the right one if `answers`."""
        result = next(x for x in self.succeeded if not _is_J_close(x.J, x.trial.p.J))
        symbol = Notation(notation, len(result.trial.sizes)).get_symbol("J")
        expected = f" but should be {_format_entry(result.trial.p.J)}" if answers else ""
        hint = self._make_hint(result, "the forward pass or the loss")
        return f"{symbol} is {_format_entry(result.J)}{expected}, on {result.trial}.\n" + (
            hint if np.isfinite(result.J) else _NONFINITE_HINT
        )

    def describe_wrong_gradient(self, notation: str, answers: bool) -> str:
        """The first wrong matrix in the order of the backward pass, with its first wrong entries."""
        result = next(filter(find_wrong_layer, self.succeeded))
        if result.shape_error:
            return f"{result.shape_error}\nThat was on {result.trial}."
        get_name = Notation(notation, len(result.trial.sizes)).get_name
        l = find_wrong_layer(result)
        actual, expected = result.layouts[""][l - 1], result.trial.D[l - 1]
        wrong_mask = _compute_mismatch_mask(actual, expected)
        rows = [
            [str(get_name("D", l, j + 1, i)), _format_entry(actual[j, i]), _format_entry(expected[j, i])]
            for j, i in np.argwhere(wrong_mask)[:5].tolist()
        ]
        column_count = 3 if answers else 2
        table = format_table(["", "yours", "right"][:column_count], [row[:column_count] for row in rows])
        ratio = float((actual * expected).sum() / (expected * expected).sum()) if expected.any() else 0.0
        if not np.isfinite(actual).all():
            hint = _NONFINITE_HINT
        elif not actual.any():
            hint = "Yours is all zeros."
        elif _are_close([actual], [ratio * expected]):
            hint = f"Yours is {_format_entry(ratio)} times the right matrix."
        elif not wrong_mask[:, 1:].any():
            hint = "Only column 0, the biases, is wrong."
        else:
            hint = self._make_hint(result, f"{get_name('delta', l + 1)} and {get_name('Delta', l)}")
        later_layer = f"{get_name('D', l + 1)} is right. " if l < len(result.trial.D) else ""
        return (
            f"{later_layer}The first mismatch is at {get_name('D', l)}, "
            f"in {wrong_mask.sum()} of {wrong_mask.size} entries,\non {result.trial}:\n\n{table}\n\n{hint}"
        )

    def _make_hint(self, result: CallResult, subject: str) -> str:
        if result.trial.p.lam and any(not x.trial.p.lam for x in self.succeeded):
            return "It is right when λ = 0, so look at the λ term."
        return f"Look at {subject}."


def find_wrong_layer(result: CallResult) -> int:
    """The last layer whose D is wrong, which the backward pass reaches first, or 0 if all are right."""
    if result.shape_error:
        return len(result.trial.D)
    pairs = enumerate(zip(result.layouts[""], result.trial.D), 1)
    return max((l for l, pair in pairs if _compute_mismatch_mask(*pair).any()), default=0)


def _format_entry(x: float) -> str:
    return "NaN" if np.isnan(x) else format_number(x, 7)


def _is_J_close(actual: float, expected: float) -> bool:
    return abs(actual - expected) <= TOLERANCE * abs(expected)


def _compute_mismatch_mask(actual: Array, expected: Array) -> Array:
    return ~(abs(actual - expected) <= TOLERANCE * abs(expected).max() + 1e-14)  # type: ignore[return-value]


def _are_close(actual: Sequence[Array], expected: Sequence[Array]) -> bool:
    masks = (_compute_mismatch_mask(*pair) for pair in zip(actual, expected))
    return len(actual) == len(expected) and not any(mask.any() for mask in masks)


def _compute_distance(result: CallResult) -> float:
    """The sum of the relative errors of J and of each matrix, each of which is at most 1."""
    pairs = [
        (np.array(result.J), np.array(result.trial.p.J)),
        *zip(result.layouts.get("", []), result.trial.D),
    ]
    errors = [np.linalg.norm(x - y) / (np.linalg.norm(x) + np.linalg.norm(y)) for x, y in pairs]
    return float(np.nan_to_num(errors, nan=1.0).sum())
