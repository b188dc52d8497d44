"""The forward pass: a number that stores its parents and its partial derivative with respect to each."""

from itertools import count
from math import nan
lazy from typing import Any

from autodiff import graph, ops
from autodiff._internal import errors
from autodiff._internal.operand import apply_binary
from autodiff._internal.protocols import NO_GRAD, ValueProtocols
from autodiff.ops import Op

_serials = count()
_allocate = object.__new__
_ADD_PARTIALS = tuple(partial(0.0, 0.0, 0.0) for partial in ops.add.slopes)


class Value(ValueProtocols):  # the base adds 2 * x, x.exp() and the like, comparisons and printing
    """One number in a computation.

    >>> a, b = Value(2.0), Value(-3.0)
    >>> c = a * b
    >>> c.op, c.local_grads
    ('*', (-3.0, 2.0))
    >>> c.backward()
    >>> a.grad
    -3.0
    """

    __slots__ = ("_data", "grad", "label", "local_grads", "operands", "operation", "parents", "serial")

    def __init__(self, data: float, label: str = "") -> None:
        self._data = data if type(data) is float else errors.convert_to_float(data, "Value")
        self.grad = NO_GRAD  # 0.0, then ∂root/∂self once root.backward() has run
        self.label = label
        self.operation: Op | None = None  # the table entry that made this node; None for a leaf
        self.operands: tuple[Any, ...] = ()  # its arguments, constants included
        self.parents: tuple[Value, ...] = ()  # the Values among them
        self.local_grads: tuple[float, ...] = ()  # local_grads[k] is ∂self/∂parents[k]
        self.serial = next(_serials)  # the order of creation

    def apply(self, op: Op, operands: tuple[Any, ...]) -> Any:
        """Evaluate `op` and its partial derivatives at `operands`, and store both in a new node."""
        numbers, parents, parent_indices = [], [], []
        for k, operand in enumerate(operands):
            if isinstance(operand, Value):
                numbers.append(operand._data)
                parents.append(operand)
                parent_indices.append(k)
            elif hasattr(operand, "is_operand"):  # another number type, such as a tracer of `jit`, takes over
                return operand.apply(op, operands)
            else:
                numbers.append(errors.convert_to_float(operand, op.name))

        out = op.evaluate(numbers)
        compute_partial, local_grads = op.bind_partials(numbers, out), []
        for k in parent_indices:
            try:
                local_grads.append(compute_partial(k))
            except ValueError, ArithmeticError:
                local_grads.append(nan)  # sqrt(0) has a value, so only backward() raises
        return self._make_node(out, op, operands, tuple(parents), tuple(local_grads))

    def _apply_operator(self, op: Op, other: Any) -> Any:
        """`apply` for a * b or a * 2, with its loops unrolled."""
        a, operands, (partial_a, partial_b) = self._data, (self, other), op.slopes
        try:
            if type(other) is Value:
                out = op.value(a, b := other._data)
                local_grads = partial_a(a, b, out), partial_b(a, b, out)
                return self._make_node(out, op, operands, operands, local_grads)
            if isinstance(other, (float, int)):  # a constant is no parent, so it needs no partial
                out = op.value(a, b := float(other))
                return self._make_node(out, op, operands, (self,), (partial_a(a, b, out),))
        except ValueError, ArithmeticError:
            pass
        return apply_binary(self, op, self, other)  # every other case goes to `apply`

    def _make_node(self, data: float, op: Op, operands: Any, parents: Any, local_grads: Any) -> Value:
        node = _allocate(Value)
        node._data = data
        node.grad, node.label, node.serial = NO_GRAD, "", next(_serials)
        node.operation, node.operands = op, operands
        node.parents, node.local_grads = parents, local_grads
        return node

    def __add__(self, other: Any) -> Any:
        if type(other) is Value:  # the most frequent node, and one whose partials never vary
            parents = self, other
            return self._make_node(self._data + other._data, ops.add, parents, parents, _ADD_PARTIALS)
        return self._apply_operator(ops.add, other)

    def __sub__(self, other: Any) -> Any:
        return self._apply_operator(ops.subtract, other)

    def __mul__(self, other: Any) -> Any:
        return self._apply_operator(ops.multiply, other)

    def __truediv__(self, other: Any) -> Any:
        return self._apply_operator(ops.divide, other)

    def __pow__(self, other: Any) -> Any:
        return self._apply_operator(ops.power, other)

    def backward(self) -> None:
        """Set `grad` to ∂self/∂node on every node that self depends on. Leaves accumulate it."""
        graph.backward(self)

    @property
    def data(self) -> float:
        """The number itself, always a Python float."""
        return self._data

    @data.setter
    def data(self, data: float) -> None:
        self._data = data if type(data) is float else errors.convert_to_float(data, "Value.data")
