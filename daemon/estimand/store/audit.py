"""Who changed what, and when: configs, models, lab results and batch starts."""

import json
import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

SCHEMA = """
CREATE TABLE IF NOT EXISTS audit (time REAL, who TEXT, action TEXT, subject TEXT, detail TEXT);
CREATE INDEX IF NOT EXISTS live_models ON audit (subject) WHERE action = 'model_live';
CREATE INDEX IF NOT EXISTS model_events ON audit (subject) WHERE action GLOB 'model*';
"""


class Event(NamedTuple):
    """One line of the audit trail."""

    time: float
    who: str
    action: str
    """Such as model_promoted; the manual lists them."""
    subject: str
    """The config file, sensor or tag."""
    detail: str = ""


class Audit:
    """The audit trail in state.db."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, event: Event) -> None:
        """Joins the transaction that makes the change. A restart with the same model is no change of model."""
        if event.action == "model_live":
            query = "SELECT detail FROM audit WHERE action = 'model_live' AND subject = ? ORDER BY rowid DESC LIMIT 1"
            if self._db.execute(query, (event.subject,)).fetchone() == (event.detail,):
                return
        self._db.execute("INSERT INTO audit VALUES (?, ?, ?, ?, ?)", event)

    def of_models(self, sensor: str) -> list[Event]:
        """Oldest first. An index serves this, since a command may ask it of every sensor."""
        query = "SELECT * FROM audit WHERE action GLOB 'model*' AND subject = ? ORDER BY rowid"
        return [Event(*row) for row in self._db.execute(query, (sensor,))]

    def events(self, last: int = -1, kind: str = "", subjects: Sequence[str] = ()) -> list[Event]:
        """Oldest first. `kind` is the start of an action. A config concerns every subject."""
        rows = self._db.execute(
            """SELECT * FROM audit WHERE action LIKE ?1 || '%'
            AND (?2 = '[]' OR subject IN (SELECT value FROM json_each(?2)) OR action LIKE 'config%')
            ORDER BY rowid DESC LIMIT ?3""",
            (kind, json.dumps(subjects), last),
        ).fetchall()
        return [Event(*row) for row in reversed(rows)]
