"""Scans by the samples' own stamps. However the samples are batched, the same history gives the same scans.

Samples may arrive long before or after each other, so each sensor queues them by stamp. A scan runs once its inputs are
complete: every tag has reached the scan's time, or one tag is a whole interval past it, since the others may simply not
have changed. The scan then sees only the samples stamped at or before its time.

A sensor starts once each of its tags has sent a sample. In a gap of the history it scans until its inputs are stale,
and then skips to the next sample.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import NamedTuple, Self

from estimand.config.root import Config
from estimand.engine.scheduler import Scheduler
from estimand.engine.sensor import Scan, Sensor
from estimand.engine.types import Estimate, Sample
from estimand.times import format_time, scan_after, scan_at_or_after

MAX_QUEUED_SAMPLES = 200_000  # for a sensor that still waits for a tag's first sample
ROUNDING_SECONDS = 5e-7  # times are kept to a microsecond


class _SampleQueue:
    """One sensor's samples that lie ahead of its scans."""

    def __init__(self, sensor: Sensor) -> None:
        self.sensor = sensor
        self._heap: list[tuple[float, int, str, float | str | None, bool, bool]] = []
        self._arrival_order = count()
        self._unheard_tags = set(sensor.settings.tags)
        self._all_heard_at = -math.inf
        self._last_delivered_at = -math.inf
        self._next_scan = -math.inf

    def add(
        self, tag: str, value: float | str | None, stamp: float, report_by_exception: bool, uncertain: bool = False
    ) -> None:
        heapq.heappush(self._heap, (stamp, next(self._arrival_order), tag, value, report_by_exception, uncertain))
        if self._unheard_tags:
            if tag in self._unheard_tags:
                self._unheard_tags.remove(tag)
                self._all_heard_at = max(self._all_heard_at, stamp)
            if len(self._heap) > MAX_QUEUED_SAMPLES:
                self.deliver(self._heap[0][0])

    def deliver(self, until: float) -> None:
        """Give the sensor the samples stamped at or before `until`."""
        heap, sinks = self._heap, self.sensor.scanner.sinks
        while heap and heap[0][0] <= until:
            stamp, _, tag, value, report_by_exception, uncertain = heapq.heappop(heap)
            sinks[tag].take(value, stamp, report_by_exception, uncertain)
            if stamp > self._last_delivered_at:
                self._last_delivered_at = stamp

    def scans(self, until: float) -> Iterator[Scan]:
        """Run the scans at or before `until`."""
        if self._unheard_tags:
            return
        sensor, every = self.sensor, self.sensor.settings.every
        if self._next_scan == -math.inf:
            self._next_scan = scan_at_or_after(self._all_heard_at, every)
            if sensor.estimate:
                self._next_scan = max(self._next_scan, scan_after(sensor.estimate.time, every))
        while self._next_scan <= until:
            time = self._next_scan
            self.deliver(time)
            if time - self._last_delivered_at <= sensor.scanner.max_silence:
                self._next_scan = scan_after(time, every)
                yield sensor.scan(time)
            elif self._heap and self._heap[0][0] <= until:
                self._next_scan = scan_at_or_after(self._heap[0][0], every)  # skip the gap
            else:
                return


class _SharedClock(NamedTuple):
    """Sensors that feed each other go by the same tags, or the order of arrival would decide what they see."""

    tags: list[str]
    every: float
    """The longest of their scan intervals."""


class DataClockScheduler(Scheduler):
    """The scheduler of `clock: data`. It makes no use of `now`."""

    waits_for_labs = True

    def __init__(self, config: Config, sensors: Mapping[str, Sensor], now: float = 0.0) -> None:
        super().__init__(config, sensors)
        self._queues = {name: _SampleQueue(sensor) for name, sensor in self.sensors.items()}
        self._queues_by_tag = self._index_queues()
        self._newest_stamp = {tag: -math.inf for tag in self._queues_by_tag if tag not in config.sensors}
        self._newest_sample: dict[str, tuple[float | str | None, float, bool]] = {}
        self._tag_behind_scans: str | None = None
        self._clocks = self._shared_clocks(config)

    def take(self, samples: Iterable[Sample], now: float = 0.0) -> bool:
        for tag, value, stamp, report_by_exception, _ in samples:
            newest = self._newest_stamp.get(tag)
            if newest is None:
                continue
            if stamp is None:
                # A lost link has no stamp, and its loss must yield to the same sample sent again.
                stamp = newest if value is None else max(self._newest_stamp.values())
                if stamp == -math.inf:
                    continue
            queues = self._queues_by_tag[tag]
            if stamp < newest and newest - stamp > queues[0].sensor.scanner.max_silence:
                if _has_scanned_long_past(queues[0].sensor, stamp):
                    self._tag_behind_scans = tag
                    continue
                newest = stamp  # the one far ahead was wrong, and would keep the scans running on held values
            if stamp >= newest:
                self._newest_stamp[tag] = stamp
                self._newest_sample[tag] = (value, stamp, report_by_exception)
            for queue in queues:
                queue.add(tag, value, stamp, report_by_exception)
        return True

    def advance(self, now: float = 0.0) -> Iterator[Scan]:
        for name, clock in self._clocks.items():
            stamps = [self._newest_stamp[tag] for tag in clock.tags]
            complete_until = max(min(stamps), max(stamps) - clock.every + ROUNDING_SECONDS)
            yield from self._scan(name, complete_until)

    def finish(self, until: float) -> Iterator[Scan]:
        """No more samples will come that are stamped at or before `until`."""
        for name in self.sensors:
            yield from self._scan(name, until)

    def next_wakeup(self) -> float:
        return math.inf

    def time(self, now: float) -> float:
        return max(*self._newest_stamp.values(), 0.0)

    def time_of(self, sensor: Sensor, now: float) -> float:
        return sensor.estimate.time if sensor.estimate else -math.inf

    def latest_time(self, now: float) -> float:
        return math.inf

    def latency(self, scan: Scan, now: float) -> None:
        return None

    def on_clock_step(self, step: float, now: float) -> bool:
        return False

    def warnings(self) -> list[str]:
        tag, self._tag_behind_scans = self._tag_behind_scans, None
        if tag is None:
            return []
        warning = (
            f"{tag} sends samples from long before its newest stamp, and they are not used; the data clock "
            f"stands at {format_time(self.time(0.0))} and cannot go back: if that is wrong, restart the daemon"
        )
        return [warning]

    def take_over_from(self, old: Self) -> None:
        self._newest_sample = {tag: sample for tag, sample in old._newest_sample.items() if tag in self._newest_stamp}
        self._newest_stamp |= {tag: stamp for tag, (_, stamp, _) in self._newest_sample.items()}
        for name, sensor in self.sensors.items():
            if old.sensors.get(name) is sensor:
                self._queues[name] = old._queues[name]
            else:
                for tag in self._newest_sample.keys() & sensor.settings.tags:
                    self._queues[name].add(tag, *self._newest_sample[tag])
        self._queues_by_tag = self._index_queues()

    def _scan(self, name: str, until: float) -> Iterator[Scan]:
        for scan in self._queues[name].scans(until):
            self._feed_downstream(scan.estimate)
            yield scan

    def _recheck(self, sensor: Sensor, now: float) -> Estimate | None:
        if not sensor.estimate:
            return None
        self._queues[sensor.name].deliver(sensor.estimate.time)
        return sensor.recheck_status(sensor.estimate.time)

    def _route(self, tag: str, value: float | None, time: float, report_by_exception: bool, uncertain: bool) -> None:
        for queue in self._queues_by_tag.get(tag, ()):
            queue.add(tag, value, time, report_by_exception, uncertain)

    def _index_queues(self) -> dict[str, list[_SampleQueue]]:
        by_tag: dict[str, list[_SampleQueue]] = {}
        for queue in self._queues.values():
            for tag in queue.sensor.settings.tags:
                by_tag.setdefault(tag, []).append(queue)
        return by_tag

    def _shared_clocks(self, config: Config) -> dict[str, _SharedClock]:
        groups = {name: {name} for name in self.sensors}
        for name in self.sensors:
            joined = groups[name].union(*(groups[source] for source in config.upstream(name)))
            groups |= dict.fromkeys(joined, joined)
        clocks = {}
        for name, group in groups.items():
            members = [config.sensors[member] for member in group]
            tags = [tag for member in members for tag in member.tags if tag in self._newest_stamp]
            clocks[name] = _SharedClock(tags, max(member.every for member in members))
        return clocks


def _has_scanned_long_past(sensor: Sensor, stamp: float) -> bool:
    return sensor.estimate is not None and sensor.estimate.time - stamp > sensor.scanner.max_silence
