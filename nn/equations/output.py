"""The equations of one example's loss and of its output layer's δ."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import autodiff
from autodiff.formulas import (
    Block,
    Caption,
    Equation,
    Formula,
    NamedValue,
    Note,
    Symbol,
    abridge_formula,
    find_sufficient_digits,
    make_long_sum,
    make_partial,
    select_visible_terms,
    substitute_parts,
)
from autodiff.formulas.derivatives import differentiate_formula
from nn import losses
from nn.equations.example import TOO_LONG, ExampleEquations

_A_K, _A_J = Symbol("a", "", "k"), Symbol("a", "", "j")


def derive_softmax_partial(a_k: Formula, a_j: Formula | None) -> Formula:
    """∂aₖ/∂zⱼ of a softmax, written in its outputs. `a_j` is None for j = k."""
    return substitute_parts(_differentiate_softmax(a_j is None), {_A_K: a_k, _A_J: a_j or a_k})


@cache
def _differentiate_softmax(is_diagonal: bool) -> Formula:
    z = [Symbol("z", "", "k"), Symbol("z", "", "j")]
    a = [autodiff.exp(z_k - autodiff.logsumexp(z)) for z_k in z]
    partial = differentiate_formula(a[0], z[0] if is_diagonal else z[1])
    return substitute_parts(partial, {a[0]: _A_K, a[1]: _A_J})


class OutputEquations(ExampleEquations):
    """All the equations of a pass of one example."""

    def derive_loss(self) -> list[Block]:
        """The loss from the outputs."""
        if callable(self.p.loss):
            formula = self.chain.build_definition(self.chain.root)
            note = [Note("The loss" + TOO_LONG)] if formula is None and self.chain.root.parents else []
            return [*note, Equation(self.loss, formula, is_definition=True)]
        z, a, y = (
            [self.get_named_value(quantity, self.L, j) for j in self.outputs] for quantity in ("z", "a", "y")
        )
        formula = abridge_formula(self._make_loss_in_a(a, y))
        if self.p.loss == "squared_error" or self._is_reproducible(formula, self.loss):
            return [Equation(self.loss, formula)]
        note = [
            Caption("An output is too near 0 or 1 for its logarithm, so the loss is worked from the sums:")
        ]
        return [*note, Equation(self.loss, abridge_formula(self._make_loss_in_z(z, y)))]

    def _make_loss_in_a(self, a: list[Any], y: list[Any]) -> Any:
        if self.p.loss == "cross_entropy":
            return losses.cross_entropy_in_a("softmax" if self.is_softmax else "sigmoid", a, y)
        return losses.compute_example_loss(self.p.loss, "linear", [], a, y)

    def _make_loss_in_z(self, z: list[Any], y: list[Any]) -> Any:
        if not self.is_softmax:
            return losses.cross_entropy_in_z("sigmoid", z, y)
        largest = max(z, key=lambda z_j: z_j.value)
        others = [(z_j - largest, y_j) for z_j, y_j in zip(z, y) if z_j is not largest]
        # With the largest z subtracted first, a tiny loss is not the difference of two large numbers.
        log_total = autodiff.log1p(autodiff.sum(autodiff.exp(shifted) for shifted, _ in others))
        terms = [y_j * shifted for shifted, y_j in others if y_j.value]
        return log_total - autodiff.sum(terms) if terms else log_total

    def _is_reproducible(self, formula: Formula, result: NamedValue) -> bool:
        return find_sufficient_digits(formula, result.value, self.digits) is not None

    def derive_a_gradient(self, l: int, j: int, is_intermediate: bool = False) -> list[Block]:
        """∂loss/∂a, from the next layer's δ or from the loss."""
        result = self.get_a_gradient(l, j)
        if math.isnan(result.value):
            note = Note("This output has rounded to 0 or 1, where the logarithm has no derivative.")
            return [note, Equation(result, is_intermediate=is_intermediate)]
        formula = self.make_backward_sum(l, j) if l < self.L else self._differentiate_loss(j)
        return [Equation(result, formula, is_intermediate=is_intermediate)]

    def _differentiate_loss(self, j: int) -> Formula:
        """∂loss/∂a of output j."""
        if callable(self.p.loss):
            return self.chain.derive_grad(self.p.unit(self.L, j).a)
        # In the graph the targets are constants, so this output's term is rebuilt with its target named.
        a, y = self.get_named_value("a", self.L, j), self.get_named_value("y", self.L, j)
        return differentiate_formula(self._make_loss_in_a([a], [y]), a)

    def derive_deltas(self, l: int, units: Sequence[int], shows_cancellation: bool = True) -> list[Block]:
        """δ for these units of one layer. Under cross-entropy, the first shows why g′ cancels."""
        if l < self.L:
            groups = [self.derive_hidden_delta(l, j) for j in units]
        elif self.p.loss == "cross_entropy":
            groups = [
                self._derive_cross_entropy_delta(j, shows_cancellation and j == units[0]) for j in units
            ]
        else:
            groups = list(
                map(self._derive_softmax_delta if self.is_softmax else self._derive_output_delta, units)
            )
            return list(dict.fromkeys(block for group in groups for block in group))
        return [block for group in groups for block in group]

    def _derive_output_delta(self, j: int) -> list[Block]:
        delta, g_prime = self.get_named_value("delta", self.L, j), self.derive_g_prime(self.L, j)
        if not callable(self.p.loss):
            return [g_prime, Equation(delta, self._differentiate_loss(j) * g_prime.left)]
        gradient = self.derive_a_gradient(self.L, j, is_intermediate=True)
        return [*gradient, g_prime, Equation(delta, self.get_a_gradient(self.L, j) * g_prime.left)]

    def _derive_softmax_delta(self, j: int, is_intermediate: bool = False) -> list[Block]:
        """Every output depends on this z, so δ has a term for each."""
        L, z_j, a_j = self.L, self.get_named_value("z", self.L, j), self.get_named_value("a", self.L, j)
        a = [self.get_named_value("a", L, k) for k in self.outputs]
        formulas = [derive_softmax_partial(a_k, None if k == j else a_j) for k, a_k in enumerate(a, 1)]
        partials = [make_partial(a_k, z_j, formula.evaluate()) for a_k, formula in zip(a, formulas)]
        terms = [self.get_a_gradient(L, k) * partial for k, partial in enumerate(partials, 1)]
        values = [term.evaluate() for term in terms]
        blocks: list[Block] = []
        for k in select_visible_terms(values):
            blocks += self.derive_a_gradient(L, k + 1, is_intermediate=True)
            blocks.append(Equation(partials[k], formulas[k], is_intermediate=True))
        formula = make_long_sum(values, terms.__getitem__)
        return [
            *blocks,
            Equation(self.get_named_value("delta", L, j), formula, is_intermediate=is_intermediate),
        ]

    def _derive_cross_entropy_delta(self, j: int, shows_cancellation: bool) -> list[Block]:
        """δ = a − y."""
        L = self.L
        z, a, y, delta = (self.get_named_value(quantity, L, j) for quantity in ("z", "a", "y", "delta"))
        if not self._is_reproducible(a - y, delta):
            return self._derive_saturated_delta(j, z, a, y, delta)
        needed = self.outputs if self.is_softmax else [j]
        if not shows_cancellation or any(math.isnan(self.get_a_gradient(L, k).value) for k in needed):
            return [Equation(delta, a - y)]
        if self.is_softmax:
            caption = Caption(
                t"In each term, the output that divides the first factor cancels against the same output in "
                t"the second. That leaves {-y}, and {a} times the sum of the targets, which is 1:"
            )
            return [*self._derive_softmax_delta(j, is_intermediate=True), caption, Equation(delta, a - y)]
        g_prime, fraction = self.derive_g_prime(L, j), (a - y) / (a * (1 - a))
        return [
            *self.derive_a_gradient(L, j, is_intermediate=True),
            g_prime,
            Caption(t"The first of these equals {fraction}, so the second cancels its denominator:"),
            Equation(delta, a - y, (self.get_a_gradient(L, j) * g_prime.left,)),
        ]

    def _derive_saturated_delta(
        self, j: int, z: NamedValue, a: NamedValue, y: NamedValue, delta: NamedValue
    ) -> list[Block]:
        """a − y in a form that keeps its digits when a has rounded to y."""
        if self.is_softmax:
            others = autodiff.sum(self.get_named_value("a", self.L, k) for k in self.outputs if k != j)
            formula, source = abridge_formula(1 - y - others), "the other outputs, which sum to 1 with it"
        else:
            formula, source = differentiate_formula(self._make_loss_in_z([z], [y]), z), "the sum"
        if not self._is_reproducible(formula, delta):
            return [Equation(delta, a - y)]
        caption = Caption(t"{a} is too near {y} for their difference to keep its digits, so from {source}:")
        return [caption, Equation(delta, formula)]
