"""estimand promote"""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from estimand.cli.terminal import ConfigFile, chosen_sensors
from estimand.errors import InputError

if TYPE_CHECKING:
    from estimand.config.root import Config

PATIENCE, PAUSE = 30.0, 0.25


def promote(
    config_file: ConfigFile,
    sensor: Annotated[str, typer.Argument(metavar="SENSOR", help="The sensor.")],
    model: Annotated[
        str | None, typer.Argument(metavar="ID", help="A model's id or number; by default, the newest.")
    ] = None,
) -> None:
    """Make a model live, or go back to an older one, with no restart and no step in the output."""
    from estimand.cli.views.table import say
    from estimand.config.loading import load_config
    from estimand.store.model_store import ModelStore
    from estimand.store.state import note_change

    config = load_config(config_file)
    chosen_sensors([sensor], config.sensors)
    shelf = ModelStore(config, sensor)
    if not (ids := shelf.ids()):
        raise InputError(f"{sensor} has no model in {shelf.folder}; run 'estimand fit' first")
    chosen, before = shelf.load(shelf.resolve(model) if model else ids[-1]).id, shelf.live_id()
    if chosen == before:
        print(f"{sensor}: model {chosen} is promoted already.", flush=True)
    else:
        detail = f"{chosen}, in place of {before or 'none'}"
        note_change(config.state, "model_promoted", sensor, detail, lambda: shelf.set_live(chosen))
        print(f"{sensor}: promoted model {detail}.", flush=True)
    say(_outcome(config, sensor, chosen))


def _outcome(config: "Config", sensor: str, chosen: str) -> str:
    from estimand.store.reader import has_run, read_state

    deadline = time.monotonic() + PATIENCE
    while has_run(config):
        with read_state(config) as seen:
            if not seen.running and not seen.silent:
                break
            if seen.roles(sensor).get(chosen) == "live":
                return "The daemon runs it now."
            if seen.running and not seen.has_sensor(sensor):
                return "The daemon does not have this sensor yet; reload it."
            if chosen in seen.fault(sensor):
                return "The daemon still has an older config, which this model does not suit. Reload it to switch."
        if time.monotonic() > deadline:
            return "The daemon switches once the model has caught up with the record; `estimand status` shows when."
        time.sleep(PAUSE)
    return "The daemon is not running; it takes this model up when it starts."
