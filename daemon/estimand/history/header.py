"""Which row of a sheet names the columns, and where the data begins."""

import re
from dataclasses import dataclass

from estimand.errors import InputError
from estimand.history.cells import TagNames, tidy
from estimand.history.headings import TAG, TIME
from estimand.history.sheets import Sheet
from estimand.notation.numbers import is_number
from estimand.notation.stamps import is_stamp


class NoTableError(InputError):
    """A sheet without a table, which is no fault if another sheet of its workbook has one."""


@dataclass(frozen=True)
class Column:
    """A column as the first rows of its sheet show it."""

    index: int
    name: str
    headings: tuple[str, ...]
    """The name, then what the other header rows say of this column."""
    cells: tuple[str, ...]
    """The first cells that are not empty."""

    def called(self, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, self.headings))


def no_table(sheet: Sheet) -> NoTableError:
    return NoTableError(
        f"{sheet.origin}: found no table; it needs a row of column names above the data, "
        "and a column of times such as 2025-03-01T14:30:00Z"
    )


def find_columns(sheet: Sheet, names: TagNames) -> tuple[int, list[Column]]:
    """The first row of data, and the columns under their names."""
    width = max(map(len, sheet.head), default=0)
    rows = [[tidy(cell) for cell in row] + [""] * (width - len(row)) for row in sheet.head]
    stamps = _stamps_down_to_data(rows)
    time_columns = next((indices for indices in reversed(stamps) if indices), set())

    header_rows = [number for number, indices in enumerate(stamps) if not indices and any(rows[number])]
    if not header_rows:
        raise no_table(sheet)
    name_row = max(header_rows, key=lambda number: _name_row_score(rows[number], time_columns, names))
    start = _first_data_row(rows, name_row, stamps, time_columns)

    others = [rows[number] for number in reversed(header_rows) if number < start and number != name_row]
    header = [rows[name_row], *others]
    data = [row for row in rows[start:] if row not in header]
    return start, [
        Column(index, name, tuple(row[index] for row in header), tuple(row[index] for row in data if row[index]))
        for index, name in enumerate(rows[name_row])
    ]


def _stamps_down_to_data(rows: list[list[str]]) -> list[set[int]]:
    """The columns in which each row has a time stamp, down to the first row that has a number beside one.

    The details of an export above the table have stamps too, but no numbers beside them.
    """
    stamps: list[set[int]] = []
    under_time_heading: set[int] = set()
    for row in rows:
        indices = {index for index, cell in enumerate(row) if is_stamp(cell, numbers=index in under_time_heading)}
        stamps.append(indices)
        if indices and any(is_number(cell) for index, cell in enumerate(row) if index not in indices):
            break
        under_time_heading |= {index for index, cell in enumerate(row) if TIME.fullmatch(cell)}
    return stamps


def _name_row_score(row: list[str], time_columns: set[int], names: TagNames) -> tuple[int, bool, bool, int]:
    """Greatest for the row that names the columns, among titles, descriptions and units."""
    has_several_cells = sum(map(bool, row)) > 1
    # A short name, such as V or pH, may be a unit.
    wanted_tags = {names.wanted(cell) for cell in row if len(cell) > 2} - {None}
    if not has_several_cells and len(set(row)) == 1:
        wanted_tags.clear()
    labelled_as_tags = has_several_cells and any(TAG.fullmatch(row[index]) for index in time_columns)
    has_time_heading = has_several_cells and any(map(TIME.fullmatch, row))
    return len(wanted_tags), labelled_as_tags, has_time_heading, len(set(row) - {""})


def _first_data_row(rows: list[list[str]], name_row: int, stamps: list[set[int]], time_columns: set[int]) -> int:
    for number in range(name_row, len(stamps)):
        if stamps[number] & time_columns:
            return number
    # Either there are no rows, or their times cannot be read; then an error will name the first of them.
    for number in range(name_row + 1, len(rows)):
        if any(map(is_number, rows[number])):
            return number
    return len(rows)
