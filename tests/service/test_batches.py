"""A final quality with phases and in-process assays, in the real daemon on the data clock."""

import csv
from functools import cache

import numpy as np
import pytest

import estimand
from estimand.offline.saved_models import BASELINES_FILE
from estimand.store.codec import pack
from estimand.store.model_store import ModelStore
from estimand.times import format_time
from tests.support.daemon import PATIENT
from tests.support.processes import wait_until
from tests.support.units import BATCH_SCANS, IDLE_SCANS, INPUTS, MINUTE, config_of, fit, lagging, unit_of, wander

CYCLE, BATCHES = IDLE_SCANS + BATCH_SCANS, 30
SENSOR = {"inputs": INPUTS, "lab": "Q", "every": "1min", "model": "pls", "quality": "final"}
SENSOR["batch"] = {"id": "BATCH", "phase": "PHASE"}


@cache
def fermenter():
    """The product grows with A, and with a vigour that only the assays show. B steps up with the second phase."""
    random = np.random.default_rng(0)
    age = np.tile(np.arange(-IDLE_SCANS, BATCH_SCANS), BATCHES)
    x = 0.3 * wander(random, len(age), 4, 3)
    x[:, 1] += 3.0 * (age >= 20)
    vigour = np.repeat(1 + 0.15 * random.normal(size=BATCHES), CYCLE)
    truth = ((vigour + lagging(x[:, 0], 2)) * (age > 0) / 10).reshape(BATCHES, CYCLE).cumsum(axis=1).ravel()
    ids = np.array([f"B{row // CYCLE}" if age[row] >= 0 else "0" for row in range(len(age))], dtype=object)
    phases = np.where(age < 20, "Grow", "Feed").astype(object)
    drawn = np.flatnonzero(np.isin(age, (10, 20, 30, 40, BATCH_SCANS - 1)))
    unit = unit_of(x + 50, truth, drawn, random, noise=0.02, delay=3, BATCH=ids, PHASE=phases)
    return unit, fit(unit, config_of(**SENSOR))


@pytest.fixture
def models(tmp_path):
    """These tests bring their own, and need not wait for the shared ones."""
    (tmp_path / "continuous").mkdir()
    return tmp_path


class Feeder:
    """Plays the batches that follow the training, and counts its minutes from the start of the first."""

    def __init__(self, site, plant):
        self.site, self.plant = site, plant
        self.unit, fitted = fermenter()
        self.first, self.next = 21 * CYCLE + IDLE_SCANS, -IDLE_SCANS
        tags = {tag: {"connection": "broker", "topic": "in", "field": tag} for tag in self.unit.history}
        site.config |= {"clock": "data", "tags": tags | {"Q": {"connection": "broker", "topic": "lab"}}}
        site.add_sensor("s", model=None)
        site.config["sensors"]["s"] = SENSOR | {"outputs": site.config["sensors"]["s"]["outputs"]}
        store = ModelStore(site.loaded(), "s")
        store.set_live(store.save(fitted.model, {BASELINES_FILE: pack(fitted.baselines)}).id)

    def time(self, minute):
        return self.unit.times[self.first + minute].item()

    def until(self, minute):
        """Gives that minute's estimate, once it is in the record."""
        for row in range(self.first + self.next, self.first + minute + 1):
            values = {tag: series.values[row] for tag, series in self.unit.history.items()}
            self.plant.publish("in", {"time": format_time(self.unit.times[row])} | values)
        self.next = minute + 1
        wait_until(lambda: any(one.estimate.time == self.time(minute) for one in self.site.recorded()))
        stamp = format_time(self.time(minute))
        return wait_until(lambda: next((one for one in self.plant.estimates() if one["time"] == stamp), None))

    def lab(self, minute, error=0.0):
        value = round(self.unit.truth[self.first + minute] + error, 3)
        self.plant.lab(value, self.time(minute), self.time(self.next) - MINUTE / 2)
        wait_until(lambda: self.stands(minute, value))

    def stands(self, minute, value):
        with self.site.stored() as state:
            return (self.time(minute), value) in [(one.lab.sampled, one.lab.value) for one in state.ledger.entries("Q")]

    def verdicts(self):
        return {round((at - self.time(0)) / MINUTE): verdict for at, verdict in self.site.verdicts().items()}


def said(site, *words):
    done = site.command(*words)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    return " ".join(done.stdout.split())


def test_late_revised_and_withdrawn_assays_replay_to_the_same_estimates_through_a_restart(site, plant, tmp_path):
    feeder = Feeder(site, plant)
    site.start(program=PATIENT)
    before = feeder.until(23)
    assert site.metric("lab_verdicts_total", verdict="in_process") == 0
    feeder.lab(20)
    after = feeder.until(25)
    wait_until(lambda: feeder.verdicts() and site.status())  # they are written after the scans
    assert after["upper"] - after["lower"] < 0.9 * (before["upper"] - before["lower"])
    assert (after["status"], estimand.status(site.file)["s"].warnings) == ("good", [])
    screen = said(site, "explain", ..., "s")
    assert "0 used as final and 1 as in-process" in screen
    assert "when the last lab was sampled" in screen

    feeder.lab(10)
    feeder.until(32)
    feeder.lab(30, error=0.3)
    feeder.until(34)
    site.stop()
    site.start(program=PATIENT)
    feeder.until(36)
    feeder.lab(30)
    feeder.until(42)
    feeder.lab(40)
    feeder.until(45)
    estimand.withdraw_lab(site.file, "s", format_time(feeder.time(20)))
    minutes = iter(range(46, 58))
    wait_until(lambda: feeder.until(next(minutes)) and feeder.verdicts().get(20) == "withdrawn")
    feeder.until(61)
    feeder.lab(59)
    feeder.until(CYCLE + 10)
    assert "not used" not in site.log
    site.stop()
    assert feeder.verdicts() == {10: "in_process", 20: "withdrawn", 30: "in_process", 40: "in_process", 59: "used"}

    said(site, "replay", ..., "--recorded", "--out", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        rows = list(csv.DictReader(file))
    estimates = [one.estimate for one in site.recorded() if one.reading]
    assert [(row["time"], row["reason"]) for row in rows] == [(format_time(one.time), one.reason) for one in estimates]
    for field in "value", "lower", "upper", "deviation":
        live = np.array([getattr(one, field) for one in estimates], float)
        np.testing.assert_allclose([float(row[field] or "nan") for row in rows], live, rtol=1e-9)
        assert np.isfinite(live).sum() > BATCH_SCANS


def test_a_deviating_batch_shows_everywhere_with_its_input_and_phase(site, plant):
    feeder = Feeder(site, plant)
    # B falls back to a level that is usual in the first phase.
    rows = slice(feeder.first + 30, feeder.first + 40)
    feeder.unit = feeder.unit.with_values("B", rows, feeder.unit.history["B"].values[rows] - 3)
    site.start()
    usual = feeder.until(29)
    assert (usual["deviation"] < 1, usual["deviating"]) == (True, [])
    assert site.metric("deviating_rank") is None

    alarm = feeder.until(38)
    assert (alarm["deviation"] > 1, alarm["deviating"]) == (True, ["B"])
    assert site.metric("deviation", sensor="s") == alarm["deviation"] == site.recorded()[-1].estimate.deviation
    assert site.metric("deviating_rank", input="B") == site.metric("phase_info", phase="FEED") == 1
    cause = f"B is {feeder.unit.history['B'].values[feeder.first + 38]:.4g}, below the good batches' 5"
    screen = said(site, "status", ...)
    assert all(part in screen for part in ("1 with a deviating batch", "B21/FEED", cause))

    assert feeder.until(50)["deviating"] == []
    assert feeder.until(61)["deviation"] is None
    assert site.metric("deviation") is site.metric("phase_info") is None
    site.stop()
    assert site.log.count("s: batch B21 deviates from the good batches in B") == 1
    assert site.log.count("s: batch B21 is like the good batches again") == 1
    screen = said(site, "explain", ..., "s", "--at", alarm["time"])
    assert all(part in screen for part in ("Phase FEED", f"Deviation {alarm['deviation']:.2f}", cause))
