"""`nn.record`, and the collection of recorded nodes while a model runs."""

from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from numbers import Real
from typing import Any, NoReturn, Self

import autodiff
from autodiff import Operand, Value
from autodiff.trees import flatten_tree, unflatten_tree
from nn._internal.validation import Array

type RecordedNodes = dict[str, list[list[Any]]]  # name → calls → nodes
type CallKey = tuple[str, int]


class RecordedArrays(frozendict[str, Array]):
    """Read-only arrays keyed by the names given to `record`."""

    def __missing__(self, name: str) -> NoReturn:
        raise KeyError(f"the model did not call nn.record({name!r}, …); the recorded names are {list(self)}")

    def __repr__(self) -> str:
        return f"<recorded arrays with shapes { ({name: array.shape for name, array in self.items()}) }>"


class Recorder:
    """The nodes that `record` receives inside this context manager, which spans one example.

    A parameter or a plain number has no gradient that belongs to one call, so a call that holds one is
    given new nodes. A tracer does not show what it stands for: there, `replaced_calls` comes from an
    eager run, and `anchor` is a traced parameter.
    """

    def __init__(self, replaced_calls: Iterable[CallKey] = (), anchor: Any = None) -> None:
        self.nodes: RecordedNodes = {}
        self.replaced_calls, self._anchor = set(replaced_calls), anchor

    def __enter__(self) -> Self:
        self._token = _active_recorder.set(self)
        return self

    def __exit__(self, *exception_info: object) -> None:
        _active_recorder.reset(self._token)

    def add_call(self, name: str, nodes: list[Any]) -> list[Any]:
        """Store one call's nodes, and return those that the model must use from here on."""
        calls = self.nodes.setdefault(name, [])
        has_leaf = any(
            not node.parents if isinstance(node, Value) else isinstance(node, Real) for node in nodes
        )
        if has_leaf or (name, len(calls)) in self.replaced_calls:
            self.replaced_calls.add((name, len(calls)))
            nodes = list(map(self._make_node, nodes))
        calls.append(nodes)
        return nodes

    def _make_node(self, source: Any) -> Any:
        if isinstance(self._anchor, Operand) and not isinstance(self._anchor, Value):
            return autodiff.where(False, self._anchor, source)  # only what depends on θ gets a gradient
        return +source if isinstance(source, Value) else Value(source)

    def validate_usage(self, graph: set[Value]) -> None:
        """Raise a ValueError if the model discarded the new nodes, whose gradients would then read 0."""
        for name, calls in self.nodes.items():
            new_nodes = [node for key, call in self.replaced_calls if key == name for node in calls[call]]
            if new_nodes and graph.isdisjoint(new_nodes):
                raise ValueError(
                    f"record({name!r}, …) received parameters or plain numbers and returned new nodes for "
                    f"them, but the loss does not use those nodes: write h = nn.record({name!r}, h)"
                )


_active_recorder: ContextVar[Recorder | None] = ContextVar("active_recorder", default=None)


def record(name: str, values: Any) -> Any:
    """Label intermediate nodes, and return them. `values` is a Value, a list or an array.

    In a pass `p`, `p.values[name]` and `p.grads[name]` then have shape (examples, calls, width).

    >>> record("h", [Value(1.0) * 2, Value(3.0) * 2])[1].label
    'h[1]'
    """
    if not isinstance(name, str):
        raise TypeError(f"record takes a name and then the values, but name is a {type(name).__name__}")
    values = list(values) if isinstance(values, Iterator) else values
    nodes = flatten_tree(values)
    for node in nodes:
        if not isinstance(node, (Operand, Real)):
            raise TypeError(f"record({name!r}, …) takes Values or numbers, but got a {type(node).__name__}")
    call_index = ""
    if recorder := _active_recorder.get():
        if (new_nodes := recorder.add_call(name, nodes)) is not nodes:
            nodes, values = new_nodes, unflatten_tree(values, new_nodes)
        call_index = f"[{len(recorder.nodes[name]) - 1}]"
    for j, node in enumerate(nodes):
        if getattr(node, "label", None) == "":
            node.label = f"{name}{call_index}" if node is values else f"{name}{call_index}[{j}]"
    return values
