"""Which lab result is each past batch's final quality. The same tag may have assays during the batch as well.

A sensor has another rule, in `training/final_results.py`. It must decide live, so it goes by the usual batch's length
and by fixed time windows. Advice sees the whole history, and so can go by each batch's own length, by the gaps in the
history, and by the results on either side of a doubtful one.
"""

import numpy as np
from numpy.typing import NDArray

from estimand.models.basis import Array

MIN_FINAL_AGE_SHARE = 0.9  # of a batch's length; an earlier sample does not show the final quality
EARLY_SHARE = 0.5  # of a batch's length; until then, the product of the batch before may still be sampled
MAX_STRAY_SHARE = 0.1  # of the samples; with more of them in mid-batch, the lab does not sample the product alone
MIN_KNOWN_FINALS = 5  # to tell what a final result looks like


def final_results(results: Array, starts: Array, last_ages: Array, batch_tag_times: Array) -> Array:
    """Each batch's last result from near its end until the next batch starts; NaN where it has none.

    `results` has rows of sample time and value, in order of time.
    """
    ends, usual = starts + last_ages, float(np.median(last_ages))
    next_starts = _next_starts(starts, ends, batch_tag_times)
    sampled, values = results[~_is_charge_sample(results, starts, last_ages)].T
    first = sampled.searchsorted(starts + MIN_FINAL_AGE_SHARE * last_ages)
    stop = sampled.searchsorted(np.minimum(next_starts, ends + usual))
    has_own, values = stop > first, np.append(values, np.nan)
    finals = np.where(has_own, values[stop - 1], np.nan)
    if not _product_only(sampled, starts, last_ages, next_starts, has_own):
        return finals

    # A lone sample early in a batch is then of the batch before, unless it is nothing like a final result.
    next_ages = np.append(last_ages[1:], usual)
    early = sampled.searchsorted(np.minimum(next_starts + EARLY_SHARE * next_ages, ends + usual)) > first
    lone = sampled.searchsorted(next_starts + MIN_FINAL_AGE_SHARE * next_ages) == first + 1
    late = np.where(early & lone, values[first], np.nan)
    if has_own.sum() >= MIN_KNOWN_FINALS:
        low, high = finals[has_own].min(), finals[has_own].max()
        late[(late < low - 2 * (high - low)) | (late > high + 2 * (high - low))] = np.nan
    return np.where(has_own, finals, late)


def _product_only(
    sampled: Array, starts: Array, last_ages: Array, next_starts: Array, has_own: NDArray[np.bool_]
) -> bool:
    """Whether hardly any sample is one that only an in-process assay explains."""
    batch = starts.searchsorted(sampled, "right") - 1
    seen = (batch >= 0) & (sampled < next_starts[batch])
    batch, sampled = batch[seen], sampled[seen]
    share = (sampled - starts[batch]) / np.maximum(last_ages[batch], 1e-9)
    # An early sample is not the product's if the batch before has its result already.
    surplus = np.append(False, has_own)[batch] | (np.diff(batch, prepend=-1) == 0)
    in_process = (share < MIN_FINAL_AGE_SHARE) & ((share > EARLY_SHARE) | surplus)
    return bool(in_process.sum() <= MAX_STRAY_SHARE * len(share))


def _is_charge_sample(results: Array, starts: Array, last_ages: Array) -> NDArray[np.bool_]:
    """Marks a batch's first assay where it was drawn before the batch tag changed.

    It lies nearer to that batch than to the one before: in time, and in value to the assays on either side.
    """
    sampled, values = results.T
    marks = np.zeros(len(sampled), bool)
    for index in range(1, len(starts)):
        end, start = starts[index - 1] + last_ages[index - 1], starts[index]
        first, stop = sampled.searchsorted([(end + start) / 2, start])
        has_before = first > 0 and sampled[first - 1] >= starts[index - 1]
        has_after = stop < len(sampled) and sampled[stop] < start + MIN_FINAL_AGE_SHARE * last_ages[index]
        if has_before and has_after and sampled[first - 1] >= end - EARLY_SHARE * last_ages[index - 1]:
            between = values[first:stop]
            marks[first:stop] = np.abs(between - values[stop]) < np.abs(between - values[first - 1])
    return marks


def _next_starts(starts: Array, ends: Array, batch_tag_times: Array) -> Array:
    """When the next batch starts, or may have started unseen.

    The lab's export can go on where the history has a gap or has ended. There the usual idle time is assumed.
    """
    idle = float(np.median(starts[1:] - ends[:-1])) if len(starts) > 1 else 0.0
    stamps = np.union1d(batch_tag_times, ends)
    before_gaps = stamps[np.diff(stamps, append=np.inf) > idle + np.median(ends - starts) / 2]
    unseen = np.maximum(before_gaps[before_gaps.searchsorted(ends)], ends + idle)
    return np.asarray(np.minimum(np.append(starts[1:], np.inf), unseen))
