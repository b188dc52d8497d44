"""`jit`: a function and its gradient, compiled for each structure of its arguments."""

import sys
from collections.abc import Callable, Hashable
from functools import update_wrapper
from operator import attrgetter
from typing import Any

import numpy as np

from autodiff.compiler.arguments import FLOAT64, ParameterStructure, convert_to_matrix, flatten_parameters
from autodiff.compiler.eager import Array
from autodiff.compiler.row_function import RowSum


def jit(f: Callable[..., Any]) -> CompiledFunction:
    """Compile a function of a number, an array, or nested lists and dicts of them.

    `fast(theta)` returns `f(theta)` and its gradient, in the structure of theta. `fast(theta, rows)` returns
    the sum of `f(theta, row)` over the rows of a 2-D array, and that sum's gradient. f is traced for each
    structure of its arguments, and again when something that it reads from outside has changed. It raises
    TraceError if f branches on a value or draws random numbers.
    """
    if not callable(f):
        raise TypeError(f"jit takes a function, but got {type(f).__name__}")
    return CompiledFunction(f)


class CompiledFunction:
    """The result of `jit`. Several threads may call it at once."""

    def __init__(self, f: Callable[..., Any]) -> None:
        update_wrapper(self, f, updated=())
        self._function = f
        self._sums: dict[Hashable, RowSum] = {}  # by the structure of the arguments

    def __call__(self, theta: Any, rows: Any = None) -> tuple[float, Any]:
        # A small call takes two microseconds, so the usual case calls as few functions as it can.
        structure = None
        if type(theta) is np.ndarray and theta.dtype is FLOAT64 and theta.ndim == 1 and theta.flags.carray:
            key: Hashable = len(theta)
        else:
            theta, structure = flatten_parameters(theta)
            key = len(theta) if structure is None else structure.key
        data = []
        if rows is not None:
            data = [convert_to_matrix(rows)]
            key = key, data[0].shape[1]
        row_sum = self._sums.get(key) or self._add_sum(key, structure)

        program, is_current = row_sum.guarded_program
        if data and not len(data[0]):
            value, gradient = 0.0, np.zeros(len(theta))
        else:
            if not (is_current and is_current()):
                program = row_sum.get_program(theta, data)
            if program and (result := program.run_tiles(theta, program.pack_tiles(data))) is not None:
                value, gradient = result.item(-2), result[:-2]
            else:
                value, _, gradient = row_sum.recover_sum(program, theta, data)
        return value, gradient if structure is None else structure.unflatten_vector(gradient)

    def _add_sum(self, key: Hashable, structure: ParameterStructure | None) -> RowSum:
        f = self._function

        def call_with_structure(theta: Array, *row: Array) -> Any:
            return f(theta if structure is None else structure.unflatten_vector(theta), *row)

        row_sum = RowSum(call_with_structure, [f], gradient=True)
        row_sum.is_strict = True
        return self._sums.setdefault(key, row_sum)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Under `@jit` the function's name refers to this object, which is then pickled by that name."""
        name = getattr(self, "__qualname__", "")
        try:
            is_decorated = attrgetter(name)(sys.modules[self.__module__]) is self
        except AttributeError, KeyError:
            is_decorated = False
        return name if is_decorated else (jit, (self._function,))

    def __repr__(self) -> str:
        return f"<function jit({getattr(self, '__name__', 'f')})>"
