"""What each model made of an analyser's latest results.

They stay out of the ledger, since the record holds the tag that they come from, and nobody revises them.
"""

import math
import sqlite3
from collections.abc import Collection

from estimand.engine.correction_state import LabOutcome, Verdict
from estimand.engine.types import LabResult

SCHEMA = """
CREATE TABLE IF NOT EXISTS analyser_results (
    sensor TEXT, model TEXT, tag TEXT, sampled REAL, reported REAL, value REAL, verdict TEXT,
    expected REAL, lower REAL, upper REAL, PRIMARY KEY (sensor, model, sampled)) WITHOUT ROWID;
"""
MAX_AGE_SECONDS = 31 * 86400.0  # before the model's newest result


class AnalyserResults:
    """The table of state.db that holds them."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def save(self, outcomes: Collection[LabOutcome]) -> None:
        """Belongs in the transaction that saves the correction which they led to."""
        rows = [
            (sensor, model, lab.tag, lab.sampled, lab.reported, lab.value, verdict.value, *(expected or [None] * 3))
            for sensor, model, lab, verdict, expected in outcomes
        ]
        self._db.executemany("INSERT OR REPLACE INTO analyser_results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        oldest = {(one.sensor, one.model): one.lab.sampled - MAX_AGE_SECONDS for one in outcomes}
        delete = "DELETE FROM analyser_results WHERE sensor = ? AND model = ? AND sampled < ?"
        self._db.executemany(delete, [(*key, sampled) for key, sampled in oldest.items()])

    def outcomes(self, sensor: str, model: str, last: int = -1, until: float = math.inf) -> list[LabOutcome]:
        """All that had appeared by `until`, or the last so many, in the order of their sample times."""
        query = """SELECT tag, sampled, reported, value, verdict, expected, lower, upper FROM analyser_results
            WHERE sensor = ? AND model = ? AND reported <= ? ORDER BY sampled DESC LIMIT ?"""
        return [
            LabOutcome(
                sensor, model, LabResult(*fields), Verdict(verdict), None if value is None else (value, low, high)
            )
            for *fields, verdict, value, low, high in self._db.execute(query, (sensor, model, until, last))
        ][::-1]
