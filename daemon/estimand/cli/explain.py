"""estimand explain"""

from typing import Annotated

import typer

from estimand.cli.terminal import ConfigFile, chosen_sensors, time_option
from estimand.errors import InputError
from estimand.times import format_time


def explain(
    config_file: ConfigFile,
    sensor: Annotated[str, typer.Argument(metavar="SENSOR", help="The sensor.")],
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 2025-03-01T14:30Z. [default: now]")] = None,
) -> None:
    """Show what lay behind an estimate: its inputs, model, correction and labs, and the reason for its status."""
    from estimand.cli.views.explain import print_explanation
    from estimand.config.loading import load_config
    from estimand.store.reader import read_state
    from estimand.store.record import require_record

    config = load_config(config_file)
    chosen_sensors([sensor], config.sensors)
    time = time_option("--at", at, config.zone) if at else None
    require_record(config.state, [sensor])
    with read_state(config) as seen:
        if time is not None and config.clock == "wall" and time > seen.now:
            raise InputError(f"--at: {format_time(time)} is in the future; check the date and the time zone")
        print_explanation(seen, sensor, time)
