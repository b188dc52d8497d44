"""The description of a network's picture: its visible units and weights, their headings and positions.

`draw` writes it as DOT, and the explorer as interactive SVG. All text is unescaped.
"""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from autodiff.drawing.geometry import Size
from autodiff.drawing.style import truncate_text
from autodiff.formatting import format_count, format_number
from autodiff.formulas.expressions import select_largest
from nn._internal.validation import Array
from nn.activations import get_activation_name
from nn.backpropagation import Pass
from nn.equations.symbols import get_g_layer
from nn.losses import LOSS_DISPLAY_NAMES
from nn.network import MLP
from nn.notation import Notation
from nn.views.diagram.layout import NetworkLayout, UnitIndex, WeightIndex
from nn.views.series import compute_mean_magnitude

MAX_LAYERS = 12  # of a deeper network, the first six and the last six are visible
MAX_NAME_LENGTH = 32  # of a column, a class or an activation


def format_unit_id(l: int, j: int) -> str:
    """The id in the SVG of unit j of layer l, where j = 0 is the bias unit."""
    return f"unit-{l}-{j}"


def format_weight_id(l: int, j: int, i: int) -> str:
    """The id in the SVG of the edge Θ⁽ˡ⁾ⱼᵢ."""
    return f"weight-{l}-{j}-{i}"


def describe_pass(p: Pass, digits: int) -> str:
    """The example count, loss and λ of a pass, for a title."""
    count = format_count(p.m, "example") if p.m > 1 else "one example"
    loss = LOSS_DISPLAY_NAMES[p.loss] if isinstance(p.loss, str) else "custom loss"
    return f"{count}, {loss}" + (f", λ = {format_number(p.lam, digits)}" if p.lam else "")


class NetworkDiagram:
    """What is shown of a network or a pass. Unless `is_ranked`, that is the first units of a wide layer.

    visible_units   {l: [j, …]}, without the bias units
    units           the same as a list of (l, j)
    weights         (l, j, i) of each weight between visible units, with i = 0 if the network has biases
    """

    def __init__(
        self, subject: MLP | Pass, notation: Notation, max_units: int, is_ranked: bool = True
    ) -> None:
        self.p = subject if isinstance(subject, Pass) else None
        self.net = subject.net if isinstance(subject, Pass) else subject
        self.sizes, self.notation = subject.sizes, notation
        layers = list(range(1, len(self.sizes) + 1))
        if len(layers) > MAX_LAYERS:
            del layers[MAX_LAYERS // 2 : -MAX_LAYERS // 2]
        scores = {l: _score_units(subject, l) if is_ranked else np.zeros(self.sizes[l - 1]) for l in layers}
        self.visible_units = {l: [k + 1 for k in select_largest(scores[l], max_units)] for l in layers}
        self.units: list[UnitIndex] = [(l, j) for l, units in self.visible_units.items() for j in units]
        self.weights = [weight for unit in self.units for weight in self.get_weights_into(*unit)]

    def get_weights_into(self, l: int, j: int) -> list[WeightIndex]:
        """The visible weights whose target is unit j of layer l."""
        if j == 0 or l - 1 not in self.visible_units:
            return []
        return [(l - 1, j, i) for i in ([0] if self.net.has_bias else []) + self.visible_units[l - 1]]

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
            name = truncate_text(get_activation_name(self.net.activations[l - 2]), MAX_NAME_LENGTH)
            is_one_of_several = name == "g" and get_g_layer(self.net.activations, l)
            lines.append(str(self.notation.get_name("g", l)) if is_one_of_several else name)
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
        self, unit_sizes: Mapping[int, Size], label_size: Size | None = None, **options: Any
    ) -> NetworkLayout:
        """Positions for units and weight labels of these sizes. `options` are those of `NetworkLayout`."""
        return NetworkLayout(
            self.sizes, self.visible_units, self.net.has_bias, unit_sizes, label_size, **options
        )


def _score_units(subject: MLP | Pass, l: int) -> Array:
    """In a network, a unit's weights. In a pass, its |δ|, or for an input the gradients of its weights."""
    if isinstance(subject, MLP) and l == len(subject.sizes):
        return np.asarray(abs(subject.theta[l - 1]).sum(axis=1))
    if isinstance(subject, MLP) or l == 1:
        matrix = subject.theta[l] if isinstance(subject, MLP) else subject.Delta[l]
        return np.asarray(abs(matrix[:, 1:]).sum(axis=0))
    scores = compute_mean_magnitude(subject.delta[l])
    if l == len(subject.sizes):  # the predicted and the target output come first
        scores[np.atleast_2d(subject.a[l]).mean(axis=0).argmax()] = np.inf
        if subject.Y.shape[1] == len(scores):  # a user's loss may take targets of another width
            scores[subject.Y.mean(axis=0).argmax()] = np.inf
    return scores
