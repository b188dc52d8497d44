"""Scores reward work and nothing else, on the variants that make_exercise gives."""

import datetime
import math

import numpy as np
import pytest
from simulated_student import round_to_decimals, round_to_digits, work_by_hand

import nn

EXERCISES = {
    "neuron": ([1, 1], {}),
    "chain": ([1, 1, 1], {}),
    "hidden layer": ([2, 2, 1], {}),
    "two outputs": ([2, 2, 2], {"loss": "squared_error"}),
    "batch": ([2, 2, 1], {"examples": 3, "lam": 0.5}),
    "linear output": ([2, 3, 3, 2], {"output": "linear"}),
    "relu": ([2, 3, 2], {"activation": "relu", "output": "softmax", "examples": 2}),
}
PRECISIONS = [({"decimals": 3}, round_to_decimals(3)), ({"digits": 3}, round_to_digits(3))]
REQUIRED = ["z", "a", "delta", "D", "theta"]

every_exercise = pytest.mark.parametrize("name", EXERCISES)


def make_exercise(name, seed=0):
    sizes, options = EXERCISES[name]
    return nn.make_exercise(sizes, seed, **options)


def fill_layers(layers, text):
    return {l: np.full(np.shape(array), text) for l, array in layers.items()}


@every_exercise
@pytest.mark.parametrize("seed", range(3))
def test_exercise_is_not_degenerate(name, seed):
    p = make_exercise(name, seed)
    givens = np.concatenate([p.net.unroll(), p.X.ravel()])
    assert (givens == givens.round(1)).all() and not np.isin(abs(givens), [0, 1]).any()
    for quantity in p.z, p.a, p.delta, p.Delta, p.D:
        assert all(abs(array).min() > 0.00999 for array in quantity.values())
    for l, g in enumerate(p.net.activations, 2):
        assert g != "sigmoid" or (p.a[l] * (1 - p.a[l])).min() > 0.1


def test_seed_determines_the_exercise():
    first, repeated, other = (nn.make_exercise([2, 2, 1], seed) for seed in (1, 1, 2))
    assert first.J == repeated.J != other.J


def test_exercise_may_have_no_biases():
    p = nn.make_exercise([2, 2, 1], 0, bias=False)
    assert len(p.grad) == 6 and abs(p.grad).min() > 0.00999


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ([400, 25, 10], {}, "at most 200 weights"),
        ([2, 1], {"examples": 0}, "examples must be"),
        ([2, 1], {"decimals": 1}, "decimals must be"),
        ([2, 1], {"lam": -1}, "lam"),
        ([1, 1], {"loss": lambda a, y: 0 * a[0]}, "found no exercise"),
    ],
)
def test_impossible_exercise_is_refused(sizes, options, message, monkeypatch):
    monkeypatch.setattr("nn.checking.homework.exercise._MAX_ITERATIONS", 10)
    with pytest.raises(ValueError, match=message):
        nn.make_exercise(sizes, 0, **options)


@every_exercise
@pytest.mark.parametrize(("precision", "rounding"), PRECISIONS)
def test_rounded_work_gets_full_marks(name, precision, rounding):
    p = make_exercise(name)
    assert nn.check_numbers(p, **work_by_hand(p, rounding), **precision, required=REQUIRED).score == 1


@pytest.mark.parametrize("name", ["hidden layer", "two outputs", "batch"])
@pytest.mark.parametrize("text", ["0.000", "1.000", "0.500", "idk"])
def test_one_value_throughout_scores_nothing(name, text):
    p = make_exercise(name)
    numbers = {quantity: fill_layers(getattr(p, quantity), text) for quantity in ("delta", "D")}
    report = nn.check_numbers(p, **numbers, theta=p.theta, lr=0.5, decimals=3)
    assert not [mark.name for mark in report.marks if mark.ok or mark.carried] and report.score == 0


def test_zeros_do_not_follow_from_an_output_equal_to_the_target():
    p = make_exercise("hidden layer")
    output = {3: f"{p.Y.item():.3f}"}
    assert nn.check_numbers(p, a=output, delta=fill_layers(p.delta, "0.000"), decimals=3).score == 0


@pytest.mark.parametrize("seed", range(3))
def test_work_after_a_mistake_keeps_its_marks(seed):
    p = make_exercise("hidden layer", seed)
    numbers = work_by_hand(p, round_to_digits(3), mistake="missing_slope")
    report = nn.check_numbers(p, delta=numbers["delta"], D=numbers["D"], digits=3)
    assert report.score == 10 / 12 and report.mistakes == ["missing_slope"]  # only the two hidden δ are lost


@pytest.mark.parametrize("cell", ["idk", "1 1/2", "1,234.5", "1/0", "1e999", math.inf, datetime.date.min])
def test_cell_that_is_not_a_number_is_one_wrong_answer(cell):
    p = make_exercise("hidden layer")
    report = nn.check_numbers(p, delta={3: cell, 2: p.delta[2].round(4)})
    assert report.score == 2 / 3 and report.verdict == "The answer for δ⁽³⁾₁ is not a number."


def work_course_numbers(p, scale, rounding):
    """dA, dZ and dW of a sigmoid network with one hidden layer. dA and dZ are multiplied by `scale`."""
    X, Y, A1, A2 = p.X.T, p.Y.T, rounding(p.a[2].T), rounding(p.a[3].T)
    dA2, dZ2 = rounding(scale * ((1 - Y) / (1 - A2) - Y / A2)), rounding(scale * (A2 - Y))
    dA1 = rounding(p.net.W[2] @ dZ2)
    dZ1 = rounding(dA1 * rounding(A1 * (1 - A1)))
    dW = {1: rounding(dZ1 @ X.T / (p.m * scale)), 2: rounding(dZ2 @ A1.T / (p.m * scale))}
    return {"dA": {1: dA1, 2: dA2}, "dZ": {1: dZ1, 2: dZ2}, "dW": dW}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("precision", "rounding"), PRECISIONS)
@pytest.mark.parametrize("scale", [1, 1 / 3])
def test_dA_is_marked_and_dZ_may_hold_the_mean(seed, precision, rounding, scale):
    p = nn.make_exercise([2, 2, 1], seed, examples=3)
    numbers = work_course_numbers(p, scale, rounding)
    report = nn.check_numbers(p, **numbers, **precision)
    assert report.ok and ("dZ includes the 1/m" in str(report)) == (scale != 1)
    numbers["dA"][1][0, 2] += 0.02
    report = nn.check_numbers(p, **numbers, **precision)
    assert [mark.name for mark in report.wrong] == ["dA[1]₁ of example 2"]


def test_mean_that_is_taken_twice_is_a_mistake():
    p = nn.make_exercise([2, 2, 1], 0, examples=3)
    numbers = work_course_numbers(p, 1 / 3, round_to_decimals(5))
    report = nn.check_numbers(p, dZ=numbers["dZ"], dW={l: (x / 3).round(5) for l, x in numbers["dW"].items()})
    assert not report and report.mistakes == ["extra_mean"]


@pytest.mark.parametrize(
    ("name", "factor", "mistake"),
    [("chain", math.log10(math.e), "base_10_log"), ("two outputs", 2, "missing_half")],
)
def test_mistake_in_the_loss_is_named(name, factor, mistake):
    p = make_exercise(name)
    assert nn.check_numbers(p, J=f"{p.J * factor:.5f}").mistakes == [mistake]


@pytest.mark.parametrize("suffix", [".txt", ".md", ".tex", ".html"])
def test_sheet_has_a_name_line_and_the_precision_and_the_key_does_not(suffix, tmp_path):
    for answers in False, True:
        path = tmp_path / f"sheet{suffix}"
        nn.explain(make_exercise("neuron"), digits=3, answers=answers).save(path)
        text = " ".join(path.read_text(encoding="utf-8").split())
        assert ("Name:" in text) == ("Round each result to 3 significant digits" in text) == (not answers)
