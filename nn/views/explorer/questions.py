"""The question for one number of a pass: its operands, hints and tolerance, and the known wrong answers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autodiff.explorer.markup import format_element
from autodiff.explorer.model import Question
from autodiff.explorer.typesetting import Typesetter
from autodiff.formulas.blocks import Block, Equation, EquationSide, RightSides
from autodiff.formulas.expressions import Call, NamedValue, Number, Symbol, substitute_parts
from autodiff.formulas.precision import find_sufficient_digits
from autodiff.formulas.worksheets import remove_numbers
from nn.backpropagation import Pass
from nn.checking import replay
from nn.checking.mistakes import HOMEWORK_MISTAKES, MISTAKES
from nn.checking.textbook import Key, ReferenceBackprop, list_keys

_WORKING_DIGITS = (
    3  # a learner may round each operand and intermediate result to this many significant digits
)
_MAX_RELATIVE_TOLERANCE = 0.1  # where operands cancel, their rounding could otherwise excuse any answer
_VARIANTS = replay.GRADIENT_VARIANTS + replay.COST_VARIANTS + replay.HOMEWORK_VARIANTS


class _UnfinishedEquation(Equation):
    """An equation with a question mark in place of its result."""

    def build_sides(self, digits: int) -> RightSides:
        return RightSides([*super().build_sides(digits).sides[:-1], EquationSide(Symbol("?"), digits)])


class MistakeTable:
    """What each known mistake gives when it is made in one step only, from right operands."""

    def __init__(self, p: Pass, lr: float | None) -> None:
        keys = list_keys(len(p.sizes), has_update=lr is not None)
        expected = ReferenceBackprop(p, lr).compute_in_order(keys)
        self._results: dict[Key, list[tuple[str, Any]]] = {key: [] for key in keys}
        for key in keys:
            for variant in _VARIANTS:
                backprop = replay.MistakeReplay(p, [variant], lr)
                backprop.results |= {other: expected[other] for other in keys if other != key}
                try:
                    with np.errstate(all="ignore"):
                        result = backprop[key]
                except ValueError:  # the mistake makes shapes that do not fit
                    continue
                if not np.allclose(result, expected[key], rtol=1e-9, atol=0):
                    self._results[key].append(((MISTAKES | HOMEWORK_MISTAKES)[variant.id].summary, result))

    def list_answers(self, key: Key, index: tuple[int, ...]) -> list[tuple[str, float]]:
        """The summary of each mistake that changes the quantity `key`, with its entry at `index`."""
        return list(dict.fromkeys((summary, float(result[index])) for summary, result in self._results[key]))


def make_question(
    typesetter: Typesetter, kind: str, blocks: Sequence[Block], mistakes: list[tuple[str, float]]
) -> Question:
    """The question for the result of the last of `blocks`, which are captions and equations."""
    equations = [block for block in blocks if isinstance(block, Equation)]
    *intermediates, final = equations
    if not math.isfinite(answer := final.left.value):
        raise ValueError(f"practice needs finite numbers, but this pass has a result of {answer}")
    captions = [block for block in blocks if not isinstance(block, Equation)]
    unfinished = _UnfinishedEquation(**vars(final))
    formulas = remove_numbers(equations) or [unfinished]
    hints = [
        "".join(typesetter.format_with_glossary([*captions, *shown]))
        for shown in (formulas, [*intermediates, unfinished], equations)
    ]
    tolerance = min(_estimate_rounding_error(equations), _MAX_RELATIVE_TOLERANCE * abs(answer))
    mistakes = [(summary, x) for summary, x in mistakes if tolerance + 1e-12 < abs(x - answer) < math.inf]
    name, operands = typesetter.format_inline(final.left.name), _format_operands(typesetter, equations)
    return Question(kind, name, operands, answer, tolerance, mistakes, hints)


def _list_operands(equation: Equation) -> list[NamedValue]:
    parts = equation.formula.walk() if equation.formula else ()
    return list(dict.fromkeys(part for part in parts if isinstance(part, NamedValue)))


def _format_operands(typesetter: Typesetter, equations: Sequence[Equation]) -> str:
    """The numbers that `equations` start from, with enough digits, and any function that a user defined."""
    results, digits = {equation.left for equation in equations}, typesetter.digits
    operands = dict.fromkeys(x for eq in reversed(equations) for x in _list_operands(eq) if x not in results)
    counts = (find_sufficient_digits(eq.formula, eq.left.value, digits) for eq in equations if eq.formula)
    operand_typesetter = Typesetter(max([digits, *filter(None, counts)]))
    items = (operand_typesetter.format_inline(Call("=", (x.name, Number(x.value)))) for x in operands)
    definitions = typesetter.format_blocks(remove_numbers([eq for eq in equations if eq.is_definition]))
    return "".join([*definitions, *(format_element("span", item, class_="operand") for item in items)])


def _estimate_rounding_error(equations: Sequence[Equation]) -> float:
    """How far the last result can move when operands and intermediate results are rounded."""
    errors: dict[NamedValue, float] = {}  # of each result, from its operands
    for equation in equations:
        result = equation.left
        errors[result] = 0.0
        for x in _list_operands(equation):
            shift = errors.get(x, 0.0) + abs(float(f"{x.value:.{_WORKING_DIGITS}g}") - x.value)
            shifted = substitute_parts(equation.formula or result, {x: Number(x.value + shift)})
            errors[result] += float(np.nan_to_num(abs(shifted.evaluate() - result.value)))
    return errors[equations[-1].left]
