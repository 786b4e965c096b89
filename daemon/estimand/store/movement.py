"""Why a recorded value differs from an earlier one: the inputs' contributions, from features rebuilt for both scans."""

from dataclasses import dataclass, replace

import numpy as np

from estimand.engine.contributions import ExplainedScan, contributions
from estimand.engine.lab_tally import COUNTED
from estimand.engine.model import LabMatchWindow
from estimand.errors import InputError
from estimand.store.feature_rebuild import ModelPast
from estimand.store.model_store import ModelStore
from estimand.store.reader import StateReader
from estimand.store.record_chunks import RecordedScan
from estimand.times import format_time

CORRECTION, MODEL, OTHER = "(correction)", "(model)", "(other)"
USUAL_LOOKBACK_SECONDS = 3600.0
RATE_SCANS = 24  # at which a batch's rates are compared with the reference's


@dataclass(frozen=True)
class Movement:
    """From the `reference` scan to a later one."""

    reference: RecordedScan
    is_of_lab: bool
    """The reference is the scan at which the last lab result was sampled."""
    start: ExplainedScan
    end: ExplainedScan
    moves: dict[str, float]
    """By cause, in lab units. They add up to the change of the value."""


def movement(reader: StateReader, scan: RecordedScan, since: float | None) -> Movement:
    """For a scan that has a value. Raises InputError with the reason where the record cannot tell."""
    sensor, end_time = scan.estimate.sensor, scan.estimate.time
    settings = reader.config.sensors[sensor]
    of_lab = _last_sample(reader, scan) if since is None else None
    reference = of_lab or (_earlier_scan(reader, scan) if since is None else _scan_at(reader, sensor, since))
    if not reference:
        when = "shortly before" if since is None else f"at {format_time(since)}"
        raise InputError(f"there was no estimate {when} to compare with")

    model = replace(
        ModelStore(reader.config, sensor).load(scan.estimate.model), lab_window=LabMatchWindow(settings.every)
    )
    past, start_time = ModelPast(reader.record, sensor, settings, model), reference.estimate.time
    has_rates = model.ensemble.zero_totals().size and _same_batch(reference, scan)
    times = np.linspace(start_time, end_time, RATE_SCANS if has_rates else 2).tolist()
    features = past.features(times)

    def explained(time: float) -> ExplainedScan:
        table = next(past.tables(time, time), None)
        if table is None or time not in features:
            raise InputError(f"the record lacks this model's inputs at {format_time(time)}")
        values = dict(zip(settings.signals.columns, table.values[0].tolist(), strict=True))
        return ExplainedScan(features[time], values, table.texts[0])

    start, end = explained(start_time), explained(end_time)
    between = [features[time] for time in times if time in features] if has_rates else []
    moves = contributions(model, settings, start, end, between)
    moves[CORRECTION] = _correction(scan) - _correction(reference)
    assert scan.estimate.value is not None
    assert reference.estimate.value is not None
    of_promotion = reference.estimate.model != model.id or reference.offset or scan.offset
    moves[MODEL if of_promotion else OTHER] = scan.estimate.value - reference.estimate.value - sum(moves.values())
    return Movement(reference, of_lab is not None, start, end, moves)


def _correction(scan: RecordedScan) -> float:
    """Less what is left of a change of model."""
    assert scan.estimate.uncorrected is not None
    return scan.model_estimates[scan.estimate.model].value - scan.estimate.uncorrected


def _scan_at(reader: StateReader, sensor: str, time: float) -> RecordedScan | None:
    scan = reader.record.at(sensor, time, changes=False) if reader.in_force(sensor, time) else None
    return scan if scan and scan.estimate.value is not None else None


def _last_sample(reader: StateReader, scan: RecordedScan) -> RecordedScan | None:
    estimate = scan.estimate
    outcomes = reader.state.verdicts.as_of(estimate.sensor, estimate.model, estimate.time)
    sampled = [one.lab.sampled for one in outcomes if one.verdict in COUNTED and one.lab.sampled < estimate.time]
    found = _scan_at(reader, estimate.sensor, sampled[-1]) if sampled else None
    return found if found and _same_batch(found, scan) else None


def _earlier_scan(reader: StateReader, scan: RecordedScan) -> RecordedScan | None:
    """An hour before, or as soon after that as the sensor had a value in this batch."""
    end = scan.estimate.time
    for other in reader.record.scans(scan.estimate.sensor, end - max(USUAL_LOOKBACK_SECONDS, scan.every), end):
        if other.estimate.time < end and other.estimate.value is not None and _same_batch(other, scan):
            return other
    return None


def _same_batch(one: RecordedScan, other: RecordedScan) -> bool:
    return bool(one.reading and other.reading and one.reading.batch.key == other.reading.batch.key)
