"""Practice in a browser. Right and mistaken answers come from the textbook's formulas."""

import math

import numpy as np
import pytest
import textbook
from explorer_driver import PageDriver, in_both_browsers

import nn
from nn import cli
from nn.checking.homework.submission import parse_number
from nn.notation import NOTATIONS

COURSE = [([2, 1], 1, 0), ([1, 1, 1], 1, 0), ([2, 2, 1], 1, 0), ([2, 2, 2], 1, 0), ([1, 1, 1], 2, 0.5)]
COURSE_MISTAKES = {
    "bias is left out", "½ is left out", "derivative is missing", "through the activation already",
    "sign is flipped", "only one of", "wrong way round", "last entry is dropped", "δ is divided",
    "not divided by their number", "biases are penalised", "λ term is left out", "λ is not divided",
    "transposed",
}  # fmt: skip


def differentiate_sigmoid(z):
    return np.exp(-z) / (1 + np.exp(-z)) ** 2


def generate_answers(p, lr=None):
    """(name, right answer, {a phrase of a mistake: its answer}) for each question.

    The mistakes are those of a network of sigmoids.
    """
    thetas, L, m, lam = p.theta, len(p.sizes), p.m, p.lam
    r = textbook.backprop(thetas.values(), p.net.activations, p.X, p.Y, p.loss, lam)
    for row in range(m):
        for l in range(2, L + 1):
            for j, z in enumerate(r.z[l][row]):
                yield f"z{j + 1}({l})", z, {"bias is left out": z - thetas[l - 1][j, 0]}
            yield from ((f"a{j + 1}({l})", a, {}) for j, a in enumerate(r.a[l][row]))
        loss = r.losses[row]
        is_squared = p.loss == "squared_error"
        yield "loss", loss, {"½ is left out": 2 * loss} if is_squared else {"base 10": loss / math.log(10)}
        for l in range(L, 1, -1):
            for j, delta in enumerate(r.delta[l][row]):
                derivative, a = differentiate_sigmoid(r.z[l][row, j]), r.a[l][row, j]
                mistakes = {"sign is flipped": -delta, "δ is divided": delta / m} if l == L else {}
                if l == L and not is_squared:
                    mistakes["does not belong"] = delta * derivative
                else:
                    mistakes["derivative is missing"] = delta / derivative
                    mistakes["through the activation already"] = delta / derivative * differentiate_sigmoid(a)
                if l < L:
                    theta, following = thetas[l], r.delta[l + 1][row]
                    mistakes["only one of"] = theta[0, j + 1] * following[0] * derivative
                    mistakes["last entry is dropped"] = theta[:, j] @ following * derivative
                    if len(following) == p.sizes[l - 1]:
                        mistakes["wrong way round"] = theta[j, 1:] @ following * derivative
                yield f"δ{j + 1}({l})", delta, mistakes
    if m > 1 or lam:
        yield "J", r.J, {"λ term is left out": np.mean(r.losses)}
    for l in range(L - 1, 0, -1):
        entries = [(f"{j + 1}{i}({l})", j, i) for j, i in np.ndindex(thetas[l].shape)]
        yield from ((f"Δ{index}", r.Delta[l][j, i], {}) for index, j, i in entries if m > 1)
        for index, j, i in entries:
            D, Delta, theta = r.D[l][j, i], r.Delta[l][j, i], thetas[l][j, i]
            mistakes = {"not divided by their number": D - Delta / m + Delta}
            if i == 0:
                mistakes["biases are penalised"] = D + lam / m * theta
            else:
                mistakes |= {"λ term is left out": Delta / m, "λ is not divided": Delta / m + lam * theta}
                if m == 1 and p.sizes[l] == p.sizes[l - 1]:
                    mistakes["transposed"] = r.D[l][i - 1, j + 1]
            yield f"D{index}", D, mistakes
    for l in range(L - 1, 0, -1) if lr else ():
        for (j, i), theta in np.ndenumerate(thetas[l]):
            yield f"new\u00a0Θ{j + 1}{i}({l})", theta - lr * r.D[l][j, i], {}


def work_problem(page, p, lr=None, makes_mistakes=False):
    """Answer every question by keyboard. Returns the phrases of the mistakes that the page named."""
    named = set()
    page.press_keys("Enter")
    for name, answer, mistakes in generate_answers(p, lr):
        assert page.get_text("#answer-name") == f"{name} ="
        for phrase, x in mistakes.items() if makes_mistakes else ():
            if not math.isclose(x, answer, rel_tol=0.03):
                page.submit_text(f"{x:#.4g}")
                assert phrase in page.get_text("#feedback"), (name, x)
                named.add(phrase)
        page.submit_text(f"{answer:#.3g}")
    assert page.get_text("#title").startswith("Finished")
    return named


def work_course(page, seed):
    named = set()
    for index, (sizes, examples, lam) in enumerate(COURSE):
        p = nn.make_exercise(sizes, [seed, index], examples=examples, lam=lam, loss="squared_error")
        named |= work_problem(page, p, makes_mistakes=True)
        assert ("last problem" in page.get_text("#title")) == (index == 4)
        page.press_keys("Enter")
    return named


@pytest.fixture
def neuron():
    """z = 0.3 + 0.7 × 1.3 = 1.21, and a = 0.77030."""
    return nn.backprop(nn.MLP.from_theta([[[0.3, 0.7]]]), [1.3], [1], "squared_error")


@in_both_browsers
def test_course_names_each_mistake_and_accepts_right_answers(open_tab, tmp_path):
    assert cli.main(["practice", "--seed", "1", "--out", str(tmp_path / "course.html")]) == 0
    page = PageDriver(open_tab((tmp_path / "course.html").read_text(encoding="utf-8")))
    assert work_course(page, seed=1) == COURSE_MISTAKES
    assert page.get_text("#title") == "A batch with λ"  # the last problem again, with other numbers


def test_cross_entropy_has_its_own_mistakes_and_lr_adds_the_update(open_page):
    p = nn.make_exercise([1, 1], 0)
    page = open_page(nn.explore(p, practice=True, lr=0.5))
    assert {"base 10", "does not belong"} < work_problem(page, p, lr=0.5, makes_mistakes=True)


@pytest.mark.parametrize(("activation", "output"), [("relu", "softmax"), ("tanh", "linear")])
def test_other_activations_are_asked_and_another_problem_follows(open_page, activation, output):
    p = nn.make_exercise([1, 2, 2], 0, activation=activation, output=output, lam=0.5)
    page = open_page(nn.explore(p, practice=True))
    first_numbers = page.get_numbers()
    work_problem(page, p)
    assert "needed help" not in page.get_text("#summary")
    page.press_keys("Enter")
    assert page.get_text("#title") == "Problem 2" and page.get_numbers() != first_numbers


@in_both_browsers
def test_hints_come_in_order_and_the_summary_counts_them(open_page, neuron):
    page = open_page(nn.explore(neuron, practice=True))
    page.press_keys("Enter")
    for nonsense in ("", "idk", "1 1/2", "1/0", "<b>", "1e999"):
        page.submit_text(nonsense)
        assert page.get_text("#feedback").startswith("Type a number")
    page.click_element("#next")
    page.click_element("#chapters button", "End")
    assert page.get_text("#count") == "1 of 6" and "1.21" not in page.get_text("body > main")
    page.fill_field("#answer", "121/100")
    page.press_keys("Enter")
    assert page.get_numbers()["z-2-1"] == 1.21 and "a-2-1" not in page.get_numbers()

    for expected_numbers in ([], ["1.21"], ["1.21", "0.7703"]):
        page.click_element("#hint")
        assert [x for x in ("1.21", "0.7703") if x in page.get_text("#hint-text")] == expected_numbers
    page.press_keys("Enter")
    for answer in ("0.0264", "5", "-0.0406", "-0.0406", "-0.0528"):
        page.submit_text(answer)
    rows = page.map_elements("#summary tr", "(row) => [row.cells[0].textContent, row.cells[2].textContent]")
    assert [kind for kind, help_text in rows if help_text] == ["Activation", "Output error"]


def test_answer_is_checked_to_its_own_precision(open_page, neuron):
    page = open_page(nn.explore(neuron, practice=True))
    page.press_keys("Enter")
    page.submit_text("1.21")
    cases = {
        "0.8": "three significant digits", "0": "Not yet", "1": "Not yet", "0.78": "Close", "0.773": "Close",
        "-0.770": "signs", "0,77": "Right", "0.771": "Right", "0.7702989": "Right", "7.7×10^−1": "Right",
    }  # fmt: skip
    for text, expected in cases.items():
        page.tab.evaluate("() => localStorage.clear()")
        page.tab.reload()
        page.wait_until_loaded()
        page.press_keys("Enter")
        page.submit_text("1.21")
        page.submit_text(text)
        assert expected in page.get_text("#previous-result" if expected == "Right" else "#feedback"), text
        assert (page.get_text("#title") == "Loss") == (expected == "Right")


def test_page_reads_numbers_as_the_homework_checker_does(open_page):
    texts = [
        "1.21",
        "+1,21",
        "= 1.21",
        "≈1.210…",
        " 1.210 000 ",
        "1.21e0",
        "12.1 × 10^−1",
        "0.121*10^1",
        "121/100",
    ]
    texts += ["1 .21", "1 2", "1.2.1", "1.21 cm", "--1.21", "e", "1 21/100"]
    page = open_page(nn.explore(nn.backprop(nn.MLP([1, 1], seed=0), [1], [1])))
    page.click_element("#what-if-toggle")
    for text in texts:
        page.fill_field("#value", text)
        assert bool(page.get_ids("#value[aria-invalid=true]")) == parse_number(text).is_nan(), text
        if not parse_number(text).is_nan():
            page.click_element("#title")
            page.click_element("#notations button", "W")
            assert page.map_elements("#value", "(field) => field.value") == ["1.21"], text


@in_both_browsers
def test_reload_keeps_the_progress_in_each_notation_on_a_phone(open_page, neuron):
    page = open_page(nn.explore(neuron, practice=True), width=390, height=1400)
    page.press_keys("Enter")
    page.submit_text("1.21")
    page.submit_text("?")
    names = set()
    for entry in NOTATIONS.values():
        page.click_element("#notations button", entry.title)
        expected = page.get_text("main")
        page.tab.reload()
        page.wait_until_loaded()
        assert page.get_text("main") == expected and "\ue000" not in expected
        assert page.is_visible(".node.focused, #answer, #submit, #hint")
        names.add(page.get_text("#answer-name"))
    assert len(names) == len(NOTATIONS) and page.get_text("#count") == "2 of 6"


def test_practice_works_in_a_frame_without_storage(open_tab, neuron):
    html = nn.explore(neuron, practice=True)._repr_html_().replace("<iframe", "<iframe sandbox=allow-scripts")
    notebook = open_tab(f"<!doctype html><meta charset=utf-8>{html}")
    page = PageDriver(notebook.page.frames[1])
    page.tab.click("#submit")
    notebook.type_text("1.21\n")
    assert page.get_text("#title") == "Activation"


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (nn.backprop(nn.MLP([7, 1]), [1] * 7, [1]), {}, "at most 6 layers of 6 units"),
        (nn.backprop(nn.MLP([1, 1]), [[1]] * 5, [1] * 5), {}, "m = 5"),
        (nn.backprop(nn.MLP([1, 1]), [1], [1]), {"examples": [0]}, "omit examples="),
        (nn.backprop(nn.MLP([1, 1]), [1], [1]).root, {}, "practice= applies only"),
    ],
)
def test_unsuitable_subject_is_rejected(subject, options, message):
    with pytest.raises(ValueError, match=message):
        nn.explore(subject, practice=True, **options)


def test_command_is_reproducible_by_its_seed(tmp_path):
    documents = []
    for seed in "001":
        path = tmp_path / "page.html"
        assert cli.main(["practice", "--sizes", "1", "1", "--seed", seed, "--out", str(path)]) == 0
        documents.append(path.read_bytes())
    assert documents[0] == documents[1] != documents[2]


@pytest.mark.parametrize(
    "arguments", ["--sizes 9 1", "--sizes 2", "--sizes 0 1", "--seed -1", "--notation V", "--loss hinge"]
)
def test_command_rejects_bad_arguments(tmp_path, capsys, arguments):
    assert cli.main(["practice", *arguments.split(), "--out", str(tmp_path / "page.html")]) == 2
    assert capsys.readouterr().err.startswith("glassgrad: ") and not list(tmp_path.iterdir())
