"""The daemon's record and ledger as a fit's history and labs, laid over those from files."""

from contextlib import closing

import numpy as np

from estimand.config.root import Config
from estimand.config.sensors import SensorConfig
from estimand.engine.features import BRIDGED_SHARE
from estimand.engine.input_checks import STALE_SCANS
from estimand.engine.scanner import spare_inputs
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.series import History
from estimand.offline.recorded_tags import RecordedTags, Witnessed
from estimand.store.database import explained
from estimand.store.ledger import TimeSource
from estimand.store.record import Record, require_record
from estimand.store.state import State
from estimand.times import format_time, scan_at_or_after
from estimand.words import counted


def with_record(
    config: Config, history: History, labs: list[LabResult], end: float
) -> tuple[History, list[LabResult], list[str]]:
    """What was known at `end`, and notes on it. Where the files and the daemon both speak, the daemon counts."""
    require_record(config.state, config.sensors)
    history, notes, batches = dict(history), [], {}
    with closing(Record(config.state)) as record, explained(record.path):
        # Of sensors that share a tag, the one that scans it most often has the last word.
        for name, settings in sorted(config.sensors.items(), key=lambda item: -item[1].every):
            tags = RecordedTags(settings, record.scans(name, end=end) if record.knows(name) else ())
            for tag, track in tags.tracks.items():
                if track and tag not in config.sensors:
                    history[tag] = track.over(history.get(tag))
            batches[name] = list(tags.batches.values())
            span = f", {format_time(tags.first)} to {format_time(tags.last)}" if tags.count else ""
            notes.append(f"{name}: the record has {counted(tags.count, 'scan')}{span}.")
    if missing := [tag for tag in config.process_tags if tag not in history]:
        raise InputError(
            f"the record has no {', '.join(missing)}; give an export with --history, or reload the daemon with this "
            "config and let it record for a while"
        )

    results = _standing(config, labs, end, notes)
    for name, spans in batches.items():
        settings = config.sensors[name]
        own = [lab for lab in results if lab.tag == settings.lab]
        if unsound := {lab for span in spans for lab in _after_gaps(settings, history, own, *span)}:
            results = [lab for lab in results if lab not in unsound]
            why = f"over {BRIDGED_SHARE:.0%} of the batch went unseen"
            notes.append(f"{name}: {counted(len(unsound), 'lab')} left out: {why}.")
    return history, results, notes


def _standing(config: Config, from_files: list[LabResult], end: float, notes: list[str]) -> list[LabResult]:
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


def _after_gaps(
    settings: SensorConfig, history: History, labs: list[LabResult], start: float, last: float
) -> list[LabResult]:
    """The batch's results whose integrals would rest on held values."""
    every = settings.every
    scans = np.arange(scan_at_or_after(start, every), last + every / 2, every)
    lost = np.zeros(len(scans))
    for series in (history.get(tag) for tag in settings.inputs):
        if isinstance(series, Witnessed):
            at = series.times.searchsorted(scans + 1e-3 * every, "right") - 1
            # A file's last sample before the record begins does not hold for long.
            ends_file = ~series.recorded[at] & series.recorded[np.minimum(at + 1, len(series) - 1)]
            lost += (
                (at < 0) | np.isnan(series.values[at]) | ends_file & (scans - series.times[at] > STALE_SCANS * every)
            )
    unseen = np.append(0, np.cumsum(lost > spare_inputs(len(settings.inputs)))) * every
    return [
        lab
        for lab in labs
        if start <= lab.sampled < last + every
        and unseen[scans.searchsorted(lab.sampled, "right")] > max(BRIDGED_SHARE * (lab.sampled - start), 2 * every)
    ]
