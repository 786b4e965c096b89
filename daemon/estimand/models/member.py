"""One predictor per mode, and the Kalman filter that corrects them by lab results.

A lab result is  y = φ(x)·(w + δw) + shift + s(age)·(r + noise).  The weights w are frozen, and φ·w is the
uncorrected value. The filter's state is (shift, r, δw): r is the ARMA residual, δw is there only in an adaptive
member, and the shift moves only by the bias update or once labs have confirmed a jump.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from estimand.models.arma import Arma
from estimand.models.basis import Array, Basis, Indices
from estimand.models.local_pls import LocalPredictor
from estimand.models.mode_map import ModeMap

SURPRISE_LIMIT = 3.0  # standard deviations


@dataclass(frozen=True, eq=False)
class KalmanState:
    """The filter's state just after its last lab."""

    mean: Array
    covariance: Array


class BasisOutput(NamedTuple):
    """What a member makes of one scan, whatever the labs say."""

    uncorrected: float
    columns: Array
    missed: float
    spread: float


class TimeSinceLab(NamedTuple):
    """The way from the last lab to a scan."""

    elapsed: float
    new_batch: bool
    """The residual starts afresh, and `elapsed` counts from the batch's start."""


@dataclass(frozen=True, eq=False)
class Member:
    name: str
    features: Indices
    modes: ModeMap
    parts: tuple[Basis | LocalPredictor, ...]
    """One a mode. A local predictor counts as a basis of one column, its prediction."""
    weights: Array
    spreads: Array
    """The residual's size in each mode."""
    residual: Arma
    corrects: bool = True
    adaptive: bool = False
    bias_gain: float = 0.0
    """Above zero, the plain bias update takes the filter's place."""
    rate_span: float = 0.0
    """Above zero, the basis gives a rate: it is summed over the batch, in units of this time."""
    relative_noise: float = 0.0
    """The variance of lab noise that grows with the value's distance from `zero`."""
    zero: float = 0.0

    @cached_property
    def offsets(self) -> list[int]:
        return [0, *accumulate(part.size if isinstance(part, Basis) else 1 for part in self.parts)]

    @cached_property
    def _split(self) -> int:
        return 1 + len(self.residual.readout)

    def expand(self, row: Array, age: float) -> tuple[Array, float, float]:
        """The blended basis columns of all modes, the variance that they miss, and the residual's size."""
        x = row.take(self.features)
        if len(self.parts) == 1:
            columns, lost = _evaluate(self.parts[0], x)
            return columns, float(lost), self.spreads.item()
        columns, missed, spread = np.zeros(self.offsets[-1]), 0.0, 0.0
        for mode, share in self.modes.shares(age):
            own, lost = _evaluate(self.parts[mode], x)
            columns[self.offsets[mode] : self.offsets[mode + 1]] = share * own
            missed += share * float(lost)
            spread += share * self.spreads.item(mode)
        return columns, missed, spread

    def expand_all(self, x: Array, ages: Array) -> tuple[Array, Array, Array]:
        """`expand` for many rows of this member's own features."""
        shares = np.zeros((len(x), len(self.parts)))
        for row, age in enumerate(ages.tolist()):
            for mode, share in self.modes.shares(age):
                shares[row, mode] = share
        columns, missed = np.zeros((len(x), self.offsets[-1])), np.zeros(len(x))
        for mode, part in enumerate(self.parts):
            if len(rows := np.flatnonzero(shares[:, mode])):
                own, lost = _evaluate(part, x[rows])
                columns[rows, self.offsets[mode] : self.offsets[mode + 1]] = shares[rows, mode, None] * own
                missed[rows] += shares[rows, mode] * lost
        return columns, missed, shares @ self.spreads

    def view(self, row: Array, age: float, total: Array) -> BasisOutput:
        """`total` is the sum of `expand` over the batch so far; only a rate member has one."""
        columns, missed, spread = (np.append(total, 1.0), 0.0, 1.0) if self.rate_span else self.expand(row, age)
        return BasisOutput(float(columns.dot(self.weights)), columns, missed, spread)

    def blank(self) -> KalmanState:
        """No lab yet, and no doubt about the weights."""
        size = self._split + self.adaptive * len(self.weights)
        covariance = np.zeros((size, size))
        covariance[1 : self._split, 1 : self._split] = self.residual.start()
        return KalmanState(np.zeros(size), covariance)

    def forecast(self, track: KalmanState, view: BasisOutput, lapse: TimeSinceLab) -> tuple[float, float]:
        """The mean and variance of a lab result."""
        # Moving the readout back in time is far cheaper than moving the covariance forward.
        spread, head, added = view.spread, [1.0], 0.0
        if lapse.new_batch:
            head, readout = [0.0] * self._split, self.residual.readout
            added = float(readout.dot(self.step(lapse)[1]).dot(readout))
        else:
            for component in self.residual.components:
                row, own = component.ahead(lapse.elapsed)
                for entry in row:
                    head.append(spread * entry)
                added += own
        readout = np.empty(len(track.mean))
        readout[: self._split] = head
        if self.adaptive:
            readout[self._split :] = view.columns
        mean = view.uncorrected + float(readout.dot(track.mean))
        doubt = abs(float(readout.dot(track.covariance).dot(readout)))  # rounding can take it just below zero
        return mean, doubt + spread * spread * added + self.noise(view, mean)

    def fold(
        self, track: KalmanState, view: BasisOutput, lapse: TimeSinceLab, value: float, stretch: float, jump: bool
    ) -> KalmanState:
        """Take a lab result. `stretch` is how much larger errors run than the filter's own variance says."""
        split, move, added = self._split, *self.step(lapse)
        mean, covariance, residual = track.mean.copy(), track.covariance.copy(), slice(1, split)
        mean[residual] = move @ mean[residual]
        covariance[residual] = move @ covariance[residual]
        covariance[:, residual] = covariance[:, residual] @ move.T
        covariance[residual, residual] += added
        if lapse.new_batch:
            mean[0] = covariance[0] = covariance[:, 0] = 0.0
        readout = np.concatenate([[1.0], view.spread * self.residual.readout, view.columns if self.adaptive else []])
        expected = view.uncorrected + float(readout @ mean)
        surprise = value - expected
        if jump and self.corrects and not self.bias_gain:
            covariance[0, 0] += surprise**2
        reach = covariance @ readout
        variance = abs(float(readout @ reach)) + self.noise(view, expected)
        if not jump:
            limit = SURPRISE_LIMIT * math.sqrt(variance) * max(stretch, 1.0)
            surprise = min(max(surprise, -limit), limit)
        if self.bias_gain:
            mean[0] += self.bias_gain * surprise
            return KalmanState(mean, covariance)
        covariance -= np.outer(reach, reach) / variance
        return KalmanState(mean + reach * (surprise / variance), covariance)

    def noise(self, view: BasisOutput, level: float) -> float:
        # A frozen member's residual was fitted to held-out errors, which hold what its basis misses.
        return (
            view.spread**2 * self.residual.noise
            + view.missed * self.adaptive
            + self.relative_noise * (level - self.zero) ** 2
        )

    def step(self, lapse: TimeSinceLab) -> tuple[Array, Array]:
        move, added = self.residual.step(lapse.elapsed)
        if lapse.new_batch:
            return np.zeros_like(move), move @ self.residual.start() @ move.T + added
        return move, added


def _evaluate(part: Basis | LocalPredictor, x: Array) -> tuple[Array, Array]:
    if isinstance(part, Basis):
        return part(x)
    mean = np.asarray(part.predict(x)[0])
    return mean[..., None], np.zeros(mean.shape)
