"""The history as one sensor would have scanned it."""

from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from estimand.config.root import Config
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.input_checks import TagLimits
from estimand.engine.scanner import spare_inputs
from estimand.engine.sensor import Sensor
from estimand.engine.types import Reason, Status
from estimand.history.series import History
from estimand.models.basis import Array, Indices
from estimand.models.domain import Domain
from estimand.offline.playback import play


@dataclass(frozen=True, eq=False)
class Scans:
    """Those in which the unit was running."""

    times: Array
    x: Array
    serials: Array
    ages: Array
    batches: dict[float, str]
    """The ids, by serial."""
    unknown_starts: list[str]
    first_time: float
    last_time: float
    """Of any scan, running or not."""

    def rows(self, chosen: Indices) -> "Scans":
        return replace(
            self, times=self.times[chosen], x=self.x[chosen], serials=self.serials[chosen], ages=self.ages[chosen]
        )

    def estimable(self) -> "Scans":
        """Those with few enough inputs lost for an estimate."""
        return self.rows(np.flatnonzero(np.isnan(self.x).sum(axis=1) <= spare_inputs(self.x.shape[1])))

    def filled(self, domain: Domain) -> "Scans":
        """With lost inputs inferred, as they are live."""
        x = self.x.copy()
        for row in np.flatnonzero(np.isnan(x).any(axis=1)):
            previous = x[row - 1] if row and self.serials[row - 1] == self.serials[row] else None
            x[row] = domain.infer(x[row], previous, self.ages[row])[0]
        return replace(self, x=x)

    def spans(self) -> list[slice]:
        """Each batch's rows; one span for a continuous unit."""
        edges = [0, *(np.flatnonzero(np.diff(self.serials)) + 1).tolist(), len(self.times)]
        return [slice(*span) for span in pairwise(edges)]


def scan_history(
    name: str,
    config: Config,
    history: History,
    habits: Mapping[str, TagLimits],
    progress: Callable[[float], None],
) -> Scans:
    """The estimates of sensors that feed this one are in the history, as tags."""
    config = config.only([name])
    numbers, batches, unknown, first, last = array("d"), {}, {}, np.inf, -np.inf
    for scan in play(DataClockScheduler(config, {name: Sensor(name, config, None, habits)}), history, progress):
        last, phase = scan.reading.time, scan.reading.batch
        first = min(first, last)
        if phase.reason.status is not Status.BAD:
            numbers.extend((last, phase.key, phase.age))
            numbers.frombytes(scan.reading.values.tobytes())
            batches[phase.key] = phase.id
        elif phase.reason is Reason.BATCH_START_UNKNOWN:
            unknown[phase.key] = phase.id
    table = np.array(numbers).reshape(-1, 3 + len(config.sensors[name].inputs))
    times, serials, ages = table[:, :3].T.copy()
    return Scans(times, table[:, 3:], serials, ages, batches, list(unknown.values()), first, last)
