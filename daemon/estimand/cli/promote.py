"""estimand promote"""

from typing import Annotated

import typer

from estimand.cli.terminal import ConfigFile


def promote(
    config_file: ConfigFile,
    sensor: Annotated[str, typer.Argument(metavar="SENSOR", help="The sensor.")],
    model: Annotated[
        str | None, typer.Argument(metavar="ID", help="A model's id or number; by default, the newest.")
    ] = None,
) -> None:
    """Make a model live, or go back to an older one, with no restart and no step in the output."""
    from estimand.api import promotion
    from estimand.api.promotion import Switchover
    from estimand.cli.views.table import say

    promoted = promotion.promote(config_file, sensor, model or None)
    if promoted.model == promoted.previous:
        print(f"{sensor}: model {promoted.model} is promoted already.", flush=True)
    else:
        print(f"{sensor}: promoted model {promoted.model}, in place of {promoted.previous or 'none'}.", flush=True)
    match promoted.wait():
        case Switchover.LIVE:
            say("The daemon runs it now.")
        case Switchover.CATCHING_UP:
            say("The daemon switches once the model has caught up with the record; `estimand status` shows when.")
        case Switchover.NOT_RUNNING:
            say("The daemon is not running; it takes this model up when it starts.")
        case Switchover.SENSOR_NOT_LOADED:
            say("The daemon does not have this sensor yet; reload it.")
        case Switchover.CONFIG_OUTDATED:
            say("The daemon still has an older config, which this model does not suit. Reload it to switch.")
