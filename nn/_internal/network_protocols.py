"""What Neuron, Layer and MLP offer besides the forward pass: their weights by index, conversion and files."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from autodiff import Value
from autodiff.validation import validate_integer
from nn._internal import conversion, model_file, parameter_layout, parameter_tree
from nn._internal.model_file import FilePath
from nn._internal.parameter_layout import ByLayer
from nn.activations import Activation, get_activation_name
from nn.module import Module
lazy from nn.network import Layer, Neuron

type HiddenActivations = Activation | Sequence[Activation]

_BUILTIN_MODULE = "nn.network"
_GRAPH_REMEDY = "for one example, nn.explain(p, node) and nn.explore(p) apply the chain rule to its own graph"
_METHOD_NAMES = {"__call__", "forward", "compute_weighted_sum", "list_weights", "parameters"}


class BuiltinModule(Module):
    """The base of Neuron, Layer and MLP."""

    _activation: Activation = "linear"

    def list_weights(self) -> list[Value]:
        raise NotImplementedError

    def parameters(self) -> list[Value]:
        """The weights in the order of `list_weights`, each once, then any that a subclass or g adds."""
        if self._is_unmodified():
            return parameter_tree.remove_duplicates(self.list_weights())
        return parameter_tree.remove_duplicates([*self._list_first_parameters(), *super().parameters()])

    def _list_first_parameters(self) -> list[Value]:
        return self.list_weights()

    def zero_grad(self) -> None:
        """Reset the gradients, which otherwise accumulate over backward passes."""
        for parameter in self.list_weights() if self._is_unmodified() else self.parameters():
            parameter.grad = 0.0

    def _is_unmodified(self) -> bool:
        """Whether it computes as network.py says, and has no parameters but its weights."""
        if type(self).__module__ != _BUILTIN_MODULE and _adds_behavior(self):
            return False
        if callable(self._activation) and parameter_tree.is_model_part(self._activation):
            return False
        parts = vars(self).get("layers" if isinstance(self, MLPProtocols) else "neurons", ())
        return _METHOD_NAMES.isdisjoint(vars(self)) and all(
            type(part).__module__ == _BUILTIN_MODULE and part._is_unmodified() for part in parts
        )


def _adds_behavior(model: BuiltinModule) -> bool:
    """Whether an instance of a subclass overrides a method of the computation, or holds other leaves."""
    methods = [getattr(type(model), name) for name in _METHOD_NAMES if hasattr(type(model), name)]
    additions = {name: x for name, x in vars(model).items() if name not in ("layers", "neurons", "w", "b")}
    return any(not method.__module__.startswith("nn.") for method in methods) or any(
        isinstance(x, Value) and not x.parents for _, x in parameter_tree.walk_model(additions)
    )


def validate_standard_mlp(model: Module, operation: str, remedy: str = _GRAPH_REMEDY) -> None:
    """Raise a ValueError unless the textbook's matrix formulas, which `operation` needs, describe `model`."""
    if not model.is_standard:
        raise ValueError(
            f"{operation} needs a standard MLP, but this {type(model).__name__} is another Module, overrides "
            f"its forward pass, or has tied, frozen or extra parameters: {remedy}"
        )


def _format_bias_option(neuron: NeuronProtocols) -> str:
    return ", bias=False" if neuron.b is None else ""


class NeuronProtocols(BuiltinModule):
    """The base class of Neuron."""

    b: Value | None
    w: list[Value]

    @property
    def activation(self) -> Activation:
        """Its g. Softmax belongs to a whole layer, whose neurons are then linear."""
        return self._activation

    def _get_input_width(self) -> int | None:
        return len(self.w) if type(self).__module__ == _BUILTIN_MODULE else None

    def __repr__(self) -> str:
        return f"Neuron({len(self.w)}, {get_activation_name(self._activation)!r}{_format_bias_option(self)})"


class LayerProtocols(BuiltinModule):
    """The base class of Layer."""

    neurons: list[Neuron]

    @property
    def activation(self) -> Activation:
        """Its g: a name, or the user's function."""
        return self._activation

    def _get_input_width(self) -> int | None:
        return len(self.neurons[0].w) if type(self).__module__ == _BUILTIN_MODULE else None

    def __repr__(self) -> str:
        neuron, name = self.neurons[0], get_activation_name(self._activation)
        return f"Layer({len(neuron.w)}, {len(self.neurons)}, {name!r}{_format_bias_option(neuron)})"


class MLPProtocols(BuiltinModule):
    """The base class of MLP."""

    layers: list[Layer]
    _accepts_class_indices = False  # its views show a target for each output

    @classmethod
    def from_theta(
        cls,
        thetas: Any,
        activation: HiddenActivations = "sigmoid",
        output: Activation = "sigmoid",
        *,
        bias: bool = True,
    ) -> Self:
        """The network with these Θ matrices: a row for each unit, with its bias in column 0.

        A subclass's own `__init__`, which may take any arguments, does not run.
        """
        thetas = parameter_layout.validate_thetas(thetas)
        sizes = parameter_layout.validate_sizes([thetas[0].shape[1] - 1, *map(len, thetas)], bias)
        for l, theta in enumerate(thetas, 1):
            if not bias and theta[:, 0].any():
                raise ValueError(
                    f"bias=False needs zero biases, but those of Theta{l} (its column 0) are not; "
                    "for matrices with no bias column, use MLP.from_weights(weights, bias=False)"
                )
        weights = list(map(Value, parameter_layout.unroll_matrices(thetas, bias).tolist()))
        net = cls.__new__(cls)
        mlp_class: Any = next(base for base in cls.__mro__ if base.__module__ == _BUILTIN_MODULE)
        mlp_class.__init__(net, sizes, activation, output, bias=bias, weights=weights)
        return net

    @classmethod
    def from_weights(
        cls,
        weights: Any,
        biases: Any = None,
        activation: HiddenActivations = "sigmoid",
        output: Activation = "sigmoid",
        *,
        bias: bool = True,
        transposed: bool = False,
    ) -> Self:
        """The network with net = Wᵀx + B in each layer, where W is inputs × outputs.

        With `transposed=True`, each matrix is outputs × inputs, as in PyTorch, Nielsen and deeplearning.ai.
        """
        if biases is None and bias:
            raise ValueError("biases is missing: pass one vector for each layer, or bias=False")
        thetas = parameter_layout.convert_weights_to_thetas(weights, biases, transposed)
        return cls.from_theta(thetas, activation, output, bias=bias)

    @classmethod
    def from_torch(cls, sequential: Any) -> Self:
        """A copy of a `torch.nn.Sequential` of Linear layers and activations."""
        sequential = conversion.copy_torch_model(sequential)
        net = cls._from_description(conversion.describe_torch_model(sequential))
        conversion.validate_torch_outputs(sequential, net.predict, net.sizes[0])
        return net

    @classmethod
    def from_sklearn(cls, estimator: Any) -> Self:
        """A copy of a fitted `MLPClassifier` or `MLPRegressor`, with its feature and class names."""
        return cls._from_description(conversion.describe_sklearn_model(estimator))

    @classmethod
    def _from_description(cls, description: conversion.NetworkDescription) -> Self:
        *hidden_activations, output = description.activations
        net = cls.from_theta(description.thetas, hidden_activations, output, bias=description.has_bias)
        net.feature_names, net.class_names = description.feature_names, description.class_names
        net._validate_names()
        return net

    def weight(self, l: int, j: int, i: int) -> Value:
        """Θ⁽ˡ⁾ⱼᵢ as its Value: from unit i of layer l (0 is the bias) to unit j (from 1) of layer l + 1."""
        neurons = self.layers[validate_integer("the layer l", l, 1, len(self.layers), IndexError) - 1].neurons
        neuron = neurons[validate_integer(f"the row j of Θ{l}", j, 1, len(neurons), IndexError) - 1]
        if validate_integer(f"the column i of Θ{l}", i, 0, len(neuron.w), IndexError):
            return neuron.w[i - 1]
        if neuron.b is None:
            raise IndexError(f"this network has bias=False, so the column i of Θ{l} counts from 1, but got 0")
        return neuron.b

    @property
    def sizes(self) -> list[int]:
        """The number of units in each layer, the input layer first."""
        return [len(self.layers[0].neurons[0].w), *[len(layer.neurons) for layer in self.layers]]

    @property
    def activations(self) -> list[Activation]:
        """The g of each layer after the input: a name, or the user's function."""
        return [layer._activation for layer in self.layers]

    @property
    def has_bias(self) -> bool:
        """False for a network made with `bias=False`."""
        return any(layer.neurons[0].b is not None for layer in self.layers)

    @property
    def is_standard(self) -> bool:
        """Whether the textbook's formulas hold: nothing is overridden, and each weight is one parameter."""
        if not self._is_unmodified() or "softmax" in self.activations[:-1]:  # its Jacobian is not diagonal
            return False
        slices = parameter_layout.compute_layer_slices(self.sizes, self.layers[0].neurons[0].b is not None)
        return len(set(map(id, self.list_weights()))) == int(slices[-1].stop)

    @property
    def theta(self) -> ByLayer:
        """theta[l] is Θ⁽ˡ⁾, from layer l to layer l + 1, with the biases in column 0."""
        matrices = (
            [[0.0 if unit.b is None else unit.b.data, *[w.data for w in unit.w]] for unit in layer.neurons]
            for layer in self.layers
        )
        return ByLayer("theta", map(np.array, matrices))

    @property
    def W(self) -> ByLayer:
        """W[k] is the k-th weight matrix, inputs × outputs."""
        return ByLayer("W", (theta[:, 1:].T for theta in self.theta.values()))

    @property
    def B(self) -> ByLayer:
        """B[k] is the k-th vector of biases."""
        return ByLayer("B", (theta[:, 0] for theta in self.theta.values()))

    def save(self, path: FilePath) -> None:
        """Write the network as JSON, which `nn.load` reads back exactly."""
        if custom_names := [get_activation_name(g) for g in self.activations if callable(g)]:
            raise ValueError(
                f"cannot save {path}: a model file holds no code, and the activation {custom_names[0]} is "
                "your own; use save_weights and load_weights"
            )
        validate_standard_mlp(self, f"saving {path}", "use save_weights and load_weights")
        with model_file.prefix_errors(path):
            self._validate_names()
            thetas = [theta.tolist() for theta in parameter_layout.validate_thetas(self.theta)]
        content = ({} if self.has_bias else {"bias": False}) | {
            "activations": self.activations,
            "thetas": thetas,
        }
        model_file.write_model(path, content, self.feature_names, self.class_names)

    def _validate_names(self) -> None:
        n_in, n_out = self.sizes[0], self.sizes[-1]
        if self.feature_names is not None and len(self.feature_names) != n_in:
            raise ValueError(
                f"feature_names has {len(self.feature_names)} names, but there are {n_in} inputs"
            )
        if self.class_names is not None and len(self.class_names) not in (n_out, max(n_out, 2)):
            raise ValueError(f"class_names has {len(self.class_names)} names, but there are {n_out} outputs")

    def _list_first_parameters(self) -> list[Value]:
        return [parameter for layer in self.layers for parameter in layer.parameters()]

    def _get_input_width(self) -> int | None:
        return self.sizes[0] if type(self).__call__.__module__ == _BUILTIN_MODULE else None

    def __repr__(self) -> str:
        *hidden_names, output = map(get_activation_name, self.activations)
        hidden = hidden_names[0] if len(set(hidden_names)) == 1 else hidden_names
        options = f"{f', activation={hidden!r}' if hidden else ''}, output={output!r}"
        return f"{type(self).__name__}({self.sizes}{options}{_format_bias_option(self.layers[0].neurons[0])})"
