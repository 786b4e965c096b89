"""The command, on a plant whose quality rises with the late feed."""

import csv
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from estimand.cli.main import app
from estimand.config.loading import load_config
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.sensor import Sensor
from estimand.errors import InputError
from estimand.history.reading import read_history, read_labs
from estimand.store.record_rows import ScanRow, SeriesKey
from estimand.store.record_writer import RecordWriter
from estimand.store.state import State
from estimand.times import format_time
from tests.support.playback import play

FILES = ("--history", "history.csv", "--labs", "labs.csv")
ENTRY = "{method: curve, curve: FEED, lab: Q, goal: maximise, batch: {id: BATCH}, every: 1min, slices: 10}"


@pytest.fixture(autouse=True)
def exports(tmp_path, monkeypatch):
    """Batches of 20 to 23 minutes; the seventh is aborted."""
    monkeypatch.chdir(tmp_path)
    rng, history, labs = np.random.default_rng(0), ["time,BATCH,FEED,T,PHASE"], ["sampled,Q,FLAT"]
    for batch in range(1, 32):
        early, late = 5 + rng.standard_normal(2)
        for age in range(-2, 8 if batch == 7 else 20 + batch % 4):
            time = format_time(1.8e9 + 60 * len(history))
            feed, phase = (early, "EARLY") if age < 10 else (late, "LATE")
            history.append(f"{time},{batch * (age >= 0)},{feed},{rng.normal()},{phase}")
        labs.append(f"{time},{late + 0.1 * rng.normal()},3")
    Path("history.csv").write_text("\n".join(history))
    Path("labs.csv").write_text("\n".join(labs))


def entry(more="", name="feed", **changes):
    text = ENTRY.replace("slices: 10", f"slices: 10, {more}")
    for old, new in changes.items():
        text = text.replace(old, new)
    return f"  {name}: {text}\n"


def advise(entries, *options, rest=""):
    Path("plant.yaml").write_text(f"advice:\n{entries}{rest}")
    arguments = ["advise", "plant.yaml", "--out", "advice.csv", *(options or FILES)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def column(name):
    with Path("advice.csv").open() as file:
        return [row[name] for row in csv.DictReader(file)]


def change():
    return np.array(column("new"), float) - np.array(column("old"), float)


@pytest.mark.parametrize(("goal", "sign"), [("maximise", "+"), ("minimise", "-")])
def test_it_writes_the_advice_the_verdict_and_the_page(goal, sign):
    said = advise(entry("inputs: [T]", maximise=goal))
    assert (int(f"{sign}1") * change()[5:] > 0.5).all()
    assert (column("start_s")[1], column("end_s")[-1]) == ("120", "1200")
    page = Path("advice-report.html").read_text()
    for text in ("Try the new curve", f"Expected change of Q: {sign}", "shorter than 75%", "longest ran for 23.0 min"):
        assert text in said
        assert text in page
    assert page.count("<img") == 3
    assert not Path("state").exists()


def test_the_limits_reach_the_curve():
    advise(entry("bounds: [none, 5.3], rate_limit: {change: 3, per: 1h}, total: fixed"))
    new = np.array(column("new"), float)
    assert np.abs(np.diff(new)).max() == pytest.approx(0.1)
    assert (new.max() <= 5.3, change().sum()) == (True, pytest.approx(0, abs=1e-7))


def test_no_change_repeats_the_old_curve_unless_that_breaks_a_limit():
    assert "feed: No change" in advise(entry(Q="FLAT"))
    assert not change().any()
    assert "Change only to keep the limits" in advise(entry("bounds: [0, 4]", Q="FLAT"))
    assert set(column("new")) == {"4"}


def test_a_name_stays_text():
    advise(entry(name="'=1+<i>'"))
    assert set(column("advice")) == {"'=1+<i>"}
    assert "<i>" not in Path("advice-report.html").read_text()


def test_one_entrys_fault_leaves_the_others_advice():
    entries = entry() + entry("bounds: [0, 1], total: fixed", "tight")
    with pytest.raises(InputError, match="tight: the past curves average"):
        advise(entries)
    assert set(column("advice")) == {"feed"}
    assert "No advice" in Path("advice-report.html").read_text()
    assert "tight" not in advise(entries, *FILES, "--advice", "feed")


def test_too_few_batches_are_refused_with_the_reasons():
    Path("labs.csv").write_text("\n".join(Path("labs.csv").read_text().splitlines()[:5]))
    with pytest.raises(InputError, match=r"found 4\n  Left out batches 5, 6, 7, 8, 9 and 22 more: no usable"):
        advise(entry())
    assert not Path("advice.csv").exists()


@pytest.mark.parametrize(
    ("entries", "options", "message"),
    [
        (entry("bonds: [0, 1]"), FILES, r"plant.yaml:2: advice.feed.bonds: unknown key; .*bounds"),
        (entry("rate_limit: {change: 1, pre: 1h}"), FILES, r"advice.feed.rate_limit.pre: unknown key; .*per"),
        (entry(**{"method: curve": "method: curv"}), FILES, r"advice.feed.method: 'curv' is not a choice; .*curve"),
        (entry(**{"method: curve,": ""}), FILES, "add the key 'method'"),
        (entry(FEED="Q"), FILES, "advice.feed.curve: 'Q' is the lab"),
        ("  feed: curve\n", FILES, "expected 'key: value' entries"),
        (entry(FEED="FED"), FILES, "no tag 'FED'"),
        (entry(), FILES[:2], "give --labs FILE"),
        (entry(), ["--recorded"], "no sensor reads FEED, BATCH"),
        (entry(), [*FILES, "--advice", "fed"], "no advice 'fed'"),
        (entry(), [*FILES, "--out", "labs.csv"], "one of this command's other files"),
    ],
)
def test_bad_input_gets_its_message(entries, options, message):
    with pytest.raises(InputError, match=message):
        advise(entries, *options)


def test_other_commands_need_a_sensor():
    Path("plant.yaml").write_text(f"advice:\n{entry()}")
    with pytest.raises(InputError, match="for 'estimand advise' alone"):
        load_config(Path("plant.yaml"))


@pytest.mark.parametrize("batch", ["BATCH", "BATCH, phase: PHASE"], ids=["by age", "by phase"])
def test_the_record_gives_the_advice_of_the_files(batch):
    sensors = "sensors:\n  q: {inputs: [T, FEED], lab: Q, every: 1min, batch: {id: BATCH}}\n".replace("BATCH", batch)
    advise(entry(BATCH=batch), rest=sensors)
    from_files, config = Path("advice.csv").read_text(), load_config(Path("plant.yaml"))
    scans = play(
        DataClockScheduler(config, {"q": Sensor("q", config, None)}), read_history([Path("history.csv")], config)
    )
    config.state.mkdir(parents=True)
    with closing(State(config.state)) as state, closing(RecordWriter(config.state)) as record:
        key = SeriesKey("q", tuple(config.sensors["q"].signals.columns), 60.0)
        record.append([ScanRow.of_scan(key, scan) for scan in scans])
        for lab in read_labs([Path("labs.csv")], config).labs:
            state.ledger.enter(lab, "ann", 0.0)
    Path("advice.csv").unlink()
    advise(entry(BATCH=batch), "--recorded", rest=sensors)
    assert Path("advice.csv").read_text() == from_files


def test_batches_without_dates_and_a_table_of_their_qualities():
    rng, history, labs = np.random.default_rng(0), ["BATCH,Time (min),FEED"], ["Batch,Q"]
    for batch in range(1, 31):
        early, late = 5 + rng.standard_normal(2)
        history += [f"{batch},{age},{early if age < 10 else late}" for age in range(20)]
        labs.append(f"{batch},{late + 0.1 * rng.normal()}")
    Path("history.csv").write_text("\n".join(history))
    Path("labs.csv").write_text("\n".join(labs))
    Path("plant.yaml").write_text(f"advice:\n  feed: {ENTRY}\n")
    done = CliRunner().invoke(app, ["advise", "plant.yaml", *FILES, "--out", "out"], catch_exceptions=False)
    assert "times are made up" in done.output
    assert "30 batches" in done.output.replace("made up: 30 batches", "")
