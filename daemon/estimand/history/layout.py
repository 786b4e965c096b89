"""Which columns of a sheet hold times, tags, values and qualities."""

from contextlib import suppress
from dataclasses import dataclass, replace

import pandas as pd

from estimand.errors import InputError
from estimand.history.axes import Axis, find_axes
from estimand.history.cells import TagNames, as_text, tidy
from estimand.history.fields import Field, long_field, wide_fields
from estimand.history.header import Column, Header, find_header, no_table
from estimand.history.headings import (
    END,
    INFLUX_FIELD,
    OFFSET,
    QUALITY,
    REPORTED,
    SAMPLED,
    SOURCE,
    TIME,
    TIME_OF_TAG,
)
from estimand.history.labels import MAX_LABELS
from estimand.history.quality_columns import stem
from estimand.history.sheets import HEAD_ROWS, RaggedRowsError, Sheet
from estimand.history.units import is_formatted
from estimand.notation.numbers import is_number
from estimand.notation.stamps import states


@dataclass(frozen=True)
class Block:
    """Values that share their times. A wide or long table is one block; a side-by-side table has several."""

    time: Axis
    fields: list[Field]
    tags: int | None = None
    """The column that names each row's tag, in a long table."""
    reported: Axis | None = None
    field_names: int | None = None
    """InfluxDB's column `_field`, by which a row may hold the quality of another."""

    @property
    def axes(self) -> list[Axis]:
        return [self.time, self.reported] if self.reported else [self.time]


@dataclass(frozen=True)
class Layout:
    """Where a sheet's table has its parts."""

    header: Header
    blocks: list[Block]
    first_times: int
    """The first column of times, whether or not its values are wanted."""
    unnamed: list[int]
    """Columns whose values vary, and cannot be read for want of a name."""
    formatted: dict[str, str]
    """By heading, a cell of each column whose numbers are written with their units."""


def find_layout(sheet: Sheet, names: TagNames, *, labs: bool) -> Layout:
    header = find_header(sheet, names, labs=labs)
    columns = header.columns
    axes = find_axes(header, names)
    if not axes:
        raise no_table(sheet)
    first = axes[0]
    timing = {index for axis in axes for index in axis.indices}
    others = [column for column in columns if column.index not in timing and (column.name or column.cells)]
    others = _with_later_words(sheet, header, others, labs)
    reported = next((axis for axis in axes if REPORTED.search(axis.name)), None) if labs else None
    axes = [axis for axis in axes if axis is not reported]
    if not axes:
        raise InputError(f"{sheet.origin}: no column says when the samples were taken; add one named 'sampled'")
    if long_table := long_field(sheet.origin, others, names, labs=labs):
        tags, values = long_table
        field_names = next((c.index for c in others if INFLUX_FIELD.fullmatch(c.name)), None)
        block = Block(_main_axis(sheet, axes, labs), [values], tags, reported, field_names)
        return Layout(header, [block], first.date.index, [], _formatted([columns[values.index]]))

    _refuse_values_without_times(sheet, columns, axes[0], others)
    headings = [column.name for column in others]
    blocks, unnamed = [], []
    for candidates, value_columns in _with_own_times(_side_by_side(axes, others, labs)):
        axis = _main_axis(sheet, candidates, labs)
        if fields := list(wide_fields(sheet.origin, value_columns, axis.date, headings, names, labs=labs)):
            blocks.append(Block(axis, fields, None, reported))
        if len(value_columns) > 1:
            unnamed += [column.index for column in value_columns if _lacks_name(column)]
    read = [columns[field.index] for block in blocks for field in block.fields]
    return Layout(header, blocks, first.date.index, unnamed, _formatted(read))


def _formatted(columns: list[Column]) -> dict[str, str]:
    return {column.name: cell for column in columns if (cell := next(filter(is_formatted, column.cells), None))}


def _lacks_name(column: Column) -> bool:
    numbers_rows = column.index == 0 and all(map(str.isdigit, column.cells))
    return not column.name and len(set(filter(is_number, column.cells))) > 1 and not numbers_rows


def _with_later_words(sheet: Sheet, header: Header, columns: list[Column], labs: bool) -> list[Column]:
    """The first '<' or 'Rejected', or a blank status's first 'Bad', may come long after the first rows."""
    if labs:
        undecided = [column for column in columns if not any(map(is_number, column.cells))]
    else:
        undecided = [column for column in columns if not column.cells and QUALITY.fullmatch(column.name)]
    later: dict[int, dict[str, None]] = {column.index: {} for column in undecided}
    if len(sheet.head) < HEAD_ROWS or not later:
        return columns
    with suppress(RaggedRowsError):  # the reading proper deals with that
        for chunk in sheet.chunks(later, "."):
            for index, words in later.items():
                if len(words) < MAX_LABELS:
                    words.update(dict.fromkeys(map(tidy, pd.unique(as_text(chunk[index], verbatim=True)))))
    above = {tidy(cell) for row in header.rows for cell in row} | {""}
    extended = []
    for column in columns:
        known = above | set(column.cells)
        extended.append(
            replace(column, cells=(*column.cells, *(w for w in later.get(column.index, ()) if w not in known)))
        )
    return extended


def _main_axis(sheet: Sheet, axes: list[Axis], labs: bool) -> Axis:
    """Of several times for one row, the one at which its values held."""
    if labs:
        axes = [axis for axis in axes if SAMPLED.search(axis.name)] or axes
    if labs and len(axes) > 1:
        exact = [axis for axis in axes if axis.date.name.lower() == "sampled"]
        if not exact:
            listed = " or ".join(repr(axis.name.strip()) for axis in axes)
            raise InputError(f"{sheet.origin}: {listed} could be the sampling time; name the right column 'sampled'")
        return exact[0]

    def score(axis: Axis) -> tuple[bool, ...]:
        absolute = bool(OFFSET.search(axis.name)) or any(states(cell, "zone") for cell in axis.date.cells[:1])
        # An average over a period is known only at its end. OPC UA's source stamp goes before its server's.
        is_end, is_source = (bool(pattern.search(axis.name)) for pattern in (END, SOURCE))
        return not axis.repetitive, axis.date.called(TIME), absolute, is_end, is_source

    return max(axes, key=score)


def _refuse_values_without_times(sheet: Sheet, columns: list[Column], first: Axis, others: list[Column]) -> None:
    """Values that an empty column parts from the first table have lost their own times."""
    left = [column for column in others if column.index < first.date.index and any(map(is_number, column.cells))]
    parted = left and any(not c.name and not c.cells for c in columns[left[-1].index : first.date.index])
    if parted and others[-1].index > first.date.index:
        raise InputError(f"{sheet.origin}: the column {left[-1].name!r} has no times beside it; add them, or delete it")


def _side_by_side(axes: list[Axis], others: list[Column], labs: bool) -> list[tuple[list[Axis], list[Column]]]:
    """Each run of time columns, with the values that follow it."""
    if labs and len({axis.name for axis in axes}) > 1:
        return [(axes, others)]
    # A column such as the batch's start time says nothing of the values beside it.
    axes = [axis for axis in axes if not axis.repetitive or axis.date.called(TIME)] or axes
    places: list[tuple[int, Axis | Column]] = [(axis.date.index, axis) for axis in axes]
    row = [item for _, item in sorted(places + [(c.index, c) for c in others], key=lambda place: place[0])]
    runs: list[tuple[list[Axis], list[Column]]] = [([], [])]
    for item in row[::-1] if isinstance(row[0], Column) and isinstance(row[-1], Axis) else row:
        if isinstance(item, Column):
            runs[-1][1].append(item)
        elif all(runs[-1]):
            runs.append(([item], []))
        else:
            runs[-1][0].append(item)
    return [(candidates, sorted(own, key=lambda column: column.index)) for candidates, own in runs]


def _with_own_times(runs: list[tuple[list[Axis], list[Column]]]) -> list[tuple[list[Axis], list[Column]]]:
    """FI101_VALUE and FI101_QUALITY go with FI101_TIMESTAMP, on whichever side of it they stand."""
    places = {
        found["tag"].casefold(): place
        for place, (axes, _) in enumerate(runs)
        for axis in axes
        if (found := TIME_OF_TAG.fullmatch(axis.date.name)) and not TIME.fullmatch(axis.date.name)
    }
    if len(set(places.values())) < len(runs):
        return runs
    moved: list[tuple[list[Axis], list[Column]]] = [(axes, []) for axes, _ in runs]
    for place, (_, columns) in enumerate(runs):
        for column in columns:
            quality = QUALITY.fullmatch(column.name)
            tag = quality["tag"] if quality else column.name
            moved[places.get(column.name.casefold(), places.get(stem(tag), place))][1].append(column)
    return [(axes, sorted(columns, key=lambda column: column.index)) for axes, columns in moved]
