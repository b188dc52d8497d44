"""`glassgrad check` finds and calls the code of each convention."""

import shutil

import convention_fixtures as sources
import pytest
from source_checks import SEARCH_TIMEOUT, check_source, edit_source, find_line_number

# (the fixture, text that the report on it has, a correct expression, and a wrong one)
CONVENTIONS = [
    ("COURSE", "by row and labels from 0", "* a2 * (1 - a2)", "* a2 * (1 + a2)"),
    ("COURSE_PAIR", "X had a first column of ones", "d3 = h - y", "d3 = h + y"),
    ("PLANAR", "applies this gradient to the weights was not checked", "(1 - A1**2)", "A1 * (1 - A1)"),
    ("DEEP_UPDATE", "update_parameters is right too", "[0] > 0)", "[0] < 0)"),
    ("UNPACKED", "fits is cross-entropy", "(Z1 > 0)", "(Z1 < 0)"),
    ("CS231N_NETWORK", "W1, b1, W2 and b2 are right", "2 * reg * W2", "reg * W2"),
    ("CS231N_LAYERS", "dropout_backward was not checked", "dout.sum(axis=0)", "dout.mean(axis=0)"),
    ("CS231N_WINDOWS", "All 2", "dx[window] +=", "dx[window] ="),  # only overlapping windows show it
    ("FLATTENING", "x, w and b", "x.reshape(x.shape[0], -1).T", "x.T"),  # only a 3-D x shows it
    ("MINI_BATCH", "update_mini_batch is right too", "sigmoid_prime(zs[l])", "sigmoid(zs[l])"),
    ("IN_PLACE", "train(X, y, epochs)", "* self.hidden * (1 - self.hidden)", "* self.hidden"),
    ("HOLDS_DATA", "weights1 and weights2 are right", "(1 - self.layer1)", "(1 + self.layer1)"),
    ("CLASSIFIER", "V, W and bias are right", "self.V -= lr", "self.V = -lr"),
    ("ACCUMULATING", "backprop(example), then update(lr)", "1 - a * a", "1 - a"),
    ("ONLINE", "a batch of vectors", "(1 - h * h)", "(1 - h)"),
    ("SCRIPT", "the body of the loop, once", "hidden * (1 - hidden)", "hidden * (1 + hidden)"),
    ("VALUE", "Value", "parent.grad +=", "parent.grad ="),
]


@pytest.mark.parametrize(
    ("name", "expected_text", "correct", "wrong"), CONVENTIONS, ids=[x[0] for x in CONVENTIONS]
)
def test_convention_is_right_until_a_bug_is_injected(name, expected_text, correct, wrong):
    result = check_source(getattr(sources, name))
    assert result.verdict == "right" and expected_text in result.text, result.text
    result = check_source(edit_source(name, (correct, wrong)))
    assert result.verdict == "wrong", result.text


@pytest.mark.parametrize(("name", "_", "correct", "wrong"), CONVENTIONS[:3:2])
@pytest.mark.parametrize("answers", [True, False])
def test_report_gives_the_line_and_hints_hide_the_fix(name, _, correct, wrong, answers):
    result = check_source(edit_source(name, (correct, wrong)), timeout=SEARCH_TIMEOUT, answers=answers)
    assert result.line_number == find_line_number(getattr(sources, name), correct)
    assert f"net.py, line {result.line_number}:" in result.text
    assert (result.fix is not None) == (correct in result.text) == answers


@pytest.mark.parametrize(
    ("name", "correct", "wrong"),
    [
        ("PLANAR", "np.dot(W2.T, dZ2)", "np.dot(W2, dZ2)"),
        ("IN_PLACE", "X.T @ d1", "X @ d1"),  # it would pass with one input
        ("COURSE_PAIR", "d3 @ t2 *", "d3 @ t2.T *"),
        ("DEEP", "(dZ, caches[l - 1])", "(dZ, caches[l - 2])"),
        ("SEPARATE_UPDATE", "lr * dW1", "lr * dW2"),
    ],
)
def test_exception_that_one_edit_repairs_is_wrong(name, correct, wrong):
    result = check_source(edit_source(name, (correct, wrong)))
    assert result.verdict == "wrong", result.text
    assert result.line_number == find_line_number(getattr(sources, name), correct)


@pytest.mark.parametrize(
    ("name", "replacements", "expected_text"),
    [
        ("IN_PLACE", [("(y - output)", "(np.eye(10)[y] - output)")], "9 examples in rows"),
        ("IN_PLACE", [("train(self, X,", "train(self, X: missing.Array,")], "squared error"),
        ("IN_PLACE", [("def forward", "def think"), ("self.forward", "self.think")], "think(X)"),
        ("PLANAR", [("def backward_propagation", "def backward_fastest")], "backward_fastest"),
        ("COURSE", [("np.eye(num_labels)", "np.eye(10)")], "400-25-10"),
        ("CLASSIFIER", [("self.bias -=", "_ =")], "bias was not checked"),
        (
            "HOLDS_DATA",
            [
                (
                    "    def backprop",
                    "    def loss(self):\n        return (self.y - self.output) ** 2\n    def backprop",
                )
            ],
            "The loss is your loss",
        ),
        (
            "CS231N_WINDOWS",
            [("size, stride = cache\n", "size, stride = cache\n    assert size == stride\n")],
            "it raises AssertionError",
        ),
    ],
)
def test_variant_of_a_convention_is_called(name, replacements, expected_text):
    result = check_source(edit_source(name, *replacements))
    assert result.verdict == "right" and expected_text in result.text, result.text


LOOP_WITH_FUNCTION = """import numpy as np
def loss_gradient(a, y):
    return a - y
X, y, W = np.eye(3) + 1, np.array([[1.0], [0], [2]]), np.ones((3, 1))
for epoch in range(100):
    a = np.tanh(X @ W)
    W -= X.T @ (loss_gradient(a, y) * (1 - a**2))
"""
LOOP_OVER_LISTS = """import math
inputs, targets, weights = [[1, 2], [0.5, -1]], [[0, 1], [1, 0]], [[0.1, 0.2], [0.3, 0.4]]
for epoch in range(100):
    for x, y in zip(inputs, targets):
        a = [math.tanh(row[0] * x[0] + row[1] * x[1]) for row in weights]
        for k in range(2):
            for i in range(2):
                weights[k][i] -= (a[k] - y[k]) * (1 - a[k] ** 2) * x[i]
"""


@pytest.mark.parametrize("source", [LOOP_WITH_FUNCTION, LOOP_OVER_LISTS], ids=["function", "lists"])
def test_script_may_compare_outputs_and_targets_in_other_ways(source):
    assert check_source(source).verdict == "right"
    assert check_source(edit_source(source, (" -= ", " += "))).verdict == "wrong"


def test_label_format_with_the_right_forward_pass_is_preferred():
    one_hot = ("np.eye(num_labels)[y]", "y.reshape(m, -1)[:, :1] == np.arange(num_labels)")
    result = check_source(edit_source("COURSE", one_hot, ("a3 - Y", "a3 - y.reshape(m, -1)")))
    assert "J is right, but the gradient is WRONG" in result.text
    result = check_source(edit_source("COURSE", ("a3 - Y", "a3 - y")))
    assert result.verdict == "wrong" and "forward pass is right" in result.text, result.text


@pytest.mark.parametrize("declarations", [("lambd", "lambd=0"), ("lambd=1", "lambd=2")])
def test_cost_and_backward_pass_get_the_same_nonzero_lambda(declarations):
    source = edit_source(
        "PLANAR",
        ("cost(A2, Y)", f"cost(A2, Y, parameters, {declarations[0]})"),
        ("/ Y.shape[1]", '/ Y.shape[1] + lambd / 2 * np.sum(parameters["W1"] ** 2)'),
        ("cache, X, Y)", f"cache, X, Y, {declarations[1]})"),
        ("dZ1 @ X.T / m", 'dZ1 @ X.T / m + lambd * parameters["W1"]'),
    )
    source += "def plain_cost(A2, Y):\n    return compute_cost(A2, Y, {'W1': 0}, 0)\n"
    assert check_source(source).verdict == "right"
    assert "W1 is WRONG" in check_source(edit_source(source, ("lambd / 2", "lambd"))).text


@pytest.mark.parametrize(
    ("name", "selection"),
    [
        ("COURSE", "nnCostFunction"),
        ("PLANAR", "compute_cost"),
        ("CS231N_NETWORK", "TwoLayerNet.loss"),
        ("IN_PLACE", "NeuralNetwork.train"),
    ],
)
def test_name_selects_a_function_or_a_method(name, selection):
    assert check_source(getattr(sources, name), f"net.py:{selection}").verdict == "right"


def test_name_leaves_other_code_unchecked():
    source = edit_source("CS231N_LAYERS", ("(cache > 0)", "(cache < 0)"))
    assert check_source(source, "net.py:affine_backward").verdict == "right"
    assert check_source(source, "net.py:relu_forward").verdict == "wrong"


@pytest.mark.parametrize(
    ("source", "reason", "setup"),
    [
        (
            edit_source("IN_PLACE", ("n_outputs, l", "n_outputs, config, device, l")),
            "expects for config, device",
            "n_inputs, n_hidden, n_outputs, config, device = 3, 4, 2, None, None",
        ),
        (
            edit_source("PLANAR", ("cache, X, Y)", "cache, X, Y, config, device)")),
            "expects for config, device",
            "X, Y, parameters, config, device = X.T, y.T[:1], initialize_parameters(3, 4, 1), None, None",
        ),
    ],
    ids=["class", "functions"],
)
def test_no_verdict_gives_the_reason_and_a_call_that_runs(source, reason, setup, capsys):
    result = check_source(source)
    assert result.verdict == "unknown" and reason in result.text.splitlines()[0], result.text
    advice = "\n".join(line[4:] for line in result.text.splitlines() if line.startswith("    "))
    data = "import nn\nX, y = np.random.default_rng(0).normal(size=(5, 3)), np.eye(5)[:, :2]"
    exec("\n".join([source, data, setup, advice]), {})
    assert "W1, b1, W2 and b2 are right." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("source", "reason", "has_call"),
    [
        ("def solve(a, b):\n    return a", "it has no backward pass", True),
        ("while True:\n    first -= compute_change()", 'params = {"first": first}', True),
        (edit_source("IN_PLACE", ("range(epochs)", "range(500)")), "no argument sets", True),
        (edit_source("IN_PLACE", ("range(epochs)", "range(epochs + 1)")), "several times", True),
        (edit_source("COURSE", ("m = len(X)", "m = 5000")), "that glassgrad guessed", True),
        (
            edit_source("IN_PLACE", ("import numpy as np", "import absent_module as np")),
            "absent_module",
            False,
        ),
    ],
    ids=["no convention", "script", "epochs", "two steps", "size", "import"],
)
def test_advice_fits_the_reason(source, reason, has_call):
    result = check_source(source)
    assert result.verdict == "unknown" and reason in result.text, result.text
    assert ("check_model" in result.text) == has_call


def test_textbook_options_apply_or_are_refused():
    result = check_source(sources.COURSE, textbook={"sizes": [2, 3, 2], "lam": 0})
    assert result.verdict == "right" and "without λ: 2-3-2." in result.text
    assert check_source(sources.COURSE, textbook={"activation": "tanh"}).verdict == "wrong"
    assert "--activation cannot apply" in check_source(sources.NIELSEN, textbook={"activation": "tanh"}).text
    result = check_source(sources.COURSE, textbook={"activation": "tahn"})
    assert result.verdict == "unknown" and "'tahn'" in result.text and "guessed" not in result.text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("octave"), reason="needs octave on the path")
@pytest.mark.parametrize(
    ("factor", "expected_verdict", "expected_text"),
    [
        (" .* a2 .* (1 - a2)", "right", "J and the gradient are right"),
        ("", "wrong", "WRONG: missing_slope"),
        (" .* slope(a2)", "unknown", ".m: it raised OctaveError: 'slope' undefined"),
    ],
)
def test_octave_file(factor, expected_verdict, expected_text):
    source = "\ufeff% λ\r\n" + edit_source("OCTAVE", (" .* a2 .* (1 - a2)", factor))
    sigmoid = {"sigmoid.m": "function g = sigmoid(z)\n  g = 1 ./ (1 + exp(-z));\nend\n"}
    result = check_source(source, "it's nnCostFunction (1).m", sigmoid)
    assert result.verdict == expected_verdict and expected_text in result.text, result.text


def test_octave_file_without_octave(monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = check_source(sources.OCTAVE, "nnCostFunction.m")
    assert result.verdict == "unknown" and "not on the path" in result.text
