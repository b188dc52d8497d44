"""What the page needs to recompute a small pass when a weight, an input or a unit's z is changed."""

from typing import Any

import autodiff
from autodiff.explorer.model import WhatIfVariable
from autodiff.explorer.program import ProgramTrace
from nn import losses
from nn.activations import apply_activation
from nn.views.diagram.description import format_unit_id, format_weight_id
from nn.views.explorer.network_svg import format_number_id
from nn.views.explorer.pass_context import PassContext

_MAX_UNITS, _MAX_LAYERS, _MAX_PRODUCTS = 6, 12, 1000  # the products are weights times examples
_TOO_LARGE = "it is for at most 12 layers of 6 units, and 1,000 weights times examples"


def build_what_if(context: PassContext) -> dict[str, Any] | str:
    """The `what_if` of a page model, or the reason why the page has none."""
    p, trace = context.p, ProgramTrace()
    if max(p.sizes) > _MAX_UNITS or len(p.sizes) > _MAX_LAYERS or p.m * len(p.grad) > _MAX_PRODUCTS:
        return _TOO_LARGE
    try:
        variables, outputs = trace.call_function(_trace_pass, context, trace)
    except Exception as error:  # a user's function can fail on tracers in any way
        return f"the activation or the loss cannot be traced ({error})"
    symbols = {name: context.notation.get_symbol(name).base for name in ("J", "D", "delta", "m")}
    settings = {"symbols": symbols, "digits": context.typesetter.digits, "m": p.m, "expected_cost": p.J}
    return settings | {"variables": variables, "program": trace.export_program(outputs)}


def _trace_pass(context: PassContext, trace: ProgramTrace) -> tuple[list[WhatIfVariable], dict[str, Any]]:
    """The variables, and the outputs "J", "slope:k" for variable k, and "row:element id"."""
    p, diagram, get_name = context.p, context.diagram, context.notation.get_name
    variables, theta, outputs, offsets, example_losses = [], {}, {}, {}, []
    for weight, value in diagram.get_entries(p.theta).items():
        theta[weight], names = trace.add_input(value), (get_name(q, *weight).base for q in ("theta", "D"))
        variables.append(WhatIfVariable("weight", format_weight_id(*weight), None, *names))
    for row in range(p.m):
        a = [trace.add_input(x) for x in p.X[row].tolist()]
        for j, x in enumerate(a, 1):
            variables.append(WhatIfVariable("input", format_unit_id(1, j), row, get_name("a", 1, j).base))
            outputs[f"{row}:{format_number_id('a', 1, j)}"] = x
        for l, g in enumerate(p.net.activations, 2):
            z = []
            for j in diagram.visible_units[l]:
                offsets[f"{row}:{format_number_id('delta', l, j)}"] = len(variables)
                names = (get_name(quantity, l, j).base for quantity in ("z", "delta"))
                variables.append(WhatIfVariable("sum", format_unit_id(l, j), row, *names))
                terms = (theta[w] * [1.0, *a][w[2]] for w in diagram.get_weights_into(l, j))
                z.append(autodiff.sum(terms) + trace.add_input(0.0))
            a = apply_activation(g, z)
            for quantity, layer in ("z", z), ("a", a):
                outputs |= {f"{row}:{format_number_id(quantity, l, j)}": x for j, x in enumerate(layer, 1)}
        example_losses.append(losses.compute_example_loss(p.loss, g, z, a, p.Y[row].tolist()))
    penalty = losses.compute_penalty([x for (*_, i), x in theta.items() if i], p.lam, p.m)
    outputs["J"] = autodiff.sum(example_losses) / p.m + penalty
    slopes = trace.record_gradient(outputs["J"])
    outputs |= {key: slopes[k] * p.m for key, k in offsets.items()}  # δ is a derivative of one loss, not of J
    return variables, outputs | {f"slope:{k}": slope for k, slope in enumerate(slopes)}
