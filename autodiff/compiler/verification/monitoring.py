"""Observe one run of a user's code: the functions that run, their branches, and their random numbers."""

import dis
import gc
import os
import pickle
import random
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import BuiltinMethodType, CodeType, MethodType
from typing import Any, Self

import numpy as np

from autodiff.compiler.tracing import Tracer

GENERATOR_TYPES = random.Random, np.random.RandomState, np.random.Generator

_EVENTS = sys.monitoring.events
_TOOL_IDS = 4, 3, 5, 2  # the others belong to debuggers and coverage tools
_lock = threading.RLock()  # so that threads do not use up the tool ids


class Execution:
    """What this thread does inside the `with` block. Each event is reported once, so loops stay fast.

    The garbage collector is paused: it would spend more time on a growing graph than building it takes.
    """

    def __init__(self) -> None:
        self.code_ids: set[int] = set()  # of the code that ran; distinct code objects can be equal
        self.generator_states: list[object] = []  # at the end, of each generator that was called
        self._jumps: dict[int, set[tuple[int, int]]] = defaultdict(set)  # (source, destination), by code id
        self._unwound_ids: set[int] = set()  # of code that an exception left, whose path is incomplete
        self._type_tests: dict[int, list[int]] = defaultdict(list)  # offsets of calls on a tracer, by code id
        self._generators: dict[int, tuple[Any, Any]] = {}  # with the state before the first call
        self._has_drawn_entropy = False
        self._thread_id = threading.get_ident()

    def __enter__(self) -> Self:
        self._torch_state = _get_torch_state()
        _lock.acquire()
        self._tool_id = next(k for k in _TOOL_IDS if sys.monitoring.get_tool(k) is None)
        sys.monitoring.use_tool_id(self._tool_id, "glassgrad")
        callbacks: dict[int, Any] = {
            _EVENTS.PY_START: self._record_start,
            _EVENTS.BRANCH_LEFT: self._record_jump,
            _EVENTS.BRANCH_RIGHT: self._record_jump,
            _EVENTS.EXCEPTION_HANDLED: self._record_handler,
            _EVENTS.PY_UNWIND: self._record_unwinding,
            _EVENTS.CALL: self._record_call,
        }
        for event, callback in callbacks.items():
            sys.monitoring.register_callback(self._tool_id, event, callback)
        sys.monitoring.set_events(self._tool_id, sum(callbacks))
        sys.monitoring.restart_events()
        self._was_collecting = gc.isenabled()
        gc.disable()
        return self

    def __exit__(self, *exception_info: object) -> None:
        sys.monitoring.free_tool_id(self._tool_id)
        if self._was_collecting:
            gc.enable()
        _lock.release()
        self.generator_states = [pickle.dumps(x.__getstate__()) for x, _ in self._generators.values()]
        if self._has_drawn_entropy or self._torch_state not in (None, _get_torch_state()):
            self.generator_states.append(object())  # equal to that of no other execution

    def restore_generators(self) -> None:
        """Undo the run's draws, so that a seeded program gets the same numbers as without the compiler."""
        for generator, state in self._generators.values():
            generator.__setstate__(state)

    def find_divergence(self, other: Execution, codes: Iterable[CodeType]) -> str | None:
        """Where one of `codes` completed in both executions by different paths, if one did."""
        completed_ids = (self.code_ids & other.code_ids) - self._unwound_ids - other._unwound_ids
        for code in codes:
            if id(code) in completed_ids and (jumps := self._jumps[id(code)] ^ other._jumps[id(code)]):
                lines = (line for _, stop, line in code.co_lines() if min(jumps)[0] < stop and line)
                return f"{code.co_qualname}, line {next(lines, code.co_firstlineno)}"
        return None

    def find_type_arithmetic(self, codes: Iterable[CodeType]) -> str | None:
        """Which of `codes` tested a tracer's type without branching on it, so that no path shows it."""
        for code in codes:
            for offset in self._type_tests[id(code)]:
                names = (x.opname for x in dis.get_instructions(code) if x.offset > offset)
                if "JUMP" not in next(x for x in names if x not in ("COPY", "TO_BOOL", "EXTENDED_ARG")):
                    return code.co_qualname
        return None

    def _record_start(self, code: CodeType, offset: int) -> Any:
        if threading.get_ident() != self._thread_id:
            return None
        self.code_ids.add(id(code))
        return sys.monitoring.DISABLE

    def _record_jump(self, code: CodeType, source: int, destination: int) -> Any:
        if threading.get_ident() != self._thread_id:
            return None
        self._jumps[id(code)].add((source, destination))
        return sys.monitoring.DISABLE

    def _record_handler(self, code: CodeType, offset: int, exception: BaseException) -> None:
        self._record_jump(code, offset, offset)

    def _record_unwinding(self, code: CodeType, offset: int, exception: BaseException) -> None:
        if threading.get_ident() == self._thread_id:
            self._unwound_ids.add(id(code))

    def _record_call(self, code: CodeType, offset: int, function: Any, first_argument: Any) -> Any:
        if threading.get_ident() != self._thread_id:
            return None
        for x in function, first_argument:  # rng.random(), draw() or map(rng.normal, means)
            x = x.func if type(x) is partial else x
            x = x.__self__ if type(x) in (MethodType, BuiltinMethodType) else x  # type: ignore[union-attr]
            if function is os.urandom or type(x) is random.SystemRandom:
                self._has_drawn_entropy = True
            elif issubclass(type(x), GENERATOR_TYPES):
                x = getattr(x, "bit_generator", x)
                with suppress(AttributeError):  # its constructor is still running
                    self._generators.setdefault(id(x), (x, x.__getstate__()))
        if any(function is test for test in (isinstance, type, hasattr)) and isinstance(
            first_argument, Tracer
        ):
            self._type_tests[id(code)].append(offset)
        return sys.monitoring.DISABLE


def _get_torch_state() -> bytes | None:
    """The state of PyTorch's global generator, which no call names."""
    return torch.get_rng_state().numpy().tobytes() if (torch := sys.modules.get("torch")) else None
