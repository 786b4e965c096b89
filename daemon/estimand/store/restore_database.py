"""The backup's copy of state.db: it is checked, and then given the names that this state has for the same things.

It is a scratch copy, which the other `restore_` modules see as the schema `backup` beside our own, `main`.
"""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from estimand.engine.correction_state import Verdict
from estimand.store.backup_file import BackupFile, RefusedBackupError, damaged
from estimand.store.database import check_integrity, pragma
from estimand.store.ledger import TimeSource
from estimand.store.model_store import ID
from estimand.store.state import FILE, FORMAT, MIGRATIONS, SCHEMA

MODEL_TABLES = ("corrections", "verdicts", "judgements", "analyser_results", "lost_labs")
MAX_TIME = 2.5e11  # either side of 1970; dates end with the year 9999
STORAGE_CLASSES = {"TEXT": "text", "REAL": "real", "INTEGER": "integer", "BLOB": "blob"}
UNSOUND_ROWS = {
    "labs": f"""(abs(sampled) < {MAX_TIME} AND abs(reported) < {MAX_TIME} AND tag NOTNULL AND who NOTNULL
        AND time_error NOTNULL AND abs(coalesce(value, 0)) < 9e999 AND json_valid(coalesce(replicates, '[]'))
        AND dating IN {tuple(source.value for source in TimeSource)}) IS NOT TRUE""",
    "audit": f"(abs(time) < {MAX_TIME} AND (who || action || subject || detail) NOTNULL) IS NOT TRUE",
    "verdicts": f"(verdict IN {tuple(verdict.value for verdict in Verdict)}) IS NOT TRUE",
    "judgements": f"(verdict IN {tuple(verdict.value for verdict in Verdict)}) IS NOT TRUE",
}


def unpack_database(backup: BackupFile, path: Path) -> None:
    """In the present format, whichever the backup has."""
    if FILE not in backup.sizes:
        raise damaged(backup.path, f"it has no {FILE}")
    backup.extract(FILE, path)
    try:
        with closing(sqlite3.connect(path, isolation_level=None)) as db:
            db.executescript("PRAGMA trusted_schema = OFF; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            version = pragma(db, "user_version")
            if version > FORMAT:
                raise RefusedBackupError(backup.path, "a newer estimand wrote this backup; upgrade")
            query = "SELECT 1 FROM sqlite_master WHERE type IN ('view', 'trigger') OR sql LIKE 'CREATE VIRTUAL%'"
            if version < 1 or db.execute(query).fetchone():
                raise damaged(backup.path, f"its {FILE} is not estimand's")
            check_integrity(db)
            db.executescript(SCHEMA)
            for older in range(version, FORMAT):
                if older in MIGRATIONS:
                    MIGRATIONS[older](db)
            _check_rows(db)
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise
        raise damaged(backup.path, f"{FILE}: {error}") from None


def _check_rows(db: sqlite3.Connection) -> None:
    """A row that the daemon could not read must not get into the state."""
    with closing(sqlite3.connect(":memory:")) as model:
        model.executescript(SCHEMA)
        for (table,) in model.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            if db.execute(f"SELECT 1 FROM {table} WHERE {unsound_rows(model, table)}").fetchone():
                raise sqlite3.DatabaseError(f"a row of {table} cannot be read")


def unsound_rows(db: sqlite3.Connection, table: str) -> str:
    """The condition that finds them, from the table as `db` declares it."""
    columns = db.execute("SELECT name, type FROM pragma_table_info(?, 'main')", (table,))
    faults = [f"typeof({name}) NOT IN ('null', '{STORAGE_CLASSES[kind]}')" for name, kind in columns]
    return " OR ".join([*faults, UNSOUND_ROWS.get(table, "FALSE")])


def columns_of(db: sqlite3.Connection, table: str) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?, 'main')", (table,))]


def copy_rows(
    db: sqlite3.Connection, table: str, where: str = "TRUE", *parameters: object, replace: bool = False
) -> int:
    """From the backup's table, which `where` may call `theirs`, to ours. Gives their number."""
    columns = ", ".join(columns_of(db, table))
    return db.execute(
        f"""INSERT OR {"REPLACE" if replace else "IGNORE"} INTO main.{table} ({columns})
        SELECT {columns} FROM backup.{table} AS theirs WHERE {where}""",
        parameters,
    ).rowcount


def rename_models(db: sqlite3.Connection, ids: Mapping[tuple[str, str], str]) -> None:
    """`ids` has the id here for each sensor and id in the backup."""
    renamed = {key: here for key, here in ids.items() if here != key[1]}
    if not renamed:
        return
    for table in MODEL_TABLES:
        # In two steps, since one model may take the id that another gives up.
        rows = [(f"+{here}", *key) for key, here in renamed.items()]
        db.executemany(f"UPDATE backup.{table} SET model = ? WHERE sensor = ? AND model = ?", rows)
        db.execute(f"UPDATE OR REPLACE backup.{table} SET model = substr(model, 2) WHERE model LIKE '+%'")

    def with_our_ids(sensor: str, detail: str) -> str:
        return ID.sub(lambda found: renamed.get((sensor, found[0]), found[0]), detail)

    db.create_function("with_our_ids", 2, with_our_ids)
    db.execute("UPDATE backup.audit SET detail = with_our_ids(subject, detail) WHERE action LIKE 'model%'")
