"""Any number of scans in about as many points as a figure has columns, with every peak kept."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from estimand.models.basis import Array, Indices

COLUMNS = 800


class Curve(NamedTuple):
    """A NaN value breaks it."""

    times: Array
    value: Array
    lower: Array
    upper: Array

    def broken(self, after: NDArray[np.bool_]) -> "Curve":
        """With a break between each point so marked and the next."""
        at = np.flatnonzero(after) + 1
        return Curve(np.insert(self.times, at, self.times[at]), *(np.insert(one, at, np.nan) for one in self[1:]))


def thinned(curve: Curve, every: float, columns: int = COLUMNS) -> Curve:
    """Each column keeps its lowest and highest value, and its widest interval. It breaks where scans are missing."""
    if len(curve.times) <= 2 * columns:
        return curve.broken(np.diff(curve.times) > 1.5 * every)
    valid = np.isfinite(curve.value)
    column = _columns(curve.times, columns)[valid]
    times, value, lower, upper = (one[valid] for one in curve)
    gaps = np.diff(times, prepend=-np.inf) > 1.5 * every
    if gaps.sum() > columns:
        gaps = np.diff(column, prepend=-2) > 1
    starts = np.flatnonzero(gaps | (np.diff(column, prepend=-1) > 0))
    spans = pairwise([*starts, len(value)])
    kept = np.array([a + i for a, b in spans for i in sorted((value[a:b].argmin(), value[a:b].argmax()))], np.intp)
    band = np.minimum.reduceat(lower, starts).repeat(2), np.maximum.reduceat(upper, starts).repeat(2)
    return Curve(times[kept], value[kept], *band).broken(np.diff(gaps.cumsum()[kept]) > 0)


def periods(times: Array, chosen: NDArray[np.bool_], every: float, columns: int = COLUMNS) -> Array:
    """Rows of start and end that cover the chosen scans. Those less than a column apart are joined."""
    own = times[chosen]
    apart = max(1.5 * every, (times[-1] - times[0]) / columns)
    firsts, lasts = np.diff(own, prepend=-np.inf) > apart, np.diff(own, append=np.inf) > apart
    return np.column_stack([own[firsts], own[lasts] + every])


def _columns(times: Array, columns: int) -> Indices:
    return np.array(np.minimum((times - times[0]) / (times[-1] - times[0]) * columns, columns - 1), dtype=np.intp)
