"""Which models run.

`fit` and `promote` only change a sensor's model store. `poll` reads from there which model should be live and which
should run in shadow. One that does not run yet catches up with the record (`backfill.py`) and then joins the sensor as
a shadow. A shadow goes live once it is the promoted one. Until then, or if it cannot run, the live model goes on.
"""

import asyncio
import logging
import math
from collections import deque
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from estimand.engine.correction_state import CorrectionState
from estimand.engine.model import Model
from estimand.engine.model_runner import ModelRunner
from estimand.engine.scanner import Reading
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.service.backfill import Backfill, catch_up
from estimand.service.clock import Clock
from estimand.service.lab_intake import LabIntake
from estimand.service.sensor_loader import RunningModels, promoted_model
from estimand.service.sensor_runtime import SensorRuntime
from estimand.service.sensor_set import SensorSet
from estimand.service.store_writer import StoreWriter
from estimand.service.worker_thread import DISK_FAULTS, WorkerThread
from estimand.store.model_store import ModelStore
from estimand.store.status import CATCHING_UP, LIVE, SHADOW
from estimand.words import counted

MAX_SENSORS_PER_POLL = 50
MAX_SHADOWS = 2  # for each sensor
RETRY_SECONDS = 5.0

log = logging.getLogger(__name__)


class DesiredModels(NamedTuple):
    """What a sensor should run, by model id."""

    live: str
    """Empty where the promoted model cannot run."""
    fault: str
    """Why it cannot."""
    shadows: list[str]
    to_start: dict[str, Model]
    """Those of them that do not run yet."""
    incompatible: dict[str, str]
    """Why each model that should run in shadow cannot."""


class _BackfillStart(NamedTuple):
    """What the disk holds for a model that is about to catch up."""

    correction: CorrectionState | None
    labs: list[LabResult]
    """The results that this correction has yet to take."""
    ledger_change: int
    """The last change that `labs` includes."""
    forgotten_lab: float | None


class ModelManager:
    """Keeps each sensor's live and shadow models in step with its model store."""

    def __init__(self, sensors: SensorSet, labs: LabIntake, writer: StoreWriter, clock: Clock) -> None:
        self._sensors = sensors
        self._labs = labs
        self._writer = writer
        self._clock = clock
        self._unpolled: deque[str] = deque()
        self._desired: dict[SensorRuntime, DesiredModels] = {}
        self._models_to_start = asyncio.Event()

    def roles(self, runtime: SensorRuntime) -> dict[str, str]:
        """For each model that runs or should: LIVE, SHADOW, CATCHING_UP, or why it cannot run."""
        roles = dict(runtime.incompatible)
        if desired := self._desired.get(runtime):
            roles |= dict.fromkeys(desired.to_start, CATCHING_UP)
        for model_id, runner in runtime.sensor.runners.items():
            roles[model_id] = LIVE if runner is runtime.sensor.live else SHADOW
        return roles

    async def poll(self) -> None:
        """Read the model stores of the next few sensors, and make the changes that need no catching up."""
        running = {runtime: RunningModels.of(runtime.sensor) for runtime in self._next_to_poll()}

        def read() -> dict[SensorRuntime, DesiredModels]:
            return {runtime: self._read_desired(runtime, models) for runtime, models in running.items()}

        polled = await self._writer.try_run("read models", read) or {}
        known = self._desired | polled
        self._desired = {runtime: desired for runtime, desired in known.items() if self._is_in_service(runtime)}
        for runtime, desired in polled.items():
            _log_new_faults(runtime, desired)
            runtime.model_fault = desired.fault
            runtime.incompatible = desired.incompatible
            self._apply(runtime, desired)
            if desired.to_start:
                self._models_to_start.set()

    async def run(self) -> None:
        """Start the models that `poll` has found, one at a time."""
        with closing(WorkerThread("backfill")) as thread:
            while True:
                await self._models_to_start.wait()
                next_to_start = self._next_to_start()
                if next_to_start is None:
                    self._models_to_start.clear()
                    continue
                if self._writer.record.salvaged_since > -math.inf:  # a backfill needs the whole record
                    await asyncio.sleep(RETRY_SECONDS)
                    continue
                runtime, model = next_to_start
                try:
                    async with runtime.collecting_readings() as new_readings:
                        await self._start_shadow(runtime, model, new_readings, thread)
                except DISK_FAULTS as error:
                    log.error("%s: model %s cannot catch up: %s", runtime.sensor.name, model.id, error)
                    await asyncio.sleep(RETRY_SECONDS)

    def _is_in_service(self, runtime: SensorRuntime) -> bool:
        """False once a reload has replaced or removed the sensor."""
        return self._sensors.runtimes.get(runtime.sensor.name) is runtime

    def _next_to_poll(self) -> list[SensorRuntime]:
        runtimes = self._sensors.runtimes
        if not self._unpolled:
            self._unpolled.extend(runtimes)
        names = [self._unpolled.popleft() for _ in range(min(MAX_SENSORS_PER_POLL, len(self._unpolled)))]
        return [runtimes[name] for name in names if name in runtimes]

    def _next_to_start(self) -> tuple[SensorRuntime, Model] | None:
        """Those that are to go live come first."""
        shadow = None
        for runtime, desired in self._desired.items():
            for model in desired.to_start.values():
                if self._is_in_service(runtime) and model.id not in runtime.sensor.runners:
                    if model.id == desired.live:
                        return runtime, model
                    shadow = shadow or (runtime, model)
        return shadow

    def _read_desired(self, runtime: SensorRuntime, running: RunningModels) -> DesiredModels:
        """On the disk's thread."""
        store = ModelStore(self._sensors.config, runtime.sensor.name)
        loaded = self._desired[runtime].to_start if runtime in self._desired else {}
        live, fault = "", ""
        to_start: dict[str, Model] = {}
        with suppress(OSError, ValueError):  # `promoted_model` reports it
            live = store.live_id() or ""
        if live not in running.all:
            try:
                model = loaded.get(live) or promoted_model(store)
                live = model.id
                to_start[live] = model
            except InputError as error:
                live, fault = "", str(error)

        next_live = live or running.live
        previous_live = runtime.sensor.previous_model if next_live == running.live else running.live
        shadows: list[str] = []
        incompatible: dict[str, str] = {}
        for model_id in _shadow_candidates(store, next_live, previous_live):
            if len(shadows) == MAX_SHADOWS:
                break
            if model_id in runtime.incompatible:
                incompatible[model_id] = runtime.incompatible[model_id]
                continue
            try:
                if model_id not in running.all:
                    to_start[model_id] = loaded.get(model_id) or store.load(model_id)
                shadows.append(model_id)
            except InputError as error:
                incompatible[model_id] = str(error)
        return DesiredModels(live, fault, shadows, to_start, incompatible)

    def _apply(self, runtime: SensorRuntime, desired: DesiredModels) -> None:
        """Make the promoted model live if it runs, and drop the shadows that are no longer wanted."""
        sensor = runtime.sensor
        promoted = sensor.runners.get(desired.live)
        if promoted and promoted is not sensor.live:
            sensor.promote(promoted)
            sensor.labs_blocked |= runtime.has_forgotten_labs()  # a scan may come before the next tick
            self._sensors.save(runtime)
            self._writer.audit("model_live", sensor.name, desired.live)
            log.info("%s: model %s is live", sensor.name, desired.live)
        sensor.runners = {
            model_id: runner
            for model_id, runner in sensor.runners.items()
            if runner is sensor.live or model_id in desired.shadows
        }

    async def _start_shadow(
        self, runtime: SensorRuntime, model: Model, new_readings: deque[Reading], thread: WorkerThread
    ) -> None:
        """Run the model over the record, then over the scans made meanwhile, until it is level with the sensor."""
        sensor = runtime.sensor
        clock_steps = self._clock.steps
        runner = ModelRunner(sensor.name, self._sensors.config, model)
        backfill = Backfill(runner, sensor.settings, self._writer.record.path.parent)
        last_scan = runtime.last_scan
        await self._writer.flush()

        start = await self._writer.thread.run(partial(self._read_backfill_start, sensor.name, model))
        if last_scan:
            end = last_scan.reading.time
        else:
            end = await self._writer.run_on_record(partial(self._end_of_record, sensor.name))
        if start.correction:
            runner.corrector.state = start.correction
        await self._writer.run_on_record(partial(backfill.from_record, start.labs, end), thread)
        await catch_up([backfill], new_readings, end, thread)
        if self._clock.steps != clock_steps or not self._is_in_service(runtime):
            return  # the result is out of date, and `run` starts again

        sensor.runners = sensor.runners | {model.id: runner}  # a new dict, since other threads read it
        if start.forgotten_lab is not None:
            runtime.forgotten_labs[model.id] = start.forgotten_lab
        runtime.record_verdicts(model.id, backfill.verdicts)
        self._writer.add_checkpoints(backfill.checkpoints)
        self._labs.request_changes_since(runner, start.ledger_change)
        log.info("%s: model %s has caught up on %s", sensor.name, model.id, counted(backfill.scans, "scan"))
        self._apply(runtime, self._desired[runtime])

    def _read_backfill_start(self, sensor: str, model: Model) -> _BackfillStart:
        state = self._writer.state
        correction = state.checkpoints.correction(sensor, model.id)
        ledger_change = state.ledger.last_change()
        labs = state.verdicts.pending(model.lab, sensor, model.id if correction else None)
        forgotten_lab = state.checkpoints.forgotten_lab(sensor, model.id, has_correction=correction is not None)
        return _BackfillStart(correction, labs, ledger_change, forgotten_lab)

    def _end_of_record(self, sensor: str) -> float:
        last = self._writer.record.at(sensor, self._sensors.latest_time())
        return last.estimate.time if last else 0.0


def _shadow_candidates(store: ModelStore, live: str, previous_live: str) -> list[str]:
    """The newest model, the one that was live before, and then the others that are newer than the live one."""
    newer: list[str] = []
    with suppress(OSError):  # the sensor's fault says so, and the other sensors' stores must still be read
        newer = store.newer_than(live)
    in_order = dict.fromkeys([*newer[:1], previous_live, *newer[1:]])
    return [model_id for model_id in in_order if model_id not in ("", live) and (store.folder / model_id).exists()]


def _log_new_faults(runtime: SensorRuntime, desired: DesiredModels) -> None:
    name = runtime.sensor.name
    if desired.fault and desired.fault != runtime.model_fault:
        consequence = "keeps the model that it runs" if runtime.sensor.live else "is bad"
        log.error("%s %s: %s", name, consequence, desired.fault)
    for model_id in desired.incompatible.keys() - runtime.incompatible.keys():
        log.warning("%s: model %s cannot run in shadow: %s", name, model_id, desired.incompatible[model_id])
