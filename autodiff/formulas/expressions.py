"""The expression tree. Arithmetic on formulas builds larger formulas, as it builds a graph on Values."""

import math
import operator
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from autodiff import ops
from autodiff._internal.operand import Operand
from autodiff.ops import Op

COMPARISONS = {
    "<": operator.lt, "≤": operator.le, "=": operator.eq, "≠": operator.ne,
    "≥": operator.ge, ">": operator.gt,
}  # fmt: skip

MAX_TERMS = 7  # a sum of up to this many terms is written out
_ABRIDGED_TERM_COUNT = 3  # and a longer one shows this many
_SCRIPTS = re.compile("(.+?)([⁰¹²³⁴-⁹⁽⁾]*)((?:[₀-₉]+(?:,[₀-₉]+)*)?)", re.DOTALL)


class Formula(Operand):
    """Any node of the tree."""

    def apply(self, op: Op, operands: tuple[Any, ...]) -> Any:
        """The formula for `op` on these operands."""
        return make_formula(op, operands)

    def __matmul__(self, other: Formula) -> Formula:
        return Call("@", (self, other))

    @property
    def T(self) -> Formula:
        """The transpose."""
        return Call("ᵀ", (self,))

    @property
    def size(self) -> int:
        """The number of nodes in the tree."""
        return 1

    def evaluate(self) -> float:
        """The value of the formula, or NaN if it is undefined or has a symbol with no value."""
        return math.nan

    def walk(self) -> Iterator[Formula]:
        """This formula and all those inside it."""
        yield self


@dataclass(frozen=True)
class Symbol(Formula):
    """A name, with its superscript and subscript."""

    base: str
    sup: str = ""
    sub: str = ""

    @staticmethod
    def from_label(label: object) -> Symbol:
        """A label as it was typed, except that the raised and lowered digits of z⁽²⁾₁ become scripts."""
        text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))
        base, sup, sub = match.groups() if (match := _SCRIPTS.fullmatch(text)) else (text, "", "")
        return Symbol(base, unicodedata.normalize("NFKC", sup), unicodedata.normalize("NFKC", sub))


@dataclass(frozen=True)
class Text(Formula):
    """Plain words in a formula."""

    text: str


@dataclass(frozen=True)
class Number(Formula):
    """A constant."""

    value: float

    def evaluate(self) -> float:
        return self.value


@dataclass(frozen=True)
class NamedValue(Formula):
    """A quantity that is written by its name at first, and by its value once the numbers are substituted."""

    name: Formula
    value: float

    def evaluate(self) -> float:
        return self.value


@dataclass(frozen=True)
class Call(Formula):
    """An operation on formulas. Its head is an `Op`, or a string for notation such as "∂", "Σ" or "="."""

    head: Op | str
    args: tuple[Formula, ...]

    @cached_property
    def size(self) -> int:
        return 1 + sum(arg.size for arg in self.args)

    def evaluate(self) -> float:
        values = [arg.evaluate() for arg in self.args]
        if isinstance(self.head, str):
            is_decided = self.head in COMPARISONS and not any(map(math.isnan, values))
            return float(COMPARISONS[self.head](*values)) if is_decided else math.nan
        # A comparison inside relu or max would turn the NaN of a free symbol into a number.
        if any(map(math.isnan, values[:1] if self.head is ops.where_op else values)):
            return math.nan
        try:
            return self.head.evaluate(values)
        except ValueError, ArithmeticError:
            return math.nan

    def walk(self) -> Iterator[Formula]:
        yield self
        for arg in self.args:
            yield from arg.walk()


@dataclass(frozen=True)
class Matrix(Formula):
    """Rows of formulas, between brackets."""

    rows: tuple[tuple[Formula, ...], ...]

    def walk(self) -> Iterator[Formula]:
        for row in self.rows:
            yield from row


class Blank(Formula):
    """The space for an answer."""


def has_head(formula: Formula, *heads: Op | str) -> bool:
    """Whether the formula is a Call with one of these heads."""
    return isinstance(formula, Call) and formula.head in heads


def make_formula(op: Op, operands: Sequence[Any]) -> Formula:
    """`op` on formulas and plain numbers, in the form that one would write by hand."""
    args = tuple(x if isinstance(x, Formula) else Number(float(x)) for x in operands)
    if op is ops.identity:
        return args[0]
    if op is ops.where_op and isinstance(args[0], Number):
        return args[1] if args[0].value else args[2]
    if op is ops.dot_op:
        pairs = zip(args[: len(args) // 2], args[len(args) // 2 :])
        return make_formula(ops.sum_op, [x if y == Number(1.0) else x * y for x, y in pairs])
    if op is ops.sum_op or op is ops.add:
        return Call(ops.sum_op, args) if len(args) > 1 else args[0] if args else Number(0.0)
    return Call(op, args)


def make_partial(numerator: Formula, denominator: Formula, value: float) -> NamedValue:
    """∂numerator/∂denominator, whose value is known."""
    names = tuple(x.name if isinstance(x, NamedValue) else x for x in (numerator, denominator))
    return NamedValue(Call("∂", names), value)


def substitute_parts(formula: Formula, replacements: Mapping[Formula, Formula]) -> Formula:
    """The formula with each part that is a key of `replacements` replaced."""
    if (replacement := replacements.get(formula)) is not None:
        return replacement
    if not isinstance(formula, Call):
        return formula
    return Call(formula.head, tuple(substitute_parts(arg, replacements) for arg in formula.args))


# Long sums, cut to their largest terms and the total of the rest.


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
    return Call(formula.head, tuple(map(abridge_formula, args)))
