"""One-hot encoding of class labels."""

import math
import reprlib
from collections.abc import Iterator, KeysView, ValuesView
from typing import Any

import numpy as np

from nn._internal import frames
from nn._internal.validation import MAX_DENSE_ENTRIES, Array, convert_to_dense


def one_hot(labels: Any, classes: Any = None) -> Array:
    """A row for each label, with a 1 in its class's column and 0 elsewhere.

    Columns follow the sorted labels, or a categorical's own categories. `classes` lists them in your own
    order, which also keeps the columns the same for a split of the data that lacks one. The names of
    text labels and categories stay with the result, and `train` stores them as `net.class_names`.

    >>> one_hot(["cat", "ant", "cat"]).tolist()
    [[0.0, 1.0], [1.0, 0.0], [0.0, 1.0]]
    """
    items, categories = _list_labels(labels), _get_categories(labels)
    if classes is None:
        classes = _sort_classes(set(items)) if categories is None else categories
    if np.ndim(classes := _convert_to_list(classes)) != 1:
        raise ValueError(f"classes must be a list of the labels in column order, but got {classes!r}")
    classes = list(classes)
    column_indices = {label: j for j, label in enumerate(classes)}
    if len(column_indices) < len(classes):
        raise ValueError(f"classes must list each label once, but got {reprlib.repr(classes)}")
    if len(items) * len(classes) > MAX_DENSE_ENTRIES:
        raise ValueError(
            f"{len(items):,} labels in {len(classes):,} classes exceed the limit of "
            f"{MAX_DENSE_ENTRIES:,} entries"
        )
    Y = np.zeros((len(items), len(classes)))
    try:
        Y[np.arange(len(items)), [column_indices[label] for label in items]] = 1.0
    except KeyError as error:
        raise ValueError(f"the label {error} is not among classes={reprlib.repr(classes)}") from None
    has_names = categories is not None or any(isinstance(label, str) for label in classes)
    class_names = tuple(map(str, classes)) if has_names else None
    result: Array = frames.attach_labels(Y, class_names, frames.get_row_labels(labels))
    return result


def _list_labels(labels: Any) -> list[Any]:
    array = np.asarray(_convert_to_list(convert_to_dense(labels, "labels")), dtype=object)
    if array.ndim == 0:
        raise ValueError(
            f"one_hot takes a list with a label for each example, but got one {type(labels).__name__}"
        )
    if array.size == 0 or array.shape[1:] not in ((), (1,)):
        raise ValueError(f"one_hot takes one label for each example, but got shape {array.shape}")
    items: list[Any] = array.ravel().tolist()
    if any(map(frames.is_missing, set(items))):
        row = next(i for i, label in enumerate(items) if frames.is_missing(label))
        raise ValueError(f"the label at row {row} is missing: drop that row or give it a label")
    return items


def _convert_to_list(items: Any) -> Any:
    if hasattr(items, "tolist"):
        return items.tolist()
    return list(items) if isinstance(items, (Iterator, KeysView, ValuesView)) else items


def _get_categories(labels: Any) -> Any:
    dtype = next(iter(labels.dtypes)) if hasattr(labels, "columns") else getattr(labels, "dtype", None)
    return getattr(dtype, "categories", None)


def parse_numerals(labels: Any) -> list[float] | None:
    """The labels as numbers if every one is text that spells a finite number, else None."""
    try:
        numbers = [float(label) if isinstance(label, (str, bytes)) else math.nan for label in labels]
    except ValueError:
        return None
    return numbers if all(map(math.isfinite, numbers)) else None


def _sort_classes(classes: set[Any]) -> list[Any]:
    try:
        sorted_classes = sorted(classes)
    except TypeError:
        type_names = " and ".join(sorted({type(label).__name__ for label in classes}))
        raise ValueError(
            f"labels of {type_names} cannot be sorted: list them in order as classes=[…]"
        ) from None
    return sorted(sorted_classes, key=float) if parse_numerals(sorted_classes) else sorted_classes
