"""The offset of an analyser from the lab: a random walk, which each lab less the analyser measures with noise.

The two are never drawn at the same moment. So the analyser's value at a lab's sample time is the model's, plus the
residual of the analyser's results on either side.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimand.engine.model import Offset, OffsetModel
from estimand.models.basis import Array
from estimand.models.ensemble_update import OUTLIER
from estimand.models.member import MAX_INNOVATION
from estimand.models.per_scan import PerScan

NEAR_CYCLES = 1.25  # within which of a lab the analyser must have a result


class Jump(NamedTuple):
    """A lasting leap of the analyser. It may have been the analyser's own, as after its calibration."""

    time: float
    size: float


def variance_at(model: OffsetModel, offset: Offset, time: PerScan, jumps: Sequence[Jump] = ()) -> PerScan:
    variance = offset.variance + model.drift * abs(time - offset.time)
    return variance + sum(jump.size**2 * (jump.time <= time) for jump in jumps if jump.time > offset.time)


def confirms(offset: Offset, level: float) -> bool:
    """Whether this level is about as far off as the lab that is held."""
    return bool(offset.outlier) and 0.5 < (level - offset.level) / offset.outlier < 2


def updated(model: OffsetModel, offset: Offset, time: float, difference: float, jumps: Sequence[Jump] = ()) -> Offset:
    """After one more lab. One that is far off is held, until the next is off by about as much."""
    variance, error = variance_at(model, offset, time, jumps), difference - offset.level
    if confirms(offset, difference):
        return Offset(time, offset.level + (error + offset.outlier) / 2, model.noise / 2)
    std = math.sqrt(variance + model.noise)
    if abs(error) > OUTLIER * std:
        return offset._replace(outlier=error)
    gain, limit = variance / std**2, MAX_INNOVATION * std
    # What is cut off a large error stays as doubt, so that a real shift gets through with the next lab.
    taken = min(max(error, -limit), limit)
    return Offset(time, offset.level + gain * taken, (1 - gain) * variance + (error - taken) ** 2)


def interpolated(times: Array, columns: Array, time: float, cycle: float) -> list[float] | None:
    """Each column at that time, from the rows on either side that are near it. None where neither is."""
    after = int(times.searchsorted(time))
    rows = [
        row for row in (after - 1, after) if 0 <= row < len(times) and abs(times[row] - time) <= NEAR_CYCLES * cycle
    ]
    return [float(np.interp(time, times[rows], column)) for column in columns[rows].T] if rows else None
