"""The eager engine over rows: for small inputs, functions that cannot be traced, and errors."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from autodiff._internal import errors, recovery
from autodiff._internal.operand import Operand
from autodiff.graph import topological_order
from autodiff.ops import Op, sum_op
from autodiff.value import Value

Array = NDArray[np.float64]

NODE_COST, ROW_COST = 20, 300  # of building a node, and of starting on a row, in edges


class Table(NamedTuple):
    """The result of `tabulate`. With `gradient=False` the last two fields are empty."""

    values: Array  # [row, k]: the data of the k-th node that f returned
    grads: Array  # [row, k]: ∂(the row's last node)/∂(its k-th node)
    gradient: Array  # ∂(the sum over rows of the last node)/∂theta


class TableBuilder:
    """Builds the graph of `f(theta, *row)`, which returns a list of nodes, for one row at a time."""

    def __init__(self, f: Callable[..., Iterable[Any]], theta: Array, gradient: bool) -> None:
        self._function, self._has_gradient = f, gradient
        self._leaves = make_object_array(list(map(Value, theta.tolist())))
        self._values: list[Array] = []
        self._grads: list[Array] = []

    def add_row(self, row: Sequence[Array]) -> list[Value]:
        """Evaluate one row, given as a part from each data array, and return its nodes."""
        results = map(errors.validate_scalar_result, self._call_function(row))
        nodes = [x if isinstance(x, Value) else Value(x) for x in results]
        values = np.array([node.data for node in nodes])
        if self._has_gradient:
            # A leaf accumulates over the rows, but the table holds each row's own gradient.
            previous_grads = {node: node.grad for node in nodes if not node.parents}
            for leaf in previous_grads:
                leaf.grad = 0.0
            nodes[-1].backward()
            self._grads.append(np.array([node.grad for node in nodes]))
            for leaf, grad in previous_grads.items():
                leaf.grad += grad
        elif not np.isfinite(values).all():
            raise recovery.make_nonfinite_result_error(nodes[np.isfinite(values).argmin()])
        self._values.append(values)
        return nodes

    def add_rows(self, data: Sequence[Array]) -> Table:
        """Evaluate every row, or the function once if there is no data, and return the table."""
        for row in zip(*data) if data else [()]:
            self.add_row(row)
        return self.build_table()

    def build_table(self) -> Table:
        gradient = [leaf.grad for leaf in self._leaves] if self._has_gradient else []
        return Table(np.array(self._values), np.array(self._grads), np.array(gradient))

    def _call_function(self, row: Sequence[Array]) -> list[Any]:
        try:
            return list(self._function(self._leaves.copy(), *[part.astype(object) for part in row]))
        except (AttributeError, TypeError) as error:
            if not row:
                raise
            float_error = error
        # In a trace a row's numbers have a Value's methods, as in row[0].log(), so they must here too.
        parts = [make_object_array(list(map(_Constant, part.tolist()))) for part in row]
        try:
            return list(self._function(self._leaves.copy(), *parts))
        except AttributeError, TypeError:
            raise float_error from None


class _Constant(Operand, float):  # type: ignore[misc]
    """A number of a row that has a Value's methods, but is not a node."""

    def apply(self, op: Op, operands: tuple[Any, ...]) -> Any:
        result = op(*(float(x) if isinstance(x, _Constant) else x for x in operands))
        return result if isinstance(result, Operand) else _Constant(result)


def make_object_array(items: Sequence[Any]) -> Any:
    """An array of objects, so that functions written for NumPy's slices and operators work."""
    return np.fromiter(items, dtype=object, count=len(items))


def estimate_cost(nodes: Sequence[Value]) -> int:
    """The eager engine's work on one row, in edges. Counted, not timed, so that every run decides alike."""
    graph = topological_order(sum_op(*nodes))
    return ROW_COST + sum(NODE_COST + len(node.parents) for node in graph if node.parents)
