"""What one lab result does to the ensemble's state, with a guard against bad labs.

A lab far outside the interval is held back as an outlier. If the next one is off by about as much, the quality has
jumped, and both are used. The state from before the jump is kept as a fallback until a third lab has decided. A
smaller shift shows as a run of errors on one side. That, like a long pause, puts the level in doubt, so that the next
labs move it quickly.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimand.models.basis import Array
from estimand.models.ensemble import COVERAGE, NORMAL_QUANTILE, Ensemble, EnsembleState, Forecast, HeldOutlier, of_grade
from estimand.models.member import MAX_INNOVATION, BasisOutput, Measurement
from estimand.models.scan_features import ScanFeatures

FORGETTING = 0.97  # of a member's past squared errors, for each lab
CALIBRATION_STEP = 0.08  # a lab outside the interval widens it by nine times what one inside narrows it
MIN_INTERVAL_SCALE = 0.05
RECENT_SHARE, MAX_SCALE_RATIO = 0.1, 2.0  # the interval is at most twice what the last ten labs or so needed
SURPRISING = 3.0  # standard deviations, beyond which a lab does not bear a forecast out
OUTLIER = 6.0  # standard deviations, beyond which a lab waits for the next one to confirm it
CUSUM_SLACK, CUSUM_LIMIT = 0.5, 4.0  # the usual pair, which finds a shift of two standard deviations in three labs
CUSUM_CLIP = 2.0  # so that it takes three labs: two large errors are more often a passing upset than a shift
CAMPAIGN_DOUBT = 1 / 16  # of the level's variance: how far a grade's offset may have moved since its last campaign
MAX_GRADES = 100  # that the state has room for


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


def take_lab(
    ensemble: Ensemble,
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
    outputs = outputs or ensemble.outputs(features)
    prior_forecast = forecast = ensemble.forecast(state, features, outputs)
    undone_after = math.inf
    if state.fallback and not features.unreliable:
        of_fallback = ensemble.forecast(state.fallback, features, outputs)
        miss = abs(value - of_fallback.value)
        if miss < SURPRISING * of_fallback.std and miss < abs(value - forecast.value) / 2:
            state, forecast = state.fallback, of_fallback
            undone_after = state.time

    extra_noise += ensemble.lab_step_variance * min(time_error / ensemble.usual_wait, 2.0)
    lab = Measurement(value, extra_noise=extra_noise)
    error = float(value - forecast.value)
    z_score = error / math.sqrt(forecast.std**2 + lab.extra_noise)
    corrects, outlier = ensemble.members[0].corrects, state.outlier
    # A jump is real when the next lab is off to the same side, and within a factor of two as far.
    confirmed = corrects and outlier is not None and 0.5 < error / outlier.error < 2
    if ensemble.grades and features.grade not in state.grades:
        # It can only set the grade's offset, and so says nothing of the members or the interval.
        updated = _with_new_grade(ensemble, state, features, outputs, lab)
        return UpdateResult(updated, prior_forecast, abs(z_score), False, undone_after)
    if abs(z_score) > OUTLIER and not confirmed:
        updated = replace(state, outlier=HeldOutlier(features, value, error))
    else:
        updated = state
        if outlier and confirmed:
            jump = lab._replace(value=outlier.value, jump=True)
            updated = _update_members(ensemble, state, outlier.features, ensemble.outputs(outlier.features), jump)
        cusum = _cusum(state.cusum, min(max(z_score, -CUSUM_CLIP), CUSUM_CLIP))
        if abs(cusum) > CUSUM_LIMIT:
            lab, cusum = lab._replace(level_doubt=ensemble.level_variance), 0.0
        updated = _update_members(ensemble, updated, features, outputs, lab)
        fallback = state.fallback if features.unreliable else None
        if confirmed or (corrects and features.unreliable and abs(z_score) > SURPRISING):
            fallback = state.fallback or replace(state, outlier=None)
        recent_mse = _recent_mse(state.recent_mse, forecast, value) if corrects else state.recent_mse
        updated = replace(updated, recent_mse=recent_mse, fallback=fallback, cusum=cusum)

    # A held lab widens the interval too. Of the error of a lab with a guessed time, only a share is the model's.
    share = forecast.std**2 / (forecast.std**2 + lab.extra_noise)
    scale_used = ensemble.weights_and_scale(state, ensemble.time_since_lab(state, features).elapsed)[1]
    updated = _recalibrated(updated, abs(z_score), scale_used, share)
    return UpdateResult(updated, prior_forecast, abs(z_score), confirmed, undone_after)


def _with_new_grade(
    ensemble: Ensemble, state: EnsembleState, features: ScanFeatures, outputs: list[BasisOutput], lab: Measurement
) -> EnsembleState:
    if not (ensemble.grades and features.grade and ensemble.members[0].corrects) or len(state.grades) >= MAX_GRADES:
        return state
    prior = np.diag(ensemble.grades.prior)
    grown = tuple(
        member.with_grade(own, prior) for member, own in zip(ensemble.members, state.kalman_states, strict=True)
    )
    state = replace(state, kalman_states=grown, grades=(*state.grades, features.grade))
    state = _update_members(ensemble, state, features, outputs, lab._replace(first_of_grade=True))
    return replace(state, single_lab_grades=(*state.single_lab_grades, features.grade))


def _update_members(
    ensemble: Ensemble, state: EnsembleState, features: ScanFeatures, outputs: list[BasisOutput], lab: Measurement
) -> EnsembleState:
    since_lab = ensemble.time_since_lab(state, features)
    lab = lab._replace(level_doubt=max(lab.level_doubt, ensemble.doubt_after_pause(since_lab)))
    if features.grade in state.grades:
        outputs = of_grade(outputs, state, features)
        if features.grade != state.grade:
            lab = lab._replace(grade_doubt=CAMPAIGN_DOUBT * ensemble.level_variance)
        if features.grade in state.single_lab_grades:
            lab = lab._replace(shared=0.0)
            others = tuple(grade for grade in state.single_lab_grades if grade != features.grade)
            state = replace(state, single_lab_grades=others)
    kalman_states = tuple(
        member.update(own_state, output, since_lab, lab, state.interval_scale)
        for member, own_state, output in zip(ensemble.members, state.kalman_states, outputs, strict=True)
    )
    return replace(
        state,
        time=features.time,
        batch_key=features.batch_key,
        kalman_states=kalman_states,
        outlier=None,
        grade=features.grade,
    )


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
