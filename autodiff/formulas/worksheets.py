"""A document without its answers (a homework sheet), without its formulas, or without numbers (a hint)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from autodiff.formatting import format_count
from autodiff.formulas.blocks import Block, Caption, Equation, Given, Heading, Identity, Note, Summary
from autodiff.formulas.expressions import Blank, Call, Formula, NamedValue, Number, Text


def make_worksheet(blocks: Sequence[Block], digits: int) -> list[Block]:
    """A name line and the instruction, then the blocks without their answers."""
    instruction = Note(
        "Fill in each blank, and show your working. Round each result to "
        f"{format_count(digits, 'significant digit')}. Later steps may use your rounded results."
    )
    return [Note("Name: ", Blank(), " ", Blank()), instruction, *_remove_answers(blocks)]


def _remove_answers(blocks: Sequence[Block]) -> list[Block]:
    """The blocks with a blank for each result. A number that is needed but not computed is given."""
    sheet: list[Block] = []
    available = {_make_key(block.left) for block in blocks if isinstance(block, Equation)}
    givens_index = 0  # where this section's givens go
    for block in blocks:
        if isinstance(block, Equation):
            for needed in _find_knowns(block.formula):
                # Every abridged sum has its own remainder, even if two have the same name.
                if (is_remainder := _is_remainder(needed)) or _make_key(needed) not in available:
                    available.add(_make_key(needed))
                    sheet.insert(len(sheet) if is_remainder else givens_index, Given(needed, needed))
                    givens_index += not is_remainder
            sheet.append(replace(block, is_blank=True))
        elif not isinstance(block, Summary):
            available.update(map(_make_key, _find_knowns(block.right) if isinstance(block, Given) else ()))
            sheet.append(block)
            givens_index = len(sheet) if isinstance(block, Heading) else givens_index
    return sheet


def remove_formulas(blocks: Sequence[Block]) -> list[Block]:
    """The givens, and each result or blank under its name alone."""
    kept: list[Block] = []
    for block in blocks:
        if isinstance(block, Equation):
            # Nobody can recall a user's own function, or which terms an abridged sum has left out.
            is_needed = block.is_definition or any(map(_is_remainder, _find_knowns(block.formula)))
            bare = replace(block, formula=block.formula if is_needed else None, earlier_forms=())
            kept += [] if block.is_intermediate else [bare]
        elif isinstance(block, Summary):
            kept.append(replace(block, forms=()))
        elif not isinstance(block, (Caption, Identity)):
            kept.append(block)
    return kept


def remove_numbers(blocks: Sequence[Block]) -> list[Block]:
    """Only the formulas, in symbols. A formula that is a constant would be an answer, so it is omitted."""
    return [
        Identity(block.left, (*block.earlier_forms, block.formula))
        for block in blocks
        if isinstance(block, Equation) and block.formula and not isinstance(block.formula, Number)
    ]


def _find_knowns(formula: Formula | None) -> Iterator[NamedValue]:
    return (part for part in (formula.walk() if formula else ()) if isinstance(part, NamedValue))


def _is_remainder(known: NamedValue) -> bool:
    return isinstance(known.name, Text)


def _make_key(known: NamedValue) -> tuple[Formula, str]:
    """What identifies a quantity: δ[3] of a batch is the δ that was computed under example 3."""
    name = known.name
    is_indexed = isinstance(name, Call) and name.head == "example"
    return name.args[0] if isinstance(name, Call) and is_indexed else name, f"{known.value + 0.0:.9e}"
