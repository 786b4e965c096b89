"""Play recorded history through the engine, as the plant would have sent it."""

from collections.abc import Callable, Iterator

import numpy as np

from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.sensor import Scan
from estimand.history.series import History, Series
from estimand.times import MICROSECONDS

CHUNK = 500  # samples of the busiest tag that wait in the engine at once

Progress = Callable[[str, float], None]
"""Takes what is being done, and the share of it that is done."""


def play(
    plant: DataClockScheduler, history: History, progress: Callable[[float], None] | None = None
) -> Iterator[Scan]:
    intervals: dict[str, set[float]] = {}
    for sensor in plant.sensors.values():
        for tag in sensor.settings.tags:
            intervals.setdefault(tag, set()).add(sensor.settings.every)
    played = {tag: _seen(history[tag], every) for tag, every in intervals.items() if len(history.get(tag, ()))}
    if not played:
        return
    busiest = max(played.values(), key=len).times
    ends = [*busiest[CHUNK:-1:CHUNK].tolist(), max(float(series.times[-1]) for series in played.values())]
    done = dict.fromkeys(played, 0)
    for count, end in enumerate(ends, 1):
        for tag, series in played.items():
            start, done[tag] = done[tag], int(series.times.searchsorted(end, "right"))
            plant.take(series[start : done[tag]].samples(tag))
        yield from plant.finish(end)
        if progress:
            progress(count / len(ends))


def _seen(series: Series, intervals: set[float]) -> Series:
    """Without the numbers that a newer one replaces before any scan can see them."""
    if series.values.dtype == object:
        return series
    ticks = np.round(series.times * MICROSECONDS).astype(np.int64)
    seen = np.zeros(len(series), dtype=bool)
    seen[[0, -1]] = True
    for every in intervals:
        seen[:-1] |= np.diff(-(-ticks // round(every * MICROSECONDS))) > 0
    return series[seen]
