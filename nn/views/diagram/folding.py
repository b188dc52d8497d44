"""A Module's pass folded into boxes of parameters and recorded nodes, with the gradient between them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from autodiff import Value
from autodiff.formatting import format_count
from nn._internal.validation import Array
from nn.backpropagation import Pass
from nn.views.series import get_recorded_table

MAX_NAMES = 30  # beyond this, the recorded names in the middle share one box

# "layer.neurons[3].w[0]" and "W[1][2]" belong to the arrays "layer.w" and "W".
_ELEMENT_INDICES = re.compile(r"(?:\.|^)neurons\[\d+\]|(?:\[\d+\])+$")


class RecordedGroup(NamedTuple):
    """One box. `values` and `grads` have a row for each example and a column for each node.

    They hold NaN for an example that did not record that node, or where that node is padding.
    """

    id: str
    name: str
    title: str
    size_text: str
    is_single_call: bool
    nodes: list[Value]
    values: Array
    grads: Array


class ParameterGroup(NamedTuple):
    """Parameters whose names differ only in their indices. `indices` are positions in `p.grad`."""

    name: str
    element_names: list[str]
    nodes: list[Value]
    indices: list[int]


class FoldedDiagram:
    """The graph of `example`, folded, with the numbers of `p`. A name has at most `max_calls` boxes.

    groups            the recorded boxes
    parameter_boxes   {id: arrays}; arrays that feed the same recorded names share a box
    flows             {(source id, target id): the mean |gradient| carried to a node of the source}
    """

    def __init__(self, p: Pass, example: Pass, max_calls: int) -> None:
        self.groups = _list_recorded_groups(p, example, max_calls)
        arrays = _list_parameter_arrays(example)
        node_lists = [*(box.nodes for box in arrays), *(box.nodes for box in self.groups), [example.root]]
        index_flows = fold_graph(node_lists)

        names = [*(group.name for group in self.groups), None]
        consumers: list[set[str | None]] = [set() for _ in arrays]
        for source, target in index_flows:
            if source < len(arrays):
                consumers[source].add(names[target - len(arrays)])
        box_ids = {key: f"parameters-{k}" for k, key in enumerate(dict.fromkeys(map(frozenset, consumers)))}
        ids = [*(box_ids[frozenset(key)] for key in consumers), *(group.id for group in self.groups), "loss"]

        self.parameter_boxes: defaultdict[str, list[ParameterGroup]] = defaultdict(list)
        for box_id, array in zip(ids, arrays):
            self.parameter_boxes[box_id].append(array)
        node_counts: defaultdict[str, int] = defaultdict(int)
        for box_id, nodes in zip(ids, node_lists):
            node_counts[box_id] += len(nodes)
        self.flows: defaultdict[tuple[str, str], float] = defaultdict(float)
        for (source, target), flow in sorted(index_flows.items()):
            self.flows[ids[source], ids[target]] += flow / node_counts[ids[source]]


def _list_parameter_arrays(example: Pass) -> list[ParameterGroup]:
    arrays: dict[str, ParameterGroup] = {}
    for k, (element_name, node) in enumerate(example.parameter_nodes.items()):
        name = _ELEMENT_INDICES.sub("", element_name).removeprefix(".")
        array = arrays.setdefault(name, ParameterGroup(name, [], [], []))
        array.element_names.append(element_name)
        array.nodes.append(node)
        array.indices.append(k)
    return list(arrays.values())


def _list_recorded_groups(p: Pass, example: Pass, max_calls: int) -> list[RecordedGroup]:
    recorded, groups = {name: calls for name, calls in example.recorded_nodes.items() if any(calls)}, []
    names, tables = list(recorded), {name: get_recorded_table(p, name) for name in recorded}

    def make_group(box_id: str, title: str, size_text: str, calls: list[tuple[str, int]]) -> RecordedGroup:
        nodes = [node for name, call in calls for node in recorded[name][call]]
        columns = [tables[name][:, :, call, : len(recorded[name][call])] for name, call in calls]
        values, grads = np.concatenate(columns, axis=-1)
        return RecordedGroup(box_id, calls[0][0], title, size_text, len(calls) == 1, nodes, values, grads)

    for name_range in partition_range(len(names), MAX_NAMES):
        k, name = name_range.start, names[name_range.start]
        if len(name_range) > 1:
            calls = [(names[n], call) for n in name_range for call in range(len(recorded[names[n]]))]
            title = f"{name} … {names[name_range[-1]]}"
            groups.append(make_group(f"group-{k}-0", title, format_count(len(name_range), "name"), calls))
            continue
        call_count = len(recorded[name])
        for part in partition_range(call_count, max_calls):
            widths = sorted({len(recorded[name][call]) for call in part})
            title, size_text = name, ("up to " if len(widths) > 1 else "") + format_count(widths[-1], "value")
            if len(part) < call_count:
                title += f"[{part.start}]" if len(part) == 1 else f"[{part.start}…{part[-1]}]"
            if len(part) > 1:
                size_text = f"{len(part):,} calls × {size_text}"
            groups.append(make_group(f"group-{k}-{part.start}", title, size_text, [(name, c) for c in part]))
    return [group for group in groups if group.nodes]


def fold_graph(groups: Sequence[Sequence[Value]]) -> dict[tuple[int, int], float]:
    """{(source, target): flow} for each pair of groups joined by a path through no other group.

    The flow is the sum, over the source's nodes, of |the part of the node's grad that those paths carry|.
    A node in several groups passes through them in order. The backward pass must have run.
    """
    owners: defaultdict[Value, list[int]] = defaultdict(list)
    for k, nodes in enumerate(groups):
        for node in dict.fromkeys(nodes):
            owners[node].append(k)

    flows: defaultdict[tuple[int, int], float] = defaultdict(float)
    for node, group_indices in owners.items():
        for pair in pairwise(group_indices):
            flows[pair] += abs(node.grad)
    grouped_nodes = set(owners)
    for target, nodes in enumerate(groups):
        seeds = [node for node in dict.fromkeys(nodes) if node.parents and owners[node][0] == target]
        for node, adjoint in _propagate_to_groups(seeds, grouped_nodes).items():
            flows[owners[node][-1], target] += abs(adjoint)
    return dict(flows)


def _propagate_to_groups(seeds: list[Value], grouped_nodes: set[Value]) -> dict[Value, float]:
    """Send the grads of `seeds` back, and return what arrives at the first grouped node of each path."""
    region, adjoints = list(seeds), {node: node.grad for node in seeds}
    for node in region:
        for parent in node.parents:
            if parent not in adjoints and parent not in grouped_nodes:
                adjoints[parent] = 0.0
                region.append(parent)

    arrivals: defaultdict[Value, float] = defaultdict(float)
    for node in sorted(region, key=attrgetter("serial"), reverse=True):
        adjoint = adjoints[node]
        for parent, local_grad in zip(node.parents, node.local_grads):
            totals = arrivals if parent in grouped_nodes else adjoints
            # On an unchosen branch one factor is 0, and the other may be infinite.
            totals[parent] += local_grad * adjoint if local_grad and adjoint else 0.0
    return arrivals


def partition_range(count: int, max_parts: int) -> list[range]:
    """range(count) in at most `max_parts` parts: single indices at both ends, and the rest as one part."""
    if count <= max_parts:
        return [range(k, k + 1) for k in range(count)]
    start = (max_parts - 1) // 2
    stop = count - (max_parts - 1 - start)
    return [range(*bounds) for bounds in pairwise([*range(start + 1), *range(stop, count + 1)])]
