"""The `history` and `labs` arguments. They are apart from the other arguments since pandas is slow to load."""

import logging
import math
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from estimand.api.arguments import PathLike
from estimand.config.root import Config
from estimand.engine.model import Model
from estimand.errors import ArgumentError
from estimand.history.labs import LabFile
from estimand.history.reading import BATCH_NAME, Source, batch_timeline, read_history_file, read_labs
from estimand.history.series import History
from estimand.history.timeline import DAY, Timeline

log = logging.getLogger(__name__)

SourceLike: TypeAlias = "PathLike | pd.DataFrame | pd.Series"
Data: TypeAlias = "SourceLike | Sequence[SourceLike] | Mapping[Any, pd.DataFrame] | None"
"""A file, a DataFrame with the columns of a file, a list of them, or a DataFrame for each batch id."""


def as_sources(argument: str, data: Data) -> list[Source]:
    if data is None:
        return []
    if isinstance(data, Mapping) and all(isinstance(frame, pd.DataFrame) for frame in data.values()):
        return [_named(frame, str(batch)) for batch, frame in data.items()]
    sources: list[Source] = []
    for item in data if isinstance(data, list | tuple) else [data]:
        if isinstance(item, str | os.PathLike):
            sources.append(Path(item).expanduser())
        elif isinstance(item, pd.DataFrame | pd.Series):
            sources.append(pd.DataFrame(item))
        else:
            raise ArgumentError(f"`{argument}` takes a path, a DataFrame or a list of them, not {type(item).__name__}")
    return sources


def source_name(source: Source) -> str:
    return source.name if isinstance(source, Path) else "a DataFrame"


def read_sources(
    history: Sequence[Source],
    labs: Sequence[Source],
    config: Config,
    optional: Collection[str] = (),
    until: float = math.inf,
    models: Mapping[str, Model] | None = None,
) -> tuple[History, LabFile]:
    """On one time axis. Batches without dates follow the training of the `models`, unless they begin with it."""
    if not history:
        return {}, read_labs(labs, config)
    timeline, notes = batch_timeline(config), []
    found = read_history_file(history, config, optional, until, timeline)
    if timeline and timeline.made_up and models:
        trained_until = max(model.trained_until for model in models.values())
        if any(_begins_as_training(found.history, config.sensors[name].awaited_tags, models[name]) for name in models):
            seen = [batch.id for batch in timeline.made_up.values() if batch.start <= trained_until]
            notes.append(f"These files begin as the training did, which is taken to reach to batch '{seen[-1]}'.")
        else:
            timeline = Timeline(timeline.id_tags, timeline.row_steps, after=trained_until)
            found = read_history_file(history, config, optional, until, timeline)
            notes.append("These files do not begin with the training's first batch, so all count as later batches.")
    for note in found.notes:
        log.warning("%s", note)
    # A unit that joins a pool has neither history nor labs.
    with_past = [name for name, one in config.sensors.items() if not one.pool or found.history.keys() >= set(one.tags)]
    lab_file = read_labs(labs, config.only(with_past), timeline)
    return found.history, replace(lab_file, notes=[*(timeline.note() if timeline else []), *notes, *lab_file.notes])


def _begins_as_training(history: History, tags: Collection[str], model: Model) -> bool:
    """Scans start once every tag has a sample."""
    first_scan = max((history[tag].times.item(0) for tag in tags if len(history.get(tag, ()))), default=math.inf)
    return first_scan <= model.trained_from < first_scan + DAY


def _named(frame: pd.DataFrame, batch: str) -> pd.DataFrame:
    named = frame.copy(deep=False)
    named.attrs = {BATCH_NAME: batch}
    return named
