"""Make a model live."""

import time
from dataclasses import dataclass, field
from enum import StrEnum

from estimand.api.arguments import ConfigLike, as_config, chosen_names
from estimand.config.root import Config
from estimand.errors import InputError
from estimand.offline.shadow_trial import ShadowTrial
from estimand.store.model_audit import ModelAudit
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


@dataclass(frozen=True)
class Decision:
    """What `promote_if_better` did."""

    promotion: Promotion | None
    """None where the live model stays."""
    reasons: list[str]
    """In sentences."""


def promote(config: ConfigLike, sensor: str, model: str | int | None = None) -> Promotion:
    """Make a saved model live, or go back to an older one. `model` is an id or its number; by default, the newest."""
    config = as_config(config)
    chosen_names(sensor, config.sensors)
    store = ModelStore(config, sensor)
    if not (ids := store.ids()):
        raise InputError(f"{sensor} has no model in {store.folder}; run 'estimand fit' first")
    # Loading it shows that it is whole, and suits the config.
    model_id = store.load(ids[-1] if model is None else store.resolve(str(model))).id
    return _make_live(config, store, model_id, store.live_id())


def promote_if_better(config: ConfigLike, sensor: str) -> Decision:
    """Promote the sensor's best shadow, if one has won against the live model and nothing speaks against it."""
    config = as_config(config)
    chosen_names(sensor, config.sensors)
    store = ModelStore(config, sensor)
    live_id = store.live_id()
    if not live_id or not (newer := store.newer_than(live_id)):
        if live_id:
            store.read(live_id)  # raises if it is missing
        return Decision(None, ["There is no newer model."] if live_id else ["It has no model yet."])
    if not has_run(config):
        return Decision(None, ["The daemon has never run, so no model has been scored."])
    live, reasons, winners = store.read(live_id), [], []
    with read_state(config) as reader:
        if reader.status and not reader.status.active:
            return Decision(None, ["This daemon stands by, and the writer decides."])
        audit = ModelAudit(reader.state, store)
        untried = audit.untried()
        for model_id in newer:
            if model_id not in untried:
                reasons.append(f"{model_id} was passed over by a rollback, so only a promotion by hand takes it.")
                continue
            try:
                trial = ShadowTrial(reader, sensor, store.load(model_id), live, audit)
            except InputError as error:
                reasons.append(f"{error}.")
                continue
            reasons += trial.verdict()
            winners += [trial] if trial.has_won else []
    if not winners:
        return Decision(None, reasons)
    best = min(winners, key=lambda trial: trial.error_ratio)
    why = f"; it won in shadow, with {1 - best.error_ratio:.0%} less error"
    return Decision(_make_live(config, store, best.model.id, live_id, why), reasons)


def _make_live(config: Config, store: ModelStore, model_id: str, previous: str | None, why: str = "") -> Promotion:
    def name_it() -> None:
        """Under the lock of state.db, which other promotions and the pruning take too."""
        if store.live_id() != previous or model_id not in store.ids():
            raise InputError(f"{store.sensor}: another command has just changed its models; try again")
        store.set_live(model_id)

    if model_id != previous:
        detail = f"{model_id}, in place of {previous or 'none'}{why}"
        note_change(config.state, "model_promoted", store.sensor, detail, name_it)
    return Promotion(store.sensor, model_id, previous, config)
