"""The predictions of a network with two inputs around its examples, as SVG with one group for each step."""

from collections.abc import Iterable, Iterator
from html import escape
from itertools import pairwise
from typing import Any

import numpy as np
lazy from contourpy import contour_generator

from autodiff.drawing.style import NEGATIVE, POSITIVE, truncate_text
from autodiff.explorer.markup import format_element, format_swatch
from autodiff.formatting import format_number
from nn._internal.validation import Array
from nn.network import MLP
from nn.notation import Notation
from nn.views.diagram.description import MAX_NAME_LENGTH
from nn.views.explorer import charts
from nn.views.series import DecisionMap, compute_class_margins, get_class_color

MAX_DOTS = 500

_RESOLUTION, _HEIGHT = 72, 228
_SHADE_LEVELS = (0.0, 0.4, 0.8)  # where a single output's shade deepens, as fractions of half its range

type Grid = tuple[Array, Array]


def format_boundary(nets: Iterable[MLP], X: Array, Y: Array, notation: Notation) -> str:
    """The examples, over the predictions of each of `nets` in turn."""
    nets = list(nets)
    decision_map = DecisionMap(nets[-1], X, Y, _RESOLUTION)
    xs, ys = decision_map.grid
    x_axis = charts.ChartAxis(xs.min(), xs.max(), charts.LEFT_MARGIN, charts.FULL_WIDTH - charts.RIGHT_MARGIN)
    y_axis = charts.ChartAxis(ys.min(), ys.max(), _HEIGHT - charts.BOTTOM_MARGIN - 12, 3)
    grid = x_axis.to_coordinates(xs), y_axis.to_coordinates(ys)

    content = ""
    for step, net in enumerate(nets):
        paths = _format_predictions(grid, decision_map, decision_map.predict(net))
        content += format_element("g", "".join(paths), data_step=step)
    content += charts.format_axes(x_axis, y_axis)
    x_name, y_name = (format_element("tspan", notation.get_name("x", 1, j).base) for j in (1, 2))
    content += format_element("text", x_name, x=(x_axis.start + x_axis.end) / 2, y=_HEIGHT - 8, class_="note")
    transform = f"translate(7 {(y_axis.start + y_axis.end) / 2}) rotate(-90)"
    content += format_element("text", y_name, transform=transform, class_="note")
    for row in np.unique(np.linspace(0, len(X) - 1, MAX_DOTS).astype(int)):
        centre = {
            "cx": float(x_axis.to_coordinates(X[row, 0])),
            "cy": float(y_axis.to_coordinates(X[row, 1])),
        }
        color = get_class_color(int(decision_map.class_indices[row]))
        content += format_element("circle", class_="dot", r=3, fill=color, **centre)
    return charts.format_figure(_format_caption(decision_map), content, charts.FULL_WIDTH, _HEIGHT)


def _format_caption(decision_map: DecisionMap) -> str:
    title, names = "Decision boundary", decision_map.class_names
    if not names:
        threshold = format_number(decision_map.threshold)
        title, names = "The output", [f"target {relation} {threshold}" for relation in "≤>"]
    entries = [
        format_swatch("dot", get_class_color(k)) + escape(truncate_text(name, MAX_NAME_LENGTH))
        for k, name in enumerate(names)
    ]
    return "".join(format_element("span", entry) for entry in [title, *entries])


def _format_predictions(grid: Grid, decision_map: DecisionMap, outputs: Array) -> Iterator[str]:
    if decision_map.output_range is None:
        for k, margins in compute_class_margins(outputs):
            yield _format_region(grid, margins, 0, get_class_color(k), 0.25) + _format_zero_contour(
                grid, margins
            )
        return
    low, high = decision_map.output_range
    heights = (outputs[..., 0] - decision_map.threshold) / ((high - low) / 2 or 1.0)
    for sign, color in ((-1, NEGATIVE), (1, POSITIVE)):
        yield from (_format_region(grid, sign * heights, level, color, 0.12) for level in _SHADE_LEVELS)
    yield _format_zero_contour(grid, heights)


def _format_region(grid: Grid, heights: Array, level: float, color: str, opacity: float) -> str:
    """The filled region where `heights` exceeds `level`."""
    polygons: Any = contour_generator(*grid, heights, fill_type="OuterOffset").filled(level, np.inf)
    rings = (points[start:end] for points, offsets in zip(*polygons) for start, end in pairwise(offsets))
    return format_element(
        "path", d=_format_paths(rings), fill=color, opacity=str(opacity), fill_rule="evenodd"
    )


def _format_zero_contour(grid: Grid, heights: Array) -> str:
    lines: Any = contour_generator(*grid, heights, line_type="Separate").lines(0)
    return format_element("path", d=_format_paths(lines), class_="boundary")


def _format_paths(polylines: Iterable[Array]) -> str:
    return "".join("M" + " ".join(charts.format_points(*points.T)) for points in polylines)
