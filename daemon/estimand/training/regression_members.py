"""Members made of one scikit-learn estimator a mode, with a correction fitted to their held-out errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from estimand.estimators.base import Estimator, folds
from estimand.models.arma import Arma
from estimand.models.basis import Array, Basis, Indices, Predictor, Scaling
from estimand.models.kalman import KalmanState
from estimand.models.local_pls import LocalPredictor
from estimand.models.member import Member
from estimand.models.mode_map import ModeMap
from estimand.training.dataset import Dataset
from estimand.training.filter_fit import CorrectionSpec, with_correction
from estimand.training.gp_members import FOLDS, labs_of

CHOICES = ("gamma", "components", "noise")  # what RVM and PLS find by held-out data; their folds need not again


@dataclass(frozen=True, eq=False)
class Regression:
    """A candidate member."""

    name: str
    columns: Indices
    modes: ModeMap
    estimator: Estimator[Any] | None
    """None predicts the mean, which leaves the labs to do all the work."""
    correction: CorrectionSpec
    stages: Array | None = None
    """For a final quality: the mode from which each feature is known. Every mode then learns from every lab."""
    level: float | None = None
    """Without an estimator, what it predicts in place of the mean."""

    def build(self, data: Dataset) -> tuple[Member, KalmanState]:
        modes = range(len(self.modes))
        predictors, errors = zip(*(self._fit_mode(mode, data) for mode in modes), strict=True)
        bases = tuple(one.basis if isinstance(one, Predictor) else one for one in predictors)
        weights = np.concatenate([one.weights if isinstance(one, Predictor) else [1.0] for one in predictors])
        prior = np.concatenate([one.prior if isinstance(one, Predictor) else [0.0] for one in predictors])
        member = Member(self.name, self.columns, self.modes, bases, weights, np.ones(len(bases)), Arma((), 1.0))
        return with_correction(member, data, np.array(errors), prior, self.correction)

    def _fit_mode(self, mode: int, data: Dataset) -> tuple[Predictor | LocalPredictor, Array]:
        """Also gives its held-out error at each lab; NaN at those of other modes."""
        own = labs_of(self.modes, mode, data) if self.stages is None else np.arange(len(data))
        labs = data[own]
        x = labs.x(self.columns) * (1.0 if self.stages is None else self.stages <= mode)
        estimator = clone(self.estimator) if self.estimator and np.ptp(x, axis=0).any() else None
        predictor = _fit(estimator, x, labs.y, labs.groups, self.level)
        if estimator:
            found = [key for key in CHOICES if key in estimator.get_params() and hasattr(estimator, f"{key}_")]
            settled = {key: getattr(estimator, f"{key}_") for key in found}
            estimator = clone(estimator).set_params(**settled)
        errors = np.full(len(data), np.nan)
        for kept, held in folds(len(labs), labs.groups, FOLDS):
            errors[own[held]] = (
                labs.y[held] - _fit(estimator, x[kept], labs.y[kept], None, self.level).predict(x[held])[0]
            )
        return predictor, errors


def without_inputs(name: str, correction: CorrectionSpec) -> Regression:
    return Regression(name, np.array([-1]), ModeMap(), None, correction)


def _fit(
    estimator: Estimator[Any] | None, x: Array, y: Array, groups: Indices | None, level: float | None
) -> Predictor | LocalPredictor:
    if estimator and len(y) > 2:
        predictor: Predictor | LocalPredictor = estimator.fit(x, y, groups).predictor_
        return predictor
    width = x.shape[1]
    basis = Basis(Scaling.of(x), np.zeros((width, 0)), np.zeros(width), np.zeros((0, width)))
    return Predictor(
        basis, np.array([y.mean() if level is None else level]), np.zeros((1, 1)), np.array([10.0]), float(y.var())
    )
