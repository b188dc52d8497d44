"""Training: the cost as a compiled function of θ, and the run that minimizes it."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import autodiff
from autodiff.formatting import format_count
from autodiff.validation import validate_integer
from nn import optimizers
from nn._internal.problem import Problem
from nn._internal.validation import Array, validate_nonnegative_float
from nn.history import History
from nn.losses import Loss
from nn.module import Module
from nn.network import MLP
from nn.optimizers import DEFAULT_LEARNING_RATES, SCIPY_METHODS
lazy from autodiff.compiler.verification import Execution, Trial


def objective(net: Module, X: Any, Y: Any, loss: Loss | None = None, lam: float = 0) -> autodiff.Objective:
    """The compiled function θ → (J, gradient), for `scipy.optimize.minimize(…, jac=True)`.

    θ is in the order of `net.unroll()`. It keeps its own copies of the network and the data.
    """
    return _make_objective(*_make_problem(net, X, Y, loss, lam))


def train(
    net: Module,
    X: Any,
    Y: Any,
    method: str = "lbfgs",
    loss: Loss | None = None,
    lam: float = 0,
    epochs: int = 100,
    lr: float | Callable[[int], float] | None = None,
    batch_size: int | None = None,
    shuffle: bool = True,
    seed: Any = None,
    validation: tuple[Any, Any] | None = None,
    progress: bool | None = None,
    momentum: float = 0,
) -> History:
    """Train `net` in place, and return the History of its cost.

    "lbfgs" and "cg" choose their own steps on the whole set, and an epoch is one iteration. "gd" and
    "adam" take `lr` (0.1 and 0.01 unless given) and `batch_size`: 1 updates after each example and None
    after the whole set. `shuffle` and `seed` set the order of the batches. `validation` is (X, Y).
    `progress` forces the bar on or off.

    `lr` may be a function of the epoch, counted from 0. With `momentum` μ, "gd" takes PyTorch's steps:
    v ← μv + D, then Θ ← Θ − lr·v.

    Whatever stops it, Ctrl-C included, the network keeps the weights of the last finished epoch.
    """
    _validate_options(method, epochs, lr, batch_size, validation, momentum)
    (problem, trial), rng = _make_problem(net, X, Y, loss, lam), np.random.default_rng(seed)
    validation_parts = validation and _make_validation_problem(problem, *validation)
    if saturation := _describe_saturation(problem):
        _print_notice(saturation)
    # No other code of the user's runs between epochs, so only a schedule could change what the model reads.
    cost = _make_objective(problem, trial, retrace=callable(lr))
    validation_cost = validation_parts and _make_objective(
        *validation_parts, gradient=False, quiet=True, retrace=callable(lr)
    )
    history, last_theta = History(problem, validated=validation is not None), problem.theta

    def record_epoch(theta: Array, mean_loss: float, penalty: float) -> None:
        nonlocal last_theta
        theta = theta.copy()
        history.add_epoch(theta, mean_loss, penalty, validation_cost(theta)[0] if validation_cost else None)
        last_theta = theta
        if len(history.J) > 1:
            bar.advance(f"J = {history.J[-1]:.4g}")

    # The kernel and SciPy load before the bar's delay starts, or a short first run would get a bar.
    start = cost.parts(problem.theta)
    record_epoch(problem.theta, *start[:2])
    if method in SCIPY_METHODS:
        optimizers.import_scipy()
    try:
        with autodiff.Progress(epochs, "epoch", progress) as bar:
            if method in SCIPY_METHODS:
                stopped = optimizers.run_scipy(cost, problem.theta, start, method, epochs, record_epoch)
                if stopped and saturation:  # the gradient is tiny, but not because this is a minimum
                    stopped = f"stalled after {format_count(len(history.J) - 1, 'epoch')}: {saturation}"
            else:
                lr = DEFAULT_LEARNING_RATES[method] if lr is None else lr
                descent = autodiff.Descent(cost, problem.theta, 0, method == "adam", momentum)
                optimizers.run_descent(
                    cost, descent, start, epochs, lr, batch_size, rng if shuffle else None, record_epoch
                )
                stopped = _describe_divergence(history, cost, descent.lr)
    finally:
        problem.update_model(net, last_theta)
    history.stopped = stopped or f"finished {epochs} epochs"
    if history.stopped.startswith("diverged"):
        _print_notice(f"training {history.stopped}")
    return history


def _make_problem(net: Module, *arguments: Any) -> tuple[Problem, Trial | None]:
    """A Problem runs a user's Module once. The compiler compares its trace with that run."""
    if type(net) is MLP:
        return Problem(net, *arguments), None
    with Execution() as execution:
        problem = Problem(net, *arguments)
    return problem, None if problem.first_loss is None else Trial(execution, problem.first_loss)


def _make_objective(problem: Problem, trial: Trial | None, **options: Any) -> autodiff.Objective:
    return autodiff.Objective(
        problem.compute_example_loss,
        len(problem.theta),
        problem.X,
        problem.Y,
        penalty=problem.compute_penalty if problem.lam else None,
        user_code=problem.user_code,
        private_copy=problem.template,
        theta=problem.theta,
        trial=trial,
        copy=False,
        **options,
    )


def _make_validation_problem(problem: Problem, X: Any, Y: Any) -> tuple[Problem, Trial | None]:
    try:
        return _make_problem(problem.net, X, Y, problem.loss)
    except ValueError as error:
        raise ValueError(f"in validation, {error}") from None


def _describe_saturation(problem: Problem) -> str | None:
    """A notice, if the inputs are so large that the first layer passes no gradient back."""
    if not problem.is_standard or len(problem.template.layers) == 1:
        return None
    first_layer, rows = problem.template.layers[0], problem.X[:: -(-len(problem.X) // 4)]
    if first_layer.activation not in ("sigmoid", "tanh") or abs(rows).max() <= 10:
        return None
    saturated_fraction = np.mean([a.local_grads[0] < 1e-4 for x in rows for a in problem.net.layers[0](x)])
    if saturated_fraction < 0.75:
        return None
    return (
        f"inputs as large as {abs(rows).max():g} saturate {saturated_fraction:.0%} of layer 2, which can "
        "then hardly learn: scale each column of X to about unit size"
    )


def _describe_divergence(history: History, cost: autodiff.Objective, lr: float) -> str | None:
    """Why a descent that stayed finite has failed, if it ended well above its start."""
    first, last, epochs = history.J[0], history.J[-1], len(history.J) - 1
    if last - first <= abs(first):
        return None
    # Steps from a near-perfect start also multiply J. The cost at θ = 0 gives the scale of the data.
    try:
        scale = max(abs(first), abs(cost(np.zeros(cost.parameter_count))[0]))
    except ArithmeticError, ValueError:
        scale = abs(first)
    advice = f"J rose from {first:.4g} to {last:.4g}, so try a smaller lr than {lr:g}"
    if last - first > 2 * scale:
        return f"diverged in {format_count(epochs, 'epoch')}: {advice}"
    return f"finished {epochs} epochs, but {advice}"


def _print_notice(text: str) -> None:
    print(f"glassgrad: {text}", file=sys.stderr)


def _validate_options(
    method: Any, epochs: Any, lr: Any, batch_size: Any, validation: Any, momentum: Any
) -> None:
    if method not in (*SCIPY_METHODS, *DEFAULT_LEARNING_RATES):
        raise ValueError(f"unknown method {method!r}: use 'lbfgs', 'cg', 'gd' or 'adam'")
    if method in SCIPY_METHODS and (lr is not None or batch_size is not None):
        raise ValueError(
            f"{method!r} chooses its own steps on the whole set, so it takes no lr or batch_size: "
            "leave them out, or use method='gd' or 'adam'"
        )
    if validate_nonnegative_float(momentum, "momentum") and method != "gd":
        raise ValueError(f"only method='gd' takes momentum, but method is {method!r}")
    if lr is not None and not callable(lr):
        validate_nonnegative_float(lr, "lr")
    validate_integer("epochs", epochs, 0)
    if batch_size is not None:
        validate_integer("batch_size", batch_size, 1)
    if validation is not None and (not isinstance(validation, (tuple, list)) or len(validation) != 2):
        raise ValueError(f"validation must be a pair (X, Y), but got a {type(validation).__name__}")
