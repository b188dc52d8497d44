"""A guard on the state, other than its arguments, that one run of a user's function could read.

The search follows the variables of the functions that ran, and all that those hold. It knows a short list of
things: numbers, arrays, plain containers and objects, functions, and pure modules. Anything else is unknown.
"""

import dis
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from io import IOBase
from operator import is_
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    LazyImportType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, Generic, NamedTuple

import numpy as np

from autodiff.compiler.tracing import Tracer
from autodiff.compiler.verification.monitoring import GENERATOR_TYPES, Execution
from autodiff.value import Value

MISSING = object()

# The result of a function of these depends only on its arguments, or on a generator, which Execution sees.
_PURE_PACKAGES = {
    *("autodiff", "nn", "numpy", "math", "cmath", "random", "statistics", "fractions", "numbers", "builtins"),
    *(
        "abc",
        "collections",
        "copy",
        "dataclasses",
        "enum",
        "functools",
        "itertools",
        "operator",
        "typing",
        "types",
    ),
}
_LIBRARIES = {*_PURE_PACKAGES, *sys.stdlib_module_names, "jax", "pandas", "scipy", "sklearn", "torch"}
# The exceptions within the pure packages. A built-in's name is harmless as an attribute, as in self.input.
_IMPURE_BUILTINS = {"open", "input", "eval", "exec", "globals", "__import__"}
_IMPURE_NAMES = {"load", "load_weights", "loadtxt", "genfromtxt", "fromfile", "memmap", "__globals__"}
_REFLECTION_NAMES = {"getattr", "hasattr", "vars", "__dict__", "attrgetter"}
_SCALAR_TYPES = {type(None), bool, int, float, complex, str, bytes, range, slice, LazyImportType}
_SCALAR_TYPES |= {*np.sctypeDict.values()} - {np.void}
_SEQUENCE_TYPES = list, deque, set, tuple, frozenset
# Built-in classes whose whole state is their items, attributes and members.
_PLAIN_CLASSES = {object, Generic, SimpleNamespace, np.ndarray, dict, frozendict, defaultdict, OrderedDict}
_PLAIN_CLASSES |= {*_SEQUENCE_TYPES, *_SCALAR_TYPES, MethodType, partial, property, staticmethod, classmethod}
# A trace refuses an outside Value as an operand, so its data can enter only through these methods or names.
_VALUE_READERS = [vars(Value)["data"].fget, Value._compare_data, Value._is_tied, Value.__bool__]
_VALUE_READERS += [Value.__format__, Value.__repr__, Value.__reduce__]
_VALUE_NAMES = {"grad", "has_grad", "label", "local_grads", "_data", *_REFLECTION_NAMES}
_SAME_ITEMS = "len({view}) == len({{1}}) and all(map(is_, {view}, {{1}}))"
_MAX_COPIED_BYTE_COUNT = 4096
_MAX_INLINED_COUNT = 16  # of records with one comparison; more are compared in a loop


class Record(NamedTuple):
    """One piece of state. `comparison` is true while it is unchanged; its {0}, {1} and {2} are `operands`."""

    name: str
    comparison: str
    operands: tuple[Any, Any, Any]


class StateSnapshot:
    """What the functions and objects in `user_code` could read during `execution`.

    unknown_name    the first thing found that cannot be guarded, if there is one
    codes           the user's code that ran

    Nobody changes the containers and objects of `private_copy`, so only what it shares is recorded.
    """

    def __init__(self, user_code: Iterable[Any], execution: Execution, private_copy: Any = None) -> None:
        self.unknown_name: str | None = None
        self._iterator_name: str | None = None
        self.codes: list[CodeType] = []
        self._records: list[Record] = []
        self._code_ids, self._names = execution.code_ids, set[str]()
        self._values: list[tuple[str, Any]] = []
        self._modules: list[tuple[str, ModuleType]] = []
        self._visited: dict[tuple[Any, ...], Any] = {}  # holds each object, so that no id is reused
        self._queue = deque((getattr(x, "__name__", "self"), x, x is private_copy) for x in user_code)
        while self._queue:
            while self._queue:
                self._visit_object(*self._queue.popleft())
            for name, module in self._modules:  # new code may name more of a module
                self._visit_module(name, module)
        if impure_names := self._names & _IMPURE_NAMES:
            self._mark_unknown(f"the result of {min(impure_names)}()")
        if self._names & _VALUE_NAMES or any(id(f.__code__) in self._code_ids for f in _VALUE_READERS):
            for name, x in self._values:
                self._add_record(
                    name, "({0}._data, {0}.grad, {0}.label) == {1}", x, (x.data, x.grad, x.label)
                )
                if x.parents:
                    self._mark_unknown(f"the graph of {name}")

    def compile_guard(self) -> Callable[[], bool]:
        """A function that tells whether all that was recorded is unchanged."""
        return _compile_guard(self._records)

    def describe_mutation(self) -> str | None:
        """After another call: what that call has changed, or may have."""
        if self._iterator_name:
            return f"it reads the iterator {self._iterator_name}"
        changes = () if self.compile_guard()() else (x for x in self._records if not _compile_guard([x])())
        return next((f"every call changes {record.name}, which it can also read" for record in changes), None)

    def _add_record(self, name: str, comparison: str, owner: Any, saved: Any, key: Any = None) -> None:
        self._records.append(Record(name, comparison, (owner, saved, key)))

    def _mark_unknown(self, name: str) -> None:
        self.unknown_name = self.unknown_name or name

    def _mark_visited(self, x: Any, key: Any = None) -> bool:
        """Whether this is the first visit."""
        is_new = (id(x), key) not in self._visited
        self._visited[id(x), key] = x
        return is_new

    def _visit_object(self, name: str, x: Any, is_private: bool) -> None:
        if type(x) in _SCALAR_TYPES or x is MISSING or not self._mark_visited(x, is_private):
            return
        if isinstance(x, (Value, Tracer)):
            self._values += [(name, x)] if isinstance(x, Value) and not is_private else []
        elif isinstance(x, FunctionType):
            self._visit_function(name, x)
        elif isinstance(x, (type, ModuleType)) and _get_package(x) in _LIBRARIES:
            if _get_package(x) not in _PURE_PACKAGES:
                self._mark_unknown(name)
        elif isinstance(x, ModuleType):
            self._modules.append((name, x))
        elif isinstance(x, type) and _is_plain_class(x):
            self._visit_class(x)
        elif _is_plain_class(type(x)) and not isinstance(x, GENERATOR_TYPES):
            self._visit_instance(name, x, is_private)
        elif isinstance(x, BuiltinMethodType) and not isinstance(x.__self__, ModuleType | None):
            self._queue.append((name, x.__self__, False))
        elif isinstance(x, Iterator) and not isinstance(x, IOBase):
            self._iterator_name = self._iterator_name or name
        elif _is_pure_callable(x):
            self._names.add(x.__name__)
        elif not isinstance(x, (*GENERATOR_TYPES, np.dtype)):
            self._mark_unknown(f"{name} (of type {type(x).__name__})")
            if callable(x):  # the code under a decorator such as lru_cache has branches to compare
                self._queue.append((name, getattr(x, "__dict__", {}).get("__wrapped__"), False))

    def _visit_function(self, name: str, function: FunctionType) -> None:
        is_library, code = _get_package(function) in _LIBRARIES, function.__code__
        if not is_library:
            self._add_record(name, "{0}.__code__ is {1}", function, code)
            self._visit_attributes(name, function, False)
        if id(code) not in self._code_ids:
            return
        if is_library:
            self._names.add(function.__name__)
            if _get_package(function) not in _PURE_PACKAGES:
                self._mark_unknown(name)
        codes = [code]
        for outer_code in codes:
            codes += [x for x in outer_code.co_consts if isinstance(x, CodeType)]
        loads = [load for x in codes if id(x) in self._code_ids for load in _list_loads(x, id(x))]
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        for opname, variable, is_accumulator in loads:
            if opname == "LOAD_DEREF" and variable in cells:
                comparison, owner = "{0}.cell_contents is {1}", cells[variable]
                try:
                    value = owner.cell_contents
                except ValueError:
                    continue
            elif opname == "LOAD_DEREF" or is_library:
                continue
            else:
                owner = sys.modules if opname == "IMPORT_NAME" else function.__globals__
                value = owner.get(variable, MISSING)
                comparison = "{2} not in {0}" if value is MISSING else "{0}[{2}] is {1}"
                if opname == "IMPORT_NAME" and (value is MISSING or "." in variable):
                    self._mark_unknown(f"the import of {variable}")
                elif value is MISSING and variable in _IMPURE_BUILTINS:
                    self._mark_unknown(f"the result of {variable}()")
            if not (is_accumulator and type(value) in (int, float, list)) and self._mark_visited(
                owner, variable
            ):
                self._add_record(variable, comparison, owner, value, variable)
                self._queue.append((variable, value, False))
        if not is_library:
            self.codes += codes
            self._names.update(*[x.co_names for x in codes])
            for attribute in "__defaults__", "__kwdefaults__":
                if defaults := getattr(function, attribute):
                    self._add_record(name, f"{{0}}.{attribute} is {{1}}", function, defaults)
                    self._queue.append((f"a default of {name}", defaults, False))

    def _visit_module(self, name: str, module: ModuleType) -> None:
        """A module holds much else, so only the attributes that the code names are followed."""
        if self._names & _REFLECTION_NAMES or "__getattr__" in vars(module):
            self._mark_unknown(name)
        for key in self._names & vars(module).keys():
            if self._mark_visited(vars(module), key):
                self._add_record(f"{name}.{key}", "{0}[{2}] is {1}", vars(module), vars(module)[key], key)
                self._queue.append((f"{name}.{key}", vars(module)[key], False))

    def _visit_class(self, cls: type) -> None:
        self._queue += [(cls.__name__, base, False) for base in (*cls.__bases__, type(cls))]
        members = {
            key: x
            for key, x in vars(cls).items()
            if (callable(x) or not key.endswith("__")) and key not in ("_abc_impl", *vars(cls).get("_fields", ()))
        }
        comparison = _select_comparison("{0}.__dict__.values()", members.values())
        self._add_record(cls.__name__, comparison, cls, [*vars(cls).values()])
        for key, x in members.items():
            is_unused = isinstance(x, FunctionType) and id(x.__code__) not in self._code_ids
            if not is_unused and type(x) is not MemberDescriptorType:
                self._queue.append((f"{cls.__name__}.{key}", x, False))

    def _visit_instance(self, name: str, x: Any, is_private: bool) -> None:
        if _get_package(type(x)) not in _PURE_PACKAGES:
            self._queue.append((name, type(x), False))
        if type(x).__dictoffset__:
            self._visit_attributes(name, x, is_private)
        for key in _list_members(type(x)):
            self._queue.append((name, value := getattr(x, key, MISSING), is_private))
            if not is_private:
                self._add_record(f"{name}.{key}", "getattr({0}, {2}, MISSING) is {1}", x, value, key)
        if isinstance(x, np.ndarray):
            self._record_array(name, x)
            self._visit_items(name, "", x, x.ravel().tolist() if x.dtype.hasobject else [], is_private)
        elif isinstance(x, (dict, frozendict)):
            self._visit_items(name, "{0}", x, [*x], is_private)
            self._visit_items(name, "{0}.values()", x, [*x.values()], is_private)
        elif isinstance(x, _SEQUENCE_TYPES):
            self._visit_items(name, "{0}", x, [*x], is_private)

    def _visit_attributes(self, name: str, x: Any, is_private: bool) -> None:
        attributes = dict(vars(x))
        if not is_private and _can_compare_values(attributes.values()):
            self._add_record(name, "{0}.__dict__ == {1}", x, attributes)
        elif not is_private:
            self._add_record(name, _SAME_ITEMS.format(view="{0}.__dict__.values()"), x, [*attributes.values()])
        self._queue += [(f"{name}.{key}", value, is_private) for key, value in attributes.items()]

    def _visit_items(self, name: str, view: str, container: Any, items: list[Any], is_private: bool) -> None:
        if not is_private and not isinstance(container, (tuple, frozenset, frozendict, np.ndarray)):
            comparison = _select_comparison(view, items)
            if type(container) is list:  # it needs no copy
                comparison = comparison.replace("[*{0}]", "{0}")
            self._add_record(name, comparison, container, items)
        if set(map(type, items)) - _SCALAR_TYPES - ({Value} if is_private else set()):
            self._queue += [(name, x, is_private) for x in items]

    def _record_array(self, name: str, array: Any) -> None:
        array_bytes = np.ndarray.tobytes(array)  # of an array of objects, their addresses
        is_large = array.nbytes > _MAX_COPIED_BYTE_COUNT and array.flags.c_contiguous
        # `startswith` reads the buffer in place.
        comparison = (
            "{1}.startswith({0})" if is_large and array.dtype.kind in "biuf" else "tobytes({0}) == {1}"
        )
        self._add_record(name, comparison + " and {0}.shape == {2}", array, array_bytes, array.shape)


def _can_compare_values(items: Iterable[Any]) -> bool:
    """Whether ==, which is much faster than a loop over `is`, can miss no replacement of one of `items`."""
    types: set[Any] = set(map(type, items)) - _SCALAR_TYPES - {Value, list, tuple}
    return all(cls.__eq__ is object.__eq__ for cls in types)


def _select_comparison(view: str, items: Iterable[Any]) -> str:
    return f"[*{view}] == {{1}}" if _can_compare_values(items) else _SAME_ITEMS.format(view=view)


def _get_package(x: Any) -> str:
    """The top-level package that defines a function, a class or a module."""
    if isinstance(x, FunctionType):
        name = x.__globals__.get("__name__")  # functools.wraps overwrites __module__
    else:
        name = x.__name__ if isinstance(x, ModuleType) else getattr(x, "__module__", None)
    package = str(name).partition(".")[0]
    return package.lstrip("_") if package in sys.stdlib_module_names else package  # _operator is operator


def _is_pure_callable(x: Any) -> bool:
    is_compiled = isinstance(x, (BuiltinMethodType, np.ufunc, type(np.sum)))
    return is_compiled and _get_package(x) in _PURE_PACKAGES and x.__name__ not in _IMPURE_BUILTINS


@lru_cache(maxsize=256)
def _is_plain_class(cls: type) -> bool:
    """Whether instances hide no state: each base is on the list, or is written in Python and may be pure."""
    return all(
        base in _PLAIN_CLASSES
        or (
            not {"__firstlineno__", "__slots__"}.isdisjoint(vars(base))
            and _get_package(base) not in _LIBRARIES - _PURE_PACKAGES
        )
        for base in cls.__mro__
    )


@lru_cache(maxsize=256)
def _list_members(cls: type) -> list[str]:
    """The slots of an instance, or the parts of a wrapper such as a bound method or a partial."""
    members = (
        x
        for base in cls.__mro__
        if _get_package(base) != "nn"
        for x in vars(base).values()
        if type(x) is MemberDescriptorType
    )
    return [x.__name__ for x in members if x.__name__ not in ("__dict__", "__doc__", "__vectorcalloffset__")]


@lru_cache(maxsize=1024)
def _list_loads(code: CodeType, code_id: int) -> list[tuple[str, str, bool]]:
    """(opname, name, is_accumulator) for each load of a global, a cell or a module.

    An accumulator, as in `count += 1` or `log.append(x)`, cannot affect the result.
    """
    steps = [(x.opname, x.argval, x.argrepr) for x in dis.get_instructions(code)]
    return [
        (
            opname,
            name,
            steps[k + 1][:2] == ("LOAD_ATTR", "append")
            or [x[2] for x in steps[k + 2 : k + 4]] == ["+=", name],
        )
        for k, (opname, name, _) in enumerate(steps)
        if opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "IMPORT_NAME")
    ]


def _compile_guard(records: Sequence[Record]) -> Callable[[], bool]:
    """One generated expression, since it runs before each call. Its source holds no user's text."""
    namespace: dict[str, Any] = {"MISSING": MISSING, "is_": is_, "tobytes": np.ndarray.tobytes}

    def add_variable(value: Any) -> str:
        namespace[name := f"v{len(namespace)}"] = value
        return name

    operands_by_comparison, terms = defaultdict(list), []
    for record in records:
        operands_by_comparison[record.comparison].append(record.operands)
    for comparison, triples in operands_by_comparison.items():
        if len(triples) <= _MAX_INLINED_COUNT:
            terms += [comparison.format(*map(add_variable, triple)) for triple in triples]
        else:
            terms.append(f"all({comparison.format(*'abc')} for a, b, c in {add_variable(triples)})")
    # A variable may have been deleted, or a number replaced by an array, whose == has no truth value.
    expression = " and ".join(terms) or "True"
    exec(f"def is_current():\n try: return {expression}\n except Exception: return False", namespace)
    return namespace["is_current"]  # type: ignore[no-any-return]
