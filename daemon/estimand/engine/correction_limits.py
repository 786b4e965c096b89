"""`correct_when`, `max_step` and `max_correction`: how much of a model's correction reaches its estimate.

The model learns from every lab as usual, and asks for a correction: its value less the uncorrected one, in lab units.
The limiter passes on what the settings allow, and withholds the rest. Either the labs or the limited value may be the
right one, so the interval spans both.

A promotion changes the uncorrected value and the correction that is asked for. Both differences start as offsets and
fade, so that none of the three outputs steps. While `correct_when` is false, the offsets stand still too.
"""

import math
from typing import NamedTuple

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.config.signals import CORRECT_WHEN
from estimand.engine.model import Model
from estimand.engine.scan_table import ScanBlock
from estimand.engine.types import Estimate, Reason
from estimand.models.per_scan import PerScan, clip, is_block

HANDOVER_DECAY = math.exp(-1 / 30)  # the step between two models fades with a time constant of 30 scans
NEGLIGIBLE_OFFSET = 1e-4  # of the interval's width

Numbers = tuple[PerScan, PerScan, PerScan, PerScan]
"""Of an estimate: the value, the interval's lower and upper end, and the uncorrected value."""


class AppliedCorrection(NamedTuple):
    """What the last estimate had, in lab units."""

    correction: float
    batch_key: float
    uncorrected_offset: float = 0.0
    correction_offset: float = 0.0
    """These two are what is left of the last change of model."""


class CorrectionLimiter:
    """Limits one model's correction, scan after scan. A scan without a value leaves it as it is."""

    def __init__(self, model: Model, settings: SensorConfig) -> None:
        self.applied: AppliedCorrection | None = None
        self.predecessor: Estimate | None = None
        """Where it has a value, the next scan goes on from there."""
        self._max_step = settings.max_step or math.inf
        self._max_correction = settings.max_correction or math.inf
        self._switch_column = settings.signals.columns.index(CORRECT_WHEN) if settings.correct_when else None
        self._resets_per_batch = model.ensemble.resets_per_batch
        self._low, self._high = settings.limits or (-math.inf, math.inf)
        self._floor = 0.0 if model.scale.log else -math.inf

    def limit(self, numbers: Numbers, block: ScanBlock, *, has_labs: bool) -> tuple[Numbers, PerScan]:
        """An `EstimateBlock`'s numbers as they may be published, and the `Reason.code` that this gives each scan."""
        switch = np.ones_like(block.time) if self._switch_column is None else block.values[..., self._switch_column]
        enabled, key = (abs(switch) > 0).tolist(), block.batch.key  # a lost formula is NaN, and so not enabled
        if not is_block(block.time):
            numbers, reason = self._limit_scan(numbers, enabled, key, has_labs)
            return numbers, reason.code
        rows = np.transpose(numbers).tolist()
        scans = [self._limit_scan(row, on, key, has_labs) for row, on in zip(rows, enabled, strict=True)]
        value, lower, upper, uncorrected = np.transpose([row for row, _ in scans])
        return (value, lower, upper, uncorrected), np.array([reason.code for _, reason in scans])

    def _limit_scan(self, numbers: Numbers, enabled: bool, batch_key: float, has_labs: bool) -> tuple[Numbers, Reason]:
        full_value, lower, upper, uncorrected = numbers
        if not math.isfinite(sum(numbers)):
            return numbers, Reason.FAULT
        asked = full_value - uncorrected
        if (old := self.predecessor) and old.uncorrected is not None and old.correction is not None:
            before = AppliedCorrection(old.correction, batch_key, old.uncorrected - uncorrected, old.correction - asked)
        elif self.applied is None:
            before = AppliedCorrection(asked if enabled or has_labs else 0.0, batch_key)
        elif self._resets_per_batch and batch_key != self.applied.batch_key:
            before = AppliedCorrection(0.0, batch_key)  # the last batch's correction says nothing of this one
        else:
            before = _faded(self.applied, upper - lower) if enabled else self.applied

        step = self._max_step if enabled else 0.0
        correction = clip(asked + before.correction_offset, before.correction - step, before.correction + step)
        correction = clip(correction, -self._max_correction, self._max_correction)
        self.applied = AppliedCorrection(correction, batch_key, before.uncorrected_offset, before.correction_offset)

        published_uncorrected = max(uncorrected + before.uncorrected_offset, self._floor)
        value = max(published_uncorrected + correction, self._floor)
        # What `limits` would cut off in any case is not withheld.
        withheld = self._possible(full_value) - self._possible(value)
        at_most = uncorrected + clip(asked, -self._max_correction, self._max_correction)
        if abs(asked) > self._max_correction and self._possible(at_most) != self._possible(full_value):
            reason = Reason.CORRECTION_AT_LIMIT
        elif abs(withheld) <= (upper - lower) / 2:
            reason = Reason.OK
        elif not enabled:
            reason = Reason.CORRECTION_HELD
        elif abs(before.uncorrected_offset + before.correction_offset) > abs(withheld) / 2:
            reason = Reason.HANDOVER
        else:
            reason = Reason.CORRECTION_RAMPING
        shift = value - full_value
        lower, upper = max(lower + min(shift, 0.0), self._floor), upper + max(shift, 0.0)
        return (value, lower, upper, published_uncorrected), reason

    def _possible(self, value: float) -> float:
        return float(clip(value, self._low, self._high))


def _faded(applied: AppliedCorrection, interval_width: float) -> AppliedCorrection:
    correction, batch_key, uncorrected_offset, correction_offset = applied
    if abs(uncorrected_offset) + abs(correction_offset) <= NEGLIGIBLE_OFFSET * interval_width:
        return AppliedCorrection(correction, batch_key)
    return AppliedCorrection(
        correction, batch_key, uncorrected_offset * HANDOVER_DECAY, correction_offset * HANDOVER_DECAY
    )
