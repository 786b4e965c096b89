"""Labs beside the features of their scans, ready for a fit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from estimand.engine.features import FeatureSpec, FilterBank
from estimand.estimators.base import evenly
from estimand.models.basis import Array, Indices
from estimand.models.ensemble import Ensemble, ScanFeatures
from estimand.models.member import Member
from estimand.offline.from_history import Scans


@dataclass(frozen=True, eq=False)
class Grid:
    """Feature rows at the labs' scans, and at an even choice of the others."""

    times: Array
    serials: Array
    rows: Array

    @property
    def ages(self) -> Array:
        return self.rows[:, -1]

    def integrate(self, rates: Array) -> Array:
        """Running sums over each batch of a value per unit of age."""
        starts = np.diff(self.serials, prepend=np.nan) != 0
        steps = rates * np.where(starts, self.ages, np.diff(self.ages, prepend=0.0))[:, None]
        return np.concatenate([part.cumsum(axis=0) for part in np.split(steps, np.flatnonzero(starts)[1:])])


@dataclass(frozen=True, eq=False)
class Dataset:
    """The labs are in the order of their sample times."""

    grid: Grid
    at: Indices
    """Each lab's row of the grid."""
    y: Array
    """Standardised."""
    reported: Array
    numbers: Indices
    """Each lab's place among all that were paired with a scan."""
    zero: float
    """The standardised value of a lab result of zero."""
    length: float
    """Of a usual batch; zero for a continuous unit."""
    restarts: bool

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, labs: Indices) -> "Dataset":
        return replace(self, at=self.at[labs], y=self.y[labs], reported=self.reported[labs], numbers=self.numbers[labs])

    @property
    def times(self) -> Array:
        return self.grid.times[self.at]

    @property
    def ages(self) -> Array:
        return self.grid.ages[self.at]

    @property
    def serials(self) -> Array:
        return self.grid.serials[self.at]

    @cached_property
    def groups(self) -> Indices | None:
        """The labs' batches, numbered, where the residual belongs to a batch."""
        return np.unique(self.serials, return_inverse=True)[1] if self.restarts else None

    @cached_property
    def gap(self) -> float:
        """The usual time between labs."""
        gaps = np.diff(self.times)
        gaps = gaps[(gaps > 0) & (np.diff(self.serials) == 0 if self.restarts else True)]
        return float(np.median(gaps)) if len(gaps) else self.length or 1.0

    def x(self, columns: Indices) -> Array:
        return self.grid.rows[np.ix_(self.at, columns)]

    def nearby(self) -> Indices:
        """The grid's rows, with or without a lab, in these labs' batches or period."""
        if self.length:
            return np.flatnonzero(np.isin(self.grid.serials, self.serials))
        return np.arange(self.at[-1] + 1)

    def lags(self) -> Array:
        """The time between each two labs; infinite where they share no residual."""
        apart = np.abs(self.times - self.times[:, None])
        return np.where(self.serials == self.serials[:, None], apart, np.inf) if self.restarts else apart

    def sample(self, most: int) -> "Dataset":
        """At most so many labs, in runs of neighbours so that the drift still shows."""
        if len(self) <= most:
            return self
        if self.restarts:
            return self[evenly(len(self), most)]
        run = min(most, 25)
        starts = evenly(len(self) - run + 1, most // run)
        return self[np.unique(starts[:, None] + np.arange(run))]

    def moments(self, ensemble: Ensemble) -> list[ScanFeatures]:
        totals = [self.totals(member) for member in ensemble.members if member.rate_span]
        joined = np.hstack([np.zeros((len(self), 0)), *totals])
        places = zip(self.times.tolist(), self.serials.tolist(), self.ages.tolist(), self.at, joined, strict=True)
        return [ScanFeatures(time, serial, age, self.grid.rows[at], total) for time, serial, age, at, total in places]

    def totals(self, member: Member) -> Array:
        """A rate member's summed basis at each lab."""
        rates = member.expand_all(self.grid.rows[:, member.features], self.grid.ages)[0]
        return self.grid.integrate(rates / member.rate_span)[self.at]


def feature_grid(scans: Scans, recipe: FeatureSpec, labs_at: Indices, others: int) -> tuple[Grid, Indices]:
    """Run the engine's own feature code over all scans. Also gives each lab's row."""
    kept = np.union1d(labs_at, evenly(len(scans.times), others))
    wanted = np.isin(np.arange(len(scans.times)), kept).tolist()
    features, rows = FilterBank(recipe), []
    for time, x, serial, age, keep in zip(
        scans.times.tolist(), scans.x, scans.serials.tolist(), scans.ages.tolist(), wanted, strict=True
    ):
        step = features.advance(time, x, serial, age)
        if keep:
            rows.append(step.row)
    return Grid(scans.times[kept], scans.serials[kept], np.array(rows)), kept.searchsorted(labs_at)
