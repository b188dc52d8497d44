"""Reading scripts and notebooks for `glassgrad check`, and running only what the checked code needs."""

import json
import sys
from pathlib import Path

import pytest
from convention_fixtures import PLANAR

import nn
from nn.checking.code.loading import open_module
from nn.cli import main
from nn.cli.check import parse_target


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(sources_by_path):
    for name, source in sources_by_path.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(source)


def call_f(path):
    with open_module(Path(path)) as module:
        return module.resolve_name("f")()


def make_notebook(*cells, splits_lines=True):
    cells = [{"cell_type": "code", "source": x.splitlines(True) if splits_lines else x} for x in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "def f(): no"}, *cells], "nbformat": 4})


@pytest.mark.parametrize(
    "source",
    [
        "import no_such_module, math\nfrom nowhere import *\nf = lambda: math.floor(7.5)",
        "K = 7\nopen('marker', 'w')\nfor K in range(10**12): pass\nwhile True: pass\ndef f(): return K",
        "data = open('missing.csv')\ndef f(plot=False): return data if plot else 7",
        "K = 3\nL = K\nK = K + 1\ndef f(): return K + L",
        "def f(): return 0\ndef f(): return K\nK = 7",
        "def f(): return K\nif __name__ == '__main__':\n    raise SystemExit\n    K = 7",
        "class A: pass\nA.k = 3\nsizes = []\nsizes.append(4)\ndef f(): return A.k + sizes[0]",
        "class A:\n    k = 3\nclass A(A):\n    j = 4\ndef f(): return A.k + A.j",
        "from numpy import *\ndef f(): return sum([[3], [4]], axis=0)[0]",
        "try:\n    import no_such_module as xp\nexcept ImportError:\n    xp = 7\ndef f(): return xp",
        "import xml.dom\nimport xml.sax.saxutils\ndef f(): return xml.dom.Node.PROCESSING_INSTRUCTION_NODE",
        "from dataclasses import dataclass\n@dataclass\nclass A:\n    k: int = 7\ndef f(): return A().k",
        "%matplotlib inline\n!pip install x\nfiles = !ls\nK = (15\n% 8)\nlen?\ndef f(): return K",
    ],
)
@pytest.mark.filterwarnings("error")
def test_only_needed_statements_run(source):
    write_files({"a.py": source})
    assert call_f("a.py") == 7
    assert not Path("marker").exists()


def test_local_modules_are_imported_lazily_and_leave_no_trace():
    original_path = sys.path.copy()
    write_files(
        {
            "work/pkg/__init__.py": "",
            "work/pkg/one.py": "A = 1\n1 / 0",
            "work/pkg/two.py": "B = 2",
            "work/pkg/nn.py": "import no_such_module\nC = 4",
            "work/other/eight.py": "D = 8",
            "sixteen.py": "E = 16",
            "work/pkg/a.py": "import sys\nsys.path.append('../other')\nfrom pkg.one import *\n"
            "from . import two\nimport nn\nfrom eight import D\n"
            "def f():\n    from sixteen import E\n    return A + two.B + nn.C + D + E",
        }
    )
    assert call_f("work/pkg/a.py") == 31
    assert sys.modules["nn"] is nn and sys.path == original_path


@pytest.mark.parametrize("splits_lines", [True, False])
def test_notebook_skips_magics_and_broken_cells(splits_lines):
    cells = ["%%bash\nrm -r x y", "print 'old'", "%%time\nK = 7", "  def f():\n      !ls\n      return K", ""]
    write_files({"a.ipynb": make_notebook(*cells, splits_lines=splits_lines)})
    assert call_f("a.ipynb") == 7


def test_notebook_bug_gets_its_cell_and_line(capsys):
    definitions, backward = PLANAR.replace("(1 - A1**2)", "(1 - A1)").split("def backward")
    write_files({"a.ipynb": make_notebook(definitions, f"%time x = 1\ndef backward{backward}")})
    assert main(["check", "a.ipynb", "--timeout", "60"]) == 1
    assert "a.ipynb, cell 3, line 8:   dZ1 =" in capsys.readouterr().out


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_line_endings_give_the_same_source(encoding, newline):
    source = "# café\ndef f():\n    return 'é'\n".replace("\n", newline)
    Path("my net (1).PY").write_bytes(source.encode(encoding))
    Path("a.ipynb").write_bytes(make_notebook(source).replace("\\u00e9", "é").encode(encoding))
    assert call_f("my net (1).PY") == call_f("a.ipynb") == "é"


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


@pytest.mark.parametrize(
    ("target", "source", "message"),
    [
        ("a.txt", "", "expected a .py, .ipynb or .m file"),
        ("a.py:f()", "", "Class.method after the colon"),
        ("a.py:f", "def g(): ...", "has no function or class f; it defines g"),
        ("a.py:A.f", "class A:\n    def g(self): ...", "A has no method f; it defines g"),
        ("a.py", "\ndef f(:", "a.py, line 2: SyntaxError"),
        ("a.py", "\0", "SyntaxError"),
        ("a.py:f", "\nf = exec('raise SystemExit')", "line 2, which the checked code depends on"),
        ("a.py", PLANAR.replace("import numpy", "import nonumpy"), "No module named 'nonumpy'"),
        ("a.ipynb", "def f(): ...", "not a Jupyter notebook"),
        ("a.ipynb", '{"cells": [1]}', "not a Jupyter notebook"),
        ("a.ipynb", make_notebook(PLANAR, "def backward_propagation(:"), "cell 3, line 1: SyntaxError"),
    ],
)
def test_bad_input_gets_one_line(capsys, target, source, message):
    write_files({target.partition(":")[0]: source})
    assert main(["check", target]) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
