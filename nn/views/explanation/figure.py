"""The network as a picture in plain LaTeX, so that a saved sheet needs no other file."""

import math
from collections.abc import Iterator
from itertools import pairwise

from autodiff.drawing.geometry import Point
from autodiff.formulas.blocks import LatexFigure
from autodiff.formulas.expressions import Formula, Number, Text
from autodiff.formulas.latex import LatexWriter
from nn.backpropagation import Pass
from nn.equations.symbols import make_symbol
from nn.network import MLP
from nn.notation import Notation
from nn.views.diagram.description import NetworkDiagram
from nn.views.explanation.matrix_forms import MAX_WORKED_UNITS

_PAGE_WIDTH = 480  # points, like every length here
_UNIT_SIZE, _LABEL_SIZE = (28, 28), (30, 14)
_CHARACTER_WIDTH, _LINE_HEIGHT, _HEADING_HEIGHT = 5, 11, 36
_MAX_LABELED_WEIGHTS, _MAX_LABELED_WIDTH = 60, 850  # a larger picture's weights would be too small to read


def make_figure(subject: MLP | Pass, notation: Notation) -> LatexFigure:
    """The units with their names. For the pass of a small network, each edge also has its weight."""
    return LatexFigure(_FigureWriter(subject, notation).write_figure())


class _FigureWriter:
    def __init__(self, subject: MLP | Pass, notation: Notation) -> None:
        self._notation, is_pass = notation, isinstance(subject, Pass)
        self._diagram = diagram = NetworkDiagram(subject, notation, MAX_WORKED_UNITS, is_ranked=is_pass)
        sizes = {}
        for l, units in diagram.visible_units.items():
            name_length = max(len(diagram.get_unit_name(l, j) or "") for j in units)
            sizes[l] = max(_UNIT_SIZE[0], _CHARACTER_WIDTH * name_length + 16), _UNIT_SIZE[1]
        labeled = diagram.compute_layout(sizes, _LABEL_SIZE)
        is_small = len(diagram.weights) <= _MAX_LABELED_WEIGHTS and labeled.width <= _MAX_LABELED_WIDTH
        has_weights = is_small and is_pass
        self._layout = labeled if has_weights else diagram.compute_layout(sizes)
        self._weights = diagram.get_entries(subject.theta) if has_weights else {}

    def write_figure(self) -> str:
        width, height = self._layout.width, self._layout.height + _HEADING_HEIGHT
        scale = min(1, _PAGE_WIDTH / width)
        lines = [
            rf"\begin{{center}}\setlength{{\unitlength}}{{1pt}}\scalebox{{{scale:.3f}}}{{%",
            rf"\begin{{picture}}({width:.0f},{height:.0f})",
            *self._generate_edges(),
            *self._generate_units(),
            *self._generate_headings(),
            r"\end{picture}}\end{center}",
        ]
        return "\n".join(lines)

    def _write_put(self, x: float, y: float, content: str) -> str:
        return rf"\put({x:.1f},{self._layout.height - y:.1f}){{{content}}}"

    def _write_label(self, x: float, y: float, label: Formula) -> str:
        return self._write_put(x, y, rf"\makebox(0,0){{\small\({LatexWriter().write(label)}\)}}")

    def _write_line(self, start: Point, end: Point) -> str:
        # LaTeX's own \line has only a few slopes.
        width, rise = end[0] - start[0], start[1] - end[1]
        rule = rf"\rule{{{math.hypot(width, rise):.1f}pt}}{{0.4pt}}"
        return self._write_put(
            *start, rf"\rotatebox{{{math.degrees(math.atan2(rise, width)):.2f}}}{{{rule}}}"
        )

    def _generate_edges(self) -> Iterator[str]:
        for weight, edge in self._layout.edges.items():
            yield from (self._write_line(*segment) for segment in pairwise(edge.points[::3]))
            if weight in self._weights and edge.label:
                yield self._write_label(edge.label.x, edge.label.y - 5, Number(self._weights[weight]))

    def _generate_units(self) -> Iterator[str]:
        for (l, j), box in self._layout.units.items():
            name = self._diagram.get_unit_name(l, j) if j else "+1"
            label = Text(name) if name else make_symbol(self._notation.get_name("a", l, j))
            yield self._write_put(box.x, box.y, rf"\oval({box.width:.1f},{box.height:.1f})")
            yield self._write_label(box.x, box.y, label)
        for _, (x, y) in self._layout.notes.values():
            yield self._write_label(x, y, Text("…"))

    def _generate_headings(self) -> Iterator[str]:
        columns, top = self._layout.columns, _LINE_HEIGHT / 2 - _HEADING_HEIGHT
        for l, column in columns.items():
            for k, line in enumerate(self._diagram.format_heading(l)):
                yield self._write_put(column.x, top + k * _LINE_HEIGHT, _write_heading(line))
            if l + 1 in columns:
                matrix = make_symbol(self._notation.get_name("theta", l))
                yield self._write_label((column.x + columns[l + 1].x) / 2, top + _LINE_HEIGHT, matrix)


def _write_heading(line: str) -> str:
    return rf"\makebox(0,0){{\small\strut\({LatexWriter().write(Text(line))}\)}}"
