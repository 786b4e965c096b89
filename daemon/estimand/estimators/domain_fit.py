"""Fit the training domain: each input's own limits, and T² and SPE for each inverse_lengthscale of batch age."""

import math

import numpy as np

from estimand.estimators.base import folds
from estimand.models.basis import Array, evenly
from estimand.models.domain import Domain, Region

MAX_ROWS = 20_000
MAX_REGIONS = 8
EXPLAINED = 0.9  # the share of the variance that T² covers; SPE covers the rest
RIDGE = 1e-3
RANGE_MARGIN = 0.5  # of the span seen in training, on either side of it
INDEX_MARGIN = 4.0  # on squared distances, so twice as far out as nearly all held-out scans


def fit_domain(x: Array, ages: Array, batch_keys: Array) -> Domain:
    """x may hold NaNs; batch_keys are all zero for a continuous unit."""
    low, high = np.nanquantile(x, [0.001, 0.999], axis=0)
    x = np.clip(x, low, high)
    centre = (low + high) / 2
    # An input that never moved says nothing of its effect, so any real move leaves the domain.
    std = np.where(high > low, np.nanstd(x, axis=0), 0.0) + 1e-6 * np.abs(centre) + 1e-12
    univariate_limit = np.where(high > low, (0.5 + RANGE_MARGIN) * (high - low) / std, 1e3)
    z = (x - centre) / std
    z = np.where(np.isnan(z), np.nanmean(z, axis=0), z)

    count = min(MAX_REGIONS, len(z) // 50 + 1) if batch_keys.any() else 1
    edges = np.quantile(ages, np.arange(2 * count + 1) / (2 * count))
    rows = evenly(len(z), MAX_ROWS)
    groups = np.unique(batch_keys[rows], return_inverse=True)[1]
    regions = []
    for middle in range(1, 2 * count, 2):
        # Regions overlap, since no two batches keep quite the same time.
        near = (ages[rows] >= edges[max(middle - 2, 0)]) & (ages[rows] <= edges[min(middle + 2, 2 * count)])
        regions.append(_region(z[rows][near], groups[near]))

    precision = np.linalg.inv(_covariance(z))
    own = (z - z.mean(axis=0)) @ precision
    persistence = np.clip(np.einsum("ij,ij->j", own[1:], own[:-1]) / ((own**2).sum(axis=0) + 1e-12), 0.0, 0.9999)
    return Domain(centre, std, univariate_limit, persistence, tuple(edges[2:-1:2].tolist()), tuple(regions))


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
