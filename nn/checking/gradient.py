"""A model's gradient three ways: by the textbook's formulas, from the graph, and by central differences."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import autodiff
from autodiff import Value
from autodiff.checking import GradientReport, estimate_rounding_error
from autodiff.differences import ROUNDING_ERROR, UnivariateFunction
from nn._internal.parameter_layout import roll_matrices, unroll_matrices
from nn._internal.problem import Problem
from nn._internal.validation import Array
from nn.backpropagation import Pass
from nn.checking import textbook
from nn.losses import Loss
from nn.module import Module
from nn.notation import Notation, resolve_notation

_MAX_UNSAMPLED_COUNT = 200  # parameters; a larger model is sampled
_SAMPLE_SIZE, _MIN_SAMPLE_PER_GROUP = 24, 4
_KEPT_GRAPH_COUNT = 4  # examples whose graphs are used to estimate rounding and to find a wrong operation
_MIN_COMPILED_EDGES = 30_000_000  # over all rows and all differences: about two seconds on the eager engine
_EDGES_PER_NODE = 100  # the cost of creating a node, in edges


def check_gradient(
    net: Module,
    X: Any,
    Y: Any,
    loss: Loss | None = None,
    lam: float = 0,
    eps: float | None = None,
    *,
    notation: str = "theta",
) -> NetworkGradientReport:
    """Compare the gradient, weight by weight, with central differences and with the textbook's formulas.

    Above 200 weights the differences are taken on a sample, and the report says so. `net` is not changed.
    """
    return NetworkGradientReport(Problem(net, X, Y, loss, lam), eps, notation)


class NetworkGradientReport(GradientReport):
    """The report of `autodiff.check_gradient`, with an entry for each weight that was checked.

    indices     the indices of those weights in `net.unroll()`
    sampled     whether any were left out
    textbook    the formulas' gradient, or None where they do not apply
    """

    def __init__(self, problem: Problem, eps: float | None, notation: str) -> None:
        p = Pass(problem)
        groups, get_name = _describe_parameters(problem, notation)
        self.indices = _select_indices(p, problem, groups)
        self.sampled = len(self.indices) < len(p.grad)
        cost = _CostFunction(problem, p, len(self.indices))
        is_builtin = problem.is_standard and not problem.user_code
        has_formulas = is_builtin and (problem.output, p.loss) != ("softmax", "squared_error")
        reference, mismatches = (
            _compare_with_textbook(p, problem.net.has_bias) if has_formulas else (None, [])
        )
        super().__init__(
            list(map(get_name, self.indices.tolist())),
            p.grad[self.indices].tolist(),
            list(map(cost.restrict_to_parameter, self.indices.tolist())),
            cost.roots,
            eps,
            None if reference is None else reference[self.indices].tolist(),
            may_be_random=bool(problem.user_code),
        )
        if reference is None and problem.is_standard:
            self.details.insert(1, "The textbook's formulas do not cover this activation or loss.")
        if self.sampled:
            self.details.insert(
                0,
                f"Differences were taken for a sample of {len(self.indices)} of the {len(p.grad):,} weights."
                + ("" if reference is None else " The formulas were compared for all."),
            )
        if self.ok and reference is not None and mismatches:
            k, self.ok = mismatches[0], False
            self.verdict = (
                f"The graph and the textbook DISAGREE, first at {get_name(k)}: "
                f"{autodiff.format_number(p.grad[k], 10)} and {autodiff.format_number(reference[k], 10)}."
            )


class _CostFunction:
    """J as a function of one parameter at a time. It uses values only, never a gradient."""

    def __init__(self, problem: Problem, p: Pass, checked_count: int) -> None:
        self._problem, self._p, self._theta = problem, p, problem.theta
        self._parameters = list(map(Value, self._theta.tolist()))
        self._penalized_indices = set(problem.penalized_indices if p.lam else ())
        losses = map(self._build_loss, np.argsort(-abs(p.losses))[:_KEPT_GRAPH_COUNT])
        self.roots = [root for root in losses if isinstance(root, Value)]
        self._noise = max(map(estimate_rounding_error, self.roots), default=0.0)
        nodes = autodiff.topological_order(self.roots[0], leaves=[]) if self.roots else []
        outputs = p.a[len(p.sizes)] if p.has_layers else [node.data for node in nodes]
        self._output_magnitude = float(np.max(np.abs(outputs), initial=0, where=np.isfinite(outputs)))

        self._objective: Callable[[Array], tuple[float, Array]] | None = None
        edge_count = p.m * sum(_EDGES_PER_NODE + len(node.parents) for node in nodes)
        if p.m > 1 and 2 * checked_count * edge_count > _MIN_COMPILED_EDGES:
            self._objective = autodiff.Objective(
                problem.compute_example_loss,
                len(self._theta),
                p.X,
                p.Y,
                gradient=False,
                user_code=problem.user_code,
            )
        self._base_loss = self._compute_mean_loss(0, self._theta[0])

    def restrict_to_parameter(self, k: int) -> UnivariateFunction:
        """J as a function of parameter k, without the other parameters' part of the λ term."""
        start = self._theta.item(k)
        strength = self._p.lam / (2 * self._p.m) if k in self._penalized_indices else 0.0

        def compute_cost(weight: float) -> float:
            loss = self._base_loss if weight == start else self._compute_mean_loss(k, weight)
            return loss + strength * weight**2

        def estimate_noise(weight: float, cost: float) -> float:
            # Near a perfect fit J is a square, so its derivative by the outputs grows as the root of J.
            square_error = self._output_magnitude * math.sqrt(abs(cost - compute_cost(start)))
            return self._noise + ROUNDING_ERROR * (square_error + abs(cost) * math.log2(2 * self._p.m))

        return UnivariateFunction(compute_cost, start, estimate_noise)

    def _build_loss(self, row: int) -> Any:
        return self._problem.compute_example_loss(
            self._parameters, self._p.X[row].tolist(), self._p.Y[row].tolist()
        )

    def _compute_mean_loss(self, k: int, weight: float) -> float:
        if self._objective:
            theta = self._theta.copy()
            theta[k] = weight
            return self._objective(theta)[0]
        self._parameters[k].data = weight
        try:
            losses = map(self._build_loss, range(self._p.m))
            return math.fsum(x.data if isinstance(x, Value) else x for x in losses) / self._p.m
        finally:
            self._parameters[k].data = self._theta[k]


def _describe_parameters(problem: Problem, notation: str) -> tuple[list[Any], Callable[[int], str]]:
    """The indices in θ of each matrix, with a row for each unit, and the function that names an index."""
    net = problem.net
    if not problem.is_standard:
        resolve_notation(notation)
        names = [name for name, _ in net.named_parameters()]
        groups: dict[str, list[int]] = {}
        for k, name in enumerate(names):
            groups.setdefault(re.sub(r"(\[[\d, ]+\])+$|(?<=neurons)\[\d+\]", "", name), []).append(k)
        return [np.array([indices]) for indices in groups.values()], names.__getitem__

    matrices = roll_matrices(np.arange(len(problem.theta), dtype=float), net.sizes, net.has_bias)
    first_column, symbols = 0 if net.has_bias else 1, Notation.from_network(notation, net)
    index_matrices = [matrix[:, first_column:].astype(int) for matrix in matrices]

    def get_name(k: int) -> str:
        l, indices = next((l, indices) for l, indices in enumerate(index_matrices, 1) if k <= indices[-1, -1])
        column, row = divmod(k - int(indices[0, 0]), len(indices))
        return str(symbols.get_name("theta", l, row + 1, column + first_column))

    return index_matrices, get_name


def _select_indices(p: Pass, problem: Problem, groups: Sequence[Any]) -> Any:
    """Every parameter, or from each group a bias, the extremes, and others that the data affects."""
    if len(p.grad) <= _MAX_UNSAMPLED_COUNT:
        return np.arange(len(p.grad))
    data_gradient = p.grad.copy()
    if p.lam:
        data_gradient[problem.penalized_indices] -= p.lam / p.m * problem.theta[problem.penalized_indices]
    rng, selected = np.random.default_rng(0), []
    count = max(_MIN_SAMPLE_PER_GROUP, _SAMPLE_SIZE // len(groups))
    for group in groups:
        indices = group.ravel(order="F")
        magnitudes = abs(data_gradient[indices])
        shuffled = rng.permutation(len(indices))
        significant = shuffled[magnitudes[shuffled] > 1e-3 * magnitudes.max()]
        # The smallest is included because a derivative that is wrongly zero is never significant.
        extremes = [magnitudes[: len(group)].argmax(), magnitudes.argmax(), magnitudes.argmin()]
        candidates = indices[np.concatenate([extremes, significant[:count], shuffled[:count]])]
        selected += list(dict.fromkeys(candidates.tolist()))[:count]
    return np.sort(selected)


def _compare_with_textbook(p: Pass, has_bias: bool) -> tuple[Array, list[int]]:
    """The textbook's gradient, and the indices at which it differs from the graph's by more than rounding."""
    with np.errstate(all="ignore"):
        reference = textbook.ReferenceBackprop(p)
        for l in p.z:  # a z within rounding of 0 must be on the graph's side of relu's kink
            reference.results["z", l] = np.where(abs(z := reference["z", l]) < 1e-12, p.z[l], z)
        gradient = unroll_matrices(reference.compute_gradient(), has_bias)
        scale = unroll_matrices(_MagnitudeBackprop(reference).compute_gradient(), has_bias)
        is_different = abs(gradient - p.grad) > 1e-11 * scale + 1e-7 * abs(gradient)
        return gradient, np.flatnonzero(is_different).tolist()


class _MagnitudeBackprop(textbook.ReferenceBackprop):
    """The same sums with no cancellation and no saturation, which is the scale of their rounding errors."""

    def __init__(self, reference: textbook.ReferenceBackprop) -> None:
        super().__init__(reference.p)
        self.theta = {l: abs(theta) for l, theta in self.theta.items()}
        self.results = {("a", l): abs(reference["a", l]) + abs(reference["z", l]) + 1 for l in self.g}
        self.results["a", 1] = abs(self.X)
        self.results["delta", self.L] = self["a", self.L] + abs(self.Y)

    def compute_derivative(self, l: int) -> float:
        return 1.0
