"""The drawing of an MLP or its pass, in layers.

Graphviz only paints it (`nop2`), because `dot` reorders units and separates labels from their edges.
"""

import textwrap
from collections.abc import Iterable

import numpy as np

from autodiff.drawing import Drawing, style
from autodiff.drawing.geometry import Connector, Point, Size, format_point
from autodiff.drawing.style import (
    BACKWARD,
    INK,
    MUTED,
    NEUTRAL,
    PANEL,
    Scale,
    estimate_text_width,
    format_cell,
    format_note,
    format_table,
    format_text,
)
from nn.views import pixels
from nn.views.diagram.description import NetworkDiagram, format_unit_id, format_weight_id
from nn.views.diagram.labels import LabelLine, NetworkLabels
from nn.views.diagram.layout import ARROWHEAD_LENGTH
from nn.views.diagram.options import STAGES, DrawOptions

# Beyond these, weights have no numbers by default: edges between two layers, and layers.
MAX_LABELED_EDGES, MAX_LABELED_LAYERS = 42, 6

_UNIT_FONT_SIZE, _UNIT_LINE_HEIGHT, _UNIT_PADDING = 12, 17, 18
_EDGE_FONT_SIZE, _EDGE_LINE_HEIGHT = 11, 14
_PIXEL_MARK_COLOR = "#12a868"


class NetworkRenderer:
    """Measures the labels, lays the diagram out, and writes it as DOT."""

    def __init__(self, diagram: NetworkDiagram, options: DrawOptions) -> None:
        self.diagram, self.options, self.labels = diagram, options, NetworkLabels(diagram, options)
        self.quantities = quantities = options.edge_quantities
        layers = diagram.visible_units
        # Bias edges count even without biases, so that `bias=False` changes nothing else.
        edge_count = max((len(layers[l]) + 1) * len(layers[l + 1]) for l in layers if l + 1 in layers)
        is_dense = edge_count > MAX_LABELED_EDGES
        is_too_large = is_dense or len(layers) > MAX_LABELED_LAYERS
        self.omits_edge_labels = bool(quantities) and options.numbers is None and is_too_large
        self.has_numbers = bool(quantities) and options.numbers is not False and not self.omits_edge_labels
        self.has_z = self.has_numbers or not is_dense
        self.has_arrowheads = options.stage.arrow_direction != "none"

        self.headings = {l: diagram.format_heading(l) for l in layers}
        heading_width = _measure_width(LabelLine(line) for lines in self.headings.values() for line in lines)
        unit_sizes = {l: self._measure_unit(l) for l in layers}
        self.layout = diagram.compute_layout(
            unit_sizes, self._measure_label(), heading_width, self.has_arrowheads
        )

        # On a homework sheet, no color or width may depend on an answer.
        is_colored = bool(quantities) and (options.answers or quantities[0] == "theta")
        self.edge_values = self.labels.entries[quantities[0]] if is_colored else {}
        is_tinted = diagram.p is not None and options.answers and options.stage.has_backward
        self.deltas = {
            (l, j): self.labels.compute_delta(l, j) for l, j in diagram.units if l > 1 and is_tinted
        }
        self.edge_scale, self.fill_scale = Scale(self.edge_values.values()), Scale(self.deltas.values())
        self.graph = style.make_graph(layout="nop2")

    def make_drawing(self) -> Drawing:
        self.graph.node_attr.update(shape="plain")
        self.graph.edge_attr.update(dir=self.options.stage.arrow_direction)
        self._add_headings()
        self._add_units()
        self._add_weights()
        if self.omits_edge_labels and len(self.headings) <= MAX_LABELED_LAYERS:
            self._add_largest_weights()
        self._add_input_image()
        self.graph.attr(label=style.format_legend(self._format_legend()))
        return Drawing(self.graph)

    def _measure_unit(self, l: int) -> Size:
        # The forward and backward slides share one layout, so that a lecture can switch between them.
        stages = [STAGES["forward"], STAGES["backward"]] if self.has_arrowheads else [self.options.stage]
        units = self.diagram.visible_units[l]
        labels = [self.labels.format_unit(l, j, stage, self.has_z) for j in units for stage in stages]
        width = _measure_width(line for lines in labels for line in lines) + _UNIT_PADDING
        if self._is_circle(l):
            return width, width
        return width, max(map(len, labels)) * _UNIT_LINE_HEIGHT + (24 if self.has_arrowheads else 12)

    def _is_circle(self, l: int) -> bool:
        return self.diagram.p is None and not self.has_arrowheads and not self.diagram.get_unit_name(l, 1)

    def _measure_label(self) -> Size | None:
        if not self.has_numbers:
            return None
        quantities = self.quantities
        if self.has_arrowheads and self.diagram.p:
            quantities = (*quantities, "theta", "D")
        lines = (self.labels.format_weight(q, weight) for weight in self.diagram.weights for q in quantities)
        return _measure_width(lines, _EDGE_FONT_SIZE) + 4, len(self.quantities) * _EDGE_LINE_HEIGHT + 10

    def _add_node(self, node_id: str, markup: str, position: Point, **attributes: str) -> None:
        self.graph.node(node_id, f"<{markup}>", id=node_id, pos=format_point(position), **attributes)

    def _add_headings(self) -> None:
        top = -_UNIT_LINE_HEIGHT * max(map(len, self.headings.values())) - 10
        user_lines = (self.options.title or "").splitlines()
        lines = [
            *(LabelLine(line, is_bold=True) for line in user_lines),
            LabelLine(self.labels.format_title()),
        ]
        width = max(self.layout.width, _measure_width(lines, style.TITLE_FONT_SIZE))
        markup = _format_lines(lines, style.TITLE_FONT_SIZE, style.TITLE_LINE_HEIGHT, width)
        self._add_node(
            style.TITLE_ID, markup, (width / 2, top - 14 - len(lines) * style.TITLE_LINE_HEIGHT / 2)
        )
        for l, (name, *details) in self.headings.items():
            texts = [format_text(name, bold=True), *(format_text(line, MUTED) for line in details)]
            table = format_table(format_cell(line, height=_UNIT_LINE_HEIGHT) for line in texts)
            self._add_node(
                f"layer-{l}", table, (self.layout.columns[l].x, top + len(texts) * _UNIT_LINE_HEIGHT / 2)
            )
        for note_id, (text, position) in self.layout.notes.items():
            if note_id == "layers-left-out":  # wrapped, to fit between two columns
                markup = format_text(textwrap.fill(text, width=9), MUTED)
            else:
                markup = format_text(text, MUTED, 9)
            self._add_node(note_id, markup, position)

    def _format_unit(self, l: int, j: int, width: float) -> str:
        if j == 0:
            return format_note("+1")
        first, *_ = lines = self.labels.format_unit(l, j, self.options.stage, self.has_z)
        if len(lines) == 1 and not first.widest_text:  # a name with no number is centered
            return format_text(first.text, bold=first.is_bold)
        return _format_lines(lines, _UNIT_FONT_SIZE, _UNIT_LINE_HEIGHT, width - _UNIT_PADDING)

    def _add_units(self) -> None:
        for (l, j), box in self.layout.units.items():
            fill = self.fill_scale.get_tint(self.deltas[l, j]) if (l, j) in self.deltas else PANEL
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
            attributes = {"color": NEUTRAL, "arrowsize": "0.8"}
            if (x := self.edge_values.get(weight)) is not None:
                opacity = 1.0 if self.has_numbers else 0.35 + 0.6 * scale.normalize(x)  # small weights recede
                color = f"{scale.get_color(x)}{round(255 * opacity):02x}"
                attributes |= {"color": color, "penwidth": str(scale.get_width(x))}
            lines = [self.labels.format_weight(quantity, weight) for quantity in self.quantities]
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
        entries, symbol = self.labels.entries[quantity], self.diagram.notation.get_symbol(quantity)
        heading = format_note(f"largest |{symbol}| of these lines")
        for l in sorted({l for l, _, _ in entries}):
            weights = sorted((weight for weight in entries if weight[0] == l), key=lambda w: -abs(entries[w]))
            rows = [format_cell(heading, align="left", colspan=len(self.quantities))]
            for weight in weights[:3]:
                lines = (self.labels.format_weight(q, weight) for q in self.quantities)
                texts = (format_text(line.text + "  ", line.color, _EDGE_FONT_SIZE) for line in lines)
                rows.append("".join(format_cell(text, align="left") for text in texts))
            x = (self.layout.columns[l].x + self.layout.columns[l + 1].x) / 2
            self._add_node(f"largest-{l}", format_table(rows, cellpadding=2), (x, self.layout.height + 50))

    def _add_input_image(self) -> None:
        """The example as an image, left of the inputs, with the pixels of the visible units marked."""
        p, order = self.diagram.p, self.options.order
        if p is None or p.m > 1 or order is None:
            return
        if (darkness := pixels.fold_input_image(p.X[0], order)) is None:
            return
        fills = np.array([[style.fade_color(INK, 0.8 * level) for level in row] for row in darkness])
        input_indices = np.array(self.diagram.visible_units[1]) - 1
        fills[np.unravel_index(input_indices, fills.shape, order)] = _PIXEL_MARK_COLOR
        side, y = 140 // len(fills), self.layout.height / 2
        rows = ("".join(format_cell(bgcolor=fill, width=side, height=side) for fill in row) for row in fills)
        self._add_node("image", format_table(rows, border=1, color=NEUTRAL), (-95, y))
        shape = f"{len(fills)} × {len(fills)}, by {'column' if order == 'F' else 'row'}"
        text = f"{self.diagram.notation.get_symbol('x')} as {shape};\nthe inputs shown\nare marked green"
        self._add_node("image-note", format_note(text), (-95, y + 100))

    def _format_legend(self) -> list[str]:
        p, is_batch, get_symbol = self.diagram.p, self.labels.is_batch, self.diagram.notation.get_symbol
        lines, notes = [], []
        if self.edge_scale.largest:
            lines.append(style.format_key(f"Lines show {get_symbol(self.quantities[0])}:", self.edge_scale))
        if self.fill_scale.largest:
            title = f"Fills show {self.labels.format_delta_name(get_symbol('delta'))}:"
            lines.append(style.format_key(title, self.fill_scale, fills=True, signed=not is_batch))
        if p is not None:
            stage = self.options.stage
            forward = format_text("→ forward pass     ", INK, style.NOTE_FONT_SIZE)
            backward = format_text(
                f"← backward pass{self._format_definitions()}", BACKWARD, style.NOTE_FONT_SIZE
            )
            lines.append(forward * stage.has_forward + backward * stage.has_backward)
            if is_batch:
                notes.append(f"⟨ ⟩ is the mean over the {p.m:,} examples. To see one, draw p.example(i).")
        notes += self.diagram.describe_omissions()
        if self.omits_edge_labels:
            notes.append("There is no room for a number on every line; numbers=True writes them anyway.")
        return [*lines, *map(format_note, notes)]

    def _format_definitions(self) -> str:
        if not self.options.formulas:
            return ""
        delta, loss, z, J, theta, m = map(
            self.diagram.notation.get_symbol, ("delta", "loss", "z", "J", "theta", "m")
        )
        definitions = [
            f"{delta} = ∂{loss}/∂{z}" + (f" of one example (no 1/{m})" if self.labels.is_batch else "")
        ]
        meanings = {"D": f"∂{J}/∂{theta}", "Delta": f"the sum over examples of ∂{loss}/∂{theta}"}
        for quantity, meaning in meanings.items():
            symbol = str(self.diagram.notation.get_symbol(quantity))
            if quantity in self.quantities and symbol != meaning:
                definitions.append(f"{symbol} = {meaning}")
        return f": {', '.join(definitions)}"


def _measure_width(lines: Iterable[LabelLine], font_size: float = _UNIT_FONT_SIZE) -> float:
    return max(
        estimate_text_width(line.widest_text or line.text, font_size * (1.12 if line.is_bold else 1))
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
