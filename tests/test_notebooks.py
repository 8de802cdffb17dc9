import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
NEEDS_EXTRA = 'needs the notebooks extra: pip install -e ".[notebooks]"'


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
@pytest.mark.long
def test_notebook_runs_without_warnings_and_writes_only_under_runs(path, tmp_path, monkeypatch):
    for module in "ipykernel", "mujoco", "nbclient", "rejax", "stable_baselines3":
        pytest.importorskip(module, reason=NEEDS_EXTRA)
    import nbclient
    import nbformat

    monkeypatch.delenv("MPLBACKEND")  # The kernel then draws figures into the notebook.
    shutil.copytree(ROOT / "envs", tmp_path / "envs")
    (tmp_path / "notebooks").mkdir()
    notebook = nbformat.read(shutil.copy(path, tmp_path / "notebooks"), as_version=4)
    before = files_in(tmp_path)

    nbclient.execute(notebook, cwd=tmp_path / "notebooks", timeout=900)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    errors = [output.text for output in outputs if output.get("name") == "stderr"]
    # A slow machine shows a progress bar there. It redraws one line, where a warning ends its own.
    assert [text for text in errors if "\n" in text] == []
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert [new for new in files_in(tmp_path) - before if not new.is_relative_to("notebooks/runs")] == []
