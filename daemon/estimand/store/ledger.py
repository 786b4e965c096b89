"""Every lab result, once.

A result is identified by its tag and sample time. A second value for the same pair is a revision, and no value is a
withdrawal. Each addition, revision or withdrawal gets the next change number, so the daemon finds what is new, whether
it came over a link or from a command, by asking for the changes after the last one that it has read.

The table `labs` has a row for each result. sent_labs.py keeps its columns on what a link has sent.

    dating          its `TimeSource`
    time_error      by about how many seconds an assumed sample time may be off
    sent            the value that a link last gave it, whatever an operator has made of it since
    sent_reported   the report time that came with that value, if any
    replicates      the different values behind `sent`, as a JSON list; NULL where `sent` is all that is known
    seen            for an undated result, when it was last sent; otherwise NULL
    repeats         how often an undated result has been sent again
"""

import sqlite3
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from estimand.engine.types import LabResult
from estimand.store.audit import Audit, Event
from estimand.store.database import transaction
from estimand.times import format_time

SCHEMA = """
CREATE TABLE IF NOT EXISTS labs (
    tag TEXT, sampled REAL, reported REAL, value REAL, who TEXT, dating TEXT, change INTEGER UNIQUE,
    sent REAL, sent_reported REAL, seen REAL, time_error REAL DEFAULT 0, replicates TEXT, repeats INTEGER DEFAULT 0,
    PRIMARY KEY (tag, sampled));
CREATE INDEX IF NOT EXISTS undated_in_order ON labs (tag) WHERE seen IS NOT NULL;
"""
MAX_SKEW_SECONDS = 300.0  # how far a lab's clock may be ahead of ours
REPEAT_SECONDS = 120.0  # within which a result of the same value, with no sample time, is the same result
MIN_GATEWAY_REPEATS = 4  # a source that has sent one result again so often does so all the time; fewer are retries
LAB_DELAY_ERROR = 0.1  # the share of `lab_delay` by which a sample time that rests on it may be off


def migrate_from_format_1(db: sqlite3.Connection) -> None:
    db.execute("DROP INDEX IF EXISTS undated")
    for column in "time_error REAL DEFAULT 0", "replicates TEXT", "repeats INTEGER DEFAULT 0":
        db.execute(f"ALTER TABLE labs ADD COLUMN {column}")
    # Format 1 did not count repeats, but `seen` moved on with each.
    db.execute("UPDATE labs SET repeats = ? WHERE seen - reported > ?", (MIN_GATEWAY_REPEATS, REPEAT_SECONDS))


class Repeats(Enum):
    """Whether a source sends an undated result over and over, as far as its link can tell."""

    NEVER = auto()
    SOMETIMES = auto()
    ALWAYS = auto()


class TimeSource(StrEnum):
    """Where a result's sample time comes from."""

    GIVEN = "given"
    ASSUMED = "assumed"
    """The sample time is the report time less the tag's `lab_delay`."""
    FUTURE = "future"
    """Dated after its own arrival, so some clock or time zone is wrong. It is kept, and never used."""
    MOVED = "moved"
    """This machine's clock was wrong. The result now has another row, and this one withdraws it from the models."""


class IngestResult(StrEnum):
    """What the ledger did with a result."""

    ADDED = "added"
    REVISED = "revised"
    REPLICATE = "replicate"
    """Another value with the same sample and report time. The result is now the mean."""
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


class Ledger:
    """The lab results in state.db."""

    def __init__(self, db: sqlite3.Connection, audit: Audit) -> None:
        self._db = db
        self._audit = audit

    def enter(self, lab: LabResult, who: str, now: float) -> IngestResult:
        """Take a result from an operator: add or revise it, or withdraw it with a value of None."""
        with transaction(self._db, durable=True):
            return self.put(LedgerRow(lab, who), now)

    def put(self, row: LedgerRow, now: float) -> IngestResult:
        """Add, revise or withdraw a result. Belongs in a durable transaction."""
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
        change = self.last_change() + 1
        self._db.execute(
            """INSERT INTO labs (tag, sampled, reported, value, who, dating, change, time_error)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (tag, sampled) DO UPDATE SET reported = ?3, value = ?4, who = ?5, dating = ?6, change = ?7""",
            (lab.tag, lab.sampled, reported, lab.value, row.who, time_source.value, change, lab.time_error),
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

    def redate(self, after_row: int, step: float, now: float) -> int:
        """Mend the results that were added after that row, while the clock was wrong. It has come back by `step`.

        Gives their number. Belongs in a transaction.
        """
        # Older results were matched with scans under the same wrong clock, and must stay with them.
        clause = "WHERE rowid > ? AND reported + ? > ? AND dating != 'moved' ORDER BY rowid"
        rows = self.select(clause, after_row, step, now - abs(step))
        for lab, _, time_source in rows:
            by_our_clock = time_source is TimeSource.ASSUMED and self._came_without_times(lab)
            if time_source is not TimeSource.FUTURE and (by_our_clock or lab.sampled > now + MAX_SKEW_SECONDS):
                self._move(lab, step, now)
            elif time_source is not TimeSource.FUTURE or (step > 0 and lab.sampled <= now + MAX_SKEW_SECONDS):
                self._db.execute(
                    """UPDATE labs SET reported = ?, change = ?, dating = iif(seen IS NULL, 'given', 'assumed')
                    WHERE tag = ? AND sampled = ?""",
                    (min(lab.reported + step, now), self.last_change() + 1, lab.tag, lab.sampled),
                )
        self._db.execute("UPDATE labs SET seen = ?1 WHERE seen > ?1", (now,))
        return len(rows)

    def find(self, tag: str, sampled: float) -> LedgerRow | None:
        rows = self.select("WHERE tag = ? AND sampled = ?", tag, sampled)
        return rows[0] if rows else None

    def entries(self, tag: str, last: int = -1) -> list[LedgerRow]:
        """All of a tag's results, or the last so many, in the order of their sample times."""
        return self.select("WHERE tag = ? AND dating != 'moved' ORDER BY sampled DESC LIMIT ?", tag, last)[::-1]

    def latest(self, tag: str) -> LabResult | None:
        """The newest result that is neither withdrawn nor dated in the future."""
        clause = "WHERE tag = ? AND value IS NOT NULL AND dating != 'future' ORDER BY sampled DESC LIMIT 1"
        rows = self.select(clause, tag)
        return rows[0].lab if rows else None

    def sent_value(self, tag: str, sampled: float) -> float | None:
        """The value that a link gave the result, whatever an operator has made of it since."""
        row = self._db.execute("SELECT sent FROM labs WHERE tag = ? AND sampled = ?", (tag, sampled)).fetchone()
        return row[0] if row else None

    def last_row(self) -> int:
        """Rows are numbered as they are added, and never removed."""
        return int(self._db.execute("SELECT coalesce(max(rowid), 0) FROM labs").fetchone()[0])

    def last_change(self) -> int:
        """The number of the latest change to any result."""
        return int(self._db.execute("SELECT coalesce(max(change), 0) FROM labs").fetchone()[0])

    def changed(self, after: int, until: int) -> list[LabResult]:
        """The usable results whose last change lies between those two change numbers."""
        clause = "WHERE change > ? AND change <= ? AND dating != 'future' ORDER BY change"
        return [row.lab for row in self.select(clause, after, until)]

    def select(self, clause: str, *parameters: object) -> list[LedgerRow]:
        """`clause` is the SQL that follows FROM labs."""
        query = f"SELECT labs.tag, labs.sampled, labs.reported, labs.value, time_error, who, dating FROM labs {clause}"
        return [
            LedgerRow(LabResult(*fields), who, TimeSource(time_source))
            for *fields, who, time_source in self._db.execute(query, parameters)
        ]

    def _came_without_times(self, lab: LabResult) -> bool:
        query = "SELECT 1 FROM labs WHERE tag = ? AND sampled = ? AND sent NOTNULL AND sent_reported ISNULL"
        return self._db.execute(query, (lab.tag, lab.sampled)).fetchone() is not None

    def _move(self, lab: LabResult, step: float, now: float) -> None:
        """The models know a result by its sample time, so it is withdrawn at the old one and added at the new."""
        sampled = round(lab.sampled + step, 3)
        while self.find(lab.tag, sampled):
            sampled = round(sampled + 0.001, 3)
        change = self.last_change() + 1
        self._db.execute(
            """INSERT INTO labs (
                tag, sampled, reported, value, who, dating, change,
                sent, sent_reported, seen, time_error, replicates, repeats)
            SELECT tag, ?1, min(reported + ?2, ?3), value, who, dating, ?4,
                sent, sent_reported + ?2, seen + ?2, time_error, replicates, repeats
            FROM labs WHERE tag = ?5 AND sampled = ?6""",
            (sampled, step, now, change + 1, lab.tag, lab.sampled),
        )
        self._db.execute(
            """UPDATE labs SET value = NULL, dating = 'moved', reported = ?, seen = NULL, change = ?
            WHERE tag = ? AND sampled = ?""",
            (now, change, lab.tag, lab.sampled),
        )
        detail = f"{format_time(lab.sampled)} to {format_time(sampled)}"
        self._audit.add(Event(now, "daemon", "lab_redated", lab.tag, detail))
