"""Which row of a sheet names the columns, and where the data begins."""

import re
from dataclasses import dataclass

from estimand.errors import InputError
from estimand.history.cells import TagNames, tidy
from estimand.history.headings import COUNT, TAG, TIME, VALUE
from estimand.history.repeated_headings import describes_a_value, distinct_names
from estimand.history.sheets import NoTableError, Sheet
from estimand.notation.numbers import is_number
from estimand.notation.stamps import is_numeric_instant, is_stamp

MIN_SERIAL, MAX_SERIAL = 36_526, 55_000  # a spreadsheet's days of 2000 to 2050
MIN_FILLED_SHARE = 0.9


@dataclass(frozen=True, eq=False)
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
        "and a column of times such as 2025-03-01T14:30:00Z. Only a sensor with 'batch' can do without dates"
    )


@dataclass(frozen=True)
class Header:
    """What stands above a sheet's data."""

    rows: list[list[str]]
    columns: list[Column]
    titles: list[str]
    """The rows above that of the names, each as one text."""
    numeric_times: int | None
    """A column whose numbers are times, though its heading does not say so."""
    extra_empty: list[int]
    """Columns that the rows have and the names lack. They must stay empty."""


def find_header(sheet: Sheet, names: TagNames, *, labs: bool) -> Header:
    width = max(map(len, sheet.head), default=0)
    rows = [[tidy(cell) for cell in row] + [""] * (width - len(row)) for row in sheet.head]
    stamps, numeric_times = _stamps_down_to_data(rows, None), None
    if not any(stamps) or (len(stamps) == len(rows) and not stamps[-1]):
        numeric_times = _column_of_numeric_times(rows)
        stamps = _stamps_down_to_data(rows, numeric_times)
    time_columns = next((indices for indices in reversed(stamps) if indices), set())

    header_rows = [number for number, indices in enumerate(stamps) if not indices and any(rows[number])]
    header_rows = [number for number in header_rows if not any(map(COUNT.fullmatch, rows[number]))]
    if not header_rows:
        raise no_table(sheet)
    name_row = _name_row(rows, header_rows, rows[len(stamps) - 1 :] if any(stamps) else [], time_columns, names)
    start = _first_data_row(rows, name_row, stamps, time_columns)
    header_rows = [number for number in header_rows if number < start]
    header = [rows[number] for number in header_rows]
    data = [row for row in rows[start:] if row not in header]
    # A total, or the names of another table, would make a column seem to hold what it does not.
    data = [row for row in data if any(re.search(r"\d", row[index]) for index in time_columns)] or data
    titles = [" ".join(filter(None, row)) for row in rows[:name_row] if any(row)]

    extra_empty = _extra_empty_columns(sheet, name_row, start, rows[name_row], data, names)
    for index in extra_empty:
        header = [[*row[:index], "", *row[index:-1]] for row in header]
    place = header_rows.index(name_row)
    runs = _runs(header, place, data, time_columns)
    distinct = distinct_names(header, place, runs, labs=labs)
    header = [distinct, *(row for number, row in reversed(list(enumerate(header))) if number != place)]
    columns = [
        Column(index, name, tuple(row[index] for row in header), tuple(row[index] for row in data if row[index]))
        for index, name in enumerate(distinct)
    ]
    if not labs:
        _refuse_shared_names(sheet, columns, runs, names)
    return Header(sheet.head[:start], columns, titles, numeric_times, extra_empty)


def _stamps_down_to_data(rows: list[list[str]], numeric_times: int | None) -> list[set[int]]:
    """The columns in which each row has a time stamp, down to the first row of data.

    The details of an export above the table have stamps too, but no numbers beside them, or none under a heading.
    """
    stamps: list[set[int]] = []
    under_time_heading = set() if numeric_times is None else {numeric_times}
    headed: set[int] = set()
    first_with_number = None
    for number, row in enumerate(rows):
        indices = {index for index, cell in enumerate(row) if is_stamp(cell, numbers=index in under_time_heading)}
        stamps.append(indices)
        if not indices:
            under_time_heading |= {index for index, cell in enumerate(row) if TIME.fullmatch(cell)}
            headed |= {index for index, cell in enumerate(row) if cell}
        elif numbers := {index for index, cell in enumerate(row) if index not in indices and is_number(cell)}:
            if numbers & headed:
                return stamps
            first_with_number = first_with_number or number + 1
    return stamps[:first_with_number]


def _column_of_numeric_times(rows: list[list[str]]) -> int | None:
    """Where no cell is a written time and no heading names one: the first column whose numbers can only be times."""
    if any(
        TIME.fullmatch(cell) for row in rows if sum(map(bool, row)) > 1 and not any(map(is_stamp, row)) for cell in row
    ):
        return None
    for index, column in enumerate(zip(*rows, strict=True)):
        numbers = list(filter(is_number, column))
        times = [cell for cell in numbers if is_numeric_instant(cell) or (index == 0 and is_serial_day(cell))]
        if times and len(times) >= MIN_FILLED_SHARE * len(numbers):
            return index
    return None


def is_serial_day(cell: str) -> bool:
    return (
        is_stamp(cell, numbers=True)
        and bool(re.fullmatch(r"\d{5}([.,]\d+)?", cell))
        and MIN_SERIAL < int(cell[:5]) < MAX_SERIAL
    )


def _name_row(
    rows: list[list[str]], candidates: list[int], data: list[list[str]], time_columns: set[int], names: TagNames
) -> int:
    """The row that names the columns, among titles, descriptions and units."""
    # The titles of a long table may list its tags, which its rows name too.
    in_data = {
        names.wanted(cell) for cell in {cell for row in data if row not in rows[: candidates[-1] + 1] for cell in row}
    }
    last_gap = max((number for number in range(candidates[-1]) if not any(rows[number])), default=-1)

    def score(number: int) -> tuple[int, ...]:
        row = rows[number]
        has_several_cells = sum(map(bool, row)) > 1
        # A short name, such as V or pH, may be a unit.
        wanted_tags = {names.wanted(cell) for cell in row if len(cell) > 2} - in_data - {None}
        if not has_several_cells and len(set(row)) == 1:
            wanted_tags.clear()
        labelled_as_tags = has_several_cells and any(TAG.fullmatch(row[index]) for index in time_columns)
        has_time_heading = has_several_cells and any(map(TIME.fullmatch, row))
        labelled_as_tags &= number > last_gap
        has_time_heading |= number == candidates[-1] and _heads_long_table(row, time_columns)
        return (
            len(wanted_tags),
            labelled_as_tags,
            has_time_heading,
            has_several_cells and number > last_gap,
            len(set(row) - {""}),
            len({cell for index, cell in enumerate(row) if cell and index not in time_columns}),
        )

    return max(candidates, key=score)


def _heads_long_table(row: list[str], time_columns: set[int]) -> bool:
    return sum(map(bool, map(VALUE.fullmatch, row))) == 1 and all(row[index] for index in time_columns)


def _refuse_shared_names(sheet: Sheet, columns: list[Column], runs: list[list[int]], names: TagNames) -> None:
    """Columns with one name and different units or descriptions are different tags, whatever `duplicates` says."""
    for run in runs:
        first: dict[str, Column] = {}
        for column in (columns[index] for index in run if columns[index].name):
            twin = first.setdefault(column.name, column)
            differs = twin.headings != column.headings and twin.cells != column.cells
            if differs and not describes_a_value(column.name) and (names.takes_all or names.wanted(column.name)):
                raise InputError(
                    f"{sheet.origin}: columns {twin.index + 1} and {column.index + 1} are both named "
                    f"{column.name!r}; give each a name of its own"
                )


def _extra_empty_columns(
    sheet: Sheet, name_row: int, start: int, headings: list[str], data: list[list[str]], names: TagNames
) -> list[int]:
    """Where every row has values past the last name, and as many empty cells before them."""
    named = max(index for index, name in enumerate(headings) if name) + 1
    counts = [sum(map(bool, column)) for column in zip(*data, strict=True)]
    full = MIN_FILLED_SHARE * sum(map(any, data))
    surplus = max((index + 1 for index, count in enumerate(counts) if count and count >= full), default=0) - named
    empty = [index for index, count in enumerate(counts[:named]) if not count and headings[index]]
    if surplus <= 0 or not empty:
        return []
    longer = len(sheet.head[start]) > len(sheet.head[name_row])
    if longer and len(empty) == surplus:
        return empty
    if names.takes_all or any(map(names.wanted, headings[empty[0] :])):
        raise InputError(
            f"{sheet.origin.at(sheet.lines_above + start + 1)}: the column {headings[empty[0]]!r} is empty, and "
            "there are values past the last name; move the names over their values, or name that last column"
        )
    return []


def _runs(header: list[list[str]], name_row: int, data: list[list[str]], time_columns: set[int]) -> list[list[int]]:
    """The columns in use between one column of times and the next."""
    runs: list[list[int]] = [[]]
    for index, name in enumerate(header[name_row]):
        if index in time_columns or TIME.fullmatch(name):
            runs.append([])
        elif name or any(row[index] for row in data):
            runs[-1].append(index)
    return runs


def _first_data_row(rows: list[list[str]], name_row: int, stamps: list[set[int]], time_columns: set[int]) -> int:
    for number in range(name_row, len(stamps)):
        if stamps[number] & time_columns:
            return number
    # Either there are no rows, or their times cannot be read; then an error will name the first of them.
    for number in range(name_row + 1, len(rows)):
        if any(map(is_number, rows[number])):
            return number
    return len(rows)
