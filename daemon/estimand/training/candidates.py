"""Which members are worth a trial, given the sensor's settings."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.estimators.base import Estimator, evenly
from estimand.estimators.gpr import GPR
from estimand.estimators.idpc import idpc
from estimand.estimators.pls import PLS
from estimand.estimators.rbf_wpls import RBFWPLS
from estimand.estimators.rvm import RVM
from estimand.estimators.segmentation import least_error_cuts, merge_sparse
from estimand.models.mode_map import ModeMap
from estimand.offline.from_history import Scans
from estimand.training.cross_validation import Candidate
from estimand.training.dataset import Dataset
from estimand.training.feature_candidates import FeatureSet
from estimand.training.filter_fit import CorrectionSpec
from estimand.training.gp_members import LevelProcess, RateProcess
from estimand.training.regression_members import Regression, without_inputs

ESTIMATORS: dict[str, type[Estimator[Any]]] = {"rvm": RVM, "gpr": GPR, "pls": PLS, "rbf-wpls": RBFWPLS}
BIAS_GAIN, BATCH_BIAS_GAIN = 0.3, 0.7
LABS_A_MODE, LABS_A_GIVEN_MODE = 40, 8
MODE_COUNTS = (2, 4)
MAX_ROWS = 50_000  # of scans, to find modes in
DECISIVE = 5.0  # log evidence; a feature set that trails by more is not worth a trial


@dataclass(frozen=True)
class CandidateSet:
    contenders: list[Candidate]
    linear: Candidate
    last_lab: Candidate
    """The last two are the yardsticks. In `auto` they may also join the blend."""


def schedules(settings: SensorConfig, scans: Scans, data: Dataset, notes: list[str]) -> list[ModeMap]:
    """The ways to cut a batch into modes that its labs can support."""
    if not data.length or settings.modes == "none":
        return [ModeMap()]
    found: list[Any] = [settings.modes]
    if isinstance(settings.modes, str):
        found = [idpc([(scans.ages[span], scans.x[span]) for span in scans.spans()]).boundaries]
    if settings.modes == "auto":
        rows = evenly(len(scans.times), MAX_ROWS)
        cuts = (least_error_cuts(scans.ages[rows], scans.x[rows], scans.serials[rows], count) for count in MODE_COUNTS)
        found = [(), *cuts, *found]
    kept: list[ModeMap] = []
    for boundaries in found:
        fewest = LABS_A_MODE if settings.modes == "auto" else LABS_A_GIVEN_MODE
        merged = merge_sparse([age for age in boundaries if age > 0], data.ages, fewest * data.restarts)
        if settings.modes != "auto" and len(merged) < len(boundaries):
            notes.append(f"{len(boundaries) + 1} modes were merged into {len(merged) + 1}: each needs {fewest} labs")
        alike = (one for one in kept if len(one.boundaries) == len(merged))
        if not any(np.allclose(one.boundaries, merged, rtol=0, atol=0.03 * data.length) for one in alike):
            kept.append(ModeMap(tuple(merged.tolist()), data.length))
    return kept


def running_lineup(
    settings: SensorConfig, data: Dataset, costs: dict[FeatureSet, float], cuts: list[ModeMap]
) -> CandidateSet:
    gain = BATCH_BIAS_GAIN if data.length else BIAS_GAIN
    default = "arma" if settings.model == "rbf-wpls" else "adaptive"
    correction = CorrectionSpec(default if settings.correction == "auto" else settings.correction, gain)
    ranked = sorted(costs, key=costs.__getitem__)
    of_kind = {features.kind: features for features in reversed(ranked)}
    best = ranked[0]

    def member(model: str, features: FeatureSet, schedule: ModeMap, relevance: bool = False) -> Candidate:
        name = f"{model.upper()} on {features.name}" + f", {len(schedule)} modes" * (len(schedule) > 1)
        if model == "gpr":
            return LevelProcess(name + ", inputs weighted" * relevance, features, schedule, relevance, correction)
        return Regression(name, features.columns, schedule, ESTIMATORS[model](), correction)

    model = "gpr" if settings.model == "auto" else settings.model
    if data.length:
        contenders = [member(model, best, schedule, relevance=True) for schedule in cuts]
        if settings.model == "auto":
            contenders += [member("rvm", best, max(cuts, key=len))]
            if correction.kind == "adaptive" and len(cuts[0]) == 1:
                rates = (of_kind["static"], of_kind.get("filters", of_kind["integrals"]))
                contenders += [RateProcess(f"GPR of the rate on {one.name}", one) for one in rates]
        quarters = merge_sparse(np.unique(np.quantile(data.ages, [0.25, 0.5, 0.75])), data.ages, 15)
        linear, stages = of_kind["integrals"], ModeMap(tuple(quarters[quarters > 0].tolist()), data.length)
    else:
        static = [of_kind["static"]] * (costs[of_kind["static"]] < costs[best] + DECISIVE)
        sets = [of_kind["filters"], of_kind["lags"], *static]
        contenders = [member(model, features, cuts[0]) for features in sets]
        if model == "gpr":
            contenders += [member(model, features, cuts[0], relevance=True) for features in sets]
        linear, stages = best, ModeMap()
    return CandidateSet(
        contenders,
        Regression(
            f"PLS with a bias update on {linear.name}", linear.columns, stages, PLS(), CorrectionSpec("bias", gain)
        ),
        without_inputs("the last lab", data, CorrectionSpec("bias", gain if data.length else 1.0)),
    )


def final_lineup(settings: SensorConfig, data: Dataset, slices: FeatureSet, stages: ModeMap) -> CandidateSet:
    """Each stage of the batch predicts the final quality from the slices that are complete by then."""
    known_from = 1.0 + slices.by_channel.argmax(axis=1)
    # Only the last stage ever meets a lab, so labs cannot update the others' weights.
    correction = CorrectionSpec(
        "arma" if settings.correction in ("auto", "adaptive") else settings.correction, BIAS_GAIN
    )

    def member(name: str, estimator: Estimator[Any], correction: CorrectionSpec = correction) -> Candidate:
        return Regression(f"{name} on {slices.name}", slices.columns, stages, estimator, correction, known_from)

    if settings.model == "auto":
        contenders = [member("PLS", PLS()), member("GPR", GPR(False)), without_inputs("the mean", data, correction)]
    else:
        estimator = GPR(False) if settings.model == "gpr" else ESTIMATORS[settings.model]()
        contenders = [member(settings.model.upper(), estimator)]
    return CandidateSet(
        contenders,
        member("PLS with a bias update", PLS(), CorrectionSpec("bias", BIAS_GAIN)),
        without_inputs("the last lab", data, CorrectionSpec("bias", 1.0)),
    )
