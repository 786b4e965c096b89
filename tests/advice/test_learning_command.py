"""Learning through `estimand advise`, on the simulated furnace."""

import csv
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from estimand.advice.batches import past_batches
from estimand.advice.learning.trust import rms
from estimand.advice.methods import advise
from estimand.advice.output import write_advice
from estimand.cli.main import app
from estimand.config.loading import load_config
from estimand.demo import furnace
from estimand.errors import InputError
from estimand.history.reading import read_tags
from estimand.times import format_time

EXAMPLE = Path(__file__).parents[2] / "config" / "furnace.yaml"
HISTORY, ADVICE = Path("history.csv"), Path("advice.csv")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments):
    return CliRunner().invoke(app, [str(one) for one in arguments], catch_exceptions=False).output


def column(name):
    return np.array([float(row[name]) for row in csv.DictReader(ADVICE.read_text().splitlines())])


def learn(target, *options, inputs="{SETPOINT: {}}", more="slices: 5"):
    entry = f"method: learning, batch: {{id: BATCH}}, every: 10min, inputs: {inputs}, target: {target}, {more}"
    Path("plant.yaml").write_text(f"advice:\n  next: {{{entry}}}\n")
    if not HISTORY.exists():
        command("furnace", HISTORY)
    return command("advise", "plant.yaml", "--history", HISTORY, "--out", ADVICE, *options)


def true_heat(set_points):
    ticks = furnace.melt(np.repeat(set_points, 60 // len(set_points)), np.random.default_rng(0), noise=0)
    return ticks[:, 3].reshape(len(set_points), -1).mean(axis=1)


@pytest.mark.parametrize("seed", range(3))
def test_the_tracking_error_falls_by_90_percent_in_ten_batches_within_every_limit(seed):
    """The command's own steps, without the page."""
    config = load_config(EXAMPLE, sensors=False)
    source = config.advice["next batch"].source
    furnace.write_past(HISTORY, seed)
    for _ in range(10):
        history = read_tags([HISTORY], None, tags=source.process_tags, text_tags={"BATCH"}).history
        write_advice(ADVICE, {"next batch": advise("next batch", config, past_batches(source, config, history, []))})
        furnace.run_batch(HISTORY, ADVICE, seed)

    rows = np.loadtxt(HISTORY, delimiter=",", skiprows=2, usecols=2).reshape(-1, furnace.CYCLE)
    ran = rows[furnace.PAST_BATCHES - 1 :, : furnace.TICKS : 6]
    first, last = (rms(true_heat(curve) - column("target")) for curve in ran[[0, -1]])
    assert len(ran) == 11
    assert last < 0.1 * first
    assert np.all((ran >= 10) & (ran <= 17))
    assert np.abs(np.diff(ran, axis=0)).max() <= 0.6 + 1e-7
    assert np.abs(np.diff(ran[1:], axis=1)).max() <= 1 + 1e-7


def test_the_loop_runs_from_the_command_line():
    command("furnace", HISTORY)
    for batch in (15, 16):
        said = command("advise", EXAMPLE, "--history", HISTORY, "--out", ADVICE)
        assert f"In batch {batch}, the last of {batch}" in said
        assert f"Added batch {batch + 1}" in command("furnace", HISTORY, "--follow", ADVICE)
    assert Path("advice-report.html").read_text().count("<img") == 4
    with pytest.raises(InputError, match="exists"):
        command("furnace", HISTORY)
    with pytest.raises(InputError, match="not as 'estimand advise' wrote it"):
        command("furnace", HISTORY, "--follow", HISTORY)


def test_limits_that_bind_are_kept_and_named():
    limits = "{SETPOINT: {bounds: [14.6, 15.1], step: 0.7, rate_limit: {change: 0.05, per: 1h}}}"
    said = learn("{tag: HEAT, points: [[0s, 4000], [10h, 2000]]}", inputs=limits)
    assert "out of reach" in said
    assert "bounds and rate limits" in said
    assert column("target").tolist() == pytest.approx([3800, 3400, 3000, 2600, 2200])
    assert np.abs(np.diff(column("new"))).max() == pytest.approx(0.1)
    assert 14.6 <= column("new").min() < column("new").max() <= 15.1


def test_a_target_file_is_read_as_any_export_and_never_replaced():
    hours = "".join(f"2025-03-01T{hour:02}:00:00Z;{3000 - 10 * hour},5\n" for hour in range(10))
    Path("model.csv").write_text(f"time;HEAT\n{hours}")
    learn("{tag: HEAT, file: model.csv}")
    assert column("target").tolist() == pytest.approx([2995.5, 2975.5, 2955.5, 2935.5, 2915.5])
    with pytest.raises(InputError, match="name another"):
        learn("{tag: HEAT, file: model.csv}", "--out", "model.csv")


def test_a_final_quality_moves_to_its_target_and_noise_gives_no_move():
    command("furnace", HISTORY)
    curves = np.loadtxt(HISTORY, delimiter=",", skiprows=2, usecols=2).reshape(-1, furnace.CYCLE)[:, :60]
    ends = [format_time(furnace.START + (batch * furnace.CYCLE + 59) * furnace.TICK) for batch in range(15)]
    results = zip(ends, curves.mean(axis=1), np.random.default_rng(0).normal(size=15), strict=True)
    Path("labs.csv").write_text("sampled,Q,NOISE\n" + "".join(f"{end},{q},{noise}\n" for end, q, noise in results))
    learn("{lab: Q, value: 15.1}", "--labs", "labs.csv", more="slices: 2")
    assert column("new").mean() == pytest.approx(15.1, abs=0.02)
    said = learn("{lab: NOISE, value: 3}", "--labs", "labs.csv")
    assert "No change: too few batches to tell" in said
    assert "ramp" not in said
    assert np.array_equal(column("new"), column("old"))


@pytest.mark.parametrize(
    ("target", "changes", "message"),
    [
        ("{tag: HEAT}", {}, "give one of 'value'"),
        ("{value: 1}", {}, "give either 'lab'"),
        ("{lab: Q, points: [[0s, 1], [1h, 2]]}", {}, "takes a 'value' alone"),
        ("{tag: HEAT, points: [[1h, 1], [2h, 2]]}", {}, "from 0s"),
        ("{tag: HEAT, schedule: next, follow: heat}", {}, "no entry 'next' has 'method: furnace'"),
        ("{tag: SETPOINT, value: 1}", {}, "is the target"),
        ("{tag: HEAT, value: 1}", {"inputs": "{SETPOINT: {stpe: 1}}"}, "did you mean 'step'"),
        ("{tag: HEAT, value: 1}", {"inputs": "{SETPOINT: {bounds: [1, 2], step: 1}}"}, "raise 'step'"),
        ("{tag: HEAT, value: 1}", {"more": "slices: 100"}, "has no scan"),
        ("{tag: HEAT, points: [[0s, 1], [20h, 2]]}", {}, "the target lasts 20h, but the batches 10h"),
        ("{tag: HEAT, file: lost.csv}", {}, "lost.csv"),
    ],
)
def test_a_fault_is_named(target, changes, message):
    with pytest.raises(InputError, match=message):
        learn(target, **changes)


def test_too_few_batches_are_refused():
    command("furnace", HISTORY)
    HISTORY.write_text("\n".join(HISTORY.read_text().splitlines()[: 2 + 5 * furnace.CYCLE]))
    with pytest.raises(InputError, match="needs 8 usable batches, and found 5"):
        learn("{tag: HEAT, value: 3000}")
