"""Matplotlib plots. What they share with the explorer's charts is in `nn.views.series`."""

import math
from typing import Any
from weakref import WeakSet

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import Colormap, LinearSegmentedColormap
lazy from matplotlib.lines import Line2D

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
_literal_artists: WeakSet[Artist] = WeakSet()  # those whose labels are literal text, not mathtext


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
        _literal_artists.update(ax.plot(values, line_style, marker=marker, label=name))
    all_values = _get_line_points(ax)[:, 1]
    if is_log_scale(all_values):
        ax.set_yscale("log")
    elif (all_values <= 0).any() and ax.get_yscale() == "log":
        ax.set_yscale("linear")
    ax.set(xlabel="epoch", ylabel=next(iter(series)) if len(series) == 1 else "cost")
    ax.locator_params(axis="x", integer=True)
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
    series = {} if is_by_layer else get_recorded_series(p, name)
    if not is_by_layer and not series:
        raise ValueError(
            f"plot_flow shows |δ| of recorded values, but {type(p.net).__name__} recorded none: "
            'write h = nn.record("h", h) in its __call__'
        )
    ax, delta = _get_axes(ax), names.get_symbol("delta")
    x_name = _draw_layer_flow(ax, p, names, label) if is_by_layer else _draw_recorded_flow(ax, series, label)

    points = _get_line_points(ax)
    if np.isnan(points[:, 1]).all():
        ax.set_ylim(1e-6, 1)
    else:
        ax.autoscale(axis="y")
    ax.set(yscale="log", xlabel=f"{x_name} ({delta} travels from right to left)", ylabel=f"mean |{delta}|")
    ax.set_xlim(points[:, 0].min() - 0.5, points[:, 0].max() + 0.5)
    ax.margins(y=0.12)
    _style_line_chart(ax, has_legend=label is not None or x_name == "call")
    return ax


def _draw_recorded_flow(ax: Axes, series: dict[str, dict[int, Array]], label: str | None) -> str:
    """A line by call for each name that has several calls, or else one line by name. Returns the x label."""
    repeated_series = {name: calls for name, calls in series.items() if len(calls) > 1}
    if not repeated_series:
        _draw_magnitudes(
            ax, dict(enumerate(units for calls in series.values() for units in calls.values())), label
        )
        ax.set_xticks(
            range(len(series)), list(series), parse_math=False, rotation=45 if len(series) > 6 else 0
        )
        return "recorded name"
    for name, calls in repeated_series.items():
        line_label = name if label is None else label if len(repeated_series) == 1 else f"{label}: {name}"
        _draw_magnitudes(ax, calls, line_label)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return "call"


def _draw_layer_flow(ax: Axes, p: Pass, names: Notation, label: str | None) -> str:
    """A line by layer, with the number of dead units in each. Returns the x label."""
    delta = names.get_symbol("delta")
    magnitudes = {int(names.format_layer(l)): compute_mean_magnitude(rows) for l, rows in p.delta.items()}
    color = _draw_magnitudes(ax, magnitudes, label).get_color()
    for x, units in magnitudes.items():
        dead_count, is_output = int((units == 0).sum()), x == max(magnitudes)
        if dead_count == len(units) or (dead_count and not is_output):
            text = f"{delta} = 0" if is_output else f"{dead_count}/{len(units)}\ndead"
            # Above the layer's dots, or at the bottom of the axes if it has none.
            xy, transform = ((x, units.max()), "data") if units.any() else ((x, 0), ax.get_xaxis_transform())
            ax.annotate(text, xy, (0, 5), transform, "offset points", ha="center", size=8, c=color)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    return "layer"


def _draw_magnitudes(ax: Axes, magnitudes: dict[int, Array], label: str | None) -> Line2D:
    """A line through the mean at each x, and a dot for each unit. Zeros are omitted, for the log axis."""
    (line,) = ax.plot(
        list(magnitudes), [units.mean() or np.nan for units in magnitudes.values()], "o-", zorder=3
    )
    if label is not None:
        line.set_label(str(label))
        _literal_artists.add(line)
    xs = np.repeat(list(magnitudes), [len(units) for units in magnitudes.values()])
    ys = np.concatenate(list(magnitudes.values()))
    ax.scatter(xs[ys > 0], ys[ys > 0], s=9, color=line.get_color(), alpha=0.35, linewidths=0)
    return line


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
    title = f"accuracy {net.accuracy(X, Y):.1%}" if decisions.class_names else None

    ax = _get_axes(ax)
    marker_style: dict[str, Any] = {"edgecolors": INK, "linewidths": 0.5, "s": 30 if len(X) < 500 else 9}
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
        ax.scatter(X[:, 0], X[:, 1], c=Y[:, 0], cmap=mesh.cmap, norm=mesh.norm, **marker_style)
    for k, name in enumerate(decisions.class_names):
        points, marker = X[decisions.class_indices == k], _CLASS_MARKERS[k % len(_CLASS_MARKERS)]
        _literal_artists.add(
            ax.scatter(*points.T, color=get_class_color(k), marker=marker, label=name, **marker_style)
        )
    if title:
        ax.set_title(title)
        _add_legend(ax, fontsize="small", ncols=math.ceil(len(decisions.class_names) / 8), loc="best")
    ax.set_xlabel(decisions.axis_names[0], parse_math=False)
    ax.set_ylabel(decisions.axis_names[-1], parse_math=False)
    return ax


def _draw_heatmap(ax: Axes, grid: Any, output: Array, low: float, high: float) -> Any:
    colormap = _make_sign_colormap(0.6)
    mesh = ax.pcolormesh(
        *grid, output, cmap=colormap, vmin=low, vmax=high, shading="nearest", rasterized=True
    )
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
    if shape is None and weights.shape[1] >= 9 and not is_tabular:
        shape = pixels.find_image_shape(weights.shape[1])
    # A few outliers would wash out every tile, so they are clipped.
    limit = np.quantile(abs(weights), 0.995, method="higher") or abs(weights).max() or 1.0
    image_style = {"cmap": _make_sign_colormap(), "vmin": -limit, "vmax": limit, "interpolation": "nearest"}
    tiles = (
        [] if shape is None else [pixels.reshape_to_image(row, shape, order) for row in weights[:MAX_TILES]]
    )
    ax = _get_axes(ax)
    if tiles:
        _draw_weight_tiles(ax, tiles, len(weights), l, names, image_style)
    else:
        _draw_weight_matrix(ax, weights, l, names, image_style)
    ax.figure.colorbar(
        ax.images[-1], ax=ax, label="weight", extend="both" if abs(weights).max() > limit else "neither"
    )
    return ax


def _draw_weight_matrix(ax: Axes, weights: Array, l: int, names: Notation, image_style: Any) -> None:
    """The matrix as the notation lays it out."""
    dimensions = [("from", l), ("to", l + 1)]  # along x, then along y
    if names.entry.is_transposed:
        weights, dimensions = weights.T, dimensions[::-1]
    row_count, column_count = weights.shape
    ax.imshow(weights, extent=(0.5, column_count + 0.5, row_count + 0.5, 0.5), aspect="auto", **image_style)
    ax.set_title(
        str(names.get_name("theta", l)) + (" without its biases" if "all" in names.matrix_parts else "")
    )
    ax.locator_params(integer=True, min_n_ticks=1)
    for axis, count, (preposition, layer) in zip((ax.xaxis, ax.yaxis), (column_count, row_count), dimensions):
        axis.set_label_text(f"{preposition} unit of {names.get_layer_title(layer)}")
        if count <= MAX_NAMED_TICKS and names.get_unit_label(layer, 1) is not None:
            ticks = range(1, count + 1)
            axis.set_ticks(ticks, [names.get_unit_label(layer, j) or "" for j in ticks], parse_math=False)
            if axis is ax.xaxis:
                plt.setp(axis.get_ticklabels(), rotation=30, ha="right", rotation_mode="anchor")


def _draw_weight_tiles(
    ax: Axes, tiles: list[Array], unit_count: int, l: int, names: Notation, image_style: Any
) -> None:
    """The tiles in reading order, with NaN between them."""
    height, width = tiles[0].shape
    column_count = min(math.ceil(math.sqrt(len(tiles) * height / width)), len(tiles))
    corners = [(k // column_count * (height + 1), k % column_count * (width + 1)) for k in range(len(tiles))]
    mosaic = np.full((corners[-1][0] + height, column_count * (width + 1) - 1), np.nan)
    for j, (tile, (top, left)) in enumerate(zip(tiles, corners), 1):
        mosaic[top : top + height, left : left + width] = tile
        text, corner = names.get_unit_label(l + 1, j) or str(j), (left - 0.5, top - 0.5)
        ax.annotate(
            text, corner, (1, -1), textcoords="offset points", va="top", size=7, c=INK, parse_math=False
        )
    ax.imshow(mosaic, **image_style)
    units = f"the {format_count(unit_count, 'unit')} of {names.get_layer_title(l + 1)}"
    if unit_count > len(tiles):
        units = f"the first {len(tiles)} of {units}"
    ax.set_title(f"{names.get_name('theta', l)}: weights into {units}")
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
    ax.spines[["top", "right"]].set_visible(False)
    if has_legend:
        _add_legend(ax)


def _add_legend(ax: Axes, **options: Any) -> None:
    """A legend in which this module's labels are literal, even with "$" or a leading "_"."""
    handles = [artist for artist in ax.get_children() if artist in _literal_artists]
    handles += [handle for handle in ax.get_legend_handles_labels()[0] if handle not in _literal_artists]
    legend = ax.legend(handles, [str(handle.get_label()) for handle in handles], **options)
    for handle, text in zip(handles, legend.get_texts()):
        if handle in _literal_artists:
            text.set_parse_math(False)


def _make_sign_colormap(strength: float = 1.0) -> Colormap:
    """Orange through white to blue, as in the drawings, and grey for NaN."""
    colors = [fade_color(NEGATIVE, strength), PAPER, fade_color(POSITIVE, strength)]
    return LinearSegmentedColormap.from_list("sign", colors, N=255).with_extremes(bad=fade_color(MUTED, 0.3))
