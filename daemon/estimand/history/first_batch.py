"""Whether a history begins at the start of its first batch, though the id is not seen to change there.

The age of a batch is never guessed, so the other batches must bear it out. Either all last equally long, the first one
too; or the first row is like their first rows, and their later rows are not.
"""

import numpy as np

from estimand.history.batch_ids import Batches
from estimand.history.cells import Floats
from estimand.history.series import History, Series

MIN_OTHERS, MAX_OTHERS = 2, 30
MIN_EQUALLY_LONG = 4
TOLERANCE_ROWS, TOLERANCE_SHARE = 2, 0.01  # of a batch; an age that is right to within this counts as known
JUDGED_AGES = 200
MIN_LENGTH_SHARE = 0.8  # of the shortest other batch


def with_first_start(ids: Series, history: History) -> Series:
    """With an idle sample before the first, if the first batch is seen from its start."""
    batches = Batches.of(ids)
    numeric = [series for series in history.values() if series.values.dtype != object and len(series) > 1]
    if len(batches.ids) <= MIN_OTHERS or not numeric or batches.starts[0] != ids.times[0]:
        return ids
    clock = max(numeric, key=len).times
    step = float(np.median(np.diff(clock)))
    starts, ends = batches.starts[: MAX_OTHERS + 1], batches.ends[: MAX_OTHERS + 1]
    lengths = clock[(clock.searchsorted(ends) - 1).clip(0)] - starts
    whole = lengths[1:][np.isfinite(ends[1:])]
    if lengths[0] < max(MIN_LENGTH_SHARE * whole.min(), step):
        return ids
    alike = np.count_nonzero(abs(lengths[1:] - lengths[0]) <= step)  # the last one too, though its end is not seen
    equally_long = alike >= MIN_EQUALLY_LONG and np.ptp([lengths[0], *whole]) <= step
    if not equally_long and not _begins_like_the_others(numeric, starts, lengths, step):
        return ids
    return Series(np.append(ids.times[0] - step, ids.times), np.append(np.array([""], dtype=object), ids.values))


def _begins_like_the_others(tags: list[Series], starts: Floats, lengths: Floats, step: float) -> bool:
    tolerance = max(TOLERANCE_ROWS * step, TOLERANCE_SHARE * float(np.median(lengths))) + step / 2
    later = np.concatenate(
        [
            start + np.geomspace(tolerance, max(length, tolerance), JUDGED_AGES)
            for start, length in zip(starts[1:], lengths[1:], strict=True)
        ]
    )
    first_misses, later_misses = 0, np.zeros(len(later), int)
    for series in tags:
        first, *others = _held(series, starts).tolist()
        if np.isnan(first) or np.isnan(others).any():
            continue
        margin = np.ptp(others) / 2
        low, high = min(others) - margin, max(others) + margin
        values = _held(series, later)
        first_misses += not low <= first <= high
        later_misses += (values < low) | (values > high)
    # Among few batches a tag may miss by chance, but any later row must miss clearly more often.
    return bool(2 * first_misses < later_misses.min())


def _held(series: Series, times: Floats) -> Floats:
    rows = series.times.searchsorted(times, "right") - 1
    return np.where(rows >= 0, series.values[rows], np.nan)
