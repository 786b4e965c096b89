"""Keeps a restore from counting an undated result twice.

Each daemon of a pair dates such a result by its own arrival, so the two ledgers have it at different sample times. Two
are taken for one if their links gave the same value at about the same time. The backup's then gets our sample time.
"""

import math
import sqlite3
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from estimand.store.ledger import MAX_SKEW_SECONDS
from estimand.times import format_time

NEIGHBOURS = 3  # on either side, among which a result's match is sought


class _Undated(NamedTuple):
    sampled: float
    repeated_for: float
    """The seconds for which a gateway went on sending it. A daemon that started meanwhile has dated it later."""
    time_error: float
    reported: float


class UndatedMatches(NamedTuple):
    """What `match_undated` has found."""

    tags: set[str]
    """Those whose results now differ from what the backup's corrections were made of."""
    deferred: int
    """Results that were taken out of the backup, because our own link may still deliver them."""


def match_undated(db: sqlite3.Connection, *, same_place: bool) -> UndatedMatches:
    """Changes only the backup."""
    ours, theirs = _unshared(db, "main", "backup"), _unshared(db, "backup", "main")
    # In the same place it was our own link that received them, and the broker will not send them again.
    query = "SELECT tag, max(heard_until) FROM backup.last_labs JOIN main.listening USING (connection) GROUP BY tag"
    heard_until = {} if same_place else dict(db.execute(query))
    moves: list[tuple[float, str, float]] = []
    deferred: list[tuple[str, float]] = []
    for (tag, value), results in theirs.items():
        matches = dict(_pairs(results, ours.get((tag, value), [])))
        moves += [(here, tag, there) for there, here in matches.items()]
        for result in results:
            if result.sampled not in matches and result.reported > heard_until.get(tag, math.inf):
                deferred.append((tag, result.sampled))

    db.executemany("UPDATE backup.labs SET sampled = ? WHERE tag = ? AND sampled = ?", moves)
    db.executemany("DELETE FROM backup.labs WHERE tag = ? AND sampled = ?", deferred)
    if moves or deferred:
        _follow(db, {(tag, there): here for here, tag, there in moves}, deferred)
    return UndatedMatches({tag for _, tag, _ in moves} | {tag for tag, _ in deferred}, len(deferred))


def _unshared(db: sqlite3.Connection, schema: str, other: str) -> dict[tuple[str, float], list[_Undated]]:
    """The undated results whose sample times the other ledger lacks, in order, by tag and by the value sent."""
    query = f"""
        SELECT tag, coalesce(sent, value), sampled, max(coalesce(seen - reported, 0), 0), time_error, reported
        FROM {schema}.labs AS own WHERE dating = 'assumed'
        AND NOT EXISTS (SELECT 1 FROM {other}.labs WHERE tag = own.tag AND sampled = own.sampled)
        ORDER BY sampled"""
    found = defaultdict(list)
    for tag, value, *fields in db.execute(query):
        found[tag, value].append(_Undated(*fields))
    return found


def _pairs(theirs: list[_Undated], ours: list[_Undated]) -> Iterator[tuple[float, float]]:
    """Their sample time and ours. The nearest are paired first, and each result once."""
    candidates = []
    for one in theirs:
        at = bisect_left(ours, one.sampled, key=lambda result: result.sampled)
        for other in ours[max(at - NEIGHBOURS, 0) : at + NEIGHBOURS]:
            first, second = sorted((one, other))
            tolerance = MAX_SKEW_SECONDS + first.repeated_for + 2 * (one.time_error + other.time_error)
            if (distance := second.sampled - first.sampled) <= tolerance:
                candidates.append((distance, one.sampled, other.sampled))
    paired: set[float] = set()
    for _, there, here in sorted(candidates):
        if there not in paired and here not in paired:
            paired |= {there, here}
            yield there, here


def _follow(db: sqlite3.Connection, moves: dict[tuple[str, float], float], deferred: list[tuple[str, float]]) -> None:
    """Makes the same changes in the verdicts and the audit trail."""
    texts: dict[tuple[str, str], str | None] = {(tag, format_time(sampled)): None for tag, sampled in deferred}
    texts |= {(tag, format_time(there)): format_time(here) for (tag, there), here in moves.items()}

    def our_detail(tag: str, detail: str) -> str | None:
        sampled, separator, values = detail.partition(": ")
        here = texts.get((tag, sampled), sampled)
        return None if here is None else f"{here}{separator}{values}"

    db.create_function("our_detail", 2, our_detail)
    db.create_function("our_time", 2, lambda tag, sampled: moves.get((tag, sampled)))
    db.execute("UPDATE backup.audit SET detail = our_detail(subject, detail) WHERE action LIKE 'lab%'")
    db.execute("DELETE FROM backup.audit WHERE detail IS NULL")
    for table in "verdicts", "judgements":
        move = "SET sampled = our_time(tag, sampled) WHERE our_time(tag, sampled) NOTNULL"
        db.execute(f"UPDATE OR REPLACE backup.{table} {move}")
