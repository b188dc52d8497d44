"""Turn each chain of additions, with the products that it adds, into one "dot" node.

`sum(w * x for w, x in zip(ws, xs))`, `W @ x` on arrays of objects and `dot(ws, xs)` all end as the same node.
The terms keep the order in which they were added, so `eps + (1 + -p)` is not regrouped.
"""

from collections import Counter
from itertools import chain, compress

from autodiff.compiler.ir import ONE, ZERO, IRNode, ScalarGraph


def recover_dots(graph: ScalarGraph) -> None:
    """Merge only nodes with a single use: a partial sum that is also used elsewhere stays a node."""
    nodes = graph.nodes
    use_counts = Counter(chain(graph.output_ids, chain.from_iterable(nodes.values())))  # kinds do no harm

    def get_mergeable_kind(node_id: int) -> object:
        return nodes[node_id][0] if use_counts[node_id] == 1 and node_id in nodes else None

    def append_term(reversed_operands: list[int], term_id: int) -> None:
        if get_mergeable_kind(term_id) == "*":
            _, left, right = nodes.pop(term_id)
            reversed_operands += right, left
        elif term_id != ZERO:  # Python's sum starts from 0
            reversed_operands += ONE, term_id

    def flatten_sum(node: IRNode) -> IRNode:
        reversed_operands: list[int] = []
        while node[0] == "+":
            _, partial_sum, term = node
            if get_mergeable_kind(partial_sum) not in ("+", "dot"):
                if get_mergeable_kind(term) not in ("+", "dot"):
                    node = ("dot", partial_sum, ONE, term, ONE)
                    break
                partial_sum, term = term, partial_sum  # as in bias + sum(…); swapping is exact
            append_term(reversed_operands, term)
            node = nodes.pop(partial_sum)
        end = len(node)  # of the operands that are still to be copied
        for k in compress(range(end - 1, 0, -2), map(ONE.__eq__, node[:0:-2])):  # each plain addend
            reversed_operands += node[end - 1 : k : -1]
            append_term(reversed_operands, node[k - 1])
            end = k - 1
        reversed_operands += node[end - 1 : 0 : -1]
        return ("dot", *reversed(reversed_operands or (ONE, ZERO)))

    reversed_nodes = []
    while nodes:
        node_id, node = nodes.popitem()
        has_addends = node[0] == "+" or (node[0] == "dot" and ONE in node)
        reversed_nodes.append((node_id, flatten_sum(node) if has_addends else node))
    graph.nodes = dict(reversed(reversed_nodes))
