"""The losses against which a network's backward pass is checked: its own, and the usual ones."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nn._internal.validation import Array
from nn.checking.code.conventions.arguments import BoundCall
from nn.checking.code.conventions.harness import Harness
from nn.checking.code.conventions.networks import select_functions
from nn.checking.code.oracle.comparison import list_penalty_gradients
from nn.checking.code.oracle.reference import draw_point
from nn.checking.code.oracle.user_model import UserModel


class CandidateLoss(NamedTuple):
    """A loss of a harness's outputs."""

    name: str
    compute: Callable[[Harness], float]
    is_own: bool = False  # whether the network itself defines it
    closest_name: str = ""  # the usual loss that it is most like
    correlation: float = 1.0  # with that loss

    @property
    def is_usual(self) -> bool:
        """Whether it is a usual loss, apart from a factor, a penalty and an epsilon."""
        return abs(self.correlation) > 1 - 1e-5

    @property
    def is_likelihood(self) -> bool:
        """Whether it rises as the outputs approach the targets, so that a step should increase it."""
        return self.correlation < -0.95


class _UsualLoss(NamedTuple):
    name: str
    applies: Callable[[Array], Any]  # to these outputs, with a row for each example
    compute_terms: Callable[[Array, Array], Any]


def _are_probabilities(a: Array) -> bool:
    return bool(((a > 0) & (a < 1)).all())


def _compute_log_softmax(z: Array) -> Array:
    return z - np.logaddexp.reduce(z, axis=1, keepdims=True)


_USUAL_LOSSES = [
    _UsualLoss("squared error", lambda a: True, lambda a, y: (a - y) ** 2 / 2),
    _UsualLoss("cross-entropy", lambda a: np.allclose(a.sum(axis=1), 1), lambda a, y: -y * np.log(a)),
    _UsualLoss("binary cross-entropy", _are_probabilities, lambda a, y: -np.log(np.where(y, a, 1 - a))),
    _UsualLoss(
        "cross-entropy of the softmax of the outputs",
        lambda z: z.shape[1] > 1 and not _are_probabilities(z),
        lambda z, y: -y * _compute_log_softmax(z),
    ),
    _UsualLoss(
        "binary cross-entropy of the sigmoid of the outputs",
        lambda z: not _are_probabilities(z),
        lambda z, y: np.logaddexp(0, z) - y * z,
    ),
    _UsualLoss("absolute error", lambda a: not _are_probabilities(a), lambda a, y: abs(a - y)),
]


def list_losses(harness: Harness) -> list[CandidateLoss]:
    """The losses that can be computed for `harness`: those in the file, then the usual ones."""
    outputs = _arrange_in_rows(harness, harness.compute_outputs()[0])
    usual = [
        CandidateLoss(x.name, partial(_compute_usual_loss, x)) for x in _USUAL_LOSSES if x.applies(outputs)
    ]
    smooth = [x for x in usual if x.name != "absolute error"]  # that is often only a metric
    return [*(_correlate_loss(harness, x, smooth) for x in _bind_file_losses(harness)), *usual]


def _correlate_loss(harness: Harness, loss: CandidateLoss, usual: list[CandidateLoss]) -> CandidateLoss:
    """`loss` with its correlation over random inputs, which leave a penalty constant."""
    model = UserModel(harness.instance.params, float, float, is_step=False)
    point = model.draw_weights(seed=1, scale=4)
    rows: list[list[float]] = []
    with model.isolate_calls(), contextlib.suppress(Exception):
        for inputs in harness.draw_inputs(8):
            rows.append([])
            for candidate in loss, *usual:
                model.prepare_call(point)
                rows[-1].append(candidate.compute(harness.replace_values(inputs=inputs)))
        if not np.ptp(rows, axis=0).any():  # the object holds its own data, so nothing was guessed
            return loss
        correlations = np.nan_to_num(np.corrcoef(np.transpose(rows))[0, 1:])
        index = np.abs(correlations).argmax()
        return loss._replace(closest_name=usual[index].name, correlation=correlations[index])
    return loss._replace(correlation=0.0)


def _arrange_in_rows(harness: Harness, array: Array) -> Array:
    axis = harness.layout.example_axis
    return (
        array.reshape(1, -1) if axis is None else np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
    )


def _compute_usual_loss(loss: _UsualLoss, harness: Harness) -> float:
    outputs, targets = (_arrange_in_rows(harness, x) for x in (harness.compute_outputs()[0], harness.targets))
    return float(loss.compute_terms(outputs, targets).sum() / len(outputs))


def _bind_file_losses(harness: Harness) -> Iterator[CandidateLoss]:
    """A function beside a class may be meant for something else, so it is not the network's own."""
    own_costs = harness.list_own_costs()
    for name, function in (select_functions(harness.request.functions, "cost") | own_costs).items():
        is_own = name in own_costs
        values: list[float] = []
        # The order of unfamiliar names is unknown, and the cost may take one-hot targets where the backward
        # pass takes labels.
        for order in ["outputs", "targets"], ["targets", "outputs"]:
            for is_encoded in True, False:
                with contextlib.suppress(Exception):
                    call = harness.compute_outputs()[1].bind_call(function, order)
                    compute = partial(_compute_file_loss, call, is_encoded)
                    has_targets = call.uses_role("targets") or (is_own and harness.holds_targets)
                    if has_targets and np.isfinite(value := compute(harness)) and value not in values:
                        values.append(value)
                        lacks_penalty = harness.shares_lam and not call.uses_role("lam")
                        yield CandidateLoss(f"your {name}", compute, is_own and not lacks_penalty)


def _compute_file_loss(call: BoundCall, is_encoded: bool, harness: Harness) -> float:
    scope = harness.compute_outputs()[1]
    scope.by_role["targets"] = copy.copy(harness.values["targets"] if is_encoded else harness.targets)
    result = call(scope.by_role, scope.by_name)
    terms = np.squeeze(result[0] if isinstance(result, tuple) else result)
    # A product such as Y @ log(A).T is a cost only for one output.
    return float(np.sum(terms)) if terms.ndim < 2 or terms.size == harness.targets.size else np.nan


def is_gradient_of_no_loss(harness: Harness) -> bool:
    """Whether the result is not Jᵀv for the Jacobian J of the outputs and any v, as every loss's gradient is.

    Each array may have a penalty and a factor of its own.
    """
    model = UserModel(
        harness.instance.params, partial(_sum_outputs, harness), harness.run_backward, harness.is_step
    )
    generator, eps, rows = np.random.default_rng(0), 1e-6, []
    with model.isolate_calls(), contextlib.suppress(Exception):  # then nothing can be concluded
        model.find_parameters()
        point = draw_point(model, scale=1, seed=0)
        gradient = model.compute_gradient(point)
        # The largest array comes first, and the others' factors are relative to its own.
        names = sorted(point.keys() - model.frozen_names, key=lambda name: (-point[name].size, name))
        terms = [(name, gradient[name].reshape(point[name].shape)) for name in names]
        terms += [(name, x) for name in names for _, x in islice(list_penalty_gradients(point[name]), 2)]
        for _ in range(harness.targets.size + len(terms) + 20):
            direction = {name: generator.normal(size=point[name].shape) for name in names}
            sides = []
            for step in eps, -eps:
                model.prepare_call(point | {name: point[name] + step * direction[name] for name in names})
                sides.append(harness.compute_outputs()[0].ravel())
            rows.append(
                [*(np.vdot(x, direction[name]) for name, x in terms), *(sides[0] - sides[1]) / (2 * eps)]
            )
        claims, columns = np.array(rows)[:, 0], np.array(rows)[:, 1:]
        residual = columns @ np.linalg.lstsq(columns, claims)[0] - claims
        return bool(np.linalg.norm(residual) > 1e-3 * np.linalg.norm(claims))
    return False


def _sum_outputs(harness: Harness) -> float:
    outputs = harness.compute_outputs()[0].ravel()
    return float(outputs @ np.arange(1, outputs.size + 1))  # a plain sum of probabilities is constant
