"""What the plots share: axes, legends and the color map."""

from typing import Any
from weakref import WeakSet

lazy import matplotlib.pyplot as plt
lazy from matplotlib.artist import Artist
lazy from matplotlib.axes import Axes
lazy from matplotlib.colors import Colormap, LinearSegmentedColormap

from autodiff.drawing.style import MUTED, NEGATIVE, PAPER, POSITIVE, fade_color
from autodiff.validation import describe_type

literal_label_artists: WeakSet[Artist] = WeakSet()  # those whose labels are literal text, not mathtext


def validate_subject(subject: object, expected_type: type, function_name: str, description: str) -> None:
    if not isinstance(subject, expected_type):
        raise TypeError(
            f"{function_name} takes {description} as its first argument, but got {describe_type(subject)}"
        )


def get_axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def get_data_lines(ax: Axes) -> list[Any]:
    """The lines in data coordinates, which excludes those of `axvline` and `axhline`."""
    return [line for line in ax.lines if line.get_transform() is ax.transData]


def style_line_chart(ax: Axes, has_legend: bool) -> None:
    ax.grid(alpha=0.25)
    ax.spines[["top", "right"]].set_visible(False)
    if has_legend:
        add_legend(ax)


def add_legend(ax: Axes, **options: Any) -> None:
    """A legend in which this module's labels are literal, even with "$" or a leading "_"."""
    other_handles = [
        handle for handle in ax.get_legend_handles_labels()[0] if handle not in literal_label_artists
    ]
    handles = [artist for artist in ax.get_children() if artist in literal_label_artists] + other_handles
    legend = ax.legend(handles, [str(handle.get_label()) for handle in handles], **options)
    for handle, text in zip(handles, legend.get_texts()):
        if handle in literal_label_artists:
            text.set_parse_math(False)


def make_sign_colormap(strength: float = 1.0) -> Colormap:
    """Orange through white to blue, as in the drawings, and grey for NaN."""
    colors = [fade_color(NEGATIVE, strength), PAPER, fade_color(POSITIVE, strength)]
    return LinearSegmentedColormap.from_list("sign", colors, N=255).with_extremes(bad=fade_color(MUTED, 0.3))
