"""estimand batch"""

import time
from contextlib import closing
from typing import Annotated

import typer

from estimand.cli.terminal import ConfigFile, chosen_sensors, moment_option
from estimand.errors import InputError
from estimand.times import format_duration, format_time


def batch(
    config: ConfigFile,
    sensor: Annotated[str, typer.Argument(metavar="SENSOR", help="Any sensor that follows the batch id.")],
    start: Annotated[str, typer.Option(metavar="TIME", help="When the batch began, such as 2025-03-01T14:30Z.")],
    name: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The batch; by default, the one that the daemon sees now.")
    ] = None,
) -> None:
    """Say when the running batch began, where the daemon did not see it start."""
    from estimand.config.loading import load_config
    from estimand.engine.types import batch_id
    from estimand.store.batch_starts import BatchStart
    from estimand.store.database import explained
    from estimand.store.record import Record
    from estimand.store.state import State, operator

    plant, now = load_config(config), time.time()
    chosen_sensors([sensor], plant.sensors)
    setting = plant.sensors[sensor].batch
    if not setting or setting.age or not setting.id:
        why = f"takes the batch age from {setting.age}" if setting else "has no 'batch' in the config"
        raise InputError(f"{sensor} {why}, so it has no start to set")
    began = moment_option("--start", start, plant.zone)
    if plant.clock == "wall" and began > now:
        raise InputError(f"--start: {format_time(began)} is in the future; check the date and the time zone")

    with closing(Record(plant.state)) as record, explained(record.path):
        last = record.at(sensor) if record.daemon_runs(now) else None
    seen = last.estimate.batch if last else ""
    if not (named := seen if name is None else batch_id(name)):
        why = "it sees none at present" if last else "the daemon is not scanning"
        raise InputError(f"name the batch with --id; {why}" if name is None else f"--id: '{name}' means idle")
    if seen and named != seen:
        raise InputError(f"--id: the last scan of {sensor} saw batch {seen}, not {named}")
    with closing(State(plant.state)) as state, explained(state.path):
        state.batch_starts.add(BatchStart(setting.id, named, began), operator(), now)
    ago = f", {format_duration(now - began)} ago" if plant.clock == "wall" else ""
    print(
        f"Batch {named} began at {format_time(began)}{ago}. The sensors that follow {setting.id} take this up", end=""
    )
    print(" at their next scan." if seen else " when the daemon sees that batch.")
