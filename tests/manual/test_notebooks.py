"""The notebooks run, their exercises are marked fairly, and they can be read without being run.

Cells are found by their tags:

exercise   what the reader edits
check      marks it, and leaves the verdict in `report` or `is_right`
solution   a collapsed block whose Python stands in for the exercise
live       sliders or an explorer, whose output is not committed
"""

import re
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError
from nbformat.v4 import new_code_cell, new_notebook

NOTEBOOK_DIRECTORY = Path(__file__).parents[2] / "notebooks"
NOTEBOOKS = sorted(NOTEBOOK_DIRECTORY.glob("*.ipynb"))
MAX_BYTES = 150_000
PNG_MIME_TYPE = "image/png"  # JupyterLab hides an SVG until the notebook is trusted

every_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)

# A widget shows its callback's traceback and carries on, so the cell itself does not fail.
RECORD_TRACEBACKS = """
import traceback as _traceback
_tracebacks, _show = [], get_ipython().showtraceback
get_ipython().showtraceback = lambda *a, **k: (_tracebacks.append(_traceback.format_exc()), _show(*a, **k))
"""
MOVE_SLIDERS = """
for _slider in play.widget.kwargs_widgets:
    _slider.value = _slider.min
    _slider.value = _slider.max
"""


def read_notebook(path):
    return nbformat.read(path, as_version=4)


def find_tagged_cells(notebook, tag):
    return [cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])]


def list_mime_types(cell):
    return {kind for output in cell.get("outputs", []) for kind in output.get("data", {})}


@pytest.fixture
def run_cells(tmp_path, monkeypatch):
    """Run cells in a new kernel of this Python, in an empty directory. Any traceback is an error."""
    monkeypatch.delenv("MPLBACKEND", raising=False)  # so that plots are shown, as they are for a reader
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))

    def run_cells(cells):
        cells = [
            new_code_cell(RECORD_TRACEBACKS),
            *cells,
            new_code_cell("assert not _tracebacks, _tracebacks[0]"),
        ]
        client = NotebookClient(
            new_notebook(cells=cells), timeout=180, resources={"metadata": {"path": tmp_path}}
        )
        # With nowhere to look for registered kernels, Jupyter falls back on the ipykernel beside it.
        client.create_kernel_manager().kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
        # Do not answer widgets as a browser would: with those replies in flight, a run sometimes hangs.
        client.comm_open_handlers.clear()
        client.execute()

    return run_cells


def test_each_notebook_links_to_the_next():
    for path, following in pairwise(NOTEBOOKS):
        assert f"]({following.name})" in read_notebook(path).cells[-1].source


@pytest.mark.slow
@every_notebook
def test_notebook_runs_and_checker_accepts_only_the_solution(path, run_cells):
    notebook = read_notebook(path)
    (_,), (check,), (solution,) = (
        find_tagged_cells(notebook, tag) for tag in ("exercise", "check", "solution")
    )
    (answer,) = re.findall(r"^```python\n(.*?)^```", solution.source, re.M | re.S)
    verdict = "is_right" if "is_right =" in check.source else "report"
    assertions = [
        f"assert not {verdict}, {verdict}",
        answer,
        check.source,
        f"assert {verdict}, {verdict}",
        *[MOVE_SLIDERS for cell in notebook.cells if "@interact" in cell.source],
    ]
    run_cells([*notebook.cells, *map(new_code_cell, assertions)])

    for fresh, committed in zip(notebook.cells, read_notebook(path).cells):
        if fresh in find_tagged_cells(notebook, "live"):
            assert list_mime_types(fresh) - {"text/plain"}, fresh.source
        else:
            assert bool({PNG_MIME_TYPE, "image/svg+xml"} & list_mime_types(fresh)) == (
                PNG_MIME_TYPE in list_mime_types(committed)
            ), fresh.source


@pytest.mark.slow
def test_error_in_slider_callback_fails_the_run(run_cells):
    broken = "from ipywidgets import interact\n@interact(x=(0, 4))\ndef play(x):\n    1 / x"
    with pytest.raises(CellExecutionError, match="ZeroDivisionError"):
        run_cells([new_code_cell(broken), new_code_cell(MOVE_SLIDERS)])


@pytest.mark.slow
def test_slow_work_shows_its_bar_in_a_notebook(run_cells):
    cell = new_code_cell(
        "import time, autodiff\nwith autodiff.Progress(1, 'row') as bar: time.sleep(0.6); bar.advance()"
    )
    run_cells([cell])
    assert any("1/1" in output.text for output in cell.outputs)


@every_notebook
def test_notebook_stores_its_outputs(path):
    notebook = read_notebook(path)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert any(PNG_MIME_TYPE in list_mime_types(cell) for cell in code)
    assert [cell for cell in code if cell.execution_count is None] == find_tagged_cells(notebook, "live")
    assert find_tagged_cells(notebook, "check")[0].outputs
    assert re.fullmatch(r"<details>.*</details>", find_tagged_cells(notebook, "solution")[0].source, re.S)

    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert [
        link for link in re.findall(r"\]\(([\w./-]+)\)", prose) if not (NOTEBOOK_DIRECTORY / link).exists()
    ] == []


@every_notebook
def test_running_every_cell_does_not_print_the_answer(path):
    notebook = read_notebook(path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text") or output.data["text/plain"] for output in outputs)
    (check,), (solution,) = (find_tagged_cells(notebook, tag) for tag in ("check", "solution"))
    assert not re.search(r"should be|right:|passes with", str(check.outputs))
    answer = solution.source.split("```")[1]
    assert not [number for number in re.findall(r"\d\.\d{3,}", answer) if number in printed]


@every_notebook
def test_notebook_is_small_and_has_no_execution_metadata(path):
    notebook = read_notebook(path)
    assert path.stat().st_size < MAX_BYTES
    assert "widgets" not in notebook.metadata
    assert not any(cell.outputs for cell in find_tagged_cells(notebook, "live"))
    for cell in notebook.cells:
        assert "execution" not in cell.metadata
        for output in cell.get("outputs", []):
            assert output.output_type != "error" and output.get("name") != "stderr"
            text = output.get("text") or output.data["text/plain"]
            assert not re.search(r"/(tmp|home|Users)/|site-packages|ipykernel_|[A-Z]:\\", text)
