"""What each model made of the ledger's results.

`verdicts` has each model's latest verdict on each result, with the value that it judged. A result whose value differs
from that is still to be taken. `judgements` has every verdict ever given, with the scan at which it fell, so that
`explain` and `replay --recorded` can go back in time.
"""

import math
import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from estimand.engine.correction_state import LabOutcome, Verdict
from estimand.engine.types import LabResult
from estimand.store.ledger import Ledger

SCHEMA = """
CREATE TABLE IF NOT EXISTS verdicts (
    sensor TEXT, model TEXT, tag TEXT, sampled REAL, value REAL, verdict TEXT, expected REAL, lower REAL, upper REAL,
    PRIMARY KEY (sensor, model, sampled)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS judgements (
    sensor TEXT, model TEXT, tag TEXT, sampled REAL, value REAL, verdict TEXT, expected REAL, lower REAL, upper REAL,
    scan REAL, live INTEGER, PRIMARY KEY (sensor, model, sampled, scan)) WITHOUT ROWID;
"""


class VerdictRow(NamedTuple):
    """One model's verdict on a result, and when it fell."""

    outcome: LabOutcome
    scan: float
    """The time of the scan."""
    live: bool
    """Whether the model's estimate went to the plant at that scan."""


class Verdicts:
    """The two tables of state.db that hold them."""

    def __init__(self, db: sqlite3.Connection, ledger: Ledger) -> None:
        self._db = db
        self._ledger = ledger

    def pending(self, tag: str, sensor: str, model: str | None) -> list[LabResult]:
        """The results that this model has yet to take, and those that a change of the config may have let in.

        With no model, all of them.
        """
        clause = """
            LEFT JOIN verdicts AS v ON v.sensor = ? AND v.model = ? AND v.sampled = labs.sampled
            WHERE labs.tag = ? AND dating != 'future'
            AND (verdict IS NULL OR verdict = 'impossible' OR v.value IS NOT labs.value) ORDER BY labs.sampled"""
        return [row.lab for row in self._ledger.select(clause, sensor, model, tag)]

    def save(self, verdicts: Iterable[VerdictRow]) -> None:
        """Belongs in the transaction that saves the correction which they led to."""
        latest, history = [], []
        for outcome, scan, live in verdicts:
            lab = outcome.lab
            expected = outcome.expected or (None, None, None)
            columns = (outcome.sensor, outcome.model, lab.tag, lab.sampled, lab.value, outcome.verdict.value, *expected)
            latest.append(columns)
            history.append((*columns, scan, live))
        self._db.executemany("INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", latest)
        self._db.executemany("INSERT OR REPLACE INTO judgements VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", history)

    def as_of(self, sensor: str, model: str, scan: float) -> list[LabOutcome]:
        """The results and verdicts as they stood at that scan. `reported` is the scan of each one's last change."""
        rows = self._db.execute(
            """SELECT tag, sampled, max(scan), judgements.value, time_error, verdict, expected, lower, upper
            FROM judgements JOIN labs USING (tag, sampled)
            WHERE sensor = ? AND model = ? AND scan <= ? GROUP BY sampled ORDER BY sampled""",
            (sensor, model, scan),
        )
        return _outcomes(sensor, model, rows)

    def as_taken(self, tag: str, sensor: str) -> list[LabResult]:
        """Every value that each result has had, reported at the scan that took it.

        One that no live model has taken keeps its own report time.
        """
        query = """SELECT sampled, scan, judgements.value, time_error FROM judgements JOIN labs USING (tag, sampled)
            WHERE sensor = ? AND tag = ? AND live AND dating != 'moved' ORDER BY scan"""
        taken = [LabResult(tag, *row) for row in self._db.execute(query, (sensor, tag))]
        revisions: list[LabResult] = []
        latest: dict[float, LabResult] = {}
        for lab in taken + self.pending(tag, sensor, None):
            before = latest.get(lab.sampled, LabResult(tag, lab.sampled, -math.inf, None))
            if lab.value != before.value:
                revision = lab._replace(reported=max(lab.reported, before.reported))
                latest[lab.sampled] = revision
                revisions.append(revision)
        return revisions

    def outcomes(self, sensor: str, model: str, since: float = -math.inf) -> list[LabOutcome]:
        """The verdicts on the results as they stand, in the order of their sample times."""
        rows = self._db.execute(
            """SELECT tag, sampled, reported, labs.value, time_error, verdict, expected, lower, upper
            FROM verdicts JOIN labs USING (tag, sampled)
            WHERE sensor = ? AND model = ? AND sampled >= ? AND verdicts.value IS labs.value AND dating != 'moved'
            ORDER BY sampled""",
            (sensor, model, since),
        )
        return _outcomes(sensor, model, rows)


def _outcomes(sensor: str, model: str, rows: sqlite3.Cursor) -> list[LabOutcome]:
    outcomes = []
    for *fields, verdict, expected, lower, upper in rows:
        lab = LabResult(*fields)
        forecast = None if expected is None else (expected, lower, upper)
        outcomes.append(LabOutcome(sensor, model, lab, Verdict(verdict), forecast))
    return outcomes
