"""estimand status"""

from contextlib import ExitStack
from typing import Annotated

import typer

from estimand.cli.progress_bar import progress_bar
from estimand.cli.terminal import ConfigFile


def status(
    config_file: ConfigFile,
    gains: Annotated[bool, typer.Option("--gains", help="List every sensor's gains beside the fit's.")] = False,
) -> None:
    """Show the daemon, its links and every sensor, those that need attention first."""
    with ExitStack() as files:
        with progress_bar() as progress:
            from estimand.api.monitoring import sensor_statuses
            from estimand.cli.views.status import print_status
            from estimand.config.loading import load_config
            from estimand.store.reader import has_run, read_state

            config = load_config(config_file)
            if not has_run(config):
                print(f"The daemon has never run on {config.state}; start it with `estimand run`.")
                raise typer.Exit(3)
            reader = files.enter_context(read_state(config))
            sensors = sensor_statuses(reader, progress)
        print_status(reader, sensors.values(), with_gains=gains)
    # As `systemctl status` does.
    raise typer.Exit(0 if reader.running else 3)
