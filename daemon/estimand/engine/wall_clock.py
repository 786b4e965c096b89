"""Scans by the machine's clock, over the samples that have arrived.

A sensor scans at each multiple of its `every`, and sees the last sample of each tag. A sample's stamp only decides how
old it is (see `clock_skew.py`). A driver that comes late gets the newest scan alone, because the samples of the earlier
ones have been overwritten; those count as missed.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

from estimand.config.root import Config
from estimand.engine.clock_skew import MAX_JITTER_SECONDS, MAX_PUNCTUAL_SECONDS, ClockSkew, ClockSkewEstimator
from estimand.engine.scanner import SampleSink, ScannerGroup
from estimand.engine.scheduler import Scheduler
from estimand.engine.sensor import Scan, Sensor
from estimand.engine.types import Estimate, Sample
from estimand.times import format_duration, scan_after, scan_at_or_before

TICK_SECONDS = 1.0  # how often the driver calls `tick`


class _ScanGroup:
    """Sensors that scan at the same times, and of which none reads another."""

    def __init__(self, sensors: list[Sensor], next_scan: float) -> None:
        self.sensors = sensors
        self.every = sensors[0].settings.every
        self.next_scan = next_scan
        self.scanners = ScannerGroup([sensor.scanner for sensor in sensors])


class WallClockScheduler(Scheduler):
    """The scheduler of `clock: wall`."""

    waits_for_labs = False

    def __init__(self, config: Config, sensors: Mapping[str, Sensor], now: float) -> None:
        super().__init__(config, sensors)
        self._config = config
        self._skews: dict[str, ClockSkewEstimator] = {}
        """By tag, for those that have sent a stamp."""
        self._sources: dict[str, str] = {}
        self._earlier_skews: dict[str, ClockSkew] = {}
        """By source, from before the start or the last reload."""
        self._reported: dict[str, str] = {}
        """By tag, the trouble with its clock that has been logged."""
        self._sinks_by_tag: dict[str, list[SampleSink]] = {}
        for sensor in self.sensors.values():
            for tag, sink in sensor.scanner.sinks.items():
                self._sinks_by_tag.setdefault(tag, []).append(sink)
        self._groups = self._group({name: scan_after(now, one.settings.every) for name, one in self.sensors.items()})

    def take(self, samples: Iterable[Sample], now: float) -> bool:
        for tag, value, stamp, report_by_exception, retained in samples:
            if report_by_exception or value is None:
                taken_at = now
            elif stamp is None:
                taken_at = 0.0 if retained else now  # a retained message may be of any age
            else:
                estimator = self._skews.get(tag) or self._start_estimator(tag)
                taken_at = estimator.taken_at(stamp, now, retained)
            for sink in self._sinks_by_tag.get(tag, ()):
                sink.take(value, taken_at, report_by_exception)
        return False

    def advance(self, now: float) -> Iterator[Scan]:
        for group in self._groups:
            due = group.next_scan
            if due > now:
                continue
            time = max(scan_at_or_before(now, group.every), due)
            group.next_scan, missed = scan_after(time, group.every), round((time - due) / group.every)
            for sensor, reading in zip(group.sensors, group.scanners.read(time), strict=True):
                if missed:
                    self.missed[sensor.name] += missed
                scan = sensor.take(reading)
                if sensor.name in self._sinks_by_tag:
                    self._feed_downstream(scan.estimate)
                yield scan

    def next_wakeup(self) -> float:
        return min(group.next_scan for group in self._groups)

    def time(self, now: float) -> float:
        return now

    def time_of(self, sensor: Sensor, now: float) -> float:
        return now

    def latest_time(self, now: float) -> float:
        return now

    def latency(self, scan: Scan, now: float) -> float:
        return now - scan.estimate.time

    def on_clock_step(self, step: float, now: float) -> bool:
        """Ages, of batches and of samples, stay as they are."""
        self._earlier_skews = {source: skew.shifted(step) for source, skew in self._earlier_skews.items()}
        for estimator in self._skews.values():
            estimator.shift(step)
        for sensor in self.sensors.values():
            sensor.shift(step)
        for group in self._groups:
            group.next_scan = scan_after(now, group.every)
        return True

    def skews(self) -> dict[str, ClockSkew]:
        return self._earlier_skews | {self._sources[tag]: one.skew for tag, one in self._skews.items() if one.skew}

    def restore_skews(self, skews: Mapping[str, ClockSkew]) -> None:
        self._earlier_skews = dict(skews)

    def warnings(self) -> list[str]:
        warnings = []
        for tag, estimator in self._skews.items():
            skew = estimator.skew.seconds if estimator.skew else 0.0
            if estimator.delay > MAX_JITTER_SECONDS:
                if self._reported.get(tag) != "delay":
                    self._reported[tag] = "delay"
                    warnings.append(_delay_warning(tag, estimator.delay, skew))
            elif skew > MAX_PUNCTUAL_SECONDS and self._reported.get(tag) != "skew":
                self._reported[tag] = "skew"
                lag = format_duration(round(skew))
                warnings.append(f"the stamps of {tag} are {lag} behind, which is taken as an error of its clock")
            elif skew <= MAX_PUNCTUAL_SECONDS:
                self._reported.pop(tag, None)
        return warnings

    def take_over_from(self, old: Self) -> None:
        self._earlier_skews = old.skews()
        next_scans, old_next_scans = self._next_scans(), old._next_scans()
        for name, sensor in self.sensors.items():
            old_sensor = old.sensors.get(name)
            if old_sensor and old_sensor.settings.every == sensor.settings.every:
                next_scans[name] = old_next_scans[name]
                self.missed[name] = old.missed[name]
            if old_sensor is not sensor:
                for tag, sink in sensor.scanner.sinks.items():
                    if old_sinks := old._sinks_by_tag.get(tag):
                        sink.take(*old_sinks[0].last())
        self._groups = self._group(next_scans)

    def _next_scans(self) -> dict[str, float]:
        return {sensor.name: group.next_scan for group in self._groups for sensor in group.sensors}

    def _group(self, next_scans: Mapping[str, float]) -> list[_ScanGroup]:
        """Upstream first. A sensor's depth is the length of the longest chain of sensors that feeds it."""
        depths: dict[str, int] = {}
        alike: dict[tuple[int, float, float], list[Sensor]] = {}
        for name, sensor in self.sensors.items():
            depths[name] = 1 + max((depths.get(source, 0) for source in self._config.upstream(name)), default=0)
            alike.setdefault((depths[name], sensor.settings.every, next_scans[name]), []).append(sensor)
        return [_ScanGroup(sensors, next_scan) for (_, _, next_scan), sensors in sorted(alike.items())]

    def _start_estimator(self, tag: str) -> ClockSkewEstimator:
        source = self._config.source_of(tag) or tag
        estimator = ClockSkewEstimator(self._config.tag(tag).max_clock_lag)
        estimator.skew = self._earlier_skews.get(source)
        self._sources[tag] = source
        self._skews[tag] = estimator
        return estimator

    def _recheck(self, sensor: Sensor, now: float) -> Estimate | None:
        if sensor.settings.every <= TICK_SECONDS:
            return None  # its next scan sees a lost input as soon as a tick would
        return sensor.recheck_status(now)

    def _route(self, tag: str, value: float | None, time: float, report_by_exception: bool, uncertain: bool) -> None:
        for sink in self._sinks_by_tag.get(tag, ()):
            # A tick may have changed the status a moment after the time of a scan that had yet to run.
            sink.take(value, max(time, sink.time), report_by_exception, uncertain)


def _delay_warning(tag: str, delay: float, skew: float) -> str:
    minutes = max(math.ceil((delay + skew + MAX_JITTER_SECONDS) / 60), 0)
    return (
        f"{tag} arrives {format_duration(round(delay))} later than it used to, so its samples count as that old; if "
        f"this is no backlog and its clock was set back, set it right or give the tag 'max_clock_lag: {minutes}min'"
    )
