"""For a file that got no verdict: why, and the call of `check_model`, written with the file's own names."""

import ast
import inspect
from collections.abc import Mapping

from nn.checking.code.conventions.arguments import list_parameters, list_returned_names
from nn.checking.code.conventions.networks import (
    Functions,
    list_forward_names,
    list_methods,
    runs_one_step,
    select_functions,
)
from nn.checking.code.conventions.request import CheckRequest
from nn.checking.code.names import WEIGHT_NAME, get_role, has_function_role


def describe_missing_convention(request: CheckRequest) -> str:
    """What the file lacks, if no convention found anything to check."""
    for functions in [*map(list_methods, request.classes.values()), request.functions]:
        for name, function in select_functions(functions, "train").items():
            if not runs_one_step(function):
                return f"{name} has a loop whose length no argument sets, so one step cannot be taken"
            if not list_forward_names(functions):
                return f"it has no function for the forward pass, apart from {name}"
        for name in select_functions(functions, "backward"):
            return f"it is not clear how {name} gets the outputs and the targets"
    return "it has no backward pass or training loop that glassgrad recognizes"


def write_model_check(request: CheckRequest, subject: str) -> str:
    """Lines of Python that check `subject`, a class or a function, once the user supplies their arguments."""
    owner = request.definitions.get(subject.partition(".")[0])
    classes = [x for x in request.classes.values() if list_forward_names(list_methods(x))]
    owner = owner or next(reversed(classes), None)
    if inspect.isclass(owner):
        functions, prefix, params = list_methods(owner), "net.", "net"
        lines = [f"net = {_write_call({owner.__name__: owner}, owner.__name__)}"]
    else:
        functions, prefix, params = request.functions, "", "params"
        lines = [f"params = {_write_weights(request)}"]

    results = _list_forward_results(functions, prefix)
    names = [*select_functions(functions, "backward"), *select_functions(functions, "train")]
    name = subject if subject in names else next(iter(names), None)
    parameter_names = [x.name for x in list_parameters(functions[name])] if name else []
    targets = next((x for x in parameter_names if get_role(x) == "targets"), "y")
    costs = [prefix + _write_call(functions, x, results) for x in select_functions(functions, "cost")]
    loss = costs[0] if costs else f"np.sum(({results['outputs']} - {targets}) ** 2) / 2"
    lines.append(f"loss = lambda: {loss}{'' if costs else '  # or the loss that you mean'}")
    if name and has_function_role(name, "backward") and list_returned_names(functions[name]):
        call = f"gradient=lambda: {prefix}{_write_call(functions, name, results)}"
    else:
        call = f"step=lambda: {prefix}{_write_call(functions, name, results)}" if name else "step=step"
        lines.append("# The step must make one update of the weights, on the examples of the loss.")
    lines.append(f"print(nn.check_model({params}, loss, {call}))")
    return "\n".join(f"    {line}" for line in lines)


def _list_forward_results(functions: Functions, prefix: str) -> dict[str, str]:
    """The expression for each result of the forward pass, by its name and by its role."""
    for name in list_forward_names(functions):
        call, names = prefix + _write_call(functions, name), list_returned_names(functions[name])
        if len(names) < 2:
            return {"outputs": call}
        results = {"outputs": f"{call}[-1]"}
        for index, result_name in enumerate(names):
            results[result_name] = results[get_role(result_name) or ""] = f"{call}[{index}]"
        return {"cache": f"{call}[-1]"} | results
    return {"outputs": "outputs"}


def _write_call(functions: Functions, name: str, results: Mapping[str, str] = frozendict()) -> str:
    """A call with the required arguments, of which the forward pass supplies `results`."""
    arguments = []
    for parameter in list_parameters(functions[name]):
        role = get_role(parameter.name)
        if role == "epochs":
            arguments.append(f"{parameter.name}=1")
        elif parameter.default is parameter.empty and parameter.name != "self":
            value = results.get(parameter.name) or (role and results.get(role)) or parameter.name
            arguments.append(f"{parameter.name}={value}" if "=" in "".join(arguments) else value)
    return f"{name}({', '.join(arguments)})"


def _write_weights(request: CheckRequest) -> str:
    """The weights that the forward function takes, or else the global ones, or what a loop updates."""
    functions = [request.functions[name] for name in list_forward_names(request.functions)[:1]]
    names = [parameter.name for function in functions for parameter in list_parameters(function)]
    names += sorted(
        {x for statement in request.module.statements for x in statement.bound_names}
        - request.definitions.keys()
    )
    if container := next((name for name in names if get_role(name) == "parameters"), None):
        return container
    weights = list(filter(WEIGHT_NAME.search, names)) or [
        node.target.id
        for statement in request.module.statements
        if isinstance(statement.node, (ast.For, ast.While))
        for node in ast.walk(statement.node)
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name)
    ]
    items = ", ".join(f'"{name}": {name}' for name in dict.fromkeys(weights))
    return f"{{{items}}}" if items else "...  # the arrays to check"
