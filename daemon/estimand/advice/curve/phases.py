"""The phases of a batch: stretches over which its tags correlate alike."""

import numpy as np
from sklearn.cluster import KMeans

from estimand.engine.scan_table import runs
from estimand.models.basis import Array, Indices

MAX_CLUSTERS = 8
MIN_EXPLAINED_SHARE = 0.08  # the share of the slices' scatter that one more cluster must explain
MIN_PHASE_SLICES = 3  # slices; in a shorter phase the plane of two loadings says little
MIN_PHASE_SHARE = 0.05  # of the batch; a shorter run is noise


def spread(x: Array) -> Array:
    """Across batches; exactly zero where they differ by rounding alone."""
    deviation = x.std(axis=0, ddof=1)
    return np.where(deviation > 1e-10 * np.abs(x).max(axis=0), deviation, 0.0)


def standardised(x: Array) -> Array:
    deviation = spread(x)
    return np.asarray((x - x.mean(axis=0)) / np.where(deviation > 0, deviation, np.inf))


def weighted_loadings(x: Array) -> Array:
    """W diag(g) Wᵀ for each slice of x[batch, slice, tag], g being the components' shares of the variance.

    Unlike W diag(g), this does not depend on the loadings' signs. It is the correlation matrix over its trace.
    """
    z = standardised(x).transpose(1, 0, 2)
    products = z.transpose(0, 2, 1) @ z
    return np.asarray(products / np.maximum(np.trace(products, axis1=1, axis2=2), 1)[:, None, None])


def find_phases(x: Array) -> list[slice]:
    batches, slices, tags = x.shape
    points = weighted_loadings(x).reshape(slices, -1)
    most = min(MAX_CLUSTERS, len(np.unique(points.round(9), axis=0)))
    if tags == 1:
        return [slice(0, slices)]
    labels = np.zeros(slices, dtype=np.intp)
    total = scatter = float(points.var(axis=0).sum() * slices)
    # The greatest scatter in one direction that uncorrelated tags would show, by the Marchenko–Pastur edge.
    by_chance = 2 * (slices**0.5 + (tags * (tags - 1) / 2) ** 0.5) ** 2 / (tags**2 * batches)
    for count in range(2, most + 1):
        finer = KMeans(count, n_init=10, random_state=0).fit(points)
        if scatter - finer.inertia_ < max(MIN_EXPLAINED_SHARE * total, by_chance):
            break
        labels, scatter = finer.labels_, finer.inertia_
    return _without_short_runs(labels, points)


def _without_short_runs(labels: Indices, points: Array) -> list[slice]:
    """A cluster that returns is a new phase, and a short run joins the neighbour that it is more like."""
    labels = labels.copy()
    while True:
        phases = runs(labels)
        sizes = [phase.stop - phase.start for phase in phases]
        if len(phases) == 1 or min(sizes) >= max(MIN_PHASE_SLICES, MIN_PHASE_SHARE * len(labels)):
            return phases
        at = int(np.argmin(sizes))
        short, beside = phases[at], [phases[one] for one in (at - 1, at + 1) if 0 <= one < len(phases)]
        distances = [np.linalg.norm(points[phase].mean(axis=0) - points[short].mean(axis=0)) for phase in beside]
        labels[short] = labels[beside[int(np.argmin(distances))].start]
