"""An interactive page in one offline HTML file. Python computes the numbers of its steps.

model         what a page holds: a picture, and steps that change it
page          `Explorer`, which packs a model with page.html, page.css and the scripts
markup, typesetting      SVG elements; blocks of mathematics as HTML
program       a function and its gradient as instructions, which program.js evaluates for what_if.js
graph_steps, graph_svg   the page of a Value

player.js holds the page's state. It uses picture.js, layout.js, hit_testing.js and host.js, and
its two other modes are practice.js and what_if.js.
"""

from autodiff.explorer.graph_steps import GraphPageBuilder
from autodiff.explorer.page import Explorer
from autodiff.validation import describe_type
from autodiff.value import Value

__all__ = ["Explorer", "explore"]


def explore(root: Value, digits: int = 4) -> Explorer:
    """A page that steps through the graph of `root`, forward and backward. No `.grad` is read or changed.

    A notebook displays it inline, and `.save(path)` writes it as one HTML file.
    """
    if not isinstance(root, Value):
        raise TypeError(
            f"autodiff.explore takes a Value, but got {describe_type(root)}; for a pass or a training "
            "history use nn.explore"
        )
    return Explorer(GraphPageBuilder(root, digits).build_model())
