"""A function of θ and one data row: when it is traced, traced again, or left to the eager engine."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from autodiff._internal.errors import TraceError
from autodiff.compiler.eager import Array, TableBuilder
lazy from autodiff.compiler.ir import ScalarGraph
lazy from autodiff.compiler.program import Program
lazy from autodiff.compiler.tracing import trace_function
lazy from autodiff.compiler.verification.comparison import (
    MutationError,
    Trial,
    VerifiedTrace,
    compile_verified,
)
lazy from autodiff.compiler.verification.monitoring import Execution

type Sum = tuple[float, float, Array]  # the sum or mean over the rows, the penalty, and the gradient of both

_RECOVERY_ROW_COUNT = 32  # after a non-finite result, the eager engine redoes groups of this many rows


class RowFunction(ABC):
    """Its program is kept as long as what the trace could read of `user_code` is unchanged."""

    is_table = False  # the function returns a list of nodes
    is_strict = False  # a TraceError is raised, and does not select the eager engine
    is_quiet = False
    retraces = True  # at each call, if the function reads something that cannot be guarded
    private_copy: Any = None
    penalty: Callable[..., Any] | None = None

    def __init__(self, function: Callable[..., Any], user_code: Sequence[Any], gradient: bool) -> None:
        self.function, self.user_code, self.has_gradient = function, user_code, gradient
        self.is_compiled = True  # False once it uses the eager engine
        self._notice = ""
        # One attribute, so that no thread sees a program with another's guard. Built-in code has no guard.
        self.guarded_program: tuple[Program | None, Callable[[], bool] | None] = None, None

    @abstractmethod
    def run_eager(self, theta: Array, data: Sequence[Array], gradient: bool = True) -> Any:
        """The result on the eager engine."""

    @abstractmethod
    def run_compiled(self, program: Program, theta: Array, data: Sequence[Array]) -> Any:
        """The result from the kernel, or None if the kernel met a number that is not finite."""

    def run_with_recovery(
        self, program: Program, theta: Array, data: Sequence[Array]
    ) -> list[tuple[int, Any]]:
        """(row count, result) for groups of rows. Only those on which the kernel fails are run eagerly."""
        return [
            (len(rows[0]), self.run_compiled(program, theta, rows) or self.run_eager(theta, rows))
            for rows in split_rows(data, _RECOVERY_ROW_COUNT)
        ]

    def get_program(self, theta: Array, data: Sequence[Array], trial: Trial | None = None) -> Program | None:
        """A valid program, verified on these arguments if it is new. None if this call must run eagerly."""
        program, is_current = self.guarded_program
        if not self.is_compiled or (program is not None and (is_current is None or is_current())):
            return program
        self.guarded_program = None, None
        try:
            _ = Program  # imported first, so that its ImportError cannot be confused with the function's
        except ImportError as error:
            self._select_eager_engine(f"Numba is not available ({error})")
            return None
        widths = [part.shape[1] for part in data]
        if not self.user_code:
            self.guarded_program = (program := self.plan_program(self.trace_graphs(len(theta), widths))), None
            return program
        try:
            trace = compile_verified(self, theta, data, trial)
        except TraceError as error:
            if self.is_strict and not isinstance(error, MutationError):
                raise
            self._select_eager_engine(str(error))
            return None
        except ValueError, ArithmeticError, IndexError:
            return None  # a sampled row has no result at this θ, so the eager engine will raise
        if trace.state.unknown_names and self.retraces:
            self.guarded_program = trace.program, self._add_retracing(trace, len(theta), widths)
        else:
            self.guarded_program = trace.program, trace.state.is_current
        return trace.program

    def trace_graphs(self, parameter_count: int, widths: list[int]) -> list[ScalarGraph]:
        """The graph of the function, and that of the penalty if there is one."""
        graph = trace_function(self.function, parameter_count, widths, self.is_table)
        return [graph, trace_function(self.penalty, parameter_count, [])] if self.penalty else [graph]

    def plan_program(self, graphs: list[ScalarGraph]) -> Program:
        """The program for the result of `trace_graphs`, not yet verified."""
        return Program(graphs[0], graphs[1] if self.penalty else None, self.has_gradient, self.is_table)

    def _add_retracing(
        self, trace: VerifiedTrace, parameter_count: int, widths: list[int]
    ) -> Callable[[], bool]:
        """A guard that also traces the function again, and compares the graphs."""
        is_current, name = trace.state.is_current, trace.state.unknown_names[0]

        def has_same_graphs() -> bool:
            self._print_notice(
                f"tracing the function again at every call, which is slow, because it reads {name}, whose "
                "changes cannot be detected: read it into a number, a list or an array outside the function"
            )
            execution = Execution()
            try:
                with execution:
                    graphs = self.trace_graphs(parameter_count, widths)
            except Exception:  # the verification reports it
                return False
            finally:
                execution.restore_generators()
            is_random = execution.generator_states != trace.execution.generator_states
            return not is_random and [graph.make_key() for graph in graphs] == trace.graph_keys

        return lambda: is_current() and has_same_graphs()

    def _select_eager_engine(self, reason: str) -> None:
        self.is_compiled = False
        self._print_notice(f"using the eager engine, which is far slower, because {' '.join(reason.split())}")

    def _print_notice(self, text: str) -> None:
        if not self.is_quiet and text != self._notice:
            self._notice = text
            print(f"glassgrad: {text}", file=sys.stderr)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"guarded_program": (None, None)}  # a guard refers to objects of this process


class RowSum(RowFunction):
    """The sum or the mean of `function(theta, *row)` over the rows, plus `penalty(theta)`."""

    is_mean = False

    def run_eager(self, theta: Array, data: Sequence[Array], gradient: bool = True) -> Sum:
        """The sum over these rows, from the eager engine."""

        def sum_rows(f: Callable[..., Any], data: Sequence[Array]) -> tuple[float, Array]:
            builder = TableBuilder(lambda *args: [f(*args)], theta, gradient and self.has_gradient)
            table, weight = builder.add_rows(data), 1 / len(data[0]) if self.is_mean and data else 1.0
            return sum(weight * value for value in table.values[:, 0].tolist()), weight * table.gradient

        total, total_gradient = sum_rows(self.function, data)
        penalty, penalty_gradient = sum_rows(self.penalty, []) if self.penalty else (0.0, 0.0)
        return validate_finite(total), penalty, validate_finite(total_gradient + penalty_gradient)

    def run_compiled(self, program: Program, theta: Array, data: Sequence[Array]) -> Sum | None:
        """The same from the kernel, or None if it met a number that is not finite."""
        result = program.run_tiles(theta, program.pack_tiles(data, self.is_mean))
        if result is None:
            return None
        return result.item(-2), result.item(-1), result[: -2 if self.has_gradient else 0]

    def recover_sum(self, program: Program | None, theta: Array, data: Sequence[Array]) -> Sum:
        """The eager engine's result or error, when there is no program or the kernel has failed."""
        if program is None or not data:
            return self.run_eager(theta, data)
        row_counts, results = zip(*self.run_with_recovery(program, theta, data))
        weights = np.divide(row_counts, sum(row_counts)) if self.is_mean else np.ones(len(results))
        totals, penalties, gradients = zip(*results)
        with np.errstate(over="ignore", invalid="ignore"):
            total, gradient = float(weights @ totals), weights @ np.array(gradients)
        return validate_finite(total), penalties[0], validate_finite(gradient)


def split_rows(data: Sequence[Array], row_count: int) -> Iterator[list[Array]]:
    """The data in consecutive groups of `row_count` rows."""
    for start in range(0, len(data[0]), row_count):
        yield [part[start : start + row_count] for part in data]


def validate_finite[T: (float, Array)](total: T) -> T:
    if not np.isfinite(total).all():
        raise ArithmeticError("the sum over the rows is too large for a float")
    return total
