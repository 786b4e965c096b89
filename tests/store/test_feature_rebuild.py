"""A lab's features, computed again from the record, against those that the model had live."""

import math
import sqlite3
from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from estimand.config.root import Retention
from estimand.engine.model_runner import ModelRunner
from estimand.engine.sensor import Sensor
from estimand.history.series import Series
from estimand.store import feature_rebuild, record_checkpoints
from estimand.store.feature_rebuild import ModelPast
from estimand.store.record_checkpoints import CheckpointSchedule
from estimand.store.record_rows import ScanRow, SeriesKey
from estimand.store.record_writer import RecordWriter
from tests.support.units import (
    MINUTE,
    START,
    batch_config,
    column,
    column_model,
    config_of,
    fit,
    reactor,
    reactor_model,
    wander,
)


class LiveSensor:
    """Scans a unit and records it, as the daemon would."""

    def __init__(self, record, unit, config, model):
        self.record, self.unit, self.config, self.model = record, unit, config, model
        self.settings = config.sensors["q"]
        self.sensor, self.schedule = Sensor("q", config, model), CheckpointSchedule()
        self.features, self.rows, self.checkpoints = {}, [], []
        self.clock_error = 0.0

    def scan(self, rows, sample_age=lambda: 0.0):
        series = SeriesKey("q", self.settings.inputs, self.settings.every)
        for row in rows:
            time = self.unit.times.item(row) + self.clock_error
            for tag, sink in self.sensor.scanner.sinks.items():
                value = self.unit.history[tag].values.item(row)
                sink.take(value if value == value else None, time - sample_age())
            scan = self.sensor.scan(time)
            self.features[time] = scan.results[self.model.id].features
            self.rows.append(ScanRow.of_scan(series, scan))
            self.checkpoints += self.schedule.after(scan, series.every)

    def write(self, retention=None):
        self.record.append(self.rows, self.checkpoints)
        self.record.maintain(retention or Retention(), self.rows[-1].time)
        self.rows, self.checkpoints = [], []

    def restart(self, state):
        self.sensor = Sensor("q", self.config, self.model)
        if state:
            self.sensor.restore(state)

    def step_clock(self, step):
        self.sensor.shift(step)
        self.clock_error += step

    def rebuilt(self, sample_times):
        past = ModelPast(self.record, "q", self.settings, self.model, self.rows, self.checkpoints)
        return past.features(sample_times)

    def check(self, sample_times):
        """Each alone, and then all at once."""
        live = [features for _, features in sorted(self.features.items()) if features]
        times, ages = np.array([(features.time, features.age) for features in live]).T
        matches = self.model.lab_window.match(times, ages, np.array(sample_times))
        expected = {sampled: live[match] for sampled, match in zip(sample_times, matches, strict=True) if match >= 0}
        assert len(expected) > 5
        alone = {time: features for sampled in sample_times for time, features in self.rebuilt([sampled]).items()}
        for found in alone, self.rebuilt(sample_times):
            assert found.keys() == expected.keys()
            for sampled, features in found.items():
                np.testing.assert_allclose(np.hstack(features[:7]), np.hstack(expected[sampled][:7]), rtol=0, atol=1e-9)


@pytest.fixture
def record(tmp_path):
    with closing(RecordWriter(tmp_path)) as opened:
        yield opened


@pytest.fixture
def frequent_checkpoints(monkeypatch):
    monkeypatch.setattr(record_checkpoints, "MIN_SCANS_BETWEEN", 90)
    monkeypatch.setattr(record_checkpoints, "MAX_BYTES_PER_SCAN", 10**6)


@cache
def final_model():
    return fit(reactor(batches=40, final=True), batch_config(quality="final")).model


@pytest.fixture(params=["continuous", "batch", "final"])
def live(request, record):
    if request.param == "continuous":
        unit, config, model = column(1, 975), config_of(), column_model()
    elif request.param == "batch":
        unit, config, model = reactor(1), batch_config(), reactor_model()
    else:
        unit, config, model = reactor(1), batch_config(quality="final"), final_model()
    unit = unit.with_values("A", np.r_[80:100, 400:440], math.nan).with_values("B", np.r_[95:98, 600], math.nan)
    unit = unit.with_values("C", slice(290, 310), unit.history["C"].values[290:310] + 9)
    return LiveSensor(record, unit, config, model)


def sample_times(first=-20, stop=1000):
    return (START + MINUTE * np.arange(first, stop, 6.5)).tolist()


@pytest.mark.usefixtures("frequent_checkpoints")
def test_they_are_the_live_ones_through_lost_inputs_gaps_restarts_and_steps_of_the_clock(live):
    live.scan([*range(150), *range(153, 220)])
    saved = live.sensor.checkpoint(START + 219 * MINUTE)
    live.scan(range(220, 226))
    live.restart(saved)  # after a kill, from a state that is older than the record
    live.scan(range(228, 350))
    live.restart(None)
    live.scan(range(350, 560))
    live.write()
    live.step_clock(-120 * MINUTE)
    live.scan(range(560, 750))
    live.step_clock(30 * MINUTE)
    live.scan(range(750, 800))
    live.write()
    live.scan(range(800, 975))
    live.check(sample_times())


def test_without_checkpoints_a_cold_start_is_as_good(live):
    live.scan([*range(150), *range(153, 975)])
    live.checkpoints.clear()
    live.write()
    live.check(sample_times())


@pytest.mark.usefixtures("frequent_checkpoints")
def test_a_checkpoint_that_cannot_be_read_is_done_without(live):
    live.scan(range(975))
    live.write()
    with closing(sqlite3.connect(live.record.path)) as db, db:
        assert db.execute("UPDATE checkpoints SET state = x'00' WHERE rowid % 3 != 1").rowcount
    live.check(sample_times())


def test_the_retention_takes_a_checkpoint_with_the_scans_that_follow_it(record):
    live = LiveSensor(record, column(1, 2400), config_of(), column_model())
    for first in range(0, 2400, 100):
        live.scan(range(first, first + 100))
        live.write(Retention(keep="1900min"))
    assert record.oldest() > START
    assert record.checkpoint_times("q", live.model.id, 0, math.inf) == [START + 1000 * MINUTE, START + 2000 * MINUTE]
    assert not live.rebuilt([record.oldest() - 1])
    live.check(sample_times(950, 2400)[::10])


@pytest.mark.parametrize("with_checkpoints", [True, False])
def test_many_results_share_one_run_and_those_outside_the_record_cost_none(record, monkeypatch, with_checkpoints):
    live = LiveSensor(record, column(1, 2400), config_of(), column_model())
    live.scan(range(2400))
    if not with_checkpoints:
        live.checkpoints.clear()
    live.write()
    scanned, features_at = [], feature_rebuild.features_at

    def counting(pipeline, tables, times):
        tables = list(tables)
        scanned.extend(map(len, tables))
        return features_at(pipeline, tables, times)

    monkeypatch.setattr(feature_rebuild, "features_at", counting)
    assert not live.rebuilt(sample_times(-500_000, 0) + sample_times(3100, 6000))
    assert not scanned
    assert not live.rebuilt(sample_times(2500, 3000))
    assert sum(scanned) <= 400, "one run from the last checkpoint, whose span reaches that far"
    scanned.clear()
    assert len(live.rebuilt(sample_times(0, 2400))) == len(sample_times(0, 2400))
    assert sum(scanned) <= 2400


def test_a_result_that_is_kept_out_anyway_needs_no_features():
    model = column_model()
    runner, labs = ModelRunner("q", config_of(limits=[0, 100]), model), column().labs
    kept_out = labs[5], labs[5]._replace(sampled=START + 1), labs[-1]._replace(value=None)
    assert not any(map(runner.needs_features, kept_out))
    assert runner.needs_features(labs[-1])


def test_a_scan_of_ten_noisy_inputs_under_auto_takes_at_most_200_bytes_even_with_two_shadows(record):
    count, random = 6000, np.random.default_rng(0)
    unit = column(scans=count)
    unit.history |= {f"X{at}": Series(unit.times, noise) for at, noise in enumerate(wander(random, count, 6, 15).T)}
    config = config_of(inputs=list(unit.history), model="auto")
    model = fit(replace(unit, labs=unit.labs[::5]), config).model
    live = LiveSensor(record, unit, config, model)
    for name in "shadow", "other":
        other = replace(model, id=name, scale=replace(model.scale, std=random.uniform(0.5, 2)))
        live.sensor.runners[name] = ModelRunner("q", config, other)
    empty = record.retention.size() - record.retention.wal_bytes()
    for first in range(0, count, 10):
        live.scan(range(first, first + 10), lambda: random.uniform(0, MINUTE))
        live.write()
    assert len(record.at("q").model_estimates) == 3
    record.close()
    assert record.path.stat().st_size - empty <= 200 * count
