import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from estimand.errors import InputError
from estimand.store.database import open_database, pragma

OLD = "CREATE TABLE IF NOT EXISTS old (x);"
NEW = OLD + "CREATE TABLE IF NOT EXISTS new (x);"
MIGRATIONS = {1: lambda db: db.execute("INSERT INTO new SELECT x + 1 FROM old")}


@pytest.fixture
def path(tmp_path):
    with closing(open_database(tmp_path / "file.db", OLD, 1)) as db:
        db.execute("INSERT INTO old VALUES (1)")
    return tmp_path / "file.db"


def open_at_once(path, count=6):
    barrier = threading.Barrier(count)

    def read(_):
        barrier.wait()
        with closing(open_database(path, NEW, 3, MIGRATIONS)) as db:
            return pragma(db, "user_version"), pragma(db, "auto_vacuum"), db.execute("SELECT x FROM new").fetchall()

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(read, range(count)))


def test_a_migration_runs_once_however_many_open_the_file(path):
    assert open_at_once(path) == [(3, 2, [(2,)])] * 6


def test_many_may_make_a_file_at_once(tmp_path):
    for attempt in range(20):
        assert open_at_once(tmp_path / f"{attempt}.db") == [(3, 2, [])] * 6


def test_a_failed_migration_and_a_mere_reader_leave_the_file_as_it_was(path):
    with pytest.raises(InputError, match="no such table"):
        open_database(path, NEW, 2, {1: lambda db: db.execute("DELETE FROM missing")})
    with closing(open_database(path, NEW, 2, MIGRATIONS, upgrade=False)) as db:
        assert pragma(db, "user_version") == 1
        assert db.execute("SELECT name FROM sqlite_master").fetchall() == [("old",)]


def test_a_newer_format_is_refused(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="a newer estimand wrote this file"):
        open_database(path, NEW, 2)
