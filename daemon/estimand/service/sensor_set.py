"""The sensors in service."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping

from estimand.config.root import Config
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.lab_tally import LabTally
from estimand.engine.scheduler import Scheduler
from estimand.engine.sensor import Sensor
from estimand.engine.types import Estimate, Reason, Sample
from estimand.engine.wall_clock import WallClockScheduler
from estimand.logs import RateLimitedLog
from estimand.service import sensor_loader
from estimand.service.clock import Clock
from estimand.service.lab_blocks import LabBlocks
from estimand.service.sensor_loader import StoredSensor
from estimand.service.sensor_runtime import SensorRuntime
from estimand.service.store_writer import StoreWriter

CHECKPOINT_SECONDS = 5.0  # between two checkpoints of a sensor
CHECKPOINTS_PER_TICK = 10
MAX_TICKS_PER_ROUND = 200  # to save them all; a restart must find every checkpoint within `MAX_CHECKPOINT_AGE`
SCHEDULERS: dict[str, Callable[[Config, Mapping[str, Sensor], float], Scheduler]] = {
    "wall": WallClockScheduler,
    "data": DataClockScheduler,
}

log = logging.getLogger(__name__)


class SensorSet:
    """The config in force, its scheduler, and a runtime for each of its sensors.

    A reload replaces all three, so other parts look them up here each time and keep none.
    """

    def __init__(
        self,
        config: Config,
        stored: Mapping[str, StoredSensor],
        writer: StoreWriter,
        clock: Clock,
        wakeup: asyncio.Event,
    ) -> None:
        self._writer = writer
        self._clock = clock
        self._wakeup = wakeup
        self._log = RateLimitedLog("sensors")
        self.lab_blocks = LabBlocks()
        self.config = config
        self.scheduler, self.runtimes = self._schedule({name: self._start(name, stored[name]) for name in stored})

    def take_samples(self, samples: list[Sample]) -> None:
        if self.scheduler.take(samples, self._clock.now()):
            self._wakeup.set()

    def estimates(self) -> list[Estimate]:
        """Each sensor's current estimate."""
        return [sensor.estimate for sensor in self.scheduler.sensors.values() if sensor.estimate]

    def labs_of(self, name: str) -> LabTally:
        return self.runtimes[name].sensor.labs

    def time(self) -> float:
        """The time by the config's clock; 0 while it is unknown."""
        return self.scheduler.time(self._clock.now())

    def time_of(self, sensor: Sensor) -> float:
        """How far that sensor has got, by the config's clock."""
        return self.scheduler.time_of(sensor, self._clock.now())

    def latest_time(self) -> float:
        """The latest time at which something can have happened."""
        return self.scheduler.latest_time(self._clock.now())

    def stopped_estimate(self, name: str) -> Estimate:
        """What to write to an output that the daemon gives up."""
        return Estimate(self.time() or self._clock.now(), name, Reason.STOPPED)

    def reconfigure(self, config: Config, changed: Mapping[str, StoredSensor]) -> list[SensorRuntime]:
        """Start the sensors that are new or `changed`, and give their runtimes. The others go on as they are."""
        for name in self.runtimes.keys() - config.sensors.keys():
            self.save(self.runtimes[name])
        self.config = config
        started = {}
        for name, stored in changed.items():
            if name in self.runtimes:
                old = self.runtimes[name].sensor
                started[name] = self._start(name, sensor_loader.carry_over(stored, old, self.time_of(old)))
                started[name].sensor.estimate = old.estimate
            else:
                started[name] = self._start(name, stored)
        old_scheduler = self.scheduler
        self.scheduler, self.runtimes = self._schedule(self.runtimes | started)
        self.scheduler.take_over_from(old_scheduler)  # of the same class, since a reload cannot change `clock`
        self.flag_blocked_labs()
        self._wakeup.set()
        return list(started.values())

    def flag_blocked_labs(self) -> None:
        """Tell each sensor whether it lacks lab results that it should have."""
        blocked = self.lab_blocks.sensors()
        ledger_fails = self._writer.ledger_fails
        for name, runtime in self.runtimes.items():
            runtime.sensor.labs_blocked = ledger_fails or name in blocked or runtime.has_forgotten_labs()

    def save(self, runtime: SensorRuntime) -> None:
        runtime.save_checkpoint(self.time_of(runtime.sensor))

    def save_all(self) -> None:
        for runtime in self.runtimes.values():
            self.save(runtime)

    def save_due(self) -> None:
        """Save the sensors whose checkpoints are oldest, a few at a time so that a large site's scans stay prompt."""
        now = time.monotonic()
        oldest_first = sorted(self.runtimes.values(), key=lambda runtime: runtime.saved_at)
        count = max(CHECKPOINTS_PER_TICK, math.ceil(len(oldest_first) / MAX_TICKS_PER_ROUND))
        for runtime in oldest_first[:count]:
            if now - runtime.saved_at >= CHECKPOINT_SECONDS:
                runtime.saved_at = now
                self.save(runtime)

    def record_stop(self) -> None:
        """The record, like the outputs, must not end on a good value."""
        for runtime in self.runtimes.values():
            if runtime.sensor.estimate:
                runtime.record_stop(self.time_of(runtime.sensor))

    def record_missing_stop(self) -> None:
        """At the start: a daemon that was killed left its last estimates in the record as if they still stood."""
        record = self._writer.record
        last_status = record.status()
        last_alive = last_status.time if last_status else 0.0
        for name, runtime in self.runtimes.items():
            last = record.at(name)
            if last and last.estimate.reason is not Reason.STOPPED:
                runtime.record_stop(max(last.estimate.time, self.scheduler.time_of(runtime.sensor, last_alive)))

    def _start(self, name: str, stored: StoredSensor) -> SensorRuntime:
        sensor = sensor_loader.build(self.config, name, stored)
        if sensor.live:
            self._writer.audit("model_live", name, sensor.live.model.id)
        elif stored.fault:
            log.error("%s is bad, and only its inputs are recorded: %s", name, stored.fault)
        has_correction = stored.correction is not None
        runtime = SensorRuntime(sensor, stored.fault, self._writer, self._log, started_with_correction=has_correction)
        if stored.model and stored.forgotten_lab is not None:
            runtime.forgotten_labs[stored.model.id] = stored.forgotten_lab
        return runtime

    def _schedule(self, runtimes: Mapping[str, SensorRuntime]) -> tuple[Scheduler, dict[str, SensorRuntime]]:
        """A scheduler for the sensors that the config has, and their runtimes in its order."""
        sensors = {name: runtime.sensor for name, runtime in runtimes.items()}
        scheduler = SCHEDULERS[self.config.clock](self.config, sensors, self._clock.now())
        return scheduler, {name: runtimes[name] for name in scheduler.sensors}
