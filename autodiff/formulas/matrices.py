"""Formulas over arrays: their shapes, transposes and products, and their source code in NumPy."""

import ast
import keyword
import math
import re
from dataclasses import dataclass, field

from autodiff import ops
from autodiff.formulas.expressions import Call, Formula, Number, Symbol, Text, has_head
from autodiff.formulas.symbolic import trace_formula
from autodiff.ops import Op

type Shape = tuple[int | str, ...]  # () is a scalar and (n,) a column vector; a size may be a letter

EXAMPLES = Text("examples")  # the index of a Σ over the examples


@dataclass(frozen=True)
class Variable(Symbol):
    """A symbol with a shape, and with the Python expression that stands for it in generated code."""

    shape: Shape = field(default=(), compare=False)
    identifier: str = field(default="", compare=False)


def infer_shape(formula: Formula) -> Shape:
    """The shape of the formula's value. It is not validated, so a deliberately wrong formula has one too."""
    if not isinstance(formula, Call):
        return formula.shape if isinstance(formula, Variable) else ()
    shapes = [infer_shape(arg) for arg in formula.args]
    match formula.head, shapes[0]:
        case "ᵀ", (row_count,):
            return 1, row_count
        case "ᵀ", shape:
            return shape[::-1]
        case "@", shape:
            return shape[:1] + shapes[1][1:]
        case "norm²" | "logsumexp", _:
            return ()
        case "diag", shape:
            return shape + shape
        case "Σ", shape if formula.args[1] != EXAMPLES:
            return ()
        case "prepend 1", (int(row_count),):
            return (row_count + 1,)
        case "prepend 0", (row_count, int(column_count)):
            return row_count, column_count + 1
        case "slice", (row_count, _) if formula.args[1] == Text(":, 0"):
            return (row_count,)
        case "slice", (row_count, int(column_count)):
            return row_count, column_count - 1
    return max(shapes, key=len)  # elementwise


def format_shape(shape: Shape) -> str:
    """A shape as rows×columns."""
    return "×".join(map(str, (*shape, 1, 1)[:2]))


def transpose_formula(formula: Formula) -> Formula:
    """The transpose, moved as far inward as it goes: (Aᵀb)ᵀ becomes bᵀA."""
    if not infer_shape(formula):
        return formula
    match formula:
        case Call("ᵀ", (operand,)):
            return operand
        case Call("@", (left, right)):
            return transpose_formula(right) @ transpose_formula(left)
        case Call(head, args) if head not in ("slice", "prepend 1", "prepend 0", "diag"):
            return Call(head, tuple(map(transpose_formula, args)))
    return formula.T


def make_array_product(left: Formula, right: Formula) -> Formula:
    """left × right, written as ⊙ between two arrays, and with no sign between a scalar and an array."""
    if infer_shape(left) and infer_shape(right):
        return Call("⊙", (left, right))
    is_coefficient = not infer_shape(left) and not has_head(left, "Σ")
    is_scaling = is_coefficient and (infer_shape(right) or has_head(right, "Σ"))
    is_scaling = is_scaling or (isinstance(left, Number) and isinstance(right, Variable))  # 2m
    return Call("scale" if is_scaling else ops.multiply, (left, right))


# NumPy source. A vector is a flat array, or a matrix with a column for each example.

_OPERATORS: dict[Op | str, str] = {
    ops.sum_op: "+", ops.subtract: "-", ops.multiply: "*", ops.divide: "/", ops.power: "**",
    "⊙": "*", "scale": "*", "@": "@", "<": "<", "≤": "<=", "=": "==", "≠": "!=", "≥": ">=", ">": ">",
}  # fmt: skip

# Any other operation of the table is the NumPy function of the same name.
_TEMPLATES: dict[Op | str, str] = {
    ops.negative: "-{}",
    ops.sigmoid: "sigmoid({})",
    ops.softplus: "np.logaddexp(0, {})",
    ops.relu: "np.maximum({}, 0)",
    "softmax": "softmax({})",
    "ᵀ": "{}.T",
    "prepend 1": "np.append(1, {})",
}

_HELPERS = {
    "sigmoid": "def sigmoid(z):\n"
    "    return np.exp(-np.logaddexp(0, -z))  # 1/(1 + exp(-z)), with no overflow",
    "softmax": "def softmax(z):\n    e = np.exp(z - np.max(z, axis=0))\n    return e / np.sum(e, axis=0)",
}


def write_numpy(formula: Formula) -> str:
    """The formula as Python source. Raises TraceError if it has an operation written with `math`."""
    return ast.unparse(ast.parse(_write_node(formula)))  # which removes the redundant brackets


def list_helpers(source: str) -> list[str]:
    """The definitions of the functions that `source` calls and NumPy lacks."""
    return [definition for name, definition in _HELPERS.items() if re.search(rf"\b{name}\(", source)]


def make_identifier(text: str) -> str:
    """`text` with an underscore for each run of characters that an ASCII identifier cannot have."""
    identifier = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
    return f"{identifier}_" if keyword.iskeyword(identifier) else identifier


def _write_node(formula: Formula) -> str:
    """The formula, in brackets."""
    match formula:
        case Variable(identifier=identifier):
            return identifier
        case Number(value) if not math.isfinite(value):
            return f"float('{value}')"
        case Number(value):
            return f"({int(value) if value.is_integer() and abs(value) < 1e15 else value!r})"
        case Call():
            return f"({_write_call(formula)})"
    raise TypeError(f"only variables, numbers and calls can be written as NumPy, but got {formula!r}")


def _write_call(call: Call) -> str:
    match call.head, call.args:
        case "@", (left, Call("ᵀ", (right,))) if len(infer_shape(right)) == 1:
            return f"np.outer({_write_node(left)}, {_write_node(right)})"
        case "slice", (operand, Text(index)):
            return f"{_write_node(operand)}[{index}]"
        case "prepend 0", (operand,):
            return f"np.column_stack([np.zeros({infer_shape(operand)[0]}), {_write_node(operand)}])"
        case "Σ", (operand, index) if index == EXAMPLES and not infer_shape(operand):
            return f"np.sum({_write_node(operand)})"
        case "Σ", (operand, index):
            axis = "axis=1, keepdims=True" if index == EXAMPLES else "axis=0"
            return f"np.sum({_write_node(operand)}, {axis})"
        case "norm²", (operand,):
            return f"np.sum({_write_node(operand)} ** 2)"
        case "∂", (Variable(identifier=numerator), Variable(identifier=denominator)):
            return f"d{numerator}_d{denominator}"
        case "logsumexp", (operand,):
            return f"np.logaddexp.reduce({_write_node(operand)})"
        case Op() as op, args if ops.OPS.get(op.name) is not op:
            return _write_node(trace_formula(op.value, args))
    sources = list(map(_write_node, call.args))
    if call.head in _OPERATORS:
        return f" {_OPERATORS[call.head]} ".join(sources)
    if call.head in _TEMPLATES:
        return _TEMPLATES[call.head].format(*sources)
    if call.head is ops.logsumexp_op:
        return f"np.logaddexp.reduce(np.broadcast_arrays({', '.join(sources)}))"
    if isinstance(call.head, str):
        raise TypeError(f"the notation {call.head!r} has no NumPy form")
    return f"np.{call.head.name}({', '.join(sources)})"
