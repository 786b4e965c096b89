"""Which models run. The shelf says which should; each catches up, runs in shadow, and goes live when it is named."""

import asyncio
import logging
import math
from collections import deque
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from estimand.engine.correction import CorrectionState
from estimand.engine.model import Model
from estimand.engine.model_runner import ModelRunner
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.service import sensor_loader
from estimand.service.backfill import MAX_SCANS, Backfill
from estimand.service.daemon import Daemon
from estimand.service.sensor_runtime import SensorRuntime
from estimand.service.worker_thread import DISK_FAULTS, WorkerThread
from estimand.store.model_store import ModelStore
from estimand.words import counted

MAX_LOOKS = 50  # sensors in a round whose shelf is looked at
MAX_SHADOWS = 2  # for each sensor
RETRY = 5.0

log = logging.getLogger(__name__)


class DesiredModels(NamedTuple):
    """What a sensor should run."""

    live: str
    """Empty where the model that is named cannot serve."""
    fault: str
    shadows: list[str]
    absent: dict[str, Model]
    """Those of them that do not run yet."""
    unfit: dict[str, str]


class ModelManager:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon, self._recorder = daemon, daemon.recorder
        self._to_look_at: deque[str] = deque()
        self._casts: dict[SensorRuntime, DesiredModels] = {}
        self._work = asyncio.Event()

    def roles(self, post: SensorRuntime) -> dict[str, str]:
        """For each model of note: live, shadow, catching up, or why it cannot run."""
        cast, sensor = self._casts.get(post), post.sensor
        roles = post.unfit | dict.fromkeys(cast.absent if cast else (), "catching up")
        return roles | {model: "live" if run is sensor.live else "shadow" for model, run in sensor.runners.items()}

    async def look(self) -> None:
        """Where `live` names a model that cannot serve, a running one goes on."""
        daemon, queue = self._daemon, self._to_look_at
        queue.extend(() if queue else daemon.posts)
        names = [queue.popleft() for _ in range(min(MAX_LOOKS, len(queue)))]
        posts = {
            post: sensor_loader.RunningModels.of(post.sensor) for name in names if (post := daemon.posts.get(name))
        }
        casts: dict[SensorRuntime, DesiredModels] = {}
        await self._recorder.attempt("read models", lambda: casts.update({p: self._cast(p, posts[p]) for p in posts}))
        self._casts = {post: cast for post, cast in (self._casts | casts).items() if self._serves(post)}
        for post, cast in casts.items():
            name = post.sensor.name
            if cast.fault and cast.fault != post.fault:
                state = "keeps the model that it runs" if post.sensor.live else "is bad"
                log.error("%s %s: %s", name, state, cast.fault)
            for model in cast.unfit.keys() - post.unfit.keys():
                log.warning("%s: model %s cannot run in shadow: %s", name, model, cast.unfit[model])
            post.fault, post.unfit = cast.fault, cast.unfit
            self._recast(post, cast)
            if cast.absent:
                self._work.set()

    async def run(self) -> None:
        """Catch up one model at a time, those that are to go live first."""
        with closing(WorkerThread()) as thread:
            while await self._work.wait():
                waiting = [
                    (model.id != cast.live, post, model)
                    for post, cast in self._casts.items()
                    for model in cast.absent.values()
                    if self._serves(post) and model.id not in post.sensor.runners
                ]
                if not waiting:
                    self._work.clear()
                    continue
                _, post, model = min(waiting, key=lambda job: job[0])
                try:
                    await self._admit(post, model, thread)
                except (*DISK_FAULTS, InputError) as error:
                    log.error("%s: model %s cannot catch up: %s", post.sensor.name, model.id, error)
                    await asyncio.sleep(RETRY)
                finally:
                    post.tail = None

    def _serves(self, post: SensorRuntime) -> bool:
        return self._daemon.posts.get(post.sensor.name) is post

    def _cast(self, post: SensorRuntime, running: sensor_loader.RunningModels) -> DesiredModels:
        """The shadows are the newest model, the one that was live before, and then the other newer ones."""
        shelf = ModelStore(self._daemon.config, post.sensor.name)
        loaded = self._casts[post].absent if post in self._casts else {}
        live, fault, absent, unfit = "", "", {}, {}
        with suppress(OSError, ValueError):
            live = shelf.live_id() or ""
        if live not in running.all:
            try:
                model = loaded.get(live) or sensor_loader.live_model(shelf)
                live, absent = model.id, {model.id: model}
            except InputError as error:
                live, fault = "", str(error)
        present = live or running.live
        newer: list[str] = []
        with suppress(OSError):  # `fault` says so, and the other sensors' shelves must still be read
            newer = shelf.newer_than(present)
        former = post.sensor.former if present == running.live else running.live
        shadows: list[str] = []
        for name in dict.fromkeys([*newer[:1], former, *newer[1:]]):
            if name in ("", present) or len(shadows) == MAX_SHADOWS or not (shelf.folder / name).exists():
                continue
            try:
                if name in post.unfit:
                    raise InputError(post.unfit[name])
                if name not in running.all:
                    absent[name] = loaded.get(name) or shelf.load(name)
                shadows.append(name)
            except InputError as error:
                unfit[name] = str(error)
        return DesiredModels(live, fault, shadows, absent, unfit)

    def _recast(self, post: SensorRuntime, cast: DesiredModels) -> None:
        sensor = post.sensor
        if (run := sensor.runners.get(cast.live)) and run is not sensor.live:
            sensor.promote(run)
            post.save(self._daemon.wall)
            self._daemon.audit("model_live", sensor.name, cast.live)
            log.info("%s: model %s is live", sensor.name, cast.live)
        sensor.runners = {
            name: run for name, run in sensor.runners.items() if run is sensor.live or name in cast.shadows
        }

    async def _admit(self, post: SensorRuntime, model: Model, thread: WorkerThread) -> None:
        daemon, state, sensor = self._daemon, self._recorder.state, post.sensor
        steps, run = daemon.clock.steps, ModelRunner(sensor.name, daemon.config, model)
        catch_up = Backfill(run, sensor.settings, self._recorder.record.path.parent)
        tail = post.tail = deque(maxlen=MAX_SCANS)
        last_scan = post.scan.reading.time if post.scan else None
        await self._recorder.flush()

        def recall() -> tuple[CorrectionState | None, int, list[LabResult], float]:
            correction, change = state.checkpoints.correction(sensor.name, model.id), state.ledger.last_change()
            labs = state.ledger.pending(model.lab, sensor.name, model.id if correction else None)
            last = self._recorder.record.at(sensor.name, daemon.wall or math.inf) if last_scan is None else None
            return correction, change, labs, last_scan or (last.estimate.time if last else 0.0)

        correction, change, labs, end = await self._recorder.disk.run(recall)
        run.corrector.state = correction or run.corrector.state
        await thread.run(lambda: catch_up.from_record(labs, end))
        while fresh := [reading for reading in tail if reading.time > end]:
            tail.clear()
            await thread.run(partial(catch_up.from_memory, fresh))
        if steps != daemon.clock.steps or not self._serves(post):
            return
        sensor.runners = sensor.runners | {model.id: run}  # a new table, since the disk's thread reads it
        post.judged(model.id, catch_up.judgements)
        daemon.desk.resume(run, change)
        log.info("%s: model %s has caught up on %s", sensor.name, model.id, counted(catch_up.scans, "scan"))
        self._recast(post, self._casts[post])
