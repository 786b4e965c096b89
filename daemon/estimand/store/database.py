"""The SQLite files, which the daemon and hand-run commands share."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from estimand.errors import InputError
from estimand.store.files import share

BUSY_WAIT = 5.0


def open_database(path: Path, schema: str, version: int) -> sqlite3.Connection:
    """Makes the file where there is none. One thread at a time may use the connection."""
    share(path.parent)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        # SQLite would never make it writable by the group; its journal files copy this mode.
        path.touch(0o666)
    with explained(path):
        db = sqlite3.connect(path, timeout=BUSY_WAIT, isolation_level=None, check_same_thread=False)
        try:
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found > version:
                raise InputError(f"{path}: a newer estimand wrote this file; upgrade")
            if not found:
                db.executescript(
                    "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;"
                    f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {version}; COMMIT;"
                )
            db.execute(f"PRAGMA journal_size_limit = {2**24}")
        except BaseException:
            db.close()
            raise
    return db


@contextmanager
def transaction(db: sqlite3.Connection, *, durable: bool = False) -> Iterator[None]:
    """Any commit outlasts a crash of the process; a durable one outlasts a power cut too."""
    db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise InputError(f"{path}: {error}; check the disk's free space, and this user's access to it") from None
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: {error}; restore it from a backup, or move it aside to begin afresh") from None
