"""The known mistakes that reproduce a submission."""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from nn.checking import replay
from nn.checking.homework.marking import Marking, generate_roundings
from nn.checking.replay import MistakeReplay, MistakeVariant

_DIGITS_PER_MISTAKE = 3  # of wrong numbers, which must be reproduced for each mistake that is named
_MAX_REPLAYED_PRODUCTS = 10_000  # examples times weights
_MARGINS = 0, 1  # units of the last digit, since a mistaken calculation rounds other numbers
_VARIANTS = replay.GRADIENT_VARIANTS + replay.COST_VARIANTS + replay.HOMEWORK_VARIANTS


def find_mistakes(marking: Marking) -> Sequence[MistakeVariant]:
    """The smallest set of known mistakes that gives every number, if exactly one set does."""
    p, lr, entries = marking.submission.p, marking.submission.lr, marking.submission.entries
    if p.m * len(p.grad) > _MAX_REPLAYED_PRODUCTS:
        return ()
    wrong_digits = np.where(marking.correct_flags, 0, [entry.digits for entry in entries])
    # Among the many pairs one may fit a single slip by chance, so carried numbers are no evidence for a pair.
    evidence = {1: wrong_digits.sum(), 2: wrong_digits[~marking.carried_flags].sum()}
    # The wrong entries reject a replay soonest.
    indices = sorted(
        np.flatnonzero(~np.isnan(marking.values)).tolist(), key=marking.correct_flags.__getitem__
    )
    # The right entries alone may not show how the student rounds, so each way is tried, the strictest first.
    roundings = list(generate_roundings(marking))
    for size in (size for size in evidence if evidence[size] >= size * _DIGITS_PER_MISTAKE):
        combinations = replay.generate_mistake_combinations(_VARIANTS, size)
        replays = {variants: MistakeReplay(p, variants, lr) for variants in combinations}
        for margin, rounding in product(_MARGINS, roundings):
            matches = {
                frozenset(variant.id for variant in variants): variants
                for variants, backprop in replays.items()
                if _is_reproduced(rounding, backprop, indices, margin)
            }
            if matches:
                return next(iter(matches.values())) if len(matches) == 1 else ()
    return ()


def _is_reproduced(marking: Marking, backprop: MistakeReplay, indices: Iterable[int], margin: int) -> bool:
    """Whether the replay gives these entries, within the right calculation's rounding and `margin` units."""
    for k in indices:
        entry, expected = marking.submission.entries[k], marking.expected[k]
        try:
            replayed = expected if marking.is_fixed_bias(entry) else backprop[entry.key][entry.index]
        except ValueError, IndexError:  # the mistakes give it no shape, or another one
            return False
        # A mistake that enlarges a number enlarges its rounding error too.
        growth = min(max(1.0, abs(replayed / expected)), 5.0) if expected else 1.0
        (lower, upper), (low, high) = marking.rounding_bounds[k], marking.written_bounds[k]
        tolerance = growth * (max(expected - lower, upper - expected) + margin * marking.units[k])
        if not low - tolerance <= replayed <= high + tolerance:
            return False
    return True
