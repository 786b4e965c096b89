import math
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from estimand.engine.batch_tracking import BatchContext
from estimand.engine.model_runner import ModelResult
from estimand.engine.scanner import Reading
from estimand.engine.sensor import Scan
from estimand.engine.types import Estimate, Reason
from estimand.errors import InputError
from estimand.models.ensemble import ScanFeatures
from estimand.store.record import Record, ScanRow, SeriesKey

SERIES = SeriesKey("s", ("A", "B"), 1.0)


@pytest.fixture
def record(tmp_path):
    with closing(Record(tmp_path)) as opened:
        yield opened


def scan(time, sensor="s", models=("live",)):
    reading = Reading(
        time, np.array([time, math.nan]), b"\0\3", (time - 1, -math.inf), BatchContext(Reason.OK, "007", 5, 9)
    )
    results = {
        model: ModelResult(
            Estimate(time, sensor, Reason.INPUT_REPLACED, 2.0 + at, 1.0, 4.0, 2, "007", ("B", "a, b"), model, 1.5),
            ScanFeatures(time, 5, 9, np.array([time, at]), np.ones(at)),
            [],
        )
        for at, model in enumerate(models)
    }
    estimate = results[models[0]].estimate if models else Estimate(time, sensor, Reason.NO_MODEL, batch="007")
    return Scan(estimate, reading, results, 0.25)


def fill(record, times, series=SERIES, **more):
    record.append([ScanRow.of_scan(series, scan(float(time), series.sensor, **more)) for time in times])


def test_a_scan_comes_back_whole_with_its_shadows(record):
    written = scan(10.0, models=("live", "shadow"))
    record.append([ScanRow.of_scan(SERIES, written)])
    (read,) = record.scans("s")
    assert (read.estimate, read.inputs, read.offset) == (written.estimate, ("A", "B"), 0.25)
    np.testing.assert_equal(tuple(read.reading), tuple(written.reading))
    assert {model: (*one[:3], *np.hstack(one.moment)) for model, one in read.opinions.items()} == {
        model: (*one.estimate[3:6], *np.hstack(one.features)) for model, one in written.results.items()
    }


def test_each_sensor_keeps_its_own_scans_through_a_change_of_inputs(record):
    fill(record, range(600))
    fill(record, range(600), SeriesKey("other", ("A", "B"), 1.0))
    fill(record, [600], SeriesKey("s", ("B", "C"), 1.0))
    read = list(record.scans("s", 1, 600))
    assert [one.reading.values[0] for one in read] == list(range(1, 601))
    assert (read[-2].inputs, read[-1].inputs) == (("A", "B"), ("B", "C"))


def test_a_change_of_status_is_in_force_until_the_next_scan(record):
    fill(record, [10, 20])
    record.append([ScanRow.of_change(SERIES, Estimate(15.0, "s", Reason.INPUTS_LOST))])
    assert [record.at("s", time).estimate.time for time in (14, 15, 19, 25)] == [10, 15, 15, 20]
    assert (record.at("s", 19).reading, record.at("s", 19, changes=False).reading.time) == (None, 10)
    assert record.at("s", 9) is None


def test_recall_gives_that_models_last_moment_within_reach(record):
    fill(record, [10, 20], models=("live", "shadow"))
    fill(record, [30])
    fill(record, [40], models=())
    asked = [("live", 20, 0), ("live", 29, 10), ("live", 45, 20), ("shadow", 45, 30), ("live", 45, 10), ("x", 20, 50)]
    found = [record.recall("s", *question) for question in asked]
    assert [moment and moment.time for moment in found] == [20, 20, 30, 20, None, None]


def test_age_drops_the_oldest_and_no_more_than_allowed(record):
    fill(record, range(100))
    record.drop_before(1e12, 10)
    assert record.oldest() == 10
    record.drop_before(50, 1000)
    assert record.oldest() == 50


def test_the_file_stays_within_its_size_and_follows_a_lower_one(record):
    for first in range(0, 30_000, 1000):
        fill(record, range(first, first + 1000))
        record.shrink_to(2_000_000, 5000)
    assert record.at("s").estimate.time == 29_999
    assert 1_800_000 < record.size() <= 2_000_000
    assert record.shrink_to(1_000_000, 10_000)
    record.close()
    assert record.path.stat().st_size < 1_100_000


def test_a_newer_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "record.db")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="a newer estimand wrote this file"):
        Record(tmp_path)
