"""Comparisons of the compiler with Values and backward() alone."""

import numpy as np
import pytest

from autodiff import Value, jit
from autodiff.compiler.program import Program
from autodiff.compiler.tracing import trace_function


def run_eager(f, theta, rows=None):
    """The sum of f over the rows, and its gradient."""
    leaves, total = np.array([Value(x) for x in theta]), 0.0
    for row in [()] if rows is None else [(row.astype(object),) for row in np.asarray(rows, float)]:
        result = f(leaves, *row)
        result = result if isinstance(result, Value) else Value(result)
        result.backward()
        total += result.data
    return total, np.array([leaf.grad for leaf in leaves])


def run_kernel(f, theta, rows=None):
    """The same from the kernel alone, with no fallback to the eager engine. None if the kernel fails."""
    data = [] if rows is None else [np.asarray(rows, float)]
    try:
        program = Program(trace_function(f, len(theta), [part.shape[1] for part in data]))
    except ValueError, ArithmeticError:  # from an operation on constants
        return None
    result = program.run_tiles(np.array(theta, float), program.pack_tiles(data))
    return None if result is None else (result[-2], result[:-2])


def assert_close(actual, expected, tolerance):
    assert actual[0] == pytest.approx(expected[0], rel=tolerance, abs=tolerance)
    scale = 1 + abs(expected[1]).max(initial=0)
    np.testing.assert_allclose(actual[1], expected[1], rtol=0, atol=tolerance * scale)


def assert_kernel_matches(f, theta, rows=None, tolerance=1e-9):
    """The kernel itself gives the eager engine's result."""
    actual = run_kernel(f, theta, rows)
    assert actual is not None, "the kernel fell back to the eager engine"
    assert_close(actual, run_eager(f, theta, rows), tolerance)


def assert_jit_matches(f, theta, rows=None, tolerance=1e-9):
    """`jit` gives the eager engine's result or error, and the kernel gives no other result."""
    kernel_result = run_kernel(f, theta, rows)
    try:
        expected = run_eager(f, theta, rows)
    except (ValueError, ArithmeticError, IndexError) as error:
        assert kernel_result is None
        with pytest.raises(type(error)) as raised:
            jit(f)(theta, rows)
        assert str(raised.value) == str(error)
    else:
        assert_close(kernel_result or jit(f)(theta, rows), expected, tolerance)
