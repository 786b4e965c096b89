"""Notices each sensor's gaps, and has them filled where a server keeps history (`gap_fill.py`).

A gap ends when a link connects, or when a sensor starts beside a link that is up. One that cannot be filled is tried
again a few times, since a historian may store its newest values late. A step of this machine's clock ends a fill,
since the gap's times no longer fit the history's.
"""

import asyncio
import logging
import math
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from functools import partial

from estimand.links.history import LIVE_PAGE_SIZE, HistoryLink, HistoryReader, NoHistoryError
from estimand.logs import RateLimitedLog
from estimand.service.clock import Clock
from estimand.service.gap_fill import Gap, GapFill
from estimand.service.lab_intake import LabIntake
from estimand.service.link_manager import LinkManager
from estimand.service.sensor_runtime import SensorRuntime
from estimand.service.sensor_set import SensorSet
from estimand.service.store_writer import StoreWriter
from estimand.service.worker_thread import DISK_FAULTS, WorkerThread
from estimand.times import format_time, scan_after
from estimand.words import counted

POLL_SECONDS = 0.5
SETTLE_SECONDS = 2.0  # after a connect, by when the server has sent each tag's value
MAX_HARMLESS_STEP_SECONDS = 1.0
RETRY_SECONDS = (5.0, 15.0, 60.0, 300.0)


@dataclass
class _Pending:
    gap: Gap
    due: float
    """By the monotonic clock."""
    clock_offset: float
    """Of the clock that dated the gap, from the monotonic one."""
    tries: int = 0


class GapFiller:
    """Fills one sensor at a time, so that the server sees a single reader."""

    def __init__(
        self, sensors: SensorSet, links: LinkManager, labs: LabIntake, writer: StoreWriter, clock: Clock
    ) -> None:
        self._sensors = sensors
        self._links = links
        self._labs = labs
        self._writer = writer
        self._clock = clock
        self._sessions: dict[HistoryLink, int] = {}
        self._runtimes: set[SensorRuntime] = set()
        """These two are as the last look found them."""
        self._pending: dict[SensorRuntime, _Pending] = {}
        self._log = RateLimitedLog("history")

    async def run(self) -> None:
        if self._sensors.config.clock == "data":
            return  # the samples' own stamps drive the scans, so there is no present to catch up with
        with closing(WorkerThread("history")) as thread:
            while True:
                await asyncio.sleep(POLL_SECONDS)
                self._note_gaps()
                if self._writer.record.salvaged_since == -math.inf:  # the filters need the whole record
                    await self._fill_due(thread)

    def _history_links(self) -> list[HistoryLink]:
        links = self._links.by_name.values()
        return [link for link in links if isinstance(link, HistoryLink) and link.tags_with_history]

    def _note_gaps(self) -> None:
        runtimes = set(self._sensors.runtimes.values())
        for old in self._pending.keys() - runtimes:
            pending = self._pending.pop(old)
            if successor := self._sensors.runtimes.get(old.sensor.name):  # a reload has restarted the sensor
                self._pending[successor] = pending
        sessions = {link: link.health.connects for link in self._history_links() if link.health.up}
        for link, number in sessions.items():
            if number != self._sessions.get(link):
                for runtime in runtimes:
                    self._add(runtime, link, link.down_since)
            for runtime in runtimes - self._runtimes:
                self._add(runtime, link, runtime.started_at)
        self._runtimes, self._sessions = runtimes, sessions

    def _add(self, runtime: SensorRuntime, link: HistoryLink, since: float) -> None:
        """`since` is by the monotonic clock."""
        tags = link.tags_with_history.intersection(runtime.sensor.settings.tags)
        if not tags:
            return
        lost_at = self._clock.now() - (time.monotonic() - since)
        if (earlier := self._pending.get(runtime)) and not self._clock_has_stepped(earlier):
            lost_at, tags = min(lost_at, earlier.gap.lost_at), tags | earlier.gap.tags
        ends_at = self._clock.now() + SETTLE_SECONDS
        due = time.monotonic() + SETTLE_SECONDS
        self._pending[runtime] = _Pending(Gap(lost_at, ends_at, tags), due, clock_offset=ends_at - due)

    def _clock_has_stepped(self, pending: _Pending) -> bool:
        return abs(time.time() - time.monotonic() - pending.clock_offset) > MAX_HARMLESS_STEP_SECONDS

    def _ensure_current(self, runtime: SensorRuntime, pending: _Pending) -> None:
        if self._clock_has_stepped(pending):
            raise NoHistoryError("this machine's clock has been set")
        if self._sensors.runtimes.get(runtime.sensor.name) is not runtime:
            raise NoHistoryError("the sensor has been reloaded")

    def _due(self) -> Iterator[tuple[SensorRuntime, _Pending]]:
        for runtime, pending in list(self._pending.items()):
            if self._clock_has_stepped(pending):
                del self._pending[runtime]
                self._log.log("faults", f"{runtime.sensor.name}: its gap stays unfilled, since the clock has been set")
            elif pending.due <= time.monotonic() and self._sensors.runtimes.get(runtime.sensor.name) is runtime:
                yield runtime, pending

    async def _fill_due(self, thread: WorkerThread) -> None:
        """The sensors share a session with each server."""
        readers: dict[HistoryLink, HistoryReader] = {}
        try:
            async with AsyncExitStack() as sessions:
                for runtime, pending in self._due():
                    try:
                        await self._fill(runtime, pending, sessions, readers, thread)
                        del self._pending[runtime]
                    except NoHistoryError as error:
                        self._retry_later(runtime, error)
        except Exception as error:  # the daemon can do without the past, whatever a server or the record holds
            if not isinstance(error, DISK_FAULTS):
                self._log.log("faults", f"cannot fill a gap: {error!r}", logging.ERROR)
            # After a fault of the server or the disk, the sensors that have yet to come would fare no better.
            for runtime, _ in self._due():
                self._retry_later(runtime, error)

    async def _fill(
        self,
        runtime: SensorRuntime,
        pending: _Pending,
        sessions: AsyncExitStack,
        readers: dict[HistoryLink, HistoryReader],
        thread: WorkerThread,
    ) -> None:
        sensor = runtime.sensor
        tags = {link: sorted(link.tags_with_history & {*sensor.settings.tags}) for link in self._history_links()}
        offered = {tag for own in tags.values() for tag in own}
        if not sensor.live or not offered.issuperset(sensor.settings.batch.tags if sensor.settings.batch else ()):
            return
        if not all(link.health.up for link, own in tags.items() if own):
            raise NoHistoryError("its connection is down")
        fill = GapFill(runtime, sensor.live.model, self._sensors.config, pending.gap, self._writer, self._labs, thread)
        if not await fill.find_start():
            return
        for link, own in tags.items():
            if own and link not in readers:
                readers[link] = await sessions.enter_async_context(link.read_history(LIVE_PAGE_SIZE))
        ensure_current = partial(self._ensure_current, runtime, pending)
        count = await fill.run({readers[link]: own for link, own in tags.items() if own}, ensure_current)
        ensure_current()
        self._sensors.save(runtime)
        if count:
            since = format_time(scan_after(fill.start, sensor.settings.every))
            text = f"{sensor.name}: filled {counted(count, 'scan')} since {since} from the server's history"
            text += "; lab results sampled since then are judged again"
            self._log.log("gaps", text, logging.INFO)

    def _retry_later(self, runtime: SensorRuntime, error: Exception) -> None:
        pending = self._pending[runtime]
        if pending.tries in (1, len(RETRY_SECONDS)):
            outcome = "stays unfilled" if pending.tries > 1 else "cannot be filled yet"
            self._log.log("faults", f"{runtime.sensor.name}: its gap {outcome}: {error}")
        if pending.tries == len(RETRY_SECONDS):
            del self._pending[runtime]
        else:
            pending.due = time.monotonic() + RETRY_SECONDS[pending.tries]
            pending.tries += 1
