"""The search for the wrong line: bugs of the usual kinds, in code of every form, without side effects."""

import linecache
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from model_programs import check_program, write_program

import nn

TIMEOUT = 20  # far more than any of these bugs needs

BUGS = [
    ("planar", "(1 - A1**2)", "A1 * (1 - A1)"),
    ("planar", "A2 - Y", "Y - A2"),
    ("planar", "np.dot(dZ1, X.T) / m", "np.dot(dZ1, X.T)"),
    ("planar", "np.dot(W2.T, dZ2)", "np.dot(W2, dZ2)"),
    ("planar", "np.sum(dZ1, axis=1, keepdims=True)", "np.sum(dZ1, axis=1)"),
    ("planar", '"db2": db2', '"db2": db1'),
    ("deep", "dZ[Z <= 0]", "dZ[Z > 0]"),
    ("deep", "dA * s * (1 - s)", "dA * s"),
    ("deep", "reversed(range(L - 1))", "reversed(range(1, L - 1))"),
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
    ("layer_objects", "rate * self.__input.T", "self.__input.T"),
    ("pure_python", "error += other", "error = other"),
    ("recurrent", " + dhnext", ""),
    ("recurrent", "hs[t - 1].T", "hs[t + 1].T"),
    ("closure", "-sigmoid(-margin)", "-sigmoid(margin)"),
    ("batch_normalization", "dvar * 2 * (x - mean)", "dvar * 2 * (x + mean)"),
    ("convolution", "w[f] * dout", "w[top] * dout"),
    ("convolution", "dw[f] +=", "dw[f] ="),
]


@pytest.fixture(autouse=True)
def measure_timeouts_in_cpu_time(monkeypatch):
    """A busy machine then tries as many edits as an idle one."""
    monkeypatch.setattr(time, "monotonic", time.process_time)


@pytest.mark.parametrize(("name", "correct", "wrong"), BUGS)
def test_bug_gets_its_line_and_a_fix_that_passes(tmp_path, name, correct, wrong):
    path, line_number = write_program(tmp_path, name, correct, wrong)
    source = path.read_text(encoding="utf-8")
    report = check_program(path, timeout=TIMEOUT)
    assert (report.path, report.line_number) == (str(path), line_number), report
    assert report.wrong and path.read_text(encoding="utf-8") == source

    indentation = "\n" + " " * 4 * (source.count(f"    {report.statement.splitlines()[0]}") > 0)
    statement, fix = (text.replace("\n", indentation) for text in (report.statement, report.fix))
    assert statement in source
    fixed_path = tmp_path / "fixed.py"
    fixed_path.write_text(source.replace(statement, fix), encoding="utf-8")
    assert check_program(fixed_path, timeout=0).ok


def test_report_text_with_and_without_answers(tmp_path):
    path, line_number = write_program(tmp_path, "planar", "(1 - A1**2)", "A1 * (1 - A1)")
    expected = [
        "W1 and b1 are WRONG; W2 and b2 are right.",
        f"planar.py, line {line_number}:   dZ1 = np.dot(W2.T, dZ2) * A1 * (1 - A1)",
        "The check passes with:   dZ1 = np.dot(W2.T, dZ2) * (1 - A1**2)",
    ]
    assert repr(check_program(path, timeout=TIMEOUT)).splitlines() == expected
    hint = check_program(path, answers=False, timeout=TIMEOUT)
    assert repr(hint).splitlines() == expected[:2]
    assert hint.fix is None and "**2" not in hint._repr_html_() + repr(vars(hint))


def test_weights_updated_before_they_are_used(tmp_path):
    update = "        self.w2 += self.lr * self.hidden.T.dot(output_delta)\n"
    path, _ = write_program(tmp_path, "attributes", update, "")
    anchor = "        hidden_error ="
    path.write_text(path.read_text(encoding="utf-8").replace(anchor, update + anchor), encoding="utf-8")
    report = check_program(path, timeout=TIMEOUT)
    assert report.wrong == ["w1", "b1"] and report.statement == update.strip() and "moved below" in report.fix


def test_weights_updated_before_the_returned_gradient_is_computed(tmp_path):
    path, _ = write_program(
        tmp_path, "layer_objects", "return input_gradient", "return upstream @ self.weights.T"
    )
    source = path.read_text(encoding="utf-8").replace("input_gradient = upstream @ self.weights.T", "pass")
    path.write_text(source, encoding="utf-8")
    report = check_program(path, timeout=TIMEOUT)
    assert report.statement.startswith("self.weights -=") and "after the value of line" in report.fix


def test_fix_never_changes_the_loss():
    w = np.zeros(3)

    def compute_both():
        doubled = 2 * w  # the check would also pass without this factor
        return np.sum(np.sin(doubled)), np.cos(doubled)

    report = nn.check_model(w, lambda: compute_both()[0], lambda: compute_both()[1], timeout=TIMEOUT)
    assert report.fix.replace(" ", "") == "returnnp.sum(np.sin(doubled)),2*np.cos(doubled)"


def test_error_in_the_forward_pass_propagates():
    w = np.zeros((2, 3))
    with pytest.raises(ValueError, match="matmul"):
        nn.check_model(w, lambda: np.sum(w @ w), lambda: 2 * w)


def test_gradient_that_raises_without_a_fix_is_located_but_not_accused():
    w = np.zeros(3)

    def compute_gradient():
        raise NotImplementedError("to do")

    report = nn.check_model(w, lambda: w @ w, compute_gradient, timeout=0.5)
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
        w, lambda: np.sum(np.sin(w) + w**2 / 2), lambda: function(w), timeout=8 * has_source + 0.2
    )
    assert report.wrong and function.__code__ is code
    assert (report.line_number, report.fix) == ((3, "return δ + θ") if has_source else (None, None))


def test_two_bugs_give_a_line_but_no_fix():
    p = {"u": np.zeros(3), "v": np.zeros(2)}

    def compute_gradient():
        du = -np.cos(p["u"])
        dv = np.exp(p["v"]) / 3
        return {"u": du, "v": dv}

    report = nn.check_model(
        p, lambda: np.sum(np.sin(p["u"])) + np.sum(np.exp(p["v"])), compute_gradient, timeout=3
    )
    assert report.cause_kinds == {"u": "sign", "v": "factor"} and report.fix is None
    assert report.statement.startswith(("du =", "dv ="))


def test_line_that_no_edit_repairs_is_found_by_its_adjoint():
    w, x = np.zeros((3, 4)), np.linspace(-1, 1, 20).reshape(4, 5)

    def compute_both():
        z = w @ x
        a = np.arctan(z) * np.exp(np.sin(3 * z))
        loss = np.sum(a**2) / 2
        da = a.copy()
        dz = da / 7
        dw = dz @ x.T
        return loss, dw

    report = nn.check_model(w, lambda: compute_both()[0], lambda: compute_both()[1], timeout=3)
    assert (report.statement, report.fix) == ("dz = da / 7", None)


def test_edits_that_loop_forever_are_interrupted():
    w = np.zeros(3)

    def compute_gradient():
        total, count = 0 * w, 0
        while count != 2:
            total = total + np.sin(w)
            count += 1
        return total

    report = nn.check_model(w, lambda: 2 * np.sum(np.sin(w)), compute_gradient, timeout=TIMEOUT)
    assert report.fix == "total = total + np.cos(w)"


def test_edits_leave_the_data_unchanged():
    w, inputs = np.zeros(1), [1.0, -0.5, 0.3]
    examples = [(np.ones(1), np.ones(1)) for _ in range(2000)]

    def compute_gradient():
        terms, (x, y) = [], examples[-1]
        for value in inputs:
            term = x * y
            term *= np.cos(w * value)
            terms.append(term)
        return sum(terms)

    report = nn.check_model(w, lambda: np.sum(np.exp(np.sin(w * inputs))), compute_gradient, timeout=2)
    assert report.wrong and inputs == [1.0, -0.5, 0.3] and len(examples) == 2000
    assert all(array == 1 and array.flags.writeable for array in examples[-1])


def test_edits_leave_modules_and_tables_unchanged():
    w, y, stack_rows = np.zeros(3), pd.Series([1.0, 2.0, 3.0]), np.r_

    def compute_gradient():
        unused = np.r_[w, w]  # noqa: F841  (edits try other targets for it)
        error = y - w
        error *= 2
        return error.to_numpy()

    assert nn.check_model(w, lambda: np.sum(np.sin(w) * np.exp(w)), compute_gradient, timeout=2).wrong
    assert np.r_ is stack_rows and y.tolist() == [1, 2, 3]


def test_edits_cannot_write_files(tmp_path):
    w, path, is_saved = np.zeros(3), tmp_path / "checkpoint.txt", False

    def compute_gradient():
        if is_saved == True:  # noqa: E712  (an edit reverses this comparison)
            path.write_text("overwritten")
        return np.cos(w) / 2

    report = nn.check_model(w, lambda: np.sum(np.sin(w) * np.exp(w)), compute_gradient, timeout=1.5)
    assert report.wrong and not path.exists()


def test_edits_cannot_broadcast_to_huge_arrays():
    w, x = np.zeros((1, 1)), np.linspace(-1, 1, 6000).reshape(-1, 1)

    def compute_gradient():
        dz = np.cos(x @ w) * x
        return np.sum(dz * x, keepdims=True)

    tracemalloc.start()
    try:
        report = nn.check_model(w, lambda: np.sum(np.sin(x @ w) * np.exp(x)), compute_gradient, timeout=2)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert report.wrong and peak_bytes < 6000 * 6000 * 8 / 3
