"""Find a tag that measures the lab's own quality. As an input, it would give a fit the answer."""

from typing import NamedTuple

import numpy as np

from estimand.history.series import Series
from estimand.models.basis import Array

MIN_CORRELATION = 0.85
MAX_OFFSET = 2.0  # standard deviations of the labs
MAX_SLOPE = 1.4  # or its inverse
MIN_CYCLE_SAMPLES = 1.9  # of the other tags; an analyser holds each result for longer
MIN_RESULTS = 20
MAX_DELAY_CYCLES = 6


class AnalyserTag(NamedTuple):
    """A tag that reads like the lab."""

    tag: str
    delay: float | None
    """From the draw to a result's first appearance; None for a tag that does not hold its results."""


def as_analyser(tag: str, series: Series, step: float, sampled: Array, values: Array) -> AnalyserTag | None:
    """`step` is the usual time between the samples of the other tags."""
    good = series[np.isfinite(series.values)]
    results = good[np.flatnonzero(np.diff(good.values)) + 1]
    if len(results) < MIN_RESULTS:
        return None
    waits = np.diff(results.times)
    cycle = float(np.median(waits))
    # A set-point rests too, but keeps to no cycle.
    held = cycle >= MIN_CYCLE_SAMPLES * step and np.mean(np.abs(waits - cycle) <= max(cycle / 4, step)) > 0.6
    within = (sampled >= results.times[0]) & (sampled <= results.times[-1])
    if within.sum() < MIN_RESULTS / 2:
        return None
    sampled, values = sampled[within], _without_extremes(values[within])
    delays = np.unique((np.linspace(0, MAX_DELAY_CYCLES * cycle, 49) / step).round()) * step if held else np.zeros(1)
    read = np.array([_without_extremes(np.interp(sampled + delay, results.times, results.values)) for delay in delays])
    best = int((read - values).std(axis=1).argmin())
    own, spread = read[best], float(values.std())
    same_unit = spread / MAX_SLOPE < own.std() < spread * MAX_SLOPE and abs(np.mean(own - values)) < MAX_OFFSET * spread
    if not same_unit or np.corrcoef(own, values)[0, 1] < MIN_CORRELATION:
        return None
    return AnalyserTag(tag, float(delays[best]) if held else None)


def _without_extremes(values: Array) -> Array:
    """A typing error or a calibration must not hide the likeness."""
    ranked, tail = np.sort(values), len(values) // 25
    return np.asarray(values.clip(ranked[tail], ranked[-1 - tail]))
