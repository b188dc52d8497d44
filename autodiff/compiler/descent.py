"""`Descent`: gradient descent and Adam, with the loop over batches inside the kernel."""

import math
from typing import Any

import numpy as np

from autodiff._internal import errors
from autodiff.compiler.arguments import convert_to_vector
from autodiff.compiler.objective import Objective
from autodiff.compiler.update_rules import apply_update
from autodiff.validation import validate_integer
lazy from autodiff.compiler.kernel.entry_points import update_parameters

_CHUNK_SIZE = 500_000  # numbers of data that are laid out in tiles at a time
_CHUNK_WORK = 100_000_000  # multiply-adds in one call of the kernel, which cannot be interrupted


class Descent:
    """Gradient descent or Adam on an `Objective`. It updates `theta`, its own copy of θ, in place.

    With `momentum` μ, gradient descent takes the steps v ← μv + gradient, θ ← θ − lr·v, from v = 0.
    """

    def __init__(
        self, objective: Objective, theta: Any, lr: float, adam: bool = False, momentum: float = 0
    ) -> None:
        self.theta, self._objective = objective.validate_theta(theta).copy(), objective
        momentum, size = errors.convert_to_float(momentum, "momentum"), len(self.theta)
        if not 0 <= momentum < 1 or (adam and momentum):
            raise ValueError(f"momentum must be at least 0 and below 1, and 0 for Adam, but got {momentum}")
        self._state = np.zeros(3 + 2 * size if adam else 2 + size if momentum else 1)
        self._state[1:2] = momentum
        self.lr = lr

    @property
    def lr(self) -> float:
        """The learning rate. Assign to it between epochs or steps for a schedule."""
        return self._state.item(0)

    @lr.setter
    def lr(self, lr: float) -> None:
        if not math.isfinite(number := errors.convert_to_float(lr, "lr")):
            raise ValueError(f"lr must be finite, but got {lr!r}")
        self._state[0] = number

    def step(self, gradient: Any) -> None:
        """One update, from a gradient that is already known."""
        self.theta = self._objective.validate_theta(self.theta)
        gradient = convert_to_vector(gradient, "gradient")
        if len(gradient) != len(self.theta):
            raise ValueError(f"expected a gradient of {len(self.theta)} numbers, but got {len(gradient)}")
        update = update_parameters if self._objective.is_compiled else apply_update
        update(self.theta, gradient, self._state)

    def epoch(self, order: Any, batch_size: int) -> None:
        """Go through the rows whose indices are in `order`, with an update after each batch."""
        objective, data = self._objective, self._objective.data
        if not objective.has_gradient:
            raise ValueError("an epoch needs gradients, but the objective was made with gradient=False")
        order = self._validate_order(order)
        batch_size = min(validate_integer("batch_size", batch_size, 1), len(order))
        self.theta, start = objective.validate_theta(self.theta), 0
        program = None
        while start < len(order):
            if program := program or objective.get_program(self.theta, data):
                column_count = max(1, sum(part.shape[1] for part in data))
                max_row_count = min(_CHUNK_SIZE // column_count, _CHUNK_WORK // max(1, program.row_cost))
                rows = order[start : start + max(1, max_row_count // batch_size) * batch_size]
                finished_count = program.run_descent(self.theta, data, rows, batch_size, self._state)
                start += finished_count
                if finished_count == len(rows):
                    continue
            batch = [part[order[start : start + batch_size]] for part in data]
            self.step(objective.run_eager(self.theta, batch)[-1])
            start += batch_size

    def _validate_order(self, order: Any) -> Any:
        indices, row_count = np.asarray(order), len(self._objective.data[0])
        if indices.ndim != 1 or (len(indices) and indices.dtype.kind not in "iu"):
            raise TypeError(f"order must be a flat sequence of row indices, but got {order!r:.60}")
        if len(indices) and not -row_count <= indices.min() <= indices.max() < row_count:
            raise IndexError(
                f"order has indices from {indices.min()} to {indices.max()}, but there are {row_count} rows"
            )
        return indices
