"""Scans by the driver's clock, over the samples that have arrived."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Self

from estimand.config.root import Config
from estimand.engine.clock_skew import ClockSkewEstimator
from estimand.engine.scanner import SampleSink
from estimand.engine.scheduler import Scheduler
from estimand.engine.sensor import Scan, Sensor
from estimand.engine.types import Estimate, Sample, Status
from estimand.times import scan_after, scan_at_or_before

BRISK = 1.0  # seconds; scans this close together see a lost input as soon as a tick would


@lru_cache(16)  # most sensors share their scan times
def _newest_scan(now: float, due: float, every: float) -> tuple[float, float, int]:
    """Its time, the next one's, and how many it leaves out: the samples of a missed scan are gone."""
    time = max(scan_at_or_before(now, every), due)
    return time, scan_after(time, every), round((time - due) / every)


class WallClockScheduler(Scheduler):
    def __init__(self, config: Config, sensors: Mapping[str, Sensor], now: float) -> None:
        super().__init__(config, sensors)
        self._lateness: defaultdict[str, ClockSkewEstimator] = defaultdict(ClockSkewEstimator)
        self._intakes: dict[str, list[SampleSink]] = {}
        for sensor in self.sensors.values():
            for tag, intake in sensor.scanner.sinks.items():
                self._intakes.setdefault(tag, []).append(intake)
        self._due = {name: scan_after(now, sensor.settings.every) for name, sensor in self.sensors.items()}

    @property
    def next_scan(self) -> float:
        return min(self._due.values())

    def time(self, now: float) -> float:
        return now

    def take(self, samples: Iterable[Sample], now: float) -> None:
        for tag, value, stamp, report_by_exception, retained in samples:
            if report_by_exception or value is None:
                taken = now
            elif stamp is None:
                taken = 0.0 if retained else now
            else:
                taken = self._lateness[tag].taken_at(stamp, now, retained)
            for intake in self._intakes.get(tag, ()):
                intake.take(value, taken, report_by_exception)

    def advance(self, now: float) -> Iterator[Scan]:
        for name, sensor in self.sensors.items():
            if (due := self._due[name]) <= now:
                time, self._due[name], missed = _newest_scan(now, due, sensor.settings.every)
                if missed:
                    self.missed[name] += missed
                scan = sensor.scan(time)
                self._pass_on(scan.estimate)
                yield scan

    def tick(self, now: float) -> list[Estimate]:
        downgraded = []
        for sensor in self.sensors.values():
            if sensor.settings.every > BRISK and (estimate := sensor.downgrade(now)):
                self._pass_on(estimate)
                downgraded.append(estimate)
        return downgraded

    def shift(self, step: float, now: float) -> None:
        """The driver's clock has been set on by `step`, to `now`. Ages, of batches and of samples, stay as they are."""
        self._lateness.clear()
        for name, sensor in self.sensors.items():
            sensor.shift(step)
            self._due[name] = scan_after(now, sensor.settings.every)

    def take_over_from(self, old: Self) -> None:
        self._lateness = old._lateness
        for name, sensor in self.sensors.items():
            if name in old.sensors and old.sensors[name].settings.every == sensor.settings.every:
                self._due[name], self.missed[name] = old._due[name], old.missed[name]
            if old.sensors.get(name) is not sensor:
                for tag, intake in sensor.scanner.sinks.items():
                    if known := old._intakes.get(tag):
                        intake.take(*known[0].last())

    def _pass_on(self, estimate: Estimate) -> None:
        for intake in self._intakes.get(estimate.sensor, ()):
            intake.take(estimate.value, estimate.time, True, estimate.status is Status.UNCERTAIN)
