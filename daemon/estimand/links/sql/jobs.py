"""What the SQL link runs in its child process, which keeps each query's last rows to spare itself needless work."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path

from estimand.config.files import Files
from estimand.config.protocols.sql import SqlConnection
from estimand.errors import InputError
from estimand.links.readings import Part, Remarks, parts
from estimand.links.sql.database import Database, Row
from estimand.links.sql.rows import is_empty, read_row, read_value
from estimand.store.polled_labs import PolledLab, standing

MAX_CELL_LETTERS = 40


@dataclass
class _Memory:
    database: Database | None = None
    new_rows: set[Row] = field(default_factory=set)
    rows: dict[str, set[Row]] = field(default_factory=dict)
    """By tag."""


_memory = _Memory()


def connect(settings: SqlConnection, password: str | None) -> Iterator[None]:
    if _memory.database is None or _memory.database.password != password:
        _memory.database = Database(settings, password)
    _memory.database.connect()
    yield from ()


def disconnect() -> Iterator[None]:
    if _memory.database:
        _memory.database.disconnect()
    yield from ()


def run(query: str, max_seconds: float) -> Iterator[float]:
    """Keeps the rows for `read`, and gives the seconds that they took."""
    if _memory.database is None:
        raise ConnectionError("the connection was lost")
    started_at = time.monotonic()
    _memory.new_rows = _memory.database.rows(query, max_seconds)
    yield time.monotonic() - started_at


def read(tag: str, zone: tzinfo | None, files: Files, state_file: Path | None, must_compare: bool) -> Iterator[Part]:
    """The parts of the rows that `run` has fetched, unless they are those of the last time."""
    rows, _memory.new_rows = _memory.new_rows, set()
    known = _memory.rows.get(tag, set())
    if rows == known and not must_compare:
        return
    labs, faults = _read_rows(tag, rows, zone, files)
    if faults and not labs:
        row = min(faults, key=str)
        raise InputError(f"no row can be used; {_describe(row)}: {faults[row]}")
    yield Remarks(sorted(f"{tag} {_describe(row)}: {why}" for row, why in faults.items() if row not in known), [])
    yield from parts(tag, "", standing(labs), state_file)
    _memory.rows[tag] = rows


def _read_rows(tag: str, rows: set[Row], zone: tzinfo | None, files: Files) -> tuple[list[PolledLab], dict[Row, str]]:
    """The results, and why each of the rows that should have been one is not."""
    labs, faults = [], {}
    for row in rows:
        try:
            lab = read_row(tag, row, zone, files)
        except (ValueError, OverflowError) as error:
            faults[row] = str(error)
            continue
        if lab is None:
            continue
        labs.append(lab)
        if lab.value is None and not is_empty(row[2]) and read_value(row[2], "limit", files.decimal) is None:
            faults[row] = "it is not a number"
    return labs, faults


def _describe(row: Row) -> str:
    sampled, _, value = (str(cell)[:MAX_CELL_LETTERS] for cell in row)
    return f"'{value}', sampled {sampled}"
