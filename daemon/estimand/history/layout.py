"""Which row of a sheet names the tags, and which columns hold times, values and qualities."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from estimand.errors import InputError
from estimand.history.cells import Names, tidy
from estimand.history.headings import END, OFFSET, QUALITY, REPORTED, SAMPLED, TAG, TIME, VALUE
from estimand.history.numbers import is_number
from estimand.history.quality import is_verdict
from estimand.history.sheets import Sheet
from estimand.history.timestamps import is_clock, is_stamp, states

MIDNIGHT = re.compile(r"[T ]+(?:00?:00(?::00(?:\.0+)?)?|12:00(?::00)? AM)\s*$")


class NoTableError(InputError):
    """A sheet without a table, which is no fault if another sheet of its workbook has one."""


@dataclass(frozen=True)
class Column:
    index: int
    name: str
    headings: tuple[str, ...]
    """The name, then what the other header rows say of this column."""
    cells: tuple[str, ...]
    """The first cells that are not empty."""

    def called(self, pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, self.headings))


@dataclass(frozen=True)
class Axis:
    """A column of stamps, or one of dates with one of times of day."""

    date: Column
    clock: Column | None

    @property
    def name(self) -> str:
        return f"{self.date.name} {self.clock.name if self.clock else ''}"

    @property
    def repetitive(self) -> bool:
        return 2 * len(set((self.clock or self.date).cells)) < len(self.date.cells) and not self.clock


@dataclass(frozen=True)
class Field:
    """A column of values."""

    index: int
    tag: str | None
    """None where each row names its own."""
    qualities: tuple[tuple[int, str], ...]
    """The columns that judge it, each with the word in its heading."""


@dataclass(frozen=True)
class Block:
    """Values that share their times. A wide or long table is one block; a side-by-side table has several."""

    time: Axis
    fields: list[Field]
    tags: int | None = None
    reported: Axis | None = None


@dataclass(frozen=True)
class Layout:
    header: list[list[str]]
    """All rows above the data."""
    blocks: list[Block]


def find_layout(sheet: Sheet, names: Names, *, labs: bool) -> Layout:
    start, columns = _columns(sheet, names)
    axes = _axes(columns, names)
    if not axes:
        raise _no_table(sheet)
    timing = {column.index for axis in axes for column in (axis.date, axis.clock) if column}
    others = [column for column in columns if column.index not in timing and (column.name or column.cells)]
    reported = next((axis for axis in axes if REPORTED.search(axis.name)), None) if labs else None
    if not (axes := [axis for axis in axes if axis is not reported]):
        raise InputError(f"{sheet.source}: no column says when the samples were taken; add one named 'sampled'")
    if long := _long_fields(sheet, others, names):
        return Layout(sheet.head[:start], [Block(_main_axis(sheet, axes, labs), [long[1]], long[0], reported)])
    _refuse_orphans(sheet, columns, axes[0], others)
    header = [column.name for column in others]
    blocks = [
        Block(axis := _main_axis(sheet, rivals, labs), list(_wide_fields(own, axis, header, names)), None, reported)
        for rivals, own in _side_by_side(axes, others, labs)
    ]
    return Layout(sheet.head[:start], [block for block in blocks if block.fields])


def _no_table(sheet: Sheet) -> NoTableError:
    return NoTableError(
        f"{sheet.source}: found no table; it needs a row of column names above the data, "
        "and a column of times such as 2025-03-01T14:30:00Z"
    )


def _columns(sheet: Sheet, names: Names) -> tuple[int, list[Column]]:
    """The first row of data, and the columns under their names."""
    width = max(map(len, sheet.head), default=0)
    rows = [[tidy(cell) for cell in row] + [""] * (width - len(row)) for row in sheet.head]
    # Export details above the table have stamps too, but no numbers beside them.
    timed: set[int] = set()
    stamped: list[set[int]] = []
    for row in rows:
        stamped.append({index for index, cell in enumerate(row) if is_stamp(cell, numbers=index in timed)})
        if stamped[-1] and any(is_number(cell) for index, cell in enumerate(row) if index not in stamped[-1]):
            break
        timed |= {index for index, cell in enumerate(row) if TIME.fullmatch(cell)}
    times = next((found for found in reversed(stamped) if found), set())

    def merit(number: int) -> tuple[int, ...]:
        row = rows[number]
        # A short name, such as V or pH, may be a unit.
        tags = {tag for cell in row if len(cell) > 2 and (tag := names.wanted(cell))}
        named = sum(map(bool, row)) > 1
        over_times = [row[index] for index in times] if named else []
        labels = (any(map(TAG.fullmatch, over_times)), named and any(map(TIME.fullmatch, row)))
        return len(tags) * (named or len(set(row)) > 1), *labels, len(set(row) - {""})

    candidates = [number for number, found in enumerate(stamped) if not found and any(rows[number])]
    if not candidates:
        raise _no_table(sheet)
    top = max(candidates, key=merit)
    start = next((number for number in range(top, len(stamped)) if stamped[number] & times), None)
    if start is None:
        # Either there are no rows, or their times cannot be read; then the first of them will be named.
        start = next((number for number in range(top + 1, len(rows)) if any(map(is_number, rows[number]))), len(rows))
    above = [rows[top], *(rows[number] for number in reversed(candidates) if number < start and number != top)]
    data = [row for row in rows[start:] if row not in above]
    return start, [
        Column(index, name, tuple(row[index] for row in above), tuple(row[index] for row in data if row[index]))
        for index, name in enumerate(rows[top])
    ]


def _axes(columns: list[Column], names: Names) -> list[Axis]:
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
    if labs and len(axes := [axis for axis in axes if SAMPLED.search(axis.name)] or axes) > 1:
        exact = [axis for axis in axes if axis.date.name.lower() == "sampled"]
        if not exact:
            listed = " or ".join(repr(axis.name.strip()) for axis in axes)
            raise InputError(f"{sheet.source}: {listed} could be the sampling time; name the right column 'sampled'")
        return exact[0]

    def merit(axis: Axis) -> tuple[bool, ...]:
        absolute = bool(OFFSET.search(axis.name)) or any(states(cell, "zone") for cell in axis.date.cells[:1])
        # An average over a period is known only at its end.
        return not axis.repetitive, axis.date.called(TIME), absolute, bool(END.search(axis.name))

    return max(axes, key=merit)


def _refuse_orphans(sheet: Sheet, columns: list[Column], first: Axis, others: list[Column]) -> None:
    """Values that an empty column parts from the first table have lost their own times."""
    left = [column for column in others if column.index < first.date.index and any(map(is_number, column.cells))]
    parted = left and any(not c.name and not c.cells for c in columns[left[-1].index : first.date.index])
    if parted and others[-1].index > first.date.index:
        raise InputError(f"{sheet.source}: the column {left[-1].name!r} has no times beside it; add them, or delete it")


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
    return [(rivals, sorted(own, key=lambda column: column.index)) for rivals, own in runs]


def _long_fields(sheet: Sheet, others: list[Column], names: Names) -> tuple[int, Field] | None:
    """The column of tags and that of values, if the table is long."""
    if any(names.wanted(column.name) and not column.called(VALUE) for column in others):
        return None
    holding = [column for column in others if any(names.wanted(cell) for cell in column.cells)]
    called = [column for column in others if TAG.fullmatch(column.name)]
    textual = [column for column in called if not all(map(is_number, column.cells))]
    tags = next(iter([column for column in holding if column in called] or textual or called or holding), None)
    judges = {column.index: found["word"] for column in others if (found := QUALITY.fullmatch(column.name))}
    rest = [column for column in others if column is not tags and column.index not in judges]
    values = [column for column in rest if VALUE.fullmatch(column.name)] or (rest if len(rest) == 1 else [])
    if not tags or not values:
        return None
    if len(values) > 1:
        raise InputError(f"{sheet.source}: {len(values)} columns could hold the values; keep one, named 'value'")
    return tags.index, Field(values[0].index, None, tuple(judges.items()))


def _wide_fields(columns: list[Column], axis: Axis, header: list[str], names: Names) -> Iterator[Field]:
    judges = {column.index: found for column in columns if (found := _judge(column, header, names))}
    values = [column for column in columns if column.index not in judges]
    bare = [index for index, (tag, _) in judges.items() if not tag]
    for column in values:
        name = column.name
        if len(values) == 1 and (not name or VALUE.fullmatch(name)) and not names.wanted(name):
            # Under "Time, Value" the tag stands in a row above.
            titles = [title for title in column.headings[1:] + axis.date.headings if title]
            titles = [title for title in titles if not TIME.fullmatch(title) and not VALUE.fullmatch(title)]
            name = next(filter(names.wanted, titles), titles[0] if titles else name)
        # One bare quality column judges its whole row; of several, each judges the column before it.
        own = [index for index in bare if len(bare) == 1 or index == column.index + 1]
        own += [index for index, (tag, _) in judges.items() if tag and tag == name.casefold()]
        if tag := names.take(name, header):
            yield Field(column.index, tag, tuple((index, judges[index][1]) for index in own))


def _judge(column: Column, header: list[str], names: Names) -> tuple[str, str] | None:
    """For a quality column, the tag in its heading and the word. PUMP_STATUS, or a measured QUALITY, is a tag."""
    found = QUALITY.fullmatch(column.name)
    if not found or names.wanted(column.name) or any(re.search(r"\d[.,]\d*[1-9]", cell) for cell in column.cells):
        return None
    tag, word = found["tag"].casefold(), found["word"].lower()
    if tag and tag not in map(str.casefold, header):
        return None
    return (tag, word) if word not in ("status", "q") or any(map(is_verdict, column.cells)) else None
