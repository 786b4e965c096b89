"""STATE/record.db: every scan's readings and estimates, as far back as the retention allows. This module reads it.

A scan is first a row of `recent`, which is cheap to write. The daemon later packs some hundreds of a sensor's rows into
one row of `chunks`, which is small and quick to read (record_packing.py, record_rows.py, record_chunks.py). After an
upgrade, scans may also still lie in the table of format 1 (record_format_1.py). A scan moves within one transaction,
and a reader looks in all three places within one transaction, so it finds each scan once.

A model's features are not stored. `checkpoints` has the state of its filters now and then, from which the features of
any scan can be computed again (feature_rebuild.py).
"""

import json
import math
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from estimand.errors import InputError
from estimand.store import record_format_1
from estimand.store.database import RECORD_FILE, check_integrity, explained, naming_damage, open_database, snapshot
from estimand.store.lock import is_held
from estimand.store.record_chunks import (
    DamagedScansError,
    RecordChunk,
    RecordedScan,
    RecordedTable,
    RowGroup,
    in_time_order,
)
from estimand.store.record_rows import ScanRow, SeriesKey
from estimand.store.status import DaemonStatus

FORMAT = 2
FILE = RECORD_FILE
# `sequence` counts the rows in the order of writing, and a chunk has that of its last row. A shard is a group of
# series whose recent rows lie together. With one for each series, a second's scans of 1,000 sensors would touch 1,000
# pages; with one for all, to read a sensor would mean reading them all. `pulse` has the daemon's status.
SCHEMA = """
CREATE TABLE IF NOT EXISTS series (
    id INTEGER PRIMARY KEY, sensor TEXT, inputs TEXT, every REAL, UNIQUE (sensor, inputs, every));
CREATE TABLE IF NOT EXISTS recent (
    shard INTEGER, time REAL, sequence INTEGER, series INTEGER, labels TEXT, numbers BLOB,
    PRIMARY KEY (shard, time, sequence)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS chunks (
    sequence INTEGER PRIMARY KEY, series INTEGER, first REAL, last REAL, count INTEGER, content BLOB);
CREATE INDEX IF NOT EXISTS chunks_by_series ON chunks (series, last, first);
CREATE INDEX IF NOT EXISTS chunks_by_age ON chunks (first, last);
CREATE TABLE IF NOT EXISTS checkpoints (sensor TEXT, model TEXT, time REAL, until REAL, state BLOB);
CREATE INDEX IF NOT EXISTS checkpoints_by_time ON checkpoints (sensor, time, model, until);
CREATE TABLE IF NOT EXISTS pulse (id INTEGER PRIMARY KEY, content TEXT);
"""
SERIES_PER_SHARD = 16
MAX_CHUNKS_PER_READ = 32
MAX_FORMAT_1_ROWS_PER_READ = 2048
UNWRITTEN_SEQUENCE = 2**52  # later than any row on disk
MAX_SILENT_SECONDS = 20.0  # without a status, after which the daemon is taken for dead


class StoredRows(NamedTuple):
    """What the file has of one series in some span of time, as the queries gave it."""

    series: SeriesKey
    chunks: list[bytes]
    recent: list[RowGroup]
    format_1: list[Any]

    def decoded(self) -> Iterator[RecordChunk]:
        for content in self.chunks:
            yield RecordChunk.decompress(self.series, content)
        if self.recent:
            yield RecordChunk.of_groups(self.series, self.recent)
        if self.format_1:
            yield record_format_1.to_chunk(self.series, self.format_1)


class Record:
    """A connection for reading. It leaves an older format as it is, since an older daemon may be writing the file."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self._open()

    def _open(self) -> None:
        self._db = open_database(self.path, SCHEMA, FORMAT, upgrade=False)

    def close(self) -> None:
        self._db.close()

    def knows(self, sensor: str) -> bool:
        with naming_damage(self.path):
            return bool(self._series_of(sensor))

    def check(self) -> None:
        """Reads all of it, and raises DamagedFileError at the first damage."""
        with naming_damage(self.path):
            check_integrity(self._db)
            sensors = self._db.execute("SELECT DISTINCT sensor FROM series").fetchall()
        for (sensor,) in sensors:
            for _ in self._pieces(sensor, -math.inf, math.inf):
                pass

    def tables(
        self, sensor: str, start: float = -math.inf, end: float = math.inf, unwritten: Sequence[ScanRow] = ()
    ) -> Iterator[RecordedTable]:
        """The scans from `start` to `end` inclusive, at rising times, some thousands at a time.

        `unwritten` are rows of the sensor that may not have reached the file yet.
        """
        in_memory = [
            RecordChunk.of_rows(series, rows)
            for series, rows in groupby(enumerate(unwritten, UNWRITTEN_SEQUENCE), lambda pair: pair[1].series)
        ]
        for chunks, first, last in self._pieces(sensor, start, end):
            for chunk in in_time_order(chunks + in_memory, first, last, scans_only=True):
                yield chunk.table()

    def scans(self, sensor: str, start: float = -math.inf, end: float = math.inf) -> Iterator[RecordedScan]:
        """Every row from `start` to `end` inclusive, oldest first, with the changes of status between the scans."""
        for chunks, first, last in self._pieces(sensor, start, end):
            for chunk in in_time_order(chunks, first, last, scans_only=False):
                yield from chunk.rows()

    def at(self, sensor: str, time: float = math.inf, *, changes: bool = True) -> RecordedScan | None:
        """What was in force at `time`; without `changes`, the scan behind that."""
        while (time := self._last_time(sensor, time)) > -math.inf:
            rows = [row for row in self.scans(sensor, time, time) if changes or row.reading]
            if rows:
                return rows[-1]
            time = math.nextafter(time, -math.inf)
        return None

    def oldest(self) -> float | None:
        """The time of the oldest row of any sensor."""
        queries = []
        with naming_damage(self.path), snapshot(self._db):
            tables = self._table_names()
            if "chunks" in tables:
                queries.append("SELECT min(first) FROM chunks")
                queries.append(
                    f"""SELECT min((SELECT min(time) FROM recent WHERE shard = shards.number))
                    FROM (SELECT DISTINCT id / {SERIES_PER_SHARD} AS number FROM series) AS shards"""
                )
            if "scans" in tables:
                queries.append("SELECT min(time) FROM scans")
            times = [self._db.execute(query).fetchone()[0] for query in queries]
        return min((time for time in times if time is not None), default=None)

    def checkpoint_times(self, sensor: str, model: str, start: float, end: float) -> list[float]:
        """Of the checkpoints whose span, from `time` to `until`, reaches into `start` to `end`."""
        if "checkpoints" not in self._table_names():
            return []
        query = "SELECT time FROM checkpoints WHERE sensor = ? AND model = ? AND until >= ? AND time <= ?"
        return [time for (time,) in self._fetch(query, sensor, model, start, end)]

    def checkpoint(self, sensor: str, model: str, time: float) -> bytes | None:
        """The packed state of the checkpoint at exactly that time."""
        if "checkpoints" not in self._table_names():
            return None
        query = "SELECT state FROM checkpoints WHERE sensor = ? AND model = ? AND time = ?"
        rows = self._fetch(query, sensor, model, time)
        return rows[0][0] if rows else None

    def status(self) -> DaemonStatus | None:
        """The daemon's last report on itself."""
        rows = self._fetch("SELECT content FROM pulse")
        try:
            return DaemonStatus.from_json(rows[0][0]) if rows else None
        except (ValueError, TypeError, LookupError):
            return None  # it is damaged, and the daemon's next one will replace it

    def daemon_runs(self, now: float) -> bool:
        status = self.status()
        if not status or not status.running:
            return False
        return abs(now - status.time) < MAX_SILENT_SECONDS and is_held(self.path.parent)

    def _fetch(self, query: str, *values: object) -> list[Any]:
        with naming_damage(self.path):
            return self._db.execute(query, values).fetchall()

    def _table_names(self) -> set[str]:
        """A daemon may upgrade the file, or finish converting it, between any two transactions."""
        ((names,),) = self._fetch("SELECT json_group_array(name) FROM sqlite_master WHERE type = 'table'")
        return set(json.loads(names))

    def _series_of(self, sensor: str) -> dict[int, SeriesKey]:
        rows = self._db.execute("SELECT id, inputs, every FROM series WHERE sensor = ? ORDER BY id", (sensor,))
        try:
            return {series_id: SeriesKey(sensor, tuple(json.loads(inputs)), every) for series_id, inputs, every in rows}
        except (ValueError, TypeError) as error:
            raise DamagedScansError(sensor, error) from None

    def _pieces(self, sensor: str, start: float, end: float) -> Iterator[tuple[list[RecordChunk], float, float]]:
        """Spans of time that together make up `start` to `end`, each with the chunks that reach into it.

        Each is read in a short transaction of its own, which has ended by the time the caller gets it.
        """
        while True:
            with naming_damage(self.path), snapshot(self._db):
                tables, series = self._table_names(), self._series_of(sensor)
                last = end
                for series_id in series:
                    last = self._end_of_piece(tables, series_id, start, last)
                stored = [self._select(tables, series_id, key, start, last) for series_id, key in series.items()]
            with naming_damage(self.path):
                chunks = [chunk for rows in stored for chunk in rows.decoded()]
            yield chunks, start, last
            if last >= end:
                return
            start = math.nextafter(last, math.inf)

    def _end_of_piece(self, tables: set[str], series_id: int, start: float, end: float) -> float:
        if "chunks" in tables:
            query = "SELECT last FROM chunks WHERE series = ? AND last BETWEEN ? AND ? ORDER BY last LIMIT 1 OFFSET ?"
            (end,) = self._db.execute(query, (series_id, start, end, MAX_CHUNKS_PER_READ - 1)).fetchone() or (end,)
        if "scans" in tables:
            end = record_format_1.end_of_run(self._db, series_id, start, end, MAX_FORMAT_1_ROWS_PER_READ)
        return end

    def _select(self, tables: set[str], series_id: int, series: SeriesKey, start: float, end: float) -> StoredRows:
        stored = StoredRows(series, [], [], [])
        if "chunks" in tables:
            stored.chunks.extend(self._select_chunks(series_id, start, end))
            stored.recent.extend(select_recent(self._db, [series_id], start, end).get(series_id, []))
        if "scans" in tables:
            stored.format_1.extend(record_format_1.select_rows(self._db, series_id, start, end))
        return stored

    def _select_chunks(self, series_id: int, start: float, end: float) -> list[bytes]:
        query = "SELECT content FROM chunks WHERE series = ? AND last >= ? AND first <= ?"
        return [content for (content,) in self._db.execute(query, (series_id, start, end))]

    def _last_time(self, sensor: str, end: float) -> float:
        """The time of the sensor's last row up to `end`; −inf where it has none."""
        last = -math.inf
        with naming_damage(self.path), snapshot(self._db):
            tables, series = self._table_names(), self._series_of(sensor)
            if "chunks" in tables:
                for series_id, key in series.items():
                    last = self._last_time_of_series(series_id, key, last, end)
            if "scans" in tables:
                for series_id in reversed(series):
                    last = record_format_1.last_time(self._db, series_id, last, end)
        return last

    def _last_time_of_series(self, series_id: int, series: SeriesKey, start: float, end: float) -> float:
        """As `_last_time`, but no earlier than `start`."""
        query = """SELECT
            (SELECT max(time) FROM recent WHERE shard = ?4 AND time BETWEEN ?2 AND ?3 AND series = ?1),
            (SELECT max(last) FROM chunks WHERE series = ?1 AND last BETWEEN ?2 AND ?3)"""
        found = self._db.execute(query, (series_id, start, end, series_id // SERIES_PER_SHARD)).fetchone()
        times = [time for time in found if time is not None]
        for content in self._select_chunks(series_id, end, end):
            chunk = RecordChunk.decompress(series, content)
            times.append(chunk.times[chunk.times <= end].max().item())
        return max([start, *times])


def select_recent(
    db: sqlite3.Connection, series_ids: Sequence[int], start: float, end: float
) -> dict[int, list[RowGroup]]:
    """By series, for series of one shard."""
    # SQLite joins the rows, since Python would wait for the interpreter's lock after fetching each one.
    query = """
        SELECT series, labels, json_group_array(sequence), group_concat(hex(numbers), '') FROM recent
        WHERE shard = ? AND time BETWEEN ? AND ? AND series IN (SELECT value FROM json_each(?))
        GROUP BY series, labels"""
    shard = series_ids[0] // SERIES_PER_SHARD
    groups: dict[int, list[RowGroup]] = {}
    for series_id, labels, sequence, numbers in db.execute(query, (shard, start, end, json.dumps(series_ids))):
        groups.setdefault(series_id, []).append(RowGroup(labels, json.loads(sequence), bytes.fromhex(numbers)))
    return groups


def series_key(db: sqlite3.Connection, series_id: int) -> SeriesKey:
    sensor, inputs, every = db.execute("SELECT sensor, inputs, every FROM series WHERE id = ?", (series_id,)).fetchone()
    return SeriesKey(sensor, tuple(json.loads(inputs)), every)


def require_record(folder: Path, sensors: Iterable[str]) -> None:
    """Raises InputError unless the daemon has scanned one of these sensors."""
    if (folder / FILE).exists():
        with closing(Record(folder)) as record, explained(record.path):
            if any(map(record.knows, sensors)):
                return
    raise InputError(f"{folder}: nothing is recorded yet; `estimand run` keeps the record, and a dry run does not")
