"""The options of `draw`, and the tables behind `stage=` and `edges=`."""

from dataclasses import dataclass
from typing import NamedTuple

from autodiff.drawing.style import format_answer
from nn.views.pixels import Order


class Stage(NamedTuple):
    """The passes whose numbers are shown, the default for `edges`, and Graphviz's `dir` for an edge."""

    has_forward: bool
    has_backward: bool
    default_edges: str
    arrow_direction: str


STAGES = {
    None: Stage(True, True, "both", "none"),
    "forward": Stage(True, False, "theta", "forward"),
    "backward": Stage(False, True, "D", "back"),
}

# The quantities written on a weight. Color and width show the first.
EDGE_QUANTITIES = {"both": ("theta", "D"), "theta": ("theta",), "D": ("D",), "Delta": ("Delta",), "none": ()}
EDGE_QUANTITIES |= {"W": EDGE_QUANTITIES["theta"], "dW": EDGE_QUANTITIES["D"]}


@dataclass(frozen=True, kw_only=True)
class DrawOptions:
    """The validated arguments of `draw`."""

    stage: Stage
    edge_quantities: tuple[str, ...]
    numbers: bool | None
    digits: int
    answers: bool
    formulas: bool
    title: str | None
    order: Order | None

    def format_number(self, x: float, is_given: bool = False) -> str:
        """x as text, or on a homework sheet a blank, unless it is given."""
        return format_answer(x, self.digits, self.answers or is_given)
