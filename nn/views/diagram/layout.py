"""The positions of a network's units and weights, independent of any output format."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from autodiff.drawing.geometry import Box, Connector, Point, Size
from autodiff.formatting import format_count

type UnitIndex = tuple[int, int]  # (l, j), where j = 0 is the bias unit
type WeightIndex = tuple[int, int, int]  # (l, j, i) of Θ⁽ˡ⁾ⱼᵢ

SLIDE_WIDTH = 1250  # not exceeded unless the labels require it
BIAS_DIAMETER = 28
ARROWHEAD_LENGTH = 9

_MERGE_WIDTH = 30  # between a unit and the labels of its weights
_MIN_CROSSING_WIDTH, _MAX_CROSSING_WIDTH = 70, 300  # where the edges between two layers cross


class NetworkLayout:
    """Layers in columns and units in order, given the size of a unit in each layer.

    With a `label_size`, each edge has a horizontal segment of its own in front of its target, where its
    label goes. So no label overlaps another label or edge.

    columns        the box around each layer
    units, edges   the box of each unit, and the path of each weight
    notes          by id, the text and position of each mark for omitted units or layers
    """

    def __init__(
        self,
        sizes: Sequence[int],
        visible_units: Mapping[int, Sequence[int]],
        has_bias: bool,
        unit_sizes: Mapping[int, Size],
        label_size: Size | None,
        min_column_width: float = 0,
        has_arrowheads: bool = False,
    ) -> None:
        self.columns: dict[int, Box] = {}
        self.units: dict[UnitIndex, Box] = {}
        self.edges: dict[WeightIndex, Connector] = {}
        self.notes: dict[str, tuple[str, Point]] = {}
        self._label_size, self._has_arrowheads = label_size, has_arrowheads
        sources = {l: [0, *units] if has_bias else units for l, units in visible_units.items()}

        label_width, label_height = label_size or (0, 0)
        pitches = {}  # the minimum distance between the centers of adjacent units
        for l, units in visible_units.items():
            spacing = 22 if len(units) < sizes[l - 1] else 10
            pitches[l] = max(unit_sizes[l][1] + spacing, len(sources.get(l - 1, [])) * label_height + 12)
        body_height = max(pitches[l] * len(units) for l, units in visible_units.items())
        top = 12 + (BIAS_DIAMETER if has_bias else 0)

        widths = {l: max(unit_sizes[l][0], min_column_width) for l in visible_units}
        gap_count = len(visible_units) - 1
        label_room = label_width + _MERGE_WIDTH + ARROWHEAD_LENGTH * has_arrowheads if label_size else 0
        available = (SLIDE_WIDTH - sum(widths.values())) / gap_count - label_room
        gap = label_room + max(_MIN_CROSSING_WIDTH, min(available, _MAX_CROSSING_WIDTH, 60 + body_height / 4))
        self.width, self.height = sum(widths.values()) + gap * gap_count, top + body_height

        left = 0.0
        for l, units in visible_units.items():
            x, (width, height) = left + widths[l] / 2, unit_sizes[l]
            pitch = min(body_height / len(units), max(pitches[l], body_height / 3, 1.5 * height))
            first_y = top + body_height / 2 - pitch * (len(units) - 1) / 2
            if has_bias and l < len(sizes):  # at the right of a wide column, so its edges clear the units
                shift = (width - BIAS_DIAMETER) / 2 if width > 2 * BIAS_DIAMETER else 0
                y = max(first_y - height / 2 - 60, BIAS_DIAMETER / 2)
                self.units[l, 0] = Box(x + shift, y, BIAS_DIAMETER, BIAS_DIAMETER)
            self.units |= {(l, j): Box(x, first_y + k * pitch, width, height) for k, j in enumerate(units)}
            for k, (previous, following) in enumerate(pairwise([0, *units, sizes[l - 1] + 1])):
                if count := following - previous - 1:
                    y = first_y + (k - 0.5) * pitch if k else first_y - height / 2 - 10
                    y = min(y, self.units[l, units[-1]].bottom + 10)
                    self.notes[f"skipped-{l}-{previous + 1}"] = (f"⋮ {count:,} more", (x, y))
            if l - 1 in sources:
                self._add_edges(l - 1, sources[l - 1], units, left - label_room + label_width / 2)
            elif self.columns:
                text = f"⋯ {format_count(l - max(self.columns) - 1, 'more layer')}"
                self.notes["layers-left-out"] = (text, (left - gap / 2, self.height / 2))
            self.columns[l] = Box(x, self.height / 2, widths[l], self.height)
            left += widths[l] + gap

    def _add_edges(self, l: int, sources: Sequence[int], targets: Sequence[int], label_x: float) -> None:
        """Connect layer l to the next. Arrowheads need separate endpoints, on the source as on the target."""
        size, has_arrowheads = self._label_size, self._has_arrowheads
        max_spacing, extent = (16, 0.9) if has_arrowheads else (6, 0.5)
        for target_rank, j in _enumerate_centered(targets):
            for source_rank, i in _enumerate_centered(sources):
                source, target = self.units[l, i], self.units[l + 1, j]
                spacing = min(max_spacing, extent * source.height / len(targets))
                start = (source.right, source.y + (target_rank * spacing if has_arrowheads and i else 0))
                spacing = min(max_spacing, extent * target.height / len(sources))
                end = (target.left, target.y + source_rank * spacing)
                label = Box(label_x, target.y + source_rank * size[1], *size) if size else None
                waypoints = [(label.left, label.y), (label.right, label.y)] if label else []
                self.edges[l, j, i] = Connector(_interpolate_bezier([start, *waypoints, end]), label)


def _enumerate_centered(indices: Sequence[int]) -> list[tuple[float, int]]:
    return [(k - (len(indices) - 1) / 2, index) for k, index in enumerate(indices)]


def _interpolate_bezier(waypoints: list[Point]) -> list[Point]:
    """The control points of a smooth curve that is horizontal at each waypoint."""
    points = waypoints[:1]
    for (start_x, start_y), (x, y) in pairwise(waypoints):
        handle = 0.3 * (x - start_x)
        points += [(start_x + handle, start_y), (x - handle, y), (x, y)]
    return points
