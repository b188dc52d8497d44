"""The loops over epochs: SciPy's line searches, and descent with a given learning rate."""

from collections.abc import Callable
from importlib import import_module

import numpy as np
lazy from scipy.optimize import minimize
lazy from threadpoolctl import threadpool_limits

import autodiff
from nn._internal.validation import Array, validate_nonnegative_float

type CostParts = tuple[float, float, Array]  # the mean loss, the penalty and the gradient of their sum
type EpochCallback = Callable[[Array, float, float], None]  # θ, its mean loss and its penalty

DEFAULT_LEARNING_RATES = {"gd": 0.1, "adam": 0.01}
SCIPY_METHODS = {"lbfgs": "L-BFGS-B", "cg": "CG"}

# SciPy's own tolerances are absolute below J = 1, so they are switched off. These are fractions of J.
_DECREASE_TOLERANCE = 1e-12  # for the decrease in one epoch
_GRADIENT_TOLERANCE = 1e-8
_STALLED_GRADIENT_TOLERANCE = 1e-4  # once rounding leaves the line search with no lower J
_ZERO_TOLERANCE = 1e-24  # a J this far below its start is zero to within rounding
_MIN_SCALED_COST = 0.01  # SciPy's first step assumes a cost that is not far below 1


def import_scipy() -> None:
    import_module("scipy.optimize")


def run_scipy(
    cost: autodiff.Objective,
    start: Array,
    start_parts: CostParts,
    method: str,
    epochs: int,
    record_epoch: EpochCallback,
) -> str | None:
    """Run L-BFGS or conjugate gradients. Returns the reason if it stopped before `epochs`."""
    last_theta, last_parts = start, start_parts  # the latest evaluation, which may be a trial step
    costs, gradient_norm = [sum(start_parts[:2])], abs(start_parts[2]).max()
    scale = max(1.0, _MIN_SCALED_COST / abs(costs[0])) if abs(costs[0]) > 1e-300 else 1.0

    def evaluate_cost(theta: Array) -> tuple[float, Array]:
        nonlocal last_theta, last_parts
        if not np.array_equal(theta, last_theta):
            try:
                last_parts, last_theta = cost.parts(theta), theta.copy()
            except ArithmeticError, ValueError:
                # A trial step left the domain. A steep rise there makes the line search take a shorter one.
                return 2 * scale * abs(sum(last_parts[:2])) + 1e6, -scale * last_parts[2]
        return scale * sum(last_parts[:2]), scale * last_parts[2]

    def has_converged(gradient_tolerance: float) -> bool:
        J = abs(costs[-1])
        is_flat = len(costs) > 1 and abs(costs[-2] - costs[-1]) <= _DECREASE_TOLERANCE * J
        is_zero = costs[0] != 0 and abs(costs[-1] / costs[0]) <= _ZERO_TOLERANCE
        return is_flat or is_zero or bool(gradient_norm <= gradient_tolerance * J)

    def finish_epoch(theta: Array) -> None:
        nonlocal gradient_norm
        mean_loss, penalty, gradient = last_parts if np.array_equal(theta, last_theta) else cost.parts(theta)
        record_epoch(theta, mean_loss, penalty)
        costs.append(mean_loss + penalty)
        gradient_norm = abs(gradient).max()
        if has_converged(_GRADIENT_TOLERANCE):
            raise StopIteration  # SciPy's signal to return

    if not epochs:
        return None
    if has_converged(_GRADIENT_TOLERANCE):
        return "the gradient is zero at the start: that is a minimum, or a symmetric point such as init=0"
    options = {"maxiter": epochs, "gtol": 0} | (
        {"maxfun": 50 * epochs, "ftol": 0} if method == "lbfgs" else {}
    )
    with threadpool_limits(1, "blas"):  # idle BLAS threads spin, and would take the kernel's cores
        minimize(
            evaluate_cost,
            start,
            jac=True,
            method=SCIPY_METHODS[method],
            callback=finish_epoch,
            options=options,
        )
    if len(costs) > epochs:
        return None
    reason = "converged" if has_converged(_STALLED_GRADIENT_TOLERANCE) else "found no step that lowers J"
    return f"{reason} after {len(costs) - 1} epochs"


def run_descent(
    cost: autodiff.Objective,
    descent: autodiff.Descent,
    start_parts: CostParts,
    epochs: int,
    lr: float | Callable[[int], float],
    batch_size: int | None,
    rng: np.random.Generator | None,
    record_epoch: EpochCallback,
) -> None:
    """Run gradient descent or Adam, on batches in an order drawn from `rng` if there is one."""
    row_count, gradient = len(cost.data[0]), start_parts[2]
    for epoch in range(epochs):
        descent.lr = validate_nonnegative_float(lr(epoch), f"lr({epoch})") if callable(lr) else lr
        try:
            if batch_size is None or batch_size >= row_count:
                descent.step(gradient)  # from the pass that gave the previous epoch's J
            else:
                descent.epoch(rng.permutation(row_count) if rng else np.arange(row_count), batch_size)
            if not np.isfinite(descent.theta).all():
                raise ArithmeticError("a weight overflowed")
            mean_loss, penalty, gradient = cost.parts(descent.theta)
            record_epoch(descent.theta, mean_loss, penalty)
        except (ArithmeticError, ValueError) as error:
            raise ArithmeticError(
                f"training diverged in epoch {epoch + 1}, so try a smaller lr than {descent.lr:g}; "
                f"the network keeps the weights from before that epoch ({error})"
            ) from None
