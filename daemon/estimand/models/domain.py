"""Where the inputs lay in training: to tell when they have left, and to impute a lost one from the others."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from estimand.models.basis import Array, Indices
from estimand.models.per_scan import PerScan, anywhere, as_column, first_row, interval_index, positions, row_dot

CORE_MARGIN = 0.99  # for rounding
NEAR = 0.75  # the share of the domain's own size, for which a lab outside it vouches


@dataclass(frozen=True, eq=False)
class Region:
    """The standardised inputs over one stretch of batch age."""

    mean: Array
    covariance: Array
    index: Array
    """The quadratic form that sums T² and SPE, each over its limit; above 1 is outside."""


class _Core(NamedTuple):
    """The part of a region in which no input can be beyond its own limit. Most scans lie there, and need one check."""

    centre: Array
    form: Array
    """These two are in the inputs' units."""
    limit: float


@dataclass(frozen=True, eq=False)
class Code:
    """An input that takes a few values, such as a crude's number. Nothing is known of the values between them."""

    input: int
    values: Array
    """Those at which a lab was drawn."""
    tolerance: float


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
    codes: tuple[Code, ...] = ()
    unsampled_ages: tuple[tuple[float, float], ...] = ()
    """The stretches of a batch in which no lab was drawn."""
    age_tolerance: float = 0.0
    """How far in age a lab vouches for the model."""

    @cached_property
    def _cores(self) -> list[_Core]:
        cores = []
        for own in self.regions:
            # With an index of q, an input lies within √(q · reach) of the region's mean.
            values, vectors = np.linalg.eigh(own.index)
            reach = vectors**2 @ (1 / np.maximum(values, 1e-100))
            room = np.maximum(self.univariate_limit - np.abs(own.mean), 0.0)
            limit = min(float(np.min(room**2 / reach)), 1.0)
            form = own.index / np.outer(self.std, self.std)
            cores.append(_Core(self.centre + self.std * own.mean, form, CORE_MARGIN * limit))
        return cores

    def region(self, age: PerScan) -> PerScan:
        """Its place in `regions`."""
        return interval_index(age, self.boundaries)

    def out_of_domain_inputs(self, x: Array, region: int, imputed: NDArray[np.bool_] | None = None) -> Indices | None:
        """For each scan, the inputs that put it outside, the worst first, and then −1s. None where all are inside."""
        own, core = self.regions[region], self._cores[region]
        departure = x - core.centre
        if not self.codes and not anywhere(row_dot(departure.dot(core.form), departure) >= core.limit):
            return None
        z = (x - self.centre) / self.std
        distance = np.abs(z)
        beyond = distance > self.univariate_limit
        for code in self.codes:
            unknown = np.abs(x[..., code.input, None] - code.values).min(axis=-1) > code.tolerance
            beyond[..., code.input] |= unknown
        if imputed is not None:
            beyond &= ~imputed
        z -= own.mean
        gradient = z.dot(own.index)
        outside = row_dot(gradient, z) > 1
        if not anywhere(beyond) and not anywhere(outside):
            return None
        # What the index would lose if that input alone were put right.
        contribution = gradient**2 / np.diag(own.index)
        leading = as_column(outside) & (contribution > contribution.max(axis=-1, keepdims=True) / 2)
        excess = 1 + distance / self.univariate_limit
        blame = np.where(
            beyond.any(axis=-1, keepdims=True), np.where(beyond, excess, 0.0), np.where(leading, contribution, 0.0)
        )
        order = np.argsort(-blame, axis=-1, kind="stable")
        return np.where(np.take_along_axis(blame, order, axis=-1) > 0, order, -1)

    def near(self, x: Array, points: Array, region: int) -> PerScan:
        """Whether each scan's inputs are near any of these points, by the domain's own measures."""
        apart = x[..., None, :] - points
        z = apart / self.std
        close = (np.abs(z) <= NEAR * self.univariate_limit).all(axis=-1)
        close &= np.vecdot(z @ self.regions[region].index, z) <= NEAR**2
        for code in self.codes:
            close &= np.abs(apart[..., code.input]) <= code.tolerance
        return close.any(axis=-1)

    def unsampled(self, age: PerScan) -> PerScan:
        outside: PerScan = False
        for start, end in self.unsampled_ages:
            outside = outside | ((age > start) & (age < end))
        return outside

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
