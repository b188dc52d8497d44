"""The equations of one example. Their terms and local derivatives are read off its graph."""

import math
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import autodiff
from autodiff import Value
from autodiff.chain_rule import ChainRule
from autodiff.explanation import Term, list_terms
from autodiff.formulas.blocks import Block, Caption, Equation, Given, Note
from autodiff.formulas.expressions import (
    Call,
    Formula,
    NamedValue,
    Symbol,
    abridge_formula,
    make_long_sum,
    make_partial,
    select_visible_terms,
    substitute_parts,
)
from autodiff.formulas.precision import find_sufficient_digits
from autodiff.formulas.symbolic import differentiate_formula
from nn import losses
from nn.backpropagation import Pass
from nn.equations.symbols import get_g_layer, make_g_prime, make_symbol, name_value, translate_formula
from nn.notation import Notation

_TOO_LONG = " is too long to write out; autodiff.explain(p.root, node) goes through it a node at a time."
_MAX_UNSHIFTED_Z = 12  # past this, exp(z) is unwieldy, so softmax subtracts the largest z first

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


class ExampleEquations:
    """z, a, the loss and δ of a pass of one example."""

    def __init__(self, p: Pass, notation: Notation, digits: int) -> None:
        self.p, self.notation, self.digits = p, notation, digits
        self.L, self.outputs = len(p.sizes), range(1, p.sizes[-1] + 1)
        self.loss = NamedValue(make_symbol(notation.get_symbol("loss")), float(p.losses[0]))
        self.is_softmax = p.net.activations[-1] == "softmax"
        self.chain = ChainRule(p.root.parents[0] if p.lam else p.root, self._get_symbol)

    def _get_symbol(self, node: Value) -> Formula | None:
        index = self.p.find_node_index(node)
        return make_symbol(self.notation.get_name(*index)) if index else None

    def get_entry(self, quantity: str, l: int, j: int) -> NamedValue:
        """z, a, delta or y of unit j of layer l."""
        values = self.p.Y if quantity == "y" else getattr(self.p, quantity)[l]
        return name_value(values.flat[j - 1], self.notation, quantity, l, j)

    def _list_outputs(self, quantity: str) -> list[NamedValue]:
        return [self.get_entry(quantity, self.L, j) for j in self.outputs]

    def get_a_gradient(self, l: int, j: int) -> NamedValue:
        """∂loss/∂a⁽ˡ⁾ⱼ."""
        if l == self.L and self.p.loss_in_a:
            return make_partial(self.loss, self.get_entry("a", l, j), self.p.loss_in_a.a[j - 1].grad)
        return make_partial(self.loss, self.get_entry("a", l, j), self.chain.get_grad(self.p.unit(l, j).a))

    # Forward.

    def derive_weighted_sum(self, l: int, j: int) -> list[Block]:
        """z from the layer before."""
        return [Equation(self.get_entry("z", l, j), self.chain.build_definition(self.p.unit(l, j).z))]

    def derive_activations(self, l: int, units: Sequence[int]) -> list[Block]:
        """a from z, for these units of one layer."""
        activations = [self.get_entry("a", l, j) for j in units]
        if l == 1:
            return [Given(a, a) for a in activations]
        if l == self.L and self.is_softmax:
            total, terms = self._softmax_denominator
            blocks = [Equation(a, terms[j - 1] / total) for j, a in zip(units, activations)]
            return [Equation(total, abridge_formula(autodiff.sum(terms)), is_intermediate=True), *blocks]
        formulas = [self.chain.build_definition(self.p.unit(l, j).a) for j in units]
        note = [Note("The activation" + _TOO_LONG)] if None in formulas else []
        is_custom = callable(self.p.net.activations[l - 2])
        return [*note, *(Equation(a, f, is_definition=is_custom) for a, f in zip(activations, formulas))]

    @cached_property
    def _softmax_denominator(self) -> tuple[NamedValue, list[Formula]]:
        """Softmax's denominator S, and its terms."""
        z = self._list_outputs("z")
        largest = max(z, key=lambda z_j: z_j.value)
        terms = [autodiff.exp(z_j - largest if abs(largest.value) > _MAX_UNSHIFTED_Z else z_j) for z_j in z]
        return NamedValue(Symbol("S"), sum(term.evaluate() for term in terms)), terms

    # Backward.

    def list_a_terms(self, l: int, j: int) -> list[Term]:
        """The terms of ∂loss/∂a: one for each use of a."""
        if l == self.L and self.p.loss_in_a:
            return [Term(value := self.get_a_gradient(l, j).value, value)]
        return list_terms(self.chain, self.p.unit(l, j).a)

    def list_delta_terms(self, l: int, j: int) -> list[Term]:
        """The terms of δ: for a hidden unit, one for each unit of the next layer."""
        if l == self.L:
            return list_terms(self.chain, self.p.unit(l, j).z)
        g_prime = self.derive_g_prime(l, j).left.value
        return [t._replace(value=t.value * g_prime, local=t.local * g_prime) for t in self.list_a_terms(l, j)]

    def derive_g_prime(self, l: int, j: int) -> Equation:
        """g′(z) of one unit."""
        unit = self.p.unit(l, j)
        # A graph of its own, since a loss that is computed from z, or ignores this unit, never reaches a.
        chain = ChainRule(unit.a, self._get_symbol, since=unit.z.serial + 1)
        z, a = (self.get_entry(quantity, l, j).name for quantity in ("z", "a"))
        name = translate_formula(make_g_prime(z, get_g_layer(self.p.net.activations, l)), self.notation)
        if l == self.L and self.p.net.activations[-1] == "linear":  # this layer has no g
            name = Call("∂", (a, z))
        derivative = NamedValue(name, chain.get_grad(unit.z))
        return Equation(derivative, chain.derive_grad(unit.z), is_intermediate=True)

    def make_backward_sum(self, l: int, j: int) -> Formula:
        """Σ Θ·δ over the uses of a hidden a, each of which is a z of the next layer."""
        uses = self.chain.get_uses(self.p.unit(l, j).a)

        def make_term(k: int) -> Formula:
            index = self.p.find_node_index(uses[k].node)
            assert index
            product: Formula = self.chain.derive_local(uses[k]) * self.get_entry("delta", index.l, index.j)
            return product

        return make_long_sum(list(map(self.chain.compute_contribution, uses)), make_term)

    # The loss, and the output layer's δ.

    def derive_loss(self) -> list[Block]:
        """The loss from the outputs."""
        if callable(self.p.loss):
            formula = self.chain.build_definition(self.chain.root)
            note = [Note("The loss" + _TOO_LONG)] if formula is None and self.chain.root.parents else []
            return [*note, Equation(self.loss, formula, is_definition=True)]
        z, a, y = map(self._list_outputs, ("z", "a", "y"))
        formula = abridge_formula(self._make_loss_in_a(a, y))
        if self.p.loss == "squared_error" or self._is_reproducible(formula, self.loss):
            return [Equation(self.loss, formula)]
        caption = Caption("An output is too near 0 or 1 for its logarithm, so the loss comes from the sums:")
        return [caption, Equation(self.loss, abridge_formula(self._make_loss_in_z(z, y)))]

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
        a, y = self.get_entry("a", self.L, j), self.get_entry("y", self.L, j)
        return differentiate_formula(self._make_loss_in_a([a], [y]), a)

    def derive_deltas(self, l: int, units: Sequence[int], shows_cancellation: bool = True) -> list[Block]:
        """δ for these units of one layer. Under cross-entropy, the first shows why g′ cancels."""
        blocks: list[Block] = []
        for j in units:
            if l < self.L:
                g_prime, delta = self.derive_g_prime(l, j), self.get_entry("delta", l, j)
                blocks += [g_prime, Equation(delta, self.make_backward_sum(l, j) * g_prime.left)]
            elif self.p.loss == "cross_entropy":
                blocks += self._derive_cross_entropy_delta(j, shows_cancellation and j == units[0])
            else:
                derive = self._derive_softmax_delta if self.is_softmax else self._derive_output_delta
                blocks += [block for block in derive(j) if block not in blocks]  # softmax repeats ∂loss/∂a
        return blocks

    def _derive_output_delta(self, j: int) -> list[Block]:
        delta, g_prime = self.get_entry("delta", self.L, j), self.derive_g_prime(self.L, j)
        if not callable(self.p.loss):
            return [g_prime, Equation(delta, self._differentiate_loss(j) * g_prime.left)]
        gradient = self.derive_a_gradient(self.L, j, is_intermediate=True)
        return [*gradient, g_prime, Equation(delta, self.get_a_gradient(self.L, j) * g_prime.left)]

    def _derive_softmax_delta(self, j: int, is_intermediate: bool = False) -> list[Block]:
        """Every output depends on this z, so δ has a term for each."""
        L, z_j, a_j = self.L, self.get_entry("z", self.L, j), self.get_entry("a", self.L, j)
        a = self._list_outputs("a")
        formulas = [derive_softmax_partial(a_k, None if k == j else a_j) for k, a_k in enumerate(a, 1)]
        partials = [make_partial(a_k, z_j, formula.evaluate()) for a_k, formula in zip(a, formulas)]
        terms = [self.get_a_gradient(L, k) * partial for k, partial in enumerate(partials, 1)]
        values = [term.evaluate() for term in terms]
        blocks: list[Block] = []
        for k in select_visible_terms(values):
            blocks += self.derive_a_gradient(L, k + 1, is_intermediate=True)
            blocks.append(Equation(partials[k], formulas[k], is_intermediate=True))
        delta, formula = self.get_entry("delta", L, j), make_long_sum(values, terms.__getitem__)
        return [*blocks, Equation(delta, formula, is_intermediate=is_intermediate)]

    def _derive_cross_entropy_delta(self, j: int, shows_cancellation: bool) -> list[Block]:
        """δ = a − y."""
        L = self.L
        z, a, y, delta = (self.get_entry(quantity, L, j) for quantity in ("z", "a", "y", "delta"))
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
            others = autodiff.sum(self.get_entry("a", self.L, k) for k in self.outputs if k != j)
            formula, source = abridge_formula(1 - y - others), "the other outputs, which sum to 1 with it"
        else:
            formula, source = differentiate_formula(self._make_loss_in_z([z], [y]), z), "the sum"
        if not self._is_reproducible(formula, delta):
            return [Equation(delta, a - y)]
        caption = Caption(t"{a} is too near {y} for their difference to keep its digits, so from {source}:")
        return [caption, Equation(delta, formula)]
