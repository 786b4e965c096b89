"""Fit one sensor: features, screening, trials, blend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from estimand.config.sensors import Dynamics, SensorConfig
from estimand.engine.features import FeatureSpec
from estimand.engine.model import LabScale, Model
from estimand.estimators.base import evenly
from estimand.estimators.domain_fit import fit_domain
from estimand.estimators.ranking import rank_inputs
from estimand.models.basis import Array, Scaling
from estimand.models.ensemble import NORMAL_QUANTILE
from estimand.models.member import KalmanState, Member
from estimand.models.mode_map import ModeMap
from estimand.offline.playback import Progress
from estimand.offline.scorecard import Baselines, Scorecard
from estimand.training.build_model import ModelBuilder
from estimand.training.candidates import final_lineup, running_lineup, schedules
from estimand.training.cross_validation import Candidate, CrossValidation
from estimand.training.dataset import Dataset, feature_grid
from estimand.training.feature_candidates import STAGES, FeatureCandidates, batch_bank, continuous_bank, final_bank
from estimand.training.prepare import ExcludedLab, TrainingData, with_inputs
from estimand.training.screening import bad_labs, evidence_cost
from estimand.training.selection import Blend, blend, choose
from estimand.training.settling import settled

MAX_LABS = 2000  # more are thinned evenly; they add time and little else
OTHER_SCANS, OTHER_BATCH_SCANS = 1500, 12_000  # scans without a lab, to place the basis and to sum rates

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class TrialScore:
    name: str
    rmse: float
    unaided_rmse: float
    """Without any lab after the fit."""
    share: float
    """Of the blend as it starts; zero for a member that was not chosen."""


@dataclass(frozen=True, eq=False)
class Fit:
    model: Model
    yardsticks: Baselines
    study: TrainingData
    scorecard: Scorecard
    """On held-out labs."""
    trials: list[TrialScore]
    ranking: dict[str, float]
    """Each input's AUC − 0.5, the greatest in size first."""
    slopes: dict[str, float]
    """The mean change of the estimate for a lasting unit rise of each input."""
    left_out: list[ExcludedLab]
    notes: list[str]
    narrowing: list[tuple[float, float, float]]
    """For a final quality: at each of several batch ages, the held-out RMSE and half the interval's width."""


def fit_sensor(settings: SensorConfig, study: TrainingData, progress: Progress, jobs: int = 1) -> Fit:
    def each(doing: str, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        results = []
        progress(doing, 0.0)
        for result in Parallel(jobs, return_as="generator")(delayed(_on_one_core)(work, item) for item in items):
            results.append(result)
            progress(doing, len(results) / len(items))
        return results

    notes, ranking = list(study.notes), _ranking(study)
    if settings.best_inputs:
        study = with_inputs(study, sorted(map(study.inputs.index, list(ranking)[: settings.best_inputs])))
    domain = fit_domain(study.scans.x, study.scans.ages, study.scans.serials)
    scans = study.scans.filled(domain)
    bank, stages = _bank(settings, study)
    recipe = FeatureSpec(settings.every, Scaling.of(scans.x), bank.terms)
    progress("computing features", 0.0)
    numbers = evenly(len(study.labs), MAX_LABS)
    if len(numbers) < len(study.labs):
        notes.append(f"the labs were thinned evenly to {MAX_LABS}, and the figures are for labs that far apart")
    grid, at = feature_grid(scans, recipe, study.at[numbers], OTHER_BATCH_SCANS if settings.batch else OTHER_SCANS)
    levels = np.log(study.values) if settings.scale == "log" else study.values
    reported = np.array([lab.reported for lab in study.labs])[numbers]
    length = max(float(np.median(study.lengths)), settings.every) if settings.batch else 0.0
    data = Dataset(grid, at, levels[numbers], reported, numbers, 0.0, length, bool(length) and not study.final)

    offered = dict(zip(bank.sets, each("finding time scales", partial(evidence_cost, data), bank.sets), strict=True))
    bad = bad_labs(data, min(offered, key=offered.__getitem__))
    why = "contradicted by the inputs and by the labs around it"
    left_out = study.left_out + [ExcludedLab(study.labs[number], why) for number in data.numbers[bad]]
    data = data[np.flatnonzero(~bad)]
    scale = LabScale(float(data.y.mean()), float(data.y.std() or levels.std()), settings.scale == "log")
    data = replace(data, y=(data.y - scale.centre) / scale.spread, zero=-scale.centre / scale.spread)
    if bad.any():
        costs = each("finding time scales", partial(evidence_cost, data), bank.sets)
        offered = dict(zip(bank.sets, costs, strict=True))

    cuts = schedules(settings, scans, data, notes) if not study.final or settings.modes != "auto" else [ModeMap()]
    lineup = (
        final_lineup(settings, data, bank.sets[0], stages) if stages else running_lineup(settings, data, offered, cuts)
    )
    validation = CrossValidation(data, _usual_wait(data))
    trials = each("trying models", validation.attempt, [*lineup.contenders, lineup.linear, lineup.last_lab])
    chosen = choose(settings, trials[:-2], trials[-2:])
    needed = list(dict.fromkeys([*chosen, *trials[-2:]]))
    built = each("fitting the chosen models", partial(_build, data), [trial.candidate for trial in needed])
    fits = dict(zip(needed, built, strict=True))
    blends = [blend(validation, team, [fits[one] for one in team]) for team in (chosen, trials[-2:-1], trials[-1:])]

    bench = ModelBuilder(settings, study, data, domain, recipe, scale)
    schedule = next((one.candidate.modes for one in chosen if one.candidate.modes in cuts[1:]), cuts[0])
    (model, slopes), (linear, _), (last_lab, _) = (bench.model(one, schedule) for one in blends)
    if not settings.batch:
        model = settled(model, scans)
    shares = dict(zip(chosen, model.ensemble.shares(model.initial_state, 0.0)[0], strict=True))
    scores = [
        TrialScore(
            one.candidate.name,
            bench.rmse(validation.held, one.forecasts.value),
            bench.rmse(validation.held, one.forecasts.unaided),
            shares.get(one, 0.0),
        )
        for one in trials
    ]
    narrowing = bench.narrowing(validation, chosen, blends[0], stages) if stages else []
    card = _scorecard(bench, validation.held, blends)
    left_out.sort(key=lambda left: left.lab.sampled)
    return Fit(model, Baselines(linear, last_lab), study, card, scores, ranking, slopes, left_out, notes, narrowing)


def _on_one_core(work: Callable[[T], R], item: T) -> R:
    # Matrices this small gain nothing from threads, and the same data must give the same model on any machine size.
    with threadpool_limits(1):
        return work(item)


def _build(data: Dataset, candidate: Candidate) -> tuple[Member, KalmanState]:
    return candidate.build(data)


def _ranking(study: TrainingData) -> dict[str, float]:
    x = study.scans.x[study.at]
    if study.final:
        means = np.array([np.nanmean(study.scans.x[span], axis=0) for span in study.scans.spans()])
        x = means[np.unique(study.scans.serials, return_inverse=True)[1][study.at]]
    ranks = rank_inputs(np.where(np.isnan(x), np.nanmedian(study.scans.x, axis=0), x), study.values)
    return {study.inputs[rank.column]: rank.sign * rank.strength for rank in ranks}


def _bank(settings: SensorConfig, study: TrainingData) -> tuple[FeatureCandidates, ModeMap | None]:
    """Also gives the stages of a final quality."""
    dynamics, times = [settings.dynamics.get(tag, Dynamics()) for tag in study.inputs], study.scans.times
    if not settings.batch:
        gap = float(np.median(np.diff([lab.sampled for lab in study.labs])))
        return continuous_bank(dynamics, settings.every, gap, times[-1] - times[0]), None
    length = float(np.median(study.lengths))
    if not study.final:
        return batch_bank(dynamics, settings.every, length), None
    # The last stage must begin before nearly every lab is drawn.
    last = 0.97 * float(np.quantile(study.scans.ages[study.at], 0.1))
    boundaries = tuple(np.linspace(0, last, STAGES + 1)[1:].tolist())
    stages = ModeMap(boundaries, max(length, last * (1 + 1 / STAGES)))
    # A stage starts to blend in before its boundary, and by then its newest slice must be complete.
    return final_bank(dynamics, np.subtract(boundaries, stages.overlaps).tolist()), stages


def _usual_wait(data: Dataset) -> float:
    return 1.5 * data.gap + float(np.median(np.maximum(data.reported - data.times, 0.0)))


def _scorecard(bench: ModelBuilder, held: Dataset, blends: list[Blend]) -> Scorecard:
    study = bench.study
    own, linear, last_lab = (one.held_out for one in blends)
    half: Array = NORMAL_QUANTILE * own.deviation
    levels = (own.value, own.value - half, own.value + half, last_lab.value, linear.value)
    sampled = np.array([study.labs[number].sampled for number in held.numbers])
    return Scorecard(sampled, study.values[held.numbers], *map(bench.in_lab_units, levels))
