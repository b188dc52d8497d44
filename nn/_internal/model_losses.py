"""The built-in losses for any Module's outputs, and the choice and the targets of a loss."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import autodiff
from autodiff import Value, log, softplus, where
from autodiff.formatting import format_count
from nn._internal import validation
from nn._internal.outputs import convert_outputs_to_array, skip_identity, validate_loss_result
from nn._internal.validation import Array
from nn.activations import Activation, get_activation_name
from nn.losses import LOSS_DISPLAY_NAMES, Loss, compute_example_loss, cross_entropy_in_z

# Beyond these, too few digits of a or of 1 − a are left to take a logarithm.
MIN_PROBABILITY, _MAX_PROBABILITY = 1e-300, 1 - 1e-7


def resolve_loss(loss: object, output: Activation, allows_logits: bool = False) -> Loss:
    """The loss that `loss=` means for a model with this output activation."""
    has_probabilities = output in ("sigmoid", "softmax")
    if loss is None:
        return "cross_entropy" if has_probabilities else "squared_error"
    if callable(loss):
        return loss
    if not isinstance(loss, str) or loss not in LOSS_DISPLAY_NAMES:
        names = ", ".join(map(repr, list(LOSS_DISPLAY_NAMES)[: None if allows_logits else 2]))
        raise ValueError(f"unknown loss {loss!r}: use {names} or a function of (outputs, targets)")
    if loss == "cross_entropy" and not has_probabilities:
        remedy = (
            "end the model in autodiff.sigmoid or autodiff.softmax, use 'softmax_cross_entropy' for logits"
            if allows_logits
            else "change the output, use 'squared_error'"
        )
        raise ValueError(
            f"cross_entropy needs a sigmoid or softmax output, but this network's is "
            f"{get_activation_name(output)}: {remedy}, or pass a loss function of your own"
        )
    if loss == "softmax_cross_entropy" and (has_probabilities or not allows_logits):
        remedy = "" if has_probabilities else "give the MLP output='softmax' and "
        raise ValueError(
            f"softmax_cross_entropy is for a Module that returns logits: {remedy}use 'cross_entropy'"
        )
    return loss


def validate_loss_targets(Y: Array, loss: Loss, output: Activation, shape: tuple[int, ...]) -> None:
    """Raise a ValueError unless Y suits a built-in loss for outputs of this shape."""
    output_count, class_count = math.prod(shape), shape[-1]
    is_categorical = _is_categorical_loss(loss, output)
    if is_categorical and Y.shape[1] * class_count == output_count != Y.shape[1]:
        validation.validate_class_indices(Y, class_count, allows_padding=len(shape) > 1)
    elif Y.shape[1] != output_count:
        raise ValueError(
            f"Y has {format_count(Y.shape[1], 'number')} for each example, but the model's outputs have "
            f"shape {shape}: for class indices pass loss='softmax_cross_entropy' if the outputs are logits, "
            "or 'cross_entropy' if they are probabilities; otherwise give a target for each output, as "
            "nn.one_hot(labels) does"
        )
    elif loss != "squared_error":
        validation.validate_probabilities(Y, class_count if is_categorical else None)


def validate_no_truncation(loss: Callable[..., Any], output_count: int, y: list[Any]) -> None:
    """A user's loss may take more or fewer targets than outputs, but not pair them and drop the excess.

    A loss pairs them if its graph grows as the shorter list is padded, but only until the lengths match.
    """
    a, difference = [Value(0.5) for _ in range(output_count)], abs(output_count - len(y))

    def count_nodes(padding_length: int) -> int | None:
        arguments = (a, y + [1] * padding_length) if len(y) < len(a) else (a + a[:1] * padding_length, y)
        with suppress(Exception):  # as from unpacking: such a loss drops nothing
            return len(autodiff.topological_order(loss(*arguments)))
        return None

    has_grown = difference and (count := count_nodes(difference)) not in (None, count_nodes(0))
    if has_grown and count_nodes(difference + 1) in (None, count):
        raise ValueError(
            f"the loss pairs outputs with targets, but the network has {output_count} outputs and Y has "
            f"{len(y)} for each example; {validation.ONE_HOT_HINT}"
        )


def _is_categorical_loss(loss: Loss, output: Activation) -> bool:
    """Whether the loss treats each row of outputs as one choice among classes."""
    return loss == "softmax_cross_entropy" or (loss == "cross_entropy" and output == "softmax")


def compute_model_loss(loss: Loss, output: Activation, outputs: Any, y: Any) -> Any:
    """The loss of one example, from whatever a model returned. The losses of rows of outputs are summed."""
    if callable(loss):
        return validate_loss_result(loss(outputs, y))
    array = convert_outputs_to_array(outputs)
    nodes, rows = list(array.flat), array.reshape(-1, array.shape[-1]).tolist()
    is_categorical = _is_categorical_loss(loss, output)
    if is_categorical and len(y) == len(rows) != len(nodes):
        return autodiff.sum(_compute_index_loss(loss, row, index) for row, index in zip(rows, y))
    if len(y) != len(nodes):
        raise ValueError(f"the model returned {len(nodes)} outputs for an example with {len(y)} targets")
    if loss == "squared_error":
        return compute_example_loss(loss, output, [], nodes, y)
    if loss == "softmax_cross_entropy":
        targets = (y[start : start + len(rows[0])] for start in range(0, len(y), len(rows[0])))
        return autodiff.sum(cross_entropy_in_z("softmax", *pair) for pair in zip(rows, targets))
    if is_categorical:
        return autodiff.sum(map(_compute_log_loss, nodes, y, strict=True))
    return autodiff.sum(map(_compute_binary_loss, nodes, y, strict=True))


def _compute_index_loss(loss: Loss, row: list[Any], index: Any) -> Any:
    """The cross-entropy of a row of logits or probabilities for a class index. The index −1 gives 0."""
    weight, selected = where(index >= 0, 1.0, 0.0), autodiff.take(row, autodiff.maximum(index, 0.0))
    if loss == "cross_entropy":
        return _compute_log_loss(selected, weight)
    return where(index >= 0, autodiff.logsumexp(row) - selected, 0.0)


def _compute_log_loss(probability: Any, weight: Any) -> Any:
    """−weight·log(probability), which is 0 for a weight of 0 even if the probability has underflowed."""
    # A softmax output is exp(log-probability). The kernel leaves a row with log(0) to the eager engine.
    source = skip_identity(probability)
    is_exponential = isinstance(source, Value) and source.operation is autodiff.exp
    if is_exponential and source.data < MIN_PROBABILITY and weight > 0:
        return -weight * source.operands[0]
    return -weight * log(where(weight > 0, probability, 1.0))


def _compute_binary_loss(a: Any, y: Any) -> Any:
    source = skip_identity(a)
    if getattr(source, "operation", None) is not autodiff.sigmoid:
        return _compute_log_loss(a, y) + _compute_log_loss(1 - a, 1 - y)
    (z,) = source.operands
    if not (a.label or source.label):
        return cross_entropy_in_z("sigmoid", [z], [y])
    # A recorded output has a label. Its gradient needs the loss to pass through it, unless it is saturated.
    data = a.data if isinstance(a, Value) else a
    terms = []
    for probability, score, weight, is_saturated in (
        (a, -z, y, data < MIN_PROBABILITY),
        (1 - a, z, 1 - y, data > _MAX_PROBABILITY),
    ):
        terms.append(_compute_log_loss(probability, where(is_saturated, 0.0, weight)))
        if is_saturated is not False:
            terms.append(where(is_saturated, weight, 0.0) * softplus(score))
    return autodiff.sum(terms)


def find_saturated_outputs(output: Activation, a: Array, y: Array) -> Any:
    """The mask of the outputs whose cross-entropy was computed from z, which leaves ∂loss/∂a unknown."""
    if output == "softmax":
        return a < MIN_PROBABILITY
    return ((a < MIN_PROBABILITY) & (y > 0)) | ((a > _MAX_PROBABILITY) & (y < 1))
