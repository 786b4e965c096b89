"""The one form that RVM, GPR and PLS share: a fixed basis with Gaussian weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from estimand.models.per_scan import PerScan, as_column, joined, row_dot

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

CLIP = 6.0  # standard deviations; a wild input must not carry a linear term away with it
_LOWEST, _HIGHEST, _ONE = np.array(-CLIP), np.array(CLIP), np.ones(1)  # numpy converts a Python float at each call


@dataclass(frozen=True, eq=False)
class Scaling:
    """Standardises columns, and clips them."""

    mean: Array
    inverse_std: Array
    """Zero for a constant column."""
    limit: Array | None = None
    """Where each column is clipped, if that is not `CLIP` for all."""

    @classmethod
    def of(cls, x: Array) -> "Scaling":
        mean, std = x.mean(axis=0), x.std(axis=0)
        varies = std > 1e-9 * np.abs(mean) + 1e-150
        return cls(mean, varies / np.where(varies, std, 1.0))

    def __call__(self, x: Array) -> Array:
        scaled: Array = x - self.mean
        scaled *= self.inverse_std
        lowest, highest = (_LOWEST, _HIGHEST) if self.limit is None else (-self.limit, self.limit)
        np.minimum(np.maximum(scaled, lowest, out=scaled), highest, out=scaled)
        return scaled

    def linear_in(self, columns: NDArray[np.bool_]) -> "Scaling":
        """These columns are never clipped, and count even if they were constant."""
        if not columns.any():
            return self
        of_constants = 1 / np.maximum(0.01 * np.abs(self.mean), 1e-2)
        inverse_std = np.where(columns & (self.inverse_std == 0), of_constants, self.inverse_std)
        return Scaling(self.mean, inverse_std, np.where(columns, np.inf, CLIP))


@dataclass(frozen=True, eq=False)
class Basis:
    """φ(x) = [1, z·linear, exp(−‖z·inverse_lengthscale − centres‖²)·whitening], z being x scaled."""

    scaling: Scaling
    linear: Array
    """Inputs × linear columns."""
    inverse_lengthscale: Array
    """One factor an input."""
    centres: Array
    """Centres × inputs, in units of the length scales."""
    whitening: Array | None = None
    """Centres × radial columns, where the centres stand for a whole GP. It makes the columns' weights independent."""
    amplitude: float = 0.0
    """That GP's prior variance."""

    @cached_property
    def size(self) -> int:
        radial = len(self.centres) if self.whitening is None else self.whitening.shape[1]
        return int(1 + self.linear.shape[1] + radial)

    @cached_property
    def _exponent_terms(self) -> tuple[Array, Array, Array]:
        """With v = 2·z·inverse_lengthscale, an exponent is v·centre − ‖centre‖² − ‖v‖²/4."""
        return 2 * self.inverse_lengthscale, self.centres.T, np.vecdot(self.centres, self.centres)

    def __call__(self, x: Array) -> tuple[Array, PerScan]:
        """For one row or many: the columns, and the variance of what they cannot express."""
        if self.size == 1:
            return np.ones((len(x), 1)) if x.ndim > 1 else _ONE.copy(), 0.0
        z = self.scaling(x)
        if not len(self.centres):
            return joined(_ONE, z.dot(self.linear)), 0.0
        # One row costs what its numpy calls cost, so they are few and work in place.
        factors, centres, norms = self._exponent_terms
        v = z * factors
        radial = v.dot(centres)
        radial -= norms
        radial -= as_column(row_dot(v, v) / 4)
        np.exp(radial, radial)
        approximation_variance: PerScan = 0.0
        if self.whitening is not None:
            radial = radial.dot(self.whitening)
            approximation_variance = self.amplitude * abs(1 - row_dot(radial, radial))
        return joined(_ONE, z.dot(self.linear), radial), approximation_variance


@dataclass(frozen=True, eq=False)
class Predictor:
    """y = φ(x)·w + noise, with w Gaussian. Everything is in the units of y."""

    basis: Basis
    weights: Array
    covariance: Array
    prior: Array
    """Each weight's variance before any data, about a mean of zero; a filter that takes the labs anew starts here."""
    noise: float
    """A variance."""

    def predict(self, x: Array) -> tuple[Array, Array]:
        """The mean and variance of a new measurement."""
        columns, approximation_variance = self.basis(x)
        return columns.dot(self.weights), np.vecdot(
            columns.dot(self.covariance), columns
        ) + approximation_variance + self.noise


def evenly(rows: int, most: int) -> Indices:
    """The indices of at most `most` rows, evenly spread."""
    return np.linspace(0, rows - 1, min(rows, most)).round().astype(np.intp)
