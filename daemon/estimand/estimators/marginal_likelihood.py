"""A Gaussian process's hyperparameters by marginal likelihood, with analytic gradients and weak priors.

The covariance is a sum of terms. scikit-learn's GPR builds an n × n × parameters gradient, which rules out a
relevance for each of a hundred features; here each term contracts its own gradient instead.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri
from scipy.optimize import minimize

from estimand.models.basis import Array

Slope = Callable[[Array], Array]
"""From W = K⁻¹ − ααᵀ to the gradient of ½ tr(W K) in a term's parameters."""

LEVEL_PRIOR = 10.0  # the variance of the constant, for a standardised y
JITTER = 1e-8
MAX_PRIOR_WIDTHS = 7.0  # prior widths; how far a parameter may go


class KernelTerm(Protocol):
    def prior(self) -> tuple[Array, Array]:
        """The means and widths of its parameters, which are logarithms."""

    def __call__(self, theta: Array) -> tuple[Array, Slope]: ...


@dataclass(frozen=True, eq=False)
class Fixed:
    """A known matrix times a variance."""

    matrix: Array
    usual: float

    def prior(self) -> tuple[Array, Array]:
        return np.array([math.log(self.usual)]), np.array([2.5])

    def __call__(self, theta: Array) -> tuple[Array, Slope]:
        covariance = math.exp(theta[0]) * self.matrix
        return covariance, lambda w: np.array([np.vdot(w, covariance) / 2])


@dataclass(frozen=True, eq=False)
class Drift:
    """variance · exp(−lag/τ). The lag between labs of different batches is infinite."""

    lags: Array
    usual_tau: float

    def prior(self) -> tuple[Array, Array]:
        return np.log([0.1, self.usual_tau]), np.array([2.0, 1.5])

    def __call__(self, theta: Array) -> tuple[Array, Slope]:
        u = np.minimum(self.lags * math.exp(-theta[1]), 60.0)
        covariance = np.exp(theta[0] - u)
        return covariance, lambda w: np.array([np.vdot(w, covariance), np.vdot(w, covariance * u)]) / 2


@dataclass(frozen=True, eq=False)
class Linear:
    """(z·s)(z·s)ᵀ. Features that share a column of `families` share a relevance, which keeps the parameters few."""

    z: Array
    families: Array
    width: float = 1.0
    usual: float = 0.3

    def prior(self) -> tuple[Array, Array]:
        count = self.families.shape[1]
        return np.append(math.log(self.usual) / 2, np.zeros(count)), np.append(1.2, np.full(count, self.width))

    def inverse_lengthscale(self, theta: Array) -> Array:
        return np.asarray(np.exp(theta[0] + self.families @ theta[1:]) / math.sqrt(self.z.shape[1]))

    def __call__(self, theta: Array) -> tuple[Array, Slope]:
        u = self.z * self.inverse_lengthscale(theta)
        return u @ u.T, lambda w: self.gather(np.einsum("if,if->f", u, w @ u))

    def gather(self, by_feature: Array) -> Array:
        return np.append(by_feature.sum(), by_feature @ self.families)


@dataclass(frozen=True, eq=False)
class Radial:
    """variance · exp(−‖u − u′‖²), u being the features over their length scales. The variance comes first."""

    features: Linear

    def prior(self) -> tuple[Array, Array]:
        means, widths = self.features.prior()
        return np.append(math.log(0.5), means), np.append(1.5, widths)

    def __call__(self, theta: Array) -> tuple[Array, Slope]:
        u = self.features.z * self.features.inverse_lengthscale(theta[1:])
        norms = np.vecdot(u, u)
        covariance = np.exp(np.clip(2 * (u @ u.T) - norms - norms[:, None], -60.0, 0.0) + theta[0])

        def slope(w: Array) -> Array:
            m = w * covariance
            sums = m.sum(axis=1)
            by_feature = 2 * (np.einsum("if,if->f", u, m @ u) - sums @ u**2)
            return np.append(sums.sum() / 2, self.features.gather(by_feature))

        return covariance, slope


class MarginalLikelihood:
    def __init__(self, terms: Sequence[KernelTerm], y: Array) -> None:
        self._terms, self._y = terms, y
        means, widths = zip(*(term.prior() for term in terms), strict=True)
        self._splits = np.cumsum([len(part) for part in means])[:-1]
        self._means, self._widths = np.concatenate(means), np.concatenate(widths)
        self.theta = self._means.copy()
        self.cost = math.inf
        """The negative log posterior at `theta`, less a constant."""

    @property
    def parameters(self) -> list[Array]:
        """Each term's own."""
        return np.split(self.theta, self._splits)

    def maximise(self, steps: int = 50) -> "MarginalLikelihood":
        bounds = np.column_stack(
            [self._means - MAX_PRIOR_WIDTHS * self._widths, self._means + MAX_PRIOR_WIDTHS * self._widths]
        )
        options = {"maxfun": steps, "ftol": 1e-5}
        found = minimize(self.objective, self.theta, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        self.theta, self.cost = found.x, float(found.fun) * self._scale
        return self

    def objective(self, theta: Array) -> tuple[float, Array]:
        """The cost and its gradient, scaled so that the optimiser's first step is of a sensible length."""
        inverse, log_determinant, slopes = self._invert(theta)
        away = (theta - self._means) / self._widths
        if inverse is None:
            return 1e6, away
        alpha = inverse @ self._y
        w = inverse - np.outer(alpha, alpha)
        cost = (self._y @ alpha + log_determinant + away @ away) / 2
        gradient = np.concatenate([slope(w) for slope in slopes]) + away / self._widths
        return float(cost) / self._scale, gradient / self._scale

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each value's residual from what the others predict, and that residual's standard deviation."""
        inverse = self._invert(self.theta)[0]
        if inverse is None:
            return np.zeros(len(self._y)), np.ones(len(self._y))
        return inverse @ self._y / np.diag(inverse), np.diag(inverse) ** -0.5

    @property
    def _scale(self) -> float:
        return len(self._y) / 4

    def _invert(self, theta: Array) -> tuple[Array | None, float, list[Slope]]:
        total, slopes = LEVEL_PRIOR + JITTER * np.eye(len(self._y)), []
        for term, own in zip(self._terms, np.split(theta, self._splits), strict=True):
            covariance, slope = term(own)
            total += covariance
            slopes.append(slope)
        factor, failed = dpotrf(total.T, lower=True, overwrite_a=True)
        if failed:
            return None, 0.0, slopes
        log_determinant = 2 * float(np.log(np.diag(factor)).sum())
        lower = dpotri(factor, lower=True, overwrite_c=True)[0]
        inverse = lower + lower.T
        inverse[np.diag_indices_from(inverse)] /= 2
        return inverse, log_determinant, slopes
