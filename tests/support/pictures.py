"""A parser of a Drawing's SVG, for the tests of pictures."""

import re
from functools import cache
from itertools import combinations
from xml.etree import ElementTree

from matplotlib.font_manager import FontProperties
from matplotlib.textpath import TextPath

SVG = "{http://www.w3.org/2000/svg}"
BLUE, ORANGE = "#1f77c4", "#ee8419"


class Picture:
    """The nodes and edges of a drawing by id, with their text, colors and geometry."""

    def __init__(self, drawing):
        self.svg = drawing.svg()
        self.root = ElementTree.fromstring(self.svg)
        self.elements = {
            g.get("id"): g for g in self.root.iter(f"{SVG}g") if g.get("class") in ("node", "edge")
        }
        self.width, self.height = (
            float(self.root.get(side).removesuffix("pt")) for side in ("width", "height")
        )
        self.text = "\n".join(self.get_lines())

    def _find_all(self, tag, element_id):
        return list((self.elements[element_id] if element_id else self.root).iter(f"{SVG}{tag}"))

    def get_lines(self, element_id=None):
        return [(text.text or "").replace("\xa0", " ") for text in self._find_all("text", element_id)]

    def get_ids(self, prefix):
        return {element_id for element_id in self.elements if element_id.startswith(prefix)}

    def get_numbers(self, element_id):
        """{name: number} for each line such as "δ⁽²⁾₁ = −0.5"."""
        pairs = (line.split(" = ") for line in self.get_lines(element_id) if " = " in line)
        return {name: parse_number(text) for name, text in pairs}

    def get_stroke(self, element_id):
        path = self._find_all("path", element_id)[0]
        return path.get("stroke"), float(path.get("stroke-width", 1))

    def get_points(self, element_id):
        return _parse_points(self._find_all("path", element_id)[0].get("d"))

    def get_arrowhead_points(self, element_id):
        polygons = [_parse_points(polygon.get("points")) for polygon in self._find_all("polygon", element_id)]
        return [point for points in polygons for point in points]

    def get_text_boxes(self, element_id=None):
        """(text, left, top, right, bottom) of the glyphs of each text element, measured by Matplotlib."""
        boxes = []
        for text in self._find_all("text", element_id):
            if (text.text or "").strip():
                x0, y0, x1, y1 = _measure_glyphs(
                    text.text, float(text.get("font-size")), text.get("font-weight")
                )
                x, y = float(text.get("x")), float(text.get("y"))
                x -= {"start": 0, "middle": x1 / 2, "end": x1}[text.get("text-anchor")]
                boxes.append((text.text, x + x0, y - y1, x + x1, y - y0))
        return boxes

    def find_overlaps(self):
        return [
            (a[0], b[0])
            for a, b in combinations(self.get_text_boxes(), 2)
            if a[1] < b[3] and b[1] < a[3] and a[2] < b[4] and b[2] < a[4]
        ]


def _parse_points(text):
    return [tuple(map(float, pair)) for pair in re.findall(r"(-?[\d.]+),(-?[\d.]+)", text)]


@cache
def _measure_glyphs(text, size, weight):
    font = FontProperties(family="DejaVu Sans", weight=weight or "normal")
    vertices = TextPath((0, 0), text.replace("$", r"\$"), size=size, prop=font).vertices
    return (*vertices.min(axis=0), *vertices.max(axis=0))


def parse_number(text):
    return float(text.replace("−", "-"))
