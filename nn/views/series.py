"""The data and scales of every chart, shared by the Matplotlib plots and the explorer's SVG."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autodiff.drawing.style import NEGATIVE, POSITIVE
from autodiff.formatting import format_number
from nn._internal import frames, metrics, validation
from nn._internal.outputs import infer_output_activation
from nn._internal.validation import Array
from nn.backpropagation import Pass
from nn.history import History
from nn.module import Module
from nn.network import MLP
from nn.notation import Notation

LOG_SCALE_RATIO = 100

_CLASS_COLORS = [NEGATIVE, POSITIVE, "#009e73", "#cc79a7", "#56b4e9", "#b8a800", "#7a4b2a", "#5d6877"]


def get_class_color(class_index: int) -> str:
    """The color of a class, numbered from 0."""
    return _CLASS_COLORS[class_index % len(_CLASS_COLORS)]


def compute_mean_magnitude(rows: Array) -> Array:
    """The mean of |x| over the examples, for each unit."""
    return np.asarray(abs(np.atleast_2d(rows)).mean(axis=0))


def get_cost_series(history: History, cost_symbol: object = "J") -> dict[str, Sequence[float]]:
    """J by epoch, and with validation data the training and validation losses, both without λ."""
    series: dict[str, Sequence[float]] = {f"cost {cost_symbol}": history.J}
    if history.val_loss is not None:
        if history.loss != history.J:
            series["training loss, without λ"] = history.loss
        series["validation loss"] = history.val_loss
    return series


def is_log_scale(values: Any) -> bool:
    """Whether the finite `values` are all positive and span more than LOG_SCALE_RATIO."""
    array = np.asarray(values, dtype=float)
    finite = array[np.isfinite(array)]
    return bool(finite.size and 0 < finite.min() < finite.max() / LOG_SCALE_RATIO)


def get_recorded_table(p: Pass, name: str) -> Array:
    """A recorded name's values and gradients, shaped (2, examples, calls, width), with NaN for padding.

    In an example that has a target of −1, padding is each call whose δ is 0 throughout, whichever position it
    belongs to. A call that is padding in every example keeps its zeros, so that it has a mean.
    """
    table = np.array([p.values[name], p.grads[name]])
    is_padding = (np.nan_to_num(table[1]) == 0).all(axis=-1) & np.equal(p.Y, -1).any(axis=1, keepdims=True)
    table[:, is_padding & ~is_padding.all(axis=0)] = np.nan
    return table


def get_recorded_series(p: Pass, name: str | None = None) -> dict[str, dict[int, Array]]:
    """{name: {call: each node's mean |δ| over the examples}}, for `name` or for every recorded name."""
    series: dict[str, dict[int, Array]] = {}
    for key in p.grads if name is None else [name]:
        for call, (values, grads) in enumerate(np.moveaxis(get_recorded_table(p, key), 2, 0)):
            if (is_recorded := ~np.isnan(values).all(axis=0)).any():
                series.setdefault(key, {})[call] = np.nanmean(abs(grads[:, is_recorded]), axis=0)
    return series


class DecisionMap:
    """The examples of a model with two inputs, and a grid around them on which to show its predictions.

    X, Y            the validated examples
    task            "binary", "multiclass", "multilabel" or "regression", as for `accuracy`
    axis_names      the names of the two inputs
    grid            the x and y meshes, each `resolution` × `resolution`
    class_names     empty for a regression of one output; for "multilabel", the combinations of labels
    class_indices   the class of each example; for one output, whether its target is in the upper half
    output_range    the (low, high) of the color scale of one output; None if there are several
    threshold       where an output is cut
    """

    def __init__(self, net: Module, X: Any, Y: Any, resolution: int, notation: str = "theta") -> None:
        names = Notation(notation, 2)
        default_axis_names = [names.get_name("x", 1, j) for j in (1, 2)]
        self.axis_names = list(map(str, net.feature_names or getattr(X, "columns", default_axis_names)))
        target_names = net.class_names or tuple(map(str, getattr(Y, "columns", ())))
        frames.validate_row_order(X, Y)
        self.X, _ = validation.validate_inputs(X, 2, net.feature_names)
        outputs = net.predict(self.X).reshape(len(self.X), -1)
        output_count = outputs.shape[1]
        self.Y = validation.validate_targets(Y, output_count, len(self.X), net.class_names)

        spans = np.ptp(self.X, axis=0)
        margins = np.where(spans > 0, 0.12 * spans, 1.0)
        start, stop = self.X.min(axis=0) - margins, self.X.max(axis=0) + margins
        self.grid = tuple(np.meshgrid(*np.linspace(start, stop, resolution).T))

        example = self.X[0].tolist()
        activation = net.activations[-1] if isinstance(net, MLP) else infer_output_activation(net(example))
        try:
            is_positive, threshold = metrics.infer_decision_rule(outputs, self.Y, activation)
            self.task = "multiclass" if threshold is None else "binary" if output_count == 1 else "multilabel"
        except ValueError:
            self.task, threshold = "regression", float(self.Y.min() + self.Y.max()) / 2
            is_positive = threshold < self.Y
        self.threshold = 0.5 if threshold is None else threshold
        self.output_range: tuple[float, float] | None = None
        if output_count == 1:
            self.class_indices = is_positive[:, 0].astype(int)
            self._describe_single_output(target_names, names.get_symbol("y"))
        else:
            self._classify_outputs(
                is_positive, target_names or [f"output {k + 1}" for k in range(output_count)]
            )

    def _describe_single_output(self, target_names: Sequence[str], target_symbol: object) -> None:
        low, high = float(self.Y.min()), float(self.Y.max())
        self.class_names: list[str] = []
        if self.task == "regression":
            self.output_range = (low, high)
            return
        self.output_range = (2 * self.threshold - 1, 1)
        labels = (low if low < 0.5 else self.output_range[0], high if high > 0.5 else 1)
        default_names = [f"{target_symbol} = {format_number(label)}" for label in labels]
        self.class_names = list(target_names if len(target_names) == 2 else default_names)

    def _classify_outputs(self, is_positive: NDArray[np.bool_], output_names: Sequence[str]) -> None:
        if self.task != "multilabel":
            self.class_names, self.class_indices = list(output_names), self.Y.argmax(axis=1)
            return
        self._label_sets, self.class_indices = np.unique(is_positive, axis=0, return_inverse=True)
        self.class_names = [" + ".join(compress(output_names, row)) or "none" for row in self._label_sets]

    def predict(self, net: Module) -> Array:
        """A score for each class, or the single output, at each point of the grid: (rows, columns, scores).

        `net` may be a snapshot from training. For "multilabel", an extra last score stands for every
        combination of labels that no example has.
        """
        outputs = net.predict(np.column_stack([mesh.ravel() for mesh in self.grid]))
        outputs = outputs.reshape(*self.grid[0].shape, -1)
        if self.task != "multilabel":
            return outputs
        margins = [
            (np.where(row, 1, -1) * (outputs - self.threshold)).min(axis=-1) for row in self._label_sets
        ]
        return np.stack([*margins, np.zeros_like(margins[0])], axis=-1)


def compute_class_margins(scores: Array) -> Iterator[tuple[int, Array]]:
    """Each class that has the largest score somewhere on a grid, and its margin over the others."""
    for k in np.unique(scores.argmax(axis=-1)):
        yield k, scores[..., k] - np.delete(scores, k, axis=-1).max(axis=-1)
