"""Slips at the command line get a message that names them, and change nothing."""

import os
import subprocess
import sys
from importlib.metadata import PackagePath, distribution, version
from pathlib import Path

import pytest
from typer.testing import CliRunner

from estimand.cli.main import app
from estimand.errors import InputError

CONFIG = "timezone: UTC\nsensors:\n  q: {inputs: [A, B], lab: Q, every: 1min, batch: {id: LOT}}\n"
SWAPPED = "--history labs.csv --labs history.csv"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [(f"2024-02-01T{n // 60:02}:{n % 60:02}Z", n * 7 % 31, n * 5 % 23) for n in range(1200)]
    Path("history.csv").write_text("time,A,B\n" + "".join(f"{time},{a},{b}\n" for time, a, b in rows))
    Path("labs.csv").write_text("time,Q\n" + "".join(f"{time},{a - b}\n" for time, a, b in rows[::20]))
    Path("plant.yaml").write_text(CONFIG)
    Path("blocked.yaml").write_text(CONFIG + "state: labs.csv/state\n")


def estimand(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("line", "says"),
    [
        (f"init new.yaml {SWAPPED}", "--history and --labs swapped"),
        (f"fit plant.yaml {SWAPPED}", "--history and --labs are not swapped"),
        ("fit history.csv --recorded", "history.csv is no YAML config"),
        ("fit blocked.yaml --history history.csv --labs labs.csv", "cannot save models there"),
        ("lab add plant.yaml q 1 --sampled 2024-02-01", "no time of day; write it like 2024-02-01T14:30"),
        ("batch plant.yaml q --id B1 --start 2024-02-01", "no time of day"),
        ("check plant.yaml", "'Q' needs an entry .* also missing: A, B, LOT"),
    ],
)
def test_a_slip_is_named_and_nothing_is_written(line, says):
    before = set(Path().iterdir())
    with pytest.raises(InputError, match=says):
        estimand(line)
    assert set(Path().iterdir()) == before


def test_a_lab_that_is_named_may_be_quicker_than_the_tags():
    assert "Wrote new.yaml" in estimand(f"init new.yaml {SWAPPED} --lab A").stdout


def test_the_version():
    assert estimand("--version").stdout == f"estimand {version('estimand')}\n"


@pytest.mark.parametrize("listed", [[], ["gone/share/estimand/README.md"]])
def test_missing_examples_are_named(listed, monkeypatch):
    files = [PackagePath(name) for name in listed]
    for file in files:
        file.dist = distribution("estimand")
    monkeypatch.setattr("importlib.metadata.files", lambda _: files)
    with pytest.raises(InputError, match="no folder share/estimand"):
        estimand("examples")


def test_ctrl_c_while_the_commands_load_is_quiet():
    program = (
        "import runpy, signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "def interrupt(event, given):\n"
        "    if event == 'import' and given[0] == 'typer':\n"
        "        signal.raise_signal(signal.SIGINT)\n"
        "sys.addaudithook(interrupt)\n"
        "runpy.run_module('estimand', run_name='__main__')\n"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")


def test_the_example_curve_advises_on_the_simulated_plant():
    estimand("simulate --write trial")
    Path("curve.yaml").write_text((Path(__file__).parents[2] / "config/curve.yaml").read_text())
    done = estimand("advise curve.yaml --history trial/history.csv --labs trial/labs.csv --out advice.csv")
    assert "feed: " in done.stdout
    assert "breaks" not in done.stdout


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    (tmp_path / "Kühler.yaml").write_text("sensors: {q: {inputs: [A], lab: Q, every: 1s}}")
    command = [sys.executable, "-m", "estimand", "status", tmp_path / "Kühler.yaml"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.stderr, r"K\xfchler" in done.stdout) == ("", True)
