"""The notebook and the code of docs/python.md, run as a reader would."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from traitlets.config import Config

from tests.support.processes import free_port

DOCS = Path(__file__).parents[2] / "docs"


def test_the_notebook_runs_and_shows_the_report(tmp_path, monkeypatch):
    for variable in ("TMPDIR", "IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    notebook = nbformat.read(DOCS / "python.ipynb", as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code)

    # Jupyter would choose ports that another test can take while the kernel starts.
    ports = {f"{channel}_port": free_port() for channel in ("shell", "iopub", "stdin", "control", "hb")}
    config = Config(KernelManager=ports | {"cache_ports": False})
    NotebookClient(notebook, config=config, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in code for output in cell.outputs]
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    (report,) = [output.data for output in outputs if "<iframe" in output.data.get("text/html", "")]
    assert "less error than" in report["text/html"]
    assert "could not be drawn" not in report["text/html"]
    assert report["text/plain"].startswith("titre: model not saved")
    assert any("image/png" in output.data for output in outputs)
    assert len(list(tmp_path.glob("estimand-*/state/models/titre/live"))) == 1


def test_the_manual_runs_from_top_to_bottom(tmp_path):
    page = (DOCS / "python.md").read_text()
    command = re.search(r"`(estimand simulate .*?)`", page)[1]
    subprocess.run([sys.executable, "-m", *command.split()], cwd=tmp_path, check=True)
    program = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "less error than" in done.stdout
    assert "{'titre': " in done.stdout
    assert (tmp_path / "fit.html").exists()
