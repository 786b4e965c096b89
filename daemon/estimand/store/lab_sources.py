"""What each connection has last heard of the labs, so that it can tell after a restart what is new."""

import sqlite3
from collections.abc import Mapping
from typing import NamedTuple

SCHEMA = """
CREATE TABLE IF NOT EXISTS last_labs (
    connection TEXT, source_key TEXT, tag TEXT, value REAL, sampled REAL, reported REAL,
    PRIMARY KEY (connection, source_key)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS listening (connection TEXT PRIMARY KEY, heard_until REAL) WITHOUT ROWID;
"""


class LabMessage(NamedTuple):
    """A lab result with the times that its source gives. One without a sample time is called undated."""

    tag: str
    value: float
    sampled: float | None = None
    reported: float | None = None


class LabMemory(NamedTuple):
    """What a link starts with."""

    last: dict[str, LabMessage]
    """By source key."""
    heard_until: float | None
    """The time up to which it had received every result; None if it has never been connected."""


class LabSources:
    """The tables of state.db that hold this."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def memory(self, connection: str) -> LabMemory:
        query = "SELECT source_key, tag, value, sampled, reported FROM last_labs WHERE connection = ?"
        last = {source_key: LabMessage(*fields) for source_key, *fields in self._db.execute(query, (connection,))}
        return LabMemory(last, self.heard_until().get(connection))

    def heard_until(self) -> dict[str, float]:
        """By connection."""
        return dict(self._db.execute("SELECT connection, heard_until FROM listening"))

    def save_last(self, connection: str, source_key: str, message: LabMessage) -> None:
        """Belongs in the transaction that stores the result, so that a crash leaves both or neither."""
        query = "INSERT OR REPLACE INTO last_labs VALUES (?, ?, ?, ?, ?, ?)"
        self._db.execute(query, (connection, source_key, *message))

    def save_heard_until(self, by_connection: Mapping[str, float]) -> None:
        self._db.executemany("INSERT OR REPLACE INTO listening VALUES (?, ?)", by_connection.items())
