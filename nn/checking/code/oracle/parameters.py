"""The arrays in a user's `params`, and the entries of a gradient that belong to them."""

from collections.abc import Iterator, Sequence
from functools import cache
from numbers import Real
from typing import Any

import numpy as np

from autodiff.trees import Attribute, TreePath, format_path, get_subtree, walk_tree
from nn.checking.code.names import GRADIENT_AFFIX, WEIGHT_NAME
from nn.checking.code.oracle.snapshot import StateSnapshot, is_user_object, set_child, view_as_array

type Arrays = dict[str, np.ndarray]  # by parameter name


def convert_to_floats(value: Any) -> np.ndarray | None:
    """A float64 copy of a number, an array or a rectangular list of numbers; None for anything else."""
    if (array := view_as_array(value)) is not None:
        return array.astype(float)
    if _get_list_shape(value) is not None or hasattr(type(value), "__array_namespace__"):
        return np.array(value, float) if getattr(value, "dtype", float) != np.dtype(object) else None
    return None


def _get_list_shape(value: Any) -> tuple[int, ...] | None:
    if isinstance(value, Real) and not isinstance(value, bool):
        return ()
    if not isinstance(value, list) or not value or (shape := _get_list_shape(value[0])) is None:
        return None
    return (len(value), *shape) if all(_get_list_shape(item) == shape for item in value) else None


def walk_arrays(tree: Any) -> Iterator[tuple[TreePath, Any, np.ndarray]]:
    """Yield (path, object, its values) for each number, array and rectangular list of numbers in `tree`."""

    def is_object(node: Any) -> bool:
        is_root_object = node is tree and hasattr(node, "__dict__") and not isinstance(node, (dict, tuple))
        return is_user_object(node) or (is_root_object and convert_to_floats(node) is None)

    for path, leaf in walk_tree(tree, lambda node: _get_list_shape(node) is not None, is_object):
        if (values := convert_to_floats(leaf)) is not None:
            yield path, leaf, values


class ParameterArray:
    """One array, number or list of numbers in `params`, which can be assigned and read back."""

    def __init__(self, params: Any, path: TreePath, original: Any, values: np.ndarray) -> None:
        self.path, self.original, self.initial_values = path, original, values
        fields = [getattr(get_subtree(params, path[:depth]), "_fields", ()) for depth in range(len(path))]
        self.name = format_path(
            tuple(names[key] if names and type(key) is int else key for names, key in zip(fields, path))
        )
        if not self.name or self.name.startswith("["):
            self.name = f"params{self.name}"
        self.shape = values.shape
        self.view = view_as_array(original)
        self.is_attribute = any(isinstance(key, Attribute) for key in path)
        self.is_scalar = isinstance(original, Real)
        is_float_array = self.view is not None and self.view.dtype.kind == "f"
        self.epsilon = float(np.finfo(self.view.dtype if is_float_array else float).eps)  # type: ignore[union-attr]
        self.is_writable = is_float_array and self.view.flags.writeable  # type: ignore[union-attr]
        self.is_promoted = False  # a float64 copy is bound in place of the original
        self._params, self._parent = params, get_subtree(params, path[:-1])

    @property
    def has_weight_name(self) -> bool:
        """Whether the name is one that people give to weights or biases, or only an index."""
        names = [key for key in map(_get_key_name, self.path) if isinstance(key, str)]
        return not names or bool(WEIGHT_NAME.search(names[-1]))

    def write_values(self, values: np.ndarray, snapshot: StateSnapshot) -> None:
        """Assign in place where possible. An integer or read-only array is replaced by a float array."""
        if self.is_writable:
            self.view[...] = values  # type: ignore[index]
            if self.is_promoted:
                snapshot.replace_references(self.original, values.copy().view(type(self.original)))
        elif isinstance(self.original, list):
            _write_list(self.original, values.tolist())
        elif not self.is_scalar:
            snapshot.replace_references(self.original, values.copy())
        elif self.path:
            is_numpy = isinstance(self.original, np.generic)
            set_child(self._parent, self.path[-1], np.float64(values) if is_numpy else float(values))

    def read_values(self, written: np.ndarray, snapshot: StateSnapshot) -> np.ndarray:
        """The values after a step, which may have assigned in place or rebound any reference to the array."""
        for version in self._find_versions(snapshot):
            values = convert_to_floats(version)
            if values is not None and not np.array_equal(values, written):
                return values
        return written

    def _find_versions(self, snapshot: StateSnapshot) -> Iterator[Any]:
        try:
            current = get_subtree(self._params, self.path)
        except LookupError, AttributeError, TypeError:
            return
        if current is not self.original or self.is_writable or isinstance(current, list):
            yield current
        if self.is_scalar:
            for parent in snapshot.find_current_versions(self._parent) if self.path else ():
                yield from (leaf for path, leaf, _ in walk_arrays(parent) if path == self.path[-1:])
        else:
            yield from snapshot.find_current_versions(self.original)[0 if self.is_promoted else 1 :]

    def find_indices_in(self, owner: ParameterArray) -> np.ndarray | None:
        """For an array that is tied to `owner`, the flat index in `owner` of each entry; else None."""
        if self.original is owner.original and not self.is_scalar:
            return np.arange(self.initial_values.size).reshape(self.shape)
        if self.view is None or owner.view is None or not np.may_share_memory(self.view, owner.view):
            return None
        owner_addresses, addresses = _compute_addresses(owner.view).ravel(), _compute_addresses(self.view)
        if not np.isin(addresses, owner_addresses).all():
            return None
        order = np.argsort(owner_addresses)
        return np.asarray(order[np.searchsorted(owner_addresses, addresses, sorter=order)])


def _compute_addresses(array: np.ndarray) -> np.ndarray:
    offsets = (index * stride for index, stride in zip(np.indices(array.shape), array.strides))
    return np.asarray(array.ctypes.data + sum(offsets))


def _write_list(target: list[Any], values: list[Any]) -> None:
    if isinstance(values[0], list):
        for row, row_values in zip(target, values):
            _write_list(row, row_values)
    else:
        target[:] = values


def _get_key_name(key: Any) -> Any:
    return key.name if isinstance(key, Attribute) else key


@cache
def list_spellings(key: Any) -> tuple[Any, ...]:
    """The parameter keys that a gradient's `key` may stand for, the likeliest first."""
    if not isinstance(name := _get_key_name(key), str):
        return (name,)
    return tuple(dict.fromkeys([GRADIENT_AFFIX.sub("", name, count=1), name.removeprefix("d"), name]))


def pair_by_name(arrays: Sequence[ParameterArray], gradient: Any) -> Arrays:
    """The entries of `gradient` whose paths name one of `arrays`: `dW1` and `W1` both name `W1`."""
    entries = [(path, values) for path, _, values in walk_arrays(gradient)]
    by_path = {tuple(map(_get_key_name, path)): values for path, values in entries}
    paths = {array.name: tuple(map(_get_key_name, array.path)) for array in arrays}
    is_object = any(isinstance(key, Attribute) for path, _ in entries for key in path)
    if not is_object and all(path in by_path for path in paths.values()):
        return {name: by_path[path] for name, path in paths.items()}

    paired: Arrays = {}
    for name, path in paths.items():
        # In an object, the attribute with the parameter's own name is the parameter, not its gradient.
        candidates = [other for other in by_path if other != path or not is_object]
        matches = [other for other in candidates if _is_gradient_path(other, path)]
        if matches:
            paired[name] = by_path[max(matches, key=lambda other: (len(other) == len(path), other != path))]
    return paired


@cache
def _is_gradient_path(gradient_path: TreePath, path: TreePath) -> bool:
    """Whether `gradient_path` names `path`. It may omit leading keys, as `W1` does for `params.W1`."""
    if len(gradient_path) > len(path) or not gradient_path:
        return not path and not gradient_path
    if len(gradient_path) < len(path) and not isinstance(gradient_path[0], str):
        return False
    pairs = zip(gradient_path, path[-len(gradient_path) :])
    return all(key in list_spellings(other) or (other, key) == ("grads", "params") for other, key in pairs)


def pair_by_position(arrays: Sequence[ParameterArray], gradient: Any) -> Arrays:
    """The entries of `gradient` for `arrays`: by shape if that is unambiguous, else in order; or none."""
    entries = [values for _, _, values in walk_arrays(gradient)]
    shapes = [array.shape for array in arrays]
    if len(entries) == 1 < len(arrays) and entries[0].shape == (len(arrays),) and not any(shapes):
        entries = list(map(np.asarray, entries[0]))
    if len(entries) != len(arrays):
        return {}
    by_shape = {values.shape: values for values in entries}
    if len(by_shape) == len(arrays) and by_shape.keys() == set(shapes):
        entries = [by_shape[shape] for shape in shapes]
    return {array.name: values for array, values in zip(arrays, entries)}
