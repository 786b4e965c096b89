"""The daemon's record and ledger as a fit's history and labs, laid over those from files."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing

from estimand.config.root import Config
from estimand.engine.model import Model
from estimand.engine.scan_table import ScanTable
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.series import History
from estimand.offline.recorded_series import recorded_tags
from estimand.store.database import explained
from estimand.store.ledger import TimeSource
from estimand.store.readings import adapt_tables
from estimand.store.record import Record, require_record
from estimand.store.record_chunks import RecordedTable
from estimand.store.state import State
from estimand.times import format_time
from estimand.words import counted


def with_record(
    config: Config, history: History, labs: list[LabResult], end: float
) -> tuple[History, list[LabResult], list[str]]:
    """What was known at `end`, and notes on it. Where the files and the daemon both speak, the daemon counts."""
    require_record(config.state, config.sensors)
    history = dict(history)
    notes: list[str] = []
    # Of sensors that share a tag, the one that scans it most often has the last word.
    for name, settings in sorted(config.sensors.items(), key=lambda item: -item[1].every):
        for tag, recorded in recorded_tags(settings, _noted(name, recorded_tables(config, name, end), notes)).items():
            if tag not in config.sensors:
                history[tag] = recorded.over(history.get(tag))
    if missing := [tag for tag in config.process_tags if tag not in history]:
        raise InputError(
            f"the record has no {', '.join(missing)}; give an export with --history, or reload the daemon with this "
            "config and let it record for a while"
        )
    return history, _current_results(config, labs, end, notes), notes


def _noted(name: str, pieces: Iterable[RecordedTable], notes: list[str]) -> Iterator[RecordedTable]:
    """Passes the pieces on, and then notes what they held."""
    count, first, last = 0, math.inf, -math.inf
    for piece in pieces:
        times = piece.scans.times
        count, first, last = count + len(times), min(first, times.item(0)), times.item(-1)
        yield piece
    span = f", {format_time(first)} to {format_time(last)}" if count else ""
    notes.append(f"{name}: the record has {counted(count, 'scan')}{span}.")


def _current_results(config: Config, from_files: list[LabResult], end: float, notes: list[str]) -> list[LabResult]:
    """A result that was withdrawn or revised stays so, whatever a file says."""
    with closing(State(config.state)) as state, explained(state.path):
        entries = [entry for tag in config.lab_tags for entry in state.ledger.entries(tag)]
    known = {entry.lab[:2] for entry in entries if entry.time_source is not TimeSource.FUTURE}
    withdrawn = sum(entry.lab.value is None for entry in entries)
    future = sum(entry.time_source is TimeSource.FUTURE and entry.lab.value is not None for entry in entries)
    labs = [lab for lab, _, _ in entries if lab[:2] in known and lab.value is not None and lab.reported <= end]
    counts = (withdrawn, "withdrawn"), (future, "dated in the future")
    left_out = " and ".join(f"{count} {why}" for count, why in counts if count)
    notes.append(f"The ledger has {counted(len(labs), 'lab result')}{f'; left out are {left_out}' * bool(left_out)}.")
    return sorted([*(lab for lab in from_files if lab[:2] not in known), *labs], key=lambda lab: lab.reported)


def recorded_tables(config: Config, name: str, end: float = math.inf) -> Iterator[RecordedTable]:
    """One sensor's recorded scans, oldest first."""
    with closing(Record(config.state)) as record, explained(record.path):
        yield from record.tables(name, end=end)


def tables_for(config: Config, name: str, model: Model) -> Iterator[ScanTable]:
    """The recorded scans that this model can use, as the sensor would have made them under today's config."""
    for piece in adapt_tables(recorded_tables(config, name), config.sensors[name], model.inputs):
        yield piece.scans
