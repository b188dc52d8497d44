"""The state, other than its arguments, that one run of a user's function could read.

The search follows the variables of the functions that ran, and all that those hold. It knows a short list of
things: numbers, arrays, plain containers and objects, functions, and pure modules. Anything else is unknown.
"""

import dis
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from io import IOBase
from itertools import pairwise
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any, Generic

import numpy as np

from autodiff.compiler.tracing import Tracer
from autodiff.compiler.verification import guard
from autodiff.compiler.verification.guard import MISSING, SCALAR_TYPES, Record
from autodiff.compiler.verification.monitoring import GENERATOR_TYPES, Execution
from autodiff.value import Value

# A result from one of these depends only on the arguments, or on a generator, which an Execution sees.
_PURE_PACKAGES = {
    "autodiff", "nn", "numpy", "math", "cmath", "random", "statistics", "fractions", "numbers", "builtins",
    "types", "abc", "collections", "copy", "dataclasses", "enum", "functools", "itertools", "operator",
    "typing",
}  # fmt: skip
_LIBRARIES = {*_PURE_PACKAGES, *sys.stdlib_module_names, "jax", "pandas", "scipy", "sklearn", "torch"}
# The exceptions within the pure packages. A built-in's name is harmless as an attribute, as in self.input.
_IMPURE_BUILTINS = {"open", "input", "eval", "exec", "globals", "__import__"}
_IMPURE_NAMES = {"load", "load_weights", "loadtxt", "genfromtxt", "fromfile", "memmap", "__globals__"}
_REFLECTION_NAMES = {
    "getattr", "hasattr", "vars", "__dict__", "__getattribute__", "attrgetter", "asdict", "astuple", "format",
}  # fmt: skip
_VARIABLE_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "IMPORT_NAME"}
_LOADS = {*_VARIABLE_LOADS, "LOAD_ATTR", "LOAD_SUPER_ATTR", "IMPORT_FROM", "MATCH_CLASS"}
_STORES = {"STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR"}
_CONTAINERS = list, deque, set, tuple, frozenset, dict, frozendict, defaultdict, OrderedDict
_WRAPPERS = MethodType, partial, property, staticmethod, classmethod
_PLAIN_CLASSES = {object, Generic, SimpleNamespace, np.ndarray, *SCALAR_TYPES, *_CONTAINERS, *_WRAPPERS}
# A trace refuses an outside Value as an operand, so its data can enter only through these methods or names.
_VALUE_READERS = [vars(Value)["data"].fget, Value._compare_data, Value._is_tied, Value.__bool__]
_VALUE_READERS += [Value.__format__, Value.__repr__, Value.__reduce__]
_VALUE_NAMES = {"grad", "has_grad", "label", "local_grads", "_data", *_REFLECTION_NAMES}


class StateSnapshot:
    """What the functions and objects in `user_code` could read during `execution`.

    Nobody changes the containers and objects of `private_copy`, so only what it shares is recorded.
    """

    def __init__(self, user_code: Iterable[Any], execution: Execution, private_copy: Any = None) -> None:
        self.codes: list[CodeType] = []  # the user's code that ran
        self.unknown_names: list[str] = []  # of what cannot be guarded
        self._iterator_names: list[str] = []
        self._records: list[Record] = []
        self._code_ids, self._names = execution.code_ids, set[str]()  # the names that `codes` use
        self._values: list[tuple[str, Value]] = []
        self._namespaces: list[tuple[str, Any]] = []
        self._visited: dict[tuple[int, Any], Any] = {}  # holds each object, so that no id is reused
        self._queue = deque((getattr(x, "__name__", "self"), x, x is private_copy) for x in user_code)
        while self._queue:
            while self._queue:
                self._visit_object(*self._queue.popleft())
            for name, x in self._namespaces:  # new code may name more attributes
                self._visit_namespace(name, x)
        self.unknown_names += [f"the result of {name}()" for name in sorted(self._names & _IMPURE_NAMES)]
        if self._names & _VALUE_NAMES or any(id(f.__code__) in self._code_ids for f in _VALUE_READERS):
            for name, x in self._values:
                saved = x.data, x.grad, x.label
                self._records.append(Record(name, "({0}._data, {0}.grad, {0}.label) == {1}", x, saved))
            self.unknown_names += [f"the graph of {name}" for name, x in self._values if x.parents]
        self.is_current = guard.compile_guard(self._records)

    def describe_mutation(self) -> str | None:
        """After another call: what that call has changed, or may have."""
        if self._iterator_names:
            return f"it reads the iterator {self._iterator_names[0]}"
        changes = () if self.is_current() else (x for x in self._records if not guard.compile_guard([x])())
        return next((f"every call changes {record.name}, which it can also read" for record in changes), None)

    def _mark_visited(self, x: Any, key: Any) -> bool:
        """Whether this is the first visit."""
        is_new = (id(x), key) not in self._visited
        self._visited[id(x), key] = x
        return is_new

    def _add_reference(self, name: str, comparison: str, owner: Any, value: Any, key: Any) -> None:
        """Record a variable or an attribute, and search its value."""
        if self._mark_visited(owner, key):
            self._records.append(Record(name, comparison, owner, value, key))
            self._queue.append((name, value, False))

    def _visit_object(self, name: str, x: Any, is_private: bool) -> None:
        if type(x) in SCALAR_TYPES or x is MISSING or not self._mark_visited(x, is_private):
            return
        if isinstance(x, Value):
            self._values += [] if is_private else [(name, x)]
        elif isinstance(x, (Tracer, np.dtype, *GENERATOR_TYPES)):
            pass
        elif callable(x) and type(x).__module__.startswith("autodiff.compiler"):  # as in self.fast = jit(…)
            is_called = id(getattr(type(x), "parts", type(x).__call__).__code__) in self._code_ids
            self.unknown_names += [name] if is_called else []
        elif isinstance(x, FunctionType):
            self._visit_function(name, x)
        elif isinstance(x, (type, ModuleType)) and _get_package(x) in _LIBRARIES:
            self.unknown_names += [] if _get_package(x) in _PURE_PACKAGES else [name]
        elif isinstance(x, ModuleType):
            self._add_namespace(name, x)
        elif isinstance(x, type) and _is_plain_class(x):
            self._visit_class(x)
        elif _is_plain_class(type(x)):  # type: ignore[arg-type]
            self._visit_instance(name, x, is_private)
        elif isinstance(x, BuiltinMethodType) and not isinstance(x.__self__, ModuleType | None):
            self._queue.append((name, x.__self__, False))
        elif isinstance(x, Iterator) and not isinstance(x, IOBase):
            self._iterator_names.append(name)
        elif _is_pure_callable(x):
            self._names.add(x.__name__)
        else:
            self.unknown_names.append(f"{name} (of type {type(x).__name__})")
            if callable(x):  # the code under a decorator such as lru_cache has branches to compare
                self._queue.append((name, getattr(x, "__dict__", {}).get("__wrapped__"), False))

    def _visit_function(self, name: str, function: FunctionType) -> None:
        package, codes = _get_package(function), [function.__code__]
        if package not in _LIBRARIES:
            self._records.append(Record(name, "{0}.__code__ is {1}", function, function.__code__))
            self._add_namespace(name, function)
        if id(function.__code__) not in self._code_ids:
            return
        for code in codes:
            codes += [x for x in code.co_consts if isinstance(x, CodeType) and id(x) in self._code_ids]
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or ()))
        for opname, variable, is_appended in (load for x in codes for load in _list_loads(x, id(x))):
            if package not in _LIBRARIES:
                self._names.add(f"{variable}.append" if is_appended else variable)
            if opname == "LOAD_DEREF":
                with suppress(KeyError, ValueError):  # the cell is a local one, or is empty
                    value = cells[variable].cell_contents
                    if not (is_appended and type(value) is list):
                        self._add_reference(variable, "{0}.cell_contents is {1}", cells[variable], value, 0)
            elif opname in _VARIABLE_LOADS and package not in _LIBRARIES:
                self._visit_global(function.__globals__, opname, variable, is_appended)
        if package in _LIBRARIES:
            self._names.add(function.__name__)
            self.unknown_names += [] if package in _PURE_PACKAGES else [name]
            return
        self.codes += codes
        for key in "__defaults__", "__kwdefaults__":
            if defaults := getattr(function, key):
                self._add_reference(f"a default of {name}", f"{{0}}.{key} is {{1}}", function, defaults, key)

    def _visit_global(self, namespace: dict[str, Any], opname: str, name: str, is_appended: bool) -> None:
        value = namespace.get(name, MISSING)
        if opname == "IMPORT_NAME":
            self.unknown_names += [] if name.partition(".")[0] in _PURE_PACKAGES else [f"the module {name}"]
        elif value is MISSING and name in _IMPURE_BUILTINS:
            self.unknown_names.append(f"the result of {name}()")
        elif not (is_appended and type(value) is list):
            comparison = "{2} not in {0}" if value is MISSING else "{0}[{2}] is {1}"
            self._add_reference(name, comparison, namespace, value, name)

    def _add_namespace(self, name: str, x: Any) -> None:
        self._namespaces.append((name, x))
        self._records.append(Record(name, "len({0}.__dict__) == {1}", x, len(vars(x))))

    def _visit_namespace(self, name: str, x: Any) -> None:
        """A user's object or module holds much else, so only the attributes that code names are followed."""
        reads_all = self._names & _REFLECTION_NAMES or "__getattr__" in vars(x)
        for key, value in list(vars(x).items()):
            if (
                reads_all
                or key in self._names
                or (f"{key}.append" in self._names and type(value) is not list)
            ):
                self._add_reference(f"{name}.{key}", "{0}.__dict__[{2}] is {1}", x, value, key)

    def _visit_class(self, cls: type) -> None:
        name, generated_keys = cls.__name__, {"_abc_impl", *vars(cls).get("_fields", ())}
        members = {
            f"{name}.{key}": x
            for key, x in vars(cls).items()
            if (callable(x) or not key.endswith("__")) and key not in generated_keys
            if type(x) is not MemberDescriptorType
            if type(x) is not FunctionType or id(x.__code__) in self._code_ids
        }
        view, items = "{0}.__dict__.values()", [*vars(cls).values()]
        self._records.append(guard.record_items(name, cls, view, members.values(), items))
        self._queue += [(key, x, False) for key, x in members.items()]
        self._queue += [(name, base, False) for base in (*cls.__bases__, type(cls))]

    def _visit_instance(self, name: str, x: Any, is_private: bool) -> None:
        if _get_package(type(x)) not in _LIBRARIES:
            self._queue.append((name, type(x), False))
        if type(x).__dictoffset__:
            bases = set(type(x).__mro__) - {object, SimpleNamespace}
            if is_private or any(
                _get_package(base) in _LIBRARIES for base in bases
            ):  # whose code may read any
                self._queue += [(f"{name}.{key}", value, is_private) for key, value in vars(x).items()]
                self._visit_items(name, x, "{0}.__dict__.values()", [*vars(x).values()], is_private)
            else:
                self._add_namespace(name, x)
        for key in _list_members(type(x)):  # type: ignore[arg-type]
            self._add_reference(name, "getattr({0}, {2}, MISSING) is {1}", x, getattr(x, key, MISSING), key)
        if isinstance(x, np.ndarray) and x.dtype == object:
            self._visit_items(name, x, "{0}.flat", [*x.flat], is_private)
        elif isinstance(x, np.ndarray):
            self._records.append(guard.record_array(name, x))
        elif isinstance(x, _CONTAINERS):
            self._visit_items(name, x, "{0}", [*x], is_private)
        if isinstance(x, (dict, frozendict)):
            self._visit_items(name, x, "{0}.values()", [*x.values()], is_private)

    def _visit_items(self, name: str, owner: Any, view: str, items: list[Any], is_private: bool) -> None:
        if not is_private and not isinstance(owner, (tuple, frozenset, frozendict)):
            self._records.append(guard.record_items(name, owner, view, items, items))
        if set(map(type, items)) - SCALAR_TYPES - ({Value} if is_private else set()):
            self._queue += [(name, x, is_private) for x in items]


def _get_package(x: Any) -> str:
    """The top-level package that defines a function, a class or a module."""
    if isinstance(x, FunctionType):
        name = x.__globals__.get("__name__")  # functools.wraps overwrites __module__
    else:
        name = x.__name__ if isinstance(x, ModuleType) else getattr(x, "__module__", None)
    package = str(name).partition(".")[0]
    return package.lstrip("_") if package in sys.stdlib_module_names else package  # _operator is operator


def _is_pure_callable(x: Any) -> bool:
    if isinstance(x, (MethodDescriptorType, WrapperDescriptorType)):  # unbound, such as list.__getitem__
        return x.__objclass__ in (np.ndarray, *SCALAR_TYPES, *_CONTAINERS)
    is_compiled = isinstance(x, (BuiltinMethodType, np.ufunc, type(np.sum)))
    return is_compiled and _get_package(x) in _PURE_PACKAGES and x.__name__ not in _IMPURE_BUILTINS


@lru_cache(maxsize=256)
def _is_plain_class(cls: type) -> bool:
    """Whether instances hide no state: each base is on the list, or is written in Python and may be pure."""
    return all(
        not {"__firstlineno__", "__slots__"}.isdisjoint(vars(base))
        and _get_package(base) not in _LIBRARIES - _PURE_PACKAGES
        for base in set(cls.__mro__) - _PLAIN_CLASSES
    )


@lru_cache(maxsize=256)
def _list_members(cls: type) -> set[str]:
    """The slots of an instance, other than nn's own, or the parts of a wrapper such as a bound method."""
    attributes = (x for base in cls.__mro__ if _get_package(base) != "nn" for x in vars(base).values())
    names = {x.__name__ for x in attributes if type(x) is MemberDescriptorType}
    return names - {"__dict__", "__doc__", "__vectorcalloffset__"}


@lru_cache(maxsize=1024)
def _list_loads(code: CodeType, code_id: int) -> list[tuple[str, str, bool]]:
    """(opname, name, is_appended) for each load of a name that can affect the result.

    The load that begins an assignment's target cannot, so a function may count its calls: `counts["f"] += 1`.
    """
    instructions = list(dis.get_instructions(code))
    target_starts = {_get_start(x) for x in instructions if x.opname in _STORES} - {None}
    return [
        (
            x.opname,
            "getattr" if x.opname == "MATCH_CLASS" else x.argval,
            (following.opname, following.argval) == ("LOAD_ATTR", "append"),
        )
        for x, following in pairwise(instructions)
        if x.opname in _LOADS and (_get_start(x) not in target_starts or "IMPORT" in x.opname)
    ]


def _get_start(instruction: dis.Instruction) -> tuple[Any, int] | None:
    span = instruction.positions
    return (span.lineno, span.col_offset) if span and span.col_offset is not None else None
