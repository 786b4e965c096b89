"""The blend of a model's members, with a calibrated interval and a guard against bad labs.

Each member forecasts the lab result. The estimate is their weighted mean, and a member's weight falls with its recent
squared error, every lab being scored before it is used. The interval comes from the members' own variances and their
disagreement, times a scale that each lab nudges until nine labs in ten fall inside.

A lab far outside the interval is held back as an outlier. If the next one is off by about as much, the quality has
jumped, and both are used. The state from before the jump is kept as a fallback until a third lab has decided.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from estimand.models.basis import Array
from estimand.models.kalman import KalmanState
from estimand.models.member import MAX_INNOVATION, BasisOutput, Member, TimeSinceLab
from estimand.models.per_scan import PerScan, as_column, clip, is_block, running_sum

COVERAGE = 0.9
NORMAL_QUANTILE = 1.6448536269514722  # half the interval, in standard deviations
FORGETTING = 0.97  # of a member's past squared errors, for each lab
SHARPNESS = 2  # a member's weight falls with this power of its mean squared error
CALIBRATION_STEP = 0.08  # a lab outside the interval widens it by nine times what one inside narrows it
MIN_INTERVAL_SCALE = 0.05
OUTLIER = 6.0  # standard deviations, beyond which a lab waits for the next one to confirm it


class ScanFeatures(NamedTuple):
    """A model's features at one scan, or over a block of one batch. It is all that a lab needs to know of its scan."""

    time: PerScan
    batch_key: float
    """Any number that is the same throughout a batch and differs between batches; 0 for a continuous unit."""
    age: PerScan
    row: Array
    rate_totals: Array
    """The time integral over the batch of each rate member's basis, concatenated."""
    unreliable: PerScan = False
    """Its inputs or filters may be wrong, and then so is what a lab teaches."""

    def at(self, index: int) -> "ScanFeatures":
        """One scan of a block."""
        if not is_block(self.time):
            return self
        unreliable = self.unreliable[index] if is_block(self.unreliable) else self.unreliable
        row, rate_totals = self.row[index].copy(), self.rate_totals[index].copy()
        return ScanFeatures(
            self.time.item(index), self.batch_key, self.age.item(index), row, rate_totals, bool(unreliable)
        )


@dataclass(frozen=True, eq=False)
class HeldOutlier:
    """A lab result that waits for the next one to confirm it."""

    features: ScanFeatures
    value: float
    error: float


@dataclass(frozen=True, eq=False)
class EnsembleState:
    """What the labs so far have taught."""

    time: float
    batch_key: float
    """These two are of the last lab's scan."""
    kalman_states: tuple[KalmanState, ...]
    recent_mse: Array
    """Each member's recent mean squared error."""
    interval_scale: float
    """The factor that makes the members' standard deviation give an honest interval."""
    outlier: HeldOutlier | None = None
    fallback: "EnsembleState | None" = None
    """The state from before a jump, or before large errors at unreliable inputs, until a sound lab decides."""


class Forecast(NamedTuple):
    """Of a lab result, in standardised units."""

    value: PerScan
    std: PerScan
    uncorrected: PerScan
    member_values: list[PerScan]


class UpdateResult(NamedTuple):
    """What one lab result did."""

    state: EnsembleState
    forecast: Forecast
    """Made without the lab."""
    confirmed: bool
    """It bore out the outlier before it."""
    undone_after: float
    """It showed that the labs after this time were wrong; infinite where it did not."""


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The fitted part of the blend, which never changes."""

    members: tuple[Member, ...]
    priors: Array
    usual_wait: float
    """How old the last lab's sample usually gets before the next is known."""
    errors_without_labs: Array
    interval_scale_without_labs: float
    """These two take over from the state's own as the last lab ages."""
    resets_per_batch: bool
    """Whether the residual belongs to one batch."""
    min_std: float = 1e-6
    """From the labs' rounding. A run of equal results must not shrink the interval to nothing."""

    @cached_property
    def _rate_columns(self) -> list[slice]:
        """Each member's part of the rate totals."""
        ends = accumulate((member.offsets[-1] if member.rate_span else 0 for member in self.members), initial=0)
        return [slice(start, stop) for start, stop in pairwise(ends)]

    def zero_totals(self) -> Array:
        return np.zeros(self._rate_columns[-1].stop)

    def integrate_rates(self, totals: Array, row: Array, age: PerScan, elapsed: PerScan) -> Array:
        """The rate totals at each scan, from those before them. `elapsed` is the time that each scan stands for."""
        if not len(totals):
            return row[..., :0]
        steps = [
            member.expand(row.take(member.feature_columns, axis=-1), age)[0] * as_column(elapsed / member.rate_span)
            for member in self.members
            if member.rate_span
        ]
        sums: Array = running_sum(np.concatenate(steps, axis=-1), totals)
        return sums

    def outputs(self, features: ScanFeatures) -> list[BasisOutput]:
        """The half of a forecast that does not depend on the labs."""
        return [
            member.output(features.row, features.age, features.rate_totals[..., columns])
            for member, columns in zip(self.members, self._rate_columns, strict=True)
        ]

    def time_since_lab(self, state: EnsembleState, features: ScanFeatures) -> TimeSinceLab:
        if self.resets_per_batch and features.batch_key != state.batch_key:
            return TimeSinceLab(features.age, new_batch=True)
        return TimeSinceLab(abs(features.time - state.time), new_batch=False)

    def weights_and_scale(self, state: EnsembleState, since_lab: PerScan) -> tuple[list[PerScan], PerScan]:
        """The members' weights, and the interval's scale.

        From one usual wait after the last lab to five, both pass over to the values that were measured without labs.
        """
        lateness = clip((since_lab / self.usual_wait - 1) / 4, 0.0, 1.0)
        scale = state.interval_scale + lateness * (self.interval_scale_without_labs - state.interval_scale)
        if len(self.members) == 1:
            return [1.0], scale
        merits = [
            prior / (recent + lateness * (without_labs - recent) + 1e-30) ** SHARPNESS
            for prior, recent, without_labs in zip(
                self.priors.tolist(), state.recent_mse.tolist(), self.errors_without_labs.tolist(), strict=True
            )
        ]
        total = sum(merits)
        return [merit / total for merit in merits], scale

    def forecast(
        self, state: EnsembleState, features: ScanFeatures, outputs: list[BasisOutput] | None = None
    ) -> Forecast:
        """`outputs` saves work where the caller has them already."""
        outputs = outputs or self.outputs(features)
        since_lab = self.time_since_lab(state, features)
        weights, interval_scale = self.weights_and_scale(state, since_lab.elapsed)
        means, value, uncorrected, variance = [], 0.0, 0.0, 0.0
        for member, own_state, output, weight in zip(self.members, state.kalman_states, outputs, weights, strict=True):
            mean, own_variance = member.forecast(own_state, output, since_lab)
            means.append(mean)
            value += weight * mean
            uncorrected += weight * output.uncorrected
            variance += weight * own_variance
        for mean, weight in zip(means, weights, strict=True):
            variance += weight * (mean - value) ** 2  # the members' disagreement
        return Forecast(value, clip(interval_scale * variance**0.5, self.min_std, math.inf), uncorrected, means)

    def update(
        self, state: EnsembleState, features: ScanFeatures, value: float, outputs: list[BasisOutput] | None = None
    ) -> UpdateResult:
        """Take one lab result, or hold it back as an outlier."""
        outputs = outputs or self.outputs(features)
        given = forecast = self.forecast(state, features, outputs)
        undone_after = math.inf
        if state.fallback and not features.unreliable:
            earlier = self.forecast(state.fallback, features, outputs)
            miss = abs(value - earlier.value)
            if miss < MAX_INNOVATION * earlier.std and miss < abs(value - given.value) / 2:
                state, forecast = state.fallback, earlier
                undone_after = state.time

        before, outlier, corrects = state, state.outlier, self.members[0].corrects
        error = float(value - forecast.value)
        z_score = float(abs(error) / forecast.std)
        # A jump is real when the next lab is off to the same side, and within a factor of two as far.
        confirmed = corrects and outlier is not None and 0.5 < error / outlier.error < 2
        if outlier and confirmed:
            state = self._update_members(state, outlier.features, self.outputs(outlier.features), outlier.value, True)
        if z_score > OUTLIER and not confirmed:
            state = replace(state, outlier=HeldOutlier(features, value, error))
        else:
            state = self._update_members(state, features, outputs, value, False)
            errors = _recent_errors(state.recent_mse, forecast, value) if corrects else state.recent_mse
            fallback = state.fallback if features.unreliable else None
            if confirmed or (corrects and features.unreliable and z_score > MAX_INNOVATION):
                fallback = before.fallback or replace(before, outlier=None)
            state = replace(state, recent_mse=errors, fallback=fallback)

        outside = float(z_score > NORMAL_QUANTILE)
        interval_scale = state.interval_scale * math.exp(CALIBRATION_STEP * (outside - (1 - COVERAGE)))
        state = replace(state, interval_scale=max(interval_scale, MIN_INTERVAL_SCALE))
        return UpdateResult(state, given, confirmed, undone_after)

    def _update_members(
        self, state: EnsembleState, features: ScanFeatures, outputs: list[BasisOutput], value: float, jump: bool
    ) -> EnsembleState:
        since_lab = self.time_since_lab(state, features)
        kalman_states = tuple(
            member.update(own_state, output, since_lab, value, state.interval_scale, jump=jump)
            for member, own_state, output in zip(self.members, state.kalman_states, outputs, strict=True)
        )
        return replace(
            state, time=features.time, batch_key=features.batch_key, kalman_states=kalman_states, outlier=None
        )


def _recent_errors(errors: Array, forecast: Forecast, value: float) -> Array:
    """Each member's mean squared error with one more lab, which is capped so that it cannot decide alone."""
    squares = (value - np.array(forecast.member_values)) ** 2
    capped = np.minimum(squares, MAX_INNOVATION**2 * np.maximum(errors, forecast.std**2))
    return np.asarray(errors + (1 - FORGETTING) * (capped - errors))
