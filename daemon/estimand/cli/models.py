"""estimand models"""

from contextlib import nullcontext
from typing import Annotated

import typer

from estimand.cli.progress_bar import progress_bar
from estimand.cli.terminal import ConfigFile


def models(
    config_file: ConfigFile,
    sensor: Annotated[str | None, typer.Argument(metavar="SENSOR", help="By default, all.")] = None,
) -> None:
    """List the models, and compare each with the live one on lab results that neither was fitted on."""
    with progress_bar():
        from estimand.api.arguments import chosen_names
        from estimand.cli.views.models import print_models
        from estimand.config.loading import load_config
        from estimand.store.reader import has_run, read_state

        config = load_config(config_file)
    names = chosen_names(sensor or None, config.sensors)
    with read_state(config) if has_run(config) else nullcontext() as reader:
        for count, name in enumerate(names):
            if count:
                print()
            print_models(config_file, config, name, reader)
