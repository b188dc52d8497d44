"""The document of a whole pass: its givens, and then its steps."""

from collections.abc import Iterator

from autodiff.formulas.blocks import Block, Given, Heading, Note
from nn.views.explanation import captions, matrix_forms
from nn.views.explanation.figure import make_figure
from nn.views.explanation.narration import PassNarrator

_MAX_WORKED_EXAMPLES = 4  # if every layer is worked in full


def build_walkthrough(narrator: PassNarrator, lr: float | None, answers: bool, formulas: bool) -> list[Block]:
    """The blocks of `nn.explain(p)`. Each step's caption appears once, but not on a sheet or if abridged."""
    p, notation = narrator.p, narrator.notation
    is_abridged = any(map(matrix_forms.is_large, p.theta.values()))
    worked_count = p.m if p.m <= _MAX_WORKED_EXAMPLES and not is_abridged else 1
    blocks = list(_generate_givens(narrator, lr, answers, formulas))
    for row in range(worked_count):
        blocks += [Heading(f"Example {row}")] if p.m > 1 else []
        blocks += matrix_forms.make_example_givens(p, notation, row)
        for step in narrator.generate_example_steps(row):
            blocks += [step.section.title, *step.section.blocks]
            blocks += step.make_matrix_form(notation) if step.make_matrix_form and answers else []
    if p.m > 1:
        title, cost = narrator.narrate_cost()
        omission = Note("The other examples are left out above; nn.explain(p.example(i)) works any one.")
        blocks += [title, omission] if worked_count < p.m else [title]
        blocks += [captions.describe_example_index(notation), *cost]
    for step in narrator.generate_gradient_steps():
        blocks += [step.section.title, *step.section.blocks]
        blocks += matrix_forms.make_matrices(notation, "D", {step.l - 1: p.D[step.l - 1]})
    for step in () if lr is None else narrator.generate_update_steps(lr):
        blocks += [step.section.title, *step.section.blocks]
    first_indices = {x: blocks.index(x) for x in blocks if isinstance(x, captions.StepCaption)}
    kept_indices = first_indices.values() if answers and not is_abridged else ()
    return [x for k, x in enumerate(blocks) if not isinstance(x, captions.StepCaption) or k in kept_indices]


def _generate_givens(
    narrator: PassNarrator, lr: float | None, answers: bool, formulas: bool
) -> Iterator[Block]:
    p, notation, equations = narrator.p, narrator.notation, narrator.equations
    yield from (Heading("Given"), *captions.describe_network(p.net, p.loss))
    yield captions.describe_indices(notation)
    if not formulas:
        yield Note(*narrator.captions.describe_step("conventions").parts)
    yield make_figure(p, notation)
    if answers:
        yield Note("Results are rounded, and are put in with more digits where a calculator needs them.")
    if any(map(matrix_forms.is_large, p.theta.values())):
        yield Note(
            "It is too large to work in full. A long sum shows its largest terms and the total of the "
            "rest; nn.explain(p, node) works any number that is left out."
        )
    if matrices := matrix_forms.make_matrices(notation, "theta", p.theta):
        yield from (matrix_forms.describe_matrices(notation), *matrices)
    scalars = [equations.m] if p.m > 1 or p.lam else []
    scalars += [equations.lam] if p.lam else []
    scalars += [] if lr is None else [equations.make_scalar("lr", lr)]
    yield from (Given(scalar, scalar) for scalar in scalars)
