"""Every lab result, once, and what each model made of it.

A result is identified by its tag and sample time. A second value for the same pair is a revision, and no value is a
withdrawal. Each addition, revision or withdrawal gets the next change number, so the daemon finds what is new, whether
it came over a link or from a command, by asking for the changes after the last one that it has read.

A link may deliver a message again after a crash or a reconnect. The ledger keeps what the link last sent apart from the
value in force, so that a repeat is recognised and does not undo an operator's change.
"""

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

# labs: `dating` is the TimeSource; `sent` and `sent_reported` are the value and report time that a link last sent;
#     `seen` is when a result without a sample time last arrived.
# verdicts: each model's latest verdict on each result.
# judgements: every verdict ever given, with the scan at which it fell.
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
MAX_SKEW_SECONDS = 300.0  # how far a lab's clock may be ahead of ours
REPEAT_SECONDS = 120.0  # within which a result of the same value, with no sample time, is the same result


class TimeSource(StrEnum):
    """Where a result's sample time comes from."""

    GIVEN = "given"
    ASSUMED = "assumed"
    """The sample time is the report time less the tag's `lab_delay`."""
    FUTURE = "future"
    """Dated after its own arrival, so some clock or time zone is wrong. It is kept, and never used."""


class IngestResult(StrEnum):
    """What the ledger did with a result."""

    ADDED = "added"
    REVISED = "revised"
    WITHDRAWN = "withdrawn"
    DUPLICATE = "duplicate"
    SUPERSEDED = "superseded"
    """A revision that was reported later is already there."""


class LedgerRow(NamedTuple):
    """A lab result, and where it came from."""

    lab: LabResult
    who: str
    """The connection or the operator behind its present value."""
    time_source: TimeSource = TimeSource.GIVEN


class VerdictRow(NamedTuple):
    """One model's verdict on a result, and when it fell."""

    outcome: LabOutcome
    scan: float
    """The time of the scan."""
    live: bool
    """Whether the model's estimate went to the plant at that scan."""


class Ledger:
    """The lab results and verdicts in state.db."""

    def __init__(self, db: sqlite3.Connection, audit: Audit) -> None:
        self._db = db
        self._audit = audit

    def ingest(self, row: LedgerRow, stated_report: float | None, now: float) -> IngestResult:
        """Take a result from a link, whose message may have stated a report time. It is on disk when this returns."""
        lab = row.lab
        undated = row.time_source is TimeSource.ASSUMED
        with transaction(self._db, durable=True):
            if undated and self._is_repeat(lab):
                return IngestResult.DUPLICATE
            query = "SELECT sent, sent_reported FROM labs WHERE tag = ? AND sampled = ?"
            sent_value, sent_report = self._db.execute(query, (lab.tag, lab.sampled)).fetchone() or (None, None)
            if sent_value == lab.value:
                return IngestResult.DUPLICATE
            if stated_report is not None and sent_report is not None and stated_report < sent_report:
                return IngestResult.SUPERSEDED
            result = self._upsert(row, now)
            self._db.execute(
                "UPDATE labs SET sent = ?, sent_reported = ?, seen = ? WHERE tag = ? AND sampled = ?",
                (lab.value, stated_report, lab.reported if undated else None, lab.tag, lab.sampled),
            )
            return result

    def enter(self, lab: LabResult, who: str, now: float) -> IngestResult:
        """Take a result from an operator: add or revise it, or withdraw it with a value of None."""
        with transaction(self._db, durable=True):
            return self._upsert(LedgerRow(lab, who), now)

    def find(self, tag: str, sampled: float) -> LedgerRow | None:
        rows = self._select("WHERE tag = ? AND sampled = ?", tag, sampled)
        return rows[0] if rows else None

    def entries(self, tag: str, last: int = -1) -> list[LedgerRow]:
        """All of a tag's results, or the last so many, in the order of their sample times."""
        return self._select("WHERE tag = ? ORDER BY sampled DESC LIMIT ?", tag, last)[::-1]

    def latest(self, tag: str) -> LabResult | None:
        """The newest result that is neither withdrawn nor dated in the future."""
        clause = "WHERE tag = ? AND value IS NOT NULL AND dating != 'future' ORDER BY sampled DESC LIMIT 1"
        rows = self._select(clause, tag)
        return rows[0].lab if rows else None

    def last_change(self) -> int:
        """The number of the latest change to any result."""
        return int(self._db.execute("SELECT coalesce(max(change), 0) FROM labs").fetchone()[0])

    def changed(self, after: int, until: int) -> list[LabResult]:
        """The usable results whose last change lies between those two change numbers."""
        clause = "WHERE change > ? AND change <= ? AND dating != 'future' ORDER BY change"
        return [row.lab for row in self._select(clause, after, until)]

    def pending(self, tag: str, sensor: str, model: str | None) -> list[LabResult]:
        """The results that this model has yet to take, and those that a change of the config may have let in.

        With no model, all of them.
        """
        clause = """
            LEFT JOIN verdicts AS v ON v.sensor = ? AND v.model = ? AND v.sampled = labs.sampled
            WHERE labs.tag = ? AND dating != 'future'
            AND (verdict IS NULL OR verdict = 'impossible' OR v.value IS NOT labs.value) ORDER BY labs.sampled"""
        return [row.lab for row in self._select(clause, sensor, model, tag)]

    def save_verdicts(self, verdicts: Iterable[VerdictRow]) -> None:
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
            """SELECT tag, sampled, reported, labs.value, verdict, expected, lower, upper
            FROM verdicts JOIN labs USING (tag, sampled)
            WHERE sensor = ? AND model = ? AND sampled >= ? AND verdicts.value IS labs.value ORDER BY sampled""",
            (sensor, model, since),
        )
        return _outcomes(sensor, model, rows)

    def _select(self, clause: str, *parameters: object) -> list[LedgerRow]:
        query = f"SELECT labs.tag, labs.sampled, labs.reported, labs.value, who, dating FROM labs {clause}"
        return [
            LedgerRow(LabResult(tag, sampled, reported, value), who, TimeSource(time_source))
            for tag, sampled, reported, value, who, time_source in self._db.execute(query, parameters)
        ]

    def _is_repeat(self, lab: LabResult) -> bool:
        """A gateway may send the last result over and over, with no sample time to tell it from a new one.

        Each repeat starts the window again.
        """
        query = "SELECT rowid, sent, seen FROM labs WHERE tag = ? AND seen IS NOT NULL ORDER BY seen DESC LIMIT 1"
        row_id, sent_value, last_arrival = self._db.execute(query, (lab.tag,)).fetchone() or (0, None, 0.0)
        if sent_value != lab.value or abs(lab.reported - last_arrival) >= REPEAT_SECONDS:
            return False
        self._db.execute("UPDATE labs SET seen = ? WHERE rowid = ?", (max(lab.reported, last_arrival), row_id))
        return True

    def _upsert(self, row: LedgerRow, now: float) -> IngestResult:
        lab = row.lab
        withdrawal = lab.value is None
        reported, time_source, old_value = lab.reported, row.time_source, None
        if stored := self.find(lab.tag, lab.sampled):
            old_value = stored.lab.value
            # The same value again is news only for a result that was dated in the future: it makes that one usable.
            if old_value == lab.value and (withdrawal or stored.time_source is not TimeSource.FUTURE):
                return IngestResult.DUPLICATE
            reported = max(reported, stored.lab.reported)  # a change never applies before what it changes
            if withdrawal or stored.time_source is TimeSource.ASSUMED:
                time_source = stored.time_source
        self._db.execute(
            """INSERT INTO labs (tag, sampled, reported, value, who, dating, change) VALUES (?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (tag, sampled) DO UPDATE SET reported = ?3, value = ?4, who = ?5, dating = ?6, change = ?7""",
            (lab.tag, lab.sampled, reported, lab.value, row.who, time_source.value, self.last_change() + 1),
        )
        if withdrawal:
            result = IngestResult.WITHDRAWN
        elif old_value is None:
            result = IngestResult.ADDED
        else:
            result = IngestResult.REVISED
        values = " to ".join(repr(value) for value in (old_value, lab.value) if value is not None)
        self._audit.add(Event(now, row.who, f"lab_{result}", lab.tag, f"{format_time(lab.sampled)}: {values}"))
        return result


def _outcomes(sensor: str, model: str, rows: sqlite3.Cursor) -> list[LabOutcome]:
    outcomes = []
    for tag, sampled, reported, value, verdict, expected, lower, upper in rows:
        lab = LabResult(tag, sampled, reported, value)
        forecast = None if expected is None else (expected, lower, upper)
        outcomes.append(LabOutcome(sensor, model, lab, Verdict(verdict), forecast))
    return outcomes
