"""Candidate features: the inputs seen through filters and lags at every time scale that the data could show."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from estimand.config.sensors import MAX_LAG, Dynamics, SensorConfig
from estimand.config.signals import BASE
from estimand.engine.features import REAL_AGE, Feature
from estimand.engine.model import UnitKind
from estimand.models.basis import Array, Indices
from estimand.models.mode_map import ModeMap
from estimand.times import format_duration
from estimand.training.data import TrainingData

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
    """The features that one member reads."""

    name: str
    kind: str
    columns: Indices
    """In a row of all the candidates; −1 is the batch age."""
    by_input: Array
    by_filter: Array
    """For each feature, a 1 under its input or its filter."""

    def with_those_of(self, other: "FeatureSet") -> "FeatureSet":
        """A feature that is in both stays under its filter here."""
        new = ~np.isin(other.columns, self.columns)
        if not new.any():
            return self
        by_filter = block_diag(self.by_filter, other.by_filter[new])
        return FeatureSet(
            f"{self.name} and {other.name}",
            self.kind,
            np.concatenate([self.columns, other.columns[new]]),
            np.vstack([self.by_input, other.by_input[new]]),
            by_filter[:, by_filter.any(axis=0)],
        )


class FeatureCandidates:
    """All the features that a fit computes, and the sets of them that a member may read."""

    def __init__(self, settings: SensorConfig, data: TrainingData) -> None:
        self.sets: list[FeatureSet] = []
        self.stages = ModeMap()
        """For a final quality: a mode for each number of slices that are complete."""
        self._dynamics = [settings.dynamics.get(tag, Dynamics()) for tag in data.inputs if tag != BASE]
        self._with_age = data.kind is UnitKind.BATCH_RUNNING
        self._has_phases = data.phases is not None
        self._columns: dict[Feature, int] = {}

    @property
    def terms(self) -> tuple[Feature, ...]:
        return tuple(self._columns)

    def add_term(self, term: Feature) -> int:
        """Gives its column."""
        return self._columns.setdefault(term, len(self._columns))

    def add_set(self, name: str, kind: str, filters: Sequence[FilterSpec]) -> None:
        """Every input through each of these filters, unless there is such a set already."""
        features: dict[int, tuple[int, int]] = {}
        for place, spec in enumerate(filters):
            for index, known in enumerate(self._dynamics):
                term = Feature(index, known.dead_time + spec.lag, spec.tau, spec.window)
                if known.filter is not None and not spec.window:
                    term = Feature(index, known.dead_time, known.filter)
                features.setdefault(self.add_term(term), (index, place))
        if self._with_age and self._has_phases and any(spec.window for spec in filters):
            # An integral is taken about the input's mean, so the total needs the real time too.
            features[self.add_term(Feature(REAL_AGE))] = (len(self._dynamics) + 1, len(filters) - 1)
        if self._with_age:
            features[-1] = (len(self._dynamics), len(filters))
        columns = np.array(list(features))
        if not any(np.array_equal(columns, other.columns) and kind == other.kind for other in self.sets):
            inputs, places = np.array(list(features.values())).T
            self.sets.append(FeatureSet(name, kind, columns, _one_hot(inputs), _one_hot(places)))


def for_continuous(settings: SensorConfig, data: TrainingData) -> FeatureCandidates:
    features, shortest = FeatureCandidates(settings, data), data.resolution
    lab_gap = float(np.median(np.diff([lab.sampled for lab in data.labs])))
    span, longest_lag = data.scans.times[-1] - data.scans.times[0], MAX_LAG * settings.every
    features.add_set("current values", "static", [FilterSpec()])
    # Labs cannot pin down a response far slower than their own pace, nor one that fills the history.
    for scale in _time_scales(shortest, min(2 * lab_gap, span / 100)):
        # Where a scan is far quicker than the process, a single sample is mostly noise.
        smooth = scale / 2 if scale > 2 * shortest else 0.0
        filters = [FilterSpec(tau=tau) for tau in (smooth, scale, 3 * scale, 8 * scale)]
        features.add_set(f"filters of {format_duration(scale)} to {format_duration(8 * scale)}", "filters", filters)
        if len(data.inputs) <= MAX_LAGGED_INPUTS and LAGS[-1] * scale <= min(longest_lag, span / 10):
            lags = [FilterSpec(lag * scale, smooth) for lag in LAGS]
            features.add_set(f"lags up to {format_duration(LAGS[-1] * scale)}", "lags", lags)
    step = min(shortest, longest_lag / 2)
    features.add_set(f"lags up to {format_duration(2 * step)}", "lags", [FilterSpec(lag * step) for lag in range(3)])
    return features


def for_running_quality(settings: SensorConfig, data: TrainingData) -> FeatureCandidates:
    features, length = FeatureCandidates(settings, data), float(np.median(data.batch_lengths))
    now = FilterSpec(tau=length / 400 if length > 1000 * data.resolution else 0.0)
    total = FilterSpec(window=(0.0, math.inf))
    features.add_set("current values and age", "static", [now])
    features.add_set("age and integrals", "integrals", [now, total])
    for tau in (length / 64, length / 32, length / 16, length / 8):
        if tau >= data.resolution:
            filters = [now, FilterSpec(tau=tau / 3), FilterSpec(tau=tau), total]
            features.add_set(f"age, integrals and filters up to {format_duration(tau)}", "filters", filters)
    return features


def for_final_quality(settings: SensorConfig, data: TrainingData) -> FeatureCandidates:
    features, length = FeatureCandidates(settings, data), float(np.median(data.batch_lengths))
    # The last stage must begin before nearly every lab is drawn.
    last = 0.97 * float(np.quantile(data.scans.aligned_ages[data.lab_rows], 0.1))
    boundaries = np.linspace(0, last, STAGES + 1)[1:]
    features.stages = ModeMap(tuple(boundaries.tolist()), max(length, last * (1 + 1 / STAGES)))
    # A stage starts to blend in before its boundary, and by then its newest slice must be complete.
    ends = (boundaries - features.stages.overlaps).tolist()
    slices = [FilterSpec(window=window) for window in pairwise((0.0, *ends))]
    features.add_set(f"{len(slices)} slices of the batch", "slices", slices)
    return features


def _time_scales(shortest: float, slowest: float) -> list[float]:
    """Multiples of the shortest, each at least twice the one before."""
    top = max(slowest / shortest, 1.0)
    count = min(math.floor(math.log2(top)) + 1, MAX_SCALES)
    ratio = max(2.0, top ** (1 / (MAX_SCALES - 1)))
    return [shortest * round(ratio**step) for step in range(count)]


def _one_hot(labels: Indices) -> Array:
    return np.asarray(labels[:, None] == np.unique(labels), dtype=np.float64)
