"""The SQLite files, which the daemon and hand-run commands share.

A file keeps its format in `user_version`. To change a format, raise the version and change the schema. A new table
needs nothing more; for anything else, add a migration under the version that it starts from.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from estimand.errors import InputError
from estimand.store.files import make_folder, share, sync_folder
from estimand.words import printable

RECORD_FILE = "record.db"
MAX_LOCK_WAIT_SECONDS = 5.0
MAX_IDLE_WAL_BYTES = 2**24

Migration = Callable[[sqlite3.Connection], None]
"""Brings the content from one version to the next. It holds the write lock, so it must be quick."""


class DamagedFileError(InputError):
    """A database has lost some or all of its content."""

    def __init__(self, path: Path, cause: str) -> None:
        self.cause = cause
        self.is_record = path.name == RECORD_FILE
        if self.is_record:
            advice = "the lab results are not in this file; stop the daemon, and run `estimand repair CONFIG`"
        else:
            advice = (
                "restore it from a backup with `estimand restore CONFIG FILE`, or begin afresh without its lab results "
                "and corrections: `estimand repair CONFIG --new-ledger`"
            )
        super().__init__(f"{path}: {cause}; {advice}")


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


def check_integrity(db: sqlite3.Connection) -> None:
    """Reads the whole file, and raises like a query that meets damage."""
    if db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
        raise sqlite3.DatabaseError("it fails SQLite's integrity check")


def database_files(path: Path) -> list[Path]:
    """The write-ahead log, its index, and the database itself."""
    return [path.with_name(path.name + suffix) for suffix in ("-wal", "-shm", "")]


def damaged_name(path: Path) -> Path:
    """A free name under which to keep a damaged file."""
    kept = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}")
    while any(file.exists() for file in database_files(kept)):
        kept = kept.with_name(f"{kept.name}+")
    return kept


def move_database(path: Path, to: Path) -> None:
    """With its write-ahead log, in place of any database of that name."""
    for source, target in zip(database_files(path), database_files(to), strict=True):
        target.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            source.rename(target)
    sync_folder(path.parent)


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """SQLite's errors do not say which file they are about."""
    try:
        yield
    except sqlite3.ProgrammingError:
        raise
    except sqlite3.DatabaseError as error:
        # Python's own complaint about text that is no UTF-8 is operational too, but has no code.
        if isinstance(error, sqlite3.OperationalError) and hasattr(error, "sqlite_errorcode"):
            raise
        raise DamagedFileError(path, printable(str(error)[:200])) from None


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        with naming_damage(path):
            yield
    except sqlite3.OperationalError as error:
        raise InputError(f"{path}: {error}; check the disk's free space, and this user's access to it") from None
