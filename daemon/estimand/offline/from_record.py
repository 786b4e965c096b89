"""The daemon's record and ledger as a fit's history and labs, laid over those from files."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import closing

from estimand.config.root import Config
from estimand.engine.model import Model
from estimand.engine.scan_table import ScanTable
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.merging import ROUNDING
from estimand.history.series import History
from estimand.offline.recorded_series import recorded_tags
from estimand.store.database import explained
from estimand.store.ledger import LAB_DELAY_ERROR, MAX_SKEW_SECONDS, Ledger, LedgerRow, TimeSource
from estimand.store.readings import adapt_tables
from estimand.store.record import Record, require_record
from estimand.store.record_chunks import RecordedTable
from estimand.store.state import State
from estimand.times import format_time
from estimand.words import counted

MAX_DELAY_ERROR_SECONDS = 86400.0  # by which a result may have been drawn earlier than `lab_delay` says


class NotRecordedError(InputError):
    """The record lacks a tag that the config now has."""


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
    if missing := [tag for tag in config.process_tags if tag not in history and tag not in config.optional_tags]:
        raise NotRecordedError(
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
    entries: list[LedgerRow] = []
    with closing(State(config.state)) as state, explained(state.path):
        for tag in config.lab_tags:
            in_files = [lab for lab in from_files if lab.tag == tag]
            entries += _with_times_from_files(state.ledger, tag, in_files, config.tag(tag).lab_delay)
    known = {(lab.tag, lab.sampled) for lab, _, time_source in entries if time_source is not TimeSource.FUTURE}
    labs = []
    left_out = {"withdrawn": 0, "dated in the future": 0, "whose sample time is too unsure": 0}
    for lab, _, time_source in entries:
        if lab.value is None:
            left_out["withdrawn"] += 1
        elif time_source is TimeSource.FUTURE:
            left_out["dated in the future"] += 1
        elif lab.time_error > _max_time_error(config, lab.tag):
            left_out["whose sample time is too unsure"] += 1
        elif lab.reported <= end:
            labs.append(lab)
    note = f"The state folder has {counted(len(labs), 'lab result')}"
    if any(left_out.values()):
        note += "; left out are " + " and ".join(f"{count} {why}" for why, count in left_out.items() if count)
    notes.append(f"{note}.")
    only_in_files = [lab for lab in from_files if (lab.tag, lab.sampled) not in known]
    return sorted(only_in_files + labs, key=lambda lab: lab.reported)


def _max_time_error(config: Config, tag: str) -> float:
    """An outage may add a scan, and as much again as `lab_delay` leaves open in any case."""
    every = min(sensor.every for sensor in config.sensors.values() if sensor.lab == tag)
    return every + 2 * LAB_DELAY_ERROR * config.tag(tag).lab_delay


def _with_times_from_files(ledger: Ledger, tag: str, in_files: list[LabResult], lab_delay: float) -> list[LedgerRow]:
    """The tag's results. Where the daemon assumed a sample time and a file has the same result, the file's time counts.

    That is the file's result of the same value whose report is nearest, and each serves once.
    """
    entries = ledger.entries(tag)
    in_ledger = {entry.lab.sampled for entry in entries if entry.time_source is TimeSource.GIVEN}
    in_files = sorted((lab for lab in in_files if lab.sampled not in in_ledger), key=lambda lab: lab.sampled)
    sample_times = [lab.sampled for lab in in_files]
    pairs: list[tuple[float, int, float]] = []  # the distance, the entry's place and the file's sample time
    for place, (lab, _, time_source) in enumerate(entries):
        if time_source is not TimeSource.ASSUMED:
            continue
        # An operator may have changed the value since, and the file may have either.
        values = [value for value in (lab.value, ledger.sent_value(tag, lab.sampled)) if value is not None]
        sent_at = lab.sampled + lab_delay
        start = bisect_left(sample_times, lab.sampled - lab.time_error - max(lab_delay, MAX_DELAY_ERROR_SECONDS))
        stop = bisect_right(sample_times, sent_at + lab.time_error + MAX_SKEW_SECONDS)
        for twin in in_files[start:stop]:
            if twin.value is not None and any(math.isclose(twin.value, value, rel_tol=ROUNDING) for value in values):
                pairs.append((abs(twin.reported - sent_at), place, twin.sampled))
    used_times: set[float] = set()
    for _, place, sampled in sorted(pairs):
        lab, who, time_source = entries[place]
        if time_source is TimeSource.ASSUMED and sampled not in used_times:
            used_times.add(sampled)
            entries[place] = LedgerRow(lab._replace(sampled=sampled, time_error=0.0), who)
    return entries


def recorded_tables(config: Config, name: str, end: float = math.inf) -> Iterator[RecordedTable]:
    """One sensor's recorded scans, oldest first."""
    with closing(Record(config.state)) as record, explained(record.path):
        yield from record.tables(name, end=end)


def tables_for(config: Config, name: str, model: Model) -> Iterator[ScanTable]:
    """The recorded scans that this model can use, as the sensor would have made them under today's config."""
    for piece in adapt_tables(recorded_tables(config, name), config.sensors[name], model.inputs):
        yield piece.scans
