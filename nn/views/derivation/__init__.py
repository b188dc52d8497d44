"""Why backpropagation's equations hold: their derivation for one network, in symbols and shapes.

functions   the activations and the loss as formulas, with their derivatives
sections    the text
code        the same equations as a NumPy function
"""

import math
from collections.abc import Callable
from itertools import chain

from autodiff.explanation import Explanation
from autodiff.formulas.blocks import make_glossary
from autodiff.validation import describe_type, validate_integer
from nn._internal.model_losses import resolve_loss
from nn._internal.network_protocols import validate_standard_mlp
from nn.losses import Loss
from nn.network import MLP
from nn.notation import Notation
from nn.views.derivation.code import write_backprop
from nn.views.derivation.functions import NetworkFormulas
from nn.views.derivation.sections import build_sections
from nn.views.explanation.captions import describe_indices, describe_network
from nn.views.explanation.figure import make_figure

_DIGITS = 6  # of the constants in a user's function


class Derivation(Explanation):
    """An explanation with no numbers, so its `value` is NaN and it has no `terms`."""

    def __init__(self, net: MLP, loss: Loss, notation: Notation, title: str | None) -> None:
        default_title = f"Backpropagation in a {'-'.join(map(str, net.sizes))} network"
        super().__init__(math.nan, [], [], _DIGITS, title=default_title if title is None else title)
        self._network = NetworkFormulas(net, loss, notation)
        self._sections = build_sections(self._network)
        self._sections[0] += make_glossary([*chain(*self._sections)])[-1:]  # without its heading
        self.blocks += [*describe_network(net, loss), describe_indices(notation), make_figure(net, notation)]
        self.blocks += chain(*self._sections)

    def section(self, number: int) -> Explanation:
        """One section: 1 is the forward pass, 2 the output's δ, 3 a hidden δ and 4 the gradient."""
        number = validate_integer("the section", number, 1, len(self._sections), IndexError)
        explanation = Explanation(math.nan, [], [], _DIGITS)
        explanation.blocks += self._sections[number - 1]
        return explanation

    def python(self) -> str:
        """The source of a NumPy function `backprop` that evaluates these equations and returns (J, grads)."""
        return write_backprop(self._network)

    def _get_writers(self) -> dict[str, Callable[[], str]]:
        return super()._get_writers() | {".py": self.python}


def derive_backprop(
    net: MLP, loss: Loss | None = None, notation: str = "theta", *, title: str | None = None
) -> Derivation:
    """The derivation of backpropagation for this network's sizes and activations, in the notation.

    `loss` is as in `backprop`. The result prints as text, is typeset in a notebook, and has `.python()`.
    """
    if not isinstance(net, MLP):
        hint = "; for a pass p, call derive_backprop(p.net, p.loss)" if hasattr(net, "penalty") else ""
        raise TypeError(f"derive_backprop takes an MLP, but got {describe_type(net)}{hint}")
    validate_standard_mlp(net, "derive_backprop")
    loss = resolve_loss(loss, net.activations[-1])
    return Derivation(net, loss, Notation.from_network(notation, net), title)
