"""Pictures of a computation.

selection   which nodes and edges of a graph are visible
diagram     their names, formulas, gradients and positions, for `draw` and the explorer alike
scalar      `draw`, which writes a diagram as DOT
rendering   `Drawing`, which renders DOT as SVG, PNG or PDF, and its fonts
placement   Graphviz's layout, with each edge label on its edge
style       colors, line widths, and escaped text
geometry    boxes and connectors
"""

from autodiff.drawing.rendering import Drawing
from autodiff.drawing.scalar import draw

__all__ = ["Drawing", "draw"]
