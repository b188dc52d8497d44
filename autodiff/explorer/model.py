"""The data that a page displays. Every text in it is HTML, already escaped, unless noted."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from autodiff.drawing.style import NEUTRAL, Scale

PLACEHOLDER_START, PLACEHOLDER_END = "\ue000", "\ue001"  # private-use characters around a name's index

type ElementStyle = tuple[str, float]  # a color, and a magnitude from 0 to 1
NEUTRAL_STYLE: ElementStyle = (NEUTRAL, 0.0)


def compute_style(x: float, scale: Scale) -> ElementStyle:
    """The style of the node or edge that shows x: color by sign, and magnitude relative to `scale`."""
    return scale.get_color(x), round(scale.normalize(x), 3)


@dataclass
class Question:
    """A number that the learner is asked for."""

    name: str
    operands: str  # the numbers that it is computed from
    answer: float
    tolerance: float  # for rounded operands; the page adds one for the last digit that is typed
    mistakes: list[tuple[str, float]]  # the plain-text summary of each known mistake, and its result
    hints: list[str]  # the last has the answer


@dataclass
class WhatIfVariable:
    """An input of the program that recomputes a pass. The names are placeholders."""

    kind: str  # "weight", "input", or "sum" for an offset that is added to a z
    element_id: str
    row: int | None  # the example that it belongs to
    name: str
    gradient_name: str = ""  # its D or δ


@dataclass(eq=False)
class Panel:
    """One step of a page, or the details that a click on the picture opens.

    blocks            the paragraphs, equations and figures of the explanation
    chapter           the group of steps that it belongs to, as plain text
    focused_ids       the elements that are being computed
    highlighted_ids   the elements that they are computed from
    is_backward       whether the animation runs against the direction of the edges
    edge_labels       {edge id: a number to show on it}
    texts, styles     {element id: its content or style}, from this step on
    temporary_texts, temporary_styles   the same, only while this panel is displayed
    sequence_index    for a step that all sequences share: the sequence that the page selects at it
    question, asked_id   in practice: what the step asks for, and the element of the picture that shows it
    """

    title: str
    blocks: list[str]
    chapter: str = ""
    focused_ids: list[str] = field(default_factory=list)
    highlighted_ids: list[str] = field(default_factory=list)
    is_backward: bool = False
    edge_labels: dict[str, str] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    styles: dict[str, ElementStyle] = field(default_factory=dict)
    temporary_texts: dict[str, str] = field(default_factory=dict)
    temporary_styles: dict[str, ElementStyle] = field(default_factory=dict)
    sequence_index: int | None = None
    question: Question | None = None
    asked_id: str = ""


@dataclass
class StepSequence:
    """The steps of one choice, such as an example, and the detail panels, each focused on one element."""

    label: str
    steps: list[Panel]
    details: list[Panel]


@dataclass
class PageModel:
    """A picture, and one or more sequences with equally many steps.

    notes             what can be clicked, and what is omitted
    sequence_title    the plain-text title of the buttons that select a sequence
    is_timeline       whether the steps are points in time: they can be played, and details stay open
                      below the first block of each step
    problem           in practice, the title of the problem, which its variants with other numbers share
    what_if           the program and the variables for what_if.js
    title_suffix      follows the title in the heading, and can hold placeholders
    notation_labels   {key: plain-text label} of each notation; `initial_notation` is an index into them
    expand_name       maps a placeholder's index to its "mathml", "svg" and "text" in each notation
    """

    title: str
    svg: str
    sequences: list[StepSequence]
    notes: list[str]
    sequence_title: str = ""
    is_timeline: bool = False
    problem: str = ""
    what_if: dict[str, Any] | None = None
    title_suffix: str = ""
    notation_labels: dict[str, str] = field(default_factory=dict)
    initial_notation: int = 0
    expand_name: Callable[[int], list[dict[str, str]]] = lambda index: []

    def to_json(self) -> str:
        """The data that player.js reads. Panels and blocks are stored once and referenced by index."""
        panel_indices: dict[Panel, int] = {}
        block_indices: dict[str, int] = {}

        def assign_index[T](item: T, indices: dict[T, int]) -> int:
            return indices.setdefault(item, len(indices))

        sequences = [
            {
                "label": sequence.label,
                "steps": [assign_index(step, panel_indices) for step in sequence.steps],
                "details": {
                    panel.focused_ids[0]: assign_index(panel, panel_indices) for panel in sequence.details
                },
            }
            for sequence in self.sequences
        ]
        panels = [
            vars(panel) | {"blocks": [assign_index(block, block_indices) for block in panel.blocks]}
            for panel in panel_indices
        ]
        fields = vars(self) | {"sequences": sequences, "panels": panels, "blocks": list(block_indices)}
        del fields["expand_name"]
        text = json.dumps(fields, ensure_ascii=False, default=vars)
        # Most names of a large network were in abridged terms, so only those that occur are expanded.
        indices = set(map(int, re.findall(f"{PLACEHOLDER_START}([0-9]+){PLACEHOLDER_END}", text)))
        names = {index: self.expand_name(index) for index in sorted(indices)}
        return f'{{"model": {text}, "names": {json.dumps(names)}}}'
