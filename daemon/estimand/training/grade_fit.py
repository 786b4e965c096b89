"""Fit what each grade adds to the shared model.

One Gaussian process has the shared kernel, an offset for each grade, and for each of the strongest inputs a departure
from the shared gain. The departures' variances are fitted too, so a gain that does not differ stays shared, and a rare
grade leans on the others. The members are then fitted to the labs less these effects.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from estimand.estimators.marginal_likelihood import LEVEL_PRIOR, Fixed
from estimand.models.basis import Array, Indices, Scaling, evenly
from estimand.models.grades import GradeEffects
from estimand.training.dataset import Dataset
from estimand.training.feature_candidates import FeatureSet
from estimand.training.gp_members import drifting_kernel
from estimand.training.grade_lag import GradeChanges, fit_lag

MAX_LABS, MIN_LABS_A_GRADE = 600, 15  # that the likelihood takes; its cost is cubic
MAX_DEPARTURES = 8
MAX_STATES = 200  # that the grades add to each member's filter
USUAL_DEPARTURE = 0.02  # a variance, over that of the labs
NEW_GRADE_DOUBT = 4.0  # times the variance of the known grades' offsets


class GradeFit(NamedTuple):
    """In the units of the labs that it was given."""

    effects: GradeEffects
    at_labs: Array
    covariances: list[Array]
    """Of each grade's effects, given the shared model."""

    def scaled(self, factor: float) -> "GradeFit":
        effects = replace(self.effects, effects=self.effects.effects * factor, prior=self.effects.prior * factor**2)
        return GradeFit(effects, self.at_labs * factor, [one * factor**2 for one in self.covariances])


def centred_by_grade(data: Dataset) -> Dataset:
    """Less each grade's median, so that a grade which lies far from the rest does not pass for bad labs."""
    if data.grades is None:
        return data
    numbers = np.unique(data.grades, return_inverse=True)[1]
    medians = np.array([np.median(data.y[numbers == number]) for number in range(numbers.max() + 1)])
    return replace(data, y=data.y - medians[numbers])


def fit_grades(
    tag: str, data: Dataset, features: FeatureSet, may_depart: np.ndarray, changes: GradeChanges
) -> GradeFit:
    """`may_depart` marks the features whose gain may differ between grades."""
    assert data.grades is not None
    if len(changes.lags) < 2:
        return _fit_without_lag(tag, data, features, may_depart)
    names, numbers = np.unique(data.grades, return_inverse=True)
    lag, longest_lag, offsets = fit_lag(data[_sample(numbers)], features, changes)
    in_transit = (changes.shares(names, lag, data.times) - changes.shares(names, 0.0, data.times)) @ offsets
    fitted = _fit_without_lag(tag, replace(data, y=data.y - in_transit), features, may_depart)
    effects = replace(fitted.effects, lag=lag, longest_lag=longest_lag)
    return fitted._replace(effects=effects, at_labs=fitted.at_labs + changes.remaining(effects, data.times))


def _fit_without_lag(tag: str, data: Dataset, features: FeatureSet, may_depart: np.ndarray) -> GradeFit:
    assert data.grades is not None
    names, numbers, counts = np.unique(data.grades, return_inverse=True, return_counts=True)
    centred = centred_by_grade(data)
    size = float(centred.y.std() or data.y.std() or 1.0)
    rows = _sample(numbers)
    labs = replace(centred, y=centred.y / size)[rows]
    scaling = Scaling.of(data.x(features.columns))
    z, of_grade = scaling(labs.x(features.columns)), np.eye(len(names))[numbers[rows]]

    kernel, _, _, likelihood = drifting_kernel(labs, z, features.by_filter)
    shared_weights = kernel.linear**2 * (likelihood.dual_weights() @ z) * may_depart
    directions = _strongest(z, shared_weights[:, None] * features.by_input, MAX_STATES // len(names) - 1)
    inputs = z @ directions
    same_grade = of_grade @ of_grade.T
    departures = [Fixed(same_grade * np.outer(column, column), USUAL_DEPARTURE) for column in inputs.T]
    _, drift, noise, likelihood = drifting_kernel(labs, z, features.by_filter, more=departures)

    prior = np.exp(np.concatenate(likelihood.parameters[-1 - len(departures) :]))
    columns = np.column_stack([np.ones(len(labs)), inputs])
    effects = size * prior * (of_grade.T @ (likelihood.dual_weights()[:, None] * columns))
    effects[:, 0] += [(data.y - centred.y)[numbers == number][0] for number in range(len(names))]
    effects[:, 0] -= np.average(effects[:, 0], weights=counts)
    prior *= size**2
    prior[0] = NEW_GRADE_DOUBT * effects[:, 0].var() + LEVEL_PRIOR * size**2

    unscaled = directions * scaling.inverse_std[:, None]
    used = np.flatnonzero(unscaled.any(axis=1))
    fitted = GradeEffects(
        tag=tag,
        names=tuple(names.tolist()),
        lab_counts=tuple(counts.tolist()),
        feature_columns=features.columns[used],
        directions=unscaled[used],
        centres=scaling.mean @ unscaled,
        effects=effects,
        prior=prior,
    )
    columns = fitted.columns(data.grid.rows[data.grid_rows])
    unexplained = (drift.variance + noise) * size**2
    covariances = [
        np.linalg.inv(np.diag(1 / prior) + own.T @ own / unexplained)
        for own in (columns[numbers == number] for number in range(len(names)))
    ]
    return GradeFit(fitted, np.vecdot(columns, effects[numbers]), covariances)


def _sample(numbers: Indices) -> Indices:
    """Rows of each grade, so that a rare one is not thinned away."""
    if len(numbers) <= MAX_LABS:
        return np.arange(len(numbers))
    by_grade = [np.flatnonzero(numbers == number) for number in range(numbers.max() + 1)]
    shares = [max(math.ceil(MAX_LABS * len(own) / len(numbers)), MIN_LABS_A_GRADE) for own in by_grade]
    return np.sort(np.concatenate([own[evenly(len(own), share)] for own, share in zip(by_grade, shares, strict=True)]))


def _strongest(z: Array, by_input: Array, room: int) -> Array:
    """Of the inputs' weights, those that move the estimate most, each scaled to move it by a standard deviation."""
    moves = (z @ by_input).std(axis=0)
    chosen = [column for column in np.argsort(-moves)[: max(min(MAX_DEPARTURES, room), 0)] if moves[column] > 0]
    return np.asarray(by_input[:, chosen] / moves[chosen])
