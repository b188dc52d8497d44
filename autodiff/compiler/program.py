"""Run a planned function: pack the data in tiles, keep the kernel's memory, and use threads."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from autodiff.compiler.ir import ScalarGraph
from autodiff.compiler.kernel import THREAD_COUNT
from autodiff.compiler.opcodes import LANES
from autodiff.compiler.planning import Plan, plan_graph
lazy from autodiff.compiler.kernel.entry_points import run_batches  # compiles, or loads from the cache

type Array = NDArray[np.float64]

_MIN_THREADED_COST = 4_000_000  # multiply-adds; below this, another thread costs more time than it saves
_MAX_LANE_COUNT = 128
_CACHE_SIZE, _MAX_TILE_SIZE = 64_000, 2_000_000  # doubles in the slots of one tile
_MAX_TILE_DATA_SIZE, _MIN_WIDE_LANE_COUNT = 24_000, 56
_NO_STATE, _NO_OUTPUTS, _NO_CODE = np.empty(0), np.empty((0, 0, 0)), np.empty(0, np.int32)
_NO_ROWS, _WEIGHT_AND_PADDING = np.ones((1, 1, 1)), np.ones(1 + LANES)


class Program:
    """The output of `graph` summed over weighted rows, plus that of `penalty_graph`. It rewrites both graphs.

    With `table`, the last output is the result, and `run_tiles` also writes out the value of every output
    and then its gradient: `output_count` numbers for each row.
    """

    def __init__(
        self,
        graph: ScalarGraph,
        penalty_graph: ScalarGraph | None = None,
        gradient: bool = True,
        table: bool = False,
    ) -> None:
        self.plan = plan_graph(graph, gradient, table)
        self.output_count, self.row_cost = self.plan.output_count, self.plan.row_cost
        self._penalty_plan = plan_graph(penalty_graph, gradient) if penalty_graph else None
        self._penalty_code = self._penalty_plan.code if self._penalty_plan else _NO_CODE
        self._idle_memory: dict[int, list[tuple[Array, Array]]] = defaultdict(list)  # by lane count
        self._max_lane_count = _choose_lane_count(self.plan, len(graph.column_ids))

    def pack_tiles(self, data: Sequence[Any], mean: bool = False, rows: Any = None, batch: int = 0) -> Array:
        """The data, or these rows of it, as [tile, column, lane]. Each `batch` of rows starts a new tile.

        The last column is the row's weight. Unused lanes repeat a real row, with a weight of 0.
        """
        if not data:
            return _NO_ROWS
        row_count = len(data[0] if rows is None else rows)
        if row_count == 1 and rows is None:  # the general case would take as long as a small model does
            numbers = np.concatenate([*[part[0] for part in data], _WEIGHT_AND_PADDING], dtype=float)
            return numbers[:-LANES].reshape(1, -1, 1)
        row_indices, weights = _assign_lanes(row_count, batch or row_count, mean, self._max_lane_count)
        row_indices = row_indices if rows is None else rows[row_indices]
        tiles = _allocate_aligned(len(weights), sum(part.shape[1] for part in data) + 1, weights.shape[1])
        tiles[:, -1] = weights
        column, chunk = 0, max(1, 32_000 // tiles[0].size)  # tiles that stay in the cache while transposed
        for part in data:
            columns = slice(column, column := column + part.shape[1])
            for k in range(0, len(tiles), chunk):
                tiles[k : k + chunk, columns] = part[row_indices[k : k + chunk]].transpose(0, 2, 1)
        return tiles

    def run_tiles(self, theta: Array, tiles: Array, out: Array = _NO_OUTPUTS) -> Array | None:
        """The gradient, followed by the sum over rows and the penalty.

        Returns None if one of them is not finite, or if the eager engine may raise on one of the rows.
        """
        tile_count, _, lane_count = tiles.shape
        if tile_count > 1 and self.row_cost * tile_count * lane_count >= _MIN_THREADED_COST:
            return self._run_threaded(theta, tiles, out)
        result, failed_tile = self._call_kernel(theta, tiles, self._penalty_code, out, _NO_STATE, tile_count)
        return result if failed_tile < 0 else None

    def _run_threaded(self, theta: Array, tiles: Array, out: Array) -> Array | None:
        """The parts and their order depend on the job alone, so the bits do not depend on the threads."""
        row_count = len(tiles) * tiles.shape[2]
        part_count = min(len(tiles), 2 if row_count < 2048 else 4 if row_count < 8192 else 8)
        bounds = [len(tiles) * k // part_count for k in range(part_count + 1)]
        jobs = [
            (theta, tiles[a:b], _NO_CODE if a else self._penalty_code, out[a:b], _NO_STATE, b - a)
            for a, b in pairwise(bounds)
        ]
        parts, failed_tiles = zip(*_map_in_threads(self._call_kernel, jobs))
        if max(failed_tiles) >= 0:
            return None
        total: Array = parts[0]
        try:
            with np.errstate(over="raise"):
                for part in parts[1:]:
                    total += part
        except FloatingPointError:
            return None
        return total

    def run_descent(self, theta: Array, data: Sequence[Any], rows: Any, batch: int, state: Array) -> int:
        """Update θ in place after each batch of these rows. Returns how many were done before any failure."""
        tiles = self.pack_tiles(data, True, rows, batch)
        tiles_per_batch = -(-batch // tiles.shape[2])
        _, failed_tile = self._call_kernel(
            theta, tiles, self._penalty_code, _NO_OUTPUTS, state, tiles_per_batch
        )
        return len(rows) if failed_tile < 0 else failed_tile // tiles_per_batch * batch

    def _call_kernel(
        self, theta: Array, tiles: Array, penalty_code: Any, out: Array, state: Array, tiles_per_batch: int
    ) -> tuple[Array, int]:
        idle_memory = self._idle_memory[tiles.shape[2]]
        try:  # list.pop is atomic, so no two threads get the same memory
            memory = idle_memory.pop()
        except IndexError:
            memory = _allocate_memory(self.plan, tiles.shape[2]), _allocate_memory(self._penalty_plan, 1)
        result = np.empty(len(theta) + 2)
        failed_tile = run_batches(
            self.plan.code,
            memory[0],
            tiles,
            penalty_code,
            memory[1],
            theta,
            result,
            out,
            state,
            tiles_per_batch,
        )
        idle_memory.append(memory)
        return result, failed_tile


def _choose_lane_count(plan: Plan, column_count: int) -> int:
    """As many as fit the cache, but enough that each product reuses its weights."""
    lane_count = max(_CACHE_SIZE / plan.slot_count, _MAX_LANE_COUNT / plan.product_width)
    lane_count = min(lane_count, _MAX_LANE_COUNT, _MAX_TILE_SIZE / plan.slot_count)
    # A tile of wide rows is read forward and again backward, so it should stay in the L2 cache.
    max_vector_count = max(_MIN_WIDE_LANE_COUNT, _MAX_TILE_DATA_SIZE // max(1, column_count)) // LANES
    return LANES * min(math.ceil(lane_count / LANES), max_vector_count)


@lru_cache(maxsize=4)
def _assign_lanes(row_count: int, batch: int, mean: bool, max_lane_count: int) -> tuple[Any, Array]:
    """The index of the row in each lane of each tile, and its weight."""
    tiles_per_batch = -(-batch // max_lane_count) if batch > 1.5 * max_lane_count else 1
    lane_count = 1 if batch <= 2 else -(-batch // (tiles_per_batch * LANES)) * LANES
    lanes, starts = np.arange(-(-batch // lane_count) * lane_count), np.arange(0, row_count, batch)[:, None]
    sizes = np.minimum(row_count - starts, batch)
    weights = (lanes < sizes) / (sizes if mean else 1)
    return (starts + np.minimum(lanes, sizes - 1)).reshape(-1, lane_count), weights.reshape(-1, lane_count)


def _allocate_aligned(*shape: int, allocate: Callable[[int], Array] = np.empty) -> Array:
    """An array that starts on a cache line. A vector load at its last number stays within the block."""
    size = math.prod(shape)
    block = allocate(size + 2 * LANES)
    start = -block.ctypes.data // 8 % LANES
    return block[start : start + size].reshape(shape)


def _allocate_memory(plan: Plan | None, lane_count: int) -> Array:
    """[0] is the slots, and [1] is scratch space. Pages that are never written take no memory."""
    if plan is None:
        return _NO_OUTPUTS
    slot_count = -(-max(plan.slot_count, plan.scratch_slot_count) // LANES) * LANES
    memory = _allocate_aligned(2, slot_count, lane_count, allocate=np.zeros)
    memory[0, plan.slot_count - len(plan.constants) : plan.slot_count] = plan.constants[:, None]
    return memory


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """One pool for each process, since a forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(THREAD_COUNT - 1, "glassgrad")


def _map_in_threads(function: Callable[..., Any], jobs: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Each job's result, in order. This thread runs every job that the pool has not yet started."""
    futures: dict[int, Future[Any]] = {}
    if THREAD_COUNT > 1:
        with suppress(RuntimeError):  # once the main thread has ended, a pool cannot be imported or used
            for k in range(len(jobs) - 1, 0, -1):
                futures[k] = _get_thread_pool(os.getpid()).submit(function, *jobs[k])
    try:
        return [
            futures[k].result() if k in futures and not futures[k].cancel() else function(*job)
            for k, job in enumerate(jobs)
        ]
    finally:
        for future in futures.values():
            future.cancel()
