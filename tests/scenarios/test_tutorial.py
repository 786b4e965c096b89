"""The tutorials' own commands, in one shell, with free ports in place of their fixed ones."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import typer

from estimand.cli.main import app
from tests.support.processes import free_port

DOCS = Path(__file__).parents[2] / "docs"


def follow(page, tmp_path):
    """Gives all that was printed."""
    script = "".join(re.findall(r"```sh\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))
    ports = {port: str(free_port()) for port in ("14840", "11883", "9477")}
    script = re.sub("|".join(ports), lambda match: ports[match[0]], script)
    # A config that `simulate` writes has the default port for the metrics.
    script = script.replace("\ndata=", f"\nsed -i s/:9477/:{ports['9477']}/ export/plant.yaml\ndata=")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    with (tmp_path / "screen").open("w") as screen:
        shell = subprocess.Popen(
            ["bash", "-ec", script], cwd=tmp_path, env=env, stdout=screen, stderr=screen, start_new_session=True
        )
    try:
        shell.wait(600)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        print(said := (tmp_path / "screen").read_text())
    assert shell.returncode == 0
    assert "Traceback" not in said + (tmp_path / "run.log").read_text()
    return said


def test_the_tutorial_goes_from_an_export_to_a_live_sensor_and_back_to_its_first_model(tmp_path):
    if not shutil.which("curl"):
        pytest.skip("needs curl: apt install curl")
    said = follow("tutorial.md", tmp_path)
    assert "No problems." in said
    assert re.search(r"titre: the record has \d+ scans", said)
    assert int(re.findall(r"2-\w+ +shadow +\S+ +(\d+)", said)[-1]) >= 20
    assert said.count("The daemon runs it now.") == 2
    assert re.findall(r" model_(\w+) +titre: (\d)", said) == [
        *[("fitted", "1"), ("live", "1"), ("fitted", "2")],
        *[("promoted", "2"), ("live", "2"), ("promoted", "1"), ("live", "1")],
    ]


def test_in_the_column_tutorial_control_on_the_estimate_halves_the_spread(tmp_path):
    said = follow("tutorial-column.md", tmp_path)
    (shown,) = re.findall(r"```yaml\n(.*?)```", (DOCS / "tutorial-column.md").read_text(), re.DOTALL)
    assert shown in (tmp_path / "export" / "plant.yaml").read_text()
    assert re.search(r"grade: CRUDE", draft := (tmp_path / "draft.yaml").read_text())
    assert re.search(r"^ +running: ", draft, re.MULTILINE)
    assert "No problems." in said
    events = (tmp_path / "plant.log").read_text()
    assert all(event in events for event in ("HEAVY", "LIGHT", "typo", "analyser is stuck", "temperature is lost"))
    assert float(re.search(r"the ratio is ([\d.]+)", said)[1]) <= 0.5


def test_the_reference_lists_every_command():
    listed = set(re.findall(r"^\| `([a-z]+)", (DOCS / "commands.md").read_text(), re.MULTILINE))
    assert listed == set(typer.main.get_command(app).commands)
