import math
import random
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from estimand.engine.batch_tracking import BatchContext
from estimand.engine.scanner import Reading
from estimand.engine.types import Estimate, Reason
from estimand.store.database import DamagedFileError
from estimand.store.record import Record
from estimand.store.record_packing import CHUNK_ROWS
from estimand.store.record_rows import ScanRow
from estimand.store.record_writer import RecordWriter
from estimand.store.repair import repair_record
from tests.store.test_record import FOR_GOOD, SERIES, fill, run
from tests.support.format_1 import SENSORS, format_1_record

PAGE, SCANS = 4096, 8200


def rows_of(folder, sensors="st"):
    with closing(Record(folder)) as record:
        record.check()
        return [(one.estimate, one.reading and one.reading.values[0]) for name in sensors for one in record.scans(name)]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sound")
    with closing(RecordWriter(folder)) as record:
        run(record, range(SCANS), sensors="st")
    return (folder / "record.db").read_bytes(), set(rows_of(folder))


def repaired(folder, content, sensors="st"):
    folder.mkdir(exist_ok=True)
    (folder / "record.db").write_bytes(content)
    repair_record(folder, FOR_GOOD)
    return rows_of(folder, sensors)


def with_page(content, page, new=bytes(PAGE)):
    return content[: page * PAGE] + new + content[(page + 1) * PAGE :]


def test_a_bad_page_costs_only_the_scans_on_it(tmp_path, sound):
    content, rows = sound
    (tmp_path / "record.db").write_bytes(content)
    with closing(sqlite3.connect(tmp_path / "record.db")) as db:
        roots = {page - 1 for (page,) in db.execute("SELECT rootpage FROM sqlite_master WHERE type = 'table'")}
    rng = random.Random(0)
    for page in rng.sample(sorted(set(range(1, len(content) // PAGE)) - roots), 12):
        found = repaired(tmp_path / str(page), with_page(content, page, rng.choice([bytes(PAGE), rng.randbytes(PAGE)])))
        assert set(found) <= rows
        assert len(rows) - 4 * CHUNK_ROWS <= len(set(found)) == len(found)


@pytest.mark.parametrize("filler", [b"", b"\0"], ids=["cut", "zeroed"])
def test_the_first_half_of_a_file_keeps_its_scans(tmp_path, sound, filler):
    content, rows = sound
    half = len(content) // 2
    found = repaired(tmp_path, content[:half] + filler * half)
    assert set(found) <= rows
    (tmp_path / "whole.db").write_bytes(content)
    with closing(sqlite3.connect(tmp_path / "whole.db")) as db:
        chunks = db.execute("SELECT count, content FROM chunks").fetchall()
    assert len(found) >= sum(count for count, chunk in chunks if chunk in content[:half]) > 0
    assert (tmp_path / "record.db.damaged").read_bytes()[:half] == content[:half]


def test_a_file_without_its_first_page_is_kept_and_replaced(tmp_path, sound):
    content = with_page(sound[0], 0)
    assert repaired(tmp_path, content) == []
    assert (tmp_path / "record.db.damaged").read_bytes() == content


def test_rows_that_sqlite_reads_as_nonsense_are_left_behind(tmp_path, sound):
    (tmp_path / "record.db").write_bytes(sound[0])
    with closing(sqlite3.connect(tmp_path / "record.db")) as db, db:
        db.execute("UPDATE recent SET labels = NULL WHERE series = 1 AND time = ?", (SCANS - 1,))
        db.execute("UPDATE recent SET labels = '[1,' WHERE series = 2 AND time = ?", (SCANS - 1,))
        assert db.total_changes == 2
    repair_record(tmp_path, FOR_GOOD)
    assert len(rows_of(tmp_path)) == len(sound[1]) - 2


def test_a_sound_file_is_left_alone(tmp_path, sound):
    assert set(repaired(tmp_path, sound[0])) == sound[1]
    assert not list(tmp_path.glob("*damaged*"))


def test_a_restart_goes_on_with_the_copy_and_doubles_nothing(tmp_path, sound):
    (tmp_path / "record.db").write_bytes(sound[0])
    with closing(RecordWriter(tmp_path)) as record:
        record.replace_damaged(DamagedFileError(record.path, "a test"))
        fill(record, [SCANS])
        record.salvage(10**9, deadline=0.0)
        assert 0 < record.salvaged_since < SCANS
    with closing(RecordWriter(tmp_path)) as record:
        while record.salvaged_since > -math.inf:
            record.maintain(FOR_GOOD, SCANS)
    assert len(rows_of(tmp_path)) == len(sound[1]) + 1


def test_a_damaged_record_of_format_1_keeps_its_scans(tmp_path):
    format_1_record(tmp_path, 10)
    content, rows = (tmp_path / "record.db").read_bytes(), rows_of(tmp_path, SENSORS)
    found = repaired(tmp_path / "copy", with_page(content, len(content) // PAGE // 3), SENSORS)
    assert set(found) <= set(rows)
    assert len(rows) - 5 <= len(found) < len(rows)


def test_a_record_that_is_deleted_under_the_daemon_begins_again(tmp_path, caplog):
    with closing(RecordWriter(tmp_path)) as record:
        fill(record, [1])
        record.path.unlink()
        fill(record, [2])
        assert [estimate.time for estimate, _ in rows_of(tmp_path)] == [2]
    assert "has been deleted" in caplog.text


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    """A disk of 12 MB, as far as its free space goes."""
    usage = shutil.disk_usage(tmp_path)

    def disk_usage(_):
        used = sum(file.stat().st_size for file in tmp_path.iterdir())
        return usage._replace(total=12 * 10**6, free=max(12 * 10**6 - used, 0))

    monkeypatch.setattr(shutil, "disk_usage", disk_usage)
    return lambda: disk_usage(tmp_path).free


def test_the_record_leaves_a_reserve_and_does_not_feed_a_runaway_file(tmp_path, small_disk, monkeypatch):
    monkeypatch.setattr("estimand.store.record_writer.MAX_UPKEEP_SECONDS", 60)  # a slow disk would need more rounds
    with closing(RecordWriter(tmp_path)) as record:
        (tmp_path / "record.db.damaged").write_bytes(bytes(10**6))
        rng, step = random.Random(0), 1000
        for first in range(0, 30 * step, step):
            series = SERIES._replace(inputs=tuple(map(str, range(40))))
            record.append([noisy_row(series, float(time), rng) for time in range(first, first + step)])
            record.maintain(FOR_GOOD, first)
            assert small_disk() > 2 * 10**6
        assert record.oldest() > 0
        assert not (tmp_path / "record.db.damaged").exists()

        def grow_other_file():
            for _ in range(10):
                with (tmp_path / "other").open("ab") as other:
                    other.write(bytes(small_disk()))
                record.maintain(FOR_GOOD, first)

        full_size = record.retention.size()
        grow_other_file()
        assert full_size - 4 * 10**6 < record.retention.size() < full_size - 10**6
        record.disk.start_period()  # as for a lab result that finds no room
        grow_other_file()
        assert record.retention.size() < full_size - 3.5 * 10**6


def noisy_row(series, time, rng):
    count = len(series.inputs)
    values = np.array([rng.random() for _ in range(count)])
    reading = Reading(time, values, bytes(count), (time,) * count, BatchContext())
    return ScanRow.of(series, Estimate(time, series.sensor, Reason.NO_MODEL), reading, 0.0, {})
