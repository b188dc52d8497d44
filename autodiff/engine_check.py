"""`check_engine`: tests for a learner's own Value class, ordered so that each failure has one cause.

A test is the text of an expression of the nodes a and b. Its value is compared with this package's, and its
gradient with central differences of the engine's own forward pass. It uses operations that passed before.
"""

import contextlib
import io
import math
import random
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from autodiff.formatting import format_count, format_number
from autodiff.ops import OPS
from autodiff.reports import Report, format_filename, format_table
from autodiff.value import Value

type _Point = dict[str, float]

# Both signs, and no 0 or 1 that could hide a factor.
_POINTS = [{"a": 0.7, "b": 1.9}, {"a": -0.4, "b": 0.6}, {"a": 2.3, "b": -1.2}]
_TOLERANCE = 1e-4  # relative; allows float32 and an epsilon inside a logarithm
_STEP = 1e-3
_GRAPH_COUNT, _GRAPH_SIZE = 30, 10
_SYNONYMS = {"a.ln()": "a.log()", "a.abs()": "abs(a)", "a.neg()": "-a"}
_OTHER_FUNCTIONS = (
    "ln",
    "abs",
    "neg",
    "square",
    "leaky_relu",
    "elu",
    "selu",
    "gelu",
    "silu",
    "swish",
    "mish",
)
_UNSUPPORTED_ERRORS = (TypeError, AttributeError, AssertionError, NotImplementedError, ValueError)
_SUMMARIES = {
    "seed": "backward() does not seed the root's grad with 1",
    "value": "{} has the wrong value",
    "derivative": "{} has the wrong derivative",
    "chain_rule": "{} does not multiply by the gradient of its result",
    "parents": "{} does not record its operands, so the backward pass stops there",
    "accumulation": "{} overwrites a gradient (= instead of +=), which loses one use of a node used twice",
    "order": "the backward pass visits the nodes in the wrong order",
    "error": "{} raises an exception",
}


def check_engine(value_class: type) -> EngineReport:
    """Check a micrograd-style class: `value_class(x)` makes a node with `data`, `grad` and `backward()`.

    It checks the seed, each operation that the class has (also with a number on either side), a node that is
    used twice, and the order of the backward pass. The report names the operation or the cause.
    """
    if not isinstance(value_class, type):
        raise TypeError(f"check_engine takes a class, as in check_engine(Value), but got {value_class!r}")
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            node = value_class(1.5)
            _ = node.data, node.grad, node.backward
        except Exception as error:
            raise TypeError(
                f"check_engine needs {value_class.__name__}(1.5) to make a node with .data, .grad and "
                f".backward(), but got {error!r}"
            ) from error
        checker = _EngineChecker(value_class)
        checker.run_checks()
    return EngineReport(value_class, checker.statuses, checker.failures)


class EngineFailure(NamedTuple):
    """One failed check. `cause` is a key of the summaries, such as "seed", "derivative" or "order"."""

    cause: str
    operation: str  # such as "a * b"; empty for the seed and the order
    method_name: str
    message: str


class EngineReport(Report):
    """The result of `check_engine`. `failures` lists what is wrong, most basic first."""

    def __init__(self, value_class: type, statuses: dict[str, str], failures: list[EngineFailure]) -> None:
        self.failures = failures
        messages: dict[str, str] = {}  # the first for each method
        for _, _, name, message in failures:
            code = getattr(getattr(value_class, name, None), "__code__", None)
            location = f" ({format_filename(code.co_filename)}, line {code.co_firstlineno})" if code else ""
            messages.setdefault(name, f"{name}{location}: {message}")
        details = [format_table(("check", ""), statuses.items(), "<<")]
        if len(messages) > 1:
            details.append("An operation that is built from another one shares its fault: fix the first one.")
        if failures:
            summary = f"WRONG: {_SUMMARIES[failures[0].cause].format(failures[0].operation)}"
        else:
            summary = f"right: {format_count(list(statuses.values()).count('ok'), 'check')} passed"
        super().__init__(
            not failures, f"{value_class.__name__} is {summary}.", [*details, *messages.values()]
        )


def _list_operations(value_class: type) -> Iterator[tuple[str, str, bool]]:
    """Yield (expression, method name, whether it may be unsupported), the most basic operations first."""

    def list_operator_forms(symbol: str, name: str) -> Iterator[tuple[str, str, bool]]:
        method, reflection = f"__{name}__", f"__r{name}__"
        if hasattr(value_class, method):
            yield f"a {symbol} b", method, symbol == "**"
            yield from ((f"a {symbol} {n}", method, True) for n in ((3, -1, 0.5) if symbol == "**" else (3,)))
        if hasattr(value_class, method) or hasattr(value_class, reflection):
            yield f"3 {symbol} a", reflection, not hasattr(value_class, reflection)

    for symbol, name in ("+", "add"), ("*", "mul"), ("**", "pow"):
        yield from list_operator_forms(symbol, name)
    names = [name for name, op in OPS.items() if len(op.slopes) == 1 and hasattr(Value, name)]
    unary = {f"a.{name}()": name for name in (*names, *_OTHER_FUNCTIONS)}
    for expression, name in (unary | {"-a": "__neg__", "abs(a)": "__abs__"}).items():
        if callable(getattr(value_class, name, None)):
            yield expression, name, name in _OTHER_FUNCTIONS
    for symbol, name in ("-", "sub"), ("/", "truediv"):
        yield from list_operator_forms(symbol, name)


def _make_random_graph(symbols: Sequence[str], seed: int) -> str:
    """An expression whose intermediate nodes have several users, at different depths. Two have equal data."""
    rng, nodes = random.Random(seed), ["a", "b", "n2", "n3"]
    assignments = [f"{node} := a {symbols[0]} b" for node in nodes[2:]]
    for index in range(len(nodes), _GRAPH_SIZE):
        left, right = rng.sample([nodes[-1], rng.choice(nodes[:-1])], 2)
        assignments.append(f"n{index} := {left} {symbols[0] if index % 3 else rng.choice(symbols)} {right}")
        nodes.append(f"n{index}")
    return f"[{', '.join(assignments)}][-1]"


def _build_graph(value_class: type, expression: str, point: _Point) -> tuple[Any, dict[str, Any]]:
    """The root of `expression`, and its leaves by name."""
    leaves = {name: value_class(x) for name, x in point.items()}
    return eval(expression, {"Value": value_class, **leaves}), leaves


def _list_expected_values(operation: str) -> Iterator[tuple[_Point, float | None]]:
    """Yield each point in the operation's domain, and its value there if this package has the operation."""
    for point in _POINTS if operation.endswith("b") else [{"a": point["a"]} for point in _POINTS]:
        try:
            yield point, _build_graph(Value, _SYNONYMS.get(operation, operation), point)[0].data
        except AttributeError:
            yield point, None
        except ValueError:
            continue


def _describe_mismatch(point: _Point, name: str, actual: float, expected: float) -> str:
    inputs = ", ".join(f"{leaf} = {format_number(x)}" for leaf, x in point.items())
    return f"at {inputs}, {name} is {format_number(actual)} but should be {format_number(expected)}."


class _EngineChecker:
    """Runs the checks on one class, and collects a status for each and the failures."""

    def __init__(self, value_class: type) -> None:
        self.statuses: dict[str, str] = {}
        self.failures: list[EngineFailure] = []
        self._class = value_class
        self._method_names: dict[str, str] = {}  # by operation
        self._needs_seed = False

    def run_checks(self) -> None:
        operations = [entry[0] for entry in _list_operations(self._class) if self._check_value(*entry)]
        basic_operations = [operation for operation in ("a * b", "a + b") if operation in operations]
        if not basic_operations and not self.failures:
            raise TypeError(f"check_engine needs {self._class.__name__} to have + or * between two nodes")
        self._check_seed(basic_operations)
        # A graph of two levels needs a right operation on top. A product gives the lower one a gradient ≠ 1.
        top = next((x for x in basic_operations if self._check_gradient(x, "derivative", x)), None)
        if top is None or not self._check_depth(top_symbol := top.split()[1]):
            return
        for operation in sorted(operations, key=lambda operation: operation != top):
            self._check_operation(operation, top_symbol)
        if symbols := [symbol for symbol in "+*-" if self.statuses.get(f"a {symbol} b") == "ok"]:
            self._check_order([_make_random_graph(symbols, seed) for seed in range(_GRAPH_COUNT)])

    def _compute_value(self, expression: str, point: _Point) -> float:
        return float(_build_graph(self._class, expression, point)[0].data)

    def _compute_gradient(self, expression: str, point: _Point = _POINTS[0]) -> dict[str, float]:
        root, leaves = _build_graph(self._class, expression, point)
        if self._needs_seed:
            root.grad = 1.0
        root.backward()
        return {name: float(leaf.grad or 0.0) for name, leaf in leaves.items()}

    def _find_mismatch(self, expression: str, points: Sequence[_Point]) -> str:
        """The first gradient that differs from central differences, in words, or ""."""
        for point in points:
            for name, actual in self._compute_gradient(expression, point).items():
                high = self._compute_value(expression, point | {name: point[name] + _STEP})
                low = self._compute_value(expression, point | {name: point[name] - _STEP})
                expected, noise = (high - low) / (2 * _STEP), _TOLERANCE * (1 + abs(high))
                if not math.isclose(actual, expected, rel_tol=10 * _TOLERANCE, abs_tol=noise):
                    return _describe_mismatch(point, f"{name}.grad", actual, expected)
        return ""

    def _record_result(self, operation: str, cause: str, message: str) -> bool:
        """Record a failure if there is a `message`, and return whether the check passed."""
        self.statuses[operation or f"the {cause}"] = f"WRONG: {cause.replace('_', ' ')}" if message else "ok"
        if message:
            method_name = self._method_names.get(operation, "backward")
            self.failures.append(EngineFailure(cause, operation, method_name, message))
        return not message

    def _check_value(self, operation: str, method_name: str, is_optional: bool) -> bool:
        self._method_names[operation] = method_name
        for point, expected in _list_expected_values(operation):
            try:
                actual = self._compute_value(operation, point)
            except Exception as error:
                if is_optional and isinstance(error, _UNSUPPORTED_ERRORS):
                    self.statuses[operation] = "not supported"
                    return False
                return self._record_result(operation, "error", f"{operation} at {point} raised {error!r}.")
            if expected is not None and not math.isclose(actual, expected, rel_tol=_TOLERANCE):
                message = _describe_mismatch(point, operation, actual, expected)
                return self._record_result(operation, "value", message)
        return self._record_result(operation, "value", "")

    def _check_seed(self, operations: Sequence[str]) -> None:
        """The seed is missing if no operation passes on a gradient until the root's is set for it."""
        passes_gradient = []
        with contextlib.suppress(Exception):  # the check of each operation reports it
            for self._needs_seed in False, True:
                passes_gradient.append(any(any(self._compute_gradient(x).values()) for x in operations))
        self._needs_seed = passes_gradient == [False, True]
        message = "set the root's grad to 1 first, since ∂root/∂root = 1."
        self._record_result("", "seed", message if self._needs_seed else "")

    def _check_gradient(self, operation: str, cause: str, expression: str) -> bool:
        try:
            mismatch = self._find_mismatch(expression, [x for x, _ in _list_expected_values(operation)])
        except Exception as error:
            return self._record_result(operation, "error", f"backward() of {expression} raised {error!r}.")
        return self._record_result(operation, cause, mismatch and f"for {expression} {mismatch}")

    def _check_operation(self, operation: str, symbol: str) -> None:
        """The operation alone, below `symbol`, above a product, and with its operands used twice."""
        operands = f"a {symbol} b" if operation.endswith("b") else "a"
        expressions = {
            "derivative": operation,
            "chain_rule": f"({operation}) {symbol} Value(1.1)",
            "parents": re.sub(r"\b[ab]\b", r"(\g<0> * Value(1.1))", operation),
            "accumulation": f"({operation}) {symbol} {operands}",
        }
        for cause, expression in expressions.items():
            if self.statuses[operation] == "ok" and (
                cause != "parents" or self.statuses.get("a * b") == "ok"
            ):
                self._check_gradient(operation, cause, expression)

    def _check_depth(self, symbol: str) -> bool:
        """Whether any gradient passes through two operations in a row, also if their results are equal."""
        neutral = 1.0 if symbol == "*" else 0.0
        for constant, problem in (1.1, "two operations in a row"), (neutral, "two nodes with equal data"):
            with contextlib.suppress(Exception):  # the check of the chain rule reports it
                if not any(self._compute_gradient(f"a {symbol} b {symbol} Value({constant})").values()):
                    return self._record_order(f"no gradient passes through {problem}.")
        return self._record_order("")

    def _check_order(self, expressions: Sequence[str]) -> None:
        try:
            mismatch = next(filter(None, (self._find_mismatch(x, _POINTS[:1]) for x in expressions)), "")
        except Exception as error:
            mismatch = f"it raised {error!r}."
        self._record_order(mismatch and f"for a graph with shared intermediate nodes {mismatch}")

    def _record_order(self, problem: str) -> bool:
        advice = "Visit each node exactly once, after every node that uses it: reverse a topological order."
        return self._record_result("", "order", problem and f"{problem}\n{advice}")
