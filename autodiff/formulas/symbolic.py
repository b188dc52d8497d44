"""Symbolic calculus: a Python function traced into a simplified formula, and the derivative of a formula.

A comparison keeps both of its branches, as a `where`: for a Python `if`, the function is called again with
the other outcome. No derivative is written here: the partial derivatives of the table of operations are
traced like any other function.
"""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

from autodiff import extra_ops, ops
from autodiff._internal.errors import TraceError
from autodiff._internal.operand import Operand
from autodiff.formulas.expressions import Call, Formula, Number, make_formula, substitute_parts
from autodiff.ops import Op
from autodiff.value import Value

ZERO, ONE = Number(0.0), Number(1.0)
MAX_SIZE = 20_000  # nodes; a shared subexpression counts once for each use, so sizes can grow exponentially
_MAX_PATHS = 64
_TOO_MANY_PATHS = f"it has more than {_MAX_PATHS} combinations of branches"

# The outcome of each comparison on the path that is being traced.
_outcomes: ContextVar[dict[Formula, bool]] = ContextVar("outcomes")


def trace_formula(function: Callable[..., Any], args: Sequence[Formula]) -> Formula:
    """`function(*args)` as a formula, or a TraceError. A Number in `args` is passed as a plain float."""
    operands = [arg.value if isinstance(arg, Number) else SymbolicOperand(arg) for arg in args]
    path_count = 0

    def trace_paths(fixed_outcomes: dict[Formula, bool]) -> Formula:
        nonlocal path_count
        if (path_count := path_count + 1) > _MAX_PATHS:
            raise TraceError(_TOO_MANY_PATHS)
        with _outcomes.set(outcomes := dict(fixed_outcomes)):
            formula = _convert_to_formula(function(*operands))
        while len(outcomes) > len(fixed_outcomes):  # each new comparison was taken as true
            condition, _ = outcomes.popitem()
            otherwise = trace_paths(outcomes | {condition: False})
            formula = simplify_call(ops.where_op, condition, formula, otherwise)
        return formula

    try:
        return trace_paths({})
    except Exception as error:  # a user's function may raise anything on an operand that is not a Value
        raise TraceError(str(error)) from error


def _make_comparison(sign: str) -> Any:
    return lambda self, other: SymbolicCondition(Call(sign, (self.formula, _convert_to_formula(other))))


class SymbolicOperand(Operand):
    """A formula that simplifies its arithmetic and can be compared."""

    def __init__(self, formula: Formula) -> None:
        if formula.size > MAX_SIZE:
            raise TraceError(f"its formula has more than {MAX_SIZE:,} symbols")
        self.formula = formula

    def apply(self, op: Op, operands: tuple[Any, ...]) -> Any:
        args = list(map(_convert_to_formula, operands))
        if op is ops.where_op and isinstance(operands[0], SymbolicCondition):
            args[0] = operands[0].formula
        return SymbolicOperand(simplify_call(op, *args))

    def apply_take(self, items: Sequence[Any]) -> Any:
        """`items[self]`, as a choice among the items."""
        selected = items[-1]
        for index in reversed(range(len(items) - 1)):
            selected = ops.where(self == index, items[index], selected)
        return selected

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"it reads .{name}, which a symbol does not have")

    def __float__(self) -> NoReturn:
        raise TraceError("it passes a number to a function that takes only floats, such as one of math's")

    def __index__(self) -> NoReturn:
        raise TraceError("it uses a number as a Python index or key, where autodiff.take or where would do")

    __int__ = __hash__ = __index__
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_make_comparison, "<≤>≥=≠")


class SymbolicCondition(SymbolicOperand):
    """The result of a comparison."""

    is_condition = True

    def __bool__(self) -> bool:
        if len(_outcomes.get()) > _MAX_PATHS:  # each adds a path, and a `while` could add them forever
            raise TraceError(_TOO_MANY_PATHS)
        return _outcomes.get().setdefault(self.formula, True)

    def __and__(self, other: Any) -> Any:
        return other if self else False

    def __or__(self, other: Any) -> Any:
        return True if self else other

    __rand__, __ror__ = __and__, __or__


def _convert_to_formula(x: Any) -> Formula:
    if isinstance(x, SymbolicCondition):  # used as a number, as in (x > 0) * 2
        return Call(ops.where_op, (x.formula, ONE, ZERO))
    if isinstance(x, SymbolicOperand):
        return x.formula
    return Number(x.data if isinstance(x, Value) else float(x))


def derive_partial(op: Op, k: int, args: Sequence[Formula], out: Formula) -> Formula:
    """∂out/∂args[k], where out = op(*args). Raises TraceError for an operation written with `math`."""
    if op is ops.sum_op:  # or a long sum would be traced once for each of its terms
        return ONE
    partial = trace_formula(lambda *xs: op.compute_partial(k, xs[:-1], xs[-1]), [*args, out])
    if base := {extra_ops.log2: 2.0, extra_ops.log10: 10.0}.get(op):  # log(2) says more than 0.6931
        return substitute_parts(partial, {Number(math.log(base)): Call(ops.log, (Number(base),))})
    return partial


def differentiate_formula(formula: Formula, variable: Formula) -> Formula:
    """∂formula/∂variable, by the chain rule. Raises TraceError if it cannot be written as a formula."""
    if formula == variable:
        return ONE
    if not isinstance(formula, Call) or isinstance(formula.head, str):
        return ZERO
    if formula.head is ops.where_op:  # branch by branch, since an unchosen one may be undefined
        branches = (differentiate_formula(branch, variable) for branch in formula.args[1:])
        return simplify_call(ops.where_op, formula.args[0], *branches)
    total: Formula = ZERO
    for k, arg in enumerate(formula.args):
        if (inner := differentiate_formula(arg, variable)) != ZERO:
            outer = derive_partial(formula.head, k, formula.args, formula)
            total = simplify_call(ops.add, total, simplify_call(ops.multiply, outer, inner))
            if total.size > MAX_SIZE:
                raise TraceError(f"its derivative has more than {MAX_SIZE:,} symbols")
    return total


# Arithmetic without the ones, zeros and double signs that nobody would write.


def simplify_call(op: Op, *args: Formula) -> Formula:
    """`op` on these formulas, simplified at the top level."""
    if all(isinstance(arg, Number) for arg in args):
        return Number(make_formula(op, args).evaluate())
    match op, args:
        case ops.multiply, (left, right):
            return _simplify_product(left, right)
        case ops.negative, (operand,):
            return _simplify_product(Number(-1.0), operand)
        case ops.add, (left, right):
            return _simplify_sum(left, right)
        case ops.power, (base, Number(exponent)) if exponent in (0, 1):
            return base if exponent else ONE
        case ops.divide, (Call(ops.divide, (numerator, divisor)), denominator) if divisor == denominator:
            return Call(ops.divide, (numerator, denominator**2))
        case ops.where_op, (_, if_true, if_false) if if_true == if_false:
            return if_true
        case ops.where_op, (condition, if_true, if_false) if not math.isnan(outcome := condition.evaluate()):
            if not is_piecewise_constant(make_formula(op, args)):  # a table such as ReLU's slope stays whole
                return if_true if outcome else if_false
    return make_formula(op, args)


def is_piecewise_constant(formula: Formula) -> bool:
    """Whether the formula is a constant, or a choice among constants."""
    if isinstance(formula, Call) and formula.head is ops.where_op:
        return all(map(is_piecewise_constant, formula.args[1:]))
    return isinstance(formula, Number)


def split_coefficient(formula: Formula) -> tuple[float, Formula]:
    """The formula as a constant coefficient and the factor that it multiplies."""
    match formula:
        case Number(value):
            return value, ONE
        case Call(ops.negative, (operand,)):
            coefficient, factor = split_coefficient(operand)
            return -coefficient, factor
        case Call(ops.multiply, (Number(value), factor)):
            return value, factor
    return 1.0, formula


def _simplify_product(left: Formula, right: Formula) -> Formula:
    (c, x), (d, y) = split_coefficient(left), split_coefficient(right)
    if c * d == 0 or x == y == ONE:
        return Number(c * d)
    match x, y:
        case (Number(), factor) | (factor, Number()):
            pass
        case (top, Call(ops.divide, (Number(1.0), bottom))) | (Call(ops.divide, (Number(1.0), bottom)), top):
            factor = top / bottom
        case _:
            factor = x**2 if x == y else x * y
    product: Formula = factor if c * d == 1 else -factor if c * d == -1 else c * d * factor
    return product


def _simplify_sum(left: Formula, right: Formula) -> Formula:
    if ZERO in (left, right):
        return right if left == ZERO else left
    coefficient, factor = split_coefficient(right)
    if coefficient < 0:
        return Call(ops.subtract, (left, _simplify_product(Number(-coefficient), factor)))
    terms = left.args if isinstance(left, Call) and left.head is ops.sum_op else (left,)
    return Call(ops.sum_op, (*terms, right))
