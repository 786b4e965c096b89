"""Where the inputs lay in training: to tell when they have left, and to impute a lost one from the others."""

from dataclasses import dataclass

import numpy as np

from estimand.models.basis import Array, Indices
from estimand.models.per_scan import PerScan, anywhere, as_column, first_row, interval_index, plain, positions


@dataclass(frozen=True, eq=False)
class Region:
    """The standardised inputs over one stretch of batch age."""

    mean: Array
    covariance: Array
    index: Array
    """The quadratic form that sums T² and SPE, each over its limit; above 1 is outside."""


@dataclass(frozen=True, eq=False)
class Domain:
    """Its methods take one scan, or a block of scans that lie in one region."""

    centre: Array
    std: Array
    univariate_limit: Array
    """How far each standardised input may lie from the centre on its own."""
    persistence: Array
    """How much of an input's departure from what the others imply is left after one scan."""
    boundaries: tuple[float, ...]
    """The batch ages between the regions."""
    regions: tuple[Region, ...]

    def region(self, age: PerScan) -> PerScan:
        """Its place in `regions`."""
        return interval_index(age, self.boundaries)

    def out_of_domain_inputs(self, x: Array, region: int) -> Indices | None:
        """For each scan, the inputs that put it outside, the worst first, and then −1s. None where all are inside."""
        own = self.regions[region]
        z = (x - self.centre) / self.std
        distance = np.abs(z)
        beyond = distance > self.univariate_limit
        z -= own.mean
        gradient = z.dot(own.index)
        outside = plain(np.vecdot(gradient, z)) > 1
        if not anywhere(beyond) and not anywhere(outside):
            return None
        # What the index would lose if that input alone were put right.
        contribution = gradient**2 / np.diag(own.index)
        leading = as_column(outside) & (contribution > contribution.max(axis=-1, keepdims=True) / 2)
        excess = distance / self.univariate_limit
        blame = np.where(
            beyond.any(axis=-1, keepdims=True), np.where(beyond, excess, 0.0), np.where(leading, contribution, 0.0)
        )
        order = np.argsort(-blame, axis=-1, kind="stable")
        return np.where(np.take_along_axis(blame, order, axis=-1) > 0, order, -1)

    def impute(self, x: Array, region: int, previous: Array | None = None) -> tuple[Array, Array]:
        """Fill the NaNs of x, which lie in the same columns at every scan. Also gives each input's standard error.

        A lost input is what the others imply, plus the fading departure from that which it had at the `previous`
        scan, unless it was NaN there too. The errors are in standard deviations of the inputs.
        """
        own = self.regions[region]
        lost = np.isnan(first_row(x))
        known = ~lost
        cross = own.covariance[np.ix_(known, lost)]
        slopes = np.linalg.solve(own.covariance[np.ix_(known, known)], cross)
        z = (x - self.centre) / self.std - own.mean
        implied = z[..., known] @ slopes
        if previous is not None:
            before = (previous - self.centre) / self.std - own.mean
            departure = np.nan_to_num(before[lost] - before[known] @ slopes)
            implied += departure * self.persistence[lost] ** (1 + positions(x.T[0]))
        filled = x.copy()
        filled[..., lost] = (implied + own.mean[lost]) * self.std[lost] + self.centre[lost]
        errors = np.zeros(len(lost))
        errors[lost] = np.sqrt(np.diag(own.covariance)[lost] - (cross * slopes).sum(axis=0))
        return filled, errors
