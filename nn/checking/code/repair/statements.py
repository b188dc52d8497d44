"""The source of a running function, as statements that can be rewritten one at a time."""

import ast
import inspect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

type FunctionNode = ast.FunctionDef | ast.Lambda

_SIMPLE_STATEMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return, ast.Expr)
BLOCK_FIELDS = ("body", "orelse", "finalbody", "handlers")


@dataclass(eq=False)
class SourceStatement:
    """A simple statement, or the header of a loop or an `if`. A lambda's body counts as a `return`."""

    function: SourceFunction
    node: ast.stmt  # in the tree of the whole file
    text: str
    siblings: list[ast.stmt] = field(repr=False)  # the block that holds `node`

    @property
    def is_header(self) -> bool:
        """Whether a block follows `text`."""
        return not isinstance(self.node, _SIMPLE_STATEMENTS)

    def parse_text(self, text: str) -> ast.stmt:
        """The tree of `text`, which is this statement or an edit of it, with positions within `text`."""
        return ast.parse(f"{text} pass" if self.is_header else text).body[0]

    def format_text(self, text: str) -> str:
        """`text` as the user would type it: without the block's indentation, and a lambda as a lambda."""
        line = self.function.lines[self.node.lineno - 1]
        if isinstance(self.function.node, ast.Lambda):
            prefix = line.encode()[: self.node.col_offset].decode().lstrip()
            body = text.removeprefix("return ")
            return prefix + (body[1:-1] if "\n" in self.text else body)
        return text.replace("\n" + line[: len(line) - len(line.lstrip())], "\n")

    def find_line_number(self, edited_text: str) -> int:
        """The number of the first line that `edited_text` changes."""
        line_pairs = enumerate(zip(self.text.splitlines(), edited_text.splitlines()))
        return self.node.lineno + next((index for index, (old, new) in line_pairs if old != new), 0)

    @property
    def assigned_name(self) -> str:
        """The last identifier in the target of an assignment, as `dW` in `self.dW = …` and `g["dW"] = …`."""
        match self.node:
            case ast.Assign(
                [ast.Name(name) | ast.Attribute(attr=name) | ast.Subscript(slice=ast.Constant(str(name)))]
            ) if self.text:
                return name
        return ""


def list_names(node: ast.AST, usage: type[ast.expr_context] = ast.Load) -> set[str]:
    """The variables that `node` reads, or with `usage=ast.Store` those that it assigns."""
    return {x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, usage)}


def get_value(node: ast.stmt) -> ast.expr:
    """The expression that the statement `node` evaluates; for `values.append(x)`, that is `x`."""
    match node:
        case (
            ast.Expr(ast.Call(ast.Attribute(attr="append"), [value]))
            | ast.For(iter=value)
            | ast.If(test=value)
            | ast.While(test=value)
        ) if not isinstance(value, ast.Starred):
            return value
    return node.value  # type: ignore[attr-defined, no-any-return]


class SourceFunction:
    """A function that ran: its code object, its tree and its statements."""

    def __init__(self, code: CodeType, namespace: dict[str, Any], node: FunctionNode, lines: list[str]):
        self.code, self.namespace, self.node, self.lines = code, namespace, node, lines
        self.body: list[ast.stmt] = (
            [ast.copy_location(ast.Return(node.body), node.body)]
            if isinstance(node, ast.Lambda)
            else node.body
        )
        self.statements = list(self._list_statements(self.body))

    @cached_property
    def class_name(self) -> str:
        """The name of the enclosing class, which private attribute names are mangled with."""
        scopes = self.code.co_qualname.split(".")
        classes = [name for name, after in itertools.pairwise(scopes) if "<locals>" not in (name, after)]
        return classes[-1] if classes else "_"

    def _list_statements(self, block: list[ast.stmt]) -> Iterator[SourceStatement]:
        for node in block:
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                continue
            if text := self._get_text(node):
                yield SourceStatement(self, node, text, block)
            for name in BLOCK_FIELDS:
                yield from self._list_statements(getattr(node, name, []))

    def _get_text(self, node: ast.stmt) -> str | None:
        match node:
            case ast.For(target=target, iter=iterable):
                names = ast.unparse(target)[1:-1] if isinstance(target, ast.Tuple) else ast.unparse(target)
                return f"for {names} in {ast.unparse(iterable)}:"
            case ast.If(test=test) | ast.While(test=test):
                return f"{type(node).__name__.lower()} {ast.unparse(test)}:"
            case ast.Expr(value=ast.Constant()) | ast.Return(value=None) | ast.AnnAssign(value=None):
                return None
        if not isinstance(node, _SIMPLE_STATEMENTS):
            return None
        lines = [line.encode() for line in self.lines[node.lineno - 1 : node.end_lineno]]
        lines[-1] = lines[-1][: node.end_col_offset]
        text = b"".join(lines)[node.col_offset :].decode()
        if isinstance(self.node, ast.Lambda):
            return f"return ({text})" if "\n" in text else f"return {text}"
        return text


@lru_cache(maxsize=16)
def _list_function_nodes(source: str) -> list[FunctionNode]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, (ast.FunctionDef, ast.Lambda))]


def load_function(code: CodeType, namespace: dict[str, Any]) -> SourceFunction | None:
    """The source of `code`, whose globals are `namespace`; None if Python has kept none."""
    function = FunctionType(code, namespace, closure=tuple(CellType() for _ in code.co_freevars))
    try:
        lines, _ = inspect.findsource(function)
        nodes = [node for node in _list_function_nodes("".join(lines)) if _is_source_of(node, code)]
    except OSError, SyntaxError, ValueError:
        return None
    return SourceFunction(code, namespace, nodes[-1], lines) if nodes else None


def _is_source_of(node: FunctionNode, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        return (node.name, first_line) == (code.co_name, code.co_firstlineno)
    if ("<lambda>", node.lineno) != (code.co_name, code.co_firstlineno):
        return False
    # Several lambdas can start on one line; one instruction of the right one spans its whole body.
    body = node.body
    return (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in code.co_positions()
