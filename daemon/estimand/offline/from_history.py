"""A history of samples as the scans that the daemon would have made of it on the data clock.

The daemon's scheduler hands samples to a scanner one by one. Here each tag's newest sample is looked up for thousands
of scans at once, and goes through the same checks and batch trackers.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from estimand.config.root import Config
from estimand.config.sensors import Batch
from estimand.engine.batch_tracking import BatchContext
from estimand.engine.calculations import Calculations, Texts
from estimand.engine.input_checks import HealthCodes, Samples, TagLimits
from estimand.engine.scan_table import ScanTable, boxed, runs
from estimand.engine.scanner import Scanner, any_input_not_stale
from estimand.engine.types import Reason
from estimand.errors import InputError
from estimand.history.series import History, Series
from estimand.models.basis import Array
from estimand.times import MICROSECONDS, format_duration

TABLE_CELLS = 80_000  # scans × inputs in one table, which bounds the memory that a long history needs


@dataclass(frozen=True)
class FlaggedSeries(Series):
    """Samples that come from the record or from another sensor, which know more of them than an export does."""

    report_by_exception: NDArray[np.bool_]
    """A loss would have been reported, so the sample never goes stale."""
    uncertain: NDArray[np.bool_]

    def __getitem__(self, rows: slice | NDArray[Any]) -> "FlaggedSeries":
        return FlaggedSeries(self.times[rows], self.values[rows], self.report_by_exception[rows], self.uncertain[rows])


class RunningScans(NamedTuple):
    """A whole history's scans, less those in which the unit, or a batch of known age, was not running."""

    table: ScanTable
    unknown_starts: list[str]
    """The ids of the batches whose start is not in the history."""
    first_time: float
    last_time: float
    """Of any scan, running or not."""
    stopped: Array
    """The times of the scans at which `running` was false."""


class HistoryScanner:
    """One sensor's scans of a history, which holds the estimates of any sensor that feeds it, as tags."""

    def __init__(
        self, name: str, config: Config, history: History, limits: Mapping[str, TagLimits], end: float | None = None
    ) -> None:
        """The scans stop at `end`, or else with the last sample of the sensor's own tags."""
        self._settings = config.sensors[name]
        self._history = dict(history)
        for tag in set(self._settings.tags).difference(self._settings.awaited_tags):
            self._history[tag] = _lost_at_first(history.get(tag))
        self._scanner = Scanner(name, config, limits)
        self._ids_taken = 0
        texts = {tag: history[tag] for tag in self._scanner.signals.texts if tag in history}
        self._good_texts = {tag: series[_is_good(series.values)] for tag, series in texts.items()}
        self._starts, self._counts = self._periods(end)

    def __len__(self) -> int:
        return int(self._counts.sum())

    def tables(self, progress: Callable[[float], None] | None = None) -> Iterator[ScanTable]:
        """All the scans, in pieces. The checks keep their state from piece to piece, so this runs once."""
        step, ends, total = round(self._settings.every * MICROSECONDS), self._counts.cumsum(), len(self)
        rows = max(TABLE_CELLS // len(self._scanner.signals.columns), 1000)
        for start in range(0, total, rows):
            scans = np.arange(start, min(start + rows, total))
            periods = ends.searchsorted(scans, "right")
            numbers = self._starts[periods] + scans - (ends - self._counts)[periods]
            yield self._scan(numbers * step / MICROSECONDS)
            if progress:
                progress((start + len(scans)) / total)

    def running_scans(self, progress: Callable[[float], None] | None = None) -> RunningScans:
        width = len(self._scanner.signals.columns)
        tables = [ScanTable.build(np.zeros(0), np.zeros((0, width)), np.zeros((0, width), np.uint8))]
        unknown: dict[float, str] = {}
        stopped = [np.zeros(0)]
        first_time, last_time = math.inf, -math.inf
        for table in self.tables(progress):
            first_time, last_time = min(first_time, table.times.item(0)), table.times.item(-1)
            unseen = table[table.batch_reasons == Reason.BATCH_START_UNKNOWN.code]
            unknown.update(zip(unseen.batch_keys.tolist(), unseen.batch_ids, strict=True))
            stopped.append(table.times[table.batch_reasons == Reason.NOT_RUNNING.code])
            tables.append(table[table.running])
        table = ScanTable.concatenate(tables)
        return RunningScans(table, list(unknown.values()), first_time, last_time, np.concatenate(stopped))

    def _periods(self, end: float | None) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each run of scans: the number of its first since the epoch, and how many it has.

        Scans start once every tag has a sample, and pause where all are silent for longer than `max_silence`.
        """
        series = [self._history.get(tag) for tag in self._settings.awaited_tags]
        stamps = [one.times for one in series if one]
        if len(stamps) < len(series):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        heard = max(stamps, key=len)
        for times in stamps:
            if times is not heard and not np.array_equal(times, heard):
                heard = np.union1d(heard, times)
        pauses = np.flatnonzero(np.diff(heard) > self._scanner.max_silence)
        opens = np.maximum(heard[np.append(0, pauses + 1)], max(times[0] for times in stamps))
        closes = np.minimum(heard[np.append(pauses, -1)] + self._scanner.max_silence, heard[-1] if end is None else end)
        step = round(self._settings.every * MICROSECONDS)
        firsts = -(-np.round(opens * MICROSECONDS).astype(np.int64) // step)
        lasts = np.round(closes * MICROSECONDS).astype(np.int64) // step
        return firsts, np.maximum(lasts - firsts + 1, 0)

    def _scan(self, times: Array) -> ScanTable:
        scanner, settings = self._scanner, self._settings
        samples = _newest_samples([self._history[tag] for tag in scanner.signals.measured], times)
        losses = scanner.checks.losses(times, samples)
        batches = self._track_batches(settings.batch, times, losses) if settings.batch else None
        table = ScanTable.build(times, samples.values, losses, batches, self._texts(times))
        for rows in runs(table.texts) if settings.running else ():
            some = Samples._make(part[rows] for part in samples)
            is_down = ~scanner.is_running(some, losses[rows], table.texts[rows.start])
            table.batch_reasons[rows][is_down & table[rows].running] = Reason.NOT_RUNNING.code
        values, health = scanner.checks.scan(
            samples, losses, table.running[:, None] if batches or settings.running else True
        )
        table = replace(table, values=values, health=health)
        return table.calculated(Calculations(settings)) if scanner.signals.formulas else table

    def _texts(self, times: Array) -> NDArray[np.object_] | None:
        """Each text tag's last good sample at these scans."""
        if not self._good_texts:
            return None
        by_tag = []
        for tag, series in self._good_texts.items():
            latest = (series.times.searchsorted(times, "right") - 1).tolist()
            by_tag.append([(tag, series.values[place]) if place >= 0 else None for place in latest])
        distinct: dict[Texts, Texts] = {}  # equal ones share their memory
        at_scans = (tuple(filter(None, pairs)) for pairs in zip(*by_tag, strict=True))
        return boxed([distinct.setdefault(texts, texts) for texts in at_scans])

    def _track_batches(self, batch: Batch, times: Array, losses: HealthCodes) -> list[BatchContext]:
        scanner = self._scanner
        ages = np.full(len(times), np.nan)
        if batch.age:
            ages = scanner.dcs_batch_age(times, _newest_samples([self._history[batch.age]], times))
        id_samples: list[tuple[str | None, float, bool]] = []
        if batch.id:
            ids = self._history[batch.id]
            new = ids[self._ids_taken : int(ids.times.searchsorted(times[-1], "right"))]
            self._ids_taken += len(new)
            by_exception = new.report_by_exception if isinstance(new, FlaggedSeries) else np.zeros(len(new), bool)
            id_samples = list(zip(new.values.tolist(), new.times.tolist(), by_exception.tolist(), strict=True))[::-1]
        contexts = []
        for time, heard, age in zip(times.tolist(), any_input_not_stale(losses).tolist(), ages.tolist(), strict=True):
            while scanner.id_tracker and id_samples and id_samples[-1][1] <= time:
                scanner.id_tracker.take(*id_samples.pop())
            contexts.append(scanner.track_batch(time, heard, age))
        return contexts


def check_age_pace(batch: Batch | None, scans: ScanTable) -> None:
    """A batch clock that runs far from real time has the wrong `age_unit`."""
    within_batch = np.diff(scans.batch_keys) == 0
    if batch and batch.age and within_batch.any():
        pace = float(np.diff(scans.ages)[within_batch].sum() / np.diff(scans.times)[within_batch].sum())
        if not 0.5 < pace < 2:
            unit = format_duration(batch.age_unit / pace) if pace > 0 else "the right unit"
            raise InputError(f"{batch.age} does not keep time; set 'age_unit' to about {unit}")


def _lost_at_first(series: Series | None) -> Series:
    """For a tag that the scans do not wait for."""
    if series is None:
        series = Series(np.zeros(0), np.zeros(0))
    times, values = np.append(-math.inf, series.times), np.append(math.nan, series.values)
    if isinstance(series, FlaggedSeries):
        return FlaggedSeries(
            times, values, np.append(False, series.report_by_exception), np.append(False, series.uncertain)
        )
    return Series(times, values)


def _is_good(texts: NDArray[np.object_]) -> NDArray[np.bool_]:
    return np.array([text is not None for text in texts.tolist()], bool)


def _newest_samples(tags: list[Series], times: Array) -> Samples:
    """At each of these scans. Every tag has a sample by the first."""
    shape = len(times), len(tags)
    samples = Samples(np.empty(shape), np.empty(shape), np.zeros(shape, bool))
    for column, series in enumerate(tags):
        start, stop = series.times.searchsorted(times[[0, -1]], "right")
        near = series[start - 1 : stop]
        newest = near[near.times.searchsorted(times, "right") - 1]
        is_text = newest.values.dtype == object
        samples.values[:, column] = np.where(_is_good(newest.values), 0.0, np.nan) if is_text else newest.values
        samples.fresh_at[:, column] = newest.times
        if isinstance(newest, FlaggedSeries):
            samples.fresh_at[newest.report_by_exception, column] = math.inf
            samples.uncertain[:, column] = newest.uncertain
    return samples
