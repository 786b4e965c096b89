"""The band of the past good batches, and how far a running batch is from it.

The band has each input's mean and spread in each slice of batch age, and the inputs' correlations in a few longer
stretches. A scan gets three kinds of score, each over its own limit:

- An input's z-score: its distance from the mean at that age.
- An input's residual on the others, which shows a broken correlation while both inputs are still inside their bands.
- How much better the scan fits another age than its own, which shows a batch that was held or has run ahead.

The first two make the batch's deviation. The last only tells that a model which goes by age cannot be trusted.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimand.models.basis import Array, Indices

PERSISTENCE_SCANS = 3  # for which a score must last
MAX_RELATED = 4.0  # a z-score counts as no more in a residual, or one wild input would show in all the others'
MAX_SQUARE = 25.0  # of a z-score, in the fit to an age; one faulty input must not decide that


@dataclass(frozen=True, eq=False)
class BatchBand:
    """Its methods take scans as rows, with NaN for a lost input."""

    edges: Array
    """The aligned age at which each slice begins, and then the end of the last."""
    mean: Array
    spread: Array
    """Slices × inputs."""
    regions: Indices
    """Each slice's place in `precisions`; −1 where too few batches came by."""
    precisions: Array
    """Regions × inputs × inputs: the inverse covariance of the z-scores."""
    shifts: Array
    """The differences in age that are tried; none where phases align the batch."""
    limits: Array
    """One for each column of `scores`."""

    @cached_property
    def _inverse_spread(self) -> Array:
        return 1 / self.spread

    def slices(self, ages: Array) -> Indices:
        return self.edges[1:-1].searchsorted(ages, "right")

    def covers(self, ages: Array) -> np.ndarray:
        """Whether enough good batches had that age."""
        return np.asarray((self.regions[self.slices(ages)] >= 0) & (ages <= self.edges[-1]))

    def scores(self, x: Array, ages: Array) -> Array:
        """For each scan: the inputs' z-scores, their residuals, and the gain from another age. None is negative."""
        slices, width = self.slices(ages), x.shape[1]
        z = (x - self.mean[slices]) * self._inverse_spread[slices]
        scores, regions = np.zeros((len(x), 2 * width + 1)), self.regions[slices]
        for region in set(regions.tolist()) - {-1}:
            rows = regions == region
            scores[rows, :width], scores[rows, width:-1] = z[rows], _residuals(z[rows], self.precisions[region])
        if len(self.shifts):
            others = self.slices(ages[:, None] + self.shifts)
            gain = self._misfit(x, slices) - self._misfit(x[:, None], others).min(axis=1)
            scores[:, -1] = np.maximum(gain, 0.0)
        scores[~self.covers(ages)] = 0.0
        return np.fmax(np.abs(scores), 0.0)

    def _misfit(self, x: Array, slices: Indices) -> Array:
        """The sum of the squared z-scores."""
        z = (x - self.mean[slices]) * self._inverse_spread[slices]
        return np.asarray(np.fmax(np.minimum(z * z, MAX_SQUARE), 0.0).sum(axis=-1))


def lasting(scores: Array, before: Array) -> Array:
    """At each scan, the least of its last few scores. `before` has those of the scans before these."""
    rows = np.concatenate([before, scores])
    return np.asarray(np.minimum.reduce([rows[lag : lag + len(scores)] for lag in range(PERSISTENCE_SCANS)]))


def _residuals(z: Array, precision: Array) -> Array:
    """Of each input from what the others imply, in standard deviations. One that is ever lost here is left out."""
    lost = np.isnan(z).any(axis=0)
    if lost.any():
        cross = precision[:, lost]
        precision = precision - cross @ np.linalg.solve(cross[lost], cross.T)
        z = np.where(lost, 0.0, z)
    return np.asarray(
        z.clip(-MAX_RELATED, MAX_RELATED) @ precision * ~lost / np.sqrt(np.abs(precision.diagonal()) + lost)
    )
