"""The true gradient at one random point, measured along a few random directions for each array.

One direction covers every entry of an array in two evaluations of the loss, whatever the array's size.
"""

import contextlib
import math
from functools import cache, cached_property

import numpy as np

from autodiff.differences import ROUNDING_ERROR, Measurement, UnivariateFunction
from nn.checking.code.oracle.parameters import Arrays
from nn.checking.code.oracle.user_model import UserModel

_DIRECTION_COUNT = 2
_SHORT_STEP, _LONG_STEP = 1e-5, 1e-3
_MAX_LOSS_RATIO, _MAX_LOSS_EXCESS = 5, 3  # beyond these, relative to near-zero parameters, outputs saturate


def draw_point(model: UserModel, scale: float | None, seed: int) -> Arrays:
    """Random parameter values. With `scale=None` they stay near the user's own, and keep their signs."""
    generator = np.random.default_rng(seed)
    point = {}
    for array in model.parameters:
        noise = generator.normal(size=array.shape)
        if array.name in model.frozen_names:
            values = array.initial_values
        elif scale is None:
            values = array.initial_values * np.exp(0.2 * noise) + 0.01 * abs(noise)
        else:
            fan_in = max(array.shape) if len(array.shape) > 1 else 1
            values = scale * min(0.7, noise.size**-0.25, fan_in**-0.5) * noise
        point[array.name] = np.asarray(values, array.view.dtype if array.is_writable else float).astype(float)  # type: ignore[union-attr]
    return point


def choose_scale(model: UserModel) -> float | None:
    """The largest `scale` for `draw_point` at which the loss is finite and the outputs are not saturated."""
    if model.stays_near_given_values:
        return None

    def compute_losses(scale: float) -> list[float]:
        with contextlib.suppress(ValueError, ArithmeticError):
            return [model.compute_loss(draw_point(model, scale, seed)) for seed in range(2)]
        return [math.nan]

    baseline = compute_losses(1e-6)[0]
    limit = _MAX_LOSS_RATIO * abs(baseline) + _MAX_LOSS_EXCESS if math.isfinite(baseline) else math.inf
    finite_scales = []
    for scale in 1, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4:
        if all(map(math.isfinite, losses := compute_losses(scale))):
            if max(losses) <= limit:
                return scale
            finite_scales.append(scale)
    return finite_scales[0] if finite_scales else None


class DirectionalDerivative:
    """The derivative of the loss at `reference.point` when the array `name` moves along `direction`."""

    def __init__(self, reference: ReferenceGradient, name: str, direction: np.ndarray) -> None:
        self.direction = direction
        self._reference, self._name = reference, name
        self._function = UnivariateFunction(self._compute_loss, 0.0, lambda x, y: self._noise)
        self.central_difference = self._function.compute_central_difference(_SHORT_STEP)
        self.judge_claim = cache(self._judge_claim)

    @cached_property
    def long_difference(self) -> float:
        """The central difference at a step that float32 rounding cannot absorb."""
        return self._function.compute_central_difference(_LONG_STEP)

    def _judge_claim(self, claimed: float) -> Measurement:
        """Judge a claimed derivative. The full sequence of steps runs only if two steps leave any doubt."""
        uncertainty = abs(self.long_difference - self.central_difference)
        uncertainty += ROUNDING_ERROR * abs(self._reference.loss) / _SHORT_STEP
        if self.central_difference and abs(claimed - self.central_difference) > 100 * uncertainty:
            return Measurement(self.central_difference, uncertainty, False)
        return self._function.measure_derivative(claimed)

    def _compute_loss(self, distance: float) -> float:
        point = self._reference.point
        if not distance:
            return self._reference.loss
        moved = point[self._name] + distance * self.direction
        return self._reference.model.compute_loss(point | {self._name: moved})

    @cached_property
    def _noise(self) -> float:
        """The loss's rounding error, from third differences at the shortest spacing that changes it."""
        for spacing in 1e-6, 3e-5, 1e-3:
            try:
                losses = np.array([self._compute_loss(spacing * index) for index in range(7)])
            except ValueError, ArithmeticError:
                return 0.0
            if np.diff(losses).all():
                break
        # A loss that stays constant may have lost the change in a float32 intermediate.
        is_float32 = np.array_equal(losses.astype(np.float32), losses) or not np.diff(losses).all()
        representation_error = float(np.finfo(np.float32).eps) * abs(losses[0]) if is_float32 else 0.0
        return float(max(np.abs(np.diff(losses, 3)).max() / 2, representation_error))


class ReferenceGradient:
    """A random point, the loss there, and the loss's directional derivatives by parameter name."""

    def __init__(self, model: UserModel, scale: float | None, seed: int) -> None:
        self.model, self.point = model, draw_point(model, scale, seed)
        self.loss = model.compute_loss(self.point)
        self.derivatives: dict[str, list[DirectionalDerivative]] = {}
        generator = np.random.default_rng([seed, 1])
        for name, values in self.point.items():
            directions = generator.normal(size=(min(_DIRECTION_COUNT, values.size), *values.shape))
            self.derivatives[name] = [
                DirectionalDerivative(self, name, np.asarray(x / np.linalg.norm(x))) for x in directions
            ]

    def differentiate_entry(self, name: str, flat_index: int) -> DirectionalDerivative:
        """The derivative with respect to one entry of the array `name`."""
        direction = np.zeros(self.point[name].shape)
        direction.flat[flat_index] = 1
        return DirectionalDerivative(self, name, direction)

    def is_loss_independent_of(self, name: str) -> bool:
        """Whether the loss is exactly the same after a large change of the array `name`."""
        moved = self.point[name] + self.derivatives[name][0].direction
        with contextlib.suppress(ValueError, ArithmeticError):
            return self.model.compute_loss(self.point | {name: moved}) == self.loss
        return False
