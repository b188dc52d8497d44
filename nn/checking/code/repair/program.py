"""The user's functions that ran, recompiled in memory. No file is written."""

import ast
import contextlib
import copy
import gc
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any

from nn.checking.code.oracle.snapshot import is_user_file
from nn.checking.code.repair.statements import (
    BLOCK_FIELDS,
    SourceFunction,
    SourceStatement,
    load_function,
)

type Replacements = Mapping[SourceStatement, list[ast.stmt]]

_HOOKS_PLACEHOLDER = "<glassgrad hooks>"
_POSITION: dict[str, Any] = {"lineno": 1, "col_offset": 0}


@contextlib.contextmanager
def monitor_events(events: Sequence[int], callback: Callable[..., object]) -> Iterator[int]:
    """Call `callback` at these `sys.monitoring` events, under the unused tool id that is yielded."""
    tool_id = next(index for index in (4, 3, 5, 2) if sys.monitoring.get_tool(index) is None)
    sys.monitoring.use_tool_id(tool_id, "glassgrad")
    try:
        for event in events:
            sys.monitoring.register_callback(tool_id, event, callback)
        sys.monitoring.set_events(tool_id, sum(events))
        yield tool_id
    finally:
        sys.monitoring.set_events(tool_id, 0)
        sys.monitoring.free_tool_id(tool_id)


def make_hook_call(name: str, *arguments: ast.expr | int | str) -> ast.Call:
    """The tree of a call of `UserProgram.hooks.<name>`, which needs no name in the user's namespace."""
    hook = ast.Attribute(ast.Constant(_HOOKS_PLACEHOLDER, **_POSITION), name, **_POSITION)
    nodes = [x if isinstance(x, ast.expr) else ast.Constant(x, **_POSITION) for x in arguments]
    return ast.Call(hook, nodes, **_POSITION)


class Hooks:
    """The functions that recompiled code calls, as attributes. Unlike a namespace, it is hashable."""


class UserProgram:
    """The user's functions that `run` calls.

    `transformers` are applied to every statement that is compiled.
    """

    def __init__(self, run: Callable[[], object]) -> None:
        self.hooks: Any = Hooks()
        self.transformers: list[ast.NodeTransformer] = []
        codes: dict[int, tuple[CodeType, dict[str, Any]]] = {}
        thread_id = threading.get_ident()

        def record_start(code: CodeType, offset: int) -> None:
            if id(code) not in codes and threading.get_ident() == thread_id:
                codes[id(code)] = code, sys._getframe(1).f_globals

        with monitor_events([sys.monitoring.events.PY_START], record_start):
            run()
        user_codes = [
            (code, namespace)
            for code, namespace in codes.values()
            if is_user_file(code.co_filename) and not _is_generated(code, namespace)
        ]
        loaded = [load_function(code, namespace) for code, namespace in user_codes]
        self.functions = [function for function in loaded if function]
        self.has_all_sources = all(loaded)
        self.statements = [statement for function in self.functions for statement in function.statements]
        self._statement_by_node = {statement.node: statement for statement in self.statements}
        self._function_by_code = {id(function.code): function for function in self.functions}
        self._default_nodes: dict[SourceStatement, ast.stmt] = {}
        self._default_codes = {function: function.code for function in self.functions}

    @cached_property
    def _function_objects(self) -> list[tuple[FunctionType, SourceFunction]]:
        """Every live function object that runs one of `functions`, wherever it is stored."""
        return [
            (referrer, self._function_by_code[id(referrer.__code__)])
            for referrer in gc.get_referrers(*(function.code for function in self.functions))
            if isinstance(referrer, FunctionType) and id(referrer.__code__) in self._function_by_code
        ]

    def set_transformers(self, transformers: list[ast.NodeTransformer]) -> None:
        """Recompile every function with `transformers`. The result runs inside `install_codes`."""
        self.transformers = transformers
        self._default_nodes.clear()
        self._default_codes = {
            function: self.compile_function(function, {}) if transformers else function.code
            for function in self.functions
        }

    def parse_statement(self, statement: SourceStatement, text: str) -> ast.stmt:
        """The transformed tree of `text`, an edit of `statement`."""
        node = statement.parse_text(text)
        if "lambda" in text:  # a nested function is identified by its line number
            ast.increment_lineno(node, statement.node.lineno - 1)
        for transformer in self.transformers:
            node = transformer.visit(node)
        return node

    def compile_function(
        self, function: SourceFunction, replacements: Replacements, insertions: Replacements = frozendict()
    ) -> CodeType:
        """The code of `function` with `replacements`, and with `insertions` after their statements.

        The last replacement node of a header gets the header's block.
        """
        code, arguments = function.code, function.node.args
        body = self._build_block(function.body, replacements, insertions)
        if code.co_freevars:  # the new code must take exactly the old closure
            body.insert(0, ast.Nonlocal(list(code.co_freevars), **_POSITION))
        definition = ast.FunctionDef("function", arguments, body, **_POSITION)
        free_variables = ast.arguments(args=[ast.arg(name, **_POSITION) for name in code.co_freevars])
        scope = ast.FunctionDef("scope", free_variables, [definition], **_POSITION)
        module = ast.Module([ast.ClassDef(function.class_name, body=[scope], **_POSITION)])
        compiled = compile(module, code.co_filename, "exec", dont_inherit=True)
        for name in function.class_name, "scope", "function":
            compiled = next(x for x in compiled.co_consts if isinstance(x, CodeType) and x.co_name == name)
        return self._bind_hooks(compiled).replace(co_name=code.co_name, co_qualname=code.co_qualname)

    def _bind_hooks(self, code: CodeType) -> CodeType:
        """`code` with `hooks` as the constant that `make_hook_call` refers to."""

        def bind_constant(constant: object) -> object:
            if isinstance(constant, CodeType):
                return self._bind_hooks(constant)
            return self.hooks if isinstance(constant, str) and constant == _HOOKS_PLACEHOLDER else constant

        return code.replace(co_consts=tuple(map(bind_constant, code.co_consts)))

    @contextlib.contextmanager
    def install_codes(self, codes: Mapping[SourceFunction, CodeType]) -> Iterator[None]:
        """Make the user's function objects run `codes`, and the transformed code of the other functions."""
        codes = self._default_codes | dict(codes)
        previous_codes = [function_object.__code__ for function_object, _ in self._function_objects]
        try:
            for function_object, function in self._function_objects:
                function_object.__code__ = self._link_nested_functions(function, codes)
            yield
        finally:
            for (function_object, _), code in zip(self._function_objects, previous_codes):
                function_object.__code__ = code

    def _link_nested_functions(
        self, function: SourceFunction, codes: Mapping[SourceFunction, CodeType]
    ) -> CodeType:
        """A nested function is created on each call, from a constant of the enclosing function's code."""
        children = {
            (child.code.co_name, child.code.co_firstlineno, child.code.co_freevars): child
            for constant in function.code.co_consts
            if (child := self._function_by_code.get(id(constant)))
        }
        if not children:
            return codes[function]
        constants = list(codes[function].co_consts)
        keys = [isinstance(x, CodeType) and (x.co_name, x.co_firstlineno, x.co_freevars) for x in constants]
        for index, key in enumerate(keys):
            if key and key in children and keys.count(key) == 1:
                constants[index] = self._link_nested_functions(children[key], codes)
        return codes[function].replace(co_consts=tuple(constants))

    def get_default_node(self, statement: SourceStatement) -> ast.stmt:
        """The transformed tree of the unedited `statement`. It is shared, so it must not be modified."""
        if statement not in self._default_nodes:
            self._default_nodes[statement] = self.parse_statement(statement, statement.text)
        return self._default_nodes[statement]

    def _build_block(
        self, block: list[ast.stmt], replacements: Replacements, insertions: Replacements
    ) -> list[ast.stmt]:
        nodes: list[ast.stmt] = []
        for original in block:
            statement = self._statement_by_node.get(original)
            if statement is None:
                nodes.append(original)
            else:
                nodes += replacements.get(statement) or [self.get_default_node(statement)]
            is_definition = isinstance(original, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef))
            if hasattr(original, "body") and not is_definition:
                nodes[-1] = copy.copy(nodes[-1])
                for name in set(BLOCK_FIELDS) & set(original._fields):
                    setattr(
                        nodes[-1], name, self._build_block(getattr(original, name), replacements, insertions)
                    )
            nodes += insertions.get(statement, []) if statement else []
        return nodes


def _is_generated(code: CodeType, namespace: dict[str, Any]) -> bool:
    """Whether `code` has no function of its own in any source, as the constructor of a dataclass has not."""
    is_constructor = code.co_name.startswith("__") or namespace.get("__name__", "").startswith("namedtuple_")
    return code.co_name in ("<genexpr>", "<module>") or (is_constructor and code.co_filename == "<string>")
