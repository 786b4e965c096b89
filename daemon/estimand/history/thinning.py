"""Leaves out the samples that no scan can see, where a history is far denser than the scans.

A scan sees only a tag's newest sample, so of those between two scans the last is kept. So is the first, which keeps
every silence that is longer than a scan interval at its true length. The scans of the thinned history are then exactly
those of the whole.
"""

from collections.abc import Collection

import numpy as np

from estimand.config.root import Config
from estimand.history.cells import Floats
from estimand.history.series import Series
from estimand.history.summary import SummarisedSeries, summary_of
from estimand.times import MICROSECONDS

MIN_SAMPLES_A_SCAN = 8
MIN_SAMPLES = 10_000
REST_SCANS = 3  # shorter gaps cannot lengthen the time for which a sample holds
MAX_REST_SHARE = 0.005  # of the gaps; a fit takes the longest 1% for outages


def scan_intervals(config: Config) -> dict[str, set[float]]:
    """Of the sensors that read each tag. A batch tag or a text has none, since each of its samples counts."""
    intervals: dict[str, set[float]] = {}
    for settings in config.sensors.values():
        for tag in settings.tags:
            intervals.setdefault(tag, set()).add(settings.every)
    batch_tags = {tag for settings in config.sensors.values() if settings.batch for tag in settings.batch.tags}
    return {tag: own for tag, own in intervals.items() if tag not in batch_tags | config.text_tags}


def is_dense(times: Floats, every: float, tags: int = 1) -> bool:
    """Whether most of the rows, in which so many tags take turns, are far closer together than the scans."""
    steps = np.abs(np.diff(times[:: MIN_SAMPLES_A_SCAN * tags]))
    return bool(2 * np.count_nonzero(steps < every) > len(steps))


def thinned(series: Series, intervals: Collection[float]) -> Series:
    """What scans at these intervals need of it."""
    if len(series) < MIN_SAMPLES or not intervals or not is_dense(series.times, min(intervals)):
        return series
    instants = np.round(series.times * MICROSECONDS).astype(np.int64)
    scan_follows = np.zeros(len(series) - 1, bool)
    for every in intervals:
        next_scans = (instants - 1) // round(every * MICROSECONDS)
        scan_follows |= next_scans[1:] != next_scans[:-1]
    kept = series[np.append(True, scan_follows) | np.append(scan_follows, True)]
    # A fit learns from the gaps how long a sample holds, and among fewer gaps a tag's rests would weigh more.
    if np.mean(np.diff(kept.times) > REST_SCANS * min(intervals)) > MAX_REST_SHARE:
        return series
    return SummarisedSeries(kept.times, kept.values, summary_of(series))
