"""The drawing of any Module's pass, folded to its recorded groups and parameters."""

from collections.abc import Iterator, Sequence
from itertools import compress
from numbers import Real
from typing import Any

from autodiff import Value
from autodiff.drawing import Drawing, style
from autodiff.drawing.style import BACKWARD, INK, PANEL, PAPER, Scale, format_cell, format_text, truncate_text
from nn.backpropagation import Pass
from nn.notation import Notation
from nn.views.diagram.description import MAX_NAME_LENGTH, describe_pass
from nn.views.diagram.folding import FoldedBox, FoldedDiagram
from nn.views.diagram.options import DrawOptions

MAX_VECTOR_LENGTH = 6  # numbers of x, y or the output in the legend
MAX_BOXES_IN_ROW = 10  # more run downwards, since a page scrolls down but shrinks a wide picture


class ModuleRenderer:
    """Folds a pass, and writes it as DOT. A box with over `max_rows` numbers shows their means."""

    def __init__(self, p: Pass, notation: Notation, options: DrawOptions, max_rows: int) -> None:
        self.p, self.notation, self.options = p, notation, options
        self.delta_symbol, self.cost_symbol = (str(notation.get_symbol(q)) for q in ("delta", "J"))
        self.diagram = FoldedDiagram(p, max_rows)
        # On a homework sheet or a forward slide, no color or width may depend on a gradient.
        is_colored = options.answers and options.stage.has_backward
        # The flows are those of one example, so they say nothing about a batch.
        self.flow_scale = Scale(self.diagram.flows.values() if is_colored and p.m == 1 else [])
        self.delta_scale = Scale(x for box in self.diagram.recorded_boxes for *_, x in box.rows if is_colored)

    def make_drawing(self) -> Drawing:
        diagram = self.diagram
        direction = "LR" if len(diagram.recorded_boxes) <= MAX_BOXES_IN_ROW else "TB"
        graph = style.make_graph(rankdir=direction, nodesep="0.3", ranksep="0.45", nslimit="4")
        graph.edge_attr.update(arrowsize="0.7", dir="forward" if self.options.stage.has_forward else "back")
        for box in (*diagram.parameter_boxes, *diagram.recorded_boxes):
            graph.node(box.id, self._format_box(box), id=box.id)
        cost = format_text(f"{self.cost_symbol} = {self.options.format_number(self.p.J)}", bold=True)
        graph.node("loss", _format_frame([format_cell(cost, bgcolor=PANEL, cellpadding=8)]), id="loss")
        self._add_edges(graph)
        description = f"{type(self.p.net).__name__}, {describe_pass(self.p, self.options.digits)}"
        style.add_title(graph, self.options.title, description)
        style.add_legend(graph, self._format_keys(), self._list_notes())
        return Drawing(graph)

    def _add_edges(self, graph: Any) -> None:
        scale = self.flow_scale
        for (source, target), flow in self.diagram.flows.items():
            is_parameter = source.startswith("parameters")
            # A heavy edge stays short and straight, which lines the recorded groups up.
            attributes = {"color": style.MUTED, "weight": "1" if is_parameter else "8"}
            if is_parameter and self.options.stage.has_forward:  # or each would seem to belong to one row
                attributes["sametail"] = source
            if scale.largest:
                attributes |= {"color": scale.get_color(flow), "penwidth": str(scale.get_width(flow))}
                attributes["tooltip"] = f"mean |gradient| = {self.options.format_number(flow)}"
            graph.edge(source, target, id=f"{source}-to-{target}", **attributes)

    def _format_box(self, box: FoldedBox) -> str:
        stage, format_number, delta = self.options.stage, self.options.format_number, self.delta_symbol
        is_parameter = box.id.startswith("parameters")
        shown_columns = (is_parameter, stage.has_forward, stage.has_backward)

        def format_row(name: str, value: str, grad: str, fill: str = PAPER, size: float = 12) -> str:
            cells = [
                format_cell(style.format_note(truncate_text(name, MAX_NAME_LENGTH) + " "), align="left"),
                format_cell(format_text(value, INK, size), align="right"),
                format_cell(format_text(" " + grad, BACKWARD, size), align="right", bgcolor=fill),
            ]
            return "".join(compress(cells, shown_columns))

        headers = [format_text(truncate_text(box.title, 2 * MAX_NAME_LENGTH), bold=not is_parameter)]
        headers += [style.format_note(box.note)] if box.note else []
        rows = [format_cell(x, colspan=sum(shown_columns), bgcolor=PANEL, cellpadding=4) for x in headers]
        headings = ("value", "grad" if is_parameter else delta)
        if box.is_summary or (self.p.m > 1 and not is_parameter):
            headings = ("⟨|value|⟩" if box.is_summary else "⟨value⟩", f"⟨|{headings[1]}|⟩")
        rows.append(format_row(" ", *headings, size=10))
        for name, value, grad in box.rows:
            fill = PAPER if is_parameter else self.delta_scale.get_tint(grad)
            rows.append(format_row(name, format_number(value, is_parameter), format_number(grad), fill))
        return _format_frame(rows, style="dashed") if is_parameter else _format_frame(rows)

    def _format_vector(self, vector: Sequence[Any], names: Sequence[str] | None, is_given: bool) -> str:
        entries = [self.options.format_number(x, is_given) for x in vector[:MAX_VECTOR_LENGTH]]
        if names and len(names) == len(vector):
            entries = [f"{truncate_text(name, MAX_NAME_LENGTH)}: {x}" for name, x in zip(names, entries)]
        return f"[{', '.join([*entries, '…'] if len(vector) > MAX_VECTOR_LENGTH else entries)}]"

    def _describe_example(self) -> str:
        """The inputs, outputs and targets. The inputs are constants in the graph, so they have no box."""
        p, get_symbol = self.p, self.notation.get_symbol
        nodes = [node for node in p.output_nodes if isinstance(node, (Value, Real))]
        outputs = [node.data if isinstance(node, Value) else node for node in nodes]
        x = self._format_vector(p.X[0].tolist(), p.net.feature_names, is_given=True)
        y = self._format_vector(p.Y[0].tolist(), None, is_given=True)
        output = self._format_vector(outputs, p.net.class_names, is_given=False)
        return f"{get_symbol('x')} = {x},  output = {output},  {get_symbol('y')} = {y}"

    def _format_keys(self) -> Iterator[str]:
        """The lines of the legend that have colors."""
        p, delta, groups = self.p, self.delta_symbol, self.diagram.recorded_boxes
        if p.m == 1 and self.options.stage.has_forward:
            yield style.format_note(self._describe_example(), INK)
        if self.flow_scale.largest:
            title = "Mean |gradient| that an arrow carries back:"
            yield style.format_key(title, self.flow_scale, signed=False)
        if self.delta_scale.largest:
            is_signed = p.m == 1 and not all(box.is_summary for box in groups)
            title = f"Fills show {delta if is_signed else f'⟨|{delta}|⟩'}:"
            yield style.format_key(title, self.delta_scale, fills=True, signed=is_signed)
        if self.options.formulas and self.options.stage.has_backward:
            text = f"{delta} = ∂{self.notation.get_symbol('loss')}/∂value, " if groups else ""
            text += f"grad = ∂{self.cost_symbol}/∂parameter, summed over all of its uses"
            yield style.format_note(text, BACKWARD)

    def _list_notes(self) -> list[str]:
        p, groups = self.p, self.diagram.recorded_boxes
        notes = ["An arrow stands for all the operations between two boxes."]
        if any(box.title.endswith("]") for box in groups):
            notes[0] += " A number in [ ] after a recorded name is the call, from 0."
        if any(source == target for source, target in self.diagram.flows):
            notes.append("A loop shows that later values in a box are computed from earlier ones.")
        if p.m == 1 and p.lam:
            notes.append(f"The λ term leads straight from the parameters to {self.cost_symbol}.")
        if p.m > 1:
            notes.append(f"⟨ ⟩ is a mean, also over the {p.m:,} examples. To see one, draw p.example(i).")
            notes.append("The boxes and arrows are those of example 0.")
        elif any(box.is_summary for box in (*groups, *self.diagram.parameter_boxes)):
            notes.append("⟨ ⟩ is the mean over the numbers that a row stands for.")
        if not groups:
            notes.append('Nothing was recorded. To see inside the model, write h = nn.record("h", h) in it.')
        return notes


def _format_frame(rows: list[str], **options: str) -> str:
    table = style.format_table(rows, border=1, color=style.MUTED, cellpadding=2, bgcolor=PAPER, **options)
    return f"<{table}>"
