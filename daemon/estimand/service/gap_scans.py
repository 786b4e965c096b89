"""The scans that a sensor missed, made from a server's history.

The stored samples go through a scanner of their own, as live ones would have. A value holds until the next, but a
historian that was down stores nothing and need not say so. So where all of a connection's tags are silent for longer
than they were in training, they count as lost, as they do when a live connection drops.

What the daemon recorded at the time goes first: history only supplies the inputs and the batch that a scan lacked. The
record also keeps the estimate that the plant really had.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import repeat

import numpy as np

from estimand.engine.batch_tracking import BatchContext
from estimand.engine.input_checks import InputHealth
from estimand.engine.scanner import Reading, Scanner
from estimand.engine.types import IDLE, Estimate, Reason
from estimand.history.series import History
from estimand.store.record_chunks import RecordedScan
from estimand.store.record_rows import ScanRow, SeriesKey
from estimand.times import scan_after

KNOWN_BATCH = (Reason.OK, *IDLE)
ABSENT = (InputHealth.BAD, InputHealth.STALE)


@dataclass
class HistorySource:
    """A sensor's tags on one connection. Times are by this machine's clock."""

    tags: list[str]
    max_silence: float
    """Of all these tags together."""
    server_started: float
    last_heard: float = -math.inf
    is_silent: bool = False
    resumes_at: float = math.inf
    """After a silence: when the tags that have not spoken again count as unchanged."""
    held: dict[str, float | str | None] = field(default_factory=dict)


class GapScanner:
    """Takes the history window by window, and gives the scans after `start` and up to `end`."""

    def __init__(self, scanner: Scanner, sources: list[HistorySource], every: float, start: float, end: float) -> None:
        self.last: Reading | None = None
        self._scanner = scanner
        self._sources = sources
        self._source_of = {tag: source for source in sources for tag in source.tags}
        self._every = every
        self._next_scan = scan_after(start, every)
        self._end = end

    def scans(self, window: History, until: float) -> Iterator[Reading]:
        """`window` has every sample up to `until`."""
        streams = [
            zip(series.times.tolist(), repeat(tag), series.values.tolist(), strict=False)
            for tag, series in window.items()
        ]
        for time, tag, value in heapq.merge(*streams):
            yield from self._scans_until(math.nextafter(time, -math.inf))
            self._take(tag, value, time)
        yield from self._scans_until(until)

    def _scans_until(self, time: float) -> Iterator[Reading]:
        while self._next_scan <= min(time, self._end):
            for source in self._sources:
                self._check_silence(source, self._next_scan)
            self.last = self._scanner.read(self._next_scan)
            yield self.last
            self._next_scan = scan_after(self._next_scan, self._every)

    def _take(self, tag: str, value: float | str | None, time: float) -> None:
        source = self._source_of[tag]
        self._check_silence(source, time)
        if source.is_silent:
            source.is_silent, source.resumes_at = False, time + source.max_silence
        source.last_heard, source.held[tag] = time, value
        self._scanner.sinks[tag].take(value, time, report_by_exception=True)

    def _check_silence(self, source: HistorySource, now: float) -> None:
        sinks = self._scanner.sinks
        if now >= source.resumes_at:
            source.resumes_at = math.inf
            for tag, value in source.held.items():
                sinks[tag].take(value, now, report_by_exception=True)
        if not source.is_silent and now - source.last_heard > source.max_silence:
            source.is_silent, source.resumes_at = True, math.inf
            for tag, value in source.held.items():
                # An idle unit may well be silent, and a server that has run all along would have stored a start.
                stays_idle = value == "" and source.server_started < source.last_heard
                if not stays_idle:
                    sinks[tag].take(None, source.last_heard, report_by_exception=True)


def filled_rows(series: SeriesKey, filled: Iterable[Reading], recorded: Mapping[float, RecordedScan]) -> list[ScanRow]:
    """A row for each scan to which the history adds something."""
    rows = []
    for reading in filled:
        old = recorded.get(reading.time)
        if old and old.reading:
            merged = _merged(old.reading, reading)
            if merged.health != old.reading.health or merged.batch != old.reading.batch:
                rows.append(replaced_row(series, old, merged))
        elif not np.isnan(reading.values).all():
            estimate = Estimate(reading.time, series.sensor, Reason.STOPPED, batch=reading.batch.id)
            rows.append(ScanRow.of(series, estimate, reading, 0.0, {}))
    return rows


def replaced_row(series: SeriesKey, old: RecordedScan, reading: Reading) -> ScanRow:
    shadows = {model: own for model, own in old.model_estimates.items() if model != old.estimate.model or old.offset}
    return ScanRow.of(series, old.estimate._replace(batch=reading.batch.id), reading, old.offset, shadows)


def is_same_batch(recorded: BatchContext, filled: BatchContext, every: float) -> bool:
    """A batch that has no id tag is named after its start, which the two may put a moment apart."""
    ages_agree = recorded.reason is Reason.OK and abs(recorded.age - filled.age) <= 2 * every
    return recorded.id == filled.id or ages_agree


def _merged(recorded: Reading, filled: Reading) -> Reading:
    old_health, new_health = (np.frombuffer(reading.health, np.uint8) for reading in (recorded, filled))
    supplied = np.isin(old_health, ABSENT) & ~np.isin(new_health, ABSENT)
    batch_is_known = filled.batch.reason in KNOWN_BATCH
    return Reading(
        recorded.time,
        np.where(supplied, filled.values, recorded.values),
        np.where(supplied, new_health, old_health).tobytes(),
        tuple(np.where(supplied, filled.taken, recorded.taken).tolist()),
        filled.batch if batch_is_known else recorded.batch,
        tuple((dict(recorded.texts) | dict(filled.texts)).items()),
    )
