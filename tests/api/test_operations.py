"""The functions behind `lab`, `batch`, `status` and `advise`, with Python's own values."""

from datetime import UTC, date, datetime
from pathlib import Path

import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import estimand
from estimand.cli.main import app
from estimand.demo.furnace import write_past

SENSOR = {"inputs": ["A"], "lab": "Q", "every": "1min", "batch": {"id": "LOT"}}
CONFIG = {"timezone": "Europe/Berlin", "sensors": {"q": SENSOR}}
NOON = datetime(2024, 2, 1, 11, tzinfo=UTC)
FURNACE = Path(__file__).parents[2] / "config" / "furnace.yaml"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_lab_result_is_added_revised_and_withdrawn():
    assert estimand.add_lab(CONFIG, "q", 1.5, pd.Timestamp("2024-02-01 12:00")) == estimand.LabChange(
        "Q", NOON, 1.5, "added"
    )
    assert [estimand.add_lab(CONFIG, "Q", value, NOON).outcome for value in (1.5, 2)] == ["duplicate", "revised"]
    assert estimand.withdraw_lab(CONFIG, "q", NOON).outcome == "withdrawn"
    with pytest.raises(estimand.InputError, match="`sampled`: '2024-02-01' has no time of day"):
        estimand.add_lab(CONFIG, "q", 1, date(2024, 2, 1))
    with pytest.raises(estimand.InputError, match="'None' is not a number"):
        estimand.add_lab(CONFIG, "q", None, NOON)


def test_a_batch_start_needs_an_id_while_the_daemon_is_stopped():
    assert estimand.set_batch_start(CONFIG, "q", NOON, batch=7) == estimand.StartedBatch("LOT", "7", NOON, False)
    with pytest.raises(estimand.InputError, match="name the batch with `batch`"):
        estimand.set_batch_start(CONFIG, "q", NOON)


def test_the_status_of_a_daemon_that_has_never_run_writes_nothing(tmp_path):
    status = estimand.status(CONFIG)
    assert (status.running, status["q"].status, status["q"].estimate) == (False, "none", None)
    assert not list(tmp_path.iterdir())


def test_advice_has_the_rows_of_the_command_and_one_failure_loses_no_other():
    write_past(Path("furnace.csv"), seed=0)
    config, history = yaml.safe_load(FURNACE.read_text()), pd.read_csv("furnace.csv")
    advice = estimand.advise(config, history)
    said = CliRunner().invoke(app, ["advise", str(FURNACE), "--history", "furnace.csv", "--out", "advice.csv"]).stdout
    assert said.startswith(repr(advice))
    pd.testing.assert_frame_equal(advice.frame(), pd.read_csv("advice.csv"), check_dtype=False)
    assert "could not be drawn" not in advice._repr_html_()

    with pytest.raises(estimand.AdviceError, match="learning needs 8 usable batches") as raised:
        estimand.advise(config, history[:200])
    assert (len(raised.value.advice), len(raised.value.advice.errors)) == (1, 1)
