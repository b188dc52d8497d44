"""The equations of one example. Their terms and local derivatives are read off its graph."""

from collections.abc import Sequence
from functools import cached_property

import autodiff
from autodiff import Value
from autodiff.chain_rule import ChainRule
from autodiff.explanation import Term, list_terms
from autodiff.formulas import (
    Block,
    Call,
    Equation,
    Formula,
    Given,
    NamedValue,
    Note,
    Symbol,
    abridge_formula,
    make_long_sum,
    make_partial,
)
from nn.backpropagation import Pass
from nn.equations.symbols import make_symbol
from nn.notation import Notation

TOO_LONG = " is too long to write out; autodiff.explain(p.root, node) goes through it a node at a time."
_MAX_UNSHIFTED_Z = 12  # past this, exp(z) is unwieldy, so softmax subtracts the largest z first


class ExampleEquations:
    """The forward pass and the hidden layers' δ, for a pass of one example."""

    def __init__(self, p: Pass, notation: Notation, digits: int) -> None:
        self.p, self.notation, self.digits = p, notation, digits
        self.L, self.outputs = len(p.sizes), range(1, p.sizes[-1] + 1)
        self.loss = NamedValue(make_symbol(notation.get_symbol("loss")), float(p.losses[0]))
        self.is_softmax = p.net.activations[-1] == "softmax"
        self.chain = ChainRule(p.root.parents[0] if p.lam else p.root, self._get_symbol)

    def _get_symbol(self, node: Value) -> Formula | None:
        index = self.p.find_node_index(node)
        return make_symbol(self.notation.get_name(*index)) if index else None

    def get_named_value(self, quantity: str, l: int, j: int) -> NamedValue:
        """z, a, delta or y of unit j of layer l."""
        values = self.p.Y if quantity == "y" else getattr(self.p, quantity)[l]
        return NamedValue(make_symbol(self.notation.get_name(quantity, l, j)), float(values.flat[j - 1]))

    def get_a_gradient(self, l: int, j: int) -> NamedValue:
        """∂loss/∂a⁽ˡ⁾ⱼ."""
        if l == self.L and self.p.loss_in_a:
            return make_partial(self.loss, self.get_named_value("a", l, j), self.p.loss_in_a.a[j - 1].grad)
        return make_partial(
            self.loss, self.get_named_value("a", l, j), self.chain.get_grad(self.p.unit(l, j).a)
        )

    # Forward.

    def derive_weighted_sum(self, l: int, j: int) -> list[Block]:
        """z from the layer before."""
        return [Equation(self.get_named_value("z", l, j), self.chain.build_definition(self.p.unit(l, j).z))]

    def derive_activations(self, l: int, units: Sequence[int]) -> list[Block]:
        """a from z, for these units of one layer."""
        activations = [self.get_named_value("a", l, j) for j in units]
        if l == 1:
            return [Given(a, a) for a in activations]
        if l == self.L and self.is_softmax:
            total, terms = self._softmax_denominator
            blocks = [Equation(a, terms[j - 1] / total) for j, a in zip(units, activations)]
            return [Equation(total, abridge_formula(autodiff.sum(terms)), is_intermediate=True), *blocks]
        formulas = [self.chain.build_definition(self.p.unit(l, j).a) for j in units]
        note = [Note("The activation" + TOO_LONG)] if None in formulas else []
        is_custom = callable(self.p.net.activations[l - 2])
        return [*note, *(Equation(a, f, is_definition=is_custom) for a, f in zip(activations, formulas))]

    @cached_property
    def _softmax_denominator(self) -> tuple[NamedValue, list[Formula]]:
        """Softmax's denominator S, and its terms."""
        z = [self.get_named_value("z", self.L, j) for j in self.outputs]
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
        name = Call(
            "prime", (make_symbol(self.notation.get_symbol("g")), self.get_named_value("z", l, j).name)
        )
        return Equation(
            NamedValue(name, chain.get_grad(unit.z)), chain.derive_grad(unit.z), is_intermediate=True
        )

    def make_backward_sum(self, l: int, j: int) -> Formula:
        """Σ Θ·δ over the uses of a hidden a, each of which is a z of the next layer."""
        uses = self.chain.get_uses(self.p.unit(l, j).a)

        def make_term(k: int) -> Formula:
            index = self.p.find_node_index(uses[k].node)
            assert index
            product: Formula = self.chain.derive_local(uses[k]) * self.get_named_value(
                "delta", index.l, index.j
            )
            return product

        return make_long_sum(list(map(self.chain.compute_contribution, uses)), make_term)

    def derive_hidden_delta(self, l: int, j: int) -> list[Block]:
        """δ of a hidden unit."""
        g_prime = self.derive_g_prime(l, j)
        return [
            g_prime,
            Equation(self.get_named_value("delta", l, j), self.make_backward_sum(l, j) * g_prime.left),
        ]
