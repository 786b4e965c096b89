"""Batch starts that operators have given, on their way to the daemon."""

import sqlite3
from typing import NamedTuple

from estimand.store.audit import Audit, Event
from estimand.store.database import transaction
from estimand.times import format_time

SCHEMA = """
CREATE TABLE IF NOT EXISTS starts (tag TEXT PRIMARY KEY, batch TEXT, start REAL);
"""


class BatchStart(NamedTuple):
    tag: str
    """The batch id's tag; every sensor that follows it gets the start."""
    batch: str
    start: float


class BatchStarts:
    def __init__(self, db: sqlite3.Connection, audit: Audit) -> None:
        self._db, self._audit = db, audit

    def give(self, start: BatchStart, who: str, now: float) -> None:
        with transaction(self._db, durable=True):
            self._db.execute("INSERT OR REPLACE INTO starts VALUES (?, ?, ?)", start)
            detail = f"batch {start.batch} began at {format_time(start.start)}"
            self._audit.note(Event(now, who, "batch_start_set", start.tag, detail))

    def waiting(self) -> list[BatchStart]:
        return [BatchStart(*row) for row in self._db.execute("SELECT * FROM starts")]

    def settle(self, starts: list[BatchStart]) -> None:
        """Belongs in the transaction that saves the batch clocks which took them."""
        self._db.executemany("DELETE FROM starts WHERE tag = ? AND batch = ? AND start = ?", starts)
