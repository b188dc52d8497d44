"""Data as rows of floats, and the form in which a model receives one example of it."""

from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from autodiff import Operand
from nn._internal import frames, validation
from nn._internal.validation import Array


class ExampleFormat(NamedTuple):
    """What is lost when examples are stored as rows of floats. `restore_example` rebuilds `X[i]`."""

    shape: tuple[int, ...]
    is_array: bool = False
    is_integer: bool = False  # token indices stay ints, so that they can index a list

    def restore_example(self, row: Any) -> Any:
        items = row.tolist() if isinstance(row, np.ndarray) else list(row)
        if self.is_integer:
            items = [int(item) if isinstance(item, float) else item for item in items]
        if len(self.shape) == 1 and not self.is_array:
            return items
        if self.is_array and (trace := getattr(items[0], "trace", None)):
            trace.has_numpy_rows = True
        array = np.array(items, dtype=None if isinstance(items[0], Real) and self.is_array else object)
        return array.reshape(self.shape) if self.is_array else array.reshape(self.shape).tolist()


class Examples(NamedTuple):
    """Validated data, with a row of floats for each example."""

    rows: Array
    format: ExampleFormat
    is_flat: bool  # one example was given, with no axis for the examples

    def restore_example(self, index: int) -> Any:
        return self.format.restore_example(self.rows[index])


def _has_integer_type(data: Any) -> bool:
    return np.asarray(validation.convert_to_dense(data, "the data")).dtype.kind in "iu"


def read_inputs(X: Any, model: Any) -> Examples:
    """The inputs of a model: rows of its input width or, if it has none, examples of any one shape.

    In that case X is one example if it is flat, or has `example_shape` but for the length of its first axis.
    """
    X = frames.align_features(X, model.feature_names)
    width = model._get_input_width()
    try:
        array = validation.convert_to_array(X, "X")
    except ValueError as error:
        if width is None and "differ in length" in str(error):
            raise ValueError(f"{error}; pad sequences to one length") from None
        raise
    if not array.size:
        raise validation.make_empty_error(array, "X")
    is_array = getattr(X[0] if isinstance(X, (list, tuple)) else X, "ndim", 0) > 0
    if width is not None:
        rows, is_flat = validation.reshape_to_rows(array, width, "X", "input")
        return Examples(rows, ExampleFormat((width,), is_array), is_flat)
    is_flat = array.ndim < 2 or array.shape[1:] == tuple(model.example_shape or ())[1:]
    array = np.atleast_1d(array)[np.newaxis] if is_flat else array
    example_format = ExampleFormat(array.shape[1:], is_array, _has_integer_type(X))
    return Examples(array.reshape(len(array), -1), example_format, is_flat)


def read_targets(Y: Any, inputs: Examples, class_names: Sequence[str] | None) -> Examples:
    """The targets for `inputs`, in any shape."""
    Y = frames.align_classes(Y, class_names) if class_names else Y
    array = validation.convert_to_array(Y, "Y", validation.ONE_HOT_HINT)
    if inputs.is_flat and array.ndim > 1 and len(array) > 1:
        array = array[np.newaxis] if array.shape[1:] != (1,) else array.ravel()
    rows = array.reshape(len(array), -1) if array.ndim > 2 and array.size else array
    rows = validation.validate_targets(rows, None, len(inputs.rows))
    shape = array.shape[1:] if array.ndim > 2 else rows.shape[1:]
    return Examples(rows, ExampleFormat(shape, is_integer=_has_integer_type(Y)), inputs.is_flat)


def validate_example(x: Any, n_in: int, feature_names: Sequence[str] | None) -> list[Any]:
    """One example's inputs, numbers or nodes, as a list of length `n_in` in the order of `feature_names`."""
    if type(x) is not list:
        if isinstance(x, (Mapping, set, str)):
            raise TypeError(f"an example must be a list of {n_in} inputs, but got a {type(x).__name__}")
        if hasattr(x, "shape"):
            x = np.asarray(validation.convert_to_dense(frames.align_features(x, feature_names), "x")).tolist()
        x = [x] if isinstance(x, (Real, Operand)) else list(x)
    if x and isinstance(x[0], (list, tuple, np.ndarray)):
        if np.shape(x) in ((n_in, 1), (1, n_in)):
            return list(chain.from_iterable(x))
        actual: object = "rows"
    elif (actual := len(x)) == n_in:
        return x  # type: ignore[no-any-return]
    raise ValueError(
        f"expected one example of {n_in} inputs, but got {actual}; for many examples use predict"
    )
