"""Choose the members by their cross-validation, and calibrate their blend."""

from dataclasses import dataclass, replace

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.models.ensemble import Ensemble, EnsembleState
from estimand.models.kalman import KalmanState
from estimand.models.member import Member
from estimand.training.cross_validation import CrossValidation, CVResult, HeldOutForecasts, calibrated_scale

MAX_MEMBERS = 4  # besides the baselines; each costs time at every scan
HOPELESS = 3.0  # times the best mean squared error, both with labs and without
BASELINE_PRIOR = 0.5
LEVEL_DOUBT = 2.0  # usual errors; after months without labs, real sensors were off by about so much


@dataclass(frozen=True, eq=False)
class Blend:
    """The chosen members together, fitted on all labs."""

    ensemble: Ensemble
    state: EnsembleState
    held_out: HeldOutForecasts
    """With calibrated standard deviations."""


def choose(settings: SensorConfig, candidates: list[CVResult], baselines: list[CVResult]) -> list[CVResult]:
    best, best_without_labs = min(one.error for one in candidates), min(one.error_without_labs for one in candidates)
    ranked = sorted(candidates, key=lambda one: one.error / best + 0.25 * one.error_without_labs / best_without_labs)
    if settings.model != "auto":
        return ranked[:1]
    hopeful = [one for one in ranked if min(one.error / best, one.error_without_labs / best_without_labs) < HOPELESS]
    # When a plant shifts, these simple things often beat every model, however poorly they do before.
    return hopeful[:MAX_MEMBERS] + (baselines if settings.correction in ("auto", "bias") else [])


def blend(validation: CrossValidation, results: list[CVResult], fits: list[tuple[Member, KalmanState]]) -> Blend:
    """`fits` are the same members, fitted on all labs."""
    priors = np.array([BASELINE_PRIOR if member.bias_gain else 1.0 for member, _ in fits])
    errors, errors_without_labs = np.array([(one.error, one.error_without_labs) for one in results]).T
    held_out, y = validation.blend(results, priors), validation.held.y
    scale = calibrated_scale(y - held_out.value, held_out.std)
    scale_without_labs = calibrated_scale(y - held_out.value_without_labs, held_out.std_without_labs)
    ensemble, state = validation.assemble(fits, validation.data, priors, errors, errors_without_labs)
    level_variance = LEVEL_DOUBT**2 * float(np.median(held_out.std * scale)) ** 2
    return Blend(
        replace(ensemble, interval_scale_without_labs=scale_without_labs, level_variance=level_variance),
        replace(state, interval_scale=scale, recent_scale=scale),
        held_out._replace(std=held_out.std * scale, std_without_labs=held_out.std_without_labs * scale_without_labs),
    )
