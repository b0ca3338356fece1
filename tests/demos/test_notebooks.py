import copy
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

DEMOS = Path(__file__).parents[2] / "demos"
each_notebook = pytest.mark.parametrize("path", sorted(DEMOS.glob("*.ipynb")), ids=lambda p: p.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def shown(cell):
    """Return the text that a cell shows. For a picture, that is its one-line description."""
    return "".join(
        output.text if output.output_type == "stream" else output.data["text/plain"]
        for output in cell.outputs
    )


def steady(text):
    """Blank out what differs between machines: rounding errors."""
    return re.sub(r"\d\.\de(-1\d|-0[89]|\+00)", "…", text)


@each_notebook
def test_each_cell_shows_what_was_saved_however_often_it_is_run(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(path, 4)
    saved = code_cells(notebook)
    order = [*sorted(2 * list(range(len(saved)))), *reversed(range(len(saved) - 1))]
    notebook.cells = [copy.deepcopy(saved[k]) for k in order]
    NotebookClient(notebook, timeout=120).execute(cwd=tmp_path)
    drawn = {}
    for k, cell in zip(order, notebook.cells, strict=True):
        # Libraries write notices of their own there, such as matplotlib's on its first run.
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
        assert steady(shown(cell)) == steady(shown(saved[k])), cell.source
        pictures = [output.data for output in cell.outputs if "data" in output]
        assert drawn.setdefault(k, pictures) == pictures, cell.source


@each_notebook
def test_a_notebook_is_saved_small_and_run_from_top_to_bottom(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    counts = [cell.execution_count for cell in code_cells(notebook)]
    assert counts == list(range(1, len(counts) + 1))
    assert path.stat().st_size < 300_000


@each_notebook
def test_a_notebook_keeps_no_widgets_paths_or_timings(path):
    notebook = nbformat.read(path, 4)
    assert "widgets" not in notebook.metadata
    for cell in code_cells(notebook):
        assert "execution" not in cell.metadata
        assert not any("widget" in kind for out in cell.outputs for kind in out.get("data", ()))
        assert not re.search(r"(/[\w.-]+){2}|[A-Z]:\\|\d ?[mµn]?s\b|\w/s\b", shown(cell))


@each_notebook
def test_the_links_of_a_notebook_lead_to_files(path):
    prose = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "markdown"]
    links = re.findall(r"\]\(([^):#]+)[)#]", "\n".join(prose))
    assert [link for link in links if not (DEMOS / link).exists()] == []
