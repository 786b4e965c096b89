"""estimand explain"""

from typing import Annotated

import typer

from estimand.cli.progress_bar import progress_bar
from estimand.cli.terminal import ConfigFile, arguments_as_options
from estimand.errors import InputError
from estimand.times import format_time


@arguments_as_options()
def explain(
    config_file: ConfigFile,
    sensor: Annotated[str, typer.Argument(metavar="SENSOR", help="The sensor.")],
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Such as 2025-03-01T14:30Z. [default: now]")] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The time to compare with. [default: the last lab's sample, or an hour ago]"),
    ] = None,
) -> None:
    """Show what lay behind an estimate: what moved it, its inputs, model and labs, and the reason for its status."""
    with progress_bar():
        from estimand.api.arguments import as_time, chosen_names
        from estimand.cli.views.explain import print_explanation
        from estimand.config.loading import load_config
        from estimand.store.reader import read_state
        from estimand.store.record import require_record

        config = load_config(config_file)
    chosen_names(sensor, config.sensors)
    time = as_time("at", at, config.zone) if at else None
    reference = as_time("since", since, config.zone) if since else None
    require_record(config.state, [sensor])
    with read_state(config) as reader:
        if time is not None and config.clock == "wall" and time > reader.now:
            raise InputError(f"--at: {format_time(time)} is in the future; check the date and the time zone")
        print_explanation(reader, sensor, time, reference)
