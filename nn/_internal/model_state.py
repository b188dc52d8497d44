"""Checks that a model's result depends only on its parameters, its constants and one example."""

from collections.abc import Callable
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from autodiff import Value
from autodiff.trees import Attribute, TreePath, flatten_tree, format_path, get_subtree
from nn._internal.examples import Examples
from nn._internal.outputs import normalize_outputs
from nn._internal.parameter_tree import FLAT_CONTAINERS, list_parameters, walk_model
lazy from autodiff.compiler.verification import find_nondeterminism


class AttributeSnapshot:
    """Everything in a model that is neither a container nor a model part, at one moment."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.attributes = [node for _, node in walk_model(model)]
        self._keys = [(id(x), _get_contents(x)) for x in self.attributes]

    def is_current(self) -> bool:
        """Whether the model has stored, removed or overwritten nothing since."""
        return AttributeSnapshot(self._model)._keys == self._keys


def _get_contents(attribute: Any) -> Any:
    if isinstance(attribute, FLAT_CONTAINERS):
        return list(map(id, attribute))
    return attribute.tobytes() if isinstance(attribute, np.ndarray) else None


def collect_nodes(tree: Any) -> set[Value]:
    """The Values in `tree`, and every node that they depend on."""
    stack = [node for node in flatten_tree(tree) if isinstance(node, Value)]
    nodes = set(stack)
    while stack:  # topological_order would also sort them, which doubles the time
        for parent in stack.pop().parents:
            if parent not in nodes:
                nodes.add(parent)
                stack.append(parent)
    return nodes


class _WriteOnly:
    """Replaces an attribute that a call may overwrite or add to, but not read."""

    __eq__ = __bool__ = None  # type: ignore[assignment]

    def __add__(self, other: Any) -> _WriteOnly:
        return self


def validate_stateless(make_model: Callable[[], Any], inputs: Examples) -> None:
    """Each example runs on a new copy, so what a call stores in the model must not affect a later call."""

    def compute_data(model: Any, index: int) -> list[Any]:
        nodes = flatten_tree(normalize_outputs(model(inputs.restore_example(index))))
        return [getattr(x, "data", x) for x in nodes if isinstance(x, (Value, Real, _WriteOnly))]

    model = make_model()
    name, initial_parameters = type(model).__name__, set(list_parameters(model))
    graph = collect_nodes(normalize_outputs(model(inputs.restore_example(0))))
    parameters, is_equal = set(list_parameters(model)), True
    for index in -1, 0, 0:  # a running maximum changes only with the example
        attributes = dict(walk_model(model))
        is_equal &= compute_data(model, index) == compute_data(make_model(), index)
    if set(list_parameters(model)) == parameters and not graph.isdisjoint(parameters - initial_parameters):
        raise ValueError(
            f"{name} creates weights in its first call, too late for them to be its parameters: create them "
            "in __init__, or call the model once beforehand"
        )
    # Equal outputs do not show a counter whose effect comes late, and random outputs show nothing.
    changed_paths = [path for path, x in walk_model(model) if _has_changed(attributes.get(path, x), x)]
    _make_write_only(model, changed_paths)
    with suppress(TypeError, AttributeError, ValueError):
        if _WriteOnly not in map(type, compute_data(model, 0)) and (
            is_equal or find_nondeterminism(lambda: np.array(compute_data(make_model(), 0)), [make_model()])
        ):
            return
    location = " or ".join(dict.fromkeys(f"self.{format_path(path[:1])}" for path in changed_paths))
    raise ValueError(
        f"{name} carries state in {location or 'self'} from one call to the next, but examples are "
        "independent: reset that state at the start of __call__, pass it as part of the example, keep it "
        "outside the model, or call model(x) directly"
    )


def _has_changed(before: Any, after: Any) -> bool:
    if before is after:  # an array that changes in place is judged by the outputs
        return False
    before, after = (x.data if isinstance(x, Value) else x for x in (before, after))
    is_comparable = isinstance(after, (Real, str, np.ndarray))
    return is_comparable and not np.array_equal(before, after)


def _make_write_only(model: Any, paths: list[TreePath]) -> None:
    targets = []
    for path in paths:
        while not isinstance(path[-1], Attribute) and not hasattr(
            get_subtree(model, path[:-1]), "__setitem__"
        ):
            path = path[:-1]  # a tuple is replaced whole
        targets.append((get_subtree(model, path[:-1]), path[-1]))
    for owner, key in targets:
        if isinstance(key, Attribute):
            object.__setattr__(owner, key.name, _WriteOnly())
        else:
            owner[key] = _WriteOnly()
