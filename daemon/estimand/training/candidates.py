"""Which members are worth a trial, given the sensor's settings."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.engine.scan_table import ScanTable
from estimand.estimators.base import Estimator
from estimand.estimators.gpr import GPR
from estimand.estimators.idpc import idpc
from estimand.estimators.pls import PLS
from estimand.estimators.rbf_wpls import RBFWPLS
from estimand.estimators.rvm import RVM
from estimand.estimators.segmentation import least_error_cuts, merge_sparse
from estimand.models.basis import evenly
from estimand.models.mode_map import ModeMap
from estimand.training.cross_validation import Candidate
from estimand.training.dataset import Dataset
from estimand.training.feature_candidates import FeatureCandidates, FeatureSet
from estimand.training.filter_fit import CorrectionSpec
from estimand.training.gain_bounds import GainBounds
from estimand.training.gp_members import LevelProcess, RateProcess
from estimand.training.phase_members import PhasedProcess
from estimand.training.regression_members import Regression, without_inputs

ESTIMATORS: dict[str, type[Estimator[Any]]] = {"rvm": RVM, "gpr": GPR, "pls": PLS, "rbf-wpls": RBFWPLS}
BIAS_GAIN, BATCH_BIAS_GAIN = 0.3, 0.7
LABS_A_MODE, LABS_A_GIVEN_MODE = 40, 8
MIN_LABS_FOR_ONE_GPR = 300
MODE_COUNTS = (2, 4)
MAX_ROWS = 50_000  # of scans, to find modes in
DECISIVE = 5.0  # log marginal likelihood; a feature set that trails by more is not worth a trial


@dataclass(frozen=True)
class CandidateSet:
    """What a fit cross-validates."""

    members: list[Candidate]
    linear: Candidate
    last_lab: Candidate
    """These two are the baselines."""
    fallbacks: list[Candidate]
    """In `auto` they join the blend. They are the baselines, as far as those keep to the `gains`."""


def mode_maps(settings: SensorConfig, scans: ScanTable, data: Dataset, notes: list[str]) -> list[ModeMap]:
    """The ways to cut a batch into modes that its labs can support."""
    automatic = settings.modes == "auto"
    if not data.kind.batched or settings.modes == "none" or (automatic and data.kind.final):
        return [ModeMap()]
    found: list[Any] = [settings.modes]
    if isinstance(settings.modes, str):
        found = [idpc([(scans.ages[rows], scans.values[rows]) for rows in scans.batch_rows()]).boundaries]
    if automatic:
        some = scans[evenly(len(scans), MAX_ROWS)]
        found = [
            (),
            *(least_error_cuts(some.ages, some.values, some.batch_keys, count) for count in MODE_COUNTS),
            *found,
        ]
    min_labs = LABS_A_MODE if automatic else LABS_A_GIVEN_MODE
    kept: list[ModeMap] = []
    for boundaries in found:
        merged = merge_sparse([age for age in boundaries if age > 0], data.ages, 0 if data.kind.final else min_labs)
        if not automatic and len(merged) < len(boundaries):
            notes.append(f"{len(boundaries) + 1} modes were merged into {len(merged) + 1}: each needs {min_labs} labs")
        alike = (one for one in kept if len(one.boundaries) == len(merged))
        if not any(np.allclose(one.boundaries, merged, rtol=0, atol=0.03 * data.length) for one in alike):
            kept.append(ModeMap(tuple(merged.tolist()), data.length))
    return kept


def for_continuous(
    settings: SensorConfig,
    data: Dataset,
    _: FeatureCandidates,
    costs: dict[FeatureSet, float],
    maps: list[ModeMap],
    bounds: GainBounds | None,
) -> CandidateSet:
    model, correction = _model_and_correction(settings, BIAS_GAIN)
    best, of_kind = _best_sets(costs)
    filters, lags = of_kind["filters"], of_kind["lags"]
    # With enough labs to weight each filter and lag, one GPR on both is as accurate as two, at half the cost.
    is_joint = model == "gpr" and len(data) >= MIN_LABS_FOR_ONE_GPR
    sets = [filters.with_those_of(lags)] if is_joint else [filters, lags]
    # A GPR has ranked the time scales, and another method may do far better on the next best.
    if settings.model not in ("auto", "gpr"):
        sets += sorted((one for one in costs if one.kind == "filters"), key=costs.__getitem__)[1:2]
    if costs[of_kind["static"]] < costs[best] + DECISIVE:
        sets.append(of_kind["static"])
    last_lab = without_inputs("the last lab", CorrectionSpec("bias", 1.0))
    linear = _linear(best, ModeMap(), BIAS_GAIN)
    if model == "none":
        return CandidateSet([_base_alone(data, correction)], linear, last_lab, [])
    members = [_member(model, features, maps[0], correction, bounds, relevance=model == "gpr") for features in sets]
    return CandidateSet(members, linear, last_lab, _fallbacks(linear, last_lab, best, bounds))


def for_running_quality(
    settings: SensorConfig,
    data: Dataset,
    _: FeatureCandidates,
    costs: dict[FeatureSet, float],
    maps: list[ModeMap],
    bounds: GainBounds | None,
) -> CandidateSet:
    model, correction = _model_and_correction(settings, BATCH_BIAS_GAIN)
    best, of_kind = _best_sets(costs)
    quarters = merge_sparse(np.unique(np.quantile(data.ages, [0.25, 0.5, 0.75])), data.ages, 15)
    linear = _linear(
        of_kind["integrals"], ModeMap(tuple(quarters[quarters > 0].tolist()), data.length), BATCH_BIAS_GAIN
    )
    last_lab = _usual_batch("the usual batch shifted by the last lab", CorrectionSpec("bias", 1.0))
    if model == "none":
        return CandidateSet([_base_alone(data, correction)], linear, last_lab, [])
    members = [_member(model, best, modes, correction, bounds, relevance=True) for modes in maps]
    if settings.phase and best is not of_kind["integrals"]:
        members.append(_member(model, of_kind["integrals"], maps[-1], correction, bounds, relevance=True))
    if settings.model == "auto" and not bounds:
        members.append(_usual_batch("the usual batch, corrected by the labs", correction))
        members.append(_member("rvm", best, max(maps, key=len), correction, None))
        if correction.kind == "adaptive" and len(maps[0]) == 1:
            sets = of_kind["static"], of_kind.get("filters", of_kind["integrals"])
            members += [RateProcess(f"GPR of the rate on {features.name}", features) for features in sets]
    return CandidateSet(members, linear, last_lab, _fallbacks(linear, last_lab, of_kind["integrals"], bounds))


def for_final_quality(settings: SensorConfig, data: Dataset, features: FeatureCandidates, *_: object) -> CandidateSet:
    """Each stage of the batch predicts the final quality from the slices that are complete by then."""
    slices = features.sets[0]
    known_from = 1.0 + slices.by_filter.argmax(axis=1)
    # Only the last stage ever meets a lab, so labs cannot update the others' weights.
    kind = "arma" if settings.correction in ("auto", "adaptive") else settings.correction
    correction = CorrectionSpec(kind, BIAS_GAIN)

    def member(name: str, estimator: Estimator[Any], correction: CorrectionSpec = correction) -> Candidate:
        return Regression(
            f"{name} on {slices.name}", slices.columns, features.stages, estimator, correction, known_from
        )

    if settings.model == "auto":
        members = [member("PLS", PLS()), member("GPR", GPR(False)), without_inputs("the mean", correction)]
    else:
        estimator = GPR(False) if settings.model == "gpr" else ESTIMATORS[settings.model]()
        members = [member(settings.model.upper(), estimator)]
    linear = member("PLS with a bias update", PLS(), CorrectionSpec("bias", BIAS_GAIN))
    last_lab = without_inputs("the last lab", CorrectionSpec("bias", 1.0))
    return CandidateSet(members, linear, last_lab, [linear, last_lab])


def _model_and_correction(settings: SensorConfig, bias_gain: float) -> tuple[str, CorrectionSpec]:
    """With what `auto` stands for in each."""
    default = "arma" if settings.model == "rbf-wpls" else "adaptive"
    correction = CorrectionSpec(default if settings.correction == "auto" else settings.correction, bias_gain)
    return "gpr" if settings.model == "auto" else settings.model, correction


def _best_sets(costs: dict[FeatureSet, float]) -> tuple[FeatureSet, dict[str, FeatureSet]]:
    """The best of all, and the best of each kind."""
    ranked = sorted(costs, key=costs.__getitem__)
    return ranked[0], {features.kind: features for features in reversed(ranked)}


def _member(
    model: str,
    features: FeatureSet,
    modes: ModeMap,
    correction: CorrectionSpec,
    bounds: GainBounds | None,
    *,
    relevance: bool = False,
) -> Candidate:
    # PLS has too few components to keep bounds, so a linear process takes its place.
    is_ridge = model == "pls" and bounds is not None
    name = f"{'Bounded ridge regression' if is_ridge else model.upper()} on {features.name}"
    if len(modes) > 1:
        name += f", {len(modes)} {'modes' if modes.blend else 'phases'}"
    if model == "gpr" or is_ridge:
        name = f"{name}, inputs weighted" if relevance else name
        if not modes.blend and not bounds:
            return PhasedProcess(name, features, modes, relevance, correction)
        return LevelProcess(name, features, modes, relevance, correction, bounds, linear=is_ridge)
    return Regression(name, features.columns, modes, ESTIMATORS[model](), correction)


def _usual_batch(name: str, correction: CorrectionSpec) -> Candidate:
    """A process in the age alone. It is fitted with each batch's own drift, so a high batch does not bend it."""
    age = FeatureSet("the age", "static", np.array([-1]), np.ones((1, 1)), np.zeros((1, 0)))
    return LevelProcess(name, age, ModeMap(), False, correction)


def _base_alone(data: Dataset, correction: CorrectionSpec) -> Candidate:
    """Without a correction, not even its bias is fitted."""
    level = data.zero if correction.kind == "none" else None
    return Regression("the base formula", np.array([-1]), ModeMap(), None, correction, level=level)


def _fallbacks(
    linear: Regression, last_lab: Candidate, features: FeatureSet, bounds: GainBounds | None
) -> list[Candidate]:
    if bounds is None:
        return [linear, last_lab]
    name = f"Bounded ridge regression with a bias update on {features.name}"
    ridge = LevelProcess(name, features, linear.modes, False, linear.correction, bounds, linear=True)
    return [ridge, last_lab] if bounds.allow_zero else [ridge]


def _linear(features: FeatureSet, modes: ModeMap, bias_gain: float) -> Regression:
    name = f"PLS with a bias update on {features.name}"
    return Regression(name, features.columns, modes, PLS(), CorrectionSpec("bias", bias_gain))
