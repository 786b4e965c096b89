"""estimand batch"""

import time
from typing import Annotated

import typer

from estimand.cli.progress_bar import progress_bar
from estimand.cli.terminal import ConfigFile, arguments_as_options
from estimand.times import format_duration, format_time


@arguments_as_options(batch="--id")
def batch(
    config_file: ConfigFile,
    sensor: Annotated[str, typer.Argument(metavar="SENSOR", help="Any sensor that follows the batch id.")],
    start: Annotated[str, typer.Option(metavar="TIME", help="When the batch began, such as 2025-03-01T14:30Z.")],
    batch_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The batch; by default, the one that the daemon sees now.")
    ] = None,
) -> None:
    """Say when the running batch began, where the daemon did not see it start."""
    with progress_bar():
        from estimand.api.batches import set_batch_start
        from estimand.config.loading import load_config

        config = load_config(config_file)
        started = set_batch_start(config, sensor, start, batch_id)
    began = started.start.timestamp()
    ago = f", {format_duration(time.time() - began)} ago" if config.clock == "wall" else ""
    when = "at their next scan" if started.running else "when the daemon sees that batch"
    print(
        f"Batch {started.batch} began at {format_time(began)}{ago}. "
        f"The sensors that follow {started.tag} take this up {when}."
    )
