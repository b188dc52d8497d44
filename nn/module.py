"""The base class of every model built from Values."""

import reprlib
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from types import FunctionType
from typing import Any, Self

import numpy as np

from autodiff import Value
from autodiff.formatting import format_count
from nn._internal import frames, metrics, model_file, parameter_tree, validation
from nn._internal.model_factory import make_factory
from nn._internal.model_file import FilePath
from nn._internal.parameter_tree import NamedValues
from nn._internal.recording import record
from nn._internal.validation import Array

__all__ = ["Module", "record"]


class Module:
    """A model. A subclass stores Values in its attributes and defines `__call__(x)` for one example.

    >>> class Line(Module):
    ...     def __init__(self):
    ...         self.slope, self.intercept = Value(2.0), Value(1.0)
    ...
    ...     def __call__(self, x):
    ...         return self.slope * x[0] + self.intercept
    >>> Line().state_dict()
    {'slope': 2.0, 'intercept': 1.0}
    >>> Line().predict([[0], [10]]).tolist()
    [[1.0], [21.0]]
    """

    __slots__ = ("__dict__", "__weakref__", "_declared_paths")  # so that vars(model) is the user's own

    feature_names: tuple[str, ...] | None = None
    class_names: tuple[str, ...] | None = None
    example_shape: tuple[int, ...] | None = None  # in training, if an example had several axes
    is_standard: Any = False  # only an MLP can be
    _accepts_class_indices = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not cls.__module__.startswith("nn."):
            wrappers = {"__init__": _wrap_init, "__post_init__": _wrap_init, "__call__": _wrap_call}
            for name, wrap_method in wrappers.items():
                if isinstance(method := vars(cls).get(name), FunctionType):
                    setattr(cls, name, wrap_method(method))

    def __post_init__(self, *init_variables: Any) -> None:
        """Called by a dataclass, whose `__init__` is generated too late to be wrapped."""
        parameter_tree.declare_values(self)

    def __call__(self, x: Any) -> Any:
        """The outputs for one example. As in PyTorch, a subclass may define `forward(x)` instead."""
        if not hasattr(self, "forward"):
            raise NotImplementedError(f"{type(self).__name__} must define __call__(self, x) for one example")
        return self.forward(frames.align_features(x, self.feature_names))

    def parameters(self) -> list[Value]:
        """The leaf Values in attributes, nested lists, dicts, arrays and sub-modules, each once."""
        return parameter_tree.collect_parameters(self)

    def named_parameters(self) -> list[tuple[str, Value]]:
        """(name, parameter) pairs in the order of `parameters`, with names such as "layers[0].w[2]"."""
        return list(parameter_tree.name_values(self).parameters.items())

    def zero_grad(self) -> None:
        """Reset the gradients, which otherwise accumulate over backward passes."""
        for parameter in self.parameters():
            parameter.grad = 0.0

    def unroll(self) -> Array:
        """The parameters' data as a new vector, in the order of `parameters`."""
        return np.array([parameter.data for parameter in parameter_tree.list_parameters(self)])

    def roll(self, vector: Any) -> None:
        """Set all parameters from a vector in the order of `unroll`."""
        parameters = parameter_tree.list_parameters(self)
        for parameter, data in zip(parameters, _validate_vector(vector, len(parameters))):
            parameter.data = data

    def with_parameters(self, nodes: Iterable[Any]) -> Self:
        """A copy that uses these very Values as its parameters. A Value listed twice ties two weights."""
        nodes, factory = list(nodes), make_factory(self)
        _validate_shape((len(nodes),), len(factory.parameters))
        return factory.bind_parameters(nodes)  # type: ignore[no-any-return]

    def with_theta(self, vector: Any) -> Self:
        """An independent copy with this unrolled vector as its parameters."""
        factory = make_factory(self)
        return factory.make_model(_validate_vector(vector, len(factory.parameters)))  # type: ignore[no-any-return]

    def copy(self) -> Self:
        """An independent copy, such as one to keep from before training."""
        return Module.with_theta(self, Module.unroll(self))

    def state_dict(self) -> dict[str, float]:
        """The data of each parameter, and then of each frozen Value, by name."""
        return {name: x.data for group in parameter_tree.name_values(self) for name, x in group.items()}

    def load_state_dict(self, state: Mapping[str, float]) -> None:
        """Set the Values by name. If a name is missing or unexpected, nothing changes.

        A state that names no frozen Value leaves all of those as they are.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"state must map names to numbers, but is a {type(state).__name__}")
        values = parameter_tree.name_values(self)
        optional_names = values.frozen.keys() if values.frozen.keys().isdisjoint(state) else ()
        _assign_weights(self, values, state, optional_names)

    def save_weights(self, path: FilePath) -> None:
        """Write `state_dict()`, and any feature names, class names and example shape, as JSON."""
        parameters, frozen, extra = values = parameter_tree.name_values(self)
        content: dict[str, Any] = {"example_shape": list(self.example_shape)} if self.example_shape else {}
        groups = {"weights": parameters | frozen} | ({"extra_weights": extra} if extra else {})
        with model_file.prefix_errors(path):
            for key, group in groups.items():
                content[key] = {name: _validate_weight(x.data, name) for name, x in group.items()}
        needs_format_3 = bool(extra or parameter_tree.list_format_3_names(self, values))
        model_file.write_model(path, content, self.feature_names, self.class_names, needs_format_3)

    def load_weights(self, path: FilePath) -> None:
        """Restore what `save_weights` wrote."""
        with model_file.prefix_errors(path):
            content, values = model_file.read_model(path, "weights"), parameter_tree.name_values(self)
            known_names = values.parameters | values.frozen | values.extra
            state = {name: x for name, x in content.get("extra_weights", {}).items() if name in known_names}
            optional_names = parameter_tree.list_format_3_names(self, values) if content["format"] < 3 else ()
            _assign_weights(self, values, state | content["weights"], optional_names)
        self.feature_names, self.class_names = content["feature_names"], content["class_names"]
        self.example_shape = tuple(content.get("example_shape", ())) or None

    def predict(self, X: Any) -> Array:
        """The outputs as an array with a row for each example, or without that axis for one example."""
        factory = make_factory(self)
        if frames.has_labels(X):
            factory.validate_labels(X)
        inputs = factory.read_inputs(X)
        outputs = factory.compute_outputs(inputs)
        return outputs[0] if inputs.is_flat else outputs

    def accuracy(self, X: Any, Y: Any, threshold: float | None = None) -> float:
        """The fraction of rows classified correctly.

        With one-hot targets, the largest output is the prediction. With one output, multi-label targets
        or a given `threshold`, each output is thresholded, and a row is correct if all its outputs are.
        """
        factory = make_factory(self)
        factory.validate_labels(X, Y)
        inputs = factory.read_inputs(X)
        outputs = factory.compute_outputs(inputs)
        if outputs.ndim > 2:
            raise ValueError(
                f"accuracy needs one list of outputs for each example, but they have shape "
                f"{outputs.shape[1:]}: compare predict(X).argmax(axis=-1) with the targets"
            )
        m, class_count = outputs.shape
        if self._accepts_class_indices and class_count > 1 and np.shape(Y) in ((m,), (m, 1)):
            indices = validation.validate_targets(Y, 1, m)
            validation.validate_class_indices(indices, class_count, allows_padding=False)
            Y = indices == np.arange(class_count)
        Y = validation.validate_targets(Y, class_count, m, self.class_names)
        return metrics.compute_accuracy(outputs, Y, factory.infer_output_activation(inputs), threshold)

    def _get_input_width(self) -> int | None:
        """The length of an example, or None if it may have any shape."""
        return None

    def __repr__(self) -> str:
        parameter_count = len(parameter_tree.list_parameters(self))
        return f"<{type(self).__name__} with {format_count(parameter_count, 'parameter')}>"


def _wrap_init(method: Callable[..., None]) -> Callable[..., None]:
    @wraps(method)
    def initialize_model(self: Module, /, *args: Any, **kwargs: Any) -> None:
        method(self, *args, **kwargs)
        parameter_tree.declare_values(self)

    return initialize_model


def _wrap_call(method: Callable[..., Any]) -> Callable[..., Any]:
    """A `__call__` that receives a row of a data frame in the order of `feature_names`."""

    @wraps(method)
    def call_model(self: Module, /, *args: Any, **kwargs: Any) -> Any:
        if args and self.feature_names is not None:
            args = frames.align_features(args[0], self.feature_names), *args[1:]
        return method(self, *args, **kwargs)

    return call_model


def _assign_weights(
    model: Module, named_values: NamedValues, state: Mapping[str, Any], optional_names: Iterable[str]
) -> None:
    """Set the model's Values from `state`, which names every parameter and frozen Value unless optional."""
    parameters, frozen, extra = named_values
    values, optional_names = parameters | frozen | extra, set(optional_names)
    required_names = [name for name in parameters | frozen if name not in optional_names]
    for kind, names, known_names in ("missing", required_names, state), ("unexpected", state, values):
        if mismatches := [name for name in names if name not in known_names]:
            raise ValueError(
                f"the weights do not fit this {type(model).__name__}: {len(mismatches):,} {kind}, "
                f"{reprlib.repr(mismatches)}; build the model with the sizes that it was saved with"
            )
    for name, data in [(name, _validate_weight(data, name)) for name, data in state.items()]:
        values[name].data = data


def _validate_shape(shape: tuple[int, ...], parameter_count: int) -> None:
    if shape != (parameter_count,):
        raise ValueError(f"this network has {parameter_count} weights, but got a vector of shape {shape}")


def _validate_vector(vector: Any, parameter_count: int) -> list[float]:
    array = validation.convert_to_array(vector, "the vector of weights")
    _validate_shape(np.atleast_1d(array.squeeze()).shape, parameter_count)
    return list(array.ravel().tolist())


def _validate_weight(data: Any, name: str) -> float:
    if type(data) is float and data - data == 0:  # finite
        return data
    array = validation.convert_to_array(data, f"the weight {name!r}")
    if array.ndim:
        raise ValueError(f"the weight {name!r} must be one number, but has shape {array.shape}")
    return float(array)
