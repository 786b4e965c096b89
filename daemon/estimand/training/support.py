"""Which of a history's scans the labs support: those whose inputs are like the inputs at some lab.

Nobody samples a unit that is down, so its scans are far from every lab's. They must not count as its domain.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from estimand.models.basis import Array, evenly
from estimand.times import format_time

MIN_DISTANCE = 3.0  # standard deviations of some input, within which a lab always supports a scan
MARGIN = 2.0  # times the distance within which nearly every lab has a neighbour
MAX_LABS, MAX_SCANS = 400, 10_000  # that are compared; the scans between go with their neighbours
MIN_SHUTDOWN_SCANS = 10
MAX_NAMED = 5


class Period(NamedTuple):
    """Its first and last scan."""

    start: float
    end: float


def supported(x: Array, at_labs: Array) -> NDArray[np.bool_]:
    """Marks the rows of x, which are in the order of time. Both may hold NaNs."""
    at_labs = at_labs[evenly(len(at_labs), MAX_LABS)]
    low, centre, high = np.nanquantile(
        np.vstack([at_labs, np.nanmedian(x[evenly(len(x), 999)], axis=0)]), [0.02, 0.5, 0.98], axis=0
    )
    # By quantiles, so that a few samples drawn during a shutdown do not make it look near.
    spread = np.where(high > low, (high - low) / 4, np.nanstd(x[evenly(len(x), MAX_SCANS)], axis=0) + 1e-300)

    def standardised(rows: Array) -> Array:
        return np.asarray(np.nan_to_num((rows - centre) / spread))

    labs = standardised(at_labs)
    nearest_other = np.partition(cdist(labs, labs, "chebyshev"), 1, axis=1)[:, 1]
    limit = max(MIN_DISTANCE, MARGIN * float(np.quantile(nearest_other, 0.9)))
    # A model passes through a lone result whatever it is, so that result bears nothing out.
    labs = labs[nearest_other <= limit]
    rows = evenly(len(x), MAX_SCANS)
    near = cdist(standardised(x[rows]), labs, "chebyshev").min(axis=1) <= limit
    return np.asarray(np.interp(np.arange(len(x)), rows, near) == 1)


def shutdowns(times: Array, is_supported: NDArray[np.bool_], lab_gap: float) -> list[Period]:
    """The periods without support that are long enough to name: a usual wait for a lab, or more."""
    edges = np.flatnonzero(np.diff(np.concatenate([[True], is_supported, [True]]))).reshape(-1, 2)
    periods = [Period(times[start], times[stop - 1]) for start, stop in edges if stop - start >= MIN_SHUTDOWN_SCANS]
    return [period for period in periods if period.end - period.start >= lab_gap]


def describe(periods: list[Period]) -> str:
    """The longest few, in the order of time."""
    named = sorted(sorted(periods, key=lambda period: period.start - period.end)[:MAX_NAMED])
    text = ", ".join(f"{format_time(period.start)} to {format_time(period.end)}" for period in named)
    return text if len(periods) == len(named) else f"{text} and {len(periods) - len(named)} shorter ones"
