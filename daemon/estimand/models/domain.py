"""Where the inputs lay in training: to tell when they have left, and to infer a lost one from the others."""

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from estimand.models.basis import Array, Indices


@dataclass(frozen=True, eq=False)
class Region:
    """The standardised inputs over one stretch of batch age."""

    mean: Array
    covariance: Array
    index: Array
    """The quadratic form that sums T² and SPE, each over its limit; above 1 is outside."""


@dataclass(frozen=True, eq=False)
class Domain:
    centre: Array
    spread: Array
    reach: Array
    """How far each standardised input may stray from the centre on its own."""
    persistence: Array
    """How much of an input's departure from what the others imply is left after one scan."""
    boundaries: tuple[float, ...]
    regions: tuple[Region, ...]

    def strays(self, x: Array, age: float) -> Indices | None:
        """The inputs that put x outside the domain, the worst first; None where it is inside."""
        region = self.regions[bisect_right(self.boundaries, age)]
        z = (x - self.centre) / self.spread
        excess = z / self.reach
        if excess.dot(excess) > 1 and (beyond := np.count_nonzero(np.abs(excess) > 1)):
            return np.argsort(-np.abs(excess))[:beyond]
        z -= region.mean
        pull = region.index.dot(z)
        if pull.dot(z) <= 1:
            return None
        # What the index would lose if that input alone were put right.
        blame = pull**2 / np.diag(region.index)
        return np.argsort(-blame)[: np.count_nonzero(blame > blame.max() / 2)]

    def infer(self, x: Array, previous: Array | None, age: float) -> tuple[Array, Array]:
        """Fill the NaNs of x. Also gives each input's standard error, in spreads.

        An input goes on from its `previous` value, unless that is NaN too.
        """
        region = self.regions[bisect_right(self.boundaries, age)]
        lost = np.isnan(x)
        known, covariance = ~lost, region.covariance
        slopes = np.linalg.solve(covariance[np.ix_(known, known)], covariance[np.ix_(known, lost)])
        z = (x - self.centre) / self.spread - region.mean
        z[lost] = z[known] @ slopes
        if previous is not None:
            before = (previous - self.centre) / self.spread - region.mean
            z[lost] += np.nan_to_num(self.persistence[lost] * (before[lost] - before[known] @ slopes))
        errors = np.zeros(len(x))
        errors[lost] = np.sqrt(np.diag(covariance)[lost] - (covariance[np.ix_(known, lost)] * slopes).sum(axis=0))
        return np.where(lost, (z + region.mean) * self.spread + self.centre, x), errors
