"""Which columns of a sheet hold times, tags, values and qualities."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from estimand.errors import InputError
from estimand.history.cells import TagNames
from estimand.history.header import Column, find_columns, no_table
from estimand.history.headings import END, OFFSET, QUALITY, REPORTED, SAMPLED, TAG, TIME, VALUE
from estimand.history.sheets import Sheet
from estimand.notation.numbers import is_number
from estimand.notation.quality import is_verdict
from estimand.notation.stamps import is_clock, is_stamp, states

MIDNIGHT = re.compile(r"[T ]+(?:00?:00(?::00(?:\.0+)?)?|12:00(?::00)? AM)\s*$")


@dataclass(frozen=True)
class Axis:
    """A column of stamps, or one of dates with one of times of day."""

    date: Column
    clock: Column | None

    @property
    def columns(self) -> list[Column]:
        return [self.date, self.clock] if self.clock else [self.date]

    @property
    def name(self) -> str:
        return f"{self.date.name} {self.clock.name if self.clock else ''}"

    @property
    def repetitive(self) -> bool:
        """Whether most rows repeat another's time, as a batch's start does."""
        return not self.clock and 2 * len(set(self.date.cells)) < len(self.date.cells)


@dataclass(frozen=True)
class Field:
    """A column of values."""

    index: int
    tag: str | None
    """None where each row names its own."""
    qualities: tuple[tuple[int, str], ...]
    """Its quality columns, each with the word in its heading."""


@dataclass(frozen=True)
class Block:
    """Values that share their times. A wide or long table is one block; a side-by-side table has several."""

    time: Axis
    fields: list[Field]
    tags: int | None = None
    """The column that names each row's tag, in a long table."""
    reported: Axis | None = None

    @property
    def axes(self) -> list[Axis]:
        return [self.time, self.reported] if self.reported else [self.time]


@dataclass(frozen=True)
class Layout:
    """Where a sheet's table has its parts."""

    header: list[list[str]]
    """All rows above the data."""
    blocks: list[Block]


def find_layout(sheet: Sheet, names: TagNames, *, labs: bool) -> Layout:
    start, columns = find_columns(sheet, names)
    axes = _axes(columns, names)
    if not axes:
        raise no_table(sheet)
    timing = {column.index for axis in axes for column in axis.columns}
    others = [column for column in columns if column.index not in timing and (column.name or column.cells)]
    reported = next((axis for axis in axes if REPORTED.search(axis.name)), None) if labs else None
    axes = [axis for axis in axes if axis is not reported]
    if not axes:
        raise InputError(f"{sheet.origin}: no column says when the samples were taken; add one named 'sampled'")
    if long_table := _long_fields(sheet, others, names):
        tags, values = long_table
        return Layout(sheet.head[:start], [Block(_main_axis(sheet, axes, labs), [values], tags, reported)])

    _refuse_values_without_times(sheet, columns, axes[0], others)
    header = [column.name for column in others]
    blocks = []
    for candidates, value_columns in _side_by_side(axes, others, labs):
        axis = _main_axis(sheet, candidates, labs)
        if fields := list(_wide_fields(value_columns, axis, header, names)):
            blocks.append(Block(axis, fields, None, reported))
    return Layout(sheet.head[:start], blocks)


def _axes(columns: list[Column], names: TagNames) -> list[Axis]:
    free = [column for column in columns if not names.wanted(column.name) or column.called(TIME)]
    clocks = [column for column in free if _mostly([is_clock(cell) and not is_stamp(cell) for cell in column.cells])]
    dates = [column for column in free if _mostly([is_stamp(cell) for cell in column.cells])]
    named = [column for column in free if TIME.fullmatch(column.name) and column not in dates + clocks]
    if not any(not REPORTED.search(column.name) for column in dates):
        dates += [column for column in named if _mostly([is_stamp(c, numbers=True) for c in column.cells])] or named[:1]
    # These are time columns even if they are empty or unreadable, lest their values take another column's times.
    certain = {"sampled", "reported", *(column.name.lower() for column in dates)}
    dates += [column for column in named if column.name.lower() in certain and column not in dates]
    clocks += [column for column in named if column not in dates and column.cells]
    axes = []
    for date in sorted(dates, key=lambda column: column.index):
        clock = None
        if clocks and not any(states(MIDNIGHT.sub("", cell), "hour") for cell in date.cells):
            clock = min(clocks, key=lambda column: (abs(column.index - date.index), column.index < date.index))
            clocks.remove(clock)
        axes.append(Axis(date, clock))
    return axes


def _mostly(verdicts: list[bool]) -> bool:
    return any(verdicts) and 2 * sum(verdicts) >= len(verdicts)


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
        # An average over a period is known only at its end.
        return not axis.repetitive, axis.date.called(TIME), absolute, bool(END.search(axis.name))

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


def _long_fields(sheet: Sheet, others: list[Column], names: TagNames) -> tuple[int, Field] | None:
    """The column of tags and that of values, if the table is long."""
    if any(names.wanted(column.name) and not column.called(VALUE) for column in others):
        return None
    holding = [column for column in others if any(names.wanted(cell) for cell in column.cells)]
    called = [column for column in others if TAG.fullmatch(column.name)]
    textual = [column for column in called if not all(map(is_number, column.cells))]
    tags = next(iter([column for column in holding if column in called] or textual or called or holding), None)
    quality_columns = {column.index: found["word"] for column in others if (found := QUALITY.fullmatch(column.name))}
    rest = [column for column in others if column is not tags and column.index not in quality_columns]
    values = [column for column in rest if VALUE.fullmatch(column.name)] or (rest if len(rest) == 1 else [])
    if not tags or not values:
        return None
    if len(values) > 1:
        raise InputError(f"{sheet.origin}: {len(values)} columns could hold the values; keep one, named 'value'")
    return tags.index, Field(values[0].index, None, tuple(quality_columns.items()))


def _wide_fields(columns: list[Column], axis: Axis, header: list[str], names: TagNames) -> Iterator[Field]:
    quality_columns = {column.index: found for column in columns if (found := _quality_heading(column, header, names))}
    values = [column for column in columns if column.index not in quality_columns]
    bare = [index for index, (tag, _) in quality_columns.items() if not tag]
    for column in values:
        name = column.name
        if len(values) == 1 and (not name or VALUE.fullmatch(name)) and not names.wanted(name):
            # Under "Time, Value" the tag stands in a row above.
            titles = [title for title in column.headings[1:] + axis.date.headings if title]
            titles = [title for title in titles if not TIME.fullmatch(title) and not VALUE.fullmatch(title)]
            name = next(filter(names.wanted, titles), titles[0] if titles else name)
        # One bare quality column judges its whole row; of several, each judges the column before it.
        own = [index for index in bare if len(bare) == 1 or index == column.index + 1]
        own += [index for index, (tag, _) in quality_columns.items() if tag and tag == name.casefold()]
        if tag := names.take(name, header):
            yield Field(column.index, tag, tuple((index, quality_columns[index][1]) for index in own))


def _quality_heading(column: Column, header: list[str], names: TagNames) -> tuple[str, str] | None:
    """For a quality column, the tag in its heading and the word. PUMP_STATUS, or a measured QUALITY, is a tag."""
    found = QUALITY.fullmatch(column.name)
    if not found or names.wanted(column.name) or any(re.search(r"\d[.,]\d*[1-9]", cell) for cell in column.cells):
        return None
    tag, word = found["tag"].casefold(), found["word"].lower()
    if tag and tag not in map(str.casefold, header):
        return None
    return (tag, word) if word not in ("status", "q") or any(map(is_verdict, column.cells)) else None
