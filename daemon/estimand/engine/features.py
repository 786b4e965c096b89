"""Causal features of the inputs: lags, first-order filters, running integrals and the batch age.

Every feature follows the same recursion on one scaled input z, taken `lag` earlier:

    value ← decay · value + (1 − decay + time inside its window) · z

A first-order filter has decay = exp(−every/τ) and no window. A plain lag has a decay of 0, and an integral of 1.
Scans that are missing are bridged with the last inputs, and a new batch or a long gap starts the filters again.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from estimand.models.basis import Array, Indices, Scaling
from estimand.models.per_scan import (
    PerScan,
    as_column,
    decay_in_place,
    first,
    is_block,
    last,
    last_row,
    previous,
    where,
    with_last,
)

BRIDGED_SHARE = 0.05  # of a batch; with more of it made up, its integrals are in doubt
FORGOTTEN_WARM_UPS = 3
REAL_AGE = -1  # as a feature's input; with phases, the row's own last entry is the aligned age
MAX_BRIDGED_MEMORIES = 5  # after a longer gap, a continuous unit's filters start again


@dataclass(frozen=True)
class Feature:
    """One input, seen through a lag and a filter, or summed over part of the batch."""

    input: int
    lag: float = 0.0
    tau: float = 0.0
    window: tuple[float, float] | None = None
    """Where given, the feature is no filter but the integral between these batch ages."""


@dataclass(frozen=True, eq=False)
class FeatureSpec:
    """A model's features. A feature row has one entry for each of `terms`, and the batch age last."""

    every: float
    scaling: Scaling
    terms: tuple[Feature, ...]
    settling: float = math.inf
    """How long a cold start shows in the estimate, where that has been measured."""

    @cached_property
    def memory(self) -> float:
        """How long the start of the filters shows in them."""
        return max(term.lag + term.tau for term in self.terms)

    @cached_property
    def warm_up(self) -> float:
        return min(self.memory, self.settling)

    @cached_property
    def forgotten_after(self) -> float:
        """When a continuous unit's filters have forgotten a fault."""
        return FORGOTTEN_WARM_UPS * self.warm_up

    @cached_property
    def integrates(self) -> bool:
        return any(term.window for term in self.terms)

    @cached_property
    def longest_lag(self) -> float:
        return max(term.lag for term in self.terms)

    @cached_property
    def bank(self) -> "FilterBank":
        return FilterBank(self)

    def follows(self, ages: Array) -> Array:
        """Ages × entries of a row: how far each has followed a lasting unit rise of its scaled input.

        A filter follows in full, and an integral for as long as it has run.
        """
        opens, closes = np.array([term.window or (0.0, 0.0) for term in self.terms]).T
        follows = np.where(closes > 0, np.maximum(np.minimum(ages[:, None], closes) - opens, 0.0), 1.0)
        return np.pad(follows, ((0, 0), (0, 1)))


class FilterState(NamedTuple):
    """The filters just after a scan. Nothing in it is ever changed in place."""

    time: float = -math.inf
    batch_key: float = math.nan
    age: float = 0.0
    values: Array = np.zeros(0)
    history: Array = np.zeros((0, 0))
    """The scaled inputs of the last scans, as far back as the longest lag; the newest is last."""
    warm_at: float = 0.0
    """When a cold start no longer shows."""
    recovered_at: float = 0.0
    """When the last gap no longer shows."""
    bridged: float = 0.0
    """The time in this batch for which held values stood in."""


class FilterOutput(NamedTuple):
    """What a block of scans does to the filters."""

    state: FilterState
    row: Array
    elapsed: PerScan
    """The time that each scan stands for: since the scan before it, or since the batch began."""
    restarted: bool


class FilterBank:
    """Computes a spec's features. It keeps no state, so one bank can follow several pasts."""

    def __init__(self, spec: FeatureSpec) -> None:
        self.spec = spec
        self._inputs = np.array([term.input for term in spec.terms])
        self._width = len(spec.scaling.mean)
        lags = np.array([round(term.lag / spec.every) for term in spec.terms])
        self._depth = int(lags.max()) + 1
        # Where the first new scan finds each feature's input, in the flattened history with the new scans behind it.
        self._places = self._inputs + (self._depth - lags) * self._width
        self._integrals = np.array([term.window is not None for term in spec.terms])
        self._opens, self._closes = np.array([term.window or (0.0, 0.0) for term in spec.terms]).T
        decay = [math.exp(-spec.every / term.tau) if term.tau else 0.0 for term in spec.terms]
        self._decay = np.where(self._integrals, 1.0, decay)
        self._gain = 1 - self._decay
        self._real_ages = np.flatnonzero(self._inputs == REAL_AGE).tolist()
        self._longest_bridge = MAX_BRIDGED_MEMORIES * spec.memory
        self._recursive = bool(self._decay.any())

    def breaks(self, times: Array, ages: Array) -> NDArray[np.bool_]:
        """Between each two scans of a batch: whether the later one cannot be in the same block as the earlier."""
        steps = np.diff(times)
        gaps = np.abs(steps - self.spec.every) > self.spec.every / 4
        return np.asarray(gaps | self._age_leaps(steps, ages[:-1], ages[1:]))

    def advance(
        self, state: FilterState, time: PerScan, x: Array, batch_key: float, age: PerScan, aligned_age: PerScan = None
    ) -> FilterOutput:
        """Take a block of inputs, which has no `breaks` in it. With phases, the windows go by the `aligned_age`."""
        spec, z = self.spec, self.spec.scaling(x)
        start, elapsed = first(time), spec.every
        gap = start - state.time - elapsed
        if batch_key:
            # A batch whose age leaps has had its start corrected, so its integrals begin again.
            restarted = batch_key != state.batch_key or self._age_leaps(start - state.time, state.age, first(age))
        else:
            restarted = batch_key != state.batch_key or gap > self._longest_bridge
        if restarted:
            state = self._cold_start(start, z.reshape(-1, self._width)[0], batch_key, first(age))
            elapsed = where(time == start, first(age), spec.every)
        elif gap > spec.every / 2:
            missing = round(gap / spec.every)
            state = self._bridge(state, start, missing, first(aligned_age))
            elapsed = where(time == start, (missing + 1) * spec.every, spec.every)

        values, history = self._filter(state, z, age, aligned_age)
        row = with_last(values, age if aligned_age is None else aligned_age)
        for column in self._real_ages:
            row[..., column] = age
        _, _, _, _, _, warm_at, recovered_at, bridged = state
        state = FilterState(last(time), batch_key, last(age), last_row(values), history, warm_at, recovered_at, bridged)
        return FilterOutput(state, row, elapsed, bool(restarted))

    def bridging(self, state: FilterState, time: PerScan, age: PerScan) -> PerScan:
        """Whether held values from a gap still show."""
        if self.spec.integrates:
            return (time < state.recovered_at) | (state.bridged > BRIDGED_SHARE * age)
        return time < state.recovered_at

    def _age_leaps(self, step: PerScan, age_before: PerScan, age: PerScan) -> PerScan:
        leap = abs(age - age_before - step)
        return (leap > 3 * self.spec.every) & (leap > BRIDGED_SHARE * age)

    def _cold_start(self, time: float, z: Array, batch_key: float, age: float) -> FilterState:
        """The state before a first scan, as if the inputs had always been z."""
        values, history = np.where(self._integrals, 0.0, z[self._inputs]), np.tile(z, (self._depth, 1))
        if not batch_key:
            return FilterState(time, batch_key, 0.0, values, history, time + self.spec.warm_up)
        # A batch's filters started like this in training too, so one that is seen from its start needs no warm-up.
        unseen = age if age > 2 * self.spec.every else 0.0
        return FilterState(time, batch_key, 0.0, values, history, time + min(unseen, self.spec.warm_up), 0.0, unseen)

    def _bridge(self, state: FilterState, time: float, missing: int, aligned_age: float | None) -> FilterState:
        """The state just before `time`, had the missing scans held the last inputs."""
        every, held = self.spec.every, state.history[-1]
        count = min(missing, self._depth)
        ages = state.age + every * np.arange(1, count + 1)
        values, history = self._filter(state, np.tile(held, (count, 1)), ages, aligned_age)
        # By now the held inputs have come through every lag, so the rest of the gap is one long step.
        age = state.age + missing * every
        decay = self._decay ** (missing - count)
        gain = 1 - decay + self._time_in_window(ages[-1], age, aligned_age)
        gap = missing * every
        return state._replace(
            age=age,
            values=decay * values[-1] + gain * held[self._inputs],
            history=history,
            recovered_at=max(state.recovered_at, time + min(gap, self.spec.warm_up)),
            bridged=state.bridged + gap,
        )

    def _filter(self, state: FilterState, z: Array, age: PerScan, aligned_age: PerScan) -> tuple[Array, Array]:
        """The features at each scan, and the history after the last."""
        history = np.concatenate((state.history, z if z.ndim > 1 else z[None]))
        places = _places_in_block(self._places.tobytes(), self._width, len(z)) if is_block(age) else self._places
        values = history.take(places)
        if self.spec.integrates:
            early, late = as_column(previous(age, state.age)), as_column(age)
            values *= self._gain + self._time_in_window(early, late, as_column(aligned_age))
        else:
            values *= self._gain
        if self._recursive:
            decay_in_place(values, self._decay, state.values)
        return values, history[-self._depth :]

    def _time_in_window(self, early: PerScan, late: PerScan, aligned_age: PerScan) -> Array:
        if aligned_age is not None:
            is_open = (self._opens <= aligned_age) & (aligned_age < self._closes)
            return np.asarray(np.maximum(late - early, 0.0) * is_open)
        inside: Array = np.maximum(np.minimum(late, self._closes) - np.maximum(early, self._opens), 0.0)
        return inside


@lru_cache(4)  # they take longer to work out than to use, and most blocks are of one length
def _places_in_block(first_places: bytes, width: int, scans: int) -> Indices:
    return np.frombuffer(first_places, np.intp) + width * np.arange(scans)[:, None]
