"""Recorded scans as one series a tag, such that to scan those gives the same readings and batches again.

A fit may need tags from several sensors' records, made at different intervals, and from exports where the record has
nothing. Series can be laid over each other tag by tag, which tables of scans cannot.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from estimand.config.sensors import Batch, SensorConfig
from estimand.engine.batch_tracking import DEBOUNCE_SCANS
from estimand.engine.scan_table import ScanTable, boxed
from estimand.engine.types import IDLE, Reason, batch_id
from estimand.history.series import Series
from estimand.models.basis import Array
from estimand.offline.from_history import FlaggedSeries
from estimand.store.readings import recorded_as_continuous
from estimand.store.record_chunks import RecordedTable
from estimand.times import MICROSECONDS

INSTANT = 10 / MICROSECONDS
SAME_SAMPLE = 2e-3, 1e-6  # seconds, and the share of its age, to which the record keeps a sample's time


class RecordedTag:
    """One tag's samples, and the periods for which the record speaks of it."""

    def __init__(self) -> None:
        self._times: list[Array] = []
        self._values: list[NDArray[Any]] = []
        self._opens: list[float] = []
        self._closes: list[float] = []
        self._last: tuple[float, Any, float] = (-math.inf, None, 0.0)
        """The time, the value and the sample's time at the last scan."""

    def __bool__(self) -> bool:
        return bool(self._opens)

    def add(self, times: Array, every: float, values: NDArray[Any], taken: Array | None = None) -> None:
        """Scans at rising times. Only a new sample is kept, so that a fit learns how often the tag speaks."""
        new = slice(int(times.searchsorted(self._last[0], "right")), None)
        times, values, taken = times[new], values[new], (np.zeros(len(times)) if taken is None else taken)[new]
        if not len(times):
            return
        step = round(every * MICROSECONDS)
        next_scans = (np.round(times * MICROSECONDS) // step + 1) * step / MICROSECONDS
        opens = times > np.append(self._closes[-1] if self else -math.inf, next_scans[:-1])
        if not opens[0]:
            self._closes.pop()
        self._opens += times[opens].tolist()
        self._closes += next_scans[np.append(opens[1:], True)].tolist()

        values_before = np.concatenate([np.array([self._last[1]], values.dtype), values[:-1]])
        with np.errstate(invalid="ignore"):  # a tag that was never heard has infinite times
            tolerance = SAME_SAMPLE[0] + SAME_SAMPLE[1] * (times - taken)
            resampled = np.abs(np.diff(taken, prepend=self._last[2])) > tolerance
        still_bad = (values != values) & (values_before != values_before)
        kept = opens | ((values != values_before) | resampled) & ~still_bad
        self._times.append(times[kept])
        self._values.append(values[kept])
        self._last = times[-1], values[-1], taken[-1]

    def series(self) -> Series:
        """Each period ends in a bad sample."""
        values = np.concatenate(self._values)
        ends = np.full(len(self._closes), None if values.dtype == object else math.nan)
        both = Series(np.concatenate([*self._times, self._closes]), np.append(values, ends))
        return both[both.times.argsort(kind="stable")]

    def over(self, other: Series | None) -> FlaggedSeries:
        """With the other's samples wherever the record is silent."""
        own = self.series()
        if other is None:
            other = own[:0]
        edges = np.column_stack([self._opens, self._closes]).ravel()
        other = other[edges.searchsorted(other.times, "right") % 2 == 0]
        flags = other.report_by_exception if isinstance(other, FlaggedSeries) else np.zeros(len(other), bool)
        both = FlaggedSeries(
            np.append(other.times, own.times),
            np.append(other.values, own.values),
            np.append(flags, np.ones(len(own), bool)),
            np.zeros(len(other) + len(own), bool),
        )
        return both[np.unique(both.times, return_index=True)[1]]


class RecordedBatchId(RecordedTag):
    """An id that changes just when the record says that its batch began, even where an operator said so later."""

    def __init__(self, every: float) -> None:
        super().__init__()
        self._every = every
        self._starts: dict[float, tuple[float | None, float, str]] = {}
        """By batch key: its start, if that ever became known; the scan that first said so; and its id."""

    def add_starts(self, table: ScanTable) -> None:
        starts = np.round((table.times - table.ages) * MICROSECONDS) / MICROSECONDS
        for rows in table.batch_rows():
            batch, timed = table.batch(rows.start), np.flatnonzero(table.running[rows]) + rows.start
            if len(timed):
                start, known = starts.item(timed[-1]), self._starts.get(batch.key, (None,))[0]
                if known is None or abs(start - known) > INSTANT:
                    said = timed[np.argmax(np.abs(starts[timed] - start) <= INSTANT)]
                    self._starts[batch.key] = start, table.times.item(said), batch.id
            elif batch.reason is Reason.BATCH_START_UNKNOWN:
                self._starts.setdefault(batch.key, (None, table.times.item(rows.start), batch.id))

    def series(self) -> Series:
        recorded = super().series()
        times, ids = recorded.times.tolist(), recorded.values.tolist()
        for start, scan, name in self._starts.values():
            # A start is known where the tag was idle just before it, and unknown where it was bad for a while.
            if start is None:
                samples = {scan - (DEBOUNCE_SCANS + 1) * self._every: None, scan: name}
            else:
                samples = {start - INSTANT: "", start: name}
            replaced = slice(bisect_left(times, min(samples)), bisect_left(times, scan + INSTANT / 2))
            times[replaced], ids[replaced] = samples.keys(), samples.values()
        return Series(np.array(times), np.array(ids, dtype=object))

    def over(self, other: Series | None) -> FlaggedSeries:
        """From a batch's start to its first recorded scan, an export must not say otherwise."""
        for start, scan, _ in self._starts.values():
            if other is not None and start is not None and start < scan - self._every:
                other = other[(other.times < start - INSTANT) | (other.times > scan)]
        return super().over(other)


def recorded_tags(settings: SensorConfig, pieces: Iterable[RecordedTable]) -> dict[str, RecordedTag]:
    """For each of the sensor's tags that the record has."""
    batch, text_tags = settings.batch, settings.signals.texts
    ids = RecordedBatchId(settings.every)
    tags = {tag: ids if batch and tag == batch.id else RecordedTag() for tag in settings.tags}
    for inputs, every, table, taken in pieces:
        for column, tag in enumerate(inputs):
            if tag in tags and tags[tag] is not ids:
                values = _texts_of(tag, table, column) if tag in text_tags else table.values[:, column]
                tags[tag].add(table.times, every, values, taken[:, column])
        of_batches = table[~recorded_as_continuous(table)]
        if batch and len(of_batches):
            _add_batches(tags, ids, batch, every, of_batches)
    return {tag: recorded for tag, recorded in tags.items() if recorded}


def _texts_of(tag: str, table: ScanTable, column: int) -> NDArray[np.object_]:
    """A grade's code may have been recorded as a number, before the tag became the grade."""
    pairs = zip(table.texts.tolist(), table.values[:, column].tolist(), strict=True)
    return boxed([None if math.isnan(number) else dict(texts).get(tag, batch_id(number)) for texts, number in pairs])


def _add_batches(
    tags: dict[str, RecordedTag], ids: RecordedBatchId, batch: Batch, every: float, table: ScanTable
) -> None:
    if batch.age:
        known = table.running | np.isin(table.batch_reasons, [why.code for why in IDLE])
        tags[batch.age].add(table.times, every, np.where(known, table.ages / batch.age_unit, np.nan))
    if batch.id:
        names = table.batch_ids.copy()
        names[table.batch_reasons == Reason.INPUTS_LOST.code] = None
        ids.add(table.times, every, names)
        if not batch.age:
            ids.add_starts(table)
