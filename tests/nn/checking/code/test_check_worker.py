"""`glassgrad check` as a command: a process for each file, several files, JSON and exit statuses."""

import json
import sys
from pathlib import Path

import pytest
from convention_fixtures import IN_PLACE
from source_files import write_files

from nn.cli import main
from nn.cli.check import parse_target

LOOP_LINE = "        for epoch in range(epochs):\n"
WRONG = IN_PLACE.replace("(1 - self.hidden)", "(1 + self.hidden)")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def insert_statement(statement):
    """The correct network, with `statement` at the start of `train`."""
    return IN_PLACE.replace(LOOP_LINE, f"        {statement}\n{LOOP_LINE}")


def find_line_number(source, text):
    return source[: source.index(text)].count("\n") + 1


def read_results(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


@pytest.mark.slow
def test_directory_gives_one_object_for_each_file(capsys):
    write_files({"class/ann/a.py": IN_PLACE, "class/bo.py": WRONG, "class/cy.py": "def f(:"})
    write_files({"class/.ipynb_checkpoints/a.py": "", "class/env/pyvenv.cfg": "", "class/env/a.py": ""})
    assert main(["check", "class", "--json", "--timeout", "60"]) == 1
    right, wrong, unknown = read_results(capsys)
    assert list(right) == ["path", "verdict", "line_number", "fix", "message"]
    assert list(right.values())[:4] == [str(Path("class/ann/a.py")), "right", None, None]
    assert (wrong["verdict"], wrong["line_number"]) == ("wrong", find_line_number(WRONG, "(1 + self.hidden)"))
    assert "(1 - self.hidden)" in wrong["fix"]
    assert unknown["verdict"] == "unknown" and "line 1: SyntaxError" in unknown["message"]


@pytest.mark.parametrize(
    ("names", "status"),
    [
        ("missing wrong", 1),
        *(pytest.param(*x, marks=pytest.mark.slow) for x in [("right right", 0), ("right missing", 2)]),
    ],
)
def test_exit_status_and_a_line_for_each_file(capsys, names, status):
    write_files({"right.py": IN_PLACE, "wrong.py": WRONG})
    assert main(["check", *(f"{name}.py" for name in names.split()), "--timeout", "0"]) == status
    verdicts = [line.split()[0] for line in capsys.readouterr().out.splitlines()[:-1]]
    assert verdicts == names.replace("missing", "unknown").split()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "time_limit", "reason"),
    [
        ("[0 for _ in iter(int, 1) if False]", "5", "still running after 5 seconds"),
        ("sum(range(10**15))", "5", "still running after 5 seconds"),
        ("__import__('os')._exit(0)", "60", "exit status 0"),
        ("__import__('os').abort()", "60", "crashed Python"),
    ],
)
def test_hang_exit_or_crash_gives_status_2_and_the_line(capsys, statement, time_limit, reason):
    write_files({"réseau 网.py": (source := insert_statement(statement))})
    assert main(["check", "réseau 网.py", "--time-limit", time_limit]) == 2
    error = capsys.readouterr().err
    assert reason in error and f"train at réseau 网.py, line {find_line_number(source, statement)}" in error


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits the worker's memory")
def test_allocation_above_the_memory_limit_gives_no_verdict(capsys):
    write_files({"net.py": insert_statement("np.empty(5 * 2**30, np.uint8)")})
    assert main(["check", "net.py", "--timeout", "0"]) == 2
    assert "MemoryError" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "status"),
    [
        ("np.savez('weights.npz', self.W1); print(np.loadtxt('data.txt'), file=log)", 0),
        ("np.savez('weights.npz', self.W1); print(1, file=log); __import__('os').abort()", 2),
        ("__import__('atexit').register(np.savez, 'weights.npz', self.W1)", 0),
        ("np.savez(__file__ + '.npz', self.W1)", 2),
        ("__import__('torch').save(1, __file__)", 2),
    ],
)
def test_files_are_never_written(statement, status):
    if "torch" in statement:
        pytest.importorskip("torch")
    source = insert_statement(statement) + "log = open('loss.csv', 'w')\n"
    write_files({"work/net.py": source, "work/data.txt": "1", "weights.npz": "trained", "loss.csv": "0.5\n"})

    def read_files():
        return {path: (path.stat().st_mtime_ns, path.read_text()) for path in Path().rglob("*.*")}

    expected = read_files()
    assert main(["check", "work/net.py", "--time-limit", "120"]) == status
    assert read_files() == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["."], "has no .py, .ipynb or .m file"),
        (["a.py:f()"], "Class.method after the colon"),
        (["a.py", "b.py", "--activation", "unheard_of"], "unheard_of"),
        (["a.py", "--jobs", "0"], "--jobs must be at least 1"),
        (["a.py", "--time-limit", "0"], "--time-limit must be above 0"),
        (["a.py", "--time-limit", "nan"], "--time-limit must be above 0"),
    ],
)
def test_bad_arguments(capsys, arguments, message):
    assert main(["check", *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("target", "path", "name"),
    [
        (r"C:\work\a.py", r"C:\work\a.py", ""),
        (r"C:\work\a.py:Net.train", r"C:\work\a.py", "Net.train"),
        ("C:a.ipynb:f", "C:a.ipynb", "f"),
        ("12:30/a.py", "12:30/a.py", ""),
    ],
)
def test_parse_target(target, path, name):
    assert parse_target(target) == (Path(path), name)
