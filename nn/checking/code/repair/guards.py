"""Limits on edited code: no endless loop and no huge array.

These guard against accidents of the search. They are no sandbox for hostile code.
"""

import ast
import contextlib
import math
import operator
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from nn.checking.code.oracle.snapshot import StateSnapshot, is_user_file
from nn.checking.code.repair.program import UserProgram, make_hook_call, monitor_events

_LOOP_EVENTS = (sys.monitoring.events.JUMP, sys.monitoring.events.PY_START)
_POLLING_INTERVAL = 0.02  # seconds
_MIN_SIZE_LIMIT = 1_000_000  # entries of one array


class LoopTimeout(BaseException):
    """Raised inside a loop that runs past its deadline. `except Exception` in user code cannot catch it."""


class LoopGuard:
    """Inside `watch_loops`, user code and the libraries it calls raise `LoopTimeout` after `deadline`.

    A watchdog thread turns the monitoring on only when the deadline has passed, so it costs nothing before.
    """

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline  # on the clock of time.monotonic
        self._processor_deadline = math.inf
        self._thread_id = threading.get_ident()
        self._tool_id = 0

    def is_expired(self) -> bool:
        """Whether the deadline has passed, or the limit of `limit_processor_time`."""
        return time.monotonic() > self._deadline or time.process_time() > self._processor_deadline

    @contextlib.contextmanager
    def limit_processor_time(self, seconds: float) -> Iterator[None]:
        """Expire after `seconds` of computation, however long a busy machine takes for them."""
        self._processor_deadline = time.process_time() + seconds
        try:
            yield
        finally:
            self._processor_deadline = math.inf

    @contextlib.contextmanager
    def watch_loops(self) -> Iterator[None]:
        """Start the watchdog."""
        is_finished = threading.Event()

        def watch_deadline() -> None:
            while not is_finished.wait(_POLLING_INTERVAL):
                if self.is_expired():
                    sys.monitoring.set_events(self._tool_id, sum(_LOOP_EVENTS))

        with monitor_events(_LOOP_EVENTS, self._interrupt_loop) as self._tool_id:
            watchdog = threading.Thread(target=watch_deadline, daemon=True)
            watchdog.start()
            try:
                yield
            finally:
                is_finished.set()
                watchdog.join()

    def _interrupt_loop(self, *_: object) -> None:
        if threading.get_ident() != self._thread_id:
            return
        if not self.is_expired():
            sys.monitoring.set_events(self._tool_id, 0)
            return
        frame: FrameType | None = sys._getframe(1)
        while frame:
            if frame.f_globals.get("__package__") == __package__:
                return  # the search's own code must not be interrupted
            if is_user_file(frame.f_code.co_filename):
                raise LoopTimeout
            frame = frame.f_back


def _compute_broadcast_size(*operands: Any) -> int:
    return math.prod(np.broadcast_shapes(*(getattr(operand, "shape", ()) for operand in operands)))


def _compute_product_size(left: Any, right: Any, *_: Any) -> int:
    left_shape, right_shape = getattr(left, "shape", ()), getattr(right, "shape", ())
    return math.prod(left_shape[:-1]) * math.prod(right_shape[1:][-1:])


_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.MatMult: "matmul"}
_RESULT_SIZES: dict[str, Callable[..., int]] = {
    **dict.fromkeys(["dot", "matmul"], _compute_product_size),
    **dict.fromkeys(
        ["add", "sub", "mul", "truediv", "subtract", "multiply", "divide"], _compute_broadcast_size
    ),
    **dict.fromkeys(["maximum", "minimum", "power", "where"], _compute_broadcast_size),
    **dict.fromkeys(["zeros", "ones", "empty", "full"], lambda shape, *_: int(np.prod(shape))),
    **dict.fromkeys(["outer", "kron"], lambda left, right, *_: np.size(left) * np.size(right)),
    **dict.fromkeys(["eye", "identity"], lambda rows, columns=None, *_: rows * (columns or rows)),
}


def limit_allocations(program: UserProgram, run: Callable[[], object], snapshot: StateSnapshot) -> None:
    """Add an `AllocationGuard` to `program`, if `run` has arrays whose broadcast would be too large."""
    guard, transformers = AllocationGuard(program.hooks), program.transformers
    program.set_transformers([*transformers, guard])
    with program.install_codes({}), contextlib.suppress(Exception):
        run()
    largest_size = max([guard.peak_size, *(saved.size for _, saved in snapshot.arrays)])
    guard.max_size = max(_MIN_SIZE_LIMIT, 4 * largest_size)
    if largest_size**2 <= 4 * _MIN_SIZE_LIMIT:
        program.set_transformers(transformers)


class AllocationGuard(ast.NodeTransformer):
    """Rewrites arithmetic and NumPy calls so that a result of over `max_size` entries raises MemoryError.

    A wrong transpose can broadcast m examples to m × m entries.
    """

    def __init__(self, hooks: Any) -> None:
        self.max_size = math.inf
        self.peak_size = 0
        hooks.call_with_size_limit = self._call_function
        hooks.apply_with_size_limit = lambda name, *operands: self._call_function(
            vars(operator)[name], *operands
        )

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        name = _OPERATORS.get(type(node.op))
        return make_hook_call("apply_with_size_limit", name, node.left, node.right) if name else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if getattr(node.func, "attr", getattr(node.func, "id", None)) not in _RESULT_SIZES:
            return node
        call = make_hook_call("call_with_size_limit", node.func, *node.args)
        call.keywords = node.keywords
        return call

    def _call_function(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        owner = getattr(function, "__self__", None)
        operands = (owner, *arguments) if isinstance(owner, np.ndarray) else arguments
        size = 0
        with contextlib.suppress(TypeError, ValueError, KeyError, AttributeError):  # the call reports these
            size = _RESULT_SIZES[function.__name__](*operands)
        if size > self.max_size:
            raise MemoryError(f"the result would have {size} entries")
        self.peak_size = max(self.peak_size, size)
        return function(*arguments, **keywords)
