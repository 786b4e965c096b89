"""The scan loop. It never waits for a link, and for the disk only briefly: on the data clock, to store a lab.

It sleeps until a scan is due, another part wakes it, or it is time to tick. A tick, once a second, does what cannot
wait for a scan that may be hours away: it writes changes of status, heartbeats and checkpoints.
"""

import asyncio
import gc
from itertools import islice

from estimand.engine.wall_clock import TICK_SECONDS
from estimand.logs import RateLimitedLog
from estimand.service.clock import Clock
from estimand.service.clock_keeper import ClockKeeper
from estimand.service.lab_intake import LabIntake
from estimand.service.link_manager import LinkManager
from estimand.service.loop_stats import LoopStats
from estimand.service.sensor_set import SensorSet
from estimand.service.systemd import notify
from estimand.service.tasks import Tasks

MAX_SCANS_AT_ONCE = 1000
# The garbage collector runs by the count of objects, and a failed TLS connection leaves a megabyte in a few.
TICKS_PER_COLLECTION = 30


class Daemon:
    """Runs the scans that are due, and hands their estimates to the links and the record."""

    def __init__(
        self,
        sensors: SensorSet,
        links: LinkManager,
        labs: LabIntake,
        tasks: Tasks,
        stats: LoopStats,
        clock: Clock,
        clock_keeper: ClockKeeper,
        wakeup: asyncio.Event,
    ) -> None:
        self._sensors = sensors
        self._links = links
        self._labs = labs
        self._tasks = tasks
        self._stats = stats
        self._clock = clock
        self._clock_keeper = clock_keeper
        self._wakeup = wakeup
        self._stopping = False
        self._log = RateLimitedLog("sensors")

    def stop(self) -> None:
        self._stopping = True
        self._wakeup.set()

    async def scan_until_stopped(self) -> None:
        """Raises the error of any task that fails."""
        loop = asyncio.get_running_loop()
        next_tick = loop.time()
        while not self._stopping:
            if self._tasks.error:
                raise self._tasks.error
            self._wakeup.clear()
            if step := self._clock_keeper.follow_step():
                self._labs.on_clock_step(step)
            if not self._labs.scans_must_wait(self._links.by_name.values()):
                self._scan()
            now = loop.time()
            if now >= next_tick:
                self._tick()
                next_tick = max(next_tick + TICK_SECONDS, now + TICK_SECONDS / 2)  # no burst of ticks after a stall
            until_scan = self._sensors.scheduler.next_wakeup() - self._clock.now()
            timer = loop.call_at(min(next_tick, loop.time() + until_scan), self._wakeup.set)
            await self._wakeup.wait()
            timer.cancel()

    def _scan(self) -> None:
        scheduler, runtimes = self._sensors.scheduler, self._sensors.runtimes
        due = scheduler.advance(self._clock.now())
        # One step for many sensors, and then the next, keeps each step's code in the processor's cache.
        while scans := list(islice(due, MAX_SCANS_AT_ONCE)):
            for scan in scans:
                self._links.write(scan.estimate, scan.labs)
            now = self._clock.now()
            for scan in scans:
                runtimes[scan.estimate.sensor].record_scan(scan)
                latency = scheduler.latency(scan, now)
                if latency is not None:
                    self._stats.latency.observe(latency)

    def _tick(self) -> None:
        self._stats.count_tick()
        self._labs.tick(self._links.by_name.values())
        self._sensors.flag_blocked_labs()
        scheduler = self._sensors.scheduler
        for estimate in scheduler.tick(self._clock.now()):
            self._links.write(estimate, self._sensors.labs_of(estimate.sensor))
            self._sensors.runtimes[estimate.sensor].record_status_change(estimate)
        for warning in scheduler.warnings():
            self._log.log("stamps", warning)
        self._links.heartbeat(self._stats.ticks)
        notify("WATCHDOG=1")
        self._sensors.save_due()
        self._clock_keeper.save_due()
        if self._stats.ticks % TICKS_PER_COLLECTION == 0:
            gc.collect()
