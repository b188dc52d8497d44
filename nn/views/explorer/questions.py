"""The question for one number of a pass: its operands, hints and tolerance, and the known wrong answers."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from autodiff.explorer.markup import format_element
from autodiff.explorer.model import Question
from autodiff.explorer.typesetting import Typesetter
from autodiff.formulas.blocks import Block, Equation, EquationSide, RightSides
from autodiff.formulas.expressions import Call, NamedValue, Number, Symbol, substitute_parts
from autodiff.formulas.precision import find_sufficient_digits
from autodiff.formulas.worksheets import remove_numbers
from nn.checking import replay
from nn.checking.mistakes import HOMEWORK_MISTAKES, MISTAKES
from nn.checking.textbook import Key, ReferenceBackprop

_WORKING_DIGITS = 3  # a learner may round each operand and intermediate result to these significant digits
_MAX_RELATIVE_TOLERANCE = 0.1  # where operands cancel, their rounding could otherwise excuse any answer


class _UnfinishedEquation(Equation):
    """An equation with a question mark in place of its result."""

    def build_sides(self, digits: int) -> RightSides:
        return RightSides([*super().build_sides(digits).sides[:-1], EquationSide(Symbol("?"), digits)])


def replay_mistakes(reference: ReferenceBackprop, key: Key, keys: Sequence[Key]) -> Iterator[tuple[str, Any]]:
    """Each known mistake's summary, and the quantity `key` that it gives when the other `keys` are right."""
    for variant in replay.GRADIENT_VARIANTS + replay.COST_VARIANTS + replay.HOMEWORK_VARIANTS:
        backprop = replay.MistakeReplay(reference.p, [variant], reference.lr)
        backprop.results |= {other: reference[other] for other in keys if other != key}
        with suppress(ValueError), np.errstate(all="ignore"):  # the mistake makes shapes that do not fit
            result = backprop[key]
            yield (MISTAKES | HOMEWORK_MISTAKES)[variant.id].summary, result


def make_question(typesetter: Typesetter, blocks: list[Block], mistakes: set[tuple[str, float]]) -> Question:
    """The question for the result of the last of `blocks`, which are captions and equations."""
    equations = [block for block in blocks if isinstance(block, Equation)]
    captions = [block for block in blocks if not isinstance(block, Equation)]
    *intermediates, final = equations
    if not math.isfinite(answer := final.left.value):
        raise ValueError(f"practice needs finite numbers, but this pass has a result of {answer}")
    stages = remove_numbers(equations), [*intermediates, _UnfinishedEquation(**vars(final))], equations
    hints = ["".join(typesetter.format_with_glossary([*captions, *stage])) for stage in stages]
    tolerance = min(_estimate_rounding_error(equations), _MAX_RELATIVE_TOLERANCE * abs(answer))
    distinct = sorted((summary, x) for summary, x in mistakes if tolerance < abs(x - answer) < math.inf)
    name, operands = typesetter.format_inline(final.left.name), _format_operands(typesetter, equations)
    return Question(name, operands, answer, tolerance, distinct, hints)


def _list_operands(equation: Equation) -> list[NamedValue]:
    parts = equation.formula.walk() if equation.formula else ()
    return list(dict.fromkeys(part for part in parts if isinstance(part, NamedValue)))


def _format_operands(typesetter: Typesetter, equations: Sequence[Equation]) -> str:
    """The numbers that `equations` start from, with enough digits, and any function that a user defined."""
    results, digits = {equation.left for equation in equations}, typesetter.digits
    operands = dict.fromkeys(x for eq in reversed(equations) for x in _list_operands(eq) if x not in results)
    counts = (find_sufficient_digits(e.formula or e.left, e.left.value, digits) for e in equations)
    operand_typesetter = Typesetter(max([digits, *filter(None, counts)]))
    items = (operand_typesetter.format_inline(Call("=", (x.name, Number(x.value)))) for x in operands)
    definitions = typesetter.format_blocks(remove_numbers([eq for eq in equations if eq.is_definition]))
    return "".join([*definitions, *(format_element("span", item, class_="operand") for item in items)])


def _estimate_rounding_error(equations: Sequence[Equation]) -> float:
    """How far the last result can move when operands and intermediate results are rounded."""
    errors = {equation.left: 1e-12 * abs(equation.left.value) for equation in equations}
    for equation in equations:
        for x in _list_operands(equation):
            shift = errors.get(x, 0.0) + abs(float(f"{x.value:.{_WORKING_DIGITS}g}") - x.value)
            shifted = substitute_parts(equation.formula or x, {x: Number(x.value + shift)})
            errors[equation.left] += float(np.nan_to_num(abs(shifted.evaluate() - equation.left.value)))
    return errors[equations[-1].left]
