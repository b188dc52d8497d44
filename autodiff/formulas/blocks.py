"""The blocks of a document: headings, notes and equations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from string.templatelib import Interpolation, Template
from typing import Any, NamedTuple

from autodiff import extra_ops, ops
from autodiff.formulas.expressions import Blank, Call, Formula, NamedValue, Number, Symbol, Text
from autodiff.formulas.precision import find_sufficient_digits
from autodiff.ops import Op

_MAX_TYPED_DIGITS = 8  # a given number this short was typed by someone, and is shown whole
_ROUNDING_REMARK = Text("(floating-point rounding decides these digits)")


def _resolve_interpolation(item: str | Formula | Interpolation[Any]) -> str | Formula:
    if not isinstance(item, Interpolation):
        return item
    return item.value if isinstance(item.value, Formula) else format(item.value, item.format_spec)


class InlineText:
    """Words and formulas that run on in a line. A t-string may interpolate both."""

    def __init__(self, *parts: str | Formula | Template) -> None:
        items = (item for part in parts for item in (part if isinstance(part, Template) else [part]))
        self.parts = tuple(map(_resolve_interpolation, items))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(self.parts)


class Heading(InlineText):
    """The title of the blocks that follow."""


class Title(Heading):
    """The title of the whole document."""


class Note(InlineText):
    """A paragraph."""


class Caption(Note):
    """A paragraph that gives a rule, or the reason for one. A sheet without formulas omits it."""


@dataclass(frozen=True)
class LatexFigure:
    """LaTeX source for a figure, which needs graphicx. Only a whole LaTeX document has it."""

    source: str


class EquationSide(NamedTuple):
    """What follows one equals sign. With `shows_values`, each NamedValue is written as its value."""

    formula: Formula
    digits: int
    shows_values: bool = False


class RightSides(NamedTuple):
    """All that follows the left side: the sides, and a remark."""

    sides: Sequence[EquationSide]
    remark: Formula | None = None


@dataclass(frozen=True)
class Equality:
    """Any block of the form left = … = …"""

    left: Formula

    def build_sides(self, digits: int) -> RightSides:
        """The rest of the block, with results to `digits` significant digits."""
        raise NotImplementedError


@dataclass(frozen=True)
class Equation(Equality):
    """left = formula = the formula with its values substituted = result.

    `earlier_forms` lead up to `formula`. Without a formula, only the result is stated.
    """

    left: NamedValue
    formula: Formula | None = None
    earlier_forms: tuple[Formula, ...] = ()
    is_intermediate: bool = False  # a sheet without formulas does not ask for it
    is_definition: bool = False  # a user's own function, so a sheet without formulas still states it
    is_blank: bool = False

    def build_sides(self, digits: int) -> RightSides:
        formula, result = self.formula, EquationSide(self.left, digits, True)
        forms = [*self.earlier_forms, *([] if formula is None or isinstance(formula, Number) else [formula])]
        sides = [EquationSide(form, digits) for form in forms]
        if self.is_blank:
            return RightSides([*sides, EquationSide(Blank(), digits)])
        if isinstance(formula, Call) and any(isinstance(part, NamedValue) for part in formula.walk()):
            sufficient = find_sufficient_digits(formula, self.left.value, digits)
            if sufficient is None and math.isfinite(self.left.value):
                return RightSides([*sides, result], remark=_ROUNDING_REMARK)
            sides.append(EquationSide(formula, sufficient or digits, True))
        return RightSides([*sides, result])


@dataclass(frozen=True)
class Identity(Equality):
    """An equation in symbols alone. Its remark, such as the shapes of its factors, stands to the right."""

    forms: tuple[Formula, ...]
    remark: Formula | None = None

    def build_sides(self, digits: int) -> RightSides:
        return RightSides([EquationSide(form, digits) for form in self.forms], remark=self.remark)


@dataclass(frozen=True)
class Given(Equality):
    """A number or a matrix that the calculation starts from."""

    right: Formula

    def build_sides(self, digits: int) -> RightSides:
        values = [part.value for part in self.right.walk() if isinstance(part, NamedValue)]
        if all(float(f"{value:.{_MAX_TYPED_DIGITS}g}") == value for value in values):
            digits = max(digits, _MAX_TYPED_DIGITS)
        return RightSides([EquationSide(self.right, digits, True)])


@dataclass(frozen=True)
class Summary(Equality):
    """Results gathered into a matrix, perhaps after the matrix formula for them. A sheet omits it."""

    right: Formula
    forms: tuple[Formula, ...] = ()

    def build_sides(self, digits: int) -> RightSides:
        sides = [EquationSide(form, digits) for form in self.forms]
        return RightSides([*sides, EquationSide(self.right, digits, True)])


type Block = InlineText | Equality | LatexFigure


class Section(NamedTuple):
    """One step of a narration."""

    title: Heading
    blocks: list[Block]


def make_glossary(blocks: Sequence[Block]) -> list[Block]:
    """A note on the functions in these blocks that a calculator lacks, if there are any."""
    formulas = [block.formula for block in blocks if isinstance(block, Equation) and block.formula]
    formulas += [form for block in blocks if isinstance(block, Identity) for form in block.forms]
    used = dict.fromkeys(part.head for f in formulas for part in f.walk() if isinstance(part, Call))
    x, y = Symbol("x"), Symbol("y")
    definitions = [
        (ops.sigmoid(x), 1 / (1 + ops.exp(-x))),
        (ops.softplus(x), ops.log(1 + ops.exp(x))),
        (ops.relu(x), ops.maximum(x, 0)),
        (ops.logsumexp_op(x, y), ops.log(ops.exp(x) + ops.exp(y))),
        (extra_ops.log1p(x), ops.log(1 + x)),
        (extra_ops.expm1(x), ops.exp(x) - 1),
        (extra_ops.hypot(x, y), ops.sqrt(x**2 + y**2)),
    ]
    items: list[list[str | Formula]] = [[Call("=", pair)] for pair in definitions if pair[0].head in used]
    if extra_ops.arctan2 in used:
        items.append([extra_ops.arctan2(y, x), " is the angle of the point (x, y), in radians"])
    user_ops = [head for head in used if isinstance(head, Op) and ops.OPS.get(head.name) is not head]
    items += [[Symbol.from_label(op.name), " is an operation made with define_op"] for op in user_ops]
    if used.keys() & {ops.log, ops.softplus, ops.logsumexp_op, extra_ops.log1p}:
        items.append(["log is the natural logarithm"])
    parts = [part for item in items for part in ("; ", *item)][1:]
    heading = [Heading("Functions")] if any(type(block) is Heading for block in blocks) else []
    return [*heading, Note("Here ", *parts, ".")] if items else []
