"""Each batch's alarms, from the deviation at its scans. A fit and a replay give the same table."""

import math
from collections import Counter
from itertools import chain
from typing import NamedTuple

import numpy as np

from estimand.engine.model import Model
from estimand.engine.scan_table import runs
from estimand.models.basis import Array, Indices
from estimand.offline.estimate_table import EstimateTable
from estimand.offline.scan_logs import GradeLog
from estimand.times import format_time


class Alarm(NamedTuple):
    """A batch's first."""

    time: float
    age: float
    """Aligned, where the model has phases."""
    phase: str
    tags: tuple[str, ...]
    """The worst first."""


class BatchRow(NamedTuple):
    """One batch."""

    id: str
    grade: str
    start: float
    """The time of its first scan with an estimate."""
    rows: slice
    """Of the scans that have an estimate."""
    deviation: Array
    """At each of those; NaN where it cannot be told."""
    alarm: Alarm | None
    later_tags: tuple[str, ...] = ()
    """Behind its later alarms alone, the most frequent first. Only a replay has them."""
    in_band: bool = False
    """Whether it is one of the good batches that made the band."""

    @property
    def name(self) -> str:
        return self.id or format_time(self.start)

    @property
    def is_judged(self) -> bool:
        return bool(np.isfinite(self.deviation).any())

    @property
    def max_deviation(self) -> float:
        return float(np.fmax.reduce(self.deviation))

    @property
    def alarm_share(self) -> float:
        """Of its scans."""
        return float(np.mean(self.deviation > 1)) if self.is_judged else math.nan


def replayed_batches(model: Model, valid: EstimateTable, grades: GradeLog) -> list[BatchRow]:
    """From the estimates that have a value."""
    if not model.kind.batched or not len(valid):
        return []
    batches, found = runs(valid.batch_keys), []
    middles = np.array([(rows.start + rows.stop) // 2 for rows in batches])
    own_grades = grades.at(valid.times[middles])
    for number, rows in enumerate(batches):
        times, deviation = valid.times[rows], valid.deviation[rows]
        named = valid.deviating[rows][deviation > 1].tolist()
        first_tags = named[0] if named else ()
        later = tuple(tag for tag, _ in Counter(chain.from_iterable(named)).most_common() if tag not in first_tags)
        alarm = first_alarm(model, deviation, times, valid.ages[rows], first_tags)
        grade = "" if own_grades is None else own_grades[number]
        found.append(BatchRow(valid.batch_ids[middles[number]], grade, times.item(0), rows, deviation, alarm, later))
    return found


def phase_numbers(model: Model, ages: Array) -> Indices:
    """From 0, for aligned ages. Without phases, all are 0."""
    return np.searchsorted(model.phases.starts[1:] if model.phases else [], ages, "right")


def first_alarm(model: Model, deviation: Array, times: Array, ages: Array, tags: tuple[str, ...]) -> Alarm | None:
    if not (deviation > 1).any():
        return None
    at = int((deviation > 1).argmax())
    phase = model.phases.names[phase_numbers(model, ages[at])] if model.phases else ""
    return Alarm(times.item(at), ages.item(at), phase, tags)
