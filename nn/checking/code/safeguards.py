"""Removing numerical safeguards, which make a correct gradient differ from the derivative of the loss.

The gradient of log(a + 1e-8) is commonly written as that of log(a), and gradients are commonly clipped.
"""

import ast
from collections.abc import Callable
from typing import Any

import numpy as np

from nn.checking.code.repair.program import make_hook_call

_MAX_EPSILON = 1e-2
_MIN_OVERFLOW_BOUND = 5  # a tighter symmetric bound on a forward value is an activation function
_SINGULAR_FUNCTIONS = ("log", "log2", "log10", "sqrt", "divide", "power")


def _is_epsilon(value: object) -> bool:
    """Whether `value` is a small round constant, or a machine epsilon."""
    if not isinstance(value, (float, np.floating)) or not 0 < value <= _MAX_EPSILON:
        return False
    return bool(value < 2e-7 or float(f"{value:.0e}") == value)


class SafeguardRemover(ast.NodeTransformer):
    """Rewrites code to skip clipping, and epsilons in a logarithm, a root, a power or a denominator.

    has_candidates, has_removed_any  whether the code may have a safeguard, and whether one was reached
    min_bound                        symmetric clipping to a smaller bound is kept
    """

    def __init__(self, hooks: Any) -> None:
        self.has_candidates = self.has_removed_any = False
        self.min_bound = 0
        hooks.add_without_epsilon, hooks.call_without_clipping = self._add_operands, self._call_function

    def keep_activations(self, compute_loss: Callable[[], float]) -> None:
        """Keep tight clipping if the loss depends on it."""
        unclipped_loss, self.min_bound = compute_loss(), _MIN_OVERFLOW_BOUND
        if compute_loss() == unclipped_loss:
            self.min_bound = 0

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.Div):
            node.right = self._remove_epsilons(node.right)
        elif isinstance(node.op, ast.Pow):
            node.left = self._remove_epsilons(node.left)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = getattr(node.func, "attr", getattr(node.func, "id", None))
        self.generic_visit(node)
        if name in _SINGULAR_FUNCTIONS:
            node.args = list(map(self._remove_epsilons, node.args))
        if name not in ("clip", "maximum", "max") or not (node.args or node.keywords):
            return node
        self.has_candidates = True
        call = make_hook_call("call_without_clipping", name, node.func, *node.args)
        call.keywords = node.keywords
        return call

    def _remove_epsilons(self, node: ast.expr) -> ast.expr:
        if not isinstance(node, ast.BinOp):
            return node
        node.left, node.right = operands = self._remove_epsilons(node.left), self._remove_epsilons(node.right)
        if not isinstance(node.op, ast.Add) or not any(map(_may_be_epsilon, operands)):
            return node
        self.has_candidates = True
        return make_hook_call("add_without_epsilon", *operands)

    def _add_operands(self, left: Any, right: Any) -> Any:
        if not (_is_epsilon(left) or _is_epsilon(right)):
            return left + right
        self.has_removed_any = True
        return (left if _is_epsilon(right) else right) + 0.0

    def _call_function(self, name: str, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        owner = getattr(function, "__self__", None)
        operands: list[Any] = [owner, *arguments] if isinstance(owner, np.ndarray) else [*arguments]
        operands += [keywords[key] for key in ("a_min", "min", "a_max", "max") if key in keywords]
        if name != "clip" and len(operands) == 2 and _is_epsilon(operands[0]):
            operands.reverse()
        operands += [None] * 3
        value, lower, upper = operands[:3]
        is_symmetric = name == "clip" and np.ndim(lower) == np.ndim(upper) == 0 and upper and lower == -upper
        if not (_is_epsilon(lower) or (is_symmetric and upper >= self.min_bound)):
            return function(*arguments, **keywords)
        self.has_removed_any = True
        return value + 0.0


def _may_be_epsilon(node: ast.expr) -> bool:
    is_variable = isinstance(node, (ast.Name, ast.Attribute))
    return _is_epsilon(node.value) if isinstance(node, ast.Constant) else is_variable
