"""The variables and functions that an edit of a statement can refer to."""

import ast
import contextlib
import dis
import inspect
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from numbers import Integral, Real
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from nn.checking.code.names import ACTIVATION_NAME, DERIVATIVE_NAME
from nn.checking.code.oracle.snapshot import is_user_file, is_user_object, view_as_array
from nn.checking.code.repair.statements import SourceFunction, SourceStatement

_MAX_MEMBER_COUNT = 40  # of one object or dict
_MAX_FUNCTION_COUNT = 16
_MAX_FUNCTION_BYTES = 600  # of the bytecode of an activation function


class ValueType(NamedTuple):
    """What a reference holds: "array", "float", "integer", or the name of another type."""

    kind: str
    shape: tuple[int, ...] = ()
    is_hyperparameter: bool = False  # a round number, such as a learning rate


def get_value_type(value: Any) -> ValueType:
    """The kind and the shape of `value`."""
    if (array := view_as_array(value)) is not None:
        return ValueType("array", array.shape)
    if isinstance(value, Real) and not isinstance(value, bool):
        kind = "integer" if isinstance(value, Integral) else "float"
        return ValueType(kind, (), 0 != float(value) == round(float(value), 6))
    return ValueType("list", (len(value),)) if isinstance(value, list) else ValueType(type(value).__name__)


def is_float_value(value: Any) -> bool:
    """Whether `value` is a float or an array of floats."""
    array = view_as_array(value)
    return isinstance(value, (float, np.floating)) or (array is not None and array.dtype.kind == "f")


def is_reference(node: ast.AST) -> bool:
    """Whether `node` is a name, or an attribute or an item of one, such as `self.a[l - 1]`."""
    if isinstance(node, ast.Attribute):
        return node.attr != "T" and is_reference(node.value)
    if isinstance(node, ast.Subscript):
        calls = [x for x in ast.walk(node.slice) if isinstance(x, ast.Call)]
        return is_reference(node.value) and all(ast.unparse(x.func) in ("str", "len") for x in calls)
    return isinstance(node, ast.Name)


@lru_cache(maxsize=64)
def _compile_references(function: SourceFunction) -> dict[str, tuple[CodeType, str]]:
    """The references in `function`, and each container with each index, which come with that container."""
    nodes = [node for root in function.body for node in ast.walk(root) if is_reference(node)]
    containers = dict.fromkeys(map(ast.unparse, nodes), "")
    subscripts = [node for node in nodes if isinstance(node, ast.Subscript)]
    indices = {ast.unparse(x.slice) for x in subscripts if not isinstance(x.slice, (ast.Slice, ast.Tuple))}
    for container in dict.fromkeys(ast.unparse(node.value) for node in subscripts):
        for index in sorted(indices):
            containers.setdefault(f"{container}[{index}]", container)
    return {text: (compile(text, "<reference>", "eval"), container) for text, container in containers.items()}


class StatementScope:
    """What is visible just before `statement` runs.

    types         the type of each reference, by its text
    targets       the references that an edit may assign to
    functions     the user's small functions, by their text
    constants     the floats in these functions and in the statement's own
    strings       the identifiers among their string constants, and the keys of dicts without layer numbers
    numpy_prefix  how the user's code spells NumPy, such as "np."
    """

    def __init__(
        self, statement: SourceStatement, variables: dict[str, Any], earlier: StatementScope | None
    ) -> None:
        self.types: dict[str, ValueType] = earlier.types if earlier else {}
        self.targets: set[str] = earlier.targets if earlier else set()
        visible = statement.function.namespace | variables
        self.numpy_prefix = next((f"{name}." for name, value in visible.items() if value is np), "")
        values = dict(variables)
        for text, (code, container_text) in _compile_references(statement.function).items():
            container = values.get(container_text)
            # Reading a missing key would insert it, and an array's rows are too many to try.
            if not hasattr(container, "__missing__") and not hasattr(container, "shape"):
                with contextlib.suppress(Exception):  # not bound yet, or an index of another container
                    values[text] = eval(code, visible)
        for name, value in list(values.items()):
            values |= dict(_list_members(name, value)) if name.isidentifier() else {}
        for text, value in values.items():
            root = visible.get(re.split(r"[.\[]", text)[0])
            if not callable(value) and not isinstance(root, (ModuleType, type)):
                self.types.setdefault(text, get_value_type(value))
                if _is_restorable_target(text, values):
                    self.targets.add(text)

        own_code = statement.function.code
        functions = {name: x for name, x in (visible | values).items() if _is_small_function(x, own_code)}
        names = sorted(functions, key=lambda name: (name not in values, not _is_activation_name(name)))
        self.functions: dict[str, Callable[..., Any]] = {x: functions[x] for x in names[:_MAX_FUNCTION_COUNT]}
        # A constant such as a leak's slope, or the name of an activation, is repeated in another function.
        callees = [x for x in values.values() if isinstance(x, (FunctionType, MethodType))]
        codes = [getattr(x, "__code__", own_code) for x in (*functions.values(), *callees)]
        constants = dict.fromkeys(x for code in (own_code, *codes) for x in code.co_consts)
        self.constants = [x for x in constants if type(x) is float]
        keys = [key for value in variables.values() if isinstance(value, dict) for key in list(value)[:20]]
        prefixes = [key.rstrip("0123456789") for key in keys if isinstance(key, str)]
        self.strings = [x for x in (*constants, *prefixes) if isinstance(x, str) and x.isidentifier()]

    def list_references(self, *kinds: str) -> list[str]:
        """The references that hold a value of one of `kinds`."""
        return [text for text, value_type in self.types.items() if value_type.kind in kinds]

    def list_activations(self) -> list[str]:
        """The `functions` that are named like an activation or its derivative, and take one argument."""
        return [
            name
            for name, function in self.functions.items()
            if _is_activation_name(name)
            and sum(x.default is x.empty for x in inspect.signature(function).parameters.values()) == 1
        ]

    def list_flags(self, function_name: str) -> list[str]:
        """Each boolean parameter of one of `functions`, as a keyword argument that reverses its default."""
        parameters = inspect.signature(self.functions[function_name]).parameters.values()
        return [f"{x.name}={not x.default}" for x in parameters if isinstance(x.default, bool)]


def _is_activation_name(text: str) -> bool:
    name = text.rpartition(".")[2]
    return bool(ACTIVATION_NAME.search(name) or DERIVATIVE_NAME.search(name))


def _is_restorable_target(text: str, values: dict[str, Any]) -> bool:
    """Whether assigning to the reference `text` changes only a variable or what a snapshot saves."""
    if text.endswith("]"):
        return isinstance(values.get(text.rpartition("[")[0]), (dict, list, np.ndarray))
    return text.isidentifier() or is_user_object(values.get(text.rpartition(".")[0]))


def _list_members(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and len(value) <= _MAX_MEMBER_COUNT:
        yield from ((f"{name}[{key!r}]", x) for key, x in value.items() if isinstance(key, (str, int)))
    elif is_user_object(value):
        attributes = list(getattr(value, "__dict__", {}).items())[:_MAX_MEMBER_COUNT]
        yield from ((f"{name}.{key}", x) for key, x in attributes)
        for key, member in vars(type(value)).items():
            if isinstance(member, (FunctionType, staticmethod)) and not key.startswith("__"):
                yield f"{name}.{key}", getattr(value, key)


def _is_small_function(value: Any, caller: CodeType) -> bool:
    """Whether `value` may be an activation or a derivative: the user's, short, and without a loop."""
    if not isinstance(value, (FunctionType, MethodType)) or not hasattr(value, "__code__"):
        return False
    code = value.__code__
    return (
        code is not caller
        and 1 <= code.co_argcount <= 4
        and len(code.co_code) < _MAX_FUNCTION_BYTES
        and dis.opmap["JUMP_BACKWARD"] not in code.co_code[::2]
        and is_user_file(code.co_filename)
    )
