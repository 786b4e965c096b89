"""From an analyser's held tag to its results, each with the features at its sample time.

The tag holds the last result until the next, so a change is a result that was drawn `delay` earlier. A cycle without
a change is an event too, since only their count tells a stuck or lost analyser. The value that stands in the tag at a
start or after an outage has no known age, and is no result.
"""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from estimand.engine.model import AnalyserModel, Model
from estimand.engine.types import LabResult
from estimand.models.basis import Array, Indices
from estimand.models.per_scan import PerScan, first, is_block, last
from estimand.models.scan_features import ScanFeatures

MAX_KEPT_SCANS = 40  # over one delay; where scans are closer than that, the nearest one kept serves
LATE = 1.5  # cycles after a result, by when the next would have shown


class Cycle(NamedTuple):
    """What one cycle of the analyser gave."""

    result: LabResult
    """Its value is None where the tag was lost."""
    is_new: bool
    """If not, the value only repeats the one before."""
    features: ScanFeatures | None = None
    """At the sample time; None where the sensor had no estimate then."""


@dataclass
class HeldValue:
    """Follows the tag from scan to scan."""

    value: float = math.nan
    seen_at: float = -math.inf
    """The last scan at which the tag was good."""
    result_at: float = -math.inf
    moved_at: float = math.inf
    """When a change began that has yet to settle."""
    cycle_ends_at: float = math.inf

    def step(self, analyser: AnalyserModel, every: float, time: float, value: float) -> Cycle | None:
        cycle = analyser.cycle
        if value != value:
            self.moved_at = math.inf
            self.cycle_ends_at = min(self.cycle_ends_at, time + cycle)
        elif not 0 < time - self.seen_at <= max(1.5 * every, cycle / 2):
            self.value, self.result_at, self.moved_at, self.seen_at = value, -math.inf, math.inf, time
            self.cycle_ends_at = time + LATE * cycle
        else:
            self.seen_at = time
            if abs(value - self.value) <= analyser.deadband:
                self.moved_at = math.inf
            elif time - self.result_at >= cycle / 2:
                self.moved_at = min(self.moved_at, time)
                if time - self.moved_at < analyser.settling:
                    return None
                result = LabResult(analyser.tag, round(self.moved_at - analyser.delay, 6), time, value)
                self.value, self.result_at, self.moved_at = value, self.moved_at, math.inf
                self.cycle_ends_at = self.result_at + LATE * cycle
                return Cycle(result, is_new=True)
        if time < self.cycle_ends_at:
            return None
        self.cycle_ends_at = time + cycle
        held = self.value if value == value else None
        return Cycle(LabResult(analyser.tag, round(time - analyser.delay - cycle / 2, 6), time, held), is_new=False)

    def cycles(self, analyser: AnalyserModel, every: float, times: Array, values: Array) -> list[Cycle]:
        scans = zip(times.tolist(), values.tolist(), strict=True)
        return [cycle for time, value in scans if (cycle := self.step(analyser, every, time, value))]


class AnalyserSignalState(NamedTuple):
    """What an `AnalyserSignal` needs to go on after a restart."""

    held: HeldValue
    scans: tuple[ScanFeatures, ...]


class AnalyserSignal:
    """One model's view of the analyser's tag. It keeps the features of the scans that results may still belong to."""

    def __init__(self, model: Model, analyser: AnalyserModel, column: int) -> None:
        self.log: list[Cycle] | None = None
        """Where it is a list, every cycle is added."""
        self.warm_up = analyser.lookback + 2 * analyser.cycle
        """For how long it must have seen the scans, to give a cycle as if it had seen them all."""
        self._analyser = analyser
        self._column = column
        self._every = model.features.every
        self._spacing = max(analyser.lookback / MAX_KEPT_SCANS - self._every, 0.0)
        # Less than a scan, so that a sample drawn just after a batch's end or a trip does not belong to the last one.
        self._within = 0.999 * self._every + self._spacing
        self._held = HeldValue()
        self._scans: list[ScanFeatures] = []

    def checkpoint(self) -> AnalyserSignalState:
        return AnalyserSignalState(replace(self._held), tuple(self._scans))

    def restore(self, state: AnalyserSignalState) -> None:
        self._held, self._scans = replace(state.held), list(state.scans)

    def shift(self, step: float) -> None:
        """The clock has been stepped by `step` seconds; negative is backwards."""
        old = self._held
        times = (time + step for time in (old.seen_at, old.result_at, old.moved_at, old.cycle_ends_at))
        self._held = HeldValue(old.value, *times)
        self._scans = [scan._replace(time=scan.time + step) for scan in self._scans]

    def cycle_rows(self, times: Array, values: Array) -> Indices:
        """Among these coming scans, those at which a cycle ends. A block must start at each."""
        cycles = replace(self._held).cycles(self._analyser, self._every, times, values[:, self._column])
        return times.searchsorted([cycle.result.reported for cycle in cycles])

    def advance(self, time: PerScan, values: Array, features: ScanFeatures | None) -> Cycle | None:
        """See a block of scans, and give the cycle that ends at its first."""
        scans, analyser = self._scans, self._analyser
        if scans and scans[-1].time >= first(time):  # the clock was set back while the daemon was down
            scans.clear()
        if is_block(time):
            cycle = next(iter(self._held.cycles(analyser, self._every, time, values[:, self._column])), None)
        else:
            cycle = self._held.step(analyser, self._every, time, values.item(self._column))
        if features:
            for index, scan_time in enumerate(np.ravel(time).tolist() if is_block(time) else [time]):
                if not scans or scan_time - scans[-1].time > self._spacing:
                    scans.append(features.at(index))
        if cycle:
            cycle = cycle._replace(features=self._scan_at(cycle.result))
            if self.log is not None:
                self.log.append(cycle)
        del scans[: bisect_right(scans, last(time) - analyser.lookback - self._within, key=_time)]
        return cycle

    def _scan_at(self, result: LabResult) -> ScanFeatures | None:
        latest = min(result.sampled + self._spacing / 2, result.reported)
        count = bisect_right(self._scans, latest, key=_time)
        return self._scans[count - 1] if count and latest - self._scans[count - 1].time <= self._within else None


def _time(scan: ScanFeatures) -> float:
    return float(scan.time)
