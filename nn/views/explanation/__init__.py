"""A pass worked line by line: symbols, then the numbers substituted, then the result.

narration      the sequence of steps, which the explorer shares
captions       the prose of each step
matrix_forms   vectors, matrices and matrix equations
walkthrough    the document of a whole pass
figure         the network as a LaTeX picture
"""

from functools import partial

import autodiff
from autodiff import Value
from autodiff.explanation import Explanation, list_terms
from autodiff.narration import GraphNarrator
from autodiff.validation import describe_type
from nn._internal.validation import validate_nonnegative_float
from nn.backpropagation import Pass
from nn.equations.symbols import make_symbol
from nn.equations.worked import PassEquations, WorkedNumber
from nn.notation import Notation
from nn.views.explanation.narration import PassNarrator
from nn.views.explanation.walkthrough import build_walkthrough


def explain(
    p: Pass,
    node: Value | None = None,
    *,
    lr: float | None = None,
    notation: str = "theta",
    digits: int = 4,
    answers: bool = True,
    formulas: bool = True,
    title: str | None = None,
) -> Explanation:
    """The whole pass worked line by line, or one node of it and its gradient.

    `node` is `p.unit(l, j).z` (whose gradient is δ), `p.unit(l, j).a`, `p.weight(l, j, i)` or `p.root`.
    With `lr` it goes on to the update. `answers=False` leaves the givens and blanks: a homework sheet.
    `formulas=False` leaves each number's name before its result or blank, and the definitions it needs.
    """
    if not isinstance(p, Pass):
        hint = "autodiff.explain(root, node)" if isinstance(p, Value) else "nn.backprop(net, X, Y) first"
        raise TypeError(f"nn.explain takes a Pass, but got {describe_type(p)}: call {hint}")
    autodiff.format_number(0.0, digits)  # refuse bad digits before any work
    lr = None if lr is None else validate_nonnegative_float(lr, "lr")
    names = Notation.from_network(notation, p.net) if p.has_layers else Notation(notation, 0)
    if node is None:
        narrator = PassNarrator(p, names, digits)
        blocks = build_walkthrough(narrator, lr, answers, formulas)
        worked = (p.J, narrator.equations.list_cost_terms(), blocks)
    elif isinstance(node, Value):
        worked = _derive_node(p, node, names, digits, lr)
    else:
        raise TypeError(
            f"the node to explain must be a Value of the pass, but got {describe_type(node)}: "
            "use p.unit(l, j).z for z and δ, p.unit(l, j).a, or p.weight(l, j, i)"
        )
    return Explanation(*worked, digits, answers, formulas, title)


def _derive_node(p: Pass, node: Value, notation: Notation, digits: int, lr: float | None) -> WorkedNumber:
    """How a z, an a, a weight or J was computed, and then its gradient, which is the value explained."""
    index = p.find_node_index(node)
    if not p.net.is_standard or not (index or (p.m == 1 and node is p.root)):
        worked = _derive_graph_node(p, node, notation)
    elif not index:
        worked = PassEquations(p, notation, digits).derive_number("J")
    elif index.i is not None:
        return PassEquations(p, notation, digits).derive_number("D", index.l, index.j, index.i, lr=lr)
    else:
        derive = partial(PassEquations(p, notation, digits).derive_number, l=index.l, j=index.j)
        value, terms, blocks = derive("delta" if index.kind == "z" else "a_gradient")
        worked = value, terms, derive(index.kind)[-1] + blocks
    if lr is not None:
        raise ValueError("lr= updates a plain MLP's weights, but node is not one: omit it, or use p.weight")
    return worked


def _derive_graph_node(p: Pass, node: Value, notation: Notation) -> WorkedNumber:
    """∂J/∂node by the chain rule, for a node that the textbook has no equation for."""
    nodes = autodiff.topological_order(p.root) if p.m == 1 else []
    if p.m > 1 or node not in {*nodes, *p.parameter_nodes.values()}:
        raise ValueError(
            "that node is not part of this pass's graph, which is built on a copy of the network: take it "
            "from p.unit(l, j), p.weight(l, j, i) or p.parameter_nodes; for a batch, from q = p.example(i), "
            "and explain q"
        )
    indices = {other: index for other in nodes if (index := p.find_node_index(other))}
    symbols = {other: make_symbol(notation.get_name(*index)) for other, index in indices.items()}
    graph = GraphNarrator(p.root, {p.root: make_symbol(notation.get_symbol("J"))} | symbols)
    return (graph.chain.get_grad(node), list_terms(graph.chain, node), graph.derive_gradient(node))
