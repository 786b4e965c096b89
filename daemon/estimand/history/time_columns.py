"""A time column, from its cells to seconds since the epoch."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

import numpy as np

from estimand.errors import InputError
from estimand.history.axes import Axis
from estimand.history.cells import Cells, Floats, Integers, Mask, by_shape
from estimand.history.notes import Notes, Origin, RowError, quoted
from estimand.history.spool import Held, in_memory
from estimand.history.stated_zones import zone_of
from estimand.history.timestamps import DAY, Stamps
from estimand.history.zones import SECOND, UNKNOWN, localise, repeated_hour_passes
from estimand.notation.stamps import is_stamp, states
from estimand.times import MICROSECONDS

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
        self._zone, self._remedy, self._zone_note = zone_of(axis, zone)
        self._chunks: list[Held[_StampedRows]] = []
        self._has_local = False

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
