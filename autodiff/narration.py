"""The steps of a graph's two passes, in words and equations, for `explain` and for the explorer."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from autodiff import extra_ops, ops
from autodiff.chain_rule import ChainRule, Edge
from autodiff.formatting import format_count
from autodiff.formulas.blocks import Block, Caption, Equation, Given, Heading, Note, Section
from autodiff.formulas.expressions import (
    Formula,
    NamedValue,
    Number,
    Text,
    make_long_sum,
    select_visible_terms,
)
from autodiff.formulas.writers import Writer
from autodiff.value import Value


class BackwardStep(NamedTuple):
    """One addition to the gradient of `node`, after which that is `total`.

    `use` is the edge that it comes along, or None for the sum over the edges that are not narrated.
    """

    section: Section
    node: Value
    use: Edge | None
    total: float


class GraphNarrator:
    """The narration of the graph under `root`, which is read only once, into `chain`.

    `symbols` names some nodes in place of their labels.
    """

    def __init__(self, root: Value, symbols: Mapping[Value, Formula] | None = None) -> None:
        self.chain = ChainRule(root)
        self.chain.symbols |= symbols or {}
        self._root = self.chain.name_node(root)

    def format_name(self, node: Value) -> str:
        """The node's name as text: its label, or else v₁, v₂, …"""
        return Writer().write(self.chain.name_node(node))

    def narrate_opening(self) -> Section:
        """What the two passes are for."""
        caption = Caption(
            t"The aim is each number's gradient: how fast the result, {self._root}, changes when that number "
            t"does. The forward pass computes each number after its inputs, and stores a local derivative "
            t"for each input. The backward pass multiplies those together, in the opposite order."
        )
        return Section(Heading("The graph"), [caption])

    def narrate_forward(self, node: Value, uses: Sequence[Edge] = ()) -> Section:
        """How the node was computed, and the local derivatives along `uses`, which are edges into it."""
        blocks = self._define_node(node)
        if uses:
            caption = Caption("It stores a local derivative for each input: how fast it changes with it.")
            blocks += [caption, *self._derive_locals(uses)]
        return Section(Heading(t"Forward: {self.chain.name_node(node)}"), blocks)

    def narrate_seed(self) -> Section:
        """The start of the backward pass."""
        caption = Caption(t"The backward pass starts at {self._root}, whose derivative by itself is 1.")
        seed = Equation(self.chain.name_grad(self.chain.root))
        return Section(Heading("Backward: the result"), [caption, seed])

    def narrate_backward(self, nodes: Sequence[Value], uses: Sequence[Edge]) -> Iterator[BackwardStep]:
        """A step for each of `uses`, which are edges among `nodes`, in the order of the backward pass."""
        chain, totals, added_counts = self.chain, dict.fromkeys(nodes, 0.0), Counter[Value]()

        def add_term(node: Value, term: Formula, count: int) -> list[Block]:
            name, use_count = chain.name_node(node), len(chain.get_uses(node))
            added_counts[node] += count
            previous, total = NamedValue(Text("earlier terms"), totals[node]), chain.name_grad(node)
            if added_counts[node] < use_count:  # the sum is not yet the derivative, and is not called that
                total = NamedValue(Text("grad so far"), previous.value + term.evaluate())
            totals[node] = total.value
            if added_counts[node] > count:
                caption = Caption(t"{name} is shared, so this term is added to the earlier ones:")
                return [caption, Equation(total, previous + term)]
            caption = Caption(t"{name} is used {_format_times(use_count)}, so more will be added:")
            return [caption, Equation(total, term)] if count < use_count else [Equation(total, term)]

        for node in sorted(nodes, key=lambda node: -node.serial):
            name = chain.name_node(node)
            if omitted_count := len(chain.get_uses(node)) - added_counts[node]:
                omitted = format_count(omitted_count, "use")
                term = NamedValue(Text(f"({omitted})"), chain.get_grad(node) - totals[node])
                blocks: list[Block] = [Note(f"It gets a gradient from {omitted} not shown.")]
                blocks += add_term(node, term, omitted_count)
                yield BackwardStep(Section(Heading(t"Backward: to {name}"), blocks), node, None, totals[node])
            caption = Caption(
                t"The gradient of {name} is complete. By the chain rule, each of its inputs gets that "
                t"gradient times the local derivative."
            )
            for use in (use for use in uses if use.node is node):
                blocks = [caption, *self._describe_branch(use)]
                blocks += add_term(use.parent, self._make_term(use), 1)
                title = Heading(t"Backward: from {name} to {chain.name_node(use.parent)}")
                yield BackwardStep(Section(title, blocks), use.parent, use, totals[use.parent])

    def narrate_closing(self, leaves: Sequence[Value]) -> Section:
        """What the gradients mean, and those of `leaves`."""
        caption = Caption(
            t"Every number now has its gradient. Raise one by a small amount, and {self._root} changes by "
            t"about that amount times its gradient, except at a corner or a tie."
        )
        results = [Equation(self.chain.name_grad(leaf)) for leaf in leaves]
        return Section(Heading("The gradients"), [caption, *results])

    def narrate_use(self, use: Edge) -> Section:
        """One edge: its local derivative, and the term that it adds to a gradient."""
        parent, node = self.chain.name_node(use.parent), self.chain.name_node(use.node)
        blocks: list[Block] = [
            Caption(t"The local derivative is how fast {node} changes with {parent} along this edge."),
            *self._derive_locals([use]),
            Caption(t"The backward pass adds this term to the gradient of {parent}:"),
            Equation(NamedValue(Text("term"), self.chain.compute_contribution(use)), self._make_term(use)),
        ]
        return Section(Heading(t"The edge from {parent} to {node}"), blocks)

    def narrate_node(self, node: Value) -> Section:
        """One node: how it was computed, and its gradient."""
        blocks = self._define_node(node) + self.derive_gradient(node)
        return Section(Heading(self.chain.name_node(node)), blocks)

    def derive_gradient(self, node: Value) -> list[Block]:
        """∂root/∂node by the chain rule, with a term for each use of the node."""
        chain = self.chain
        name, uses, result = chain.name_node(node), chain.get_uses(node), chain.name_grad(node)
        if node is chain.root:
            return self.narrate_seed().blocks
        if not uses:
            return [Note(t"{self._root} does not depend on {name}."), Equation(result)]

        values = list(map(chain.compute_contribution, uses))
        visible = [uses[k] for k in select_visible_terms(values)]
        selection = f", and these {len(visible)} uses matter most" if len(visible) < len(uses) else ""
        blocks: list[Block] = [Note(t"{name} is used {_format_times(len(uses))}{selection}:")]
        for user in dict.fromkeys(use.node for use in visible):
            blocks += self._define_node(user)
        if len(uses) == 1 and uses[0].node is chain.root:
            return [*blocks, *self._derive_locals(uses)]

        blocks.append(Note("Each use has a local derivative:" if len(uses) > 1 else "Its local derivative:"))
        blocks += self._derive_locals(visible)
        rule = "each by the gradient that comes back that way, and adds them up"
        rule = rule if len(uses) > 1 else "it by the gradient that comes back"
        formula = make_long_sum(values, lambda k: self._make_term(uses[k]))
        return [*blocks, Caption(f"The chain rule multiplies {rule}:"), Equation(result, formula)]

    def _define_node(self, node: Value) -> list[Block]:
        name, formula = self.chain.name_node(node), self.chain.build_definition(node)
        if formula is None:
            return [Given(name, name)]
        if self.chain.is_stale(node):
            return [Note(t"Data have been assigned since {name} was computed."), Given(name, name)]
        return [Equation(name, formula)]

    def _derive_locals(self, uses: Sequence[Edge]) -> list[Block]:
        """The local derivative along each edge. A note that applies to several of them appears once."""
        blocks: list[Block] = []
        for use in uses:
            blocks.append(Equation(self.chain.name_local_grad(use), self.chain.derive_local(use)))
            blocks += self._describe_branch(use)
        return list(dict.fromkeys(blocks))

    def _make_term(self, use: Edge) -> Formula:
        """The user's gradient times the local derivative, or 0 where that would be 0 × ∞."""
        local = self.chain.name_local_grad(use)
        term: Formula = local if use.node is self.chain.root else self.chain.name_grad(use.node) * local
        return Number(0.0) if self.chain.compute_contribution(use) == 0 != term.evaluate() else term

    def _describe_branch(self, use: Edge) -> list[Block]:
        """Why a term is not what the derivative of a smooth function would give, if it is not."""
        op, (parent, node) = use.node.operation, map(self.chain.name_node, (use.parent, use.node))
        if not self.chain.is_reached(use.node):
            return [Note(t"{node} is on a branch that was not chosen, so it sends no gradient back.")]
        if op is ops.where_op:
            choice = "did not choose" if use.is_unchosen else "chose"
            return [Note(t"{node} is a where, whose condition {choice} {parent} here.")]
        if use.is_unchosen and not math.isfinite(self.chain.get_grad(use.node)):
            return [Note(t"{node} discards {parent}, so it sends no gradient back, whatever its own is.")]
        if op in (ops.maximum, ops.minimum) and use.local_grad == 0.5:
            return [Note(t"The two sides of {node} are tied, so each gets half of the gradient.")]
        if op in (ops.relu, ops.absolute, extra_ops.hypot) and use.node.data == use.parent.data == 0:
            return [Note(t"{node} has a corner here, and no derivative. By convention, 0 is used.")]
        return []


def _format_times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")
