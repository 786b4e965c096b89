"""Reads what is left of a damaged state.db. Often only an index is hit, and the results since the backup are whole."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from estimand.store.database import transaction
from estimand.store.restore_database import columns_of, unsound_rows


def salvage(damaged: Path, db: sqlite3.Connection) -> int:
    """Copies its lab results and audit trail into a new database. Gives the number of results."""
    if damaged.exists() and damaged.stat().st_size:  # to open an empty one would delete its write-ahead log
        with closing(sqlite3.connect(damaged)) as source, transaction(db):
            for table in "labs", "audit":
                for order in "ASC", "DESC":  # from either end, up to the damage
                    _copy_readable(source, db, table, order)
                db.execute(f"DELETE FROM main.{table} WHERE {unsound_rows(db, table)}")
    return int(db.execute("SELECT count(*) FROM main.labs").fetchone()[0])


def _copy_readable(source: sqlite3.Connection, db: sqlite3.Connection, table: str, order: str) -> None:
    rows: list[tuple[object, ...]] = []
    columns = ["rowid"]
    with suppress(sqlite3.DatabaseError, UnicodeError):
        columns += [name for name in columns_of(source, table) if name in columns_of(db, table)]
        rows.extend(source.execute(f"SELECT {', '.join(columns)} FROM {table} NOT INDEXED ORDER BY rowid {order}"))
    places = ", ".join("?" * len(columns))
    db.executemany(f"INSERT OR IGNORE INTO main.{table} ({', '.join(columns)}) VALUES ({places})", rows)
