"""Tells an analyser's held value, as a historian exports it, from a lab whose results happen to be equal.

A historian repeats the analyser's last result in every row until the next comes, so the values form runs. A real lab
has runs too, at a detection limit or where it is coarsely rounded. Either of two signs marks the runs as held values:

- Too many results repeat for chance. The chance of an equal result falls with the number of rounding steps between
  two different ones, so the share of values that repeat, times that number, stays below 1 for a real lab.
- The rows are close together, and the runs last a whole number of the analyser's cycles.
"""

import numpy as np
from numpy.typing import NDArray

from estimand.history.cells import Mask

MIN_RUNS = 4
MIN_REPEATED_SHARE = 0.25  # of the runs; fewer can be samples that were entered twice
MIN_EXCESS_OVER_CHANCE = 2.0
MAX_ROW_SECONDS = 3600.0
MIN_CYCLE_ROWS = 2
MIN_REGULAR_SHARE = 0.8  # of the runs
MIN_ROWS_FOR_CYCLE = 30


def held_rows(times: NDArray[np.float64], values: NDArray[np.float64]) -> Mask:
    """Marks the rows that only repeat the result before them. The rows are one tag's, at rising times."""
    repeats: Mask = np.diff(values, prepend=np.nan) == 0
    starts = np.flatnonzero(~repeats)
    if len(starts) >= MIN_RUNS:
        lengths = np.diff(starts, append=len(values))
        if _too_many_for_chance(values[starts], lengths) or _follow_a_cycle(times, lengths):
            return repeats
    return np.zeros(len(values), dtype=bool)


def _too_many_for_chance(results: NDArray[np.float64], lengths: NDArray[np.intp]) -> bool:
    within_limits = (results > results.min()) & (results < results.max())
    if not within_limits.any():
        return False
    repeated_share = np.mean(lengths[within_limits] > 1)
    # Not the least difference, since an odd result may have one more digit.
    rounding_step = np.quantile(np.diff(np.unique(results)), 0.25)
    steps_per_change = np.median(abs(np.diff(results))) / rounding_step
    return bool(repeated_share >= MIN_REPEATED_SHARE and repeated_share * steps_per_change > MIN_EXCESS_OVER_CHANCE)


def _follow_a_cycle(times: NDArray[np.float64], lengths: NDArray[np.intp]) -> bool:
    if np.median(np.diff(times)) > MAX_ROW_SECONDS:
        return False
    whole_runs = lengths[1:-1]  # the export cuts the first and the last
    cycle = np.quantile(whole_runs, 0.1, method="nearest")
    # Among a few short runs, equal lengths can be chance.
    if cycle < MIN_CYCLE_ROWS or cycle * len(whole_runs) < MIN_ROWS_FOR_CYCLE:
        return False
    # Two equal results make a run of two cycles. A cycle need not be a whole number of rows, but to allow a short one
    # a spare row would make any length fit.
    spare_rows = 1 if cycle >= 2 * MIN_CYCLE_ROWS else 0
    regular = (whole_runs >= cycle) & (whole_runs % cycle <= spare_rows)
    return bool(np.mean(regular) >= MIN_REGULAR_SHARE)
