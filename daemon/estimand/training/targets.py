"""What the members are to learn: the sound labs beside their features, less what the base and the grades explain."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from estimand.config.sensors import SensorConfig
from estimand.config.signals import BASE
from estimand.engine.alignment import AlignedScans
from estimand.engine.features import Feature, FeatureSpec
from estimand.engine.model import LabScale
from estimand.models.basis import Indices, Scaling, evenly
from estimand.models.ensemble import BaseTerm
from estimand.training.data import ExcludedLab, TrainingData
from estimand.training.dataset import Dataset, feature_grid
from estimand.training.feature_candidates import FeatureCandidates, FeatureSet
from estimand.training.grade_fit import GradeFit, centred_by_grade, fit_grades
from estimand.training.grade_lag import GradeChanges
from estimand.training.screening import bad_labs, screening_cost
from estimand.training.unit_kinds import STRATEGIES
from estimand.training.workers import Workers

MAX_LABS = 2000  # more are thinned evenly; they add time and little else
MIN_SPREAD = 1e-4  # of the labs' own, where a formula leaves next to nothing


@dataclass(frozen=True, eq=False)
class Targets:
    """The labs, standardised, and what was found on the way."""

    labs: Dataset
    scale: LabScale
    features: FeatureCandidates
    spec: FeatureSpec
    costs: dict[FeatureSet, float]
    """Of the screening; lower is better."""
    base: BaseTerm | None
    grades: GradeFit | None
    dropped: Indices
    """The numbers of the labs that the screening found bad."""
    excluded: list[ExcludedLab]
    notes: list[str]


def find_targets(settings: SensorConfig, data: TrainingData, scans: AlignedScans, workers: Workers) -> Targets:
    """`scans` have their lost inputs filled in."""
    features, log = STRATEGIES[data.kind].features(settings, data), settings.scale == "log"
    base = BaseTerm(features.add_term(Feature(data.inputs.index(BASE))), 1.0, log) if settings.base else None
    spec = FeatureSpec(data.interval, _scaling(settings, data, scans), features.terms)
    with workers.getting_ready_for(screening_cost):
        labs = _dataset(data, scans, spec, log)
    notes = []
    if len(labs) < len(data.labs):
        results = "results" if data.analyser else "labs"
        notes.append(
            f"the {len(data.labs)} {results} were thinned evenly to {MAX_LABS}, "
            f"and the figures are for {results} that far apart"
        )
    spread = float(labs.y.std())
    if base:
        labs = _less(labs, base(labs.grid.rows[labs.grid_rows]))

    costs = _screen(workers, labs, features.sets)
    best, grades = min(costs, key=costs.__getitem__), None
    bad = bad_labs(centred_by_grade(labs), best)
    if settings.grade:
        memory = max(spec.terms[column].lag + spec.terms[column].tau for column in best.columns if column >= 0)
        changes = GradeChanges.of(data, max(memory, 2 * data.interval))
        # Until the lag of a change of grade is known, a result from soon after one only looks bad.
        labs, dropped = _without(labs, bad & ~changes.under_way(labs.times))
        grades = fit_grades(settings.grade, labs, best, _may_depart(settings, data, spec)[best.columns], changes)
        labs = replace(_less(labs, grades.at_labs), grades=None)
        labs, also_dropped = _without(labs, bad_labs(labs, best))
        dropped = np.union1d(dropped, also_dropped)
    else:
        labs, dropped = _without(labs, bad)
    if len(dropped) or grades:
        costs = _screen(workers, labs, features.sets)
    why = "contradicted by the inputs and by the labs around it"

    std = float(labs.y.std() or spread)
    scale = LabScale(float(labs.y.mean()), max(std, MIN_SPREAD * spread) if labs.known.any() else std, log)
    y = (labs.y - scale.mean) / scale.std
    return Targets(
        labs=replace(labs, y=y, known=labs.known / scale.std, zero=-scale.mean / scale.std),
        scale=scale,
        features=features,
        spec=spec,
        costs=costs,
        base=replace(base, lab_std=scale.std) if base else None,
        grades=grades.scaled(1 / scale.std) if grades else None,
        dropped=dropped,
        excluded=[ExcludedLab(data.labs[number], why) for number in dropped],
        notes=notes,
    )


def _scaling(settings: SensorConfig, data: TrainingData, scans: AlignedScans) -> Scaling:
    """The base passes as it is. A bound on a gain holds however far out its input is."""
    is_base = np.array([tag == BASE for tag in data.inputs])
    scaling = Scaling.of(scans.values[data.supported])
    scaling = Scaling(np.where(is_base, 0.0, scaling.mean), np.where(is_base, 1.0, scaling.inverse_std))
    return scaling.linear_in(is_base | np.array([tag in settings.gains for tag in data.inputs]))


def _dataset(data: TrainingData, scans: AlignedScans, spec: FeatureSpec, log: bool) -> Dataset:
    numbers = evenly(len(data.labs), MAX_LABS)
    # A rate is summed over its whole batch, whatever the labs support.
    unlabelled = np.flatnonzero(data.supported | data.kind.batched)
    unlabelled = unlabelled[evenly(len(unlabelled), STRATEGIES[data.kind].unlabelled_scans)]
    grid, grid_rows = feature_grid(scans, spec, data.lab_rows[numbers], unlabelled)
    levels = np.log(data.values) if log else data.values
    reported = np.array([lab.reported for lab in data.labs])[numbers]
    length = max(float(np.median(data.batch_lengths)), data.interval) if data.kind.batched else 0.0
    grades = data.grades_at(data.lab_rows[numbers]) if data.grade_tag else None
    nothing = np.zeros(len(numbers))
    phases = data.phases.modes if data.phases else None
    return Dataset(data.kind, grid, grid_rows, levels[numbers], reported, numbers, 0.0, length, nothing, grades, phases)


def _without(labs: Dataset, marked: np.ndarray) -> tuple[Dataset, Indices]:
    """Also gives the numbers of those that are marked."""
    return labs[np.flatnonzero(~marked)], labs.numbers[marked]


def _less(labs: Dataset, known: np.ndarray) -> Dataset:
    return replace(labs, y=labs.y - known, known=labs.known + known)


def _screen(workers: Workers, labs: Dataset, sets: list[FeatureSet]) -> dict[FeatureSet, float]:
    costs = workers.map("finding time scales", partial(screening_cost, centred_by_grade(labs)), sets)
    return dict(zip(sets, costs, strict=True))


def _may_depart(settings: SensorConfig, data: TrainingData, spec: FeatureSpec) -> np.ndarray:
    """Marks the entries of a feature row whose gain may differ between grades. One with bounds is shared."""
    # Until a batch's end, most of its slices are still to come.
    if data.kind.final or settings.model == "none":
        return np.zeros(len(spec.terms) + 1, bool)
    return np.array([*(data.inputs[term.input] not in settings.gains for term in spec.terms), True])
