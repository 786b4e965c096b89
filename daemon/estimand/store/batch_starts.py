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
    """When a batch began, according to an operator."""

    tag: str
    """The batch id's tag; every sensor that follows it gets the start."""
    batch: str
    start: float


class BatchStarts:
    """The starts in state.db: `estimand batch` adds one, and the daemon removes it once it has dealt with it."""

    def __init__(self, db: sqlite3.Connection, audit: Audit) -> None:
        self._db = db
        self._audit = audit

    def add(self, start: BatchStart, who: str, now: float) -> None:
        with transaction(self._db, durable=True):
            self._db.execute("INSERT OR REPLACE INTO starts VALUES (?, ?, ?)", start)
            detail = f"batch {start.batch} began at {format_time(start.start)}"
            self._audit.add(Event(now, who, "batch_start_set", start.tag, detail))

    def pending(self) -> list[BatchStart]:
        return [BatchStart(*row) for row in self._db.execute("SELECT * FROM starts")]

    def remove(self, starts: list[BatchStart]) -> None:
        """Belongs in the transaction that saves the checkpoints of the sensors which took them."""
        self._db.executemany("DELETE FROM starts WHERE tag = ? AND batch = ? AND start = ?", starts)
