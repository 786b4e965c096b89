"""estimand audit"""

from contextlib import closing
from enum import StrEnum
from typing import Annotated

import typer

from estimand.cli.progress_bar import progress_bar
from estimand.cli.terminal import ConfigFile
from estimand.words import counted


class Kind(StrEnum):
    """What a change was made to."""

    MODEL = "model"
    CONFIG = "config"
    LAB = "lab"
    BATCH = "batch"


def audit(
    config_file: ConfigFile,
    sensor: Annotated[str | None, typer.Argument(metavar="SENSOR", help="By default, all.")] = None,
    kind: Annotated[Kind | None, typer.Option(help="Only this kind of change.")] = None,
    last: Annotated[int, typer.Option(min=1, max=10**9, help="How many changes to show.")] = 40,
) -> None:
    """Show who changed a model, the config, a lab result or a batch's start, and when."""
    with progress_bar():
        from estimand.api.arguments import chosen_names
        from estimand.cli.views.table import stamp, table
        from estimand.config.loading import load_config
        from estimand.store.database import explained
        from estimand.store.state import State, has_ledger

        config = load_config(config_file)
        subjects, events = [], []
        if sensor:
            chosen_names(sensor, config.sensors)
            settings = config.sensors[sensor]
            subjects = [sensor, settings.result_tag, *(settings.batch.tags if settings.batch else ())]
        if has_ledger(config.state):
            with closing(State(config.state)) as state, explained(state.path):
                events = state.audit.events(last + 1, kind or "", subjects)
    if not events:
        print("No such change is on record.")
        return
    rows = [
        (stamp(time), who, action, f"{subject}: {' '.join(detail.split())}")
        for time, who, action, subject, detail in events[-last:]
    ]
    if len(events) > last:
        print(f"The last {counted(last, 'change')}; --last shows more, and --kind fewer.")
    print(*table([("TIME", "WHO", "ACTION", "WHAT"), *rows]), sep="\n")
