"""The decision boundary of a model with two inputs."""

import math
from typing import Any

lazy from matplotlib.axes import Axes

from autodiff.drawing.style import INK, PAPER, fade_color
from nn._internal.validation import Array
from nn.module import Module
from nn.network import MLP
from nn.views.plots.axes import (
    add_legend,
    get_axes,
    literal_label_artists,
    make_sign_colormap,
    validate_subject,
)
from nn.views.series import DecisionMap, compute_class_margins, get_class_color

GRID_RESOLUTION = 160

_CLASS_MARKERS = "os^DvPX"  # with eight colors, seven markers distinguish 56 classes


def plot_boundary(net: Module, X: Any, Y: Any, *, notation: str = "theta", ax: Axes | None = None) -> Axes:
    """The examples of a network with two inputs, over its predictions around them."""
    validate_subject(net, Module, "plot_boundary", "an nn.MLP or another nn.Module")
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

    ax = get_axes(ax)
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
        literal_label_artists.add(
            ax.scatter(*points.T, color=get_class_color(k), marker=marker, label=name, **marker_style)
        )
    if title:
        ax.set_title(title)
        add_legend(ax, fontsize="small", ncols=math.ceil(len(decisions.class_names) / 8), loc="best")
    ax.set_xlabel(decisions.axis_names[0], parse_math=False)
    ax.set_ylabel(decisions.axis_names[-1], parse_math=False)
    return ax


def _draw_heatmap(ax: Axes, grid: Any, output: Array, low: float, high: float) -> Any:
    colormap = make_sign_colormap(0.6)
    mesh = ax.pcolormesh(
        *grid, output, cmap=colormap, vmin=low, vmax=high, shading="nearest", rasterized=True
    )
    ax.figure.colorbar(mesh, ax=ax, label="output")
    return mesh


def _draw_zero_contour(ax: Axes, grid: Any, values: Array) -> None:
    if values.min() < 0 < values.max():
        ax.contour(*grid, values, levels=[0], colors=INK, linewidths=1)
