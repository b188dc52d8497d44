"""A graph read as mathematics: each node's formula, its uses, and their local derivatives."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from autodiff import ops
from autodiff._internal import recovery
from autodiff._internal.errors import TraceError
from autodiff.formatting import format_subscript
from autodiff.formulas.expressions import (
    Call,
    Formula,
    NamedValue,
    Number,
    Symbol,
    Text,
    abridge_formula,
    make_formula,
    make_partial,
    substitute_parts,
)
from autodiff.formulas.symbolic import MAX_SIZE, derive_partial, differentiate_formula
from autodiff.graph import topological_order
from autodiff.value import Value

MAX_READABLE_SIZE = 150  # nodes of a formula; past this, a bare number is easier to read
_MAX_DEPTH = 40


class Edge(NamedTuple):
    """One use of a Value, as `node.parents[k]`."""

    node: Value
    k: int

    @property
    def parent(self) -> Value:
        """The Value that is used."""
        return self.node.parents[self.k]

    @property
    def local_grad(self) -> float:
        """∂node/∂parent, through this use alone."""
        return self.node.local_grads[self.k]

    @property
    def is_unchosen(self) -> bool:
        """Whether the node discards the parent, as `where` discards one branch."""
        return recovery.is_unchosen(self.node, self.parent, self.local_grad)


class ChainRule:
    """The graph under `root`, with gradients of its own, so that no node's `.grad` is read or changed.

    `get_symbol(node)` gives a node's name, or None for a node that is written out in terms of its parents.
    By default every node has a name: its label, or else v₁, v₂, … in the order of creation.
    The graph ends at the nodes whose serials are below `since`.
    """

    def __init__(
        self, root: Value, get_symbol: Callable[[Value], Formula | None] | None = None, since: int = 0
    ) -> None:
        self.root, self.nodes = root, topological_order(root, since=since)
        self._adjoints = recovery.compute_adjoints(self.nodes)
        self.symbols: dict[Value, Formula] = {}  # these take precedence
        self._get_default_symbol = get_symbol or _assign_symbols(self.nodes)
        self._operand_formulas: dict[Value, Formula | None] = {}
        # Leaves are indexed apart, because a network has very many, and rarely needs their uses.
        self._uses: dict[bool, dict[Value, list[Edge]]] = {}

    def _get_symbol(self, node: Value) -> Formula | None:
        return self.symbols.get(node) or self._get_default_symbol(node)

    # Numbers.

    def get_grad(self, node: Value) -> float:
        """∂root/∂node."""
        return self._adjoints.get(node, 0.0)

    def is_reached(self, node: Value) -> bool:
        """Whether some path from the node to the root takes only chosen branches."""
        return node in self._adjoints

    def get_uses(self, node: Value) -> list[Edge]:
        """Every use of the node, in the order of the computation."""
        is_interior = bool(node.parents)
        if is_interior not in self._uses:
            uses = self._uses[is_interior] = defaultdict(list)
            for user in self.nodes:
                for k, parent in enumerate(user.parents):
                    if bool(parent.parents) is is_interior:
                        uses[parent].append(Edge(user, k))
        return self._uses[is_interior].get(node, [])

    def compute_contribution(self, use: Edge) -> float:
        """The term that one use adds to its parent's gradient. An unchosen branch adds 0, even times ∞."""
        is_chosen = self.is_reached(use.node) and not use.is_unchosen
        return use.local_grad * self._adjoints[use.node] if is_chosen else 0.0

    # Names with their values.

    def name_node(self, node: Value) -> NamedValue:
        """The node."""
        return NamedValue(self._get_symbol(node) or Symbol("v"), node.data)

    def name_grad(self, node: Value) -> NamedValue:
        """∂root/∂node."""
        return make_partial(self.name_node(self.root), self.name_node(node), self.get_grad(node))

    def name_local_grad(self, use: Edge) -> NamedValue:
        """The local derivative along one edge."""
        local = make_partial(self.name_node(use.node), self.name_node(use.parent), use.local_grad)
        indices = [k for k, parent in enumerate(use.node.parents) if parent is use.parent]
        if len(indices) > 1:  # each factor of x·x has a derivative of its own
            return NamedValue(Call("use", (local.name, Text(str(indices.index(use.k) + 1)))), use.local_grad)
        if use.node is self.root and len(self.get_uses(use.parent)) > 1:  # this is not the whole ∂root/∂node
            return NamedValue(Call("direct", (local.name,)), use.local_grad)
        return local

    # Formulas.

    def build_definition(self, node: Value) -> Formula | None:
        """How the node was computed from named nodes. None for a leaf, or if that is too long to read."""
        formula = self._expand_node(node)
        formula = formula and abridge_formula(formula)
        return formula if formula and formula.size <= MAX_READABLE_SIZE else None

    def derive_local(self, use: Edge) -> Formula:
        """The local derivative along one edge: a formula, or the stored number if it has none.

        It has none for an operation written with `math`, or once the graph's data have been changed.
        """
        user = use.node
        args, out = list(map(self._convert_operand, user.operands)), self._convert_operand(user)
        formulas = [arg for arg in args if arg is not None]
        if user.operation is None or out is None or len(formulas) < len(args):
            return Number(use.local_grad)
        operand_index = [k for k, x in enumerate(user.operands) if isinstance(x, Value)][use.k]
        try:
            formula = derive_partial(user.operation, operand_index, formulas, out)
        except TraceError:
            return Number(use.local_grad)
        return _validate_formula(formula, use.local_grad)

    def derive_grad(self, node: Value) -> Formula:
        """∂root/∂node as one formula, for a named node with only unnamed nodes between it and the root."""
        value, definition = self.get_grad(node), self._expand_node(self.root)
        if definition is None:
            return Number(value)
        try:
            formula = differentiate_formula(definition, self.name_node(node))
        except TraceError:
            return Number(value)
        if definition.size > 1 and self._get_symbol(self.root):  # sigmoid(z) is written as a
            formula = substitute_parts(formula, {definition: self.name_node(self.root)})
        formula = abridge_formula(formula)
        return _validate_formula(formula, value) if formula.size <= MAX_READABLE_SIZE else Number(value)

    def is_stale(self, node: Value) -> bool:
        """Whether data were assigned after the node was computed, so that its operands no longer give it."""
        if node.operation is None or not math.isfinite(node.data):
            return False
        operands = tuple(Number(x.data if isinstance(x, Value) else float(x)) for x in node.operands)
        return not math.isclose(make_formula(node.operation, operands).evaluate(), node.data)

    def _expand_node(self, node: Value, depth: int = 0) -> Formula | None:
        if node.operation is None or depth > _MAX_DEPTH:
            return None
        operands = self._list_addends(node) if node.operation is ops.add else node.operands
        args = [self._convert_operand(x, depth + 1) for x in operands]
        if any(arg is None for arg in args):
            return None
        formula = make_formula(node.operation, args)
        return formula if formula.size <= max(MAX_SIZE, 3 * len(args)) else None

    def _convert_operand(self, x: Any, depth: int = 0) -> Formula | None:
        if not isinstance(x, Value):
            return Number(float(x))
        if x not in self._operand_formulas:
            if self._get_symbol(x) is not None:
                self._operand_formulas[x] = self.name_node(x)
            else:
                self._operand_formulas[x] = self._expand_node(x, depth) if x.parents else Number(x.data)
        return self._operand_formulas[x]

    def _list_addends(self, node: Value) -> list[Any]:
        """The terms of a + b + c + …, which the graph holds as a chain."""
        first, *addends = node.operands
        while isinstance(first, Value) and first.operation is ops.add and self._get_symbol(first) is None:
            first, addend = first.operands
            addends.append(addend)
        is_start_of_sum = not isinstance(first, Value) and first == 0 and len(addends) > 1  # Python's sum()
        return addends[::-1] if is_start_of_sum else [first, *addends[::-1]]


def _validate_formula(formula: Formula, value: float) -> Formula:
    """The formula if it evaluates to the graph's `value`, and otherwise that value as a constant."""
    actual = formula.evaluate()
    is_equal = math.isclose(actual, value, rel_tol=1e-9) or (math.isnan(actual) and math.isnan(value))
    return formula if is_equal else Number(value)


def name_unlabeled_nodes(nodes: Collection[Value]) -> dict[Value, str]:
    """v₁, v₂, … for the nodes without a label, skipping any name that is a label."""
    labels = {str(node.label) for node in nodes}
    names = (name for k in itertools.count(1) if (name := f"v{format_subscript(k)}") not in labels)
    return dict(zip((node for node in nodes if not str(node.label)), names))


def _assign_symbols(nodes: Sequence[Value]) -> Callable[[Value], Formula]:
    """A distinct name for each node."""
    names = name_unlabeled_nodes(nodes)
    label_counts = Counter(str(node.label) for node in nodes)
    occurrences: Counter[str] = Counter()
    for node in nodes:
        if label := str(node.label):
            occurrences[label] += 1
            names[node] = label if label_counts[label] == 1 else f"{label} #{occurrences[label]}"
    return lambda node: Symbol.from_label(names.get(node) or node.label or "v")
