"""The drawing of an MLP or its pass, in layers.

Graphviz only paints it (`nop2`), because `dot` reorders units and separates labels from their edges.
"""

import textwrap
from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple

import numpy as np

from autodiff.drawing import Drawing, style
from autodiff.drawing.geometry import Connector, Point, Size, format_point
from autodiff.drawing.style import BACKWARD, INK, MUTED, Scale, format_cell, format_table, format_text
from autodiff.formatting import format_number
from autodiff.formulas.expressions import select_largest
from nn.views import pixels
from nn.views.diagram.description import MAX_NAME_LENGTH, NetworkDiagram, format_unit_id, format_weight_id
from nn.views.diagram.layout import ARROWHEAD_LENGTH, WeightIndex
from nn.views.diagram.options import STAGES, DrawOptions, Stage

# Beyond these, weights have no numbers by default: edges between two layers, and layers.
MAX_LABELED_EDGES, MAX_LABELED_LAYERS = 42, 6

_UNIT_FONT_SIZE, _UNIT_LINE_HEIGHT, _UNIT_PADDING = 12, 17, 18
_EDGE_FONT_SIZE, _EDGE_LINE_HEIGHT = 11, 14
_PIXEL_MARK_COLOR = "#12a868"


class LabelLine(NamedTuple):
    """One line of text. `widest_text` reserves the same room on a homework sheet as on its key."""

    text: str
    color: str = INK
    widest_text: str = ""
    is_bold: bool = False


class NetworkRenderer:
    """Measures the labels, lays the diagram out, and writes it as DOT. In a batch, units show means."""

    def __init__(self, diagram: NetworkDiagram, options: DrawOptions) -> None:
        self.diagram, self.options, self.p, self.notation = diagram, options, diagram.p, diagram.notation
        self.is_batch = self.p is not None and self.p.m > 1
        self.quantities = quantities = options.edge_quantities
        available = ("theta", "Delta", "D") if self.p else ("theta",)
        self.entries = {q: diagram.get_entries(getattr(self.p or diagram.net, q)) for q in available}

        layers = diagram.visible_units
        # Bias edges count even without biases, so that `bias=False` changes nothing else.
        edge_count = max((len(layers[l]) + 1) * len(layers[l + 1]) for l in layers if l + 1 in layers)
        is_too_large = edge_count > MAX_LABELED_EDGES or len(layers) > MAX_LABELED_LAYERS
        self.omits_edge_labels = bool(quantities) and options.numbers is None and is_too_large
        self.has_numbers = bool(quantities) and options.numbers is not False and not self.omits_edge_labels
        self.has_z = self.has_numbers or edge_count <= MAX_LABELED_EDGES
        self.has_arrowheads = options.stage.arrow_direction != "none"

        self.headings = {l: diagram.format_heading(l) for l in layers}
        self.layout = diagram.compute_layout(
            {l: self._measure_unit(l) for l in layers},
            self._measure_label(),
            min_column_width=_measure_width(LabelLine(x) for lines in self.headings.values() for x in lines),
            has_arrowheads=self.has_arrowheads,
        )

        # On a homework sheet, no color or width may depend on an answer.
        is_colored = bool(quantities) and (options.answers or quantities[0] == "theta")
        self.edge_values = self.entries[quantities[0]] if is_colored else {}
        is_tinted = self.p is not None and options.answers and options.stage.has_backward
        self.deltas = {
            (l, j): self._compute_mean("delta", l, j) for l, j in diagram.units if l > 1 and is_tinted
        }
        self.edge_scale, self.fill_scale = Scale(self.edge_values.values()), Scale(self.deltas.values())
        self.graph = style.make_graph(layout="nop2")

    def make_drawing(self) -> Drawing:
        self.graph.edge_attr.update(dir=self.options.stage.arrow_direction)
        self._add_headings()
        self._add_units()
        self._add_weights()
        if self.omits_edge_labels and len(self.headings) <= MAX_LABELED_LAYERS:
            self._add_largest_weights()
        self._add_input_image()
        self._add_legend()
        return Drawing(self.graph)

    # Labels.

    def _compute_mean(self, quantity: str, l: int, j: int) -> float:
        """A unit's z, a, y or δ. In a batch, the mean, and for δ of |δ|, since both signs would cancel."""
        assert self.p is not None
        column = np.atleast_2d(self.p.Y if quantity == "y" else getattr(self.p, quantity)[l])[:, j - 1]
        return float((abs(column) if quantity == "delta" and self.is_batch else column).mean())

    def _format_mean_name(self, quantity: str, name: object) -> str:
        """What `_compute_mean` is called, given the name of the quantity."""
        return str(name) if not self.is_batch else f"⟨|{name}|⟩" if quantity == "delta" else f"⟨{name}⟩"

    def _format_equation(self, name: object, x: float, is_backward: bool, is_given: bool) -> LabelLine:
        number = format_number(x, self.options.digits)
        widest = number if is_given else max(number, "0" * (self.options.digits + 3), key=len)
        text = f"{name} = {self.options.format_number(x, is_given)}"
        return LabelLine(text, BACKWARD if is_backward else INK, f"{name} = {widest}")

    def _format_weight(self, quantity: str, weight: WeightIndex) -> LabelLine:
        name, is_given = self.notation.get_name(quantity, *weight), quantity == "theta"
        return self._format_equation(name, self.entries[quantity][weight], not is_given, is_given)

    def _list_unit_lines(self, l: int, j: int, stage: Stage) -> list[LabelLine]:
        """The lines inside a unit, in the order in which they are computed."""
        p, lines = self.p, []
        names = {q: str(self.notation.get_name(q, l, j)) for q in ("z", "a", "y", "delta")}
        if l == 1:
            names["a"] = style.truncate_text(str(self.notation.get_name("x", l, j)), MAX_NAME_LENGTH)
        elif label := self.diagram.get_unit_name(l, j):
            lines.append(LabelLine(label if label[0].isalpha() else f"class {label}", is_bold=True))
            names["y"] = str(self.notation.get_symbol("y"))
        is_shown = {
            "z": stage.has_forward and l > 1 and self.has_z,
            "a": stage.has_forward,
            "y": stage.has_forward and p and l == len(p.sizes) and p.Y.shape[1] == p.sizes[-1],
            "delta": stage.has_backward and l > 1,
        }
        for q in [q for q in names if p and is_shown[q]]:
            name, mean = self._format_mean_name(q, names[q]), self._compute_mean(q, l, j)
            lines.append(self._format_equation(name, mean, q == "delta", is_given=l == 1 or q == "y"))
        return lines or [LabelLine(names["a"])]

    def _measure_unit(self, l: int) -> Size:
        # The forward and backward slides share one layout, so that a lecture can switch between them.
        stages = [STAGES["forward"], STAGES["backward"]] if self.has_arrowheads else [self.options.stage]
        labels = [
            self._list_unit_lines(l, j, stage) for j in self.diagram.visible_units[l] for stage in stages
        ]
        width = _measure_width(line for lines in labels for line in lines) + _UNIT_PADDING
        height = max(map(len, labels)) * _UNIT_LINE_HEIGHT + (24 if self.has_arrowheads else 12)
        return width, width if self._is_circle(l) else height

    def _is_circle(self, l: int) -> bool:
        return self.p is None and not self.has_arrowheads and not self.diagram.get_unit_name(l, 1)

    def _measure_label(self) -> Size | None:
        if not self.has_numbers:
            return None
        quantities = self.quantities
        if self.has_arrowheads and self.p:
            quantities = (*quantities, "theta", "D")
        lines = (self._format_weight(q, weight) for weight in self.diagram.weights for q in quantities)
        return _measure_width(lines, _EDGE_FONT_SIZE) + 4, len(self.quantities) * _EDGE_LINE_HEIGHT + 10

    # DOT.

    def _add_node(self, node_id: str, markup: str, position: Point, **attributes: str) -> None:
        self.graph.node(node_id, f"<{markup}>", id=node_id, pos=format_point(position), **attributes)

    def _add_headings(self) -> None:
        top = -_UNIT_LINE_HEIGHT * max(map(len, self.headings.values())) - 10
        description = self.diagram.format_title(self.options.digits)
        if self.p:
            description += f":  {self.notation.get_symbol('J')} = {self.options.format_number(self.p.J)}"
        style.add_title(self.graph, self.options.title, description, (self.layout.width / 2, top - 14))
        for l, (name, *details) in self.headings.items():
            texts = [format_text(name, bold=True), *(format_text(line, MUTED) for line in details)]
            table = format_table(format_cell(line, height=_UNIT_LINE_HEIGHT) for line in texts)
            y = top + len(texts) * _UNIT_LINE_HEIGHT / 2
            self._add_node(f"layer-{l}", table, (self.layout.columns[l].x, y))
        for note_id, (text, position) in self.layout.notes.items():
            if note_id == "layers-left-out":  # wrapped, to fit between two columns
                markup = format_text(textwrap.fill(text, width=9), MUTED)
            else:
                markup = format_text(text, MUTED, 9)
            self._add_node(note_id, markup, position)

    def _format_unit(self, l: int, j: int, width: float) -> str:
        if j == 0:
            return style.format_note("+1")
        first, *_ = lines = self._list_unit_lines(l, j, self.options.stage)
        if len(lines) == 1 and not first.widest_text:  # a name with no number is centered
            return format_text(first.text, bold=first.is_bold)
        return _format_lines(lines, _UNIT_FONT_SIZE, _UNIT_LINE_HEIGHT, width - _UNIT_PADDING)

    def _add_units(self) -> None:
        for (l, j), box in self.layout.units.items():
            fill = self.fill_scale.get_tint(self.deltas[l, j]) if (l, j) in self.deltas else style.PANEL
            self._add_node(
                format_unit_id(l, j),
                self._format_unit(l, j, box.width),
                (box.x, box.y),
                shape="circle" if j == 0 or self._is_circle(l) else "box",
                style="rounded,filled" if j else "dashed,filled",
                fixedsize="shape",
                width=f"{box.width / 72:.3f}",
                height=f"{box.height / 72:.3f}",
                margin="0",
                color=MUTED,
                fillcolor=fill if j else style.PAPER,
            )

    def _add_weights(self) -> None:
        scale = self.edge_scale
        for weight, connector in self.layout.edges.items():
            attributes = {"color": style.NEUTRAL, "arrowsize": "0.8"}
            if (x := self.edge_values.get(weight)) is not None:
                opacity = 1.0 if self.has_numbers else 0.35 + 0.6 * scale.normalize(x)  # small weights recede
                color = f"{scale.get_color(x)}{round(255 * opacity):02x}"
                attributes |= {"color": color, "penwidth": str(scale.get_width(x))}
            lines = [self._format_weight(quantity, weight) for quantity in self.quantities]
            if box := connector.label:  # the first line goes above the edge, and a second below it
                markup = _format_lines(lines, _EDGE_FONT_SIZE, _EDGE_LINE_HEIGHT + 4, box.width - 4)
                position = (box.x, box.y if len(lines) > 1 else box.y - 10)
                attributes |= {"label": f"<{markup}>", "lp": format_point(position)}
            elif lines:
                attributes["tooltip"] = ", ".join(line.text for line in lines)
            l, j, i = weight
            endpoints = format_unit_id(l, i), format_unit_id(l + 1, j)
            path = _format_path(connector, self.options.stage.arrow_direction)
            self.graph.edge(*endpoints, id=format_weight_id(*weight), pos=path, **attributes)

    def _add_largest_weights(self) -> None:
        """Under each layer of edges without numbers, list the three with the largest magnitudes."""
        quantity = self.quantities[-1] if self.options.answers else "theta"
        entries, symbol = self.entries[quantity], self.notation.get_symbol(quantity)
        heading = style.format_note(f"largest |{symbol}| of these lines")
        for l in sorted({l for l, _, _ in entries}):
            weights = [weight for weight in entries if weight[0] == l]
            rows = [format_cell(heading, align="left", colspan=len(self.quantities))]
            for k in select_largest((abs(entries[weight]) for weight in weights), 3):
                lines = (self._format_weight(q, weights[k]) for q in self.quantities)
                texts = (format_text(line.text + "  ", line.color, _EDGE_FONT_SIZE) for line in lines)
                rows.append("".join(format_cell(text, align="left") for text in texts))
            x = (self.layout.columns[l].x + self.layout.columns[l + 1].x) / 2
            self._add_node(f"largest-{l}", format_table(rows, cellpadding=2), (x, self.layout.height + 50))

    def _add_input_image(self) -> None:
        """The example as an image, left of the inputs, with the pixels of the visible units marked."""
        p, order = self.p, self.options.order
        if p is None or p.m > 1 or order is None:
            return
        if (darkness := pixels.fold_input_image(p.X[0], order)) is None:
            return
        fills = np.array([[style.fade_color(INK, 0.8 * level) for level in row] for row in darkness])
        input_indices = np.array(self.diagram.visible_units[1]) - 1
        fills[np.unravel_index(input_indices, fills.shape, order)] = _PIXEL_MARK_COLOR
        side, y = 140 // len(fills), self.layout.height / 2
        rows = ("".join(format_cell(bgcolor=fill, width=side, height=side) for fill in row) for row in fills)
        self._add_node("image", format_table(rows, border=1, color=style.NEUTRAL), (-95, y))
        shape = f"{len(fills)} × {len(fills)}, by {'column' if order == 'F' else 'row'}"
        text = f"{self.notation.get_symbol('x')} as {shape};\nthe inputs shown\nare marked green"
        self._add_node("image-note", style.format_note(text), (-95, y + 100))

    def _add_legend(self) -> None:
        stage, get_symbol, lines = self.options.stage, self.notation.get_symbol, []
        if self.edge_scale.largest:
            lines.append(style.format_key(f"Lines show {get_symbol(self.quantities[0])}:", self.edge_scale))
        if self.fill_scale.largest:
            title = f"Fills show {self._format_mean_name('delta', get_symbol('delta'))}:"
            lines.append(style.format_key(title, self.fill_scale, fills=True, signed=not self.is_batch))
        notes = self.diagram.describe_omissions()
        if self.p is not None:
            backward = "← backward pass" + (self._format_definitions() if self.options.formulas else "")
            texts = style.format_note("→ forward pass     ", INK), style.format_note(backward, BACKWARD)
            lines.append("".join(compress(texts, (stage.has_forward, stage.has_backward))))
        if self.p and self.is_batch:
            notes.insert(0, f"⟨ ⟩ is the mean over the {self.p.m:,} examples. To see one, draw p.example(i).")
        if self.omits_edge_labels:
            notes.append("There is no room for a number on every line; numbers=True writes them anyway.")
        style.add_legend(self.graph, lines, notes)

    def _format_definitions(self) -> str:
        delta, loss, z, J, theta, m = map(self.notation.get_symbol, ("delta", "loss", "z", "J", "theta", "m"))
        text = f": {delta} = ∂{loss}/∂{z}" + (f" of one example (no 1/{m})" if self.is_batch else "")
        meanings = {"D": f"∂{J}/∂{theta}", "Delta": f"the sum over examples of ∂{loss}/∂{theta}"}
        for quantity, meaning in meanings.items():
            if quantity in self.quantities and (symbol := str(self.notation.get_symbol(quantity))) != meaning:
                text += f", {symbol} = {meaning}"
        return text


def _measure_width(lines: Iterable[LabelLine], font_size: float = _UNIT_FONT_SIZE) -> float:
    return max(
        style.estimate_text_width(line.widest_text or line.text, font_size * (1.12 if line.is_bold else 1))
        for line in lines
    )


def _format_lines(lines: list[LabelLine], font_size: float, line_height: int, width: float) -> str:
    """A left-aligned table, so that lines stay aligned when the viewer's font is narrower."""
    texts = (format_text(line.text, line.color, font_size, line.is_bold) for line in lines)
    return format_table(
        (format_cell(text, align="left", height=line_height) for text in texts), width=round(width)
    )


def _format_path(connector: Connector, arrow_direction: str) -> str:
    """Graphviz's `pos` for an edge. The curve stops short of an arrowhead's tip."""
    points, prefix = list(connector.points), ""
    if arrow_direction != "none":
        marker, indices, shift = ("e", (-1, -2), -1) if arrow_direction == "forward" else ("s", (0, 1), 1)
        prefix = f"{marker},{format_point(points[indices[0]])} "
        for k in indices:
            points[k] = (points[k][0] + shift * ARROWHEAD_LENGTH, points[k][1])
    return prefix + " ".join(map(format_point, points))
