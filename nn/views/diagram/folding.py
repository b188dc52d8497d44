"""A Module's pass folded into boxes of parameters and recorded nodes, with the gradient between them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from autodiff import Value
from autodiff.formatting import format_count
from nn.backpropagation import Pass
from nn.views.series import get_recorded_table

type Calls = list[tuple[str, int]]  # each a recorded name and the index of a call

MAX_CALL_BOXES = 6  # which fit on a slide; the names that were recorded several times share them
MAX_NAMES = 30  # beyond this, the recorded names in the middle share one box

# "layer.neurons[3].w[0]" and "W[1][2]" belong to the arrays "layer.w" and "W".
_ELEMENT_INDICES = re.compile(r"(?:\.|^)neurons\[\d+\]|(?:\[\d+\])+$")


class FoldedBox(NamedTuple):
    """One box, with a row of (name, value, gradient) for each node, or with `is_summary` mean magnitudes."""

    id: str
    title: str
    rows: list[tuple[str, float, float]]
    is_summary: bool
    note: str = ""


class FoldedDiagram:
    """The graph of one example, folded, with the numbers of `p`. A box has at most `max_rows` rows.

    parameter_boxes   arrays of parameters that feed the same recorded names share one
    recorded_boxes    those of the calls of `nn.record`
    flows             {(source id, target id): the mean |gradient| carried to a node of the source}
    """

    def __init__(self, p: Pass, max_rows: int) -> None:
        self._p, self._max_rows, example = p, max_rows, p if p.m == 1 else p.example(0)
        self._recorded = {name: calls for name, calls in example.recorded_nodes.items() if any(calls)}
        self._tables = {name: get_recorded_table(p, name) for name in self._recorded}
        groups = [group for group in self._group_calls() if self._list_nodes(group[-1])]
        self.recorded_boxes = [self._make_recorded_box(*group) for group in groups]

        arrays = defaultdict[str, dict[str, Value]](dict)
        for name, node in example.parameter_nodes.items():
            arrays[_ELEMENT_INDICES.sub("", name).removeprefix(".")][name] = node
        node_lists = [list(array.values()) for array in arrays.values()]
        node_lists += [*(self._list_nodes(calls) for *_, calls in groups), [example.root]]
        index_flows = fold_graph(node_lists)

        names = [*arrays, *(calls[0][0] for *_, calls in groups), None]
        consumers = defaultdict[int, frozenset[str | None]](frozenset)
        for source, target in index_flows:
            consumers[source] |= {names[target]}
        kinds = list(dict.fromkeys(consumers[k] for k in range(len(arrays))))
        ids = [f"parameters-{kinds.index(consumers[k])}" for k in range(len(arrays))]
        numbers = dict(zip(example.parameter_nodes, zip(p.net.unroll(), p.grad)))
        self.parameter_boxes = [
            self._make_parameter_box(
                box_id, {k: arrays[k] for k, x in zip(arrays, ids) if x == box_id}, numbers
            )
            for box_id in dict.fromkeys(ids)
        ]

        ids += [*(box.id for box in self.recorded_boxes), "loss"]
        node_counts = Counter(box_id for box_id, nodes in zip(ids, node_lists) for _ in nodes)
        self.flows = defaultdict[tuple[str, str], float](float)
        for (source, target), flow in sorted(index_flows.items()):
            self.flows[ids[source], ids[target]] += flow / node_counts[ids[source]]

    def _list_nodes(self, calls: Calls) -> list[Value]:
        return [node for name, call in calls for node in self._recorded[name][call]]

    def _group_calls(self) -> Iterator[tuple[str, str, str, Calls]]:
        """The id, title, size in words and calls of each recorded box."""
        recorded, names = self._recorded, list(self._recorded)
        max_calls = MAX_CALL_BOXES // max(sum(len(calls) > 1 for calls in recorded.values()), 1)
        for name_range in partition_range(len(names), MAX_NAMES):
            k, name = name_range.start, names[name_range.start]
            if len(name_range) > 1:
                calls = [(names[n], call) for n in name_range for call in range(len(recorded[names[n]]))]
                yield f"group-{k}-0", f"{name} … {calls[-1][0]}", f"{len(name_range):,} names", calls
                continue
            # Unrolling needs three boxes: the first call, the last, and those between.
            for part in partition_range(len(recorded[name]), max_calls if max_calls >= 3 else 1):
                *others, width = sorted({len(recorded[name][call]) for call in part})
                title, size = name, ("up to " if others else "") + format_count(width, "value")
                if len(part) < len(recorded[name]):
                    title += f"[{part.start}]" if len(part) == 1 else f"[{part.start}…{part[-1]}]"
                size = f"{len(part):,} calls × {size}" if len(part) > 1 else size
                yield f"group-{k}-{part.start}", title, size, [(name, call) for call in part]

    def _make_recorded_box(self, box_id: str, title: str, size: str, calls: Calls) -> FoldedBox:
        """In a batch, the numbers are means over the examples, and that of a gradient is of its magnitude."""
        columns = [self._tables[name][:, :, call, : len(self._recorded[name][call])] for name, call in calls]
        values, grads = np.concatenate(columns, axis=-1)
        if len(calls) > 1 or values.shape[1] > self._max_rows:
            row = ("", np.nanmean(abs(values)), np.nanmean(abs(grads)))
            return FoldedBox(box_id, title, [row], True, size)
        means = np.nanmean([values, abs(grads) if self._p.m > 1 else grads], axis=1)
        return FoldedBox(box_id, title, [("", value, grad) for value, grad in means.T], False)

    def _make_parameter_box(
        self, box_id: str, arrays: Mapping[str, Collection[str]], numbers: Mapping[str, tuple[float, float]]
    ) -> FoldedBox:
        """`arrays` has the names of each array's elements, and `numbers` the value and gradient of each."""
        rows = [(name, *numbers[name]) for names in arrays.values() for name in names]
        title = format_count(len(rows), "parameter")
        if len(rows) <= self._max_rows:
            return FoldedBox(box_id, title, rows, False)
        means = {array: np.abs([numbers[x] for x in names]).mean(axis=0) for array, names in arrays.items()}
        rows = [(f"{array} ({len(arrays[array]):,})", value, grad) for array, (value, grad) in means.items()]
        note = f"and {len(rows) - self._max_rows:,} more arrays" if len(rows) > self._max_rows else ""
        return FoldedBox(box_id, title, rows[: self._max_rows], True, note)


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
