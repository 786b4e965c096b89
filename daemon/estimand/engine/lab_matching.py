"""Lab results on their way to a model: each waits for the scan at its sample time, then for its report time."""

import heapq
from itertools import count

import numpy as np

from estimand.engine.model import LabMatchWindow
from estimand.engine.types import LabResult
from estimand.models.basis import Array, Indices
from estimand.models.ensemble import ScanFeatures


def pair(times: Array, ages: Array, sampled: Array, reach: LabMatchWindow) -> Indices:
    """Each sample time's scan, as the engine's `LabQueue` picks it; −1 where it has none."""
    sampleable = np.flatnonzero(ages >= reach.least_age)
    last = np.append(sampleable, -1)[times[sampleable].searchsorted(sampled, "right") - 1]
    return np.where((last >= 0) & (sampled - np.append(times, np.nan)[last] <= reach.within), last, -1)


class LabQueue:
    def __init__(self, reach: LabMatchWindow) -> None:
        self._reach, self._order = reach, count()
        self._unsampled: list[tuple[float, int, LabResult, ScanFeatures | None]] = []
        self._unreported: list[tuple[float, int, LabResult, ScanFeatures | None]] = []
        self._latest: ScanFeatures | None = None

    def __len__(self) -> int:
        return len(self._unsampled) + len(self._unreported)

    def add(self, lab: LabResult, recalled: ScanFeatures | None) -> None:
        """`recalled` is the last recorded moment at or before the sample time."""
        if self._latest and lab.sampled < self._latest.time:
            self._pair(lab, recalled, next(self._order))
        else:
            heapq.heappush(self._unsampled, (lab.sampled, next(self._order), lab, recalled))

    def due(self, time: float, moment: ScanFeatures | None) -> list[tuple[LabResult, ScanFeatures | None]]:
        """The results that apply before the estimate of this scan; `moment` is None where the scan has none."""
        while self._unsampled and self._unsampled[0][0] <= time:
            _, order, lab, recalled = heapq.heappop(self._unsampled)
            self._pair(lab, moment if moment and lab.sampled == time else self._latest or recalled, order)
        self._latest = moment or self._latest
        due = []
        while self._unreported and self._unreported[0][0] <= time:
            due.append(heapq.heappop(self._unreported)[2:])
        return due

    def _pair(self, lab: LabResult, moment: ScanFeatures | None, order: int) -> None:
        near = moment is not None and 0 <= lab.sampled - moment.time <= self._reach.within
        heapq.heappush(self._unreported, (lab.reported, order, lab, moment if near else None))
