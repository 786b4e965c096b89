"""Labs beside the features of their scans, ready for a fit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from estimand.engine.alignment import AlignedScans
from estimand.engine.feature_pipeline import impute_lost
from estimand.engine.features import FeatureSpec, FilterState
from estimand.engine.model import UnitKind
from estimand.models.basis import Array, Indices, evenly
from estimand.models.domain import Domain
from estimand.models.ensemble import Ensemble
from estimand.models.member import Member
from estimand.models.mode_map import ModeMap
from estimand.models.scan_features import ScanFeatures

CACHED_NUMBERS, MIN_BLOCK_SCANS = 40_000, 32  # a block of all the candidate features should fit the processor's cache


@dataclass(frozen=True, eq=False)
class Grid:
    """Feature rows at the labs' scans, and at an even choice of the others."""

    times: Array
    batch_keys: Array
    rows: Array

    @property
    def ages(self) -> Array:
        return self.rows[:, -1]

    def integrate(self, rates: Array) -> Array:
        """Running sums over each batch of a value per second."""
        starts = np.diff(self.batch_keys, prepend=np.nan) != 0
        steps = rates * np.where(starts, self.ages, np.diff(self.times, prepend=0.0))[:, None]
        return np.concatenate([part.cumsum(axis=0) for part in np.split(steps, np.flatnonzero(starts)[1:])])


@dataclass(frozen=True, eq=False)
class Dataset:
    """The labs that a fit learns from, in the order of their sample times."""

    kind: UnitKind
    grid: Grid
    grid_rows: Indices
    """Each lab's row of the grid."""
    y: Array
    """Standardised, and less what is `known`."""
    reported: Array
    numbers: Indices
    """Each lab's place among all that were matched with a scan."""
    zero: float
    """The standardised value of a lab result of zero."""
    length: float
    """Of a usual batch; zero for a continuous unit."""
    known: Array
    """What the base formula and the grade's own effects give for each lab."""
    grades: NDArray[np.object_] | None = None
    """Each lab's, until their effects have been taken out."""
    phases: ModeMap | None = None

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, labs: Indices) -> "Dataset":
        return replace(
            self,
            grid_rows=self.grid_rows[labs],
            y=self.y[labs],
            reported=self.reported[labs],
            numbers=self.numbers[labs],
            known=self.known[labs],
            grades=None if self.grades is None else self.grades[labs],
        )

    def whole(self) -> "Dataset":
        """With nothing known."""
        return replace(self, y=self.y + self.known, known=np.zeros(len(self)))

    @property
    def resets_per_batch(self) -> bool:
        """Whether the residual belongs to one batch."""
        return self.kind is UnitKind.BATCH_RUNNING

    @property
    def times(self) -> Array:
        return self.grid.times[self.grid_rows]

    @property
    def ages(self) -> Array:
        return self.grid.ages[self.grid_rows]

    @property
    def batch_keys(self) -> Array:
        return self.grid.batch_keys[self.grid_rows]

    @cached_property
    def groups(self) -> Indices | None:
        """The labs' batches, numbered, where the residual belongs to a batch."""
        return np.unique(self.batch_keys, return_inverse=True)[1] if self.resets_per_batch else None

    @cached_property
    def gap(self) -> float:
        """The usual time between labs."""
        gaps = np.diff(self.times)
        gaps = gaps[(gaps > 0) & (np.diff(self.batch_keys) == 0 if self.resets_per_batch else True)]
        return float(np.median(gaps)) if len(gaps) else self.length or 1.0

    def x(self, columns: Indices) -> Array:
        return self.grid.rows[np.ix_(self.grid_rows, columns)]

    def nearby(self) -> Indices:
        """The grid's rows, with or without a lab, in these labs' batches or period."""
        if self.kind.batched:
            return np.flatnonzero(np.isin(self.grid.batch_keys, self.batch_keys))
        return np.arange(self.grid_rows[-1] + 1)

    def lags(self) -> Array:
        """The time between each two labs; infinite where they share no residual."""
        apart = np.abs(self.times - self.times[:, None])
        return np.where(self.batch_keys == self.batch_keys[:, None], apart, np.inf) if self.resets_per_batch else apart

    def sample(self, count: int) -> "Dataset":
        """At most so many labs, in runs of neighbours so that the drift still shows."""
        if len(self) <= count:
            return self
        if self.resets_per_batch:
            return self[evenly(len(self), count)]
        run = min(count, 25)
        starts = evenly(len(self) - run + 1, count // run)
        return self[np.unique(starts[:, None] + np.arange(run))]

    def features(self, ensemble: Ensemble) -> ScanFeatures:
        """The labs' scans as one block. They lie in many batches, so its key is that of none."""
        rate_totals = np.hstack([self.rate_totals(member) for member in ensemble.members])
        return ScanFeatures(self.times, -1.0, self.ages, self.grid.rows[self.grid_rows], rate_totals)

    def rate_totals(self, member: Member) -> Array:
        """A rate member's summed columns at each lab; any other member has none."""
        if not member.rate_span:
            return np.zeros((len(self), 0))
        rates = member.expand(self.grid.rows[:, member.feature_columns], self.grid.ages)[0]
        return self.grid.integrate(rates / member.rate_span)[self.grid_rows]


def with_imputed_inputs(scans: AlignedScans, domain: Domain) -> AlignedScans:
    """With the lost inputs filled in, as they are live."""
    if not np.isnan(scans.values).any():
        return scans
    values = scans.values.copy()
    regions = domain.region(scans.aligned_ages)
    for rows in scans.block_rows(np.diff(regions) != 0):
        start = rows.start
        if np.isnan(values[start]).any():
            same_batch = start > 0 and scans.batch_keys[start - 1] == scans.batch_keys[start]
            last_inputs = values[start - 1] if same_batch else None
            values[rows] = impute_lost(domain, values[rows], scans.health[start], regions[start], last_inputs)[0]
    return replace(scans, values=values)


def feature_rows(scans: AlignedScans, spec: FeatureSpec, wanted: Indices) -> Array:
    """Run the engine's own filters over all the scans, and keep the rows of these, which are in rising order."""
    filters, state = spec.bank, FilterState()
    has_phases = not np.array_equal(scans.aligned_ages, scans.ages)
    kept = np.empty((len(wanted), len(spec.terms) + 1))
    block_scans = max(CACHED_NUMBERS // len(spec.terms), MIN_BLOCK_SCANS)
    for rows in scans.block_rows(filters.breaks(scans.times, scans.ages), block_scans):
        key = scans.batch_keys.item(rows.start)
        ages, aligned_ages = scans.ages[rows], scans.aligned_ages[rows] if has_phases else None
        state, block, _, _ = filters.advance(state, scans.times[rows], scans.values[rows], key, ages, aligned_ages)
        own = slice(*wanted.searchsorted([rows.start, rows.stop]))
        kept[own] = block[wanted[own] - rows.start]
    return kept


def feature_grid(
    scans: AlignedScans, spec: FeatureSpec, lab_rows: Indices, unlabelled: Indices
) -> tuple[Grid, Indices]:
    """Also gives each lab's row of the grid."""
    kept = np.union1d(lab_rows, unlabelled)
    return Grid(scans.times[kept], scans.batch_keys[kept], feature_rows(scans, spec, kept)), kept.searchsorted(lab_rows)
