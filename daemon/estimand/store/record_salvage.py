"""Reads what is left of a damaged record, newest first.

SQLite gives up a query at the first bad page, so the rows are read one key at a time. Where a read fails, lower keys
are tried in growing steps until one can be read, and a bisection then finds the edge of the damage. Every scan is
decoded before it is passed on, so no damage reaches the new record. Checkpoints are left behind: features can be
rebuilt without them.
"""

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from estimand.store import record_format_1
from estimand.store.record import SERIES_PER_SHARD
from estimand.store.record_chunks import DamagedScansError, RecordChunk
from estimand.store.record_rows import ScanRow, SeriesKey

SALVAGE_FILE = "record.db.salvage"
DAMAGED_FILE = "record.db.damaged"
MAX_ROWS_PER_BATCH = 8192
MAX_KEY = 2.0**53
MIN_KEY_STEP = 0.001  # a key is a row id, or a time in seconds
KEY_STEPS = [MIN_KEY_STEP * 1.1**power for power in range(math.ceil(math.log(MAX_KEY / MIN_KEY_STEP, 1.1)))]
BISECTIONS = 64

Row = tuple[Any, ...]
MakeChunk = Callable[[SeriesKey, Sequence[Row]], RecordChunk]


class SalvagedChunk(NamedTuple):
    """Scans that could be read, and their compressed form."""

    scans: RecordChunk
    content: bytes


class RecordSalvage:
    """A read-only connection to a damaged record."""

    def __init__(self, path: Path) -> None:
        self.reached = math.inf
        """The time back to which the scans have been read."""
        self._db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, check_same_thread=False)
        with suppress(sqlite3.Error):
            self._db.execute("PRAGMA writable_schema = ON")  # or SQLite reads nothing of a file that is cut short
        self._series: dict[int, SeriesKey] = {}
        self._chunks = self._read_all()

    def close(self) -> None:
        self._db.close()

    def next_chunks(self, count: int) -> list[SalvagedChunk]:
        """Empty once all are read."""
        return list(islice(self._chunks, count))

    def _read_all(self) -> Iterator[SalvagedChunk]:
        for series_id, sensor, inputs, every in self._rows("series", "id", "id, sensor, inputs, every"):
            with suppress(ValueError, TypeError):
                self._series[series_id] = SeriesKey(sensor, tuple(json.loads(inputs)), float(every))
        for shard in sorted({series_id // SERIES_PER_SHARD for series_id in self._series}):
            rows = self._rows("recent", "time", "sequence, time, series, labels, numbers", f"shard = {shard}")
            yield from self._packed(rows, _chunk_of_recent_rows)
        for series_id, content in self._rows("chunks", "sequence", "series, content"):
            with suppress(DamagedScansError, KeyError):
                scans = RecordChunk.decompress(self._series[series_id], content)
                self.reached = scans.times[-1]
                yield SalvagedChunk(scans, content)
        for chunk in self._packed(self._rows("scans", "rowid", "rowid, *"), record_format_1.to_chunk):
            self.reached = chunk.scans.times[-1]
            yield chunk

    def _packed(self, rows: Iterator[Row], make_chunk: MakeChunk) -> Iterator[SalvagedChunk]:
        """Of rows that hold one scan each, and have their series in the third column."""
        while batch := list(islice(rows, MAX_ROWS_PER_BATCH)):
            by_series: defaultdict[SeriesKey, list[Row]] = defaultdict(list)
            for row in batch:
                with suppress(DamagedScansError, KeyError):
                    series = self._series[row[2]]
                    make_chunk(series, [row])
                    by_series[series].append(row)
            for series, sound_rows in by_series.items():
                scans = make_chunk(series, sound_rows)
                yield SalvagedChunk(scans, scans.compress())

    def _rows(self, table: str, key: str, columns: str, condition: str = "true") -> Iterator[Row]:
        """The rows that can be read, by falling key."""

        def key_below(bound: float) -> float | None:
            query = f"SELECT {key} FROM {table} WHERE {condition} AND {key} < ? ORDER BY {key} DESC LIMIT 1"
            try:
                (found,) = self._db.execute(query, (bound,)).fetchone() or (-math.inf,)
            except sqlite3.Error:
                return None
            return found if isinstance(found, int | float) and found < bound else None

        for found in _readable_keys(key_below):
            with suppress(sqlite3.Error):
                yield from self._db.execute(f"SELECT {columns} FROM {table} WHERE {condition} AND {key} = ?", (found,))


def _chunk_of_recent_rows(series: SeriesKey, rows: Sequence[Row]) -> RecordChunk:
    try:
        scans = [(int(sequence), ScanRow(time, series, labels, numbers)) for sequence, time, _, labels, numbers in rows]
        return RecordChunk.of_rows(series, scans)
    except (TypeError, ValueError) as error:
        raise DamagedScansError(series.sensor, error) from None


def _readable_keys(key_below: Callable[[float], float | None]) -> Iterator[float]:
    """`key_below` gives the highest key below a bound: −inf where there is none, and None where it meets damage."""
    bound = MAX_KEY
    while True:
        key = key_below(bound)
        if key is None:
            key = _key_below_damage(key_below, bound)
        if key == -math.inf:
            return
        yield key
        bound = key


def _key_below_damage(key_below: Callable[[float], float | None], damaged: float) -> float:
    # The steps from zero serve where the damage is at the top, so that nothing is known of the keys' size.
    bounds = [damaged - step for step in KEY_STEPS] + [step for step in KEY_STEPS if step < damaged]
    for sound in sorted(bounds, reverse=True):
        key = key_below(sound)
        if key is not None:
            break
        damaged = sound
    else:
        return -math.inf
    for _ in range(BISECTIONS):
        middle = (sound + damaged) / 2
        found = key_below(middle)
        if found is None:
            damaged = middle
        else:
            sound, key = middle, found
    return key
