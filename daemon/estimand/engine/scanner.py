"""A sensor's tags, read together once a scan."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from estimand.config.root import Config
from estimand.engine.batch_tracking import BatchAgeTracker, BatchContext, BatchIdTracker, BatchState
from estimand.engine.input_checks import Gauge, InputHealth, TagLimits
from estimand.engine.types import Status
from estimand.models.basis import Array

CONTINUOUS = BatchContext()

SampleSink = Gauge | BatchIdTracker
"""What takes a tag's samples."""


class Reading(NamedTuple):
    """One scan of the tags. It is what the record keeps, and all that a model needs."""

    time: float
    values: Array
    """In the order of the config's inputs; NaN where one is lost."""
    health: bytes
    """A `InputHealth` for each input."""
    taken: tuple[float, ...]
    """When each input's sample was taken."""
    batch: BatchContext


def spare_inputs(count: int) -> int:
    """How many of so many inputs may be inferred from the rest."""
    return count // 3


class Scanner:
    def __init__(self, name: str, config: Config, habits: Mapping[str, TagLimits]) -> None:
        sensor = config.sensors[name]
        self._batch, self._every = sensor.batch, sensor.every
        id_tag = sensor.batch.id if sensor.batch else None
        self.id_tracker = BatchIdTracker(config.tag(id_tag), TagLimits(), sensor.every) if id_tag else None
        self._age_clock = BatchAgeTracker(sensor.every) if sensor.batch and sensor.batch.age else None
        self._gauges = {tag: Gauge(config.tag(tag), TagLimits(), sensor.every) for tag in sensor.tags if tag != id_tag}
        self._inputs = [self._gauges[tag] for tag in sensor.inputs]
        self.sinks: dict[str, SampleSink] = dict(self._gauges)
        if id_tag and self.id_tracker:
            self.sinks[id_tag] = self.id_tracker
        self.expect(habits)

    def expect(self, habits: Mapping[str, TagLimits]) -> None:
        for tag, intake in self.sinks.items():
            intake.expect(habits.get(tag, TagLimits()))
        if self._age_clock and self._batch:
            self._age_clock.step = habits.get(str(self._batch.age), TagLimits()).step * self._batch.age_unit
        waits = sorted(gauge.stale_after for gauge in self._inputs)
        # After this much silence the sensor is bad, and more scans would only say so again.
        self.patience = min(waits[spare_inputs(len(waits))], 100_000 * self._every) + self._every

    def read(self, now: float) -> Reading:
        phase = CONTINUOUS if self._batch is None else self._phase(now)
        running = phase is CONTINUOUS or phase.reason.status is not Status.BAD
        values, health = zip(*[gauge.scan(now, running) for gauge in self._inputs], strict=True)
        return Reading(now, np.array(values), bytes(health), tuple([gauge.time for gauge in self._inputs]), phase)

    def losses(self, now: float) -> list[InputHealth]:
        return [gauge.loss(now) for gauge in self._inputs]

    def batch_tag_lost(self, now: float) -> bool:
        if self._batch and self._batch.age:
            return bool(self._gauges[self._batch.age].loss(now))
        return self.id_tracker is not None and self.id_tracker.lost(now)

    def checkpoint(self, now: float) -> tuple[BatchState, ...]:
        self._witness(now)
        return tuple(clock.state for clock in (self.id_tracker, self._age_clock) if clock)

    def restore(self, states: tuple[BatchState, ...]) -> None:
        clocks = [clock for clock in (self.id_tracker, self._age_clock) if clock]
        for clock, state in zip(clocks, states, strict=True):
            clock.state = state

    def shift(self, step: float) -> None:
        for gauge in self._gauges.values():
            gauge.time += step
        if self.id_tracker:
            self.id_tracker.shift(step)
        if self._age_clock:
            self._age_clock.state = self._age_clock.state.shifted(step)

    def _witness(self, now: float) -> None:
        if self.id_tracker and any(gauge.loss(now) is not InputHealth.STALE for gauge in self._inputs):
            self.id_tracker.witness(now)

    def _phase(self, now: float) -> BatchContext:
        self._witness(now)
        named = self.id_tracker.phase(now) if self.id_tracker else None
        if self._age_clock and self._batch and self._batch.age:
            gauge = self._gauges[self._batch.age]
            age = math.nan if gauge.loss(now) or gauge.value is None else gauge.value * self._batch.age_unit
            return self._age_clock.phase(now, age, named)
        return named or CONTINUOUS
