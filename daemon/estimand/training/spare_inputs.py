"""Which inputs could go together, at next to no cost on held-out labs.

Nothing is fitted again. The features of the inputs in question are replaced by what the other inputs imply of them,
and the members of each validation fold are run on those. That makes a model which reads only the other inputs, so of
two copies only one can go. The inputs are tried in groups, those that matter least first.
"""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimand.config.signals import BASE
from estimand.engine.model import Model
from estimand.models.basis import Array, Indices, Scaling, evenly
from estimand.training.build_model import ModelBuilder
from estimand.training.cross_validation import CrossValidation, CVResult, mean_square
from estimand.training.dataset import Dataset, Grid
from estimand.training.filter_fit import outputs_at_labs
from estimand.training.selection import Blend
from estimand.words import listed

MAX_COST = 1.02  # times the held-out RMSE
MAX_LIKELY_COST = 1.06  # the same, with the benefit of no doubt; a few labs can hide a real cost
DOUBT = 1.5  # standard errors
MAX_TRIALS = 32
MAX_ROWS = 2000  # from which the inputs' relations are learnt
MAX_LABS_A_FOLD, MAX_SCANS_A_FOLD = 150, 400
RIDGE = 1e-3


class SpareInputs(NamedTuple):
    """Inputs that could all go at once."""

    tags: tuple[str, ...]
    rmse: float
    rmse_without: float
    """On the held-out labs, with them and without."""

    @property
    def note(self) -> str:
        these = "this input could go" if len(self.tags) == 1 else f"these {len(self.tags)} inputs could go together"
        return f"{these}, for an RMSE of about {self.rmse_without:.3g} against {self.rmse:.3g}: {listed(self.tags)}"


def find_spare_inputs(
    builder: ModelBuilder, model: Model, validation: CrossValidation, chosen: list[CVResult], blend: Blend
) -> SpareInputs | None:
    settings, inputs = builder.settings, builder.data.inputs
    needed = {*settings.gains, *settings.dynamics, *settings.signals.behind(BASE)}
    order = _least_needed_first(builder, model, [index for index, tag in enumerate(inputs) if tag not in needed])
    if not order:
        return None
    trial = _Trial(builder, validation, chosen, blend)
    spare: list[int] = []
    groups, least = [order], trial.error([])
    while groups and len(trial.errors) < MAX_TRIALS:
        group = groups.pop(0)
        halves = [group[: len(group) // 2], group[len(group) // 2 :]]
        error = trial.error(spare + group)
        # What the loss of useless inputs gains is not to be spent on losing a useful one.
        cheap = error <= MAX_COST**2 * least and error <= MAX_COST**2 * trial.error(spare + halves[0])
        if cheap and trial.worst_cost(spare + group) <= MAX_LIKELY_COST:
            spare, least = spare + group, min(least, error)
        elif len(group) > 1:
            groups[:0] = halves

    # The trials left the lab update out, which the figures must have.
    rmse = builder.rmse(validation.held, blend.held_out.value)
    allowed = MAX_COST**4 * mean_square(validation.held.y - blend.held_out.value)
    for some in (spare, spare[: len(spare) // 2]):
        if some:
            without = CrossValidation(trial.without(validation.data, some), validation.splits)
            value = without.forecasts(chosen, blend.ensemble.priors).value
            if mean_square(without.held.y - value) <= allowed:
                tags = tuple(inputs[index] for index in sorted(some))
                return SpareInputs(tags, rmse, builder.rmse(without.held, value))
    return None


def _least_needed_first(builder: ModelBuilder, model: Model, candidates: list[int]) -> list[int]:
    """By how far each moves the estimate in ways that the inputs after it do not show. One input always stays."""
    values = builder.data.scans.values[evenly(len(builder.data.scans), MAX_ROWS)]
    z = ((np.ma.masked_invalid(values) - np.nanmean(builder.data.scans.values, axis=0)) / model.domain.std).filled(0.0)
    precision = np.linalg.inv(z.T @ z / len(z) + RIDGE * np.eye(z.shape[1]))
    order: list[int] = []
    left = list(candidates)
    while left and len(order) < len(builder.data.tags) - 1:
        least = left.pop(int(np.argmin(model.sensitivities[left] ** 2 / precision[left, left])))
        precision = precision - np.outer(precision[least], precision[least]) / precision[least, least]
        order.append(least)
    return order


class _Trial:
    """Runs the folds' members without some inputs."""

    def __init__(
        self, builder: ModelBuilder, validation: CrossValidation, chosen: list[CVResult], blend: Blend
    ) -> None:
        labs = validation.data
        self._data, self._grades = builder.data, builder.targets.grades
        self._shares = blend.ensemble.weights_and_scale(blend.state, 0.0)[0]
        self._folds = []
        for fold, (_, held) in enumerate(validation.splits):
            members = [result.by_fold[fold][0] for result in chosen]
            self._folds.append((_few(labs[held], any(member.rate_span for member in members)), members))
        errors = dict(zip(validation.held.numbers, validation.held.y - blend.held_out.value, strict=True))
        self._held_out_errors = np.array([errors[number] for own, _ in self._folds for number in own.numbers])

        read = [member.feature_columns for _, members in self._folds for member in members]
        read += [self._grades.effects.feature_columns] if self._grades else []
        terms, by_filter = builder.targets.spec.terms, defaultdict(list)
        for column in np.unique(np.concatenate(read)):
            if column >= 0:
                by_filter[replace(terms[column], input=0)].append(column)
        rows = labs.grid.rows[evenly(len(labs.grid.rows), MAX_ROWS)]
        self._relations = [
            _Relation.of(rows, np.array([*columns, -1]), np.array([*(terms[column].input for column in columns), -1]))
            for columns in by_filter.values()
        ]
        self._with_all = self._model_errors([])
        self.errors = {frozenset[int](): self._held_out_errors}
        """At the held-out labs, for each trial so far."""

    def without(self, labs: Dataset, inputs: list[int]) -> Dataset:
        rows = labs.grid.rows.copy()
        for relation in self._relations:
            relation.replace_in(rows, inputs)
        lost = np.zeros(len(labs))
        if self._grades:
            effects, grades = self._grades.effects, self._data.grades_at(self._data.lab_rows[labs.numbers])
            moves = effects.columns(labs.grid.rows[labs.grid_rows]) - effects.columns(rows[labs.grid_rows])
            lost = np.array([effects.effect(grade, move) for grade, move in zip(grades, moves, strict=True)])
        return replace(labs, grid=replace(labs.grid, rows=rows), y=labs.y + lost, known=labs.known - lost)

    def error(self, inputs: list[int]) -> float:
        """The held-out mean square without these."""
        return mean_square(self._errors_without(inputs))

    def worst_cost(self, inputs: list[int]) -> float:
        """The upper confidence bound of the RMSE without these, over that with them."""
        usual = self.error([])
        rises = np.clip(self._errors_without(inputs) ** 2 - self._held_out_errors**2, -16 * usual, 16 * usual) / usual
        return math.sqrt(max(1 + rises.mean() + DOUBT * rises.std() / math.sqrt(len(rises)), 0.0))

    def _errors_without(self, inputs: list[int]) -> Array:
        """Were the corrections to stay as they were."""
        if (key := frozenset(inputs)) not in self.errors:
            self.errors[key] = self._held_out_errors + self._model_errors(inputs) - self._with_all
        return self.errors[key]

    def _model_errors(self, inputs: list[int]) -> Array:
        errors = []
        for held, members in self._folds:
            labs = self.without(held, inputs)
            values = np.array([outputs_at_labs(member, labs).uncorrected for member in members])
            errors.append(labs.y - self._shares @ values)
        return np.concatenate(errors)


def _few(labs: Dataset, with_rates: bool) -> Dataset:
    """Enough of them for a trial, with only the scans that they need. A rate is summed over those between them too."""
    labs = labs[evenly(len(labs), MAX_LABS_A_FOLD)]
    between = labs.nearby() if with_rates else labs.grid_rows
    rows, grid = np.union1d(labs.grid_rows, between[evenly(len(between), MAX_SCANS_A_FOLD)]), labs.grid
    grid = Grid(grid.times[rows], grid.batch_keys[rows], grid.rows[rows])
    return replace(labs, grid=grid, grid_rows=rows.searchsorted(labs.grid_rows))


class _Relation(NamedTuple):
    """How the inputs go together, seen through one filter."""

    columns: Indices
    inputs: Indices
    mean: Array
    std: Array
    covariance: Array

    @classmethod
    def of(cls, rows: Array, columns: Indices, inputs: Indices) -> "_Relation":
        x = rows[:, columns]
        z = Scaling.of(x)(x)
        return cls(columns, inputs, x.mean(axis=0), x.std(axis=0), z.T @ z / len(z) + RIDGE * np.eye(len(columns)))

    def replace_in(self, rows: Array, inputs: list[int]) -> None:
        gone = np.isin(self.inputs, inputs)
        if not gone.any():
            return
        weights = np.linalg.solve(self.covariance[np.ix_(~gone, ~gone)], self.covariance[np.ix_(~gone, gone)])
        z = (rows[:, self.columns[~gone]] - self.mean[~gone]) / (self.std[~gone] + 1e-12)
        rows[:, self.columns[gone]] = self.mean[gone] + self.std[gone] * (z @ weights)
