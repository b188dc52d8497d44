"""Reading PyTorch and scikit-learn networks by their attributes, so that neither library is imported."""

import copy
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from nn._internal.frames import Names
from nn._internal.parameter_layout import convert_weights_to_thetas, validate_weight_count
from nn._internal.validation import Array
from nn.activations import Activation

_TORCH_ACTIVATIONS = {"Sigmoid": "sigmoid", "Tanh": "tanh", "ReLU": "relu", "Softmax": "softmax"}
_SKLEARN_ACTIVATIONS = {"logistic": "sigmoid", "identity": "linear"}


class NetworkDescription(NamedTuple):
    """Everything that defines an MLP."""

    thetas: list[Array]
    activations: list[Activation]
    has_bias: bool = True
    feature_names: Names | None = None
    class_names: Names | None = None


def copy_torch_model(model: Any) -> Any:
    """A float64 copy of a `torch.nn.Sequential`. Even reading a weight may change one of its buffers."""
    if _get_torch_type(model) not in ("Sequential", "Linear"):
        raise TypeError(
            f"from_torch takes a torch.nn.Sequential, but got {type(model).__name__}: for a module with its "
            "own forward, list its layers in order, as in Sequential(model.fc1, ReLU(), model.fc2)"
        )
    for layer in model.modules():
        if layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer):
            raise ValueError(
                f"cannot convert {type(layer).__name__}: remove its forward hooks or replaced forward method"
            )
    validate_weight_count(sum(tensor.numel() for tensor in model.parameters()), "the Sequential has")
    return copy.deepcopy(model).cpu().double()


def describe_torch_model(model: Any) -> NetworkDescription:
    """The MLP that computes what a result of `copy_torch_model` does."""
    linears: list[Any] = []
    activations: list[Activation] = []
    for index, layer in enumerate(_list_torch_layers(model)):
        layer_type = _get_torch_type(layer)
        if layer_type == "Linear":
            linears.append(layer)
            activations.append("linear")
        elif layer_type in _TORCH_ACTIVATIONS and activations[-1:] == ["linear"]:
            activations[-1] = _TORCH_ACTIVATIONS[layer_type]
        elif layer_type not in ("Identity", "Flatten") and (layer_type != "Dropout" or layer.training):
            raise ValueError(
                f"cannot convert layer {index}, {type(layer).__name__}: an MLP has Linear layers, each with "
                f"at most one of {', '.join(_TORCH_ACTIVATIONS)}, and ignores Dropout after model.eval(); "
                "replace LogSoftmax with Softmax, and write other layers as an nn.Module"
            )
    if not linears:
        raise ValueError("the Sequential has no Linear layer")
    tensors = [tensor for layer in linears for tensor in (layer.weight, layer.bias) if tensor is not None]
    if len(set(map(id, tensors))) < len(tensors):
        raise ValueError("the Sequential uses one parameter twice: write tied weights as an nn.Module")
    weights = [_convert_tensor(layer.weight) for layer in linears]
    biases = [None if layer.bias is None else _convert_tensor(layer.bias) for layer in linears]
    thetas = convert_weights_to_thetas(weights, biases, transposed=True)
    return NetworkDescription(thetas, activations, has_bias=len(tensors) > len(linears))


def validate_torch_outputs(model: Any, predict: Callable[[Array], Array], input_count: int) -> None:
    """Raise a ValueError unless a result of `copy_torch_model` gives what `predict` gives on a few rows."""
    X = np.random.default_rng(0).normal(size=(3, input_count))
    actual = predict(X)
    with suppress(RuntimeError, IndexError):
        expected = _convert_tensor(model(next(model.parameters()).new_tensor(X)))
        if expected.shape == actual.shape and np.allclose(actual, expected, rtol=1e-9, atol=1e-9):
            return
    raise ValueError(
        "on random rows, the Sequential's outputs differ from those of its Linear layers and activations: "
        "give Softmax dim=-1 and Flatten start_dim=1, and remove any global hook"
    )


def _get_torch_type(layer: Any) -> str:
    """The name of the torch.nn class whose `forward` the layer runs, or "" for a user's own."""
    owner = next((base for base in type(layer).__mro__ if "forward" in vars(base)), object)
    return owner.__name__ if owner.__module__.startswith("torch.nn.") else ""


def _list_torch_layers(model: Any) -> list[Any]:
    is_sequential = _get_torch_type(model) == "Sequential"
    return [layer for child in model for layer in _list_torch_layers(child)] if is_sequential else [model]


def _convert_tensor(tensor: Any) -> Any:
    return tensor.detach().numpy()


def describe_sklearn_model(estimator: Any) -> NetworkDescription:
    """The MLP whose outputs are the estimator's `predict_proba`, or `predict` for a regressor."""
    type_name = type(estimator).__name__
    if not hasattr(estimator, "hidden_layer_sizes"):
        hint = ": pass its last step, and transform X with the others" if hasattr(estimator, "steps") else ""
        raise TypeError(f"from_sklearn takes an MLPClassifier or MLPRegressor, but got {type_name}{hint}")
    if getattr(estimator, "loss", "squared_error") not in ("squared_error", "log_loss"):
        raise ValueError(
            f"this {type_name} has loss={estimator.loss!r}, which is not built in: pass its coefs_, "
            "intercepts_ and activations to MLP.from_weights, and train with a loss function of your own"
        )
    if not hasattr(estimator, "coefs_"):
        raise ValueError(f"this {type_name} is not fitted: call its fit method first")
    names = [estimator.activation] * (len(estimator.coefs_) - 1) + [estimator.out_activation_]
    # The classes_ of a multi-label estimator are only the indices of its outputs.
    is_multilabel = estimator.out_activation_ == "logistic" and estimator.n_outputs_ > 1
    classes = () if is_multilabel else getattr(estimator, "classes_", ())
    return NetworkDescription(
        convert_weights_to_thetas(estimator.coefs_, estimator.intercepts_),
        [_SKLEARN_ACTIVATIONS.get(name, name) for name in names],
        feature_names=tuple(getattr(estimator, "feature_names_in_", ())) or None,
        class_names=tuple(map(str, classes)) or None,
    )
