"""Running the user's code with a callback before each statement and on each value that it computes."""

import ast
import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from nn.checking.code.repair.program import UserProgram, make_hook_call
from nn.checking.code.repair.statements import SourceStatement, get_value

# The callbacks get the index of the execution of their statement, which counts from 0 in each run.
type ScopeCallback = Callable[[SourceStatement, int, dict[str, Any]], None]
type ValueCallback = Callable[[SourceStatement, int, Any], Any]


class _ValueWrapper(ast.NodeTransformer):
    """Passes the expression `value` of the statement at `index` through a hook."""

    def __init__(self, value: ast.expr, index: int) -> None:
        self._value, self._index = value, index

    def visit(self, node: ast.AST) -> ast.AST:
        if node is self._value:
            return make_hook_call("leave_statement", self._index, self._value)
        return self.generic_visit(node)


class StatementTracer:
    """The instrumented code of `program`. `execution_counts` holds the counts of the latest run."""

    def __init__(self, program: UserProgram) -> None:
        self.program = program
        self.execution_counts: Counter[SourceStatement] = Counter()
        self._on_scope: ScopeCallback | None = None
        self._on_value: ValueCallback | None = None
        self._is_in_callback = False
        program.hooks.enter_statement = self._enter_statement
        program.hooks.leave_statement = self._leave_statement
        replacements = {x: self._instrument_statement(x, index) for index, x in enumerate(program.statements)}
        self._codes = {x: program.compile_function(x, replacements) for x in program.functions}

    @contextlib.contextmanager
    def trace_calls(
        self, on_scope: ScopeCallback | None = None, on_value: ValueCallback | None = None
    ) -> Iterator[None]:
        """`on_scope` gets the local variables before a statement; `on_value` returns the value to use."""
        self.execution_counts = Counter()
        self._on_scope, self._on_value, self._is_in_callback = on_scope, on_value, False
        with self.program.install_codes(self._codes):
            yield

    def _instrument_statement(self, statement: SourceStatement, index: int) -> list[ast.stmt]:
        node = self.program.parse_statement(statement, statement.text)
        _ValueWrapper(get_value(node), index).visit(node)
        return [ast.Expr(make_hook_call("enter_statement", index), lineno=1, col_offset=0), node]

    def _enter_statement(self, index: int) -> None:
        if self._is_in_callback:
            return
        statement = self.program.statements[index]
        self.execution_counts[statement] += 1
        if self._on_scope:
            self._is_in_callback = True  # the callback may evaluate calls of instrumented functions
            try:
                self._on_scope(
                    statement, self.execution_counts[statement] - 1, dict(sys._getframe(1).f_locals)
                )
            finally:
                self._is_in_callback = False

    def _leave_statement(self, index: int, value: Any) -> Any:
        if self._is_in_callback or not self._on_value:
            return value
        statement = self.program.statements[index]
        return self._on_value(statement, self.execution_counts[statement] - 1, value)
