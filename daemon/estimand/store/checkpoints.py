"""What a sensor needs to go on after a restart: its batch clock and filters, and each model's correction."""

import sqlite3
import struct
from dataclasses import replace
from typing import NamedTuple, TypeVar

from estimand.config.sensors import SensorConfig
from estimand.engine.correction import CorrectionState
from estimand.engine.sensor import Sensor, SensorState
from estimand.store.codec import pack, unpack

T = TypeVar("T")
SCHEMA = """
CREATE TABLE IF NOT EXISTS sensors (sensor TEXT PRIMARY KEY, batch TEXT, state BLOB);
CREATE TABLE IF NOT EXISTS corrections (sensor TEXT, model TEXT, state BLOB, PRIMARY KEY (sensor, model));
"""


class SensorCheckpoint(NamedTuple):
    sensor: str
    batch: str
    """The `batch` setting that its batch clock followed."""
    state: bytes

    @classmethod
    def of(cls, sensor: Sensor, now: float) -> "SensorCheckpoint":
        return cls(sensor.name, _batch_setting(sensor.settings), pack(sensor.checkpoint(now)))

    def read(self) -> SensorState | None:
        return _read(SensorState, self.state)

    def restore(self, sensor: Sensor) -> None:
        if state := self.read():
            same_clock = self.batch == _batch_setting(sensor.settings)
            sensor.restore(state if same_clock else replace(state, batches=sensor.scanner.checkpoint(0.0)))


class Checkpoints:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def save_sensors(self, snapshots: list[SensorCheckpoint]) -> None:
        self._db.executemany("INSERT OR REPLACE INTO sensors VALUES (?, ?, ?)", snapshots)

    def save_correction(self, sensor: str, model: str, state: CorrectionState) -> None:
        self._db.execute("INSERT OR REPLACE INTO corrections VALUES (?, ?, ?)", (sensor, model, pack(state)))

    def snapshot(self, sensor: str) -> SensorCheckpoint | None:
        row = self._db.execute("SELECT * FROM sensors WHERE sensor = ?", (sensor,)).fetchone()
        return SensorCheckpoint(*row) if row else None

    def correction(self, sensor: str, model: str) -> CorrectionState | None:
        query = "SELECT state FROM corrections WHERE sensor = ? AND model = ?"
        row = self._db.execute(query, (sensor, model)).fetchone()
        return _read(CorrectionState, row[0]) if row else None


def _batch_setting(settings: SensorConfig) -> str:
    return settings.batch.model_dump_json() if settings.batch else ""


def _read(kind: type[T], packed: bytes) -> T | None:
    """What cannot be read is made again: filters warm up, and a correction is refolded from the ledger."""
    try:
        return unpack(kind, packed)
    except (ValueError, TypeError, LookupError, struct.error):
        return None
