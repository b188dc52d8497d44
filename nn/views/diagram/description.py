"""The description of a network's picture: its visible units and weights, their headings and positions.

`draw` writes it as DOT, and the explorer as interactive SVG. All text is unescaped.
"""

from collections.abc import Iterable, Mapping
from itertools import pairwise

from autodiff.drawing.geometry import Size
from autodiff.drawing.style import truncate_text
from autodiff.formatting import format_count, format_number
from nn._internal.validation import Array
from nn.activations import get_activation_name
from nn.backpropagation import Pass
from nn.losses import LOSS_DISPLAY_NAMES
from nn.network import MLP
from nn.notation import Notation
from nn.views.diagram.layout import NetworkLayout, UnitIndex, WeightIndex, compute_network_layout
from nn.views.diagram.selection import MAX_LAYERS, select_visible_units

MAX_NAME_LENGTH = 32  # of a column, a class or an activation


def format_unit_id(l: int, j: int) -> str:
    """The id in the SVG of unit j of layer l, where j = 0 is the bias unit."""
    return f"unit-{l}-{j}"


def format_weight_id(l: int, j: int, i: int) -> str:
    """The id in the SVG of the edge Θ⁽ˡ⁾ⱼᵢ."""
    return f"weight-{l}-{j}-{i}"


def describe_pass(p: Pass, digits: int) -> str:
    """The example count, loss and λ of a pass, for a title."""
    parts = [
        format_count(p.m, "example") if p.m > 1 else "one example",
        LOSS_DISPLAY_NAMES[p.loss] if isinstance(p.loss, str) else "custom loss",
    ]
    return ", ".join([*parts, f"λ = {format_number(p.lam, digits)}"] if p.lam else parts)


class NetworkDiagram:
    """What is shown of a network or a pass.

    visible_units   {l: [j, …]}, without the bias units
    units           the same as a list of (l, j)
    weights         (l, j, i) of each weight between visible units, with i = 0 if the network has biases
    """

    def __init__(self, subject: MLP | Pass, notation: Notation, max_units: int = 10) -> None:
        self.p = subject if isinstance(subject, Pass) else None
        self.net = subject.net if isinstance(subject, Pass) else subject
        self.sizes, self.notation = subject.sizes, notation
        self.visible_units = select_visible_units(subject, max_units)
        self.units: list[UnitIndex] = [(l, j) for l, units in self.visible_units.items() for j in units]
        self.weights = [weight for unit in self.units for weight in self.get_weights_into(*unit)]

    def get_weights_into(self, l: int, j: int) -> list[WeightIndex]:
        """The visible weights whose target is unit j of layer l."""
        if j == 0 or l - 1 not in self.visible_units:
            return []
        return [(l - 1, j, i) for i in [0] * self.net.has_bias + self.visible_units[l - 1]]

    def get_weights_out_of(self, l: int, i: int) -> list[WeightIndex]:
        """The visible weights whose source is unit i of layer l."""
        return [(l, j, i) for j in self.visible_units.get(l + 1, [])]

    def get_entries(
        self, matrices: Mapping[int, Array], weights: Iterable[WeightIndex] | None = None
    ) -> dict[WeightIndex, float]:
        """The number on each of `weights`, by default the visible ones, from matrices shaped like Θ."""
        by_layer = dict(matrices)  # `net.theta` builds a matrix at each lookup
        return {
            (l, j, i): float(by_layer[l][j - 1, i])
            for l, j, i in (self.weights if weights is None else weights)
        }

    def get_unit_name(self, l: int, j: int) -> str | None:
        """The column name of an input or the class name of an output, if the network has one."""
        name = self.notation.get_unit_label(l, j)
        return name and truncate_text(name, MAX_NAME_LENGTH)

    def format_heading(self, l: int) -> list[str]:
        """The lines above a layer: its title, then its activation and how many units are visible."""
        lines = [self.notation.get_layer_title(l)]
        if l > 1:
            lines.append(truncate_text(get_activation_name(self.net.activations[l - 2]), MAX_NAME_LENGTH))
        elif "input" not in lines[0]:
            lines.append("input")
        if (count := len(self.visible_units[l])) < self.sizes[l - 1]:
            lines.append(f"{count} of {self.sizes[l - 1]:,} units")
        return lines

    def format_title(self, digits: int = 4) -> str:
        """The network's shape, then its weight count or the settings of its pass."""
        sizes = self.sizes
        shape = "-".join(map(str, sizes)) if len(sizes) <= MAX_LAYERS else f"{len(sizes)}-layer"
        if self.p is not None:
            return f"{shape} network, {describe_pass(self.p, digits)}"
        weight_count = sum((n_in + self.net.has_bias) * n_out for n_in, n_out in pairwise(sizes))
        return f"{shape} network, {format_count(weight_count, 'weight')}"

    def describe_omissions(self) -> list[str]:
        """A note on the units omitted from the visible layers, if there are any."""
        count = sum(self.sizes[l - 1] - len(units) for l, units in self.visible_units.items())
        if not count:
            return []
        rule = "the largest weights"
        if self.p is not None:
            rule = f"the largest |{self.notation.get_symbol('delta')}| (for inputs, gradients)"
        note = f"Left out, with their weights: {format_count(count, 'unit')}. Those with {rule} are kept"
        if self.p is not None and len(self.visible_units[len(self.sizes)]) < self.sizes[-1]:
            return [f"{note}, after the target and the predicted output."]
        return [f"{note}."]

    def compute_layout(
        self,
        unit_sizes: Mapping[int, Size],
        label_size: Size | None = None,
        min_column_width: float = 0,
        has_arrowheads: bool = False,
    ) -> NetworkLayout:
        """Positions, given the size of a unit in each visible layer and that of a weight's label."""
        return compute_network_layout(
            self.sizes,
            self.visible_units,
            self.net.has_bias,
            unit_sizes,
            label_size,
            min_column_width,
            has_arrowheads,
        )
