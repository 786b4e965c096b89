"""A sensor's recorded scans as samples again, such that to scan them gives the same readings and batches."""

import math
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from estimand.config.sensors import Batch, SensorConfig
from estimand.engine.batch_tracking import DEBOUNCE_SCANS, BatchContext
from estimand.engine.types import Reason, Sample, Status
from estimand.history.series import Series
from estimand.store.record import RecordedScan
from estimand.times import MICROSECONDS, scan_after

INSTANT = 10 / MICROSECONDS


@dataclass(frozen=True)
class Witnessed(Series):
    """The record says when a tag was lost, so its samples never go stale."""

    recorded: NDArray[np.bool_]

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Witnessed":
        return Witnessed(self.times[rows], self.values[rows], self.recorded[rows])

    def samples(self, tag: str) -> Iterator[Sample]:
        for sample, recorded in zip(super().samples(tag), self.recorded.tolist(), strict=True):
            yield sample._replace(report_by_exception=recorded)


class Track:
    """One tag's samples, and the spans for which they speak. Each span ends in a bad sample."""

    def __init__(self, *, text: bool = False) -> None:
        self._times = array("d")
        self._values: Any = [] if text else array("d")
        self._edges = array("d")
        self._text = text
        self._last: object = None
        self._last_scan = -math.inf

    def __bool__(self) -> bool:
        return bool(self._times)

    def note(self, time: float, until: float, value: float | str | None, stamp: float = 0.0) -> None:
        """A scan. Only a new sample is kept, so that a fit learns how often the tag speaks."""
        if time <= self._last_scan:
            return
        if not self._edges or time > self._edges[-1]:
            self._close()
            self._edges.extend((time, until))
        self._edges[-1], self._last_scan = until, time
        if (sample := (value, stamp) if value == value else "bad") != self._last:
            self._last = sample
            self.put(time, value)

    def put(self, time: float, value: float | str | None) -> None:
        """The last word: it replaces whatever came from that time on."""
        while self._times and self._times[-1] >= time:
            del self._times[-1], self._values[-1]
        self._times.append(time)
        self._values.append(value)

    def claim(self, start: float) -> None:
        """Let the open span begin no later than this."""
        while len(self._edges) > 2 and self._edges[-3] >= start:
            del self._edges[-3:-1]
        self._edges[-2] = min(self._edges[-2], start)

    def over(self, other: Series | None) -> Witnessed:
        """With the other's samples wherever the record is silent."""
        self._close()
        times, values = np.array(self._times), np.array(self._values, dtype=object if self._text else None)
        own = Witnessed(times, values, np.ones(len(times), dtype=bool))
        if other is None:
            return own
        other = other[np.searchsorted(self._edges, other.times, "right") % 2 == 0]
        recorded = other.recorded if isinstance(other, Witnessed) else np.zeros(len(other), dtype=bool)
        both = Witnessed(
            np.append(other.times, times), np.append(other.values, values), np.append(recorded, own.recorded)
        )
        return both[np.unique(both.times, return_index=True)[1]]

    def _close(self) -> None:
        if self._edges:
            self._last = None
            self.put(self._edges[-1], None if self._text else math.nan)


class RecordedTags:
    def __init__(self, settings: SensorConfig, rows: Iterable[RecordedScan]) -> None:
        batch = settings.batch
        self.tracks = {tag: Track(text=bool(batch and tag == batch.id)) for tag in settings.tags}
        self.batches: dict[float, tuple[float, float]] = {}
        """By serial, the start and the last scan of each batch of known age."""
        self.count, self.first, self.last = 0, math.inf, -math.inf
        self._every, self._unknown = settings.every, math.nan
        for row in rows:
            if reading := row.reading:
                time, until = reading.time, scan_after(reading.time, row.every)
                self.count, self.first, self.last = self.count + 1, min(self.first, time), time
                for tag, value, taken in zip(row.inputs, reading.values.tolist(), reading.taken, strict=True):
                    if (track := self.tracks.get(tag)) is not None:
                        track.note(time, until, value, taken)
                if batch and reading.batch != BatchContext():
                    self._note_phase(batch, time, until, reading.batch)

    def _note_phase(self, batch: Batch, time: float, until: float, phase: BatchContext) -> None:
        timed = phase.reason.status is not Status.BAD
        start = round((time - phase.age) * MICROSECONDS) / MICROSECONDS
        if batch.age:
            age = phase.age / batch.age_unit if timed or phase.reason is Reason.NO_BATCH else math.nan
            self.tracks[batch.age].note(time, until, age)
        if batch.id:
            ids = self.tracks[batch.id]
            ids.note(time, until, None if phase.reason is Reason.INPUTS_LOST else phase.id)
            if timed and not batch.age and abs(start - self.batches.get(phase.key, (math.inf,))[0]) > INSTANT:
                # Seen to change at its start, even where an operator gave that start later.
                ids.put(start - INSTANT, "")
                ids.put(start, phase.id)
                ids.claim(start - INSTANT)
            elif phase.reason is Reason.BATCH_START_UNKNOWN and phase.key != self._unknown:
                self._unknown = phase.key
                ids.put(time - (DEBOUNCE_SCANS + 1) * self._every, None)
                ids.put(time, phase.id)
        if timed:
            self.batches[phase.key] = start, time
