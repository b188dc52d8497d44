"""Practice pages with several problems: a given pass and others like it, or a course."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from autodiff.explorer import Explorer
from nn.backpropagation import Pass
from nn.checking.homework.exercise import make_exercise
from nn.views.explorer.practice_page import PracticePageBuilder, validate_practice_size

_VARIANT_COUNT = 3  # of each problem, with different numbers


class Lesson(NamedTuple):
    """One problem of a course, as the arguments of `make_exercise`."""

    title: str
    introduction: str
    sizes: Sequence[int]
    examples: int = 1
    lam: float = 0


# fmt: off
_COURSE = (
    Lesson("One neuron", "Go forward to the loss, then back to find how each weight affects it.", [2, 1]),
    Lesson("A chain of two", "The first neuron reaches the loss only through the second.", [1, 1, 1]),
    Lesson("A hidden layer", "Two hidden units share the error of one output.", [2, 2, 1]),
    Lesson("Two outputs", "Each hidden unit now reaches the loss by two paths, and both count.", [2, 2, 2]),
    Lesson("A batch with λ", "Two examples share the weights, and large weights are penalised.", [1, 1, 1], 2, 0.5),
)
# fmt: on


def build_course(sizes: Sequence[int] | None, notation: str, seed: int, loss: str) -> Explorer:
    """The page of the default course or, with `sizes`, of that network with one example and then a batch."""
    lessons: Sequence[Lesson] = _COURSE
    if sizes:
        validate_practice_size(sizes, 2)
        lessons = [
            lesson._replace(sizes=sizes) for lesson in (_COURSE[0]._replace(title="One example"), _COURSE[-1])
        ]
    models = []
    for index, (title, introduction, lesson_sizes, examples, lam) in enumerate(lessons):
        for variant in range(_VARIANT_COUNT):
            p = make_exercise(lesson_sizes, [seed, index, variant], examples=examples, lam=lam, loss=loss)
            models.append(PracticePageBuilder(p, 4, None).build_model(notation, title, introduction))
    return Explorer(*models)


def build_practice(p: Pass, notation: str, digits: int, lr: float | None) -> Explorer:
    """The page of `p`, and of further problems with the same shape, activations and loss."""
    validate_practice_size(p.sizes, p.m)
    *hidden, output = p.net.activations
    options: dict[str, Any] = {"activation": hidden, "output": output, "loss": p.loss, "bias": p.net.has_bias}
    passes = [p]
    # A deep network may have no exercise, and a user's own function may reject random data.
    with suppress(ValueError, ArithmeticError, IndexError):
        for variant in range(1, _VARIANT_COUNT):
            seed = [hash(p.J) % 2**32, variant]  # the same page each time, so that its progress is kept
            passes.append(make_exercise(p.sizes, seed, examples=p.m, lam=p.lam, **options))
    return Explorer(*(PracticePageBuilder(each, digits, lr).build_model(notation) for each in passes))
