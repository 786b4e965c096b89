"""estimand promote"""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from estimand.cli.progress_bar import progress_bar
from estimand.cli.terminal import ConfigFile
from estimand.errors import InputError

if TYPE_CHECKING:
    from estimand.api.promotion import Promotion

WAIT_SECONDS = 30.0


def promote(
    config_file: ConfigFile,
    sensor: Annotated[
        str | None, typer.Argument(metavar="SENSOR", help="The sensor; with --if-better, all by default.")
    ] = None,
    model: Annotated[
        str | None, typer.Argument(metavar="ID", help="A model's id or number; by default, the newest.")
    ] = None,
    if_better: Annotated[
        bool, typer.Option("--if-better", help="Only a model that has won in shadow and keeps the config's gains.")
    ] = False,
) -> None:
    """Make a model live, or go back to an older one, with no restart and no step in the output."""
    if if_better and model:
        raise InputError("--if-better chooses the model itself; leave out the ID, or the option")
    if if_better:
        _promote_winners(config_file, sensor or None)
    elif sensor:
        with progress_bar():
            from estimand.api import promotion

            promoted = promotion.promote(config_file, sensor, model or None)
        _announce(promoted)
        _confirm(promoted, WAIT_SECONDS)
    else:
        raise InputError("name the SENSOR, or give --if-better for every sensor whose shadow has won")


def _promote_winners(config_file: Path, sensor: str | None) -> None:
    with progress_bar():
        from estimand.api.arguments import chosen_names
        from estimand.api.promotion import promote_if_better
        from estimand.cli.views.table import say
        from estimand.config.loading import load_config

        config = load_config(config_file)
    errors, patience = [], WAIT_SECONDS
    for name in chosen_names(sensor, config.sensors):
        try:
            decision = promote_if_better(config, name)
        except InputError as error:  # one sensor's fault must not hold up the others
            errors.append(str(error))
            continue
        if decision.promotion:
            _announce(decision.promotion)
        else:
            print(f"{name}: no change.")
        say(" ".join(decision.reasons), "  ")
        if decision.promotion:
            start = time.monotonic()
            _confirm(decision.promotion, patience, "  ")
            patience -= time.monotonic() - start
    if errors:
        raise InputError("\n".join(errors))


def _announce(promoted: "Promotion") -> None:
    if promoted.model == promoted.previous:
        news = f"model {promoted.model} is promoted already"
    else:
        news = f"promoted model {promoted.model}, in place of {promoted.previous or 'none'}"
    print(f"{promoted.sensor}: {news}.", flush=True)


def _confirm(promoted: "Promotion", timeout: float, indent: str = "") -> None:
    from estimand.api.promotion import Switchover
    from estimand.cli.views.table import say

    with progress_bar("waiting for the daemon"):
        switchover = promoted.wait(timeout)
    match switchover:
        case Switchover.LIVE:
            news = "The daemon runs it now."
        case Switchover.CATCHING_UP:
            news = "The daemon switches once the model has caught up with the record; `estimand status` shows when."
        case Switchover.NOT_RUNNING:
            news = "The daemon is not running; it takes this model up when it starts."
        case Switchover.SENSOR_NOT_LOADED:
            news = "The daemon does not have this sensor yet; reload it."
        case Switchover.CONFIG_OUTDATED:
            news = "The daemon still has an older config, which this model does not suit. Reload it to switch."
    say(news, indent)
