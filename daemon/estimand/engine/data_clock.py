"""Scans by the samples' own stamps. However the samples are batched, the same history gives the same scans."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Self

from estimand.config.root import Config
from estimand.engine.scheduler import Scheduler
from estimand.engine.sensor import Scan, Sensor
from estimand.engine.types import Estimate, Sample, Status
from estimand.times import scan_after, scan_at_or_after

MAX_WAITING = 200_000  # samples a sensor keeps while one of its tags has yet to speak


class _Timeline:
    """One sensor's samples that lie ahead of its scans."""

    def __init__(self, sensor: Sensor) -> None:
        self.sensor = sensor
        self._waiting: list[tuple[float, int, str, float | str | None, bool, bool]] = []
        self._order = count()
        self._silent = set(sensor.settings.tags)
        self._first = self._heard = -math.inf
        self._due = -math.inf

    def add(
        self, tag: str, value: float | str | None, stamp: float, report_by_exception: bool, doubtful: bool = False
    ) -> None:
        heapq.heappush(self._waiting, (stamp, next(self._order), tag, value, report_by_exception, doubtful))
        if self._silent:
            if tag in self._silent:
                self._silent.remove(tag)
                self._first = max(self._first, stamp)
            if len(self._waiting) > MAX_WAITING:
                self.deliver(self._waiting[0][0])

    def deliver(self, until: float) -> None:
        waiting, intakes = self._waiting, self.sensor.scanner.sinks
        while waiting and waiting[0][0] <= until:
            stamp, _, tag, value, report_by_exception, doubtful = heapq.heappop(waiting)
            intakes[tag].take(value, stamp, report_by_exception, doubtful)
            if stamp > self._heard:
                self._heard = stamp

    def scans(self, horizon: float) -> Iterator[Scan]:
        if self._silent:
            return
        sensor, every = self.sensor, self.sensor.settings.every
        if self._due == -math.inf:
            self._due = scan_at_or_after(self._first, every)
            if sensor.estimate:
                self._due = max(self._due, scan_after(sensor.estimate.time, every))
        while (time := self._due) <= horizon:
            self.deliver(time)
            if time - self._heard <= sensor.scanner.patience:
                self._due = scan_after(time, every)
                yield sensor.scan(time)
            elif self._waiting and self._waiting[0][0] <= horizon:
                self._due = scan_at_or_after(self._waiting[0][0], every)
            else:
                return


class DataClockScheduler(Scheduler):
    def __init__(self, config: Config, sensors: Mapping[str, Sensor]) -> None:
        super().__init__(config, sensors)
        self._timelines = {name: _Timeline(sensor) for name, sensor in self.sensors.items()}
        self._feeds = self._timelines_by_tag()
        self._newest = {tag: -math.inf for tag in self._feeds if tag not in config.sensors}
        self._last: dict[str, tuple[float | str | None, float, bool]] = {}
        self.outrun: Sample | None = None
        """The latest sample that was left out, since its tag and the scans were long past its stamp."""
        # Sensors that feed each other share one clock, or the order of arrival would decide what they see.
        chains = {name: {name} for name in self.sensors}
        for name in self.sensors:
            joined = chains[name].union(*(chains[source] for source in config.upstream(name)))
            chains |= dict.fromkeys(joined, joined)
        self._paces = {
            name: (
                [tag for one in chain for tag in config.sensors[one].tags if tag in self._newest],
                max(config.sensors[one].every for one in chain),
            )
            for name, chain in chains.items()
        }

    def time(self, now: float) -> float:
        return max(*self._newest.values(), 0.0)

    def take(self, samples: Iterable[Sample], now: float = 0.0) -> None:
        for tag, value, stamp, report_by_exception, _ in samples:
            if (newest := self._newest.get(tag)) is None:
                continue
            if stamp is None:
                # A lost link has no stamp, and its loss must yield to the same sample sent again.
                stamp = newest if value is None else max(self._newest.values())
                if stamp == -math.inf:
                    continue
            if stamp < newest and newest - stamp > (sensor := self._feeds[tag][0].sensor).scanner.patience:
                if sensor.estimate and sensor.estimate.time - stamp > sensor.scanner.patience:
                    self.outrun = Sample(tag, value, stamp)
                    continue
                newest = stamp  # the one far ahead was wrong, and would keep the scans running on held values
            if stamp >= newest:
                self._newest[tag], self._last[tag] = stamp, (value, stamp, report_by_exception)
            for timeline in self._feeds[tag]:
                timeline.add(tag, value, stamp, report_by_exception)

    def advance(self, now: float = 0.0) -> Iterator[Scan]:
        for name, (tags, every) in self._paces.items():
            stamps = [self._newest[tag] for tag in tags]
            yield from self._run(name, max(min(stamps), max(stamps) - every + 5e-7))

    def finish(self, until: float) -> Iterator[Scan]:
        """No more samples will come that are stamped at or before `until`."""
        for name in self.sensors:
            yield from self._run(name, until)

    def tick(self, now: float) -> list[Estimate]:
        downgraded = []
        for name, sensor in self.sensors.items():
            if sensor.estimate:
                self._timelines[name].deliver(sensor.estimate.time)
                if estimate := sensor.downgrade(sensor.estimate.time):
                    self._pass_on(estimate)
                    downgraded.append(estimate)
        return downgraded

    def take_over_from(self, old: Self) -> None:
        self._last = {tag: last for tag, last in old._last.items() if tag in self._newest}
        self._newest |= {tag: stamp for tag, (_, stamp, _) in self._last.items()}
        for name, sensor in self.sensors.items():
            if old.sensors.get(name) is sensor:
                self._timelines[name] = old._timelines[name]
            else:
                for tag in self._last.keys() & sensor.settings.tags:
                    self._timelines[name].add(tag, *self._last[tag])
        self._feeds = self._timelines_by_tag()

    def _timelines_by_tag(self) -> dict[str, list[_Timeline]]:
        feeds: dict[str, list[_Timeline]] = {}
        for timeline in self._timelines.values():
            for tag in timeline.sensor.settings.tags:
                feeds.setdefault(tag, []).append(timeline)
        return feeds

    def _run(self, name: str, horizon: float) -> Iterator[Scan]:
        for scan in self._timelines[name].scans(horizon):
            self._pass_on(scan.estimate)
            yield scan

    def _pass_on(self, estimate: Estimate) -> None:
        for timeline in self._feeds.get(estimate.sensor, ()):
            timeline.add(estimate.sensor, estimate.value, estimate.time, True, estimate.status is Status.UNCERTAIN)
