"""Fit one sensor: compute candidate features, screen them, cross-validate candidate members, and blend the best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeVar

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

from estimand.config.sensors import SensorConfig
from estimand.engine.features import FeatureSpec
from estimand.engine.lab_checks import MAX_SCORED_LABS
from estimand.engine.model import LabScale, Model, UnitKind
from estimand.estimators.domain_fit import find_codes, find_unsampled_ages, fit_domain
from estimand.estimators.ranking import rank_inputs
from estimand.models.basis import Scaling, evenly
from estimand.models.domain import Domain
from estimand.models.ensemble import NORMAL_QUANTILE
from estimand.models.kalman import KalmanState
from estimand.models.member import Member
from estimand.offline.scorecard import Baselines, Scorecard
from estimand.progress import Progress
from estimand.training.build_model import ModelBuilder
from estimand.training.candidates import mode_maps
from estimand.training.cross_validation import Candidate, CrossValidation
from estimand.training.dataset import Dataset, feature_grid, with_imputed_inputs
from estimand.training.feature_candidates import FeatureSet
from estimand.training.prepare import ExcludedLab, TrainingData
from estimand.training.scan_interval import at_interval
from estimand.training.screening import bad_labs, screening_cost
from estimand.training.selection import Blend, blend, choose
from estimand.training.settling import with_settling_time
from estimand.training.unit_kinds import STRATEGIES

MAX_LABS = 2000  # more are thinned evenly; they add time and little else

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class TrialScore:
    """How one candidate member did on held-out labs."""

    name: str
    rmse: float
    rmse_without_labs: float
    """Without any lab after the fit."""
    share: float
    """Of the blend as it starts; zero for a member that was not chosen."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A model, and what its report shows."""

    model: Model
    baselines: Baselines
    data: TrainingData
    scorecard: Scorecard
    """On held-out labs."""
    trials: list[TrialScore]
    ranking: dict[str, float]
    """Each input's AUC − 0.5, the greatest in size first."""
    slopes: dict[str, float]
    """The mean change of the estimate for a lasting unit rise of each input."""
    excluded: list[ExcludedLab]
    notes: list[str]
    narrowing: list[tuple[float, float, float]]
    """For a final quality: at each of several batch ages, the held-out RMSE and half the interval's width."""


class _Workers:
    """Runs the independent parts of a step side by side."""

    def __init__(self, jobs: int, progress: Progress) -> None:
        self._jobs = jobs
        self._progress = progress

    def map(self, doing: str, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        results = []
        self._progress(doing, 0.0)
        for result in Parallel(self._jobs, return_as="generator")(delayed(_on_one_core)(work, item) for item in items):
            results.append(result)
            self._progress(doing, len(results) / len(items))
        return results


def fit_sensor(settings: SensorConfig, data: TrainingData, progress: Progress, jobs: int = 1) -> Fit:
    strategy, workers = STRATEGIES[data.kind], _Workers(jobs, progress)
    notes, ranking = list(data.notes), _ranking(data)
    if settings.best_inputs:
        data = data.with_inputs(sorted(map(data.inputs.index, list(ranking)[: settings.best_inputs])))

    progress("computing features", 0.0)
    domain = _domain(data)
    scans = with_imputed_inputs(data.scans, domain)
    features = strategy.features(settings, data)
    spec = FeatureSpec(data.interval, Scaling.of(scans.values[data.supported]), features.terms)
    numbers = evenly(len(data.labs), MAX_LABS)
    if len(numbers) < len(data.labs):
        notes.append(f"the labs were thinned evenly to {MAX_LABS}, and the figures are for labs that far apart")
    # A rate is summed over its whole batch, whatever the labs support.
    unlabelled = np.flatnonzero(data.supported | data.kind.batched)
    unlabelled = unlabelled[evenly(len(unlabelled), strategy.unlabelled_scans)]
    grid, grid_rows = feature_grid(scans, spec, data.lab_rows[numbers], unlabelled)
    levels = np.log(data.values) if settings.scale == "log" else data.values
    reported = np.array([lab.reported for lab in data.labs])[numbers]
    length = max(float(np.median(data.batch_lengths)), data.interval) if data.kind.batched else 0.0
    labs = Dataset(data.kind, grid, grid_rows, levels[numbers], reported, numbers, 0.0, length)

    costs = _screen(workers, labs, features.sets)
    bad = bad_labs(labs, min(costs, key=costs.__getitem__))
    why = "contradicted by the inputs and by the labs around it"
    excluded = data.excluded + [ExcludedLab(data.labs[number], why) for number in labs.numbers[bad]]
    excluded.sort(key=lambda one: one.lab.sampled)
    dropped, labs = labs.numbers[bad], labs[np.flatnonzero(~bad)]
    scale = LabScale(float(labs.y.mean()), float(labs.y.std() or levels.std()), settings.scale == "log")
    labs = replace(labs, y=(labs.y - scale.mean) / scale.std, zero=-scale.mean / scale.std)
    if bad.any():
        costs = _screen(workers, labs, features.sets)

    maps = mode_maps(settings, scans, labs, notes)
    candidates = strategy.members(settings, labs, features, costs, maps)
    validation = CrossValidation(labs, strategy.splits(labs))
    results = workers.map(
        "trying models", validation.run, [*candidates.members, candidates.linear, candidates.last_lab]
    )
    *of_members, of_linear, of_last_lab = results
    chosen = choose(settings, of_members, [of_linear, of_last_lab])
    needed = list(dict.fromkeys([*chosen, of_linear, of_last_lab]))
    built = workers.map("fitting the chosen models", partial(_build, labs), [result.candidate for result in needed])
    fitted = dict(zip(needed, built, strict=True))
    teams = chosen, [of_linear], [of_last_lab]
    blends = [blend(validation, team, [fitted[result] for result in team]) for team in teams]

    builder = ModelBuilder(settings, data, labs, domain, spec, scale, dropped)
    modes = next((result.candidate.modes for result in chosen if result.candidate.modes in maps[1:]), maps[0])
    (model, slopes), (linear, _), (last_lab, _) = (builder.model(one, modes) for one in blends)
    errors = validation.held.y[:, None] - np.column_stack([blends[0].held_out.value, blends[2].held_out.value])
    model = replace(model, held_out_errors=errors[-MAX_SCORED_LABS:])
    if data.kind is UnitKind.CONTINUOUS:
        model = with_settling_time(model, scans)
    shares = dict(zip(chosen, model.ensemble.weights_and_scale(model.initial_state, 0.0)[0], strict=True))
    trials = [
        TrialScore(
            result.candidate.name,
            builder.rmse(validation.held, result.forecasts.value),
            builder.rmse(validation.held, result.forecasts.value_without_labs),
            shares.get(result, 0.0),
        )
        for result in results
    ]
    return Fit(
        model=at_interval(model, settings.every),
        baselines=Baselines(at_interval(linear, settings.every), at_interval(last_lab, settings.every)),
        data=data,
        scorecard=_scorecard(builder, validation.held, blends),
        trials=trials,
        ranking=ranking,
        slopes=slopes,
        excluded=excluded,
        notes=notes,
        narrowing=builder.narrowing(validation, chosen, blends[0], features.stages) if data.kind.final else [],
    )


@cache
def _thread_pools() -> ThreadpoolController:
    """To find the loaded libraries takes far longer than to limit them."""
    return ThreadpoolController()


def _on_one_core(work: Callable[[T], R], item: T) -> R:
    # Matrices this small gain nothing from threads, and the same data must give the same model on any machine size.
    with _thread_pools().limit(limits=1):
        return work(item)


def _domain(data: TrainingData) -> Domain:
    scans = data.scans if data.supported.all() else data.scans[data.supported]
    codes = find_codes(scans.values, data.scans.values[data.lab_rows], batched=data.kind.batched)
    domain = replace(fit_domain(scans.values, scans.ages, scans.batch_keys), codes=codes)
    if data.kind is not UnitKind.BATCH_RUNNING:
        return domain
    lab_ages, length = data.scans.ages[data.lab_rows], float(np.median(data.batch_lengths))
    unsampled, tolerance = find_unsampled_ages(lab_ages, data.lab_batches, length)
    return replace(domain, unsampled_ages=unsampled, age_tolerance=tolerance)


def _screen(workers: _Workers, labs: Dataset, sets: list[FeatureSet]) -> dict[FeatureSet, float]:
    return dict(zip(sets, workers.map("finding time scales", partial(screening_cost, labs), sets), strict=True))


def _build(labs: Dataset, candidate: Candidate) -> tuple[Member, KalmanState]:
    return candidate.build(labs)


def _ranking(data: TrainingData) -> dict[str, float]:
    scans = data.scans
    x = scans.values[data.lab_rows]
    if data.kind.final:
        means = np.array([np.nanmean(scans.values[rows], axis=0) for rows in scans.batch_rows()])
        x = means[np.unique(scans.batch_keys, return_inverse=True)[1][data.lab_rows]]
    if np.isnan(x).any():
        x = np.where(np.isnan(x), np.nanmedian(scans.values, axis=0), x)
    return {data.inputs[rank.column]: rank.sign * rank.strength for rank in rank_inputs(x, data.values)}


def _scorecard(builder: ModelBuilder, held: Dataset, blends: list[Blend]) -> Scorecard:
    data = builder.data
    own, linear, last_lab = (one.held_out for one in blends)
    half_width = NORMAL_QUANTILE * own.std
    levels = (own.value, own.value - half_width, own.value + half_width, last_lab.value, linear.value)
    sampled = np.array([data.labs[number].sampled for number in held.numbers])
    return Scorecard(sampled, data.values[held.numbers], *map(builder.in_lab_units, levels))
