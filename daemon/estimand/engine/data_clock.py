"""Scans by the samples' own stamps. However the samples are batched, the same history gives the same scans.

Samples may arrive long before or after each other, so each sensor queues them by stamp. A scan runs once its inputs are
complete: every tag has reached the scan's time, or one tag is a whole interval past it, since the others may simply not
have changed. The scan then sees only the samples stamped at or before its time.

A sensor starts once each of its tags has sent a sample. In a gap of the history it scans until its inputs are stale,
and then skips to the next sample. One wrong stamp looks like such a gap, so a leap moves the clock only once the
tag's next sample has borne it out, or has failed to come in its usual time.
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
MIN_LEAP_WAIT_SECONDS = 1.0  # by the machine's clock
ROUNDING_SECONDS = 5e-7  # times are kept to a microsecond


class _SampleQueue:
    """One sensor's samples that lie ahead of its scans."""

    def __init__(self, sensor: Sensor) -> None:
        self.sensor = sensor
        self._heap: list[tuple[float, int, str, float | str | None, bool, bool]] = []
        self._arrival_order = count()
        needed = sensor.settings.with_inputs(sensor.live.model.inputs) if sensor.live else sensor.settings
        self._unheard_tags = set(needed.awaited_tags)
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

    def discard(self, tag: str, stamp: float) -> None:
        self._heap = [entry for entry in self._heap if (entry[0], entry[2]) != (stamp, tag)]
        heapq.heapify(self._heap)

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


class _Leap(NamedTuple):
    """A sample from far beyond the clock's time. It is queued, but has yet to move the clock."""

    value: float | str | None
    stamp: float
    report_by_exception: bool
    wait_until: float
    """By the machine's clock."""


class _SharedClock(NamedTuple):
    """Sensors that feed each other go by the same tags, or the order of arrival would decide what they see."""

    tags: list[str]
    every: float
    """The longest of their scan intervals."""


class DataClockScheduler(Scheduler):
    """The scheduler of `clock: data`. It uses `now` only to bound the wait after a leap."""

    waits_for_labs = True

    def __init__(self, config: Config, sensors: Mapping[str, Sensor], now: float = 0.0) -> None:
        super().__init__(config, sensors)
        self._queues = {name: _SampleQueue(sensor) for name, sensor in self.sensors.items()}
        self._queues_by_tag = self._index_queues()
        self._newest_stamp = {tag: -math.inf for tag in self._queues_by_tag if tag not in config.sensors}
        self._newest_sample: dict[str, tuple[float | str | None, float, bool]] = {}
        self._arrived_at: dict[str, float] = {}
        self._leaps: dict[str, _Leap] = {}
        self._tags_behind_scans: set[str] = set()
        """Those whose last sample was from long before the scans."""
        self._warning = ""
        self._clocks = self._shared_clocks(config)

    def take(self, samples: Iterable[Sample], now: float = 0.0) -> bool:
        for tag, value, stamp, report_by_exception, _ in samples:
            newest = self._newest_stamp.get(tag)
            if newest is None:
                continue
            has_stamp = stamp is not None
            if stamp is None:
                # A lost link has no stamp, and its loss must yield to the same sample sent again.
                stamp = newest if value is None else max(self._newest_stamp.values())
                if stamp == -math.inf:
                    continue
            queues = self._queues_by_tag[tag]
            max_silence = queues[0].sensor.scanner.max_silence
            if tag in self._leaps and has_stamp:
                self._settle_leap(tag, is_real=stamp >= self._leaps[tag].stamp - max_silence)
                newest = self._newest_stamp[tag]
            if stamp < newest and newest - stamp > max_silence:
                if _has_scanned_long_past(queues[0].sensor, stamp):
                    self._refuse_old_sample(tag)
                    continue
                newest = stamp  # the one far ahead was wrong, and would keep the scans running on held values
            self._tags_behind_scans.discard(tag)
            last_arrival, self._arrived_at[tag] = self._arrived_at.get(tag, now), now
            if newest > -math.inf and stamp - newest > max_silence and stamp - self.time(now) > max_silence:
                wait = MIN_LEAP_WAIT_SECONDS + 2 * min(now - last_arrival, max_silence)
                self._leaps[tag] = _Leap(value, stamp, report_by_exception, now + wait)
            elif stamp >= newest:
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

    def tick(self, now: float) -> list[Estimate]:
        for tag in [tag for tag, leap in self._leaps.items() if now >= leap.wait_until]:
            self._settle_leap(tag, is_real=True)
        return super().tick(now)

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
        warning, self._warning = self._warning, ""
        return [warning] if warning else []

    def take_over_from(self, old: Self) -> None:
        self._newest_sample = {tag: sample for tag, sample in old._newest_sample.items() if tag in self._newest_stamp}
        self._newest_stamp |= {tag: stamp for tag, (_, stamp, _) in self._newest_sample.items()}
        self._leaps = {tag: leap for tag, leap in old._leaps.items() if tag in self._newest_stamp}
        for name, sensor in self.sensors.items():
            if old.sensors.get(name) is sensor:
                self._queues[name] = old._queues[name]
            else:
                for tag in self._newest_sample.keys() & sensor.settings.tags:
                    self._queues[name].add(tag, *self._newest_sample[tag])
                for tag in self._leaps.keys() & sensor.settings.tags:
                    leap = self._leaps[tag]
                    self._queues[name].add(tag, leap.value, leap.stamp, leap.report_by_exception)
        self._queues_by_tag = self._index_queues()

    def _settle_leap(self, tag: str, *, is_real: bool) -> None:
        value, stamp, report_by_exception, _ = self._leaps.pop(tag)
        if not is_real:
            for queue in self._queues_by_tag[tag]:
                queue.discard(tag, stamp)
            self._warning = f"{tag} sent one sample stamped {format_time(stamp)}, far ahead of the rest; it is not used"
        elif stamp >= self._newest_stamp[tag]:
            self._newest_stamp[tag] = stamp
            self._newest_sample[tag] = (value, stamp, report_by_exception)

    def _refuse_old_sample(self, tag: str) -> None:
        """One may be a stray. With a second, the source has moved on, and the last estimate must not stand."""
        if tag in self._tags_behind_scans:
            for queue in self._queues_by_tag[tag]:
                queue.sensor.scanner.sinks[tag].take(None, self.time_of(queue.sensor, 0.0))
        self._tags_behind_scans.add(tag)
        self._warning = (
            f"{tag} sends samples from long before its newest stamp, and they are not used; the data clock "
            f"stands at {format_time(self.time(0.0))} and cannot go back: if that is wrong, restart the daemon"
        )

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
