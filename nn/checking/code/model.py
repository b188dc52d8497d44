"""`check_model`: anyone's backpropagation, checked against their own loss."""

import sys
from collections.abc import Callable
from typing import Any

from nn._internal.validation import validate_nonnegative_float
from nn.checking.code.calls import accepts_arguments
from nn.checking.code.model_report import ModelReport
from nn.checking.code.nonfinite import find_nonfinite_result
from nn.checking.code.oracle.snapshot import view_as_array
from nn.checking.code.oracle.user_model import UserModel
from nn.checking.code.verdict import Verdict

_LOCAL_SEARCH_TIMEOUT = 20.0  # seconds; this search decides a verdict, so the user's timeout does not apply


def check_model(
    params: Any,
    loss: Callable[[], Any],
    gradient: Callable[[], Any] | None = None,
    step: Callable[[], Any] | None = None,
    *,
    answers: bool = True,
    timeout: float = 8.0,
    up_to_factor: bool = False,
) -> ModelReport:
    """Check `gradient()` or `step()` against finite differences of `loss()`, and find the wrong line.

    params        an array, nested lists, tuples or dicts of arrays, an object with arrays in attributes,
                  or a torch.nn.Module, for which `gradient` defaults to `loss().backward()`
    loss          runs the forward pass on the current `params`, and returns the cost
    gradient      returns the gradient in the structure of `params`; a key `dW1` pairs with `W1`
    step          instead: updates `params` once, by the gradient times one positive factor
    answers       False gives the wrong line without its fix
    timeout       the seconds that the search for the line may take; 0 skips it
    up_to_factor  accept a `gradient` that is one positive factor times the true one

    The gradient is compared at random parameters, then near the given ones, where it must be finite.
    The code runs in a scratch directory, and its objects are restored afterwards.

    >>> import numpy as np
    >>> w = np.zeros(3)
    >>> check_model({"w": w}, lambda: np.sum(np.sin(w)), lambda: {"dw": np.cos(w)})
    w is right.
    """
    functions = {name: x for name, x in [("gradient", gradient), ("step", step)] if x is not None}
    is_torch_module = isinstance(params, getattr(sys.modules.get("torch.nn"), "Module", ()))
    if len(functions) > 1 or not (functions or is_torch_module):
        given = "both" if functions else "neither"
        raise TypeError(f"check_model takes exactly one of gradient= and step=, but got {given}")
    for name, argument in ({"loss": loss} | functions).items():
        if not callable(argument) or not accepts_arguments(argument, 0):
            description = "one that requires arguments" if callable(argument) else type(argument).__name__
            raise TypeError(
                f"{name} must be a function of no arguments, such as `lambda: compute(params, X, y)`, "
                f"but got {description}"
            )
    timeout = validate_nonnegative_float(timeout, "timeout")
    if is_torch_module:
        params, gradient = _adapt_torch_module(params, loss, gradient)
    function = gradient if step is None else step
    assert function is not None
    model = UserModel(params, loss, function, is_step=step is not None)
    report = Verdict(model, up_to_factor).make_report(answers, timeout)
    with model.isolate_calls():
        name, location = find_nonfinite_result(model)
    if name:
        report.add_nonfinite_result(name, location)
    elif report.ok and any(array.initial_values.any() for array in model.parameters):
        model.stays_near_given_values = True
        if (verdict := Verdict(model, up_to_factor)).list_names("wrong"):
            return _report_local_mismatch(verdict, answers)
    return report


def _report_local_mismatch(verdict: Verdict, answers: bool) -> ModelReport:
    """Saturation makes correct code disagree too, so such a mismatch is wrong only if an edit removes it."""
    report = verdict.make_report(answers, _LOCAL_SEARCH_TIMEOUT)
    note = "The check passes at small random parameters, but not near the given ones."
    if not report.has_fix:
        for name in report.wrong:
            verdict.results[name].status = "unknown"
        report = verdict.make_report(answers, timeout=0)
        note += " Saturated units or an epsilon may explain that."
    report.details.insert(0, note)
    return report


def _adapt_torch_module(
    module: Any, loss: Callable[[], Any], gradient: Callable[[], Any] | None
) -> tuple[dict[str, Any], Callable[[], Any]]:
    """The trainable parameters of `module` by name, and a function that returns their gradients."""
    params = {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}
    for name, tensor in params.items():
        if view_as_array(tensor) is None:
            raise TypeError(f"{name} is {tensor.dtype} on {tensor.device}; call module.cpu().double() first")

    def compute_gradient() -> Any:
        result = gradient() if gradient else loss().backward()
        if result is not None:
            return result
        return {name: x.new_zeros(x.shape) if x.grad is None else x.grad for name, x in params.items()}

    return params, compute_gradient
