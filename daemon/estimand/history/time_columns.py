"""A time column, from its cells to seconds since the epoch."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from estimand.errors import InputError
from estimand.history.cells import Cells, ColumnData, Floats, Integers, Mask, as_text, by_shape
from estimand.history.headings import OFFSET, WINDOWS_ZONE
from estimand.history.layout import DAY_ZERO, MIDNIGHT, Axis
from estimand.history.notes import Notes, Origin, RowError, quoted
from estimand.history.spool import Held, in_memory
from estimand.history.timestamps import DAY, Stamps
from estimand.history.zones import SECOND, UNKNOWN, localise, repeated_hour_passes
from estimand.notation.printed_stamps import ZONE_OFFSETS
from estimand.notation.stamps import is_stamp, states
from estimand.times import MICROSECONDS

ALSO_WORDS = ("IST", "UT", "WEST", "WET")  # these name a zone only in brackets
ENGLISH_NAMES = {"MEZ": "CET", "MESZ": "CEST"}
SHARED_NAMES = {"CST": ["-06", "+08"], "IST": ["+05:30", "+02"]}
_zone_names = cache(available_timezones)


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
    # A date whose time of day is missing must not pass for midnight.
    days = {date: MIDNIGHT.sub("", date).strip() for date in set(dates)}
    stamps = []
    for date, clock in zip(dates, as_text(columns[axis.clock.index]), strict=True):
        time_of_day = (DAY_ZERO.sub("", clock).strip() or (clock.strip() and "0:00")) or ("?" if days[date] else "")
        stamps.append(f"{days[date]} {time_of_day}")
    return np.array(stamps, dtype=object)


_StampedRows = tuple[Stamps, Integers, Integers]
"""With their lines and tags."""


class _Chunk(NamedTuple):
    lines: Integers
    tags: Integers
    instants: Integers
    repeats_after: Integers
    """In how many minutes the same clock reading comes again."""
    known: Mask


class _Placed(NamedTuple):
    """The rows of a chunk that lie around a repeated hour, once their pass through it is decided."""

    rows: Integers
    instants: Integers
    known: Mask


class TimeColumn:
    """Holds a column's stamps until the whole sheet has been seen."""

    def __init__(self, origin: Origin, axis: Axis, zone: tzinfo | None) -> None:
        self._origin = origin
        self._zone = _stated_zone(axis) or zone
        self._remedy = "set 'timezone' in the config to the zone of the file's times, such as Europe/Berlin or UTC"
        texts = [text for column in axis.columns for text in column.headings]
        texts += [] if OFFSET.search(axis.name) else [axis.zone]
        if named := next(filter(WINDOWS_ZONE.search, texts), None):
            # Windows gives a zone's winter offset all year, so only the config can tell when its clocks change.
            self._zone = zone if zone and _winter_offset(zone) == _offset(named) else None
            self._remedy = (
                f"its heading {quoted(named)} names a zone that may keep daylight-saving time. Set 'timezone' in the "
                "config to that zone or, if the file keeps one offset all year, take the place out of the heading"
            )
        self._zone_note = ""
        if axis.zone and zone and axis.zone != str(zone) and not named and not OFFSET.search(axis.name):
            self._zone_note = f"it gives the time zone {quoted(axis.zone)}; its times are read in {self._zone}"
        if not named and not _stated_zone(axis) and (abbreviation := _abbreviation(axis)):
            self._use_abbreviation(abbreviation)
        self._chunks: list[Held[_StampedRows]] = []
        self._has_local = False

    def _use_abbreviation(self, name: str) -> None:
        """People write EST for Eastern time all year, so a config's zone that goes by the name stays."""
        self._zone_note = ""
        if self._zone and _goes_by(self._zone, name):
            return
        offset = _offset(f"UTC{ZONE_OFFSETS[name]}") if ZONE_OFFSETS[name] else None
        self._zone = None if offset is None else timezone(offset)
        self._remedy = (
            f"the file gives the time zone {name}, which names several. Set 'timezone' in the config to the right "
            f"one, or write it in place of {name}, as in 'Time (America/Chicago)' or 'Time (UTC+05:30)'"
        )
        self._zone_note = (
            f"it gives the time zone {name}; its times are read in {self._zone} all year. If its clocks change "
            f"with the season, write the zone's full name in place of {name}, as in 'Time (America/New_York)'"
        )

    def add(
        self,
        stamps: Stamps,
        cells: Cells,
        lines: Integers,
        tags: Integers,
        notes: Notes | None,
        hold: Callable[[_StampedRows], Held[_StampedRows]] = in_memory,
    ) -> None:
        """With `notes`, remark on dates that have no time of day."""
        local = stamps.local & (stamps.dates >= 0)
        self._has_local |= bool(local.any())
        if self._zone is None and self._has_local:
            row = local.argmax()
            raise InputError(f"{self._origin.at(lines[row])}: {quoted(cells[row])} has no UTC offset; {self._remedy}")
        for shape, rows, _ in by_shape(cells) if notes else ():
            if notes and is_stamp(shape, numbers=True) and not states(shape, "hour"):
                notes.add(self._origin, "a date without a time of day is taken as midnight", lines[rows].tolist())
        self._chunks.append(hold((stamps, lines, tags.astype(np.min_scalar_type(tags.max(initial=0))))))

    def resolve(
        self, midnights: Integers, repeated_hour: str | None, notes: Notes
    ) -> Iterator[tuple[Integers, Floats]]:
        """The lines and times of each chunk, with NaN where a row has no time or is left out."""
        if self._zone_note and self._has_local:
            notes.add(self._origin, self._zone_note)
        placed = self._place_repeats(midnights, repeated_hour, notes) if self._has_local else []
        while self._chunks:
            chunk = self._localise(midnights, *self._chunks.pop(0)())
            if placed:
                rows, instants, known = placed.pop(0)
                chunk.instants[rows], chunk.known[rows] = instants, known
            yield chunk.lines, np.where(chunk.known, chunk.instants / MICROSECONDS, np.nan)

    def _localise(self, midnights: Integers, stamps: Stamps, lines: Integers, tags: Integers) -> _Chunk:
        known = stamps.dates >= 0
        readings = np.append(midnights, 0)[stamps.dates] + stamps.micros
        instants, repeats_after = localise(readings, stamps.local & known, self._zone or UTC)
        if (skipped := repeats_after < 0).any():
            reading = np.datetime64(int(readings[skipped.argmax()]) // MICROSECONDS, "s")
            raise RowError(
                self._origin,
                lines[skipped.argmax()],
                f"clocks in {self._zone} skipped {reading}; if the file "
                "keeps no daylight-saving time, set 'timezone' to a fixed zone, such as UTC or Etc/GMT-1 for UTC+1",
            )
        return _Chunk(lines, tags, instants, (repeats_after // (60 * MICROSECONDS)).astype(np.int16), known)

    def _place_repeats(self, midnights: Integers, setting: str | None, notes: Notes) -> list[_Placed]:
        """One for each chunk, or nothing if no row is in a repeated hour."""

        def chunks() -> Iterator[_Chunk]:
            return (self._localise(midnights, *held()) for held in self._chunks)

        days = np.unique(np.concatenate([chunk.instants[chunk.repeats_after > 0] // DAY for chunk in chunks()]))
        if not len(days):
            return []
        near, shares = [], []
        for chunk in chunks():
            near.append(np.flatnonzero(np.isin(chunk.instants // DAY, [days - 1, days, days + 1])))
            shares.append([array[near[-1]] for array in chunk])
        around = _Chunk(*map(np.concatenate, zip(*shares, strict=True)))
        del shares
        found = repeated_hour_passes(around.instants, around.repeats_after > 0, around.tags)
        if (unknown := (found == UNKNOWN) & (around.repeats_after > 0)).any():
            if setting is None:
                raise self._repeated(around.lines[unknown][0], int(around.instants[unknown][0]))
            outcome = "left out" if setting == "leave-out" else f"taken as its {setting} pass"
            notes.add(
                self._origin, f"in the hour that repeats as clocks go back; {outcome}", around.lines[unknown].tolist()
            )
            found[unknown] = setting == "second"
            around.known[unknown] = setting != "leave-out"
        instants = around.instants + (found == SECOND) * around.repeats_after.astype(np.int64) * 60 * MICROSECONDS
        ends = np.cumsum([len(rows) for rows in near[:-1]], dtype=int)
        return list(map(_Placed, near, np.split(instants, ends), np.split(around.known, ends)))

    def _repeated(self, line: int, instant: int) -> InputError:
        reading = datetime.fromtimestamp(instant / MICROSECONDS, self._zone)
        return RowError(
            self._origin,
            line,
            f"{reading:%Y-%m-%d %H:%M:%S} came twice in {self._zone}, and the order "
            "of the rows does not tell which; set 'files.repeated_hour' in the config to first, second or leave-out",
        )


def _stated_zone(axis: Axis) -> tzinfo | None:
    """A heading such as "Time (UTC)" outranks the config's zone, as do "UTC" in the row of units and `axis.zone`."""
    alone = [text for column in axis.columns for text in column.headings if OFFSET.fullmatch(text.strip("()[] "))]
    offset = _offset("; ".join([axis.name, *alone]))
    if offset is not None:
        return timezone(offset)
    for name in re.findall(r"[A-Z][a-z]+/[\w/+-]+", axis.name):
        if name in _zone_names():
            return ZoneInfo(name)
    if "local" in axis.name.lower():
        return None
    if "/" in axis.zone and axis.zone in _zone_names():
        return ZoneInfo(axis.zone)
    return timezone(_offset(axis.zone) or timedelta()) if OFFSET.fullmatch(axis.zone) else None


def _abbreviation(axis: Axis) -> str | None:
    """As in "Time (EST)" or "Time_EST", or alone in the row of units or in `axis.zone`."""
    names = re.findall(r"[(\[]([A-Z]+)[)\]]", axis.name)
    for column in axis.columns:
        last_words = [re.split(r"[ _]", column.name)[-1], *(text.strip("()[] ") for text in column.headings[1:])]
        names += [word for word in last_words if word not in ALSO_WORDS]
    names += [] if "local" in axis.name.lower() else [axis.zone]
    return next((name for name in names if name in ZONE_OFFSETS), None)


def _goes_by(zone: tzinfo, name: str) -> bool:
    """Whether the zone has that abbreviation in part of the year, or has its offset all year."""
    seasons = [datetime(datetime.now(UTC).year, month, 1, tzinfo=zone) for month in (1, 7)]
    if ENGLISH_NAMES.get(name, name) in (season.tzname() for season in seasons):
        return True
    offsets = {_offset(f"UTC{offset}") for offset in SHARED_NAMES.get(name, [ZONE_OFFSETS[name]])}
    return all(season.utcoffset() in offsets for season in seasons)


def _offset(heading: str) -> timedelta | None:
    if not (found := OFFSET.search(heading)):
        return None
    hours = int(found["hours"] or 0) % 24 + float((found["fraction"] or "0").replace(",", "."))
    offset = timedelta(hours=hours, minutes=int(found["minutes"] or 0))
    return offset if found["sign"] == "+" else -offset


def _winter_offset(zone: tzinfo) -> timedelta:
    year = datetime.now(UTC).year
    return min(datetime(year, month, 1, tzinfo=zone).utcoffset() or timedelta() for month in (1, 7))
