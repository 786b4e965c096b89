"""What databases and lab files hold of each result, so that only their changes reach the ledger.

A source is read whole, and `compare` sets the reading beside the table `polled_labs`, which has what was last taken.
Each change is stored there in the transaction that gives it to the ledger, so a crash neither loses nor doubles one.

Files overlap. Of two that hold the same sample, the one with the later report stands, and then the one written later.
A result's row names that file, so an older file cannot undo it, even after the newer has been removed. The loser's
row goes into `overruled_labs`, so that it does not come back when its file merely grows.

A result that is gone from its query or file may have been cancelled, or may have dropped out of a rolling window. It
counts as cancelled only if an older result, by both its times, is still there.
"""

import math
import sqlite3
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from estimand.config.root import Config
from estimand.engine.types import LabResult
from estimand.store.database import transaction
from estimand.store.ledger import MAX_SKEW_SECONDS, IngestResult, LedgerRow, TimeSource
from estimand.store.sent_labs import SentLabs

SCHEMA = """
CREATE TABLE IF NOT EXISTS polled_labs (
    tag TEXT, sampled REAL, reported REAL, value REAL, file TEXT, written REAL,
    PRIMARY KEY (tag, sampled)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS polled_labs_by_file ON polled_labs (tag, file);
CREATE TABLE IF NOT EXISTS overruled_labs (
    tag TEXT, sampled REAL, reported REAL, value REAL, file TEXT, written REAL,
    PRIMARY KEY (tag, file, sampled)) WITHOUT ROWID;
"""


class PolledLab(NamedTuple):
    """A result as a query or a file gives it."""

    tag: str
    sampled: float
    reported: float | None
    value: float | None
    """None where the row holds no result, or a cancelled one."""
    file: str = ""
    """The file's path; empty for a query."""
    written: float = 0.0
    """When the file was written."""

    @property
    def report_order(self) -> float:
        """A row without a report time comes before any that has one."""
        return -math.inf if self.reported is None else self.reported


class Comparison(NamedTuple):
    """How a query or a file differs from what was last taken."""

    changes: list[PolledLab]
    retractions: list[PolledLab]
    """Changes that come from rows which have gone. A source that is being rewritten shows these for a moment."""


class Present(NamedTuple):
    """When results are taken."""

    wall_time: float
    time: float
    """By the config's clock."""
    latest_time: float
    """The latest time at which something can have happened."""


def standing(rows: Iterable[PolledLab]) -> list[PolledLab]:
    """One row for each sample: the mean of the different values in its last report."""
    last_reports: dict[tuple[str, float], list[PolledLab]] = {}
    for row in rows:
        report = last_reports.get(key := (row.tag, row.sampled))
        if report is None or row.report_order > report[0].report_order:
            last_reports[key] = [row]
        elif row.report_order == report[0].report_order:
            report.append(row)
    return [report[0] if len(report) == 1 else _mean(report) for report in last_reports.values()]


def _mean(replicates: list[PolledLab]) -> PolledLab:
    values = {row.value for row in replicates if row.value is not None}
    return replicates[0]._replace(value=fmean(values) if values else None)


def supersedes(lab: PolledLab, other: PolledLab) -> bool:
    """Of two files, or a file and a query, that hold the same sample."""
    if lab.reported is not None and other.reported is not None and lab.reported != other.reported:
        return lab.reported > other.reported
    return not lab.file or (lab.written, lab.file) > (other.written, other.file)


def across_files(labs: Iterable[PolledLab]) -> list[PolledLab]:
    """From each file's standing results, the one that stands for each sample."""
    found: dict[tuple[str, float], PolledLab] = {}
    for lab in sorted(labs, key=lambda lab: (lab.written, lab.file), reverse=True):
        other = found.get(key := (lab.tag, lab.sampled))
        if other is None or supersedes(lab, other):
            found[key] = lab
    return list(found.values())


def compare(db: sqlite3.Connection, tag: str, file: str, labs: list[PolledLab]) -> Comparison:
    """`labs` are all the standing results of that tag in that file, or in its query."""
    found = Comparison([], [])
    if not labs:
        return found
    by_time = {lab.sampled: lab for lab in labs}
    query = """SELECT * FROM polled_labs WHERE tag = ?1 AND sampled BETWEEN ?2 AND ?3
        UNION ALL SELECT * FROM polled_labs WHERE tag = ?1 AND file = ?4 AND sampled > ?3"""
    rows = db.execute(query, (tag, min(by_time), max(by_time), file))
    taken = {old.sampled: old for old in map(PolledLab._make, rows)}
    query = "SELECT sampled, reported, value FROM overruled_labs WHERE tag = ? AND file = ?"
    overruled = set(db.execute(query, (tag, file)))
    for lab in labs:
        old = taken.get(lab.sampled)
        if old is None:
            found.changes.append(lab)
        elif old.file != file:
            is_news = lab.value != old.value or supersedes(lab, old)
            if is_news and (lab.sampled, lab.reported, lab.value) not in overruled:
                found.changes.append(lab)
        elif (lab.value, lab.reported) != (old.value, old.reported):
            lost_last_report = lab.report_order < old.report_order
            (found.retractions if lost_last_report else found.changes).append(lab)
    gone = [old for old in taken.values() if old.file == file and old.value is not None and old.sampled not in by_time]
    if gone:
        kept = [lab for lab in labs if lab.value is not None and lab.sampled in taken]
        found.retractions.extend(_cancelled(gone, kept))
    return found


def _cancelled(gone: list[PolledLab], kept: list[PolledLab]) -> Iterator[PolledLab]:
    """Those that no window, by sample time or by report time, can have left behind."""
    kept = sorted(kept, key=lambda lab: lab.sampled)
    earliest_reports = list(accumulate((lab.reported or lab.sampled for lab in kept), min))
    for old in gone:
        older = bisect_left(kept, old.sampled, key=lambda lab: lab.sampled)
        if older and earliest_reports[older - 1] <= (old.reported or old.sampled):
            yield old._replace(value=None)


class PolledLabs:
    """The table of state.db that holds this."""

    def __init__(self, db: sqlite3.Connection, sent_labs: SentLabs) -> None:
        self._db = db
        self._sent_labs = sent_labs

    def take(
        self, labs: list[PolledLab], who: str, config: Config, present: Present
    ) -> list[tuple[LedgerRow, IngestResult]]:
        """Store the changes that `compare` has found. Gives what the ledger did with each that has another value."""
        with transaction(self._db, durable=True):
            outcomes = [self._take(lab, who, config.tag(lab.tag).lab_delay, present) for lab in labs]
        return [outcome for outcome in outcomes if outcome]

    def _take(
        self, lab: PolledLab, who: str, lab_delay: float, present: Present
    ) -> tuple[LedgerRow, IngestResult] | None:
        query = "SELECT * FROM polled_labs WHERE tag = ? AND sampled = ?"
        old = next(map(PolledLab._make, self._db.execute(query, (lab.tag, lab.sampled)).fetchall()), None)
        stands = old is None or old.file == lab.file or supersedes(lab, old)
        if old and old.file != lab.file and old.value != lab.value:
            self._db.execute("INSERT OR REPLACE INTO overruled_labs VALUES (?, ?, ?, ?, ?, ?)", old if stands else lab)
        if stands:
            self._db.execute("INSERT OR REPLACE INTO polled_labs VALUES (?, ?, ?, ?, ?, ?)", lab)
            if old:
                query = "DELETE FROM overruled_labs WHERE tag = ? AND file = ? AND sampled = ?"
                self._db.execute(query, (lab.tag, lab.file, lab.sampled))
        if old and old.value == lab.value:
            return None
        row = _ledger_row(lab, who, lab_delay, present, is_new=old is None or old.value is None)
        if not stands:
            return (row, IngestResult.SUPERSEDED) if lab.value is not None else None
        result = self._sent_labs.restate(row, lab.reported, present.wall_time, is_first=old is None)
        return None if lab.value is None and result is IngestResult.DUPLICATE else (row, result)


def _ledger_row(lab: PolledLab, who: str, lab_delay: float, present: Present, *, is_new: bool) -> LedgerRow:
    """A change counts from now. A new result counts from its report, which may be years ago."""
    reported = present.time
    if is_new and lab.reported is not None and lab.reported >= lab.sampled:
        reported = lab.reported
    elif is_new:
        reported = lab.sampled + lab_delay
    in_future = lab.sampled > present.latest_time + MAX_SKEW_SECONDS
    result = LabResult(lab.tag, lab.sampled, min(reported, present.latest_time), lab.value)
    return LedgerRow(result, who, TimeSource.FUTURE if in_future else TimeSource.GIVEN)
