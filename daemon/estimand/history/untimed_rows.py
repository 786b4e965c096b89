"""The rows of a table that have no time: titles, repeated headers, footers and mistakes."""

import re

import numpy as np

from estimand.errors import InputError
from estimand.history.cells import Cells, ColumnData, Integers, Mask, as_text, filled, tidy
from estimand.history.layout import Block, Layout
from estimand.history.notes import Notes, Origin, RowError, quoted
from estimand.history.sheets import Sheet
from estimand.notation.numbers import is_number

MARKER = re.compile(r"\s*\$RT_\w+\$\s*")  # WinCC logs its own starts and stops among the tags


class AnotherTableError(InputError):
    """A row of words stands among the data. It is this error, unless it begins another table."""


class UntimedRows:
    """Judges them as the table's chunks go by."""

    def __init__(self, sheet: Sheet, layout: Layout, notes: Notes) -> None:
        self._origin = sheet.origin
        self._first_times = layout.first_times
        self._notes = notes
        self._header = [[tidy(cell) for cell in row] for row in layout.header.rows]
        self._first_line = sheet.lines_above + len(self._header) + 1
        self.first_title_line: int | None = None
        self.has_titles = False
        """Whether more data follows a title."""
        # By time column, the first row with values but no time: a footer, unless more data follows.
        self._footers: dict[int, tuple[int, str]] = {}

    def look_for_titles(self, block: Block, lines: Integers, columns: list[ColumnData], timed: Mask) -> None:
        """Text among the rows that the header lacks may head another table, though its names are the same."""
        if self.first_title_line is None and not timed.all():
            untimed = np.flatnonzero(~timed)
            first = 0 if block.time.date.index == self._first_times else block.time.date.index
            for row in untimed[filled(columns[first][untimed]) | filled(columns[block.time.date.index][untimed])]:
                written = _written(columns, row)
                if not self._repeats_header(written) and not any(map(MARKER.fullmatch, written)):
                    self.first_title_line = int(lines[row])
                    break
        if self.first_title_line and lines[timed].max(initial=0) > self.first_title_line:
            self.has_titles = True

    def check(
        self, block: Block, lines: Integers, columns: list[ColumnData], cells: Cells, timed: Mask, untimed: Integers
    ) -> None:
        """A row without a time must be empty, repeat the header, or close the table under a label such as Total."""
        key = block.time.date.index
        has_value = np.any([filled(columns[column.index][untimed]) for column in block.fields], axis=0)
        for row in untimed[has_value]:
            written = _written(columns, row)
            if self._repeats_header(written):
                continue
            labelled = any(re.match(r"[\W_]*[^\W\d]", cell) for cell in written)
            if cells[row].strip()[:1].isdigit() or not labelled or lines[row] == self._first_line:
                error = no_time(self._origin, lines[row], cells[row])
                if any(map(is_number, written)) and not self.first_title_line:
                    raise error
                raise AnotherTableError(str(error)) from error
            self._footers.setdefault(key, (lines[row], cells[row]))
            self._notes.add(self._origin, "below the table and without a time; not read", [lines[row]])
        if key in self._footers and lines[timed].max(initial=0) > self._footers[key][0]:
            error = no_time(self._origin, *self._footers[key])
            raise AnotherTableError(str(error)) from error

    def _repeats_header(self, written: list[str]) -> bool:
        return any(written[: len(row)] == row and not any(written[len(row) :]) for row in self._header if any(row))


def no_time(origin: Origin, line: int, cell: str) -> InputError:
    fault = f"{quoted(cell)} is not a time" if cell.strip() else "the row has no time"
    return RowError(origin, line, f"{fault}; write it like 2025-03-01 14:30:00, or delete the row")


def _written(columns: list[ColumnData], row: int) -> list[str]:
    return [tidy(as_text(column[row : row + 1], verbatim=True)[0]) for column in columns]
