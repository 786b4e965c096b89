"""A replay works in blocks and the daemon scan by scan. On any history, both must give the same."""

from functools import cache

import numpy as np
import pytest

from estimand.config.root import Config
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.feature_pipeline import FeaturePipeline
from estimand.engine.lab_matching import features_at
from estimand.engine.scan_table import ScanTable
from estimand.engine.sensor import Sensor
from estimand.engine.types import REASONS, LabResult, Reason
from estimand.history.series import Series
from estimand.offline import from_history
from estimand.offline.estimate_table import run_models
from estimand.offline.from_history import HistoryScanner
from estimand.offline.replay import ReplaySpec, replay_history
from tests.support.batches import FINAL, PHASED, fermenter, phased
from tests.support.playback import play
from tests.support.units import INPUTS, MINUTE, Unit, batch_config, column, config_of, fit, reactor, scans_of

CASES = {
    "continuous": (column, config_of(model="auto", limits=[8, 12])),
    "dead times": (column, config_of(scale="log", dynamics={"A": {"dead_time": "7min", "filter": "4min"}})),
    "knowledge": (
        column,
        config_of(
            {"R": {"formula": "B / (D - 40)"}},
            inputs=["A", "B", "C", "D", "R"],
            running='D > 47.5 and GRADE != "off"',
            grade="GRADE",
            base="log(A) + C",
            gains={"B": "negative"},
        ),
    ),
    "limits": (column, config_of(max_step=0.002, max_correction=0.15, correct_when="D < 50.5", limits=[8, 12])),
    "batch limits": (reactor, batch_config(max_step=0.002, correct_when="D < 50.2")),
    "modes": (reactor, batch_config(model="rvm")),
    "rates": (reactor, batch_config(model="auto", modes="auto")),
    "age tag": (reactor, batch_config(batch={"id": "BATCH", "age": "AGE"})),
    "final": (lambda: reactor(batches=30, final=True), batch_config(modes="auto")),
    "phases": (phased, PHASED),
    "assays": (fermenter, FINAL),
    "final by phase": (
        lambda: phased(batches=27),
        batch_config(batch=PHASED.sensors["q"].batch, quality="final", modes="auto"),
    ),
}


@cache
def fitted(case):
    make, config = CASES[case]
    unit = make()
    unit.history["AGE"] = Series(unit.times, np.maximum(np.arange(len(unit.times)) % 65 - 5, 0) // 2 * 2 * MINUTE)
    grades = np.repeat(np.array(["a", "b"] * 6 + ["off", None, "c", "a"] * 3, dtype=object), 90)
    unit.history["GRADE"] = Series(unit.times, grades[: len(unit.times)])
    return unit, config, fit(unit, config)


def with_faults(unit, seed):
    """Every kind of input and lab fault, often on top of each other."""
    random, count = np.random.default_rng(seed), len(unit.times)
    values = {tag: series.values.copy() for tag, series in unit.history.items()}
    kept = {tag: np.ones(count, bool) for tag in values}
    for fault in random.choice(["bad", "silent", "frozen", "offset", "absurd", "spike", "outage", "id"], 40):
        start, tag = random.integers(1, count), random.choice(INPUTS)
        rows = slice(start, start + random.choice([1, 2, 4, 15, 50]))
        if fault == "outage":
            for mask in kept.values():
                mask[rows] = False
        elif fault == "id" and "BATCH" in values:
            values["BATCH"][rows], values["AGE"][rows] = None, np.nan
        elif fault in ("silent", "spike"):
            values[tag][start - 1] += 30 * (fault == "spike")
            kept[tag][rows] = False
        else:
            wrong = {"frozen": values[tag][start], "offset": values[tag][rows] + 6, "absurd": 1e30}
            values[tag][rows] = wrong.get(fault, np.nan)
    labs = []
    for lab in unit.labs:
        late = lab._replace(reported=lab.reported + random.choice([-300, 0, 20, 3000]))
        labs.append(late._replace(value=lab.value * 3) if random.random() < 0.05 else late)
        if random.random() < 0.05:
            labs.append(LabResult("Q", lab.sampled, late.reported + 900, random.choice([None, lab.value + 0.1])))
    return Unit({tag: Series(unit.times, values[tag])[kept[tag]] for tag in values}, labs, unit.truth)


def assert_same(table, estimates):
    np.testing.assert_array_equal(table.times, [one.time for one in estimates])
    assert [REASONS[code] for code in table.reasons] == [one.reason for one in estimates]
    assert table.suspects.tolist() == [one.suspects for one in estimates]
    assert table.batch_ids.tolist() == [one.batch for one in estimates]
    assert table.modes.tolist() == [one.mode or 0 for one in estimates]
    assert table.deviating.tolist() == [one.deviating for one in estimates]
    for name in ("value", "lower", "upper", "uncorrected", "deviation"):
        live = np.array([getattr(one, name) for one in estimates], float)
        np.testing.assert_allclose(getattr(table, name), live, rtol=0, atol=1e-9)


@pytest.mark.parametrize("case", CASES)
def test_blocks_give_the_estimates_and_verdicts_of_single_scans(case, monkeypatch):
    monkeypatch.setattr(from_history, "TABLE_CELLS", 0)
    unit, config, result = fitted(case)
    model, reasons = result.model, set()
    for seed in range(3):
        faulty = with_faults(unit, seed)
        scans = scans_of(faulty, config, model, faulty.labs)
        tables = HistoryScanner("q", config, faulty.history, model.tag_limits).tables()
        ((table, outcomes),) = run_models("q", config, [model], tables, faulty.labs)
        assert_same(table[table.times > model.trained_until], [scan.estimate for scan in scans])
        live = [(scan.reading.time, one.lab, one.verdict) for scan in scans for one in scan.results[""].outcomes]
        assert [(time, one.lab, one.verdict) for time, one in outcomes if time > model.trained_until] == live
        reasons |= {scan.estimate.reason for scan in scans}
    assert {Reason.OK, Reason.INPUT_UNCERTAIN, Reason.OUTSIDE_DOMAIN} < reasons
    assert Reason.INPUT_REPLACED in reasons or model.assays  # there, no one input matters much


@pytest.mark.parametrize("case", ["continuous", "age tag", "knowledge"])
@pytest.mark.parametrize("seed", range(8))
def test_a_history_gives_the_readings_of_the_live_scanner(case, seed):
    unit, config, result = fitted(case)
    history, limits = with_faults(unit, seed).history, result.model.tag_limits
    scans = play(DataClockScheduler(config, {"q": Sensor("q", config, None, limits)}), history)
    live = ScanTable.of([scan.reading for scan in scans])
    table = ScanTable.concatenate(list(HistoryScanner("q", config, history, limits).tables()))
    np.testing.assert_equal(vars(table), vars(live))


def test_a_labs_features_follow_from_a_checkpoint_and_the_readings_since():
    unit, config, result = fitted("rates")
    scans = scans_of(with_faults(unit, 0), config, result.model)
    readings = [scan.reading for scan in scans_of(with_faults(unit, 0), config, result.model, [])]
    pipeline, later = (
        FeaturePipeline(result.model, config.sensors["q"]),
        [scan for scan in scans[100:] if scan.results[""].features],
    )
    features_at(pipeline, [ScanTable.of(readings[:100])], [])
    restored = FeaturePipeline(result.model, config.sensors["q"])
    restored.state = pipeline.state
    found = features_at(restored, [ScanTable.of(readings[100:])], [scan.reading.time + 1 for scan in later])
    assert len(found) > 100
    for features, scan in zip(found, later, strict=True):
        np.testing.assert_allclose(
            np.hstack(features[:-2]), np.hstack(scan.results[""].features[:-2]), rtol=1e-12, atol=1e-9
        )


def test_a_replay_feeds_one_sensor_to_the_next_as_the_daemon_does():
    unit = column()
    up = {"inputs": INPUTS, "lab": "Q", "every": "2min"}
    config = Config.model_validate({"sensors": {"q": up | {"every": "1min", "inputs": [*INPUTS, "up"]}, "up": up}})
    unit.history["up"] = Series(unit.times, unit.truth)
    fits = {"q": fit(unit, config.only(["q"])), "up": fit(unit, config_of(every="2min"))}
    faulty = with_faults(unit, 1)
    del faulty.history["up"], unit.history["up"]
    scheduler = DataClockScheduler(config, {name: Sensor(name, config, one.model) for name, one in fits.items()})
    for lab in faulty.labs:
        scheduler.report(lab)
    live = [scan.estimate for scan in play(scheduler, faulty.history)]
    specs = {name: ReplaySpec(one.model, one.baselines, 0.0) for name, one in fits.items()}
    for name, replayed in replay_history(config, specs, faulty.history, faulty.labs).items():
        assert_same(replayed.estimates, [one for one in live if one.sensor == name])
    assert any(one.reason is Reason.INPUT_UNCERTAIN and "up" in one.suspects for one in live)
