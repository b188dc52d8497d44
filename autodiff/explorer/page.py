"""`Explorer`: a page model, packed with this package's HTML, CSS and JavaScript into one document."""

import base64
import gzip
import os
import zlib
from importlib.resources import files
from pathlib import Path
from string import Template

from autodiff._internal.files import write_whole
from autodiff.drawing import style
from autodiff.explorer.model import PageModel

_COLOR_NAMES = ("POSITIVE", "NEGATIVE", "INK", "BACKWARD", "MUTED", "NEUTRAL", "PANEL", "PAPER")
# These are joined into one module. The last starts the page.
_SCRIPT_NAMES = "host hit_testing picture layout numbers practice program what_if player"


class Explorer:
    """An interactive page that needs no network, server or kernel. A notebook displays it inline."""

    def __init__(self, *models: PageModel) -> None:
        """The page opens with the first of `models`. Practice has one for each problem."""
        data = f"[{','.join(model.to_json() for model in models)}]".encode(errors="replace")
        self._html = Template(_read_resource("page.html")).substitute(
            title=models[0].title,
            digest=zlib.crc32(data),
            colors="".join(f"--{name.lower()}:{getattr(style, name)};" for name in _COLOR_NAMES),
            css=_read_resource("page.css"),
            model=base64.b64encode(gzip.compress(data)).decode(),
            script="\n".join(_read_resource(f"{name}.js") for name in _SCRIPT_NAMES.split()),
        )

    def html(self) -> str:
        """The page as an HTML document."""
        return self._html

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page as one .html file. A failure leaves an existing file unchanged."""
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise ValueError(
                f"cannot save a page as {os.fspath(path)!r}: end the name in .html; for a picture use draw"
            )
        write_whole(path, self._html.encode())

    def _repr_html_(self) -> str:
        # An iframe isolates the page's ids, styles and key handlers from the notebook and from other pages.
        document = self._html.replace("&", "&amp;").replace("'", "&#39;")
        frame_style = "display:block;width:100%;height:680px;border:0"
        return f"<iframe title='glassgrad explorer' style='{frame_style}' srcdoc='{document}'></iframe>"

    def __repr__(self) -> str:
        return "<Explorer: .save(path) writes it as one HTML file; a trusted notebook displays it inline>"


def _read_resource(name: str) -> str:
    return files("autodiff.explorer").joinpath(name).read_text(encoding="utf-8")
