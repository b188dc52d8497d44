"""Rules that write what is missing: a transpose, a slice, a function, a factor or a term."""

import ast
import itertools
import math
from collections.abc import Iterator

from nn.checking.code.names import DERIVATIVE_NAME, PENALTY_NAME
from nn.checking.code.repair.costs import DERIVATIVES, WRAPPERS, Cost
from nn.checking.code.repair.edits import Edit, EditContext, get_factors, get_function_name

_BIAS_SLICES = (":, 1:", "1:", ":, :-1", ":-1")
_TERM_PARENTS = (ast.BinOp, ast.Tuple, ast.List, ast.Dict, ast.ListComp, ast.Call)
_REDUCTIONS = (
    *(f"{{np}}sum({{x}}, axis={axis}{option})" for axis in (0, 1) for option in ("", ", keepdims=True")),
    *("{x}.reshape(-1, 1)", "{x}.reshape(len({x}), -1)", "{x}.ravel()"),
)


def change_transposes(context: EditContext) -> Iterator[Edit]:
    """A transpose added or removed."""
    for node in context.list_operands():
        if transposed := _get_transposed_operand(node):
            yield context.replace_node(node, Cost.TRANSPOSE, context.get_text(transposed))
        elif not context.is_scalar(node):
            yield context.replace_node(node, Cost.TRANSPOSE, f"{context.get_operand(node)}.T")
        match node:  # AᵀB for BᵀA, which a transpose at a later use would repair as well
            case (
                ast.BinOp(left, ast.MatMult(), right)
                | ast.Call(ast.Attribute(attr="dot"), [left, right])
                | ast.Call(ast.Attribute(left, "dot"), [right])
            ):
                first, second = map(_get_transposed_operand, (left, right))
                if (first is None) != (second is None):
                    yield context.swap_nodes(first or left, second or right, Cost.SWAP)


def _get_transposed_operand(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.Attribute(operand, "T") | ast.Call(ast.Attribute(operand, "transpose"), []):
            return operand
        case ast.Call(args=[operand]) if get_function_name(node) == "transpose":
            return operand
    return None


def wrap_operands(context: EditContext) -> Iterator[Edit]:
    """A sign, function, slice or reduction applied to an operand."""
    prefix, activations = context.scope.numpy_prefix, context.scope.list_activations()
    for node in context.list_operands():
        operand = context.get_operand(node)
        templates = [
            *WRAPPERS,
            *((Cost.ADD_FUNCTION, f"{name}({{x}})") for name in activations if "{" not in name),
        ]
        if not context.is_scalar(node):
            templates += [(Cost.ADD_SLICE, f"{{x}}[{index}]") for index in _BIAS_SLICES]
            templates += [(Cost.ADD_REDUCTION, template) for template in _REDUCTIONS]
            # A copy has the same value, but a later statement no longer changes the original through it.
            copy = context.replace_node(node, Cost.ADD_FUNCTION, f"{operand}.copy()")
            yield from [copy._replace(is_structural=True)] if context.get_type(node) else []
        yield from (context.replace_node(node, cost, x.format(x=operand, np=prefix)) for cost, x in templates)


def exclude_biases(context: EditContext) -> Iterator[Edit]:
    """The first column or row of the matrices left out, as the biases are left out of a penalty."""
    prefix = context.scope.numpy_prefix
    matrices = {
        node: context.get_text(node)
        for node in context.nodes
        if len(getattr(context.get_type(node), "shape", ())) == 2
        and not isinstance(context.parents[node], (ast.Subscript, ast.Attribute))
    }
    for index in _BIAS_SLICES if len(matrices) > 1 else ():
        edits = [context.replace_node(node, 0, f"{text}[{index}]") for node, text in matrices.items()]
        yield context.merge_edits(Cost.ADD_SLICE, edits)
    for node, text in matrices.items():
        yield context.replace_node(
            node, Cost.ADD_FUNCTION, f"{prefix}c_[{prefix}zeros(len({text})), {text}[:, 1:]]"
        )


def _list_variables(context: EditContext) -> Iterator[tuple[float, str]]:
    """(cost, text) of each array and float. One with as many entries as the statement's value is likelier."""
    operand_types = filter(None, map(context.get_type, context.nodes))
    operand_sizes = {math.prod(value_type.shape) for value_type in operand_types}
    for name in context.scope.list_references("array", "float"):
        size = math.prod(context.scope.types[name].shape)
        if size in context.value_sizes:
            yield 0, name
        else:
            yield Cost.UNUSUAL if size in operand_sizes else Cost.RARE, name


def _list_factors(context: EditContext) -> Iterator[tuple[float, str]]:
    """(cost, text) of each variable, and of each activation function's derivative at each variable."""
    scope, activations = context.scope, context.scope.list_activations()
    flags = [(function, flag) for function in activations for flag in scope.list_flags(function)]
    for name_cost, name in _list_variables(context):
        yield name_cost, name
        if not scope.types[name].is_hyperparameter:
            yield from ((name_cost, f"{function}({name}, {flag})") for function, flag in flags)
            for cost, template in DERIVATIVES:
                for function in activations if "{f}" in template else [""]:
                    yield name_cost + cost, template.format(x=name, f=function, np=scope.numpy_prefix)


def _list_scalars(context: EditContext) -> Iterator[tuple[float, str]]:
    """(cost, text) of each scalar variable, of 2, and of each distinct array length."""
    types = context.scope.types
    for name in context.scope.list_references("integer", "float"):
        yield Cost.UNUSUAL * (not types[name].is_hyperparameter or name in context.loop_names), name
    yield Cost.UNUSUAL, "2"
    lengths = {1}
    for name in context.scope.list_references("array", "list"):
        for axis, length in enumerate(types[name].shape):
            if length not in lengths:
                lengths.add(length)
                yield Cost.UNUSUAL, f"{name}.shape[{axis}]" if axis else f"len({name})"


def change_factors(context: EditContext) -> Iterator[Edit]:
    """A factor or a divisor added to an operand, or put in place of one or two factors."""
    factors, scalars = list(_list_factors(context)), list(_list_scalars(context))
    if isinstance(context.root, ast.Return) and DERIVATIVE_NAME.search(
        context.statement.function.code.co_name
    ):
        for cost, factor in factors if context.statement.function.code.co_argcount <= 2 else ():
            yield context.replace_node(context.value, Cost.REWRITE_DERIVATIVE + cost / 8, factor)
    if isinstance(context.value, ast.BinOp) and isinstance(context.value.op, ast.Sub):
        # a − y is the cross-entropy's derivative by z; the one by a has this divisor.
        for name in map(context.get_operand, (context.value.left, context.value.right)):
            quotient = f"{context.get_operand(context.value)} / ({name} * (1 - {name}))"
            yield context.replace_node(context.value, Cost.ADD_FACTOR, quotient)
    for node in context.list_operands():
        operand, is_factor = context.get_operand(node), bool(get_factors(context.parents[node]))
        depth_cost = Cost.INNER_OPERAND * (node is not context.value)
        variants: list[tuple[float, str]] = []
        # Elsewhere a new factor gives the same product, or changes the argument of a function.
        if node is context.value or (isinstance(context.parents[node], _TERM_PARENTS) and not is_factor):
            for cost, scalar in scalars:
                variants += [
                    (Cost.ADD_SCALAR_FACTOR + cost, x)
                    for x in (f"{operand} / {scalar}", f"{scalar} * {operand}")
                ]
            variants += [(Cost.ADD_FACTOR + cost, f"{operand} * {factor}") for cost, factor in factors]
            for cost, name in _list_variables(context):
                variants.append((Cost.ADD_FACTOR + Cost.UNUSUAL + cost, f"{operand} / {name}"))
            for name in context.scope.list_references("array"):
                cost = Cost.ADD_FACTOR + Cost.UNUSUAL
                variants += [(cost, f"{operand} @ {name}.T"), (cost, f"{name}.T @ {operand}")]
        if is_factor and context.is_scalar(node):
            variants += [(Cost.ADD_SCALAR_FACTOR + cost, scalar) for cost, scalar in scalars]
        elif is_factor or node is context.value:
            variants += [(Cost.ADD_FACTOR - depth_cost + cost, factor) for cost, factor in factors]
        if (operands := get_factors(node)) and (inner_operands := get_factors(operands[0])):
            head = context.get_operand(inner_operands[0])
            variants += [(Cost.ADD_FACTOR + cost, f"{head} * {factor}") for cost, factor in factors]
        yield from (context.replace_node(node, cost + depth_cost, text) for cost, text in variants)


def add_terms(context: EditContext) -> Iterator[Edit]:
    """A term added to an operand: a variable, such as a second path's gradient, or a penalty's gradient."""
    scope, variables = context.scope, list(_list_variables(context))
    counts = scope.list_references("integer")[:6]
    coefficients = [*scope.list_references("float", "integer"), *map(repr, scope.constants)]
    terms = [(cost, f"{sign} {name}") for (cost, name), sign in itertools.product(variables, "+-")]
    for (cost, name), coefficient in itertools.product(variables, coefficients):
        if PENALTY_NAME.search(coefficient) or coefficient not in scope.types:
            cost += Cost.UNUSUAL * (coefficient not in scope.types)
            terms += [(cost, f"+ {factor}{coefficient} * {name}") for factor in ("", "2 * ")]
            terms += [
                (cost, f"+ {coefficient} / {count} * {name}") for count in counts if count != coefficient
            ]
    for node in context.list_operands():
        depth_cost = Cost.UNUSUAL + Cost.INNER_OPERAND if node is not context.value else 0
        if node is context.value or context.parents[node] is context.value:
            for cost, term in terms:
                text = f"{context.get_operand(node)} {term}"
                yield context.replace_node(node, Cost.ADD_TERM + depth_cost + cost, text)
