"""How long a change of grade takes to pass through a continuous unit.

For each time constant, the grades' offsets are fitted by generalised least squares under the shared Gaussian process.
That process is fitted again in between, since at first it takes the unexplained changes for drift.
"""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from estimand.engine.scan_table import runs
from estimand.models.basis import Array, Scaling
from estimand.models.grades import GradeChange, GradeEffects
from estimand.training.data import TrainingData
from estimand.training.dataset import Dataset
from estimand.training.feature_candidates import FeatureSet
from estimand.training.gp_members import drifting_kernel

LAG_RATIO = 1.3  # between the time constants that are tried
AS_GOOD, RULED_OUT = 1.0, 3.0  # in log likelihood, below that of the best
ROUNDS = 2


class GradeLag(NamedTuple):
    """As `GradeEffects` has them."""

    lag: float
    longest_lag: float
    offsets: Array
    """In the order of the grades' names, with their mean at zero."""


class GradeChanges(NamedTuple):
    """Those in the training data."""

    times: Array
    """Of the scan before each. The first is the start of the data."""
    grades: list[str]
    lags: list[float]
    """The time constants to try, from 0 up."""

    @classmethod
    def of(cls, data: TrainingData, longest_lag: float) -> Self:
        """A batch starts afresh, so its grade has no lag."""
        starts = np.array([run.start for run in runs(data.scans.texts)])
        grades = data.grades_at(starts)
        changes = [run.start for run in runs(grades)]
        count = 0 if data.kind.batched else math.ceil(math.log(4 * longest_lag / data.interval, LAG_RATIO))
        lags = [0.0, *(data.interval / 4 * LAG_RATIO**step for step in range(count))]
        return cls(data.scans.times[starts[changes]] - data.interval, grades[changes].tolist(), lags)

    def under_way(self, times: Array) -> NDArray[np.bool_]:
        """Marks the scans at which a change may still show."""
        return np.asarray(times - np.append(-np.inf, self.times[1:])[self._last(times)] < self.lags[-1])

    def remaining(self, effects: GradeEffects, times: Array) -> Array:
        """Of the earlier grades' offsets at these scans, as the engine has it."""
        changes = [GradeChange()]
        for time, grade in zip(self.times.tolist(), self.grades, strict=True):
            changes.append(effects.changed(changes[-1], grade, time))
        pairs = zip(self._last(times).tolist(), times.tolist(), strict=True)
        return np.array([effects.remaining(changes[place + 1], time) for place, time in pairs])

    def shares(self, names: NDArray[np.object_], lag: float, times: Array) -> Array:
        """Scans × grades: how much of each one's offset is in the quality."""
        targets = np.array([names == grade for grade in self.grades], float)
        last = self._last(times)
        if not lag:
            return targets[last]
        at_change = targets.copy()
        for place, kept in enumerate(np.exp(-np.diff(self.times) / lag).tolist()):
            at_change[place + 1] = targets[place] + kept * (at_change[place] - targets[place])
        kept_since = np.exp(-(times - self.times[last]) / lag)[:, None]
        return np.asarray(targets[last] + kept_since * (at_change - targets)[last])

    def _last(self, times: Array) -> NDArray[np.intp]:
        return self.times.searchsorted(times) - 1


def fit_lag(labs: Dataset, features: FeatureSet, changes: GradeChanges) -> GradeLag:
    assert labs.grades is not None
    names = np.unique(labs.grades)
    shares = [changes.shares(names, lag, labs.times) for lag in changes.lags]
    x = labs.x(features.columns)
    z, labs = Scaling.of(x)(x), replace(labs, y=labs.y - labs.y.mean())
    best, offsets = 0, np.linalg.lstsq(shares[0], labs.y)[0]
    for _ in range(ROUNDS):
        residuals = labs.y - shares[best] @ offsets
        size = float(residuals.std()) or 1.0
        likelihood = drifting_kernel(replace(labs, y=residuals / size, grades=None), z, features.by_filter, 25)[3]
        table = likelihood.whiten(np.column_stack([*shares, labs.y / size]))
        whitened, y = np.hsplit(table[:, :-1], len(shares)), table[:, -1]
        solutions = [np.linalg.lstsq(columns, y)[0] for columns in whitened]
        costs = np.array([np.sum((y - A @ b) ** 2) / 2 for A, b in zip(whitened, solutions, strict=True)])
        # The shortest that does about as well as any, so that labs which cannot tell invent no lag.
        best = int(np.argmax(costs <= costs.min() + AS_GOOD))
        offsets = size * solutions[best]
    longest = changes.lags[np.flatnonzero(costs <= costs.min() + RULED_OUT)[-1]] * math.sqrt(LAG_RATIO)
    return GradeLag(changes.lags[best], longest, offsets - offsets.mean())
