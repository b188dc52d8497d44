"""The base class that turns Python's operators and NumPy's method calls into calls of `apply`."""

from collections.abc import Callable
lazy from typing import Any, Self

from autodiff import extra_ops, ops
from autodiff._internal import errors
from autodiff.ops import Op


def apply_binary(operand: Operand, op: Op, left: Any, right: Any) -> Any:
    """`op(left, right)`, of which `operand` is one. NotImplemented lets an array on the other side loop."""
    other = right if operand is left else left
    if isinstance(other, Operand) or errors.is_number(other):
        return operand.apply(op, (left, right))
    return NotImplemented


def _make_operators(op: Op) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    return (
        lambda self, other: apply_binary(self, op, self, other),
        lambda self, other: apply_binary(self, op, other, self),
    )


def _make_method(op: Op) -> Callable[..., Any]:
    def apply_method(self: Operand, *others: Any) -> Any:
        return op(self, *others)

    apply_method.__name__, apply_method.__doc__ = op.name, f"{op.name} of this number, as a new node."
    return apply_method


class Operand:
    """Anything that stands in for a number: a Value, a tracer of `jit`, a symbol in an explanation.

    All its arithmetic ends in one hook, `apply`.
    """

    __slots__ = ()

    is_operand = True  # lets ops.py recognize an Operand without importing this module

    def apply(self, op: Op, operands: tuple[Any, ...]) -> Self:
        """The result of `op` on these operands, of which this object is one."""
        raise NotImplementedError

    def conjugate(self) -> Self:
        """The number itself, since it is real. `np.var` and `np.std` call this."""
        return self

    __add__, __radd__ = _make_operators(ops.add)
    __sub__, __rsub__ = _make_operators(ops.subtract)
    __mul__, __rmul__ = _make_operators(ops.multiply)
    __truediv__, __rtruediv__ = _make_operators(ops.divide)
    __pow__, __rpow__ = _make_operators(ops.power)
    __neg__, __pos__, __abs__ = map(_make_method, (ops.negative, ops.identity, ops.absolute))

    # np.exp(x) calls x.exp() on an object, so these names also make NumPy's functions work.
    exp, log, sqrt, sin, cos = map(_make_method, (ops.exp, ops.log, ops.sqrt, ops.sin, ops.cos))
    tanh, sigmoid, softplus, relu = map(_make_method, (ops.tanh, ops.sigmoid, ops.softplus, ops.relu))
    tan, sinh, cosh = map(_make_method, (extra_ops.tan, extra_ops.sinh, extra_ops.cosh))
    log1p, log2, log10 = map(_make_method, (extra_ops.log1p, extra_ops.log2, extra_ops.log10))
    arcsin, arccos, arctan = map(_make_method, (extra_ops.arcsin, extra_ops.arccos, extra_ops.arctan))
    arcsinh, arccosh, arctanh = map(_make_method, (extra_ops.arcsinh, extra_ops.arccosh, extra_ops.arctanh))
    expm1, arctan2, hypot = map(_make_method, (extra_ops.expm1, extra_ops.arctan2, extra_ops.hypot))
