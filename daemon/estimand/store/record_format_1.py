"""The scans of a format 1 record, read where they lie until the daemon has converted them.

Format 1 has a row for each scan in the table `scans`, indexed by time and series. It also stored each model's
features, in the column `models` and the table `moments`; those are passed over.
"""

import json
import sqlite3
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from estimand.engine.batch_tracking import BatchContext
from estimand.engine.scanner import Reading
from estimand.engine.types import Estimate, Reason
from estimand.store.record_chunks import DamagedScansError, RecordChunk
from estimand.store.record_rows import ScanRow, SeriesKey

MODEL_HEAD = struct.Struct("<3dBI")  # value, lower and upper end, then the lengths of the id and of the features
FIRST_SEQUENCE = -(2**48)  # these rows were written before any of format 2


def select_rows(db: sqlite3.Connection, series_id: int, start: float, end: float) -> list[Any]:
    query = "SELECT rowid, * FROM scans WHERE time BETWEEN ? AND ? AND series = ?"
    return db.execute(query, (start, end, series_id)).fetchall()


def end_of_run(db: sqlite3.Connection, series_id: int, start: float, end: float, count: int) -> float:
    """The time of the series' `count`th row from `start` on, or `end` if that comes first."""
    query = "SELECT time FROM scans WHERE time BETWEEN ? AND ? AND series = ? ORDER BY time LIMIT 1 OFFSET ?"
    row = db.execute(query, (start, end, series_id, count - 1)).fetchone()
    return float(row[0]) if row else end


def last_time(db: sqlite3.Connection, series_id: int, start: float, end: float) -> float:
    """The time of the series' last row up to `end`, or `start` if that comes later."""
    query = "SELECT time FROM scans WHERE time BETWEEN ? AND ? AND series = ? ORDER BY time DESC LIMIT 1"
    row = db.execute(query, (start, end, series_id)).fetchone()
    return float(row[0]) if row else start


def delete_rows(db: sqlite3.Connection, rows: Sequence[Any]) -> None:
    """Those from `select_rows`."""
    query = "DELETE FROM scans WHERE rowid IN (SELECT value FROM json_each(?))"
    db.execute(query, (json.dumps([row[0] for row in rows]),))


def drop_some_of_the_rest(db: sqlite3.Connection) -> None:
    """Once `scans` is empty. `moments` may be large, so it is emptied in steps before both tables go."""
    if not db.execute("DELETE FROM moments WHERE rowid IN (SELECT rowid FROM moments LIMIT 1000)").rowcount:
        db.execute("DROP TABLE moments")
        db.execute("DROP TABLE scans")


def to_chunk(series: SeriesKey, rows: Sequence[Any]) -> RecordChunk:
    """Of one row or more from `select_rows`."""
    try:
        return RecordChunk.of_rows(series, [(FIRST_SEQUENCE + row[0], _converted(series, row[1:])) for row in rows])
    except (struct.error, ValueError, TypeError, AttributeError) as error:
        raise DamagedScansError(series.sensor, error) from None


def _converted(series: SeriesKey, row: Sequence[Any]) -> ScanRow:
    time, _, reason, value, lower, upper, mode, batch_id, suspects, model, uncorrected = row[:11]
    offset, batch_reason, batch_key, age, values, health, input_times, packed_models = row[11:]
    suspects = tuple(filter(None, suspects.split("\n")))
    estimate = Estimate(
        time, series.sensor, Reason(reason), value, lower, upper, mode, batch_id, suspects, model, uncorrected
    )
    if health is None:
        return ScanRow.of_change(series, estimate)
    batch = BatchContext(Reason(batch_reason), batch_id, batch_key, age)
    reading = Reading(time, np.frombuffer(values), health, struct.unpack(f"<{len(health)}d", input_times), batch)
    models = _model_estimates(packed_models)
    if models.get(model) == (value, lower, upper):
        del models[model]
    return ScanRow.of(series, estimate, reading, offset or 0.0, models)


def _model_estimates(packed: bytes) -> dict[str, tuple[float | None, ...]]:
    models: dict[str, tuple[float | None, ...]] = {}
    position = 0
    while position < len(packed):
        value, lower, upper, id_length, features_length = MODEL_HEAD.unpack_from(packed, position)
        position += MODEL_HEAD.size
        models[packed[position : position + id_length].decode()] = (value, lower, upper)
        position += id_length + features_length
    return models
