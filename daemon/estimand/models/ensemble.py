"""The blend of a model's members, with a calibrated interval and a guard against bad labs.

Each member forecasts the lab result. The estimate is their weighted mean, and a member's weight falls with its recent
squared error, every lab being scored before it is used. A member that falls far behind has no weight, and so costs a
scan nothing, but it still takes every lab and can come back. The interval comes from the members' own variances and
their disagreement, times a scale that each lab nudges until nine labs in ten fall inside.

A lab far outside the interval is held back as an outlier. If the next one is off by about as much, the quality has
jumped, and both are used. The state from before the jump is kept as a fallback until a third lab has decided. A
smaller shift shows as a run of errors on one side. That, like a long pause, puts the level in doubt, so that the next
labs move it quickly.

The members learn only what a `base` formula and the grade's own effects leave unexplained. Both are added to each
member's output.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimand.models.basis import Array
from estimand.models.grades import GradeEffects
from estimand.models.kalman import KalmanState
from estimand.models.member import MAX_INNOVATION, BasisOutput, Measurement, Member, TimeSinceLab
from estimand.models.per_scan import PerScan, anywhere, as_column, clip, end_to_end, is_block, plain, running_sum
from estimand.models.scan_features import ScanFeatures

COVERAGE = 0.9
NORMAL_QUANTILE = 1.6448536269514722  # half the interval, in standard deviations
FORGETTING = 0.97  # of a member's past squared errors, for each lab
SHARPNESS = 2  # a member's weight falls with this power of its mean squared error
MIN_WEIGHT = 0.01  # a smaller one counts as zero; it fades from twice this, so that the estimate makes no step
CALIBRATION_STEP = 0.08  # a lab outside the interval widens it by nine times what one inside narrows it
MIN_INTERVAL_SCALE = 0.05
RECENT_SHARE, MAX_SCALE_RATIO = 0.1, 2.0  # the interval is at most twice what the last ten labs or so needed
SURPRISING = 3.0  # standard deviations, beyond which a lab does not bear a forecast out
OUTLIER = 6.0  # standard deviations, beyond which a lab waits for the next one to confirm it
CUSUM_SLACK, CUSUM_LIMIT = 0.5, 4.0  # the usual pair, which finds a shift of two standard deviations in three labs
CUSUM_CLIP = 2.0  # so that it takes three labs: two large errors are more often a passing upset than a shift
PAUSE_WAITS = 5, 100  # usual waits for a lab, between which the doubt about the level grows to its full size
CAMPAIGN_DOUBT = 1 / 16  # of the level's variance: how far a grade's offset may have moved since its last campaign
MAX_GRADES = 100  # that the state has room for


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
    cusum: float = 0.0
    """How far the latest labs have run to one side of their forecasts, in standard deviations."""
    recent_scale: float = math.inf
    """The root mean square of the latest errors, each over the members' own standard deviation."""
    grades: tuple[str, ...] = ()
    """Those that have a block in the members' states, in that order."""
    grade: str | None = None
    """Of the last lab."""
    single_lab_grades: tuple[str, ...] = ()
    """Those whose offset rests on one lab. If the next is far off, that is most likely why."""


@dataclass(frozen=True)
class BaseTerm:
    """The `base` formula's part of a forecast."""

    column: int
    """Of a feature row, where its value stands as it is."""
    lab_std: float
    log: bool

    def __call__(self, row: Array) -> PerScan:
        value = plain(row[..., self.column][()])
        return (np.log(clip(value, 1e-300, math.inf)) if self.log else value) / self.lab_std


class Forecast(NamedTuple):
    """Of a lab result, in standardised units."""

    value: PerScan
    std: PerScan
    uncorrected: PerScan
    """What the fit alone says."""
    member_values: list[PerScan]
    """Of those that were computed."""


class UpdateResult(NamedTuple):
    """What one lab result did."""

    state: EnsembleState
    forecast: Forecast
    """Made without the lab."""
    z_score: float
    """The size of its error, in standard deviations."""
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
    level_variance: float = 0.0
    """How far the level may have moved after a long pause, or when a run of labs is off to one side."""
    lab_step_variance: float = 1.0
    """How far the quality moves from one lab to the next."""
    base: BaseTerm | None = None
    grades: GradeEffects | None = None
    min_weight: float = MIN_WEIGHT

    @cached_property
    def weights_without_labs(self) -> list[float]:
        return self._weights((self.priors / (self.errors_without_labs + 1e-30) ** SHARPNESS).tolist())

    @cached_property
    def _rate_columns(self) -> list[slice]:
        """Each member's part of the rate totals."""
        return end_to_end(member.offsets[-1] if member.rate_span else 0 for member in self.members)

    @cached_property
    def _merits(self) -> list[tuple[float, float]]:
        """Each member's prior, and its error without labs."""
        return list(zip(self.priors.tolist(), self.errors_without_labs.tolist(), strict=True))

    def zero_totals(self) -> Array:
        return np.zeros(self._rate_columns[-1].stop)

    def integrate_rates(self, totals: Array, row: Array, age: PerScan, elapsed: PerScan) -> Array:
        """The rate totals at each scan, from those before them. `elapsed` is the time that each scan stands for."""
        if not len(totals):
            return row[:, :0] if is_block(age) else totals
        sums: Array = running_sum(self.rate_steps(row, age, elapsed), totals)
        return sums

    def rate_steps(self, row: Array, age: PerScan, elapsed: PerScan) -> Array:
        """What each scan adds to the rate totals in that time."""
        steps = [
            member.expand(row.take(member.feature_columns, axis=-1), age)[0] * as_column(elapsed / member.rate_span)
            for member in self.members
            if member.rate_span
        ]
        return np.concatenate(steps, axis=-1) if steps else row[..., :0]

    def uncorrected(self, features: ScanFeatures, weights: list[PerScan] | None = None) -> PerScan:
        """What the fit alone says. `weights` are the members', if not the fixed ones."""
        pairs = zip(weights or self.weights_without_labs, self.outputs(features), strict=True)
        return sum(weight * output.uncorrected for weight, output in pairs)

    def outputs(self, features: ScanFeatures, places: Iterable[int] | None = None) -> list[BasisOutput]:
        """The half of a forecast that does not depend on the labs, for all members or for those at `places`."""
        row, age, totals = features.row, features.age, features.rate_totals
        outputs = []
        for at in places or range(len(self.members)):
            member = self.members[at]
            outputs.append(member.output(row, age, totals[..., self._rate_columns[at]] if member.rate_span else totals))
        if not (self.base or self.grades):
            return outputs
        known, columns = self.base(features.row) if self.base else 0.0, None
        if self.grades:
            columns = self.grades.columns(features.row)
            known = known + self.grades.effect(features.grade, columns) + features.earlier_grade_offset
        return [one._replace(uncorrected=one.uncorrected + known, grade_columns=columns) for one in outputs]

    def time_since_lab(self, state: EnsembleState, features: ScanFeatures) -> TimeSinceLab:
        if self.resets_per_batch and features.batch_key != state.batch_key:
            return TimeSinceLab(features.age, True)
        return TimeSinceLab(abs(features.time - state.time), False)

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
            for (prior, without_labs), recent in zip(self._merits, state.recent_mse.tolist(), strict=True)
        ]
        return self._weights(merits), scale

    def _weights(self, merits: list[PerScan]) -> list[PerScan]:
        least = self.min_weight * sum(merits)
        kept = [clip(2 * (merit - least), 0.0, merit) for merit in merits]
        total = sum(kept)
        return [merit / total for merit in kept]

    def forecast(
        self, state: EnsembleState, features: ScanFeatures, outputs: list[BasisOutput] | None = None
    ) -> Forecast:
        """Without the members' `outputs`, it computes only those that have a weight."""
        since_lab = self.time_since_lab(state, features)
        weights, interval_scale = self.weights_and_scale(state, since_lab.elapsed)
        frozen_weights = self.weights_without_labs
        places = [at for at, weight in enumerate(weights) if outputs or frozen_weights[at] or anywhere(weight > 0)]
        outputs = outputs or self.outputs(features, places)
        means, value, uncorrected, variance = [], 0.0, 0.0, 0.0
        if features.grade in state.grades:
            outputs = _of_grade(outputs, state, features)
        elif self.grades:
            variance = plain(np.square(outputs[0].grade_columns).dot(self.grades.prior))
        for at, output in zip(places, outputs, strict=True):
            mean, own_variance = self.members[at].forecast(state.kalman_states[at], output, since_lab)
            means.append(mean)
            value += weights[at] * mean
            uncorrected += frozen_weights[at] * output.uncorrected
            variance += weights[at] * own_variance
        variance += self._doubt_after_pause(since_lab)
        for at, mean in zip(places, means, strict=True):
            variance += weights[at] * (mean - value) ** 2  # the members' disagreement
        return Forecast(value, clip(interval_scale * variance**0.5, self.min_std, math.inf), uncorrected, means)

    def update(
        self,
        state: EnsembleState,
        features: ScanFeatures,
        value: float,
        outputs: list[BasisOutput] | None = None,
        time_error: float = 0.0,
        extra_noise: float = 0.0,
    ) -> UpdateResult:
        """Take one lab result, or hold it back as an outlier.

        `time_error` is that of a guessed sample time, and `extra_noise` the variance beyond that of the usual result.
        """
        outputs = outputs or self.outputs(features)
        prior_forecast = forecast = self.forecast(state, features, outputs)
        undone_after = math.inf
        if state.fallback and not features.unreliable:
            of_fallback = self.forecast(state.fallback, features, outputs)
            miss = abs(value - of_fallback.value)
            if miss < SURPRISING * of_fallback.std and miss < abs(value - forecast.value) / 2:
                state, forecast = state.fallback, of_fallback
                undone_after = state.time

        extra_noise += self.lab_step_variance * min(time_error / self.usual_wait, 2.0)
        lab = Measurement(value, extra_noise=extra_noise)
        error = float(value - forecast.value)
        z_score = error / math.sqrt(forecast.std**2 + lab.extra_noise)
        corrects, outlier = self.members[0].corrects, state.outlier
        # A jump is real when the next lab is off to the same side, and within a factor of two as far.
        confirmed = corrects and outlier is not None and 0.5 < error / outlier.error < 2
        if self.grades and features.grade not in state.grades:
            # It can only set the grade's offset, and so says nothing of the members or the interval.
            updated = self._with_new_grade(state, features, outputs, lab)
            return UpdateResult(updated, prior_forecast, abs(z_score), False, undone_after)
        if abs(z_score) > OUTLIER and not confirmed:
            updated = replace(state, outlier=HeldOutlier(features, value, error))
        else:
            updated = state
            if outlier and confirmed:
                jump = lab._replace(value=outlier.value, jump=True)
                updated = self._update_members(state, outlier.features, self.outputs(outlier.features), jump)
            cusum = _cusum(state.cusum, min(max(z_score, -CUSUM_CLIP), CUSUM_CLIP))
            if abs(cusum) > CUSUM_LIMIT:
                lab, cusum = lab._replace(level_doubt=self.level_variance), 0.0
            updated = self._update_members(updated, features, outputs, lab)
            fallback = state.fallback if features.unreliable else None
            if confirmed or (corrects and features.unreliable and abs(z_score) > SURPRISING):
                fallback = state.fallback or replace(state, outlier=None)
            recent_mse = _recent_mse(state.recent_mse, forecast, value) if corrects else state.recent_mse
            updated = replace(updated, recent_mse=recent_mse, fallback=fallback, cusum=cusum)

        # A held lab widens the interval too. Of the error of a lab with a guessed time, only a share is the model's.
        share = forecast.std**2 / (forecast.std**2 + lab.extra_noise)
        scale_used = self.weights_and_scale(state, self.time_since_lab(state, features).elapsed)[1]
        updated = _recalibrated(updated, abs(z_score), scale_used, share)
        return UpdateResult(updated, prior_forecast, abs(z_score), confirmed, undone_after)

    def _with_new_grade(
        self, state: EnsembleState, features: ScanFeatures, outputs: list[BasisOutput], lab: Measurement
    ) -> EnsembleState:
        if not (self.grades and features.grade and self.members[0].corrects) or len(state.grades) >= MAX_GRADES:
            return state
        prior = np.diag(self.grades.prior)
        grown = tuple(
            member.with_grade(own, prior) for member, own in zip(self.members, state.kalman_states, strict=True)
        )
        state = replace(state, kalman_states=grown, grades=(*state.grades, features.grade))
        state = self._update_members(state, features, outputs, lab._replace(first_of_grade=True))
        return replace(state, single_lab_grades=(*state.single_lab_grades, features.grade))

    def _doubt_after_pause(self, since_lab: TimeSinceLab) -> PerScan:
        """The variance that the level has gained."""
        if not self.level_variance or self.resets_per_batch:
            return 0.0
        short, long = PAUSE_WAITS
        return self.level_variance * clip((since_lab.elapsed / self.usual_wait - short) / (long - short), 0.0, 1.0)

    def _update_members(
        self, state: EnsembleState, features: ScanFeatures, outputs: list[BasisOutput], lab: Measurement
    ) -> EnsembleState:
        since_lab = self.time_since_lab(state, features)
        lab = lab._replace(level_doubt=max(lab.level_doubt, self._doubt_after_pause(since_lab)))
        if features.grade in state.grades:
            outputs = _of_grade(outputs, state, features)
            if features.grade != state.grade:
                lab = lab._replace(grade_doubt=CAMPAIGN_DOUBT * self.level_variance)
            if features.grade in state.single_lab_grades:
                lab = lab._replace(shared=0.0)
                others = tuple(grade for grade in state.single_lab_grades if grade != features.grade)
                state = replace(state, single_lab_grades=others)
        kalman_states = tuple(
            member.update(own_state, output, since_lab, lab, state.interval_scale)
            for member, own_state, output in zip(self.members, state.kalman_states, outputs, strict=True)
        )
        return replace(
            state,
            time=features.time,
            batch_key=features.batch_key,
            kalman_states=kalman_states,
            outlier=None,
            grade=features.grade,
        )


def _of_grade(outputs: list[BasisOutput], state: EnsembleState, features: ScanFeatures) -> list[BasisOutput]:
    place = state.grades.index(features.grade)
    return [output._replace(grade_place=place) for output in outputs]


def _recalibrated(state: EnsembleState, z_score: float, scale_used: float, share: float) -> EnsembleState:
    """With the interval's scale moved by one lab, which was so many standard deviations off."""
    outside = float(z_score > NORMAL_QUANTILE)
    scale = state.interval_scale * math.exp(share * CALIBRATION_STEP * (outside - (1 - COVERAGE)))
    # Those steps would take hundreds of labs to narrow an interval that a fault, or a small fit, left far too wide.
    needed = min(z_score, OUTLIER) * scale_used
    recent_scale = math.sqrt(RECENT_SHARE * needed**2 + (1 - RECENT_SHARE) * state.recent_scale**2)
    scale = max(min(scale, MAX_SCALE_RATIO * recent_scale), MIN_INTERVAL_SCALE)
    return replace(state, interval_scale=scale, recent_scale=recent_scale)


def _cusum(before: float, z: float) -> float:
    """Errors on one side add up, each less some slack. One well on the other side starts the sum there."""
    above, below = max(before, 0.0) + z - CUSUM_SLACK, min(before, 0.0) + z + CUSUM_SLACK
    return max(above, 0.0) if above > -below else min(below, 0.0)


def _recent_mse(errors: Array, forecast: Forecast, value: float) -> Array:
    """Each member's mean squared error with one more lab, which is capped so that it cannot decide alone."""
    squares = (value - np.array(forecast.member_values)) ** 2
    capped = np.minimum(squares, MAX_INNOVATION**2 * np.maximum(errors, forecast.std**2))
    return np.asarray(errors + (1 - FORGETTING) * (capped - errors))
