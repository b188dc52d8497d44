"""HTML and SVG elements that all pages share. The class names are those of page.css."""

from collections.abc import Iterable, Sequence
from html import escape

from autodiff.drawing.geometry import Box, Point
from autodiff.drawing.style import NEGATIVE, POSITIVE, Scale
from autodiff.formatting import format_number

DIGIT_WIDTH = 7.8  # in the picture's font
BOX_PADDING = 8


def format_element(tag: str, content: str = "", /, **attributes: object) -> str:
    """An element around the markup `content`. In attribute names, `class_` is class and _ is a hyphen."""
    attribute_text = ""
    for name, value in attributes.items():
        text = f"{value:.1f}".removesuffix(".0") if isinstance(value, float) else escape(str(value))
        attribute_text += f' {name.removesuffix("_").replace("_", "-")}="{text}"'
    return f"<{tag}{attribute_text}>{content}</{tag}>"


def format_svg(content: Iterable[str], left: float, top: float, width: float, height: float) -> str:
    """An <svg> element with this view box."""
    return format_element("svg", "".join(content), viewBox=f"{left:.0f} {top:.0f} {width:.0f} {height:.0f}")


def format_node(content: str, element_id: str, label: str) -> str:
    """A node that opens its detail panel, by pointer or keyboard. `label` is its accessible name."""
    return _format_button(content, element_id, "node", label)


def format_edge(points: Sequence[Point], element_id: str, label: str, content: str = "") -> str:
    """An edge along cubic Bézier curves: its focus outline, line and animated dots, then `content`."""
    start, *rest = (f"{x:.1f},{y:.1f}" for x, y in points)
    path = f"M{start}C{' '.join(rest)}"
    paths = "".join(format_element("path", class_=name, d=path) for name in ("outline", "line", "flow"))
    return _format_button(paths + content, element_id, "edge", label)


def _format_button(content: str, element_id: str, class_name: str, label: str) -> str:
    return format_element(
        "g", content, id=element_id, class_=class_name, tabindex=0, role="button", aria_label=label
    )


def format_box(box: Box) -> str:
    """A rounded rectangle, under a second one that takes the tint."""
    shape = {"x": box.left, "y": box.top, "width": box.width, "height": box.height, "rx": 8}
    return format_element("rect", **shape) + format_element("rect", class_="tint", **shape)


def format_box_row(box: Box, y: float, label: str, number_id: str | None, is_gradient: bool = False) -> str:
    """One row of a box: the markup `label`, and a right-aligned element for the steps to put a number in."""
    content = format_element("text", label, x=box.left + BOX_PADDING, y=y)
    if number_id:
        content += format_element("text", id=number_id, x=box.right - BOX_PADDING, y=y, class_="number")
    return format_element("g", content, class_="gradient" if is_gradient else "value")


def format_legend_entry(title: str, scale: Scale, is_fill: bool = False, is_signed: bool = True) -> str:
    """The markup `title`, with a sample of the line or fill at each end of `scale`."""
    if not scale.largest:
        return format_element("span", title)
    endpoints = [(-scale.largest, NEGATIVE), (scale.largest, POSITIVE)][0 if is_signed else 1 :]
    samples = (
        format_swatch("fill" if is_fill else "stroke", color) + format_number(x, 2) for x, color in endpoints
    )
    return format_element("span", title + "".join(samples))


def format_swatch(shape: str, color: str) -> str:
    """A legend's sample of a color, as a "fill", a "stroke" or a "dot"."""
    return format_element("i", class_=shape, style=f"--color:{color}")
