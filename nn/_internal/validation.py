"""Conversion of users' inputs and targets to validated arrays with a row for each example."""

import math
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autodiff.formatting import format_count
from nn._internal import frames

type Array = NDArray[np.float64]

_NUMBER_TYPES = Real, Decimal, np.bool_
MAX_DENSE_ENTRIES = 500_000_000
ONE_HOT_HINT = "if these are class labels, pass nn.one_hot(labels) instead"


def convert_to_dense(data: Any, name: str, max_depth: int = 4) -> Any:
    """`data` in a form that `np.asarray` reads correctly: not sparse, and with None for a masked entry."""
    if hasattr(data, "toarray"):
        if math.prod(data.shape) > MAX_DENSE_ENTRIES:
            raise ValueError(
                f"{name} is sparse with shape {data.shape}, which exceeds the limit of "
                f"{MAX_DENSE_ENTRIES:,} entries for a dense array: select fewer rows or columns"
            )
        return data.toarray()
    item_types = set(map(type, data)) if max_depth and isinstance(data, (list, tuple)) else ()
    if any(issubclass(item_type, (list, tuple, np.ma.MaskedArray)) for item_type in item_types):
        return [convert_to_dense(item, name, max_depth - 1) for item in data]
    return data.tolist() if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data) else data


def convert_to_array(data: Any, name: str, text_hint: str = "") -> Array:
    """`data` as an array of finite floats. Raises a ValueError that locates the first invalid entry."""
    data = convert_to_dense(data, name)
    try:
        array = np.asarray(data)
    except ValueError:
        raise _make_ragged_error(data, name) from None
    if array.dtype.kind not in "biuf":
        is_datetime = array.dtype.kind in "mM"
        array = np.asarray(data, dtype=object)  # one string has converted every number to a string
        invalid_types = {t for t in set(map(type, array.flat)) if not issubclass(t, _NUMBER_TYPES)}
        if invalid_types or is_datetime:
            invalid_entries = ((i, x) for i, x in np.ndenumerate(array) if type(x) in invalid_types)
            index, entry = next(invalid_entries, ((), data))
            location = _format_index(data, index)
            raise ValueError(f"{name} has {_describe_non_number(entry, location, text_hint)}")
    if array.dtype != np.float32:  # float32 widens exactly, so its conversion can wait
        try:
            array = array.astype(float, copy=False)
        except OverflowError:
            raise ValueError(f"{name} has a number too large for a float") from None
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0])
        description = "NaN (a missing value)" if np.isnan(array[index]) else "an infinite value"
        raise ValueError(f"{name} has {description}{_format_index(data, index)}: drop or replace it")
    return array


def _describe_non_number(entry: object, location: str, text_hint: str) -> str:
    if isinstance(entry, (str, bytes)):
        hint = f"; {text_hint}" if text_hint else ""
        return f"the text {entry[:40]!r}{location}, where a number is expected{hint}"
    if frames.is_missing(entry):
        return f"a missing value{location}: drop or replace it"
    return f"a {type(entry).__name__}{location}, where a number is expected"


def _format_index(data: Any, index: tuple[int, ...]) -> str:
    if len(index) != 2:
        noun = "row" if hasattr(data, "iloc") or len(index) > 2 else "index"
        return f" at {noun} {index[0]}" if index else ""
    column = repr(list(data.columns)[index[1]]) if hasattr(data, "columns") else index[1]
    return f" at row {index[0]}, column {column}"


def _make_ragged_error(rows: Any, name: str) -> ValueError:
    lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
    for i, length in enumerate(lengths):
        if length != lengths[0]:
            return ValueError(
                f"the rows of {name} differ in length: row 0 has {lengths[0]}, row {i} has {length}"
            )
    return ValueError(f"{name} mixes numbers and lists, or lists of different lengths")


def make_empty_error(array: Array, name: str) -> ValueError:
    """The error for an array that has no entries."""
    return ValueError(f"{name} has no {'rows' if array.ndim < 2 or not len(array) else 'columns'}")


def reshape_to_rows(array: Array, width: int, name: str, unit_noun: str) -> tuple[Array, bool]:
    if not array.size:
        raise make_empty_error(array, name)
    if array.ndim > 2:
        raise ValueError(
            f"{name} has shape {array.shape}: flatten each example to one row of {width} numbers"
        )
    if array.ndim == 2 and array.shape[1] == width:
        return array, False
    if width == 1 and array.ndim < 2:
        return array.reshape(-1, 1), array.size == 1
    if array.shape in ((width,), (width, 1)):
        return array.reshape(1, width), True
    actual = format_count(array.shape[1], "column") if array.ndim == 2 else format_count(array.size, "number")
    hint = "; each example must be a row, so try its transpose" if array.shape[:-1] == (width,) else ""
    raise ValueError(f"{name} has {actual}, but the network has {format_count(width, unit_noun)}{hint}")


def validate_inputs(X: Any, width: int, feature_names: Sequence[str] | None = None) -> tuple[Array, bool]:
    """The inputs with a row for each example, and whether they were one flat example."""
    array = convert_to_array(frames.align_features(X, feature_names), "X")
    return reshape_to_rows(array, width, "X", "input")


def validate_targets(Y: Any, width: int | None, m: int, class_names: Sequence[str] | None = None) -> Array:
    """The targets of m examples, a row for each. With `width` None, the rows may have any length."""
    array = convert_to_array(frames.align_classes(Y, class_names) if class_names else Y, "Y", ONE_HOT_HINT)
    is_scalar_per_example = array.shape in ((m,), (m, 1), ())
    if width is None:
        is_one_example = m == 1 and array.shape[1:] in ((), (1,))
        width = array.size if is_one_example else array.shape[1] if array.ndim > 1 else 1
    elif width > 1 and is_scalar_per_example:
        raise ValueError(
            f"Y has one number for each example, but the network has {width} outputs: {ONE_HOT_HINT}"
        )
    elif m > 1 and array.size not in (0, width) and array.shape[1:] in ((), (1,)):
        width = 1  # these may be labels, but the row count is the error to report first
    array, _ = reshape_to_rows(array, width, "Y", "output")
    if len(array) != m:
        raise ValueError(
            f"X has {format_count(m, 'row')} and Y has {len(array)}: each example needs its targets"
        )
    return array


def validate_probabilities(Y: Array, class_count: int | None = None) -> None:
    """Validate targets for cross-entropy. With `class_count`, each run of that many must sum to 1."""
    if Y.min() < 0 or Y.max() > 1:
        i, j = np.argwhere((Y < 0) | (Y > 1))[0]
        binary_hint = " (with one output, number two classes 0 and 1)" if Y.shape[1] == 1 else ""
        raise ValueError(
            f"cross-entropy needs targets between 0 and 1, but Y has {Y[i, j]:g} at row {i}, column {j}: "
            f"{ONE_HOT_HINT}{binary_hint}; for other targets use a linear output or loss='squared_error'"
        )
    if class_count:
        totals = Y.reshape(len(Y), -1, class_count).sum(axis=2)
        for i, j in np.argwhere(abs(totals - 1) > 1e-6):
            raise ValueError(f"softmax targets must sum to 1, but row {i} of Y sums to {totals[i, j]:.7g}")


def validate_class_indices(Y: Array, class_count: int, allows_padding: bool) -> None:
    """Validate targets that are class indices. With `allows_padding`, −1 marks a position to skip."""
    is_valid = (Y.round() == Y) & ((-1 if allows_padding else 0) <= Y) & (class_count > Y)
    for i, j in np.argwhere(~is_valid):
        raise ValueError(
            f"Y has {Y[i, j]:g} at row {i}, column {j}, but a class index must be an integer from 0 to "
            f"{class_count - 1}{', or -1 for padding' if allows_padding else ''}"
        )


def validate_nonnegative_float(value: Any, name: str) -> float:
    """A hyperparameter such as λ or a learning rate, as a float."""
    if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number that is not negative, but got {value!r}")
    return float(value)
