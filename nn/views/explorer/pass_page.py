"""The page of a Pass: a sequence of steps for each example that is shown, all with the same final steps."""

from collections.abc import Sequence
from html import escape

from autodiff.explorer.model import PageModel, StepSequence
from nn.backpropagation import Pass
from nn.views import pixels
from nn.views.explorer import network_svg
from nn.views.explorer.example_steps import ExampleSteps
from nn.views.explorer.gradient_steps import GradientSteps
from nn.views.explorer.pass_context import PassContext
from nn.views.explorer.what_if import build_what_if


def build_pass_model(
    p: Pass, rows: Sequence[int], notation: str, digits: int, order: pixels.Order | None, lr: float | None
) -> PageModel:
    """`rows` are the examples that have steps of their own. With `lr`, the steps go on to the update."""
    context = PassContext(p, rows, digits)
    examples = [ExampleSteps(context, row, order) for row in rows]
    gradient = GradientSteps(context, examples, lr)
    shared_steps, weight_details = list(gradient.generate_steps()), list(gradient.generate_details())
    sequences = [
        StepSequence(
            str(example.row),
            [*example.generate_steps(), *shared_steps],
            [*example.generate_details(), *weight_details],
        )
        for example in examples
    ]

    J, Delta, D = map(context.notation.get_symbol, ("J", "Delta", "D"))
    notes = ["Click any unit or line for its explanation.", context.typesetter.describe_rounding()]
    if isinstance(what_if := build_what_if(context), str):
        notes.append(escape(f"“What if” is absent: {what_if}."))
    if omissions := context.diagram.describe_omissions():
        notes.append(escape(" ".join([*omissions, "The others still count in every sum."])))
    if len(rows) < p.m:
        notes.append(
            f"{len(rows)} of the {p.m:,} examples are shown, numbered from 0. "
            f"{J}, {Delta} and {D} are those of all {p.m:,}."
        )
    model = PageModel(
        context.diagram.format_title(digits), format_pass_svg(context, examples), sequences, notes, "Example"
    )
    model.what_if = None if isinstance(what_if, str) else what_if
    model.title_suffix = f": {J} = {context.typesetter.format_number(p.J)}"
    return context.notation.attach_to(model, notation)


def format_pass_svg(context: PassContext, examples: Sequence[ExampleSteps]) -> str:
    """The picture, with room in its boxes for the numbers of each of `examples`."""
    texts_by_example = [example.format_all_numbers() for example in examples]

    def make_row(quantity: str, l: int, j: int) -> network_svg.BoxRow:
        numbers = [texts[network_svg.format_number_id(quantity, l, j)] for texts in texts_by_example]
        if quantity != "y":  # room for the numbers that are typed in practice and in what if
            numbers.append("−0.00" if l == 1 else "−0.0000")
        return network_svg.make_box_row(context.notation, quantity, l, j, numbers)

    diagram, L = context.diagram, context.L
    rows = {
        (l, j): [make_row(quantity, l, j) for quantity in context.get_box_quantities(l)]
        for l, j in diagram.units
    }
    targets = {j: make_row("y", L, j) for j in diagram.visible_units[L] if context.has_targets}
    return network_svg.format_network_svg(diagram, rows, targets, has_image=examples[0].image is not None)
