"""Try members on labs that they have not seen: forward in time, or by whole batches."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import stdtrit

from estimand.estimators.base import folds
from estimand.models.basis import Array, Indices
from estimand.models.ensemble import COVERAGE, NORMAL_QUANTILE, Ensemble, EnsembleState
from estimand.models.ensemble_update import MIN_INTERVAL_SCALE, take_lab
from estimand.models.kalman import KalmanState
from estimand.models.member import Member
from estimand.models.mode_map import ModeMap
from estimand.training.dataset import Dataset

FORWARD = (0.4, 0.6, 0.8, 1.0)  # each fold learns up to one share of the labs and is tried up to the next
BATCH_FOLDS = 3
FINAL_FOLDS = 5
MIN_ERRORS_FOR_QUANTILE = 9  # the largest of n errors covers n/(n + 1) of those to come

Split = tuple[Indices, Indices]
"""The labs to learn from, and the labs to try."""
FittedMember = tuple[Member, KalmanState]


class Candidate(Protocol):
    """A way to fit one member."""

    @property
    def name(self) -> str: ...

    @property
    def modes(self) -> ModeMap: ...

    def build(self, data: Dataset) -> FittedMember: ...


class HeldOutForecasts(NamedTuple):
    """At each held-out lab, made at its sample time from the labs reported by then, and from none."""

    value: Array
    std: Array
    value_without_labs: Array
    std_without_labs: Array


@dataclass(frozen=True, eq=False)
class CVResult:
    """How one candidate did."""

    candidate: Candidate
    by_fold: list[FittedMember]
    forecasts: HeldOutForecasts
    error: float
    error_without_labs: float
    """Mean squares, with outliers capped."""


def forward_in_time(data: Dataset) -> list[Split]:
    """A fold learns only from the labs that had been reported when it begins."""
    edges = [round(share * len(data)) for share in FORWARD]
    all_reported = np.maximum.accumulate(data.reported)
    splits = []
    for start, stop in pairwise(edges):
        known = int(all_reported.searchsorted(data.times[start], "right"))
        splits.append((np.arange(min(max(known, edges[0] // 2, 2), start)), np.arange(start, stop)))
    return splits


def by_batches(data: Dataset) -> list[Split]:
    batches = np.unique(data.batch_keys, return_inverse=True)[1]
    return list(folds(len(data), batches, FINAL_FOLDS if data.kind.final else BATCH_FOLDS))


class CrossValidation:
    """Runs candidates, alone or blended, over the same splits."""

    def __init__(self, data: Dataset, splits: list[Split]) -> None:
        self.data = data
        self.splits = splits
        self.held = data[np.concatenate([held for _, held in splits])]
        self._usual_wait = 1.5 * data.gap + float(np.median(np.maximum(data.reported - data.times, 0.0)))
        self._rounding_std = float(np.diff(np.unique(data.y + data.known)).min(initial=1.0)) / math.sqrt(12) + 1e-6

    def run(self, candidate: Candidate) -> CVResult:
        by_fold = [candidate.build(self.data[kept]) for kept, _ in self.splits]
        one = np.ones(1)
        parts = [self._try([fit], fold, one, one, one, None) for fold, fit in enumerate(by_fold)]
        forecasts = HeldOutForecasts(*np.concatenate(parts).T)
        errors = (mean_square(self.held.y - value) for value in (forecasts.value, forecasts.value_without_labs))
        return CVResult(candidate, by_fold, forecasts, *errors)

    def blend(self, results: list[CVResult], priors: Array, age: float | None = None) -> HeldOutForecasts:
        """The members run together, as the engine would run them. Each fold's weights start from the other folds.

        With `age`, the forecasts of a final quality are those of that batch age.
        """
        if len(results) == 1 and age is None:
            return results[0].forecasts
        return self.forecasts(results, priors, age)

    def forecasts(self, results: list[CVResult], priors: Array, age: float | None = None) -> HeldOutForecasts:
        """As `blend`, but always run again, so the members may have been fitted on other features."""
        parts, y = [], self.held.y
        for fold, (_, held) in enumerate(self.splits):
            others = ~np.isin(self.held.numbers, self.data.numbers[held])
            errors = np.array([mean_square((y - one.forecasts.value)[others]) for one in results])
            without_labs = np.array([mean_square((y - one.forecasts.value_without_labs)[others]) for one in results])
            parts.append(self._try([one.by_fold[fold] for one in results], fold, priors, errors, without_labs, age))
        return HeldOutForecasts(*np.concatenate(parts).T)

    def assemble(
        self, fits: list[FittedMember], learnt: Dataset, priors: Array, errors: Array, errors_without_labs: Array
    ) -> tuple[Ensemble, EnsembleState]:
        members, states = zip(*fits, strict=True)
        ensemble = Ensemble(
            members=members,
            priors=priors,
            usual_wait=self._usual_wait,
            errors_without_labs=errors_without_labs,
            interval_scale_without_labs=1.0,
            resets_per_batch=learnt.resets_per_batch,
            min_std=self._rounding_std,
            lab_step_variance=mean_square(np.diff(self.data.y)),
        )
        return ensemble, EnsembleState(float(learnt.times[-1]), float(learnt.batch_keys[-1]), states, errors, 1.0)

    def _try(
        self, fits: list[FittedMember], fold: int, priors: Array, errors: Array, without_labs: Array, age: float | None
    ) -> Array:
        kept, held = self.splits[fold]
        # Forward in time, the labs that were still at the lab when the fold began come in as they are reported.
        pending = held[:0] if self.data.kind.batched else np.arange(len(kept), held[0])
        ensemble, state = self.assemble(fits, self.data[kept], priors, errors, without_labs)
        return _back_test(ensemble, state, self.data[np.append(pending, held)], age)[len(pending) :]


def mean_square(errors: Array) -> float:
    """No single lab may decide between members."""
    squares = np.nan_to_num(errors**2, nan=1e12)
    return float(np.minimum(squares, 16 * squares.mean()).mean()) + 1e-14


def calibrated_scale(errors: Array, stds: Array) -> float:
    """The factor on the standard deviations with which the interval would have covered as it should."""
    level = min(COVERAGE * (1 + 1 / len(errors)), 1.0)
    scale = float(np.quantile(np.abs(errors) / stds, level)) / NORMAL_QUANTILE
    if len(errors) < MIN_ERRORS_FOR_QUANTILE:
        # The largest of so few errors covers less than it should, so Student's interval applies.
        scale = max(
            scale, math.sqrt(np.mean((errors / stds) ** 2)) * stdtrit(len(errors), (1 + COVERAGE) / 2) / NORMAL_QUANTILE
        )
    return max(scale, MIN_INTERVAL_SCALE)


def _back_test(ensemble: Ensemble, start: EnsembleState, labs: Dataset, age: float | None) -> Array:
    """A row of `HeldOutForecasts` for each lab."""
    # The labs' scans make one block, in a batch that is not the start's.
    block = labs.features(ensemble)
    outputs = ensemble.outputs(block)
    shown = outputs if age is None else ensemble.outputs(block._replace(age=np.full(len(labs), age)))
    # Long without labs, and before a batch's first, only the model speaks.
    without_labs = ensemble.forecast(replace(start, time=start.time - 1e3 * ensemble.usual_wait), block, shown)

    scans = [block.at(row)._replace(batch_key=key) for row, key in enumerate(labs.batch_keys.tolist())]
    state, taken, with_labs = start, 0, []
    for row, scan in enumerate(scans):
        while taken < row and labs.reported[taken] <= scan.time:
            own = [output.at(taken) for output in outputs]
            # Intervals are calibrated from these figures afterwards, so here they stay as the members give them.
            state = replace(take_lab(ensemble, state, scans[taken], labs.y.item(taken), own).state, interval_scale=1.0)
            taken += 1
        with_labs.append(ensemble.forecast(state, scan, [output.at(row) for output in shown])[:2])
    return np.column_stack([with_labs, without_labs.value, without_labs.std])
