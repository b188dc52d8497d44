"""check_numbers accepts consistent rounding, and points to the first number that is really wrong."""

import json
import math
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from published_cases import CASES
from simulated_student import round_to_decimals, round_to_digits, truncate_to_decimals, work_by_hand

import autodiff
import nn

NETWORKS = sorted(name for name, case in CASES.items() if case["kind"] == "network")


def load_published_case(name):
    """A published case's pass, and its numbers as keywords of check_numbers."""
    case = CASES[name]
    *hidden, output = case["activations"]
    net = nn.MLP.from_theta(case["thetas"], hidden, output)
    expected = json.loads(json.dumps(case["expected"]))
    keywords = {"J": "J", "J_per_example": "losses", "z": "z", "a": "a", "delta": "delta", "Delta": "Delta"}
    sheet = {to: expected[key] for key, to in (keywords | {"grad": "D"}).items() if key in expected}
    if "after" in expected:
        sheet |= {"theta": expected["after"]["1"]["thetas"], "lr": case["training"]["learning_rate"]}
    return nn.backprop(net, case["X"], case["Y"], case["loss"], case["lambda"]), sheet


def make_random_pass(seed, hidden="sigmoid", output="sigmoid", loss=None, sizes=(2, 3, 3, 2)):
    rng = np.random.default_rng(seed)
    net, m = nn.MLP(sizes, hidden, output, init=0.9, seed=seed), int(rng.integers(1, 4))
    X, Y = rng.uniform(-1, 1, (m, sizes[0])).round(2), np.eye(sizes[-1])[rng.integers(sizes[-1], size=m)]
    return nn.backprop(net, X, Y, loss, lam=[0, 0.3][seed % 2])


@pytest.mark.parametrize("name", NETWORKS)
def test_published_numbers_pass(name):
    p, sheet = load_published_case(name)
    assert nn.check_numbers(p, **sheet)


@pytest.mark.parametrize("name", NETWORKS)
def test_perturbed_published_gradient_is_only_error(name):
    p, sheet = load_published_case(name)
    for l, D in sheet["D"].items():
        for (j, i), text in np.ndenumerate(np.array(D, dtype=object)):
            if text is not None:
                decimals = len(text.partition(".")[2])
                D[j][i] = f"{float(text) + 8 * 10**-decimals:.{decimals}f}"
                report = nn.check_numbers(p, **sheet)
                assert [(m.quantity, m.layer, m.index) for m in report.wrong] == [("D", int(l), (j, i))]
                assert report.mistakes == []
                D[j][i] = text
            if j + i > 1:
                break


ARCHITECTURES = [
    ("sigmoid", "sigmoid", None),
    ("sigmoid", "linear", None),
    ("tanh", "softmax", None),
    ("relu", "sigmoid", "squared_error"),
]


@given(
    st.integers(0, 10**6),
    st.sampled_from(ARCHITECTURES),
    st.sampled_from([round_to_decimals, round_to_digits]),
    st.integers(2, 5),
    st.booleans(),
    st.sampled_from([None, ("delta",), ("D", "J"), ("theta", "lr")]),
)
def test_consistent_rounding_passes(seed, architecture, rule, digits, every_step, only):
    p = make_random_pass(seed, *architecture)
    sheet = work_by_hand(p, rule(digits), every_step)
    assert nn.check_numbers(p, **{key: sheet[key] for key in only or sheet})


@settings(max_examples=12)
@given(
    st.integers(0, 10**6),
    st.sampled_from(ARCHITECTURES),
    st.sampled_from(["z", "a", "delta", "Delta", "D", "theta"]),
)
def test_error_in_third_decimal_is_only_error(seed, architecture, quantity):
    p = make_random_pass(seed, *architecture)
    sheet = work_by_hand(p, round_to_decimals(4))
    sheet[quantity][2][0, 1] += 0.003
    assume(round(sheet[quantity][2][0, 1] * 1e4) % 100)  # the float 0.3600 reads as 0.36, which fits 0.357
    report = nn.check_numbers(p, **sheet)
    assert [(m.quantity, m.layer, m.index) for m in report.wrong] == [(quantity, 2, (0, 1))]


def test_small_delta_with_the_wrong_sign_is_wrong():
    net = nn.MLP.from_theta([[[0.4, 0.1]], [[0.7, 0.04]]])
    p = nn.backprop(net, [0.13], [0.77])  # δ⁽²⁾ = 0.04 × (0.6735 − 0.77) × 0.2396 = −0.000925
    assert nn.check_numbers(p, a={2: [0.602]}, delta={3: [-0.097], 2: [-0.001]})
    report = nn.check_numbers(p, a={2: [0.602]}, delta={3: [-0.097], 2: [0.001]})
    assert report.first.name == "δ⁽²⁾₁" and "WRONG SIGN" in str(report)


def test_zero_is_judged_at_sheet_precision():
    p = load_published_case("umass_cs589_1")[0].example(0)
    assert not nn.check_numbers(p, delta={3: [-0.10597], 2: [0, None]})
    assert not nn.check_numbers(p, delta={2: [0, 0]})
    assert not nn.check_numbers(p, a={2: [0.6, 0.58079], 3: [0.79403]})
    assert nn.check_numbers(p, a={2: ["0.6", 0.58079], 3: [0.79403]})
    assert not nn.check_numbers(p, a={2: ["0.600", None]})


def test_report_starts_with_the_first_wrong_number_and_explains_it():
    p = load_published_case("umass_cs589_1")[0].example(0)
    # δ⁽³⁾ is wrong, and δ⁽²⁾₁ = 0.5 × −0.2060 × 0.2396 is worked rightly from it.
    report = nn.check_numbers(p, delta={2: ["−0.0247", "0.5"], 3: ["-0.2060"]}, a={3: ["0.7940"]})
    assert not report and not report.ok
    assert repr(report).startswith(
        "δ⁽³⁾₁ is the first wrong number: it should be −0.1060, but you wrote −0.2060."
    )
    assert [(mark.name, mark.carried) for mark in report.wrong] == [
        ("δ⁽³⁾₁", False),
        ("δ⁽²⁾₁", True),
        ("δ⁽²⁾₂", False),
    ]
    assert "0.7940 − 0.9 = −0.1060" in str(report.explanation) in str(report)


@pytest.mark.parametrize(
    "mistake",
    [
        "transposed_theta",
        "missing_slope",
        "regularised_bias",
        "updated_weights",
        "single_path",
        "missing_bias",
    ],
)
def test_known_mistake_is_named(mistake):
    p = make_random_pass(1, output="linear")
    assert nn.check_numbers(p, **work_by_hand(p, round_to_decimals(4), mistake=mistake)).mistakes == [mistake]


def test_bias_entry_is_optional():
    p = load_published_case("umass_cs589_1")[0].example(0)
    assert nn.check_numbers(p, a={2: [1, 0.60181, 0.58079]}, delta={2: [[-0.07418], [-0.0127], [-0.01548]]})
    assert nn.check_numbers(p, D={2: [-0.06378, -0.06155], 1: [None, [-0.01548, -0.00201]]})
    assert nn.check_numbers(p, a={2: [0.60181, 0.58079, 1]}).first.name == "a⁽²⁾₁"


def test_W_notation_is_read_and_answered_in_its_own_names():
    p, _ = load_published_case("mazur")
    new_V = [["0.35891648", "0.511301270"], ["0.408666186", "0.561370121"]]
    assert nn.check_numbers(p, W={2: new_V}, lr=0.5, delta_net={2: [0.1385, None]}, dB={2: [0.1385, None]})
    report = nn.check_numbers(p, dW={2: [[0.0822, 0.0827], [None, None]]})
    assert report.first.name == "dV₁₂" and "δnet₂,₂ · h₁,₁" in str(report)


def test_transposed_V_is_corrected_in_the_W_notation():
    p = make_random_pass(1, output="linear")
    sheet = work_by_hand(p, round_to_decimals(4), mistake="transposed_theta")
    report = str(nn.check_numbers(p, delta_net={l - 1: delta for l, delta in sheet["delta"].items()}))
    assert "wrong:  δnetₖ = ((W⁽ᵏ⁺¹⁾)ᵀδnetₖ₊₁) ⊙ g′(netₖ)" in report and "Θ" not in report
    assert "right:  δnetₖ = (W⁽ᵏ⁺¹⁾δnetₖ₊₁) ⊙ g′(netₖ)" in report


def test_unchanged_weights_are_noted():
    p, _ = load_published_case("mazur")  # the first layer's weights move by less than 0.0005
    assert "before the update" in str(nn.check_numbers(p, W={1: p.net.W[1]}, lr=0.5))
    assert "before the update" not in str(nn.check_numbers(p, W={1: [[0.1498, None], [None, None]]}, lr=0.5))
    assert not nn.check_numbers(p, W={2: p.net.W[2]}, lr=0.5)


def test_forgotten_update_is_wrong_although_the_weights_have_one_digit():
    p = load_published_case("umass_cs589_1")[0].example(0)  # Θ⁽²⁾₁₀ goes from 0.7 to 0.7 + 0.2 × 0.106
    assert not nn.check_numbers(p, theta={2: [[0.7, 0.5, 0.6]]}, lr=0.2)
    assert nn.check_numbers(p, theta={2: [[0.72, 0.51, 0.61]]}, lr=0.2)


def test_users_own_activation_and_loss_allow_for_rounding_too():
    net = nn.MLP.from_theta([[[0.3, 0.7]], [[0.1, 1.9]]], autodiff.sin, "linear")
    p = nn.backprop(net, [0.55], [0.2], loss=lambda a, y: (a[0] - y[0]) ** 4)
    a2 = round(math.sin(0.69), 2)  # z⁽²⁾ = 0.685, rounded up
    a3 = round(0.1 + 1.9 * a2, 2)
    delta3 = round(4 * (a3 - 0.2) ** 3, 2)
    delta2 = round(1.9 * delta3 * round(math.cos(0.69), 2), 2)
    assert abs(delta3 - p.delta[3][0]) > 0.1  # so the rounding matters
    sheet = {"z": {2: [0.69]}, "a": {2: [a2], 3: [a3]}}
    assert nn.check_numbers(p, **sheet, delta={3: [delta3], 2: [delta2]})
    assert not nn.check_numbers(p, **sheet, delta={3: [delta3], 2: [round(1.9 * delta3, 2)]})


def test_pass_agrees_with_itself_even_when_saturated():
    p = nn.backprop(nn.MLP.from_theta([[[0, 40.0], [0, -800.0]]]), [1.0], [0, 1])
    assert nn.check_numbers(p, J=p.J, z=p.z, a=p.a, delta=p.delta, grad=p.grad.astype(np.float32))
    assert not nn.check_numbers(p, J=841.5)


def test_digit_cost_is_judged_to_published_precision(digits):
    p = nn.backprop(*digits, lam=1)
    assert nn.check_numbers(p, J="0.383770")
    assert not nn.check_numbers(p, J="0.383870")


@pytest.mark.parametrize(
    ("sheet", "error", "message"),
    [
        ({}, ValueError, "no numbers"),
        ({"delta": {1: [0.1]}}, KeyError, r"only delta\[2\], delta\[3\]"),
        ({"delta": [0.1, 0.2]}, TypeError, "dictionary by layer"),
        ({"a": {2: [0.1, 0.2, 0.3, 0.4]}}, ValueError, r"a\[2\] has shape \(4,\)"),
        ({"D": {1: [[0.1, 0.2]] * 3}}, ValueError, "transposed"),
        ({"D": {1: [[0.1, 0.2], [0.3]]}}, ValueError, "differ in length"),
        ({"J": math.nan}, ValueError, "no numbers"),
        ({"J": 1, "decimals": 2, "digits": 2}, ValueError, "both"),
        ({"J": 1, "decimals": 2.5}, ValueError, "decimals must be an integer"),
        ({"J": 1, "required": ["theta"]}, ValueError, "lr="),
        ({"J": 1, "required": ["deltas"]}, TypeError, "no quantity 'deltas'"),
        ({"theta": {1: [[0.1] * 3] * 2}}, ValueError, "lr="),
    ],
)
def test_invalid_submission_error_names_cause(sheet, error, message):
    with pytest.raises(error, match=message):
        nn.check_numbers(load_published_case("mazur")[0], **sheet)


def test_users_loss_may_have_more_targets_than_outputs():
    net = nn.MLP.from_theta([[[0.3, 0.7]]], output="linear")
    p = nn.backprop(net, [[0.5]], [[0.2, 3.0]], loss=lambda a, y: y[1] * (a[0] - y[0]) ** 2)
    assert nn.check_numbers(p, delta={2: ["2.70"]})  # 2 × 3 × (0.65 − 0.2)
    assert not nn.check_numbers(p, delta={2: ["0.90"]})


# Precision.


@pytest.fixture
def mazur():
    """δ⁽²⁾ is 0.008771 and 0.009954; a⁽³⁾ is 0.751365 and 0.772928."""
    return load_published_case("mazur")[0]


def test_zeros_are_not_accepted_for_small_numbers(mazur):
    assert not nn.check_numbers(mazur, delta={2: ["0.0", "0.0"]})
    assert not nn.check_numbers(mazur, a={3: ["0.7514", "0.7729"]}, delta={2: ["0.0", "0.00"]})
    assert nn.check_numbers(mazur, a={3: ["0.8", "0.8"]}, delta={2: ["0.0", "0.0"]}, decimals=1)


@pytest.mark.parametrize("convert", [float, str])
def test_sheet_with_one_digit_throughout_is_not_judged(mazur, convert):
    numbers = {"a": {2: [0.6, 0.6], 3: [0.8, 0.8]}, "delta": {3: [0.1, 0.0], 2: [0.0, 0.0]}}
    report = nn.check_numbers(
        mazur, **{k: {l: list(map(convert, v[l])) for l in v} for k, v in numbers.items()}
    )
    assert not report and "too few digits" in report.verdict and report.score == 0


def test_one_error_does_not_make_one_digit_enough(mazur):
    assert nn.check_numbers(mazur, a={2: ["0.6", "0.6"], 3: ["0.8", "0.2"]}).score == 0


def test_exact_numbers_need_one_digit_only():
    p = nn.backprop(nn.MLP.from_theta([[[1, 2]]], output="linear"), [3], [5])
    assert nn.check_numbers(p, z={2: [7]}, delta={2: [2]}, D={1: [[2, 6]]})


def test_report_states_the_coarsest_precision_that_it_allowed(mazur):
    report = nn.check_numbers(mazur, a={2: ["0.59327", "0.59688"], 3: ["0.75", "0.77293"]})
    assert report and "rounding to 2 decimal places" in report.verdict


@pytest.mark.parametrize(
    ("option", "text", "is_correct"),
    [
        ({"decimals": 4}, "0.0088", True),
        ({"decimals": 4}, "0.0087", True),  # cut off
        ({"decimals": 4}, "0.00877", True),
        ({"decimals": 4}, "0.009", False),
        ({"decimals": 4}, "0.0091", False),
        ({"digits": 3}, "0.00877", True),
        ({"digits": 3}, "0.01", False),
        ({"digits": 3}, "0", False),
    ],
)
def test_required_precision_replaces_the_students(mazur, option, text, is_correct):
    assert nn.check_numbers(mazur, delta={2: [text, None]}, **option).ok == is_correct


@settings(max_examples=16)
@given(st.integers(0, 10**6), st.sampled_from(ARCHITECTURES), st.integers(3, 5), st.booleans(), st.booleans())
def test_consistent_truncation_passes(seed, architecture, decimals, every_step, is_required):
    p = make_random_pass(seed, *architecture)
    sheet = work_by_hand(p, truncate_to_decimals(decimals), every_step)
    assert nn.check_numbers(p, **sheet, decimals=decimals if is_required else None)


# Gaps, scores and hints.


@pytest.mark.parametrize("gap", [None, math.nan, "", " \u00a0", pd.NA, np.float32("nan"), "NaN"], ids=repr)
def test_blank_cell_is_a_gap(mazur, gap):
    assert len(nn.check_numbers(mazur, a={3: ["0.7514", gap]}, J=gap).marks) == 1


@pytest.mark.parametrize("text", ["-0,0381", " − 0.0381 ", "–0.038 098", "-3,81e-2", "-381 / 10 000"])
def test_number_is_read_as_typed(mazur, text):
    assert nn.check_numbers(mazur, delta={3: [None, text]}).marks[0].given == pytest.approx(-0.0381, abs=3e-6)


@pytest.mark.parametrize("cells", [np.float32([0.7514, np.nan]), np.ma.array([0.7514, 5], mask=[0, 1])])
def test_array_is_read_with_its_own_digits_and_gaps(mazur, cells):
    assert [(mark.given, mark.ok) for mark in nn.check_numbers(mazur, a={3: cells}).marks] == [(0.7514, True)]


def test_gap_in_required_quantity_is_missing(mazur):
    numbers = {"a": {2: [0.5933, 0.5969], 3: [0.7514, None]}}
    assert nn.check_numbers(mazur, **numbers).score == 1
    report = nn.check_numbers(mazur, **numbers, required=["a", "J"])
    assert not report and report.score == 3 / 5 and not report.wrong
    assert [mark.name for mark in report.missing] == ["a⁽³⁾₂", "J"]
    assert nn.check_numbers(mazur, required=["dW"]).score == 0
    assert len(nn.check_numbers(mazur, required=["dW"]).missing) == 8


def test_score_credits_only_numbers_that_follow_from_the_error():
    p = load_published_case("umass_cs589_1")[0].example(0)
    # From the wrong δ⁽³⁾, δ⁽²⁾ is −0.0247 and −0.0301. The right one is −0.0127 and −0.0155.
    assert nn.check_numbers(p, delta={3: ["-0.2060"], 2: ["-0.0247", "-0.0301"]}).score == 2 / 3
    assert nn.check_numbers(p, delta={3: ["-0.2060"], 2: ["-0.0247", "-0.0220"]}).score == 1 / 3


@pytest.mark.parametrize(
    ("notation", "mistake"),
    [("theta", "missing_slope"), ("W", "missing_bias"), ("deeplearning.ai", "regularised_bias")],
)
def test_hints_contain_no_number_of_the_pass(notation, mistake):
    p = make_random_pass(1, output="linear")
    sheet = work_by_hand(p, round_to_decimals(4), mistake=mistake)
    report = nn.check_numbers(p, **sheet, answers=False, notation=notation)
    assert report.first.name in report.verdict and mistake in str(report) and "right:" in str(report)
    assert not re.findall(r"\d\.\d", str(report) + str(report.explanation))


# Conventions and layouts.


@pytest.mark.parametrize("negated", [["delta"], ["delta", "Delta", "D"]])
def test_opposite_sign_convention_needs_right_new_weights(negated):
    p = make_random_pass(2)
    sheet = work_by_hand(p, round_to_decimals(4))
    sheet |= {name: {l: -x for l, x in sheet[name].items()} for name in negated}
    report = nn.check_numbers(p, **sheet)
    assert report and report.score == 1 and "δ = y − a" in str(report)
    assert nn.check_numbers(p, delta=sheet["delta"]).mistakes == ["flipped_sign"]
    ascent = {l: 2 * p.theta[l] - theta for l, theta in sheet["theta"].items()}
    assert not nn.check_numbers(p, **sheet | {"theta": ascent})


def test_fixed_biases_are_accepted_beside_updated_weights(mazur):
    updated = {2: [[0.6, 0.3589, 0.4087], [0.6, 0.5113, 0.5614]]}
    report = nn.check_numbers(mazur, theta=updated, lr=0.5)
    assert report and "biases are held fixed" in str(report)
    updated[2][1][0] = 0.6190  # one bias is updated, so the other was forgotten
    assert nn.check_numbers(mazur, theta=updated, lr=0.5).first.name == "new Θ⁽²⁾₁₀"


def test_transposed_gradient_is_named(mazur):
    report = nn.check_numbers(mazur, D={2: [[0.0822, -0.0226], [0.0827, -0.0227]]})
    assert not report and report.mistakes == ["transposed_gradient"]


@pytest.mark.parametrize(
    ("notation", "numbers"),
    [
        ("nielsen", {"delta": {3: [0.1385, -0.0381]}, "nabla_w": {3: [[0.0822, 0.0827], [None, None]]}}),
        ("deeplearning.ai", {"dZ": {2: [[0.1385], [-0.0381]]}, "dW": {2: [[0.0822, 0.0827], [None, None]]}}),
        ("bishop", {"a": {1: [0.3775, None]}, "z": {1: [0.5933, 0.5969]}, "delta": {2: [0.1385, -0.0381]}}),
    ],
)
def test_sheet_is_read_in_its_notation(mazur, notation, numbers):
    assert nn.check_numbers(mazur, **numbers, notation=notation)


def test_batched_notation_has_a_column_for_each_example():
    p = nn.backprop(nn.MLP.from_theta([[[0, 1], [0, 2]]], output="linear"), [[3], [5]], [[0, 0], [0, 0]])
    assert nn.check_numbers(p, Z={1: [[3, 5], [6, 10]]})
    assert not nn.check_numbers(p, Z={1: [[3, 6], [5, 10]]})


def test_network_without_biases_asks_for_none():
    p = nn.backprop(nn.MLP.from_weights([[[2], [3]]], bias=False, output="linear"), [1.5, 2], [4])
    assert nn.check_numbers(p, D={1: [[7.5, 10]]}, grad=[7.5, 10], required=["D"]).score == 1


def make_round_pass(seed, sizes=(2, 2, 2), hidden="sigmoid", loss="squared_error"):
    net = nn.MLP(sizes, hidden, init=0.9, seed=seed)
    net.roll(net.unroll().round(1))
    return nn.backprop(net, [0.5, 0.8], [0.01, 0.99], loss)


@pytest.mark.parametrize("mistake", ["missing_slope", "missing_bias", "single_path"])
@pytest.mark.parametrize("every_step", [False, True])
def test_a_mistake_is_named_on_a_truncated_sheet(mistake, every_step):
    for p in map(make_round_pass, range(4)):
        sheet = work_by_hand(p, truncate_to_decimals(4), every_step, mistake)
        assert nn.check_numbers(p, **sheet, decimals=4).mistakes == [mistake]


def test_a_right_number_is_never_blamed_for_a_later_mistake():
    for p in map(make_round_pass, range(20)):
        sheet = work_by_hand(p, round_to_decimals(3), mistake="single_path")
        report = nn.check_numbers(p, **sheet, decimals=3)
        assert (report.first.quantity, report.first.layer, report.first.carried) == ("delta", 2, False)


def test_a_truncated_entry_at_the_end_of_its_interval_is_right():
    net = nn.MLP([2, 2, 2], "tanh", init=0.9, seed=6)
    net.roll(net.unroll().round(1))
    p = nn.backprop(net, [[0.5, -1], [1, 2]], [[1, 0], [0, 1]], lam=0.5)
    sheet = work_by_hand(p, truncate_to_decimals(4), every_step=False)
    assert nn.check_numbers(p, D=sheet["D"], theta=sheet["theta"], lr=0.5, decimals=4).ok


def make_small_pass():
    """The pass of the UMass example, whose a⁽²⁾₁ is published as 0.60181."""
    return nn.backprop(nn.MLP.from_theta([[[0.4, 0.1], [0.3, 0.2]], [[0.7, 0.5, 0.6]]]), [0.13], [0.9])


@pytest.mark.parametrize("cell", ["≈0.602", "= 0,602", "0.601…", "0.6018...", "6.02 × 10^-1", "6,02*10^−1"])
def test_a_number_is_read_as_students_type_it(cell):
    report = nn.check_numbers(make_small_pass(), a={2: [cell, "—"], 3: " ? "}, decimals=3)
    assert report.ok and len(report.marks) == 1


def test_a_right_number_with_too_few_digits_is_not_called_wrong():
    report = nn.check_numbers(make_small_pass(), a={2: ["0.60", "0.75"]}, decimals=3, answers=False)
    assert report.verdict == "a⁽²⁾₁ has too few digits: write each number to 3 decimal places."
    assert [mark.status for mark in report.wrong] == ["too few digits", "WRONG"]


def test_a_hint_gives_the_cause_before_the_table():
    text = str(nn.check_numbers(make_small_pass(), delta={2: [-0.053, -0.064]}, answers=False))
    assert text.index("missing_slope") < text.index("g′(z⁽²⁾₁)") < text.index("WRONG")


@pytest.mark.parametrize(("notation", "convention"), [("bishop", "δ = t − y,"), ("W", "δnet = y − ŷ,")])
def test_the_sign_convention_names_the_output(notation, convention):
    p = make_small_pass()
    theta = {l: (p.theta[l] - 0.5 * p.D[l]).round(4) for l in p.theta}
    delta = {3 - (notation == "bishop"): -p.delta[3].round(4)}
    assert convention in str(nn.check_numbers(p, delta=delta, theta=theta, lr=0.5, notation=notation))


def test_an_exact_result_is_not_truncated_to_the_digit_below():
    p = nn.backprop(nn.MLP.from_theta([[[0, 0.203]]], output="linear"), [1], [0])
    assert not nn.check_numbers(p, z={2: "0.202"}, decimals=3).ok


def test_a_transposed_gradient_is_named_without_biases():
    p = nn.backprop(nn.MLP([2, 3, 3, 2], bias=False, seed=0), [0.5, -1], [1, 0])
    D = {l: matrix[:, 1:].round(5) for l, matrix in p.D.items()}
    assert nn.check_numbers(p, D=D | {2: D[2].T}, decimals=5).mistakes == ["transposed_gradient"]
