"""A finished picture, rendered for a file or a notebook by the Graphviz inside pygraphviz."""

import ctypes
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from html import escape
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

lazy import pygraphviz

from autodiff._internal.files import write_whole
from autodiff.drawing.placement import assign_positions

_PNG_DPI, _CSS_DPI = 144, 96
_graphviz_lock = threading.Lock()  # Graphviz has global state

_FONT_CONFIGURATION = """<fontconfig>
  <dir>{}</dir> <dir>/usr/share/fonts</dir> <dir>/usr/local/share/fonts</dir> <dir prefix="xdg">fonts</dir>
  <dir>~/.fonts</dir> <cachedir prefix="xdg">fontconfig</cachedir>
</fontconfig>"""


class Drawing:
    """A picture that displays itself in a notebook. Changes to `graph`, a `graphviz.Digraph`, show in it."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph

    def svg(self) -> str:
        """The picture as an <svg> element, which shrinks to the width of its container."""
        _, _, element = self.render("svg").decode().partition("<svg ")
        return '<svg style="max-width:100%;height:auto" ' + element

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture as svg, png, pdf or dot, according to the suffix of `path`."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".svg", ".png", ".pdf", ".dot", ".gv"):
            raise ValueError(f"cannot save a drawing as {str(path)!r}: end it in .svg, .png, .pdf or .dot")
        if suffix in (".png", ".pdf"):
            write_whole(path, self.render(suffix[1:]))
        else:
            write_whole(path, (self.svg() if suffix == ".svg" else self.graph.source).encode())

    def render(self, file_format: str) -> bytes:
        """The picture in one of Graphviz's output formats, such as "png" or "pdf"."""
        with _graphviz_lock:
            if sys.platform == "linux":  # other systems always have fonts, and their own ways to find them
                _load_fonts()
            graph = pygraphviz.AGraph(string=self.graph.source)
            engine = graph.graph_attr.get("layout") or self.graph.engine
            if engine == "dot":
                assign_positions(graph)
                graph.graph_attr["layout"] = engine = "nop2"
            if file_format == "png":  # sharp on a slide, and scaled down if a side would exceed 50 inches
                for name, default in (("dpi", str(_PNG_DPI)), ("size", "50,50")):
                    graph.graph_attr[name] = graph.graph_attr.get(name) or default
            return bytes(graph.draw(format=file_format, prog=engine))

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        # IPython calls and stores every _repr_*_ method, so there is only this one. JupyterLab hides an SVG
        # in an untrusted notebook, and consoles and PDF export ignore HTML.
        png = self.render("png")
        pixel_width = int.from_bytes(png[16:20])
        return png, {"width": round(pixel_width * _CSS_DPI / _PNG_DPI)}

    def __repr__(self) -> str:
        return "<Drawing: .save(path) writes it as svg, png, pdf or dot>"


@cache
def _load_fonts() -> None:
    """Give Graphviz's Fontconfig the system's fonts and Matplotlib's DejaVu Sans, for a machine with none.

    Left to start by itself, it would also read settings that are newer than it is, and warn on stderr.
    """
    with suppress(OSError, AttributeError, ImportError):  # Graphviz then starts with its default settings
        library = ctypes.CDLL(pygraphviz._graphviz.__file__)
        directory = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf")
        library.FcConfigCreate.restype = ctypes.c_void_p
        configuration = ctypes.c_void_p(library.FcConfigCreate())
        source = os.fsencode(_FONT_CONFIGURATION.format(escape(str(directory))))
        library.FcConfigParseAndLoadFromMemory(configuration, source, True)
        library.FcConfigSetCurrent(configuration)
