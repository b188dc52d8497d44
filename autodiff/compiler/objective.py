"""`Objective`: a mean over fixed data as a compiled function of θ."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autodiff.compiler.arguments import convert_data, convert_to_vector
from autodiff.compiler.eager import Array
from autodiff.compiler.row_function import RowSum
from autodiff.validation import validate_integer
lazy from autodiff.compiler.program import Program
lazy from autodiff.compiler.verification import Trial


class Objective(RowSum):
    """θ → (the mean of `f(theta, *row)` over the rows, plus `penalty(theta)`; its gradient), compiled.

    It keeps its own copy of the data, and traces f again when something that f reads from outside has
    changed. If f cannot be compiled faithfully it uses the eager engine, `is_compiled` is False, and it says
    so unless `quiet`. With `gradient=False` it returns an empty gradient, sooner.

    The other arguments are for a library that wraps its users' functions:

    user_code       the functions and objects within f to verify and guard; by default f and the penalty
    private_copy    one of those that nobody else can change
    theta, trial    a point at which to verify, and a run that was already made there
    copy, retrace   False promises that the data, or state that cannot be guarded, will not change
    """

    is_mean = True

    def __init__(
        self,
        f: Callable[..., Any],
        n_theta: int,
        *data: Any,
        penalty: Callable[..., Any] | None = None,
        gradient: bool = True,
        quiet: bool = False,
        user_code: Sequence[Any] | None = None,
        private_copy: Any = None,
        theta: Any = None,
        trial: Trial | None = None,
        copy: bool = True,
        retrace: bool = True,
    ) -> None:
        super().__init__(f, [f, penalty] if user_code is None else user_code, gradient)
        self.penalty, self.is_quiet, self.private_copy, self.retraces = penalty, quiet, private_copy, retrace
        self.data = [np.array(part, order="C", copy=copy or None) for part in convert_data(data)]
        self.parameter_count = validate_integer("n_theta", n_theta, 0)
        self._tiled_data: tuple[Program | None, Array] = None, np.empty(0)
        if theta is None:  # distinct, and inside the domain of most operations
            theta = np.random.default_rng(0).uniform(0.1, 0.9, n_theta) / max(1, n_theta) ** 0.5
        self.get_program(self.validate_theta(theta), self.data, trial)

    def __call__(self, theta: Any) -> tuple[float, Array]:
        mean, penalty, gradient = self.parts(theta)
        return mean + penalty, gradient

    def parts(self, theta: Any) -> tuple[float, float, Array]:
        """The mean, the penalty, and the gradient of their sum."""
        theta = self.validate_theta(theta)
        if program := self.get_program(theta, self.data):
            tiled_program, tiles = self._tiled_data
            if program is not tiled_program:
                tiles = program.pack_tiles(self.data, mean=True)
                self._tiled_data = program, tiles
            result = program.run_tiles(theta, tiles)
            if result is not None:  # `run_compiled`, but with the data laid out only once
                return result.item(-2), result.item(-1), result[: -2 if self.has_gradient else 0]
        return self.recover_sum(program, theta, self.data)

    def validate_theta(self, theta: Any) -> Array:
        """θ as a vector that the kernel may read."""
        vector = convert_to_vector(theta)
        if len(vector) != self.parameter_count:
            raise ValueError(f"expected a vector of {self.parameter_count} weights, but got {len(vector)}")
        return vector

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_tiled_data": (None, np.empty(0))}
