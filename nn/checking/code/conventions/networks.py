"""Finding the forward pass, the backward pass and the cost among a class's methods or a file's functions."""

import ast
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from nn.checking.code.conventions.arguments import (
    BoundCall,
    find_definition,
    list_returned_names,
    list_roles,
)
from nn.checking.code.conventions.request import CheckRequest, UnsupportedCodeError
from nn.checking.code.names import ACTIVATION_NAME, DERIVATIVE_NAME, get_role, has_function_role

type Functions = Mapping[str, Callable[..., Any]]
type Values = Mapping[str, Any]  # by role

_SIZE_ROLES = ("input_size", "hidden_size", "output_size")
_CONSTRUCTOR_ROLES = (*_SIZE_ROLES, "sizes", "hidden_sizes", "inputs", "targets")


def select_functions(functions: Functions, role: str) -> dict[str, Callable[..., Any]]:
    """The functions whose names say that they have `role`."""
    return {name: function for name, function in functions.items() if has_function_role(name, role)}


@dataclass
class NetworkInstance:
    """A network that has been constructed.

    params       what `check_model` is given: an object, or the weights that functions are passed
    functions    the object's methods, or the file's functions
    is_unpacked  whether `params` holds by name the separate values that an initializer returned
    """

    params: Any
    functions: Functions
    is_object: bool
    is_unpacked: bool = False


@dataclass
class NetworkCode:
    """A class, or a file's functions, with the ways to construct it and to run one backward pass.

    Each of the `constructors` takes values by role. Each of the `pipelines` names the functions that run
    after the forward pass, the most direct first.
    """

    name: str
    constructors: list[Callable[[Values], NetworkInstance]]
    pipelines: list[tuple[str, ...]]


def find_classes(request: CheckRequest) -> Iterator[NetworkCode]:
    """Classes that have a forward pass, and a backward pass or a training method."""
    for name, cls in request.classes.items():
        methods = list_methods(cls)
        pipelines = _list_pipelines(methods)
        if request.method_name:
            is_selected = [pipeline for pipeline in pipelines if request.method_name in pipeline]
            is_other_role = has_function_role(request.method_name, "forward", "cost")
            pipelines = is_selected or (pipelines if is_other_role else [(request.method_name,)])
        if pipelines and list_forward_names(methods) and not _is_layer(cls, pipelines):
            constructors: list[Callable[[Values], NetworkInstance]] = [
                partial(_construct_object, cls, _CONSTRUCTOR_ROLES),
                lambda values, cls=cls: _construct_object(cls, (), _make_shallow(values)),  # type: ignore[misc]
            ]
            yield NetworkCode(name, constructors, pipelines)


def find_function_groups(request: CheckRequest) -> Iterator[NetworkCode]:
    """For each backward function that takes the targets, that function with the rest of the file."""
    functions = request.functions
    if request.classes and request.name:
        return
    pipelines = _list_pipelines(functions)
    pipelines = [x for x in pipelines if "targets" in list_roles(functions[x[0]])]
    backward_names = [name for name in select_functions(functions, "backward") if (name,) in pipelines]
    if request.name in backward_names:
        backward_names = [request.name]
    initializers = sorted(
        select_functions(functions, "initializer").values(), key=lambda x: "sizes" not in list_roles(x)
    )
    constructors: list[Callable[[Values], NetworkInstance]] = [
        partial(_call_initializer, functions, x) for x in initializers
    ]
    if any("parameters" in list_roles(functions[name]) for name in list_forward_names(functions)):
        constructors += [partial(_make_dict_parameters, functions, is_deep) for is_deep in (True, False)]
    for name in backward_names if list_forward_names(functions) else ():
        yield NetworkCode(name, constructors, [x for x in pipelines if x[0] == name])


def list_forward_names(functions: Functions) -> list[str]:
    """The functions that may compute the outputs, the likeliest first."""
    names = [*select_functions(functions, "forward"), *select_functions(functions, "predict")]
    return names or [
        name
        for name, function in functions.items()
        if "inputs" in (roles := set(list_roles(function))) and not roles & {"targets", "outputs"}
        if not ACTIVATION_NAME.search(name) and not DERIVATIVE_NAME.search(name)
    ]


def list_update_names(functions: Functions, excluded: Collection[str] = ()) -> list[str]:
    """The functions that may apply a gradient once."""
    names = select_functions(functions, "update")
    return [name for name in names if name not in excluded and runs_one_step(functions[name])]


def list_methods(owner: Any) -> dict[str, Callable[..., Any]]:
    """The methods of a class or of an object, with the inherited ones."""
    cls = owner if inspect.isclass(owner) else type(owner)
    names = [name for base in cls.__mro__[:-1] for name in vars(base) if name != "__init__"]
    return {name: getattr(owner, name) for name in names if inspect.isroutine(getattr(cls, name, None))}


def _list_pipelines(functions: Functions) -> list[tuple[str, ...]]:
    updates = list_update_names(functions)
    trainers = [name for name in select_functions(functions, "train") if runs_one_step(functions[name])]
    backwards = [name for name in select_functions(functions, "backward") if runs_one_step(functions[name])]
    pairs = [(backward, update) for backward in backwards for update in updates if update != backward]
    return list(dict.fromkeys([*zip(backwards), *pairs, *zip(updates + trainers)]))


def runs_one_step(function: Callable[..., Any]) -> bool:
    """Whether `function` has no loop over epochs that an argument or an attribute cannot limit."""
    definition = find_definition(function)
    for node in ast.walk(definition) if definition else ():
        match node:
            case ast.While(test) if has_function_role(function.__name__, "train"):
                if "epochs" not in map(get_role, re.findall(r"\w+", ast.unparse(test))):
                    return False
            case ast.For(iter=ast.Call(args=[*_, ast.Constant(int(count))])) if count >= 50:
                return False
    return True


def _is_layer(cls: type, pipelines: list[tuple[str, ...]]) -> bool:
    """Whether `cls` is only a part of a network: a layer, an activation or a loss."""
    functions = [cls, *(getattr(cls, name) for pipeline in pipelines for name in pipeline)]
    if any({"targets", "example"} & set(list_roles(function)) for function in functions):
        return has_function_role(cls.__name__, "cost")
    return not any(has_function_role(name, "train") for pipeline in pipelines for name in pipeline) and all(
        list_roles(function)[1:2] != ["inputs"] for function in functions[1:]
    )


def _make_shallow(values: Values) -> Values:
    """`values` for one hidden layer, where a name such as `hidden_layers` means its number of units."""
    sizes, activations = [values[role] for role in _SIZE_ROLES], values["activations"][-2:]
    return {**values, "sizes": sizes, "hidden_sizes": values["hidden_size"], "activations": activations}


def _bind_constructor(function: Callable[..., Any], values: Values, optional_roles: Any) -> BoundCall:
    if values["learning_rate"] < 0:  # the file passes it, whatever the default is
        optional_roles = (*optional_roles, "learning_rate")
    return BoundCall(function, (), values, optional_roles, [_SIZE_ROLES, ["sizes"]])


def _construct_object(cls: type, optional_roles: tuple[str, ...], values: Values) -> NetworkInstance:
    network = _bind_constructor(cls, values, optional_roles)(values)
    return NetworkInstance(network, list_methods(network), is_object=True)


def _call_initializer(
    functions: Functions, initializer: Callable[..., Any], values: Values
) -> NetworkInstance:
    result = _bind_constructor(initializer, values, _CONSTRUCTOR_ROLES)(values)
    names = list_returned_names(initializer)
    if (
        isinstance(result, (tuple, list))
        and len(result) == len(names) > 1
        and all(map(str.isidentifier, names))
    ):
        return NetworkInstance(dict(zip(names, result)), functions, is_object=False, is_unpacked=True)
    if not isinstance(result, (dict, list, tuple)):
        raise UnsupportedCodeError(f"{initializer.__name__} does not return the weights")
    return NetworkInstance(list(result) if isinstance(result, tuple) else result, functions, is_object=False)


def _make_dict_parameters(functions: Functions, is_deep: bool, values: Values) -> NetworkInstance:
    """The parameters of deeplearning.ai's assignments, for a file with no initializer."""
    generator = np.random.default_rng(0)
    parameters: dict[str, Any] = {}
    for l, (n_in, n_out) in enumerate(pairwise((values if is_deep else _make_shallow(values))["sizes"]), 1):
        parameters |= {f"W{l}": generator.normal(size=(n_out, n_in)), f"b{l}": np.zeros((n_out, 1))}
    return NetworkInstance(parameters, functions, is_object=False)
