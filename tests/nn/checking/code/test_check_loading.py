"""Reading scripts and notebooks for `glassgrad check`, and running only what the checked code needs."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from convention_fixtures import PLANAR
from source_files import write_files

import nn
from nn.checking.code.conventions.octave import open_octave_function
from nn.checking.code.conventions.request import Options
from nn.checking.code.conventions.table import check_file
from nn.checking.code.loading import open_module


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
        "if __name__ != '__main__':\n    K = 7\ndef f(): return K",
        "lazy import math\nlazy from operator import neg\ndef f(): return neg(math.floor(-6.5))",
        "!pip install a \\\n  b \\\n  c\nimport math\ndef f(): return math.floor(7.5)",
        "%time K = 3\nL = %time 4\ndef f(): return K + L",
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


def test_circular_star_imports_end():
    write_files({"a.py": "from b import *\ndef f(): return abs(K)", "b.py": "from a import *\nK = -7"})
    assert call_f("a.py") == 7


@pytest.mark.parametrize("splits_lines", [True, False])
def test_notebook_skips_magics_and_broken_cells(splits_lines):
    cells = [
        "%%bash\nrm -r x y",
        "print 'old'",
        "x = ('''",
        "%run it's",
        "%%time\nK = 7",
        "  def f():\n      !ls\n      return K",
        "",
    ]
    write_files({"a.ipynb": make_notebook(*cells, splits_lines=splits_lines)})
    assert call_f("a.ipynb") == 7


@pytest.mark.parametrize(
    ("magic", "expected"),
    [
        ("%%script false", 7),
        ("\n%%timeit -n 1", 7),
        ("# a note\n%%writefile f.py", 7),
        ("%%time", 8),
        ("%%capture output", 8),
    ],
)
def test_only_cells_that_bind_names_count(magic, expected):
    write_files({"a.ipynb": make_notebook("def f(): return 7", f"{magic}\ndef f(): return 8")})
    assert call_f("a.ipynb") == expected


@pytest.mark.parametrize("argument", ["utils.py", "-i utils", "'lib/my utils.py'", "./lib/more.ipynb"])
def test_run_magic_binds_the_names_of_a_file(argument):
    write_files(dict.fromkeys(["work/utils.py", "work/lib/my utils.py"], "K = 7\n1 / 0"))
    write_files({"work/lib/more.ipynb": make_notebook("K = 7")})
    write_files({"work/a.ipynb": make_notebook("K = 0", f"%run {argument}", "def f(): return K")})
    assert call_f("work/a.ipynb") == 7


def test_notebook_bug_gets_its_cell_and_line():
    definitions, backward = PLANAR.replace("(1 - A1**2)", "(1 - A1)").split("def backward")
    write_files({"a.ipynb": make_notebook(definitions, f"\n%%time\n!pip \\\n  list\ndef backward{backward}")})
    assert "a.ipynb, cell 3, line 11:   dZ1 =" in str(check_file(Path("a.ipynb"), "", Options(timeout=60)))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("octave"), reason="needs GNU Octave")
def test_octave_finds_its_libraries_and_saves_to_a_scratch_directory():
    for value, name in enumerate(
        ["work/sibling", "work/private/hidden", "work/lib/sub/nested", "common/outer"]
    ):
        write_files({f"{name}.m": f"function y = {Path(name).name}()\n y = {2**value};\nend"})
    source = """function [J, grad] = f(x)
      addpath(genpath('lib')); addpath ../common
      J = sibling() + hidden() + nested() + outer(); grad = x; save weights.txt x
    end"""
    write_files({"work/f.m": source, "work/weights.txt": "trained", "weights.txt": "trained"})
    with open_octave_function(Path("work/f.m")) as function:
        assert function(1.0)[0] == 15
    assert Path("work/weights.txt").read_text() == Path("weights.txt").read_text() == "trained"


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_line_endings_give_the_same_source(encoding, newline):
    source = "# café\ndef f():\n    return 'é'\n".replace("\n", newline)
    Path("my net (1).PY").write_bytes(source.encode(encoding))
    Path("a.ipynb").write_bytes(make_notebook(source).replace("\\u00e9", "é").encode(encoding))
    assert call_f("my net (1).PY") == call_f("a.ipynb") == "é"


@pytest.mark.parametrize(
    ("target", "source", "message"),
    [
        ("a.txt", "", "expected a .py, .ipynb or .m file"),
        ("a.py:f", "def g(): ...", "has no function or class f; it defines g"),
        ("a.py:A.f", "class A:\n    def g(self): ...", "A has no method f; it defines g"),
        ("a.py", "\ndef f(:", "a.py, line 2: SyntaxError"),
        ("a.py", "\0", "SyntaxError"),
        ("a.py:f", "\nf = exec('raise SystemExit')", "line 2, which the checked code depends on"),
        ("a.py", PLANAR.replace("import numpy", "import nonumpy"), "No module named 'nonumpy'; install it"),
        ("a.ipynb", "def f(): ...", "not a Jupyter notebook"),
        ("a.ipynb", '{"cells": [1]}', "not a Jupyter notebook"),
        ("a.ipynb", make_notebook(PLANAR, "def backward_propagation(:"), "cell 3, line 1: SyntaxError"),
    ],
)
def test_bad_input_names_the_cause(target, source, message):
    filename, _, name = target.partition(":")
    write_files({filename: source})
    with pytest.raises(ValueError, match=message):
        check_file(Path(filename), name, Options())
