"""`check_layer`: one layer's forward and backward functions, checked against each other."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from nn._internal.validation import validate_nonnegative_float
from nn.checking.code.model_report import ModelReport
from nn.checking.code.oracle.parameters import convert_to_floats
from nn.checking.code.oracle.snapshot import view_as_array
from nn.checking.code.oracle.user_model import UserModel
from nn.checking.code.verdict import Verdict


def check_layer(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    *inputs: Any,
    answers: bool = True,
    timeout: float = 8.0,
) -> ModelReport:
    """Check `backward(dout, cache)` against `out, cache = forward(*inputs)`, and find the wrong line.

    `backward` returns a gradient for each array in `inputs`, in order; it may omit the last ones, and those
    of integer arrays. Other inputs, such as a dict of options, are passed on. `answers` and `timeout` are as
    in `check_model`.

    >>> forward = lambda x: (np.tanh(x), x)
    >>> check_layer(forward, lambda dout, x: dout / np.cosh(x) ** 2, np.zeros((2, 3)))
    x is right.
    """
    for name, function in ("forward", forward), ("backward", backward):
        if not callable(function):
            raise TypeError(f"{name} must be a function, but got {type(function).__name__}")
    names = _list_input_names(forward, len(inputs))
    # One object given twice is two independent inputs.
    arguments = {name: copy.deepcopy(value) for name, value in zip(names, inputs)}
    array_names = [name for name in names if view_as_array(arguments[name]) is not None]
    if not array_names:
        types = ", ".join(type(value).__name__ for value in inputs) or "none"
        raise TypeError(f"inputs must include a NumPy array, as forward takes it, but got {types}")
    float_names = [name for name in array_names if np.asarray(arguments[name]).dtype.kind == "f"]
    upstream_gradients: dict[tuple[int, ...], np.ndarray] = {}

    def run_forward() -> tuple[list[np.ndarray], list[np.ndarray], Any]:
        result = forward(*arguments.values())
        is_pair = isinstance(result, (tuple, list)) and len(result) >= 2
        outputs = [convert_to_floats(output) for output in result[:-1]] if is_pair else [None]
        arrays = [output for output in outputs if output is not None]
        if len(arrays) < len(outputs):
            raise TypeError(f"forward must return (out, cache), but returned {type(result).__name__}")
        keys = [(index, *array.shape) for index, array in enumerate(arrays)]
        for key in set(keys) - upstream_gradients.keys():
            upstream_gradients[key] = np.random.default_rng(key).normal(size=key[1:])
        return arrays, [upstream_gradients[key].copy() for key in keys], result[-1]

    def compute_loss() -> float:
        outputs, douts, _ = run_forward()
        return float(sum(np.vdot(output, dout) for output, dout in zip(outputs, douts)))

    def compute_gradient() -> Any:
        _, douts, cache = run_forward()
        result = backward(*douts, cache)
        if isinstance(result, dict):
            return result
        gradients = list(result) if isinstance(result, (tuple, list)) else [result]
        # The shortest list of names that is long enough: the last gradients may be omitted.
        candidates = (x for x in (float_names, array_names) if len(gradients) <= len(x))
        return dict(zip(next(candidates, names), gradients))

    model = UserModel(arguments, compute_loss, compute_gradient, is_step=False)
    return Verdict(model).make_report(answers, validate_nonnegative_float(timeout, "timeout"))


def _list_input_names(forward: Callable[..., Any], input_count: int) -> list[str]:
    """The names of the first `input_count` parameters of `forward`."""
    parameters = inspect.signature(forward).parameters.values()
    names = [x.name for x in parameters if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]
    return [names[index] if index < len(names) else f"inputs[{index}]" for index in range(input_count)]
