"""Finding the first statement that gives a NaN or an infinity at the user's own parameters."""

import contextlib
import linecache
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import numpy as np

from autodiff.trees import format_path
from nn.checking.code.model_report import Location
from nn.checking.code.oracle.parameters import walk_arrays
from nn.checking.code.oracle.snapshot import is_user_file
from nn.checking.code.oracle.user_model import UserModel

_TRACING_TIMEOUT = 10.0  # seconds


def find_nonfinite_result(model: UserModel) -> tuple[str, Location | None]:
    """What is not finite at the given parameters, or "", and the first statement that is not."""
    if names := [x.name for x in model.parameters if not np.isfinite(x.initial_values).all()]:
        return names[0], None
    for name, function in ("loss()", model.compute_loss), (model.function_name, model.compute_gradient):
        with contextlib.suppress(Exception):  # the check at random parameters reports an exception
            if _list_nonfinite_names(function({})):
                return name, _trace_statements(partial(function, {}))
    return "", None


def _list_nonfinite_names(tree: Any) -> set[str]:
    return {format_path(path) for path, _, values in walk_arrays(tree) if not np.isfinite(values).all()}


def _trace_statements(function: Callable[[], object]) -> Location | None:
    """Run `function`, and stop tracing at the first line after which another variable is not finite."""
    deadline = time.monotonic() + _TRACING_TIMEOUT
    locations: list[Location] = []

    def trace_frame(
        frame: FrameType, line_number: int, known_names: set[str], event: str, result: Any
    ) -> Any:
        path = frame.f_code.co_filename
        if locations or time.monotonic() > deadline or not is_user_file(path):
            return None
        global_names = frame.f_globals.keys() & frame.f_code.co_names
        names = _list_nonfinite_names({x: frame.f_globals[x] for x in global_names} | dict(frame.f_locals))
        text = linecache.getline(path, line_number).strip()
        has_new_value = names - known_names or (event == "return" and _list_nonfinite_names(result))
        if line_number and has_new_value and not re.search(r"\b(?:inf|nan)\b", text):  # as in `best = np.inf`
            note = "This is the first statement that gives a NaN or an infinity."
            if inputs := sorted(
                name for name in known_names if re.search(rf"\b{re.escape(name)}(?!\w)", text)
            ):
                note = f"This is the first statement that reads {inputs[0]}, which is not finite."
            locations.append(Location(path, line_number, text, note=note))
        next_line_number = frame.f_lineno if event == "line" else 0
        return lambda frame, event, result: trace_frame(frame, next_line_number, names, event, result)

    previous_tracer = sys.gettrace()
    sys.settrace(lambda frame, event, result: trace_frame(frame, 0, set(), event, result))
    try:
        function()
    finally:
        sys.settrace(previous_tracer)
    return locations[0] if locations else None
