"""Lab results on their way to a model: each waits for the scan at its sample time, and then for its report time."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from estimand.engine.feature_pipeline import FeaturePipeline
from estimand.engine.model import LabMatchWindow
from estimand.engine.scan_table import ScanTable
from estimand.engine.types import LabResult
from estimand.models.basis import Array
from estimand.models.per_scan import anywhere, first, last
from estimand.models.scan_features import ScanFeatures


class MatchedLab(NamedTuple):
    """A lab result and the features of its scan."""

    lab: LabResult
    features: ScanFeatures | None
    """None where the sensor had no estimate then."""


class _Waiting(NamedTuple):
    until: float
    order: int
    """Of arrival. Among results that are reported at once, the last to arrive stands."""
    lab: LabResult
    features: ScanFeatures | None


class LabQueue:
    """One model's lab results that it has yet to take."""

    def __init__(self, window: LabMatchWindow) -> None:
        self._window = window
        self._arrivals = 0
        self._unsampled: list[_Waiting] = []
        self._unreported: list[_Waiting] = []
        self._latest: ScanFeatures | None = None
        """The newest block that has a scan to which a lab can belong."""

    def __len__(self) -> int:
        return len(self._unsampled) + len(self._unreported)

    def add(self, lab: LabResult, recorded: ScanFeatures | None = None) -> None:
        """`recorded` is the last scan at or before the sample time, where that scan has already been made."""
        self._arrivals += 1
        self._drop_overtaken(lab)
        waiting = _Waiting(lab.sampled, self._arrivals, lab, recorded)
        if lab.value is None:  # a withdrawal needs no scan, and a wrong clock may have put its sample time far ahead
            insort(self._unreported, waiting._replace(until=lab.reported))
        elif self._latest and lab.sampled < last(self._latest.time):
            self._match(waiting, None)
        else:
            insort(self._unsampled, waiting)

    def due_times(self, until: float) -> Array:
        """When each result that is sampled by `until` comes due."""
        sampled = self._unsampled[: bisect_right(self._unsampled, until, key=_until)]
        return np.array([_due_time(waiting.lab) for waiting in sampled + self._unreported])

    def pop_due(self, start: float, end: float, features: ScanFeatures | None) -> list[MatchedLab]:
        """See a block of scans from `start` to `end`, and give the results that apply before its first estimate."""
        if self._unsampled and self._unsampled[0].until <= end:
            for waiting in _pop_until(self._unsampled, end):
                self._match(waiting, features)
        if features and anywhere(features.age >= self._window.min_age):
            self._latest = features
        if not self._unreported:
            return []
        return [MatchedLab(waiting.lab, waiting.features) for waiting in _pop_until(self._unreported, start)]

    def _drop_overtaken(self, lab: LabResult) -> None:
        """An earlier value of the same result must not come due after this one."""

        def stays(waiting: _Waiting) -> bool:
            return waiting.lab.sampled != lab.sampled or _due_time(waiting.lab) <= _due_time(lab)

        unsampled, unreported = self._unsampled, self._unreported
        same_sample = slice(
            bisect_left(unsampled, lab.sampled, key=_until), bisect_right(unsampled, lab.sampled, key=_until)
        )
        reported_later = slice(bisect_right(unreported, lab.reported, key=_until), None)
        unsampled[same_sample] = filter(stays, unsampled[same_sample])
        unreported[reported_later] = filter(stays, unreported[reported_later])

    def _match(self, waiting: _Waiting, newest: ScanFeatures | None) -> None:
        lab = waiting.lab
        matches = (_scan_of(lab.sampled, block, self._window) for block in (newest, self._latest, waiting.features))
        features = next(filter(None, matches), None)
        insort(self._unreported, _Waiting(lab.reported, waiting.order, lab, features))


def features_at(
    pipeline: FeaturePipeline, tables: Iterable[ScanTable], sample_times: Sequence[float]
) -> list[ScanFeatures | None]:
    """Run the pipeline over past scans, and give the features for a lab sampled at each of these times."""
    window, rising = pipeline.model.lab_window, sorted(sample_times)
    found: dict[float, ScanFeatures | None] = dict.fromkeys(rising)
    for table in tables:
        for block in pipeline.blocks(table):
            features = pipeline.advance(block).features
            start, stop = bisect_left(rising, first(block.time)), bisect_right(rising, last(block.time) + window.within)
            for sampled in rising[start:stop]:
                found[sampled] = _scan_of(sampled, features, window) or found[sampled]
    return [found[sampled] for sampled in sample_times]


def _scan_of(sampled: float, block: ScanFeatures | None, window: LabMatchWindow) -> ScanFeatures | None:
    if block is None:
        return None
    index = window.match(np.atleast_1d(block.time), np.atleast_1d(block.age), np.array([sampled])).item()
    return block.at(index) if index >= 0 else None


def _due_time(lab: LabResult) -> float:
    return lab.reported if lab.value is None else max(lab.sampled, lab.reported)


def _until(waiting: _Waiting) -> float:
    return waiting.until


def _pop_until(queue: list[_Waiting], time: float) -> list[_Waiting]:
    count = bisect_right(queue, time, key=_until)
    popped = queue[:count]
    del queue[:count]
    return popped
