"""Practice pages with several problems: a given pass and others like it, or a course."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from autodiff.explorer import Explorer
from nn.backpropagation import Pass
from nn.checking.homework.exercise import make_exercise
from nn.views.explorer.practice_page import PracticePageBuilder

_MAX_UNITS, _MAX_LAYERS, _MAX_EXAMPLES = 6, 6, 4  # so that the picture has every number
_VARIANT_COUNT = 3  # of each problem, with different numbers
_BATCH = "A batch with λ"
_COURSE: dict[str, tuple[Sequence[int], str]] = {
    "One neuron": ([2, 1], "Go forward to the loss, then back to find how each weight affects it."),
    "A chain of two": ([1, 1, 1], "The first neuron reaches the loss only through the second."),
    "A hidden layer": ([2, 2, 1], "Two hidden units share the error of one output."),
    "Two outputs": ([2, 2, 2], "Each hidden unit now reaches the loss by two paths, and both count."),
    _BATCH: ([1, 1, 1], "Two examples share the weights, and large weights are penalised."),
}


def build_course(sizes: Sequence[int] | None, notation: str, seed: int, loss: str) -> Explorer:
    """The page of the default course or, with `sizes`, of that network with one example and then a batch."""
    course = {"One example": (sizes, ""), _BATCH: (sizes, _COURSE[_BATCH][1])} if sizes else _COURSE
    models = []
    for index, (title, (problem_sizes, introduction)) in enumerate([*course.items()] * _VARIANT_COUNT):
        examples, lam = (2, 0.5) if title == _BATCH else (1, 0)
        _validate_size(problem_sizes, examples)
        p = make_exercise(problem_sizes, [seed, index], examples=examples, lam=lam, loss=loss)
        models.append(PracticePageBuilder(p, 4, None).build_model(notation, title, introduction))
    return Explorer(*models)


def build_practice(p: Pass, notation: str, digits: int, lr: float | None) -> Explorer:
    """The page of `p`, and of further problems with the same shape, activations and loss."""
    _validate_size(p.sizes, p.m)
    *hidden, output = p.net.activations
    options: dict[str, Any] = {"activation": hidden, "output": output, "loss": p.loss, "bias": p.net.has_bias}
    models = [PracticePageBuilder(p, digits, lr).build_model(notation, "Problem 1")]
    # A deep network may have no exercise, and a user's own function may reject random data.
    with suppress(ValueError, ArithmeticError, IndexError):
        for number in range(2, _VARIANT_COUNT + 1):  # seeded by J, so that the same page keeps its progress
            other = make_exercise(p.sizes, [abs(hash(p.J)), number], examples=p.m, lam=p.lam, **options)
            models.append(PracticePageBuilder(other, digits, lr).build_model(notation, f"Problem {number}"))
    return Explorer(*models)


def _validate_size(sizes: Sequence[int], example_count: int) -> None:
    if max(sizes) > _MAX_UNITS or len(sizes) > _MAX_LAYERS or example_count > _MAX_EXAMPLES:
        raise ValueError(
            f"practice takes at most {_MAX_LAYERS} layers of {_MAX_UNITS} units and {_MAX_EXAMPLES} "
            f"examples, but got sizes {list(sizes)} and m = {example_count:,}: choose a smaller problem"
        )
