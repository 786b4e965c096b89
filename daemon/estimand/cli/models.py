"""estimand models"""

from typing import Annotated

import typer

from estimand.cli.terminal import ConfigFile


def models(
    config_file: ConfigFile,
    sensor: Annotated[str | None, typer.Argument(metavar="SENSOR", help="By default, all.")] = None,
) -> None:
    """List the models, and compare each with the live one on lab results that neither was fitted on."""
    from estimand.api.arguments import chosen_names
    from estimand.cli.views.models import print_models
    from estimand.config.loading import load_config
    from estimand.store.reader import has_run, read_state

    config = load_config(config_file)
    for count, name in enumerate(chosen_names(sensor or None, config.sensors)):
        if count:
            print()
        if has_run(config):
            with read_state(config) as reader:
                print_models(config_file, config, name, reader)
        else:
            print_models(config_file, config, name, None)
