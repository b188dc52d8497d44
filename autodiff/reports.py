"""What every checker returns: a verdict that works in an `assert`, above the evidence for it."""

import sys
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path


class Report:
    """The result of a check. It is true if `ok`, and prints as its `verdict` and then its `details`.

    pytest shows only the first and last 118 characters of a failed assertion's object, so the verdict
    is one short line that stands alone, and the last detail should be the one that helps most.
    """

    def __init__(
        self,
        ok: bool,
        verdict: str,
        details: Iterable[str] = (),
        *,
        line_number: int | None = None,
        fix: str | None = None,
    ) -> None:
        self.ok = bool(ok)
        self.verdict = verdict
        self.details = [paragraph for paragraph in details if paragraph]
        self.line_number, self.fix = line_number, fix  # of the wrong statement, in a check of code

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n\n".join([self.verdict, *self.details])

    def _repr_html_(self) -> str:
        color = "#2e8540" if self.ok else "#d1372c"
        body = "".join(
            f'<pre style="margin:.8em 0 0;overflow-x:auto;white-space:pre">{escape(paragraph)}</pre>'
            for paragraph in self.details
        )
        # The two classes keep a notebook's MathJax away from any $ in a user's text.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore" style="border-left:4px solid {color};'
            f'padding:.2em .8em"><strong>{escape(self.verdict)}</strong>{body}</div>'
        )


def format_filename(path: str) -> str:
    """The base name of a file. IPython compiles each cell under a temporary name, and knows its number."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    cell_name = shell.compile.format_code_name(path) if shell else None
    return " ".join(cell_name) if cell_name else Path(path).name


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]], align: str = "") -> str:
    """Columns of text under a ruled header.

    `align` has a "<" or ">" for each column. By default the first is set left and the others right.
    """
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    sides = (align or "<").ljust(len(widths), ">")
    return "\n".join(
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(line, sides, widths)).rstrip()
        for line in lines
    )
