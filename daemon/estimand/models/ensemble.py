"""The blend of a model's members, and its forecast with a calibrated interval. ensemble_update.py takes the labs.

Each member forecasts the lab result. The estimate is their weighted mean, and a member's weight falls with its recent
squared error, every lab being scored before it is used. A member that falls far behind has no weight, and so costs a
scan nothing, but it still takes every lab and can come back. The interval comes from the members' own variances and
their disagreement, times a scale that each lab nudges until nine labs in ten fall inside.

The members learn only what a `base` formula and the grade's own effects leave unexplained. Both are added to each
member's output.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimand.models.basis import Array
from estimand.models.grades import GradeEffects
from estimand.models.kalman import KalmanState
from estimand.models.member import BasisOutput, Member, TimeSinceLab
from estimand.models.per_scan import PerScan, anywhere, as_column, clip, end_to_end, is_block, plain, running_sum
from estimand.models.scan_features import ScanFeatures

COVERAGE = 0.9
NORMAL_QUANTILE = 1.6448536269514722  # half the interval, in standard deviations
SHARPNESS = 2  # a member's weight falls with this power of its mean squared error
MIN_WEIGHT = 0.01  # a smaller one counts as zero; it fades from twice this, so that the estimate makes no step
PAUSE_WAITS = 5, 100  # usual waits for a lab, between which the doubt about the level grows to its full size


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
        weights = weights or self.weights_without_labs
        places = [at for at, weight in enumerate(weights) if anywhere(weight > 0)]
        pairs = zip(places, self.outputs(features, places), strict=True)
        return sum(weights[at] * output.uncorrected for at, output in pairs)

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
            outputs = of_grade(outputs, state, features)
        elif self.grades:
            variance = plain(np.square(outputs[0].grade_columns).dot(self.grades.prior))
        for at, output in zip(places, outputs, strict=True):
            mean, own_variance = self.members[at].forecast(state.kalman_states[at], output, since_lab)
            means.append(mean)
            value += weights[at] * mean
            uncorrected += frozen_weights[at] * output.uncorrected
            variance += weights[at] * own_variance
        variance += self.doubt_after_pause(since_lab)
        for at, mean in zip(places, means, strict=True):
            variance += weights[at] * (mean - value) ** 2  # the members' disagreement
        return Forecast(value, clip(interval_scale * variance**0.5, self.min_std, math.inf), uncorrected, means)

    def doubt_after_pause(self, since_lab: TimeSinceLab) -> PerScan:
        """The variance that the level has gained."""
        if not self.level_variance or self.resets_per_batch:
            return 0.0
        short, long = PAUSE_WAITS
        return self.level_variance * clip((since_lab.elapsed / self.usual_wait - short) / (long - short), 0.0, 1.0)


def of_grade(outputs: list[BasisOutput], state: EnsembleState, features: ScanFeatures) -> list[BasisOutput]:
    """With the place of the scan's grade in the members' states."""
    place = state.grades.index(features.grade)
    return [output._replace(grade_place=place) for output in outputs]
