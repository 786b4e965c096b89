"""The scikit-learn face of a model whose fit is a predictor of plain arrays."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.model_selection import KFold
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from estimand.models.basis import Array, Indices, Predictor, Scaling

BROAD = 100.0  # the constant's prior variance, in units of y's mean square
MIN_NOISE = 1e-10  # in units of y's variance; a filter divides by the noise


class Predicts(Protocol):
    def predict(self, x: Array) -> tuple[Array, Array]: ...


P = TypeVar("P", bound=Predicts)


class Estimator(RegressorMixin, BaseEstimator, ABC, Generic[P]):  # type: ignore[misc]
    """A subclass gives `_fit`; `predict` goes through the exported `predictor_`, so the two cannot differ."""

    predictor_: P

    @abstractmethod
    def _fit(self, x: Array, y: Array, groups: Indices | None) -> P:
        """Fit to validated float arrays in the caller's units. Groups are numbered from 0."""

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Rows are in time order. Rows of one group, such as a batch, are held out together."""
        x, target = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        labels = None if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
        check_consistent_length(x, labels)
        self.predictor_ = self._fit(x, np.asarray(target, dtype=np.float64), labels)
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        check_is_fitted(self)
        mean, variance = self.predictor_.predict(validate_data(self, X, dtype=np.float64, reset=False))
        return (mean, np.sqrt(variance)) if return_std else mean


def standardise(y: Array) -> tuple[Array, float, float]:
    """y scaled, its mean and its spread. A constant y becomes zeros, with a tiny spread."""
    scaling = Scaling.of(y[:, None])
    centre, gain = float(scaling.mean[0]), float(scaling.inverse_std[0])
    return (y - centre) * gain, centre, 1 / gain if gain else 1e-6 * (abs(centre) or 1.0)


def in_units(scaled: Predictor, centre: float, spread: float) -> Predictor:
    """A predictor of the standardised y as one of y. The constant's prior becomes broad."""
    weights, prior = scaled.weights * spread, scaled.prior * spread**2
    weights[0] += centre
    prior[0] = BROAD * (max(centre**2, weights[0] ** 2) + spread**2)
    noise = max(scaled.noise, MIN_NOISE) * spread**2
    return Predictor(scaled.basis, weights, scaled.covariance * spread**2, prior, noise)


def folds(rows: int, groups: Indices | None, count: int) -> Iterator[tuple[Indices, Indices]]:
    """Training and held-out rows, by whole groups or else by blocks of time; none for a single row.

    Neighbours in time are near copies, so a random split would reward memorising them.
    """
    if groups is None or not groups.any():
        groups = np.arange(rows)
    in_order = groups[np.sort(np.unique(groups, return_index=True)[1])]
    if len(in_order) > 1:
        for _, block in KFold(min(count, len(in_order))).split(in_order):
            held = np.isin(groups, in_order[block])
            yield np.flatnonzero(~held), np.flatnonzero(held)
