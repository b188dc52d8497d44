"""The assignments of Stanford's CS231n: `loss` methods, loss functions, and pairs of layer functions."""

import contextlib
import copy
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from autodiff.reports import Report
from nn.checking.code.conventions.arguments import BoundCall, list_parameters, list_roles
from nn.checking.code.conventions.request import (
    CheckRequest,
    PendingCheck,
    UnsupportedCodeError,
    require_verdict,
)
from nn.checking.code.conventions.signs import NEGATIVE_GRADIENT, may_add_gradient
from nn.checking.code.layer import check_layer
from nn.checking.code.model_report import ModelReport
from nn.checking.code.oracle.parameters import walk_arrays
from nn.checking.code.oracle.user_model import UserModel
from nn.checking.code.verdict import Verdict

_EXAMPLE_COUNT, _INPUT_SIZE, _HIDDEN_SIZE, _CLASS_COUNT, _STEP_COUNT = 7, 4, 6, 3, 2
_NETWORK_VALUES = {
    "input_size": _INPUT_SIZE,
    "hidden_size": _HIDDEN_SIZE,
    "hidden_sizes": [_HIDDEN_SIZE, 5],
    "output_size": _CLASS_COUNT,
    "lam": 0.7,
}
_LABELS = np.arange(_EXAMPLE_COUNT) % _CLASS_COUNT

_BATCH, _IMAGES, _SEQUENCES = (_EXAMPLE_COUNT, _INPUT_SIZE), (2, 4, 6, 8), (5, _STEP_COUNT, _INPUT_SIZE)
_TRAINING = {"mode": "train"}


def _list_recurrent_shapes(gate_count: int) -> list[tuple[int, ...]]:
    width = gate_count * _HIDDEN_SIZE
    return [(_INPUT_SIZE, width), (_HIDDEN_SIZE, width), (width,)]


# By the prefix of the layer's name, longest first. A tuple stands for a random array of that shape.
_CONVOLUTION = [_IMAGES, (3, 4, 3, 3), (3,), {"stride": 1, "pad": 1}]
_POOLING = {"pool_height": 2, "pool_width": 2, "stride": 2}
_STATE = (_EXAMPLE_COUNT, _HIDDEN_SIZE)
_LAYER_INPUTS: dict[str, list[Any]] = {
    "spatial_batchnorm": [_IMAGES, (4,), (4,), _TRAINING],
    "spatial_groupnorm": [_IMAGES, (1, 4, 1, 1), (1, 4, 1, 1), 2, {}],
    "temporal_affine": [_SEQUENCES, (_INPUT_SIZE, _CLASS_COUNT), (_CLASS_COUNT,)],
    "word_embedding": [_LABELS[:6].reshape(3, 2), (_CLASS_COUNT, _INPUT_SIZE)],
    "conv_relu_pool": [*_CONVOLUTION, _POOLING],
    "batchnorm": [_BATCH, (_INPUT_SIZE,), (_INPUT_SIZE,), _TRAINING],
    "layernorm": [_BATCH, (_INPUT_SIZE,), (_INPUT_SIZE,), _TRAINING],
    "lstm_step": [_BATCH, _STATE, _STATE, *_list_recurrent_shapes(4)],
    "rnn_step": [_BATCH, _STATE, *_list_recurrent_shapes(1)],
    "max_pool": [_IMAGES, _POOLING],
    "dropout": [_BATCH, _TRAINING | {"p": 0.7, "seed": 0}],
    "lstm": [_SEQUENCES, (5, _HIDDEN_SIZE), *_list_recurrent_shapes(4)],
    "conv": _CONVOLUTION,
    "rnn": [_SEQUENCES, (5, _HIDDEN_SIZE), *_list_recurrent_shapes(1)],
}
# A stride of 1 hides a misplaced stride, windows that do not overlap hide `=` for `+=`, and a matrix x hides
# a missing reshape.
_AFFINE = [(_EXAMPLE_COUNT, 2, 5), (10, _CLASS_COUNT), (_CLASS_COUNT,)]
_SECOND_INPUTS: dict[str, list[Any]] = {
    "affine_backward": _AFFINE,
    "affine_relu_backward": _AFFINE,
    "conv_backward": [_IMAGES, (3, 4, 4, 4), (3,), {"stride": 2, "pad": 1}],
    "max_pool_backward": [_IMAGES, {"pool_height": 4, "pool_width": 4, "stride": 2}],
}
# Any other layer, by its number of parameters: an activation, or an affine layer.
_DEFAULT_INPUTS: dict[int, list[Any]] = {
    1: [_BATCH],
    3: [_BATCH, (_INPUT_SIZE, _CLASS_COUNT), (_CLASS_COUNT,)],
}
_LOSS_FUNCTION = re.compile(r"(?:svm|softmax)_loss(?:_naive|_vectorized)?")


def find_network_checks(request: CheckRequest) -> Iterator[PendingCheck]:
    """Classes whose `loss(X, y)` gives the scores if y is left out, and else the loss and the gradients."""
    for name, cls in request.classes.items():
        loss: Any = getattr(cls, "loss", None)
        parameters = list_parameters(loss)[1:]
        is_match = [x.name.lower() for x in parameters[:2]] == ["x", "y"] and (
            parameters[1].default is None or "lam" in list_roles(loss) or not hasattr(cls, "backward")
        )
        if is_match and request.method_name in ("", "loss"):
            yield PendingCheck(f"{name}.loss", partial(_check_network, request, cls))


def _check_network(request: CheckRequest, cls: type) -> Report:
    inputs = np.random.default_rng(0).normal(size=_BATCH)
    values = copy.deepcopy(_NETWORK_VALUES) | {"inputs": inputs, "targets": _LABELS}
    network = BoundCall(cls, ["dtype"], values, _NETWORK_VALUES)(values, {"dtype": np.float64})
    loss = BoundCall(network.loss, (), values, values)
    if not isinstance(getattr(network, "params", None), dict) or not network.params:
        raise UnsupportedCodeError("it has no dict of arrays in self.params")
    return _check_loss_function(request, network.params, lambda: loss(values))


def _check_loss_function(request: CheckRequest, params: dict[str, Any], call: Callable[[], Any]) -> Report:
    def compute_gradient() -> Any:
        gradient = call()[1]
        return gradient if isinstance(gradient, dict) else dict.fromkeys(params, gradient)

    verdict = Verdict(UserModel(params, lambda: call()[0], compute_gradient, is_step=False))
    report = verdict.make_report(request.options.answers, request.options.timeout)
    if report.ok and not call()[0]:
        raise UnsupportedCodeError("it is not implemented: its loss is 0")
    is_negated = report.cause_kinds == dict.fromkeys(report.verdicts, "sign")
    if is_negated and may_add_gradient(request):
        raise UnsupportedCodeError(NEGATIVE_GRADIENT)
    return require_verdict(report)


def find_layer_checks(request: CheckRequest) -> Iterator[PendingCheck]:
    """Pairs such as `affine_forward` and `affine_backward(dout, cache)`, and the SVM and softmax losses."""
    functions = request.functions
    for name, backward in functions.items():
        forward_names = [name.replace("backward", "forward"), name.partition("backward")[0] + "forward"]
        forward_name = next((x for x in forward_names if x in functions and x != name), None)
        if forward_name and "cache" in list_roles(backward)[1:]:
            if request.is_selected(name, forward_name) and "targets" not in list_roles(backward):
                yield PendingCheck(
                    name, partial(_check_pair, request, name, functions[forward_name], backward)
                )
        elif _LOSS_FUNCTION.fullmatch(name) and request.is_selected(name):
            yield PendingCheck(name, partial(_check_classifier_loss, request, backward))


def _check_pair(
    request: CheckRequest, name: str, forward: Callable[..., Any], backward: Callable[..., Any]
) -> Report:
    required_count = sum(parameter.default is parameter.empty for parameter in list_parameters(forward))
    matches = (
        x for prefix, x in _LAYER_INPUTS.items() if name.startswith(prefix) and len(x) >= required_count
    )
    if (specification := next(matches, _DEFAULT_INPUTS.get(required_count))) is None:
        raise UnsupportedCodeError("the shapes of its inputs are not known; give them to nn.check_layer")
    inputs = _make_layer_inputs(specification)
    *outputs, cache = forward(*copy.deepcopy(inputs))
    is_implemented = all(output is not None for output in outputs)
    with contextlib.suppress(Exception):  # check_layer reports it, and searches for a fix
        is_implemented = is_implemented and any(walk_arrays(backward(*outputs, cache)))
    if not is_implemented:
        raise UnsupportedCodeError("it is not implemented: it returns None")
    answers, timeout = request.options.answers, request.options.timeout
    report = require_verdict(check_layer(forward, backward, *inputs, answers=answers, timeout=timeout))
    if _is_averaged(report):
        raise UnsupportedCodeError(
            "the gradients of its weights differ from the true ones only by a factor, as when "
            "deeplearning.ai's layers divide by m"
        )
    variant = next((x for prefix, x in _SECOND_INPUTS.items() if name.startswith(prefix)), None)
    if not report.ok or variant is None:
        return report
    settings, first_settings = (
        x[-1] if isinstance(x[-1], dict) else f"x of shape {x[0]}" for x in (variant, specification)
    )
    with contextlib.suppress(Exception):  # the forward pass may refuse these settings
        inputs = _make_layer_inputs(variant)
        forward(*copy.deepcopy(inputs))
        second = check_layer(forward, backward, *inputs, answers=answers, timeout=timeout)
        if second.wrong:
            second.details.append(f"That is with {settings}. It is right with {first_settings}.")
            return second
        if second.error is not None:  # a backward pass that refuses them gives no wrong number
            return Report(True, f"{report.verdict} With {settings} it raises {type(second.error).__name__}.")
    return report


def _is_averaged(report: ModelReport) -> bool:
    """Whether the gradient of the input is right, and all the others are off by one common factor."""
    names = list(report.verdicts)[1:]
    errors = [report.relative_errors[name] for name in names]
    return (
        bool(names)
        and report.cause_kinds == dict.fromkeys(names, "factor")
        and max(errors) - min(errors) < 1e-4
    )


def _make_layer_inputs(specification: list[Any]) -> list[Any]:
    generator = np.random.default_rng(0)
    return [generator.normal(size=x) if isinstance(x, tuple) else copy.copy(x) for x in specification]


def _check_classifier_loss(request: CheckRequest, function: Callable[..., Any]) -> Report:
    """Either `function(scores, y)` or a linear classifier's `function(W, X, y, reg)`."""
    generator = np.random.default_rng(0)
    names = [parameter.name for parameter in list_parameters(function)]
    arguments: list[Any]
    if len(names) == 2:
        shape, arguments = (_EXAMPLE_COUNT, _CLASS_COUNT), [_LABELS]
    else:
        shape, arguments = (_INPUT_SIZE, _CLASS_COUNT), [generator.normal(size=_BATCH), _LABELS, 0.7]
    params = {names[0]: generator.normal(size=shape)}
    return _check_loss_function(request, params, lambda: function(params[names[0]], *arguments))
