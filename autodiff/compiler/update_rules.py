"""Gradient descent and Adam. This runs as it is on the eager engine, and the kernel compiles it."""

import math
from typing import Any


def apply_update(theta: Any, gradient: Any, state: Any) -> None:
    """Update θ in place.

    `state` is [lr], [lr, momentum, *velocities], or for Adam [lr, step_count, *means, *squares, 0].
    State that decays is cut off before it becomes denormal, since such numbers are very slow.
    """
    lr, size = state[0], len(theta)
    if len(state) == 1:
        for k in range(size):
            theta[k] -= lr * gradient[k]
        return
    if len(state) == 2 + size:
        momentum, velocities = state[1], state[2:]
        for k in range(size):
            velocity = momentum * velocities[k] + gradient[k]
            velocities[k] = velocity if abs(velocity) > 1e-290 else 0.0
            theta[k] -= lr * velocity
        return
    state[1] += 1
    mean_scale, square_scale = lr / (1 - 0.9 ** state[1]), 1 / (1 - 0.999 ** state[1])
    means, squares = state[2:], state[2 + size :]
    for k in range(size):
        mean = 0.9 * means[k] + 0.1 * gradient[k]
        square = 0.999 * squares[k] + 0.001 * gradient[k] * gradient[k]
        means[k], squares[k] = mean if abs(mean) > 1e-290 else 0.0, square if square > 1e-290 else 0.0
        theta[k] -= mean_scale * mean / (math.sqrt(square_scale * square) + 1e-8)
