"""Find the matrix-vector products among the "dot" nodes, so that they read θ in place.

The terms of a dot whose weights are evenly spaced in θ form a row. Evenly spaced rows over the same inputs
form a WeightMatrix node. Every other use of θ goes through a "load" node.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from autodiff.compiler.ir import ONE, IRNode, ScalarGraph, Squares, WeightMatrix, find_runs

# Any two weights are evenly spaced. A short row is a product only if it is one of several.
_MIN_ISOLATED_LENGTH, _MIN_SHORT_ROW_COUNT = 4, 3


@dataclass(slots=True)
class _WeightRow:
    start: int
    stride: int
    input_ids: tuple[int, ...]
    bias: int = -1
    result_id: int = -1
    product: _MatrixProduct | None = None


@dataclass(slots=True)
class _MatrixProduct:
    matrix: WeightMatrix
    rows: list[_WeightRow]
    is_emitted: bool = False


@dataclass(slots=True)
class _SplitDot:
    rows: list[_WeightRow] = field(default_factory=list)
    squares: list[Squares] = field(default_factory=list)
    other_operands: list[int] = field(default_factory=list)


def recover_matrices(graph: ScalarGraph) -> None:
    parameter_count = graph.parameter_count
    splits: dict[int, _SplitDot] = {}
    for node_id, node in graph.nodes.items():
        if node[0] == "dot" and len(node) > 3:
            split = splits[node_id] = _split_dot(node, parameter_count)
            is_one_row = len(split.rows) == 1 and not split.squares and not split.other_operands
            for row in split.rows:
                row.result_id = node_id if is_one_row else next(graph.unused_ids)
    _assign_products([row for split in splits.values() for row in split.rows])

    old_nodes, graph.nodes = graph.nodes, {}
    load_ids: dict[int, int] = {}
    no_split = _SplitDot()

    def load_parameters(ids: IRNode | list[int]) -> list[int]:
        for k in ids:
            if 0 <= k < parameter_count and k not in load_ids:
                load_ids[k] = graph.add_node("load", k)
        return list(map(load_ids.get, ids, ids))

    for node_id, node in old_nodes.items():
        kind, operands = node[0], node[1:]
        split = splits.get(node_id, no_split)
        if split.squares or any(row.product for row in split.rows):
            terms: list[int] = []
            for row in split.rows:
                if row.product and not row.product.is_emitted:
                    row.product.is_emitted = True
                    product_id = graph.add_node(row.product.matrix, *load_parameters(row.input_ids))
                    graph.result_ids[product_id] = [member.result_id for member in row.product.rows]
                terms += (row.result_id, ONE) if row.product else _expand_row(row)
            for squares in split.squares:
                terms += graph.add_node(squares), ONE
            operands = (*terms, *split.other_operands)
            if operands == (node_id, ONE):
                continue
        graph.nodes[node_id] = (kind, *load_parameters(operands))
    graph.output_ids = load_parameters(graph.output_ids)


def _split_dot(node: IRNode, parameter_count: int) -> _SplitDot:
    start, stop, input_ids = node[1], node[1] + len(node) // 2, node[2::2]
    if 0 <= start < stop <= parameter_count <= min(input_ids) and node[1::2] == tuple(range(start, stop)):
        return _SplitDot([_WeightRow(start, 1, input_ids)])  # one row of a matrix, the usual case
    split = _SplitDot()
    weights, inputs, biases, squared = _classify_terms(node, parameter_count, split.other_operands)
    if weights:
        if weights != sorted(weights):
            weights, inputs = map(list, zip(*sorted(zip(weights, inputs))))
        for start, length, (stride,) in find_runs(weights):
            if length == 1:
                split.other_operands += weights[start], inputs[start]
            else:
                bias, row_inputs = biases.pop() if biases else -1, tuple(inputs[start : start + length])
                split.rows.append(_WeightRow(weights[start], stride, row_inputs, bias))
    for bias in biases:
        split.other_operands += bias, ONE
    if squared:
        squared.sort()
        for start, length, (stride,) in find_runs(squared):
            if length >= _MIN_ISOLATED_LENGTH:
                split.squares.append(Squares(squared[start], stride, length))
            else:
                split.other_operands += [k for k in squared[start : start + length] for _ in range(2)]
    return split


def _classify_terms(
    node: IRNode, parameter_count: int, other_operands: list[int]
) -> tuple[list[int], list[int], list[int], list[int]]:
    """The weights, their inputs, the biases and the squared weights. The rest goes to `other_operands`."""
    lefts, rights = list(node[1::2]), list(node[2::2])
    if min(lefts) >= 0 and max(lefts) < parameter_count:  # a neuron or a penalty needs no loop
        if lefts == rights:
            return [], [], [], lefts
        first = int(rights[0] == ONE)
        if min(rights[first:]) >= parameter_count:
            return lefts[first:], rights[first:], lefts[:first], []

    weights, inputs, biases, squared = [], [], [], []
    for left, right in zip(lefts, rights):
        if not 0 <= left < parameter_count:
            if not 0 <= right < parameter_count:
                other_operands += left, right
                continue
            left, right = right, left
        if right == ONE:
            biases.append(left)
        elif right == left:
            squared.append(left)
        else:
            weights.append(left)
            inputs.append(right)
    return weights, inputs, biases, squared


def _assign_products(all_rows: list[_WeightRow]) -> None:
    """Set `product` on each row that is worth running as part of a matrix."""
    rows_by_inputs = defaultdict(list)
    for row in all_rows:
        rows_by_inputs[row.input_ids, row.stride, row.bias < 0].append(row)

    for (input_ids, column_stride, _), rows in rows_by_inputs.items():
        rows.sort(key=lambda row: row.start)
        for first, count, strides in find_runs([row.start for row in rows], [row.bias for row in rows]):
            start, bias = rows[first].start, rows[first].bias
            matrix = WeightMatrix(count, len(input_ids), start, strides[0], column_stride, bias, strides[1])
            if len(input_ids) >= _MIN_ISOLATED_LENGTH or count >= _MIN_SHORT_ROW_COUNT:
                product = _MatrixProduct(matrix, rows[first : first + count])
                for row in product.rows:
                    row.product = product


def _expand_row(row: _WeightRow) -> list[int]:
    """A row as the operands of a "dot" node."""
    operands = [row.bias, ONE] if row.bias >= 0 else []
    for i, input_id in enumerate(row.input_ids):
        operands += row.start + i * row.stride, input_id
    return operands
