"""Matplotlib plots. What they share with the explorer's charts is in `nn.views.series`."""

import math
import re
from typing import Any

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import Colormap, LinearSegmentedColormap

from autodiff.drawing.style import INK, MUTED, NEGATIVE, PAPER, POSITIVE, fade_color
from autodiff.formatting import format_count
from autodiff.validation import describe_type
from nn._internal.validation import Array
from nn.backpropagation import Pass
from nn.history import History
from nn.module import Module
from nn.network import MLP
from nn.notation import NOTATIONS, Notation, resolve_notation
from nn.views import pixels
from nn.views.series import (
    DecisionMap,
    compute_class_margins,
    compute_mean_magnitude,
    get_class_color,
    get_cost_series,
    get_recorded_series,
    is_log_scale,
)

GRID_RESOLUTION = 160
MAX_TILES = 100
MAX_NAMED_TICKS = 20  # a longer axis of a weight matrix has numbers instead of column or class names
_CLASS_MARKERS = "os^DvPX"  # with eight colors, seven markers distinguish 56 classes


def plot_cost(
    history: History, *, label: str | None = None, notation: str = "theta", ax: Axes | None = None
) -> Axes:
    """J by epoch, and with validation data the training and validation losses, both without λ.

    The axis is logarithmic once the curves span a factor of 100. `label` names one of several runs on `ax`.
    """
    _validate_subject(history, History, "plot_cost", "what nn.train returns")
    series = get_cost_series(history, NOTATIONS[resolve_notation(notation)].symbols["J"])
    ax = _get_axes(ax)
    for (name, values), line_style in zip(series.items(), ("-", "--", "-.")):
        if label is not None:
            name = f"{label}: {name}" if len(series) > 1 else str(label)
        marker = "." if len(values) < 20 else ""
        ax.plot(values, line_style, marker=marker, label=_escape_label(name))
    all_values = _get_line_points(ax)[:, 1]
    if is_log_scale(all_values) or (all_values <= 0).any():
        ax.set_yscale("log" if is_log_scale(all_values) else "linear")
    ax.set(xlabel="epoch", ylabel=next(iter(series)) if len(series) == 1 else "cost")
    _style_line_chart(ax, has_legend=len(series) > 1 or label is not None)
    return ax


def plot_flow(
    p: Pass,
    *,
    name: str | None = None,
    label: str | None = None,
    notation: str = "theta",
    ax: Axes | None = None,
) -> Axes:
    """Mean |δ| on a log axis, with a dot for each unit: a slope shows a vanishing gradient.

    For an MLP it is by layer, and a hidden unit whose δ is 0 on every example is counted as dead. For any
    other Module it is by call of `nn.record`, and `name` chooses one recorded name. Padding, which a
    target of −1 marks, is left out of the means. `label` names one of several passes on `ax`.
    """
    _validate_subject(p, Pass, "plot_flow", "what nn.backprop returns")
    is_by_layer = p.has_layers and name is None
    names = Notation(notation, len(p.sizes) if is_by_layer else 0)
    delta, series = names.get_symbol("delta"), {} if is_by_layer else get_recorded_series(p, name)
    if is_by_layer:
        magnitudes = {int(names.format_layer(l)): compute_mean_magnitude(rows) for l, rows in p.delta.items()}
        x_name, lines = "layer", {label: magnitudes}
    elif repeated := [key for key, calls in series.items() if len(calls) > 1]:
        x_name, lines = "call", {key if label is None else f"{label}: {key}": series[key] for key in repeated}
    elif series:
        magnitudes = dict(enumerate(units for calls in series.values() for units in calls.values()))
        x_name, lines = "recorded name", {label: magnitudes}
    else:
        raise ValueError(
            f"plot_flow shows |δ| of recorded values, but {type(p.net).__name__} recorded none: "
            'write h = nn.record("h", h) in its __call__'
        )

    ax = _get_axes(ax)
    for line_label, magnitudes in lines.items():
        _draw_magnitudes(ax, magnitudes, line_label, str(delta) if is_by_layer else None)
    points = _get_line_points(ax)
    if np.isnan(points[:, 1]).all():
        ax.set_ylim(1e-6, 1)
    else:
        ax.autoscale(axis="y")
    ax.set(yscale="log", xlabel=f"{x_name} ({delta} travels from right to left)", ylabel=f"mean |{delta}|")
    ax.set_xlim(points[:, 0].min() - 0.5, points[:, 0].max() + 0.5)
    ax.margins(y=0.12)
    _style_line_chart(ax, has_legend=None not in lines)
    if x_name == "recorded name":
        ax.set_xticks(range(len(series)), map(_escape_label, series), rotation=45 if len(series) > 6 else 0)
    return ax


def _draw_magnitudes(ax: Axes, magnitudes: dict[int, Array], label: str | None, delta: str | None) -> None:
    """A line through the mean at each x, and a dot for each unit. Zeros are omitted, for the log axis.

    With the symbol `delta`, each x is a layer, and its dead units are counted.
    """
    means = [units.mean() or np.nan for units in magnitudes.values()]
    (line,) = ax.plot(list(magnitudes), means, "o-", zorder=3, label=_escape_label(label))
    xs = np.repeat(list(magnitudes), [len(units) for units in magnitudes.values()])
    ys, color = np.concatenate(list(magnitudes.values())), line.get_color()
    ax.scatter(xs[ys > 0], ys[ys > 0], s=9, color=color, alpha=0.35, linewidths=0)
    for x, units in magnitudes.items() if delta else ():
        dead_count, is_output = int((units == 0).sum()), x == max(magnitudes)
        if dead_count == len(units) or (dead_count and not is_output):
            text = f"{delta} = 0" if is_output else f"{dead_count}/{len(units)}\ndead"
            # Above the layer's dots, or at the bottom of the axes if it has none.
            xy, transform = ((x, units.max()), "data") if units.any() else ((x, 0), ax.get_xaxis_transform())
            ax.annotate(text, xy, (0, 5), transform, "offset points", ha="center", size=8, c=color)


def plot_boundary(net: Module, X: Any, Y: Any, *, notation: str = "theta", ax: Axes | None = None) -> Axes:
    """The examples of a network with two inputs, over its predictions around them."""
    _validate_subject(net, Module, "plot_boundary", "an nn.MLP or another nn.Module")
    if isinstance(net, MLP) and net.sizes[0] != 2:
        raise ValueError(
            f"plot_boundary needs a network with 2 inputs, one for each axis, but this has {net.sizes[0]}: "
            "train one on two columns of the data"
        )
    decisions = DecisionMap(net, X, Y, GRID_RESOLUTION, notation)
    X, Y, grid, scores = decisions.X, decisions.Y, decisions.grid, decisions.predict(net)
    if decisions.task == "regression" and Y.shape[1] > 1:
        raise ValueError(
            f"plot_boundary shows classes or one regression output, but Y has {Y.shape[1]} columns that do "
            "not encode classes: for class labels, pass nn.one_hot(labels)"
        )

    ax = _get_axes(ax)
    dot_style: dict[str, Any] = {"edgecolors": INK, "linewidths": 0.5, "s": 30 if len(X) < 500 else 9}
    if decisions.output_range is None:
        for k, margin in compute_class_margins(scores):
            color = fade_color(get_class_color(k), 0.22) if k < len(decisions.class_names) else PAPER
            ax.contourf(*grid, margin, levels=[0, margin.max() + 1], colors=[color])
            _draw_zero_contour(ax, grid, margin)
    elif decisions.class_names:
        _draw_heatmap(ax, grid, scores[..., 0], *decisions.output_range)
        _draw_zero_contour(ax, grid, scores[..., 0] - decisions.threshold)
    else:  # a regression has no boundary: its examples are colored on the scale of the predictions
        low, high = min(Y.min(), scores.min()), max(Y.max(), scores.max())
        mesh = _draw_heatmap(ax, grid, scores[..., 0], low, high)
        ax.scatter(X[:, 0], X[:, 1], c=Y[:, 0], cmap=mesh.cmap, norm=mesh.norm, **dot_style)
    for k, name in enumerate(decisions.class_names):
        points, marker = X[decisions.class_indices == k], _CLASS_MARKERS[k % len(_CLASS_MARKERS)]
        ax.scatter(*points.T, color=get_class_color(k), marker=marker, label=_escape_label(name), **dot_style)
    if decisions.class_names:
        ax.set_title(f"accuracy {net.accuracy(X, Y):.1%}")
        ax.legend(fontsize="small", ncols=math.ceil(len(decisions.class_names) / 8), loc="best")
    ax.set_xlabel(decisions.axis_names[0], parse_math=False)
    ax.set_ylabel(decisions.axis_names[-1], parse_math=False)
    return ax


def _draw_heatmap(ax: Axes, grid: Any, output: Array, low: float, high: float) -> Any:
    mesh = ax.pcolormesh(*grid, output, cmap=_make_sign_colormap(0.6), vmin=low, vmax=high, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label="output")
    return mesh


def _draw_zero_contour(ax: Axes, grid: Any, values: Array) -> None:
    if values.min() < 0 < values.max():
        ax.contour(*grid, values, levels=[0], colors=INK, linewidths=1)


def plot_weights(
    net: MLP,
    l: int = 1,
    *,
    shape: tuple[int, int] | None = None,
    order: pixels.Order = "F",
    notation: str = "theta",
    ax: Axes | None = None,
) -> Axes:
    """Each row of Θ⁽ˡ⁾, without its bias, as an image: what that unit of layer l + 1 responds to.

    `shape` is (rows, columns), by default square. `order` says how the images were unrolled: by column
    ("F", as in the course) or by row ("C", as in scikit-learn). Inputs that make no square are shown
    as the plain matrix.
    """
    _validate_subject(net, MLP, "plot_weights", "an nn.MLP")
    weights, names = net.theta[l][:, 1:], Notation.from_network(notation, net)
    pixels.validate_order(order)
    # Four or nine named measurements are not an image, but scikit-learn names the 64 pixels of its digits.
    is_tabular = l == 1 and net.feature_names is not None and weights.shape[1] <= MAX_NAMED_TICKS
    unit_count, input_count = weights.shape
    if shape is None and (side := math.isqrt(input_count)) ** 2 == input_count >= 9 and not is_tabular:
        shape = side, side
    if shape is not None and (np.shape(shape) != (2,) or math.prod(shape) != input_count):
        raise ValueError(f"shape must be (rows, columns) of {input_count} pixels in all, but got {shape!r}")

    ax, units = _get_axes(ax), f"the {format_count(unit_count, 'unit')} of {names.get_layer_title(l + 1)}"
    if shape is None:
        _draw_weight_matrix(ax, weights, l, names)
    else:
        _draw_weight_tiles(ax, weights[:MAX_TILES].reshape(-1, *shape, order=order), l, names)
        selection = f"the first {MAX_TILES} of " if unit_count > MAX_TILES else ""
        ax.set_title(f"{names.get_name('theta', l)}: weights into {selection}{units}")
    # A few outliers would wash out every tile, so they are clipped.
    largest = abs(weights).max()
    limit = np.quantile(abs(weights), 0.995, method="higher") or largest or 1.0
    ax.images[-1].set(cmap=_make_sign_colormap(), clim=(-limit, limit), interpolation="nearest")
    ax.figure.colorbar(ax.images[-1], ax=ax, label="weight", extend="both" if largest > limit else "neither")
    return ax


def _draw_weight_matrix(ax: Axes, weights: Array, l: int, names: Notation) -> None:
    """The matrix as the notation lays it out."""
    dimensions = [("from", l), ("to", l + 1)]  # along x, then along y
    if names.entry.is_transposed:
        weights, dimensions = weights.T, dimensions[::-1]
    row_count, column_count = weights.shape
    ax.imshow(weights, extent=(0.5, column_count + 0.5, row_count + 0.5, 0.5), aspect="auto")
    suffix = " without its biases" if "all" in names.matrix_parts else ""
    ax.set_title(f"{names.get_name('theta', l)}{suffix}")
    ax.locator_params(integer=True, min_n_ticks=1)
    for axis, count, (preposition, layer) in zip((ax.xaxis, ax.yaxis), (column_count, row_count), dimensions):
        axis.set_label_text(f"{preposition} unit of {names.get_layer_title(layer)}")
        if count <= MAX_NAMED_TICKS and names.get_unit_label(layer, 1) is not None:
            labels = {j: _escape_label(names.get_unit_label(layer, j)) for j in range(1, count + 1)}
            axis.set_ticks(list(labels), labels.values(), rotation=30 if axis is ax.xaxis else 0, ha="right")


def _draw_weight_tiles(ax: Axes, tiles: Array, l: int, names: Notation) -> None:
    """The tiles in reading order, with NaN between them."""
    height, width = tiles[0].shape
    column_count = min(math.ceil(math.sqrt(len(tiles) * height / width)), len(tiles))
    corners = [(k // column_count * (height + 1), k % column_count * (width + 1)) for k in range(len(tiles))]
    mosaic = np.full((corners[-1][0] + height, column_count * (width + 1) - 1), np.nan)
    for j, (tile, (top, left)) in enumerate(zip(tiles, corners), 1):
        mosaic[top : top + height, left : left + width] = tile
        text, corner = _escape_label(names.get_unit_label(l + 1, j) or j), (left - 0.5, top - 0.5)
        ax.annotate(text, corner, (1, -1), textcoords="offset points", va="top", size=7, c=INK)
    ax.imshow(mosaic)
    ax.set_axis_off()


# What the plots share.


def _validate_subject(subject: object, expected_type: type, function_name: str, description: str) -> None:
    if not isinstance(subject, expected_type):
        raise TypeError(
            f"{function_name} takes {description} as its first argument, but got {describe_type(subject)}"
        )


def _get_axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _get_line_points(ax: Axes) -> Array:
    """The points of the lines in data coordinates, which excludes those of `axvline` and `axhline`."""
    return np.concatenate([line.get_xydata() for line in ax.lines if line.get_transform() is ax.transData])


def _style_line_chart(ax: Axes, has_legend: bool) -> None:
    ax.grid(alpha=0.25)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.spines[["top", "right"]].set_visible(False)
    if has_legend:
        ax.legend()


def _escape_label(label: object) -> str:
    """Text that Matplotlib shows as typed. It reads $ as mathtext, and omits a legend's label after a _."""
    return "" if label is None else re.sub("^_", " _", str(label)).replace("$", r"\$")


def _make_sign_colormap(strength: float = 1.0) -> Colormap:
    """Orange through white to blue, as in the drawings, and grey for NaN."""
    colors = [fade_color(NEGATIVE, strength), PAPER, fade_color(POSITIVE, strength)]
    return LinearSegmentedColormap.from_list("sign", colors, N=255).with_extremes(bad=fade_color(MUTED, 0.3))
