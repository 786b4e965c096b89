"""Make a model live."""

import time
from dataclasses import dataclass, field
from enum import StrEnum

from estimand.api.arguments import ConfigLike, as_config, chosen_names
from estimand.config.root import Config
from estimand.errors import InputError
from estimand.store.model_store import ModelStore
from estimand.store.reader import has_run, read_state
from estimand.store.state import note_change

POLL_SECONDS = 0.25


class Switchover(StrEnum):
    """How far the daemon has come with a promoted model."""

    LIVE = "live"
    CATCHING_UP = "catching_up"
    NOT_RUNNING = "not_running"
    SENSOR_NOT_LOADED = "sensor_not_loaded"
    CONFIG_OUTDATED = "config_outdated"
    """The daemon runs an older config, which the model does not suit."""


@dataclass(frozen=True)
class Promotion:
    """A model that is named as live. A running daemon takes it up by itself."""

    sensor: str
    model: str
    previous: str | None
    """The id that was live before; `model` itself if nothing changed."""
    _config: Config = field(repr=False)

    def wait(self, timeout: float = 30.0) -> Switchover:
        """Wait up to `timeout` seconds for the daemon to run the model."""
        deadline = time.monotonic() + timeout
        while (switchover := self._switchover()) is Switchover.CATCHING_UP and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return switchover

    def _switchover(self) -> Switchover:
        if not has_run(self._config):
            return Switchover.NOT_RUNNING
        with read_state(self._config) as reader:
            if not reader.running and not reader.silent:
                return Switchover.NOT_RUNNING
            if reader.live_model(self.sensor) == self.model:
                return Switchover.LIVE
            if reader.running and not reader.has_sensor(self.sensor):
                return Switchover.SENSOR_NOT_LOADED
            if self.model in reader.fault(self.sensor):
                return Switchover.CONFIG_OUTDATED
        return Switchover.CATCHING_UP


def promote(config: ConfigLike, sensor: str, model: str | int | None = None) -> Promotion:
    """Make a saved model live, or go back to an older one. `model` is an id or its number; by default, the newest."""
    config = as_config(config)
    chosen_names(sensor, config.sensors)
    store = ModelStore(config, sensor)
    if not (ids := store.ids()):
        raise InputError(f"{sensor} has no model in {store.folder}; run 'estimand fit' first")
    # Loading it shows that it is whole, and suits the config.
    model_id = store.load(ids[-1] if model is None else store.resolve(str(model))).id
    previous = store.live_id()
    if model_id != previous:
        detail = f"{model_id}, in place of {previous or 'none'}"
        note_change(config.state, "model_promoted", sensor, detail, lambda: store.set_live(model_id))
    return Promotion(sensor, model_id, previous, config)
