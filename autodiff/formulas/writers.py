"""One formula as text. `Writer` decides on brackets and line breaks; its subclasses change the markup."""

import math
import re
import unicodedata
from collections.abc import Sequence

from autodiff import extra_ops, ops
from autodiff.formatting import format_number, format_subscript, format_superscript
from autodiff.formulas.expressions import (
    COMPARISONS,
    Call,
    Formula,
    Matrix,
    NamedValue,
    Number,
    Symbol,
    Text,
    has_head,
)
from autodiff.ops import Op

BREAK = "\0"  # marks where a line may end, at the same points in every format
COMPARISON, SUM, SIGNED, PRODUCT, POWER, ATOM = range(6)  # precedences, from the loosest

_MAX_UNBROKEN_LENGTH = 90  # characters, estimated, of a formula that is not broken within its brackets
_FUNCTION_NAMES = {ops.maximum: "max", ops.minimum: "min", extra_ops.log2: "log₂", extra_ops.log10: "log₁₀"}
_HAS_OPERATOR = re.compile(r"\w ?[-−+*/·×^] ?[\w(]")  # a label such as x1*w1 + b needs brackets


class Writer:
    """Writes formulas as plain text: each NamedValue by its name, or with `shows_values` by its value."""

    fraction_precedence = PRODUCT
    # Markup that needs no decision. Each %s stands for a part that is already written.
    minus, comma, gap, wide_gap, remark_gap, blank = "−", ", ", "", " ", " " * 4, "_" * 10
    function_template, root_template, partial_template, prime_template = "%s", "√(%s)", "∂%s/∂%s", "%s′"

    def __init__(self, digits: int = 4, shows_values: bool = False) -> None:
        self.digits, self.shows_values = digits, shows_values

    def write(self, formula: Formula) -> str:
        """The formula as one string."""
        return "".join(self.write_segments(formula))

    def write_segments(self, formula: Formula) -> list[str]:
        """The formula in segments, between which a line may break."""
        return self._write_node(formula)[0].split(BREAK)

    def is_unbreakable(self, formula: Formula) -> bool:
        """Whether the formula is short enough to stay on one line."""
        return formula.size * (max(self.digits, 4) + 4) <= _MAX_UNBROKEN_LENGTH

    def _write_node(self, formula: Formula, is_leading: bool = True) -> tuple[str, int]:
        """The formula and its precedence. It is not leading if it comes right after an operator."""
        match formula:
            case NamedValue(name) if not self.shows_values:
                return self._write_node(name)
            case NamedValue(value=value) | Number(value):
                text = format_number(value, self.digits)
                if math.isnan(value):
                    return self.write_words(text), ATOM
                return self.write_number(text), SIGNED if value < 0 else PRODUCT if "e" in text else ATOM
            case Symbol(base, sup, sub):
                precedence = COMPARISON if _HAS_OPERATOR.search(base) else ATOM
                return self.write_scripts(self.write_name(base), sup, sub), precedence
            case Text(text):
                return self.write_words(text), ATOM
            case Matrix(rows):
                return self.write_matrix([[self.write(cell) for cell in row] for row in rows]), ATOM
            case Call(Op() as op, args):
                return self._write_operation(formula, op, args, is_leading)
            case Call(str(head), args):
                return self._write_notation(formula, head, args)
        return self.blank, ATOM

    def _write_operation(
        self, call: Call, op: Op, args: Sequence[Formula], is_leading: bool
    ) -> tuple[str, int]:
        match op, args:
            case ops.sum_op | ops.subtract, (first, *others):
                sign = BREAK + self.write_infix("+" if op is ops.sum_op else "−")
                is_grouped = any(has_head(term, ops.sum_op, ops.subtract) for term in others)
                start = self._write_operand(first, SIGNED if is_grouped else SUM, is_leading=True)
                return sign.join([start, *(self._write_operand(term, PRODUCT) for term in others)]), SUM
            case ops.multiply, (left, right):
                return self._write_product(call, "×" if self.shows_values else "·", is_leading), PRODUCT
            case ops.negative, (operand,):
                return self.minus + self._write_operand(operand, PRODUCT), SIGNED
            case ops.divide, (left, right):
                return self.write_fraction(left, right), self.fraction_precedence
            case ops.power, (left, right):
                return self.write_power(self._write_operand(left, ATOM).replace(BREAK, ""), right), POWER
            case ops.sqrt, (operand,):
                return self.root_template % self.write(operand), ATOM
            case ops.absolute, (operand,):
                return self.write_brackets(self.write(operand), "||"), ATOM
            case ops.where_op, (condition, left, right):
                cases = [(self.write(left), self.write_words("if\u00a0") + self.write(condition))]
                while isinstance(right, Call) and right.head is ops.where_op:
                    condition, left, right = right.args
                    cases.append((self.write(left), self.write_words("if\u00a0") + self.write(condition)))
                return self.write_cases([*cases, (self.write(right), self.write_words("otherwise"))]), SIGNED
        name = Symbol.from_label(_FUNCTION_NAMES.get(op, op.name))
        return self.function_template % self.write(name) + self._write_arguments(call, args), ATOM

    def _write_notation(self, call: Call, head: str, args: Sequence[Formula]) -> tuple[str, int]:
        match head, args:
            case _, (left, right) if head in COMPARISONS:
                return self.write(left) + self.write_infix(head) + self.write(right), COMPARISON
            case "∂", _:
                return self.partial_template % tuple(self._write_operand(arg, ATOM) for arg in args), ATOM
            case "example", (operand, Text(index)):  # one example's number in a batch; index is "[3]"
                number = self.write_brackets(self.write_number(index[1:-1]), index[0] + index[-1])
                return self.write(operand) + number, ATOM
            case "new" | "direct", (operand,):
                return self.write_words(f"{head}\u00a0") + self.write(operand), ATOM
            case "use", (operand, Text(index)):  # one of several uses of a node by the same operation
                return self.write_scripts(self.write_brackets(self.write(operand)), "", index), ATOM
            case "call", (name, operand):
                return self.write(name) + self._write_arguments(call, [operand]), ATOM
            case "prime", (name, operand):
                return self.prime_template % self.write(name) + self._write_arguments(call, [operand]), ATOM
            case "@" | "scale", (left, right):
                start = self._write_operand(left, PRODUCT if has_head(left, "@", "scale") else POWER, True)
                gap = self.wide_gap if has_head(right, "Σ", "∂") else self.gap
                return start + gap + self._write_operand(right, PRODUCT), PRODUCT
            case "⊙", _:
                return self._write_product(call, "⊙", is_leading=True), PRODUCT
            case "ᵀ", (operand,):
                return self.write_transpose(self._write_operand(operand, ATOM).replace(BREAK, "")), POWER
            case "Σ", (operand, index):
                return self.write_summation(index) + self._write_operand(operand, PRODUCT), PRODUCT
            case "norm²", (operand,):  # the sum of the squares of the entries
                return self.write_power(self.write_brackets(self.write(operand), "‖‖"), Number(2.0)), POWER
            case "slice", (operand, Text(index)):
                return self.write_slice(operand, index), ATOM
            case "prepend 1", (operand,):
                return self.write_column([self.write_number("1"), self.write(operand)]), ATOM
            case "prepend 0", (operand,):
                return self.write_matrix([[self.write_number("0"), self.write(operand)]]), ATOM
        return self.function_template % self.write_name(head) + self._write_arguments(call, args), ATOM

    def _write_product(self, call: Call, sign: str, is_leading: bool) -> str:
        left, right = call.args
        start = self._write_operand(left, ATOM if has_head(left, "Σ", "@") else SIGNED, is_leading)
        separator = ("" if self.is_unbreakable(call) else BREAK) + self.write_infix(sign)
        return start + separator + self._write_operand(right, ATOM if has_head(right, "@") else PRODUCT)

    def _write_arguments(self, call: Call, args: Sequence[Formula]) -> str:
        return self._write_parenthesized(
            (self.comma + BREAK).join(self._write_node(x)[0] for x in args), call
        )

    def _write_operand(self, formula: Formula, min_precedence: int, is_leading: bool = False) -> str:
        """The formula, in brackets if it binds too loosely or would put a minus after another operator."""
        text, precedence = self._write_node(formula, is_leading or min_precedence > PRODUCT)
        if precedence < min_precedence or (not is_leading and text.startswith(self.minus)):
            return self._write_parenthesized(text, formula)
        return text

    def _write_parenthesized(self, text: str, formula: Formula) -> str:
        return self.write_brackets(text.replace(BREAK, "") if self.is_unbreakable(formula) else text)

    # The markup, which the other formats override.

    def write_number(self, text: str) -> str:
        return text

    def write_name(self, text: str) -> str:
        return text

    def write_words(self, text: str) -> str:
        return text

    def write_scripts(self, base: str, sup: str, sub: str) -> str:
        # Unicode has no superscript square brackets.
        return base + (sup if sup.startswith("[") else format_superscript(sup)) + format_subscript(sub)

    def write_infix(self, sign: str) -> str:
        return f" {sign} "

    def write_brackets(self, content: str, pair: str = "()") -> str:
        return pair[0] + content + pair[1]

    def write_fraction(self, numerator: Formula, denominator: Formula) -> str:
        top = self._write_operand(numerator, SIGNED, is_leading=True)
        top = self.write_brackets(top) if top.startswith("∂") else top
        return f"{top}/{self._write_operand(denominator, POWER)}".replace(BREAK, "")

    def write_power(self, base: str, exponent: Formula) -> str:
        text = self._write_operand(exponent, ATOM).replace(BREAK, "")
        if not (isinstance(exponent, Number) and text.isdigit()):
            return f"{base}^{text}"
        return _bracket_scripts(base) + format_superscript(text)

    def write_transpose(self, base: str) -> str:
        return _bracket_scripts(base) + "ᵀ"

    def write_summation(self, index: Formula) -> str:
        if isinstance(index, Call):
            return f"Σ[{self.write(index)}] "
        return f"Σ{format_subscript(index.base) if isinstance(index, Symbol) else ''} "

    def write_slice(self, operand: Formula, index: str) -> str:
        return f"{self._write_operand(operand, ATOM)}[{index}]"

    def write_cases(self, cases: Sequence[tuple[str, str]]) -> str:
        return "{" + "; ".join(f"{value} {condition}" for value, condition in cases) + "}"

    def write_column(self, cells: Sequence[str]) -> str:
        return f"[{'; '.join(cells)}]"

    def write_matrix(self, rows: Sequence[Sequence[str]]) -> str:
        widths = [max(map(len, column)) for column in zip(*rows)]
        return "\n".join(f"[{'  '.join(map(str.rjust, row, widths, strict=True))}]" for row in rows)


class TypesetWriter(Writer):
    """What LaTeX and MathML share: a fraction needs no brackets, and a slice is a subscript."""

    fraction_precedence = POWER
    fraction_template: str
    summation_template: str
    slice_colon: str

    def write_fraction(self, numerator: Formula, denominator: Formula) -> str:
        return self.fraction_template % (self.write(numerator), self.write(denominator))

    def write_summation(self, index: Formula) -> str:
        return self.summation_template % self.write(index)

    def write_column(self, cells: Sequence[str]) -> str:
        return self.write_matrix([[cell] for cell in cells])

    def write_slice(self, operand: Formula, index: str) -> str:
        script = index.replace(" ", "").replace(":", self.slice_colon)
        if isinstance(operand, Symbol) and not operand.sub:
            return self.write_scripts(self.write_name(operand.base), operand.sup, script)
        return self.write_scripts(self._write_operand(operand, ATOM), "", script)


def _bracket_scripts(base: str) -> str:
    """`base`, in brackets if it ends in a superscript or subscript."""
    return f"({base})" if unicodedata.decomposition(base[-1]).startswith(("<sub>", "<super>")) else base
