"""The numbers of a pass as a table: a row for each example, and a column for each reported node."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

import autodiff
from autodiff import Value
from nn._internal.model_losses import find_saturated_outputs
from nn._internal.problem import Evaluation, Problem
from nn._internal.validation import Array

type GroupKey = str | tuple[str, int]  # a recorded name, or ("z", l) or ("a", l)
type ColumnLayout = dict[GroupKey, list[slice]]  # the columns of each call; the last column is the loss


class PassNumbers(NamedTuple):
    """What backpropagation finds. Everything but Delta has a row for each example."""

    losses: Any
    z: Mapping[int, Any]
    a: Mapping[int, Any]
    delta: Mapping[int, Any]
    Delta: Any  # ∂(the sum of the losses)/∂θ
    recorded_groups: Mapping[str, tuple[Array, Array]] = frozendict()  # the values and grads of `nn.record`


class ExampleTable(NamedTuple):
    """Consecutive examples whose nodes have the same layout."""

    layout: ColumnLayout
    values: Array
    grads: Array
    gradient: Array  # ∂(the sum of their losses)/∂θ


class ExampleGraph(NamedTuple):
    """One example's graph on the eager engine, after the backward pass from its loss."""

    parameters: list[Value]
    inputs: list[Any]
    evaluation: Evaluation
    table: ExampleTable


class _LayoutChangeError(Exception):
    """The model records a different number of nodes for some example."""


def _flatten_evaluation(evaluation: Evaluation) -> tuple[ColumnLayout, list[Any]]:
    groups: dict[GroupKey, list[list[Any]]] = dict(evaluation.recorded_nodes.items())
    for l, (z, a) in enumerate(evaluation.layers, 2):
        groups |= {("z", l): [z], ("a", l): [a]}
    layout: ColumnLayout = {key: [] for key in groups}
    nodes: list[Any] = []
    for key, calls in groups.items():
        for call in calls:
            layout[key].append(slice(len(nodes), len(nodes) + len(call)))
            nodes.extend(call)
    return layout, [*nodes, evaluation.loss]


def _convert_to_value(node: Any) -> Value:
    return node if isinstance(node, Value) else Value(node)


def build_graph(problem: Problem, theta: Array, row: int) -> ExampleGraph:
    """Run one example forward and backward, and keep its nodes."""
    parameters = list(map(Value, theta.tolist()))
    inputs = problem.evaluator.convert_inputs(problem.X[row].tolist())
    layers, recorded_nodes, outputs, loss = problem.evaluate_example(parameters, inputs, problem.Y[row])
    layers = [(list(map(_convert_to_value, z)), list(map(_convert_to_value, a))) for z, a in layers]
    evaluation = Evaluation(layers, recorded_nodes, outputs, _convert_to_value(loss))
    evaluation.loss.backward()
    layout, nodes = _flatten_evaluation(evaluation)
    values, grads = np.array([[node.data for node in nodes]]), np.array([[node.grad for node in nodes]])
    table = ExampleTable(layout, values, grads, np.array([parameter.grad for parameter in parameters]))
    return ExampleGraph(parameters, inputs, evaluation, table)


class PassTabulator:
    """A problem's tables and λ term at any θ. A large job is compiled, once for all θ."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._layout: ColumnLayout | None = None
        self._tabulator = autodiff.Tabulator(
            self._list_nodes, problem.X, problem.Y, user_code=problem.user_code
        )

    def tabulate_examples(self, theta: Array) -> list[ExampleTable]:
        try:
            table = self._tabulator(theta)
        except _LayoutChangeError:
            return [build_graph(self._problem, theta, row).table for row in range(len(self._problem.X))]
        return [ExampleTable(self._layout or {}, table.values, table.grads, table.gradient)]

    @cached_property
    def penalty_objective(self) -> autodiff.Objective:
        problem = self._problem  # the penalty is the mean over one unused row
        return autodiff.Objective(
            lambda theta, _: problem.compute_penalty(theta),
            len(problem.theta),
            [[0.0]],
            user_code=(),
            quiet=True,
        )

    def _list_nodes(self, theta: Any, x: Any, y: Any) -> list[Any]:
        layout, nodes = _flatten_evaluation(self._problem.evaluate_example(theta, x, y))
        if self._layout not in (None, layout):
            raise _LayoutChangeError
        self._layout = layout
        return nodes


def gather_numbers(problem: Problem, tables: Sequence[ExampleTable]) -> PassNumbers:
    """The columns of the tables, by layer and by recorded name."""
    z, a, delta, recorded_groups = {}, {}, {}, {}
    for key in dict.fromkeys(key for table in tables for key in table.layout):
        values, grads = _gather_group(tables, key)
        if isinstance(key, str):
            recorded_groups[key] = values, grads
        elif key[0] == "z":
            z[key[1]], delta[key[1]] = values[:, 0], grads[:, 0]
        else:
            a[key[1]] = values[:, 0]
    for name, call_index, position, j in problem.recorded_outputs if problem.loss == "cross_entropy" else ():
        if name in recorded_groups:  # another example may record fewer nodes, so these are slices
            index = np.s_[:, call_index : call_index + 1, position : position + 1]
            values, grads = (array[index] for array in recorded_groups[name])
            grads[find_saturated_outputs(problem.output, values, problem.Y[:, j : j + 1, np.newaxis])] = (
                np.nan
            )
    losses = np.concatenate([table.values[:, -1] for table in tables])
    return PassNumbers(
        losses, z, a, delta, np.sum([table.gradient for table in tables], axis=0), recorded_groups
    )


def _gather_group(tables: Sequence[ExampleTable], key: GroupKey) -> tuple[Array, Array]:
    """A group's values and gradients, shaped (examples, calls, width). NaN pads a shorter call or example."""
    table_calls = [table.layout.get(key, []) for table in tables]
    width = max(columns.stop - columns.start for calls in table_calls for columns in calls)
    shape = (sum(len(table.values) for table in tables), max(map(len, table_calls)), width)
    values, grads, start = np.full(shape, np.nan), np.full(shape, np.nan), 0
    for table, calls in zip(tables, table_calls):
        rows = slice(start, start := start + len(table.values))
        for call, columns in enumerate(calls):
            index = rows, call, slice(columns.stop - columns.start)
            values[index], grads[index] = table.values[:, columns], table.grads[:, columns]
    return values, grads


def validate_reproduction(actual: ExampleTable, tables: Sequence[ExampleTable], row: int) -> None:
    """Raise a ValueError unless a second evaluation of an example gave the numbers of its row in `tables`."""
    expected, row = (tables[0], row) if len(tables) == 1 else (tables[row], 0)
    pairs = (actual.values[0], expected.values[row]), (actual.grads[0], expected.grads[row])
    if actual.layout != expected.layout or not all(_is_close(*pair) for pair in pairs):
        raise ValueError(
            "running this example again gave other numbers than the pass holds (its loss was "
            f"{expected.values[row, -1]:.6g}, and is now {actual.values[0, -1]:.6g}), so the model, loss or "
            "activation is random, or something that it reads has changed: call nn.backprop on that one "
            "example, which keeps its graph"
        )


def _is_close(actual: Array, expected: Array) -> bool:
    scale = abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(actual, expected, rtol=1e-7, atol=1e-9 * scale, equal_nan=True)
