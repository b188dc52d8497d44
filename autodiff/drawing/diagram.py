"""The description of a scalar graph's picture: names, formulas, gradients, scales and positions.

`draw` writes it as DOT, and the explorer as interactive SVG.
"""

import itertools
import json
import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

from autodiff import ops
from autodiff._internal.recovery import compute_adjoints
from autodiff.chain_rule import Edge, name_unlabeled_nodes
from autodiff.drawing import style
from autodiff.drawing.geometry import Box, Connector, Size, parse_point
from autodiff.drawing.rendering import Drawing
from autodiff.drawing.selection import Selection
from autodiff.drawing.style import Scale, truncate_text
from autodiff.formatting import format_count
from autodiff.formulas.expressions import Symbol, make_formula
from autodiff.formulas.writers import Writer
from autodiff.value import Value

MAX_LABEL_LENGTH = 200
MAX_FORMULA_LENGTH = 90  # a longer formula is replaced by the name of its operation


class GraphLayout(NamedTuple):
    """The position of each visible node and edge, and the box that contains them all."""

    nodes: dict[Value, Box]
    edges: dict[Edge, Connector]
    bounds: Box


class ScalarDiagram:
    """What is shown for a selection. `get_name` overrides labels, and `grads` overrides each node's `.grad`.

    grads   the gradient of each visible node that has one
    flows   what each edge adds to its parent's gradient
    """

    def __init__(
        self,
        selection: Selection,
        digits: int = 4,
        get_name: Callable[[Value], str | None] | None = None,
        grads: Mapping[Value, float] | None = None,
    ) -> None:
        self.selection, self.digits, self._get_name = selection, digits, get_name
        self._default_names = name_unlabeled_nodes(selection.node_indices)
        self.edges_into: dict[Value, list[Edge]] = {node: [] for node in selection.nodes}
        self.edges_out_of: dict[Value, list[Edge]] = {node: [] for node in selection.nodes}
        for edge in selection.edges:
            self.edges_into[edge.node].append(edge)
            self.edges_out_of[edge.parent].append(edge)

        if grads is not None:
            self.grads = {node: grads.get(node, 0.0) for node in selection.nodes}
        else:  # until the root has a gradient, that of a leaf belongs to another computation
            self.grads = {n: n.grad for n in selection.nodes if n.has_grad and selection.root.has_grad}
        self.flows = {edge: self._compute_flow(edge) for edge in selection.edges if edge.node in self.grads}
        self.flow_scale, self.grad_scale = Scale(self.flows.values()), Scale(self.grads.values())

    def _compute_flow(self, edge: Edge) -> float:
        flow = edge.local_grad * self.grads[edge.node]
        return 0.0 if math.isnan(flow) and (edge.is_unchosen or edge.node not in self._adjoints) else flow

    @cached_property
    def _adjoints(self) -> dict[Value, float]:
        return compute_adjoints(list(self.selection.node_indices))

    def format_name(self, node: Value) -> str:
        """The node's label, or else v₁, v₂, … in topological order."""
        name = (self._get_name and self._get_name(node)) or str(node.label) or self._default_names[node]
        return truncate_text(name, MAX_LABEL_LENGTH + 1)

    def format_formula(self, node: Value) -> str:
        """How `node` was computed. Constants appear here and get no box, since they have no gradient."""
        count = len(node.operands)
        if node.operation and count <= MAX_FORMULA_LENGTH:
            operands = [Symbol(self.format_name(x)) if isinstance(x, Value) else x for x in node.operands]
            if node.operation is ops.where_op and not isinstance(node.operands[0], Value):
                operands[0] = Symbol(str(bool(operands[0])))  # or the other branch would not be written
            segments = Writer(self.digits).write_segments(make_formula(node.operation, operands))
            terms_per_line = 2 if node.operation is ops.dot_op else len(segments)
            lines = itertools.batched(segments, terms_per_line, strict=False)
            formula = "\n".join("".join(line).strip() for line in lines)
            if len(formula) <= MAX_FORMULA_LENGTH:
                return formula
        return f"{truncate_text(node.op, MAX_FORMULA_LENGTH)} of {format_count(count, 'operand')}"

    def format_title(self, node: Value, max_length: int) -> str:
        """One line: the node's name, with its formula if that fits, or else with its operation."""
        name = self.format_name(node)
        if not node.parents:
            return truncate_text(name, max_length)
        title = f"{name} = {self.format_formula(node)}".replace("\n", " ")
        return title if len(title) <= max_length else truncate_text(f"{name} ({node.op})", max_length)

    def describe_omissions(self) -> list[str]:
        """A note on the nodes and edges that are not visible, if there are any."""
        selection = self.selection
        if not selection.omitted_parent_counts:
            return []
        total, count = len(selection.node_indices), len(selection.nodes)
        arrow_count = selection.omitted_parent_counts.total()
        omitted = format_count(total - count, "node") if total > count else format_count(arrow_count, "arrow")
        rule = " Kept: the nearest, then the steepest." if selection.is_summary else ""
        return [f"Showing {count:,} of {total:,} nodes. Left out: {omitted}.{rule}"]

    def compute_layout(
        self, node_sizes: Mapping[Value, Size], label_sizes: Mapping[Edge, Size]
    ) -> GraphLayout:
        """Positions from left to right, for nodes and edge labels of these sizes."""
        selection = self.selection
        graph = style.make_graph(rankdir="LR", nodesep="0.3", ranksep="0.22", nslimit="4")
        for node in selection.nodes:
            graph.node(selection.get_node_id(node), _format_spacer(node_sizes[node]))
        for edge in selection.edges:
            edge_id = selection.get_edge_id(edge)
            endpoints = map(selection.get_node_id, (edge.parent, edge.node))
            graph.edge(*endpoints, _format_spacer(label_sizes[edge]), id=edge_id, key=edge_id)
        output = json.loads(Drawing(graph).render("json0"))

        centers = {entry["name"]: parse_point(entry["pos"]) for entry in output["objects"]}
        boxes = {n: Box(*centers[selection.get_node_id(n)], *node_sizes[n]) for n in selection.nodes}
        entries_by_id = {entry["id"]: entry for entry in output.get("edges", [])}
        connectors = {}
        for edge in selection.edges:
            entry = entries_by_id[selection.get_edge_id(edge)]
            tip, *points = map(parse_point, entry["pos"].removeprefix("e,").split())
            connectors[edge] = Connector(points, Box(*parse_point(entry["lp"]), *label_sizes[edge]), tip)
        left, bottom, right, top = map(float, output["bb"].split(","))
        bounds = Box((left + right) / 2, -(bottom + top) / 2, right - left, top - bottom)
        return GraphLayout(boxes, connectors, bounds)


def _format_spacer(size: Size) -> str:
    """An empty label of this size."""
    return f"<{style.format_table([style.format_cell(width=round(size[0]), height=round(size[1]))])}>"
