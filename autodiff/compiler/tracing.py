"""Run a function once on tracers, and record its arithmetic as a `ScalarGraph`."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise, repeat
from typing import Any, NoReturn

import numpy as np

from autodiff import ops
from autodiff._internal import errors
from autodiff._internal.errors import TraceError
from autodiff._internal.operand import Operand, apply_binary
from autodiff.compiler.eager import make_object_array
from autodiff.compiler.ir import ONE, ZERO, ScalarGraph, Take, interleave_factors
from autodiff.ops import Op
from autodiff.trees import unflatten_tree
from autodiff.value import Value

_allocate = object.__new__


def _make_operator(op: Op, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    """`Tracer.apply` unrolled for +, − and ×, which make up nearly all of a large trace."""
    name, is_product = op.name, op is ops.multiply

    def record_operator(tracer: Tracer, other: Any) -> Any:
        trace = tracer.trace
        if isinstance(other, Tracer) and other.trace is trace:
            other_id = other.id
        elif type(other) is float or type(other) is int:
            other_id = trace.graph.constants.get_id(float(other))
        else:
            return apply_binary(tracer, op, *((other, tracer) if is_reflected else (tracer, other)))
        ids = (other_id, tracer.id) if is_reflected else (tracer.id, other_id)
        if is_product and trace.defers_products:
            product = _allocate(DeferredProduct)
            product.trace, product.terms, product.label = trace, ids, ""
            return product
        return Tracer(trace, trace.graph.add_node(name, *ids))

    return record_operator


def _make_comparison(name: str, is_reflected: bool = False) -> Callable[[Any, Any], Any]:
    def record_comparison(tracer: Tracer, other: Any) -> Any:
        if not (isinstance(other, Operand) or errors.is_number(other)):
            return NotImplemented
        trace, operands = tracer.trace, (other, tracer) if is_reflected else (tracer, other)
        return TracedCondition(trace, trace.graph.add_node(name, *trace.get_ids(operands)))

    return record_comparison


class Tracer(Operand):
    """A placeholder for a number that is not known until the compiled function runs."""

    __slots__ = ("id", "label", "length", "operands", "operation", "terms", "trace")

    operation: Op  # as on a Value, but set only on the result of a function such as sigmoid
    operands: Sequence[Any]
    terms: Any  # only on a deferred product or sum, which becomes a plain Tracer once it has an id
    length: int

    def __init__(self, trace: Trace, id: int) -> None:
        self.trace, self.id, self.label = trace, id, ""

    def apply(self, op: Op, operands: tuple[Any, ...]) -> Any:
        return self.trace.record_operation(op, operands)

    def apply_take(self, items: Any) -> Any:
        """`items[self]`, a number or a row."""
        return self.trace.record_take(items, self.id)

    def apply_softmax(self, scores: Sequence[Any]) -> list[Any]:
        """The softmax of `scores`, of which this tracer is one."""
        return self.trace.record_softmax(scores)

    __add__, __sub__, __mul__ = map(_make_operator, (ops.add, ops.subtract, ops.multiply))
    __radd__, __rsub__, __rmul__ = (_make_operator(op, True) for op in (ops.add, ops.subtract, ops.multiply))
    __lt__, __le__, __eq__, __ne__ = map(_make_comparison, ("<", "<=", "==", "!="))
    __gt__, __ge__ = _make_comparison("<", True), _make_comparison("<=", True)

    def __bool__(self) -> NoReturn:
        self.trace.raise_error(
            "a compiled function cannot branch on a value (if, while, and, or, max, min): "
            "write autodiff.where(x > 0, a, b), autodiff.maximum or autodiff.minimum instead"
        )

    def __float__(self) -> NoReturn:
        self.trace.raise_error(
            "a compiled function cannot read a value's number (.data, float, math.exp): use the value itself "
            "with autodiff's functions, and autodiff.where or autodiff.maximum to choose"
        )

    def __index__(self) -> NoReturn:
        self.trace.raise_error(
            "a compiled function cannot use a value as a Python integer (items[i], int, range): "
            "write autodiff.take(items, i) to select a number or a row"
        )

    def __hash__(self) -> NoReturn:
        self.trace.raise_error(
            "a compiled function cannot look a value up in a dict or a set: "
            "write autodiff.take(items, i) or autodiff.where(x == key, a, b) instead"
        )

    data = property(__float__)

    def __repr__(self) -> str:
        return "<a value being traced>"


class DeferredProduct(Tracer):
    """A product that is recorded at its first use, unless that use adds it to a sum of products.

    `sum(w * x for …)` is then one "dot" node from the start, which halves the time to trace and plan it.
    """

    __slots__ = ()

    @property
    def id(self) -> int:  # type: ignore[override]
        self.__class__ = Tracer  # type: ignore[assignment]
        self.id = self.trace.graph.add_node("*", *self.terms)  # type: ignore[misc]
        return self.id

    def __add__(self, other: Any) -> Any:
        if type(other) is DeferredProduct:
            return DeferredSum(self.trace, [*self.terms]) + other
        return Tracer.__add__(self, other)

    def __radd__(self, other: Any) -> Any:
        if type(other) in (int, float) and other == 0:
            return DeferredSum(self.trace, [*self.terms])
        if type(other) is Tracer and other.trace is self.trace and other.id not in self.trace.graph.nodes:
            return DeferredSum(self.trace, [other.id, ONE, *self.terms])  # a bias
        return Tracer.__radd__(self, other)


class DeferredSum(Tracer):
    """The "dot" of `terms[:length]`. The partial sums of one chain of additions share the list."""

    __slots__ = ()

    def __init__(self, trace: Trace, terms: list[int]) -> None:
        self.trace, self.terms, self.length, self.label = trace, terms, len(terms), ""

    @property
    def id(self) -> int:  # type: ignore[override]
        self.__class__ = Tracer  # type: ignore[assignment]
        self.id = self.trace.record_partial_sum(self.terms, self.length)  # type: ignore[misc]
        return self.id

    def __add__(self, other: Any) -> Any:
        terms = self.terms
        if type(other) is not DeferredProduct or other.trace is not self.trace or self.length != len(terms):
            return Tracer.__add__(self, other)
        terms += other.terms
        total = _allocate(DeferredSum)
        total.trace, total.terms, total.length, total.label = self.trace, terms, self.length + 2, ""
        return total


class TracedCondition(Tracer):
    """The result of comparing tracers, for `where`. Like a bool, it combines with & and |."""

    __slots__ = ()
    is_condition = True

    def __and__(self, other: Any) -> Any:
        return ops.minimum(self, errors.validate_condition(other)) != 0

    def __or__(self, other: Any) -> Any:
        return ops.maximum(self, errors.validate_condition(other)) != 0

    __rand__, __ror__ = __and__, __or__

    def __add__(self, other: Any) -> Any:
        if self._may_both_be_numpy_bools(other):
            self.trace.raise_error(
                "NumPy adds two comparisons of an array's entries as a logical or: write 1 * (a > 0) + "
                "(b > 0) for a count, or (a > 0) | (b > 0)"
            )
        return Tracer.__add__(self, other)

    def __mul__(self, other: Any) -> Any:
        return self & other if self._may_both_be_numpy_bools(other) else Tracer.__mul__(self, other)

    def _may_both_be_numpy_bools(self, other: Any) -> bool:
        return self.trace.has_numpy_rows and isinstance(other, (TracedCondition, bool, np.bool_))


class Trace:
    """One run of a function on tracers."""

    def __init__(self, parameter_count: int, column_count: int) -> None:
        self.graph = ScalarGraph(parameter_count, column_count)
        self.has_numpy_rows = False  # on the eager engine, the function would receive a numeric array
        self.defers_products = False  # wrong if the gradient of an intermediate result is reported
        self._partial_sum_ids: dict[int, tuple[list[int], list[int]]] = {}  # by the id() of the terms
        self._error: TraceError | None = None
        self._first_serial = Value(0.0).serial
        self._local_values: set[Value] = set()  # known to be made inside the function, from constants
        self._takes: dict[tuple[Any, ...], Take] = {}

    def call_function(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Its result, or the first TraceError, even if the function or NumPy caught or replaced that."""
        try:
            result = function(*arguments)
        except Exception:
            if self._error is None:
                raise
        if self._error is not None:
            raise self._error
        return result

    def raise_error(self, message: str) -> NoReturn:
        error = TraceError(message)
        self._error = self._error or error
        raise error

    def make_tracers(self, ids: Sequence[int]) -> Any:
        return make_object_array(list(map(Tracer, repeat(self), ids)))

    def get_ids(self, operands: Sequence[Any]) -> list[int]:
        return [x.id if isinstance(x, Tracer) and x.trace is self else self._get_id(x) for x in operands]

    def _get_id(self, operand: Any) -> int:
        if isinstance(operand, Value) and self._is_local(operand):
            operand = operand._data  # a constant, as `total = Value(0)` is
        if isinstance(operand, Operand):
            self.raise_error(
                "a compiled function cannot use a Value made outside it, whose changes it would miss: "
                "put it in theta, or use its .data for a constant"
            )
        return self.graph.constants.get_id(errors.convert_to_float(operand, "a compiled function"))

    def _is_local(self, value: Value) -> bool:
        """Whether `value` and its ancestors were made during the trace. Each is visited once in a trace."""
        pending = [value]
        while pending:
            if (node := pending.pop()).serial < self._first_serial:
                return False
            if node not in self._local_values:
                self._local_values.add(node)
                pending += node.parents
        return True

    def record_operation(self, op: Op, operands: Sequence[Any]) -> Tracer:
        ids, add_node = self.get_ids(operands), self.graph.add_node
        if op is ops.dot_op:
            result_id = add_node("dot", *interleave_factors(ids[: len(ids) // 2], ids[len(ids) // 2 :]))
        elif op is ops.sum_op:
            result_id = add_node("dot", *interleave_factors(ids, [ONE] * len(ids)))
        elif op is ops.logsumexp_op:
            largest, exponentials = self._record_shifted_exponentials(ids)
            result_id = add_node("+", largest, add_node("log1p", add_node("sum-1", *exponentials)))
        elif ops.OPS.get(op.name) is op:  # a user's operation may have the name of a built-in one
            result_id = add_node(op.name, *ids)
        else:
            result_id, self.graph.has_user_operations = add_node(op, *ids), True
        result = Tracer(self, result_id)
        result.operation, result.operands = op, operands
        return result

    def record_partial_sum(self, terms: list[int], length: int) -> int:
        """The "dot" of `terms[:length]`. Partial sums build on each other, or n would take n² terms."""
        if length == len(terms):
            self.graph.fused_node_count += length
            return self.graph.add_node("dot", *terms)
        _, ids = self._partial_sum_ids.setdefault(id(terms), (terms, [ZERO]))
        for k in range(2 * len(ids) - 2, length, 2):
            ids.append(self.graph.add_node("dot", ids[-1], ONE, *terms[k : k + 2]))
        return ids[length // 2]

    def record_softmax(self, scores: Sequence[Any]) -> list[Tracer]:
        add_node = self.graph.add_node
        _, exponentials = self._record_shifted_exponentials(self.get_ids(scores))
        total = add_node("dot", *interleave_factors(exponentials, [ONE] * len(exponentials)))
        reciprocal = add_node("/", ONE, total)
        return [Tracer(self, add_node("*", exponential, reciprocal)) for exponential in exponentials]

    def _record_shifted_exponentials(self, ids: Sequence[int]) -> tuple[int, list[int]]:
        """The largest operand m, and exp(x − m) for each operand x."""
        add_node = self.graph.add_node
        largest = add_node("max", *ids)
        return largest, [add_node("exp", add_node("-", x, largest)) for x in ids]

    def record_take(self, items: Any, index_id: int) -> Any:
        graph = self.graph
        items = np.asarray(items) if hasattr(items, "iloc") else items
        rows = [items[k] for k in range(len(items))]
        try:
            table_ids = self.get_ids(np.array(rows, dtype=object).ravel().tolist())
        except TypeError, ValueError:
            table_ids = []
        if not table_ids:
            self.raise_error(
                "in a compiled function, the items of take must be numbers, or rows of numbers of one "
                f"length, and there must be at least one, but got {len(rows)} item(s) that are not"
            )
        lies_in_theta = min(table_ids) >= 0 and max(table_ids) < graph.parameter_count
        fields = (len(rows), len(table_ids) // len(rows), tuple(table_ids) if lies_in_theta else ())
        take = self._takes.setdefault(fields, Take(*fields))
        node_id = graph.add_node(take, index_id, *(() if lies_in_theta else table_ids))
        result_ids = graph.result_ids[node_id] = [next(graph.unused_ids) for _ in range(take.column_count)]
        return unflatten_tree(rows[0], [Tracer(self, k) for k in result_ids])


def trace_function(
    function: Callable[..., Any], parameter_count: int, widths: Sequence[int], returns_list: bool = False
) -> ScalarGraph:
    """The graph of `function(theta, *row)`, where a row has parts of these widths and then a weight."""
    trace = Trace(parameter_count, sum(widths) + 1 if widths else 0)
    trace.defers_products = not returns_list
    bounds = accumulate([0, parameter_count, *widths])
    result = trace.call_function(function, *[trace.make_tracers(range(*part)) for part in pairwise(bounds)])
    outputs = [errors.validate_scalar_result(x) for x in (result if returns_list else [result])]
    trace.graph.output_ids = trace.get_ids(outputs)
    return trace.graph


def trace_rule(op: Op, rule: Callable[..., Any], argument_count: int) -> ScalarGraph:
    """The graph of the value or one partial derivative of `op`. Its columns are the arguments of `rule`."""
    trace = Trace(0, argument_count)
    try:
        result = trace.call_function(rule, *trace.make_tracers(range(argument_count)))
        trace.graph.output_ids = trace.get_ids([result])
    except (TypeError, AttributeError) as error:
        raise errors.make_float_only_error(op.name) from error
    return trace.graph
