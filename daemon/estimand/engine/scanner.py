"""A sensor's tags, read together once a scan."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from estimand.config.plant import Config
from estimand.engine.batch_clock import AgeClock, BatchState, IdClock, Phase
from estimand.engine.gauge import Gauge, Habits, Health
from estimand.engine.vocabulary import Status
from estimand.models.predictor import Array

CONTINUOUS = Phase()

Intake = Gauge | IdClock
"""What takes a tag's samples."""


class Reading(NamedTuple):
    """One scan of the tags. It is what the record keeps, and all that a model needs."""

    time: float
    values: Array
    """In the order of the config's inputs; NaN where one is lost."""
    health: bytes
    """A `Health` for each input."""
    taken: tuple[float, ...]
    """When each input's sample was taken."""
    phase: Phase


def spare_inputs(count: int) -> int:
    """How many of so many inputs may be inferred from the rest."""
    return count // 3


class Scanner:
    def __init__(self, name: str, config: Config, habits: Mapping[str, Habits]) -> None:
        sensor = config.sensors[name]
        self._batch, self._every = sensor.batch, sensor.every
        id_tag = sensor.batch.id if sensor.batch else None
        self.id_clock = IdClock(config.tag(id_tag), Habits(), sensor.every) if id_tag else None
        self._age_clock = AgeClock(sensor.every) if sensor.batch and sensor.batch.age else None
        self._gauges = {tag: Gauge(config.tag(tag), Habits(), sensor.every) for tag in sensor.tags if tag != id_tag}
        self._inputs = [self._gauges[tag] for tag in sensor.inputs]
        self.intakes: dict[str, Intake] = dict(self._gauges)
        if id_tag and self.id_clock:
            self.intakes[id_tag] = self.id_clock
        self.expect(habits)

    def expect(self, habits: Mapping[str, Habits]) -> None:
        for tag, intake in self.intakes.items():
            intake.expect(habits.get(tag, Habits()))
        if self._age_clock and self._batch:
            self._age_clock.step = habits.get(str(self._batch.age), Habits()).step * self._batch.age_unit
        waits = sorted(gauge.stale_after for gauge in self._inputs)
        # After this much silence the sensor is bad, and more scans would only say so again.
        self.patience = min(waits[spare_inputs(len(waits))], 100_000 * self._every) + self._every

    def read(self, now: float) -> Reading:
        phase = CONTINUOUS if self._batch is None else self._phase(now)
        running = phase is CONTINUOUS or phase.reason.status is not Status.BAD
        values, health = zip(*[gauge.scan(now, running) for gauge in self._inputs], strict=True)
        return Reading(now, np.array(values), bytes(health), tuple([gauge.time for gauge in self._inputs]), phase)

    def losses(self, now: float) -> list[Health]:
        return [gauge.loss(now) for gauge in self._inputs]

    def batch_tag_lost(self, now: float) -> bool:
        if self._batch and self._batch.age:
            return bool(self._gauges[self._batch.age].loss(now))
        return self.id_clock is not None and self.id_clock.lost(now)

    def remember(self, now: float) -> tuple[BatchState, ...]:
        self._witness(now)
        return tuple(clock.state for clock in (self.id_clock, self._age_clock) if clock)

    def restore(self, states: tuple[BatchState, ...]) -> None:
        clocks = [clock for clock in (self.id_clock, self._age_clock) if clock]
        for clock, state in zip(clocks, states, strict=True):
            clock.state = state

    def shift(self, step: float) -> None:
        for gauge in self._gauges.values():
            gauge.time += step
        if self.id_clock:
            self.id_clock.shift(step)
        if self._age_clock:
            self._age_clock.state = self._age_clock.state.shifted(step)

    def _witness(self, now: float) -> None:
        if self.id_clock and any(gauge.loss(now) is not Health.STALE for gauge in self._inputs):
            self.id_clock.witness(now)

    def _phase(self, now: float) -> Phase:
        self._witness(now)
        named = self.id_clock.phase(now) if self.id_clock else None
        if self._age_clock and self._batch and self._batch.age:
            gauge = self._gauges[self._batch.age]
            age = math.nan if gauge.loss(now) or gauge.value is None else gauge.value * self._batch.age_unit
            return self._age_clock.phase(now, age, named)
        return named or CONTINUOUS
