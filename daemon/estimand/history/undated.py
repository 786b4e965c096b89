"""Finds a table that has no dates, and reads each row's batch id and elapsed time.

Such a table has a column of batch ids, one of elapsed time, both or neither. `batch_dating.py` then gives it times.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from estimand.errors import InputError
from estimand.history.batch_ids import id_in_cell, refuse_rounded_ids
from estimand.history.cells import Cells, Floats, Integers, TagNames, tidy
from estimand.history.column_roles import is_text
from estimand.history.header import Column, is_serial_day
from estimand.history.headings import BATCH_ID, REPORTED, RESULT, TIME, VALUE
from estimand.history.notes import Origin, RowError, quoted
from estimand.history.numbers import Notation
from estimand.history.read_context import ReadContext
from estimand.history.sheets import Sheet
from estimand.notation.elapsed import UNITS, duration_seconds, heads_elapsed_time, is_duration, stated_unit
from estimand.notation.numbers import is_number
from estimand.notation.quality import is_bad
from estimand.notation.stamps import is_clock, is_numeric_instant, is_stamp, states

MIN_NAMED_SHARE = 0.6  # of the widest row's cells, in the row of names
MAX_ROWS_OF_DETAILS = 20  # with numbers, above a table of two or three columns
ROUNDED_INSTANT = re.compile(r"\d[.,]\d+E\+(?:09|1\d)", re.IGNORECASE)  # Unix time, as a spreadsheet saves it
JUDGED_CELLS = 50  # of a column, to see whether it holds dates


@dataclass(frozen=True)
class Shape:
    """What the first rows show of a table without dates."""

    name_row: int
    first_row: int
    """Of data. Both count from 0."""
    columns: list[Column]
    ids: Column | None
    elapsed: Column | None
    calendar: list[Column]
    """Dates that time no row, such as that of the batch's start."""

    @property
    def is_long(self) -> bool:
        has_values = any(VALUE.fullmatch(column.name) or RESULT.fullmatch(column.name) for column in self.columns)
        return has_values and any(is_text(one) for one in self.columns if one not in (self.ids, self.elapsed))


@dataclass(frozen=True, eq=False)
class UndatedTable:
    """A table without dates, with an item for each row of data."""

    origin: Origin
    title: str
    shape: Shape
    rows: Integers
    """Their places in the sheet, from 0."""
    ids: Cells | None
    elapsed: Floats | None
    """In seconds. NaN in a lab's row that gives none."""
    footer: list[int]
    """The lines of any totals below it."""


def find_shape(sheet: Sheet, context: ReadContext) -> Shape | None:
    """None if the sheet has no table, or one that its dates time."""
    assert context.timeline
    width = max(map(len, sheet.head), default=0)
    rows = [[tidy(cell) for cell in row] + [""] * (width - len(row)) for row in sheet.head]
    id_tags = TagNames(context.timeline.id_tags)
    if (name_row := _name_row(rows, id_tags)) is None:
        return None
    first_row = next((number for number in range(name_row + 1, len(rows)) if _has_number(rows[number])), None)
    if first_row is None:
        return None
    header = [rows[name_row], *rows[name_row + 1 : first_row], *rows[max(name_row - 1, 0) : name_row]]
    data = list(filter(_has_number, rows[first_row:]))
    columns = [
        Column(index, name, tuple(row[index] for row in header), tuple(row[index] for row in data if row[index]))
        for index, name in enumerate(rows[name_row])
    ]
    ids = _id_column(columns, id_tags)
    calendar = [column for column in columns if column is not ids and _has_dates(column)]
    elapsed = _elapsed_column([column for column in columns if column not in calendar], context.labs)
    # A column that is headed as times, and cannot be read as any, is a fault for the usual reader to name.
    calendar += [c for c in columns if TIME.fullmatch(c.name) and c is not elapsed and c not in calendar]
    shape = Shape(name_row, first_row, columns, ids, elapsed, calendar)
    return None if _is_timed_by_dates(shape, context) else shape


def read_undated(sheet: Sheet, shape: Shape, context: ReadContext) -> UndatedTable:
    header = [[tidy(cell) for cell in row if cell.strip()] for row in sheet.head[: shape.first_row]]
    rows, ids, times, footer = [], [], [], []
    stray: RowError | None = None  # a row that is no data, which is a fault if more data follow
    for number, row in islice(enumerate(sheet.rows()), shape.first_row, None):
        name, time = (_cell(row, column) for column in (shape.ids, shape.elapsed))
        is_timed = is_number(time) or is_duration(time)
        if is_timed or (_has_number(row) and _needs_no_time(row, name, time, shape, context.labs)):
            if stray:
                raise stray
            rows.append(number)
            ids.append(name)
            times.append(time)
        elif _has_number(row):
            fault = f"{quoted(time)} is not an elapsed time" if time else "the row has no elapsed time"
            stray = stray or RowError(
                sheet.origin, number + 1, f"{fault}; write a number or hh:mm:ss, or delete the row"
            )
            footer.append(number + 1)
        elif _names_other_columns(row, header, shape):
            fix = "give all batches the same columns, or each a sheet of its own"
            stray = stray or RowError(sheet.origin, number + 1, f"another table begins; {fix}")
    lines = np.array(rows, dtype=np.int64) + 1
    return UndatedTable(
        sheet.origin,
        sheet.title,
        shape,
        lines - 1,
        _filled_down(ids, sheet.origin, lines, labs=context.labs) if shape.ids else None,
        _seconds(sheet, shape.elapsed, times, lines, context) if shape.elapsed else None,
        footer,
    )


def _has_number(row: Sequence[str]) -> bool:
    return any(map(is_number, row))


def _cell(row: list[str], column: Column | None) -> str:
    return row[column.index].strip() if column and column.index < len(row) else ""


def _name_row(rows: list[list[str]], id_tags: TagNames) -> int | None:
    counts = [sum(map(bool, row)) for row in rows]
    least = max(MIN_NAMED_SHARE * max(counts, default=0), 2)
    scores, with_numbers = {}, 0
    for number, row in enumerate(rows):
        telling = sum(
            bool(id_tags.wanted(cell) or BATCH_ID.fullmatch(cell) or heads_elapsed_time(cell)) for cell in row
        )
        # Some names may be numbers, as those of wavelengths are.
        if not _has_number(row) or (telling and counts[number] > 2 and not with_numbers):
            if counts[number] >= least:
                scores[number] = telling, len(set(row) - {""})
        elif counts[number] >= least:
            with_numbers += 1
            if counts[number] > 2 or with_numbers > MAX_ROWS_OF_DETAILS:
                break
    return max(scores, key=lambda number: scores[number], default=None)


def _id_column(columns: list[Column], id_tags: TagNames) -> Column | None:
    def holds_ids(column: Column) -> bool:
        """A reaction's heat is headed like a furnace's."""
        is_measured = any(is_number(cell) and re.search(r"[.,]\d*[1-9]", cell) for cell in column.cells)
        return bool(column.cells) and ("batch" in column.name.casefold() or not is_measured)

    named = [column for column in columns if id_tags.wanted(column.name)]
    headed = [column for column in columns if BATCH_ID.fullmatch(column.name) and holds_ids(column)]
    return min(named or headed, key=lambda column: "batch" not in column.name.casefold(), default=None)


def _has_dates(column: Column) -> bool:
    cells = column.cells[:JUDGED_CELLS]
    if not cells:
        return False
    if any(map(is_stamp, cells)) or is_numeric_instant(cells[0]):
        return True
    if column.called(TIME):
        return is_stamp(cells[0], numbers=True) or bool(ROUNDED_INSTANT.fullmatch(cells[0]))
    return column.index == 0 and is_serial_day(cells[0])


def _elapsed_column(columns: list[Column], labs: bool) -> Column | None:
    def counts_time(column: Column) -> bool:
        readable = sum(is_number(cell) or is_duration(cell) for cell in column.cells)
        is_constant = len(set(column.cells)) == 1 and not TIME.fullmatch(column.name)
        return readable > 0 and 2 * readable >= len(column.cells) and (labs or not is_constant)

    headed = [column for column in columns if heads_elapsed_time(column.name) or TIME.fullmatch(column.name)]
    return max(filter(counts_time, headed), key=lambda column: len(set(column.cells)), default=None)


def _is_timed_by_dates(shape: Shape, context: ReadContext) -> bool:
    assert context.timeline
    if context.labs:
        if context.timeline.made_up and not context.timeline.dated:
            return bool(shape.calendar) and not (shape.ids or shape.elapsed)
        return not all(shape.ids and REPORTED.search(column.name) for column in shape.calendar)
    if not shape.calendar:
        return False
    if not shape.elapsed or not stated_unit(shape.elapsed.name) or any(map(is_clock, shape.elapsed.cells)):
        return True

    def dates_the_batch(column: Column) -> bool:
        is_coarse = "start" in column.name.casefold() or not any(states(cell, "hour") for cell in column.cells[:1])
        return is_coarse and 2 * len(set(column.cells)) < len(set(shape.elapsed.cells if shape.elapsed else ()))

    return not all(map(dates_the_batch, shape.calendar))


def _needs_no_time(row: list[str], name: str, time: str, shape: Shape, labs: bool) -> bool:
    """Of a row with numbers and no elapsed time: whether it is data all the same."""
    if re.fullmatch(r"(?i)\W*(?:totals?|sum(?:me)?|mean|average|avg|min(?:imum)?|max(?:imum)?|count)\W*", row[0]):
        return False
    return not shape.elapsed or (labs and bool(re.fullmatch(r"(?i)final|end|harvest", time) or (name and not time)))


def _names_other_columns(row: list[str], header: list[list[str]], shape: Shape) -> bool:
    words = [tidy(cell) for cell in row if cell.strip() and not is_bad(cell)]
    names = {column.name for column in shape.columns}
    return len(names.intersection(words)) > 1 and words not in header


def _filled_down(cells: list[str], origin: Origin, lines: Integers, *, labs: bool) -> Cells:
    """An id may stand only in its batch's first row, as over merged cells.

    In a history, a batch goes on through a bad sample of its id. In a lab file, N/A marks a sample of no batch.
    """
    refuse_rounded_ids(np.array(cells, dtype=object), lines, origin)
    first_spellings: dict[str, str] = {}
    names = {cell: spelt_as_id(cell) for cell in dict.fromkeys(cells) if cell and (labs or not is_bad(cell))}
    spellings = {cell: first_spellings.setdefault(name.casefold(), name) for cell, name in names.items()}
    ids, last = [], None
    for cell, line in zip(cells, lines, strict=True):
        if (last := spellings.get(cell, last)) is None:
            raise RowError(origin, line, "the row has no batch id; add it, or delete the row")
        ids.append(last)
    return np.array(ids, dtype=object)


def spelt_as_id(text: str) -> str:
    """In a table of batches, 0 is a batch like any other, and does not mean idle."""
    return id_in_cell(tidy(text)) or "batch 0"


def _seconds(sheet: Sheet, column: Column, cells: list[str], lines: Integers, context: ReadContext) -> Floats:
    unit = next(filter(None, map(stated_unit, column.headings)), context.settings.elapsed_unit)
    notation = Notation(sheet.origin, sheet.separator)
    for row in sheet.head:
        notation.observe(row)
    seconds = notation.resolve(notation.read(np.array(cells, dtype=object), lines)[0], context.settings.decimal)
    if unit is None and not np.isnan(seconds).all():
        raise InputError(
            f"{sheet.origin}: the column {column.name!r} holds no dates, and names no unit of elapsed time; head it "
            f"like 'Time (min)', or set 'files.elapsed_unit' in the config to one of {', '.join(UNITS)}"
        )
    seconds *= UNITS[unit or "s"]
    for place in np.flatnonzero(np.isnan(seconds)):
        if is_duration(cells[place]):
            if (duration := duration_seconds(cells[place], unit)) is None:
                fix = "set 'files.elapsed_unit' in the config to h or min"
                raise RowError(sheet.origin, lines[place], f"{quoted(cells[place])} could be hh:mm or mm:ss; {fix}")
            seconds[place] = duration
        elif is_number(cells[place]):
            raise RowError(sheet.origin, lines[place], f"{quoted(cells[place])} is not an elapsed time; delete the row")
    return seconds.round(3)
