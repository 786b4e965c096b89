"""Fit the training domain: each input's own limits, and T² and SPE for each stretch of batch age."""

import math
from itertools import pairwise

import numpy as np

from estimand.estimators.base import folds
from estimand.models.basis import Array, evenly
from estimand.models.domain import Code, Domain, Region

MAX_ROWS = 20_000
MAX_REGIONS = 8
MIN_REGION_ROWS = 10
MAX_CODES = 20  # values of one input
MIN_SPELL_SCANS = 20  # for which a code stands, on average
MIN_AGE_TOLERANCE = 0.05  # of a batch
EXPLAINED = 0.9  # the share of the variance that T² covers; SPE covers the rest
RIDGE = 1e-3
RANGE_MARGIN = 0.5  # of the span seen in training, on either side of it
INDEX_MARGIN = 4.0  # on squared distances, so twice as far out as nearly all held-out scans


def fit_domain(x: Array, ages: Array, batch_keys: Array, phase_starts: tuple[float, ...] = ()) -> Domain:
    """x may hold NaNs; batch_keys are all zero for a continuous unit. No region reaches across a phase's start."""
    low, high = np.nanquantile(x, [0.001, 0.999], axis=0)
    x = np.clip(x, low, high)
    centre = (low + high) / 2
    # An input that never moved says nothing of its effect, so any real move leaves the domain.
    std = np.where(high > low, np.nanstd(x, axis=0), 0.0) + 1e-6 * np.abs(centre) + 1e-12
    univariate_limit = np.where(high > low, (0.5 + RANGE_MARGIN) * (high - low) / std, 1e3)
    z = (x - centre) / std
    z = np.where(np.isnan(z), np.nanmean(z, axis=0), z)

    count = min(MAX_REGIONS, len(z) // 50 + 1) if batch_keys.any() else 1
    rows = evenly(len(z), MAX_ROWS)
    groups = np.unique(batch_keys[rows], return_inverse=True)[1]
    boundaries, regions = [], []
    for start, end in pairwise((-math.inf, *phase_starts, math.inf)):
        in_phase = (ages >= start) & (ages < end)
        if np.count_nonzero(in_phase[rows]) < MIN_REGION_ROWS:
            boundaries.append(start)
            regions.append(_region(z[rows], groups))
            continue
        parts = max(round(count * float(in_phase.mean())), 1)
        edges = np.quantile(ages[in_phase], np.arange(2 * parts + 1) / (2 * parts))
        boundaries += [start, *edges[2:-1:2].tolist()]
        for middle in range(1, 2 * parts, 2):
            # Regions overlap, since no two batches keep quite the same time.
            near = (ages[rows] >= edges[max(middle - 2, 0)]) & (ages[rows] <= edges[min(middle + 2, 2 * parts)])
            regions.append(_region(z[rows][near], groups[near]))

    precision = np.linalg.inv(_covariance(z))
    own = (z - z.mean(axis=0)) @ precision
    persistence = np.clip(np.einsum("ij,ij->j", own[1:], own[:-1]) / ((own**2).sum(axis=0) + 1e-12), 0.0, 0.9999)
    return Domain(centre, std, univariate_limit, persistence, tuple(boundaries[1:]), tuple(regions))


def find_codes(x: Array, at_labs: Array, *, batched: bool) -> tuple[Code, ...]:
    """The inputs that rest at a few values. A coarse instrument has few values too, but flickers between them."""
    codes = []
    for column, values in enumerate(x[evenly(len(x), MAX_ROWS)].T):
        values = values[np.isfinite(values)]
        levels, spells = np.unique(values), 1 + np.count_nonzero(np.diff(values))
        if not 1 < len(levels) <= MAX_CODES or spells > len(values) / MIN_SPELL_SCANS:
            continue
        # A weight or an assay that is entered now and then never comes back, and is a measurement.
        recurs, whole = 2 * len(levels) <= spells, bool((levels % 1 == 0).all())
        sampled = np.intersect1d(levels, at_labs[:, column])
        if len(sampled) and (recurs or (whole and not batched)):
            codes.append(Code(column, sampled, min(0.01 * float(np.diff(levels).min()), 0.5)))
    return tuple(codes)


def find_unsampled_ages(
    lab_ages: Array, batch_keys: Array, length: float, phase_starts: tuple[float, ...] = ()
) -> tuple[tuple[tuple[float, float], ...], float]:
    """The stretches of age that are further from every lab than labs usually are from each other; and that distance.

    A phase without a lab is such a stretch, however short it is.
    """
    gaps = np.diff(lab_ages)[np.diff(batch_keys) == 0]
    tolerance = max(float(np.median(gaps)) if len(gaps) else 0.1 * length, MIN_AGE_TOLERANCE * length)
    ages = [-math.inf, *np.unique(lab_ages).tolist(), math.inf]
    stretches = [(early + tolerance, late - tolerance) for early, late in pairwise(ages)]
    for start, end in pairwise((-math.inf, *phase_starts, math.inf)):
        if not ((lab_ages >= start) & (lab_ages < end)).any():
            stretches.append((math.nextafter(start, -math.inf), end))
    return tuple((start, end) for start, end in stretches if max(start, 0.0) < end), tolerance


def _region(z: Array, groups: np.ndarray) -> Region:
    # A limit from the fitted rows alone would call every new week an excursion.
    held_out = [_distances(z[held] - z[kept].mean(axis=0), _index(z[kept])) for kept, held in folds(len(z), groups, 4)]
    index, mean = _index(z), z.mean(axis=0)
    usual = float(np.quantile(np.concatenate([_distances(z - mean, index), *held_out]), 0.99))
    return Region(mean, _covariance(z), index / (INDEX_MARGIN * max(usual, 2.0)))


def _index(z: Array) -> Array:
    """T² and SPE in one quadratic form, each over its mean."""
    variances, loadings = np.linalg.eigh(_covariance(z))
    minor = np.cumsum(variances) <= (1 - EXPLAINED) * variances.sum()
    weights = np.where(minor, 1 / max(variances[minor].sum(), math.ulp(1)), 1 / (variances * np.sum(~minor)))
    return np.asarray((loadings * weights) @ loadings.T)


def _covariance(z: Array) -> Array:
    centred = z - z.mean(axis=0)
    return np.asarray(centred.T @ centred / len(z) + RIDGE * np.eye(z.shape[1]))


def _distances(z: Array, index: Array) -> Array:
    return np.asarray(np.vecdot(z @ index, z))
