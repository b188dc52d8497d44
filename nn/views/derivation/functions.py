"""A network's activations and loss as formulas. Their derivatives come from the table of operations.

A user's function is traced on symbols, and the formula is kept only if it agrees with the function on Values.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import autodiff
from autodiff import TraceError, Value
from autodiff.formulas.expressions import Call, Formula, Number, Symbol, substitute_parts
from autodiff.formulas.symbolic import differentiate_formula, split_coefficient, trace_formula
from nn import losses
from nn.activations import Activation, apply_activation
from nn.equations import rules
from nn.equations.symbols import Quantity, get_g_layer, make_g_prime, make_sum, translate_formula
from nn.network import MLP
from nn.notation import Notation
lazy from autodiff.compiler.verification import find_nondeterminism

_SAMPLE_SCALES = (0.1, 1.0, 3.0, 30.0) * 6  # of the random points at which a formula is verified
_MAX_GRADIENT_SIZE = 200_000  # outputs times symbols, for a loss that is not a sum over the outputs
_UNIT = Symbol("j")

type Function = Callable[[list[Any], list[Any]], Any]  # of a list of Values and a list of targets
type Point = tuple[list[float], list[float]]  # those two arguments


@dataclass(frozen=True)
class TracedFunction:
    """A formula and its derivatives by unit ("j" for any unit). `failure` says why either is missing."""

    value: Formula | None = None
    derivatives: dict[int | str, Formula] = field(default_factory=dict)
    failure: str = ""


class NetworkFormulas:
    """The activation of each layer l from 2, in `activations[l]`, the loss, and their notation."""

    def __init__(self, net: MLP, loss: losses.Loss, notation: Notation) -> None:
        self.sizes, self.L, self.notation = net.sizes, len(net.sizes), notation
        self.activation_kinds, self.output, self.loss_kind = net.activations, net.activations[-1], loss
        self.activations = {l: _trace_activation(g, l) for l, g in enumerate(net.activations, 2)}
        self.loss = _trace_loss(loss, self.output, self.L, net.sizes[-1] if callable(loss) else 1)

    def translate_formula(self, formula: Formula) -> Formula:
        """The formula in the notation, with this network's shapes."""
        return translate_formula(formula, self.notation, self.sizes)

    def translate_equation(self, *sides: Formula) -> tuple[Formula, ...]:
        """The sides of one equation, all transposed if the notation stores the first transposed."""
        equation = self.translate_formula(Call("=", sides))
        assert isinstance(equation, Call)
        return equation.args

    def make_delta(self, l: int) -> Formula:
        """The matrix formula for δ⁽ˡ⁾."""
        return rules.make_delta(l, self.activation_kinds, self.loss_kind)

    def make_g_prime(self, l: int, j: str | None = None) -> Formula:
        """g′(z) of layer l, or of its unit j."""
        return make_g_prime(Quantity("z", l, j=j), get_g_layer(self.activation_kinds, l))

    def make_loss_in_z(self) -> Formula:
        """Cross-entropy written in z, which never takes the logarithm of 0."""
        z_j, y_j = Quantity("z", self.L, j="j"), Quantity("y", self.L, j="j")
        if self.output == "softmax":
            return make_sum(y_j * (Call("logsumexp", (Quantity("z", self.L),)) - z_j), _UNIT)
        return make_sum(losses.cross_entropy_in_z("sigmoid", [z_j], [y_j]), _UNIT)  # type: ignore[list-item]


def reindex_units(formula: Formula, j: int | str | None) -> Formula:
    """A formula about unit j, restated for another index, or with None for all units at once."""
    entries = (part for part in formula.walk() if isinstance(part, Quantity) and part.j == "j")
    return substitute_parts(formula, {entry: replace(entry, j=j) for entry in entries})


def _trace_activation(activation: Activation, l: int) -> TracedFunction:
    z, a = Quantity("z", l, j="j"), Quantity("a", l, j="j")
    if activation == "softmax":
        return TracedFunction(Call("softmax", (z,)))

    def compute_activation(inputs: list[Any], _: list[Any]) -> Any:
        return apply_activation(activation, inputs)[0]

    value, rng = None, random.Random(0)
    try:
        points: list[Point] = [([rng.gauss(0, scale)], []) for scale in _SAMPLE_SCALES]
        samples = _sample_function(compute_activation, activation, points)
        value = _verify_formula(_trace_function(compute_activation, [z], []), [z], samples)
        derivative = substitute_parts(differentiate_formula(value, z), {value: a} if value.size > 1 else {})
        return TracedFunction(value, {"j": derivative})
    except (TraceError, RecursionError) as error:
        return TracedFunction(value, failure=str(error))


def _trace_loss(loss: losses.Loss, output: Activation, L: int, width: int) -> TracedFunction:
    """The loss in the first of these forms that agrees with it: a sum or a mean of one term for each output;
    any formula with a target for each output; any formula with a single target, such as a class label.
    """
    a, y = ([Quantity(name, L, j=j) for j in range(1, width + 1)] for name in "ay")

    def compute_loss(outputs: list[Any], targets: list[Any]) -> Any:
        if loss == "cross_entropy":
            return losses.cross_entropy_in_a(output, outputs, targets)
        return losses.compute_example_loss(loss, output, [], outputs, targets)

    @cache
    def sample_loss(target_count: int) -> list[tuple[Point, float]]:
        return _sample_function(compute_loss, loss, list(_generate_loss_points(output, width, target_count)))

    def trace_by_term(divisor: int) -> TracedFunction:
        samples, a_j = sample_loss(width), Quantity("a", L, j="j")
        term = _trace_function(compute_loss, [a_j], [Quantity("y", L, j="j")])
        total = autodiff.sum(reindex_units(term, j) for j in range(1, width + 1))
        _verify_formula(total / divisor, [*a, *y], samples)
        coefficient, factor = split_coefficient(term)
        value = _scale_formula(make_sum(factor, _UNIT), coefficient / divisor)
        return TracedFunction(value, {"j": _scale_formula(differentiate_formula(term, a_j), 1 / divisor)})

    def trace_whole(target_count: int) -> TracedFunction:
        samples, targets = sample_loss(target_count), y[:target_count]
        value = _verify_formula(_trace_function(compute_loss, a, targets), [*a, *targets], samples)
        if width * value.size > _MAX_GRADIENT_SIZE:
            return TracedFunction(value, failure=f"its {width:,} derivatives are too long")
        return TracedFunction(value, {j: differentiate_formula(value, a_j) for j, a_j in enumerate(a, 1)})

    failures = []
    for trace, argument in (trace_by_term, 1), (trace_by_term, width), (trace_whole, width), (trace_whole, 1):
        try:
            return trace(argument)
        except (TraceError, RecursionError) as error:
            failures.append(str(error))
    return TracedFunction(failure=failures[2])  # that of the most general form


def _scale_formula(formula: Formula, coefficient: float) -> Formula:
    """coefficient × formula, with 0.5 written as 1/2."""
    denominator = round(1 / abs(coefficient), 9)
    if denominator != 1:
        is_unit_fraction = denominator > 1 and denominator.is_integer()
        formula = (Number(1.0) / denominator if is_unit_fraction else abs(coefficient)) * formula
    return -formula if coefficient < 0 else formula


def _generate_loss_points(output: Activation, width: int, count: int) -> Iterator[Point]:
    """Outputs and `count` targets, which are in turn 0 or 1, class labels, probabilities and any numbers."""
    rng = random.Random(0)
    for k, scale in enumerate(sorted(_SAMPLE_SCALES)):
        y = [
            (rng.randrange(2), rng.randrange(width), rng.random(), rng.gauss(0, scale)) for _ in range(count)
        ]
        with suppress(ValueError, ArithmeticError):  # a random z may be outside the activation's domain
            a = apply_activation(output, [Value(rng.gauss(0, scale)) for _ in range(width)])
            yield [a_j.data for a_j in a], [float(choices[k % 4]) for choices in y]


def _trace_function(function: Function, inputs: Sequence[Formula], targets: Sequence[Formula]) -> Formula:
    count = len(inputs)
    formula = trace_formula(lambda *xs: function(list(xs[:count]), list(xs[count:])), [*inputs, *targets])
    if set(inputs).isdisjoint(formula.walk()):
        raise TraceError("its result is a constant")
    return formula


def _sample_function(function: Function, source: object, points: list[Point]) -> list[tuple[Point, float]]:
    """The function at each point where it is finite.

    `source` is the activation or loss that it calls. Raises TraceError if that is not deterministic.
    A TypeError or AttributeError is a fault in the function, so it is raised as `backprop` would raise it.
    """

    def evaluate_point(point: Point) -> float:
        try:
            result = function(list(map(Value, point[0])), list(point[1]))
        except ValueError, ArithmeticError, LookupError:  # a random point may be outside its domain
            return math.nan
        return result.data if isinstance(result, Value) else float(result)

    reason = callable(source) and find_nondeterminism(lambda: list(map(evaluate_point, points)), [source])
    if reason:
        raise TraceError(reason)
    return [(point, number) for point in points if math.isfinite(number := evaluate_point(point))]


def _verify_formula(
    formula: Formula, symbols: Sequence[Formula], samples: list[tuple[Point, float]]
) -> Formula:
    """The formula, if there are samples and it gives the result of each. Otherwise a TraceError."""
    numbers = (dict(zip(symbols, map(Number, inputs + targets))) for (inputs, targets), _ in samples)
    results = (substitute_parts(formula, point).evaluate() for point in numbers)
    if not samples or not all(
        math.isclose(actual, expected, rel_tol=1e-9, abs_tol=1e-12)
        for actual, (_, expected) in zip(results, samples)
    ):
        raise TraceError("it gives other results on numbers than on symbols")
    return formula
