"""Which nodes and edges are visible: all of a small graph, and those near the root of a large one."""

import heapq
from collections import Counter
from collections.abc import Collection

from autodiff._internal.errors import describe_type
from autodiff.chain_rule import Edge
from autodiff.graph import topological_order
from autodiff.validation import validate_integer
from autodiff.value import Value

DEFAULT_MAX_NODES = 100  # a larger graph is summarised
SUMMARY_NODES, SUMMARY_DEPTH, SUMMARY_PARENTS = 28, 6, 4  # the limits of a summary
MAX_NODES = 400
MAX_USES = 32  # uses of the highlighted node that are shown however far they are from the root
MAX_EDGE_SPAN = 1200  # layout time grows with the number of ranks that all edges cross together


class Selection:
    """The part of a graph that `draw` shows for these arguments. Nodes in `inputs` are treated as leaves.

    nodes, edges            the visible ones, in topological order, so the root is last
    node_indices            every node's index in the topological order of the whole graph
    omitted_parent_counts   for each visible node with omitted incoming edges, their number
    path_nodes              the nodes, visible or not, on any path from `highlight` to the root
    use_count               how many edges, visible or not, leave `highlight`
    distant_nodes           its visible users, or itself, whose paths to the root are omitted
    is_summary              whether a size limit, and not only `depth`, caused an omission
    """

    def __init__(
        self,
        root: Value,
        highlight: Value | None = None,
        depth: int | None = None,
        max_nodes: int | None = None,
        inputs: Collection[Value] = (),
    ) -> None:
        if not isinstance(root, Value):
            raise TypeError(
                f"expected the one Value at the end of a computation, but got {describe_type(root)}; "
                "for several outputs take their autodiff.sum, and for a network or a pass use nn.draw"
            )
        self.root, self.highlight, self._inputs = root, highlight, set(inputs)
        self.node_indices = indices = {node: k for k, node in enumerate(topological_order(root))}
        self.path_nodes = _find_dependents(highlight, indices)
        max_depth = len(indices) if depth is None else validate_integer("depth", depth, 0)
        limit = DEFAULT_MAX_NODES if max_nodes is None else max_nodes
        limit = validate_integer("max_nodes", limit, 1, MAX_NODES)

        uses = [Edge(v, k) for v in self.path_nodes for k, x in enumerate(v.parents) if x is highlight]
        uses.sort(key=lambda use: (-abs(use.local_grad * use.node.grad), indices[use.node]))
        self.use_count, uses = len(uses), uses[: min(MAX_USES, limit // 2)]

        nodes, edges = self._search_from_root(limit + 1, max_depth, MAX_EDGE_SPAN + 1)
        self.is_summary = (
            len(nodes) > limit or len(edges) > 3 * limit or _compute_edge_span(edges) > MAX_EDGE_SPAN
        )
        if self.is_summary:
            # Half of the limit is the most for the parents of one wide node.
            limit, max_parents = max(limit - len(uses) - bool(self.use_count), 1), max(limit // 2, 1)
            if max_nodes is None:
                limit, max_parents = SUMMARY_NODES, SUMMARY_PARENTS
                max_depth = SUMMARY_DEPTH if depth is None else depth
            nodes, edges = self._search_from_root(limit, max_depth, max_parents)
            while _compute_edge_span(edges) > MAX_EDGE_SPAN:
                nodes, edges = self._search_from_root(len(nodes) * 3 // 4, max_depth, max_parents)

        added_nodes = set() if highlight is None else {highlight, *(use.node for use in uses)} - nodes
        self.distant_nodes = sorted(added_nodes - {use.parent for use in uses}, key=indices.__getitem__)
        self.nodes = sorted(nodes | added_nodes, key=indices.__getitem__)
        self.edges = sorted({*edges, *uses}, key=lambda edge: (indices[edge.node], edge.k))
        parent_counts = Counter({node: len(node.parents) for node in self.nodes if node not in self._inputs})
        self.omitted_parent_counts = parent_counts - Counter(edge.node for edge in self.edges)

    def get_node_id(self, node: Value) -> str:
        """The node's id in the SVG, which does not depend on what else is visible."""
        return f"node-{self.node_indices[node]}"

    def get_edge_id(self, edge: Edge) -> str:
        """The edge's id in the SVG."""
        return f"edge-{self.node_indices[edge.node]}-{edge.k}"

    def _search_from_root(
        self, max_nodes: int, max_depth: int, max_parents: int
    ) -> tuple[set[Value], list[Edge]]:
        """A best-first search: highlighted nodes, then the nearest, then the largest local derivatives."""
        nodes, edges = {self.root}, []
        queue = [(False, 0, 0, self.root)]
        while queue:
            _, depth, _, node = heapq.heappop(queue)
            if depth == max_depth or node in self._inputs:
                continue
            priorities = [
                (parent not in self.path_nodes, -abs(local_grad), -abs(parent.data), k)
                for k, (parent, local_grad) in enumerate(zip(node.parents, node.local_grads))
            ]
            for is_off_path, _, _, k in heapq.nsmallest(max_parents, priorities):
                parent = node.parents[k]
                if parent not in nodes and len(nodes) < max_nodes:
                    nodes.add(parent)
                    heapq.heappush(queue, (is_off_path, depth + 1, len(nodes), parent))
                if parent in nodes:
                    edges.append(Edge(node, k))
        return nodes, edges


def _compute_edge_span(edges: list[Edge]) -> int:
    """The number of ranks that all edges cross, with each node one rank before its first user."""
    ranks: Counter[Value] = Counter()
    for edge in sorted(edges, key=lambda edge: -edge.node.serial):
        ranks[edge.parent] = max(ranks[edge.parent], ranks[edge.node] + 1)
    return sum(ranks[edge.parent] - ranks[edge.node] for edge in edges)


def _find_dependents(highlight: Value | None, nodes: Collection[Value]) -> set[Value]:
    """`highlight` and every node that depends on it. `nodes` is in topological order."""
    if highlight is None:
        return set()
    if not isinstance(highlight, Value):
        raise TypeError(f"highlight must be one Value of the graph, but got {describe_type(highlight)}")
    if highlight not in nodes:
        raise ValueError(f"cannot highlight {highlight!r}: the root was not computed from it")
    dependents = {highlight}
    for node in nodes:
        if not dependents.isdisjoint(node.parents):
            dependents.add(node)
    return dependents
