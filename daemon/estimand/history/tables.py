"""From a source's sheets to each tag's rows.

A sheet is read in two passes. The first goes through it in chunks and keeps compact arrays, since only the last row may
show whether 01/02 is in January or whether 1.234 is over a thousand. The second resolves those doubts and gives the
rows their times and values.

Where the first rows show the decimal mark, pandas parses the plain numbers, which is several times quicker. In the rare
sheet whose later rows put that mark in doubt, the first pass is made again on the text.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from estimand.config.files import Files
from estimand.engine.types import batch_id
from estimand.errors import InputError
from estimand.history.cells import Cells, ColumnData, Floats, Integers, Mask, TagNames, as_text, filled, groups, tidy
from estimand.history.detection_limits import split_sign
from estimand.history.header import NoTableError
from estimand.history.layout import Block, Layout, find_layout
from estimand.history.notes import Notes, Origin, quoted
from estimand.history.numbers import Notation, Numbers
from estimand.history.quality import QualityCodes
from estimand.history.sheets import Sheet
from estimand.history.time_columns import TimeColumn, stamp_cells
from estimand.history.timestamps import Calendar
from estimand.notation.quality import is_bad
from estimand.words import from_cell

MARKER = re.compile(r"\s*\$RT_\w+\$\s*")  # WinCC logs its own starts and stops among the tags

# A slice selects without a copy, so the tags of a wide table can share one array of times.
Rows = Integers | slice
ALL_ROWS = slice(None)


@dataclass
class ReadContext:
    """What to read, and what the reading has found out so far."""

    names: TagNames
    settings: Files
    zone: tzinfo | None
    text_tags: Collection[str] = ()
    labs: bool = False
    notes: Notes = field(default_factory=Notes)
    saw_empty_long_table: bool = False
    """A long table without rows names no tags, so it may stand for any."""
    declared: set[str] = field(default_factory=set)
    """The wanted tags that the sources name, with or without values."""


class TagRows(NamedTuple):
    """Consecutive rows of one tag."""

    tag: str
    origin: Origin
    lines: Integers
    times: Floats
    values: NDArray[Any]
    cells: Cells | None
    """The values as written; for labs only."""
    reported: Floats | None


class _UnresolvedRows(NamedTuple):
    """One tag's share of a chunk, while the sheet's dates and decimal marks are still open."""

    tag: str
    rows: Rows
    values: Numbers | Cells
    cells: Cells | None


def read_sheets(sheets: Iterable[Sheet], context: ReadContext) -> Iterator[TagRows]:
    """The sheets of one source, of which at least one must hold a table."""
    without_table: list[tuple[Origin, NoTableError]] = []
    has_table = False
    for sheet in sheets:
        try:
            layout = find_layout(sheet, context.names, labs=context.labs)
        except NoTableError as error:
            without_table.append((sheet.origin, error))
            continue
        has_table = True
        yield from _read_table(sheet, layout, context)
        if sheet.assumed_western and context.names.takes_all and not all(map(str.isascii, context.names.seen)):
            fix = "if names look garbled, set 'files.encoding' in the config, such as cp1251"
            context.notes.add(sheet.origin, f"is not Unicode, and was read as cp1252; {fix}")
    if not has_table:
        raise without_table[0][1]
    for origin, _ in without_table:
        context.notes.add(origin, "no table with a column of times; not read")


def _read_table(sheet: Sheet, layout: Layout, context: ReadContext) -> Iterator[TagRows]:
    table = _Table(sheet, layout, context)
    # A lab's notes quote its cells as they are written.
    mark = None if context.labs else table.notation.certain_decimal_mark()
    table.read(mark)
    if mark and not table.notation.is_decimal(mark):
        table = _Table(sheet, layout, context)
        table.read(None)
    return table.resolve()


class _Table:
    def __init__(self, sheet: Sheet, layout: Layout, context: ReadContext) -> None:
        self._sheet = sheet
        self._origin = sheet.origin
        self._blocks = layout.blocks
        self._header = [[tidy(cell) for cell in row] for row in layout.header]
        self._context = context
        self._calendar = Calendar(sheet.origin)
        self.notation = Notation(sheet.origin, sheet.separator)
        for row in sheet.head[len(layout.header) :]:
            self.notation.observe(row)
        self._qualities: dict[str, QualityCodes] = {}
        self._tag_numbers: dict[str, int] = {}
        # By time column, the first row with values but no time: a footer, unless more data follows.
        self._footers: dict[int, tuple[int, str]] = {}
        # Each of these two has an item for each block.
        self._time_columns = [
            [TimeColumn(sheet.origin, axis, context.zone) for axis in block.axes] for block in layout.blocks
        ]
        self._chunks: list[list[list[_UnresolvedRows]]] = [[] for _ in layout.blocks]

    def read(self, decimal_mark: str | None) -> None:
        """The first pass. Without a decimal mark, a file's numbers are read from their text."""
        context = self._context
        if not self._blocks:
            context.notes.add(self._origin, "has none of the tags; not read")
            return
        context.declared |= {column.tag for block in self._blocks for column in block.fields if column.tag}
        if any(block.tags is not None and not block.time.date.cells for block in self._blocks):
            context.saw_empty_long_table = True
        for lines, columns in self._rows_below_header(decimal_mark):
            for block, time_columns, chunks in zip(self._blocks, self._time_columns, self._chunks, strict=True):
                chunks.append(self._read_chunk(block, time_columns, lines, columns))

    def resolve(self) -> Iterator[TagRows]:
        """The second pass. It lets go of each chunk that it has given."""
        settings, notes = self._context.settings, self._context.notes
        midnights = self._calendar.midnights(settings.date_order, notes)
        for quality in self._qualities.values():
            quality.report_unknown(notes)
        for (sampled, *reported), chunks in zip(self._time_columns, self._chunks, strict=True):
            # A report in a repeated hour is taken as the later one, which never lets a result arrive early.
            reports = reported[0].resolve(midnights, "second", notes) if reported else None
            for lines, times in sampled.resolve(midnights, settings.repeated_hour, notes):
                report_times = next(reports)[1] if reports else None
                for unresolved in chunks.pop(0):
                    yield self._resolve_rows(unresolved, lines, times, report_times)

    def _resolve_rows(
        self, unresolved: _UnresolvedRows, lines: Integers, times: Floats, reported: Floats | None
    ) -> TagRows:
        tag, rows, raw_values, cells = unresolved
        values: NDArray[Any]
        if isinstance(raw_values, Numbers):
            values = self.notation.resolve(raw_values, self._context.settings.decimal)
        else:
            values = raw_values
        timed = _rows_where(~np.isnan(times[rows]))
        return TagRows(
            tag,
            self._origin,
            lines[rows][timed],
            times[rows][timed],
            values[timed],
            None if cells is None else cells[timed],
            None if reported is None else reported[rows][timed],
        )

    def _text_columns(self) -> set[int]:
        """The columns whose spelling matters, even where they look like numbers."""
        indices: set[int] = set()
        for block in self._blocks:
            indices.update(column.index for axis in block.axes for column in axis.columns)
            if block.tags is not None:
                indices.add(block.tags)
            for column in block.fields:
                indices.update(index for index, _ in column.qualities)
                may_hold_ids = column.tag is None and self._context.text_tags
                if may_hold_ids or column.tag in self._context.text_tags:
                    indices.add(column.index)
        return indices

    def _rows_below_header(self, decimal_mark: str | None) -> Iterator[tuple[Integers, list[ColumnData]]]:
        """In chunks, with their line numbers."""
        width = max(map(len, self._header))
        done = 0
        for chunk in self._sheet.chunks(self._text_columns(), decimal_mark):
            skip = max(len(self._header) - done, 0)
            lines = np.arange(done + 1, done + 1 + len(chunk[0]), dtype=np.int32)[skip:]
            done += len(chunk[0])
            columns = [column[skip:] for column in chunk]
            for surplus in map(filled, columns[width:]):
                if surplus.any():
                    raise InputError(
                        f"{self._origin.at(lines[surplus.argmax()])}: more cells than the header has names; "
                        f"look for a '{self._sheet.separator}' inside a value, and put that value in quotes"
                    )
            yield lines, columns

    def _read_chunk(
        self, block: Block, time_columns: list[TimeColumn], lines: Integers, columns: list[ColumnData]
    ) -> list[_UnresolvedRows]:
        notes = self._context.notes
        cells = stamp_cells(block.time, columns)
        stamps = self._calendar.read(cells, lines)
        tags = np.zeros(len(lines), np.int32) if block.tags is None else self._number_tags(columns[block.tags])
        timed = stamps.dates >= 0
        self._check_untimed(block, lines, columns, cells, timed, np.flatnonzero(~timed & (tags >= 0)))
        kept = np.flatnonzero(timed & (tags >= 0))
        lines, tags = lines[kept], tags[kept]

        found = []
        for column in block.fields:
            bad = np.zeros(len(kept), bool)
            for index, heading in column.qualities:
                bad |= self._quality(heading).bad(as_text(columns[index][kept]), lines)
            values = columns[column.index][kept]
            if column.tag:
                found.append(self._read_values(column.tag, ALL_ROWS, values, bad, lines))
                continue
            names = list(self._tag_numbers)
            for number, rows in groups(tags):
                rows = rows.astype(np.int32)
                found.append(self._read_values(names[number], rows, values[rows], bad[rows], lines[rows]))

        time_columns[0].add(stamps[kept], cells[kept], lines, tags, notes if self._context.labs else None)
        if block.reported:
            cells = stamp_cells(block.reported, columns)[kept]
            stamps = self._calendar.read(cells, lines)
            has_value = np.zeros(len(kept), bool)
            for unresolved in found:
                has_value[unresolved.rows] = True
            for row in np.flatnonzero((stamps.dates < 0) & filled(cells) & has_value):
                if not is_bad(cells[row]):
                    raise self._no_time(lines[row], cells[row])
            time_columns[1].add(stamps, cells, lines, tags, notes)
        return found

    def _quality(self, heading: str) -> QualityCodes:
        if heading not in self._qualities:
            self._qualities[heading] = QualityCodes(self._origin, heading, self._context.settings.good_quality)
        return self._qualities[heading]

    def _number_tags(self, column: ColumnData) -> Integers:
        """A number for each row's tag, or -1 if it is not wanted."""
        codes, names = pd.factorize(as_text(column, verbatim=True))
        tags = [None if MARKER.fullmatch(name) else self._context.names.take(name) for name in names]
        numbers = [self._tag_numbers.setdefault(tag, len(self._tag_numbers)) if tag else -1 for tag in tags]
        return np.array(numbers, np.int32)[codes]

    def _check_untimed(
        self, block: Block, lines: Integers, columns: list[ColumnData], cells: Cells, timed: Mask, untimed: Integers
    ) -> None:
        """A row without a time must be empty, repeat the header, or close the table under a label such as Total."""
        key = block.time.date.index
        has_value = np.any([filled(columns[column.index][untimed]) for column in block.fields], axis=0)
        for row in untimed[has_value]:
            written = [tidy(as_text(column[row : row + 1], verbatim=True)[0]) for column in columns]
            if any(written[: len(heading)] == heading for heading in self._header if any(heading)):
                continue
            labelled = any(re.match(r"[\W_]*[^\W\d]", cell) for cell in written)
            if cells[row].strip()[:1].isdigit() or not labelled or lines[row] == len(self._header) + 1:
                raise self._no_time(lines[row], cells[row])
            self._footers.setdefault(key, (lines[row], cells[row]))
            self._context.notes.add(self._origin, "below the table and without a time; not read", [lines[row]])
        if key in self._footers and lines[timed].max(initial=0) > self._footers[key][0]:
            raise self._no_time(*self._footers[key])

    def _no_time(self, line: int, cell: str) -> InputError:
        fault = f"{quoted(cell)} is not a time" if cell.strip() else "the row has no time"
        return InputError(f"{self._origin.at(line)}: {fault}; write it like 2025-03-01 14:30:00, or delete the row")

    def _read_values(self, tag: str, rows: Rows, column: ColumnData, bad: Mask, lines: Integers) -> _UnresolvedRows:
        """`column`, `bad` and `lines` are those of the tag's `rows`. An empty cell is no sample."""
        self._context.declared.add(tag)
        if tag in self._context.text_tags:
            cells = as_text(column, verbatim=True)
            present = _rows_where(filled(cells) | bad)
            codes, texts = pd.factorize(cells[present])
            ids = np.array([self._batch_id(text, cells, lines) for text in texts], dtype=object)[codes]
            ids[bad[present]] = None
            return _UnresolvedRows(tag, _subset(rows, present), ids, None)
        if self._context.labs:
            cells = as_text(column)
            unsigned = np.array([split_sign(cell)[1] for cell in cells], dtype=object)
            numbers, has_text = self.notation.read(unsigned, lines)
            numbers.values[bad] = np.nan
            present = _rows_where(has_text)
            return _UnresolvedRows(tag, _subset(rows, present), numbers[present], cells[present])
        numbers, has_text = self.notation.read(column, lines)
        numbers.values[bad] = np.nan
        present = _rows_where(has_text | bad)
        return _UnresolvedRows(tag, _subset(rows, present), numbers[present], None)

    def _batch_id(self, text: str, cells: Cells, lines: Integers) -> str | None:
        if re.fullmatch(r"\s*\d[.,]\d{1,5}E\+1\d\s*", text):
            raise InputError(
                f"{self._origin.at(lines[(cells == text).argmax()])}: a spreadsheet has rounded the batch id "
                f"{quoted(text)}; export it again, with that column as text"
            )
        return None if is_bad(text) else batch_id(re.sub(r"^\s*(\d+),(?!000\b)0+\s*$", r"\1", from_cell(text)))


def _rows_where(mask: Mask) -> Rows:
    return ALL_ROWS if mask.all() else np.flatnonzero(mask).astype(np.int32)


def _subset(rows: Rows, chosen: Rows) -> Rows:
    return chosen if isinstance(rows, slice) else rows[chosen]
