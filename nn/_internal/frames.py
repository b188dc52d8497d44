"""Row and column labels of data frames: reading them, and matching them to a model's names."""

import reprlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

type Names = tuple[str, ...]


class LabeledArray(np.ndarray[Any, np.dtype[np.float64]]):
    """The result of `one_hot`. Selecting rows and copying keep its labels; other operations drop them."""

    class_names: Names | None = None
    row_labels: Any = None  # the pandas index of the labels

    def __getitem__(self, key: Any) -> Any:
        result = self.view(np.ndarray)[key]
        row_key, *column_keys = key if isinstance(key, tuple) and key else (key,)
        keeps_columns = all(k is ... or (isinstance(k, slice) and k == slice(None)) for k in column_keys)
        if self.ndim != 2 or np.ndim(result) != 2 or row_key is None or not keeps_columns:
            return result
        row_labels = None if self.row_labels is None else self.row_labels[np.arange(len(self))[row_key]]
        return attach_labels(result, self.class_names, row_labels)

    def copy(self, order: Any = "C") -> Any:
        return attach_labels(np.array(self, order=order), self.class_names, self.row_labels)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array if array is self else np.asarray(array)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return attach_labels, (np.asarray(self), self.class_names, self.row_labels)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def attach_labels(array: Any, class_names: Names | None, row_labels: Any) -> Any:
    """A view of `array` that carries these labels, or `array` itself if there are none."""
    if class_names is None and row_labels is None:
        return array
    result = array.view(LabeledArray)
    result.class_names, result.row_labels = class_names, row_labels
    return result


def is_missing(entry: Any) -> bool:
    """Whether `entry` is None, NaN or pandas' NA."""
    return entry is None or type(entry).__name__ == "NAType" or (entry != entry) is True


def get_row_labels(data: Any) -> Any:
    """The pandas index of `data`, or None."""
    if isinstance(data, LabeledArray):
        return data.row_labels
    return data.index if hasattr(data, "iloc") else None


def _get_column_labels(data: Any) -> Names | None:
    if isinstance(data, LabeledArray):
        return data.class_names
    return tuple(map(str, data.columns)) if hasattr(data, "columns") else None


def get_column_names(data: Any) -> Names | None:
    """The names of the columns of `data`, or None. A data frame's default labels 0, 1, … are not names."""
    labels = _get_column_labels(data)
    is_default = labels == tuple(map(str, range(len(labels or ())))) and not isinstance(data, LabeledArray)
    return None if is_default else labels


def has_labels(data: Any) -> bool:
    """Whether `data` is a data frame, a Series, a list of Series, or a labeled result of `one_hot`."""
    data = data[0] if isinstance(data, (list, tuple)) and data else data
    return hasattr(data, "iloc") or hasattr(data, "columns") or isinstance(data, LabeledArray)


def validate_column_order(X: Any) -> None:
    """Raise a ValueError if X has the default column labels 0, 1, … in another order."""
    labels = list(getattr(X, "columns", ()))
    if set(labels) == set(range(len(labels))) and labels != sorted(labels):
        raise ValueError(
            f"X has the default column labels in another order, {reprlib.repr(labels)}: pass "
            "X[sorted(X.columns)] to match the inputs by label, or X.to_numpy() to match them by position"
        )


def _is_named_row(data: Any, width: int) -> bool:
    """Whether `data` is one row of a data frame, as a Series indexed by the column names."""
    is_series = hasattr(data, "iloc") and data.ndim == 1
    return is_series and width > 1 and all(isinstance(label, str) for label in data.index)


def get_feature_names(X: Any, width: int) -> Names | None:
    """The name of each of the `width` inputs, from a data frame or one of its rows, or None."""
    names = tuple(X.index) if _is_named_row(X, width) else get_column_names(X)
    return names if names and len(names) == width else None


def find_names(data: Any) -> Names | None:
    """The column names of a data frame, one of its rows or a list of its rows, or None."""
    data = data[0] if isinstance(data, (list, tuple)) and data else data
    return tuple(data.index) if _is_named_row(data, 2) else get_column_names(data)


def _align_columns(data: Any, expected: Sequence[str], argument: str, attribute: str) -> Any:
    """`data` with its columns in the order of `expected`."""
    if not has_labels(data):
        return data
    if isinstance(data, (list, tuple)):  # as [row for _, row in frame.iterrows()] is
        return [_align_columns(row, expected, argument, attribute) for row in data]
    expected = tuple(map(str, expected))
    if _is_named_row(data, len(expected)):
        return _align_columns(data.to_frame().T, expected, argument, attribute).iloc[0]
    actual = _get_column_labels(data)
    if actual is None or actual == expected:
        return data
    if Counter(actual) == Counter(set(expected)):
        order = list(map({name: k for k, name in enumerate(actual)}.get, expected))
        return getattr(data, "iloc", data)[:, order]
    if get_column_names(data) is None:
        return data
    differences = {
        "missing": list(Counter(expected) - Counter(actual)),
        "unexpected": list(Counter(actual) - Counter(expected)),
    }
    summary = ", ".join(f"{kind} {reprlib.repr(names)}" for kind, names in differences.items() if names)
    raise ValueError(
        f"the columns of {argument} do not match the network's {attribute} ({summary or 'repeated names'}): "
        f"select or rename the columns, or pass np.asarray({argument}) to match them by position"
    )


def align_features(X: Any, feature_names: Sequence[str] | None) -> Any:
    """X with its named columns in the order of `feature_names`."""
    return X if feature_names is None else _align_columns(X, feature_names, "X", "feature_names")


def align_classes(Y: Any, class_names: Sequence[str]) -> Any:
    """Y with its named columns in the order of `class_names`. A class that `one_hot` did not see is all 0."""
    class_names = tuple(map(str, class_names))
    if isinstance(Y, LabeledArray) and Y.class_names and set(Y.class_names) < set(class_names):
        result = np.zeros((len(Y), len(class_names)))
        result[:, [class_names.index(name) for name in Y.class_names]] = Y
        return result
    is_label_series = _is_named_row(Y, len(class_names)) and set(class_names).isdisjoint(Y.index)
    if is_label_series or (hasattr(Y, "columns") and len(Y.columns) == 1):  # one number for each example
        return Y
    return _align_columns(Y, class_names, "Y", "class_names")


def validate_row_order(X: Any, Y: Any) -> None:
    """Raise a ValueError if X and Y have the same pandas index labels in different orders."""
    x_labels, y_labels = get_row_labels(X), get_row_labels(Y)
    if x_labels is None or y_labels is None or x_labels.equals(y_labels):
        return
    if Counter(x_labels) == Counter(y_labels) and list(x_labels) != list(y_labels):
        raise ValueError(
            "X and Y have the same index labels in different orders: pass Y.loc[X.index] (for labels, "
            "nn.one_hot(labels.loc[X.index])) to pair the rows by label, or X.to_numpy() to pair them "
            "by position"
        )
