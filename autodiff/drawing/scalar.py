"""The picture of a scalar graph: a box for each Value, and the local derivative on each edge."""

import math
from collections.abc import Sequence
from typing import Any

from autodiff.chain_rule import Edge
from autodiff.drawing import style
from autodiff.drawing.diagram import ScalarDiagram
from autodiff.drawing.rendering import Drawing
from autodiff.drawing.selection import Selection
from autodiff.drawing.style import BACKWARD, INK, MUTED, NEUTRAL, PANEL, PAPER, format_cell, format_text
from autodiff.formatting import format_count
from autodiff.value import Value

_DIRECTIONS = ("LR", "RL", "TB", "BT")
_FADED = style.fade_color(NEUTRAL, 0.6)


def draw(
    root: Value,
    *,
    highlight: Value | None = None,
    depth: int | None = None,
    direction: str = "LR",
    digits: int = 4,
    max_nodes: int | None = None,
) -> Drawing:
    """The graph that computed `root`, with data and grad on nodes and local derivatives on edges.

    highlight   a node whose paths to the root are emphasised
    depth       the maximum number of edges from the root
    direction   the direction of the forward pass: "LR" (left to right), "RL", "TB" or "BT"
    digits      significant digits
    max_nodes   how many nodes to show, up to 400; by default a graph of over 100 is summarised
    """
    diagram = ScalarDiagram(Selection(root, highlight, depth, max_nodes), digits)
    return ScalarRenderer(diagram).make_drawing(direction)


class ScalarRenderer:
    """Writes a diagram as DOT. For a homework sheet, `answers` and `formulas` can be turned off."""

    def __init__(self, diagram: ScalarDiagram, answers: bool = True, formulas: bool = True) -> None:
        self.diagram, self.selection = diagram, diagram.selection
        self.answers, self.formulas = answers, formulas
        self.flows = diagram.flows if answers else {}

    def make_drawing(
        self, direction: str = "LR", notes: Sequence[str] = (), title: str | None = None
    ) -> Drawing:
        """The picture, with `title` above it and `notes` under its legend."""
        if not isinstance(direction, str) or direction.upper() not in _DIRECTIONS:
            raise ValueError(f"direction must be one of {', '.join(_DIRECTIONS)}, but got {direction!r}")
        graph = style.make_graph(rankdir=direction.upper(), nodesep="0.18", ranksep="0.28", nslimit="4")
        self._add_legend(graph, notes)
        graph.edge_attr.update(arrowsize="0.6")
        for node in self.selection.nodes:
            node_id = self.selection.get_node_id(node)
            graph.node(node_id, f"<{self._format_node(node)}>", id=node_id)
        for edge in self.selection.edges:
            endpoints = map(self.selection.get_node_id, (edge.parent, edge.node))
            edge_id = self.selection.get_edge_id(edge)
            graph.edge(*endpoints, id=edge_id, key=edge_id, **self._get_edge_attributes(edge))
        self._add_omission_stubs(graph)
        style.add_title(graph, title)
        return Drawing(graph)

    def _is_emphasized(self, node: Value) -> bool:
        return self.selection.highlight is None or node in self.selection.path_nodes

    def _is_product_overridden(self, edge: Edge) -> bool:
        """Whether the edge carries 0 although its local derivative times the gradient is undefined."""
        return self.flows.get(edge) == 0 and math.isnan(edge.local_grad * self.diagram.grads[edge.node])

    def _format_number(self, x: float, is_given: bool = False) -> str:
        return style.format_answer(x, self.diagram.digits, self.answers or is_given)

    def _format_node(self, node: Value) -> str:
        diagram, is_emphasized = self.diagram, self._is_emphasized(node)
        text_color, grad_color = (INK, BACKWARD) if is_emphasized else (NEUTRAL, NEUTRAL)
        is_computed = bool(diagram.edges_into[node]) or node in self.selection.omitted_parent_counts
        title = format_text(diagram.format_name(node), text_color, bold=True)
        if is_computed and self.formulas:
            title += format_text(f" = {diagram.format_formula(node)}", text_color)
        rows = [
            format_cell(title, colspan=2, bgcolor=PANEL, cellpadding=4),
            _format_row("data", self._format_number(node.data, not is_computed), text_color, PAPER),
        ]
        if (grad := diagram.grads.get(node)) is not None:
            fill = diagram.grad_scale.get_tint(grad) if is_emphasized and self.answers else PAPER
            grad_text = self._format_number(grad, node is self.selection.root)
            rows.append(_format_row("grad", grad_text, grad_color, fill))
        border = 2 if node is self.selection.highlight else 1
        return style.format_table(
            rows, border=border, color=MUTED if is_emphasized else _FADED, cellpadding=3
        )

    def _get_edge_attributes(self, edge: Edge) -> dict[str, str]:
        is_emphasized, scale = self._is_emphasized(edge.parent), self.diagram.flow_scale
        color, width = MUTED, 1.0
        if not is_emphasized:
            color = _FADED
        elif edge in self.flows:
            color, width = scale.get_color(self.flows[edge]), scale.get_width(self.flows[edge])
        text = format_text(self._format_number(edge.local_grad), INK if is_emphasized else NEUTRAL, 11)
        frame = {"border": 1, "color": color, "bgcolor": PAPER, "style": "rounded"}
        label = style.format_table([format_cell(text, width=18)], cellpadding=2, **frame)
        attributes = {"label": f"<{label}>", "color": color, "penwidth": str(width)}
        if self._is_product_overridden(edge):
            attributes |= {"style": "dotted", "penwidth": "1.5"}
        return attributes

    def _add_omission_stubs(self, graph: Any) -> None:
        selection, dashed = self.selection, {"style": "dashed", "color": NEUTRAL}
        for node, count in selection.omitted_parent_counts.items():
            stub_id = f"cut-{selection.node_indices[node]}"
            text = format_count(count, "more input" if count < len(node.parents) else "input")
            graph.node(stub_id, f"<{style.format_note(text + ' ')}>", id=stub_id)
            graph.edge(stub_id, selection.get_node_id(node), id=f"{stub_id}-edge", minlen="2", **dashed)
        root_id = selection.get_node_id(selection.root)
        for node_id in map(selection.get_node_id, selection.distant_nodes):
            graph.edge(node_id, root_id, id=f"paths-left-out-{node_id}", **dashed)

    def _add_legend(self, graph: Any, last_notes: Sequence[str]) -> None:
        diagram, selection, lines = self.diagram, self.selection, []
        if selection.edges:
            lines.append(style.format_note("The number on an arrow is the local derivative, ∂head/∂tail."))
        if not diagram.grads:
            lines.append(style.format_note("No gradients yet: call backward()."))
        elif selection.edges and self.formulas:
            lines.append(
                style.format_note("Going back, it adds that number × the head's grad to the tail's grad.")
            )
        if self.flows and diagram.flow_scale.largest:
            lines.append(style.format_key("What it adds:", diagram.flow_scale))
        notes = []
        if any(map(self._is_product_overridden, selection.edges)):
            notes.append("A dotted arrow is on a branch that was not chosen, so it adds nothing.")
        if selection.highlight is not None:
            source, root = map(diagram.format_name, (selection.highlight, selection.root))
            notes.append(f"Highlighted: every path from {source} to {root}.")
            use_count, visible_count = selection.use_count, len(diagram.edges_out_of[selection.highlight])
            if use_count > 1 and selection.omitted_parent_counts:
                quantity = "all are" if visible_count == use_count else f"{visible_count} are"
                notes.append(f"{source} is used {use_count:,} times, and {quantity} shown.")
        if selection.distant_nodes:
            notes.append("A dashed arrow into the result stands for paths that are left out.")
        style.add_legend(graph, lines, [*notes, *diagram.describe_omissions(), *last_notes])


def _format_row(name: str, number: str, color: str, fill: str) -> str:
    name_cell = format_cell(format_text(name, color, 10), align="left", bgcolor=fill)
    return name_cell + format_cell(format_text(number, color), align="right", bgcolor=fill)
