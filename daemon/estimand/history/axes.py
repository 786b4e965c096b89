"""Which columns of a table make up a time stamp, and how their cells are joined."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from estimand.history.cells import Cells, ColumnData, TagNames, as_text
from estimand.history.header import Column, Header
from estimand.history.headings import (
    DETAIL,
    HALF_OF_DAY,
    HOUR,
    MINUTE,
    REPORTED,
    ROW_ZONE,
    SAMPLED,
    TIME,
    TIME_ZONE,
)
from estimand.notation.numbers import is_number
from estimand.notation.printed_stamps import ZONE_OFFSETS
from estimand.notation.quality import is_bad
from estimand.notation.stamps import is_clock, is_stamp, states

MIDNIGHT = re.compile(r"[T ]+(?:00?:00(?::00(?:\.0+)?)?|12:00(?::00)? AM)\s*$")
# A duration or a time of day, saved as a date, counts from the day that its program calls zero.
DAY_ZERO = re.compile(
    r"\s*(?:(?:1899|190[04]|1970(?=.0?[1-3]\D)|0001)[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ]\w{1,3}[-/. ](?:1899|190[04]|0001)"
    r"|\d\d?[-/.]0?1[-/.]1970|0?1/\d\d?/1970)(?:[T\s]+|$)"
)
AM_OR_PM = re.compile(r"(?<![a-z])[ap]\.? ?m\b\.?", re.IGNORECASE)
SHORT_CLOCK = re.compile(r"(?P<hour>\d\d?)(?:\.(?P<minute>\d\d)|:(?P<digit>\d)|\.0)?")
PLAIN_ZONE = re.compile(rf"[-+]\d\d:\d\d|UTC|GMT|{'|'.join(name for name in ZONE_OFFSETS if name != 'WEST')}")
OF_24_HOURS = re.compile(r"(?<![\d:])(?:00?|1[3-9]|2\d):\d\d")


@dataclass(frozen=True)
class Axis:
    """A column of stamps, or one of dates with one of times of day."""

    date: Column
    clock: Column | None
    zone: str = ""
    """What a title or another column gives as the time zone."""
    half: Column | None = None
    """AM or PM, where that has a column of its own."""
    minute: Column | None = None
    """Where `clock` has only the hour."""
    row_zones: Column | None = None
    """Each row's time zone or offset."""

    @property
    def columns(self) -> list[Column]:
        return [column for column in (self.date, self.clock, self.minute, self.half) if column]

    @property
    def indices(self) -> list[int]:
        """Of all the columns that it reads."""
        return [column.index for column in (*self.columns, self.row_zones) if column]

    @cached_property
    def has_only_dates(self) -> bool:
        return not self.clock and not any(states(cell, "hour") for cell in self.date.cells)

    @property
    def name(self) -> str:
        return f"{self.date.name} {self.clock.name if self.clock else ''}"

    @property
    def repetitive(self) -> bool:
        """Whether most rows repeat another's time, as a batch's start does."""
        return not self.clock and 2 * len(set(self.date.cells)) < len(self.date.cells)


def find_axes(header: Header, names: TagNames) -> list[Axis]:
    free = [column for column in header.columns if not names.wanted(column.name) or column.called(TIME)]
    zones = list(filter(_gives_zones, free))
    free = [column for column in free if column not in zones]
    clocks = [column for column in free if _mostly([is_clock(cell) and not is_stamp(cell) for cell in column.cells])]
    durations = [column for column in free if _mostly([bool(DAY_ZERO.match(cell)) for cell in column.cells])]
    clocks += [column for column in durations if TIME.fullmatch(column.name)]
    free = [column for column in free if column not in durations]
    dates = [c for c in free if c.index == header.numeric_times or _mostly([is_stamp(cell) for cell in c.cells])]
    named = [column for column in free if TIME.fullmatch(column.name) and column not in dates + clocks]
    if not any(not REPORTED.search(column.name) for column in dates):
        dates += [column for column in named if _mostly([is_stamp(c, numbers=True) for c in column.cells])] or named[:1]
    # These are time columns even if they are empty or unreadable, lest their values take another column's times.
    certain = {"sampled", "reported", *(column.name.lower() for column in dates)}
    dates += [column for column in named if column.name.lower() in certain and column not in dates]
    clocks += [column for column in named if column not in dates and column.cells]
    clocks = clocks or list(filter(_counts_hours, free))
    axes = []
    for date in sorted(dates, key=lambda column: column.index):
        clock = None
        if clocks and not any(states(MIDNIGHT.sub("", cell), "hour") for cell in date.cells):
            # A lab sheet's only date may have several times of day, of which the sample's is the one that counts.
            own = [column for column in clocks if len(dates) == 1 and SAMPLED.search(column.name)] or clocks
            clock = min(own, key=lambda column: (abs(column.index - date.index), column.index < date.index))
            clocks.remove(clock)
        row_zones = _row_zones(date, zones)
        minute = _minutes_after(clock, free) if clock else None
        axis = Axis(date, clock, _named_zone(header.titles, row_zones), minute=minute, row_zones=row_zones)
        axes.append(axis if axis.has_only_dates else replace(axis, half=_half_of_day(axis, free, len(dates))))
    return axes


def _minutes_after(hours: Column, columns: list[Column]) -> Column | None:
    following = (column for column in columns if column.index == hours.index + 1 and MINUTE.fullmatch(column.name))
    return next(following, None) if all(map(str.isdecimal, hours.cells)) else None


def _half_of_day(axis: Axis, columns: list[Column], axis_count: int) -> Column | None:
    """The column of AM and PM that completes the times. A shift or an analyst may be called PM too."""
    times = axis.columns[-1]
    if any(map(AM_OR_PM.search, times.cells)):
        return None
    has_24_hours = any(map(OF_24_HOURS.search, times.cells))
    for column in columns:
        is_headed = bool(HALF_OF_DAY.fullmatch(column.name))
        follows = column.index == times.index + 1 and (is_headed or not (has_24_hours or DETAIL.fullmatch(column.name)))
        if (follows or (is_headed and axis_count == 1)) and _mostly(
            [bool(AM_OR_PM.fullmatch(c)) for c in column.cells]
        ):
            return column
    return None


def _mostly(verdicts: list[bool]) -> bool:
    return any(verdicts) and 2 * sum(verdicts) >= len(verdicts)


def _row_zones(date: Column, columns: list[Column]) -> Column | None:
    """Of several columns of zones, the first after the date, or else the last."""
    return next((column for column in columns if column.index > date.index), columns[-1] if columns else None)


def _gives_zones(column: Column) -> bool:
    """A furnace has zones too, a controller an offset, and TZ may be a temperature. There the cells must tell."""
    name = column.name.lower()
    if name in ("zone", "offset"):
        return bool(column.cells) and all(map(PLAIN_ZONE.fullmatch, column.cells))
    if not ROW_ZONE.fullmatch(name) or any(map(is_stamp, column.cells)):
        return False
    numbers = set(filter(is_number, column.cells))
    return not numbers or "offset" in name or (len(numbers) <= 2 and bool(name == "tz" or TIME_ZONE.fullmatch(name)))


def _named_zone(titles: list[str], row_zones: Column | None) -> str:
    """From a column that repeats a name such as Europe/Berlin, or a title such as "Time zone: UTC"."""
    names = {cell for cell in row_zones.cells if not is_bad(cell)} if row_zones else set()
    # An offset or an abbreviation may change with the season, further down.
    if len(names) == 1 and re.search(r"^UTC$|/|[A-Za-z]{5}|^[ECMP]T$", name := names.pop()):
        return name
    for title in titles:
        if (found := TIME_ZONE.match(title.lstrip("# "))) and (zone := found.string[found.end() :].strip(":= ")):
            return zone
    return ""


def _counts_hours(column: Column) -> bool:
    """Whether it has times of day such as 6 or 06.30, which only its heading tells from a measurement."""
    hours = [re.fullmatch(r"(?i)(?:[01]?\d|2[0-4])(?:[.,]\d+)?(?: ?[ap]m)?", cell) for cell in column.cells]
    return bool(HOUR.fullmatch(column.name)) and _mostly(list(map(bool, hours)))


def _may_be_decimal(cells: tuple[str, ...]) -> bool:
    """As 6.50 is among quarters of an hour, and 0.25 among a spreadsheet's fractions of a day."""
    parts = [found for cell in cells if (found := re.fullmatch(r"(\d+)[.,](\d+)", cell)) and int(found[2])]
    in_quarters = all(found[2] in ("25", "50", "75") for found in parts)
    return bool(parts) and (in_quarters or all(found[1] == "0" for found in parts))


def stamp_cells(axis: Axis, columns: list[ColumnData]) -> Cells:
    stamps = _dates_and_clocks(axis, columns)
    if not axis.half:
        return stamps
    # A time whose PM is missing must not pass for the morning.
    rows = zip(stamps, as_text(columns[axis.half.index]), strict=True)
    return np.array([stamp.strip() and f"{stamp} {half.strip() or '(AM or PM?)'}" for stamp, half in rows], object)


def _dates_and_clocks(axis: Axis, columns: list[ColumnData]) -> Cells:
    dates = as_text(columns[axis.date.index])
    if not axis.clock:
        return dates
    clocks = as_text(columns[axis.clock.index])
    if axis.minute:
        rows = zip(clocks, as_text(columns[axis.minute.index]), strict=True)
        clocks = np.array([hour and f"{hour.strip()}:{minute.strip() or '?'}" for hour, minute in rows], object)
    may_be_decimal = _may_be_decimal(axis.clock.cells)
    days = {date: MIDNIGHT.sub("", date).strip() for date in set(dates)}
    times = {clock: _time_of_day(clock.strip(), may_be_decimal) for clock in set(clocks)}
    # A date whose time of day is missing must not pass for midnight.
    stamps = [f"{days[date]} {times[clock] or (days[date] and '?')}" for date, clock in zip(dates, clocks, strict=True)]
    return np.array(stamps, dtype=object)


def _time_of_day(cell: str, may_be_decimal: bool) -> str:
    """In the usual spelling, where the cell leaves no doubt."""
    found = SHORT_CLOCK.fullmatch(cell)
    if found and not (may_be_decimal and "." in cell):
        return f"{found['hour']}:{found['minute'] or found['digit'] or '':0>2}"
    return DAY_ZERO.sub("", cell).strip() or (cell and "0:00")
