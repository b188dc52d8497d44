"""The layout of an MLP's parameters: layer sizes, Θ matrices numbered from 1, and the unrolled vector."""

import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NoReturn, Self

import numpy as np

from autodiff.validation import is_integer, validate_integer
from nn._internal.validation import Array, convert_to_array

MAX_WEIGHTS = 1_000_000  # each is a Value of about 150 bytes


class LayerIndexError(KeyError, IndexError):
    """Both kinds of lookup error, since `theta[0]` reads like list indexing and is a mapping lookup."""

    def __str__(self) -> str:
        return str(self.args[0])


class ByLayer(frozendict[int, Array]):
    """Read-only arrays keyed by layer number, as in `theta[1]` or `delta[2]`."""

    _name: str

    def __new__(cls, name: str, arrays: Iterable[Array], first: int = 1) -> Self:
        mapping: Any = super().__new__(cls, enumerate(map(make_read_only, arrays), first))
        mapping._name = name
        return mapping  # type: ignore[no-any-return]

    def __missing__(self, l: object) -> NoReturn:
        valid_keys = ", ".join(f"{self._name}[{k}]" for k in self)
        raise LayerIndexError(f"there is no {self._name}[{l!r}]: layers count from 1, with only {valid_keys}")

    def __setitem__(self, l: int, array: object) -> NoReturn:
        raise TypeError(f"{self._name} is read-only: use net.roll(vector) or net.weight(l, j, i).data = …")

    def __reduce__(self) -> tuple[Any, ...]:
        return ByLayer, (self._name, list(self.values()), min(self))  # a copy is read-only too

    def __repr__(self) -> str:
        return "\n".join(f"{self._name}[{l}] =\n{array}" for l, array in self.items())


def make_read_only(array: Array) -> Array:
    """A view of `array` that refuses assignment."""
    view = array.view()
    view.flags.writeable = False
    return view


def unroll_matrices(thetas: Iterable[Array], has_bias: bool = True) -> Array:
    """[Θ⁽¹⁾(:); Θ⁽²⁾(:); …], column by column as Octave does. Without biases, column 0 is omitted."""
    first_column = 0 if has_bias else 1
    return np.concatenate([theta[:, first_column:].ravel(order="F") for theta in thetas], dtype=float)


def compute_layer_slices(sizes: Sequence[int], has_bias: bool = True) -> list[slice]:
    """The slice of the unrolled vector that holds each Θ."""
    slices, start = [], 0
    for n_in, n_out in pairwise(sizes):
        slices.append(slice(start, start := start + n_out * (n_in + 1 if has_bias else n_in)))
    return slices


def roll_matrices(vector: Array, sizes: Sequence[int], has_bias: bool = True) -> list[Array]:
    """The inverse of `unroll_matrices`. Without biases, column 0 is zero."""
    matrices = [
        vector[layer_slice].reshape((n_out, -1), order="F")
        for layer_slice, n_out in zip(compute_layer_slices(sizes, has_bias), sizes[1:])
    ]
    return matrices if has_bias else [np.insert(matrix, 0, 0.0, axis=1) for matrix in matrices]


def validate_weight_count(weight_count: int, subject: str) -> None:
    """Raise a ValueError about `subject` if `weight_count` exceeds `MAX_WEIGHTS`."""
    if weight_count > MAX_WEIGHTS:
        raise ValueError(
            f"{subject} {weight_count:,} weights, over the limit of {MAX_WEIGHTS:,}: "
            "every weight is a Python object here, so use PyTorch or JAX for a network this large"
        )


def validate_sizes(sizes: Any, has_bias: bool = True) -> list[int]:
    """The layer sizes as a list of ints."""
    items = list(sizes) if isinstance(sizes, Iterable) else []
    if len(items) < 2 or not all(is_integer(size, minimum=1) for size in items):
        raise ValueError(
            "sizes must be two or more positive integers, input layer first, as in [2, 3, 1]; "
            f"got {reprlib.repr(sizes)}"
        )
    items = list(map(int, items))
    validate_weight_count(compute_layer_slices(items, has_bias)[-1].stop, f"sizes {reprlib.repr(items)} need")
    return items


def _list_layer_arrays(arrays: Any, name: str) -> list[Any]:
    if isinstance(arrays, Mapping):
        arrays = [arrays[l] for l in sorted(arrays)]
    if isinstance(arrays, str) or not isinstance(arrays, Iterable) or not (items := list(arrays)):
        raise ValueError(f"{name} must be a list with one matrix for each layer after the input")
    return items


def _convert_to_matrix(data: Any, name: str) -> Array:
    matrix = convert_to_array(data, name)
    if matrix.ndim != 2 or matrix.size == 0:
        raise ValueError(f"{name} must be a matrix (a list of rows), but has shape {matrix.shape}")
    return matrix


def validate_thetas(thetas: Any) -> list[Array]:
    """The Θ matrices as arrays. Each needs a bias column and a column for each row of the previous one."""
    items = _list_layer_arrays(thetas, "thetas")
    matrices = [_convert_to_matrix(theta, f"Theta{l}") for l, theta in enumerate(items, 1)]
    if matrices[0].shape[1] < 2:
        raise ValueError("Theta1 has one column, but needs one for the biases and one for each input")
    for l, (previous, theta) in enumerate(pairwise(matrices), 2):
        if theta.shape[1] != len(previous) + 1:
            raise ValueError(
                f"Theta{l} has {theta.shape[1]} columns, but needs {len(previous) + 1}: "
                f"one for the biases and one for each of the {len(previous)} rows of Theta{l - 1}"
            )
    return matrices


def convert_weights_to_thetas(weights: Any, biases: Any, transposed: bool = False) -> list[Array]:
    """Θ = [B | Wᵀ] for each layer, or [B | W] if `transposed`. `biases` None means zeros."""
    weights = _list_layer_arrays(weights, "weights")
    biases = [None] * len(weights) if biases is None else _list_layer_arrays(biases, "biases")
    if len(weights) != len(biases):
        raise ValueError(f"got {len(weights)} weight matrices and {len(biases)} bias vectors")
    thetas: list[Array] = []
    for k, (matrix, vector) in enumerate(zip(weights, biases), 1):
        W = _convert_to_matrix(matrix, f"W[{k}]")
        W = W.T if transposed else W
        B = np.zeros(W.shape[1]) if vector is None else convert_to_array(vector, f"B[{k}]")
        n_in = len(thetas[-1]) if thetas else len(W)
        if W.shape != (n_in, B.size) or B.squeeze().ndim > 1:
            raise ValueError(
                f"W[{k}] has shape {np.shape(matrix)} and B[{k}] has shape {B.shape}, for a layer of {n_in} "
                "inputs: W must be inputs × outputs, or outputs × inputs with transposed=True, and B a "
                "vector with a number for each output"
            )
        thetas.append(np.column_stack([B.ravel(), W.T]))
    return thetas


def suggest_hidden(n_in: int, n_out: int) -> list[int]:
    """Ten hidden-layer sizes to try, by the heuristic round(√(n_in + n_out)) + 1…10."""
    unit_count = validate_integer("n_in", n_in, 1) + validate_integer("n_out", n_out, 1)
    return [round(math.sqrt(unit_count)) + offset for offset in range(1, 11)]
