"""A fitted model's estimate over its own training period, for a figure.

The filters run over every scan, but the members only at some thousands of them, so a year costs little more than a
month. The labs correct the level as they are reported. They leave the weights alone, which were fitted to them.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from estimand.engine.model import Model
from estimand.engine.scan_table import boxed, runs
from estimand.models.assays import AssayModel
from estimand.models.basis import Array, Indices, evenly
from estimand.models.ensemble import Ensemble, EnsembleState
from estimand.models.ensemble_update import take_lab
from estimand.models.scan_features import ScanFeatures
from estimand.report.step_response import is_local
from estimand.training.dataset import feature_rows, with_imputed_inputs

if TYPE_CHECKING:
    from estimand.training.fit import Fit

MAX_SCANS, MAX_LOCAL_SCANS = 10_000, 1_500
MAX_LABS = 400  # that correct it; a figure has too few columns to show more corrections
NO_ROWS = np.zeros(0, np.intp)


@dataclass(frozen=True, eq=False)
class TrainingRun:
    """In the lab's units."""

    rows: Indices
    """Of the training data's scans."""
    value: Array
    uncorrected: Array


def training_run(fit: "Fit", limits: tuple[float, float] | None, also: Indices = NO_ROWS) -> TrainingRun:
    """`also` are scans that must be among those taken."""
    model, data = fit.model, fit.data
    left_out = {one.lab for one in fit.excluded}
    numbers = np.flatnonzero([lab not in left_out for lab in data.labs])
    numbers = numbers[evenly(len(numbers), MAX_LABS)]
    spread = evenly(len(data.scans), MAX_LOCAL_SCANS if is_local(model) else MAX_SCANS)
    rows = np.unique(np.concatenate([spread, also, data.lab_rows[numbers]]))
    scans, grades = data.scans[rows], data.grades_at(rows) if model.grade_tag else np.full(len(rows), None)
    ensemble, state = _with_frozen_weights(model)
    spec = replace(model.features, every=data.interval)
    features = feature_rows(with_imputed_inputs(data.scans, model.domain), spec, rows)
    totals = np.concatenate(
        [
            ensemble.integrate_rates(ensemble.zero_totals(), features[batch], scans.aligned_ages[batch], elapsed)
            for batch in scans.batch_rows()
            for elapsed in [np.diff(scans.ages[batch], prepend=0.0)]
        ]
    )

    earlier_offsets = _earlier_grade_offsets(fit, scans.times)

    def block(start: int, stop: int) -> ScanFeatures:
        own = slice(start, stop)
        key = scans.batch_keys.item(start)
        plain = ScanFeatures(scans.times[own], key, scans.aligned_ages[own], features[own], totals[own])
        return plain._replace(grade=grades[start], earlier_grade_offset=earlier_offsets[own])

    labs, values = [data.labs[number] for number in numbers], data.values[numbers]
    lab_places = rows.searchsorted(data.lab_rows[numbers])
    # A lab that is reported before an earlier one waits for it.
    due = np.maximum.accumulate(np.maximum(scans.times.searchsorted([lab.reported for lab in labs]), lab_places))
    changes = [own.start for column in (scans.batch_keys, grades) for own in runs(column)]
    levels, taken = np.empty((2, len(rows))), 0
    for start, stop in pairwise(np.unique([*changes, *due, len(rows)]).tolist()):
        while taken < len(labs) and due[taken] <= start:
            place, value = lab_places.item(taken), model.scale.transform(values[taken])
            state = take_lab(ensemble, state, block(place, place + 1).at(0), value).state
            taken += 1
        forecast = ensemble.forecast(state, block(start, stop))
        levels[:, start:stop] = forecast.value, forecast.uncorrected
    if model.assays:
        levels[0] = _with_assays(fit, model.assays, rows, levels[0])
    value, uncorrected = model.scale.inverse_transform(levels).clip(*limits or (None, None))
    return TrainingRun(rows, value, uncorrected)


def _with_assays(fit: "Fit", assays: AssayModel, rows: Indices, forecast: Array) -> Array:
    """Each assay counts from its report on, for its own batch."""
    data, corrected = fit.data, forecast.copy()
    scans, keys = data.scans[rows], data.scans.batch_keys[data.assay_rows]
    ages, reported = data.scans.aligned_ages[data.assay_rows], np.array([lab.reported for lab in data.assays])
    levels = np.array([fit.model.scale.transform(lab.value) for lab in data.assays if lab.value is not None])
    for batch in scans.batch_rows():
        own = np.flatnonzero(keys == scans.batch_keys[batch.start])
        known_from = batch.start + scans.times[batch].searchsorted(reported[own])
        for start, stop in pairwise(np.union1d(known_from, [batch.stop]).tolist()):
            known, part = own[known_from <= start], slice(start, stop)
            summary = assays.course.summarise(ages[known], levels[known])
            corrected[part], _ = assays.corrected(summary, scans.aligned_ages[part], forecast[part], 0.0)
    return corrected


def _earlier_grade_offsets(fit: "Fit", times: Array) -> Array:
    """What is left of them after each change of grade."""
    grades = fit.model.ensemble.grades
    if not (grades and grades.lag):
        return np.zeros(len(times))
    from estimand.training.grade_lag import GradeChanges  # a replay need not wait for scikit-learn

    changes, names = GradeChanges.of(fit.data, grades.lag), boxed(grades.names)
    return (changes.shares(names, grades.lag, times) - changes.shares(names, 0.0, times)) @ grades.effects[:, 0]


def _with_frozen_weights(model: Model) -> tuple[Ensemble, EnsembleState]:
    """And a state from before the first lab."""
    members = tuple(replace(member, adaptive=False) for member in model.ensemble.members)
    states = [member.blank_state() for member in members]
    if grades := model.ensemble.grades:
        known = np.zeros((len(grades.prior), len(grades.prior)))
        for _ in model.initial_state.grades:
            states = [member.with_grade(state, known) for member, state in zip(members, states, strict=True)]
    state = replace(model.initial_state, time=model.trained_from, batch_key=-1.0, kalman_states=tuple(states))
    return replace(model.ensemble, members=members), state
