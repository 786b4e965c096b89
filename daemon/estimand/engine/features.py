"""Causal features of the inputs: lags, first-order filters, running integrals and the batch age."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimand.models.basis import Array, Scaling

BRIDGED_SHARE = 0.05  # of a batch; with more of it made up, its integrals are in doubt


@dataclass(frozen=True)
class Feature:
    input: int
    lag: float = 0.0
    tau: float = 0.0
    window: tuple[float, float] | None = None
    """Where given, the term is no filter but the integral between these batch ages."""


@dataclass(frozen=True, eq=False)
class FeatureSpec:
    """A row has one feature a term, and the batch age last."""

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
    def integrates(self) -> bool:
        return any(term.window for term in self.terms)


@dataclass(eq=False)
class FilterState:
    time: float = -math.inf
    key: float = math.nan
    age: float = 0.0
    values: Array = field(default_factory=lambda: np.zeros(0))
    ring: Array = field(default_factory=lambda: np.zeros((0, 0)))
    """The scaled inputs of the last scans."""
    head: int = 0
    warm_at: float = 0.0
    healed_at: float = 0.0
    bridged: float = 0.0
    """The time in this batch for which held values stood in."""

    def shift(self, step: float) -> None:
        self.time += step
        self.warm_at += step
        self.healed_at += step


class FeatureRow(NamedTuple):
    row: Array
    elapsed: float
    restarted: bool


class FilterBank:
    def __init__(self, recipe: FeatureSpec) -> None:
        self.recipe, self.state = recipe, FilterState()
        terms, every = recipe.terms, recipe.every
        self._inputs = np.array([term.input for term in terms])
        lags, self._width = np.array([round(term.lag / every) for term in terms]), len(recipe.scaling.centre)
        self._depth = int(lags.max()) + 1
        self._places = self._inputs - lags * self._width  # in the flat ring, counted from its head
        self._sums = np.array([term.window is not None for term in terms])
        self._opens, self._closes = np.array([term.window or (0.0, 0.0) for term in terms]).T
        kept = np.array([math.exp(-every / term.tau) if term.tau else 0.0 for term in terms])
        self._decay = np.where(self._sums, 1.0, kept)

    def advance(self, time: float, x: Array, serial: float, age: float) -> FeatureRow:
        """Take a scan's inputs. Scans left out since the last call are bridged with the values of that call."""
        state, every, z = self.state, self.recipe.every, self.recipe.scaling(x)
        gap = time - state.time - every
        # A batch whose age leaps has had its start corrected, so its integrals begin again.
        leapt = abs(age - state.age - gap - every) > max(3 * every, BRIDGED_SHARE * age)
        if serial != state.key or (leapt if serial else gap > 5 * self.recipe.memory):
            self._restart(time, z, serial, age)
            return FeatureRow(np.append(self.state.values, age), age, True)
        if (skipped := round(gap / every)) > 0:
            self._bridge(skipped)
            state.bridged += gap
            state.healed_at = max(state.healed_at, time + min(gap, self.recipe.memory, self.recipe.settling))
        self._push(z, age, 1)
        state.time = time
        row = np.empty(len(state.values) + 1)
        row[:-1], row[-1] = state.values, age
        return FeatureRow(row, max(gap, 0.0) + every, False)

    @property
    def warming(self) -> bool:
        return self.state.time < self.state.warm_at

    @property
    def bridging(self) -> bool:
        state = self.state
        return state.time < state.healed_at or (self.recipe.integrates and state.bridged > BRIDGED_SHARE * state.age)

    def _restart(self, time: float, z: Array, serial: float, age: float) -> None:
        values = z[self._inputs] * np.where(self._sums, self._covered(0.0, age), 1.0)
        self.state = FilterState(time, serial, age, values, np.tile(z, (self._depth, 1)))
        # A batch's filters started like this in training too, so they need no warming.
        unseen = age * (age > 2 * self.recipe.every) if serial else math.inf
        self.state.warm_at = time + min(unseen, self.recipe.memory, self.recipe.settling)
        self.state.bridged = unseen if serial else 0.0

    def _bridge(self, scans: int) -> None:
        state, every = self.state, self.recipe.every
        held = state.ring[state.head].copy()
        for _ in range(min(scans, self._depth)):
            self._push(held, state.age + every, 1)
        if (rest := scans - self._depth) > 0:
            self._push(held, state.age + rest * every, rest)

    def _push(self, z: Array, age: float, scans: int) -> None:
        state = self.state
        state.head = head = (state.head + 1) % self._depth
        state.ring[head] = z
        delayed = state.ring.take(self._places + head * self._width if head else self._places)
        values = state.values
        values -= delayed
        values *= self._decay if scans == 1 else self._decay**scans
        values += delayed
        if self.recipe.integrates:
            values += delayed * self._covered(state.age, age)
        state.age = age

    def _covered(self, early: float, late: float) -> Array:
        covered: Array = np.maximum(np.minimum(late, self._closes) - np.maximum(early, self._opens), 0.0)
        return covered
