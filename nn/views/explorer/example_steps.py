"""The steps of one example, forward to its loss and backward to each δ, and the details of its units."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

import numpy as np
from numpy.typing import NDArray

from autodiff.drawing.style import truncate_text
from autodiff.explorer.markup import format_element
from autodiff.explorer.model import ElementStyle, Panel, compute_style
from nn.notation import UNIT_QUANTITIES
from nn.views import pixels
from nn.views.diagram.description import MAX_NAME_LENGTH, format_unit_id
from nn.views.explanation.captions import describe_indices
from nn.views.explanation.matrix_forms import make_example_givens
from nn.views.explanation.narration import Step
from nn.views.explorer import network_svg
from nn.views.explorer.network_svg import format_number_id, format_target_id, get_element_ids
from nn.views.explorer.pass_context import PassContext


class ExampleSteps:
    """The panels of one row of a pass."""

    def __init__(self, context: PassContext, row: int, order: pixels.Order | None) -> None:
        self.context, self.row, self.p = context, row, context.p
        self._typesetter, self._diagram = context.typesetter, context.diagram
        self._visible_units = context.diagram.visible_units
        self.image = pixels.fold_input_image(self.p.X[row], order)

    # The picture.

    def _format_numbers(self, l: int, units: Iterable[int], quantities: Sequence[str]) -> dict[str, str]:
        box_quantities = [q for q in self.context.get_box_quantities(l) if q in quantities]
        values = {(q, l, j): self.context.get_value(q, l, j, self.row) for j in units for q in box_quantities}
        return {format_number_id(*key): self._typesetter.format_number(x) for key, x in values.items()}

    def _format_givens(self) -> dict[str, str]:
        """The texts that are known from the start: x, y and the image."""
        context, texts = self.context, self._format_numbers(1, self._visible_units[1], ["a"])
        for j in self._visible_units[context.L] if context.has_targets else []:
            target = self.p.Y[self.row, j - 1]
            texts[format_number_id("y", context.L, j)] = self._typesetter.format_number(target)
        return texts if self.image is None else texts | {"image": network_svg.format_image(self.image)}

    def format_all_numbers(self) -> dict[str, str]:
        """Every text of the picture once both passes are done."""
        texts = self._format_givens()
        for l, units in self._visible_units.items():
            texts |= self._format_numbers(l, units, UNIT_QUANTITIES)
        return texts

    def compute_unit_styles(self, units: Iterable[tuple[int, int]]) -> dict[str, ElementStyle]:
        """The fills of these units, by their δ."""
        deltas = {(l, j): self.context.get_value("delta", l, j, self.row) for l, j in units if l > 1}
        return {
            format_unit_id(*unit): compute_style(x, self.context.delta_scale) for unit, x in deltas.items()
        }

    def format_caption(self, has_prediction: bool = True) -> str:
        """Which example the boxes show, and for a classifier its target and predicted classes."""
        p, rule = self.p, self.context.decision_rule
        row = self.row if p.m > 1 else p.row
        sentences = [] if row is None else [f"The boxes show {format_element('strong', f'example {row}')}."]
        if rule is not None:
            sentences.append(f"The target is {self._format_class(rule.is_positive[self.row])}.")
        if rule is not None and has_prediction:
            outputs = np.atleast_2d(p.a[self.context.L])[self.row]
            is_predicted = outputs >= (outputs.max() if rule.threshold is None else rule.threshold)
            prediction = f"The network predicts {self._format_class(is_predicted)}."
            sentences.append("The largest outputs are tied." if is_predicted.sum() > 1 else prediction)
        return " ".join(sentences)

    def _format_class(self, is_positive: NDArray[np.bool_]) -> str:
        """The class of the one positive output, or of a single output that is positive or not."""
        class_names, is_binary = self.p.net.class_names or (), len(is_positive) == 1
        k = int(is_positive[0]) if is_binary else int(is_positive.argmax())
        default = f"the {'positive' if k else 'negative'} class" if is_binary else f"output {k + 1}"
        name = class_names[k] if len(class_names) > 1 else default
        return format_element("strong", escape(truncate_text(name, MAX_NAME_LENGTH)))

    # The steps.

    def generate_steps(self) -> Iterator[Panel]:
        """The givens, and a panel for each of the narrator's steps."""
        yield self._build_opening()
        yield from map(self._build_panel, self.context.narrator.generate_example_steps(self.row))

    def _build_opening(self) -> Panel:
        context, typesetter, p = self.context, self._typesetter, self.p
        blocks = typesetter.format_blocks([context.narrator.captions.describe_step("goal")])
        blocks += context.format_by_notation(lambda notation: make_example_givens(p, notation, self.row))
        blocks += context.format_matrices("theta", p.theta)
        for k, notation in enumerate(context.notation.notations):
            note = typesetter.format_aside(
                "Each box is a unit and each line a weight. ", *describe_indices(notation).parts
            )
            blocks.append(format_element("div", note, data_notation=k))
        scale = context.compute_edge_scale(p.theta)
        texts = {
            "caption": self.format_caption(False),
            "legend": context.format_legend("weight", "theta", scale),
        }
        return Panel(
            f"The network and example {self.row}" if p.m > 1 else "The network and its example",
            blocks,
            "Start",
            texts=self._format_givens() | texts,
            styles=network_svg.compute_edge_styles(self._diagram.get_entries(p.theta), scale),
        )

    def _build_panel(self, step: Step) -> Panel:
        context, l, units = self.context, step.l, step.units
        panel = self._typesetter.make_panel(step.section, step.chapter)
        panel.is_backward = step.chapter == "Backward"
        panel.texts = self._format_numbers(l, units, step.quantities)
        if l == context.L and "a" in step.quantities and units[-1] == self._visible_units[l][-1]:
            panel.texts["caption"] = self.format_caption()

        weights = [w for j in units for w in self._diagram.get_weights_into(l, j) if "z" in step.quantities]
        if panel.is_backward:
            weights = [w for j in units for w in self._diagram.get_weights_out_of(l, j)]
            panel.styles = self.compute_unit_styles((l, j) for j in units)
        panel.focused_ids = [format_unit_id(l, j) for j in step.worked_units]
        ids = [*(format_unit_id(l, j) for j in units), *get_element_ids(weights)]
        if l == context.L and step.chapter != "Forward":  # the loss and its δ read the outputs and targets
            for j in self._visible_units[l] if self.p.net.activations[-1] == "softmax" else units:
                ids += [format_unit_id(l, j), format_target_id(j)]
        panel.highlighted_ids = list(dict.fromkeys(ids))
        if len(units) == 1:
            panel.edge_labels = context.format_edge_labels(self.p.theta, weights)
        if step.make_matrix_form:
            panel.blocks += context.format_by_notation(step.make_matrix_form)
        return panel

    def generate_details(self) -> Iterator[Panel]:
        """A panel for each unit."""
        for l, j in network_svg.list_units(self._diagram):
            weights = self._diagram.get_weights_into(l, j) + self._diagram.get_weights_out_of(l, j)
            panel = self._typesetter.make_panel(self.context.narrator.narrate_unit(l, j, self.row))
            panel.focused_ids, panel.highlighted_ids = [format_unit_id(l, j)], get_element_ids(weights)
            if j:
                panel.texts = self._format_numbers(l, [j], UNIT_QUANTITIES)
                panel.styles = self.compute_unit_styles([(l, j)])
            yield panel
