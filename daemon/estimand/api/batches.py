"""Give the start of a batch that began while the daemon was not watching."""

import time
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

from estimand.api.arguments import ConfigLike, TimeLike, as_config, as_event_time, chosen_names
from estimand.engine.types import batch_id
from estimand.errors import ArgumentError, InputError
from estimand.store.batch_starts import BatchStart
from estimand.store.database import explained
from estimand.store.reader import has_run
from estimand.store.record import Record
from estimand.store.state import State, operator
from estimand.times import format_time, to_datetime


@dataclass(frozen=True)
class StartedBatch:
    """A start that is on record for every sensor that follows the id tag."""

    tag: str
    batch: str
    start: datetime
    running: bool
    """Whether the daemon sees this batch now. If not, the start applies once it does."""


def set_batch_start(config: ConfigLike, sensor: str, start: TimeLike, batch: str | int | None = None) -> StartedBatch:
    """Say when a batch began. `batch` is its id; by default, that of the batch which the daemon sees now."""
    config = as_config(config)
    chosen_names(sensor, config.sensors)
    settings = config.sensors[sensor].batch
    if not settings or settings.age or not settings.id:
        why = f"takes the batch age from {settings.age}" if settings else "has no 'batch' in the config"
        raise InputError(f"{sensor} {why}, so it has no start to set")
    now = time.time()
    start_time = as_event_time("start", start, config.zone)
    if config.clock == "wall" and start_time > now:
        raise ArgumentError(f"`start`: {format_time(start_time)} is in the future; check the date and the time zone")

    last_scan = None
    if has_run(config):
        with closing(Record(config.state)) as record, explained(record.path):
            last_scan = record.at(sensor) if record.daemon_runs(now) else None
    current = last_scan.estimate.batch if last_scan else ""
    if batch is None and not current:
        why = "it sees none at present" if last_scan else "the daemon is not scanning"
        raise ArgumentError(f"name the batch with `batch`; {why}")
    name = current if batch is None else batch_id(batch)
    if not name:
        raise ArgumentError(f"`batch`: '{batch}' means idle")
    if current and name != current:
        raise ArgumentError(f"`batch`: the last scan of {sensor} saw batch {current}, not {name}")

    with closing(State(config.state)) as state, explained(state.path):
        state.batch_starts.add(BatchStart(settings.id, name, start_time), operator(), now)
    return StartedBatch(settings.id, name, to_datetime(start_time), running=bool(current))
