"""What a user's model, activation or loss may return, and which activation produced a model's outputs."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

import autodiff
from autodiff import OPS, Operand, Value
from autodiff.trees import flatten_tree


def _validate_scalar(result: Any, function_name: str) -> Any:
    result = result.item() if getattr(result, "shape", None) == () else result  # np.where gives a 0-d array
    if not isinstance(result, (Operand, Real)):
        raise TypeError(f"{function_name} must return one Value, but returned {type(result).__name__}")
    return result


def validate_loss_result(result: Any) -> Any:
    """The result of a user's loss, as a node or a number."""
    return _validate_scalar(result, "a loss")


def convert_activation_result(result: Any, z: Value) -> Any:
    """The result of a user's activation, as an interior node other than z."""
    a = result if isinstance(result, Operand) else _validate_scalar(result, "an activation")
    if not isinstance(a, Operand):  # as from `z if z > 0 else 0`
        return autodiff.where(False, z, a)
    return +a if a is z or (isinstance(a, Value) and not a.parents) else a


def normalize_outputs(outputs: Any) -> Any:
    """A model's result as a container: a single number becomes a list of one."""
    if isinstance(outputs, np.ndarray) and not outputs.ndim:
        outputs = outputs.item()
    if isinstance(outputs, (Operand, Real)):
        return [outputs]
    if outputs is None:
        raise TypeError("the model returned None: its __call__ must return a Value or a list of Values")
    return list(outputs) if isinstance(outputs, Iterator) else outputs


def convert_outputs_to_array(outputs: Any) -> Any:
    """A model's outputs as an array of nodes with at least one axis."""
    array = np.array(normalize_outputs(outputs), dtype=object)
    invalid_types = [t.__name__ for t in set(map(type, array.flat)) if not issubclass(t, (Operand, Real))]
    if invalid_types or not array.size:
        actual = f"it holds a {min(invalid_types)}" if invalid_types else "it is empty"
        raise TypeError(
            "a model's result must be a Value, a list of Values, or rows of Values of equal length, but "
            f"{actual}; only a loss function of your own can read other results"
        )
    return array


def skip_identity(node: Any) -> Any:
    """The node whose number `node` repeats, as the result of `take` does, or else `node`."""
    while isinstance(node, Value) and node.operation is OPS["identity"]:
        (node,) = node.operands
    return node


def infer_output_activation(outputs: Any) -> str:
    """The built-in activation that produced all of a model's outputs, read from the graph, or "linear"."""
    outputs = normalize_outputs(outputs)
    operations = {getattr(skip_identity(node), "operation", None) for node in flatten_tree(outputs)}
    for op in autodiff.sigmoid, autodiff.tanh, autodiff.relu:
        if operations == {op}:
            return op.name
    if operations != {autodiff.exp}:
        return "linear"
    array = np.atleast_1d(np.array(outputs, dtype=object))
    return "softmax" if all(map(find_softmax_scores, array.reshape(-1, array.shape[-1]))) else "linear"


def infer_probability_activation(outputs: Any) -> str:
    """The activation that a user's own formula, such as e / sum(e) or 1 / (1 + e), equals, or "linear"."""
    nodes = convert_outputs_to_array(outputs)
    data = np.reshape([getattr(node, "data", node) for node in nodes.flat], nodes.shape)
    # Logits may lie between 0 and 1 by chance, but they end in a sum or are parameters.
    operations = {getattr(skip_identity(node), "operation", None) for node in nodes.flat}
    if data.min() < 0 or data.max() > 1 or not operations <= {OPS["/"], OPS["*"], autodiff.exp}:
        return "linear"
    if data.shape[-1] > 1 and abs(data.sum(axis=-1) - 1).max() < 1e-9:
        return "softmax"
    return "sigmoid" if operations == {OPS["/"]} else "linear"


def find_softmax_scores(row: Any) -> tuple[Any, ...] | None:
    """The scores, if `row` is the whole result of one softmax: exp(score − logsumexp(scores)) for each."""
    normalizers = set()
    for node in map(skip_identity, row):
        if getattr(node, "operation", None) is not autodiff.exp or node.operands[0].op != "-":
            return None
        normalizers.add(node.operands[0].operands[1])
    normalizer, *others = normalizers
    is_softmax = not others and getattr(normalizer, "operation", None) is OPS["logsumexp"]
    return tuple(normalizer.operands) if is_softmax and len(normalizer.operands) == len(row) else None
