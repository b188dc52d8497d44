"""Calling the function given to `check_backprop`, and reading whatever it returns."""

import contextlib
import inspect
import traceback
from annotationlib import Format
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from nn._internal.parameter_layout import compute_layer_slices
from nn._internal.validation import Array
from nn.checking.code.loading import LoadError
from nn.checking.trials import Trial

type Order = Literal["F", "C"]

_LIST_ARGUMENTS = ("thetas", "X", "Y", "lam")
_COURSE_ARGUMENTS = ("nn_params", "input_layer_size", "hidden_layer_size", "num_labels", "X", "y", "lam")
_ORDERS: tuple[Order, ...] = ("F", "C")
LABEL_FORMATS = [(1, False), (0, False), (1, True), (0, True), (None, False)]  # (first_label, column)


class CallForm(NamedTuple):
    """One way to pass a trial to a function. None of them is a mistake."""

    course: bool = False  # the arguments of the course's nnCostFunction, or else a list of matrices
    order: Order = "F"
    first_label: int | None = None  # None for one-hot rows
    column: bool = False  # whether y has shape (m, 1), as it does in the course's file
    has_ones: bool = False  # whether X starts with a column of ones
    has_lam: bool = True
    is_unrolled: bool = True  # whether the course's form gets one vector, or else the list of matrices

    def make_arguments(self, trial: Trial, thetas: Sequence[Array] | None = None) -> dict[str, Any]:
        """New copies of the arguments, by name. `thetas` replaces the trial's weights."""
        thetas = [np.array(theta, order="C") for theta in thetas or trial.theta.values()]
        X, Y = trial.p.X.copy(), trial.p.Y.copy()
        if self.has_ones:
            X = np.insert(X, 0, 1.0, axis=1)
        lam = [trial.p.lam] if self.has_lam else []
        if not self.course:
            return dict(zip(_LIST_ARGUMENTS, [thetas, X, Y, *lam]))
        y = Y if self.first_label is None else Y.argmax(axis=1) + self.first_label
        params = np.concatenate([theta.ravel(self.order) for theta in thetas]) if self.is_unrolled else thetas
        return dict(zip(_COURSE_ARGUMENTS, [params, *trial.sizes, X, y[:, None] if self.column else y, *lam]))

    def __str__(self) -> str:
        ones = " X had a first column of ones." if self.has_ones else ""
        if not self.course:
            return f"It was called as fn({', '.join(_LIST_ARGUMENTS[: 4 if self.has_lam else 3])}).{ones}"
        labels = "y one-hot" if self.first_label is None else f"labels from {self.first_label}"
        return (
            "It was called as the course's nnCostFunction, with the weights unrolled by "
            f"{'column' if self.order == 'F' else 'row'} and {labels}"
            f"{', in a column' if self.column else ''}.{ones}"
        )


def list_call_forms(fn: Callable[..., Any], needs_lam: bool) -> list[CallForm]:
    """The forms that fit the signature of `fn`, the likeliest first."""
    if not callable(fn):
        raise TypeError(f"check_backprop takes your function itself, but got {type(fn).__name__}")
    for has_lam in [True] if needs_lam else [True, False]:
        forms = [CallForm(has_lam=has_lam)] if accepts_arguments(fn, 4 if has_lam else 3) else []
        if accepts_arguments(fn, 7 if has_lam else 6):
            forms += [
                CallForm(True, order, *labels, has_lam=has_lam)
                for labels in LABEL_FORMATS
                for order in _ORDERS
            ]
        if forms:
            return forms
    raise ValueError(
        f"the function to check must take ({', '.join(_LIST_ARGUMENTS)}) or the course's "
        f"({', '.join(_COURSE_ARGUMENTS)}), but it takes {inspect.signature(fn)}. lam may be left out "
        "unless lam= is positive; for any other code, use nn.check_model(params, loss, gradient)"
    )


def accepts_arguments(fn: Callable[..., Any], argument_count: int) -> bool:
    """Whether `fn` can be called with `argument_count` positional arguments."""
    try:
        signature = inspect.signature(fn, follow_wrapped=argument_count > 0, annotation_format=Format.STRING)
        signature.bind(*range(argument_count))
    except (TypeError, ValueError) as error:
        return isinstance(error, ValueError)  # a compiled function may have no signature
    return True


@dataclass
class CallResult:
    """The result of one call. If `failure` is set, `J` and `layouts` are meaningless."""

    trial: Trial
    failure: str = ""
    line_number: float = np.inf  # the line that the function had reached, if it raised
    J: float = np.nan
    # The gradient as matrices: under "" as specified, and under a mistake's id as that mistake lays it out.
    layouts: dict[str, list[Array]] = field(default_factory=dict)
    shape_error: str = ""  # why `layouts` has no entry under ""
    mutated_arguments: list[str] = field(default_factory=list)
    is_forward_right: bool = False  # if it raised: whether it had computed J, or the outputs and Y


def call_user_function(fn: Callable[..., Any], form: CallForm, trial: Trial) -> CallResult:
    """Call `fn` on one trial."""
    result, arguments = CallResult(trial), form.make_arguments(trial)
    try:
        returned = fn(*arguments.values())
    except LoadError, MemoryError, OSError:  # these say nothing about the gradient
        raise
    except (Exception, SystemExit) as error:
        result.failure, result.line_number = describe_exception(error)
        result.is_forward_right = _has_forward_values(error, trial, list(arguments.values()))
        return result
    result.mutated_arguments = [
        name
        for name, original in form.make_arguments(trial).items()
        if not _is_equal(original, arguments[name])
    ]
    try:
        result.J, gradient = parse_returned_value(returned)
    except InvalidReturnError as error:
        result.failure = f"returned {error}"
        return result
    result.layouts = list_gradient_layouts(gradient, trial.sizes, form.order)
    if "" not in result.layouts:
        result.shape_error = (
            f"The gradient has shape {_format_shapes(gradient)}, but should be matrices of shape "
            f"{_format_shapes(trial.D)} or one vector of {trial.p.grad.size} numbers."
        )
    return result


def _has_forward_values(error: BaseException, trial: Trial, arguments: list[Any]) -> bool:
    """Whether the local variables at `error` show that the weights and the labels were read as meant."""
    variables = [
        np.asarray(value).reshape(()) if np.size(value) == 1 else value
        for frame, _ in traceback.walk_tb(error.__traceback__)
        if frame.f_code is not call_user_function.__code__
        for value in frame.f_locals.values()
        if isinstance(value, (float, np.ndarray)) and np.asarray(value).dtype.kind in "fiub"
        if not any(value is argument for argument in arguments)
    ]

    def has_variable(*candidates: Any) -> bool:
        return any(np.shape(x) == np.shape(y) and np.allclose(x, y) for x in variables for y in candidates)

    outputs, Y = trial.p.a[len(trial.sizes)], trial.p.Y
    return has_variable(trial.p.J) or all(has_variable(x, x.T, x[0], x[:1], x[:1].T) for x in (outputs, Y))


def _is_equal(before: Any, after: Any) -> bool:
    if isinstance(before, list):
        return len(before) == len(after) and all(map(np.array_equal, before, after, strict=False))
    return np.array_equal(before, after)


def describe_exception(error: BaseException) -> tuple[str, int]:
    """The exception with the user's line that raised it, and the line that the called function reached."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not Path(frame.filename).is_relative_to(Path(__file__).parent)
    ]
    text = f"raised {type(error).__name__}: {error}".rstrip(": ")
    if not frames:
        return text, 0
    frame = [frame for frame in frames if frame.filename == frames[0].filename][-1]
    return f"{text}\n  {Path(frame.filename).name}, line {frame.lineno}: {frame.line}", frames[0].lineno or 0


class InvalidReturnError(ValueError):
    """A return value that is not a cost and a gradient."""


def parse_returned_value(returned: Any) -> tuple[float, list[Array] | Array]:
    """J, and the gradient as a list of matrices or as one array: copies, since `fn` may reuse its own."""
    if not isinstance(returned, (tuple, list)) or len(returned) != 2:
        is_sequence = isinstance(returned, (tuple, list))
        description = f"{len(returned)} things" if is_sequence else _describe_type(returned)
        raise InvalidReturnError(f"{description}, not the pair (J, gradient)")
    J, gradient = _convert_to_array(returned[0], "J"), returned[1]
    if J.size != 1:
        raise InvalidReturnError(f"a J of shape {J.shape}, not one number")
    is_sequence = isinstance(gradient, (tuple, list)) or getattr(gradient, "dtype", None) == np.object_
    if is_sequence or getattr(gradient, "ndim", 0) == 3:
        parts = [_convert_to_array(part, "a part of the gradient") for part in gradient]
        return J.item(), parts if any(part.ndim for part in parts) else np.array(parts)
    return J.item(), _convert_to_array(gradient, "the gradient")


def _convert_to_array(value: Any, name: str) -> Array:
    with contextlib.suppress(TypeError, ValueError, RuntimeError):
        if (array := np.asarray(value)).dtype.kind in "iuf":
            return array.astype(float)
    raise InvalidReturnError(f"{_describe_type(value)} as {name}, where plain numbers belong")


def _describe_type(value: Any) -> str:
    return "None" if value is None else f"one {type(value).__name__}"


def list_gradient_layouts(
    gradient: list[Array] | Array, sizes: Sequence[int], order: Order
) -> dict[str, list[Array]]:
    """The value of `CallResult.layouts`: each way to read `gradient` as matrices shaped like Θ."""
    slices, shapes = compute_layer_slices(sizes), [(n_out, n_in + 1) for n_in, n_out in pairwise(sizes)]
    if isinstance(gradient, list):
        layouts = {"": gradient, "transposed_gradient": [part.T for part in gradient]}
        return {id: parts for id, parts in layouts.items() if [part.shape for part in parts] == shapes}
    if gradient.squeeze().shape != (slices[-1].stop,):
        return {}
    orders: dict[str, Order] = {"": order, "row_major": "C" if order == "F" else "F"}
    return {
        id: [gradient.ravel()[span].reshape(shape, order=layout_order) for span, shape in zip(slices, shapes)]
        for id, layout_order in orders.items()
    }


def _format_shapes(gradient: list[Array] | Array) -> str:
    return ", ".join(str(part.shape) for part in (gradient if isinstance(gradient, list) else [gradient]))
