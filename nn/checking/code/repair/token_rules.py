"""Rules that change what is written: another variable, operator, constant, index, function or order."""

import ast
import difflib
import itertools
from collections import defaultdict
from collections.abc import Iterator

from nn.checking.code.names import RATE_NAME
from nn.checking.code.repair.costs import Cost
from nn.checking.code.repair.edits import OPERATOR_SYMBOLS, Edit, EditContext, enclose_text, get_function_name
from nn.checking.code.repair.scope import is_reference
from nn.checking.code.repair.statements import list_names

_INVERSE_SYMBOLS = {"+": "-", "-": "+", "*": "/", "/": "*", "@": "*", "**": "*", "//": "/"}
_FUNCTION_FAMILIES = (
    ("sum", "mean", "max"),
    ("maximum", "minimum"),
    ("dot", "multiply", "outer", "matmul"),
    ("add", "subtract", "multiply", "divide"),
    ("exp", "log", "tanh", "sqrt", "square", "abs", "sign"),
    ("sin", "cos"),
    ("zeros", "ones"),
    ("zeros_like", "ones_like"),
)
_REDUCTION_ARGUMENTS = ("keepdims=True", "axis=0", "axis=1", "axis=0, keepdims=True", "axis=1, keepdims=True")
_KEYWORD_ARGUMENTS = {
    **dict.fromkeys(["sum", "mean", "max"], _REDUCTION_ARGUMENTS),
    **dict.fromkeys(["reshape", "ravel", "flatten"], ('order="F"',)),
}
_SLICES = ("1:", ":-1", ":", "::-1")


def replace_references(context: EditContext) -> Iterator[Edit]:
    """Another variable of the same kind, at one use or at all its uses."""
    scope, uses = context.scope, defaultdict(list)
    for node in context.nodes:
        if is_reference(node) and getattr(context.parents[node], "func", None) is not node:
            uses[ast.unparse(node)].append(node)
    comprehensions = [node for node in context.parents if isinstance(node, ast.comprehension)]
    item_names = [x.id for node in comprehensions for x in ast.walk(node.target) if isinstance(x, ast.Name)]
    for text, nodes in uses.items():
        value_type = scope.types.get(text)
        if not value_type and isinstance(context.parents[nodes[0]], ast.Attribute) and text not in item_names:
            continue  # a module
        if context.is_scalar(nodes[0]):
            yield from (context.replace_node(x, Cost.CONSTANT_FOR_VARIABLE, n) for x in nodes for n in "012")
        for other in dict.fromkeys([*scope.types, *item_names]):
            other_type = scope.types.get(other)
            is_mixed = bool(value_type and other_type and value_type.kind != other_type.kind)
            if is_mixed and other not in scope.list_references("array", "float", "integer"):
                continue
            cost = (
                Cost.OTHER_REFERENCE + Cost.SIMILAR_NAME * difflib.SequenceMatcher(None, text, other).ratio()
            )
            cost += Cost.UNUSUAL * (value_type != other_type) + Cost.RARE * is_mixed
            is_target = other in scope.targets or other in item_names
            replaced = [x for x in nodes if is_target or not isinstance(getattr(x, "ctx", None), ast.Store)]
            edits = [context.replace_node(node, cost, other) for node in replaced]
            yield from (x._replace(cost=cost + 2 * Cost.UNUSUAL * x.is_structural) for x in edits)
            for group in [x for x in edits if not x.is_structural], edits:
                if len(group) > 1:
                    yield context.merge_edits(cost, group)
            if other_type and len(other_type.shape) == 2:
                yield from (context.replace_node(x, cost + Cost.TRANSPOSE, f"{other}.T") for x in replaced)


def change_operators(context: EditContext) -> Iterator[Edit]:
    """Another operator or comparison, swapped operands, a dropped operand, or other parentheses."""
    for node in context.nodes:
        match node:
            case ast.BinOp(left, operator, right):
                symbol = OPERATOR_SYMBOLS.get(type(operator), "//")
                first, second = context.get_operand(left), context.get_operand(right)
                has_rate = bool(RATE_NAME.search(second))  # w - rate * g is the usual form
                for other in "+-*/@":
                    is_inverse = other == _INVERSE_SYMBOLS.get(symbol)
                    cost = Cost.INVERSE_OPERATOR if is_inverse else Cost.OTHER_OPERATOR
                    cost += Cost.UNUSUAL * has_rate * ((symbol == "-") - (other == "-"))
                    yield context.replace_node(node, cost, f"{first} {other} {second}")
                if isinstance(right, ast.Constant):
                    yield context.replace_node(node, Cost.OTHER_OPERATOR, f"{first}**{second}")
                yield context.replace_node(node, Cost.SWAP, f"{second} {symbol} {first}")
                for kept, dropped in (first, right), (second, left):
                    cost = Cost.OTHER_CONSTANT if isinstance(dropped, ast.Constant) else Cost.DROP_OPERAND
                    cost += Cost.DROP_SCALAR * context.is_scalar(dropped)
                    yield context.replace_node(node, cost, kept)
                yield from _regroup_operands(context, node, symbol)
            case ast.UnaryOp(operand=operand):
                yield context.replace_node(node, Cost.DROP_SIGN, context.get_text(operand))
            case ast.Compare(left, comparators=[right]):
                for symbol in ">", "<", ">=", "<=", "==", "!=":
                    text = f"{context.get_operand(left)} {symbol} {context.get_operand(right)}"
                    yield context.replace_node(node, Cost.INVERSE_OPERATOR, text)
            case ast.ListComp(element, [ast.comprehension(ast.Tuple(targets))]):
                # A variable that is unpacked but never read is probably a missing operand.
                for name, symbol in itertools.product(map(context.get_text, targets), "+-*"):
                    if name not in list_names(element):
                        text = f"{name} {symbol} {context.get_operand(element)}"
                        yield context.replace_node(element, Cost.DROP_OPERAND, text)


def _regroup_operands(context: EditContext, node: ast.BinOp, symbol: str) -> Iterator[Edit]:
    if isinstance(inner := node.left, ast.BinOp) and (inner_symbol := OPERATOR_SYMBOLS.get(type(inner.op))):
        a, b, c = map(context.get_operand, (inner.left, inner.right, node.right))
        yield context.replace_node(
            node, Cost.REGROUP, f"{a} {inner_symbol} {enclose_text(f'{b} {symbol} {c}')}"
        )
        yield context.replace_node(node, Cost.REGROUP, a)  # as if a * (1 - a) were one factor
    if isinstance(inner := node.right, ast.BinOp) and (inner_symbol := OPERATOR_SYMBOLS.get(type(inner.op))):
        a, b, c = map(context.get_operand, (node.left, inner.left, inner.right))
        yield context.replace_node(
            node, Cost.REGROUP, f"{enclose_text(f'{a} {symbol} {b}')} {inner_symbol} {c}"
        )


def change_constants(context: EditContext) -> Iterator[Edit]:
    """Another number, flag or key."""
    for node in context.nodes:
        match node:
            case ast.Constant(bool(flag)):
                yield context.replace_node(node, Cost.INVERSE_OPERATOR, repr(not flag))
            case ast.Constant(int(number) | float(number)):
                half = number / 2 if number % 2 else number // 2  # an even integer stays an integer
                for other in number + 1, number - 1, 0, 1, 2, -number, 0.5, 2 * number, half:
                    yield context.replace_node(node, Cost.OTHER_CONSTANT + Cost.CHARACTER, repr(other))
                for other in context.scope.constants:
                    yield context.replace_node(node, Cost.OTHER_CONSTANT + Cost.UNUSUAL, repr(other))
                for name in context.scope.list_references("float", "integer"):
                    is_counter = context.is_index(node) and name in context.loop_names
                    cost = Cost.OTHER_INDEX if is_counter else Cost.CONSTANT_FOR_VARIABLE
                    yield context.replace_node(node, cost, name)
            case ast.Constant(str(key)) if not isinstance(context.parents[node], ast.JoinedStr):
                assigned_name = context.statement.assigned_name or key  # as in A1 = cache.get("A1")
                for other_key in assigned_name, "C", "F", *context.scope.strings:
                    yield context.replace_node(node, Cost.OTHER_KEY, repr(other_key))


def change_indices(context: EditContext) -> Iterator[Edit]:
    """An index or a loop bound off by one, another slice, a dropped index, or a reversed loop."""
    for node in context.nodes:
        text = context.get_operand(node)
        if isinstance(node, ast.Slice):
            yield from (context.replace_node(node, Cost.OTHER_INDEX, other) for other in _SLICES)
        elif context.is_index(node) and isinstance(node, (ast.BinOp, ast.UnaryOp, ast.Name, ast.Call)):
            for other in f"{text} + 1", f"{text} - 1", f"-{text}":
                yield context.replace_node(node, Cost.OTHER_INDEX, other)
        if isinstance(node, ast.Subscript) and not context.get_text(node.value).endswith(("r_", "c_")):
            yield context.replace_node(node, Cost.DROP_OPERAND, context.get_text(node.value))
            match node.slice:  # scores[:, y] selects whole columns, not one entry of each row
                case ast.Tuple([ast.Slice(), labels]) | (ast.Name() as labels) if not context.is_scalar(
                    labels
                ):
                    columns = context.get_text(labels)
                    rows = f"{context.scope.numpy_prefix}arange(len({columns}))"
                    yield context.replace_span(
                        *context.get_span(node.slice), Cost.OTHER_INDEX, f"{rows}, {columns}"
                    )
        if getattr(context.parents[node], "iter", None) is node:
            yield context.replace_node(node, Cost.OTHER_INDEX, f"reversed({text})")


def swap_elements(context: EditContext) -> Iterator[Edit]:
    """Two arguments, elements, dict values or unpacked names in the other order."""
    for node in context.nodes:
        if isinstance(node, (ast.Call, ast.Tuple, ast.List, ast.Dict)):
            elements = next(getattr(node, name) for name in ("args", "elts", "values") if hasattr(node, name))
            for first, second in itertools.combinations(elements[:12], 2):
                yield context.swap_nodes(first, second, Cost.SWAP)


def change_calls(context: EditContext) -> Iterator[Edit]:
    """Another function, no function, or an argument fewer or more."""
    repeated_edits = defaultdict(list)  # as in two calls of ravel that both lack an order
    for node in context.nodes:
        if not isinstance(node, ast.Call):
            continue
        name, callee = get_function_name(node), context.get_text(node.func)
        for family in _FUNCTION_FAMILIES:
            for other in family if name in family else ():
                yield context.replace_node(node.func, Cost.OTHER_FUNCTION, callee.removesuffix(name) + other)
        is_user_function = callee in context.scope.functions
        for other in context.scope.functions:
            yield context.replace_node(
                node.func, Cost.OTHER_FUNCTION + Cost.RARE * (not is_user_function), other
            )
        receivers = [node.func.value] if isinstance(node.func, ast.Attribute) else []
        for operand in *node.args[:2], *receivers:
            yield context.replace_node(node, Cost.DROP_OPERAND, context.get_text(operand))

        arguments = [*map(context.get_text, node.args), *map(context.get_text, node.keywords)]
        additions = context.scope.list_flags(callee) if is_user_function else _KEYWORD_ARGUMENTS.get(name, ())
        variants = {x: (Cost.DROP_OPERAND, [other for other in arguments if other != x]) for x in arguments}
        variants |= {x: (Cost.OTHER_FUNCTION, [*arguments, x]) for x in additions if x not in arguments}
        for argument, (cost, edited_arguments) in variants.items():
            yield (edit := context.replace_node(node, cost, f"{callee}({', '.join(edited_arguments)})"))
            repeated_edits[name, argument].append(edit)
    for edits in repeated_edits.values():
        yield from [context.merge_edits(Cost.REGROUP, edits)] if len(edits) > 1 else []


def change_statement(context: EditContext) -> Iterator[Edit]:
    """Another assignment operator, a discarded result assigned, or the statement deleted or moved."""
    statement, value = context.statement, context.get_operand(context.value)
    match context.root:
        case ast.Assign([target, *_]) | ast.AugAssign(target):
            text = context.get_text(target)
            for symbol in "+=", "-=", "=", "*=", "/=":
                cost = Cost.OTHER_OPERATOR if symbol in ("*=", "/=") else Cost.INVERSE_OPERATOR
                yield context.replace_statement(cost, f"{text} {symbol} {value}")
            if isinstance(context.value, ast.UnaryOp):  # x = -1 for x -= 1
                operand = context.get_operand(context.value.operand)
                yield context.replace_statement(Cost.INVERSE_OPERATOR, f"{text} -= {operand}")
        case ast.Expr(ast.BinOp(left, operator, right)) if type(operator) in OPERATOR_SYMBOLS:
            text = (
                f"{context.get_text(left)} {OPERATOR_SYMBOLS[type(operator)]}= {context.get_operand(right)}"
            )
            yield context.replace_statement(Cost.INVERSE_OPERATOR, text)
    if statement.is_header or isinstance(context.root, ast.Return):
        return
    yield context.replace_statement(Cost.DELETE_STATEMENT, "pass")
    later_nodes = statement.siblings[statement.siblings.index(statement.node) + 1 :]
    cost = Cost.MOVE_STATEMENT + Cost.UNUSUAL * (not isinstance(context.root, ast.AugAssign))
    for other in statement.function.statements:
        if other.node in later_nodes:
            yield context.replace_statement(cost, context.text, other)
        elif statement.siblings is getattr(other.node, "body", None):  # out of the loop
            yield context.replace_statement(cost + Cost.UNUSUAL, context.text, other)
