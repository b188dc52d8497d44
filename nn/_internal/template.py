"""A model as a function of θ. Whether it is a standard MLP or any other Module is decided here, once."""

import copy
import reprlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

import autodiff
from autodiff import Value
from autodiff.trees import format_path
from nn._internal import frames, model_state, parameter_tree
from nn._internal.examples import Examples
from nn._internal.outputs import convert_outputs_to_array
from nn._internal.parameter_layout import compute_layer_slices
from nn._internal.validation import Array, convert_to_array


class ModelTemplate:
    """Makes copies of a model that have other parameters.

    With `is_snapshot`, `template` is itself a copy, which later changes to the model do not reach.
    `user_code` lists the functions and objects that the compiler must verify.
    """

    def __init__(self, model: Any, is_snapshot: bool = False) -> None:
        self.template, self.is_standard = model, type(model).is_standard and model.is_standard
        if self.is_standard:
            self.parameters, self._shapes = model.list_weights(), list(pairwise(sizes := model.sizes))
            self._has_bias = model.layers[0].neurons[0].b is not None
            self._layer_slices = compute_layer_slices(sizes, self._has_bias)
        else:
            self.parameters = parameter_tree.list_parameters(model)
        self.original_parameters = self.parameters
        self._shared_attributes: dict[int, Any] | None = None
        if is_snapshot:  # only the structure of a standard MLP is read, so it needs no new Values
            parameters = self.parameters if self.is_standard else [Value(x.data) for x in self.parameters]
            self.template = self.bind_parameters(parameters, copies_arrays=True)
            self.parameters, self._shared_attributes = parameters, None
        self.user_code = list(filter(callable, model.activations)) if self.is_standard else [self.template]

    def bind_parameters(self, nodes: Sequence[Any], copies_arrays: bool = False) -> Any:
        """A copy of the model that uses `nodes` as its parameters."""
        if self.is_standard:
            net, nodes = copy.copy(self.template), list(nodes)
            net.layers = [
                type(layer)(n_in, n_out, layer._activation, bias=self._has_bias, weights=nodes[layer_slice])
                for layer, (n_in, n_out), layer_slice in zip(net.layers, self._shapes, self._layer_slices)
            ]
            return net
        if self._shared_attributes is None:
            self._shared_attributes = parameter_tree.find_shared_attributes(self.template)
        memo = self._shared_attributes | dict(zip(map(id, self.parameters), nodes))
        if copies_arrays:
            memo = {key: x for key, x in memo.items() if not isinstance(x, np.ndarray)}
        return copy.deepcopy(self.template, memo)

    def make_model(self, theta: Any) -> Any:
        """An independent copy of the model with these parameters."""
        leaves = list(map(Value, convert_to_array(theta, "the vector of weights").tolist()))
        return self.bind_parameters(leaves, copies_arrays=True)

    def compute_outputs(self, inputs: Examples) -> Array:
        """The model's outputs, with a row for each example."""
        theta = np.array([parameter.data for parameter in self.parameters])
        shapes: set[tuple[int, ...]] = set()

        def list_outputs(nodes: Any, x: Any) -> list[Any]:
            model = self.bind_parameters(nodes)
            snapshot = None if shapes or self.is_standard else model_state.AttributeSnapshot(model)
            outputs = convert_outputs_to_array(model(inputs.format.restore_example(x)))
            if snapshot and not snapshot.is_current():
                model_state.validate_stateless(lambda: self.make_model(theta), inputs)
            shapes.add(outputs.shape)
            if len(shapes) > 1:
                raise ValueError(
                    f"predict needs outputs of one shape, but got {sorted(shapes)}: call model(x)"
                )
            return list(outputs.flat)

        table = autodiff.tabulate(list_outputs, theta, inputs.rows, gradient=False, user_code=self.user_code)
        return table.values.reshape(len(inputs.rows), *shapes.pop())

    def validate_labels(self, X: Any, Y: Any = None) -> None:
        """Raise a ValueError if labels show that matching rows or columns by position may be wrong."""
        frames.validate_row_order(X, Y)
        model = self.template
        if model.feature_names is None:
            frames.validate_column_order(X)
        if not self.is_standard:
            _validate_submodule_names(model, X, "X", "feature_names")
            _validate_submodule_names(model, Y, "Y", "class_names")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_shared_attributes": None}  # keyed by the ids of this process


def _validate_submodule_names(model: Any, data: Any, argument: str, attribute: str) -> None:
    """A sub-module receives bare numbers, so it cannot match its own names to the columns."""

    def has_names(node: Any) -> bool:
        return hasattr(type(node), "named_parameters") and getattr(node, attribute, None) is not None

    actual = None if has_names(model) else frames.find_names(data)
    for path, node in parameter_tree.walk_model(model, has_names) if actual else ():
        expected = tuple(map(str, getattr(node, attribute))) if has_names(node) else ()
        if expected != actual and sorted(expected) == sorted(actual or ()):
            raise ValueError(
                f"{argument} has the columns of model.{format_path(path)}.{attribute} in another order: "
                f"set model.{attribute} to the order that {type(model).__name__} expects, such as "
                f"{reprlib.repr(expected)}, or pass np.asarray({argument}) to match them by position"
            )
