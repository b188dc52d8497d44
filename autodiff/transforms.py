"""Derivatives as functions: `grad`, `value_and_grad`, `jacobian` and `hessian`.

Each call makes variables of its own, runs f on them and goes backward as far as those variables, so an
inner derivative never confuses its x with an outer one. If the result may be differentiated again it
is built from Values; that is all that nesting needs.
"""

from collections.abc import Callable, Iterable, Mapping, Set
from contextvars import ContextVar
from typing import Any

import numpy as np

from autodiff._internal import adjoints, errors
from autodiff._internal.operand import Operand
from autodiff.graph import topological_order
from autodiff.trees import flatten_tree, map_tree, unflatten_tree, walk_tree
from autodiff.value import Value

type Function = Callable[..., Any]

_is_inside_derivative = ContextVar("is_inside_derivative", default=False)


def grad(f: Function) -> Function:
    """The derivative of f by its first argument: a float for a number, an array for a flat sequence, and
    the same structure for a matrix or for nested lists and dicts.

    Further arguments pass through. Inside another derivative, or if f uses a Value from outside, the result
    is made of Values.

    >>> grad(grad(lambda x: x**3))(3.0)
    18.0
    """
    return Derivative("grad", f, _compute_grad)


def value_and_grad(f: Function) -> Function:
    """Like `grad`, but the function returns `(f(x), gradient)`, as SciPy's `jac=True` expects."""
    return Derivative("value_and_grad", f, _compute_value_and_grad)


def jacobian(f: Function) -> Function:
    """Like `grad`, for an f that returns several numbers: entry [i, j] is ∂f(x)[i]/∂x[j]."""
    return Derivative("jacobian", f, _compute_jacobian)


def hessian(f: Function) -> Function:
    """The second derivatives of f: entry [i, j] is ∂²f/∂x[i]∂x[j], or a float if x is a number."""
    return Derivative("hessian", f, _compute_hessian)


class Derivative:
    """A derivative of a function by its first argument. It can be pickled if the function can."""

    def __init__(self, name: str, f: Function, compute: Function) -> None:
        if not callable(f):
            raise TypeError(f"{name} takes a function, as in {name}(f)(x), but got {type(f).__name__}")
        self._function, self._compute = f, compute
        function_name = getattr(f, "__name__", "f")
        self.__name__ = self.__qualname__ = f"{name}({function_name})"
        self.__doc__ = f"The {name} of {function_name} by its first argument."

    def __call__(self, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._compute(self._function, x, args, kwargs)

    def __repr__(self) -> str:
        return f"<function {self.__name__}>"


def _compute_grad(f: Function, x: Any, args: Any, kwargs: Any) -> Any:
    return _compute_value_and_grad(f, x, args, kwargs)[1]


def _compute_value_and_grad(f: Function, x: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    call = FunctionCall(f, x, *args, **kwargs)
    root = call.get_root()
    [gradient], dtype = call.compute_gradients([root])
    return root if dtype is object else root.data, call.restore_structure(gradient, dtype)


def _compute_jacobian(f: Function, x: Any, args: Any, kwargs: Any) -> Any:
    x = normalize_argument(x)
    if not isinstance(x, np.ndarray) and isinstance(x, (list, tuple, Mapping)):
        x = np.array(x, dtype=object)
        if any(np.iterable(item) for item in x.flat):
            raise TypeError(
                "jacobian and hessian take a number or a rectangular array; grad also takes trees"
            )
    call = FunctionCall(f, x, *args, **kwargs)
    outputs = np.asarray(call.result, dtype=object)
    rows, dtype = call.compute_gradients([_convert_to_node(output) for output in outputs.flat])
    shape = outputs.shape + np.shape(x)
    return np.array(rows, dtype).reshape(shape) if shape else rows[0][0]


def _compute_hessian(f: Function, x: Any, args: Any, kwargs: Any) -> Any:
    return _compute_jacobian(grad(f), x, args, kwargs)


class FunctionCall:
    """One run of f on new variables."""

    def __init__(self, f: Function, x: Any, /, *args: Any, **kwargs: Any) -> None:
        self.template = normalize_argument(x)
        items = flatten_argument(self.template)
        self._first_serial = Value(0.0).serial
        # +item is a node that only this call uses, even if f also closes over the item itself.
        self.variables = [+item if isinstance(item, Value) else Value(item) for item in items]
        self._is_nested = (
            _is_inside_derivative.get()
            or any(variable.parents for variable in self.variables)
            or (
                bool(args or kwargs) and any(isinstance(leaf, Value) for _, leaf in walk_tree((args, kwargs)))
            )
        )
        self._f, self._args, self._kwargs = f, args, kwargs
        self.result = self._call_function(self.variables)

    def _call_function(self, variables: list[Value]) -> Any:
        with _is_inside_derivative.set(True):
            return self._f(self.restore_structure(variables), *self._args, **self._kwargs)

    def restore_structure(self, items: list[Any], dtype: type = object) -> Any:
        """One item for each variable, in the structure of x."""
        return (
            items[0] if type(self.template) in (float, Value) else unflatten_tree(self.template, items, dtype)
        )

    def rebuild_root(self, variables: list[Value]) -> Value:
        """The root of another run of f, on these variables."""
        return _convert_to_node(self._call_function(variables))

    def get_root(self) -> Value:
        """The result, which must be a single number, as a node."""
        if isinstance(self.result, (list, tuple, np.ndarray)) and len(items := flatten_tree(self.result)) > 1:
            raise TypeError(
                f"the function must return one Value or number, but returned {len(items)}: "
                "add them up with autodiff.sum, or use jacobian"
            )
        return _convert_to_node(self.result)

    def compute_gradients(self, roots: list[Value]) -> tuple[list[list[Any]], type]:
        """Each root's gradient and its dtype: `object` for Values, which can be differentiated again."""
        graphs = [topological_order(root, since=self._first_serial) for root in roots]
        if self._is_nested or any(nodes[0].serial < self._first_serial for nodes in graphs):
            return [adjoints.build_gradient(nodes, self.variables) for nodes in graphs], object
        return [adjoints.compute_gradient(nodes, self.variables) for nodes in graphs], float


def normalize_argument(x: Any) -> Any:
    """x as f receives it: a flat sequence or an array-like becomes an array; a tree keeps its structure."""
    if type(x) in (float, int, Value) or (type(x) is np.ndarray and x.ndim):
        return x
    if isinstance(x, (str, bytes, Set)) or not (
        np.iterable(x) or isinstance(x, Operand) or errors.is_number(x)
    ):
        raise TypeError(
            "x must be a number, an array, or nested lists and dicts of them, "
            f"but got {errors.describe_type(x)}"
        )
    if isinstance(x, Iterable) and not isinstance(x, Mapping) and not hasattr(x, "__array__"):
        items = list(x)
        if not any(type(item) is not float and np.iterable(item) for item in items):
            return np.fromiter(items, object, len(items))
        x = x if isinstance(x, tuple) else items
    return map_tree(_convert_array_like, x)


def _convert_array_like(leaf: Any) -> Any:
    if not hasattr(leaf, "__array__"):
        return leaf
    array = convert_to_unmasked_array(leaf, "x")
    return array if array.ndim else array.item()


def convert_to_unmasked_array(array_like: Any, name: str) -> Any:
    """`np.asarray`, but a masked entry, whose mask that would drop, is an error."""
    array = np.asarray(array_like)
    if array is not array_like:
        for part in array_like if array.ndim > 1 and isinstance(array_like, (list, tuple)) else [array_like]:
            if isinstance(part, np.ndarray) and np.ma.is_masked(part):
                raise ValueError(f"{name} has a missing value (a masked entry): drop or replace it")
    return array


def flatten_argument(template: Any) -> list[Any]:
    """The numbers and Values in a result of `normalize_argument`. Any other leaf is refused."""
    items = [template] if type(template) in (float, Value) else flatten_tree(template)
    for item in items:
        if type(item) is not float and not isinstance(item, Value):
            _refuse_tracer(item)
            errors.convert_to_float(item, "each item of x")
    return items


def _convert_to_node(result: Any) -> Value:
    result = result if type(result) is Value else errors.validate_scalar_result(result)
    if isinstance(result, Value):
        return result
    _refuse_tracer(result)
    return Value(result)


def _refuse_tracer(x: object) -> None:
    if isinstance(x, Operand):
        raise errors.TraceError(
            "grad, value_and_grad, jacobian and hessian work on numbers and Values, so they cannot run "
            "inside jit: compile the function itself, since jit(f) returns its gradient too, or leave out jit"
        )
