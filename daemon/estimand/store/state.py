"""STATE/state.db: everything small that must outlast the daemon. Commands reach a running daemon through it."""

import getpass
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from estimand.store import audit, batch_starts, checkpoints, ledger
from estimand.store.database import explained, open_database, transaction

FORMAT = 1
FILE = "state.db"
SCHEMA = audit.SCHEMA + ledger.SCHEMA + checkpoints.SCHEMA + batch_starts.SCHEMA


class State:
    """One connection to state.db, and its tables by subject."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE
        self.db = open_database(self.path, SCHEMA, FORMAT)
        self.audit = audit.Audit(self.db)
        self.ledger = ledger.Ledger(self.db, self.audit)
        self.checkpoints = checkpoints.Checkpoints(self.db)
        self.batch_starts = batch_starts.BatchStarts(self.db, self.audit)

    def close(self) -> None:
        self.db.close()


def copy_state(folder: Path, to: Path) -> None:
    """A consistent copy, even while a daemon writes."""
    if (path := folder / FILE).exists():
        with (
            explained(path),
            closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as source,
            closing(sqlite3.connect(to / FILE)) as copy,
        ):
            source.backup(copy)


def note_change(folder: Path, action: str, subject: str, detail: str, make: Callable[[], None] = lambda: None) -> None:
    """Put an operator's change in the audit trail, unless `make`, which makes it, fails."""
    with closing(State(folder)) as state, explained(state.path), transaction(state.db, durable=True):
        state.audit.add(audit.Event(time.time(), operator(), action, subject, detail))
        make()


def operator() -> str:
    """Who runs this command, for the audit trail."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"
