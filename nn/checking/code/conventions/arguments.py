"""Building a call from the names of a function's parameters."""

import ast
import inspect
import linecache
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, Self

from nn.checking.code.names import get_role


def list_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters that can be passed by position; none if `function` has no signature."""
    try:
        # Evaluating the annotations would import whatever they name.
        parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    except TypeError, ValueError:
        return []
    return [x for x in parameters if x.kind not in (x.KEYWORD_ONLY, x.VAR_KEYWORD)]


def list_roles(function: Callable[..., Any]) -> list[str | None]:
    """The role of each parameter of `function`."""
    return [get_role(parameter.name) for parameter in list_parameters(function)]


class UnboundParameterError(TypeError):
    """A required parameter has a name that tells nothing about what to pass."""


class BoundCall:
    """A function with a key for each parameter: its own name if that is in `names`, or else its role.

    An optional parameter keeps its default unless it is named or has one of the `optional_roles`. Required
    parameters that are left over take the unused roles of a `fallbacks` entry, if there are as many.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        names: Collection[str],
        roles: Collection[str],
        optional_roles: Collection[str] = (),
        fallbacks: Sequence[Sequence[str]] = (),
    ) -> None:
        self.function, self._parameters = function, list_parameters(function)
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self._keys: dict[str, str] = {}
        unbound = []
        for parameter in self._parameters:
            role = get_role(parameter.name)
            is_required = parameter.default is parameter.empty
            if parameter.name in names:
                self._keys[parameter.name] = parameter.name
            elif role in roles and (is_required or role in optional_roles):
                self._keys[parameter.name] = f"<{role}>"
            elif is_required and parameter.kind != parameter.VAR_POSITIONAL:
                unbound.append(parameter.name)
        for fallback in fallbacks:
            if len(unused := [role for role in fallback if not self.uses_role(role)]) == len(unbound):
                self._keys |= {name: f"<{role}>" for name, role in zip(unbound, unused)}
                return
        if unbound:
            raise UnboundParameterError(f"it is not clear what {self.name} expects for {', '.join(unbound)}")

    @classmethod
    def from_positions(cls, function: Callable[..., Any], roles: Sequence[str]) -> Self:
        """A call that passes `roles` in that order, whatever the parameters are named."""
        names = [parameter.name for parameter in list_parameters(function)]
        call = cls(function, names, ())
        call._keys = {name: f"<{role}>" for name, role in zip(names, roles)}
        return call

    def uses_role(self, role: str) -> bool:
        """Whether some parameter receives the value of `role`."""
        return f"<{role}>" in self._keys.values()

    def __call__(self, values_by_role: Mapping[str, Any], values_by_name: Mapping[str, Any] = {}) -> Any:
        arguments = []
        for parameter in self._parameters:
            key = self._keys.get(parameter.name)
            if key is None:
                arguments += [] if parameter.kind == parameter.VAR_POSITIONAL else [parameter.default]
                continue
            value = values_by_role[key[1:-1]] if key.startswith("<") else values_by_name[key]
            arguments += value if parameter.kind == parameter.VAR_POSITIONAL else [value]
        return self.function(*arguments)

    def __str__(self) -> str:
        return f"{self.name}({', '.join(x.name for x in self._parameters if x.name in self._keys)})"


def find_definition(function: Callable[..., Any]) -> ast.FunctionDef | None:
    """The syntax tree of a function or a method, if its source is available."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return None
    return _index_definitions("".join(linecache.getlines(code.co_filename))).get(
        (code.co_name, code.co_firstlineno)
    )


@cache
def _index_definitions(source: str) -> dict[tuple[str, int], ast.FunctionDef]:
    """The functions of `source` by name and first line, which is that of a decorator if there is one."""
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    return {(node.name, min([node.lineno, *(x.lineno for x in node.decorator_list)])): node for node in nodes}


def list_returned_names(function: Callable[..., Any]) -> list[str]:
    """The variable in each position of the last `return` of `function`; for an expression, its index.

    If it returns the result of one call, the name is that of the called function.
    """
    definition = find_definition(function)
    returns = [node for node in ast.walk(definition) if isinstance(node, ast.Return)] if definition else []
    value = max(returns, key=lambda node: node.lineno).value if returns else None
    items = value.elts if isinstance(value, (ast.Tuple, ast.List)) else [value] if value else []
    items = [item.func if isinstance(item, ast.Call) and len(items) == 1 else item for item in items]
    return [
        getattr(item, "id", None) or getattr(item, "attr", f"[{index}]") for index, item in enumerate(items)
    ]
