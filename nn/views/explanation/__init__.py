"""A pass worked line by line: symbols, then the numbers substituted, then the result.

narration      the sequence of steps, which the explorer shares
captions       the prose of each step
matrix_forms   vectors, matrices and matrix equations
walkthrough    the document of a whole pass
figure         the network as a LaTeX picture
"""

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

_NOT_A_WEIGHT = "lr= updates a plain MLP's weights, and this node is not one: leave it out, or use p.weight"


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
    if node is None:
        narrator = PassNarrator(p, _make_notation(p, notation), digits)
        blocks = build_walkthrough(narrator, lr, answers, formulas)
        worked = (p.J, narrator.equations.batch.list_cost_terms(), blocks)
    elif not isinstance(node, Value):
        raise TypeError(
            f"the node to explain must be a Value of the pass, but got {describe_type(node)}: "
            "use p.unit(l, j).z for z and δ, p.unit(l, j).a, or p.weight(l, j, i)"
        )
    elif p.net.is_standard and (p.find_node_index(node) or (p.m == 1 and node is p.root)):
        worked = _derive_textbook_node(PassEquations(p, _make_notation(p, notation), digits), node, lr)
    else:
        worked = _derive_graph_node(p, node, lr, notation)
    return Explanation(*worked, digits, answers, formulas, title)


def _make_notation(p: Pass, notation: str) -> Notation:
    return Notation.from_network(notation, p.net) if p.has_layers else Notation(notation, 0)


def _derive_textbook_node(equations: PassEquations, node: Value, lr: float | None) -> WorkedNumber:
    """How a z, an a, a weight or J was computed, and then its gradient, which is the value explained."""
    index = equations.p.find_node_index(node)
    if index and index.i is not None:
        return equations.derive_number("D", index.l, index.j, index.i, lr=lr)
    if lr is not None:
        raise ValueError(_NOT_A_WEIGHT)
    if not index:
        return equations.derive_number("J")
    kind, l, j, _ = index
    *_, definition = equations.derive_number(kind, l, j)
    value, terms, blocks = equations.derive_number("delta" if kind == "z" else "a_gradient", l, j)
    return value, terms, definition + blocks


def _derive_graph_node(p: Pass, node: Value, lr: float | None, notation: str) -> WorkedNumber:
    """∂J/∂node by the chain rule, for a node that the textbook has no equation for."""
    if p.m > 1 or not (
        node in set(autodiff.topological_order(p.root)) or node in set(p.parameter_nodes.values())
    ):
        raise ValueError(
            "that node is not part of this pass's graph, which is built on a copy of the network: take it "
            "from p.unit(l, j), p.weight(l, j, i) or p.parameter_nodes; for a batch, from q = p.example(i), "
            "and explain q"
        )
    if lr is not None:
        raise ValueError(_NOT_A_WEIGHT)
    names = _make_notation(p, notation)
    symbols = {p.root: make_symbol(names.get_symbol("J"))}
    for other in autodiff.topological_order(p.root):
        if index := p.find_node_index(other):
            symbols[other] = make_symbol(names.get_name(*index))
    graph = GraphNarrator(p.root, symbols)
    return (graph.chain.get_grad(node), list_terms(graph.chain, node), graph.derive_gradient(node))
