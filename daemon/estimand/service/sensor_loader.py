"""Which model each sensor runs, and what it remembers from before. Only `find` and `live_model` read the disk."""

from collections.abc import Collection
from typing import NamedTuple

from estimand.config.root import Config
from estimand.engine.correction import CorrectionState
from estimand.engine.model import Model
from estimand.engine.sensor import Sensor
from estimand.errors import InputError
from estimand.store.checkpoints import Checkpoints, SensorCheckpoint
from estimand.store.model_store import ModelStore
from estimand.store.record import Record


class StoredSensor(NamedTuple):
    """A sensor's live model, as the disk has it."""

    model: Model | None
    fault: str = ""
    """Why there is none; empty where it only has to catch up."""
    correction: CorrectionState | None = None
    snapshot: SensorCheckpoint | None = None


class RunningModels(NamedTuple):
    """The ids of the models that have followed the sensor up to now."""

    live: str = ""
    all: Collection[str] = ()

    @classmethod
    def of(cls, sensor: Sensor) -> "RunningModels":
        return cls(sensor.live.model.id if sensor.live else "", set(sensor.runners))


def live_model(shelf: ModelStore) -> Model:
    try:
        model_id = shelf.live_id()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {shelf.folder / 'live'}: {error}") from None
    if model_id is None:
        raise InputError("it has no model yet; run `estimand fit`")
    return shelf.load(model_id)


def find(
    config: Config, name: str, memory: Checkpoints, record: Record, running: RunningModels | None = None
) -> StoredSensor:
    """A live model that has yet to catch up with the record leaves the start to the one before it, or to none."""
    shelf, snapshot = ModelStore(config, name), memory.snapshot(name)
    if running is None:
        state = snapshot.read() if snapshot else None
        running = RunningModels(state.live, state.runners) if state else RunningModels()
    try:
        model = live_model(shelf)
    except InputError as error:
        return StoredSensor(None, str(error), None, snapshot)
    if model.id not in running.all and record.knows(name):
        try:
            model = shelf.load(running.live)
        except InputError:
            return StoredSensor(None, "", None, snapshot)
    return StoredSensor(model, "", memory.correction(name, model.id), snapshot)


def build(config: Config, name: str, found: StoredSensor) -> Sensor:
    sensor = Sensor(name, config, found.model)
    if sensor.live and found.correction:
        sensor.live.corrector.state = found.correction
    if found.snapshot:
        found.snapshot.restore(sensor)
    return sensor


def carried_over(found: StoredSensor, old: Sensor, now: float) -> StoredSensor:
    """What a running sensor knows is newer than what the disk has."""
    run = old.runners.get(found.model.id) if found.model else None
    return found._replace(
        correction=run.corrector.state if run else found.correction, snapshot=SensorCheckpoint.of(old, now)
    )


def untouched(old: Config, new: Config, name: str) -> bool:
    """Whether the sensor reads and computes under the new config exactly as under the old."""

    def essence(config: Config) -> object:
        settings = config.sensors[name]
        tags = [(tag in config.sensors, config.tag(tag)) for tag in (*settings.tags, settings.lab)]
        return settings.model_copy(update={"outputs": ()}), tags

    return name in old.sensors and essence(old) == essence(new)
