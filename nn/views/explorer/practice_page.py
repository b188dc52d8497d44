"""The page of a practice problem: a step for each number of a pass, which asks for it."""

from collections.abc import Iterator, Sequence

from autodiff.explorer.model import NEUTRAL_STYLE, ElementStyle, PageModel, Panel, StepSequence
from autodiff.formulas.blocks import Block, Note
from nn.backpropagation import Pass
from nn.views.diagram.description import format_unit_id, format_weight_id
from nn.views.diagram.layout import WeightIndex
from nn.views.explanation.captions import describe_example_index, describe_network
from nn.views.explorer.example_steps import ExampleSteps
from nn.views.explorer.network_svg import (
    compute_edge_styles,
    format_number_id,
    format_target_id,
    get_element_ids,
)
from nn.views.explorer.pass_context import PassContext
from nn.views.explorer.pass_page import format_pass_svg
from nn.views.explorer.questions import MistakeTable, make_question

MAX_UNITS, MAX_LAYERS, MAX_EXAMPLES = 6, 6, 4

# For each kind of question: its title, and what its number means. The formula is left to the first hint.
_KINDS = {
    "z": ("Weighted sum", "What does this unit receive in total, before its activation?"),
    "a": ("Activation", "What does this unit send on, after its activation?"),
    "losses": ("Loss", "How far is the network from its target, by its loss?"),
    "output delta": ("Output error", "How fast does the loss change with this unit's weighted sum?"),
    "delta": ("Hidden error", "How fast does the loss change with this hidden unit's weighted sum?"),
    "J": ("Cost", "What is the cost, the one number that training makes smaller?"),
    "Delta": ("Total over the examples", "What do all the examples contribute to the marked weight?"),
    "D": ("Gradient", "How fast does the cost change with the marked weight?"),
    "theta": ("Update", "What is the marked weight after one step of gradient descent?"),
}
_INSTRUCTION = (
    "You work out each number, with a calculator. Three significant digits are enough. If you are stuck, "
    "ask for a hint."
)


def validate_practice_size(sizes: Sequence[int], example_count: int) -> None:
    """Raise a ValueError unless every number of such a pass fits in the picture and can be worked by hand."""
    if max(sizes) > MAX_UNITS or len(sizes) > MAX_LAYERS or example_count > MAX_EXAMPLES:
        raise ValueError(
            f"practice takes at most {MAX_LAYERS} layers of {MAX_UNITS} units and {MAX_EXAMPLES} examples, "
            f"but got sizes={list(sizes)} and m={example_count:,}: try nn.make_exercise([2, 2, 1])"
        )


class PracticePageBuilder:
    """`_texts` and `_styles` are the picture so far: an answer enters them after its step is built."""

    def __init__(self, p: Pass, digits: int, lr: float | None) -> None:
        self.p, self.lr, self.context = p, lr, PassContext(p, range(p.m), digits)
        self._equations, self._captions = self.context.narrator.equations, self.context.narrator.captions
        self._typesetter, self._diagram = self.context.typesetter, self.context.diagram
        self._examples = [ExampleSteps(self.context, row, None) for row in range(p.m)]
        self._mistakes = MistakeTable(p, lr)
        self._texts: dict[str, str] = {}
        self._styles: dict[str, ElementStyle] = {}

    def build_model(self, notation: str, lesson: str = "", introduction: str = "") -> PageModel:
        """The models of a page that have the same `lesson` are one problem with different numbers."""
        p, context = self.p, self.context
        self._start_example(0)
        notes = [Note(introduction)] if introduction else []
        notes += [*describe_network(p.net, p.loss), self._captions.describe_conventions()]
        blocks = self._typesetter.format_blocks([*notes, Note(_INSTRUCTION)])
        steps = [self._build_panel(lesson or "Work this pass by hand", blocks, "Start")]
        for row in range(p.m):
            steps += self._generate_example_steps(row)
        steps += self._generate_weight_steps()
        steps.append(self._build_panel("Finished", [], "End"))
        svg, title = format_pass_svg(context, self._examples), self._diagram.format_title()
        model = PageModel(f"Practice: {title}", svg, [StepSequence("", steps, [])], [], is_practice=True)
        model.lesson = lesson
        model.notes += context.format_by_notation(lambda notation: [Note(notation.entry.index_note)])
        model.notes += self._typesetter.format_blocks(
            [describe_example_index(context.notation)] if p.m > 1 else []
        )
        return context.notation.attach_to(model, notation)

    def _build_panel(self, title: str, blocks: list[str], chapter: str) -> Panel:
        texts, styles = dict(self._texts), dict(self._styles)
        return Panel(title, blocks, chapter, temporary_texts=texts, temporary_styles=styles)

    def _build_step(
        self, quantity: str, l: int, index: tuple[int, ...], chapter: str, blocks: Sequence[Block]
    ) -> Panel:
        """The step that asks for entry `index` of `quantity` in layer l, which `blocks` work out."""
        kind, prompt = _KINDS["output delta" if (quantity, l) == ("delta", self.context.L) else quantity]
        step = self._build_panel(kind, [self._typesetter.format_paragraph(prompt)], chapter)
        mistakes = self._mistakes.list_answers((quantity, l), index)
        step.question = make_question(self._typesetter, kind, blocks, mistakes)
        step.is_backward = quantity in ("delta", "Delta", "D")
        return step

    def _show_edges(self, noun: str, quantity: str, weights: Sequence[WeightIndex]) -> None:
        """Color the edges of `weights` by `quantity`, and the others grey."""
        matrices = getattr(self.p, quantity)
        scale = self.context.compute_edge_scale(matrices)
        self._styles = {format_weight_id(*weight): NEUTRAL_STYLE for weight in self._diagram.weights}
        self._styles |= compute_edge_styles(self._diagram.get_entries(matrices, weights), scale)
        symbol = self.context.notation.get_symbol(quantity)
        self._texts["legend"] = f"Lines show the {noun} {symbol}: blue is positive and orange negative."

    def _start_example(self, row: int) -> None:
        numbers = self._examples[row].format_all_numbers()
        self._texts = {key: text for key, text in numbers.items() if key.startswith(("a-1-", "y-"))}
        self._texts["caption"] = f"The boxes show <strong>example {row}</strong>." if self.p.m > 1 else ""
        self._show_edges("weight", "theta", self._diagram.weights)

    def _generate_example_steps(self, row: int) -> Iterator[Panel]:
        example, captions, L = self._equations.get_example(row), self._captions, self.context.L
        units, numbers = self._diagram.visible_units, self._examples[row].format_all_numbers()
        output_ids = [key for j in units[L] for key in (format_unit_id(L, j), format_target_id(j))]
        forward, backward = ("Forward", "Backward") if self.p.m == 1 else [f"Example {row}"] * 2

        def build_step(
            quantity: str, l: int, j: int, blocks: list[Block], weights: list[WeightIndex]
        ) -> Panel:
            step = self._build_step(
                quantity, l, (row, j - 1), backward if quantity == "delta" else forward, blocks
            )
            step.focused_ids = [format_unit_id(l, j)]
            step.highlighted_ids = [
                format_unit_id(l, j),
                format_target_id(j) if l == L else "",
                *get_element_ids(weights),
            ]
            step.edge_labels = self.context.format_edge_labels(self.p.theta, weights)
            step.asked_id = format_number_id(quantity, l, j)
            self._texts[step.asked_id] = numbers[step.asked_id]
            return step

        self._start_example(row)
        for l in range(2, L + 1):  # a softmax needs every z of its layer before any a
            for j in units[l]:
                blocks = [captions.describe_weighted_sum(), *example.derive_weighted_sum(l, j)]
                yield build_step("z", l, j, blocks, self._diagram.get_weights_into(l, j))
            for j in units[l]:
                yield build_step(
                    "a", l, j, [captions.describe_activation(l), *example.derive_activations(l, [j])], []
                )
        step = self._build_step(
            "losses", 0, (row,), forward, [captions.describe_loss(), *example.derive_loss()]
        )
        step.highlighted_ids = output_ids
        yield step
        for l in range(L, 1, -1):
            for j in units[l]:
                blocks = [captions.describe_delta(l), *example.derive_deltas(l, [j], False)]
                yield build_step("delta", l, j, blocks, self._diagram.get_weights_out_of(l, j))

    def _generate_weight_steps(self) -> Iterator[Panel]:
        """J unless it is the loss, then Δ in a batch, D, and with `lr` the update."""
        p, batch, captions = self.p, self._equations.batch, self._captions
        weights = sorted(self._diagram.weights, key=lambda weight: -weight[0])
        if p.m > 1 or p.lam:
            yield self._build_step("J", 0, (0,), "Cost", [captions.describe_cost(), *batch.derive_cost()])
        for quantity, chapter in {"Delta": "Sum", "D": "Gradient", "theta": "Update"}.items():
            if (quantity == "Delta" and p.m == 1) or (quantity == "theta" and self.lr is None):
                continue
            for k, (l, j, i) in enumerate(weights):
                *total, gradient = batch.derive_gradient(l, j, i)
                if quantity == "theta":
                    self._show_edges("weight", "theta", weights)
                    blocks = [captions.describe_update(), *batch.derive_update(l, j, i, self.lr or 0.0)]
                elif quantity == "Delta":
                    self._show_edges("total", "Delta", weights[:k])
                    blocks = [captions.describe_accumulation(), *total]
                else:
                    self._show_edges("gradient", "D", weights[:k])
                    blocks = [captions.describe_gradient(), gradient]
                step = self._build_step(quantity, l, (j - 1, i), chapter, blocks)
                step.focused_ids, step.highlighted_ids = (
                    [format_weight_id(l, j, i)],
                    get_element_ids([(l, j, i)]),
                )
                step.edge_labels = {format_weight_id(l, j, i): "?"}
                yield step
        self._show_edges("gradient", "D", weights)
