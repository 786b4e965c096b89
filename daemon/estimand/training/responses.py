"""A quick linear stand-in for the members, for questions that need many fits: which inputs, and at which times.

Each input is averaged over windows that reach ever further back from a lab. Weighted sums of those means give its
response through any dead time and filter, and a subset search picks the few responses that explain the labs. All that
a sensor handles without its inputs is first taken out of both sides by generalised least squares: the drift, the
grades' offsets and the usual course of a batch. The base is subtracted, and bad labs are left out.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from estimand.config.sensors import SensorConfig
from estimand.config.signals import BASE
from estimand.engine.model import UnitKind
from estimand.estimators.marginal_likelihood import LEVEL_PRIOR, Drift, Fixed, KernelTerm, MarginalLikelihood, Noise
from estimand.estimators.subset import MIN_ROWS_A_COLUMN, Subset, SubsetSearch
from estimand.models.basis import CLIP, Array, Indices, evenly
from estimand.training.data import TrainingData

MAX_WINDOWS = 18
SLOWEST = 8  # lab gaps; the members' filters reach about as far
SLICES = 6  # of a batch, for its final quality
MAX_LIKELIHOOD_LABS = 250
AGE_SCALE = 0.15  # of a batch's length; how fast its usual course may bend
OUTLIER = 4.5  # robust standard deviations
MAX_STARTS = 3


class Responses:
    """The inputs' responses at any times, through each of several shapes."""

    def __init__(self, data: TrainingData) -> None:
        self._data = data
        scans = data.scans
        at_labs = scans.values[data.lab_rows]
        centre = medians(at_labs)
        # By a quantile, so that a wild sample does not flatten the rest; a switch that is seldom on has none.
        sizes = np.nan_to_num(np.abs(at_labs - centre))
        spread = np.quantile(sizes, 0.95, axis=0) / 2
        spread = np.where(spread > 0, spread, sizes.max(axis=0) + 1e-300)
        self._sums = np.zeros((len(scans) + 1, len(data.inputs)))
        for column, values in enumerate(scans.values.T):
            z = np.clip(values - centre[column], -CLIP * spread[column], CLIP * spread[column]) / spread[column]
            np.cumsum(np.nan_to_num(z), out=self._sums[1:, column])
        self._starts = np.flatnonzero(np.diff(scans.batch_keys, prepend=np.nan) != 0)
        self._length = float(np.median(data.batch_lengths))
        gap = float(np.median(np.diff(scans.times[data.lab_rows])))
        slowest = self._length / 4 if data.kind.batched else min(SLOWEST * gap, np.ptp(scans.times) / 10)
        count = max(slowest / data.interval, 3.0)
        steps = np.geomspace(1, count, min(math.ceil(2 * math.log2(count)), MAX_WINDOWS))
        self._edges = np.append(0, np.unique(steps.round())).astype(int)
        self._filters, self._delayed = _shapes(self._edges)
        self.plain = 1 if data.kind.final else self._filters.shape[1]
        self.shapes = self.at(data.lab_rows[:1], np.arange(1)).shape[2]

    def at(self, rows: Indices, inputs: Indices) -> Array:
        """These scans × these inputs × shapes. The first `plain` shapes have no dead time, and are linear."""
        first = self._first_rows(rows)

        def means(starts: Indices, stops: Indices) -> Array:
            return np.stack([self._mean(*ends, first, inputs) for ends in zip(starts, stops, strict=True)], axis=-1)

        if self._data.kind.final:
            edges = (first + np.linspace(0, 1, SLICES + 1)[:, None] * (rows + 1 - first)).round().astype(int)
            halves = edges[:: SLICES // 2]
            plain, others = means(edges[:1], edges[-1:]), [means(halves[:-1], halves[1:]), means(edges[:-1], edges[1:])]
        else:
            edges = rows + 1 - self._edges[:, None]
            windows = means(edges[1:], edges[:-1])
            plain, others = windows @ self._filters, [windows @ self._delayed]
            if self._data.kind.batched:
                others.append((self._sums[rows + 1] - self._sums[first])[:, inputs, None])
        # An input may matter only through a curve, as near an optimum.
        return np.concatenate([plain, *others, plain[..., ::2] ** 2], axis=-1)

    def recent(self, rows: Indices, scans: int) -> Array:
        """Each input's mean over so many scans, up to these."""
        return self._mean(rows + 1 - scans, rows + 1, self._first_rows(rows), np.arange(len(self._data.inputs)))

    def _first_rows(self, rows: Indices) -> Indices:
        return np.asarray(self._starts[self._starts.searchsorted(rows, "right") - 1])

    def _mean(self, start: Indices, stop: Indices, first: Indices, inputs: Indices) -> Array:
        """Before the `first` scan of its batch or history, an input is taken to have been as it was then."""
        start, stop = np.maximum(start, first), np.maximum(stop, first + 1)
        start = np.minimum(start, stop - 1)
        return np.asarray((self._sums[stop] - self._sums[start])[:, inputs] / (stop - start)[:, None])


def medians(values: Array) -> Array:
    """Of each column's known values; zero where it has none."""
    return np.array([np.nanmedian(column) if np.isfinite(column).any() else 0.0 for column in values.T])


def _shapes(edges: Indices) -> tuple[Array, Array]:
    """Windows × shapes, the share of each window: for first-order filters, and for dead times with and without one."""

    def response(dead_time: float, tau: float) -> Array:
        return np.asarray(-np.diff(np.exp(-np.maximum(edges - dead_time, 0) / tau)))

    single = np.eye(len(edges) - 1)
    filters = [single[0], *(response(0, tau) for tau in edges[1:-1:2])]
    delayed = [response(dead_time, ratio * dead_time) for dead_time in edges[1:-2] for ratio in (0.7, 2.0)]
    return np.array(filters).T, np.array([*single[1:], *delayed]).T


@dataclass(frozen=True, eq=False)
class LabsToExplain:
    """Labs less their base, and the covariance of what no input need explain."""

    data: TrainingData
    rows: Indices
    y: Array
    variances: tuple[float, ...] = (0.3, 0.3, 1.0, 1.0)
    """Of the noise, the drift, the grades' offsets and the course of a batch."""
    drift_gaps: float = 5.0
    """The drift's time constant, in usual gaps between labs."""

    @classmethod
    def of(cls, settings: SensorConfig, data: TrainingData, max_labs: int) -> "LabsToExplain":
        numbers = evenly(len(data.labs), max_labs)
        rows, levels = data.lab_rows[numbers], data.values[numbers]
        base = data.scans.values[rows, data.inputs.index(BASE)] if settings.base else None
        if settings.scale == "log":
            levels, base = np.log(levels), None if base is None else np.log(base)
        if base is not None and np.isfinite(base).any():
            rows, levels = rows[np.isfinite(base)], (levels - base)[np.isfinite(base)]
        low, centre, high = np.quantile(levels, [0.05, 0.5, 0.95])
        span = (high - low) or float(np.ptp(levels)) or 1.0
        return cls(data, rows, (np.clip(levels, low - span, high + span) - centre) / (span / 3.3))

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, labs: np.ndarray | slice) -> "LabsToExplain":
        return replace(self, rows=self.rows[labs], y=self.y[labs])

    def whitened(self, x: Array) -> Array:
        """With independent errors. The first axis is that of the labs."""
        flat = solve_triangular(self._factor, x.reshape(len(x), -1), lower=True, check_finite=False)
        return np.asarray(flat).reshape(x.shape)

    def search(self, responses: Array) -> SubsetSearch:
        """Among these responses at the labs, which are labs × inputs × shapes."""
        count, inputs, shapes = responses.shape
        x = self.whitened((responses - responses.mean(axis=0)).reshape(count, -1))
        return SubsetSearch(x, self.whitened(self.y), np.arange(inputs).repeat(shapes))

    def refitted(self, found: Subset) -> tuple["LabsToExplain", np.ndarray]:
        """With the covariance of what a search has left, and without bad labs. Also marks the labs that stay."""
        left = replace(self, y=self._factor @ found.residuals)
        precision = left.whitened(np.eye(len(self)))
        surprises = np.abs(found.residuals @ precision) / np.linalg.norm(precision, axis=0)
        beside = np.pad(surprises, 1)
        peaks = surprises >= np.maximum(beside[:-2], beside[2:])
        sound = ~(peaks & (surprises > OUTLIER * np.quantile(surprises, 0.8) / 1.2816))
        some = left[sound][-MAX_LIKELIHOOD_LABS:]
        size = float(some.y.std()) or 1.0
        lags, *known = some._structure()
        terms: list[KernelTerm] = [
            Noise(np.ones(len(some)), 0.3),
            Drift(lags, 5.0),
            *(Fixed(matrix, 1.0) for matrix in known),
        ]
        likelihood = MarginalLikelihood(terms, (some.y - some.y.mean()) / size).maximise(15)
        noise, drift, gaps, *others = np.exp(np.concatenate(likelihood.parameters)).tolist()
        variances = tuple(size**2 * variance for variance in (noise, drift, *others))
        return replace(self[sound], variances=variances, drift_gaps=gaps), sound

    def _structure(self) -> tuple[Array, Array, Array]:
        """Between each two labs: the gaps that the drift sees, whether they share a grade, and how alike in age."""
        data, scans = self.data, self.data.scans
        times, ages, keys = scans.times[self.rows], scans.ages[self.rows], scans.batch_keys[self.rows]
        lags = np.abs(times - times[:, None]) / max(float(np.median(np.diff(times))), data.interval)
        same_grade = alike = np.zeros(lags.shape)
        if data.grade_tag:
            grades = np.unique(data.grades_at(self.rows), return_inverse=True)[1]
            same_grade = (grades == grades[:, None]).astype(float)
        if data.kind is UnitKind.BATCH_RUNNING:
            lags[keys != keys[:, None]] = np.inf
            alike = np.exp(-0.5 * ((ages - ages[:, None]) / (AGE_SCALE * ages.max() + data.interval)) ** 2)
        return lags, same_grade, alike

    @cached_property
    def _factor(self) -> Array:
        (lags, same_grade, alike), (noise, drift, of_grades, of_age) = self._structure(), self.variances
        covariance = LEVEL_PRIOR + drift * np.exp(-lags / self.drift_gaps) + of_grades * same_grade + of_age * alike
        return np.asarray(cholesky(covariance + (noise + 1e-8) * np.eye(len(self)), lower=True))


def best_subset(search: SubsetSearch, shape: tuple[int, ...], plain: int, count: int, kept: Collection[int]) -> Subset:
    """Of at most `count` inputs. `shape` is that of the responses.

    Where many inputs each explain a little, none stands out until the others are in. So the search starts from full
    sets, in which all inputs have one shape and chance has fewer columns to offer.
    """
    labs, inputs, shapes = shape
    size = max(min(count, labs // MIN_ROWS_A_COLUMN), len(kept))
    starts = [search.forward(np.arange(inputs) * shapes + one, size, kept) for one in range(plain)]
    starts = sorted(starts, key=lambda columns: search.scored(columns).cost)[: MAX_STARTS - 1]
    starts.append(search.forward(np.arange(inputs * shapes), size, kept))
    return min((search.improve(start, count, kept) for start in starts), key=lambda found: found.cost)
