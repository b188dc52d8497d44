"""Checks that a model's result depends only on its parameters, its constants and one example."""

import inspect
import random
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from autodiff import Value
from autodiff.trees import TreePath, flatten_tree, format_path
from nn._internal.examples import Examples
from nn._internal.outputs import normalize_outputs
from nn._internal.parameter_tree import FLAT_CONTAINERS, list_parameters, walk_model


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


def validate_stateless(make_model: Callable[[], Any], inputs: Examples) -> None:
    """Each example runs on a new copy, so what a call stores in the model must not affect a later call.

    A used model must give the outputs of a new one, and repeating a call must change no number in it.
    """
    model = make_model()
    generator_states = [(x, x.__getstate__()) for x in _list_generators(model)]

    def run_model(model: Any, index: int) -> Any:
        for generator, state in generator_states:  # every call draws the same random numbers
            generator.__setstate__(state)
        return normalize_outputs(model(inputs.restore_example(index)))

    name, initial_parameters = type(model).__name__, set(list_parameters(model))
    graph = collect_nodes(run_model(model, 0))
    parameters, changed_paths = set(list_parameters(model)), []
    for index in -1, 0:  # a running maximum changes only with the example
        if _read_numbers(run_model(model, index)) != _read_numbers(run_model(make_model(), index)):
            changed_paths.append(())
    if set(list_parameters(model)) == parameters and not graph.isdisjoint(parameters - initial_parameters):
        raise ValueError(
            f"{name} creates weights in its first call, too late for them to be its parameters: create them "
            "in __init__, or call the model once beforehand"
        )
    numbers = _read_numbers(model)  # equal outputs do not show a counter whose effect comes late
    run_model(model, 0)
    changed_paths += [path for path, x in _read_numbers(model).items() if numbers.get(path, x) != x]
    if changed_paths:
        location = " or ".join({f"self.{format_path(path[:1])}": None for path in changed_paths if path})
        raise ValueError(
            f"{name} carries state in {location or 'self'} from one call to the next, but examples are "
            "independent: reset that state at the start of __call__, pass it as part of the example, keep it "
            "outside the model, or call model(x) directly; if it is random, keep the generator in self"
        )


def _list_generators(model: Any) -> list[Any]:
    """The random generators in the model, in its class's module, and behind `random` and `np.random`."""
    functions: list[Any] = [random.random, np.random.random]
    nodes = [*(function.__self__ for function in functions), *(x for _, x in walk_model(model))]
    nodes += getattr(inspect.getmodule(type(model)), "__dict__", {}).values()
    generator_types = random.Random, np.random.RandomState, np.random.Generator
    return [getattr(x, "bit_generator", x) for x in nodes if type(x) in generator_types]


def _read_numbers(tree: Any) -> dict[TreePath, bytes | str]:
    """The numbers, arrays and strings in `tree`, in a form in which NaN equals itself."""
    entries = ((path, x.data if isinstance(x, Value) else x) for path, x in walk_model(tree))
    return {
        path: x.tobytes() if isinstance(x, np.ndarray) else str(x)
        for path, x in entries
        if isinstance(x, (Real, str, np.ndarray))
    }
