"""One-line bugs of the kinds that learners write. They use no code of the checker."""

import ast
import re
import textwrap

# The mistakes that a pattern describes: (pattern, replacement), by kind.
SUBSTITUTIONS = {
    "transpose dropped": [(r"\.T\b|\.transpose\(\)", "")],
    "mean for sum": [(r"\.sum\(", ".mean("), (r"\.mean\(", ".sum(")],
    "other axis": [(r"(axis ?= ?)0", r"\g<1>1"), (r"(axis ?= ?)1", r"\g<1>0")],
    "accumulation lost": [(r"[+*]=", "=")],
    "update reversed": [(r"-=", "+="), (r"\+=", "-=")],
    "comparison reversed": [(r"<=?(?= ?0)", ">"), (r">=?(?= ?0)", "<")],
    "square dropped": [(r" ?\*\* ?2\b", ""), (r"np\.square", ""), (r"(?<=, )2(?=\))|(?<=,)2(?=\))", "1")],
    "bias slice": [(r"(?<=[\[, ])1:(?=[\],])", ":-1"), (r"(?<=[\[, ])1:(?=[\],])", ":")],
    "function for its derivative": [(r"(?<=[a-z])_?(?i:prime|gradient|grad|derivative|deriv)(?=\()", "")],
    "index off by one": [
        (r"(?<=[\[(-][a-z]) ?[+-] ?1(?=[\])])", ""),
        (r"(?<=[\[(-])([ijklt])(?=[\])])", r"\1 - 1"),
        (r"\[-1\]", "[-2]"),
        (r"\[-2\]", "[-1]"),
    ],
}
# The mistakes that use another of the program's variables.
RENAMINGS = {
    "other layer": [("1", "2"), ("2", "1"), ("2", "3"), ("3", "2")],
    "activation for weighted input": [(r"^z", "a"), (r"^a", "z"), (r"^(d?)Z", r"\1A"), (r"^(d?)A", r"\1Z")],
}


def list_mutations(line, source):
    """(kind, mutated line) for each bug that can be put into `line`, a whole statement of `source`."""
    code = line.partition("#")[0].rstrip()
    try:
        (statement,) = ast.parse(textwrap.dedent(code)).body
    except SyntaxError, ValueError:
        return []
    margin = len(code) - len(code.lstrip())
    mutations = [
        (kind, code[: match.start()] + match.expand(replacement) + code[match.end() :])
        for kind, substitutions in SUBSTITUTIONS.items()
        for pattern, replacement in substitutions
        for match in re.finditer(pattern, code)
    ]
    identifiers = set(re.findall(r"\w+", source))
    for node in ast.walk(statement):
        for kind, text in mutate_node(node, identifiers):
            start, end = margin + node.col_offset, margin + node.end_col_offset
            mutations.append((kind, (code.encode()[:start] + text.encode() + code.encode()[end:]).decode()))
    return mutations


def mutate_node(node, identifiers):
    """(kind, text) for each wrong expression that a learner might write for `node`."""
    match node:
        case ast.BinOp(left, ast.Sub(), right):
            yield "subtraction reversed", f"({ast.unparse(ast.BinOp(right, ast.Sub(), left))})"
            yield "wrong sign", f"({ast.unparse(ast.BinOp(left, ast.Add(), right))})"
        case ast.BinOp(left, ast.Add(), right) if not any(isinstance(x, ast.Constant) for x in (left, right)):
            yield "term dropped", f"({ast.unparse(left)})"
            yield "wrong sign", f"({ast.unparse(ast.BinOp(left, ast.Sub(), right))})"
        case ast.BinOp(left, ast.Mult(), right) | ast.Call(ast.Attribute(attr="multiply"), [left, right]):
            yield from (("factor dropped", f"({ast.unparse(kept)})") for kept in (left, right))
        case ast.BinOp(left, ast.Div()):
            yield "divisor dropped", f"({ast.unparse(left)})"
        case (
            ast.BinOp(left, ast.MatMult(), right)
            | ast.Call(ast.Attribute(attr="dot" | "matmul"), [left, right])
            | ast.Call(ast.Attribute(left, "dot"), [right])
        ):
            yield "product reversed", f"np.dot({ast.unparse(right)}, {ast.unparse(left)})"
        case ast.UnaryOp(ast.USub(), operand) if not isinstance(operand, (ast.Constant, ast.Name)):
            yield "wrong sign", f"({ast.unparse(operand)})"
        case ast.Name(name, ast.Load()):
            for kind, renamings in RENAMINGS.items():
                others = [re.sub(pattern, replacement, name) for pattern, replacement in renamings]
                yield from ((kind, other) for other in others if other != name and other in identifiers)
