"""A sensor's tags, read together once a scan."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from estimand.config.root import Config
from estimand.config.signals import RUNNING
from estimand.engine.batch_tracking import BatchAgeTracker, BatchContext, BatchIdTracker, BatchState
from estimand.engine.calculations import Calculations, Texts
from estimand.engine.input_checks import (
    HealthCodes,
    InputChecks,
    InputHealth,
    Samples,
    TagBuffer,
    TagLimits,
    TextBuffer,
    max_lost_inputs,
    newest_samples,
)
from estimand.engine.types import Reason, Status
from estimand.models.basis import Array
from estimand.models.per_scan import PerScan, end_to_end, last_row, latest_where

CONTINUOUS = BatchContext()
MAX_SILENT_SCANS = 100_000

SampleSink = TagBuffer | BatchIdTracker
"""What takes a tag's samples."""


class Reading(NamedTuple):
    """One scan of the tags. It is what the record keeps, and all that a model needs."""

    time: float
    values: Array
    """In the order of the sensor's `Signals.columns`; NaN where one is lost."""
    health: bytes
    """An `InputHealth` for each input."""
    taken: tuple[float, ...]
    """When each input's sample was taken."""
    batch: BatchContext
    texts: Texts = ()


class Scanner:
    """Holds the newest sample of each of a sensor's tags, their checks, and its batch trackers."""

    def __init__(self, name: str, config: Config, limits: Mapping[str, TagLimits]) -> None:
        settings = config.sensors[name]
        batch = settings.batch
        self._settings = settings
        self.signals = signals = settings.signals
        self._text_buffers = {tag: TextBuffer() for tag in signals.texts}
        self._buffers = {tag: TagBuffer() for tag in settings.tags if not batch or tag != batch.id} | self._text_buffers
        self.inputs = [self._buffers[tag] for tag in signals.measured]
        self.checks = InputChecks([config.tag(tag) for tag in signals.measured], settings.every)
        self._calculations = Calculations(settings) if signals.formulas else None
        self._running_column = signals.columns.index(RUNNING) if settings.running else None
        self._was_running = np.ones(1)
        self.sinks: dict[str, SampleSink] = dict(self._buffers)
        self.id_tracker: BatchIdTracker | None = None
        self._age_tracker: BatchAgeTracker | None = None
        if batch and batch.id:
            self.id_tracker = self.sinks[batch.id] = BatchIdTracker(config.tag(batch.id), TagLimits(), settings.every)
        if batch and batch.age:
            self._age_tracker = BatchAgeTracker(settings.every)
            self._age_buffer = self._buffers[batch.age]
            self._age_check = InputChecks([config.tag(batch.age)], settings.every)
            self._age_unit = batch.age_unit
        self.has_context = bool(batch or signals.texts or signals.formulas)
        self.set_limits(limits)

    def set_limits(self, limits: Mapping[str, TagLimits]) -> None:
        batch, every = self._settings.batch, self._settings.every
        self.checks.set_limits([limits.get(tag, TagLimits()) for tag in self.signals.measured])
        if batch and batch.id and self.id_tracker:
            self.id_tracker.set_limits(limits.get(batch.id, TagLimits()))
        if batch and batch.age and self._age_tracker:
            of_age = limits.get(batch.age, TagLimits())
            self._age_check.set_limits([of_age])
            self._age_tracker.step = of_age.step * self._age_unit
        stale_limits = sorted(self.checks.stale_after.tolist())
        self.max_silence: float = (
            min(stale_limits[max_lost_inputs(len(stale_limits))], MAX_SILENT_SCANS * every) + every
        )
        """After this much silence the sensor is bad, and more scans would only say so again."""

    def read(self, now: float) -> Reading:
        return ScannerGroup([self]).read(now)[0]

    def context(self, now: float, samples: Samples, losses: HealthCodes) -> tuple[BatchContext, Texts]:
        """At a scan: the batch, or that the unit is down, and the text tags."""
        batch = CONTINUOUS
        if self._settings.batch:
            batch = self.track_batch(now, any_input_not_stale(losses), self._newest_age(now))
        texts = self._texts()
        if self._running_column is not None and not self.is_running(samples, losses, texts):
            batch = batch if batch.reason.status is Status.BAD else batch._replace(reason=Reason.NOT_RUNNING)
        return batch, texts

    def completed(self, reading: Reading, batch: BatchContext, texts: Texts) -> Reading:
        """A reading of the measured inputs alone, with its `context` and its formulas."""
        time, values, health, taken, _, _ = reading
        if self._calculations:
            values, codes = self._calculations.extend(values, np.frombuffer(health, np.uint8), texts)
            health, taken = codes.tobytes(), taken + (time,) * len(self.signals.formulas)
        return Reading(time, values, health, taken, batch, texts)

    def is_running(self, samples: Samples, losses: HealthCodes, texts: Texts) -> PerScan:
        """By the formula `running`, whose last answer stands while it is lost.

        It reads the samples as they are, since a trip looks like a spike, and a unit that is down like frozen tags.
        """
        answers = self._unchecked(samples, losses, texts)[0][..., self._running_column, None]
        answers = latest_where(~np.isnan(answers), answers, self._was_running)
        self._was_running = last_row(answers)
        return answers[..., 0] != 0

    def track_batch(self, now: float, heard: bool, dcs_batch_age: float) -> BatchContext:
        """A batch unit's context at a scan, from `any_input_not_stale` and `dcs_batch_age`."""
        by_id = None
        if self.id_tracker:
            if heard:
                self.id_tracker.confirm_id(now)
            by_id = self.id_tracker.context(now)
        if self._age_tracker:
            return self._age_tracker.context(now, dcs_batch_age, by_id)
        return by_id or CONTINUOUS

    def dcs_batch_age(self, time: PerScan, samples: Samples) -> PerScan:
        """From the samples of the age tag alone: the age on the control system's clock, NaN where it is lost."""
        lost = self._age_check.losses(time, samples)
        return np.where(lost, np.nan, samples.values * self._age_unit)[..., 0]

    def losses(self, now: float) -> bytes:
        """Between scans: the `InputHealth` of each input, as far as that needs no scan."""
        samples = newest_samples(self.inputs)
        losses = self.checks.losses(now, samples)
        return (self._unchecked(samples, losses, self._texts())[1] if self._calculations else losses).tobytes()

    def is_down(self, now: float) -> bool:
        """Between scans: whether the formula `running` is false."""
        if self._running_column is None:
            return False
        samples = newest_samples(self.inputs)
        values, _ = self._unchecked(samples, self.checks.losses(now, samples), self._texts())
        return bool(values[self._running_column] == 0)

    def batch_tag_lost(self, now: float) -> bool:
        if self._age_tracker:
            return math.isnan(self._newest_age(now))
        return self.id_tracker is not None and self.id_tracker.lost(now)

    def checkpoint(self, now: float) -> tuple[BatchState, ...]:
        has_time = now > -math.inf  # the data clock has none before its first scan
        if has_time and self.id_tracker and any_input_not_stale(self.checks.losses(now, newest_samples(self.inputs))):
            self.id_tracker.confirm_id(now)
        return tuple(tracker.state for tracker in self._trackers())

    def restore(self, states: tuple[BatchState, ...]) -> None:
        for tracker, state in zip(self._trackers(), states, strict=True):
            tracker.state = state

    def resume_batch(self, batch: BatchContext, time: float) -> None:
        """Go on from a scan at that time, which knew its batch or was idle."""
        for tracker in self._trackers():
            tracker.state = BatchState(batch.id, time - batch.age, batch.key, time)

    def correct_batch(self, key: float, batch: BatchContext, time: float) -> None:
        """If the batch of that key still runs, it is the one that had the context `batch` at that time."""
        tracker = self._age_tracker or self.id_tracker
        if tracker and tracker.state.key == key:
            tracker.state = BatchState(batch.id, time - batch.age, batch.key, tracker.state.known_until)

    def shift(self, step: float) -> None:
        """The clock has been stepped by `step` seconds; negative is backwards."""
        for buffer in self._buffers.values():
            buffer.time += step
            buffer.fresh_at += step
        for tracker in self._trackers():
            tracker.shift(step)

    def _unchecked(self, samples: Samples, losses: HealthCodes, texts: Texts) -> tuple[Array, HealthCodes]:
        """All columns, from samples that have not been through a scan's checks."""
        assert self._calculations
        return self._calculations.extend(np.where(losses, np.nan, samples.values), losses, texts)

    def _texts(self) -> Texts:
        return tuple((tag, buffer.text) for tag, buffer in self._text_buffers.items() if buffer.text is not None)

    def _trackers(self) -> list[BatchIdTracker | BatchAgeTracker]:
        return [tracker for tracker in (self.id_tracker, self._age_tracker) if tracker]

    def _newest_age(self, now: float) -> float:
        return float(self.dcs_batch_age(now, newest_samples([self._age_buffer]))) if self._age_tracker else math.nan


class ScannerGroup:
    """Scanners that are read at the same times. To check all their inputs at once costs little more than one's."""

    def __init__(self, scanners: Sequence[Scanner]) -> None:
        self._buffers = [buffer for scanner in scanners for buffer in scanner.inputs]
        self._checks = InputChecks.joined([scanner.checks for scanner in scanners])
        self._columns = end_to_end(len(scanner.inputs) for scanner in scanners)
        self._with_context = {at: scanner for at, scanner in enumerate(scanners) if scanner.has_context}

    def read(self, now: float) -> list[Reading]:
        samples = newest_samples(self._buffers)
        losses = self._checks.losses(now, samples)
        contexts = {}
        running: PerScan = np.ones(len(losses), bool) if self._with_context else True
        for at, scanner in self._with_context.items():
            own = self._columns[at]
            batch, _ = contexts[at] = scanner.context(now, Samples._make(part[own] for part in samples), losses[own])
            running[own] = batch.reason.status is not Status.BAD
        values, codes = self._checks.scan(samples, losses, running)
        health, taken = codes.tobytes(), tuple([buffer.time for buffer in self._buffers])
        readings = [Reading(now, values[own], health[own], taken[own], CONTINUOUS) for own in self._columns]
        for at, context in contexts.items():
            readings[at] = self._with_context[at].completed(readings[at], *context)
        return readings


def any_input_not_stale(losses: HealthCodes) -> PerScan:
    """If so, a change of the batch id would have been heard too. An input with a bad sample counts as heard."""
    return (losses != InputHealth.STALE.value).any(axis=-1)
