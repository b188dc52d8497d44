"""The `glassgrad` command, as typed."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from published_cases import CASES

import nn
from nn.cli import main

CASE = CASES["umass_cs589_1"]
COMMAND = [sys.executable, "-c", "import sys; from nn.cli import main; sys.exit(main())"]


@pytest.fixture
def run_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.json").write_text(json.dumps({key: CASE[key] for key in ("activations", "thetas")}))
    np.savez("data.npz", X=CASE["X"], y=CASE["Y"])

    def run_command(line):
        status = main(line.split())
        out, err = capsys.readouterr()
        return status, out, err

    return run_command


def test_one_example_is_worked_to_the_published_delta(run_command):
    status, out, err = run_command("explain net.json --x 0.13 --y 0.9")
    assert (status, err) == (0, "")
    assert "= −0.01270" in out and "agrees with central differences" in out


def test_a_data_file_gives_the_published_cost_and_the_chosen_row(run_command):
    _, out, _ = run_command("explain net.json --data data.npz --example 1")
    assert float(re.search(r"J = ([\d.]+)", out)[1]) == pytest.approx(0.82098, abs=5e-6)
    assert "= 0.06740" in out
    assert "accuracy" not in out  # these targets are not classes


def test_negative_numbers_are_accepted_in_any_spelling(run_command):
    outputs = {run_command(f"explain --x {x} 1 --y 0 1") for x in ("-0.001", "-1e-3", "-.001", "−0.001")}
    assert len(outputs) == 1 and outputs.pop()[0] == 0


@pytest.mark.parametrize(
    ("name", "signature"),
    [
        ("a.svg", b"<svg"),
        ("a.PNG", b"PNG"),
        ("a.pdf", b"%PDF"),
        ("a.dot", b"digraph"),
        ("a.html", b"<script"),
        ("a.md", b"$$"),
        ("a.tex", b"\\begin{document}"),
    ],
)
def test_out_writes_what_its_suffix_names(run_command, name, signature):
    assert run_command(f"explain --out {name}")[0] == 0
    assert signature in Path(name).read_bytes()


@pytest.mark.parametrize(
    ("notation", "symbol"),
    [
        ("theta", "δ⁽²⁾₁"),
        ("W", "δnet₁,₁"),
        ("Nielsen", "δ²₁"),
        ("deeplearning.ai", "dZ"),
        ("bishop", "δ⁽¹⁾₁"),
    ],
)
def test_every_notation_gives_the_published_delta(run_command, notation, symbol):
    status, out, _ = run_command(f"explain net.json --x 0.13 --y 0.9 --notation {notation} --out a.html")
    assert status == 0 and symbol in out and "= −0.01270" in out


def test_the_learning_rate_reaches_the_page(run_command):
    run_command("explain net.json --x 0.13 --y 0.9 --lr 0.5 --out a.html")
    p, page = nn.backprop(nn.load("net.json"), [0.13], [0.9]), Path("a.html").read_text(encoding="utf-8")
    assert page == nn.explore(p, lr=0.5).html() != nn.explore(p).html()


@pytest.mark.parametrize("output_name", ["model.txt", "./model.txt", "link.md"])
def test_out_never_overwrites_the_model(run_command, output_name):
    model_path = Path("net.json").copy("model.txt")
    Path("link.md").hardlink_to(model_path)
    status, _, err = run_command(f"explain model.txt --x 1 --y 1 --out {output_name}")
    assert status == 2 and "overwrite" in err
    assert model_path.read_bytes() == Path("net.json").read_bytes()


def test_the_summary_gives_multi_label_accuracy(run_command):
    nn.MLP.from_theta([[[-5, 10, 0], [-4, 0, 10]]]).save("identity.json")
    np.savez("bits.npz", X=(bits := [[0, 0], [0, 1], [1, 0], [1, 1]]), y=bits)
    assert "accuracy 100.00%" in run_command("explain identity.json --data bits.npz")[1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required"),
        ("explain missing.json --x 1 --y 1", "missing.json: No such file"),
        ("explain data.npz --x 1 --y 1", "data.npz: not"),
        ("explain net.json", "--x"),
        ("explain --x 1 2", "--y"),
        ("explain --x 1 2 3 --y 1 0", "2 inputs"),
        ("explain --x 1 2 --y 1", "--y needs 2 targets"),
        ("explain --x 1 two --y 1 0", "'two'"),
        ("explain --x 1 nan --y 1 0", "NaN"),
        ("explain --x 1 2 --y 1e200 0", "too large"),
        ("explain --data net.json", "net.json: data must be"),
        ("explain net.json --data data.npz --example 2", "from 0 to 1"),
        ("explain --lam -1", "negative"),
        ("explain --loss hinge", "unknown loss 'hinge'"),
        ("explain --notation bengio", "'nielsen'"),
        ("explain --example 1", "from 0 to 0"),
        ("explain --digits 0", "digits"),
        ("explain --out a.gif", "a.gif"),
        ("explain --out nowhere/a.svg", "nowhere"),
        ("check missing.py:cost", "missing.py"),
    ],
)
def test_invalid_input_gets_one_line_and_status_2(run_command, line, cause):
    status, out, err = run_command(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


@pytest.mark.parametrize(
    ("divide", "status", "expected_text"), [("1", 0, "right"), ("len(X)", 1, "missing_mean")]
)
def test_check_exits_1_on_a_wrong_answer(run_command, divide, status, expected_text):
    Path(f"mine{status}.py").write_text(
        "import textbook\n"
        "def cost(thetas, X, Y, lam):\n"
        "    p = textbook.backprop(thetas, ['sigmoid'] * len(thetas), X, Y, 'cross_entropy', lam)\n"
        f"    return p.J, [p.D[l] + p.Delta[l] / len(X) * ({divide} - 1) for l in p.D]\n"
    )
    actual_status, out, _ = run_command(f"check mine{status}.py:cost")
    assert actual_status == status and expected_text in out


def test_a_small_job_imports_no_numba_and_writes_nothing_to_stderr(tmp_path):
    script = "import sys; from nn.cli import main; main(); assert 'numba' not in sys.modules"
    for name in "a.svg", "a.html":
        result = subprocess.run(
            [sys.executable, "-c", script, "explain", "--out", tmp_path / name], capture_output=True
        )
        assert (result.returncode, result.stderr) == (0, b"")


def test_output_survives_a_windows_code_page():
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "δ⁽²⁾₁" in subprocess.check_output([*COMMAND, "explain"], env=env).decode()


def test_a_pipe_that_closes_early_is_no_error(tmp_path):
    arguments = [*COMMAND, "explain", "--out", tmp_path / "a.svg"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    assert (tmp_path / "a.svg").exists()


def test_the_digits_give_the_published_cost_and_accuracy(run_command, data_directory):
    for name in "ex4weights.mat", "ex4data1.mat":
        Path(name).symlink_to(data_directory / name)
    status, out, _ = run_command("explain ex4weights.mat --data ex4data1.mat --lam 1 --out pass.svg")
    assert status == 0 and "J = 0.383770, accuracy 97.52%" in out
    assert out.count("\n") < 150
