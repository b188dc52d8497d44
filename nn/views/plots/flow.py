"""The magnitude of δ by layer, or by call of `nn.record`."""

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.lines import Line2D

from nn._internal.validation import Array
from nn.backpropagation import Pass
from nn.notation import Notation
from nn.views.plots.axes import (
    get_axes,
    get_data_lines,
    literal_label_artists,
    style_line_chart,
    validate_subject,
)
from nn.views.series import compute_mean_magnitude, get_recorded_series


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
    other Module it is by call of `nn.record`, and `name` chooses one recorded name. `label` names one of
    several passes on `ax`.
    """
    validate_subject(p, Pass, "plot_flow", "what nn.backprop returns")
    is_by_layer = p.has_layers and name is None
    names = Notation(notation, len(p.sizes) if is_by_layer else 0)
    series = {} if is_by_layer else get_recorded_series(p, name)
    if not is_by_layer and not series:
        raise ValueError(
            f"plot_flow shows |δ| of recorded values, but {type(p.net).__name__} recorded none: "
            'write h = nn.record("h", h) in its __call__'
        )
    ax, delta = get_axes(ax), names.get_symbol("delta")
    x_name = _draw_layer_flow(ax, p, names, label) if is_by_layer else _draw_recorded_flow(ax, series, label)

    points = np.concatenate([line.get_xydata() for line in get_data_lines(ax)])
    if np.isnan(points[:, 1]).all():
        ax.set_ylim(1e-6, 1)
    else:
        ax.autoscale(axis="y")
    ax.set(yscale="log", xlabel=f"{x_name} ({delta} travels from right to left)", ylabel=f"mean |{delta}|")
    ax.set_xlim(points[:, 0].min() - 0.5, points[:, 0].max() + 0.5)
    ax.margins(y=0.12)
    style_line_chart(ax, has_legend=label is not None or x_name == "call")
    return ax


def _draw_recorded_flow(ax: Axes, series: dict[str, dict[int, Array]], label: str | None) -> str:
    """A line by call for each name that has several calls, or else one line by name. Returns the x label."""
    repeated_series = {name: calls for name, calls in series.items() if len(calls) > 1}
    if not repeated_series:
        _draw_magnitudes(
            ax, dict(enumerate(units for calls in series.values() for units in calls.values())), label
        )
        ax.set_xticks(range(len(series)), list(series), parse_math=False, rotation=45 * (len(series) > 6))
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
        literal_label_artists.add(line)
    xs = np.repeat(list(magnitudes), [len(units) for units in magnitudes.values()])
    ys = np.concatenate(list(magnitudes.values()))
    ax.scatter(xs[ys > 0], ys[ys > 0], s=9, color=line.get_color(), alpha=0.35, linewidths=0)
    return line
