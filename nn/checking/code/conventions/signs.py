"""Whether the rest of a file reverses the sign of the checked code."""

import ast
from collections.abc import Iterator

from nn.checking.code.conventions.request import CheckRequest
from nn.checking.code.names import get_role, has_function_role

NEGATIVE_GRADIENT = "it returns the negative gradient, which is right only if the update adds it"


def has_negative_rate(request: CheckRequest) -> bool:
    """Whether the file gives a learning rate a minus sign, or passes a negative float to its own code."""
    for node in _walk_file(request):
        match node:
            case ast.Assign([ast.Name(name) | ast.Attribute(_, name)], value) | ast.keyword(str(name), value):
                bindings = [(name, value)]
            case ast.arguments(args=arguments, defaults=defaults):
                bindings = list(zip((x.arg for x in reversed(arguments)), reversed(defaults)))
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), values) if (
                name in request.definitions or has_function_role(name, "train", "update")
            ):
                bindings = [("rate", x) for x in values if ast.unparse(x).startswith("-0.")]
            case _:
                continue
        if any(
            get_role(name) in ("learning_rate", "coefficient") and _is_negation(x) for name, x in bindings
        ):
            return True
    return False


def may_add_gradient(request: CheckRequest) -> bool:
    """Whether code other than the forward pass, the cost and the backward pass adds to a variable."""
    checked_nodes = {
        child
        for node in _walk_file(request)
        if isinstance(node, ast.FunctionDef) and has_function_role(node.name, "forward", "cost", "backward")
        for child in ast.walk(node)
    }
    for node in set(_walk_file(request)) - checked_nodes:
        match node:
            case ast.AugAssign(_, ast.Add(), term) | ast.BinOp(
                _, ast.Add(), ast.BinOp(op=ast.Mult()) as term
            ):
                pass
            case ast.Assign([target], ast.BinOp(left, ast.Add(), term)) if ast.unparse(target) == ast.unparse(
                left
            ):
                pass
            case _:
                continue
        if not isinstance(term, ast.Constant) and not any(map(_is_negation, ast.walk(term))):
            return True
    return has_negative_rate(request)


def _walk_file(request: CheckRequest) -> Iterator[ast.AST]:
    return (node for x in request.module.statements if x.node for node in ast.walk(x.node))


def _is_negation(node: ast.AST) -> bool:
    return isinstance(getattr(node, "op", None), ast.USub)
