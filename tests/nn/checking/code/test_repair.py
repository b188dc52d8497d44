"""The search for the wrong line: bugs of the usual kinds, in code of every form, without side effects."""

import ast
import itertools
import linecache
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from model_programs import check_program, write_program
from source_checks import SEARCH_TIMEOUT, check_source, edit_source, find_line_number

import nn
from nn.checking.code.repair import search

BUGS = [
    ("planar", "(1 - A1**2)", "A1 * (1 - A1)"),
    ("planar", "A2 - Y", "Y - A2"),
    ("planar", "np.dot(dZ1, X.T) / m", "np.dot(dZ1, X.T)"),
    ("planar", "np.dot(W2.T, dZ2)", "np.dot(W2, dZ2)"),
    ("planar", "np.sum(dZ1, axis=1, keepdims=True)", "np.sum(dZ1, axis=1)"),
    ("planar", '"db2": db2', '"db2": db1'),
    ("deep", "dZ[Z <= 0]", "dZ[Z > 0]"),
    ("deep", "dA * s * (1 - s)", "dA * s"),
    ("deep", "current = caches[l]", "current = caches[l + 1]"),
    ("two_layer", "dscores.dot(W2.T)", "dscores.dot(W2)"),
    ("two_layer", " + 2 * reg * W2", ""),
    ("two_layer", 'grads["W1"] += 2', 'grads["W1"] = 2'),
    ("flat_vector", "sigmoid_gradient(z2)", "sigmoid_gradient(a2[1:])"),
    ("flat_vector", "delta3)[1:]", "delta3)[:-1]"),
    ("lists", "sigmoid(z) * (1 - sigmoid(z))", "sigmoid(z) * (1 + sigmoid(z))"),
    ("flat_vector", "D1[:, 1:] += lam / m * Theta1[:, 1:]", "D1 += lam / m * Theta1"),
    ("lists", "z = zs[-l]", "z = zs[-2]"),
    ("attributes", "a * (1 - a)", "a * (1 + a)"),
    ("attributes", "hidden_error * derivative(self.hidden)", "hidden_error"),
    ("layer_objects", "self.bias -=", "self.bias +="),
    ("layer_objects", "self.__input.T @", "self.__input @"),
    ("pure_python", "error += other", "error = other"),
    ("recurrent", "dbh += dhraw", "dbh += dh"),
    ("recurrent", "hs[t - 1].T", "hs[t + 1].T"),
    ("closure", "-sigmoid(-margin)", "-sigmoid(margin)"),
    ("batch_normalization", "dvar * 2 * (x - mean)", "dvar * 2 * (x + mean)"),
    ("convolution", "w[f] * dout", "w[top] * dout"),
    ("convolution", "dw[f] +=", "dw[f] ="),
]


# Whole files, as the command checks them. In most, an edit of another statement would pass as well.
FILE_BUGS = [
    ("COURSE_PAIR", "d3 @ t2 *", "d3 @ t2.T *"),
    ("DEEP_UPDATE", "W - learning_rate", "W + learning_rate"),
    ("IN_PLACE", "d2 @ self.W2.T", "d2 @ self.W1"),
    ("CLASSIFIER", "self.V -= lr", "self.V = -lr"),
    ("HELPERS", '(dtanh, z, "tanh")', '(dtanh, z, "logistic")'),
    ("HELPERS", "dscores[np.arange(len(y)), y]", "dscores[:, y]"),
    ("HELPERS", "y] -= 1", "y] - 1"),
    ("ACTIVATION_HELPERS", "(1 - Y) / (1 - AL) - Y / AL", "AL - Y"),
    ("NEGATIVE_INDICES", "sigmoid_prime(zs[-l])", "sigmoid(zs[-l])"),
    ("SCRIPT", "hidden * (1 - hidden)", "hidden * (1 + hidden)"),
]

DECAYING_NETWORK = """
import numpy as np

class Network:
    def __init__(self, input_size, hidden_size, output_size):
        self.W1 = np.random.randn(input_size, hidden_size)
        self.W2 = np.random.randn(hidden_size, output_size)

    def forward(self, X):
        self.h = np.tanh(X @ self.W1)
        self.output = self.h @ self.W2
        return self.output

    def backward(self, X, y, learning_rate):
        d2 = self.output - y
        d1 = d2 @ self.W2.T * (1 - self.h**2)
        self.W2 -= learning_rate * (self.h.T @ d2 + 0.3 * self.W2)
        self.W1 -= learning_rate * (X.T @ d1 + 0.3 * self.W1)
"""


@pytest.fixture
def short_search(monkeypatch):
    """For a search that is expected to fail."""
    monkeypatch.setattr(search, "MAX_EVALUATIONS", 500)


@pytest.mark.parametrize(("name", "correct", "wrong"), BUGS)
def test_bug_gets_its_line_and_a_fix_that_passes(tmp_path, name, correct, wrong):
    path, line_number = write_program(tmp_path, name, correct, wrong)
    source = path.read_text(encoding="utf-8")
    report = check_program(path, timeout=SEARCH_TIMEOUT)
    assert (report.path, report.line_number) == (str(path), line_number), report
    assert report.wrong and path.read_text(encoding="utf-8") == source

    indentation = "\n" + " " * 4 * (source.count(f"    {report.statement.splitlines()[0]}") > 0)
    statement, fix = (text.replace("\n", indentation) for text in (report.statement, report.fix))
    assert statement in source
    fixed_path = tmp_path / "fixed.py"
    fixed_path.write_text(source.replace(statement, fix), encoding="utf-8")
    assert check_program(fixed_path, timeout=0).ok


@pytest.mark.parametrize(("name", "correct", "wrong"), FILE_BUGS)
def test_bug_in_a_file_gets_its_line(name, correct, wrong):
    result = check_source(edit_source(name, (correct, wrong)), timeout=SEARCH_TIMEOUT)
    assert result.line_number == find_line_number(edit_source(name), correct) and result.fix, result.text


def test_report_text_with_and_without_answers(tmp_path):
    path, line_number = write_program(tmp_path, "planar", "(1 - A1**2)", "A1 * (1 - A1)")
    expected = [
        "W1 and b1 are WRONG; W2 and b2 are right.",
        f"planar.py, line {line_number}:   dZ1 = np.dot(W2.T, dZ2) * A1 * (1 - A1)",
        "The check passes with:   dZ1 = np.dot(W2.T, dZ2) * (1 - A1**2)",
    ]
    assert repr(check_program(path, timeout=SEARCH_TIMEOUT)).splitlines() == expected
    hint = check_program(path, answers=False, timeout=SEARCH_TIMEOUT)
    assert repr(hint).splitlines() == expected[:2]
    assert hint.fix is None and "**2" not in hint._repr_html_() + repr(vars(hint))


def test_weights_updated_before_they_are_used(tmp_path):
    update = "        self.w2 += self.lr * self.hidden.T.dot(output_delta)\n"
    path, _ = write_program(tmp_path, "attributes", update, "")
    anchor = "        hidden_error ="
    path.write_text(path.read_text(encoding="utf-8").replace(anchor, update + anchor), encoding="utf-8")
    report = check_program(path, timeout=SEARCH_TIMEOUT)
    assert report.wrong == ["w1", "b1"] and report.statement == update.strip() and "moved below" in report.fix


def test_weights_updated_before_the_returned_gradient_is_computed(tmp_path):
    path, _ = write_program(
        tmp_path, "layer_objects", "return input_gradient", "return upstream @ self.weights.T"
    )
    source = path.read_text(encoding="utf-8").replace("input_gradient = upstream @ self.weights.T", "pass")
    path.write_text(source, encoding="utf-8")
    report = check_program(path, timeout=SEARCH_TIMEOUT)
    assert report.statement.startswith("self.weights -=") and "after the value of line" in report.fix


@pytest.mark.parametrize(
    ("name", "correct", "wrong", "expected_fix"),
    [
        # A step passes with any positive factor, such as the sigmoid_prime of an array of zeros.
        (
            "lists",
            "sum((net.feedforward(x) - y) ** 2)",
            "sum(np.log(1 - np.abs(net.feedforward(x) - 1)) * -y - (1 - y) * np.log(1 - net.feedforward(x)))",
            "delta = (activations[-1] - y)",
        ),
        ("planar", "dZ2 = A2 - Y", "dZ2 = (A2 - Y) * A2 * (1 - A2)", "dZ2 = A2 - Y"),
        ("planar", "dZ2 = A2 - Y", "dZ2 = 2 * (A2 - Y)", "dZ2 = A2 - Y"),
        (
            "two_layer",
            "dscores.sum(axis=0)",
            "dscores.sum(axis=0) + 2 * b2",
            'grads["b2"] = dscores.sum(axis=0)',
        ),
    ],
    ids=["step", "two factors", "constant", "term"],
)
def test_stray_factor_is_dropped_and_not_made_constant(tmp_path, name, correct, wrong, expected_fix):
    path, _ = write_program(tmp_path, name, correct, wrong)
    fix = check_program(path, timeout=SEARCH_TIMEOUT).fix
    assert ast.dump(ast.parse(fix)) == ast.dump(ast.parse(expected_fix))


def test_constant_is_corrected_beside_a_constant_array():
    w, upstream = np.zeros(3), np.ones(3)

    def compute_gradient():
        return upstream * 2 * w**2

    report = nn.check_model(w, lambda: np.sum(w**3), compute_gradient, timeout=SEARCH_TIMEOUT)
    assert report.fix == "return upstream * 3 * w**2"


def test_correct_derivative_function_is_not_blamed_for_its_argument():
    def sigmoid(z):
        return 1 / (1 + np.exp(-z))

    def sigmoid_gradient(z):
        a = sigmoid(z)  # with a = z, the check of u would pass too
        return a * (1 - a)

    def compute_gradient():
        du = sigmoid_gradient(sigmoid(p["u"]))
        return {"u": du, "v": np.arctan(p["v"])}

    p = {"u": np.zeros(3), "v": np.zeros(2)}
    report = nn.check_model(
        p, lambda: np.sum(sigmoid(p["u"])) + np.sum(p["v"] ** 5), compute_gradient, timeout=SEARCH_TIMEOUT
    )
    assert (report.statement, report.fix) == ('du = sigmoid_gradient(sigmoid(p["u"]))', None)


def test_search_is_bounded_by_evaluations(monkeypatch):
    w, counter = np.zeros(3), itertools.count()  # the checker cannot restore an iterator

    def compute_gradient():
        next(counter)
        return np.cos(w) / 2 + w * np.exp(w)

    def count_calls(max_evaluations):
        monkeypatch.setattr(search, "MAX_EVALUATIONS", max_evaluations)
        start = next(counter)
        assert nn.check_model(w, lambda: np.sum(np.arctan(w)), compute_gradient, timeout=SEARCH_TIMEOUT).wrong
        return next(counter) - start

    first, second, longer = map(count_calls, [100, 100, 200])
    assert first == second < longer < 2 * first


def test_timeout_ends_the_search_but_leaves_the_verdict():
    w = np.zeros(3)
    report = nn.check_model(w, lambda: np.sum(np.sin(w)), lambda: -np.cos(w), timeout=1e-9)
    assert report.wrong and report.fix is None and "timeout" in str(report)


def test_line_is_found_beside_a_weight_decay_that_no_loss_declares():
    source = edit_source(DECAYING_NETWORK, ("(1 - self.h**2)", "(1 - self.h)"))
    result = check_source(source, timeout=SEARCH_TIMEOUT)
    assert result.line_number == find_line_number(source, "(1 - self.h)") and result.fix, result.text


def test_fix_never_changes_the_loss():
    w = np.zeros(3)

    def compute_both():
        doubled = 2 * w  # the check would also pass without this factor
        return np.sum(np.sin(doubled)), np.cos(doubled)

    report = nn.check_model(w, lambda: compute_both()[0], lambda: compute_both()[1], timeout=SEARCH_TIMEOUT)
    assert report.fix.replace(" ", "") == "returnnp.sum(np.sin(doubled)),2*np.cos(doubled)"


def test_error_in_the_forward_pass_propagates():
    w = np.zeros((2, 3))
    with pytest.raises(ValueError, match="matmul"):
        nn.check_model(w, lambda: np.sum(w @ w), lambda: 2 * w)


def test_gradient_that_raises_without_a_fix_is_located_but_not_called_wrong():
    w = np.zeros(3)

    def compute_gradient():
        raise NotImplementedError("to do")

    report = nn.check_model(w, lambda: w @ w, compute_gradient)
    assert not report.ok and not report.wrong and isinstance(report.error, NotImplementedError)
    assert report.line_number == compute_gradient.__code__.co_firstlineno + 1


CELL = """\
def compute_gradient(θ):
    δ = np.cos(θ) * "é".count("é")
    return δ - θ
"""


@pytest.mark.parametrize("has_source", [True, False])
def test_code_without_a_file(monkeypatch, has_source):
    name, namespace, w = f"<cell {has_source}>", {"np": np}, np.zeros(3)
    if has_source:
        monkeypatch.setitem(linecache.cache, name, (len(CELL), None, CELL.splitlines(True), name))
    exec(compile(CELL, name, "exec"), namespace)
    function = namespace["compute_gradient"]
    code = function.__code__
    report = nn.check_model(
        w, lambda: np.sum(np.sin(w) + w**2 / 2), lambda: function(w), timeout=SEARCH_TIMEOUT
    )
    assert report.wrong and function.__code__ is code
    assert (report.line_number, report.fix) == ((3, "return δ + θ") if has_source else (None, None))


def test_two_bugs_give_a_line_but_no_fix(short_search):
    p = {"u": np.zeros(3), "v": np.zeros(2)}

    def compute_gradient():
        du = -np.cos(p["u"])
        dv = np.exp(p["v"]) / 3
        return {"u": du, "v": dv}

    report = nn.check_model(
        p, lambda: np.sum(np.sin(p["u"])) + np.sum(np.exp(p["v"])), compute_gradient, timeout=SEARCH_TIMEOUT
    )
    assert report.cause_kinds == {"u": "sign", "v": "factor"} and report.fix is None
    assert report.statement.startswith(("du =", "dv ="))


def test_line_that_no_edit_repairs_is_found_by_its_adjoint(short_search):
    w, x = np.zeros((3, 4)), np.linspace(-1, 1, 20).reshape(4, 5)

    def compute_both():
        z = w @ x
        a = np.arctan(z) * np.exp(np.sin(3 * z))
        loss = np.sum(a**2) / 2
        da = a.copy()
        dz = da / 7
        dw = dz @ x.T
        return loss, dw

    report = nn.check_model(w, lambda: compute_both()[0], lambda: compute_both()[1], timeout=SEARCH_TIMEOUT)
    assert (report.statement, report.fix) == ("dz = da / 7", None)


def test_edits_that_loop_forever_are_interrupted():
    w = np.zeros(3)

    def compute_gradient():
        total, count = 0 * w, 0
        while count != 2:
            total = total + np.sin(w)
            count += 1
        return total

    report = nn.check_model(w, lambda: 2 * np.sum(np.sin(w)), compute_gradient, timeout=SEARCH_TIMEOUT)
    assert report.fix == "total = total + np.cos(w)"


def test_edits_leave_the_data_unchanged(short_search):
    w, inputs = np.zeros(1), [1.0, -0.5, 0.3]
    examples = [(np.ones(1), np.ones(1)) for _ in range(2000)]

    def compute_gradient():
        terms, (x, y) = [], examples[-1]
        for value in inputs:
            term = x * y
            term *= np.cos(w * value)
            terms.append(term)
        return sum(terms)

    report = nn.check_model(
        w, lambda: np.sum(np.exp(np.sin(w * inputs))), compute_gradient, timeout=SEARCH_TIMEOUT
    )
    assert report.wrong and inputs == [1.0, -0.5, 0.3] and len(examples) == 2000
    assert all(array == 1 and array.flags.writeable for array in examples[-1])


def test_edits_leave_modules_and_tables_unchanged(short_search):
    w, y, stack_rows = np.zeros(3), pd.Series([1.0, 2.0, 3.0]), np.r_

    def compute_gradient():
        unused = np.r_[w, w]  # noqa: F841  (edits try other targets for it)
        error = y - w
        error *= 2
        return error.to_numpy()

    assert nn.check_model(
        w, lambda: np.sum(np.sin(w) * np.exp(w)), compute_gradient, timeout=SEARCH_TIMEOUT
    ).wrong
    assert np.r_ is stack_rows and y.tolist() == [1, 2, 3]


def test_edits_cannot_write_files(tmp_path, short_search):
    w, path, is_saved = np.zeros(3), tmp_path / "checkpoint.txt", False

    def compute_gradient():
        if is_saved == True:  # noqa: E712  (an edit reverses this comparison)
            path.write_text("overwritten")
        return np.cos(w) / 2

    report = nn.check_model(
        w, lambda: np.sum(np.sin(w) * np.exp(w)), compute_gradient, timeout=SEARCH_TIMEOUT
    )
    assert report.wrong and not path.exists()


def test_edits_cannot_broadcast_to_huge_arrays(short_search):
    w, x = np.zeros((1, 1)), np.linspace(-1, 1, 6000).reshape(-1, 1)

    def compute_gradient():
        dz = np.cos(x @ w) * x
        return np.sum(dz * x, keepdims=True)

    tracemalloc.start()
    try:
        report = nn.check_model(
            w, lambda: np.sum(np.sin(x @ w) * np.exp(x)), compute_gradient, timeout=SEARCH_TIMEOUT
        )
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert report.wrong and peak_bytes < 6000 * 6000 * 8 / 3
