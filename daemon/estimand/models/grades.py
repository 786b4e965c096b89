"""What a grade adds to the model that all grades share: an offset, and a departure from some of the shared gains.

A change of grade takes time to pass through a continuous unit, so the offset moves with a first-order lag.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimand.models.basis import CLIP, Array, Indices
from estimand.models.per_scan import PerScan, plain


class GradeChange(NamedTuple):
    """The last one, which began just after the scan at `time`."""

    grade: str | None = None
    time: float = -math.inf
    step: float = 0.0
    """The offset before it, less the new grade's; 0 where either is unknown."""
    size: float = 0.0
    """How large that step may be."""


@dataclass(frozen=True, eq=False)
class GradeEffects:
    """As the fit found them. Each member's Kalman filter holds what later labs add."""

    tag: str
    names: tuple[str, ...]
    lab_counts: tuple[int, ...]
    feature_columns: Indices
    directions: Array
    """Features × departures. Each is one input, seen through the filters as the shared model sees it."""
    centres: Array
    effects: Array
    """Grades × columns."""
    prior: Array
    """The variance of each effect for a grade without labs."""
    lag: float = 0.0
    longest_lag: float = 0.0
    """The time constant of a change of grade, and the longest that the labs do not rule out."""

    @cached_property
    def _effects_by_name(self) -> dict[str, Array]:
        return dict(zip(self.names, self.effects, strict=True))

    @cached_property
    def borne_out(self) -> frozenset[str]:
        """The offset passes through a lone result whatever it is, so that takes two."""
        return frozenset(name for name, count in zip(self.names, self.lab_counts, strict=True) if count > 1)

    def changed(self, last: GradeChange, grade: str, time: float) -> GradeChange:
        old, new = (self._effects_by_name.get(name or "") for name in (last.grade, grade))
        if last.grade is None:
            return GradeChange(grade)
        if old is None or new is None:
            return GradeChange(grade, time, 0.0, math.sqrt(self.prior[0]))
        step = float(old[0] - new[0] + self.remaining(last, time))
        return GradeChange(grade, time, step, abs(step))

    def remaining(self, change: GradeChange, time: PerScan) -> PerScan:
        """What is left of the earlier grade's offset."""
        return change.step * _share(time - change.time, self.lag)

    def doubt(self, change: GradeChange, time: PerScan) -> PerScan:
        """The standard error of that. The longest lag is about two of them away."""
        return (change.size * _share(time - change.time, self.longest_lag) - abs(self.remaining(change, time))) / 2

    def columns(self, row: Array) -> Array:
        """A 1 for the offset, and then the departures' inputs, standardised."""
        columns = np.ones((*row.shape[:-1], len(self.prior)))
        inputs = row.take(self.feature_columns, axis=-1).dot(self.directions) - self.centres
        columns[..., 1:] = inputs.clip(-CLIP, CLIP)
        return columns

    def effect(self, grade: str | None, columns: Array) -> PerScan:
        """Zero for a grade that the fit has not seen."""
        effects = self._effects_by_name.get(grade or "")
        return 0.0 if effects is None else plain(columns.dot(effects))


def _share(elapsed: PerScan, lag: float) -> PerScan:
    return math.e ** -(abs(elapsed) / lag) if lag else 0.0
