"""Long sums, cut to their largest terms and the total of the rest."""

import math
from collections.abc import Callable, Iterable, Sequence

from autodiff import ops
from autodiff.formulas.expressions import Call, Formula, NamedValue, Text, make_formula

MAX_TERMS = 7  # a sum of up to this many terms is written out
_ABRIDGED_TERM_COUNT = 3  # and a longer one shows this many


def select_largest(scores: Iterable[float], count: int) -> list[int]:
    """The indices of the `count` largest scores, in order. NaN ranks first, and ties go by index."""
    remaining, indices = list(scores), []
    if count >= len(remaining):
        return list(range(len(remaining)))
    if math.isnan(sum(remaining)):
        remaining = [math.inf if math.isnan(x) else x for x in remaining]
    for _ in range(count):  # on a batch's thousands of terms, max() is faster than a heap
        indices.append(remaining.index(max(remaining)))
        remaining[indices[-1]] = -math.inf
    return sorted(set(indices))


def select_visible_terms(values: Sequence[float], max_terms: int = MAX_TERMS) -> list[int]:
    """The indices of the terms that a sum writes out: all of a few, or else the largest in magnitude."""
    return select_largest(map(abs, values), max_terms if len(values) <= max_terms else _ABRIDGED_TERM_COUNT)


def make_long_sum(
    values: Sequence[float], make_term: Callable[[int], Formula], max_terms: int = MAX_TERMS
) -> Formula:
    """The sum of `values`: `make_term(k)` for each of the largest, and one total for the rest."""
    indices = select_visible_terms(values, max_terms)
    terms = [make_term(k) for k in indices]
    if omitted_count := len(values) - len(indices):
        omitted = list(values)
        for k in indices:
            omitted[k] = 0.0
        terms.append(NamedValue(Text(f"({omitted_count:,} more terms)"), sum(omitted)))
    return make_formula(ops.sum_op, terms)


def abridge_formula(formula: Formula) -> Formula:
    """The formula with each long sum cut to its largest terms and the total of the rest."""
    if not isinstance(formula, Call):
        return formula
    args = formula.args
    if formula.head is ops.sum_op and len(args) > MAX_TERMS:
        return make_long_sum([arg.evaluate() for arg in args], lambda k: abridge_formula(args[k]))
    if formula.head is ops.logsumexp_op and len(args) > MAX_TERMS:
        # The total of the rest is again a logsumexp, so a reader can still evaluate the line.
        values = [arg.evaluate() for arg in args]
        indices = select_largest(values, _ABRIDGED_TERM_COUNT)
        remainder = ops.logsumexp_op(*(value for k, value in enumerate(values) if k not in indices))
        name = Text(f"logsumexp of {len(args) - len(indices):,} more")
        args = (*(args[k] for k in indices), NamedValue(name, remainder))
    return Call(formula.head, tuple(map(abridge_formula, args)))
