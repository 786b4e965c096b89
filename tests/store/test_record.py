import math
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from estimand.config.root import Retention
from estimand.engine.batch_tracking import BatchContext
from estimand.engine.model_runner import ModelResult
from estimand.engine.scan_table import ScanTable
from estimand.engine.scanner import Reading
from estimand.engine.sensor import Scan
from estimand.engine.types import Estimate, Reason
from estimand.errors import InputError
from estimand.store.database import explained
from estimand.store.record import Record
from estimand.store.record_packing import CHUNK_ROWS
from estimand.store.record_rows import ScanRow, SeriesKey
from estimand.store.record_writer import RecordWriter

SERIES = SeriesKey("s", ("A", "B"), 1.0)
FOR_GOOD = Retention(keep="36500d")


@pytest.fixture
def record(tmp_path):
    with closing(RecordWriter(tmp_path)) as opened:
        yield opened


@pytest.fixture(params=["recent", "packed"])
def settle(request, record):
    """Leaves the rows as they were appended, or packs them all."""

    def pack_all():
        while series_ids := record._packer._due_series(math.inf, 10**10):
            record._packer._pack(series_ids)
        assert not count(record, "recent")

    return pack_all if request.param == "packed" else lambda: None


def count(record, table):
    with closing(sqlite3.connect(record.path)) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def scan(time, sensor="s", models=("live",), value=None):
    values = np.array([math.sin(time) if value is None else value, math.nan])
    reading = Reading(time, values, b"\0\3", (time - 1, -math.inf), BatchContext(Reason.OK, "007", 5, 9))
    results = {
        model: ModelResult(
            Estimate(time, sensor, Reason.INPUT_REPLACED, 2.1 + at, 1.0, 4.0, 2, "007", ("B", 'a,\n"b'), model, 1.5),
            None,
            (),
        )
        for at, model in enumerate(models)
    }
    estimate = results[models[0]].estimate if models else Estimate(time, sensor, Reason.NO_MODEL, batch="007")
    return Scan(estimate, reading, results)


def fill(record, times, series=SERIES, **more):
    record.append([ScanRow.of_scan(series, scan(float(time), series.sensor, **more)) for time in times])


def run(record, times, retention=FOR_GOOD, now=None, sensors=("s",), step=100):
    """As the daemon does: some scans, and then a round of upkeep."""
    cut = False
    for first in range(0, len(times), step):
        part = times[first : first + step]
        for sensor in sensors:
            fill(record, part, SERIES._replace(sensor=sensor))
        cut |= record.maintain(retention, now or part[-1])
    return cut


def table_of(record, sensor="s", **span):
    return ScanTable.concatenate([table.scans for table in record.tables(sensor, **span)])


def test_scans_come_back_whole_with_their_shadows(record, settle):
    handover = scan(12.0, models=("live", "old"))
    handover = handover._replace(estimate=handover.estimate._replace(value=2.35), offset=0.25)
    written = [scan(10.0, models=("live", "shadow", "other")), scan(11.0, models=()), handover, scan(13.0)]
    record.append([ScanRow.of_scan(SERIES, one) for one in written])
    settle()
    for read, one in zip(record.scans("s"), written, strict=True):
        assert (read.estimate, read.inputs, read.every, read.offset) == (one.estimate, ("A", "B"), 1, one.offset)
        np.testing.assert_equal(tuple(read.reading), tuple(one.reading))
        assert read.model_estimates == {model: result.estimate[3:6] for model, result in one.results.items()}
    (table,) = record.tables("s")
    np.testing.assert_equal(vars(table.scans), vars(ScanTable.of([one.reading for one in written])))
    np.testing.assert_equal(table.input_times, [one.reading.taken for one in written])


def test_a_held_sample_keeps_one_time_to_the_millisecond(record, settle):
    sampled = 1_700_000_000.1234567
    scans = [scan(sampled + 86400 * days + 0.0007 * days) for days in range(1, 400)]
    scans = [one._replace(reading=one.reading._replace(taken=(sampled, 0.0))) for one in scans]
    record.append([ScanRow.of_scan(SERIES, one) for one in scans])
    settle()
    assert {one.reading.taken for one in record.scans("s")} == {(1_700_000_000.123, 0.0)}


def test_each_sensor_keeps_its_own_scans_through_changes_of_inputs(record, settle):
    fill(record, range(600))
    fill(record, range(600), SeriesKey("other", ("A", "B"), 1.0), value=7.0)
    fill(record, [600], SeriesKey("s", ("B", "C"), 2.0))
    fill(record, [602, 603])
    settle()
    tables = list(record.tables("s", 1, 602))
    assert [(table.inputs, table.every, len(table.scans)) for table in tables] == [
        (("A", "B"), 1, 599),
        (("B", "C"), 2, 1),
        (("A", "B"), 1, 1),
    ]
    assert tables[0].scans.values[:, 0].tolist() == [math.sin(time) for time in range(1, 600)]
    assert not list(record.tables("unknown"))


def test_a_change_of_status_is_in_force_until_the_next_scan(record, settle):
    fill(record, [10, 20])
    record.append([ScanRow.of_change(SERIES, Estimate(time, "s", Reason.INPUTS_LOST)) for time in (15.0, 20.0)])
    settle()
    assert [record.at("s", time).estimate.time for time in (14, 15, 19, 25)] == [10, 15, 15, 20]
    assert (record.at("s", 19).reading, record.at("s", 19, changes=False).reading.time) == (None, 10)
    assert (record.at("s").reading, record.at("s", changes=False).reading.time) == (None, 20)
    assert record.at("s", 9) is None
    assert table_of(record).times.tolist() == [10, 20]


@pytest.mark.parametrize("step", [5, 700, 15_000])
def test_where_the_clock_stepped_back_the_later_scan_counts(record, step):
    run(record, range(20_000), step=1000)
    fill(record, range(20_000 - step, 20_100), value=7.0)
    for _ in range(2):
        table = table_of(record)
        assert table.times.tolist() == list(range(20_100))
        assert np.flatnonzero(table.values[:, 0] == 7).tolist() == list(range(20_000 - step, 20_100))
        assert record.at("s", 19_999.5).reading.values[0] == 7
        assert len(list(record.scans("s", 19_999, 19_999))) == 2
        record.maintain(FOR_GOOD, 20_100)


def test_unwritten_rows_are_read_once_whether_or_not_they_have_reached_the_file(record):
    fill(record, range(10))
    unwritten = [ScanRow.of_scan(SERIES, scan(float(time))) for time in range(8, 15)]
    assert table_of(record, start=5, end=13, unwritten=unwritten).times.tolist() == list(range(5, 14))


def test_many_sensors_of_mixed_pace_are_all_packed_across_restarts(tmp_path):
    sensors = [f"s{number}" for number in range(70)]
    for times in range(400), range(400, 800):
        with closing(RecordWriter(tmp_path)) as record:
            fill(record, times[::50], SERIES._replace(sensor="slow"))
            run(record, times, sensors=sensors, step=20)
    with closing(Record(tmp_path)) as record:
        assert count(record, "recent") < 70 * CHUNK_ROWS
        assert count(record, "chunks") <= 70 * 3
        assert all(table_of(record, sensor).times.tolist() == list(range(800)) for sensor in sensors)
        assert len(table_of(record, "slow")) == 16


def test_age_drops_the_oldest_and_a_clock_far_ahead_cannot_wipe_the_record(record):
    fill(record, range(5), SERIES._replace(sensor="removed"))
    run(record, range(10_000), Retention(keep="5000s"))
    assert 5000 - 2 * CHUNK_ROWS < record.oldest() <= 5000
    assert not list(record.scans("removed"))
    run(record, range(10**9, 10**9 + 200), Retention(keep="5000s"), step=2)
    assert len(table_of(record, end=10_000)) >= 5000 - 2 * 200


def test_a_few_scans_by_a_clock_far_ahead_take_no_chunk(record):
    run(record, range(100))
    run(record, range(10**9, 10**9 + 10), Retention(keep="1d"), step=1)
    assert record.oldest() == 0


def test_the_files_stay_within_the_size_and_follow_a_lower_one(record, monkeypatch):
    monkeypatch.setattr("estimand.store.record_writer.MAX_UPKEEP_SECONDS", 60)  # a slow disk would need more rounds

    def on_disk():
        return sum(file.stat().st_size for file in record.path.parent.glob("record*") if file.suffix != ".db-shm")

    fill(record, [10**10])  # from a clock that was far ahead; what was written first goes first
    assert run(record, range(200_000), Retention(max_size="2MB"), step=1000)
    assert record.at("s").estimate.time == 199_999
    assert 1_700_000 < record.retention.size() <= 2_000_000
    assert on_disk() <= 2_200_000
    assert run(record, range(200_000, 205_000), Retention(max_size="1MB"), step=1000)
    assert on_disk() <= 1_100_000
    assert np.all(np.diff(table_of(record).times) == 1)


def test_a_size_too_small_for_the_recent_rows_keeps_every_sensors_newest_scans(record):
    sensors = [f"s{number}" for number in range(100)]
    assert run(record, range(600), Retention(max_size="1MB"), sensors=sensors, step=2)
    assert record.retention.size() <= 1_000_000
    assert all(len(table_of(record, sensor, start=550)) == 50 for sensor in sensors)


def test_a_long_read_does_not_let_the_log_grow(record):
    run(record, range(30_000), step=1000)
    with closing(Record(record.path.parent)) as reader:
        tables = reader.tables("s", end=29_999)
        first = next(tables)
        for start in range(30_000, 130_000, 1000):
            fill(record, range(start, start + 1000))
            assert record.retention.wal_bytes() < 6_000_000
        record.maintain(FOR_GOOD, 130_000)
        times = np.concatenate([table.scans.times for table in (first, *tables)])
    assert len(first.scans) < 30_000
    assert times.tolist() == list(range(30_000))


def test_a_log_that_another_program_holds_open_counts_but_cannot_wipe_the_record(record):
    retention = Retention(max_size="1MB")
    run(record, range(100_000), retention, step=2000)
    kept = len(table_of(record))
    with closing(sqlite3.connect(record.path, isolation_level=None)) as other:
        other.execute("BEGIN")
        other.execute("SELECT count(*) FROM chunks").fetchone()
        run(record, range(100_000, 120_000), retention, step=2000)
        assert record.retention.size() > record.retention.wal_bytes() > 3_000_000
        assert 0.8 * kept < len(table_of(record)) < kept
    run(record, range(120_000, 122_000), retention, step=2000)
    assert record.retention.size() <= 1_000_000


def test_a_damaged_chunk_is_named(record):
    run(record, range(300))
    with closing(sqlite3.connect(record.path)) as db, db:
        db.execute("UPDATE chunks SET content = substr(content, 1, 200)")
    with (
        pytest.raises(InputError, match=r"record\.db: some scans of s are damaged"),
        explained(record.path.with_name("state.db")),
    ):
        list(record.tables("s"))


def test_a_deviation_is_kept_and_a_row_without_one_spends_no_room_on_it(record, settle):
    plain, usual, alarm = scan(1.0), scan(2.0), scan(3.0, models=("live", "shadow"))
    usual = usual._replace(estimate=usual.estimate._replace(deviation=0.0))
    alarm = alarm._replace(estimate=alarm.estimate._replace(deviation=2.5, deviating=("B", "A")))
    change = alarm.estimate._replace(time=3.5, reason=Reason.BATCH_TAG_LOST)
    rows = [*(ScanRow.of_scan(SERIES, one) for one in (plain, usual, alarm)), ScanRow.of_change(SERIES, change)]
    record.append(rows)
    settle()
    found = list(record.scans("s"))
    assert [one.estimate for one in found] == [plain.estimate, usual.estimate, alarm.estimate, change]
    assert found[2].model_estimates["shadow"] == (3.1, 1.0, 4.0)
    assert (len(rows[0].numbers), rows[0].labels[-7:]) == (8 * (8 + 2 * len(SERIES.inputs)), ",[],[]]")
