"""The features on offer: the inputs seen through filters and lags at every time scale that the data could show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from estimand.config.sensors import MAX_LAG, Dynamics
from estimand.engine.features import Feature
from estimand.models.basis import Array, Indices
from estimand.times import format_duration

LAGS = (0, 2, 4, 6, 8, 10, 13, 16, 20)  # in units of the time scale
MAX_SCALES = 9
MAX_LAGGED_INPUTS = 60
STAGES = 12  # slices of a batch, for its final quality


class FilterSpec(NamedTuple):
    """One way to look at every input."""

    lag: float = 0.0
    tau: float = 0.0
    window: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class FeatureSet:
    name: str
    kind: str
    columns: Indices
    """In a row of the bank; −1 is the batch age."""
    by_input: Array
    by_channel: Array
    """For each feature, a 1 under its input or its channel."""


class FeatureCandidates:
    def __init__(self, dynamics: Sequence[Dynamics], batched: bool) -> None:
        self._dynamics, self._batched = dynamics, batched
        self._columns: dict[Feature, int] = {}
        self.sets: list[FeatureSet] = []

    @property
    def terms(self) -> tuple[Feature, ...]:
        return tuple(self._columns)

    def offer(self, name: str, kind: str, channels: Sequence[FilterSpec]) -> None:
        features: dict[int, tuple[int, int]] = {}
        for place, channel in enumerate(channels):
            for index, known in enumerate(self._dynamics):
                term = Feature(index, known.dead_time + channel.lag, channel.tau, channel.window)
                if known.filter is not None and not channel.window:
                    term = Feature(index, known.dead_time, known.filter)
                features.setdefault(self._columns.setdefault(term, len(self._columns)), (index, place))
        if self._batched and kind != "slices":
            features[-1] = (len(self._dynamics), len(channels))
        columns = np.array(list(features))
        if not any(np.array_equal(columns, other.columns) and kind == other.kind for other in self.sets):
            inputs, places = np.array(list(features.values())).T
            self.sets.append(FeatureSet(name, kind, columns, _one_hot(inputs), _one_hot(places)))


def continuous_bank(dynamics: Sequence[Dynamics], every: float, lab_gap: float, span: float) -> FeatureCandidates:
    bank = FeatureCandidates(dynamics, batched=False)
    bank.offer("current values", "static", [FilterSpec()])
    # Labs cannot pin down a response far slower than their own pace, nor one that fills the history.
    slowest = min(2 * lab_gap, span / 100)
    for scale in _ladder(every, slowest):
        # Where a scan is far quicker than the process, a single sample is mostly noise.
        smooth = scale / 2 if scale > 2 * every else 0.0
        filters = [FilterSpec(tau=tau) for tau in (smooth, scale, 3 * scale, 8 * scale)]
        bank.offer(f"filters of {format_duration(scale)} to {format_duration(8 * scale)}", "filters", filters)
        if len(dynamics) <= MAX_LAGGED_INPUTS and LAGS[-1] * scale <= min(MAX_LAG * every, span / 10):
            lags = [FilterSpec(lag * scale, smooth) for lag in LAGS]
            bank.offer(f"lags up to {format_duration(LAGS[-1] * scale)}", "lags", lags)
    short = [FilterSpec(lag * every) for lag in range(3)]
    bank.offer(f"lags up to {format_duration(2 * every)}", "lags", short)
    return bank


def batch_bank(dynamics: Sequence[Dynamics], every: float, length: float) -> FeatureCandidates:
    bank = FeatureCandidates(dynamics, batched=True)
    now, total = FilterSpec(tau=length / 400 if length > 1000 * every else 0.0), FilterSpec(window=(0.0, math.inf))
    bank.offer("current values and age", "static", [now])
    bank.offer("age and integrals", "integrals", [now, total])
    for share in (1 / 64, 1 / 32, 1 / 16, 1 / 8):
        if (tau := share * length) >= every:
            channels = [now, FilterSpec(tau=tau / 3), FilterSpec(tau=tau), total]
            bank.offer(f"age, integrals and filters up to {format_duration(tau)}", "filters", channels)
    return bank


def final_bank(dynamics: Sequence[Dynamics], boundaries: Sequence[float]) -> FeatureCandidates:
    bank = FeatureCandidates(dynamics, batched=True)
    slices = [FilterSpec(window=window) for window in pairwise((0.0, *boundaries))]
    bank.offer(f"{len(slices)} slices of the batch", "slices", slices)
    return bank


def _ladder(every: float, slowest: float) -> list[float]:
    top = max(slowest / every, 1.0)
    count = min(math.floor(math.log2(top)) + 1, MAX_SCALES)
    ratio = max(2.0, top ** (1 / (MAX_SCALES - 1)))
    return [every * round(ratio**step) for step in range(count)]


def _one_hot(labels: Indices) -> Array:
    return np.asarray(labels[:, None] == np.unique(labels), dtype=np.float64)
