"""How many digits a line's numbers need for a calculator to reproduce its result."""

import math
import operator
from collections.abc import Callable
from decimal import Context, Decimal, localcontext

from autodiff import ops
from autodiff.formatting import format_number
from autodiff.formulas.expressions import COMPARISONS, Call, Formula
from autodiff.ops import Op

_MAX_DIGITS = 17
_MAX_CHECKED_DIGITS = 12  # a float's later digits depend on the order of its operations
_TOLERANCE = Decimal("1.49")  # in units of the result's last digit
_CONTEXT = Context(prec=50)

# A calculator works in decimal: it finds 0.1 × 3 − 0.3 to be 0, where floats do not.
_DECIMAL_OPS: dict[Op, Callable[..., Decimal]] = {
    ops.sum_op: lambda *xs: sum(xs, Decimal(0)),
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.divide: operator.truediv,
    ops.negative: operator.neg,
}


def find_sufficient_digits(formula: Formula, result: float, digits: int) -> int | None:
    """The digits that the formula's numbers need to give `result` as it is printed, within one in the last.

    That is `digits` as a rule, and more where they cancel, as in 1 − 0.99997. None if no count is enough.
    """
    if not math.isfinite(result):
        return None
    with localcontext(_CONTEXT):
        printed = _round_as_printed(result, digits)
        # 0.5 stands for 0.5000, while 602838 has more digits than were asked for.
        exponent = min(printed.adjusted() - digits + 1, int(printed.as_tuple().exponent))
        exponent = max(exponent, printed.adjusted() - _MAX_CHECKED_DIGITS + 1)
        tolerance = _TOLERANCE.scaleb(exponent) if printed else 0
        for candidate in range(digits, _MAX_DIGITS + 1):
            try:
                actual = _evaluate_as_printed(formula, candidate)
                if abs(actual - printed) <= tolerance or float(actual) == result == 0:  # or it underflows
                    return candidate
            except ValueError, ArithmeticError:
                continue
    return None


def _round_as_printed(value: float, digits: int) -> Decimal:
    return Decimal(format_number(value, digits).replace("−", "-") if math.isfinite(value) else value)


def _evaluate_as_printed(formula: Formula, digits: int) -> Decimal:
    if not isinstance(formula, Call):
        return _round_as_printed(formula.evaluate(), digits)
    values = [_evaluate_as_printed(arg, digits) for arg in formula.args]
    if isinstance(formula.head, str):
        return Decimal(COMPARISONS[formula.head](*values))
    if formula.head in _DECIMAL_OPS:
        return _DECIMAL_OPS[formula.head](*values)
    return Decimal(repr(formula.head.evaluate(list(map(float, values)))))
