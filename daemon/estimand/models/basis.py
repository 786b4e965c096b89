"""The one form that RVM, GPR and PLS share: a fixed basis with Gaussian weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from estimand.models.per_scan import PerScan, plain

Array = NDArray[np.float64]
Indices = NDArray[np.intp]

CLIP = 6.0  # standard deviations; a wild input must not carry a linear term away with it
_LOWEST, _HIGHEST = np.array(-CLIP), np.array(CLIP)  # numpy converts a Python float anew at each call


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
        scaled: Array = (x - self.mean) * self.inverse_std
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
    """Radial columns × inputs, in units of the length scales."""
    whitening: Array | None = None
    """The inverse Cholesky factor (transposed) of the centres' Gram matrix, where they stand for a whole GP."""
    amplitude: float = 0.0
    """That GP's prior variance."""

    @cached_property
    def size(self) -> int:
        return int(1 + self.linear.shape[1] + len(self.centres))

    @cached_property
    def _affine(self) -> tuple[Array, Array, Array, int]:
        """One product gives the constant, the linear columns and most of each radial column's exponent."""
        slopes = np.hstack(
            [np.zeros((len(self.inverse_lengthscale), 1)), self.linear, 2 * (self.centres * self.inverse_lengthscale).T]
        )
        offsets = np.concatenate([[1.0], np.zeros(self.linear.shape[1]), -np.vecdot(self.centres, self.centres)])
        return slopes, offsets, self.inverse_lengthscale**2, 1 + self.linear.shape[1]

    def __call__(self, x: Array) -> tuple[Array, PerScan]:
        """For one row or many: the columns, and the variance of what they cannot express."""
        # One row costs what its numpy calls cost, so they are few and work in place.
        slopes, offsets, squares, split = self._affine
        z = self.scaling(x)
        columns = z.dot(slopes)
        columns += offsets
        approximation_variance: PerScan = 0.0
        if split < len(offsets):
            radial = columns[..., split:]
            exponents = radial.T
            exponents -= (z * z).dot(squares)
            np.exp(exponents, exponents)
            if self.whitening is not None:
                radial[...] = radial.dot(self.whitening)
                approximation_variance = self.amplitude * abs(1 - plain(np.vecdot(radial, radial)))
        return columns, approximation_variance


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
