"""The aligned ages of scans, one block at a time or for a whole table. `models/phases.py` says what they are."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from estimand.engine.calculations import Texts
from estimand.engine.scan_table import ScanBlock, ScanTable
from estimand.engine.types import Status, text_key
from estimand.models.basis import Array
from estimand.models.per_scan import PerScan, first, is_block, last
from estimand.models.phases import PhaseClock, Phases

NOT_STARTED = PhaseClock()


@dataclass(frozen=True, eq=False)
class AlignedScans(ScanTable):
    """Scans with the ages by which a model goes."""

    aligned_ages: Array
    """The same as `ages`, unless the sensor has phases."""


class Alignment(NamedTuple):
    """Of a block."""

    clock: PhaseClock
    """At its last scan."""
    age: PerScan
    time_in_phase: PerScan


def text_of(texts: Texts, tag: str) -> str | None:
    """In the one spelling by which grades and phases are known."""
    return next((text_key(text) for name, text in texts if name == tag), None)


def align_block(phases: Phases, clock: PhaseClock, block: ScanBlock, every: float) -> Alignment | None:
    """None outside a batch of known age, or before its phase has been heard."""
    key, name = block.batch.key, text_of(block.texts, phases.tag)
    if block.batch.reason.status is Status.BAD or (name is None and key != clock.batch_key):
        return None
    clock = phases.tick(clock, key, first(block.age), name, every)
    time_in_phase = phases.time_in_phase(clock, block.age)
    if is_block(block.age):
        clock = phases.tick(clock, key, last(block.age), None, every)
    return Alignment(clock, phases.aligned_age(clock.phase, time_in_phase), time_in_phase)


def falls_back(ages: Array) -> np.ndarray:
    """Between each two scans: whether the age falls, so that the later one cannot be in the same block."""
    return np.diff(ages) < 0


def align(table: ScanTable, phases: Phases | None, every: float, clock: PhaseClock = NOT_STARTED) -> AlignedScans:
    ages = table.ages.copy() if phases else table.ages
    if phases and len(table):
        for rows in table.block_rows(falls_back(table.ages)):
            if found := align_block(phases, clock, table.block(rows), every):
                clock, ages[rows] = found.clock, found.age
    return AlignedScans(**{field.name: getattr(table, field.name) for field in fields(ScanTable)}, aligned_ages=ages)
