"""Functions of a sequence. Each is made of the table's operations, so none has a derivative of its own."""

from collections.abc import Iterable
from math import isfinite
lazy from typing import Any

from autodiff import ops
from autodiff._internal import errors, fast_paths
from autodiff.value import Value
lazy from autodiff import trees

_MAX_UNSHIFTED_SCORE = 1024.0  # below this, rounding the logsumexp changes a probability by under 1e-13


def sum_all(xs: Iterable[Any], start: Any = None) -> Any:
    """The sum of Values or numbers, as one node however many there are. `start` is as in the built-in."""
    return ops.sum_op(*xs) if start is None else ops.sum_op(start, *xs)


def dot(xs: Iterable[Any], ys: Iterable[Any]) -> Any:
    """x₁y₁ + x₂y₂ + …, as one node whose operands are all the xs and then all the ys."""
    xs, ys = tuple(xs), tuple(ys)
    if len(xs) != len(ys):
        raise ValueError(f"dot needs two lists of equal length, but got {len(xs)} and {len(ys)} items")
    if xs and type(xs[0]) is Value and (node := fast_paths.apply_dot(xs, ys)) is not None:
        return node
    return ops.dot_op(*xs, *ys)


def logsumexp(xs: Iterable[Any]) -> Any:
    """log(exp(x₁) + exp(x₂) + …), as one node that does not overflow."""
    return ops.logsumexp_op(*xs)


def softmax(xs: Iterable[Any]) -> list[Any]:
    """exp(xᵢ) / Σ exp(xⱼ) for each x, computed without overflow. A score of −∞ gets the probability 0.

    >>> softmax([1e16, 1e16])
    [0.5, 0.5]
    """
    scores = list(xs)
    if not scores:
        raise ValueError("softmax needs at least one score, but xs is empty")
    for score in scores:
        if hasattr(score, "apply_softmax"):  # a tracer has no data to shift by, so it records its own steps
            return list(score.apply_softmax(scores))
    log_total = logsumexp(scores)
    offset = log_total.data if isinstance(log_total, Value) else log_total
    if isinstance(offset, float) and not abs(offset) < _MAX_UNSHIFTED_SCORE:
        if not isfinite(offset):
            raise ValueError(
                f"softmax needs a finite largest score and no NaN, but their logsumexp is {offset}"
            )
        scores = [score - offset for score in scores]  # a constant shift changes no result or derivative
        log_total = logsumexp(scores)
    return [ops.exp(score - log_total) for score in scores]


def take(items: Any, index: Any) -> Any:
    """`items[index]`, a number or a row, for an index that may come from the data, as in an embedding.

    The index is an integer from 0, of any numeric type. It has no derivative. A computed Value is returned as
    a new node, whose `grad` is that of this one use; a leaf is returned itself.

    >>> take([[1, 2], [3, 4]], 1.0)
    [3, 4]
    """
    if hasattr(index, "apply_take"):  # a tracer's index is known only when the compiled function runs
        return index.apply_take(items)
    number = index.data if isinstance(index, Value) else errors.convert_to_float(index, "the index of take")
    if not (number.is_integer() and 0 <= number < len(items)):
        raise IndexError(f"take needs an integer index from 0 to {len(items) - 1}, but got {number:.17g}")
    item = getattr(items, "iloc", items)[int(number)]
    scalars = trees.flatten_tree(item)
    if not any(type(x) is Value and x.parents for x in scalars):
        return item
    return trees.unflatten_tree(item, [+x if type(x) is Value and x.parents else x for x in scalars])
