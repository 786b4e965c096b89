"""Modes of a batch as spans of its age. A boundary is the first age of the mode that follows it."""

import numpy as np
from numpy.typing import ArrayLike

from estimand.models.basis import Array, Scaling

BINS = 400


def least_error_cuts(ages: Array, x: Array, batches: ArrayLike, count: int, least_share: float = 0.05) -> Array:
    """The boundaries of `count` modes with the least squared distance of the rows to their mode's mean (SQE).

    `batches` labels each row, and each batch is standardised on its own. A mode holds at least `least_share` of the
    rows. There are fewer modes where more do not fit or gain nothing. The result is exact up to BINS distinct
    ages; beyond that, it is exact among cuts at BINS quantiles of age.
    """
    if not (np.isfinite(ages).all() and np.isfinite(x).all()):
        raise ValueError("ages and inputs must be finite")
    if not len(ages):
        return np.zeros(0)
    z, labels = np.empty(x.shape), np.unique(np.asarray(batches), return_inverse=True)[1]
    for rows in np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1]):
        z[rows] = Scaling.of(x[rows])(x[rows])

    starts = np.unique(ages)
    if len(starts) > BINS:
        starts = np.unique(np.quantile(ages, np.arange(BINS) / BINS, method="lower"))
    place = np.searchsorted(starts, ages, side="right")
    sizes = np.cumsum(np.bincount(place))
    sums = np.column_stack([np.cumsum(np.bincount(place, column)) for column in z.T])

    # SQE is the total sum of squares less each mode's ‖sum‖²/size, so maximise the latter. [i, j] spans bins i to j−1.
    products = sums @ sums.T
    size = sizes - sizes[:, None]
    explained = (np.diag(products) + np.diag(products)[:, None] - 2 * products) / np.maximum(size, 1)
    explained[size < max(least_share * len(ages), 1)] = -np.inf

    best, previous = explained[0], []
    for _ in range(count - 1):
        options = best[:, None] + explained
        if options[:, -1].max() <= best[-1] + 1e-9 * len(ages):
            break
        best = options.max(axis=0)
        previous.append(options.argmax(axis=0))
    cuts = [len(starts)]
    for start_of in reversed(previous):
        cuts.append(start_of[cuts[-1]])
    return np.asarray(starts[cuts[:0:-1]], dtype=np.float64)


def merge_sparse(boundaries: ArrayLike, lab_ages: ArrayLike, fewest: int) -> Array:
    """Drop boundaries until each mode has `fewest` labs: the poorest mode joins its poorer neighbour."""
    kept = np.asarray(boundaries, dtype=np.float64)
    while len(kept):
        labs = np.bincount(np.searchsorted(kept, np.asarray(lab_ages), side="right"), minlength=len(kept) + 1)
        poorest = int(labs.argmin())
        if labs[poorest] >= fewest:
            break
        backwards = poorest == len(kept) or (poorest > 0 and labs[poorest - 1] <= labs[poorest + 1])
        kept = np.delete(kept, poorest - backwards)
    return kept
