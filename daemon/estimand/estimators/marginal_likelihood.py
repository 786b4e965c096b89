"""A Gaussian process's hyperparameters by marginal likelihood, with analytic gradients and weak priors.

The covariance K is a sum of terms. With W = K⁻¹ − ααᵀ and α = K⁻¹y, the gradient in any parameter is ½ tr(W ∂K).
scikit-learn's GPR builds an n × n × parameters array of ∂K, which rules out a relevance for each of a hundred
features; here each term contracts its own with W instead.

Most of a fit's time goes here. K and W are symmetric, so only their upper triangles are computed. That is done in
work arrays which last, since the system takes longer to provide a fresh one than numpy takes to fill it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dsyr, dsyrk
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs
from scipy.optimize import minimize

from estimand.models.basis import Array

Gradient = Callable[[Array], Array]
"""Gives a term's part of the gradient, from the upper triangle of W with its diagonal halved and zeros below it.

For that triangle w and any symmetric M, ½ tr(W M) is the sum of w ∘ M.
"""

LEVEL_PRIOR = 10.0  # the variance of the constant, for a standardised y
JITTER = 1e-8
MAX_PRIOR_WIDTHS = 7.0  # how far a parameter may go
MIN_EXPONENT = -60.0  # arithmetic on numbers near underflow is slow


class KernelTerm(Protocol):
    """One part of the covariance."""

    def prior(self) -> tuple[Array, Array]:
        """The means and widths of its parameters, which are logarithms."""

    def add_to(self, K: Array, theta: Array) -> Gradient:
        """Add its covariance at these parameters to the upper triangle of K."""


@dataclass(frozen=True, eq=False)
class Fixed:
    """A known matrix times a variance."""

    matrix: Array
    usual: float

    def prior(self) -> tuple[Array, Array]:
        return np.array([math.log(self.usual)]), np.array([2.5])

    def add_to(self, K: Array, theta: Array) -> Gradient:
        variance = math.exp(theta[0])
        K += variance * self.matrix
        return lambda w: np.array([variance * np.vdot(w, self.matrix)])


class Noise(Fixed):
    """Independent noise: `matrix` is only the diagonal."""

    def add_to(self, K: Array, theta: Array) -> Gradient:
        variances = math.exp(theta[0]) * self.matrix
        K[np.diag_indices_from(K)] += variances
        return lambda w: np.array([w.diagonal() @ variances])


@dataclass(frozen=True, eq=False)
class Drift:
    """variance · exp(−lag/τ). The lag between labs of different batches is infinite."""

    lags: Array
    usual_tau: float

    def prior(self) -> tuple[Array, Array]:
        return np.log([0.1, self.usual_tau]), np.array([2.0, 1.5])

    @cached_property
    def _work(self) -> tuple[Array, Array]:
        return np.empty(self.lags.shape), np.empty(self.lags.shape)

    def add_to(self, K: Array, theta: Array) -> Gradient:
        exponent, covariance = self._work
        np.multiply(self.lags, -math.exp(-theta[1]), out=exponent)
        np.maximum(exponent, MIN_EXPONENT, out=exponent)
        np.add(exponent, theta[0], out=covariance)
        K += _exp_of_upper_triangle(covariance)

        def gradient(w: Array) -> Array:
            weighted = np.multiply(w, covariance, out=covariance)
            return np.array([weighted.sum(), -np.vdot(weighted, exponent)])

        return gradient


@dataclass(frozen=True, eq=False)
class Linear:
    """u uᵀ, u being the features z over their length scales.

    Features that share a column of `families` share a relevance, which keeps the parameters few.
    """

    z: Array
    families: Array
    width: float = 1.0
    usual: float = 0.3

    def prior(self) -> tuple[Array, Array]:
        count = self.families.shape[1]
        return np.append(math.log(self.usual) / 2, np.zeros(count)), np.append(1.2, np.full(count, self.width))

    def inverse_lengthscale(self, theta: Array) -> Array:
        return np.asarray(np.exp(theta[0] + self.families @ theta[1:]) / math.sqrt(self.z.shape[1]))

    def add_to(self, K: Array, theta: Array) -> Gradient:
        u = self.z * self.inverse_lengthscale(theta)
        dsyrk(1.0, u, beta=1.0, c=K.T, lower=True, overwrite_c=True)
        return lambda w: self.by_parameter(2 * np.einsum("if,if->f", u, w @ u))

    def by_parameter(self, by_feature: Array) -> Array:
        return np.append(by_feature.sum(), by_feature @ self.families)


@dataclass(frozen=True, eq=False)
class Radial:
    """variance · exp(−‖u − u′‖²), u being the features over their length scales. The variance comes first."""

    features: Linear
    usual: float = 0.5

    def prior(self) -> tuple[Array, Array]:
        means, widths = self.features.prior()
        return np.append(math.log(self.usual), means), np.append(1.5, widths)

    @cached_property
    def _work(self) -> Array:
        return np.empty((len(self.features.z),) * 2)

    def add_to(self, K: Array, theta: Array) -> Gradient:
        u = self.features.z * self.features.inverse_lengthscale(theta[1:])
        norms, ones = np.vecdot(u, u), np.ones(len(u))
        # One product gives log variance + 2 u·u′ − ‖u‖² − ‖u′‖².
        left, right = np.column_stack([2 * u, theta[0] - norms, ones]), np.column_stack([u, ones, -norms])
        covariance = np.matmul(left, right.T, out=self._work)
        covariance.clip(theta[0] + MIN_EXPONENT, theta[0], out=covariance)
        K += _exp_of_upper_triangle(covariance)

        def gradient(w: Array) -> Array:
            weighted = np.multiply(w, covariance, out=covariance)
            sums = weighted @ ones + ones @ weighted
            by_feature = 4 * np.einsum("if,if->f", u, weighted @ u) - 2 * sums @ u**2
            return np.append(sums.sum() / 2, self.features.by_parameter(by_feature))

        return gradient


@dataclass(frozen=True, eq=False)
class Grouped:
    """A term of which each group of rows has an independent copy, with the same parameters."""

    term: KernelTerm
    same_group: Array
    """1 for each two rows of one group, and 0 for the others."""

    def prior(self) -> tuple[Array, Array]:
        return self.term.prior()

    @cached_property
    def _work(self) -> Array:
        return np.empty(self.same_group.shape)

    def add_to(self, K: Array, theta: Array) -> Gradient:
        work = self._work
        work.fill(0.0)
        gradient = self.term.add_to(work, theta)
        K += np.multiply(work, self.same_group, out=work)
        return lambda w: gradient(np.multiply(w, self.same_group, out=work))


class MarginalLikelihood:
    """The posterior of all the terms' parameters, given y."""

    def __init__(self, terms: Sequence[KernelTerm], y: Array) -> None:
        self._terms = terms
        self._y = y
        means, widths = zip(*(term.prior() for term in terms), strict=True)
        self._splits = np.cumsum([len(part) for part in means])[:-1]
        self._means, self._widths = np.concatenate(means), np.concatenate(widths)
        self._scale = len(y) / 4
        self._K = np.empty((len(y), len(y)))
        self.theta = self._means.copy()
        self.cost = math.inf
        """The negative log posterior at `theta`, less a constant."""

    @property
    def parameters(self) -> list[Array]:
        """Each term's own."""
        return np.split(self.theta, self._splits)

    def maximise(self, steps: int = 50) -> "MarginalLikelihood":
        room = MAX_PRIOR_WIDTHS * self._widths
        bounds = np.column_stack([self._means - room, self._means + room])
        options = {"maxfun": steps, "ftol": 1e-5}
        found = minimize(self.objective, self.theta, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        self.theta, self.cost = found.x, float(found.fun) * self._scale
        return self

    def objective(self, theta: Array) -> tuple[float, Array]:
        """The cost and its gradient, scaled so that the optimiser's first step is of a sensible length."""
        factor, gradients = self._factorise(theta)
        away = (theta - self._means) / self._widths
        if factor is None:
            return 1e6, away
        alpha = dpotrs(factor, self._y, lower=True)[0]
        cost = (self._y @ alpha + 2 * np.log(factor.diagonal()).sum() + away @ away) / 2
        inverse = dpotri(factor, lower=True, overwrite_c=True)[0]
        w = dsyr(-1.0, alpha, a=inverse, lower=True, overwrite_a=True).T
        w[np.diag_indices_from(w)] /= 2
        gradient = np.concatenate([of_term(w) for of_term in gradients]) + away / self._widths
        return float(cost) / self._scale, gradient / self._scale

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each value's residual from what the others predict, and that residual's standard deviation."""
        factor, _ = self._factorise(self.theta)
        if factor is None:
            return np.zeros(len(self._y)), np.ones(len(self._y))
        alpha, precisions = dpotrs(factor, self._y, lower=True)[0], dpotri(factor, lower=True)[0].diagonal()
        return alpha / precisions, precisions**-0.5

    def dual_weights(self) -> Array:
        """α. Any term's posterior mean at the data is its covariance times these."""
        residuals, deviations = self.leave_one_out()
        return np.asarray(residuals / deviations**2)

    def whiten(self, columns: Array) -> Array:
        """So that least squares on them allows for the covariance."""
        factor, _ = self._factorise(self.theta)
        return columns if factor is None else np.asarray(solve_triangular(factor, columns, lower=True))

    def _factorise(self, theta: Array) -> tuple[Array | None, list[Gradient]]:
        """K's Cholesky factor, or None where rounding has left it none. To LAPACK, our upper triangle is the lower."""
        K = self._K
        K.fill(LEVEL_PRIOR)
        K[np.diag_indices_from(K)] += JITTER
        gradients = [term.add_to(K, own) for term, own in zip(self._terms, np.split(theta, self._splits), strict=True)]
        factor, failed = dpotrf(K.T, lower=True, overwrite_a=True)
        return None if failed else factor, gradients


def _exp_of_upper_triangle(matrix: Array) -> Array:
    """In place. What lies below the diagonal stays as it is."""
    return np.exp(matrix, out=matrix, where=_upper_triangle(len(matrix)))


@lru_cache(4)
def _upper_triangle(size: int) -> NDArray[np.bool_]:
    return np.triu(np.ones((size, size), bool))
