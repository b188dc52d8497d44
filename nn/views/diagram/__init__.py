"""Diagrams of a network or a pass. `draw` validates its options, and chooses the picture for its subject.

description, layout   an MLP's visible units and weights, and their positions, also for the explorer
network               the DOT of an MLP
folding, module       any other Module's pass folded into boxes, and their DOT
options               the tables behind `stage=` and `edges=`
"""

from collections.abc import Mapping
from typing import Any

from autodiff import Value
from autodiff.drawing import Drawing
from autodiff.drawing.diagram import ScalarDiagram
from autodiff.drawing.scalar import ScalarRenderer
from autodiff.drawing.selection import Selection
from autodiff.validation import describe_type, validate_integer
from nn.backpropagation import Pass
from nn.module import Module
from nn.network import MLP
from nn.notation import Notation
from nn.views import pixels
from nn.views.diagram.description import NetworkDiagram
from nn.views.diagram.module import ModuleRenderer
from nn.views.diagram.network import NetworkRenderer
from nn.views.diagram.options import EDGE_QUANTITIES, STAGES, DrawOptions

MAX_TITLE_LENGTH, MAX_UNITS = 500, 32
MAX_NEURON_NODES = 21  # z, a, the bias, and nine pairs of weight and input


def draw(
    subject: MLP | Pass,
    *,
    notation: str = "theta",
    stage: str | None = None,
    edges: str | None = None,
    numbers: bool | None = None,
    digits: int = 4,
    answers: bool = True,
    formulas: bool = True,
    title: str | None = None,
    unit: tuple[int, int] | None = None,
    max_units: int = 10,
    order: pixels.Order | None = "F",
) -> Drawing:
    """A network or a pass in layers: units with z, a and δ, and edges with Θ and D.

    notation    "theta", "W", "nielsen", "deeplearning.ai" or "bishop"
    stage       "forward" or "backward" shows only the numbers of that pass, with arrowheads
    edges       "theta", "D", "Delta", "both" (Θ and D, the default for a pass) or "none"
    numbers     whether edges have numbers besides color and width; by default, if there is room
    digits      significant digits
    answers     False shows the givens, and blanks for the results: a homework sheet
    formulas    False omits the definitions and formulas
    title       a heading above the picture
    unit        (l, j) draws that neuron of a one-example pass as a scalar graph
    max_units   how many units of a wide layer to show
    order       how an input image was unrolled: by column ("F") or row ("C"); None if it is no image

    The pass of any other Module is folded to its parameters and the groups that `nn.record` labeled.
    For a batch, units show means over the examples, and D is that of the whole batch.
    """
    if isinstance(subject, Module) and not isinstance(subject, MLP):
        raise TypeError(
            f"a {type(subject).__name__} has no graph until it runs: draw nn.backprop(model, x, y) instead"
        )
    if not isinstance(subject, (MLP, Pass)):
        raise TypeError(
            f"nn.draw takes an nn.MLP or the result of nn.backprop, but got {describe_type(subject)}; "
            "for a Value use autodiff.draw"
        )
    if title is not None and not isinstance(title, str):
        raise TypeError(f"title must be a string, but got {describe_type(title)}")
    if title is not None and len(title) > MAX_TITLE_LENGTH:
        raise ValueError(f"title must have at most {MAX_TITLE_LENGTH} characters, but has {len(title):,}")
    max_units = validate_integer("max_units", max_units, 1, MAX_UNITS)
    is_pass = isinstance(subject, Pass)
    stage_entry = _get_choice("stage", stage, STAGES)
    default_edges = stage_entry.default_edges if is_pass else "theta"
    options = DrawOptions(
        stage=stage_entry,
        edge_quantities=_get_choice("edges", default_edges if edges is None else edges, EDGE_QUANTITIES),
        numbers=None if numbers is None else bool(numbers),
        digits=validate_integer("digits", digits, 1, 17),
        answers=answers,
        formulas=formulas,
        title=title,
        order=None if order is None else pixels.validate_order(order),
    )
    has_gradients = bool(set(options.edge_quantities) - {"theta"})
    if not is_pass and (has_gradients or not stage_entry.has_forward):
        argument = f"edges={edges!r}" if has_gradients else f"stage={stage!r}"
        raise ValueError(f"{argument} needs gradients: draw nn.backprop(net, X, Y), not the network")
    if has_gradients and not stage_entry.has_backward:
        raise ValueError(f"stage={stage!r} shows no gradients, but edges={edges!r} does: omit one of them")

    if isinstance(subject, Pass) and not subject.has_layers:
        _reject_options("a Module's folded graph", edges=edges, numbers=numbers, unit=unit)
        return ModuleRenderer(subject, Notation(notation, 0), options, max_units).make_drawing()
    names = Notation.from_network(notation, subject.net if isinstance(subject, Pass) else subject)
    if unit is None:
        return NetworkRenderer(NetworkDiagram(subject, names, max_units), options).make_drawing()
    if not isinstance(subject, Pass):
        raise ValueError("unit= draws a neuron of a pass: draw nn.backprop(net, x, y), not the network")
    if not isinstance(unit, (tuple, list)) or len(unit) != 2:
        raise ValueError(f"unit must be (layer, unit), such as (2, 1), but got {unit!r}")
    _reject_options("the scalar graph of a unit", stage=stage, edges=edges, numbers=numbers)
    return _draw_neuron(subject, *unit, names, options)


def _get_choice[T](parameter: str, key: object, table: Mapping[Any, T]) -> T:
    if not isinstance(key, (str, type(None))) or key not in table:
        raise ValueError(f"{parameter} must be one of {', '.join(map(repr, table))}, but got {key!r}")
    return table[key]


def _reject_options(picture: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"{name}={value!r} does not apply to {picture}: omit it")


def _draw_neuron(p: Pass, l: int, j: int, notation: Notation, options: DrawOptions) -> Drawing:
    """The nodes from the weights and inputs of unit j of layer l to its activation."""
    unit = p.unit(l, j)
    if l == 1:
        raise ValueError("a unit of layer 1 is an input and has no graph: choose one of layer 2 or later")
    sibling_sums = [p.unit(l, k).z for k in range(1, p.sizes[l - 1] + 1) if k != j]  # operands of a softmax
    selection = Selection(unit.a, max_nodes=MAX_NEURON_NODES, inputs=[*unit.z.parents, *sibling_sums])

    def get_name(node: Value) -> str | None:
        index = p.find_node_index(node)
        return None if index is None else str(notation.get_name(*index))

    J, delta = notation.get_symbol("J"), notation.get_name("delta", l, j)
    notes = [f"Each grad is ∂{J}/∂node, so that of {get_name(unit.z)} is {delta}."]
    if sibling_sums:
        notes.append("An input's grad also has a part from each of the layer's other units.")
    if p.lam:
        exception = "; the bias's has none" if notation.has_bias else ""
        notes.append(f"A weight's grad also has a part from the λ term{exception}.")
    if sibling_sums and sibling_sums[0] in selection.node_indices and p.net.activations[l - 2] == "softmax":
        notes.append("The softmax's other outputs add to the grad of each weighted sum as well.")
    diagram = ScalarDiagram(selection, options.digits, get_name)
    return ScalarRenderer(diagram, options.answers, options.formulas).make_drawing("LR", notes, options.title)
