"""The drawing of any Module's pass, folded to its recorded groups and parameters."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np

from autodiff import Value
from autodiff.drawing import Drawing, style
from autodiff.drawing.style import BACKWARD, INK, MUTED, PANEL, PAPER, Scale, format_cell, format_text
from autodiff.formatting import format_count
from nn._internal.validation import Array
from nn.backpropagation import Pass
from nn.notation import Notation
from nn.views.diagram.description import MAX_NAME_LENGTH, describe_pass
from nn.views.diagram.folding import FoldedDiagram, ParameterGroup, RecordedGroup
from nn.views.diagram.options import DrawOptions

MAX_VECTOR_LENGTH = 6  # numbers of x, y or the output in the legend
MAX_CALL_BOXES = 6  # which fit on a slide; the names that were recorded several times share them
MAX_BOXES_IN_ROW = 10  # more run downwards, since a page scrolls down but shrinks a wide picture


class ModuleRenderer:
    """Folds a pass, and writes it as DOT. A box with over `max_rows` numbers shows their means."""

    def __init__(self, p: Pass, notation: Notation, options: DrawOptions, max_rows: int) -> None:
        self.p, self.notation, self.options, self.max_rows = p, notation, options, max_rows
        self.delta_symbol, self.cost_symbol = (str(notation.get_symbol(q)) for q in ("delta", "J"))
        example = p if p.m == 1 else p.example(0)
        repeated_count = sum(len(calls) > 1 for calls in example.recorded_nodes.values())
        max_calls = MAX_CALL_BOXES // max(repeated_count, 1)
        # Unrolling needs three boxes: the first call, the last, and those between.
        self.diagram = diagram = FoldedDiagram(p, example, max_calls if max_calls >= 3 else 1)
        self.theta = p.net.unroll()
        # On a homework sheet or a forward slide, no color or width may depend on a gradient.
        is_colored = options.answers and options.stage.has_backward
        # The flows are those of one example, so they say nothing about a batch.
        self.flow_scale = Scale(diagram.flows.values() if is_colored and p.m == 1 else [])
        self.delta_scale = Scale(x for g in diagram.groups for x in self._summarize_group(g)[1] if is_colored)

    def make_drawing(self) -> Drawing:
        direction = "LR" if len(self.diagram.groups) <= MAX_BOXES_IN_ROW else "TB"
        graph = style.make_graph(rankdir=direction, nodesep="0.3", ranksep="0.45", nslimit="4")
        graph.edge_attr.update(arrowsize="0.7", dir="forward" if self.options.stage.has_forward else "back")
        cost = format_text(f"{self.cost_symbol} = {self.options.format_number(self.p.J)}", bold=True)
        boxes = {key: self._format_parameters(arrays) for key, arrays in self.diagram.parameter_boxes.items()}
        boxes |= {group.id: self._format_group(group) for group in self.diagram.groups}
        boxes["loss"] = _format_box([format_cell(cost, bgcolor=PANEL, cellpadding=8)])
        for box_id, markup in boxes.items():
            graph.node(box_id, f"<{markup}>", id=box_id)
        self._add_edges(graph)
        description = f"{type(self.p.net).__name__}, {describe_pass(self.p, self.options.digits)}"
        style.add_title(graph, self.options.title, description)
        style.add_legend(graph, self._format_keys(), self._list_notes())
        return Drawing(graph)

    def _add_edges(self, graph: Any) -> None:
        scale = self.flow_scale
        for (source, target), flow in self.diagram.flows.items():
            is_parameter = source in self.diagram.parameter_boxes
            # A heavy edge stays short and straight, which lines the recorded groups up.
            attributes = {"color": MUTED, "weight": "1" if is_parameter else "8"}
            if is_parameter and self.options.stage.has_forward:  # or each would seem to belong to one row
                attributes["sametail"] = source
            if scale.largest:
                attributes |= {"color": scale.get_color(flow), "penwidth": str(scale.get_width(flow))}
                attributes["tooltip"] = f"mean |gradient| = {self.options.format_number(flow)}"
            graph.edge(source, target, id=f"{source}-to-{target}", **attributes)

    def _format_vector(self, vector: Sequence[Any], names: Sequence[str] | None, is_given: bool) -> str:
        entries = [self.options.format_number(x, is_given) for x in vector[:MAX_VECTOR_LENGTH]]
        if names and len(names) == len(vector):
            entries = [
                f"{style.truncate_text(name, MAX_NAME_LENGTH)}: {x}" for name, x in zip(names, entries)
            ]
        return f"[{', '.join([*entries, '…'] if len(vector) > MAX_VECTOR_LENGTH else entries)}]"

    def _describe_example(self) -> str:
        """The inputs, outputs and targets. The inputs are constants in the graph, so they have no box."""
        p, get_symbol = self.p, self.notation.get_symbol
        outputs = [
            x.data if isinstance(x, Value) else x for x in p.output_nodes if isinstance(x, (Value, Real))
        ]
        x = self._format_vector(p.X[0].tolist(), p.net.feature_names, is_given=True)
        y = self._format_vector(p.Y[0].tolist(), None, is_given=True)
        output = self._format_vector(outputs, p.net.class_names, is_given=False)
        return f"{get_symbol('x')} = {x},  output = {output},  {get_symbol('y')} = {y}"

    def _format_row(self, name: str, value: str, grad: str, fill: str = PAPER, size: float = 12) -> str:
        """A name, a forward number and a backward number, without those that the stage omits."""
        stage, cells = self.options.stage, []
        if name:
            cells.append(
                format_cell(style.format_note(style.truncate_text(name, MAX_NAME_LENGTH) + " "), align="left")
            )
        if stage.has_forward:
            cells.append(format_cell(format_text(value, INK, size), align="right"))
        if stage.has_backward:
            cells.append(format_cell(format_text(" " + grad, BACKWARD, size), align="right", bgcolor=fill))
        return "".join(cells)

    def _format_header(self, markup: str, has_names: bool) -> str:
        column_count = has_names + self.options.stage.has_forward + self.options.stage.has_backward
        return format_cell(markup, colspan=column_count, bgcolor=PANEL, cellpadding=4)

    def _is_listed(self, group: RecordedGroup) -> bool:
        return group.is_single_call and len(group.nodes) <= self.max_rows

    def _summarize_group(self, group: RecordedGroup) -> tuple[Array, Array]:
        """The forward and the backward number of each row of a box."""
        if not self._is_listed(group):
            return np.array([np.nanmean(abs(group.values))]), np.array([np.nanmean(abs(group.grads))])
        grads = abs(group.grads) if self.p.m > 1 else group.grads
        return np.nanmean(group.values, axis=0), np.nanmean(grads, axis=0)

    def _format_group(self, group: RecordedGroup) -> str:
        title = format_text(style.truncate_text(group.title, 2 * MAX_NAME_LENGTH), bold=True)
        rows, headings = [self._format_header(title, False)], ("value", self.delta_symbol)
        if not self._is_listed(group):
            rows.append(self._format_header(style.format_note(group.size_text), False))
            headings = ("⟨|value|⟩", f"⟨|{self.delta_symbol}|⟩")
        elif self.p.m > 1:
            headings = ("⟨value⟩", f"⟨|{self.delta_symbol}|⟩")
        rows.append(self._format_row("", *headings, size=10))
        for value, grad in zip(*self._summarize_group(group)):
            fill = self.delta_scale.get_tint(grad)
            rows.append(
                self._format_row(
                    "", self.options.format_number(value), self.options.format_number(grad), fill
                )
            )
        return _format_box(rows)

    def _format_parameters(self, arrays: Sequence[ParameterGroup]) -> str:
        count = sum(len(array.nodes) for array in arrays)
        numbers = np.array([self.theta, self.p.grad]).T  # a row for each parameter
        if count <= self.max_rows:
            headings = ("value", "grad")
            entries = [(name, numbers[k]) for x in arrays for name, k in zip(x.element_names, x.indices)]
        else:
            headings = ("⟨|value|⟩", "⟨|grad|⟩")
            entries = [
                (f"{x.name} ({len(x.indices):,})", abs(numbers[x.indices]).mean(axis=0)) for x in arrays
            ]
        rows = [self._format_header(format_text(format_count(count, "parameter")), True)]
        rows.append(self._format_row(" ", *headings, size=10))
        for name, (value, grad) in entries[: self.max_rows]:
            rows.append(
                self._format_row(
                    name, self.options.format_number(value, True), self.options.format_number(grad)
                )
            )
        if len(entries) > self.max_rows:
            rows.append(
                self._format_header(style.format_note(f"⋮ {len(entries) - self.max_rows:,} more"), True)
            )
        return _format_box(rows, style="dashed")

    def _format_keys(self) -> Iterator[str]:
        """The lines of the legend that have colors."""
        p, delta, groups = self.p, self.delta_symbol, self.diagram.groups
        if p.m == 1 and self.options.stage.has_forward:
            yield format_text(self._describe_example(), INK, style.NOTE_FONT_SIZE)
        if self.flow_scale.largest:
            yield style.format_key(
                "Mean |gradient| that an arrow carries back:", self.flow_scale, signed=False
            )
        if self.delta_scale.largest:
            is_signed = p.m == 1 and any(map(self._is_listed, groups))
            title = f"Fills show {delta if is_signed else f'⟨|{delta}|⟩'}:"
            yield style.format_key(title, self.delta_scale, fills=True, signed=is_signed)
        if self.options.formulas and self.options.stage.has_backward:
            text = f"{delta} = ∂{self.notation.get_symbol('loss')}/∂value, " if groups else ""
            text += f"grad = ∂{self.cost_symbol}/∂parameter, summed over all of its uses"
            yield format_text(text, BACKWARD, style.NOTE_FONT_SIZE)

    def _list_notes(self) -> list[str]:
        p, groups = self.p, self.diagram.groups
        notes = ["An arrow stands for all the operations between two boxes."]
        if any(group.title != group.name for group in groups):
            notes[0] += " A number in [ ] after a recorded name is the call, from 0."
        if any(source == target for source, target in self.diagram.flows):
            notes.append("A loop shows that later values in a box are computed from earlier ones.")
        if p.m == 1 and p.lam:
            notes.append(f"The λ term leads straight from the parameters to {self.cost_symbol}.")
        if p.m > 1:
            notes.append(f"⟨ ⟩ is a mean, also over the {p.m:,} examples. To see one, draw p.example(i).")
            notes.append("The boxes and arrows are those of example 0.")
        elif len(p.grad) > self.max_rows or not all(map(self._is_listed, groups)):
            notes.append("⟨ ⟩ is the mean over the numbers that a row stands for.")
        if not groups:
            notes.append('Nothing was recorded. To see inside the model, write h = nn.record("h", h) in it.')
        return notes


def _format_box(rows: list[str], **attributes: str) -> str:
    return style.format_table(rows, border=1, color=MUTED, cellpadding=2, bgcolor=PAPER, **attributes)
