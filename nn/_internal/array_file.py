"""Reading named arrays from .mat and .npz files. Other variables in a file are never decoded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
lazy from scipy.io import loadmat, whosmat

from nn._internal.model_file import FilePath
from nn._internal.validation import convert_to_dense

_load_npz = partial(np.load, allow_pickle=False)
_REMEDIES = {
    ".mat": "load it in Octave or MATLAB, and save it again with -v7",
    ".npz": "X and y must be plain arrays, so save text labels with dtype=str",
}


@contextmanager
def _open_array_file(path: FilePath) -> Iterator[IO[bytes]]:
    with open(path, "rb") as file:
        try:
            yield file
        except Exception:  # the readers raise errors of many types
            suffix = Path(path).suffix.lower()
            raise ValueError(f"damaged, or not a supported {suffix} format: {_REMEDIES[suffix]}") from None


def read_shapes(path: FilePath) -> dict[str, tuple[int, ...]]:
    """The shape of each variable in a .mat file, from its headers alone."""
    with _open_array_file(path) as file:
        return {name: shape for name, shape, _ in whosmat(file)}


def read_arrays(path: FilePath, names: Sequence[str]) -> list[Any]:
    """The dense arrays with these names, matched in any letter case."""
    is_mat = Path(path).suffix.lower() == ".mat"
    with _open_array_file(path) as file:
        stored_names = [x[0] for x in whosmat(file)] if is_mat else _load_npz(file).files
    keys = [_find_variable(name, stored_names) for name in names]
    with _open_array_file(path) as file:
        variables = loadmat(file, variable_names=keys, spmatrix=False) if is_mat else _load_npz(file)
        arrays = [variables[key] for key in keys]
    return [convert_to_dense(array, name) for array, name in zip(arrays, names)]


def _find_variable(name: str, stored_names: list[str]) -> str:
    matches = [name] if name in stored_names else [key for key in stored_names if key.lower() == name.lower()]
    if len(matches) != 1:
        raise ValueError(f"it has no variable {name}, only: {', '.join(stored_names[:20]) or 'nothing'}")
    return matches[0]
