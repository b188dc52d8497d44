"""The scalar graph: what tracing writes and the passes rewrite.

Every number has an integer id. Constants have negative ids, the entries of θ come next from 0, then the
columns of a data row, then the results of nodes. A node is a tuple `(kind, *operand_ids)`:

    (name, *ids)                an operation of the table, or a comparison, which gives 1 or 0
    (op, *ids)                  an operation from `define_op`
    ("dot", a0, b0, a1, b1, …)  Σ aᵢ·bᵢ, added from left to right; a plain addend has bᵢ = ONE
    ("max", *ids)               the largest operand, which must be finite; it has no derivative
    ("sum-1", *ids)             Σ xᵢ − 1 for 0 ≤ xᵢ ≤ 1, without rounding the small terms away
    ("load", k)                 θ[k]
    (Take, index, *table)       a row of a table; one result for each column
    (WeightMatrix, *inputs)     a matrix within θ times a vector; one result for each row
    (Squares,)                  the sum of the squares of evenly spaced entries of θ
"""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

type IRNode = tuple[Any, ...]

ZERO, ONE = -1, -2
COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}

# The eager engine can raise in these, so they are run and checked even if nothing uses their results.
FALLIBLE_OPERATIONS = frozenset({
    "/", "**", "exp", "log", "sqrt", "sin", "cos", "tan", "log1p", "expm1", "log2", "log10", "sinh", "cosh",
    "arcsin", "arccos", "arccosh", "arctanh", "hypot",
})  # fmt: skip


@dataclass(frozen=True)
class WeightMatrix:
    """Entry (j, i) is θ[start + j·row_stride + i·column_stride]. Row j adds θ[bias_start + j·bias_stride]."""

    row_count: int
    column_count: int
    start: int
    row_stride: int
    column_stride: int
    bias_start: int = -1  # −1 for no bias
    bias_stride: int = 0

    def transpose(self) -> WeightMatrix:
        """The transposed matrix, with no bias."""
        return WeightMatrix(
            self.column_count, self.row_count, self.start, self.column_stride, self.row_stride
        )


@dataclass(frozen=True)
class Squares:
    """Σ θ[start + i·stride]² over i < length."""

    start: int
    stride: int
    length: int


@dataclass(frozen=True)
class Take:
    """A table, row by row. If it lies within θ then `parameter_ids` lists it, else the node's operands do."""

    row_count: int
    column_count: int
    parameter_ids: tuple[int, ...] = field(hash=False)


class ConstantPool:
    """The ids of constants. `values[id]` is a constant's number."""

    def __init__(self) -> None:
        self.values = {ZERO: 0.0, ONE: 1.0}
        self._ids: dict[float | str, int] = {"0.0": ZERO, 1.0: ONE}

    def get_id(self, value: float) -> int:
        key = value if value and not math.isnan(value) else repr(value)  # 0 == −0, and NaN != NaN
        if (constant_id := self._ids.get(key)) is None:
            constant_id = self._ids[key] = -1 - len(self.values)
            self.values[constant_id] = value
        return constant_id


class ScalarGraph:
    """A function of θ and one data row."""

    def __init__(self, parameter_count: int, column_count: int) -> None:
        self.parameter_count = parameter_count
        self.column_ids = range(parameter_count, parameter_count + column_count)
        self.constants = ConstantPool()
        self.nodes: dict[int, IRNode] = {}  # by id, each after its operands
        self.result_ids: dict[int, Sequence[int]] = {}  # for each Take or WeightMatrix node
        self.output_ids: list[int] = []  # the last is the one to differentiate
        self.fused_node_count = 0  # the products and additions that were traced straight into a "dot"
        self.has_user_operations = False
        self.unused_ids = count(self.column_ids.stop)

    def add_node(self, *node: Any) -> int:
        self.nodes[node_id := next(self.unused_ids)] = node
        return node_id

    def make_key(self) -> object:
        """Equal for two graphs only if they compute the same. A user's operation may change its rules."""
        if self.has_user_operations:
            return object()
        return dict(self.nodes), repr(self.constants.values), list(self.output_ids)

    def get_result_ids(self, node_id: int) -> Sequence[int]:
        return self.result_ids.get(node_id) or (node_id,)


def interleave_factors(lefts: Sequence[int], rights: Sequence[int]) -> list[int]:
    """The operands of a "dot" node."""
    operands = [ONE] * (2 * len(lefts))
    operands[::2], operands[1::2] = lefts, rights
    return operands


def find_runs(*columns: Sequence[int]) -> Iterator[tuple[int, int, tuple[int, ...]]]:
    """Split parallel lists into runs in which every list is evenly spaced: (start, length, strides)."""
    length, start = len(columns[0]), 0
    differences = [list(map(operator.sub, column[1:], column, strict=False)) for column in columns]
    if length > 1 and all(column.count(column[0]) == length - 1 for column in differences):
        yield 0, length, tuple(column[0] for column in differences)
        return
    strides = list(zip(*differences))
    while start < length:
        # Any two items are a run, but it must not take the first item of a longer one.
        precedes_run = start < length - 3 and strides[start] != strides[start + 1] == strides[start + 2]
        if start == length - 1 or precedes_run:
            stop, stride = start + 1, (1,) * len(columns)
        else:
            stop, stride = start + 2, strides[start]
            while stop < length and strides[stop - 1] == stride:
                stop += 1
        yield start, stop - start, stride
        start = stop
