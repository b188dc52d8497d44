"""`tabulate`: every row's intermediate values and gradients, compiled if the job is large."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff._internal.progress import Progress
from autodiff.compiler.arguments import convert_data, convert_to_vector
from autodiff.compiler.eager import Array, Table, TableBuilder, estimate_cost
from autodiff.compiler.row_function import RowFunction, split_rows, validate_finite
lazy from autodiff.compiler.program import Program

_MIN_COMPILED_COST = 1_000_000  # over all rows: about a tenth of a second on the eager engine
_MIN_COMPILED_ROW_COUNT = 9
_CHUNK_SIZE = 500_000  # numbers of data and output that are laid out in tiles at a time


def tabulate(
    f: Callable[..., Sequence[Any]],
    theta: Any,
    *data: Any,
    gradient: bool = True,
    user_code: Sequence[Any] | None = None,
) -> Table:
    """Each row's values and gradients of the nodes that `f(theta, *row)` returns as a list.

    `data` is one or more 2-D arrays with equally many rows. The last node is the one differentiated.
    A large job is compiled if that gives the eager engine's result. `user_code` is as for `Objective`.
    """
    return Tabulator(f, *data, gradient=gradient, user_code=user_code)(theta)


class Tabulator(RowFunction):
    """`tabulate` as a function of θ, which traces f only once. It does not copy the data."""

    is_table = True

    def __init__(
        self,
        f: Callable[..., Sequence[Any]],
        *data: Any,
        gradient: bool = True,
        user_code: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(f, [f] if user_code is None else user_code, gradient)
        self._data = convert_data(data)
        self._compiled_size = -1  # the length of θ, once the job is known to be large

    def __call__(self, theta: Any) -> Table:
        theta = convert_to_vector(theta)
        row_count, rows = len(self._data[0]), zip(*self._data)
        may_compile = row_count >= _MIN_COMPILED_ROW_COUNT
        # Built-in code reads each parameter, so no row is needed to measure the job.
        is_large = len(theta) == self._compiled_size or (
            may_compile and not self.user_code and row_count * len(theta) > _MIN_COMPILED_COST
        )
        if is_large and (table := self._tabulate_compiled(theta, self._data)):
            return table
        builder = TableBuilder(self.function, theta, self.has_gradient)
        # The first row measures the job and is kept, so a random function is called once for each row.
        nodes = builder.add_row(next(rows))
        if may_compile and not is_large and row_count * estimate_cost(nodes) > _MIN_COMPILED_COST:
            other_rows = [part[1:] for part in self._data]
            if table := self._tabulate_compiled(theta, other_rows, builder.build_table()):
                return table
        with Progress(row_count, "row") as progress:
            progress.advance()
            for row in rows:
                builder.add_row(row)
                progress.advance()
        return builder.build_table()

    def run_eager(self, theta: Array, data: Sequence[Array], gradient: bool = True) -> Table:
        """The table of these rows, from the eager engine."""
        return TableBuilder(self.function, theta, gradient and self.has_gradient).add_rows(data)

    def run_compiled(self, program: Program, theta: Array, data: Sequence[Array]) -> Table | None:
        """The same from the kernel, or None if it met a number that is not finite."""
        tiles, output_count = program.pack_tiles(data), program.output_count
        outputs = np.empty((len(tiles), output_count, tiles.shape[2]))
        result = program.run_tiles(theta, tiles, outputs)
        if result is None:
            return None
        columns = outputs.transpose(0, 2, 1).reshape(-1, output_count)[: len(data[0])]
        if not np.isfinite(columns).all():
            return None
        if not self.has_gradient:
            return Table(columns, np.empty(0), np.empty(0))
        return Table(columns[:, : output_count // 2], columns[:, output_count // 2 :], result[:-2])

    def _tabulate_compiled(self, theta: Array, data: Sequence[Array], *head: Table) -> Table | None:
        """The table of `data` below the rows in `head`, or None if it cannot be compiled."""
        if len(theta) != self._compiled_size:
            self._compiled_size, self.guarded_program = len(theta), (None, None)
        if not (program := self.get_program(theta, self._data)):
            return None
        tables, row_size = list(head), program.output_count + sum(part.shape[1] for part in data)
        for chunk in split_rows(data, max(256, _CHUNK_SIZE // row_size)):
            if table := self.run_compiled(program, theta, chunk):
                tables.append(table)
            else:
                tables += [table for _, table in self.run_with_recovery(program, theta, chunk)]
        values, grads, gradients = zip(*tables)
        with np.errstate(over="ignore", invalid="ignore"):
            return Table(np.concatenate(values), np.concatenate(grads), validate_finite(np.sum(gradients, 0)))
