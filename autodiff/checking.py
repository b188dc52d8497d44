"""Gradient checking: the graph's gradient beside (f(x + ε) − f(x − ε)) / 2ε, which uses no derivative."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from autodiff._internal import adjoints, errors, recovery
from autodiff.differences import ROUNDING_ERROR, UnivariateFunction
from autodiff.formatting import format_number
from autodiff.graph import topological_order
from autodiff.ops import OPS, ListOp, Op
from autodiff.reports import Report, format_table
from autodiff.transforms import FunctionCall, flatten_argument, normalize_argument
from autodiff.trees import format_path, unflatten_tree, walk_tree
from autodiff.value import Value

_MAX_ROWS = 40  # of a report's table
_MAX_NODES_PER_OP = 50  # in the search for an operation with a wrong derivative
_DETERMINISM_REPEATS = 20


def check_gradient(f: Callable[[Any], Any], x: Any, eps: float | None = None) -> GradientReport:
    """Compare the gradient of f at x, which is anything that `grad` takes, with central differences.

    By default the step suits each entry; `eps` fixes the one behind `.numeric` and `.error`.

    >>> check_gradient(lambda x: x[0] * x[1].exp(), [2.0, 0.5]).ok
    True
    """
    if not callable(f):
        raise TypeError(
            f"check_gradient takes a function and a point, but got {errors.describe_type(f)} first"
        )
    template = normalize_argument(x)
    point = [item.data if isinstance(item, Value) else float(item) for item in flatten_argument(template)]
    if not point or not all(map(math.isfinite, point)):
        raise ValueError(f"x must hold one or more finite numbers, but got {np.array(point)}")

    call = FunctionCall(f, unflatten_tree(template, point))
    root = call.get_root()
    analytic = adjoints.compute_gradient(topological_order(root), call.variables)
    root_noise = estimate_rounding_error(root)

    def restrict_to_entry(k: int) -> UnivariateFunction:
        def build_graph(x_k: float) -> Value:
            return call.rebuild_root([*call.variables[:k], Value(x_k), *call.variables[k + 1 :]])

        def evaluate_function(x_k: float) -> float:
            return root.data if x_k == point[k] else build_graph(x_k).data

        def estimate_noise(x_k: float, y: float) -> float:
            # A pass over the graph costs more than f does, and a nearly equal result has nearly equal noise.
            is_near = abs(y - root.data) <= 0.01 * abs(y)
            return root_noise if is_near else estimate_rounding_error(build_graph(x_k))

        return UnivariateFunction(evaluate_function, point[k], estimate_noise)

    names = [format_path(("x", *path)) for path, _ in walk_tree(unflatten_tree(template, point))]
    report = GradientReport(names, analytic, list(map(restrict_to_entry, range(len(point)))), [root], eps)
    report.analytic, report.numeric = (
        unflatten_tree(template, column.tolist(), float) for column in (report.analytic, report.numeric)
    )
    return report


def estimate_rounding_error(root: Value) -> float:
    """A bound on the rounding error in `root.data`: each node's own error times ∂root/∂node."""
    total = 0.0
    for node, adjoint in recovery.compute_adjoints(topological_order(root)).items():
        if node.parents and math.isfinite(adjoint):
            magnitude = abs(node.data)
            if isinstance(node.operation, ListOp):  # it rounds term by term, and the terms may cancel
                terms = zip(node.parents, node.local_grads)
                magnitude += sum(abs(local_grad * parent.data) for parent, local_grad in terms if local_grad)
            total += abs(adjoint) * (ROUNDING_ERROR * magnitude + math.ulp(0.0))  # underflow is absolute
    return total


class GradientReport(Report):
    """The result of `check_gradient`.

    ok                  whether every entry agrees, as far as differences can tell
    analytic, numeric   the graph's gradient, and the central differences
    error               ‖numeric − analytic‖ / ‖numeric + analytic‖, or 0 if the two are equal
    names               the name of each entry
    wrong, kinks        the indices that disagree, and those at which the function has no derivative
    """

    def __init__(
        self,
        names: Sequence[str],
        analytic: Sequence[float],
        functions: Sequence[UnivariateFunction],
        roots: Sequence[Value],
        eps: float | None = None,
        textbook: Sequence[float] | None = None,
        may_be_random: bool = True,
    ) -> None:
        """Measure each entry on its function. `roots` are graphs to search for a wrong operation."""
        if eps is not None and not (errors.is_number(eps) and 0 < eps < math.inf):
            raise ValueError(f"eps must be a positive number such as 1e-4, or None, but got {eps!r}")
        if may_be_random:
            functions[0].validate_deterministic(1)
        measurements = [f.measure_derivative(derivative) for f, derivative in zip(functions, analytic)]
        # A random mask can repeat by chance, and then looks like a kink, noise or a wrong derivative.
        if may_be_random and any(entry.uncertainty or not entry.agrees for entry in measurements):
            functions[0].validate_deterministic(_DETERMINISM_REPEATS)
        numeric = [
            f.compute_central_difference(eps) if eps else entry.derivative
            for f, entry in zip(functions, measurements)
        ]
        self.names, self._measurements = list(names), measurements
        self.analytic: Any = np.array(analytic)
        self.numeric: Any = np.array(numeric)
        self.textbook = None if textbook is None else np.array(textbook)
        self.error = _compute_relative_error(numeric, analytic)
        cause = "" if all(entry.agrees for entry in measurements) else _find_wrong_operation(roots)
        # Where several kinks meet, correct derivatives can add up to one that belongs to neither side. So
        # such a disagreement, like a marginal one, counts only beside a wrong operation.
        self.wrong = [
            k
            for k, entry in enumerate(measurements)
            if not entry.agrees and (cause or not (entry.kink or entry.is_marginal))
        ]
        self.kinks = [k for k, entry in enumerate(measurements) if entry.kink and k not in self.wrong]
        diagnosis = (cause or _NO_WRONG_OPERATION) if self.wrong else ""
        details = [self._format_table(), self._format_note(eps), diagnosis]
        super().__init__(not self.wrong, self._format_verdict(), details)

    def _format_verdict(self) -> str:
        entry_count, error = len(self.names), f"relative error {format_number(self.error, 2)}"
        if self.wrong:
            location = f" in {len(self.wrong)} of {entry_count} entries, first at {self.names[self.wrong[0]]}"
            return f"The gradient is WRONG{location if entry_count > 1 else ''} ({error})."
        if self.kinks:
            more = f" and {len(self.kinks) - 1} more" if self.kinks[1:] else ""
            others = (
                " The other entries agree with central differences." if len(self.kinks) < entry_count else ""
            )
            return f"There is a kink at {self.names[self.kinks[0]]}{more}.{others}"
        if self.error < 1e-5:
            return f"The gradient agrees with central differences ({error})."
        return "The gradient agrees with central differences, as far as they can measure it."

    def _format_status(self, k: int) -> str:
        entry = self._measurements[k]
        if k in self.wrong:
            return "WRONG"
        if entry.kink:
            left, right = (format_number(float(f"{derivative:.4g}")) for derivative in entry.kink)
            return f"kink: {left} on the left, {right} on the right"
        if entry.is_marginal:
            return "too small to measure"
        if (self.analytic[k] or entry.derivative) and entry.uncertainty > 1e-3 * abs(self.analytic[k]):
            return f"ok to ±{format_number(entry.uncertainty, 1)}"  # fewer than three digits are left
        return "ok"

    def _format_table(self) -> str:
        all_columns = {"textbook": self.textbook, "graph": self.analytic, "differences": self.numeric}
        columns = {name: column for name, column in all_columns.items() if column is not None}
        entry_count = len(self.names)
        indices = sorted(list(dict.fromkeys([*self.wrong, *self.kinks, *range(entry_count)]))[:_MAX_ROWS])
        rows = [
            [
                self.names[k],
                *(format_number(column[k], 8) for column in columns.values()),
                self._format_status(k),
            ]
            for k in indices
        ]
        table = format_table(["", *columns, ""], rows, "<" + ">" * len(columns) + "<")
        return table + (f"\n… and {entry_count - len(indices):,} more" if entry_count > len(indices) else "")

    def _format_note(self, eps: float | None) -> str:
        if self.kinks:
            return (
                "At a kink or a jump there is no derivative, so differences cannot judge the slope that\n"
                "the graph chose. Move the point a little to check those entries."
            )
        if self.wrong or self.error < 1e-5:
            return ""
        if eps is not None:
            return f"The differences shown use ε = {eps:g}; the verdict comes from steps that suit better."
        return "The gradient is zero, or small beside rounding, so the relative error says nothing."


_NO_WRONG_OPERATION = (
    "No single operation was found wrong. Is the graph cut by a .data, or do kinks cancel at this point?"
)


def _compute_relative_error(numeric: Sequence[float], analytic: Sequence[float]) -> float:
    difference_norm = math.dist(numeric, analytic)
    sum_norm = math.hypot(*(a + b for a, b in zip(numeric, analytic)))
    return difference_norm / sum_norm if sum_norm else math.inf if difference_norm else 0.0


def _find_wrong_operation(roots: Sequence[Value]) -> str:
    """Check the user-defined operations one node at a time, and describe the first wrong derivative."""
    node_counts: Counter[Op] = Counter()
    for node in (node for root in roots for node in topological_order(root)):
        op = node.operation
        if op is None or OPS.get(op.name) is op or node_counts[op] == _MAX_NODES_PER_OP:
            continue
        node_counts[op] += 1
        args = [x.data if isinstance(x, Value) else float(x) for x in node.operands]
        parent_indices = [k for k, x in enumerate(node.operands) if isinstance(x, Value)]
        for k, local_grad in zip(parent_indices, node.local_grads):
            evaluate_function = partial(_evaluate_with_argument, op, args, k)
            function = UnivariateFunction(
                evaluate_function, args[k], lambda x, y: 8 * ROUNDING_ERROR * abs(y)
            )
            if not (measurement := function.measure_derivative(local_grad)).agrees:
                argument = f" by argument {k + 1}" if len(args) > 1 else ""
                actual, expected = format_number(local_grad, 7), format_number(measurement.derivative, 7)
                call = errors.format_operation(op.name, args)
                return f"The slope of {call}{argument} is given as {actual}, but measures {expected}."
    return ""


def _evaluate_with_argument(op: Op, args: list[float], k: int, x: float) -> float:
    return op.evaluate([*args[:k], x, *args[k + 1 :]])
