"""The text on the units and weights of a network's drawing."""

from typing import NamedTuple

import numpy as np

from autodiff.drawing.style import BACKWARD, BLANK, INK, truncate_text
from autodiff.formatting import format_number
from nn.views.diagram.description import MAX_NAME_LENGTH, NetworkDiagram
from nn.views.diagram.layout import WeightIndex
from nn.views.diagram.options import DrawOptions, Stage


class LabelLine(NamedTuple):
    """One line of text. `widest_text` reserves the same room on a homework sheet as on its key."""

    text: str
    color: str = INK
    widest_text: str = ""
    is_bold: bool = False


class NetworkLabels:
    """The lines for a network, the pass of one example, or the pass of a batch, whose units show means."""

    def __init__(self, diagram: NetworkDiagram, options: DrawOptions) -> None:
        self.diagram, self.options = diagram, options
        self.p, self.notation = diagram.p, diagram.notation
        self.is_batch = self.p is not None and self.p.m > 1
        quantities = ("theta", "Delta", "D") if self.p else ("theta",)
        self.entries = {q: diagram.get_entries(getattr(self.p or diagram.net, q)) for q in quantities}

    def format_equation(self, name: object, x: float, color: str = INK, is_given: bool = False) -> LabelLine:
        """The line for a named number. A homework sheet has a blank in its place, unless `is_given`."""
        number = format_number(float(x), self.options.digits)
        widest = number if is_given else max(number, "0" * (self.options.digits + 3), key=len)
        visible = number if is_given or self.options.answers else BLANK
        return LabelLine(f"{name} = {visible}", color, f"{name} = {widest}")

    def format_weight(self, quantity: str, weight: WeightIndex) -> LabelLine:
        """The line for one weight's "theta", "D" or "Delta"."""
        name, is_given = self.notation.get_name(quantity, *weight), quantity == "theta"
        return self.format_equation(
            name, self.entries[quantity][weight], INK if is_given else BACKWARD, is_given
        )

    def compute_delta(self, l: int, j: int) -> float:
        """A unit's δ, or for a batch its mean |δ|, since errors of both signs would cancel."""
        assert self.p is not None
        column = np.atleast_2d(self.p.delta[l])[:, j - 1]
        return float(abs(column).mean() if self.is_batch else column[0])

    def format_unit(self, l: int, j: int, stage: Stage, has_z: bool) -> list[LabelLine]:
        """The lines inside a unit, in the order in which they are computed."""
        p, get_name = self.p, self.notation.get_name
        if l == 1:
            name = truncate_text(str(get_name("x", l, j)), MAX_NAME_LENGTH)
            if p is None or not stage.has_forward:
                return [LabelLine(name)]
            return [self.format_equation(self._mark_mean(name), p.X[:, j - 1].mean(), is_given=True)]

        lines = []
        if class_name := self.diagram.get_unit_name(l, j):
            lines.append(
                LabelLine(class_name if class_name[0].isalpha() else f"class {class_name}", is_bold=True)
            )
        if p is None:
            return lines or [LabelLine(str(get_name("a", l, j)))]
        if stage.has_forward:
            for quantity in ("z", "a") if has_z else ("a",):
                mean = np.atleast_2d(getattr(p, quantity)[l])[:, j - 1].mean()
                lines.append(self.format_equation(self._mark_mean(get_name(quantity, l, j)), mean))
            if l == len(p.sizes) and p.Y.shape[1] == p.sizes[-1]:
                target = self.notation.get_symbol("y") if class_name else get_name("y", l, j)
                lines.append(
                    self.format_equation(self._mark_mean(target), p.Y[:, j - 1].mean(), is_given=True)
                )
        if stage.has_backward:
            name = self.format_delta_name(get_name("delta", l, j))
            lines.append(self.format_equation(name, self.compute_delta(l, j), BACKWARD))
        return lines

    def format_delta_name(self, name: object) -> str:
        """What `compute_delta` is called, given the name of δ."""
        return f"⟨|{name}|⟩" if self.is_batch else str(name)

    def _mark_mean(self, name: object) -> str:
        return f"⟨{name}⟩" if self.is_batch else str(name)

    def format_title(self) -> str:
        """The diagram's title, and for a pass its cost."""
        title = self.diagram.format_title(self.options.digits)
        if self.p is None:
            return title
        return f"{title}:  {self.format_equation(self.notation.get_symbol('J'), self.p.J).text}"
