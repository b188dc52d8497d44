"""The style of all pictures: color encodes sign, line width encodes magnitude, and all text is escaped."""

import html
import math
import unicodedata
from collections.abc import Iterable
from typing import Any

lazy import graphviz

from autodiff.drawing.geometry import Point, format_point
from autodiff.formatting import format_number

POSITIVE, NEGATIVE = "#1f77c4", "#ee8419"  # blue and orange, which color-blind readers can tell apart
INK, BACKWARD = "#1c2430", "#8c2478"  # the numbers of the forward pass, and those of the backward pass
MUTED, NEUTRAL, PANEL, PAPER = "#5d6877", "#a6aeba", "#f1f3f6", "#ffffff"
FONT = "DejaVu Sans,Verdana,sans-serif"  # the first has every sub- and superscript; the second, its widths
TITLE_FONT_SIZE, NOTE_FONT_SIZE = 15, 11
TITLE_ID, TITLE_LINE_HEIGHT = "title", 24
MIN_LINE_WIDTH, MAX_LINE_WIDTH = 0.6, 4.5  # points

_UNPRINTABLE_CATEGORIES = ("Cc", "Cs", "Cn")  # control characters, lone surrogates and unassigned codes


class Scale:
    """The color and line width of each number, relative to the largest of the numbers given."""

    def __init__(self, numbers: Iterable[float]) -> None:
        self.largest = float(max((abs(x) for x in numbers if math.isfinite(x)), default=0.0))

    def normalize(self, x: float) -> float:
        """|x| as a fraction of the largest, from 0 to 1."""
        return min(abs(x) / self.largest, 1.0) if self.largest and not math.isnan(x) else 0.0

    def get_color(self, x: float) -> str:
        """Blue above zero, orange below, and grey for zero or an undefined number."""
        return POSITIVE if x > 0 else NEGATIVE if x < 0 else NEUTRAL

    def get_width(self, x: float) -> float:
        """The width of a line in points. Even zero gets a visible one."""
        return round(MIN_LINE_WIDTH + (MAX_LINE_WIDTH - MIN_LINE_WIDTH) * self.normalize(x), 2)

    def get_tint(self, x: float) -> str:
        """A fill pale enough to write on. The square root keeps the sign of a small number visible."""
        return fade_color(self.get_color(x), 0.4 * math.sqrt(self.normalize(x)))


def fade_color(color: str, strength: float) -> str:
    """A color mixed with white: all white at strength 0, and unchanged at 1."""
    return "#" + bytes(round(255 - strength * (255 - part)) for part in bytes.fromhex(color[1:])).hex()


def estimate_text_width(text: str, size: float) -> float:
    """The width of text in the pictures' font, in points: close, and seldom too small."""
    ems = 0.0
    for c in text:
        if c in " .,|⁽⁾":
            ems += 0.33
        elif "⁰" <= c <= "₉" or c in "¹²³⟨⟩":
            ems += 0.41
        elif unicodedata.east_asian_width(c) in "WF" or c in "@%—…⋯":
            ems += 1.05
        else:
            ems += 1.0 if c in "MWmw" else 0.84 if c.isupper() or c in "=−" else 0.64
    return ems * size


def truncate_text(text: str, max_length: int) -> str:
    """`text`, shortened with an ellipsis if it has over `max_length` characters."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def make_graph(**attributes: str) -> Any:
    """An empty `graphviz.Digraph`. Its background is white, so that it is legible on a dark page."""
    font = {"fontname": FONT, "fontsize": "12", "fontcolor": INK}
    defaults = {"bgcolor": PAPER, "pad": "0.2", "labeljust": "l", "outputorder": "edgesfirst"}
    graph_attr, node_attr = font | defaults | attributes, font | {"shape": "plain"}
    return graphviz.Digraph("picture", graph_attr=graph_attr, node_attr=node_attr, edge_attr=font)


def add_title(graph: Any, heading: str | None, description: str = "", bottom: Point | None = None) -> None:
    """Add a bold `heading` and a `description` above a graph, as a node: its label is the legend.

    In a graph that has its own positions, the title stands on the point `bottom`.
    """
    texts = [format_text(line, INK, TITLE_FONT_SIZE, bold=True) for line in (heading or "").splitlines()]
    texts += [format_text(description, INK, TITLE_FONT_SIZE)] if description else []
    if height := len(texts) * TITLE_LINE_HEIGHT:
        table = format_table(format_cell(text, height=TITLE_LINE_HEIGHT) for text in texts)
        position = bottom and format_point((bottom[0], bottom[1] - height / 2))
        graph.node(TITLE_ID, f"<{table}>", id=TITLE_ID, height=str(height / 72), pos=position)


# Pieces of Graphviz's HTML-like labels. All text goes through `format_text`.


def format_text(text: str, color: str = INK, size: float = 12, bold: bool = False) -> str:
    """Markup that shows `text` exactly as typed. A control character is shown by its escape, as in \\t."""
    lines = []
    for line in text.split("\n"):
        visible = "".join(
            ascii(c)[1:-1] if unicodedata.category(c) in _UNPRINTABLE_CATEGORIES else c for c in line
        )
        escaped = html.escape(visible.replace("\\", "\\\\")) or " "  # Graphviz would expand \N, \G and so on
        lines.append(f"<b>{escaped}</b>" if bold else escaped)
    return f'<font color="{color}" point-size="{size:g}">{"<br/>".join(lines)}</font>'


def format_answer(x: float, digits: int, is_visible: bool) -> str:
    """A number as plain text, or the blank that a homework sheet has in its place."""
    return format_number(float(x), digits) if is_visible else "________"


def format_note(text: str, color: str = MUTED) -> str:
    """Markup for small text, as in a legend."""
    return format_text(text, color, NOTE_FONT_SIZE)


def format_cell(content: str = "", /, **attributes: object) -> str:
    """One cell of a table, around markup."""
    return f"<td{_format_attributes(attributes)}>{content}</td>"


def format_table(rows: Iterable[str], **attributes: object) -> str:
    """A table, by default without borders or padding. Each row is one or more cells."""
    attributes = {"border": 0, "cellborder": 0, "cellspacing": 0, "cellpadding": 0} | attributes
    return f"<table{_format_attributes(attributes)}>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def _format_attributes(attributes: dict[str, object]) -> str:
    return "".join(f' {name}="{value}"' for name, value in attributes.items())


def format_key(title: str, scale: Scale, fills: bool = False, signed: bool = True) -> str:
    """A line of a legend: sample lines, or sample fills, from the most negative to the most positive."""
    parts = [(format_note(title), round(estimate_text_width(title, NOTE_FONT_SIZE)) + 14)]
    for fraction in (-1, -0.25, 0.25, 1) if signed else (0.05, 0.25, 1):
        x = fraction * scale.largest
        height = 12 if fills else round(scale.get_width(x))
        color = scale.get_tint(x) if fills else scale.get_color(x)
        size = {"width": 22, "height": height, "fixedsize": "true"}
        number = format_number(x, 2)
        parts.append((format_table([format_cell(bgcolor=color, **size)], **size), 27))
        parts.append((format_note(number), round(estimate_text_width(number, NOTE_FONT_SIZE)) + 18))
    row = "".join(format_cell(markup, width=width, align="left") for markup, width in parts)
    # A fixed size keeps Graphviz from stretching this line to the length of the longest.
    total_width = sum(width for _, width in parts) + 20
    return format_table([row], width=total_width, height=20, fixedsize="true", align="left")


def add_legend(graph: Any, lines: Iterable[str], notes: Iterable[str]) -> None:
    """Put lines of markup under the picture, and under those the `notes`, which are plain text."""
    rows = (format_cell(line, align="left", balign="left") for line in (*lines, *map(format_note, notes)))
    graph.attr(label=f"<{format_table([format_cell(height=8), *rows], cellpadding=2)}>")
