"""Graphviz's `dot` layout, changed so that each local derivative lies on its own edge.

`dot` puts a label somewhere beside its edge, often nearer to another. So it lays out a copy of the graph in
which each label is a node between the two halves of its edge, and the halves are then joined.
"""

from typing import Any

from autodiff.drawing.style import TITLE_ID

_LABELED_EDGE_PREFIX = "edge-"


def assign_positions(graph: Any) -> None:
    """Set `pos` on the nodes and edges of `graph`, a `pygraphviz.AGraph`, for the `nop2` engine to paint."""
    split_graph = type(graph)(string=graph.string())
    for edge in split_graph.edges():
        edge_id, label = edge.attr["id"] or "", edge.attr["label"]
        if edge_id.startswith(_LABELED_EDGE_PREFIX) and label:
            split_graph.delete_edge(*edge, key=edge_id)
            split_graph.add_node(edge_id, label=f"<{label}>")
            split_graph.add_edge(edge[0], edge_id, id=f"{edge_id}-start", arrowhead="none")
            split_graph.add_edge(edge_id, edge[1], id=edge_id)
    split_graph.delete_nodes_from({TITLE_ID} & set(graph.nodes()))
    split_graph.layout("dot")

    left, _, right, top = map(float, split_graph.graph_attr["bb"].split(","))
    for node in graph.nodes():
        if node == TITLE_ID:  # centered above all else; its height is in inches
            node.attr["pos"] = f"{(left + right) / 2},{top + 10 + 36 * float(node.attr['height'] or 0.5)}"
        else:
            node.attr["pos"] = split_graph.get_node(node).attr["pos"]
    _copy_cluster_bounds(split_graph, graph)
    attributes_by_id = {edge.attr["id"]: edge.attr for edge in split_graph.edges()}
    for edge in graph.edges():
        if not (edge_id := edge.attr["id"]):
            continue
        attributes = attributes_by_id[edge_id]
        path, label_position = attributes["pos"], attributes["lp"]
        if first_half := attributes_by_id.get(f"{edge_id}-start"):
            label_position = split_graph.get_node(edge_id).attr["pos"]
            path = _join_paths(first_half["pos"] or "", label_position, path or "")
        edge.attr.update(pos=path or "", lp=label_position or "")


def _join_paths(first_path: str, midpoint: str, second_path: str) -> str:
    """One `pos` from two, or "" to leave routing to `nop2` if either is not a single spline."""
    if not first_path or not second_path or ";" in first_path + second_path:
        return ""
    first, second = first_path.split(), second_path.split()
    # Arrowheads are the tokens "s,x,y" and "e,x,y", which precede the control points.
    arrowheads = [*(x for x in first if x[0] == "s"), *(x for x in second if x[0] == "e")]
    points = [token for token in (*first, midpoint, midpoint, *second) if token[0] not in "se"]
    return " ".join([*arrowheads, *points])


def _copy_cluster_bounds(source: Any, target: Any) -> None:
    for subgraph in source.subgraphs():
        if "cluster" in (subgraph.name or "") and subgraph.graph_attr.get("bb"):
            cluster = target.get_subgraph(subgraph.name)
            cluster.graph_attr.update({key: subgraph.graph_attr.get(key) or "" for key in ("bb", "lp")})
            _copy_cluster_bounds(subgraph, cluster)
