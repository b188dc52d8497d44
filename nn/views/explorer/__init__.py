"""The pages of a Pass and of a History. The page itself, and that of a Value, are in `autodiff.explorer`.

pass_page      the page of a Pass, from pass_context, example_steps (x to δ) and gradient_steps (Δ onwards)
what_if        its program, with which the page recomputes a changed pass
course         practice: a page of problems, each from practice_page and questions
history_page   the page of a History, with its charts and boundary
network_svg    the picture of both
placeholders   all notations in one page
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

import autodiff
from autodiff import Value
from autodiff.explorer import Explorer
from autodiff.validation import describe_type, validate_integer
from nn._internal.validation import validate_nonnegative_float
from nn.backpropagation import Pass
from nn.history import History
from nn.notation import resolve_notation
from nn.views import pixels
from nn.views.explorer.pass_page import build_pass_model
lazy from nn.views.explorer.course import build_practice
lazy from nn.views.explorer.history_page import HistoryPageBuilder

__all__ = ["Explorer", "explore"]

DEFAULT_EXAMPLE_COUNT, MAX_EXAMPLE_COUNT = 8, 16
_MAX_DEFAULT_WEIGHT_NODES = 200_000  # each example that is shown needs a graph with a node for every weight

_DEFAULT_ORDER: Any = sentinel("DEFAULT_ORDER")  # "F", but distinguishable from an explicit order="F"
_OPTION_SCOPES = {"notation": "the Pass or History of a standard nn.MLP"} | dict.fromkeys(
    ("order", "examples", "lr", "practice"), "the Pass of a standard nn.MLP"
)


def explore(
    subject: Pass | Value | History,
    notation: str = "theta",
    digits: int = 4,
    *,
    order: pixels.Order | None = _DEFAULT_ORDER,
    examples: Iterable[int] | None = None,
    lr: float | None = None,
    practice: bool = False,
) -> Explorer:
    """A page that steps through a pass, a Value's graph or a History's epochs. No `.grad` is changed.

    notation   the one that the page opens in: "theta", "W", "nielsen", "deeplearning.ai" or "bishop"
    digits     significant digits
    order      how an input image was unrolled: by column ("F", the default) or row ("C"); None shows no image
    examples   the rows of a batch to step through, from 0; by default up to eight, evenly spaced
    lr         a learning rate, with which the steps go on to the weight update
    practice   ask for each number of a small pass instead of showing it, and offer further problems like it

    A notebook displays the page inline, and `.save(path)` writes it as one HTML file.
    """
    validate_integer("digits", digits, 1, 17)
    is_set = {
        "notation": resolve_notation(notation) != "theta",
        "order": order is not _DEFAULT_ORDER,
        "examples": examples is not None,
        "lr": lr is not None,
        "practice": practice,
    }
    options = [name for name in is_set if is_set[name]]
    if isinstance(subject, Value):
        _reject_options(options, "a Value")
        return autodiff.explore(subject, digits)
    if isinstance(subject, History):
        _reject_options(options, "a History", allowed="notation")
        if not subject.problem.has_layers:
            raise TypeError(
                "nn.explore shows the History of an nn.MLP, but this trained another model: use "
                "nn.plot_cost(history), or explore a pass, nn.backprop(history.snapshots[epoch], x, y)"
            )
        return Explorer(HistoryPageBuilder(subject, digits).build_model(notation))
    if not isinstance(subject, Pass):
        hint = "; call nn.backprop(net, X, Y) first" if hasattr(subject, "parameters") else ""
        raise TypeError(
            "nn.explore takes a Pass (from nn.backprop), a Value or a History (from nn.train), but got "
            f"{describe_type(subject)}{hint}"
        )
    if not subject.net.is_standard:
        _reject_options(options, "that of another model")
        if subject.m > 1:
            raise ValueError(
                "nn.explore shows a model other than a standard nn.MLP as the graph of one example, but this "
                f"pass has {subject.m:,}: explore p.example(i), or draw the batch with nn.draw(p)"
            )
        return autodiff.explore(subject.root, digits)
    lr = None if lr is None else validate_nonnegative_float(lr, "lr")
    if practice:
        if examples is not None or order is not _DEFAULT_ORDER:
            raise ValueError(
                "practice=True asks for every example and shows no image: omit examples= and order="
            )
        return build_practice(subject, notation, digits, lr)
    rows = _select_examples(subject) if examples is None else _validate_examples(examples, subject.m)
    return Explorer(build_pass_model(subject, rows, notation, digits, _validate_order(order, subject), lr))


def _reject_options(options: Sequence[str], subject_name: str, allowed: str = "") -> None:
    for name in options:
        if name != allowed:
            raise ValueError(
                f"{name}= applies only to {_OPTION_SCOPES[name]}, not to {subject_name}: omit it"
            )


def _validate_order(order: pixels.Order | None, p: Pass) -> pixels.Order | None:
    if order is _DEFAULT_ORDER:
        return "F"
    if order is not None and pixels.fold_input_image(p.X[0], pixels.validate_order(order)) is None:
        sides = pixels.IMAGE_SIDES
        raise ValueError(
            f"order={order!r} has no effect, since {p.sizes[0]:,} inputs are not a square image with a side "
            f"of {sides[0]} to {sides[-1]} pixels: omit it"
        )
    return order


def _select_examples(p: Pass) -> list[int]:
    """Evenly spaced rows: fewer for a large network, but at least two of a batch."""
    count = min(p.m, DEFAULT_EXAMPLE_COUNT, max(2, _MAX_DEFAULT_WEIGHT_NODES // len(p.grad)))
    return [round(row) for row in np.linspace(0, p.m - 1, count)]


def _validate_examples(examples: Iterable[int], m: int) -> list[int]:
    """`examples` as distinct row indices below m."""
    expected = f"examples must be a list of 1 to {MAX_EXAMPLE_COUNT} row indices, such as [0, 3]"
    if not np.iterable(examples):
        raise TypeError(f"{expected}, but got {examples!r}")
    items = list(islice(examples, MAX_EXAMPLE_COUNT + 1))
    if not 1 <= len(items) <= MAX_EXAMPLE_COUNT:
        raise ValueError(f"{expected}, but got {'more' if items else 'none'}")
    rows = [validate_integer("each of examples", item, 0, m - 1) for item in items]
    if duplicates := [row for row in rows if rows.count(row) > 1]:
        raise ValueError(f"examples lists row {duplicates[0]} twice, but each row can be shown only once")
    return rows
