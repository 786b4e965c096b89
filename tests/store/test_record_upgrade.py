"""A record of format 1 is readable at once, and the daemon converts it bit by bit."""

import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from estimand.config.root import Retention
from estimand.engine.types import Estimate, Reason
from estimand.store import record_writer
from estimand.store.record import Record
from estimand.store.record_rows import ScanRow, SeriesKey
from estimand.store.record_writer import RecordWriter
from tests.support.format_1 import SENSORS, format_1_record

FOR_GOOD = Retention(keep="36500d")
# However late or early the kill comes, it has converted some scans, and six of these do not convert all.
CONVERT = """
import pathlib, signal, sys
from estimand.config.root import Retention
from estimand.store import record_writer
record_writer.MAX_UPKEEP_SECONDS = 0.0
record = record_writer.RecordWriter(pathlib.Path(sys.argv[1]))
for step in range(15):
    record.maintain(Retention(), 0.0)
    if step == 2:
        print(flush=True)
signal.pause()
"""


def everything(record):
    return [repr(row) for sensor in SENSORS for row in record.scans(sensor)]


def convert(record, retention=FOR_GOOD):
    while record.converting:
        record.maintain(retention, 0.0)


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(record_writer, "MAX_UPKEEP_SECONDS", 0.0)


def test_a_command_reads_beside_an_older_daemon_and_changes_nothing(tmp_path):
    rows = format_1_record(tmp_path, 1)
    with closing(sqlite3.connect(tmp_path / "record.db", isolation_level=None)) as old_daemon:
        old_daemon.execute("BEGIN IMMEDIATE")
        with closing(Record(tmp_path)) as record:
            scans = list(record.scans("s"))
            assert len(scans) == rows
            assert record.at("s").estimate == scans[-1].estimate
            assert record.oldest() == scans[0].estimate.time
            assert not record.checkpoint_times("s", "x", 0, 1e10)
        old_daemon.execute("COMMIT")
        assert old_daemon.execute("PRAGMA user_version").fetchone() == (1,)
        stored = old_daemon.execute("SELECT time, value, lower, upper, inputs FROM scans WHERE series = 1").fetchall()
    assert stored == [(s.estimate.time, *s.estimate[3:6], s.reading and s.reading.values.tobytes()) for s in scans]


@pytest.mark.usefixtures("small_steps")
def test_every_scan_is_readable_at_each_step_and_the_file_only_shrinks(tmp_path):
    format_1_record(tmp_path, 6)
    size = (tmp_path / "record.db").stat().st_size
    with closing(Record(tmp_path)) as reader:
        before = everything(reader)
        with closing(RecordWriter(tmp_path)) as record:
            steps = 0
            while record.converting:
                record.maintain(FOR_GOOD, 0.0)
                steps += 1
                assert everything(reader) == before
                assert record.path.stat().st_size < size + 100_000
            for _ in range(5):
                record.maintain(FOR_GOOD, 0.0)
    assert steps > 6
    assert record.path.stat().st_size < size / 6


def test_a_read_that_spans_the_conversion_gives_each_scan_once(tmp_path):
    format_1_record(tmp_path, 80)
    with closing(Record(tmp_path)) as reader:
        before = [row.estimate for row in reader.scans("t")]
        scans = reader.scans("t")
        first = next(scans)
        with closing(RecordWriter(tmp_path)) as record:
            convert(record)
        assert [row.estimate for row in (first, *scans)] == before


@pytest.mark.usefixtures("small_steps")
def test_scans_that_fit_once_converted_are_kept_beside_new_ones(tmp_path):
    rows = format_1_record(tmp_path, 30)
    assert (tmp_path / "record.db").stat().st_size > 10_000_000
    retention = Retention(max_size="2MB")
    with closing(RecordWriter(tmp_path)) as record:
        last = record.at("s")
        series, added = SeriesKey("s", last.inputs, last.every), 0
        while record.converting or added < 100:
            record.append([ScanRow.of_change(series, Estimate(last.estimate.time + added, "s", Reason.NO_MODEL))])
            added += 1
            assert not record.maintain(retention, 0.0)
        assert record.at("s", last.estimate.time).estimate.reason is Reason.NO_MODEL
        assert len(everything(record)) == 3 * rows + added
        assert record.retention.size() < 2_000_000


def test_kills_lose_and_double_nothing(tmp_path):
    format_1_record(tmp_path, 150)
    with closing(Record(tmp_path)) as record:
        before = [row.estimate for sensor in SENSORS for row in record.scans(sensor)]
    left = set()
    for _ in range(6):
        with subprocess.Popen([sys.executable, "-c", CONVERT, tmp_path], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            time.sleep(random.uniform(0, 0.06))
            process.kill()
        with closing(sqlite3.connect(tmp_path / "record.db")) as db:
            left.add(db.execute("SELECT count(*) FROM scans").fetchone())
    assert len(left) == 6
    with closing(RecordWriter(tmp_path)) as record:
        convert(record)
        assert [row.estimate for sensor in SENSORS for row in record.scans(sensor)] == before
