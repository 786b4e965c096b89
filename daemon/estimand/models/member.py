"""One member of the ensemble: a regression for each mode, and the Kalman filter that corrects them by lab results.

The member takes a lab result to be

    y = φ(x)·(w + δw) + bias + s(age)·(r + white noise)

where φ is the basis, a row of functions of the features x. The weights w are frozen at the fit, and φ·w is the
uncorrected value. The rest is the Kalman filter's state, (bias, r, δw):

- r is the ARMA residual, scaled by s in each mode. It alone moves with time.
- δw is what the labs since the fit have taught about the weights. Only an adaptive member has it.
- The bias moves only by the plain bias update, or where the ensemble has put the level in doubt.

So F = diag(1, F of the residual, I) and H = (1, s·H of the residual, φ), and the filter measures y − φ·w. A new batch
sets the bias and r back to zero.

With grades, the state ends in a block for each grade: what the labs have added to its `GradeEffects`. H has that
grade's columns under its own block, so each grade remembers its own correction.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from estimand.models import kalman
from estimand.models.arma import Arma, Matrix, block_diagonal
from estimand.models.basis import Array, Basis, Indices
from estimand.models.gain_limits import GainLimits
from estimand.models.kalman import KalmanState
from estimand.models.local_pls import LocalPredictor
from estimand.models.mode_map import ModeMap
from estimand.models.per_scan import PerScan, joined, plain

MAX_INNOVATION = 3.0  # standard deviations; a lab that is further off counts as if it were this far


class BasisOutput(NamedTuple):
    """What a member makes of a scan's features, whatever the labs say."""

    uncorrected: PerScan
    columns: PerScan
    """φ(x)."""
    approximation_variance: PerScan
    """Of the part of a Gaussian process that the basis cannot express."""
    residual_scale: PerScan
    """s(age)."""
    grade_columns: PerScan = None
    grade_place: int | None = None
    """Of the scan's grade among the state's blocks; None where it has none."""

    def at(self, row: int) -> "BasisOutput":
        """One scan of a block."""
        return BasisOutput._make(part[row] if isinstance(part, np.ndarray) else part for part in self)


class TimeSinceLab(NamedTuple):
    """How far a scan lies from the last lab's sample."""

    elapsed: PerScan
    new_batch: bool
    """The residual starts afresh, and `elapsed` counts from the batch's start."""


class Measurement(NamedTuple):
    """A lab result in standardised units, and how the ensemble wants it taken."""

    value: float
    extra_noise: float = 0.0
    """A variance on top of the lab's usual one."""
    level_doubt: float = 0.0
    """A variance by which the level may have moved since the last lab."""
    jump: bool = False
    """The next lab has confirmed it, so it counts in full however far off it is."""
    grade_doubt: float = 0.0
    """A variance by which the grade's own offset may have moved."""
    shared: float = 0.5
    """The part of `level_doubt`, or of a jump, that is taken to hold for all grades."""
    first_of_grade: bool = False
    """It sets the grade's offset."""


@dataclass(frozen=True, eq=False)
class Member:
    """The fitted part of a member, which never changes. What the labs teach is in a `KalmanState`."""

    name: str
    feature_columns: Indices
    """Which entries of a feature row it reads."""
    modes: ModeMap
    bases: tuple[Basis | LocalPredictor, ...]
    """One a mode, and then any that all modes share. A local predictor is a basis of one column, its prediction."""
    weights: Array
    residual_scales: Array
    """One a mode."""
    residual: Arma
    corrects: bool = True
    """False under `correction: none`. It is the same for all members of an ensemble."""
    adaptive: bool = False
    bias_gain: float = 0.0
    """Above zero, the plain bias update takes the filter's place."""
    rate_span: float = 0.0
    """Above zero, the basis gives a rate: it is summed over the batch, in units of this time."""
    relative_noise: float = 0.0
    """The variance of lab noise that grows with the value's distance from `zero`."""
    zero: float = 0.0
    """A lab result of zero, in standardised units."""
    gain_limits: GainLimits | None = None

    @cached_property
    def offsets(self) -> list[int]:
        """Where each mode's columns start, and where the last one's end."""
        return [0, *accumulate(basis.size for basis in self.bases)]

    @cached_property
    def _bias_and_residual_size(self) -> int:
        """The entries of the state before δw."""
        return 1 + len(self.residual.H)

    @cached_property
    def _size(self) -> int:
        return self._bias_and_residual_size + (len(self.weights) if self.adaptive else 0)

    def expand(self, x: Array, age: PerScan) -> tuple[Array, PerScan, PerScan]:
        """For this member's own features: the blended columns of all modes, their residual variance, and s(age)."""
        if len(self.bases) == 1:
            columns, variance = self.bases[0](x)
            return columns, variance, self.residual_scales.item()
        mode_weights = self.modes.weights(age)
        rows = x.reshape(-1, x.shape[-1])
        by_row = np.ones((len(rows), len(self.bases)))
        by_row[:, : len(self.modes)] = mode_weights
        columns, variance = np.zeros((len(rows), self.offsets[-1])), np.zeros(len(rows))
        for mode in np.flatnonzero(by_row.any(axis=0)).tolist():
            active = np.flatnonzero(by_row[:, mode])
            weight = by_row[active, mode]
            own_columns, own_variance = self.bases[mode](rows[active])
            columns[active, self.offsets[mode] : self.offsets[mode + 1]] = weight[:, None] * own_columns
            variance[active] += weight * own_variance
        if x.ndim == 1:
            columns, variance = columns[0], variance[0]
        return columns, variance, mode_weights.dot(self.residual_scales)

    def output(self, row: Array, age: PerScan, rate_totals: Array) -> BasisOutput:
        """`rate_totals` is the sum of the columns over the batch so far; only a rate member has any."""
        if self.rate_span:
            constant = np.ones((*rate_totals.shape[:-1], 1))
            columns, variance, scale = np.concatenate([rate_totals, constant], axis=-1), 0.0, 1.0
        else:
            columns, variance, scale = self.expand(row.take(self.feature_columns, -1), age)
        return BasisOutput(plain(columns.dot(self.weights)), columns, variance, scale)

    def blank_state(self) -> KalmanState:
        """No lab yet, and no doubt about the weights."""
        covariance = np.zeros((self._size, self._size))
        covariance[1 : self._bias_and_residual_size, 1 : self._bias_and_residual_size] = (
            self.residual.initial_covariance()
        )
        return KalmanState(np.zeros(self._size), covariance)

    def with_grade(self, state: KalmanState, covariance: Array) -> KalmanState:
        """With a block for one more grade, whose effects have that covariance."""
        size, more = len(state.mean), len(covariance)
        grown = np.pad(state.covariance, (0, more))
        if self.corrects and not self.bias_gain:
            grown[size:, size:] = covariance
        return KalmanState(np.pad(state.mean, (0, more)), grown)

    def for_another_unit(self, state: KalmanState, level_variance: float) -> KalmanState:
        """Without the bias and the residual, which were one unit's own, and with that much doubt about the level."""
        own, mean, covariance = slice(self._bias_and_residual_size), state.mean.copy(), state.covariance.copy()
        mean[own], covariance[own], covariance[:, own] = 0.0, 0.0, 0.0
        covariance[own, own] = self.blank_state().covariance[own, own]
        level = np.zeros(len(mean))
        if self.adaptive:  # the constant columns, whose weights outlast a batch
            constants = self.offsets[-1:] if self.rate_span else self.offsets[: len(self.modes)]
            level[own.stop + np.array(constants)] = 1.0
        elif self.corrects and not self.bias_gain:
            level[0] = 1.0
        return KalmanState(mean, covariance + level_variance * np.outer(level, level))

    def learnt_weights(self, state: KalmanState) -> Array:
        """w + δw"""
        return self.weights + state.mean[self._bias_and_residual_size : self._size] if self.adaptive else self.weights

    def transitions(self, since_lab: TimeSinceLab) -> list[tuple[Matrix, Matrix]]:
        """F and Q of each component of the residual."""
        if since_lab.new_batch:
            return [component.restart(since_lab.elapsed) for component in self.residual.components]
        return [component.transition(since_lab.elapsed) for component in self.residual.components]

    def forecast(self, state: KalmanState, output: BasisOutput, since_lab: TimeSinceLab) -> tuple[PerScan, PerScan]:
        """The mean and variance of a lab result.

        They are H F x and H F P Fᵀ Hᵀ + H Q Hᵀ + R. To form the row H F is far cheaper than to move P forward.
        """
        scale = output.residual_scale
        leading = [0.0 if since_lab.new_batch else 1.0]
        HQHt = 0.0
        for F, Q in self.transitions(since_lab):
            for entry in F[0]:
                leading.append(scale * entry)
            HQHt += scale * scale * Q[0][0]
        if len(state.mean) == 1:  # the bias alone, which is quicker without numpy
            correction, state_variance = leading[0] * state.mean.item(), leading[0] * abs(state.covariance.item())
        else:
            correction, state_variance = kalman.project(state, self._state_row(leading, output, len(state.mean)))
        mean = output.uncorrected + correction
        return mean, state_variance + HQHt + self.R(output, mean)

    def update(
        self,
        state: KalmanState,
        output: BasisOutput,
        since_lab: TimeSinceLab,
        lab: Measurement,
        interval_scale: float = 1.0,
    ) -> KalmanState:
        """Take one lab result. `interval_scale` is how much larger errors run than the filter's own variance says."""
        transitions = self.transitions(since_lab)
        F = block_diagonal([((0.0 if since_lab.new_batch else 1.0,),), *(F for F, _ in transitions)])
        Q = block_diagonal([((0.0,),), *(Q for _, Q in transitions)])
        state = kalman.predict(state, F, Q)

        H = self._state_row([1.0, *(output.residual_scale * self.residual.H)], output, len(state.mean))
        expected = output.uncorrected + H.dot(state.mean)
        innovation = float(lab.value - expected)
        own_offset = 0 if output.grade_place is None else self._grade_start(output)
        if self.corrects and not self.bias_gain:
            # Doubt about the level, as large as a jump, makes the level take nearly all of it. The next grade's labs
            # will show whether it has moved for all grades or for this one.
            level_doubt = innovation**2 if lab.jump else lab.level_doubt
            state.covariance[0, 0] += lab.shared * level_doubt
            state.covariance[own_offset, own_offset] += (1 - lab.shared) * level_doubt + lab.grade_doubt
            if lab.first_of_grade:
                state.covariance[own_offset, own_offset] += innovation**2
        gain = kalman.gain(state, H, float(self.R(output, expected)) + lab.extra_noise)
        if not (lab.jump or lab.first_of_grade):
            limit = MAX_INNOVATION * math.sqrt(gain.S) * max(interval_scale, 1.0)
            innovation = min(max(innovation, -limit), limit)
        if self.bias_gain:
            bias_gain = 1.0 if lab.first_of_grade else self.bias_gain
            state.mean[own_offset] += bias_gain * innovation * (1 - lab.extra_noise / gain.S)
            return state
        state = kalman.update(state, gain, innovation)
        if self.gain_limits and self.adaptive:
            return self.gain_limits.enforce(state, self._bias_and_residual_size, self.weights)
        return state

    def R(self, output: BasisOutput, level: PerScan) -> PerScan:
        """The variance of the measurement noise, for a lab result near that level."""
        variance = output.residual_scale**2 * self.residual.noise
        # A frozen member's residual was fitted to held-out errors, which already hold what its basis misses.
        if self.adaptive:
            variance = variance + output.approximation_variance
        if self.relative_noise:
            variance = variance + self.relative_noise * (level - self.zero) ** 2
        return variance

    def _grade_start(self, output: BasisOutput) -> int:
        return self._size + (output.grade_place or 0) * int(output.grade_columns.shape[-1])

    def _state_row(self, leading: list[PerScan], output: BasisOutput, size: int) -> Array:
        """A row as long as the state: the entries for the bias and the residual, and then φ where there is δw."""
        row: Array = joined(leading, output.columns if self.adaptive else output.columns[..., :0])
        if size > self._size:
            row = np.concatenate([row, np.zeros((*row.shape[:-1], size - self._size))], axis=-1)
        if output.grade_place is not None:
            start = self._grade_start(output)
            row[..., start : start + output.grade_columns.shape[-1]] = output.grade_columns
        return row
