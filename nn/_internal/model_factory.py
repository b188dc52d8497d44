"""A model as a function of θ. `make_factory` decides, once, whether it is a standard MLP or any Module."""

import copy
import reprlib
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

import autodiff
from autodiff import Value
from autodiff.trees import format_path
from nn._internal import examples, frames, model_state, parameter_tree, validation
from nn._internal.examples import Examples
from nn._internal.model_state import AttributeSnapshot
from nn._internal.outputs import convert_outputs_to_array, infer_output_activation
from nn._internal.parameter_layout import compute_layer_slices
from nn._internal.validation import Array


def make_factory(model: Any, is_snapshot: bool = False) -> ModelFactory:
    """The factory of copies of `model`. With `is_snapshot`, later changes to the model do not reach it."""
    is_standard = type(model).is_standard and model.is_standard  # not a user's own attribute of that name
    return (MLPFactory if is_standard else ModelFactory)(model, is_snapshot)


class ModelFactory:
    """Makes copies of any Module that have other parameters, by copying its attributes."""

    def __init__(self, model: Any, is_snapshot: bool) -> None:
        self.template = model
        self.parameters = self.original_parameters = parameter_tree.list_parameters(model)
        if is_snapshot:
            parameters = [Value(x.data) for x in self.parameters]
            self.template, self.parameters = self.bind_parameters(parameters, copies_arrays=True), parameters
            del self._shared_attributes
        self.user_code = [self.template]  # what the compiler must verify

    def bind_parameters(self, nodes: Sequence[Any], copies_arrays: bool = False) -> Any:
        """A copy of the model that uses `nodes` as its parameters."""
        memo = self._shared_attributes | dict(zip(map(id, self.parameters), nodes))
        if copies_arrays:
            memo = {key: x for key, x in memo.items() if not isinstance(x, np.ndarray)}
        return copy.deepcopy(self.template, memo)

    @cached_property
    def _shared_attributes(self) -> dict[int, Any]:
        return parameter_tree.find_shared_attributes(self.template)

    def make_model(self, theta: Any) -> Any:
        """An independent copy of the model with these parameters."""
        leaves = list(map(Value, validation.convert_to_array(theta, "the vector of weights").tolist()))
        return self.bind_parameters(leaves, copies_arrays=True)

    @cached_property
    def weight_indices(self) -> Any:
        """For a model with layers, the index in θ of each entry of the unrolled Θ matrices."""
        indices = {node: k for k, node in enumerate(self.parameters)}
        return [indices[weight] for weight in self.template.list_weights()]

    def read_inputs(self, X: Any) -> Examples:
        """X as validated rows."""
        return examples.read_inputs(X, self.template)

    def take_snapshot(self, model: Any) -> AttributeSnapshot | None:
        """The attributes of a copy, or None if no call can change them."""
        return AttributeSnapshot(model)

    def infer_output_activation(self, inputs: Examples) -> Any:
        """The g of the model's outputs."""
        model = self.make_model([x.data for x in self.parameters])
        return infer_output_activation(model(inputs.restore_example(0)))

    def compute_outputs(self, inputs: Examples) -> Array:
        """The model's outputs, with a row for each example."""
        theta = np.array([parameter.data for parameter in self.parameters])
        shapes: set[tuple[int, ...]] = set()

        def list_outputs(nodes: Any, x: Any) -> list[Any]:
            model = self.bind_parameters(nodes)
            snapshot = None if shapes else self.take_snapshot(model)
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
        if self.template.feature_names is None:
            frames.validate_column_order(X)
        for model in self.user_code:
            _validate_submodule_names(model, X, "X", "feature_names")
            _validate_submodule_names(model, Y, "Y", "class_names")

    def __getstate__(self) -> dict[str, Any]:
        return {k: x for k, x in vars(self).items() if k != "_shared_attributes"}  # ids of this process


class MLPFactory(ModelFactory):
    """Makes copies of a standard MLP, by calling the constructors of its layers."""

    weight_indices = slice(None)

    def __init__(self, model: Any, is_snapshot: bool) -> None:
        self.template, self._sizes = model, model.sizes
        self.parameters = self.original_parameters = model.list_weights()
        self.user_code = list(filter(callable, model.activations))
        self._has_bias = model.layers[0].neurons[0].b is not None
        self._layer_slices = compute_layer_slices(self._sizes, self._has_bias)
        if is_snapshot:  # only the template's structure is read, so it needs no new Values
            self.template = self.bind_parameters(self.parameters)

    def bind_parameters(self, nodes: Sequence[Any], copies_arrays: bool = False) -> Any:
        net, nodes, shapes = copy.copy(self.template), list(nodes), pairwise(self._sizes)
        net.layers = [
            type(layer)(n_in, n_out, layer._activation, bias=self._has_bias, weights=nodes[layer_slice])
            for layer, (n_in, n_out), layer_slice in zip(net.layers, shapes, self._layer_slices)
        ]
        return net

    def read_inputs(self, X: Any) -> Examples:
        array = validation.convert_to_array(frames.align_features(X, self.template.feature_names), "X")
        rows, is_flat = validation.reshape_to_rows(array, self._sizes[0], "X", "input")
        return Examples(rows, examples.ExampleFormat(rows.shape[1:]), is_flat)

    def take_snapshot(self, model: Any) -> None:
        return None

    def infer_output_activation(self, inputs: Examples) -> Any:
        return self.template.activations[-1]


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
