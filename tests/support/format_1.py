"""A record of format 1, of any length."""

import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

from estimand.store.state import State

ARCHIVE = Path(__file__).parents[1] / "store" / "formats" / "1.zip"
SENSORS = ["s", "t", "u"]


def format_1_record(folder, copies):
    """The stored rows over and over, for three sensors, with features as large as those of `auto`.

    Gives the number of rows of each sensor.
    """
    State(folder).close()
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extract("record.db", folder)
    with closing(sqlite3.connect(folder / "record.db")) as db, db:
        for sensor in SENSORS[1:]:
            db.execute("INSERT INTO series SELECT NULL, ?, inputs, every FROM series WHERE id = 1", (sensor,))
        rows = db.execute("SELECT * FROM scans").fetchall()
        db.execute("DELETE FROM scans")
        shadow = b"\0" * 24 + b"\1" + (1500).to_bytes(4, "little") + b"x" + bytes(1500)
        db.executemany(
            f"INSERT INTO scans VALUES (?{', ?' * 18})",
            (
                (row[0] + 15 * copy, series, *row[2:-1], row[-1] and row[-1] + shadow)
                for copy in range(copies)
                for row in rows
                for series in (1, 2, 3)
            ),
        )
        db.executemany("INSERT INTO moments VALUES (?, 's', 'x', zeroblob(1500))", ([time] for time in range(1500)))
    return len(rows) * copies
