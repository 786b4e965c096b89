"""Cuts a sheet that holds several tables below each other into a sheet for each.

A table ends where a row of column names follows its data. The rows between the two go to the later table, as its
titles. This goes row by row and holds a table at a time, so it is done only once a sheet has shown the need.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from estimand.history.headings import TIME
from estimand.history.sheets import HEAD_ROWS, Sheet, sheet_of_rows
from estimand.notation.numbers import is_number
from estimand.notation.quality import is_bad
from estimand.notation.stamps import is_stamp

Row = list[str]


def sections(sheet: Sheet, header_rows: int, time_column: int) -> Iterator[Sheet]:
    """The first table has `header_rows` above its data, and its times in `time_column`. One table gives nothing."""
    starts = list(_starts(sheet, header_rows, time_column))
    rows = sheet.rows()
    for start, end in zip([0, *starts], [*starts, None], strict=True) if starts else ():
        table = list(islice(rows, None if end is None else end - start))
        yield replace(sheet_of_rows(sheet.origin, table), separator=sheet.separator, lines_above=start)


def _starts(sheet: Sheet, header_rows: int, time_column: int) -> Iterator[int]:
    """The number of rows above each table but the first."""
    header = sheet.head[:header_rows]
    between: deque[Row] = deque(maxlen=HEAD_ROWS)
    for number, row in islice(enumerate(sheet.rows()), header_rows, None):
        column = _time_column(row, time_column, between)
        if column is None:
            between.append(row)
            continue
        if between and (heading := _heading(list(between), header)) and not _repeats(heading, header):
            header = heading
            yield number - len(heading)
        between.clear()
        time_column = column


def _time_column(row: Row, last: int, between: deque[Row]) -> int | None:
    """Of a row of data; None for any other row. Titles may have stamps too, but no numbers beside them."""
    if not between and last < len(row) and is_stamp(row[last], numbers=True):
        return last
    names = next((above for above in reversed(between) if any(above)), [])
    for index, cell in enumerate(row):
        under_time_heading = index < len(names) and bool(TIME.fullmatch(names[index].strip()))
        if is_stamp(cell, numbers=under_time_heading or index == last):
            others = row[:index] + row[index + 1 :]
            if under_time_heading or index == last == 0 or any(map(is_number, others)):
                return index
    return None


def _heading(between: list[Row], last: list[Row]) -> list[Row]:
    """The titles and names of another table, below any totals of the last; nothing if there are no names."""
    names = next((number for number in range(len(between)) if _names_columns(between, number, last)), None)
    if names is None:
        return []
    totals = [number for number in range(names) if any(map(is_number, between[number]))]
    return between[totals[-1] + 1 :] if totals else between


def _names_columns(between: list[Row], number: int, last: list[Row]) -> bool:
    cells = [cell.strip() for cell in between[number] if cell.strip()]
    if len(between[number]) < 2 or not cells or any(map(is_bad, cells)):
        return False
    if any(map(TIME.fullmatch, cells)) or any(row[:1] == cells[:1] for row in last[-1:]):
        return len(cells) > 1
    # Without a heading for times, a row of words could be a mistyped row of data.
    set_apart = number > 0 or not between[number][0].strip()
    return set_apart and any(map(str.strip, between[number][1:])) and not any(map(is_number, cells))


def _repeats(heading: list[Row], header: list[Row]) -> bool:
    return all(row in header for row in heading if any(row))
