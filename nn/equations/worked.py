"""Any one number of a pass, worked out."""

from typing import NamedTuple

from autodiff.explanation import Explanation, Term
from autodiff.formulas import Block
from autodiff.formulas.worksheets import remove_numbers
from autodiff.validation import validate_integer
from nn.backpropagation import Pass
from nn.equations.batch import BatchEquations
from nn.equations.output import OutputEquations
from nn.notation import WEIGHT_QUANTITIES, Notation


class WorkedNumber(NamedTuple):
    """The arguments of an `Explanation`."""

    value: float
    terms: list[Term]
    blocks: list[Block]


def is_textbook_pass(p: Pass) -> bool:
    """Whether the textbook's equations for z, δ, Δ and D hold for the pass."""
    return p.has_layers and bool(p.net.is_standard)


class PassEquations:
    """The equations of a pass. Each example's graph is built once, when it is first needed."""

    def __init__(self, p: Pass, notation: Notation, digits: int = 4) -> None:
        if not is_textbook_pass(p):
            raise ValueError(
                "only a plain MLP's pass can be worked layer by layer, and this model is another Module, "
                "overrides its forward pass, or has tied, frozen or extra parameters: for one example, "
                "nn.explain(p, node) and nn.explore(p.root) apply the chain rule to its own graph"
            )
        self.p, self.notation, self.digits = p, notation, digits
        self.batch = BatchEquations(p, notation)
        self._examples: dict[int, OutputEquations] = {}

    def get_example(self, row: int) -> OutputEquations:
        """The equations of one row, counted from 0."""
        validate_integer("the example", row, 0, self.p.m - 1, IndexError)
        if row not in self._examples:
            example_pass = self.p.example(row) if self.p.m > 1 else self.p
            self._examples[row] = OutputEquations(example_pass, self.notation, self.digits)
        return self._examples[row]

    def derive_number(
        self, quantity: str, l: int = 0, j: int = 0, i: int = 0, row: int = 0, lr: float | None = None
    ) -> WorkedNumber:
        """One number, by the Θ notation's indices. See `explain_number`."""
        if quantity in WEIGHT_QUANTITIES:
            blocks = self.batch.derive_gradient(l, j, i)
            blocks += [] if lr is None else self.batch.derive_update(l, j, i, lr)
            gradient = self.batch.get_entry("D", l, j, i)
            return WorkedNumber(gradient.value, self.batch.list_gradient_terms(l, j, i), blocks)
        if quantity in ("J", "penalty"):
            blocks = self.get_example(0).derive_loss() if self.p.m == 1 else []
            return WorkedNumber(self.p.J, self.batch.list_cost_terms(), blocks + self.batch.derive_cost())
        example = self.get_example(row)
        if quantity == "delta":
            delta = example.get_named_value("delta", l, j)
            return WorkedNumber(delta.value, example.list_delta_terms(l, j), example.derive_deltas(l, [j]))
        if quantity == "losses":
            value, blocks = example.loss.value, example.derive_loss()
        else:
            value = example.get_named_value(quantity, l, j).value
            blocks = (
                example.derive_weighted_sum(l, j) if quantity == "z" else example.derive_activations(l, [j])
            )
        return WorkedNumber(value, [Term(value, value)], blocks)


def explain_number(
    p: Pass,
    notation: Notation,
    quantity: str,
    l: int = 0,
    j: int = 0,
    i: int = 0,
    *,
    row: int = 0,
    lr: float | None = None,
    digits: int = 4,
    numbers: bool = True,
) -> Explanation:
    """How one number is computed. With `numbers=False` it is only the formula, in symbols.

    `quantity` is "J", "penalty" or "losses"; "z", "a" or "delta" with l and j (from 1); or "Delta", "D" or
    "theta" with l, j and the column i. `row` is the example, and with `lr` a weight is also updated.
    """
    value, terms, blocks = PassEquations(p, notation, digits).derive_number(quantity, l, j, i, row, lr)
    return Explanation(value, terms, blocks if numbers else remove_numbers(blocks), digits)
