"""Run the given notebooks, or all, in place, and keep only the outputs that belong in the repository."""

import base64
import io
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image


def quantize_png(png):
    image, buffer = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB"), io.BytesIO()
    image.quantize(96, Image.Quantize.MEDIANCUT, kmeans=3).save(buffer, "png", optimize=True)
    return base64.b64encode(buffer.getvalue()).decode()


def refresh_notebook(path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    stored_cells = [cell for cell in code if "live" not in cell.metadata.get("tags", [])]
    for cell in code:
        cell.outputs, cell.execution_count = [], None
    run = nbformat.v4.new_notebook()
    run.cells = stored_cells
    NotebookClient(run, record_timing=False, coalesce_streams=True).execute()
    for count, cell in enumerate(stored_cells, 1):
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        for part in cell, *cell.outputs:
            if "execution_count" in part:
                part.execution_count = count
            if png := part.get("data", {}).get("image/png"):
                part.data = {"image/png": quantize_png(png), "text/plain": part.data["text/plain"]}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in sys.argv[1:] or sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb")):
        refresh_notebook(path)
