"""STATE/state.db: everything small that must outlast the daemon. Commands reach a running daemon through it."""

import getpass
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from estimand.store import (
    analyser_results,
    audit,
    batch_starts,
    checkpoints,
    clock_jumps,
    clocks,
    lab_sources,
    ledger,
    polled_labs,
    sent_labs,
    verdicts,
)
from estimand.store.database import (
    MAX_LOCK_WAIT_SECONDS,
    RECORD_FILE,
    DamagedFileError,
    explained,
    open_database,
    transaction,
)

FORMAT = 2
FILE = "state.db"
MAX_CREATION_SECONDS = 2.0
SCHEMA = "".join(
    part.SCHEMA
    for part in (
        audit,
        ledger,
        verdicts,
        lab_sources,
        polled_labs,
        clock_jumps,
        checkpoints,
        clocks,
        batch_starts,
        analyser_results,
    )
)
MIGRATIONS = {1: ledger.migrate_from_format_1}


class State:
    """One connection to state.db, and its tables by subject."""

    def __init__(self, folder: Path, *, afresh: bool = False) -> None:
        """Makes the file in a new folder. In place of one that has been lost, it does so only `afresh`."""
        if not afresh:
            has_ledger(folder)
        self.path = folder / FILE
        self.db = open_database(self.path, SCHEMA, FORMAT, MIGRATIONS)
        self.audit = audit.Audit(self.db)
        self.ledger = ledger.Ledger(self.db, self.audit)
        self.verdicts = verdicts.Verdicts(self.db, self.ledger)
        self.analyser_results = analyser_results.AnalyserResults(self.db)
        self.lab_sources = lab_sources.LabSources(self.db)
        self.sent_labs = sent_labs.SentLabs(self.db, self.ledger)
        self.polled_labs = polled_labs.PolledLabs(self.db, self.sent_labs)
        self.clock_jumps = clock_jumps.ClockJumps(self.db, self.ledger)
        self.checkpoints = checkpoints.Checkpoints(self.db)
        self.clocks = clocks.Clocks(self.db)
        self.batch_starts = batch_starts.BatchStarts(self.db, self.audit)

    def close(self) -> None:
        self.db.close()


def has_ledger(folder: Path) -> bool:
    """False in a new folder. Raises where state.db has been lost, since a fresh start would forget the corrections."""
    path = folder / FILE
    # The daemon makes these after state.db, so they are looked for first.
    has_run = any((folder / name).exists() for name in (RECORD_FILE, "links"))
    if not path.exists():
        if has_run:
            raise DamagedFileError(path, "the file is missing, though the daemon has run here")
        return False
    deadline = time.monotonic() + MAX_CREATION_SECONDS
    while _is_empty(path):
        if time.monotonic() > deadline:
            raise DamagedFileError(path, "the file is empty")
        time.sleep(0.05)  # another process may be making it
    return True


def _is_empty(path: Path) -> bool:
    if not path.stat().st_size:  # to open it would delete its write-ahead log
        return True
    with explained(path), closing(sqlite3.connect(path, timeout=MAX_LOCK_WAIT_SECONDS)) as db:
        return not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]


def copy_state(folder: Path, to: Path) -> None:
    """A consistent copy, even while a daemon writes."""
    path = folder / FILE
    if has_ledger(folder):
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
