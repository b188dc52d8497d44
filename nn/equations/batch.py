"""The equations that combine the examples of a pass: J, and for each weight its Δ, its D and its update."""

import numpy as np

from autodiff.explanation import Term
from autodiff.formulas import Block, Call, Equation, Formula, NamedValue, Symbol, Text, make_long_sum
from nn._internal.validation import Array
from nn.backpropagation import Pass
from nn.equations.symbols import make_symbol
from nn.notation import Notation

_MAX_WRITTEN_SQUARES = 24  # so that a sheet for a small network does not give part of the penalty away


class BatchEquations:
    """The results come from the pass, and the terms from the δ and a that it stored for each example."""

    def __init__(self, p: Pass, notation: Notation) -> None:
        self.p, self.notation = p, notation
        self.m, self.lam = self.make_scalar("m", p.m), self.make_scalar("lam", p.lam)

    def make_scalar(self, quantity: str, value: float) -> NamedValue:
        """m, lam, lr, J or loss, with that value."""
        return NamedValue(make_symbol(self.notation.get_symbol(quantity)), value)

    def get_entry(self, quantity: str, l: int, j: int, i: int) -> NamedValue:
        """One entry of theta, Delta or D."""
        value = float(getattr(self.p, quantity)[l][j - 1, i])
        return NamedValue(make_symbol(self.notation.get_name(quantity, l, j, i)), value)

    def _index_example(self, known: NamedValue, row: int) -> NamedValue:
        """The quantity with the row after its name, if the pass has several."""
        index = Text(str(row).join(self.notation.entry.example_brackets))
        return NamedValue(Call("example", (known.name, index)), known.value) if self.p.m > 1 else known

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

        def make_factor(quantity: str, layer: int, unit: int, values: Array) -> NamedValue:
            name = make_symbol(self.notation.get_name(quantity, layer, unit))
            return self._index_example(NamedValue(name, float(values[row])), row)

        delta = make_factor("delta", l + 1, j, deltas)
        return delta * make_factor("a", l, i, inputs) if i else delta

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
