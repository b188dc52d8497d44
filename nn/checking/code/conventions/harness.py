"""Running a network's forward and backward passes on generated data."""

import ast
import copy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from autodiff.trees import TreePath, get_subtree
from nn._internal.validation import Array
from nn.checking.code.conventions.arguments import (
    BoundCall,
    find_definition,
    list_returned_names,
    list_roles,
)
from nn.checking.code.conventions.networks import NetworkInstance, select_functions
from nn.checking.code.conventions.request import CheckRequest
from nn.checking.code.names import get_role, has_function_role
from nn.checking.code.oracle.parameters import walk_arrays

EXAMPLE_COUNT, _MINI_BATCH_SIZE = 9, 3
# These replace defaults, attributes and globals too.
_SETTING_ROLES = ("epochs", "example_count", "learning_rate")
OVERRIDDEN_ROLES = ("inputs", "targets", *_SETTING_ROLES)
_NIELSEN_ATTRIBUTES = {"nabla_w": "weights", "nabla_b": "biases"}


class Layout(NamedTuple):
    """How the examples are passed. `arrange` takes a matrix with a row for each example."""

    description: str
    arrange: Callable[[Array], Any]
    example_axis: int | None = None  # None for one example at a time
    is_wrapped: bool = False  # whether the backward pass gets a batch of examples, and the forward pass one


LAYOUTS = [
    Layout(f"{EXAMPLE_COUNT} examples in rows", lambda X: X, 0),
    Layout(f"{EXAMPLE_COUNT} examples in columns", lambda X: X.T, -1),
    Layout("one example in a column", lambda X: X[:1].T),
    Layout("one example in a row", lambda X: X[:1]),
    Layout("one example in a vector", lambda X: X[0]),
    Layout("one example in a list", lambda X: X[0].tolist()),
    Layout("a batch of vectors", lambda X: X[0], is_wrapped=True),
    Layout("a batch of columns", lambda X: X[:1].T, is_wrapped=True),
]


class Scope(NamedTuple):
    """The values that the next call can be given."""

    by_role: dict[str, Any]
    by_name: dict[str, Any]
    optional_roles: tuple[str, ...] = OVERRIDDEN_ROLES  # those that replace a parameter's default

    def bind_call(self, function: Callable[..., Any], *fallbacks: Sequence[str]) -> BoundCall:
        """A call of `function` with these values."""
        available = [roles for roles in fallbacks if self.by_role.keys() >= set(roles)]
        return BoundCall(function, self.by_name, self.by_role, self.optional_roles, available)


@dataclass
class Harness:
    """One guess at how to call a network.

    values       the arguments by role
    output_path  where the outputs are in the forward pass's result or, if it returns None, in the object
    targets      the targets shaped like the outputs, whichever encoding `values` has
    pipeline     the names of the functions that run after the forward pass
    is_step      whether they update the weights; otherwise the last one returns the gradient
    reads_locals whether the forward pass returns labels, so that its local variables stand for its result
    stores_gradient  whether the gradient is read from the object's attributes
    mini_batch   the inputs of each example, if only the pipeline takes a batch
    """

    request: CheckRequest
    instance: NetworkInstance
    layout: Layout
    values: dict[str, Any]
    forward_name: str = ""
    output_path: TreePath = ()
    targets: Array = field(default_factory=lambda: np.empty(0))
    pipeline: tuple[str, ...] = ()
    is_step: bool = False
    reads_locals: bool = False
    stores_gradient: bool = False
    mini_batch: Sequence[Any] = ()
    _calls: dict[str, tuple[BoundCall, list[str]]] = field(default_factory=dict, init=False)

    @cached_property
    def is_nielsen(self) -> bool:
        """Whether this is the `backprop` of Nielsen's `Network`, which returns nabla_b and nabla_w."""
        returned_names = list_returned_names(self.instance.functions[self.pipeline[-1]])
        has_attributes = all(hasattr(self.instance.params, name) for name in _NIELSEN_ATTRIBUTES.values())
        return has_attributes and set(returned_names) == _NIELSEN_ATTRIBUTES.keys()

    @property
    def is_exact(self) -> bool:
        """Whether functions return a gradient for a dict of weights, which then allows for no factor."""
        return isinstance(self.instance.params, dict) and not self.instance.is_unpacked and not self.is_step

    @property
    def is_batch(self) -> bool:
        """Whether several examples are passed at once."""
        return self.layout.example_axis is not None or bool(self.mini_batch)

    @property
    def expects_batch(self) -> bool:
        """Whether the backward pass counts its examples, as in `m = X.shape[1]`."""
        functions = [self.instance.functions[name] for name in self.pipeline[:1]]
        for definition in filter(None, map(find_definition, functions)):
            for node in ast.walk(definition):
                match node:
                    case ast.Assign([ast.Name(name)], ast.Subscript(ast.Attribute(ast.Name(data), "shape"))):
                        is_data = get_role(data) in ("inputs", "targets", "outputs")
                        if is_data and get_role(name) == "example_count":
                            return not has_function_role(definition.name, "train")  # that may loop over them
        return False

    @property
    def holds_targets(self) -> bool:
        """Whether the targets were given to the constructor."""
        return self.instance.is_object and "targets" in list_roles(type(self.instance.params))

    @cached_property
    def shares_lam(self) -> bool:
        """Whether the backward pass and a cost both take λ, so that neither may be left at its default."""
        functions = self.instance.functions
        groups = [functions[name] for name in self.pipeline[:1]], select_functions(functions, "cost").values()
        return all(any("lam" in list_roles(function) for function in group) for group in groups)

    @cached_property
    def _reset_names(self) -> list[str]:
        """The methods, such as `zero_grad`, that prepare a backward pass which accumulates."""
        functions = select_functions(self.instance.functions, "reset") if self.instance.is_object else {}
        return [name for name, function in functions.items() if not list_roles(function)]

    def list_own_costs(self) -> dict[str, Callable[..., Any]]:
        """The cost functions that belong to the network, by name."""
        costs = select_functions(self.instance.functions, "cost")
        for name, value in getattr(self.instance.params, "__dict__", {}).items():
            # Nielsen's network2.py keeps a class with a static method `fn`.
            function = getattr(value, "fn", None) or getattr(value, "cost", None) or value
            if has_function_role(name, "cost") and callable(function):
                costs[f"self.{name}"] = function
        return costs

    def measure_generality(self) -> tuple[bool, int]:
        """A sort key. One example hides a wrong sum over examples, and few layers a wrong index."""
        return self.is_batch, sum(array.ndim > 1 for _, _, array in walk_arrays(self.instance.params))

    def is_more_general_than(self, other: Harness) -> bool:
        """Whether this has a batch that the code expects and `other` lacks, or else more layers."""
        is_comparable = self.is_batch == other.is_batch or self.expects_batch
        return is_comparable and self.measure_generality() > other.measure_generality()

    def draw_inputs(self, count: int) -> list[Any]:
        """Random inputs in the format of those in `values`."""
        inputs = self.values["inputs"]
        arrays = np.random.default_rng(1).normal(0, np.std(inputs) or 1, (count, *np.shape(inputs)))
        return arrays.tolist() if isinstance(inputs, list) else list(arrays)

    def replace_values(self, **values: Any) -> Harness:
        """The same calls with other arguments."""
        harness = copy.copy(self)
        harness.values = self.values | values
        return harness

    def make_mini_batch(self) -> Harness:
        """The harness whose pipeline gets several of the examples that the forward pass takes singly."""
        values = self.values | {"example_count": _MINI_BATCH_SIZE}
        return replace(self, values=values, mini_batch=self.draw_inputs(_MINI_BATCH_SIZE))

    def split_examples(self) -> list[Harness]:
        """A harness for each call of the forward pass that the loss needs."""
        return [self.replace_values(inputs=inputs) for inputs in self.mini_batch] or [self]

    def append_update(self, name: str) -> Harness:
        """The step that the function `name` makes. One that takes a batch runs the backward pass itself."""
        if "batch" in list_roles(self.instance.functions[name]) and not self.is_batch:
            return replace(self.make_mini_batch(), pipeline=(name,), is_step=True)
        return replace(self, pipeline=(*self.pipeline, name), is_step=True)

    def invert_targets(self) -> Harness:
        """The same harness with 1 − y for each target y."""
        targets = self.values["targets"]
        inverted = (1 - np.array(targets)).tolist() if isinstance(targets, list) else 1 - targets
        return replace(self, values=self.values | {"targets": inverted}, targets=1 - self.targets)

    def call_forward(self) -> tuple[Any, Scope]:
        """The result of the forward pass, and the scope after it."""
        scope = self._make_scope()
        call = partial(self._call_function, self.forward_name, scope, ["inputs"], ["inputs", "parameters"])
        return _capture_locals(call, self.forward_name) if self.reads_locals else call(), scope

    def compute_outputs(self) -> tuple[Array, Scope]:
        """A copy of the outputs, and the scope with them and the cache in it."""
        result, scope = self.call_forward()
        outputs = get_subtree(self.instance.params if result is None else result, self.output_path)
        is_pair = isinstance(result, tuple) and len(result) == 2 and len(self.output_path) == 1
        scope.by_role.update(outputs=outputs, cache=result[1 - self.output_path[0]] if is_pair else result)
        if not self._calls[self.forward_name][0].uses_role("activations"):
            del scope.by_role["activations"]  # a later call means the layers' outputs, and not names
        return np.array(outputs, float), scope

    def run_backward(self) -> Any:
        """Run the forward pass and the pipeline. Returns the last result; several values come as a dict."""
        scope, first_name = self.compute_outputs()[1], self.pipeline[0]
        all_inputs = [copy.copy(x) for x in self.mini_batch or [self.values["inputs"]]]
        targets = self.values["targets"]
        if self.layout.is_wrapped:
            scope.by_role.update(inputs=np.array(all_inputs), targets=np.array([targets] * len(all_inputs)))
        scope.by_role["example"] = scope.by_role["inputs"], scope.by_role["targets"]
        if self.mini_batch:
            scope.by_role["batch"] = [(inputs, copy.copy(targets)) for inputs in all_inputs]
            scope.by_name["n"] = 10 * _MINI_BATCH_SIZE  # Nielsen's number of training examples
        for name in self._reset_names:
            self.instance.functions[name]()
        fallbacks = [["inputs", "targets"], ["inputs", "targets", "cache"], ["targets", "cache"]]
        result = self._call_function(first_name, scope, *fallbacks)
        for name in self.pipeline[1:]:
            scope.by_role["gradients"] = result
            result = self._call_function(name, scope)
        names = self._calls[self.pipeline[-1]][1]
        if _is_named_sequence(result, names):
            result = dict(zip(map(_NIELSEN_ATTRIBUTES.get, names) if self.is_nielsen else names, result))
        if not self.instance.is_object:
            self._store_returned_weights(result, names)
        return self.instance.params if self.stores_gradient else result

    def uses_targets(self) -> bool:
        """Whether the pipeline is given the targets, or the constructor was."""
        calls = (call for call, _ in self._calls.values())
        return self.holds_targets or any(x.uses_role("targets") or x.uses_role("example") for x in calls)

    def describe_calls(self) -> str:
        """The calls that `run_backward` makes."""
        calls = (str(self._calls[name][0]) for name in dict.fromkeys([self.forward_name, *self.pipeline]))
        return (
            f"{', then '.join(calls)}, with {'a mini-batch' if self.mini_batch else self.layout.description}"
        )

    def _make_scope(self) -> Scope:
        by_role = self.values | {role: copy.copy(self.values[role]) for role in ("inputs", "targets")}
        self.request.override_globals({role: by_role[role] for role in OVERRIDDEN_ROLES})
        params, roles = self.instance.params, (*OVERRIDDEN_ROLES, *(["lam"] if self.shares_lam else []))
        if self.instance.is_object:
            for name, value in list(getattr(params, "__dict__", {}).items()):
                if (role := get_role(name) or "") in _SETTING_ROLES and isinstance(value, (int, float)):
                    # An attribute keeps its sign, as after self.lr = -lr.
                    vars(params)[name] = -abs(by_role[role]) if value < 0 else abs(by_role[role])
            return Scope(by_role, {}, roles)
        if self.instance.is_unpacked:
            return Scope(by_role | {"parameters": tuple(params.values())}, dict(params), roles)
        return Scope(by_role | {"parameters": params}, {}, roles)

    def _call_function(self, name: str, scope: Scope, *fallbacks: Sequence[str]) -> Any:
        """Call a function, and add what it returns to `scope` under the names in its `return` statement."""
        if name not in self._calls:
            function = self.instance.functions[name]
            self._calls[name] = scope.bind_call(function, *fallbacks), list_returned_names(function)
        call, names = self._calls[name]
        result = call(scope.by_role, scope.by_name)
        items = (
            zip(names, result)
            if _is_named_sequence(result, names)
            else zip(names, [result] if len(names) == 1 else [])
        )
        # A forward pass often reuses x or y for its outputs.
        scope.by_name.update({key: x for key, x in items if get_role(key) not in ("inputs", "targets")})
        return result

    def _store_returned_weights(self, result: Any, names: list[str]) -> None:
        params, last_name = self.instance.params, self.pipeline[-1]
        weight_names = [name for name in names if get_role(name) == "parameters"]
        if weight_names and len(names) > 1:
            result = result[weight_names[0]]
        elif not weight_names and not self.instance.is_unpacked and has_function_role(last_name, "backward"):
            return  # a dict of gradients may have the keys of the weights
        if isinstance(params, dict) and isinstance(result, dict):
            params.update({name: value for name, value in result.items() if name in params})
        elif isinstance(params, list) and isinstance(result, (list, tuple)) and len(result) == len(params):
            params[:] = result


def _capture_locals(call: Callable[[], Any], function_name: str) -> dict[str, Any]:
    """Run `call`, and return the arrays among the local variables of the function `function_name`."""
    variables: dict[str, Any] = {}

    def record_locals(frame: Any, event: str, result: Any) -> None:
        if event == "return" and frame.f_code.co_name == function_name:
            variables.update({name: x for name, x in frame.f_locals.items() if isinstance(x, np.ndarray)})

    previous = sys.getprofile()
    sys.setprofile(record_locals)
    try:
        call()
    finally:
        sys.setprofile(previous)
    return variables


def _is_named_sequence(result: Any, names: list[str]) -> bool:
    return isinstance(result, (tuple, list)) and len(result) == len(set(names)) > 1
