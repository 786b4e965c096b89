"""Try members on labs that they have not seen: forward in time, or by whole batches."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from estimand.estimators.base import folds
from estimand.models.basis import Array, Indices
from estimand.models.ensemble import COVERAGE, NORMAL_QUANTILE, Ensemble, EnsembleState
from estimand.models.member import KalmanState, Member
from estimand.models.mode_map import ModeMap
from estimand.training.dataset import Dataset

FORWARD = (0.4, 0.6, 0.8, 1.0)  # each fold learns up to one share of the labs and is tried up to the next
BATCH_FOLDS = 3
FINAL_FOLDS = 5


class Candidate(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def modes(self) -> ModeMap: ...

    def build(self, data: Dataset) -> tuple[Member, KalmanState]: ...


class Forecasts(NamedTuple):
    """At each held-out lab, made at its sample time from the labs reported by then, and from none."""

    value: Array
    deviation: Array
    unaided: Array
    unaided_deviation: Array


@dataclass(frozen=True, eq=False)
class CVResult:
    candidate: Candidate
    by_fold: list[tuple[Member, KalmanState]]
    forecasts: Forecasts
    error: float
    unaided_error: float
    """Mean squares, with outliers capped."""


class CrossValidation:
    def __init__(self, data: Dataset, usual_wait: float) -> None:
        self.data, self._usual_wait = data, usual_wait
        self._least_deviation = float(np.diff(np.unique(data.y)).min(initial=1.0)) / math.sqrt(12) + 1e-6
        self.splits = _splits(data)
        self.held = data[np.concatenate([held for _, held in self.splits])]

    def attempt(self, candidate: Candidate) -> CVResult:
        by_fold = [candidate.build(self.data[kept]) for kept, _ in self.splits]
        one = np.ones(1)
        parts = [self._try([fit], fold, one, one, one, None) for fold, fit in enumerate(by_fold)]
        forecasts = Forecasts(*np.concatenate(parts).T)
        errors = (mean_square(self.held.y - value) for value in (forecasts.value, forecasts.unaided))
        return CVResult(candidate, by_fold, forecasts, *errors)

    def blend(self, trials: list[CVResult], priors: Array, age: float | None = None) -> Forecasts:
        """The members run together, as the engine would run them. Each fold's weights start from the other folds.

        With `age`, the forecasts of a final quality are those of that batch age.
        """
        parts = []
        for fold, (_, held) in enumerate(self.splits):
            others = ~np.isin(self.held.numbers, self.data.numbers[held])
            errors = np.array([mean_square((self.held.y - one.forecasts.value)[others]) for one in trials])
            unaided = np.array([mean_square((self.held.y - one.forecasts.unaided)[others]) for one in trials])
            parts.append(self._try([one.by_fold[fold] for one in trials], fold, priors, errors, unaided, age))
        return Forecasts(*np.concatenate(parts).T)

    def _try(
        self,
        fits: list[tuple[Member, KalmanState]],
        fold: int,
        priors: Array,
        errors: Array,
        unaided: Array,
        age: float | None,
    ) -> Array:
        kept, held = self.splits[fold]
        # Forward in time, the labs that were still at the lab when the fold began come in as they are reported.
        pending = np.arange(len(kept), held[0]) if not self.data.length else held[:0]
        ensemble, belief = self.assemble(fits, self.data[kept], priors, errors, unaided)
        return _back_test(ensemble, belief, self.data[np.append(pending, held)], age)[len(pending) :]

    def assemble(
        self,
        fits: list[tuple[Member, KalmanState]],
        learnt: Dataset,
        priors: Array,
        errors: Array,
        unaided_errors: Array,
    ) -> tuple[Ensemble, EnsembleState]:
        members, tracks = zip(*fits, strict=True)
        ensemble = Ensemble(
            members, priors, self._usual_wait, unaided_errors, 1.0, learnt.restarts, self._least_deviation
        )
        return ensemble, EnsembleState(float(learnt.times[-1]), float(learnt.serials[-1]), tracks, errors, 1.0)


def mean_square(errors: Array) -> float:
    """No single lab may decide between members."""
    squares = np.nan_to_num(errors**2, nan=1e12)
    return float(np.minimum(squares, 16 * squares.mean()).mean()) + 1e-14


def stretch(errors: Array, deviations: Array) -> float:
    """The factor on the deviations with which the interval would have covered as it should."""
    level = min(COVERAGE * (1 + 1 / len(errors)), 1.0)
    return max(float(np.quantile(np.abs(errors) / deviations, level)) / NORMAL_QUANTILE, 0.05)


def _splits(data: Dataset) -> list[tuple[Indices, Indices]]:
    if data.length:
        batches = np.unique(data.serials, return_inverse=True)[1]
        return list(folds(len(data), batches, BATCH_FOLDS if data.restarts else FINAL_FOLDS))
    edges = [round(share * len(data)) for share in FORWARD]
    all_in = np.maximum.accumulate(data.reported)
    known = (min(max(int(all_in.searchsorted(data.times[start], "right")), edges[0] // 2), start) for start in edges)
    return [(np.arange(count), np.arange(*span)) for span, count in zip(pairwise(edges), known, strict=False)]


def _back_test(ensemble: Ensemble, start: EnsembleState, labs: Dataset, age: float | None) -> Array:
    moments, belief, known = labs.moments(ensemble), start, 0
    # Long without labs, and before a batch's first, only the model speaks.
    forgotten = replace(start, time=start.time - 1e3 * ensemble.usual_wait, batch=-1.0)
    rows = []
    for index, moment in enumerate(moments):
        while known < index and labs.reported[known] <= moment.time:
            # Intervals are calibrated from these figures afterwards, so here they stay as the members give them.
            belief = replace(ensemble.fold(belief, moments[known], float(labs.y[known]))[0], stretch=1.0)
            known += 1
        views = ensemble.views(moment if age is None else moment._replace(age=age))
        aided, unaided = (ensemble.weigh(state, moment, views)[0] for state in (belief, forgotten))
        rows.append((aided.value, aided.deviation, unaided.value, unaided.deviation))
    return np.array(rows)
