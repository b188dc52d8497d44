"""Loading networks and data from files. Reading a file never runs code from it."""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from nn._internal import array_file, frames, model_file, parameter_layout, validation
from nn._internal.conversion import NetworkDescription
from nn._internal.labels import one_hot, parse_numerals
from nn._internal.model_file import FilePath
from nn._internal.validation import Array
from nn.network import MLP


def load(path: FilePath) -> MLP:
    """The network in a JSON model file, or in a .mat file of the course (Theta1, Theta2, …; all sigmoid)."""
    path = os.path.expanduser(path)
    with model_file.prefix_errors(path):
        return _load_mat_model(path) if Path(path).suffix.lower() == ".mat" else _load_json_model(path)


def _load_json_model(path: FilePath) -> MLP:
    content = model_file.read_model(path, "thetas")
    thetas, activations = parameter_layout.validate_thetas(content["thetas"]), content["activations"]
    if len(activations) != len(thetas):
        raise ValueError(
            f"activations needs a name for each of the {len(thetas)} thetas, not {len(activations)}"
        )
    names = content["feature_names"], content["class_names"]
    return MLP._from_description(NetworkDescription(thetas, activations, content.get("bias", True), *names))


def _load_mat_model(path: FilePath) -> MLP:
    shapes = array_file.read_shapes(path)
    theta_shapes = [shape for name, shape in shapes.items() if re.fullmatch(r"theta\d+", name, re.IGNORECASE)]
    parameter_layout.validate_weight_count(sum(map(math.prod, theta_shapes)), "it holds")
    names = [f"Theta{l}" for l in range(1, max(len(theta_shapes), 1) + 1)]
    return MLP.from_theta(array_file.read_arrays(path, names))


def load_data(path: FilePath, net: MLP) -> tuple[Array, Array]:
    """X and Y for `net`, from `X` and `y` in a .mat or .npz file. `y` holds targets or class labels."""
    path = os.path.expanduser(path)
    with model_file.prefix_errors(path):
        if Path(path).suffix.lower() not in (".mat", ".npz"):
            raise ValueError("data must be a .mat or .npz file that holds X and y")
        X, y = array_file.read_arrays(path, ["X", "y"])
        X, width = validation.validate_inputs(X, net.sizes[0])[0], net.sizes[-1]
        if y.dtype == object:  # a cell array, with each label in an array of its own
            y = np.array([np.squeeze(cell) for cell in y.flat])
        if y.ndim == 2 and len(y) == 1 < len(X):  # savemat writes a flat vector as a row
            y = y.T
        if y.dtype.kind in "SU":  # a char matrix is padded with spaces
            y = np.strings.strip(np.strings.decode(y, "utf-8") if y.dtype.kind == "S" else y)
        if y.shape in ((len(X),), (len(X), 1)):
            y = _encode_labels(y.ravel(), width, net.class_names)
        Y = validation.validate_targets(y, width, len(X))
        return X, frames.attach_labels(Y, frames.get_column_names(y), None)


def _encode_labels(labels: Any, width: int, class_names: frames.Names | None) -> Any:
    """The targets for one label, or for one output one target, to each example."""
    items, is_text = labels.tolist(), labels.dtype.kind == "U"
    numerals = parse_numerals(items)
    if class_names:
        classes = class_names if is_text else parse_numerals(class_names)
        if classes and (set(items) <= set(classes) or (is_text and not numerals)):
            Y = one_hot(items, classes)
            return Y if width > 1 else Y[:, -1]
    if width == 1:
        return labels if numerals is None else numerals
    class_range = _infer_classes(set(numerals or items), width)
    return one_hot(items) if class_range is None else one_hot(numerals or items, class_range)


def _infer_classes(labels: set[Any], width: int) -> range | None:
    """The classes in column order if some are absent from `labels`, or None if all are present."""
    if len(labels) == width or any(map(frames.is_missing, labels)):
        return None
    candidates = [classes for classes in (range(width), range(1, width + 1)) if labels <= set(classes)]
    if len(candidates) != 1:
        raise ValueError(
            f"y has {len(labels)} different labels and the network has {width} outputs, so it is not clear "
            "which output each label means: save y as nn.one_hot(labels, classes)"
        )
    return candidates[0]
