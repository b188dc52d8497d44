"""Which statements can be responsible for the wrong arrays, found by perturbing their values."""

import ast
import contextlib
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from autodiff.trees import map_tree
from nn.checking.code.names import ACTIVATION_NAME, DERIVATIVE_NAME
from nn.checking.code.oracle.parameters import Arrays
from nn.checking.code.oracle.snapshot import view_as_array
from nn.checking.code.oracle.user_model import UserModel
from nn.checking.code.repair.adjoints import MAX_EXECUTIONS, Adjoint, AdjointTable
from nn.checking.code.repair.costs import Cost
from nn.checking.code.repair.scope import StatementScope, is_float_value, is_reference
from nn.checking.code.repair.statements import SourceStatement, get_value
from nn.checking.code.repair.tracing import StatementTracer


def list_changed_names(first: Arrays, second: Arrays) -> set[str]:
    """The names of the arrays that differ between two gradients."""
    names = first.keys() | second.keys()
    return {
        x for x in names if x not in first or x not in second or not np.array_equal(first[x], second[x], True)
    }


class StatementRanking:
    """The statements that `compute_gradient` runs at `point`, and how unlikely each is to be the mistake.

    costs                for each statement that is worth editing, in order of execution
    change_costs         what is added for an edit that changes the expression
    addition_costs       what is added for an edit that adds a factor, a term or a function to it
    value_sizes          the numbers of entries that its values have
    influences           the names of the arrays that its value reaches
    verified_statements  those that compute a true derivative
    first_mismatch       the first statement that is not the gradient it is named for, as `dZ1` is for `Z1`
    gradient             the result, or None if `compute_gradient` raises
    """

    def __init__(
        self, model: UserModel, tracer: StatementTracer, point: Arrays, compute_gradient: Callable[[], Arrays]
    ) -> None:
        self._model, self._tracer, self._point, self._compute_gradient = (
            model,
            tracer,
            point,
            compute_gradient,
        )
        self.scopes: dict[SourceStatement, StatementScope] = {}
        self.value_sizes: defaultdict[SourceStatement, set[int]] = defaultdict(set)
        self.influences: dict[SourceStatement, set[str]] = {}
        self.verified_statements: set[SourceStatement] = set()
        self.first_mismatch: SourceStatement | None = None
        self.gradient: Arrays | None = None
        self._float_statements: set[SourceStatement] = set()
        self._arrays: defaultdict[SourceStatement, list[np.ndarray]] = defaultdict(list)  # the first values
        self._differentiated: dict[SourceStatement, tuple[str, Any]] = {}  # for dAL = …, AL and its value
        self._completion_counts: Counter[SourceStatement] = Counter()
        with tracer.trace_calls(self._record_scope, self._record_value), contextlib.suppress(Exception):
            self.gradient = compute_gradient()
        self._call_stack = set(tracer.execution_counts - self._completion_counts)

        statements = list(dict.fromkeys([*self._completion_counts, *self.scopes]))
        self.costs = {x: Cost.LAST_STATEMENT * rank / len(statements) for rank, x in enumerate(statements)}
        self.change_costs = {x: Cost.FORWARDED_VALUE * _is_forwarding(x) for x in statements}
        self.addition_costs = dict(self.change_costs)
        for statement in statements:
            function_name = statement.function.code.co_name
            if ACTIVATION_NAME.search(function_name) and not DERIVATIVE_NAME.search(function_name):
                self.costs[statement] += Cost.ACTIVATION_FUNCTION
            if not self.value_sizes[statement] and statement not in self._call_stack:
                self.addition_costs[statement] += Cost.COMPLETE_VALUE
            self.costs[statement] += Cost.BOOKKEEPING * _is_bookkeeping(statement)
            match statement.node:
                case ast.Assign([ast.Name()], ast.Name()):
                    self.costs[statement] += Cost.PLAIN_COPY
            if isinstance(statement.function.node, ast.Lambda) and not statement.function.code.co_argcount:
                self.costs[statement] += Cost.CALLER
                if not tracer.program.has_all_sources:  # the bug is in the code that it calls
                    del self.costs[statement]
        self._verify_derivative_functions()

    def _record_scope(self, statement: SourceStatement, execution: int, variables: dict[str, Any]) -> None:
        if execution == 0 and (match := re.fullmatch(r"d_?(\w+)", statement.assigned_name)):
            self._differentiated[statement] = match[1], view_as_array(variables.get(match[1]))
        if execution < 2:  # the second pass of a loop also sees what the first one bound
            self.scopes[statement] = StatementScope(statement, variables, self.scopes.get(statement))

    def _record_value(self, statement: SourceStatement, execution: int, value: Any) -> Any:
        self._completion_counts[statement] += 1
        for item in value[:10] if isinstance(value, (tuple, list)) else [value]:
            if is_float_value(item) or (type(value) is int):
                self.value_sizes[statement].add(math.prod(np.shape(item)))
        if is_float_value(value):
            self._float_statements.add(statement)
            if isinstance(value, np.ndarray) and execution < MAX_EXECUTIONS:
                self._arrays[statement].append(np.array(value))
        return value

    def rank_by_exception(self) -> None:
        """Prefer the statement that raised and its callers, and then the sources of what they read."""
        with contextlib.suppress(Exception):  # the loss may raise too
            self._drop_forward_statements()
        read_names = set[str]().union(*map(_list_references, self._call_stack))
        for statement in reversed(self.costs):
            target = statement.text if statement.is_header else statement.text.partition("=")[0]
            references = _list_references(statement)
            is_source = any(text in target for text in references & read_names)
            if is_source or isinstance(statement.node, ast.Return) or statement in self._call_stack:
                read_names |= references
                self.costs[statement] += Cost.FEEDS_EXCEPTION * (statement not in self._call_stack)
            else:
                self.costs[statement] += Cost.UNRELATED_TO_EXCEPTION

    def rank_by_influence(self, wrong_names: set[str], cause_kinds: Collection[str]) -> None:
        """Drop the statements that the loss depends on, and prefer those that reach only the wrong arrays."""
        assert self.gradient is not None
        forward_statements = self._drop_forward_statements()
        for statement in filter(self.value_sizes.get, self.costs):
            gradient = self._run_perturbed(statement, self._compute_gradient)
            names = list_changed_names(gradient, self.gradient) if gradient else set()
            if not names:
                if gradient and statement in self._float_statements:  # only its target can be the mistake
                    self.change_costs[statement] = self.addition_costs[statement] = math.inf
                continue
            self.influences[statement] = names
            if wrong_names.isdisjoint(names):
                self.costs[statement] += Cost.MISSES_ALL_WRONG_ARRAYS
            elif wrong_names - names:
                self.costs[statement] += Cost.MISSES_WRONG_ARRAY
            if names - wrong_names:
                self.costs[statement] += Cost.REACHES_RIGHT_ARRAY
                self.addition_costs[statement] += Cost.COMPLETE_VALUE
        adjoints = AdjointTable(self._model, self._tracer, self._point, forward_statements)
        self._rank_by_adjoints(adjoints, wrong_names, cause_kinds)

    def find_only_source(self, wrong_names: set[str]) -> SourceStatement | None:
        """The statement that reaches exactly the wrong arrays and may be wrong, if it is unique."""
        statements = [
            statement
            for statement, names in self.influences.items()
            if names == wrong_names and not self.change_costs[statement] and not _is_bookkeeping(statement)
        ]
        return statements[0] if len(statements) == 1 else None

    def _drop_forward_statements(self) -> set[SourceStatement]:
        def compute_loss() -> float:
            return self._model.compute_loss(self._point)

        with self._tracer.trace_calls():
            loss = compute_loss()
        loss_statements = list(self._tracer.execution_counts)
        candidates = [x for x in loss_statements if x in self._float_statements or x not in self.scopes]
        forward_statements = {x for x in candidates if self._run_perturbed(x, compute_loss) != loss}
        for statement in loss_statements[: max(map(loss_statements.index, forward_statements), default=0)]:
            is_cached = is_reference(get_value(statement.node))
            if statement in self.costs and (is_cached or statement not in self._float_statements):
                self.costs[statement] += Cost.FORWARD_PASS
        self.costs = {x: cost for x, cost in self.costs.items() if x not in forward_statements}
        return forward_statements

    def _run_perturbed[T](self, target: SourceStatement, run: Callable[[], T]) -> T | None:
        def perturb_value(statement: SourceStatement, execution: int, value: Any) -> Any:
            return map_tree(_perturb_floats, value) if statement is target else value

        with self._tracer.trace_calls(on_value=perturb_value), contextlib.suppress(Exception):
            return run()
        return None

    def _rank_by_adjoints(
        self, table: AdjointTable, wrong_names: set[str], cause_kinds: Collection[str]
    ) -> None:
        """A statement that computes a true adjoint is less likely; one that is named for another, more so."""
        computed: set[Adjoint] = set()
        sign = 0.0
        for statement in filter(self.costs.__contains__, self._arrays):
            matches = [table.find_matches(array) for array in self._arrays[statement]]
            factors = {adjoint: factor for match in matches for adjoint, factor in match.items()}
            name_and_value = self._differentiated.get(statement)
            named_adjoints = table.find_variable(*name_and_value) if name_and_value else set()
            is_new = not factors.keys() <= computed
            computed |= factors.keys()
            if named_adjoints and named_adjoints.isdisjoint(factors):
                explains_all = wrong_names <= self.influences.get(statement, set())
                if explains_all and not self.first_mismatch and _is_last_assignment(statement):
                    # With dAL = AL - Y, dropping a later derivative would only mask the bug.
                    self.costs[statement] += Cost.MISNAMED_GRADIENT * is_new
                    self.first_mismatch = None if is_new else statement
            elif matches[0] and is_new and not isinstance(getattr(statement.node, "value", None), ast.Name):
                # With y − a and +=, every right gradient is negated; the arrays that are right show it.
                sign = sign or (next(iter(factors.values())) if wrong_names < self._point.keys() else 1)
                has_wrong_sign = "sign" in cause_kinds and any(sign * x < 0 for x in factors.values())
                is_exact = all(math.isclose(abs(x), 1, rel_tol=1e-3) for x in factors.values())
                if (
                    not has_wrong_sign
                    and (is_exact or "factor" not in cause_kinds)
                    and "transpose" not in cause_kinds
                ):
                    self._mark_verified(statement)

    def _verify_derivative_functions(self) -> None:
        """A function that is the derivative of another of the user's is right, whatever its callers pass."""
        functions = {
            scope.functions[name] for scope in self.scopes.values() for name in scope.list_activations()
        }
        pairs = itertools.permutations(functions, 2)
        codes = {first.__code__ for first, second in pairs if _is_derivative(first, second)}
        for statement in self.costs:
            if statement.function.code in codes:
                self.addition_costs[statement] += Cost.COMPLETE_VALUE
                self._mark_verified(statement)

    def _mark_verified(self, statement: SourceStatement) -> None:
        self.verified_statements.add(statement)
        self.change_costs[statement] += Cost.VERIFIED_VALUE
        self.addition_costs[statement] += Cost.EXTENDS_VERIFIED_VALUE


def _is_derivative(derivative: Callable[..., Any], function: Callable[..., Any]) -> bool:
    with contextlib.suppress(Exception):
        inputs, step = np.array([-1.3, 0.4, 2.1]), 1e-6
        slopes = [(function(x + step) - function(x - step)) / (2 * step) for x in inputs]
        return np.allclose([derivative(x) for x in inputs], slopes) and bool(np.ptp(slopes) > 1e-3)
    return False


def _perturb_floats(value: Any) -> Any:
    if not is_float_value(value):
        return value
    if not isinstance(value, np.ndarray):
        return value * 0.9 + 0.01 * math.pi  # no round number is left unchanged
    # A uniform change could cancel, as a shift of the logits does.
    offsets = 0.01 * np.cos(np.arange(value.size)) ** 2
    return value * 0.9 + offsets.reshape(value.shape).astype(value.dtype)


def _list_references(statement: SourceStatement) -> set[str]:
    nodes = ast.walk(statement.parse_text(statement.text))
    return {ast.unparse(x) for x in nodes if isinstance(x, (ast.Name, ast.Attribute))} - {"self", "np"}


def _is_last_assignment(statement: SourceStatement) -> bool:
    """Whether no later statement of the function changes the variable that `statement` assigns."""
    later = statement.function.statements[statement.function.statements.index(statement) + 1 :]
    targets = [x.text.partition("=")[0] for x in later if isinstance(x.node, (ast.Assign, ast.AugAssign))]
    return not any(statement.assigned_name in target for target in targets)


def _is_forwarding(statement: SourceStatement) -> bool:
    """Whether `statement` appends or returns a variable that was just computed."""
    match statement.node:
        case ast.Expr(ast.Call(ast.Attribute(attr="append"), [ast.Name()])):
            return True
        case ast.Return(ast.Name(name)):
            return any(x.assigned_name == name for x in statement.function.statements[-3:])
    return False


def _is_bookkeeping(statement: SourceStatement) -> bool:
    """Whether `statement` only unpacks, packs or passes on values."""
    has_arithmetic = any(
        isinstance(x, (ast.BinOp, ast.UnaryOp, ast.AugAssign, ast.Call, ast.Compare))
        or isinstance(getattr(x, "slice", None), ast.Name)
        for x in ast.walk(statement.parse_text(statement.text))
    )
    is_copy = isinstance(getattr(statement.node, "value", None), ast.Name)  # it may lack a factor
    return not has_arithmetic and not statement.is_header and not is_copy
