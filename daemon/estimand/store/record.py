"""STATE/record.db: every scan's inputs and estimates, as far back as the retention allows."""

import json
import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from estimand.engine.batch_tracking import BatchContext
from estimand.engine.scanner import Reading
from estimand.engine.sensor import Scan
from estimand.engine.types import Estimate, Reason
from estimand.errors import InputError
from estimand.models.ensemble import ScanFeatures
from estimand.store.database import explained, open_database, transaction
from estimand.store.lock import is_held
from estimand.store.status import DaemonStatus

FORMAT = 1
FILE = "record.db"
# The index leads with the time, so that a second's scans land on a few pages however many sensors there are.
# A row without `inputs` is a change of status between scans. `moments` has those that a model caught up on later.
SCHEMA = """
CREATE TABLE IF NOT EXISTS series (
    id INTEGER PRIMARY KEY, sensor TEXT, inputs TEXT, every REAL, UNIQUE (sensor, inputs, every));
CREATE TABLE IF NOT EXISTS scans (
    time REAL, series INTEGER, reason TEXT, value REAL, lower REAL, upper REAL, mode INTEGER, batch TEXT,
    suspects TEXT, model TEXT, uncorrected REAL,
    offset REAL, phase TEXT, serial REAL, age REAL, inputs BLOB, health BLOB, taken BLOB, models BLOB);
CREATE INDEX IF NOT EXISTS scans_by_time ON scans (time, series);
CREATE TABLE IF NOT EXISTS moments (time REAL, sensor TEXT, model TEXT, moment BLOB, UNIQUE (time, sensor, model));
CREATE TABLE IF NOT EXISTS pulse (id INTEGER PRIMARY KEY, content TEXT);
"""
COLUMNS = 19
SILENT = 20.0  # seconds without a pulse, after which the daemon is taken for dead
ROWS_AT_ONCE = 256  # in one statement, since each statement hands the interpreter's lock back and forth
MODEL_HEAD = struct.Struct("<3dBI")  # value, lower and upper end, then the lengths of the id and of the moment
OF_SENSOR = "series IN (SELECT id FROM series WHERE sensor = ?)"
ORPHANS = "DELETE FROM moments WHERE time < (SELECT coalesce(min(time), 1e300) FROM scans)"


class SeriesKey(NamedTuple):
    sensor: str
    inputs: tuple[str, ...]
    every: float


class ScanRow(NamedTuple):
    """A scan, ready to be written."""

    time: float
    series: SeriesKey
    rest: tuple[Any, ...]

    @classmethod
    def of_scan(cls, series: SeriesKey, scan: Scan) -> "ScanRow":
        reading, phase, models = scan.reading, scan.reading.batch, b""
        for model, (estimate, moment, _, _) in scan.results.items():
            if estimate.value is not None:
                name, packed = model.encode(), _pack_features(moment) if moment else b""
                head = MODEL_HEAD.pack(estimate.value, estimate.lower, estimate.upper, len(name), len(packed))
                models += head + name + packed
        taken = struct.pack(f"<{len(reading.taken)}d", *reading.taken)
        read = (str(phase.reason), phase.key, phase.age, reading.values.tobytes(), reading.health, taken)
        return cls(reading.time, series, (*_columns(scan.estimate), scan.offset, *read, models))

    @classmethod
    def of_change(cls, series: SeriesKey, estimate: Estimate) -> "ScanRow":
        return cls(estimate.time, series, (*_columns(estimate), *[None] * 8))

    def moment(self, model: str) -> ScanFeatures | None:
        return _moment(self.rest[-1], model)


class ModelEstimate(NamedTuple):
    """One model's own estimate at a scan."""

    value: float
    lower: float
    upper: float
    moment: ScanFeatures | None


class RecordedScan(NamedTuple):
    estimate: Estimate
    inputs: tuple[str, ...]
    """The names of the reading's values."""
    every: float
    reading: Reading | None
    """None for a change of status between scans."""
    offset: float
    opinions: dict[str, ModelEstimate]
    """By model id: the live model and the shadows, where they had a value."""


class Record:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self._db = open_database(self.path, SCHEMA, FORMAT)
        self._series: dict[SeriesKey, int] = {}

    def close(self) -> None:
        self._db.close()

    def append(self, rows: Sequence[ScanRow]) -> None:
        if new := {row.series for row in rows} - self._series.keys():
            with transaction(self._db):
                found = {series: self._register(series) for series in new}
            self._series |= found
        with transaction(self._db):
            for at in range(0, len(rows), ROWS_AT_ONCE):
                part = rows[at : at + ROWS_AT_ONCE]
                values = chain.from_iterable((time, self._series[series], *rest) for time, series, rest in part)
                # Statements of every length would fill the connection's cache, at a megabyte each.
                if len(part) == ROWS_AT_ONCE:
                    self._db.execute(_insert(ROWS_AT_ONCE), tuple(values))
                else:
                    self._db.executemany(_insert(1), zip(*[values] * COLUMNS, strict=True))

    def recall(self, sensor: str, model: str, time: float, within: float) -> ScanFeatures | None:
        """The model's last moment at or before `time`, and at most `within` before it."""
        query = f"SELECT models FROM scans WHERE time BETWEEN ? AND ? AND {OF_SENSOR} ORDER BY time DESC"
        rows = self._db.execute(query, (time - within, time, sensor))
        try:
            scanned = next(filter(None, (_moment(models, model) for (models,) in rows)), None)
        finally:
            rows.close()
        query = "SELECT moment FROM moments WHERE time BETWEEN ? AND ? AND sensor = ? AND model = ? ORDER BY time DESC"
        earliest = math.nextafter(scanned.time, math.inf) if scanned else time - within
        later = self._db.execute(f"{query} LIMIT 1", (earliest, time, sensor, model)).fetchone()
        return _unpack_features(later[0]) if later else scanned

    def add_moments(self, sensor: str, model: str, moments: Iterable[ScanFeatures]) -> None:
        """For scans at which the model did not run, so that a lab result that is still to come finds its own."""
        rows = [(moment.time, sensor, model, _pack_features(moment)) for moment in moments]
        with transaction(self._db):
            self._db.executemany("INSERT OR REPLACE INTO moments VALUES (?, ?, ?, ?)", rows)

    def knows(self, sensor: str) -> bool:
        return bool(self._db.execute("SELECT count(*) FROM series WHERE sensor = ?", (sensor,)).fetchone()[0])

    def reach_back(self, sensor: str, start: float, end: float, most: int) -> float:
        """`start`, or as near to it as `most` of the sensor's rows before `end` go."""
        query = f"SELECT time FROM scans WHERE time BETWEEN ? AND ? AND {OF_SENSOR} ORDER BY time DESC LIMIT 1 OFFSET ?"
        row = self._db.execute(query, (start, end, sensor, most)).fetchone()
        return float(row[0]) if row else start

    def scans(self, sensor: str, start: float = -math.inf, end: float = math.inf) -> Iterator[RecordedScan]:
        """From `start` to `end` inclusive, oldest first, with the changes of status between them."""
        return self._read(sensor, "time BETWEEN ? AND ? ORDER BY time, scans.rowid", start, end)

    def at(self, sensor: str, time: float = math.inf, *, changes: bool = True) -> RecordedScan | None:
        """What was in force at `time`; without `changes`, the scan behind that."""
        clause = "time <= ? AND (? OR health IS NOT NULL) ORDER BY time DESC, scans.rowid DESC LIMIT 1"
        return next(iter(list(self._read(sensor, clause, time, changes))), None) if self.knows(sensor) else None

    def oldest(self) -> float | None:
        oldest: float | None = self._db.execute("SELECT min(time) FROM scans").fetchone()[0]
        return oldest

    def size(self) -> int:
        """The bytes in use."""
        return (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")

    def drop_before(self, time: float, most: int) -> None:
        query = "DELETE FROM scans WHERE rowid IN (SELECT rowid FROM scans WHERE time < ? ORDER BY time LIMIT ?)"
        with transaction(self._db):
            self._db.execute(query, (time, most))
            self._db.execute(ORPHANS)

    def shrink_to(self, size: int, most: int) -> bool:
        """Drop the rows written first, at most about `most`, until it fits. Says whether any had to go."""
        dropped = 0
        while dropped < most and self.size() > size:
            with transaction(self._db):
                self._db.execute("DELETE FROM scans WHERE rowid IN (SELECT rowid FROM scans ORDER BY rowid LIMIT 200)")
                self._db.execute(ORPHANS)
            dropped += 200
        if self._pragma("page_count") * self._pragma("page_size") > 1.1 * size:
            self._db.executescript("PRAGMA incremental_vacuum(2000)")
        return bool(dropped)

    def save_status(self, status: DaemonStatus) -> None:
        with transaction(self._db):
            self._db.execute("INSERT OR REPLACE INTO pulse VALUES (1, ?)", (status.to_json(),))

    def status(self) -> DaemonStatus | None:
        """The daemon's last report on itself."""
        row = self._db.execute("SELECT content FROM pulse").fetchone()
        return DaemonStatus.from_json(row[0]) if row else None

    def daemon_runs(self, now: float) -> bool:
        status = self.status()
        return bool(status and status.running and abs(now - status.time) < SILENT and is_held(self.path.parent))

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    def _register(self, series: SeriesKey) -> int:
        key = (series.sensor, json.dumps(series.inputs), series.every)
        self._db.execute("INSERT OR IGNORE INTO series (sensor, inputs, every) VALUES (?, ?, ?)", key)
        query = "SELECT id FROM series WHERE sensor = ? AND inputs = ? AND every = ?"
        return int(self._db.execute(query, key).fetchone()[0])

    def _read(self, sensor: str, clause: str, *values: object) -> Iterator[RecordedScan]:
        names: dict[int, tuple[tuple[str, ...], float]] = {}
        for row in self._db.execute(f"SELECT * FROM scans WHERE {OF_SENSOR} AND {clause}", (sensor, *values)):
            time, series, reason, value, lower, upper, mode, batch, suspects, model, uncorrected = row[:11]
            offset, phase, serial, age, inputs, health, taken, models = row[11:]
            if series not in names:
                text, every = self._db.execute("SELECT inputs, every FROM series WHERE id = ?", (series,)).fetchone()
                names[series] = tuple(json.loads(text)), every
            named = tuple(filter(None, suspects.split("\n")))
            estimate = Estimate(
                time, sensor, Reason(reason), value, lower, upper, mode, batch, named, model, uncorrected
            )
            reading = None
            if health is not None:
                stamps = struct.unpack(f"<{len(health)}d", taken)
                reading = Reading(
                    time, np.frombuffer(inputs), health, stamps, BatchContext(Reason(phase), batch, serial, age)
                )
            yield RecordedScan(estimate, *names[series], reading, offset or 0.0, dict(_opinions(models)))


def require_record(folder: Path, sensors: Iterable[str]) -> None:
    """Raises InputError unless the daemon has scanned one of these sensors."""
    if (folder / FILE).exists():
        with closing(Record(folder)) as record, explained(record.path):
            if any(map(record.knows, sensors)):
                return
    raise InputError(f"{folder}: nothing is recorded yet; `estimand run` keeps the record, and a dry run does not")


@cache
def _insert(rows: int) -> str:
    return f"INSERT INTO scans VALUES {','.join(['(' + ','.join('?' * COLUMNS) + ')'] * rows)}"


def _columns(estimate: Estimate) -> tuple[Any, ...]:
    _, _, reason, value, lower, upper, mode, batch, suspects, model, uncorrected = estimate
    return str(reason), value, lower, upper, mode, batch, "\n".join(suspects), model, uncorrected


def _opinions(models: bytes | None) -> Iterator[tuple[str, ModelEstimate]]:
    end = 0
    while models and end < len(models):
        value, lower, upper, name_size, moment_size = MODEL_HEAD.unpack_from(models, end)
        name = end + MODEL_HEAD.size
        moment = name + name_size
        end = moment + moment_size
        unpacked = _unpack_features(models[moment:end]) if moment_size else None
        yield models[name:moment].decode(), ModelEstimate(value, lower, upper, unpacked)


def _pack_features(features: ScanFeatures) -> bytes:
    time, batch, age, row, totals, doubtful = features
    return struct.pack("5d", time, batch, age, doubtful, len(row)) + row.tobytes() + totals.tobytes()


def _unpack_features(packed: bytes) -> ScanFeatures:
    flat = np.frombuffer(packed)
    time, batch, age, doubtful, width = flat[:5].tolist()
    return ScanFeatures(time, batch, age, flat[5 : 5 + int(width)], flat[5 + int(width) :], bool(doubtful))


def _moment(models: bytes | None, model: str) -> ScanFeatures | None:
    return next((opinion.moment for name, opinion in _opinions(models) if name == model), None)
