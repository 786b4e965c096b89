"""The record's readings, as the sensor would have made them with today's `inputs`, `every` and `batch`."""

import math
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, pairwise

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.engine.batch_tracking import BatchContext
from estimand.engine.input_checks import InputHealth
from estimand.engine.scanner import Reading
from estimand.engine.types import Status
from estimand.store.record import RecordedScan
from estimand.times import scan_after, scan_at_or_after


def readings(rows: Iterable[RecordedScan], settings: SensorConfig, needed: Collection[str]) -> Iterator[Reading]:
    """Scans that lack a `needed` input, or the batch, are left out, like those that the daemon never made."""
    needed = set(needed)
    for row, following in pairwise(chain((row for row in rows if row.reading), [None])):
        assert row is not None and row.reading is not None  # noqa: PT018
        reading, phase = row.reading, row.reading.batch
        if not needed.issubset(row.inputs) or (settings.batch and phase == BatchContext()):
            continue
        if row.inputs != settings.inputs:
            reading = _rearranged(reading, row.inputs, settings.inputs)
        if not settings.batch and phase != BatchContext():
            reading = reading._replace(batch=BatchContext())
        if row.every == settings.every:
            if not following or following.estimate.time > reading.time:
                yield reading
        else:
            end = min(scan_after(reading.time, row.every), following.estimate.time) if following else None
            yield from _held(reading, end or math.nextafter(reading.time, math.inf), settings.every)


def _rearranged(reading: Reading, recorded: tuple[str, ...], wanted: tuple[str, ...]) -> Reading:
    known = dict(zip(recorded, zip(reading.values, reading.health, reading.taken, strict=True), strict=True))
    values, health, taken = zip(
        *(known.get(tag, (math.nan, InputHealth.BAD, -math.inf)) for tag in wanted), strict=True
    )
    return reading._replace(values=np.array(values), health=bytes(health), taken=taken)


def _held(reading: Reading, end: float, every: float) -> Iterator[Reading]:
    time, phase = scan_at_or_after(reading.time, every), reading.batch
    ages = bool(phase.id) and phase.reason.status is not Status.BAD
    while time < end:
        yield reading._replace(time=time, batch=phase._replace(age=phase.age + (time - reading.time) * ages))
        time = scan_after(time, every)
