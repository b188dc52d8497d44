"""The page of a Value: the steps of `GraphNarrator`, each with its changes to the picture."""

from collections.abc import Iterable, Iterator
from html import escape

from autodiff.chain_rule import Edge
from autodiff.drawing.diagram import ScalarDiagram
from autodiff.drawing.selection import Selection
from autodiff.drawing.style import NEUTRAL, truncate_text
from autodiff.explorer.graph_svg import MAX_TITLE_LENGTH, format_graph_svg
from autodiff.explorer.markup import format_element, format_legend_entry
from autodiff.explorer.model import PageModel, Panel, StepSequence, compute_style
from autodiff.explorer.typesetting import Typesetter
from autodiff.formatting import format_count
from autodiff.narration import GraphNarrator
from autodiff.value import Value

_MIN_NUMBER_LENGTH = 5


class GraphPageBuilder:
    """The gradients are the narrator's own, so no node's `.grad` is read or changed."""

    def __init__(self, root: Value, digits: int) -> None:
        self.selection, self.narrator = Selection(root), GraphNarrator(root)
        self.typesetter = Typesetter(digits)
        grads = {node: self.narrator.chain.get_grad(node) for node in self.selection.nodes}
        self.diagram = ScalarDiagram(self.selection, digits, self.narrator.format_name, grads)
        self.leaves = [node for node in self.selection.nodes if not node.parents]

    def build_model(self) -> PageModel:
        selection = self.selection
        closing_step = self.typesetter.make_panel(self.narrator.narrate_closing(self.leaves), "Gradient")
        steps = [self._build_opening(), *self._generate_forward(), *self._generate_backward(), closing_step]
        lengths = [len(text) for step in steps for key, text in step.texts.items() if "-node-" in key]
        svg = format_graph_svg(self.diagram, max(_MIN_NUMBER_LENGTH, *lengths))
        notes = ["Click any box or arrow for its explanation.", self.typesetter.describe_rounding()]
        notes += self.diagram.describe_omissions()
        name = truncate_text(self.diagram.format_name(selection.root), MAX_TITLE_LENGTH)
        title = f"The graph of {name}: {format_count(len(selection.node_indices), 'node')}"
        return PageModel(escape(title), svg, [StepSequence("", steps, list(self._generate_details()))], notes)

    def _get_element_ids(self, edges: Iterable[Edge]) -> list[str]:
        """The ids of `edges` and of the nodes at their ends."""
        get_edge_id, get_node_id = self.selection.get_edge_id, self.selection.get_node_id
        return [key for e in edges for key in (get_edge_id(e), get_node_id(e.parent), get_node_id(e.node))]

    def _format_data(self, node: Value) -> dict[str, str]:
        return {f"data-{self.selection.get_node_id(node)}": self.typesetter.format_number(node.data)}

    def _format_local_grads(self, edges: Iterable[Edge]) -> dict[str, str]:
        return {
            f"local-{self.selection.get_edge_id(e)}": self.typesetter.format_number(e.local_grad)
            for e in edges
        }

    def _show_grad(self, panel: Panel, node: Value, grad: float) -> None:
        node_id = self.selection.get_node_id(node)
        panel.texts[f"grad-{node_id}"] = self.typesetter.format_number(grad)
        panel.styles[node_id] = compute_style(grad, self.diagram.grad_scale)

    def _build_opening(self) -> Panel:
        step = self.typesetter.make_panel(self.narrator.narrate_opening(), "Start")
        step.blocks.insert(
            0, self.typesetter.format_paragraph("Each box is one number, and each arrow one use of it.")
        )
        step.texts["legend"] = (
            format_element("span", "Numbers on arrows: local derivatives")
            + format_legend_entry("Arrow color: gradient sent back", self.diagram.flow_scale)
            + format_legend_entry("Box color: grad", self.diagram.grad_scale, is_fill=True)
        )
        for leaf in self.leaves:
            step.texts |= self._format_data(leaf)
        step.styles = dict.fromkeys(map(self.selection.get_edge_id, self.selection.edges), (NEUTRAL, 0.2))
        return step

    def _generate_forward(self) -> Iterator[Panel]:
        for node, edges in self.diagram.edges_into.items():
            if node.parents:
                yield self.typesetter.make_panel(
                    self.narrator.narrate_forward(node, edges),
                    "Forward",
                    focused_ids=[self.selection.get_node_id(node)],
                    highlighted_ids=self._get_element_ids(edges),
                    texts=self._format_data(node) | self._format_local_grads(edges),
                )

    def _generate_backward(self) -> Iterator[Panel]:
        selection, make_panel = self.selection, self.typesetter.make_panel
        step = make_panel(self.narrator.narrate_seed(), "Backward", is_backward=True)
        step.blocks.append(
            self.typesetter.format_paragraph("Every other gradient is a sum that starts at 0.")
        )
        step.focused_ids = [selection.get_node_id(selection.root)]
        for node in selection.nodes:
            self._show_grad(step, node, float(node is selection.root))
        yield step
        for section, node, edge, total in self.narrator.narrate_backward(selection.nodes, selection.edges):
            step = make_panel(
                section, "Backward", is_backward=True, focused_ids=[selection.get_node_id(node)]
            )
            self._show_grad(step, node, total)
            if edge is not None:
                step.highlighted_ids = self._get_element_ids([edge])
                step.styles[selection.get_edge_id(edge)] = compute_style(
                    self.diagram.flows[edge], self.diagram.flow_scale
                )
            yield step

    def _generate_details(self) -> Iterator[Panel]:
        diagram, make_panel = self.diagram, self.typesetter.make_panel
        for node in self.selection.nodes:
            node_id, edges = (
                self.selection.get_node_id(node),
                diagram.edges_into[node] + diagram.edges_out_of[node],
            )
            panel = make_panel(self.narrator.narrate_node(node), focused_ids=[node_id])
            panel.highlighted_ids = self._get_element_ids(edges)
            panel.texts = self._format_data(node) | self._format_local_grads(edges)
            self._show_grad(panel, node, diagram.grads[node])
            yield panel
        for edge in self.selection.edges:
            edge_id = self.selection.get_edge_id(edge)
            panel = make_panel(self.narrator.narrate_use(edge), focused_ids=[edge_id], is_backward=True)
            panel.highlighted_ids, panel.texts = (
                self._get_element_ids([edge]),
                self._format_local_grads([edge]),
            )
            yield panel
