"""The panels that follow the last δ (Δ, D and the update), and the details of the weights."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from autodiff.drawing.style import Scale
from autodiff.explorer.model import NEUTRAL_STYLE, Panel
from autodiff.formatting import format_count
from autodiff.formulas.blocks import Block, Equation, Heading, Note, Section
from autodiff.formulas.expressions import Call, Formula, NamedValue, Text, select_largest
from nn._internal.validation import Array
from nn.equations.symbols import make_symbol
from nn.views.diagram.description import format_unit_id, format_weight_id
from nn.views.diagram.layout import WeightIndex
from nn.views.explanation.captions import describe_example_index
from nn.views.explanation.narration import Step
from nn.views.explorer.example_steps import ExampleSteps
from nn.views.explorer.network_svg import compute_edge_styles, get_element_ids
from nn.views.explorer.pass_context import PassContext

type Matrices = Mapping[int, Array]  # shaped like Θ


class GradientSteps:
    """The panels that all examples share."""

    def __init__(self, context: PassContext, examples: Sequence[ExampleSteps], lr: float | None) -> None:
        self.context, self.p, self.examples, self.lr = context, context.p, examples, lr
        self._narrator, self._typesetter = context.narrator, context.typesetter
        self._diagram = context.diagram
        self._index_note = self._typesetter.format_aside(*describe_example_index(context.notation).parts)
        self._omitted_count = self.p.m - len(context.rows)
        # `_totals[k]` is Δ after k of the shown examples. An example's term is the Δ of its own pass.
        self._totals: list[Matrices] = [{l: np.zeros_like(Delta) for l, Delta in self.p.Delta.items()}]
        for row in context.rows:
            terms = self._narrator.equations.get_example(row).p.Delta
            self._totals.append({l: total + terms[l] for l, total in self._totals[-1].items()})
        if not self._omitted_count:
            self._totals[-1] = self.p.Delta  # the same sum, but for the order of its roundings

    def generate_steps(self) -> Iterator[Panel]:
        """For a batch J and Δ, then D, and with `lr` the update."""
        context, typesetter, narrator, p = self.context, self._typesetter, self._narrator, self.p
        if p.m > 1:
            panel = typesetter.make_panel(narrator.narrate_cost(), "Sum")
            panel.blocks.append(self._index_note)
            yield from (panel, *self._generate_accumulation())

        scale = context.compute_edge_scale(p.D)
        first, *others = self._generate_panels(narrator.generate_gradient_steps(shows_sums=False), p.D, scale)
        # From here on the edges show D, and those that have none yet are grey.
        first.texts = {"legend": context.format_legend("gradient", "D", scale)}
        first.styles = {format_weight_id(*w): NEUTRAL_STYLE for w in self._diagram.weights} | first.styles
        blocks = typesetter.format_blocks([narrator.captions.describe_step("theta")])
        blocks += context.format_matrices("D", p.D)
        blocks.append(typesetter.format_aside("Click any line to see its gradient worked out."))
        yield from (first, *others, Panel("The whole gradient", blocks, "Gradient"))
        if self.lr is None:
            return

        new_theta = dict(p.step(self.lr).theta)
        scale = context.compute_edge_scale(p.theta, new_theta)
        first, *others = self._generate_panels(narrator.generate_update_steps(self.lr), new_theta, scale)
        first.texts = {"legend": context.format_legend("weight", "theta", scale)}
        first.styles = compute_edge_styles(self._diagram.get_entries(p.theta), scale) | first.styles
        summary = typesetter.format_paragraph(
            "That completes one step of gradient descent. The next step repeats both passes with these new "
            "weights; the boxes still show the numbers of the old ones."
        )
        blocks = [summary, *context.format_matrices("theta", new_theta)]
        yield from (first, *others, Panel("The new weights", blocks, "Update"))

    def _generate_panels(self, steps: Iterable[Step], results: Matrices, scale: Scale) -> Iterator[Panel]:
        """A panel for each step, whose weights then show their entries of `results`."""
        for step in steps:
            weights, worked = step.weights, step.worked_weights
            panel = self._typesetter.make_panel(step.section, step.chapter)
            panel.highlighted_ids, panel.is_backward = get_element_ids(weights), step.chapter == "Gradient"
            panel.styles = compute_edge_styles(self._diagram.get_entries(results, weights), scale)
            if len(step.units) == 1:
                panel.focused_ids, labeled = [format_unit_id(step.l, *step.units)], weights
            else:
                panel.focused_ids, labeled = [format_weight_id(*weight) for weight in worked], worked
            panel.edge_labels = self.context.format_edge_labels(results, labeled)
            yield panel

    def _generate_accumulation(self) -> Iterator[Panel]:
        """One weight's Δ, as each shown example is added to it, and then all the others."""
        context, totals, equations = self.context, self._totals, self._narrator.equations
        weights = [weight for weight in self._diagram.weights if weight[2]]  # a bias's term has no input
        (index,) = select_largest(map(abs, self._diagram.get_entries(self.p.Delta, weights).values()), 1)
        l, j, i = weight = weights[index]
        name, shown_scale = equations.get_entry("Delta", l, j, i).name, context.compute_edge_scale(*totals)

        def build_panel(
            subject: str, before: Matrices, after: Matrices, term: Formula, scale: Scale
        ) -> Panel:
            total = NamedValue(Call("new", (name,)), after[l].item(j - 1, i))
            equation = Equation(total, NamedValue(name, before[l].item(j - 1, i)) + term)
            caption = self._narrator.captions.describe_step("Delta")
            blocks: list[Block] = [caption, Note("For the weight that is marked:"), equation]
            panel = self._typesetter.make_panel(Section(Heading(f"Sum: add {subject}"), blocks), "Sum")
            panel.blocks += [*context.format_matrices("Delta", after), self._index_note]
            panel.focused_ids, panel.is_backward = [format_weight_id(*weight)], True
            panel.edge_labels = context.format_edge_labels(after, [weight])
            panel.texts = {"legend": context.format_legend("running total", "Delta", scale)}
            panel.styles = compute_edge_styles(self._diagram.get_entries(after), scale)
            return panel

        for k, row in enumerate(context.rows):
            term = equations.make_example_term(l, j, i, row)
            panel = build_panel(f"example {row}", totals[k], totals[k + 1], term, shown_scale)
            panel.sequence_index = k
            yield panel
        if count := self._omitted_count:
            Delta, subject = self.p.Delta, f"the other {format_count(count, 'example')}"
            term = NamedValue(Text(f"({count:,} more terms)"), (Delta[l] - totals[-1][l]).item(j - 1, i))
            panel = build_panel(subject, totals[-1], Delta, term, context.compute_edge_scale(Delta))
            panel.temporary_texts = {
                key: "" if key == "image" else "·" for key in self.examples[0].format_all_numbers()
            }
            panel.temporary_texts["caption"] = "The boxes are empty: each example has its own numbers."
            panel.temporary_styles = {format_unit_id(*unit): NEUTRAL_STYLE for unit in self._diagram.units}
            yield panel

    def generate_details(self) -> Iterator[Panel]:
        """A panel for each weight."""
        for weight in self._diagram.weights:
            section = self._narrator.narrate_weight(weight, self.lr)
            panel = self._typesetter.make_panel(section, is_backward=True)
            panel.focused_ids, panel.highlighted_ids = [format_weight_id(*weight)], get_element_ids([weight])
            if self.p.m > 1:  # after the weight's value and the caption on Δ
                panel.blocks.insert(2, self._format_accumulation_table(weight))
                panel.blocks.append(self._index_note)
            yield panel

    def _format_accumulation_table(self, weight: WeightIndex) -> str:
        """Each example's term of one weight's Δ, and the running total."""
        (l, j, i), equations, notation = weight, self._narrator.equations, self.context.notation
        deltas, inputs = equations.get_factors(*weight)
        table: list[list[str | float]] = []
        for row, total in zip(self.context.rows, self._totals[1:]):
            term = equations.get_example(row).p.Delta[l][j - 1, i]
            table.append([str(row), deltas[row], inputs[row], term, total[l][j - 1, i]])
        if self._omitted_count:
            shown_total, total = self._totals[-1][l][j - 1, i], self.p.Delta[l][j - 1, i]
            table.append([format_count(self._omitted_count, "other"), "", "", total - shown_total, total])
        delta = make_symbol(notation.get_name("delta", l + 1, j))
        source = make_symbol(notation.get_name("a", l, i)) if i else "input"
        return self._typesetter.format_table(["example", delta, source, "term", "total"], table)
