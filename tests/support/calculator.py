"""A decimal calculator that checks an explanation from its printed text alone."""

import ast
import math
import operator
import re
from decimal import Decimal, localcontext

import pytest

FUNCTIONS = {
    **{
        name: getattr(math, name)
        for name in ("exp", "log", "sqrt", "log1p", "expm1", "log2", "log10", "hypot")
    },
    **{name: getattr(math, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": getattr(math, f"a{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "arctan2": math.atan2,
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)) if x > 0 else math.exp(x) / (1 + math.exp(x)),
    "softplus": lambda x: x + math.log1p(math.exp(-x)) if x > 0 else math.log1p(math.exp(x)),
    "relu": lambda x: max(x, 0),
    "logsumexp": lambda *xs: max(xs) + math.log1p(sum(math.exp(x - max(xs)) for x in sorted(xs)[:-1])),
    "abs": abs,
    "max": max,
    "min": min,
}
OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
COMPARISONS = {"<": operator.lt, ">": operator.gt, "≠": operator.ne}
SIGNS = str.maketrans({"−": "-", "×": "*", "^": "**", "²": "**2", "³": "**3", "⁴": "**4", "√": "sqrt"})
SIGNS |= str.maketrans("₀₁₂", "012")  # in log₂ and log₁₀
ROUNDING_REMARK = "(floating-point rounding decides these digits)"


def parse_equations(explanation):
    """Each equation, with its continuation lines joined on, as the list of its sides."""
    text = re.sub(r"\n +(?=[=+−×·⊙] )", " ", str(explanation).replace(ROUNDING_REMARK, ""))
    lines = [line.strip() for line in text.splitlines()]
    return [line.split(" = ") for line in lines if " = " in line and not line.startswith("Here")]


def parse_results(explanation):
    """The printed result of each equation, by its left side."""
    return {left: sides[-1] for left, *sides in parse_equations(explanation)}


def select_case(cases):
    """The branch that applies, of "1 if 0.4 > 0; 0 otherwise"."""
    *branches, default = cases.split("; ")
    for branch in branches:
        value, left, sign, right = re.fullmatch("(.*) if (.*) ([<>≠]) (.*)", branch).groups()
        if COMPARISONS[sign](evaluate_text(left), evaluate_text(right)):
            return value
    return default.removesuffix(" otherwise")


def evaluate_text(text):
    """What a calculator shows for a side that has only numbers."""
    text = re.sub(r"\{(.*?)\}", lambda match: f"({select_case(match[1])})", text)
    source = re.sub(r"\|(.*?)\|", r"abs(\1)", text.translate(SIGNS))

    def evaluate_node(node):
        match node:
            case ast.Constant():
                return Decimal(ast.get_source_segment(source, node))
            case ast.UnaryOp(ast.USub(), operand):
                return -evaluate_node(operand)
            case ast.BinOp(left, ast.Pow(), right):
                return Decimal(repr(math.pow(evaluate_node(left), evaluate_node(right))))
            case ast.BinOp(left, op, right):
                return OPERATORS[type(op)](evaluate_node(left), evaluate_node(right))
            case ast.Call(ast.Name(name), args):
                return Decimal(repr(FUNCTIONS[name](*(float(evaluate_node(arg)) for arg in args))))
        raise AssertionError(f"a calculator has no key for part of {text!r}")

    with localcontext(prec=50):
        return evaluate_node(ast.parse(source, mode="eval").body)


def verify_lines(explanation):
    """Recompute every line that has numbers substituted, to one in its last digit. Returns their count."""
    lines = [sides for sides in parse_equations(explanation) if len(sides) > 3]
    for *_, numbers, result in lines:
        if result == "undefined":
            with pytest.raises((ArithmeticError, ValueError)):
                evaluate_text(numbers)
            continue
        printed, actual = Decimal(result.replace("−", "-")), evaluate_text(numbers)
        exponent = min(printed.as_tuple().exponent, printed.adjusted() + 1 - explanation.digits)
        tolerance = Decimal("1.5").scaleb(exponent) if printed else Decimal("1e-323")  # floats underflow
        assert abs(actual - printed) <= tolerance, f"{numbers} is {actual}, but is printed as {result}"
    return len(lines)
