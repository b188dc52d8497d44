"""θ and the data as callers give them, converted to the arrays that the kernel trusts."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from autodiff._internal import errors
from autodiff._internal.operand import Operand
from autodiff.compiler.eager import Array
from autodiff.transforms import convert_to_unmasked_array, normalize_argument
from autodiff.trees import map_tree
from autodiff.value import Value

FLOAT64 = np.dtype(float)

_PLAIN_NUMBER_TYPES = {float, int, np.float64}


def convert_to_real_array(array_like: Any, name: str) -> Array:
    """`array_like` as an array of booleans, integers or floats, without a copy if it is one."""
    array = array_like if type(array_like) is np.ndarray else convert_to_unmasked_array(array_like, name)
    if array.dtype.kind == "O":
        if any(isinstance(item, Operand) and not isinstance(item, Value) for item in array.flat):
            raise errors.TraceError(
                f"{name} holds a number that is being traced, but one compiled function cannot call another: "
                "call the inner function without jit"
            )
        numbers = [errors.convert_to_float(item, f"each item of {name}") for item in array.flat]
        return np.array(numbers).reshape(array.shape)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, but holds {array.dtype.name}")
    return array


def convert_to_vector(array_like: Any, name: str = "theta") -> Array:
    """`array_like` as a contiguous vector of float64."""
    if (
        type(array_like) is np.ndarray
        and array_like.dtype is FLOAT64
        and array_like.ndim == 1
        and array_like.flags.carray
    ):
        return array_like
    vector = np.array(convert_to_real_array(array_like, name), dtype=float)
    if vector.ndim != 1:
        raise ValueError(f"{name} must be a flat sequence of numbers, but has shape {vector.shape}")
    return vector


def convert_to_matrix(rows: Any) -> Array:
    array = convert_to_real_array(rows, "rows")
    if array.ndim != 2:
        raise ValueError(f"rows must be a 2-D array with a row for each example, but has shape {array.shape}")
    return array


def convert_data(data: Sequence[Any]) -> list[Array]:
    """One or more matrices that have the same positive number of rows."""
    parts = [convert_to_matrix(part) for part in data]
    row_counts = [len(part) for part in parts]
    if len(set(row_counts)) != 1 or 0 in row_counts:
        raise ValueError(
            f"the data must be arrays with equally many rows, but their lengths are {row_counts}"
        )
    return parts


class ParameterStructure:
    """The lists, dicts and array shapes of a θ that is not flat. Its numbers are in `vector`."""

    def __init__(self, tree: Any) -> None:
        parts: list[Any] = []
        # For each leaf: its span in the vector and its shape, which is None for a list of numbers.
        self._leaves: list[tuple[int, int, tuple[int, ...] | None]] = []

        def add_leaf(leaf: Any) -> int:
            shape = None
            if type(leaf) is not list:
                leaf = convert_to_real_array(leaf, "theta")
                shape, leaf = leaf.shape, leaf.ravel()
            start = self._leaves[-1][1] if self._leaves else 0
            self._leaves.append((start, start + len(leaf), shape))
            parts.append(leaf)
            return len(parts) - 1

        self._leaf_indices = map_tree(add_leaf, tree, is_leaf=_is_number_list)
        self.key: Hashable = repr(self._leaf_indices), *self._leaves
        self.vector: Array = np.concatenate(parts or [[]], dtype=float)

    def unflatten_vector(self, vector: Any) -> Any:
        """The items of a vector, numbers or nodes, in this structure."""

        def make_leaf(index: int) -> Any:
            start, stop, shape = self._leaves[index]
            if shape is None:
                return vector[start:stop].tolist()
            return vector[start:stop].reshape(shape) if shape else vector.item(start)

        return map_tree(make_leaf, self._leaf_indices)


def flatten_parameters(theta: Any) -> tuple[Array, ParameterStructure | None]:
    """θ, read as `grad` reads its argument: as a vector, with its structure unless it is flat."""
    if _is_number_list(theta):
        return np.array(theta, dtype=float), None
    is_tree = type(theta) is dict or (type(theta) is list and type(theta[0]) is list)  # normalizing is slow
    if not is_tree and not isinstance(theta, np.ndarray):
        theta = normalize_argument(theta)
    if isinstance(theta, np.ndarray) and theta.ndim == 1:
        return convert_to_vector(theta), None
    structure = ParameterStructure(theta)
    return structure.vector, structure


def _is_number_list(x: Any) -> bool:
    return type(x) is list and _PLAIN_NUMBER_TYPES.issuperset(map(type, x))
