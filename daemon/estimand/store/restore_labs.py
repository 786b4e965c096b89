"""Merges a backup's lab results into the ledger. Each that changes gets a change number, so a running daemon takes it.

Where the two differ on a result, the later change stands. The audit trails say when each value was given, by the wall
clock. What a link brought is dated by its report instead, since one daemon of a pair may have received it late.
"""

import json
import sqlite3
from collections.abc import Collection
from typing import NamedTuple

from estimand.store.ledger import TimeSource
from estimand.store.restore_database import copy_rows
from estimand.times import format_time


class _Row(NamedTuple):
    tag: str
    sampled: float
    reported: float
    value: float | None
    who: str
    dating: str
    sent: float | None
    sent_reported: float | None
    replicates: str | None


class _Version(NamedTuple):
    """One ledger's side of a disagreement."""

    row: _Row
    changed_at: float
    by_link: bool


class LabCounts(NamedTuple):
    """What a merge has done."""

    added: int
    changed: int
    kept: int
    """Results on which the backup is out of date."""


def drop_known_labs(db: sqlite3.Connection) -> int:
    """From the backup, so that `merge_labs` holds the ledger's lock only for what differs. Gives their number."""
    query = """DELETE FROM backup.labs AS theirs WHERE EXISTS (SELECT 1 FROM main.labs
        WHERE tag = theirs.tag AND sampled = theirs.sampled AND value IS theirs.value
        AND (dating = theirs.dating OR dating != 'future' AND theirs.dating != 'moved'))"""
    return db.execute(query).rowcount


def merge_labs(db: sqlite3.Connection, connections: Collection[str]) -> LabCounts:
    """Belongs in a transaction, before the audit trails are merged."""
    columns = [", ".join(f"{side}.{name}" for name in _Row._fields) for side in ("ours", "theirs")]
    query = f"""SELECT {", ".join(columns)}
        FROM backup.labs AS theirs CROSS JOIN main.labs AS ours USING (tag, sampled) ORDER BY theirs.change"""
    width = len(_Row._fields)
    both = [(_Row(*row[:width]), _Row(*row[width:])) for row in db.execute(query)]
    our_versions = _versions(db, "main", [ours for ours, _ in both], connections)
    their_versions = _versions(db, "backup", [theirs for _, theirs in both], connections)
    later = [pair for pair in zip(our_versions, their_versions, strict=True) if _is_later(pair[1], pair[0])]
    for ours, theirs in later:
        _revise(db, ours.row, theirs)
    return LabCounts(_add_missing(db), len(later), len(both) - len(later))


def merge_polled_labs(db: sqlite3.Connection) -> int:
    """With these, a file that is read again cannot undo a later one, and a row that leaves a query is missed."""
    overruled = """NOT EXISTS (SELECT 1 FROM main.polled_labs
        WHERE tag = theirs.tag AND sampled = theirs.sampled AND file = theirs.file)"""
    return copy_rows(db, "polled_labs") + copy_rows(db, "overruled_labs", overruled)


def _versions(db: sqlite3.Connection, schema: str, rows: list[_Row], connections: Collection[str]) -> list[_Version]:
    """Each row with the last event that gave it its value."""
    keys = [(row.tag, format_time(row.sampled), "" if row.value is None else repr(row.value)) for row in rows]
    last = {key: (row.reported, row.who) for key, row in zip(keys, rows, strict=True)}
    query = f"""SELECT time, who, action, subject, detail FROM {schema}.audit
        WHERE subject IN (SELECT value FROM json_each(?)) AND action IN ('lab_added', 'lab_revised', 'lab_withdrawn')
        ORDER BY rowid"""
    tags = json.dumps(list({row.tag for row in rows}))
    for time, who, action, tag, detail in db.execute(query, (tags,)) if rows else ():
        sampled, _, values = detail.partition(": ")
        key = tag, sampled, "" if action == "lab_withdrawn" else values.rpartition(" ")[2]
        if key in last:
            last[key] = time, who
    return [_Version(row, last[key][0], last[key][1] in connections) for key, row in zip(keys, rows, strict=True)]


def _is_later(one: _Version, other: _Version) -> bool:
    if TimeSource.MOVED in (one.row.dating, other.row.dating):
        return other.row.dating != TimeSource.MOVED
    if one.row.value == other.row.value:
        return other.row.dating == TimeSource.FUTURE and one.row.dating != TimeSource.FUTURE
    if _corrects(one, other) or _corrects(other, one):
        return _corrects(one, other)
    reports = one.row.sent_reported, other.row.sent_reported
    if one.by_link and other.by_link and reports[0] is not None and reports[1] is not None and reports[0] != reports[1]:
        return reports[0] > reports[1]
    return one.changed_at > other.changed_at


def _corrects(one: _Version, other: _Version) -> bool:
    """Whether an operator has changed the very value that the other ledger has from its link."""
    return not one.by_link and other.by_link and other.row.value is not None and one.row.sent == other.row.value


def _revise(db: sqlite3.Connection, ours: _Row, later: _Version) -> None:
    theirs = later.row
    # After an operator's change, what our own link has sent must still be known when the link repeats it.
    link = ours if ours.sent is not None and not later.by_link else theirs
    db.execute(
        """UPDATE main.labs SET reported = ?, value = ?, who = ?, dating = ?, sent = ?, sent_reported = ?,
        replicates = ?, seen = iif(?4 = 'moved', NULL, seen), change = (SELECT max(change) + 1 FROM main.labs)
        WHERE tag = ? AND sampled = ?""",
        (
            max(ours.reported, theirs.reported),
            *(theirs.value, theirs.who, theirs.dating),
            *(link.sent, link.sent_reported, link.replicates),
            *(ours.tag, ours.sampled),
        ),
    )
    if link is theirs:
        copy_rows(db, "polled_labs", "tag = ? AND sampled = ?", ours.tag, ours.sampled, replace=True)


def _add_missing(db: sqlite3.Connection) -> int:
    last_change = db.execute("SELECT coalesce(max(change), 0) FROM main.labs").fetchone()[0]
    # The ledger takes its last row with a `seen` for a tag's latest undated result, so an older one must not have it.
    query = """
        WITH latest AS MATERIALIZED (
            SELECT tag, max(sampled) AS undated FROM main.labs WHERE seen IS NOT NULL GROUP BY tag)
        SELECT tag, sampled, reported, value, who, dating, ? + row_number() OVER (ORDER BY theirs.rowid),
            sent, sent_reported, iif(sampled < undated, NULL, seen), time_error, replicates, repeats
        FROM backup.labs AS theirs LEFT JOIN latest USING (tag)
        WHERE NOT EXISTS (SELECT 1 FROM main.labs WHERE tag = theirs.tag AND sampled = theirs.sampled)
        ORDER BY theirs.rowid"""
    insert = """INSERT INTO main.labs (tag, sampled, reported, value, who, dating, change,
        sent, sent_reported, seen, time_error, replicates, repeats)"""
    return db.execute(f"{insert} {query}", (last_change,)).rowcount
