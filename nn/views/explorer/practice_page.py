"""The page of a practice problem: a step for each number of a pass, which asks for it."""

from collections.abc import Sequence

from autodiff.explorer.model import PageModel, Panel, StepSequence
from autodiff.formulas.blocks import Block, Note
from nn.backpropagation import Pass
from nn.checking.textbook import ReferenceBackprop, list_keys
from nn.notation import UNIT_QUANTITIES, WEIGHT_QUANTITIES
from nn.views.diagram.description import format_unit_id, format_weight_id
from nn.views.explanation.captions import describe_example_index, describe_network
from nn.views.explorer.example_steps import ExampleSteps
from nn.views.explorer.network_svg import compute_edge_styles, format_number_id, get_element_ids
from nn.views.explorer.pass_context import PassContext
from nn.views.explorer.pass_page import format_pass_svg
from nn.views.explorer.questions import make_question, replay_mistakes

# For each kind of question: its chapter, its title and its prompt. The formula is left to the first hint.
_KINDS = {
    "z": ("Forward", "Weighted sum", "What does this unit receive in total, before its activation?"),
    "a": ("Forward", "Activation", "What does this unit send on, after its activation?"),
    "losses": ("Forward", "Loss", "How far is the network from its target, measured by its loss?"),
    "output delta": ("Backward", "Output error", "How fast does the loss change with this unit's sum?"),
    "delta": ("Backward", "Hidden error", "How fast does the loss change with this hidden unit's sum?"),
    "J": ("Cost", "Cost", "What is the cost, the one number that training makes smaller?"),
    "Delta": ("Gradient", "Sum of examples", "What do all the examples contribute to the marked weight?"),
    "D": ("Gradient", "Gradient", "How fast does the cost change with the marked weight?"),
    "theta": ("Update", "Update", "What is the marked weight after one step of gradient descent?"),
}
_LEGEND = "Lines show the weights: blue +, orange −."
_INSTRUCTION = "Work out each number with a calculator, to three significant digits. If stuck, take a hint."


class PracticePageBuilder:
    """`_mistakes` has the replayed results of each quantity that is asked for, in the order of the pass."""

    def __init__(self, p: Pass, digits: int, lr: float | None) -> None:
        self.p, self.lr, self.context = p, lr, PassContext(p, range(p.m), digits)
        # For one example, Δ is only a part of D, and without λ the cost is the loss.
        omitted = ["penalty", *(["Delta"] if p.m == 1 else []), *(["J"] if p.m == 1 and not p.lam else [])]
        keys = [key for key in list_keys(len(p.sizes), lr is not None)[1:] if key[0] not in omitted]
        reference = ReferenceBackprop(p, lr)
        self._mistakes = {key: list(replay_mistakes(reference, key, keys)) for key in keys}

    def build_model(self, notation: str, title: str, introduction: str = "") -> PageModel:
        p, context, diagram = self.p, self.context, self.context.diagram
        examples = [ExampleSteps(context, row, None) for row in range(p.m)]
        notes = [*describe_network(p.net, p.loss), context.narrator.captions.describe_step("conventions")]
        blocks = context.typesetter.format_blocks([Note(introduction), *notes, Note(_INSTRUCTION)])
        styles = compute_edge_styles(diagram.get_entries(p.theta), context.compute_edge_scale(p.theta))
        steps = [Panel(title, blocks, "Start", texts={"legend": _LEGEND}, styles=styles)]
        for example in examples:
            steps += self._build_steps((*UNIT_QUANTITIES, "losses"), example)
        steps += self._build_steps(("J", *WEIGHT_QUANTITIES), examples[-1])
        steps.append(Panel("Finished", [], "End", temporary_texts=steps[-1].temporary_texts))
        steps[0].temporary_texts = steps[1].temporary_texts

        footer = context.format_by_notation(lambda notation: [Note(notation.entry.index_note)])
        if p.m > 1:
            footer += context.typesetter.format_blocks([describe_example_index(context.notation)])
        svg, sequences = format_pass_svg(context, examples), [StepSequence("", steps, [])]
        model = PageModel(f"Practice: {diagram.format_title()}", svg, sequences, footer, problem=title)
        return context.notation.attach_to(model, notation)

    def _build_steps(self, quantities: Sequence[str], example: ExampleSteps) -> list[Panel]:
        """Each step shows the numbers of `example`, but not those that it or a later step asks for."""
        diagram, steps = self.context.diagram, []
        for quantity, l in (key for key in self._mistakes if key[0] in quantities):
            units = [(l, j, 0) for j in diagram.visible_units.get(l, [0])]  # a loss and J have no unit
            indices = [w for w in diagram.weights if w[0] == l] if quantity in WEIGHT_QUANTITIES else units
            steps += [self._build_step(quantity, example.row, *index) for index in indices]
        caption = f"The boxes show <strong>example {example.row}</strong>."
        texts = example.format_all_numbers() | {"caption": caption if self.p.m > 1 else ""}
        for step in reversed(steps):
            texts.pop(step.asked_id, None)
            step.temporary_texts = dict(texts)
        return steps

    def _build_step(self, quantity: str, row: int, l: int, j: int, i: int) -> Panel:
        """The step that asks for one number: of unit j in example `row`, or of the weight (l, j, i)."""
        context, diagram = self.context, self.context.diagram
        chapter, title, prompt = _KINDS["output delta" if (quantity, l) == ("delta", context.L) else quantity]
        chapter = f"Example {row}" if self.p.m > 1 and chapter in ("Forward", "Backward") else chapter
        step = Panel(title, [context.typesetter.format_paragraph(prompt)], chapter)
        step.is_backward = quantity in ("delta", "Delta", "D")
        index: tuple[int, ...] = (row if quantity == "losses" else 0,)
        if quantity in WEIGHT_QUANTITIES:
            step.focused_ids, index = [format_weight_id(l, j, i)], (j - 1, i)
            step.highlighted_ids = get_element_ids([(l, j, i)])
        elif quantity in UNIT_QUANTITIES:
            weights = diagram.get_weights_into(l, j) if quantity == "z" else diagram.get_weights_out_of(l, j)
            step.focused_ids, index = [format_unit_id(l, j)], (row, j - 1)
            step.asked_id = format_number_id(quantity, l, j)
            if quantity != "a":
                step.highlighted_ids = get_element_ids(weights)
                step.edge_labels = context.format_edge_labels(self.p.theta, weights)
        mistakes = {(summary, float(result[index])) for summary, result in self._mistakes[quantity, l]}
        blocks = self._derive_number(quantity, row, l, j, i)
        step.question = make_question(context.typesetter, blocks, mistakes)
        return step

    def _derive_number(self, quantity: str, row: int, l: int, j: int, i: int) -> list[Block]:
        captions, equations = self.context.narrator.captions, self.context.narrator.equations
        example = equations.get_example(row)
        derivations = {
            "z": lambda: example.derive_weighted_sum(l, j),
            "a": lambda: example.derive_activations(l, [j]),
            "losses": lambda: example.derive_loss(),
            "delta": lambda: example.derive_deltas(l, [j], False),
            "J": lambda: equations.derive_cost(),
            "Delta": lambda: [equations.derive_gradient(l, j, i)[0]],
            "D": lambda: [equations.derive_gradient(l, j, i)[-1]],
            "theta": lambda: equations.derive_update(l, j, i, self.lr or 0.0),
        }
        return [captions.describe_step(quantity, l), *derivations[quantity]()]
