"""The shapes of a layout. Lengths are in points, and y increases downwards, as in SVG."""

from typing import NamedTuple

type Point = tuple[float, float]
type Size = tuple[float, float]


class Box(NamedTuple):
    """A rectangle, by its center and its size."""

    x: float
    y: float
    width: float
    height: float

    @property
    def left(self) -> float:
        return self.x - self.width / 2

    @property
    def right(self) -> float:
        return self.x + self.width / 2

    @property
    def top(self) -> float:
        return self.y - self.height / 2

    @property
    def bottom(self) -> float:
        return self.y + self.height / 2


class Connector(NamedTuple):
    """The path of an edge: its start, then three points for each cubic Bézier curve.

    `tip` is the point of the arrowhead, which fills the gap after the last point.
    """

    points: list[Point]
    label: Box | None = None
    tip: Point | None = None


def parse_point(text: str) -> Point:
    """A point from Graphviz's "x,y", whose y increases upwards."""
    x, y = map(float, text.split(","))
    return x, -y


def format_point(point: Point) -> str:
    """The inverse of `parse_point`."""
    return f"{point[0]:.1f},{-point[1]:.1f}"
