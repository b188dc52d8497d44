"""All notations in one page. Each name is written as a numbered placeholder, which the page expands.

So the equations of a pass are computed and stored once, however many notations there are.
"""

from dataclasses import replace
from html import escape
from operator import methodcaller
from typing import Any

from autodiff.drawing.style import estimate_text_width, truncate_text
from autodiff.explorer.model import PLACEHOLDER_END, PLACEHOLDER_START, PageModel
from autodiff.formulas.mathml import MathMLWriter
from nn.equations.symbols import make_symbol
from nn.network import MLP
from nn.notation import NOTATIONS, Layer, Name, Notation, resolve_notation
from nn.views.diagram.description import MAX_NAME_LENGTH

_FONT_SIZE, _SCRIPT_FONT_SIZE = 13, 9.5  # as in page.css


class PlaceholderNotation(Notation):
    """A Notation whose names are placeholders. `notations` holds the real ones, in the order of the table."""

    def __init__(self, net: MLP) -> None:
        self.notations = [Notation.from_network(key, net) for key in NOTATIONS]
        first = self.notations[0]
        super().__init__(first.key, first.n_layers, first.feature_names, first.class_names, first.has_bias)
        self._calls: list[tuple[Any, ...]] = []
        self._indices: dict[tuple[Any, ...], int] = {}

    def get_name(
        self, quantity: str, l: Layer, j: int | str | None = None, i: int | str | None = None
    ) -> Name:
        return Name(self._get_placeholder("get_name", quantity, l, j, i))

    def get_symbol(self, quantity: str, is_bias: bool = False) -> Name:
        return Name(self._get_placeholder("get_symbol", quantity, is_bias))

    def get_layer_title(self, l: int) -> str:
        return self._get_placeholder("get_layer_title", l)

    def _get_placeholder(self, *call: Any) -> str:
        """The placeholder for a method's results in all notations. `call` is its name and arguments."""
        if call not in self._indices:
            self._indices[call] = len(self._calls)
            self._calls.append(call)
        return f"{PLACEHOLDER_START}{self._indices[call]}{PLACEHOLDER_END}"

    def _list_names(self, call: tuple[Any, ...]) -> list[Name]:
        results = map(methodcaller(*call), self.notations)
        return [Name(result) if isinstance(result, str) else result for result in results]

    def estimate_width(self, quantity: str, l: int, j: int) -> float:
        """The width of a unit's name in the picture, in the notation where it is widest."""
        return max(
            estimate_text_width(truncate_text(base, MAX_NAME_LENGTH), _FONT_SIZE)
            + max(estimate_text_width(script, _SCRIPT_FONT_SIZE) for script in (sup, sub))
            for base, sup, sub in self._list_names(("get_name", quantity, l, j))
        )

    def attach_to(self, model: PageModel, initial_notation: str) -> PageModel:
        """`model`, with the notations that expand its placeholders."""
        return replace(
            model,
            notation_labels={notation.key: notation.entry.title for notation in self.notations},
            initial_notation=list(NOTATIONS).index(resolve_notation(initial_notation)),
            expand_name=lambda index: list(map(_format_name, self._list_names(self._calls[index]))),
        )


def _format_name(name: Name) -> dict[str, str]:
    return {
        "mathml": MathMLWriter().write(make_symbol(name)),
        "svg": _format_svg_name(name),
        "text": escape(str(name)),
    }


def _format_svg_name(name: Name) -> str:
    text, sup, sub = escape(truncate_text(name.base, MAX_NAME_LENGTH)), name.sup, name.sub
    if sub:
        text += f'<tspan class="script" dy="3">{sub}</tspan>'
    if sup:  # dx returns to the start of the subscript, whose digits are about 0.56 em wide
        text += f'<tspan class="script" dx="{-0.56 * len(sub):.2f}em" dy="{-8 if sub else -5}">{sup}</tspan>'
    if sub or sup:  # a zero-width space returns to the baseline
        text += f'<tspan dy="{5 if sup else -3}">&#8203;</tspan>'
    return text
