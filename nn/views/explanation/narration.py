"""The steps of a pass, in order. `explain` writes them as a document, and the explorer as panels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from autodiff.formulas.blocks import Block, Caption, Equation, Heading, Note, Section
from autodiff.formulas.expressions import Call, Number, select_largest
from nn.backpropagation import Pass
from nn.equations.worked import PassEquations
from nn.notation import Notation
from nn.views.diagram.layout import WeightIndex
from nn.views.explanation.captions import PassCaptions
from nn.views.explanation.matrix_forms import MAX_WORKED_UNITS, make_matrix_form

_SELECTED_WEIGHT_COUNT = 3  # of a step with too many to work them all


@dataclass
class Step:
    """A section of the narration, with the numbers that it computes.

    quantities           which of z, a, delta, D and theta (updated) it computes
    l, units, weights    for which units of which layer, or for which weights into those units
    worked_units, worked_weights   those whose equations the section shows
    make_matrix_form     gives the equation of the whole layer in a notation, after its last δ
    """

    chapter: str
    section: Section
    quantities: Sequence[str]
    l: int
    units: Sequence[int]
    worked_units: Sequence[int] = ()
    weights: Sequence[WeightIndex] = ()
    worked_weights: Sequence[WeightIndex] = ()
    make_matrix_form: Callable[[Notation], list[Block]] | None = None

    def __post_init__(self) -> None:
        """Say what the section leaves out."""
        worked_count, count = len(self.worked_weights or self.worked_units), len(self.weights or self.units)
        if 0 < worked_count < count:
            kind = "weights, by largest gradient" if self.weights else "units, by largest error or output"
            self.section.blocks.insert(0, Note(f"This step works {worked_count} of {count:,} {kind}."))


class PassNarrator:
    """The steps of one pass. They depend on the notation only through its symbols and layer titles.

    A step is a whole layer. With `visible_units`, {l: [j, …]} as in a picture, the steps cover only those
    units, and take a narrow layer one unit at a time. Units count from 1, and `row`, the example, from 0.
    """

    def __init__(
        self,
        p: Pass,
        notation: Notation,
        digits: int = 4,
        visible_units: Mapping[int, list[int]] | None = None,
    ) -> None:
        self.equations = PassEquations(p, notation, digits)  # which refuses a pass without layers
        self.p, self.notation, self.L = p, notation, len(p.sizes)
        self.captions = PassCaptions(p, notation)
        self._is_by_unit = visible_units is not None
        self._units = visible_units or {l: list(range(1, width + 1)) for l, width in enumerate(p.sizes, 1)}

    def _group_units(self, l: int) -> list[list[int]]:
        """The units of each step through layer l."""
        units = self._units[l]
        return [[j] for j in units] if self._is_by_unit and len(units) <= MAX_WORKED_UNITS else [units]

    def _select_units(self, l: int, units: list[int], row: int) -> list[int]:
        """All of a few units. Of many, those with the largest |δ|, and the predicted output."""
        if len(units) <= MAX_WORKED_UNITS:
            return units
        index = row, np.subtract(units, 1)
        indices = select_largest(abs(np.atleast_2d(self.p.delta[l])[index]), 1 if self._is_by_unit else 2)
        prediction = select_largest(np.atleast_2d(self.p.a[l])[index], 1) if l == self.L else []
        return [units[k] for k in sorted({*indices, *prediction})]

    def _format_unit(self, l: int, j: int) -> str:
        label = self.notation.get_unit_label(l, j)
        return f"unit {j} of {self.notation.get_layer_title(l)}" + (f" ({label})" if label else "")

    def _format_group(self, l: int, units: Sequence[int]) -> str:
        is_one_unit = self._is_by_unit and len(units) == 1
        return self._format_unit(l, units[0]) if is_one_unit else self.notation.get_layer_title(l)

    def _make_title(self, chapter: str, subject: str, row: int) -> Heading:
        return Heading(f"Example {row}, {chapter.lower()}" if self.p.m > 1 else chapter, f": {subject}")

    # One example.

    def generate_example_steps(self, row: int) -> Iterator[Step]:
        """Forward to the loss, and backward to each δ."""
        layers = list(self._units)[1:]
        for l in layers:
            yield from self._generate_forward(l, row)
        blocks = [self.captions.describe_step("losses"), *self.equations.get_example(row).derive_loss()]
        if self.p.m > 1:
            section = Section(Heading(f"Example {row}, loss"), blocks)
        else:
            section = Section(Heading("Cost"), blocks + self.narrate_cost().blocks)
        yield Step("Loss", section, (), self.L, self._units[self.L])
        for l in reversed(layers):
            yield from self._generate_backward(l, row)

    def _generate_forward(self, l: int, row: int) -> Iterator[Step]:
        is_softmax = self.p.net.activations[l - 2] == "softmax"  # no a is known until every z is
        stages = [(units, ["z"] if is_softmax else ["z", "a"]) for units in self._group_units(l)]
        for units, quantities in [*stages, (self._units[l], ["a"])] if is_softmax else stages:
            worked, subject = self._select_units(l, units, row), self._format_group(l, units)
            subject = subject if "z" in quantities else f"the activations of {subject}"
            blocks = self._derive_forward(l, worked, quantities, row)
            section = Section(self._make_title("Forward", subject, row), blocks)
            yield Step("Forward", section, quantities, l, units, worked)

    def _derive_forward(self, l: int, units: list[int], quantities: Sequence[str], row: int) -> list[Block]:
        example, blocks = self.equations.get_example(row), list[Block]()
        if "z" in quantities:
            blocks.append(self.captions.describe_step("z"))
            blocks += [block for j in units for block in example.derive_weighted_sum(l, j)]
        if "a" in quantities:
            blocks += [self.captions.describe_step("a", l), *example.derive_activations(l, units)]
        return blocks

    def _generate_backward(self, l: int, row: int) -> Iterator[Step]:
        groups = self._group_units(l)
        for units in groups:
            # Only the first output shows why g′ cancels under cross-entropy.
            is_repeated = units is not groups[0] and l == self.L and self.p.loss == "cross_entropy"
            worked = self._select_units(l, units, row)
            caption = self.captions.describe_step("repeated cancellation" if is_repeated else "delta", l)
            blocks = [caption, *self.equations.get_example(row).derive_deltas(l, worked, not is_repeated)]
            section = Section(self._make_title("Backward", self._format_group(l, units), row), blocks)
            make_form = partial(make_matrix_form, self.p, l=l, row=row) if units is groups[-1] else None
            yield Step("Backward", section, ["delta"], l, units, worked, make_matrix_form=make_form)

    # The whole batch.

    def narrate_cost(self) -> Section:
        """J from the losses."""
        title = f"Cost of all {self.p.m:,} examples" if self.p.m > 1 else "Cost"
        return Section(Heading(title), [self.captions.describe_step("J"), *self.equations.derive_cost()])

    def generate_gradient_steps(self, shows_sums: bool = True) -> Iterator[Step]:
        """D, from the last layer back. With `shows_sums`, a batch's Δ comes before each."""
        for l, units, weights, worked in self._group_weights():
            subject = f"{self.notation.get_layer_title(l - 1)} to {self._format_group(l, units)}"
            section = Section(Heading(f"Gradient: {subject}"), self._derive_gradient(worked, shows_sums))
            yield Step("Gradient", section, ["D"], l, units, weights=weights, worked_weights=worked)

    def generate_update_steps(self, lr: float) -> Iterator[Step]:
        """One step of gradient descent, in the same order."""
        for l, units, weights, worked in self._group_weights():
            title = Heading(f"Update: the weights into {self._format_group(l, units)}")
            blocks = [block for weight in worked for block in self.equations.derive_update(*weight, lr)]
            section = Section(title, [self.captions.describe_step("theta"), *blocks])
            yield Step("Update", section, ["theta"], l, units, weights=weights, worked_weights=worked)

    def _group_weights(self) -> Iterator[tuple[int, list[int], list[WeightIndex], list[WeightIndex]]]:
        """For each step: a layer, its units, the weights into them, and those that are worked."""
        for l in [l for l in reversed(list(self._units)) if l - 1 in self._units]:
            D, inputs = self.p.D[l - 1], self._units[l - 1]
            columns = [0, *inputs] if self.p.net.has_bias else inputs
            for units in self._group_units(l):
                weights = [(l - 1, j, i) for j in units for i in columns]
                is_narrow = max(len(units), len(inputs)) <= MAX_WORKED_UNITS
                count = len(weights) if is_narrow else _SELECTED_WEIGHT_COUNT
                indices = select_largest((abs(D.item(j - 1, i)) for _, j, i in weights), count)
                yield l, units, weights, [weights[k] for k in indices]

    def _derive_gradient(self, weights: Sequence[WeightIndex], shows_sums: bool = True) -> list[Block]:
        blocks: list[Block] = [self.captions.describe_step("Delta")] if self.p.m > 1 and shows_sums else []
        blocks.append(self.captions.describe_step("D"))
        for weight in weights:
            equations = self.equations.derive_gradient(*weight)
            blocks += equations if shows_sums else equations[-1:]
        return blocks

    # One unit or weight, out of sequence.

    def narrate_unit(self, l: int, j: int, row: int = 0) -> Section:
        """Everything about one unit. Unit 0 is the bias unit."""
        if j == 0:
            caption = Caption("It is always 1, so each weight from it is added as it is.")
            return Section(Heading(f"The bias unit of {self.notation.get_layer_title(l)}"), [caption])
        example, subject = self.equations.get_example(row), self._format_unit(l, j)
        title = Heading(f"Example {row}, {subject}" if self.p.m > 1 else "U" + subject[1:])
        if l == 1:
            caption = Caption("An input is given, not computed. No weight feeds it, so it needs no error.")
            return Section(title, [caption, *example.derive_activations(l, [j])])
        blocks = self._derive_forward(l, [j], ["z", "a"], row)
        blocks += [self.captions.describe_step("delta", l), *example.derive_deltas(l, [j])]
        gradient = example.get_a_gradient(l, j).name
        if not any(isinstance(block, Equation) and block.left.name == gradient for block in blocks):
            caption = Caption("And this is how fast the loss changes with the unit's output, not its sum:")
            blocks += [caption, *example.derive_a_gradient(l, j)]
        return Section(title, blocks)

    def narrate_weight(self, weight: WeightIndex, lr: float | None = None) -> Section:
        """Everything about one weight."""
        (l, j, i), equations = weight, self.equations
        theta, gradient = equations.get_entry("theta", l, j, i), equations.get_entry("D", l, j, i).value
        role = f"carries {self._format_unit(l, i)} to" if i else "is the bias of"
        note = Note(t"{Call('=', (theta.name, Number(theta.value)))} {role} {self._format_unit(l + 1, j)}.")
        blocks = [note, *self._derive_gradient([weight])]
        if gradient:
            effect, step = ("raises", "lowers") if gradient > 0 else ("lowers", "raises")
            blocks.append(Caption(f"Raising this weight {effect} the cost, so gradient descent {step} it."))
        blocks += [] if lr is None else equations.derive_update(l, j, i, lr)
        return Section(Heading(t"The weight {theta.name}"), blocks)
