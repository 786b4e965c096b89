"""The scan loop. It never waits for a link or for the disk."""

import asyncio
import gc
import logging
import math
import time
from collections.abc import Awaitable, Iterable, Mapping
from itertools import islice

from prometheus_client import Histogram

from estimand.config.root import Config
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.sensor import Sensor
from estimand.engine.types import Estimate, Reason, Sample
from estimand.engine.wall_clock import WallClockScheduler
from estimand.links.link import Link
from estimand.links.types import LabMessage
from estimand.logs import RateLimitedLog
from estimand.service import sensor_loader
from estimand.service.clock import Clock
from estimand.service.lab_intake import LabIntake
from estimand.service.link_manager import LinkManager
from estimand.service.sensor_runtime import SensorRuntime
from estimand.service.store_writer import StoreWriter
from estimand.service.systemd import notify
from estimand.store.audit import Event
from estimand.times import format_duration, format_time

TICK = 1.0
STALLED = 10.0
SAVE_EVERY = 5.0
MAX_SAVES = 50  # sensors in a tick
MAX_AT_ONCE = 1000  # scans
COLLECT_EVERY = 30  # ticks; the collector counts objects, and a failed TLS connection leaves a megabyte in a few
LATENCIES = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)

log = logging.getLogger(__name__)


class Daemon:
    def __init__(
        self,
        config: Config,
        found: Mapping[str, sensor_loader.StoredSensor],
        links: dict[str, Link],
        recorder: StoreWriter,
    ) -> None:
        self.config, self.recorder, self.clock = config, recorder, Clock()
        self.posts: dict[str, SensorRuntime] = {}
        self.ticks = 0
        self.ticked = asyncio.Event()
        self.reload_fault, self.loaded_at = "", self.clock.now()
        self.latency = Histogram(
            "estimand_scan_latency_seconds",
            "From a scan's time until its estimate was handed to the links; wall clock only.",
            buckets=LATENCIES,
            registry=None,
        )
        self._log = RateLimitedLog("sensors")
        self._loop = asyncio.get_running_loop()
        self._work, self._ended = asyncio.Event(), self._loop.create_future()
        self._jobs: set[asyncio.Future[None]] = set()
        self._ticked_at = -math.inf
        self.plant = self._make_plant({name: sensor_loader.build(config, name, one) for name, one in found.items()})
        self.desk = LabIntake(config, self.plant, recorder, self.clock, self._work.set)
        self.board = LinkManager(self, links)
        self._post(found)

    @property
    def alive(self) -> bool:
        return time.monotonic() - self._ticked_at < STALLED

    @property
    def wall(self) -> float | None:
        return self.clock.now() if self.config.clock == "wall" else None

    def time(self) -> float:
        """By the plant's clock."""
        return self.plant.time(self.clock.now()) or self.clock.now()

    def estimates(self) -> Iterable[Estimate]:
        return [sensor.estimate for sensor in self.plant.sensors.values() if sensor.estimate]

    def take_samples(self, samples: list[Sample]) -> None:
        self.plant.take(samples, self.clock.now())
        if self._follows_data:
            self._work.set()

    async def take_lab(self, message: LabMessage, source: str) -> None:
        await self.desk.take(message, source)

    def spawn(self, job: Awaitable[None]) -> asyncio.Future[None]:
        task = asyncio.ensure_future(job)
        self._jobs.add(task)
        task.add_done_callback(self._job_ended)
        return task

    def stop(self) -> None:
        if not self._ended.done():
            self._ended.set_result(None)
        self._work.set()

    def audit(self, action: str, subject: str, detail: str = "", who: str = "daemon") -> None:
        self.recorder.changes.events[Event(self.clock.now(), who, action, subject, detail)] = None

    async def scan_until_stopped(self) -> None:
        """Raises the error of any job that fails."""
        next_tick = self._loop.time()
        while not self._ended.done():
            self._work.clear()
            self._follow_clock()
            if not self.desk.holds_scans(self.board.links.values()):
                self._scan()
            if (now := self._loop.time()) >= next_tick:
                self._tick()
                next_tick = max(next_tick + TICK, now + TICK / 2)
            wake_at = next_tick
            if isinstance(self.plant, WallClockScheduler):
                wake_at = min(wake_at, self._loop.time() + self.plant.next_scan - self.clock.now())
            alarm = self._loop.call_at(wake_at, self._work.set)
            await self._work.wait()
            alarm.cancel()
        self._ended.result()

    def reconfigure(self, config: Config, found: Mapping[str, sensor_loader.StoredSensor]) -> None:
        """`found` has the sensors that are new or changed; the others go on as they are."""
        old, found = self.plant, dict(found)
        for name in found.keys() & self.posts.keys():
            found[name] = sensor_loader.carried_over(found[name], old.sensors[name], self.posts[name].time(self.wall))
        built = {name: sensor_loader.build(config, name, one) for name, one in found.items()}
        for name in built.keys() & old.sensors.keys():
            built[name].estimate = old.sensors[name].estimate
        for name in self.posts.keys() - config.sensors.keys():
            self.posts[name].save(self.wall)
        self.config = self.desk.config = config
        self.plant = self.desk.plant = self._make_plant(old.sensors | built)
        self.plant.take_over_from(old)  # type: ignore[arg-type]  # a reload cannot change the kind of clock
        self._post(found)
        self._work.set()

    def save_all(self) -> None:
        for post in self.posts.values():
            post.save(self.wall)

    def halt(self) -> None:
        """The record, like the outputs, must not end on a good value."""
        now = self.time()
        for name, post in self.posts.items():
            if last := post.sensor.estimate:
                post.downgraded(Estimate(last.time if self._follows_data else now, name, Reason.STOPPED))

    def _make_plant(self, sensors: Mapping[str, Sensor]) -> WallClockScheduler | DataClockScheduler:
        self._follows_data = self.config.clock == "data"
        if self._follows_data:
            return DataClockScheduler(self.config, sensors)
        return WallClockScheduler(self.config, sensors, self.clock.now())

    def _post(self, found: Mapping[str, sensor_loader.StoredSensor]) -> None:
        posts = dict(self.posts)
        for name, one in found.items():
            sensor = self.plant.sensors[name]
            posts[name] = SensorRuntime(sensor, one.fault, self.recorder, self._log)
            if sensor.live:
                self.desk.enrol(sensor.live, afresh=one.correction is None)
                self.audit("model_live", name, sensor.live.model.id)
            elif one.fault:
                log.error("%s is bad, and only its inputs are recorded: %s", name, one.fault)
        self.posts = {name: posts[name] for name in self.plant.sensors}

    def _scan(self) -> None:
        due = self.plant.advance(self.clock.now())
        # One step for many sensors, and then the next, keeps each step's code in the processor's cache.
        while scans := list(islice(due, MAX_AT_ONCE)):
            for scan in scans:
                self.board.write(scan.estimate)
            now = self.clock.now()
            for scan in scans:
                self.posts[scan.estimate.sensor].scanned(scan)
                if not self._follows_data:
                    self.latency.observe(now - scan.estimate.time)

    def _tick(self) -> None:
        self.ticks += 1
        self._ticked_at = now = time.monotonic()
        for estimate in self.plant.tick(self.clock.now()):
            self.board.write(estimate)
            self.posts[estimate.sensor].downgraded(estimate)
        if isinstance(self.plant, DataClockScheduler) and (sample := self.plant.outrun):
            self.plant.outrun = None
            self._log.log(
                "stamps",
                f"{sample.tag} sends samples from long before its newest stamp, and they are not used; the data clock "
                f"stands at {format_time(self.time())} and cannot go back: if that is wrong, restart the daemon",
            )
        self.board.heartbeat(self.ticks)
        notify("WATCHDOG=1")
        for post in sorted(self.posts.values(), key=lambda post: post.saved_at)[:MAX_SAVES]:
            if now - post.saved_at >= SAVE_EVERY:
                post.saved_at = now
                post.save(self.wall)
        if self.ticks % COLLECT_EVERY == 0:
            gc.collect()
        self.ticked.set()

    def _follow_clock(self) -> None:
        if (step := self.clock.step()) and isinstance(self.plant, WallClockScheduler):
            self.plant.shift(step, self.clock.now())
            self.save_all()
            way = "on" if step > 0 else "back"
            log.warning("this machine's clock was set %s by %s; ages are kept", way, format_duration(abs(step)))

    def _job_ended(self, task: asyncio.Future[None]) -> None:
        self._jobs.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._ended.done():
            self._ended.set_exception(error)
            self._work.set()
