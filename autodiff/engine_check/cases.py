"""The calls and graphs that a learner's engine is tested on."""

import operator
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from autodiff.ops import OPS

type Expression = Callable[..., Any]

_GRAPH_SIZE = 6
_OTHER_FUNCTIONS = ("ln", "square", "leaky_relu", "elu", "selu", "gelu", "silu", "swish", "mish")


@dataclass(frozen=True)
class OperationCase:
    """One way to call an operation. In `label`, a and b are nodes."""

    label: str
    method_name: str
    expression: Expression
    reference: Expression | None  # its value for floats, if the name determines that
    operand_count: int = 1
    is_optional: bool = False  # an engine may refuse these operand types


def generate_cases(value_class: type) -> Iterator[OperationCase]:
    """The class's operations, with those that others are usually built from first."""

    def make_cases(symbol: str, name: str) -> Iterator[OperationCase]:
        f, op, method = getattr(operator, name), OPS[symbol], f"__{name}__"
        if hasattr(value_class, method):
            yield OperationCase(f"a {symbol} b", method, f, op, 2, is_optional=symbol == "**")
            for n in (3, -1, 0.5) if symbol == "**" else (3,):
                yield OperationCase(
                    f"a {symbol} {n}",
                    method,
                    lambda a, n=n: f(a, n),
                    lambda a, n=n: op(a, n),
                    is_optional=True,
                )
        has_reflection = hasattr(value_class, reflected := f"__r{name}__")
        if has_reflection or hasattr(value_class, method):  # so that the report lists a missing reflection
            yield OperationCase(
                f"3 {symbol} a",
                reflected,
                lambda a: f(3, a),
                lambda a: op(3, a),
                is_optional=not has_reflection,
            )

    for symbol, name in ("+", "add"), ("*", "mul"), ("**", "pow"):
        yield from make_cases(symbol, name)
    function_names = [name for name, op in OPS.items() if op.name.isalnum() and len(op.slopes) == 1]
    for name in dict.fromkeys([*function_names, *_OTHER_FUNCTIONS]):
        if name not in ("sum", "dot", "logsumexp") and callable(getattr(value_class, name, None)):
            yield OperationCase(
                f"a.{name}()",
                name,
                operator.methodcaller(name),
                OPS.get("log" if name == "ln" else name),
                is_optional=name in _OTHER_FUNCTIONS,
            )
    for label, method, f in ("-a", "__neg__", operator.neg), ("abs(a)", "__abs__", abs):
        if hasattr(value_class, method):
            yield OperationCase(label, method, f, f)
    for symbol, name in ("-", "sub"), ("/", "truediv"):
        yield from make_cases(symbol, name)


def make_random_graph(operations: Sequence[Expression], seed: int) -> Expression:
    """A function whose intermediate nodes have several users, at different depths. Two have equal data."""

    def build_graph(a: Any, b: Any) -> Any:
        rng, nodes = random.Random(seed), [a, b, operations[0](a, b), operations[0](a, b)]
        for _ in range(_GRAPH_SIZE):
            operands = rng.sample([nodes[-1], rng.choice(nodes[:-1])], 2)
            nodes.append((rng.choice(operations) if len(nodes) % 3 == 0 else operations[0])(*operands))
        return nodes[-1]

    return build_graph
