"""estimand models"""

from typing import Annotated

import typer

from estimand.cli.terminal import ConfigFile, chosen_sensors


def models(
    config_file: ConfigFile,
    sensor: Annotated[str | None, typer.Argument(metavar="SENSOR", help="By default, all.")] = None,
) -> None:
    """List the models, and compare each with the live one on lab results that neither was fitted on."""
    from estimand.cli.views.models import print_models
    from estimand.config.loading import load_config
    from estimand.store.reader import has_run, read_state

    config = load_config(config_file)
    for count, name in enumerate(chosen_sensors([sensor] if sensor else [], config.sensors)):
        print(end="\n" * bool(count))
        if has_run(config):
            with read_state(config) as seen:
                print_models(config_file, config, name, seen)
        else:
            print_models(config_file, config, name, None)
