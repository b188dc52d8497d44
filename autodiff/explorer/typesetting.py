"""Blocks, sections and tables as the HTML of a panel."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from autodiff import ops
from autodiff.explorer.markup import format_element
from autodiff.explorer.model import PLACEHOLDER_END, Panel
from autodiff.formatting import format_count, format_number
from autodiff.formulas.blocks import Block, InlineText, Note, Section, make_glossary
from autodiff.formulas.documents import write_html_block, write_html_inline
from autodiff.formulas.expressions import Formula, has_head
from autodiff.formulas.mathml import MathMLWriter

_MAX_UNBREAKABLE_SIZE = 5


class _PanelWriter(MathMLWriter):
    def is_unbreakable(self, formula: Formula) -> bool:
        # A phone needs more break points than paper, but brackets around a fraction must stay in one segment.
        has_fraction = any(has_head(part, ops.divide) for part in formula.walk())
        return super().is_unbreakable(formula) and (has_fraction or formula.size <= _MAX_UNBREAKABLE_SIZE)

    def write_power(self, base: str, exponent: Formula) -> str:
        # A placeholder can expand to a name that has a superscript.
        is_placeholder = base.endswith(f"{PLACEHOLDER_END}</mi>")
        return super().write_power(self.write_brackets(base) if is_placeholder else base, exponent)


class Typesetter:
    """Formats numbers and blocks with `digits` significant digits."""

    def __init__(self, digits: int) -> None:
        self.digits = digits

    def format_number(self, x: float) -> str:
        return format_number(float(x), self.digits)

    def describe_rounding(self) -> str:
        return f"Results are rounded to {format_count(self.digits, 'significant digit')} for display only."

    def format_inline(self, *parts: str | Formula) -> str:
        """Words and formulas, with no element around them."""
        return write_html_inline(InlineText(*parts), self.digits, _PanelWriter)

    def format_paragraph(self, *parts: str | Formula) -> str:
        return format_element("p", self.format_inline(*parts))

    def format_aside(self, *parts: str | Formula) -> str:
        """A paragraph in small print."""
        return format_element("p", self.format_inline(*parts), class_="aside")

    def format_blocks(self, blocks: Iterable[Block]) -> list[str]:
        return [write_html_block(block, self.digits, _PanelWriter) for block in blocks]

    def format_with_glossary(self, blocks: Sequence[Block]) -> list[str]:
        """The blocks, then the definitions of their functions that a calculator lacks."""
        notes = (block for block in make_glossary(blocks) if isinstance(block, Note))
        return [*self.format_blocks(blocks), *(self.format_aside(*note.parts) for note in notes)]

    def make_panel(self, section: Section, chapter: str = "", **fields: Any) -> Panel:
        """The panel that displays `section`. `fields` are further fields of `Panel`."""
        title = self.format_inline(*section.title.parts)
        return Panel(title, self.format_with_glossary(section.blocks), chapter, **fields)

    def format_table(self, headers: Sequence[str | Formula], rows: Iterable[Sequence[str | float]]) -> str:
        cell_rows = [[format_element("th", self.format_inline(header)) for header in headers]]
        for row in rows:
            texts = (escape(x) if isinstance(x, str) else self.format_number(x) for x in row)
            cell_rows.append([format_element("td", text) for text in texts])
        table = format_element("table", "".join(format_element("tr", "".join(row)) for row in cell_rows))
        return format_element("div", table, class_="scrollable")
