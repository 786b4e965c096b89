"""Choose the members by their trials, and calibrate their blend."""

from dataclasses import dataclass, replace

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.models.ensemble import Ensemble, EnsembleState
from estimand.models.member import KalmanState, Member
from estimand.training.cross_validation import CrossValidation, CVResult, Forecasts, stretch

MAX_MEMBERS = 4  # besides the yardsticks; each costs time at every scan
HOPELESS = 3.0  # times the best mean squared error, both with labs and without
YARDSTICK_PRIOR = 0.5


@dataclass(frozen=True, eq=False)
class Blend:
    ensemble: Ensemble
    belief: EnsembleState
    held_out: Forecasts
    """With calibrated deviations."""


def choose(settings: SensorConfig, contenders: list[CVResult], yardsticks: list[CVResult]) -> list[CVResult]:
    best, best_unaided = min(one.error for one in contenders), min(one.unaided_error for one in contenders)
    ranked = sorted(contenders, key=lambda one: one.error / best + 0.25 * one.unaided_error / best_unaided)
    if settings.model != "auto":
        return ranked[:1]
    hopeful = [one for one in ranked if min(one.error / best, one.unaided_error / best_unaided) < HOPELESS]
    # When a plant shifts, these simple things often beat every model, however poorly they do before.
    return hopeful[:MAX_MEMBERS] + (yardsticks if settings.correction in ("auto", "bias") else [])


def blend(validation: CrossValidation, trials: list[CVResult], fits: list[tuple[Member, KalmanState]]) -> Blend:
    """`fits` are the same members, fitted on all labs."""
    priors = np.array([YARDSTICK_PRIOR if member.bias_gain else 1.0 for member, _ in fits])
    errors, unaided_errors = np.array([(one.error, one.unaided_error) for one in trials]).T
    seen = validation.blend(trials, priors)
    aided = stretch(validation.held.y - seen.value, seen.deviation)
    unaided = stretch(validation.held.y - seen.unaided, seen.unaided_deviation)
    ensemble, belief = validation.assemble(fits, validation.data, priors, errors, unaided_errors)
    return Blend(
        replace(ensemble, unaided_stretch=unaided),
        replace(belief, stretch=aided),
        seen._replace(deviation=seen.deviation * aided, unaided_deviation=seen.unaided_deviation * unaided),
    )
