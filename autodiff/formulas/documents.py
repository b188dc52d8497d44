"""A list of blocks as text, Markdown, LaTeX or HTML. Long equations break at the same points in each."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from html import escape
from itertools import groupby
from typing import Any

from autodiff.formulas.blocks import Block, Equality, Heading, InlineText, LatexFigure, RightSides, Title
from autodiff.formulas.expressions import Formula
from autodiff.formulas.latex import LatexWriter, convert_for_pdflatex, convert_words, protect_from_markdown
from autodiff.formulas.mathml import MathMLWriter
from autodiff.formulas.writers import Writer

type Row = tuple[bool, str]  # whether it continues the side above, and its text

TEXT_WIDTH = 100  # columns
_TYPESET_WIDTH = 90  # columns of text that fit a page once typeset
_SUPERSCRIPT = re.compile("⁽[^⁾]*⁾")  # typeset above the subscript, so it has no width

_SIDE_STYLE = "display:inline-flex;flex-wrap:wrap;align-items:baseline;row-gap:.3em;margin:.2em 0"
_EQUATION_STYLE = "display:flex;align-items:baseline;margin:.25em 0"
_PREAMBLE = r"""\documentclass[fleqn]{article}
\usepackage[margin=2cm]{geometry}
\usepackage{amsmath,graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\setlength{\mathindent}{1em}
\setlength{\emergencystretch}{2em}
\allowdisplaybreaks
"""


def write_inline_text(
    text: InlineText, write_words: Callable[[str], str], write_formula: Callable[[Formula], str]
) -> str:
    """A heading or note, with its words and its formulas each written by their own function."""
    return "".join(write_words(x) if isinstance(x, str) else write_formula(x) for x in text.parts)


def _write_sides(right: RightSides, digits: int, writer_type: type[Writer]) -> list[list[str]]:
    """The segments of each side, of which the first starts with its equals sign."""
    writer = writer_type(digits)
    sides = [writer_type(side.digits, side.shows_values).write_segments(side.formula) for side in right.sides]
    for side in sides:
        side[0] = writer.write_infix("=") + side[0]
    if right.remark:
        sides[-1].append(writer.remark_gap + writer.write(right.remark))
    return sides


def _break_rows(block: Equality, digits: int, writer_type: type[Writer], width: int) -> list[Row]:
    """The sides in rows of at most `width` columns."""
    rows: list[Row] = []
    right, column, is_broken = block.build_sides(digits), 0, False
    texts = _write_sides(right, digits, Writer)
    sides = texts if writer_type is Writer else _write_sides(right, digits, writer_type)
    for text, side in zip(texts, sides):
        if writer_type is LatexWriter:
            text = [_SUPERSCRIPT.sub("", segment) for segment in text]
        lengths = [len(segment.partition("\n")[0]) for segment in text]
        if not rows or column + sum(lengths) > width or (is_broken and len(side) > 1):
            rows.append((False, ""))
            column, is_broken = 0, False
        for length, segment in zip(lengths, side):
            if column and column + length > width:
                rows.append((True, ""))
                column, is_broken = 2, True
            rows[-1] = (rows[-1][0], rows[-1][1] + segment)
            column += length
    return rows


def _group_equalities(blocks: Sequence[Any]) -> Iterator[InlineText | LatexFigure | list[Equality]]:
    """The blocks, with consecutive equalities gathered into a list."""
    for is_equality, run in groupby(blocks, lambda block: isinstance(block, Equality)):
        group = list(run)
        yield from [group] if is_equality else group


def write_text(blocks: Sequence[Block], digits: int) -> str:
    """Plain text, for a terminal."""
    writer = Writer(digits)
    lines: list[str] = []
    margin = "  " if any(type(block) is Heading for block in blocks) else ""
    for item in _group_equalities(blocks):
        if isinstance(item, Heading):
            heading = write_inline_text(item, str, writer.write)
            lines += ["", heading, "=" * len(heading)] if type(item) is Title else ["", heading]
        elif isinstance(item, InlineText):
            text = write_inline_text(item, str, lambda formula: writer.write(formula).replace(" ", "\u00a0"))
            lines += textwrap.wrap(text, TEXT_WIDTH, initial_indent=margin, subsequent_indent=margin)
        elif isinstance(item, list):
            lines += [line for equality in item for line in _write_text_equality(equality, digits, margin)]
    return "\n".join(lines).lstrip("\n").replace("\u00a0", " ")


def _write_text_equality(equality: Equality, digits: int, margin: str) -> Iterator[str]:
    left = margin + Writer(digits).write(equality.left)
    indent, rows = " " * len(left), _break_rows(equality, digits, Writer, TEXT_WIDTH - len(left))
    for k, (is_continuation, row) in enumerate(rows):
        start = (indent if k else left) + ("  " if is_continuation else "")
        yield start + row.replace("\n", f"\n{indent}   ")


def _write_aligned_rows(equalities: Sequence[Equality], digits: int) -> list[str]:
    """Rows for LaTeX's align, whose equals signs stand in one column."""
    writer, rows = LatexWriter(digits), []
    for equality in equalities:
        width = _TYPESET_WIDTH - len(Writer(digits).write(equality.left))
        for k, (is_continuation, row) in enumerate(_break_rows(equality, digits, LatexWriter, width)):
            left = "" if k else writer.write(equality.left) + " "
            rows.append(left + (r"&\qquad {}" if is_continuation else "&") + row.strip())
    return rows


def write_markdown(blocks: Sequence[Block], digits: int) -> str:
    """Markdown, with its mathematics between dollar signs."""

    def write_words(text: str) -> str:
        return escape(re.sub(r"([\\`*_\[\]$#|~])", r"\\\1", text), quote=False)

    def write_formula(formula: Formula) -> str:
        return f"${protect_from_markdown(LatexWriter(digits).write(formula)).strip()}$"

    paragraphs = []
    for item in _group_equalities(blocks):
        if isinstance(item, InlineText):
            marker = "### " if isinstance(item, Title) else "#### " if isinstance(item, Heading) else ""
            paragraphs.append(marker + write_inline_text(item, write_words, write_formula))
        elif isinstance(item, list):
            body = protect_from_markdown(" \\\\\n".join(_write_aligned_rows(item, digits)))
            paragraphs.append(f"$$\n\\begin{{aligned}}\n{body}\n\\end{{aligned}}\n$$")
    return "\n\n".join(paragraphs) + "\n"


def write_latex(blocks: Sequence[Block], digits: int, has_figures: bool = False) -> str:
    """The body of a LaTeX document. It needs amsmath, and with `has_figures` also graphicx."""
    writer = LatexWriter(digits)
    lines = []
    for item in _group_equalities(blocks):
        if isinstance(item, InlineText):
            text = write_inline_text(item, convert_words, lambda formula: rf"\({writer.write(formula)}\)")
            command = "section" if isinstance(item, Title) else "subsection"
            lines.append(f"\n\\{command}*{{{text}}}" if isinstance(item, Heading) else f"\n{text}")
        elif isinstance(item, LatexFigure):
            lines += [f"\n{item.source}"] if has_figures else []
        else:
            rows = _write_aligned_rows(item, digits)
            gap = "[1ex]" if any(r"\frac" in row for row in rows) else ""  # or stacked fractions nearly touch
            # \\* forbids a page break, before a row that continues an equation.
            ends = [rf" \\{'*' if row.startswith('&') else ''}{gap}" for row in rows[1:]]
            lines += [r"\begin{align*}", *map(str.__add__, rows, [*ends, ""]), r"\end{align*}"]
    return convert_for_pdflatex("\n".join(lines).strip()) + "\n"


def write_latex_document(blocks: Sequence[Block], digits: int) -> str:
    """A whole LaTeX document."""
    return f"{_PREAMBLE}\\begin{{document}}\n{write_latex(blocks, digits, True)}\\end{{document}}\n"


def write_html_inline(text: InlineText, digits: int, writer_type: type[MathMLWriter] = MathMLWriter) -> str:
    """The content of a heading or note, with no element around it."""
    return write_inline_text(
        text, escape, lambda formula: f"<math>{writer_type(digits).write(formula)}</math>"
    )


def write_html_block(block: Block, digits: int, writer_type: type[MathMLWriter] = MathMLWriter) -> str:
    """One block. Its CSS class is the lower-case name of its type, after "equality" if it is one."""
    class_name = type(block).__name__.lower()
    if isinstance(block, InlineText):
        tag = "h3" if isinstance(block, Title) else "h4" if isinstance(block, Heading) else "p"
        return f'<{tag} class="{class_name}">{write_html_inline(block, digits, writer_type)}</{tag}>'
    if isinstance(block, LatexFigure):
        return ""

    def write_math(content: str) -> str:
        return f'<math displaystyle="true">{content}</math>'

    # Browsers never break a <math>, so each segment is one, and each side is a box that wraps.
    writer, right = writer_type(digits), block.build_sides(digits)
    sides = "".join(
        f'<span class="side" style="{_SIDE_STYLE}">{"".join(map(write_math, side))}</span>'
        for side in _write_sides(right, digits, writer_type)
    )
    return (
        f'<div class="equality {class_name}" style="{_EQUATION_STYLE}">'
        f"<span>{write_math(writer.write(block.left))}</span><span>{sides}</span></div>"
    )


def write_html(blocks: Sequence[Block], digits: int) -> str:
    """A <div> with native MathML, which needs no script or style sheet, and wraps to its container."""
    body = "\n".join(write_html_block(block, digits) for block in blocks)
    return f'<div class="explanation" style="overflow-x:auto">\n{body}\n</div>'


def write_html_document(blocks: Sequence[Block], digits: int) -> str:
    """A whole web page."""
    title = next((block for block in blocks if isinstance(block, Title)), Title("Explanation"))
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f"<title>{escape(write_inline_text(title, str, Writer(digits).write))}</title>\n"
        '<meta name="viewport" content="width=device-width">\n'
        f'<body style="max-width:60em;margin:2em auto;padding:0 1em">\n{write_html(blocks, digits)}\n'
        "</body>\n</html>\n"
    )
