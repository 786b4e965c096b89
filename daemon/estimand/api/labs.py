"""Add and withdraw lab results. They go into the ledger, which a running daemon reads each second."""

import math
import time
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from estimand.api.arguments import ConfigLike, TimeLike, as_config, as_event_time
from estimand.config.root import Config
from estimand.engine.lab_checks import is_possible
from estimand.engine.types import LabResult
from estimand.errors import ArgumentError, InputError, suggestion
from estimand.store.database import explained
from estimand.store.ledger import MAX_SKEW_SECONDS, IngestResult, TimeSource
from estimand.store.polled_labs import PolledLab, Present, compare
from estimand.store.state import State, operator
from estimand.times import format_time, to_datetime

if TYPE_CHECKING:
    from estimand.api.sources import Data

MAX_LABS_IN_TRANSACTION = 1000  # a running daemon waits for each


@dataclass(frozen=True)
class LabChange:
    """A result that was handed to the ledger, and what the ledger did with it."""

    tag: str
    sampled: datetime
    value: float | None
    """None for a withdrawal."""
    outcome: IngestResult


@dataclass(frozen=True)
class LabImport:
    """What the ledger did with the results in some exports."""

    counts: dict[str, Counter[str]]
    """By tag, and by outcome: added, revised, withdrawn, duplicate, superseded or future."""
    notes: list[str]
    """What could not be taken as written."""


def add_lab(config: ConfigLike, name: str, value: float | str, sampled: TimeLike) -> LabChange:
    """Add a result, or revise the one with the same sample time. `name` is a sensor or its lab tag."""
    number = _as_number(value)
    config = as_config(config)
    tag = lab_tag(config, name)
    sample_time = as_event_time("sampled", sampled, config.zone)
    if config.clock == "wall" and sample_time > time.time() + MAX_SKEW_SECONDS:
        raise ArgumentError(f"`sampled`: {format_time(sample_time)} is in the future; check the date and the time zone")
    if not is_possible(number, config.tag(tag).range, log=False):
        raise InputError(f"{number:g} is outside the range of {tag}; check the value, or the tag's 'range'")
    sensors = [sensor for sensor in config.sensors.values() if sensor.lab == tag]
    if not any(is_possible(number, sensor.limits, log=sensor.scale == "log") for sensor in sensors):
        raise InputError(f"no sensor can use {number:g}; check the value, or the sensor's 'limits' and 'scale'")
    return _enter(config, tag, sample_time, number)


def add_labs(config: ConfigLike, labs: "Data") -> LabImport:
    """Add the results in lab files or DataFrames. One that is there already stays as it is, even if changed by hand."""
    # These load pandas, which the other functions do without.
    from estimand.api.sources import as_sources, source_name
    from estimand.offline.lab_exports import export_contents

    config = as_config(config)
    exports = []
    for source in as_sources("labs", labs):
        file, written = source_name(source), time.time()
        if isinstance(source, Path) and source.exists():
            file, written = str(source.absolute()), source.stat().st_mtime
        contents = export_contents(source, file, written, config.lab_tags, config.zone, config.files)
        if not contents.labs:
            wanted = ", ".join(config.lab_tags)
            raise InputError(f"{source_name(source)} has no results for {wanted}; check its headings or test names")
        exports.append((file, contents))

    counts: dict[str, Counter[str]] = {}
    with closing(State(config.state)) as state, explained(state.path):
        for file, contents in exports:
            for tag in config.lab_tags:
                if own := [lab for lab in contents.labs if lab.tag == tag]:
                    counts.setdefault(tag, Counter()).update(_take_export(config, state, tag, file, own))
    return LabImport(counts, [note for _, contents in exports for note in contents.remarks.notes])


def _take_export(config: Config, state: State, tag: str, file: str, labs: list[PolledLab]) -> Counter[str]:
    """Rows that an earlier file of this name had, and this one lacks, are left alone."""
    now = time.time()
    present = Present(now, now, now) if config.clock == "wall" else Present(now, 0.0, math.inf)
    changes, retractions = compare(state.db, tag, file, labs)
    changes.sort(key=lambda lab: lab.reported or lab.sampled)
    outcomes = {lab.sampled: "duplicate" for lab in labs if lab.value is not None}
    outcomes |= {lab.sampled: "superseded" for lab in retractions if lab.value is not None}
    for start in range(0, len(changes), MAX_LABS_IN_TRANSACTION):
        some = changes[start : start + MAX_LABS_IN_TRANSACTION]
        for row, result in state.polled_labs.take(some, operator(), config, present):
            outcomes[row.lab.sampled] = "future" if row.time_source is TimeSource.FUTURE else result.value
    return Counter(outcomes.values())


def withdraw_lab(config: ConfigLike, name: str, sampled: TimeLike) -> LabChange:
    """Take a result out of the correction. It stays in the ledger, and `add_lab` brings it back."""
    config = as_config(config)
    return _enter(config, lab_tag(config, name), as_event_time("sampled", sampled, config.zone), None)


def lab_tag(config: Config, name: str) -> str:
    if name in config.sensors:
        if tag := config.sensors[name].lab:
            return tag
        raise InputError(f"{name} has only an analyser; to give it lab results, add 'lab' to it and fit again")
    if name in config.lab_tags:
        return name
    raise InputError(f"no sensor or lab tag '{name}'; {suggestion(name, [*config.sensors, *config.lab_tags])}")


def _as_number(value: float | str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"'{value}' is not a number; write it like 12.5, with a point for decimals")
    return number


def _enter(config: Config, tag: str, sampled: float, value: float | None) -> LabChange:
    now = time.time()
    # The data clock may be years from today, so there the result applies as soon as it can.
    reported = now if config.clock == "wall" else sampled
    with closing(State(config.state)) as state, explained(state.path):
        if value is None and not state.ledger.find(tag, sampled):
            when = format_time(sampled)
            raise InputError(f"{tag} has no result sampled at {when}; `estimand lab list` shows the times")
        outcome = state.ledger.enter(LabResult(tag, sampled, reported, value), operator(), now)
    return LabChange(tag, to_datetime(sampled), value, outcome)
