"""Accept a trace only if the function is deterministic, and does on Values what it did on tracers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from autodiff._internal.errors import TraceError
from autodiff.compiler.eager import NODE_COST, ROW_COST, Array
from autodiff.compiler.ir import ScalarGraph
from autodiff.compiler.verification.monitoring import Execution
from autodiff.compiler.verification.state import StateSnapshot
lazy from autodiff.compiler.program import Program
lazy from autodiff.compiler.row_function import RowFunction

_MAX_EAGER_COST = 400_000  # over the sampled rows, in the units of eager.estimate_cost: about 40 ms
_MAX_CLASS_COUNT = 256  # a column with more distinct values is continuous
_PERTURBATIONS = 1e-10, -1e-10, 1e-12, -1e-12
_TYPE_ADVICE = "do not test the type of a number (isinstance, type, hasattr) or catch an error that it causes"


class MutationError(TraceError):
    """The function changes state that it can also read, so each row needs a call of its own."""


class Trial(NamedTuple):
    """A run on the first row that the caller has already made, and its result."""

    execution: Execution
    value: float


class VerifiedTrace(NamedTuple):
    program: Program
    graph_keys: list[object]
    execution: Execution
    state: StateSnapshot  # what the trace could read


def find_nondeterminism(call: Callable[[], Any], user_code: Sequence[Any]) -> str | None:
    """Why `call()`, which runs `user_code` and returns a number or an array, may vary. None if it cannot.

    A draw from a generator counts even if the result is the same, since a dropout mask may rarely change.
    The first call may change state, as a cache does when it fills, but the second may not.
    """
    if not user_code:
        return None
    with ExitStack() as cleanup:
        with _make_execution(cleanup) as first:
            first_result = call()
        state = StateSnapshot(user_code, first)
        with _make_execution(cleanup) as second:
            second_result = call()
    if first.generator_states != second.generator_states:
        return "it draws random numbers"
    if np.array_equal(first_result, second_result, equal_nan=True):
        return state.describe_mutation()
    return state.describe_mutation() or "two calls with the same arguments gave different results"


def compile_verified(
    function: RowFunction, theta: Array, data: Sequence[Array], trial: Trial | None, may_retry: bool = True
) -> VerifiedTrace:
    """Trace and plan the function, and compare the program with the eager engine.

    Raises TraceError if the function cannot be compiled faithfully, and the eager engine's own error if it
    has no result on a sampled row.
    """
    rows = ([part[k : k + 1] for part in data] for k in _select_rows(data))
    with ExitStack() as cleanup:
        if trial:
            cleanup.callback(trial.execution.restore_generators)
            trial_state = StateSnapshot(function.user_code, trial.execution, function.private_copy)
        try:
            with _make_execution(cleanup) as traced:
                graphs = function.trace_graphs(len(theta), [part.shape[1] for part in data])
                graph_keys, eager_cost = (
                    [graph.make_key() for graph in graphs],
                    sum(map(_estimate_cost, graphs)),
                )
                program = function.plan_program(graphs)
        except TraceError:
            raise
        except Exception as error:
            function.run_eager(theta, next(rows))  # an ordinary bug raises here, with Values in its traceback
            raise TraceError(
                f"the function works on Values, but raised {type(error).__name__} when traced ({error}): "
                "write it in autodiff's arithmetic, with autodiff.where to choose and autodiff.take to index"
            ) from error
        state = StateSnapshot(function.user_code, traced, function.private_copy)
        if location := traced.find_type_arithmetic(state.codes):
            raise TraceError(
                f"the function computes with the type of a number (in {location}): {_TYPE_ADVICE}"
            )

        row_count = _MAX_EAGER_COST // eager_cost
        has_gradient = row_count > 0  # a larger graph is compared by its value, which halves the wait
        if trial and not has_gradient and not trial_state.describe_mutation():
            result = function.run_compiled(program, theta, [part[:1] for part in data])
            if (
                trial.execution.generator_states == traced.generator_states
                and not trial.execution.find_divergence(traced, state.codes)
                and result
                and abs(result[0] - trial.value) <= 1e-9 * abs(trial.value)
            ):
                return VerifiedTrace(program, graph_keys, traced, state)

        for row in islice(rows, max(1, row_count)):
            with _make_execution(cleanup) as execution:
                expected = function.run_eager(theta, row, has_gradient)
            if execution.generator_states != traced.generator_states:
                raise TraceError(
                    "a compiled function must be deterministic, but it draws random numbers: "
                    "pass them in with the rows"
                )
            if mutation := state.describe_mutation():
                raise MutationError(mutation)
            actual = function.run_compiled(program, theta, row)
            if location := execution.find_divergence(traced, state.codes):
                mismatch = f"takes another path when traced than on Values (in {location})"
            elif actual and not _is_close(actual, expected, function, theta, row):
                mismatch = "gives another result when traced than on Values, or is not deterministic"
            else:
                continue
            if may_retry:  # the trace may have filled a cache, or another thread have changed the state
                return compile_verified(function, theta, data, None, may_retry=False)
            raise TraceError(f"the function {mismatch}: {_TYPE_ADVICE}")
    return VerifiedTrace(program, graph_keys, traced, state)


def _estimate_cost(graph: ScalarGraph) -> int:
    """`eager.estimate_cost` from a trace, with the Values that must be made for θ."""
    node_count, edge_count = len(graph.nodes) + graph.fused_node_count, sum(map(len, graph.nodes.values()))
    return ROW_COST + NODE_COST * node_count + edge_count + 10 * graph.parameter_count


def _make_execution(cleanup: ExitStack) -> Execution:
    """Its draws are undone only at the end, so that a generator differs between two executions."""
    cleanup.callback((execution := Execution()).restore_generators)
    return execution


def _is_close(actual: Any, expected: Any, function: RowFunction, theta: Array, row: Sequence[Array]) -> bool:
    """Whether the fields that `expected` has differ by no more than rounding explains.

    At a minimum, a tie or a cancellation, rounding is large beside the result. So a difference is also
    accepted if perturbing the last digits of θ moves the eager result about as far.
    """
    expected = [np.ravel(field) for field in expected if np.size(field)]
    differences = [abs(np.ravel(x) - y) for x, y in zip(actual, expected)]
    tolerances = [1e-9 * abs(y) + 1e-12 * abs(y).max() + 1e-14 for y in expected]
    sizes, direction = iter(_PERTURBATIONS), np.random.default_rng(0).uniform(-1, 1, len(theta))
    while any((x > tolerance).any() for x, tolerance in zip(differences, tolerances)):
        if (size := next(sizes, None)) is None:
            return False
        try:
            perturbed = function.run_eager(theta * (1 + size * direction), row)
        except ValueError, ArithmeticError:  # θ is on the boundary of the domain
            continue
        for tolerance, x, y in zip(tolerances, perturbed, expected):
            tolerance += 10 * abs(np.ravel(x) - y).max()
    return True


def _select_rows(data: Sequence[Array]) -> Iterator[int]:
    """Distinct row indices from 0: one for each class of the targets, their extremes, then evenly spaced."""
    yield 0
    selected = {0}
    for indices in _generate_candidates(data[-1]) if data else ():
        yield from (new_indices := sorted(set(indices.tolist()) - selected))
        selected.update(new_indices)


def _generate_candidates(targets: Array) -> Iterator[Any]:
    columns = targets.T[::-1][:128]  # targets are the last columns
    for column in columns:
        if len(np.unique(sample := column[:2048])) <= min(_MAX_CLASS_COUNT, max(len(sample) // 2, 16)):
            yield np.unique(column, return_index=True)[1][:_MAX_CLASS_COUNT]
    yield np.concatenate([columns[:2].argmin(1), columns[:2].argmax(1)])
    yield np.linspace(0, len(targets) - 1, 4, dtype=int)
