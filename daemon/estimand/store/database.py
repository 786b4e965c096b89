"""The SQLite files, which the daemon and hand-run commands share.

A file keeps its format in `user_version`. To change a format, raise the version and change the schema. A new table
needs nothing more; for anything else, add a migration under the version that it starts from.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from estimand.errors import InputError
from estimand.store.files import make_folder, share

MAX_LOCK_WAIT_SECONDS = 5.0
MAX_IDLE_WAL_BYTES = 2**24

Migration = Callable[[sqlite3.Connection], None]
"""Brings the content from one version to the next. It holds the write lock, so it must be quick."""


def open_database(
    path: Path, schema: str, version: int, migrations: Mapping[int, Migration] = {}, *, upgrade: bool = True
) -> sqlite3.Connection:
    """Makes the file where there is none. One thread at a time may use the connection.

    `schema` is a list of `CREATE ... IF NOT EXISTS` statements. An older file gets what it lacks of them, and then its
    migrations, all in one transaction. Without `upgrade` it stays as it is, since an older daemon may be writing it.
    """
    share(path.parent)
    make_folder(path.parent)
    if not path.exists():
        # SQLite would never make it writable by the group; its journal files copy this mode.
        path.touch(0o666)
    with explained(path):
        db = sqlite3.connect(path, timeout=MAX_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False)
        try:
            found = pragma(db, "user_version")
            if found > version:
                raise InputError(f"{path}: a newer estimand wrote this file; upgrade")
            if not found:
                _set_file_modes(db)
            if not found or (upgrade and found < version):
                _upgrade(db, schema, version, migrations)
            db.execute(f"PRAGMA journal_size_limit = {MAX_IDLE_WAL_BYTES}")
        except BaseException:
            db.close()
            raise
    return db


def _set_file_modes(db: sqlite3.Connection) -> None:
    # When two processes set the journal mode at once, SQLite refuses one of them instead of making it wait.
    deadline = time.monotonic() + MAX_LOCK_WAIT_SECONDS
    while True:
        try:
            db.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _upgrade(db: sqlite3.Connection, schema: str, version: int, migrations: Mapping[int, Migration]) -> None:
    with transaction(db):
        found = pragma(db, "user_version")
        if found >= version:  # another process got the lock first
            return
        for statement in schema.split(";"):
            db.execute(statement)
        for older in range(found or version, version):
            if older in migrations:
                migrations[older](db)
        db.execute(f"PRAGMA user_version = {version}")


def pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])


@contextmanager
def transaction(db: sqlite3.Connection, *, durable: bool = False) -> Iterator[None]:
    """Any commit outlasts a crash of the process; a durable one outlasts a power cut too."""
    db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


@contextmanager
def snapshot(db: sqlite3.Connection) -> Iterator[None]:
    """The queries inside see the file at one instant. Keep it short: meanwhile the write-ahead log can only grow."""
    db.execute("BEGIN")
    with db:
        yield


@contextmanager
def lock_wait(db: sqlite3.Connection, seconds: float) -> Iterator[None]:
    """Inside, wait only this long for another connection."""
    db.execute(f"PRAGMA busy_timeout = {round(1000 * seconds)}")
    try:
        yield
    finally:
        db.execute(f"PRAGMA busy_timeout = {round(1000 * MAX_LOCK_WAIT_SECONDS)}")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise InputError(f"{path}: {error}; check the disk's free space, and this user's access to it") from None
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: {error}; restore it from a backup, or move it aside to begin afresh") from None
