"""What the page needs to recompute a small pass when a weight, an input or a unit's z is changed."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import autodiff
from autodiff.explorer.model import WhatIf, WhatIfVariable
from autodiff.explorer.program import ProgramTrace
from autodiff.formulas.expressions import Call
from nn import losses
from nn.activations import apply_activation
from nn.equations.symbols import make_symbol
from nn.views.diagram.description import format_unit_id, format_weight_id
from nn.views.explorer.network_svg import format_number_id
from nn.views.explorer.pass_context import PassContext

_MAX_UNITS, _MAX_LAYERS, _MAX_PRODUCTS = 6, 12, 1000  # the products are weights times examples


def build_what_if(context: PassContext) -> WhatIf | str:
    """The program of the pass, or a sentence on why the page has none."""
    p = context.p
    if max(p.sizes) > _MAX_UNITS or len(p.sizes) > _MAX_LAYERS or p.m * len(p.grad) > _MAX_PRODUCTS:
        return (
            f"“What if” is absent: it needs at most {_MAX_LAYERS} layers of {_MAX_UNITS} units, and at most "
            f"{_MAX_PRODUCTS:,} weights × examples."
        )
    variables = list(_generate_variables(context))
    trace = ProgramTrace(len(variables))
    try:
        outputs = trace.call_function(_trace_pass, context, trace)
    except (TypeError, AttributeError) as error:  # a TraceError is a TypeError
        return f"“What if” is absent, because the activation or the loss cannot be traced: {error}."
    symbols = {name: context.notation.get_symbol(name).base for name in ("J", "D", "delta", "lr")}
    return WhatIf(trace.export_program(outputs), variables, symbols, p.J, context.typesetter.digits)


def _generate_variables(context: PassContext) -> Iterator[WhatIfVariable]:
    """The inputs of the program: the weights, then for each example its x and an offset for each z."""
    p, diagram, notation, format_inline = (
        context.p,
        context.diagram,
        context.notation,
        context.typesetter.format_inline,
    )
    for (l, j, i), theta in diagram.get_entries(p.theta).items():
        name, slope = (notation.get_name(quantity, l, j, i) for quantity in ("theta", "D"))
        siblings = [format_weight_id(*weight) for weight in diagram.get_weights_into(l + 1, j)]
        yield WhatIfVariable(
            "weight",
            format_weight_id(l, j, i),
            None,
            theta,
            name.base,
            format_inline(make_symbol(slope)),
            siblings,
        )
    for row, (l, j) in product(range(p.m), diagram.units):
        name = notation.get_name("z" if l > 1 else "a", l, j)
        derivative: Any = Call("∂", (make_symbol(notation.get_symbol("J")), make_symbol(name)))
        if l > 1:  # δ is the derivative of one example's loss, and J is the mean of the losses
            derivative = make_symbol(notation.get_name("delta", l, j))
            derivative = derivative / make_symbol(notation.get_symbol("m")) if p.m > 1 else derivative
        edges = [
            format_weight_id(*weight)
            for weight in diagram.get_weights_into(l, j) or diagram.get_weights_out_of(l, j)
        ]
        kind, value = ("sum", 0.0) if l > 1 else ("input", float(p.X[row, j - 1]))
        yield WhatIfVariable(
            kind, format_unit_id(l, j), row, value, name.base, format_inline(derivative), edges
        )


def _trace_pass(context: PassContext, trace: ProgramTrace) -> dict[str, Any]:
    """J, the value and the slope of each variable, and each example's numbers under "row:element id"."""
    p, diagram, inputs = context.p, context.diagram, iter(trace.inputs)
    theta = {weight: next(inputs) for weight in diagram.weights}
    values, example_losses, outputs, delta_indices = list(theta.values()), [], {}, {}
    for row in range(p.m):
        a = [next(inputs) for _ in range(p.sizes[0])]
        values += a
        outputs |= {f"{row}:{format_number_id('a', 1, j)}": x for j, x in enumerate(a, 1)}
        for l, g in enumerate(p.net.activations, 2):
            z = []
            for j in diagram.visible_units[l]:
                weights = diagram.get_weights_into(l, j)
                z.append(
                    autodiff.dot([theta[w] for w in weights], [a[i - 1] if i else 1.0 for *_, i in weights])
                    + next(inputs)
                )
                delta_indices[f"{row}:{format_number_id('delta', l, j)}"] = len(values)
                values.append(z[-1])
            a = apply_activation(g, z)
            for quantity, layer in ("z", z), ("a", a):
                outputs |= {f"{row}:{format_number_id(quantity, l, j)}": x for j, x in enumerate(layer, 1)}
        example_losses.append(losses.compute_example_loss(p.loss, g, z, a, p.Y[row].tolist()))
    penalty = losses.compute_penalty([x for (*_, i), x in theta.items() if i], p.lam, p.m)
    J = autodiff.sum(example_losses) / p.m + penalty
    slopes = trace.record_gradient(J)
    outputs |= {key: slopes[k] * p.m for key, k in delta_indices.items()}
    for k, (value, slope) in enumerate(zip(values, slopes)):
        outputs |= {f"value:{k}": value, f"slope:{k}": slope}
    return outputs | {"J": J}
