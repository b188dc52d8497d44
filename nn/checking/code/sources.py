"""Reading a script or a notebook as a list of top-level statements. Nothing here runs them."""

import ast
import codecs
import copy
import json
import linecache
import re
import textwrap
import warnings
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path
from typing import Any, NamedTuple

lazy from IPython.core.inputtransformer2 import TransformerManager

_CELL_MAGIC = re.compile(r"((?:[ \t]*(?:#.*)?\n)*)[ \t]*%%(\w+).*")
_BINDING_MAGICS = {"time", "capture", "prun"}  # they run their cell in the notebook's namespace
_CONTINUED_COMMAND = re.compile(r"^[ \t]*[!%](?:.*\\\n)+.*", re.MULTILINE)
_DEFINITION = re.compile(r"^(?:def|class) +(\w+)", re.MULTILINE)
_MAIN_TESTS = ("__name__ == '__main__'", "'__main__' == __name__")
_MUTATING_METHODS = {"add", "append", "extend", "insert", "update", "use"}
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Statement(NamedTuple):
    """A top-level statement. A notebook cell that does not parse is one statement, with no `node`."""

    filename: str
    node: ast.stmt | None
    bound_names: frozenset[str]
    mutated_name: str | None = None  # x, for `x.a = 1`, `x[0] = 1` or `x.append(1)`
    syntax_error: str = ""


def read_text(path: Path) -> str:
    """The text of a source file, in whichever encoding an editor saved it, with \\n ending each line."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise type(error)(f"cannot read {path}: {error.strerror}") from None
    try:
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16") if is_utf16 else decode_source(data)
    except SyntaxError, UnicodeError:
        text = data.decode("cp1252", errors="replace")
    return re.sub(r"\r\n?", "\n", text)


def read_statements(path: Path) -> list[Statement]:
    """The statements of a .py or .ipynb file. A loop binds no names, so nothing ever depends on it."""
    if path.suffix.lower() != ".ipynb":
        try:
            return _parse_statements(read_text(path), str(path), path.parent)
        except SyntaxError as error:
            raise ValueError(_describe_syntax_error(error, str(path))) from None
    statements = []
    for cell_number, source in _read_code_cells(path):
        filename = f"{path}, cell {cell_number}"
        if magic := _CELL_MAGIC.match(source):
            source = magic[1] + source[magic.end() :] if magic[2] in _BINDING_MAGICS else ""
        try:
            statements += _parse_statements(textwrap.dedent(source), filename, path.parent)
        except SyntaxError as error:
            names = frozenset(_DEFINITION.findall(source))
            statements.append(Statement(filename, None, names, None, _describe_syntax_error(error, filename)))
    return statements


def _describe_syntax_error(error: SyntaxError, filename: str) -> str:
    return f"{Path(filename).name}, line {error.lineno or 1}: {type(error).__name__}: {error.msg}"


def _read_code_cells(path: Path) -> list[tuple[int, str]]:
    """Each code cell with its 1-based position among all cells."""
    try:
        notebook = json.loads(read_text(path))
        cells = notebook["cells"] if "cells" in notebook else notebook["worksheets"][0]["cells"]  # format 3
        return [
            (number, re.sub(r"\r\n?", "\n", "".join(cell.get("source") or cell.get("input") or "")))
            for number, cell in enumerate(cells, 1)
            if cell["cell_type"] == "code"
        ]
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(
            f"{path.name} is not a Jupyter notebook ({type(error).__name__}: {error}); "
            "expected JSON with a list of cells, so save it again as .ipynb"
        ) from None


def _translate_magics(source: str) -> str:
    """`source` with IPython's syntax turned into Python. Every statement keeps its line number."""
    source = re.sub(r"(?m)^([\w \t,]*=)?([ \t]*)%time +", r"\1\2", source)
    source = _CONTINUED_COMMAND.sub(lambda x: x[0].replace("\\\n", " ") + "\n" * x[0].count("\n"), source)
    manager: Any = TransformerManager()  # type: ignore[no-untyped-call]
    return "".join(manager.do_token_transforms([f"{line}\n" for line in source.split("\n")]))


def _parse_statements(source: str, filename: str, directory: Path) -> list[Statement]:
    with warnings.catch_warnings(action="ignore"):
        try:
            tree = ast.parse(source)
        except SyntaxError:  # also for a script, since Colab exports shell commands as they are
            tree = ast.parse(source := _translate_magics(source))
    # Tracebacks and the repair search read the source from here.
    linecache.cache[filename] = (len(source), None, [f"{line}\n" for line in source.split("\n")], filename)
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            node.is_lazy = False  # every statement here is lazy already
    return [
        Statement(filename, node, frozenset())
        if any(isinstance(child, (ast.For, ast.While)) for child in _walk_scope(node))
        else Statement(filename, node, frozenset(_find_bound_names(node)), _find_mutated_name(node))
        for node in _split_statements(tree.body, directory)
    ]


def _split_statements(body: list[ast.stmt], directory: Path) -> Iterator[ast.stmt]:
    """Yield each imported name and each statement of the `__main__` block separately."""
    for node in body:
        match node:
            case ast.Import(names) | ast.ImportFrom(names=names):
                yield from (copy.replace(node, names=[alias]) for alias in names)
            case ast.If(test) if ast.unparse(test).startswith(_MAIN_TESTS):
                yield from _split_statements(node.orelse + node.body, directory)
            case ast.Expr(
                ast.Call(ast.Attribute(attr="run_line_magic"), [ast.Constant("run"), ast.Constant(str(line))])
            ):
                # %run binds what a star import does. The module's name is the file's absolute path.
                tokens = map("".join, re.findall(r"""'(.*?)'|"(.*?)"|(\S+)""", line))
                paths = (directory.absolute() / (x + suffix) for x in tokens for suffix in ("", ".py"))
                if path := next(filter(Path.is_file, paths), None):
                    yield ast.copy_location(ast.ImportFrom(str(path), [ast.alias("*")], 0), node)
            case _:
                yield node


def _walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """`ast.walk` that does not enter functions, classes or comprehensions."""
    yield node
    if not isinstance(node, (*DEFINITIONS, *_SCOPES)):
        for child in ast.iter_child_nodes(node):
            yield from _walk_scope(child)


def _find_bound_names(statement: ast.stmt) -> Iterator[str]:
    for node in _walk_scope(statement):
        if isinstance(node, DEFINITIONS):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _find_mutated_name(statement: ast.stmt) -> str | None:
    target: ast.expr
    match statement:
        case ast.Assign(targets=[ast.Attribute() | ast.Subscript() as target]):
            pass
        case ast.Expr(ast.Call(ast.Attribute(target, method))) if method in _MUTATING_METHODS:
            pass
        case ast.Expr(ast.Call(ast.Name("setattr"), [target, *_])):
            pass
        case ast.Import([ast.alias(name, None)]) if "." in name:
            return name.partition(".")[0]
        case _:
            return None
    while isinstance(target, (ast.Attribute, ast.Subscript)):
        target = target.value
    return target.id if isinstance(target, ast.Name) else None
