"""What Python expects of a number besides arithmetic: comparisons, conversion, printing and pickling."""

import copyreg
import operator
from collections.abc import Callable
lazy from typing import Any, NoReturn

from autodiff import ops
from autodiff._internal import errors
from autodiff._internal.fast_paths import make_reflected_operator, make_unary_method
from autodiff._internal.operand import Operand
from autodiff.ops import Op

NO_GRAD = float("0")  # a zero whose identity distinguishes it from every computed zero


class AmbiguousEquality(int):
    """The result of == or != for two distinct Values with equal data.

    `where` and arithmetic read it as a comparison of the data. `if` and `in` may mean the data or the node.
    """

    is_condition = True

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "comparing two distinct Values with equal data is ambiguous outside where(): write `a is b` to "
            "compare the nodes (for `in`, use a set), or `a.data == b.data` to compare the numbers"
        )

    def __repr__(self) -> str:
        return "<distinct Values with equal data>"


class ValueProtocols(Operand):
    """The base class of Value, and of nothing else."""

    __slots__ = ()

    _data: float
    grad: float
    label: str
    operation: Op | None
    parents: tuple[Any, ...]

    __radd__, __rsub__, __rmul__ = map(make_reflected_operator, (ops.add, ops.subtract, ops.multiply))
    __rtruediv__, __rpow__ = map(make_reflected_operator, (ops.divide, ops.power))
    __neg__, exp, log = map(make_unary_method, (ops.negative, ops.exp, ops.log))
    __pos__, sqrt, sin, cos = map(make_unary_method, (ops.identity, ops.sqrt, ops.sin, ops.cos))
    tanh, sigmoid, relu = map(make_unary_method, (ops.tanh, ops.sigmoid, ops.relu))

    @property
    def op(self) -> str:
        """The name of the operation that made this node, or "" for a leaf."""
        return self.operation.name if self.operation else ""

    _op = op  # micrograd's drawing code reads _op and _prev

    @property
    def _prev(self) -> set[Any]:
        return set(self.parents)

    @property
    def has_grad(self) -> bool:
        """False until a backward pass, or an assignment, has given this node a gradient."""
        return self.grad is not NO_GRAD

    def _compare_data(self, comparison: Callable[[float, float], bool], other: Any) -> bool:
        if isinstance(other, ValueProtocols):
            return comparison(self._data, other._data)
        return comparison(self._data, float(other)) if errors.is_number(other) else NotImplemented

    def __lt__(self, other: Any) -> bool:
        return self._compare_data(operator.lt, other)

    def __le__(self, other: Any) -> bool:
        return self._compare_data(operator.le, other)

    def __gt__(self, other: Any) -> bool:
        return self._compare_data(operator.gt, other)

    def __ge__(self, other: Any) -> bool:
        return self._compare_data(operator.ge, other)

    def __eq__(self, other: object) -> Any:
        return AmbiguousEquality(1) if self._is_tied(other) else self._compare_data(operator.eq, other)

    def __ne__(self, other: object) -> Any:
        return AmbiguousEquality(0) if self._is_tied(other) else self._compare_data(operator.ne, other)

    def _is_tied(self, other: object) -> bool:
        return isinstance(other, ValueProtocols) and other is not self and other._data == self._data

    __hash__ = object.__hash__  # sets and dicts go by identity

    def __bool__(self) -> bool:
        return self._data != 0

    def __float__(self) -> NoReturn:
        raise TypeError(
            "turning a Value into a float would detach it from the graph and lose its gradient: "
            "write v.exp() or autodiff.exp(v) in place of math.exp(v), or v.data for the bare number"
        )

    def __format__(self, spec: str) -> str:
        return format(self._data, spec) if spec else repr(self)

    def __repr__(self) -> str:
        label = f", label={self.label!r}" if self.label else ""
        return f"Value(data={self._data}, grad={self.grad}{label})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.parents:
            raise TypeError(
                f"only leaves can be copied or pickled, and this Value is the result of {self.op!r}: "
                "keep its .data, or copy the leaves and compute it again"
            )
        return type(self), (self._data, self.label), (None, {"grad": self.grad} if self.has_grad else {})


def _get_table_op(name: str) -> Op:
    return ops.OPS[name]


def _reduce_op(op: Op) -> Any:
    """A table entry holds lambdas, which pickle refuses, so it is pickled by name."""
    if ops.OPS.get(op.name) is op:
        return _get_table_op, (op.name,)
    return type(op), (op.name, op.value, *op.slopes)


for _op_type in {type(op) for op in ops.OPS.values()}:
    copyreg.pickle(_op_type, _reduce_op)
