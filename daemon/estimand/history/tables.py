"""From one table to each tag's rows.

A table is read in two passes. The first goes through it in chunks and keeps compact arrays, since only the last row may
show whether 01/02 is in January or whether 1.234 is over a thousand. The second resolves those doubts and gives the
rows their times and values. Between the two, chunks that are far denser than the scans wait in a temporary file.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from estimand.history.axes import Axis, stamp_cells
from estimand.history.batch_ids import id_in_cell, refuse_rounded_ids
from estimand.history.cells import Cells, ColumnData, Floats, Integers, Mask, as_text, filled, groups
from estimand.history.detection_limits import split_sign
from estimand.history.fields import Field
from estimand.history.labels import Label, LabelCodes, Role, compact, title_label
from estimand.history.layout import Block, Layout
from estimand.history.notes import RowError, quoted
from estimand.history.numbers import Notation, Numbers
from estimand.history.qualifiers import REJECTED, rejected_rows, signs, states_limit
from estimand.history.quality import QualityCodes, QualityColumn
from estimand.history.quality_rows import refuse_bad_quality_rows
from estimand.history.read_context import ReadContext
from estimand.history.sheets import RaggedRowsError, Sheet
from estimand.history.spool import Held
from estimand.history.stated_zones import with_row_offsets
from estimand.history.tag_rows import ALL_ROWS, Labels, Rows, TagRows
from estimand.history.time_columns import TimeColumn
from estimand.history.timestamps import Calendar, Stamps
from estimand.history.untimed_rows import MARKER, UntimedRows, no_time
from estimand.notation.quality import is_bad
from estimand.words import from_cell


class _UnresolvedRows(NamedTuple):
    """One tag's share of a chunk, while the sheet's dates and decimal marks are still open."""

    tag: str
    rows: Rows
    values: Numbers | Cells
    cells: Cells | None = None
    rejected: Mask | None = None
    labels: Labels = ()


class TableReader:
    """Reads one table: `read` is the first pass, and `resolve` the second."""

    def __init__(
        self,
        sheet: Sheet,
        layout: Layout,
        context: ReadContext,
        calendar: Calendar,
        notation: Notation,
        *,
        titled: bool = False,
    ) -> None:
        """A table that is `titled` is one of several, which their titles may tell apart."""
        self._origin = sheet.origin
        self._layout = layout
        self._blocks = layout.blocks
        self._header = layout.header.rows
        self.context = context
        self._calendar = calendar
        self.notation = notation
        for row in sheet.head[len(self._header) :]:
            self.notation.observe(row)
        self._qualities: dict[tuple[str, int | None], QualityCodes] = {}
        self._labels = {
            label: LabelCodes(sheet.origin, label)
            for block in layout.blocks
            for column in block.fields
            for label in column.labels
        }
        self._title = title_label(sheet.origin, layout.header.titles) if titled else None
        self.untimed = UntimedRows(sheet, layout, context.notes)
        self._tag_numbers: dict[str, int] = {}
        # Each of these two has an item for each block.
        self._time_columns = [
            [TimeColumn(sheet.origin, axis, context.zone) for axis in block.axes] for block in layout.blocks
        ]
        self._chunks: list[list[Held[list[_UnresolvedRows]]]] = [[] for _ in layout.blocks]

    def read(self, sheet: Sheet, decimal_mark: str | None) -> None:
        """The first pass. Without a decimal mark, a file's numbers are read from their text."""
        context = self.context
        if not self._blocks:
            return
        for index in self._layout.unnamed:
            context.notes.add(self._origin, f"column {index + 1} has values but no name; not read")
        for index in self._layout.header.extra_empty:
            context.notes.add(self._origin, f"column {index + 1} is empty and has no name; the names skip it")
        for name, cell in self._layout.formatted.items():
            if not context.is_text(name):
                fault = f"the column {name!r} has numbers with units, such as {quoted(cell)}, which are not read"
                context.notes.add(self._origin, f"{fault}; export unformatted data")
        context.declared |= {column.tag for block in self._blocks for column in block.fields if column.tag}
        if any(block.tags is not None and not block.time.date.cells for block in self._blocks):
            context.saw_empty_long_table = True
        for lines, columns in self._rows_below_header(sheet, decimal_mark):
            for block, time_columns, chunks in zip(self._blocks, self._time_columns, self._chunks, strict=True):
                chunks.append(self._read_chunk(block, time_columns, lines, columns))

    def resolve(self) -> Iterator[TagRows]:
        """The second pass. It lets go of each chunk that it has given."""
        settings, notes = self.context.settings, self.context.notes
        midnights = self._calendar.midnights(settings.date_order, notes)
        for quality in self._qualities.values():
            quality.report_unknown(notes)
        for (sampled, *reported), chunks in zip(self._time_columns, self._chunks, strict=True):
            # A report in a repeated hour is taken as the later one, which never lets a result arrive early.
            reports = reported[0].resolve(midnights, "second", notes) if reported else None
            for lines, times in sampled.resolve(midnights, settings.repeated_hour, notes):
                report_times = next(reports)[1] if reports else None
                for unresolved in chunks.pop(0)():
                    yield self._resolve_rows(unresolved, lines, times, report_times)

    def _resolve_rows(
        self, unresolved: _UnresolvedRows, lines: Integers, times: Floats, reported: Floats | None
    ) -> TagRows:
        tag, rows, raw_values, cells, rejected, labels = unresolved
        values: NDArray[Any]
        if isinstance(raw_values, Numbers):
            values = self.notation.resolve(raw_values, self.context.settings.decimal)
        else:
            values = raw_values
        reported = None if reported is None else reported[rows]
        found = TagRows(tag, self._origin, lines[rows], times[rows], values, cells, reported, rejected, labels)
        return found.only(_rows_where(~np.isnan(found.times)))

    def _text_columns(self) -> set[int]:
        """The columns whose spelling matters, even where they look like numbers."""
        indices: set[int] = set()
        for block in self._blocks:
            indices.update(index for axis in block.axes for index in axis.indices)
            if block.tags is not None:
                indices.add(block.tags)
            for column in block.fields:
                indices.update(column.text_columns)
                indices.update(
                    label.index for label in column.labels if not label.is_tag and label.role is not Role.UNKNOWN
                )
                may_hold_ids = column.tag is None and self.context.text_tags
                if may_hold_ids or (column.tag and self.context.is_text(column.tag)):
                    indices.add(column.index)
        return indices

    def _rows_below_header(self, sheet: Sheet, decimal_mark: str | None) -> Iterator[tuple[Integers, list[ColumnData]]]:
        """In chunks, with their line numbers."""
        extra_empty = self._layout.header.extra_empty
        width = max(map(len, self._header)) + len(extra_empty)
        done = 0
        for chunk in sheet.chunks(self._text_columns(), decimal_mark):
            skip = max(len(self._header) - done, 0)
            lines = np.arange(done + 1, done + 1 + len(chunk[0]), dtype=np.int32)[skip:] + sheet.lines_above
            done += len(chunk[0])
            columns = [column[skip:] for column in chunk]
            if self.context.unread_rows:
                kept = self._rows_to_read(lines, columns)
                lines, columns = lines[kept], [column[kept] for column in columns]
            for surplus in map(filled, [*columns[width:], *(columns[index] for index in extra_empty)]):
                if surplus.any():
                    fix = f"look for a '{sheet.separator}' inside a value, and put that value in quotes"
                    error = RowError(
                        self._origin, lines[surplus.argmax()], f"more cells than the header has names; {fix}"
                    )
                    raise RaggedRowsError(str(error)) from error
            yield lines, columns

    def _rows_to_read(self, lines: Integers, columns: list[ColumnData]) -> Mask:
        kept = ~np.isin(lines, [line for origin, line in self.context.unread_rows if origin == self._origin])
        for row in np.flatnonzero(~kept):
            kept[row] = not any(re.match(r"\W*\d", as_text(column[row : row + 1])[0]) for column in columns)
        return kept

    def _read_chunk(
        self, block: Block, time_columns: list[TimeColumn], lines: Integers, columns: list[ColumnData]
    ) -> Held[list[_UnresolvedRows]]:
        notes = self.context.notes
        cells = stamp_cells(block.time, columns)
        stamps = self._calendar.read(cells, lines)
        tags = np.zeros(len(lines), np.int32) if block.tags is None else self._number_tags(columns[block.tags])
        timed = stamps.dates >= 0
        if block is self._blocks[0]:
            self.untimed.look_for_titles(block, lines, columns, timed)
        self.untimed.check(block, lines, columns, cells, timed, np.flatnonzero(~timed & (tags >= 0)))
        kept = np.flatnonzero(timed & (tags >= 0))
        if block.field_names is not None:
            self._check_quality_rows(block, columns, lines, timed if block.field_names == block.tags else kept)
        lines, tags = lines[kept], tags[kept]

        found = []
        codes = self._read_labels(block, columns, kept)
        for column in block.fields:
            values, bad, rejected = self._judged_values(column, columns, kept, lines)
            labels = [(self._labels[label], codes[label]) for label in column.labels]
            if self._title:
                labels.append((self._title, np.broadcast_to(np.int16(1), len(kept))))
            names = list(self._tag_numbers)
            by_tag: Iterable[tuple[str, Rows]] = (
                [(column.tag, ALL_ROWS)]
                if column.tag
                else ((names[number], rows.astype(np.int32)) for number, rows in groups(tags))
            )
            for tag, rows in by_tag:
                read = self._read_values(tag, rows, values[rows], bad[rows], lines[rows])
                if labels or rejected is not None:
                    own = tuple((texts, compact(numbers[read.rows])) for texts, numbers in labels)
                    read = read._replace(labels=own, rejected=None if rejected is None else rejected[read.rows])
                found.append(read)

        stamps = self._with_row_offsets(stamps[kept], block.time, columns, kept, lines)
        hold = self.context.holder(stamps.rough_times(), max(len(found) // max(len(block.fields), 1), 1))
        # Among a history's times, a date alone is how a spreadsheet writes midnight.
        notes_midnight = self.context.labs or block.time.has_only_dates
        time_columns[0].add(stamps, cells[kept], lines, tags, notes if notes_midnight else None, hold)
        if block.reported:
            cells = stamp_cells(block.reported, columns)[kept]
            stamps = self._with_row_offsets(self._calendar.read(cells, lines), block.reported, columns, kept, lines)
            has_value = np.zeros(len(kept), bool)
            for unresolved in found:
                has_value[unresolved.rows] = True
            for row in np.flatnonzero((stamps.dates < 0) & filled(cells) & has_value):
                if not is_bad(cells[row]):
                    raise no_time(self._origin, lines[row], cells[row])
            time_columns[1].add(stamps, cells, lines, tags, notes)
        return hold(found)

    def _with_row_offsets(
        self, stamps: Stamps, axis: Axis, columns: list[ColumnData], kept: Integers, lines: Integers
    ) -> Stamps:
        if not axis.row_zones:
            return stamps
        cells = columns[axis.row_zones.index][kept]
        return with_row_offsets(stamps, axis, cells, lines, self.context.zone, self._origin, self.context.notes)

    def _check_quality_rows(
        self, block: Block, columns: list[ColumnData], lines: Integers, rows: Mask | Integers
    ) -> None:
        assert block.field_names is not None
        fields, values = (as_text(columns[index][rows]) for index in (block.field_names, block.fields[0].index))
        also_good = self.context.settings.good_quality
        refuse_bad_quality_rows(fields, values, lines[rows], self._origin, self.context.names, also_good)

    def _read_labels(self, block: Block, columns: list[ColumnData], kept: Integers) -> dict[Label, Integers]:
        labels = {label for column in block.fields for label in column.labels}
        return {label: self._labels[label].read(columns[label.index][kept]) for label in labels}

    def _judged_values(
        self, column: Field, columns: list[ColumnData], kept: Integers, lines: Integers
    ) -> tuple[ColumnData, Mask, Mask | None]:
        """The values with any sign of a limit before them, which are bad and, for labs, which are rejected."""
        values = columns[column.index][kept]
        for index in column.other_types:
            values, other = as_text(values), as_text(columns[index][kept])
            values = np.where(_is_null(values) & ~_is_null(other), other, values)
        for index in column.printed:
            printed = as_text(columns[index][kept])
            values = np.where(np.array(list(map(states_limit, printed)), bool), printed, as_text(values))
        bad, rejected = np.zeros(len(kept), bool), np.zeros(len(kept), bool)
        for quality in column.qualities:
            bad |= self._quality(quality).bad(as_text(columns[quality.index][kept]), lines)
        for status in column.rejections:
            rejected |= rejected_rows(status.name, as_text(columns[status.index][kept]))
        for qualifier in column.qualifiers:
            cells = as_text(columns[qualifier.index][kept])
            marks = signs(qualifier.name, cells, lines, self._origin, self.context.notes)
            rejected |= marks == REJECTED
            if len(rows := np.flatnonzero((marks != "") & (marks != REJECTED) & filled(values))):
                values = as_text(values)
                values[rows] = [
                    cell if split_sign(cell)[0] else mark + cell
                    for mark, cell in zip(marks[rows], values[rows], strict=True)
                ]
        # A rejected result keeps its number, by which it withdraws the same result in an earlier row.
        return (values, bad & ~rejected, rejected) if self.context.labs else (values, bad | rejected, None)

    def _quality(self, column: QualityColumn) -> QualityCodes:
        kind = column.word, column.full_scale
        if kind not in self._qualities:
            self._qualities[kind] = QualityCodes(self._origin, column, self.context.settings.good_quality)
        return self._qualities[kind]

    def _number_tags(self, column: ColumnData) -> Integers:
        """A number for each row's tag, or -1 if it is not wanted."""
        codes, names = pd.factorize(as_text(column, verbatim=True))
        tags = [None if MARKER.fullmatch(name) else self.context.names.take(name) for name in names]
        numbers = [self._tag_numbers.setdefault(tag, len(self._tag_numbers)) if tag else -1 for tag in tags]
        return np.array(numbers, np.int32)[codes]

    def _read_values(self, tag: str, rows: Rows, column: ColumnData, bad: Mask, lines: Integers) -> _UnresolvedRows:
        """`column`, `bad` and `lines` are those of the tag's `rows`. An empty cell is no sample."""
        self.context.declared.add(tag)
        if self.context.is_text(tag):
            cells = as_text(column, verbatim=True)
            present = _rows_where(filled(cells) | bad)
            refuse_rounded_ids(cells, lines, self._origin)
            codes, texts = pd.factorize(cells[present])
            ids = np.array([None if is_bad(text) else id_in_cell(from_cell(text)) for text in texts], object)[codes]
            ids[bad[present]] = None
            return _UnresolvedRows(tag, _subset(rows, present), ids)
        if self.context.labs:
            cells = as_text(column)
            unsigned = np.array([split_sign(cell)[1] for cell in cells], dtype=object)
            numbers, has_text = self.notation.read(unsigned, lines)
            numbers.values[bad] = np.nan
            present = _rows_where(has_text)
            return _UnresolvedRows(tag, _subset(rows, present), numbers[present], cells[present])
        numbers, has_text = self.notation.read(column, lines)
        numbers.values[bad] = np.nan
        present = _rows_where(has_text | bad)
        return _UnresolvedRows(tag, _subset(rows, present), numbers[present])


def _is_null(cells: Cells) -> Mask:
    return np.asarray((cells == "") | (cells == "NULL") | (cells == "null"))


def _rows_where(mask: Mask) -> Rows:
    return ALL_ROWS if mask.all() else np.flatnonzero(mask).astype(np.int32)


def _subset(rows: Rows, chosen: Rows) -> Rows:
    return chosen if isinstance(rows, slice) else rows[chosen]
