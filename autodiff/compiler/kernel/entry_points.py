"""The functions that Python calls. They are compiled at first use and cached on disk."""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, allow-subclassing-any

import pickle
import sys
import zlib
from pathlib import Path

import numba
from numba import int64
from numba.core import event

from autodiff.compiler.kernel.interpreter import run_code
from autodiff.compiler.kernel.vectors import (
    NJIT_OPTIONS,
    broadcast,
    load_scalar,
    load_vector,
    njit_function,
    njit_inline,
    sum_lanes,
)
from autodiff.compiler.opcodes import LANES
from autodiff.compiler.update_rules import apply_update

_apply_update = njit_function(apply_update)


class _CompilationNotice(event.Listener):
    """Prints one line when compilation starts. Numba sends no event when it loads from the cache."""

    is_printed = False

    def on_start(self, compile_event):
        if not self.is_printed and compile_event.data["dispatcher"].py_func.__module__ == __name__:
            self.is_printed = True
            print(
                "glassgrad: compiling its kernel, which takes a few seconds the first time", file=sys.stderr
            )

    def on_end(self, compile_event):
        pass


event.register("numba:compile", _CompilationNotice())


@njit_inline
def _get_address(array):
    return int64(array.ctypes.data) >> 3


@njit_inline
def _is_finite(address, length):
    nonfinite_mask = broadcast(0.0)
    for i in range(0, length - LANES + 1, LANES):
        nonfinite_mask = nonfinite_mask | (load_vector(address + i) - load_vector(address + i))
    for i in range(length & -LANES, length):
        nonfinite_mask = nonfinite_mask | (load_scalar(address + i) - load_scalar(address + i))
    return sum_lanes(nonfinite_mask) == 0


def _define_entry_points(source_checksum):
    """Numba's cache notices edits to this file only, but its key also covers the variables of a closure."""

    def run_batches(
        code, memory, tiles, penalty_code, penalty_memory, theta, gradient, outputs, state, batch_size
    ):
        """Fill `gradient` from `code` on every tile and from `penalty_code`. Returns −1, or a failed tile.

        After the gradient come the results of the two codes. Each `batch_size` tiles start the sums again
        and, given a `state`, end with an update of θ.
        """
        _ = source_checksum
        size, tile_size = len(theta), tiles.shape[1] * tiles.shape[2]
        theta_address, gradient_address = _get_address(theta), _get_address(gradient)
        for start in range(0, len(tiles), batch_size):
            for k in range(size + 2):
                gradient[k] = 0.0
            # `penalty_code` runs as tile start − 1, so that the interpreter is inlined only once.
            for k in range(start - (len(penalty_code) > 0), min(start + batch_size, len(tiles))):
                k_code, k_memory = (penalty_code, penalty_memory) if k < start else (code, memory)
                slot_count, lane_count = k_memory.shape[1:]
                slots = _get_address(k_memory)
                if not run_code(
                    int64(k_code.ctypes.data) >> 2, lane_count, slots, slots + slot_count * lane_count,
                    _get_address(tiles) + (k + 1) * tile_size, theta_address, gradient_address,
                    _get_address(outputs) + k * outputs.shape[1] * lane_count, tile_size,
                ):  # fmt: skip
                    return start
                if k < start:
                    gradient[size], gradient[size + 1] = 0.0, gradient[size]
            if not _is_finite(gradient_address, size + 2):
                return start
            if len(state):
                _apply_update(theta, gradient, state)
        return -1

    def update_parameters(theta, gradient, state):
        """`apply_update`, compiled."""
        _ = source_checksum
        _apply_update(theta, gradient, state)

    return run_batches, update_parameters


def _compile_entry_point(function, signature):
    options = NJIT_OPTIONS | {"nogil": True, "no_cpython_wrapper": False}
    try:
        dispatcher = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the package's directory nor the user's cache can be written
        dispatcher = numba.njit(**options)(function)
    try:
        dispatcher.compile(signature)
    except EOFError, pickle.UnpicklingError:  # a cache file is truncated
        dispatcher.recompile()  # empties the cache
        dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


_DIRECTORY = Path(__file__).parent
_SOURCES = [
    *sorted(_DIRECTORY.glob("*.py")),
    _DIRECTORY.parent / "opcodes.py",
    _DIRECTORY.parent / "update_rules.py",
]
_CODE, _ARRAY_1D, _ARRAY_3D = numba.int32[::1], numba.float64[::1], numba.float64[:, :, ::1]

run_batches, update_parameters = map(
    _compile_entry_point,
    _define_entry_points(zlib.crc32(b"".join(path.read_bytes() for path in _SOURCES))),
    [
        (_CODE, _ARRAY_3D, _ARRAY_3D, _CODE, _ARRAY_3D, _ARRAY_1D, _ARRAY_1D, _ARRAY_3D, _ARRAY_1D, int64),
        (_ARRAY_1D, _ARRAY_1D, _ARRAY_1D),
    ],
)
