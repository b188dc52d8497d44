"""What all steps of one pass share: its narrator, diagram, scales and legends."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from autodiff.drawing.style import Scale
from autodiff.explorer.markup import format_element, format_legend_entry
from autodiff.explorer.typesetting import Typesetter
from autodiff.formulas.blocks import Block
from nn._internal.metrics import DecisionRule, infer_decision_rule
from nn._internal.validation import Array
from nn.backpropagation import Pass
from nn.notation import UNIT_QUANTITIES, Notation
from nn.views.diagram.description import format_weight_id
from nn.views.diagram.layout import WeightIndex
from nn.views.explanation.matrix_forms import MAX_WORKED_UNITS, make_matrices
from nn.views.explanation.narration import PassNarrator
from nn.views.explorer import network_svg
from nn.views.explorer.placeholders import PlaceholderNotation


class PassContext:
    """`rows` are the examples that have steps of their own."""

    def __init__(self, p: Pass, rows: Sequence[int], digits: int) -> None:
        self.p, self.rows, self.L = p, rows, len(p.sizes)
        self.notation, self.typesetter = PlaceholderNotation(p.net), Typesetter(digits)
        self.diagram = network_svg.make_diagram(p, self.notation)
        self.narrator = PassNarrator(p, self.notation, digits, self.diagram.visible_units)
        self.has_targets = p.Y.shape[1] == p.sizes[-1]  # a user's loss may take targets of another width
        self._has_wide_layer = max(map(len, self.diagram.visible_units.values())) > MAX_WORKED_UNITS
        units = [(l, j) for l, j in self.diagram.units if l > 1]
        self.delta_scale = Scale(self.get_value("delta", l, j, row) for l, j in units for row in rows)

    @cached_property
    def decision_rule(self) -> DecisionRule | None:
        """How the outputs select one class, or None if the network is no such classifier."""
        p, activation = self.p, self.p.net.activations[-1]
        if not self.has_targets or not (activation in ("sigmoid", "softmax", "tanh") or p.net.class_names):
            return None
        try:
            rule = infer_decision_rule(np.atleast_2d(p.a[self.L]), p.Y, activation)
        except ValueError:  # the targets are not classes
            return None
        return rule if rule.threshold is None or p.sizes[-1] == 1 else None

    def get_value(self, quantity: str, l: int, j: int, row: int) -> float:
        """The z, a or delta of unit j of layer l in one example."""
        return float(np.atleast_2d(getattr(self.p, quantity)[l])[row, j - 1])

    def get_box_quantities(self, l: int) -> Sequence[str]:
        """The rows of a box in layer l. A picture with a wide layer has no room for z."""
        return ("a",) if l == 1 else ("a", "delta") if self._has_wide_layer else UNIT_QUANTITIES

    def format_edge_labels(
        self, matrices: Mapping[int, Array], weights: Iterable[WeightIndex]
    ) -> dict[str, str]:
        entries = self.diagram.get_entries(matrices, weights)
        return {format_weight_id(*weight): self.typesetter.format_number(x) for weight, x in entries.items()}

    def compute_edge_scale(self, *matrix_sets: Mapping[int, Array]) -> Scale:
        """One scale that covers the visible entries of all `matrix_sets`."""
        return Scale(x for matrices in matrix_sets for x in self.diagram.get_entries(matrices).values())

    def format_legend(self, noun: str, quantity: str, edge_scale: Scale) -> str:
        """The legend while the edges show `quantity`."""
        symbol, delta = map(self.notation.get_symbol, (quantity, "delta"))
        edges = format_legend_entry(f"Lines show the {noun} {symbol}", edge_scale)
        return edges + format_legend_entry(f"Fills show the error {delta}", self.delta_scale, is_fill=True)

    def format_by_notation(self, make_blocks: Callable[[Notation], Iterable[Block]]) -> list[str]:
        """Blocks that differ between notations in more than their names. The page displays one version."""
        versions = (
            self.typesetter.format_blocks(make_blocks(notation)) for notation in self.notation.notations
        )
        return [
            format_element("div", "".join(blocks), class_="matrices", data_notation=k)
            for k, blocks in enumerate(versions)
        ]

    def format_matrices(self, quantity: str, matrices: Mapping[int, Array]) -> list[str]:
        """Those of `matrices` that are small enough to write out."""
        visible = {l: matrices[l] for l in self.diagram.visible_units if l in matrices}
        return self.format_by_notation(lambda notation: make_matrices(notation, quantity, visible))
