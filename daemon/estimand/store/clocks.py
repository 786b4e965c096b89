"""What the daemon has learnt of this machine's clock and of its sources' clocks, kept across a restart."""

import sqlite3
from collections.abc import Mapping
from typing import NamedTuple

from estimand.engine.clock_skew import ClockSkew

SCHEMA = """
CREATE TABLE IF NOT EXISTS boot (id INTEGER PRIMARY KEY, boot_id TEXT, time REAL);
CREATE TABLE IF NOT EXISTS clock_skews (source TEXT PRIMARY KEY, seconds REAL, time REAL);
"""


class Boot(NamedTuple):
    """The machine's last start."""

    id: str
    """Empty where the system gives none."""
    time: float
    """The clock's time less the uptime, so it changes with each step of the clock."""


class Clocks:
    """The tables of state.db that hold it."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def boot(self) -> Boot | None:
        """As it was when the sensors' checkpoints were last saved."""
        row = self._db.execute("SELECT boot_id, time FROM boot").fetchone()
        return Boot(*row) if row else None

    def save_boot(self, boot: Boot) -> None:
        self._db.execute("INSERT OR REPLACE INTO boot VALUES (1, ?, ?)", boot)

    def skews(self) -> dict[str, ClockSkew]:
        """By the place from which a tag is read."""
        rows = self._db.execute("SELECT source, seconds, time FROM clock_skews")
        return {source: ClockSkew(seconds, time) for source, seconds, time in rows}

    def save_skews(self, skews: Mapping[str, ClockSkew]) -> None:
        rows = [(source, *skew) for source, skew in skews.items()]
        self._db.executemany("INSERT OR REPLACE INTO clock_skews VALUES (?, ?, ?)", rows)
