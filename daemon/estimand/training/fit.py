"""Fit one sensor: compute candidate features, screen them, cross-validate candidate members, and blend the best."""

from dataclasses import dataclass, replace

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.engine.lab_checks import MAX_SCORED_LABS
from estimand.engine.model import Model, UnitKind
from estimand.estimators.domain_fit import find_codes, find_unsampled_ages, fit_domain
from estimand.models.domain import Domain
from estimand.models.ensemble import NORMAL_QUANTILE
from estimand.models.mode_map import ModeMap
from estimand.offline.scorecard import Baselines, Scorecard, holding_of
from estimand.progress import Progress
from estimand.training.base_baseline import base_baseline
from estimand.training.build_model import ModelBuilder
from estimand.training.candidates import mode_maps
from estimand.training.cross_validation import Candidate, CrossValidation, CVResult, FittedMember
from estimand.training.data import ExcludedLab, TrainingData
from estimand.training.dataset import Dataset, with_imputed_inputs
from estimand.training.final_stages import fit_stages
from estimand.training.gain_bounds import gain_bounds
from estimand.training.input_choice import roc_ranking
from estimand.training.lab_timing import find_lab_shift
from estimand.training.past_batches import JudgedBatch, judge_batches
from estimand.training.scan_interval import at_interval
from estimand.training.selection import Blend, blend, choose
from estimand.training.settling import with_settling_time
from estimand.training.spare_inputs import SpareInputs, find_spare_inputs
from estimand.training.targets import find_targets
from estimand.training.unit_kinds import STRATEGIES
from estimand.training.workers import Workers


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
    spare_inputs: SpareInputs | None
    """Those that could go together. `notes` says so too."""
    batches: list[JudgedBatch]
    """Those of a grade that has a band."""


def fit_sensor(settings: SensorConfig, data: TrainingData, progress: Progress, jobs: int = 1) -> Fit:
    strategy, workers = STRATEGIES[data.kind], Workers(jobs, progress)
    progress("computing features", 0.0)
    domain = training_domain(data)
    scans = with_imputed_inputs(data.scans, domain)
    targets = find_targets(settings, data, scans, workers)
    labs, notes = targets.labs, data.notes + targets.notes

    by_phase = data.phases.modes if data.phases and settings.modes != "none" else None
    maps = [ModeMap(), by_phase] if by_phase else mode_maps(settings, scans, labs, notes)
    bounds = gain_bounds(settings, data, targets.spec, targets.scale.std)
    candidates = strategy.members(settings, labs, targets.features, targets.costs, maps, bounds)
    validation = CrossValidation(labs, strategy.splits(labs))
    # The baselines are what a plant would do without us, so they know of no base formula and no grades.
    plain = CrossValidation(labs.whole(), validation.splits) if labs.known.any() else validation
    own = [(validation, one) for one in candidates.members + candidates.fallbacks]
    baselines = [(plain, candidates.linear), (plain, candidates.last_lab)]
    tried = list(dict.fromkeys(own + baselines))
    results = dict(zip(tried, workers.map("trying models", _try, tried), strict=True))
    count = len(candidates.members)
    chosen = choose(settings, [results[one] for one in own[:count]], [results[one] for one in own[count:]])
    teams = [[one for result in chosen for one in own if results[one] is result], *([one] for one in baselines)]
    needed = list(dict.fromkeys(one for team in teams for one in team))
    fitted = dict(zip(needed, workers.map("fitting the chosen models", _build, needed), strict=True))
    to_blend = [(team[0][0], [results[one] for one in team], [fitted[one] for one in team]) for team in teams]
    with workers.meanwhile(_blend, to_blend) as pending:
        shift = find_lab_shift(settings, data)
        blends = list(pending)

    builder = ModelBuilder(settings, data, targets, domain)
    modes = by_phase or next(
        (result.candidate.modes for result in chosen if result.candidate.modes in maps[1:]), maps[0]
    )
    model, slopes = builder.model(builder.with_known_parts(blends[0]), modes)
    linear, last_lab = (builder.model(one, modes)[0] for one in blends[1:])
    base, of_base = base_baseline(builder, validation.splits)
    held = validation.held
    errors = np.column_stack([held.y - blends[0].held_out.value, plain.held.y - blends[2].held_out.value])
    model = replace(model, held_out_errors=errors[-MAX_SCORED_LABS:])
    if data.kind is UnitKind.CONTINUOUS:
        model = with_settling_time(model, scans)
    shares = dict(zip(chosen, model.ensemble.weights_and_scale(model.initial_state, 0.0)[0], strict=True))
    trials = [
        TrialScore(
            result.candidate.name + (", without the base and grades" if used is not validation else ""),
            builder.rmse(used.held, result.forecasts.value),
            builder.rmse(used.held, result.forecasts.value_without_labs),
            shares.get(result, 0.0),
        )
        for (used, _), result in results.items()
    ]
    past, narrowing, scored = judge_batches(data), [], blends
    if data.kind.final:
        stages = fit_stages(builder, validation, chosen, blends[0])
        model, narrowing, notes = replace(model, assays=stages.assays), stages.narrowing, notes + stages.notes
        scored = [replace(blends[0], held_out=stages.held_out), *blends[1:]]
    model, notes = replace(model, bands=past.bands), notes + past.notes
    scorecard = replace(_scorecard(builder, held, scored), base=of_base, holding=holding_of(model))
    # Where the model adds nothing, it is not the inputs that should go. Nor does that trial know of assays.
    has_spares = scorecard.beats_last_lab and not model.assays
    spare = find_spare_inputs(builder, model, validation, chosen, blends[0]) if has_spares else None
    notes += [finding.note for finding in (shift, spare) if finding]
    return Fit(
        model=at_interval(model, settings.every),
        baselines=Baselines(at_interval(linear, settings.every), at_interval(last_lab, settings.every), base),
        data=data,
        scorecard=scorecard,
        trials=trials,
        ranking=data.ranking or roc_ranking(data),
        slopes=slopes,
        excluded=sorted(data.excluded + targets.excluded, key=lambda one: one.lab.sampled),
        notes=notes,
        narrowing=narrowing,
        spare_inputs=spare,
        batches=past.judged,
    )


def training_domain(data: TrainingData) -> Domain:
    scans = data.scans if data.supported.all() else data.scans[data.supported]
    # A final result bears out all that happened in its batch.
    sampled = np.isin(data.scans.batch_keys, data.lab_batches) if data.kind.final else data.lab_rows
    codes = find_codes(scans.values, data.scans.values[sampled], batched=data.kind.batched)
    phase_starts = data.phases.modes.boundaries if data.phases else ()
    domain = replace(fit_domain(scans.values, scans.aligned_ages, scans.batch_keys, phase_starts), codes=codes)
    if data.kind is not UnitKind.BATCH_RUNNING:
        return domain
    lab_ages, length = data.scans.aligned_ages[data.lab_rows], float(np.median(data.batch_lengths))
    unsampled, tolerance = find_unsampled_ages(lab_ages, data.lab_batches, length, phase_starts)
    return replace(domain, unsampled_ages=unsampled, age_tolerance=tolerance)


def _try(trial: tuple[CrossValidation, Candidate]) -> CVResult:
    validation, candidate = trial
    return validation.run(candidate)


def _build(trial: tuple[CrossValidation, Candidate]) -> FittedMember:
    validation, candidate = trial
    return candidate.build(validation.data)


def _blend(team: tuple[CrossValidation, list[CVResult], list[FittedMember]]) -> Blend:
    return blend(*team)


def _scorecard(builder: ModelBuilder, held: Dataset, blends: list[Blend]) -> Scorecard:
    data = builder.data
    own, linear, last_lab = (one.held_out for one in blends)
    half_width = NORMAL_QUANTILE * own.std
    value = own.value + held.known
    levels = (value, value - half_width, value + half_width, last_lab.value, linear.value)
    sampled = np.array([data.labs[number].sampled for number in held.numbers])
    value, lower, upper, of_last_lab, of_linear = map(builder.in_lab_units, levels)
    return replace(
        Scorecard(sampled, data.values[held.numbers], value, lower, upper, of_last_lab, of_linear),
        uncorrected=builder.in_lab_units(own.value_without_labs + held.known),
        grades=data.grades_at(data.lab_rows[held.numbers]) if data.grade_tag else None,
    )
