"""An edit of a statement's text, and the helpers that the rules use to write one."""

import ast
import itertools
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from nn.checking.code.repair.scope import StatementScope, ValueType, is_reference
from nn.checking.code.repair.statements import SourceStatement, get_value

# Parentheses that an edit adds are written with these characters, so that redundant ones can be removed.
OPEN, CLOSE = "\x02", "\x03"
_PARENTHESES = str.maketrans(OPEN + CLOSE, "()")
OPERATOR_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.MatMult: "@", ast.Pow: "**"}


class Edit(NamedTuple):
    """The replacement of `text[start:end]`. A likelier repair has a lower `cost`."""

    cost: float
    start: int
    end: int
    replacement: str
    is_structural: bool = False  # it changes more than the value of the statement's expression
    destination: SourceStatement | None = None  # the statement after which this one is moved

    def apply_to(self, text: str) -> str:
        """The edited `text`."""
        return (text[: self.start] + self.replacement + text[self.end :]).translate(_PARENTHESES)

    def format_result(self, statement: SourceStatement) -> str:
        """The edited text of `statement` without the added parentheses that change nothing."""
        text = statement.text[: self.start] + self.replacement + statement.text[self.end :]
        expected = ast.dump(statement.parse_text(text.translate(_PARENTHESES)))
        while match := re.search(f"{OPEN}([^{OPEN}{CLOSE}]*){CLOSE}", text):
            bare = text[: match.start()] + match[1] + text[match.end() :]
            try:
                is_redundant = ast.dump(statement.parse_text(bare.translate(_PARENTHESES))) == expected
            except SyntaxError:
                is_redundant = False
            text = bare if is_redundant else f"{text[: match.start()]}({match[1]}){text[match.end() :]}"
        return text


def enclose_text(text: str) -> str:
    """`text` in parentheses that the final fix keeps only if it needs them."""
    return f"{OPEN}{text}{CLOSE}"


class EditContext:
    """A parsed statement and its scope, with the helpers that rules use to describe edits."""

    def __init__(self, statement: SourceStatement, scope: StatementScope, value_sizes: set[int]) -> None:
        self.statement, self.scope, self.text = statement, scope, statement.text
        self.value_sizes = value_sizes  # the numbers of entries of the statement's values
        self.root = statement.parse_text(statement.text)
        self.value = get_value(self.root)
        self.parents = {child: node for node in ast.walk(self.root) for child in ast.iter_child_nodes(node)}
        # np.r_ and np.c_ accept every index, so an edit that iterates over one would never end.
        self.nodes = [
            node
            for node in ast.walk(self.root)
            if isinstance(node, ast.expr)
            and getattr(node, "attr", getattr(node, "id", "")) not in ("r_", "c_")
        ]
        self.loop_names = [  # the variables of the loops around the statement
            name.id
            for loop in ast.walk(statement.function.node)
            if isinstance(loop, ast.For) and loop.lineno < statement.node.lineno <= (loop.end_lineno or 0)
            for name in ast.walk(loop.target)
            if isinstance(name, ast.Name)
        ]
        self._lines = re.findall(r"[^\n]*\n?", self.text)
        self._line_starts = [0, *itertools.accumulate(map(len, self._lines))]
        self.get_span = cache(self._compute_span)
        self._quotes = str.maketrans("'", '"') if "'" not in self.text else {}  # follow the user's style
        self._value_span = self.get_span(self.value)

    def _compute_span(self, node: ast.expr | ast.keyword) -> tuple[int, int]:
        """The offsets of `node` in the text. The tree's own columns count UTF-8 bytes."""
        positions = (node.lineno, node.col_offset), (node.end_lineno or 1, node.end_col_offset)
        start, end = (
            self._line_starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())
            for line, column in positions
        )
        return start, end

    def get_text(self, node: ast.expr | ast.keyword) -> str:
        """The user's text of `node`."""
        return self.text[slice(*self.get_span(node))]

    def get_operand(self, node: ast.expr) -> str:
        """The text of `node`, safe to use as an operand."""
        return enclose_text(self.get_text(node))

    def get_type(self, node: ast.expr) -> ValueType | None:
        """The type of a reference that is bound before the statement."""
        return self.scope.types.get(ast.unparse(node)) if is_reference(node) else None

    def is_scalar(self, node: ast.expr) -> bool:
        """Whether `node` is a variable that holds a number, or the length of something."""
        match node:
            case ast.Call(ast.Name("len")) | ast.Subscript(ast.Attribute(attr="shape"), ast.Constant()):
                return True
        value_type = self.get_type(node)
        return value_type is not None and value_type.kind in ("float", "integer")

    def replace_node(self, node: ast.expr, cost: float, replacement: str) -> Edit:
        """An edit that puts the expression `replacement` in place of `node`."""
        is_slice = type(node) is ast.Slice or ast.Slice in map(type, getattr(node, "elts", ()))
        text = replacement.translate(self._quotes) if "'" in replacement else replacement
        return self.replace_span(*self.get_span(node), cost, text if is_slice else enclose_text(text))

    def replace_span(self, start: int, end: int, cost: float, replacement: str) -> Edit:
        """An edit of `text[start:end]`."""
        return Edit(cost, start, end, replacement, start < self._value_span[0] or end > self._value_span[1])

    def merge_edits(self, cost: float, edits: list[Edit]) -> Edit:
        """One edit that makes all of `edits`, which must not overlap."""
        edits = sorted(edits, key=lambda edit: edit.start)
        gaps = [self.text[first.end : second.start] for first, second in itertools.pairwise(edits)]
        replacement = "".join(edit.replacement + gap for edit, gap in zip(edits, [*gaps, ""]))
        return self.replace_span(edits[0].start, edits[-1].end, cost, replacement)

    def replace_statement(self, cost: float, text: str, destination: SourceStatement | None = None) -> Edit:
        """An edit that puts `text` in place of the whole statement, or after `destination` instead."""
        return Edit(cost, 0, len(self.text), text, True, destination)

    def swap_nodes(self, first: ast.expr, second: ast.expr, cost: float) -> Edit:
        """An edit that exchanges two expressions."""
        pairs = (first, second), (second, first)
        return self.merge_edits(cost, [self.replace_node(x, 0, self.get_text(other)) for x, other in pairs])

    def list_operands(self) -> Iterator[ast.expr]:
        """The expressions that may hold numbers: no function, index, container, constant or target."""
        for node in self.nodes:
            parent, value_type = self.parents[node], self.get_type(node)
            is_computed = isinstance(node, (ast.BinOp, ast.UnaryOp, ast.Call, ast.Compare, ast.IfExp))
            is_loaded = isinstance(getattr(node, "ctx", None), ast.Load) and not hasattr(node, "elts")
            is_callee = isinstance(parent, ast.Call) and node is parent.func
            is_module = isinstance(parent, ast.Attribute) and isinstance(node, ast.Name) and not value_type
            is_numeric = value_type is None or value_type.kind in ("array", "float", "integer")
            if (
                (is_computed or is_loaded)
                and is_numeric
                and not (is_callee or is_module or self.is_index(node))
            ):
                yield node

    def is_index(self, node: ast.AST) -> bool:
        """Whether `node` is within an index or the arguments of `range`, other than in a comparison."""
        parent = self.parents.get(node)
        if parent is None or isinstance(parent, ast.Compare):
            return False
        if isinstance(parent, ast.Subscript) and node is parent.slice:
            return True
        return (isinstance(parent, ast.Call) and get_function_name(parent) == "range") or self.is_index(
            parent
        )


def get_factors(node: ast.AST) -> list[ast.expr]:
    """The two operands of an elementwise product or quotient; none for another expression."""
    match node:
        case ast.BinOp(left, ast.Mult() | ast.Div(), right) | ast.Call(
            ast.Attribute(attr="multiply" | "divide"), [left, right]
        ):
            return [left, right]
    return []


def get_function_name(call: ast.Call) -> str:
    """The last identifier of the called function: `dot` for `np.dot(a, b)` and for `a.dot(b)`."""
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))
