"""Fit the band of the good batches. Its widths and limits come from batches that were held out of it."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from estimand.models.basis import Array, Indices, evenly
from estimand.models.batch_band import MAX_RELATED, PERSISTENCE_SCANS, BatchBand, lasting

MIN_BATCHES = 5
MIN_IN_SLICE = 3  # batches
MAX_SLICES, MAX_REGIONS = 200, 6
MAX_ROWS = 40_000  # that make a band; every scan counts in its limits
ROWS_AT_ONCE = 2000
FOLDS = 8
TOLERANCES = (0.01, 0.03, 0.08, 0.2, 0.5)  # of a batch: by how much an input's course may come early or late
MIN_SPREAD = 0.02  # of an input's spread over the whole batch
RIDGE = 0.02  # the least variance of a residual, in z-scores
MIN_PEAK, MIN_PEAK_SCATTER = 1.5, 0.15  # of a score, and of its logarithm from batch to batch
MIN_MARGIN, MAX_MARGIN = 3.0, 4.5  # times that scatter
MIN_LIMIT = 4.0
QUIET_SHARE = 0.95  # of the held-out good batches raise no alarm
FAR, MAX_FAR_SHARE = 4.0, 0.25  # times the upper quartile of the batches' scores; and how many may be so far
SHIFTS = np.array([0.02, 0.04, 0.06, 0.09, 0.12, 0.16, 0.2, 0.25, 0.32, 0.4])  # of a batch
MIN_SHIFT_LIMIT, SHIFT_MARGIN = 12.0, 1.5


class PastBatch(NamedTuple):
    """One batch's scans."""

    x: Array
    ages: Array


class FittedBand(NamedTuple):
    """A band, and what judges each past batch fairly."""

    band: BatchBand
    good: Indices
    """The batches that are in it."""
    bands_without: list[BatchBand]
    """For each batch, one that was made without it. It has the same limits."""


def fit_band(batches: list[PastBatch], phase_starts: tuple[float, ...] = ()) -> FittedBand | None:
    """None for too few batches."""
    if len(batches) < MIN_BATCHES:
        return None
    good = np.arange(len(batches))
    least_good = max(math.ceil((1 - MAX_FAR_SHARE) * len(batches)), MIN_BATCHES)
    while True:
        kept = [batches[one] for one in good]
        count = min(FOLDS, len(kept))
        folds = [
            _Slices([one for at, one in enumerate(kept) if at % count != fold], phase_starts) for fold in range(count)
        ]
        tolerances = _best_tolerances(folds, kept)
        bands = [fold.band(tolerances) for fold in folds]
        scores = (lasting_scores(bands[at % count], batch) for at, batch in enumerate(kept))
        levels, peaks = np.array([np.quantile(one, [0.95, 1.0], axis=0) for one in scores]).swapaxes(0, 1)
        # A batch that is far off widens the band, and may hide another until it has gone.
        far = _far_batches(levels[:, :-1])[: len(good) - least_good]
        if not len(far):
            break
        good = np.delete(good, far)
    shift_limit = max(SHIFT_MARGIN * float(np.quantile(peaks[:, -1], QUIET_SHARE)), MIN_SHIFT_LIMIT)
    limits = np.append(_limits(peaks[:, :-1]), shift_limit)
    band = replace(_Slices(kept, phase_starts).band(tolerances), limits=limits)
    without = {number: replace(bands[at % count], limits=limits) for at, number in enumerate(good.tolist())}
    return FittedBand(band, good, [without.get(number, band) for number in range(len(batches))])


def lasting_scores(band: BatchBand, batch: PastBatch) -> Array:
    """As the daemon would have had them, before the limits."""
    changes = np.flatnonzero(np.diff(np.isnan(batch.x), axis=0).any(axis=1)) + 1
    cuts = np.union1d(changes, np.append(np.arange(0, len(batch.x), ROWS_AT_ONCE), len(batch.x)))
    return _from_the_start(np.concatenate([band.scores(batch.x[a:b], batch.ages[a:b]) for a, b in pairwise(cuts)]))


def _from_the_start(scores: Array) -> Array:
    return lasting(scores, np.zeros((PERSISTENCE_SCANS - 1, scores.shape[1])))


def _far_batches(levels: Array) -> Indices:
    """The furthest first. `levels` are the scores that each batch keeps for a twentieth of its time."""
    distances = (levels / np.maximum(np.quantile(levels, 0.75, axis=0), MIN_PEAK)).max(axis=1)
    return np.argsort(-distances)[: np.count_nonzero(distances > FAR)]


def _log_peaks(peaks: Array) -> tuple[Array, Array]:
    """Each score's mean and scatter over the batches."""
    logs = np.log(np.maximum(peaks, MIN_PEAK))
    return logs.mean(axis=0), np.hypot(logs.std(axis=0, ddof=1), MIN_PEAK_SCATTER)


def _limits(peaks: Array) -> Array:
    """A score whose peak differs much between good batches, as that of a dosing pump, gets a wider limit."""
    margins = []
    for number, own in enumerate(peaks):
        mean, scatter = _log_peaks(np.delete(peaks, number, axis=0))
        margins.append(((np.log(np.maximum(own, MIN_PEAK)) - mean) / scatter * (own > MIN_LIMIT)).max())
    mean, scatter = _log_peaks(peaks)
    margin = np.clip(np.quantile(margins, QUIET_SHARE), MIN_MARGIN, MAX_MARGIN)
    return np.asarray(np.maximum(np.exp(mean + margin * scatter), MIN_LIMIT))


def _best_tolerances(folds: list["_Slices"], batches: list[PastBatch]) -> Indices:
    """For each input, the place in `TOLERANCES` with which the least departure would raise an alarm."""
    peaks = []
    for number, (x, ages) in enumerate(batches):
        fold = folds[number % len(folds)]
        slices = fold.starts[1:].searchsorted(ages, "right")
        covered = fold.covered[slices] & (ages <= fold.end)
        distances = np.nan_to_num(np.abs(x - fold.mean[slices])) * covered[:, None]
        peaks.append([_from_the_start(distances / spread[slices]).max(axis=0) for spread in fold.spreads])
    mean, scatter = _log_peaks(np.array(peaks))
    log_limits = np.maximum(mean + MIN_MARGIN * scatter, math.log(MIN_LIMIT))
    return np.asarray((log_limits + np.log(folds[0].spreads).mean(axis=1)).argmin(axis=0))


class _Slices:
    """Some batches' scans, cut by age into slices with about equal numbers of them."""

    def __init__(self, batches: list[PastBatch], phase_starts: tuple[float, ...]) -> None:
        rows = [evenly(len(batch.x), max(MAX_ROWS // len(batches), 2 * MAX_SLICES)) for batch in batches]
        self._x = np.concatenate([batch.x[own] for batch, own in zip(batches, rows, strict=True)])
        ages = np.concatenate([batch.ages[own] for batch, own in zip(batches, rows, strict=True)])
        shares = np.linspace(0, 1, min(MAX_SLICES, math.ceil(len(ages) / len(batches))), endpoint=False)
        self.starts = np.union1d(np.quantile(ages, shares, method="lower"), phase_starts)
        self._slices = self.starts[1:].searchsorted(ages, "right")
        visited = [np.unique(self.starts[1:].searchsorted(batch.ages, "right")) for batch in batches]
        self.covered = np.bincount(np.concatenate(visited), minlength=len(self.starts)) >= MIN_IN_SLICE
        self.mean, self.spreads = self._mean_and_spreads()

        lengths = np.sort([batch.ages.max() for batch in batches])
        if phase_starts:
            self.end, self._shifts, self._boundaries = math.inf, np.zeros(0), np.array(phase_starts)
        else:
            self.end = float(lengths[-MIN_IN_SLICE])
            self._shifts = np.append(SHIFTS, -SHIFTS) * float(np.median(lengths))
            self._boundaries = np.quantile(ages, np.arange(1, MAX_REGIONS) / MAX_REGIONS)

    def band(self, tolerances: Indices) -> BatchBand:
        """Without its limits."""
        spread = np.take_along_axis(self.spreads, tolerances[None, None], axis=0)[0]
        z = np.nan_to_num((self._x - self.mean[self._slices]) / spread[self._slices]).clip(-MAX_RELATED, MAX_RELATED)
        regions = self._boundaries.searchsorted(self.starts, "right")
        parts = (z[regions[self._slices] == region] for region in range(len(self._boundaries) + 1))
        precisions = np.linalg.inv([own.T @ own / max(len(own), 1) + RIDGE * np.eye(z.shape[1]) for own in parts])
        edges, regions = np.append(self.starts, self.end), np.where(self.covered, regions, -1)
        return BatchBand(edges, self.mean, spread, regions, precisions, self._shifts, np.zeros(0))

    def _mean_and_spreads(self) -> tuple[Array, Array]:
        """Slices × inputs; and such a spread for each of `TOLERANCES`."""
        x, counts = self._x, self._sums(np.ones(self._x.shape))
        total = np.maximum(counts.sum(axis=0), 1)
        centre = self._sums(x).sum(axis=0) / total
        overall = np.sqrt(self._sums((x - centre) ** 2).sum(axis=0) / total)
        mean = self._sums(x - centre) / np.maximum(counts, 1)
        variance = self._sums((x - centre - mean[self._slices]) ** 2) / np.maximum(counts - 1, 1)
        variance = np.where(counts > 1, variance, overall**2)
        least = MIN_SPREAD * np.where(overall > 1e-9 * np.abs(centre), overall, np.abs(centre)) + 1e-12

        def around(values: Array, share: float) -> Array:
            return np.asarray(uniform_filter1d(values, 2 * math.ceil(share * len(values)) + 1, axis=0, mode="nearest"))

        spreads = []
        for share in TOLERANCES:
            timing = np.abs(around(mean**2, share / 2) - around(mean, share / 2) ** 2)
            spreads.append(np.sqrt(np.maximum(variance, around(variance, share)) + timing + least**2))
        return centre + mean, np.array(spreads)

    def _sums(self, columns: Array) -> Array:
        """By slice, over the scans at which each input was not lost."""
        known = np.where(np.isnan(self._x), 0.0, columns)
        return np.column_stack([np.bincount(self._slices, column, len(self.starts)) for column in known.T])
