"""Saved pieces of state, and one fast function that tells whether all of them are unchanged."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import is_
from types import LazyImportType
from typing import Any, NamedTuple

import numpy as np

from autodiff.value import Value

MISSING = object()
SCALAR_TYPES = {type(None), bool, int, float, complex, str, bytes, range, slice, LazyImportType}
SCALAR_TYPES |= {*np.sctypeDict.values()} - {np.void}

_MAX_COPIED_BYTE_COUNT = 4096
_MAX_INLINED_COUNT = 16  # of records with one comparison; more are compared in a loop


class Record(NamedTuple):
    """`comparison` is true while the state is unchanged. In it {0} is `owner`, {1} `saved` and {2} `key`."""

    name: str
    comparison: str
    owner: Any
    saved: Any
    key: Any = None


def record_items(name: str, owner: Any, view: str, used_items: Iterable[Any], items: list[Any]) -> Record:
    """A record of `items`, which the expression `view` lists. Only `used_items` can matter to a trace."""
    # == is much faster than a loop over `is`, but an array or a dict may equal one that behaves differently.
    types: set[Any] = set(map(type, used_items)) - SCALAR_TYPES - {Value, list, tuple}
    if any(cls.__eq__ is not object.__eq__ for cls in types):
        return Record(name, f"len({view}) == len({{1}}) and all(map(is_, {view}, {{1}}))", owner, items)
    return Record(name, "{0} == {1}" if type(owner) is list else f"[*{view}] == {{1}}", owner, items)


def record_array(name: str, array: Any) -> Record:
    is_large = (
        array.nbytes > _MAX_COPIED_BYTE_COUNT and array.flags.c_contiguous and array.dtype.kind in "biuf"
    )
    comparison = "{1}.startswith({0})" if is_large else "tobytes({0}) == {1}"  # startswith makes no copy
    return Record(name, comparison + " and {0}.shape == {2}", array, np.ndarray.tobytes(array), array.shape)


def compile_guard(records: Sequence[Record]) -> Callable[[], bool]:
    """One generated expression, since it runs before each call. Its source holds no user's text."""
    namespace: dict[str, Any] = {"MISSING": MISSING, "is_": is_, "tobytes": np.ndarray.tobytes}

    def add_variable(value: Any) -> str:
        namespace[name := f"v{len(namespace)}"] = value
        return name

    operands_by_comparison, terms = defaultdict(list), []
    for _, comparison, *operands in records:
        operands_by_comparison[comparison].append(operands)
    for comparison, triples in operands_by_comparison.items():
        if len(triples) <= _MAX_INLINED_COUNT:
            terms += [comparison.format(*map(add_variable, triple)) for triple in triples]
        else:
            terms.append(f"all({comparison.format(*'abc')} for a, b, c in {add_variable(triples)})")
    # A variable may have been deleted, or a number replaced by an array, whose == has no truth value.
    expression = " and ".join(terms) or "True"
    exec(f"def is_current():\n try: return {expression}\n except Exception: return False", namespace)
    return namespace["is_current"]  # type: ignore[no-any-return]
