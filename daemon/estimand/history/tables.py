"""From a file's sheets to each tag's rows."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from estimand.config.files import Files
from estimand.engine.types import batch_id
from estimand.errors import InputError
from estimand.history.cells import Cells, Floats, Integers, Mask, Names, filled, groups, tidy
from estimand.history.detection_limits import split_sign
from estimand.history.layout import Block, Layout, NoTableError, find_layout
from estimand.history.notes import Notes, quoted
from estimand.history.numbers import Notation, Numbers
from estimand.history.quality import Quality, is_bad
from estimand.history.sheets import Sheet, open_sheets
from estimand.history.time_columns import Timeline, stamp_cells
from estimand.history.timestamps import Calendar

MARKER = re.compile(r"\s*\$RT_\w+\$\s*")  # WinCC logs its own starts and stops among the tags


@dataclass
class Job:
    """What to read, and what the reading has found out so far."""

    names: Names
    settings: Files
    zone: tzinfo | None
    text_tags: Collection[str] = ()
    labs: bool = False
    notes: Notes = field(default_factory=Notes)
    open_ended: bool = False
    """A long table without rows has been met; it may stand for any tag."""
    declared: set[str] = field(default_factory=set)
    """The wanted tags that the files name, with or without values."""


class TagRows(NamedTuple):
    """Consecutive rows of one tag."""

    tag: str
    source: str
    lines: Integers
    times: Floats
    values: NDArray[Any]
    cells: Cells | None
    """The values as written; for labs only."""
    reported: Floats | None


class _Piece(NamedTuple):
    """One tag's share of a chunk, while the sheet's dates and decimal marks are still open."""

    tag: str
    rows: Integers
    values: Numbers | Cells
    cells: Cells | None


def read_tracks(path: Path, job: Job) -> Iterator[TagRows]:
    faults: list[tuple[str, NoTableError]] = []
    found = False
    for sheet in open_sheets(path, job.settings.encoding):
        try:
            layout = find_layout(sheet, job.names, labs=job.labs)
        except NoTableError as fault:
            faults.append((sheet.source, fault))
            continue
        found = True
        yield from _Table(sheet, layout, job).tracks()
        if sheet.assumed_western and job.names.takes_all and not all(map(str.isascii, job.names.seen)):
            fix = "if names look garbled, set 'files.encoding' in the config, such as cp1251"
            job.notes.add(sheet.source, f"is not Unicode, and was read as cp1252; {fix}")
    if not found:
        raise faults[0][1] if faults else InputError(f"{path}: the workbook has no sheets")
    for source, _ in faults:
        job.notes.add(source, "no table with a column of times; not read")


class _Table:
    def __init__(self, sheet: Sheet, layout: Layout, job: Job) -> None:
        self._sheet, self._layout, self._job, self._source = sheet, layout, job, sheet.source
        self._calendar = Calendar(sheet.source)
        self._notation = Notation(sheet.source, sheet.separator)
        self._qualities: dict[str, Quality] = {}
        self._codes: dict[str, int] = {}
        self._header = [[tidy(cell) for cell in row] for row in layout.header]
        # The first row with values but no time, by time column: a footer, unless more data follows.
        self._loose: dict[int, tuple[int, str]] = {}

    def tracks(self) -> Iterator[TagRows]:
        job, blocks = self._job, self._layout.blocks
        job.declared |= {column.tag for block in blocks for column in block.fields if column.tag}
        timelines = [
            [Timeline(self._source, axis, job.zone) for axis in (block.time, block.reported) if axis]
            for block in blocks
        ]
        pieces: list[list[list[_Piece]]] = [[] for _ in blocks]
        for lines, columns in self._chunks():
            for block, own, found in zip(blocks, timelines, pieces, strict=True):
                found.append(self._read(block, own, lines, columns))
        if not blocks:
            job.notes.add(self._source, "has none of the tags; not read")
        job.open_ended |= any(block.tags is not None and not block.time.date.cells for block in blocks)
        midnights = self._calendar.midnights(job.settings.date_order, job.notes)
        for quality in self._qualities.values():
            quality.settle(job.notes)
        for (time, *reported), found in zip(timelines, pieces, strict=True):
            # A report in a repeated hour is taken as the later one, which never lets a result arrive early.
            reports = reported[0].settle(midnights, "second", job.notes) if reported else None
            for lines, times in time.settle(midnights, job.settings.repeated_hour, job.notes):
                report = next(reports)[1] if reports else None
                yield from (self._track(piece, lines, times, report) for piece in found.pop(0))

    def _track(self, piece: _Piece, lines: Integers, times: Floats, reported: Floats | None) -> TagRows:
        values: NDArray[Any] = (
            self._notation.settle(piece.values, self._job.settings.decimal)
            if isinstance(piece.values, Numbers)
            else piece.values
        )
        kept = ~np.isnan(times[piece.rows])
        rows = piece.rows[kept]
        cells = None if piece.cells is None else piece.cells[kept]
        report = None if reported is None else reported[rows]
        return TagRows(piece.tag, self._source, lines[rows], times[rows], values[kept], cells, report)

    def _chunks(self) -> Iterator[tuple[Integers, list[Cells]]]:
        """The rows below the header, with their line numbers."""
        width, done = max(map(len, self._header)), 0
        for row in self._sheet.head[len(self._header) :]:
            self._notation.observe(row)
        for columns in self._sheet.chunks() if self._layout.blocks else ():
            skip = max(len(self._header) - done, 0)
            lines = np.arange(done + 1, done + 1 + len(columns[0]), dtype=np.int32)[skip:]
            done += len(columns[0])
            for cells in columns[width:]:
                if "".join(cells[skip:].tolist()).strip():
                    raise InputError(
                        f"{self._source}, line {lines[filled(cells[skip:]).argmax()]}: more cells than the header has "
                        f"names; look for a '{self._sheet.separator}' inside a value, and put that value in quotes"
                    )
            yield lines, [cells[skip:] for cells in columns]

    def _read(self, block: Block, timelines: list[Timeline], lines: Integers, columns: list[Cells]) -> list[_Piece]:
        cells = stamp_cells(block.time, columns)
        stamps = self._calendar.read(cells, lines)
        tags = np.zeros(len(lines), np.int32) if block.tags is None else self._tag_codes(columns[block.tags])
        timed = stamps.dates >= 0
        self._check_untimed(block, lines, columns, cells, timed, np.flatnonzero(~timed & (tags >= 0)))
        kept = np.flatnonzero(timed & (tags >= 0))
        lines, tags, spelt = lines[kept], tags[kept], list(self._codes)
        pieces = []
        for column in block.fields:
            bad = np.zeros(len(kept), bool)
            for index, word in column.qualities:
                quality = self._qualities.setdefault(word, Quality(self._source, word, self._job.settings.good_quality))
                bad |= quality.bad(columns[index][kept], lines)
            values = columns[column.index][kept]
            for code, rows in [(0, np.arange(len(kept)))] if column.tag else groups(tags):
                pieces.append(self._piece(column.tag or spelt[code], rows, values[rows], bad[rows], lines[rows]))
        timelines[0].add(stamps[kept], cells[kept], lines, tags, self._job.notes if self._job.labs else None)
        if block.reported:
            cells = stamp_cells(block.reported, columns)[kept]
            stamps = self._calendar.read(cells, lines)
            for row in np.flatnonzero((stamps.dates < 0) & filled(cells)):
                if any(row in piece.rows for piece in pieces) and not is_bad(cells[row]):
                    raise self._no_time(lines[row], cells[row])
            timelines[1].add(stamps, cells, lines, tags, self._job.notes)
        return pieces

    def _tag_codes(self, cells: Cells) -> Integers:
        """A number for each row's tag, or -1 if it is not wanted."""
        codes, names = pd.factorize(cells)
        tags = [None if MARKER.fullmatch(name) else self._job.names.take(name) for name in names]
        return np.array([self._codes.setdefault(t, len(self._codes)) if t else -1 for t in tags], np.int32)[codes]

    def _check_untimed(
        self, block: Block, lines: Integers, columns: list[Cells], cells: Cells, timed: Mask, rows: Integers
    ) -> None:
        """A row without a time must be empty, repeat the header, or close the table under a label such as Total."""
        key = block.time.date.index
        for row in rows[np.any([filled(columns[column.index][rows]) for column in block.fields], axis=0)]:
            written = [tidy(column[row]) for column in columns]
            if any(written[: len(heading)] == heading for heading in self._header if any(heading)):
                continue
            labelled = any(re.match(r"[\W_]*[^\W\d]", cell) for cell in written)
            if cells[row].strip()[:1].isdigit() or not labelled or lines[row] == len(self._header) + 1:
                raise self._no_time(lines[row], cells[row])
            self._loose.setdefault(key, (lines[row], cells[row]))
            self._job.notes.add(self._source, "below the table and without a time; not read", [lines[row]])
        if key in self._loose and lines[timed].max(initial=0) > self._loose[key][0]:
            raise self._no_time(*self._loose[key])

    def _no_time(self, line: int, cell: str) -> InputError:
        fault = f"{quoted(cell)} is not a time" if cell.strip() else "the row has no time"
        return InputError(f"{self._source}, line {line}: {fault}; write it like 2025-03-01 14:30:00, or delete the row")

    def _piece(self, tag: str, rows: Integers, cells: Cells, bad: Mask, lines: Integers) -> _Piece:
        self._job.declared.add(tag)
        rows = rows.astype(np.int32)
        if tag in self._job.text_tags:
            present = filled(cells) | bad
            codes, texts = pd.factorize(cells[present])
            ids = np.array([self._batch_id(text, cells, lines) for text in texts], dtype=object)[codes]
            ids[bad[present]] = None
            return _Piece(tag, rows[present], ids, None)
        labs = self._job.labs
        plain = np.array([split_sign(cell)[1] for cell in cells], dtype=object) if labs else cells
        numbers, present = self._notation.read(plain, lines)
        numbers.values[bad] = np.nan
        present |= bad & (not labs)
        return _Piece(tag, rows[present], numbers[present], cells[present] if labs else None)

    def _batch_id(self, text: str, cells: Cells, lines: Integers) -> str | None:
        if re.fullmatch(r"\s*\d[.,]\d{1,5}E\+1\d\s*", text):
            raise InputError(
                f"{self._source}, line {lines[(cells == text).argmax()]}: a spreadsheet has rounded the batch id "
                f"{quoted(text)}; export it again, with that column as text"
            )
        return None if is_bad(text) else batch_id(re.sub(r"^\s*(\d+),(?!000\b)0+\s*$", r"\1", text))
