"""What a sensor needs to go on after a restart: its batch clock and filters, and each model's correction."""

import logging
import sqlite3
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, TypeVar

from estimand.config.sensors import SensorConfig
from estimand.engine.correction_state import CorrectionState
from estimand.engine.sensor import Sensor, SensorState
from estimand.store.codec import pack, unpack

T = TypeVar("T")
SCHEMA = """
CREATE TABLE IF NOT EXISTS sensors (sensor TEXT PRIMARY KEY, batch TEXT, state BLOB);
CREATE TABLE IF NOT EXISTS corrections (sensor TEXT, model TEXT, state BLOB, PRIMARY KEY (sensor, model));
CREATE TABLE IF NOT EXISTS lost_labs (sensor TEXT, model TEXT, sampled REAL, PRIMARY KEY (sensor, model));
"""

log = logging.getLogger(__name__)


class SensorCheckpoint(NamedTuple):
    """A `SensorState`, packed for the disk."""

    sensor: str
    batch: str
    """The `batch` setting that its batch clock followed."""
    state: bytes

    @classmethod
    def of(cls, sensor: Sensor, now: float) -> "SensorCheckpoint":
        return cls(sensor.name, _batch_setting(sensor.settings), pack(sensor.checkpoint(now)))

    def read(self) -> SensorState | None:
        return _read(SensorState, self.state, f"{self.sensor}: its checkpoint", "its filters and batch start afresh")

    def restore(self, sensor: Sensor) -> None:
        if state := self.read():
            same_clock = self.batch == _batch_setting(sensor.settings)
            sensor.restore(state if same_clock else replace(state, batches=sensor.scanner.checkpoint(0.0)))


class Checkpoints:
    """The tables of state.db that hold them."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def save_sensors(self, checkpoints: list[SensorCheckpoint]) -> None:
        self._db.executemany("INSERT OR REPLACE INTO sensors VALUES (?, ?, ?)", checkpoints)

    def save_correction(self, sensor: str, model: str, state: CorrectionState) -> None:
        self._db.execute("INSERT OR REPLACE INTO corrections VALUES (?, ?, ?)", (sensor, model, pack(state)))

    def sensor(self, sensor: str) -> SensorCheckpoint | None:
        row = self._db.execute("SELECT * FROM sensors WHERE sensor = ?", (sensor,)).fetchone()
        return SensorCheckpoint(*row) if row else None

    def correction(self, sensor: str, model: str) -> CorrectionState | None:
        query = "SELECT state FROM corrections WHERE sensor = ? AND model = ?"
        row = self._db.execute(query, (sensor, model)).fetchone()
        what = f"{sensor}: the correction of model {model}"
        return _read(CorrectionState, row[0], what, "it is rebuilt from the ledger and the record") if row else None

    def note_lost_labs(self, sensor: str, models: Iterable[str], sampled: float) -> None:
        """These models had used results that the ledger has lost too, sampled at that time or later."""
        rows = [(sensor, model, sampled) for model in models]
        self._db.executemany("INSERT OR REPLACE INTO lost_labs VALUES (?, ?, ?)", rows)

    def forgotten_lab(self, sensor: str, model: str, *, has_correction: bool) -> float | None:
        """The sample time of the newest result that the model has used and lost.

        A correction that is lost takes them all. It is rebuilt from the record, and a result whose scan is no longer
        there then gets the verdict `no_inputs`.
        """
        query = """
            SELECT sampled FROM verdicts AS latest WHERE sensor = ?1 AND model = ?2
            AND (verdict = 'no_inputs' OR (verdict IN ('used', 'in_process') AND NOT ?3))
            AND EXISTS (SELECT * FROM judgements
                WHERE sensor = ?1 AND model = ?2 AND sampled = latest.sampled AND verdict IN ('used', 'in_process'))
            UNION ALL SELECT sampled FROM lost_labs WHERE sensor = ?1 AND model = ?2
            ORDER BY sampled DESC LIMIT 1"""
        row = self._db.execute(query, (sensor, model, has_correction)).fetchone()
        return float(row[0]) if row else None


def _batch_setting(settings: SensorConfig) -> str:
    return settings.batch.model_dump_json(exclude={"phase"}) if settings.batch else ""


def _read(kind: type[T], packed: bytes, what: str, consequence: str) -> T | None:
    try:
        return unpack(kind, packed)
    except (ValueError, TypeError, LookupError) as error:
        log.error("%s in state.db cannot be read (%r); %s", what, error, consequence)
        return None
