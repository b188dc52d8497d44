"""What makes code right or wrong, and what must not: comments, the timeout and names."""

# ruff: noqa: E501  (the table has a row on each line)

import ast
import random
import re

import convention_fixtures as sources
import numpy as np
import pytest
from source_checks import SEARCH_TIMEOUT, check_source, edit_source, find_line_number

import nn

SOFTMAX_WITH_LOSS = (
    edit_source("SOFTMAX", ("delta[np.arange(len(X)), y] -= 1", "delta = (delta - y) / X.shape[0]"))
    + """
    def compute_loss(self, X, y):
        return -np.sum(y * np.log(self.forward(X))) / X.shape[0]
"""
)
LIKELIHOOD = edit_source(
    "DEEP_UPDATE",
    ("np.squeeze(-(", "np.squeeze(("),
    ("AL - Y", "Y - AL"),
    ("W - l", "W + l"),
    ("-= l", "+= l"),
)
AVERAGING_LAYER = edit_source(
    "CS231N_LAYERS", ("dout.sum(axis=0)", "dout.mean(axis=0)"), ("x.T @ dout,", "x.T @ dout / len(x),")
).partition("def relu_forward")[0]
ADDING_UPDATE = edit_source("DEEP_UPDATE", ("W - l", "W + l"), ("-= l", "+= l"))
ASCENDING_CLASS = edit_source("IN_PLACE", ("(y - output)", "(output - y)"))
NEGATED_PLANAR = edit_source("PLANAR", ("A2 - Y", "Y - A2"))
ADDING_LOOP = "def run_model(p, grads, lr):\n    for key in p:\n        p[key] += lr * grads['d' + key]\n"
STORED_GRADIENT = edit_source(
    "SEPARATE_UPDATE",
    ("return dW1, dW2", "self.dW1, self.dW2 = dW1, dW2"),
    ("dW1, dW2, lr):", "lr):\n        dW1, dW2 = self.dW1, self.dW2"),
)
ADDING_TRAINER = edit_source(
    "SEPARATE_UPDATE",
    ("return dW1, dW2", "return -0.1 * dW1, -0.1 * dW2"),
    (
        "update_weights(self, dW1, dW2, lr):",
        "train(self, X, y):\n        dW1, dW2 = self.backward(X, y, self.forward(X))",
    ),
    ("W1 -= lr *", "W1 +="),
    ("W2 -= lr *", "W2 +="),
)
TANH_COURSE = edit_source("COURSE", ("sigmoid(a1 @", "np.tanh(a1 @"), ("a2 * (1 - a2)", "(1 - a2**2)"))
W2_STEP, B2_STEP = "self.hidden.T @ d2", "d2.sum(axis=0)"

# By description: the expected verdict, text of the report, the source, and replacements in it.
CASES = {
    # It disagrees with its own loss.
    "extra derivative": ("wrong", "right for squared error", "PLANAR", ("A2 - Y", "(A2 - Y) * A2 * (1 - A2)")),
    "term missing from the cost": ("wrong", "right for binary", "PLANAR", (" + (1 - Y) * np.log(1 - A2)", "")),
    "sum for a mean": ("wrong", "9 times too large", "DEEP_UPDATE", (" / A.shape[1]", ""), ("dZ.mean", "dZ.sum")),
    "term missing from a product": ("wrong", "right for binary", "DEEP", (" + (1 - Y) @ np.log(1 - AL).T", "")),
    "cost for one output": ("wrong", "W3 and b3 are right", "DEEP", ("[0] > 0)", "[0] < 0)")),
    "constant offset": ("wrong", "off by 0.01", "PLANAR", ("dZ1 @ X.T / m", "dZ1 @ X.T / m + 0.01")),
    "tiny missing penalty": ("wrong", "lacks a penalty", "CS231N_NETWORK", ("reg * (np", "5e-6 * np.sum(W1**2) + reg * (np")),
    "epsilons": ("right", "epsilons", "PLANAR", ("log(A2)", "log(A2 + 1e-3)"), ("log(1 - A2)", "log(1 - A2 + 1e-3)")),
    "clipping": ("right", "clipping", "PLANAR", ("dZ1 @ X.T / m", "np.clip(dZ1 @ X.T / m, -0.01, 0.01)")),
    "rounded constant": ("unknown", "rounded constant", "PLANAR", ("dZ1 @ X.T / m", "dZ1 @ X.T * 0.1111")),
    "factor 2 of squared error": (
        "right", "The factor on the true gradient is 0.5", "PLANAR", ("A2 - Y", "(A2 - Y) * A2 * (1 - A2)"),
        ("-np.sum(Y * np.log(A2) + (1 - Y) * np.log(1 - A2))", "np.sum((Y - A2) ** 2)"),
    ),
    # Its sign is reversed.
    "changes that train adds": ("right", "train(X, y)", ADDING_TRAINER),
    "ascent": ("wrong", "wrong sign", ASCENDING_CLASS),
    "adding update": ("wrong", "wrong sign", ADDING_UPDATE),
    "negative rate": ("right", "right too", ADDING_UPDATE + "update_parameters(parameters, grads, -0.1)\n"),
    "negative default rate": ("right", "W1", ASCENDING_CLASS, ("rate=0.1", "rate=-0.1")),
    "negated gradient": ("wrong", "wrong sign", NEGATED_PLANAR),
    "negated gradient that a loop adds": ("unknown", "negative gradient", NEGATED_PLANAR + ADDING_LOOP),
    "negated gradient that the update adds": ("right", "makes up for", ADDING_UPDATE, ("AL - Y", "Y - AL")),
    "velocities named like the weights": (
        "right", "W1 and W2 are right", "SEPARATE_UPDATE",
        ("\n    def forward", '        self.v = {"W1": 0 * self.W1, "W2": 0 * self.W2}\n    def forward'),
    ),
    "ascent of a likelihood": ("right", "right too", LIKELIHOOD),
    "descent of a likelihood": ("wrong", "wrong sign", LIKELIHOOD, ("W + l", "W - l"), ("+= l", "-= l")),
    # It is the gradient of no loss.
    "no array matches": ("wrong", "WRONG", "IN_PLACE", ("(1 - output)", "(2 + output)"), ("(1 - self.hidden)", "X[:, :1]")),
    "stale weights": (
        "wrong", "W1 and b1 are WRONG", "IN_PLACE", ("rate=0.1", "rate=1e-5"),
        ("d1 = d2 @ self.W2.T * self.hidden * (1 - self.hidden)", "pass"),
        ("self.W1 +=", "d1 = d2 @ self.W2.T * self.hidden * (1 - self.hidden); self.W1 +="),
    ),
    "unusual loss": ("unknown", "backpropagates some loss", "IN_PLACE", ("(y - output)", "np.tanh(y - output)")),
    "L1 penalty": ("right", "weight decay", "IN_PLACE", (W2_STEP, f"({W2_STEP} - 0.05 * np.sign(self.W2))")),
    "L2 penalty on every array": (
        "right", "weight decay", "HOLDS_DATA", *((f"T @ d{l}", f"T @ d{l} - 0.1 * self.weights{l}") for l in (1, 2)),
    ),
    # A step that is not plain descent.
    "one factor differs": ("unknown", "b2: the factor on the true gradient is 9", "IN_PLACE", (B2_STEP, f"2 * {B2_STEP}")),
    "biases averaged twice": ("unknown", "b1 and b2: the factor", "IN_PLACE", ("d1.sum", "d1.mean"), ("d2.sum", "d2.mean")),
    "normalized step": ("unknown", "normalization", "IN_PLACE", ("X.T @ d1", "X.T @ d1 / np.linalg.norm(d1)")),
    "sign step": ("unknown", "Adam", "HOLDS_DATA", *((x, f"np.sign({x})") for x in ("self.input.T @ d1", "self.layer1.T @ d2"))),
    "frozen layer": ("right", "not checked for W1, b1", "DEEP_UPDATE", ("range(len(p", "range(1, len(p")),
    "update with its own rule": ("right", "update_weights was not checked", "SEPARATE_UPDATE", ("lr * dW1", "lr * dW1**3 * self.W1")),
    "update with two rates": ("right", "positive factors", "SEPARATE_UPDATE", ("lr * dW1", "0.1 * lr * dW1")),
    "stored gradient": ("right", "update_weights was not checked", STORED_GRADIENT, ("lr * dW1", "lr * dW1 * self.W1")),
    "update that reshapes": ("wrong", "changes its shape", "DEEP_UPDATE", ('"] -= learning_rate', '"] = W - learning_rate')),
    "update that averages": (
        "right", "makes up for", "DEEP_UPDATE", (" / A.shape[1]", ""), ("dZ.mean", "dZ.sum"),
        ("learning_rate):", "lr, m):\n    learning_rate = lr / m"),
    ),
    "mini-batch that drops examples": ("right", "update_mini_batch was not checked", "MINI_BATCH", ("[previous + term for", "[term for")),
    "layer that averages": ("unknown", "divide by m", AVERAGING_LAYER),
    # Code that takes a batch is judged on one.
    "softmax over the batch": ("unknown", "but not for a batch", SOFTMAX_WITH_LOSS, (".sum(axis=1, keepdims=True)", ".sum()")),
    "division that one example hides": ("wrong", "W1 is WRONG", "PLANAR", ("dZ1 @ X.T / m", "1 // m * dZ1 @ X.T")),
    "two bugs": ("wrong", "b2 could not be judged", "IN_PLACE", ("d2.sum", "d2.mean"), ("(1 - self.hidden)", "(1 + self.hidden)")),
    # Exercise 4.
    "known mistake in J": ("wrong", "J is WRONG: lambda_not_over_m", "COURSE", ("lambda_ / (2 * m)", "lambda_ / 2")),
    "unfinished exercise": ("wrong", "J and the gradient are WRONG", "COURSE", ("return J, np.r_", "return 0, 0 * np.r_")),
    "only the penalty": ("unknown", "J is not the course's", "COURSE", ("J += l", "J = l"), ("a3 - Y", "0 * a3")),
    "labels not encoded": ("unknown", "J is not the course's", "COURSE", ("np.eye(num_labels)[y]", "y.reshape(m, 1)")),
    "other activation": ("unknown", "give --activation", TANH_COURSE),
    "epsilon in J": ("right", "epsilons", "COURSE", ("log(a3)", "log(a3 + 1e-4)")),
    "sum without lambda": ("right", "differs by missing_mean", "COURSE_PAIR", (") / len(X)", ")"), ("] / len(X)", "]")),
    "MemoryError": ("unknown", "MemoryError", "COURSE", ("d3 = a3 - Y", "raise MemoryError")),
}  # fmt: skip


def get_source(case):
    return edit_source(*CASES[case][2:])


@pytest.mark.parametrize("case", CASES)
def test_verdict(case):
    expected_verdict, expected_text, *_ = CASES[case]
    result = check_source(get_source(case))
    assert result.verdict == expected_verdict and expected_text in result.text, result.text
    assert expected_verdict == "wrong" or "WRONG" not in result.text


def test_options_say_that_another_network_is_meant():
    assert check_source(TANH_COURSE, textbook={"activation": "tanh"}).verdict == "right"


def test_report_of_factors_gives_the_line_and_no_fix():
    result = check_source(get_source("one factor differs"), timeout=SEARCH_TIMEOUT)
    assert (result.line_number, result.fix) == (find_line_number(sources.IN_PLACE, B2_STEP), None)


@pytest.mark.parametrize(
    "case",
    [
        "ascent",
        "constant offset",
        "L1 penalty",
        "one factor differs",
        "update with two rates",
    ],
)
def test_timeout_never_changes_a_verdict(case):
    assert check_source(get_source(case), timeout=SEARCH_TIMEOUT).verdict == CASES[case][0]


COMMENTS = [
    "TODO: add regularization",
    "huber loss, weight decay",
    "frozen",
    "self.b2 += d2.sum(axis=0)",
    "lr = -0.1",
]


@pytest.mark.parametrize(
    "case", ["ascent", "no array matches", "unusual loss", "frozen layer", "negated gradient"]
)
def test_comments_never_change_a_verdict(case):
    generator = random.Random(case)
    source = "".join(f"{line}  # {generator.choice(COMMENTS)}\n" for line in get_source(case).splitlines())
    assert check_source(source).verdict == CASES[case][0]


def rename_identifiers(source, seed):
    """`source` with a random quarter of its functions and variables in another case or with a suffix."""
    nodes = list(ast.walk(ast.parse(source)))
    names = {x.arg for x in nodes if isinstance(x, ast.arg)} | {
        x.name for x in nodes if isinstance(x, ast.FunctionDef)
    }
    names |= {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    generator = random.Random(seed)
    names = sorted(names - {"self", "__init__"})
    for name in generator.sample(names, len(names) // 4):
        new_name = generator.choice([name.swapcase(), f"{name}_q", f"q{names.index(name)}"])
        if new_name not in names:
            source = re.sub(rf"""(?<![\w"']){name}(?![\w"'])""", new_name, source)
    return source


@pytest.mark.parametrize(
    "case",
    [
        "L1 penalty",
        "unusual loss",
        "one factor differs",
        "clipping",
        "ascent of a likelihood",
        "layer that averages",
    ],
)
def test_renaming_never_makes_code_wrong(case):
    result = check_source(rename_identifiers(get_source(case), seed=1))
    assert result.verdict != "wrong", result.text


@pytest.mark.parametrize(
    ("case", "old", "new"),
    [
        ("layer that averages", "dout", "dZ"),
        ("ascent of a likelihood", "compute_cost", "measure"),
        ("descent of a likelihood", "compute_cost", "measure"),
    ],
)
def test_name_does_not_decide_the_verdict(case, old, new):
    assert check_source(get_source(case).replace(old, new)).verdict == CASES[case][0]


@pytest.mark.parametrize("names", [("W1", "W2"), ("first", "second")])
def test_zero_parameters_and_balanced_targets_hide_no_array(names):
    X, y = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([[0.0], [1], [1], [0]])
    first, second = np.zeros((2, 3)), np.zeros((3, 1))

    def run_forward():
        hidden = 1 / (1 + np.exp(-X @ first))
        return hidden, 1 / (1 + np.exp(-hidden @ second))

    def take_step():
        hidden, output = run_forward()
        delta = (output - y) * output * (1 - output)
        first[:] -= X.T @ (delta @ second.T)
        second[:] -= hidden.T @ delta

    params = dict(zip(names, [first, second]))
    report = nn.check_model(params, lambda: np.sum((run_forward()[1] - y) ** 2), step=take_step, timeout=0)
    assert report.verdicts == dict(zip(names, ["wrong", "right"]))


def test_small_missing_penalty_is_wrong_in_float64():
    W, x = np.zeros((3, 4)), np.linspace(1, 5, 4)
    report = nn.check_model(
        {"W": W},
        lambda: np.sum(np.sin(W * x)) + 5e-4 / 2 * np.sum(W**2),
        lambda: {"W": x * np.cos(W * x)},
        timeout=0,
    )
    assert report.cause_kinds == {"W": "missing_penalty"}


@pytest.mark.parametrize("size", [1, 3, 40])
def test_clipped_gradient_without_source_gets_no_verdict(size):
    namespace = {"np": np, "w": (w := np.zeros(size))}
    exec("def compute_gradient():\n    return np.clip(9 * np.cos(w) + 20 * w, -1, 1)", namespace)
    report = nn.check_model(
        w, lambda: np.sum(9 * np.sin(w) + 10 * w**2), namespace["compute_gradient"], timeout=0
    )
    assert report.verdicts == {"params": "unknown"} and "clipping" in str(report)


def test_gradient_that_runs_out_of_memory_gets_no_verdict():
    w = np.zeros(3)

    def compute_gradient():
        np.ones(2**58)
        return 2 * w

    report = nn.check_model(w, lambda: w @ w, compute_gradient)
    assert report.verdicts == {"params": "unknown"} and isinstance(report.error, MemoryError)
