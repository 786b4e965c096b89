"""Gives the rows of a table without dates their times, as a sheet that the usual reader takes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from estimand.errors import InputError
from estimand.history.cells import Cells, ColumnData, Floats, Integers, TagNames, groups
from estimand.history.column_roles import is_text
from estimand.history.headings import REPORTED, TIME
from estimand.history.read_context import ReadContext
from estimand.history.sheets import Sheet
from estimand.history.timeline import DAY, DEFAULT_ID_TAG, Timeline
from estimand.history.undated import UndatedTable, spelt_as_id
from estimand.notation.elapsed import is_duration
from estimand.times import MICROSECONDS, format_duration
from estimand.words import listed, printable

MIN_BATCH_ROWS = 4  # fewer rows of a batch, with no time, are its final results
MIN_PLAIN_ROWS = 8  # of a table with neither ids nor times; a shorter one is a list of settings
LATE_ROWS = 2  # a batch whose first row is later than so many was not exported from its start
MAX_LISTED = 3


def batch_tables(tables: list[UndatedTable], dated_values: int, *, labs: bool) -> list[UndatedTable]:
    """Those of one source's tables that hold batches, and not a legend, limits or a summary.

    The source's other sheets have so many `dated_values`.
    """

    def is_usable(table: UndatedTable) -> bool:
        outweighs_dated = table.elapsed is not None and len(table.rows) > dated_values
        if dated_values and not outweighs_dated and not (labs and table.ids is not None):
            return False
        if table.ids is not None:
            return labs or len(table.rows) >= (MIN_BATCH_ROWS if table.elapsed is None else 2) * len(set(table.ids))
        if table.elapsed is not None:
            return labs or len(table.rows) > 1
        mostly_numbers = 2 * sum(map(is_text, table.shape.columns)) < len(table.shape.columns)
        return mostly_numbers and len(table.rows) >= MIN_PLAIN_ROWS

    usable = [table for table in tables if len(table.rows) and is_usable(table)]
    if any(table.elapsed is not None for table in usable):
        return [table for table in usable if table.elapsed is not None or (labs and table.ids is not None)]
    return usable


def batch_names(tables: list[UndatedTable], source_name: str) -> list[str]:
    """For tables without ids. A workbook's sheets are batches if they are alike, and else parts of one batch."""
    headers = [frozenset(column.name.casefold() for column in table.shape.columns) for table in tables]
    titles = [table.title for table in tables]
    alike = any(2 * len(first & second) > len(first) + 1 for first, second in pairwise(headers))
    if len(tables) > 1 and (alike or len(set(headers)) == 1 or all(any(map(str.isdigit, one)) for one in titles)):
        return short_names(titles)
    return [source_name] * len(tables)


def short_names(paths: Sequence[str]) -> list[str]:
    """Each without its folders and its ending; but of run1/data.csv and run2/data.csv, the folders tell."""
    parsed = [PurePosixPath(path) for path in paths]
    stems = [_without_ending(path.name) for path in parsed]
    if len(set(stems)) == len(set(paths)):
        return stems
    if len(set(stems)) == 1 and len({path.parent.name for path in parsed}) == len(set(paths)):
        return [path.parent.name for path in parsed]
    return [f"{path.parent.name}/{stem}".lstrip("/") for path, stem in zip(parsed, stems, strict=True)]


def dated_sheet(sheet: Sheet, table: UndatedTable, name: str, context: ReadContext) -> Sheet:
    """`name` is the batch's id, if the table has no column for that."""
    timeline, shape = context.timeline, table.shape
    assert timeline
    if table.footer:
        context.notes.add(table.origin, "below the table and without a time; not read", table.footer)
    ids = _ids_by_name(table, spelt_as_id(name)) if table.ids is None else table.ids
    times = (_lab_times if context.labs else _history_times)(table, ids, timeline, context)
    keeps_reports = context.labs and not timeline.made_up
    dropped = [shape.ids, *(one for one in shape.calendar if not (keeps_reports and REPORTED.search(one.name)))]
    if shape.elapsed and (
        context.labs or TIME.fullmatch(shape.elapsed.name) or not context.names.wanted(shape.elapsed.name)
    ):
        dropped.append(shape.elapsed)
    if not shape.columns[0].name:  # the row numbers that pandas writes
        dropped.append(shape.columns[0])
    known = ~np.isnan(times)
    stamps = np.append(np.array(["sampled" if context.labs else "time"], dtype=object), _stamps(times[known]))
    return _rewritten(sheet, table, table.rows[known], stamps, {column.index for column in dropped if column})


def _without_ending(name: str) -> str:
    path = PurePosixPath(name)
    while path.suffix[1:2].isalpha():
        path = path.with_suffix("")
    return path.name


def _id_tags(table: UndatedTable, timeline: Timeline) -> list[str]:
    if column := table.shape.ids:
        return [TagNames([*timeline.by_id_tag, *timeline.id_tags]).wanted(column.name) or column.name]
    return list(timeline.id_tags) or list(timeline.by_id_tag)[:1] or [DEFAULT_ID_TAG]


def _ids_by_name(table: UndatedTable, name: str) -> Cells:
    """Where the elapsed time begins again, so does a batch: NAME-1, NAME-2 and so on."""
    numbers = np.zeros(len(table.rows), int)
    if table.elapsed is not None and not table.shape.is_long and not _is_time_of_day(table):
        steps = np.diff(table.elapsed)
        resets = (steps < 0) & (table.elapsed[1:] <= table.elapsed[:-1] / 2)
        if np.count_nonzero(steps > 0) > 2 * np.count_nonzero(steps < 0):
            numbers[1:] = resets.cumsum()
    if not numbers.any():
        return np.full(len(numbers), name, dtype=object)
    return np.array([f"{name}-{number + 1}" for number in range(numbers[-1] + 1)], dtype=object)[numbers]


def _is_time_of_day(table: UndatedTable) -> bool:
    """As opposed to hh:mm:ss since the start, which begins near zero."""
    column, elapsed = table.shape.elapsed, table.elapsed
    if not column or elapsed is None or not is_duration(column.cells[0]) or not TIME.fullmatch(column.name):
        return False
    return bool(elapsed.max() < DAY and min(elapsed[0], elapsed[-1]) > LATE_ROWS * _step(elapsed))


def _step(elapsed: Floats) -> float:
    steps = np.abs(np.diff(elapsed))
    return float(np.median(steps[steps > 0])) if steps.any() else 0.0


def _by_batch(ids: Cells) -> list[tuple[str, Integers]]:
    codes, names = pd.factorize(ids)
    return [(names[code], rows) for code, rows in groups(codes)]


def _row_step(table: UndatedTable, timeline: Timeline) -> float:
    if len(set(timeline.row_steps)) != 1:
        raise InputError(
            f"{table.origin}: its rows have no times, so they are taken to be 'every' apart; give all the sensors the "
            "same 'every', or add a column such as 'Time (min)'"
        )
    return timeline.row_steps[0]


def _history_times(table: UndatedTable, ids: Cells, timeline: Timeline, context: ReadContext) -> Floats:
    times, batches = np.full(len(ids), np.nan), _by_batch(ids)
    id_tags = _id_tags(table, timeline)
    if table.elapsed is None:
        if table.shape.is_long:
            raise InputError(f"{table.origin}: a long table needs times; add a column such as 'Time (min)'")
        clocks = [np.arange(len(rows)) * _row_step(table, timeline) for _, rows in batches]
    else:
        clocks = [table.elapsed[rows] for _, rows in batches]
    if time_of_day := _is_time_of_day(table):
        clocks = [np.unwrap(clock, period=DAY) for clock in clocks]
    # A clock that runs on from batch to batch does not tell a batch's age.
    runs_on = len(clocks) > 1 and all(a.max() <= b.min() for a, b in pairwise(clocks))
    for (name, rows), clock in zip(batches, clocks, strict=True):
        lines = (table.rows[rows[:1]] + 1).tolist()
        if not (step := _step(np.unique(clock))):
            context.notes.add(table.origin, "a batch with only one time; not read", lines)
            continue
        zero = float(clock.min()) if time_of_day or runs_on else min(float(clock.min()), 0.0)
        if clock.min() - zero > LATE_ROWS * step and name not in timeline.made_up:
            late = f"a batch has no rows for its first {format_duration(clock.min())}; its age is taken as written"
            context.notes.add(table.origin, late, lines)
        counted_rows = len(rows) if table.elapsed is None else 0
        batch = timeline.place(table.origin, name, float(clock.max()) - zero, step, zero, counted_rows)
        times[rows] = batch.start + clock - batch.clock_at_start
        for tag in id_tags:
            timeline.by_id_tag.setdefault(tag, {})[name] = batch
    return times


def _lab_times(table: UndatedTable, ids: Cells, timeline: Timeline, context: ReadContext) -> Floats:
    times, batches = np.full(len(ids), np.nan), _by_batch(ids)
    found = timeline.find(name for name, _ in batches)
    if not found and table.ids is None and table.elapsed is None and not timeline.made_up:
        raise InputError(f"{table.origin}: nothing says when the samples were taken; add a column 'sampled' or 'Batch'")
    if unknown := [name for name, _ in batches if name not in found]:
        names = listed([f"'{printable(name)}'" for name in unknown], MAX_LISTED)
        lines = (table.rows[~pd.Series(ids).isin(found).to_numpy()] + 1).tolist()
        context.notes.add(table.origin, f"the history has no batch {names}, or has it twice; left out", lines)
    for name, rows in batches:
        if not (batch := found.get(name)):
            continue
        if table.elapsed is not None:
            ages = table.elapsed[rows] - batch.clock_at_start
            if batch.clock_at_start > 0 and is_duration(table.shape.elapsed.cells[0] if table.shape.elapsed else ""):
                ages = np.where(ages < 0, ages + DAY, ages)  # a time of day, after midnight
            own = np.where(np.isnan(ages), batch.end, batch.start + ages)
            own[(ages < 0) | (own >= batch.next_start)] = np.nan
        elif len(rows) == batch.rows:
            own = batch.start + np.arange(len(rows)) * batch.step
        elif len(rows) < MIN_BATCH_ROWS or table.shape.is_long:
            own = np.full(len(rows), batch.end)
        else:
            raise InputError(
                f"{table.origin}: batch '{printable(name)}' has {len(rows)} rows, and nothing says when each was "
                "sampled; add a column such as 'Time (h)', or keep one row a batch, with its final results"
            )
        times[rows] = own
        if np.isnan(own).any():
            why = "outside its batch, or the history lacks that batch's start or end; left out"
            context.notes.add(table.origin, why, (table.rows[rows[np.isnan(own)]] + 1).tolist())
    return times


def _stamps(times: Floats) -> Cells:
    instants = (np.nan_to_num(times) * MICROSECONDS).round().astype(np.int64).astype("datetime64[us]")
    return np.datetime_as_string(instants, "ms", timezone="UTC").astype(object)


def _rewritten(sheet: Sheet, table: UndatedTable, rows: Integers, stamps: Cells, dropped: set[int]) -> Sheet:
    """With `stamps` as its first column. Only the names and these rows stay filled, each on its own line."""
    name_row, width = table.shape.name_row, len(table.shape.columns)
    rows = np.append(name_row, rows)
    old = [index for index in range(width + 1) if index not in dropped]  # the spare one shows a row that is too long

    def text_rows(source: Iterator[list[str]]) -> Iterator[list[str]]:
        place = 0
        for number, row in enumerate(source):
            if place < len(rows) and rows[place] == number:
                yield [stamps[place], *(cell for index, cell in enumerate(row) if index not in dropped)]
                place += 1
            else:
                yield []

    def chunks(text_columns: Collection[int], decimal_mark: str | None) -> Iterator[list[ColumnData]]:
        done = 0
        for chunk in sheet.chunks({old[index - 1] for index in text_columns if index}, decimal_mark):
            count = len(chunk[0])
            places = slice(*rows.searchsorted([done, done + count]))
            kept = rows[places] - done
            done += count
            columns = [stamps[places], *(cells[kept] for index, cells in enumerate(chunk) if index not in dropped)]
            yield [_spread(column, kept, count) for column in columns]

    head = list(text_rows(iter(sheet.head)))
    return replace(sheet, head=head, chunks=chunks, rows=lambda: text_rows(sheet.rows()))


def _spread(cells: ColumnData, rows: Integers, count: int) -> ColumnData:
    """A column of `count` cells, empty but for these rows."""
    if len(rows) == count:
        return cells
    column = np.full(count, "", dtype=object) if cells.dtype == object else np.full(count, np.nan)
    column[rows] = cells
    return column
