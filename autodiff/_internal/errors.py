"""Input checks and error messages, kept here so that the engine's own files read straight through."""

from collections.abc import Sequence
from numbers import Real
lazy from typing import Any


class TraceError(TypeError):
    """A function did something that cannot be recorded as a fixed list of operations."""


def is_number(x: object) -> bool:
    """Whether x is one real number: Python's, NumPy's, a Fraction or a Decimal."""
    if isinstance(x, (float, int, Real)) or type(x).__name__ == "Decimal":
        return True
    # NumPy's booleans and its arrays of no dimensions do not register as Real.
    return getattr(x, "shape", None) == () and getattr(getattr(x, "dtype", None), "kind", "?") in "biuf"


def convert_to_float(x: Any, receiver: str) -> float:
    """x as a Python float, or a TypeError that names `receiver` and the type of x."""
    if is_number(x):
        return float(x)
    if hasattr(x, "local_grads"):
        hint = "; use the Value itself, or its .data to start a new graph"
    elif hasattr(x, "__len__") and not isinstance(x, (str, bytes)):
        hint = "; every number is a Value of its own, so loop over the items"
    else:
        hint = ""
    raise TypeError(f"{receiver} takes a real number, but got {describe_type(x)}{hint}")


def describe_type(x: object) -> str:
    """The type of x for an error message. Another engine's node is referred to `check_engine`."""
    name = type(x).__name__
    is_foreign_node = not hasattr(x, "is_operand") and not hasattr(x, "shape") and not isinstance(x, type)
    if is_foreign_node and hasattr(x, "data") and hasattr(x, "grad"):
        return (
            f"{type(x).__module__}.{name}, a node of another engine "
            f"(to check that engine, call autodiff.check_engine({name}))"
        )
    return name


def format_operation(name: str, numbers: Sequence[float]) -> str:
    """An operation with its operands, as one would type it."""
    texts = [f"{x:.6g}" for x in numbers[:6]] + (["..."] if len(numbers) > 6 else [])
    if name in ("+", "-", "*", "/", "**"):
        return f" {name} ".join(f"({text})" if text.startswith("-") else text for text in texts)
    return f"{name}({', '.join(texts)})"


def make_domain_error(error: Exception, name: str, numbers: Sequence[float]) -> Exception:
    """The error that `math` raised, now naming the operation and its operands."""
    expression = format_operation(name, numbers)
    if isinstance(error, OverflowError):
        return OverflowError(f"{expression} is too large for a float")
    if isinstance(error, ZeroDivisionError):
        return ZeroDivisionError(f"{expression} divides by zero")
    return ValueError(f"{expression} has no real value: that is outside the domain of {name}")


def make_argument_count_error(name: str, expected: int, actual: int) -> TypeError:
    return TypeError(
        f"{name} takes {expected} {'argument' if expected == 1 else 'arguments'}, but got {actual}"
    )


def validate_condition(cond: Any) -> Any:
    """The result of a comparison, as a bool or as a traced condition. Anything else is refused."""
    if type(cond).__name__ != "bool" and not getattr(cond, "is_condition", False):
        raise TypeError(f"where needs a comparison first, such as x > 0, but got {type(cond).__name__}")
    return cond == 1 if isinstance(cond, int) else cond


def make_float_only_error(name: str) -> TraceError:
    return TraceError(
        f"the operation {name!r} works on plain floats only, so it serves backward() but cannot be nested or "
        "compiled: write its value and derivatives with autodiff's functions in place of math's, and where "
        "for if"
    )


def validate_scalar_result(result: Any) -> Any:
    """What a function to be differentiated returned, if that is one number or an array of one."""
    if getattr(result, "size", None) == 1 and hasattr(result, "item"):
        result = result.item()
    if hasattr(result, "is_operand") or is_number(result):
        return result
    raise TypeError(f"the function must return one Value or number, but returned {describe_type(result)}")
