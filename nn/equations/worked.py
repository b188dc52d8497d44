"""The equations that combine the examples of a pass (J, Δ, D, the update), and any one number worked out."""

import numpy as np

from autodiff.explanation import Explanation, Term
from autodiff.formulas.blocks import Block, Equation
from autodiff.formulas.expressions import Call, Formula, NamedValue, Symbol, Text, make_long_sum
from autodiff.formulas.worksheets import remove_numbers
from autodiff.validation import validate_integer
from nn._internal.network_protocols import validate_standard_mlp
from nn._internal.validation import Array
from nn.backpropagation import Pass
from nn.equations.example import ExampleEquations
from nn.equations.symbols import make_symbol, name_value
from nn.notation import WEIGHT_QUANTITIES, Notation

type WorkedNumber = tuple[float, list[Term], list[Block]]  # the arguments of an `Explanation`

_MAX_WRITTEN_SQUARES = 24  # so that a sheet for a small network does not give part of the penalty away


class PassEquations:
    """The equations of a pass. Each example's graph is built once, when it is first needed.

    For J, Δ and D, the results come from the pass, and the terms from the δ and a that it stored.
    """

    def __init__(self, p: Pass, notation: Notation, digits: int = 4) -> None:
        validate_standard_mlp(p.net, "working a pass layer by layer")
        self.p, self.notation, self.digits = p, notation, digits
        self.m, self.lam = self.make_scalar("m", p.m), self.make_scalar("lam", p.lam)
        self._examples: dict[int, ExampleEquations] = {}

    def get_example(self, row: int) -> ExampleEquations:
        """The equations of one row, counted from 0."""
        validate_integer("the example", row, 0, self.p.m - 1, IndexError)
        if row not in self._examples:
            example_pass = self.p.example(row) if self.p.m > 1 else self.p
            self._examples[row] = ExampleEquations(example_pass, self.notation, self.digits)
        return self._examples[row]

    def make_scalar(self, quantity: str, value: float) -> NamedValue:
        """m, lam, lr, J or loss, with that value."""
        return NamedValue(make_symbol(self.notation.get_symbol(quantity)), value)

    def get_entry(self, quantity: str, l: int, j: int, i: int) -> NamedValue:
        """One entry of theta, Delta or D."""
        return name_value(getattr(self.p, quantity)[l][j - 1, i], self.notation, quantity, l, j, i)

    def _index_example(self, named: NamedValue, row: int) -> NamedValue:
        """The quantity with the row after its name, if the pass has several."""
        index = Text(str(row).join(self.notation.entry.example_brackets))
        return NamedValue(Call("example", (named.name, index)), named.value) if self.p.m > 1 else named

    def list_cost_terms(self) -> list[Term]:
        """Each example's term of J, and the λ term."""
        p = self.p
        terms = [Term(loss / p.m, loss, 1 / p.m) for loss in p.losses.tolist()]
        return [*terms, Term(p.penalty, p.penalty)] if p.lam else terms

    def derive_cost(self) -> list[Block]:
        """J from the losses."""
        p, blocks, losses = self.p, [], self.p.losses.tolist()
        total = make_long_sum(
            losses, lambda row: self._index_example(self.make_scalar("loss", losses[row]), row)
        )
        formula = 1 / self.m * total if p.m > 1 else total
        if p.lam:
            penalty = NamedValue(Symbol("penalty"), p.penalty)
            blocks.append(Equation(penalty, self.lam / (2 * self.m) * self._make_sum_of_squares()))
            formula = formula + penalty
        return [*blocks, Equation(self.make_scalar("J", p.J), formula)]

    def _make_sum_of_squares(self) -> Formula:
        """ΣΘ², without the biases."""
        weights = [theta[:, 1:] for theta in self.p.theta.values()]
        starts = np.cumsum([0, *(matrix.size for matrix in weights)])

        def make_square(k: int) -> Formula:
            l = int(np.searchsorted(starts, k, side="right"))
            row, column = divmod(k - int(starts[l - 1]), weights[l - 1].shape[1])
            square: Formula = self.get_entry("theta", l, row + 1, column + 1) ** 2
            return square

        squares = np.concatenate([matrix.ravel() ** 2 for matrix in weights]).tolist()
        return make_long_sum(squares, make_square, _MAX_WRITTEN_SQUARES)

    def get_factors(self, l: int, j: int, i: int) -> tuple[Array, Array]:
        """For each example, the δ of the unit that this weight feeds, and the weight's input."""
        p = self.p
        inputs = p.a[l].reshape(p.m, -1)[:, i - 1] if i else np.ones(p.m)
        return p.delta[l + 1].reshape(p.m, -1)[:, j - 1], inputs

    def make_example_term(self, l: int, j: int, i: int, row: int) -> Formula:
        """δ·a of one example, or δ alone for a bias."""
        deltas, inputs = self.get_factors(l, j, i)
        delta = self._index_example(name_value(deltas[row], self.notation, "delta", l + 1, j), row)
        a = self._index_example(name_value(inputs[row], self.notation, "a", l, i), row)
        return delta * a if i else delta

    def list_gradient_terms(self, l: int, j: int, i: int) -> list[Term]:
        """Each example's term of D, and the λ term."""
        p, (deltas, inputs) = self.p, self.get_factors(l, j, i)
        terms = [Term(d * a, d, a) for d, a in zip((deltas / p.m).tolist(), inputs.tolist())]
        if p.lam and i:
            local = p.lam / p.m * self.get_entry("theta", l, j, i).value
            terms.append(Term(local, 1.0, local))
        return terms

    def derive_gradient(self, l: int, j: int, i: int) -> list[Block]:
        """δ·a, which over a batch sums to Δ, and then D."""
        deltas, inputs = self.get_factors(l, j, i)
        formula = make_long_sum((deltas * inputs).tolist(), lambda row: self.make_example_term(l, j, i, row))
        blocks: list[Block] = []
        if self.p.m > 1:
            blocks.append(Equation(Delta := self.get_entry("Delta", l, j, i), formula))
            formula = Delta / self.m
        if self.p.lam and i:
            formula = formula + self.lam / self.m * self.get_entry("theta", l, j, i)
        return [*blocks, Equation(self.get_entry("D", l, j, i), formula)]

    def derive_update(self, l: int, j: int, i: int, lr: float) -> list[Block]:
        """One step of gradient descent."""
        theta = self.get_entry("theta", l, j, i)
        formula = theta - self.make_scalar("lr", lr) * self.get_entry("D", l, j, i)
        return [Equation(NamedValue(Call("new", (theta.name,)), formula.evaluate()), formula)]

    def derive_number(
        self, quantity: str, l: int = 0, j: int = 0, i: int = 0, row: int = 0, lr: float | None = None
    ) -> WorkedNumber:
        """One number, by the Θ notation's indices. See `explain_number`."""
        if quantity in WEIGHT_QUANTITIES:
            blocks = self.derive_gradient(l, j, i) + ([] if lr is None else self.derive_update(l, j, i, lr))
            return self.get_entry("D", l, j, i).value, self.list_gradient_terms(l, j, i), blocks
        if quantity in ("J", "penalty"):
            blocks = self.get_example(0).derive_loss() if self.p.m == 1 else []
            return self.p.J, self.list_cost_terms(), blocks + self.derive_cost()
        example = self.get_example(row)
        if quantity == "a_gradient":
            value = example.get_a_gradient(l, j).value
            return value, example.list_a_terms(l, j), example.derive_a_gradient(l, j)
        if quantity == "losses":
            return example.loss.value, [Term(example.loss.value, example.loss.value)], example.derive_loss()
        value = example.get_entry(quantity, l, j).value
        if quantity == "delta":
            return value, example.list_delta_terms(l, j), example.derive_deltas(l, [j])
        blocks = example.derive_weighted_sum(l, j) if quantity == "z" else example.derive_activations(l, [j])
        return value, [Term(value, value)], blocks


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

    `quantity` is "J", "penalty" or "losses"; "z", "a", "delta" or "a_gradient" (∂loss/∂a) with l and j
    (from 1); or "Delta", "D" or "theta" with l, j and the column i. `row` is the example.
    With `lr`, a weight is also updated.
    """
    value, terms, blocks = PassEquations(p, notation, digits).derive_number(quantity, l, j, i, row, lr)
    return Explanation(value, terms, blocks if numbers else remove_numbers(blocks), digits)
