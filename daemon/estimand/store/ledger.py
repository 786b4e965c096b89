"""Every lab result, once, and what each model made of it."""

import math
import sqlite3
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from estimand.engine.correction import LabOutcome, Verdict
from estimand.engine.types import LabResult
from estimand.store.audit import Audit, Event
from estimand.store.database import transaction
from estimand.times import format_time

# `sent` and `sent_reported` are the link's last word. They outlast an operator's change, so that the same
# message, delivered again, does not undo it. `verdicts` has each model's last word, and `judgements` every word with
# the scan at which it fell.
SCHEMA = """
CREATE TABLE IF NOT EXISTS labs (
    tag TEXT, sampled REAL, reported REAL, value REAL, who TEXT, dating TEXT, change INTEGER UNIQUE,
    sent REAL, sent_reported REAL, seen REAL, PRIMARY KEY (tag, sampled));
CREATE INDEX IF NOT EXISTS undated ON labs (tag, seen) WHERE seen IS NOT NULL;
CREATE TABLE IF NOT EXISTS verdicts (
    sensor TEXT, model TEXT, tag TEXT, sampled REAL, value REAL, verdict TEXT, expected REAL, lower REAL, upper REAL,
    PRIMARY KEY (sensor, model, sampled)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS judgements (
    sensor TEXT, model TEXT, tag TEXT, sampled REAL, value REAL, verdict TEXT, expected REAL, lower REAL, upper REAL,
    scan REAL, live INTEGER, PRIMARY KEY (sensor, model, sampled, scan)) WITHOUT ROWID;
"""
ENTRY = "labs.tag, labs.sampled, labs.reported, labs.value, who, dating"
SKEW = 300.0  # how far a lab's clock may be ahead of ours
ECHO = 120.0  # seconds within which an undated result of the same value is the same result


class TimeSource(StrEnum):
    GIVEN = "given"
    ASSUMED = "assumed"
    """The sample time is the report time less the tag's `lab_delay`."""
    FUTURE = "future"
    """Dated after its own arrival, so some clock or time zone is wrong. It is kept, and never used."""


class IngestResult(StrEnum):
    ADDED = "added"
    REVISED = "revised"
    WITHDRAWN = "withdrawn"
    DUPLICATE = "duplicate"
    SUPERSEDED = "superseded"
    """A revision that was reported later is already there."""


class LedgerRow(NamedTuple):
    lab: LabResult
    who: str
    """The connection or the operator behind its present value."""
    dating: TimeSource = TimeSource.GIVEN


class VerdictRow(NamedTuple):
    outcome: LabOutcome
    scan: float
    live: bool
    """Whether that scan's estimate went to the plant."""


class Ledger:
    def __init__(self, db: sqlite3.Connection, audit: Audit) -> None:
        self._db, self._audit = db, audit

    def deliver(self, entry: LedgerRow, stated: float | None, now: float) -> IngestResult:
        """A result from a link, with the report time that it stated, if any. On disk when this returns."""
        lab, undated = entry.lab, entry.dating is TimeSource.ASSUMED
        with transaction(self._db, durable=True):
            if undated and self._echoes(lab):
                return IngestResult.DUPLICATE
            query = "SELECT sent, sent_reported FROM labs WHERE tag = ? AND sampled = ?"
            sent, sent_reported = self._db.execute(query, lab[:2]).fetchone() or (None, None)
            if sent == lab.value:
                return IngestResult.DUPLICATE
            if stated is not None and sent_reported is not None and stated < sent_reported:
                return IngestResult.SUPERSEDED
            receipt = self._put(entry, now)
            self._db.execute(
                "UPDATE labs SET sent = ?, sent_reported = ?, seen = ? WHERE tag = ? AND sampled = ?",
                (lab.value, stated, lab.reported if undated else None, *lab[:2]),
            )
            return receipt

    def enter(self, lab: LabResult, who: str, now: float) -> IngestResult:
        """An operator's word: add or revise a result, or withdraw it with a value of None."""
        with transaction(self._db, durable=True):
            return self._put(LedgerRow(lab, who), now)

    def find(self, tag: str, sampled: float) -> LedgerRow | None:
        found = self._entries("WHERE tag = ? AND sampled = ?", tag, sampled)
        return found[0] if found else None

    def entries(self, tag: str, last: int = -1) -> list[LedgerRow]:
        """In the order of their sample times."""
        return self._entries("WHERE tag = ? ORDER BY sampled DESC LIMIT ?", tag, last)[::-1]

    def latest(self, tag: str) -> LabResult | None:
        """The newest result that stands."""
        clause = "WHERE tag = ? AND value IS NOT NULL AND dating != 'future' ORDER BY sampled DESC LIMIT 1"
        return next((entry.lab for entry in self._entries(clause, tag)), None)

    def last_change(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(change), 0) FROM labs").fetchone()[0])

    def changed(self, after: int, until: int) -> list[LabResult]:
        """The results to use whose last change lies between those two."""
        clause = "WHERE change > ? AND change <= ? AND dating != 'future' ORDER BY change"
        return [entry.lab for entry in self._entries(clause, after, until)]

    def unjudged(self, tag: str, sensor: str, model: str | None) -> list[LabResult]:
        """The results that this model has yet to take, and those that a change of the config may have let in.

        With no model, all of them.
        """
        clause = """
            LEFT JOIN verdicts AS v ON v.sensor = ? AND v.model = ? AND v.sampled = labs.sampled
            WHERE labs.tag = ? AND dating != 'future'
            AND (verdict IS NULL OR verdict = 'impossible' OR v.value IS NOT labs.value) ORDER BY labs.sampled"""
        return [entry.lab for entry in self._entries(clause, sensor, model, tag)]

    def judge(self, judgements: Iterable[VerdictRow]) -> None:
        """Belongs in the transaction that saves the correction which they led to."""
        rows = [
            (sensor, model, lab.tag, lab.sampled, lab.value, verdict.value, *(expected or (None,) * 3), *when)
            for (sensor, model, lab, verdict, expected), *when in judgements
        ]
        self._db.executemany(f"INSERT OR REPLACE INTO verdicts VALUES (?{', ?' * 8})", [row[:9] for row in rows])
        self._db.executemany(f"INSERT OR REPLACE INTO judgements VALUES (?{', ?' * 10})", rows)

    def as_of(self, sensor: str, model: str, scan: float) -> list[LabOutcome]:
        """The results and verdicts as they stood at that scan. `reported` is the scan of each one's last change."""
        rows = self._db.execute(
            """SELECT tag, sampled, max(scan), value, verdict, expected, lower, upper FROM judgements
            WHERE sensor = ? AND model = ? AND scan <= ? GROUP BY sampled ORDER BY sampled""",
            (sensor, model, scan),
        )
        return _outcomes(sensor, model, rows)

    def as_taken(self, tag: str, sensor: str) -> list[LabResult]:
        """Every value that each result has had, reported at the scan that took it.

        One that no live model has taken keeps its own report time.
        """
        query = "SELECT sampled, scan, value FROM judgements WHERE sensor = ? AND tag = ? AND live ORDER BY scan"
        taken = [LabResult(tag, *row) for row in self._db.execute(query, (sensor, tag))]
        labs: list[LabResult] = []
        last: dict[float, LabResult] = {}
        for lab in taken + self.unjudged(tag, sensor, None):
            before = last.get(lab.sampled, LabResult(tag, lab.sampled, -math.inf, None))
            if lab.value != before.value:
                last[lab.sampled] = lab._replace(reported=max(lab.reported, before.reported))
                labs.append(last[lab.sampled])
        return labs

    def outcomes(self, sensor: str, model: str, since: float = -1e300) -> list[LabOutcome]:
        """The verdicts on the results as they stand, in the order of their sample times."""
        rows = self._db.execute(
            """SELECT tag, sampled, reported, labs.value, verdict, expected, lower, upper
            FROM verdicts JOIN labs USING (tag, sampled)
            WHERE sensor = ? AND model = ? AND sampled >= ? AND verdicts.value IS labs.value ORDER BY sampled""",
            (sensor, model, since),
        )
        return _outcomes(sensor, model, rows)

    def _entries(self, clause: str, *values: object) -> list[LedgerRow]:
        rows = self._db.execute(f"SELECT {ENTRY} FROM labs {clause}", values)
        return [LedgerRow(LabResult(*row[:4]), row[4], TimeSource(row[5])) for row in rows]

    def _echoes(self, lab: LabResult) -> bool:
        """A gateway may send the last result over and over, with no sample time to tell it from a new one."""
        query = "SELECT rowid, sent, seen FROM labs WHERE tag = ? AND seen IS NOT NULL ORDER BY seen DESC LIMIT 1"
        row, sent, seen = self._db.execute(query, (lab.tag,)).fetchone() or (0, None, 0.0)
        if sent != lab.value or abs(lab.reported - seen) >= ECHO:
            return False
        self._db.execute("UPDATE labs SET seen = ? WHERE rowid = ?", (max(lab.reported, seen), row))
        return True

    def _put(self, entry: LedgerRow, now: float) -> IngestResult:
        lab, known = entry.lab, self.find(*entry.lab[:2])
        if known and known.lab.value == lab.value and (known.dating is not TimeSource.FUTURE or lab.value is None):
            return IngestResult.DUPLICATE
        # A change never applies before what it changes.
        reported = max(lab.reported, known.lab.reported) if known else lab.reported
        dating = known.dating if known and (known.dating is TimeSource.ASSUMED or lab.value is None) else entry.dating
        self._db.execute(
            """INSERT INTO labs (tag, sampled, reported, value, who, dating, change) VALUES (?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (tag, sampled) DO UPDATE SET reported = ?3, value = ?4, who = ?5, dating = ?6, change = ?7""",
            (lab.tag, lab.sampled, reported, lab.value, entry.who, dating.value, self.last_change() + 1),
        )
        was = known.lab.value if known else None
        receipt = (
            IngestResult.WITHDRAWN if lab.value is None else IngestResult.ADDED if was is None else IngestResult.REVISED
        )
        values = " to ".join(repr(value) for value in (was, lab.value) if value is not None)
        self._audit.note(Event(now, entry.who, f"lab_{receipt}", lab.tag, f"{format_time(lab.sampled)}: {values}"))
        return receipt


def _outcomes(sensor: str, model: str, rows: sqlite3.Cursor) -> list[LabOutcome]:
    return [
        LabOutcome(sensor, model, LabResult(*row[:4]), Verdict(row[4]), None if row[5] is None else row[5:])
        for row in rows
    ]
