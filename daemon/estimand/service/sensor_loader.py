"""Builds a sensor from its stored model, correction and checkpoint. `build` itself reads no file."""

import logging
import math
import time
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from estimand.config.root import Config
from estimand.engine.correction_state import CorrectionState
from estimand.engine.model import Model
from estimand.engine.scan_table import ScanTable
from estimand.engine.sensor import Sensor
from estimand.errors import InputError
from estimand.service.worker_thread import DISK_FAULTS
from estimand.store.checkpoints import SensorCheckpoint
from estimand.store.feature_rebuild import ModelPast
from estimand.store.model_store import ModelStore
from estimand.store.record import Record
from estimand.store.state import State

MAX_CHECKPOINT_AGE = 600.0  # seconds; a large site saves each sensor less than once a minute
PROGRESS_SECONDS = 2.0  # between two lines in the log

log = logging.getLogger(__name__)


class StoredSensor(NamedTuple):
    """What a sensor starts with."""

    model: Model | None
    fault: str = ""
    """Why there is no model; empty where it only has to catch up."""
    correction: CorrectionState | None = None
    checkpoint: SensorCheckpoint | None = None
    forgotten_lab: float | None = None
    """The sample time of the newest result that the model once used, and has lost with its correction."""
    later_scans: tuple[ScanTable, ...] = ()
    """Those that were recorded after the checkpoint, if the daemon was killed."""


class RunningModels(NamedTuple):
    """The ids of the models that have followed the sensor up to now."""

    live: str = ""
    all: Collection[str] = ()

    @classmethod
    def of(cls, sensor: Sensor) -> "RunningModels":
        return cls(sensor.live.model.id if sensor.live else "", set(sensor.runners))


def promoted_model(store: ModelStore) -> Model:
    """The model that the file `live` names."""
    try:
        model_id = store.live_id()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {store.folder / 'live'}: {error}") from None
    if model_id is None:
        raise InputError("it has no model yet; run `estimand fit`")
    return store.load(model_id)


def find_all(config: Config, state: State, record: Record) -> dict[str, StoredSensor]:
    """At the start, which at a large site takes long enough to need a sign of life."""
    stored, logged_at = {}, time.monotonic()
    for count, name in enumerate(config.sensors, 1):
        stored[name] = find(config, name, state, record)
        if time.monotonic() - logged_at >= PROGRESS_SECONDS:
            log.info("loaded %d of %d sensors", count, len(config.sensors))
            logged_at = time.monotonic()
    return stored


def find(config: Config, name: str, state: State, record: Record, running: RunningModels | None = None) -> StoredSensor:
    """If the promoted model has yet to catch up with the record, the sensor starts with the one before, or none."""
    store = ModelStore(config, name)
    checkpoint = state.checkpoints.sensor(name)
    saved = checkpoint.read() if checkpoint and running is None else None
    if running is None:
        running = RunningModels(saved.live, saved.runners) if saved else RunningModels()
    try:
        model = promoted_model(store)
    except InputError as error:
        return StoredSensor(None, fault=str(error), checkpoint=checkpoint)
    if model.id not in running.all and record.knows(name):
        try:
            model = store.load(running.live)
        except InputError:
            return StoredSensor(None, checkpoint=checkpoint)
    if correction := state.checkpoints.correction(name, model.id):
        correction = correction.sharing_with(model)
    forgotten_lab = state.checkpoints.forgotten_lab(name, model.id, has_correction=correction is not None)
    later_scans: tuple[ScanTable, ...] = ()
    if saved and model.id in saved.runners and saved.scanned_at < math.inf:
        settings = config.sensors[name]
        start = saved.scanned_at + settings.every / 2
        with suppress(*DISK_FAULTS):  # without them, the filters bridge a gap
            later_scans = tuple(ModelPast(record, name, settings, model).tables(start, start + MAX_CHECKPOINT_AGE))
    return StoredSensor(model, "", correction, checkpoint, forgotten_lab, later_scans)


def build(config: Config, name: str, stored: StoredSensor) -> Sensor:
    sensor = Sensor(name, config, stored.model)
    if sensor.live and stored.correction:
        sensor.live.corrector.state = stored.correction
    if stored.checkpoint:
        stored.checkpoint.restore(sensor)
    for scans in stored.later_scans:
        sensor.run_on(scans)
    return sensor


def carry_over(stored: StoredSensor, running: Sensor, now: float) -> StoredSensor:
    """What a running sensor knows is newer than what the disk has."""
    runner = running.runners.get(stored.model.id) if stored.model else None
    correction = runner.corrector.state if runner else stored.correction
    return stored._replace(correction=correction, checkpoint=SensorCheckpoint.of(running, now), later_scans=())


def is_unchanged(old: Config, new: Config, name: str) -> bool:
    """Whether the sensor reads and computes under the new config exactly as under the old."""

    def all_but_outputs(config: Config) -> object:
        settings = config.sensors[name]
        tags = [(tag in config.sensors, config.tag(tag)) for tag in (*settings.tags, settings.result_tag)]
        return settings.model_copy(update={"outputs": ()}), tags

    return name in old.sensors and all_but_outputs(old) == all_but_outputs(new)
