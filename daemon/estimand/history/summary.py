"""What a history holds for each tag, as plain data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimand.history.cells import Floats
from estimand.history.series import History, Series

GAP_STEPS = 5
FLAT_SAMPLES = 30

Period = tuple[float, float]


@dataclass(frozen=True)
class TagSummary:
    """One tag's span, and the signs of a poor export."""

    first: float
    last: float
    samples: int
    bad: int
    step: float
    """The median time between samples; 0 for a single sample."""
    gaps: list[Period]
    """From one sample to the next, where that is over GAP_STEPS times the usual step; longest first."""
    flat: list[Period]
    """Where FLAT_SAMPLES or more samples in a row have exactly the same number; longest first."""


@dataclass(frozen=True)
class SummarisedSeries(Series):
    """Some of a tag's samples, with the summary of all."""

    summary: TagSummary


def summarise(history: History) -> dict[str, TagSummary]:
    return {tag: summary_of(series) for tag, series in history.items() if len(series)}


def summary_of(series: Series) -> TagSummary:
    if isinstance(series, SummarisedSeries):
        return series.summary
    times, values = series.times, series.values
    steps = np.diff(times)
    step = float(np.median(steps)) if len(steps) else 0.0
    # Not the median: a tag that is logged on change has many short steps and many long ones.
    late = steps > GAP_STEPS * (np.quantile(steps, 0.9, method="lower") if len(steps) else 0)
    edges = np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1, [len(values)]])
    long = (np.diff(edges) >= FLAT_SAMPLES) & (values.dtype != object)
    gaps = _longest_first(times[:-1][late], times[1:][late])
    flat = _longest_first(times[edges[:-1][long]], times[edges[1:][long] - 1])
    return TagSummary(float(times[0]), float(times[-1]), len(times), int(pd.isna(values).sum()), step, gaps, flat)


def _longest_first(starts: Floats, ends: Floats) -> list[Period]:
    return sorted(zip(starts.tolist(), ends.tolist(), strict=True), key=lambda period: period[0] - period[1])
