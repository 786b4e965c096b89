"""Fit what in-process assays add to a final quality's forecast. Each batch is judged by a fit without it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimand.engine.model import LabScale
from estimand.engine.scan_table import runs
from estimand.estimators.gpr import GPR
from estimand.models.assays import AssayCourse, AssayModel
from estimand.models.basis import Array, evenly
from estimand.training.cross_validation import HeldOutForecasts
from estimand.training.data import TrainingData
from estimand.training.dataset import Dataset

MIN_BATCHES = 8
MAX_ASSAYS = 40  # of one batch; more are thinned evenly
COURSE_AGES, ASSAY_AGES = 100, 16
MIN_SPREAD = 0.03  # of the greatest
BAD_ASSAY = 6.0  # spreads from the usual course
LIMIT_MARGIN, MIN_LIMIT = 1.5, 4.0  # on the greatest departure and step of training
PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)  # in batches


class BatchAssays(NamedTuple):
    """Those of one batch."""

    ages: Array
    levels: Array
    known_at: Array
    """The batch's age when each was reported."""


class AssayFit(NamedTuple):
    """The model, and what tries it on the training batches."""

    model: AssayModel
    batches: list[BatchAssays]
    tables_without: Array
    """These two have an entry for each held-out final result."""

    def held_out(self, forecasts: HeldOutForecasts, ages: Array) -> HeldOutForecasts:
        """With the assays that had been reported by each batch's age."""
        value, std = forecasts.value.copy(), forecasts.std.copy()
        for row, (batch, table, age) in enumerate(zip(self.batches, self.tables_without, ages, strict=True)):
            if (known := batch.known_at <= age).any():
                summary = self.model.course.summarise(batch.ages[known], batch.levels[known])
                value[row], std[row] = replace(self.model, table=table).corrected(summary, age, value[row], std[row])
        return forecasts._replace(value=value, std=std)


def batch_assays(data: TrainingData, finals: Dataset, scale: LabScale) -> list[BatchAssays] | None:
    """For each final result. None where too few batches have any."""
    scans, rows = data.scans, data.assay_rows
    levels = np.array([scale.transform(lab.value) for lab in data.assays if lab.value is not None])
    reported = np.array([lab.reported for lab in data.assays])
    batches = {scans.batch_keys.item(own.start): own for own in runs(scans.batch_keys)}
    found = []
    for key in finals.batch_keys.tolist():
        own, batch = np.flatnonzero(scans.batch_keys[rows] == key), batches[key]
        own = own[evenly(len(own), MAX_ASSAYS)]
        known_at = np.interp(reported[own], scans.times[batch], scans.aligned_ages[batch], right=np.inf)
        found.append(BatchAssays(scans.aligned_ages[rows[own]], levels[own], known_at))
    return found if sum(len(one.ages) > 0 for one in found) >= MIN_BATCHES else None


def fit_assays(batches: list[BatchAssays], finals: Array, batch_ages: Array, forecasts: Array) -> AssayFit:
    """`forecasts` is those ages × batches, held out and without assays."""
    course = _course(batches)
    owners, ages, rows = [], [], []
    for number, (own_ages, levels, _) in enumerate(batches):
        for count in range(1, len(own_ages) + 1):
            if not (summary := course.summarise(own_ages[:count], levels[:count])).doubtful:
                owners.append(number)
                ages.append(summary.age)
                rows.append(summary.predictors)
    of_batch, predictors = np.eye(len(batches))[owners], np.array(rows)
    assay_ages = np.linspace(course.ages[0], course.ages[-1], ASSAY_AGES)
    tables = np.zeros((len(batches) + 1, ASSAY_AGES, len(batch_ages), 5))
    for row, age in enumerate(assay_ages):
        # A local regression. However many of a batch's assays are near, together they weigh as one at the most.
        weights = of_batch * _nearness(np.array(ages), age, course)[:, None]
        weights /= np.maximum(weights.sum(axis=0), 1.0)
        for column, forecast in enumerate(forecasts):
            x = np.column_stack([predictors, forecast[owners]])
            tables[:, row, column] = _ridge(x, (finals - forecast)[owners], weights)
    return AssayFit(AssayModel(course, assay_ages, batch_ages, tables[-1]), batches, tables[:-1])


def _nearness(ages: Array, age: float, course: AssayCourse) -> Array:
    width = max(0.7 * course.gap, float(np.ptp(course.ages)) / (1.5 * ASSAY_AGES))
    return np.exp(-(((ages - age) / width) ** 2) / 2)


def _ridge(x: Array, errors: Array, weights: Array) -> Array:
    """A row of the table without each batch, and then with all. `weights` is rows × batches."""
    grams, moments = np.einsum("rb,ri,rj->bij", weights, x, x), weights.T @ (x * errors[:, None])
    plain_loss, count = float(weights.sum(axis=1) @ errors**2) + 1e-30, float(weights.sum())
    best, best_loss = np.zeros((len(grams) + 1, x.shape[1])), plain_loss
    for penalty in PENALTIES if count >= MIN_BATCHES / 2 else ():
        gram = grams.sum(axis=0) - np.append(grams, 0 * grams[:1], axis=0) + penalty * np.eye(x.shape[1])
        moment = moments.sum(axis=0) - np.append(moments, 0 * moments[:1], axis=0)
        # The assays may take the forecast's place, but neither reverse it nor magnify it.
        of_forecast = np.linalg.solve(gram, moment[..., None])[:, -1:, 0].clip(-1.0, 0.0)
        of_assays = np.linalg.solve(gram[:, :-1, :-1], (moment[:, :-1] - gram[:, :-1, -1] * of_forecast)[..., None])
        coefficients = np.hstack([of_assays[..., 0], of_forecast])
        loss = float(np.vdot(weights, (errors[:, None] - x @ coefficients[:-1].T) ** 2))
        if loss < best_loss:
            best, best_loss = coefficients, loss
    # The best of several penalties looks a little better than it is.
    error_left = min(np.sqrt(best_loss / plain_loss * (1 + 2 / max(count, 1.0))), 1.0)
    return np.column_stack([best, np.full(len(best), error_left)])


def _course(batches: list[BatchAssays]) -> AssayCourse:
    ages, levels = np.concatenate([one.ages for one in batches]), np.concatenate([one.levels for one in batches])
    grid, gaps = np.linspace(ages.min(), ages.max() + 1e-6, COURSE_AGES), [np.diff(one.ages) for one in batches]
    gap = float(np.median(np.concatenate(gaps))) if any(map(np.any, gaps)) else 0.0
    course = AssayCourse(grid, np.zeros(len(grid)), np.ones(len(grid)), gap or float(np.ptp(grid)) / 4, np.inf, np.inf)
    nearness = np.array([_nearness(ages, age, course) for age in grid]) + 1e-12
    sound = np.ones(len(ages), bool)
    for _ in range(2):  # the second time without the bad ones
        usual = GPR().fit(ages[sound, None], levels[sound]).predictor_.predict(grid[:, None])[0]
        sizes = np.abs(levels - np.interp(ages, grid, usual))
        # By the mean size, which one slipped decimal point sways less than it would the variance.
        spread = np.sqrt(np.pi / 2) * (nearness @ (sizes * sound)) / (nearness @ sound)
        course = replace(course, usual=usual, spread=np.maximum(spread, MIN_SPREAD * spread.max() + 1e-9))
        z = np.divide(*course.departures(ages, levels))
        sound = np.abs(z) < BAD_ASSAY
    owners = np.repeat(np.arange(len(batches)), [len(one.ages) for one in batches])
    steps = np.abs(np.diff(z[sound]))[np.diff(owners[sound]) == 0]
    departure, step = (max(LIMIT_MARGIN * float(one.max(initial=0.0)), MIN_LIMIT) for one in (np.abs(z[sound]), steps))
    return replace(course, max_departure=departure, max_step=step)
