"""A Gaussian process's hyperparameters by marginal likelihood, with weak priors and Newton's method.

The covariance K is a sum of terms. With α = K⁻¹y, the gradient in any parameter is ½ tr(K⁻¹ ∂K) − ½ αᵀ ∂K α. The
curvature is the "average information" of mixed models, ½ (∂K α)ᵀ K⁻¹ (∂K α). It costs little beside the gradient, and
takes a third of the steps that L-BFGS would. scikit-learn's GPR builds an n × n × parameters array of ∂K, which rules
out a relevance for each of a hundred features; here each term gives only the products that are needed.

Much of a fit's time goes here. K is symmetric, so only its upper triangle is computed. That is done in work arrays
which last, since the system takes longer to provide a fresh one than numpy takes to fill it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular
from scipy.linalg.blas import dsymm, dsymv, dsyrk
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs

from estimand.models.basis import Array, Indices

LEVEL_PRIOR = 10.0  # the variance of the constant, for a standardised y
JITTER = 1e-8
MAX_PRIOR_WIDTHS = 7.0  # how far a parameter may go
MAX_STEP = 1.5  # in any parameter
MIN_GAIN = 0.01  # in log likelihood; a step that promises less ends the search
MIN_EXPONENT = -60.0  # arithmetic on numbers near underflow is slow


class Derivatives(NamedTuple):
    """∂K in each of a term's parameters, by what it does, since the matrices themselves would be too many."""

    times: Callable[[Array], Array]
    """Gives ∂K v, with a column for each parameter."""
    half_traces: Callable[[Array], Array]
    """Gives ½ tr(K⁻¹ ∂K) for each parameter. It uses up the work arrays, and so comes last.

    It takes w, the upper triangle of K⁻¹ with its diagonal halved and zeros below. The result is the sum of w ∘ ∂K.
    """


class KernelTerm(Protocol):
    """One part of the covariance."""

    def prior(self) -> tuple[Array, Array]:
        """The means and widths of its parameters, which are logarithms."""

    def add_to(self, K: Array, theta: Array) -> Derivatives:
        """Add its covariance at these parameters to the upper triangle of K."""


@dataclass(frozen=True, eq=False)
class Fixed:
    """A known matrix times a variance."""

    matrix: Array
    usual: float

    def prior(self) -> tuple[Array, Array]:
        return np.array([math.log(self.usual)]), np.array([2.5])

    def add_to(self, K: Array, theta: Array) -> Derivatives:
        variance = math.exp(theta[0])
        K += variance * self.matrix
        return Derivatives(
            lambda v: variance * (self.matrix @ v)[:, None], lambda w: np.array([variance * np.vdot(w, self.matrix)])
        )


class Noise(Fixed):
    """Independent noise: `matrix` is only the diagonal."""

    def add_to(self, K: Array, theta: Array) -> Derivatives:
        variances = math.exp(theta[0]) * self.matrix
        K[np.diag_indices_from(K)] += variances
        return Derivatives(lambda v: (variances * v)[:, None], lambda w: np.array([w.diagonal() @ variances]))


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

    def add_to(self, K: Array, theta: Array) -> Derivatives:
        exponent, covariance = self._work
        np.multiply(self.lags, -math.exp(-theta[1]), out=exponent)
        np.maximum(exponent, MIN_EXPONENT, out=exponent)
        np.add(exponent, theta[0], out=covariance)
        K += _exp_of_upper_triangle(covariance)
        exponent *= covariance
        return Derivatives(
            lambda v: np.column_stack(
                [dsymv(1.0, covariance.T, v, lower=True), dsymv(-1.0, exponent.T, v, lower=True)]
            ),
            lambda w: np.array([np.vdot(w, covariance), -np.vdot(w, exponent)]),
        )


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

    def add_to(self, K: Array, theta: Array) -> Derivatives:
        u = self.z * self.inverse_lengthscale(theta)
        dsyrk(1.0, u, beta=1.0, c=K.T, lower=True, overwrite_c=True)
        return Derivatives(
            lambda v: self.by_parameter(2 * u * (v @ u)),
            lambda w: self.by_parameter(2 * np.einsum("if,if->f", u, w @ u)),
        )

    def by_parameter(self, by_feature: Array) -> Array:
        return np.concatenate([by_feature.sum(axis=-1, keepdims=True), by_feature @ self.families], axis=-1)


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

    def add_to(self, K: Array, theta: Array) -> Derivatives:
        u = self.features.z * self.features.inverse_lengthscale(theta[1:])
        norms, ones = np.vecdot(u, u), np.ones(len(u))
        # One product gives log variance + 2 u·u′ − ‖u‖² − ‖u′‖².
        left, right = np.column_stack([2 * u, theta[0] - norms, ones]), np.column_stack([u, ones, -norms])
        covariance = np.matmul(left, right.T, out=self._work)
        covariance.clip(theta[0] + MIN_EXPONENT, theta[0], out=covariance)
        K += _exp_of_upper_triangle(covariance)

        def times(v: Array) -> Array:
            # The derivative in a feature's relevance is −2 (u − u′)² times the covariance.
            squares = self.features.by_parameter(u**2)
            products = dsymm(1.0, covariance.T, np.column_stack([ones, u, squares]) * v[:, None], lower=True)
            of_ones, of_u, of_squares = np.split(products, [1, 1 + u.shape[1]], axis=1)
            return np.hstack([of_ones, 4 * self.features.by_parameter(u * of_u) - 2 * (squares * of_ones + of_squares)])

        def half_traces(w: Array) -> Array:
            weighted = np.multiply(w, covariance, out=covariance)
            sums = weighted @ ones + ones @ weighted
            by_feature = 4 * np.einsum("if,if->f", u, weighted @ u) - 2 * sums @ u**2
            return np.append(sums.sum() / 2, self.features.by_parameter(by_feature))

        return Derivatives(times, half_traces)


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

    @cached_property
    def _groups(self) -> Array:
        """A row for each, with 1 at its own rows."""
        return self.same_group.take(np.unique(self.same_group.argmax(axis=1)), axis=0)

    def add_to(self, K: Array, theta: Array) -> Derivatives:
        work = self._work
        work.fill(0.0)
        of_term = self.term.add_to(work, theta)
        K += np.multiply(work, self.same_group, out=work)
        return Derivatives(
            lambda v: np.sum([rows[:, None] * of_term.times(rows * v) for rows in self._groups], axis=0),
            lambda w: of_term.half_traces(np.multiply(w, self.same_group, out=work)),
        )


class MarginalLikelihood:
    """The posterior of all the terms' parameters, given y."""

    def __init__(self, terms: Sequence[KernelTerm], y: Array) -> None:
        self._terms = terms
        self._y = y
        means, widths = zip(*(term.prior() for term in terms), strict=True)
        self._splits = np.cumsum([len(part) for part in means])[:-1]
        self._means, self._widths = np.concatenate(means), np.concatenate(widths)
        self._K = np.empty((len(y), len(y)))
        self.theta = self._means.copy()
        self.cost = math.inf
        """The negative log posterior at `theta`, less a constant."""

    @property
    def parameters(self) -> list[Array]:
        """Each term's own."""
        return np.split(self.theta, self._splits)

    def maximise(self, steps: int = 50) -> "MarginalLikelihood":
        """A trust-region search. Unlike scipy's, it needs no derivatives at a point that it rejects."""
        self.cost, derivatives = self.evaluate(self.theta)
        (gradient, curvature), radius = derivatives(), MAX_STEP
        for _ in range(steps):
            step = self._step(gradient, curvature, radius)
            expected = -(gradient + curvature @ step / 2) @ step
            if expected < MIN_GAIN:
                break
            cost, derivatives = self.evaluate(self.theta + step)
            gain = self.cost - cost
            if gain > 0:
                self.theta, self.cost = self.theta + step, cost
                gradient, curvature = derivatives()
            radius = min(2 * radius, MAX_STEP) if gain > expected / 4 else np.abs(step).max() / 2
        return self

    def evaluate(self, theta: Array) -> tuple[float, Callable[[], tuple[Array, Array]]]:
        """The cost, and a function that gives its gradient and curvature. That holds only until the next evaluation."""
        factor, terms = self._factorise(theta)
        away = (theta - self._means) / self._widths
        if factor is None:
            return math.inf, lambda: (away / self._widths, np.diag(self._widths**-2))
        alpha = dpotrs(factor, self._y, lower=True)[0]

        def derivatives() -> tuple[Array, Array]:
            moves = np.column_stack([term.times(alpha) for term in terms])
            whitened = solve_triangular(factor, moves, lower=True, check_finite=False)
            w = dpotri(factor, lower=True, overwrite_c=True)[0].T
            w[np.diag_indices_from(w)] /= 2
            gradient = np.concatenate([term.half_traces(w) for term in terms]) - alpha @ moves / 2
            return gradient + away / self._widths, whitened.T @ whitened / 2 + np.diag(self._widths**-2)

        return float(self._y @ alpha + 2 * np.log(factor.diagonal()).sum() + away @ away) / 2, derivatives

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each value's residual from what the others predict, and that residual's standard deviation."""
        factor, _ = self._factorise(self.theta)
        if factor is None:
            return np.zeros(len(self._y)), np.ones(len(self._y))
        alpha, precisions = dpotrs(factor, self._y, lower=True)[0], dpotri(factor, lower=True)[0].diagonal()
        return alpha / precisions, precisions**-0.5

    def leave_out(self, rows: Indices) -> Array:
        """These values' residuals from what all the others predict, in standard deviations."""
        factor, _ = self._factorise(self.theta)
        if factor is None:
            return np.zeros(len(rows))
        precisions = dpotrs(factor, np.eye(len(factor))[:, rows], lower=True)[0]
        covariance = np.linalg.inv(precisions[rows])
        return np.asarray(covariance @ (self._y @ precisions) / np.sqrt(covariance.diagonal()))

    def dual_weights(self) -> Array:
        """α. Any term's posterior mean at the data is its covariance times these."""
        residuals, deviations = self.leave_one_out()
        return np.asarray(residuals / deviations**2)

    def whiten(self, columns: Array) -> Array:
        """So that least squares on them allows for the covariance."""
        factor, _ = self._factorise(self.theta)
        return columns if factor is None else np.asarray(solve_triangular(factor, columns, lower=True))

    def _step(self, gradient: Array, curvature: Array, radius: float) -> Array:
        """Newton's, damped until no parameter moves by more than `radius`. One that is far from its prior stays."""
        outwards = (self._means - self.theta) * np.sign(gradient)
        free = self._widths * (outwards < MAX_PRIOR_WIDTHS * self._widths)
        values, vectors = np.linalg.eigh(curvature * np.outer(free, free))
        along, damping = (gradient * free) @ vectors, 0.0
        # The priors alone give a curvature of one, in these units.
        while np.abs(step := -free * (vectors @ (along / (values.clip(1.0) + damping)))).max() > radius:
            damping = max(1.5 * damping, 0.3)
        return np.asarray(step)

    def _factorise(self, theta: Array) -> tuple[Array | None, list[Derivatives]]:
        """K's Cholesky factor, or None where rounding has left it none. To LAPACK, our upper triangle is the lower."""
        K = self._K
        K.fill(LEVEL_PRIOR)
        K[np.diag_indices_from(K)] += JITTER
        derivatives = [
            term.add_to(K, own) for term, own in zip(self._terms, np.split(theta, self._splits), strict=True)
        ]
        factor, failed = dpotrf(K.T, lower=True, overwrite_a=True)
        return None if failed else factor, derivatives


def _exp_of_upper_triangle(matrix: Array) -> Array:
    """In place. What lies below the diagonal stays as it is."""
    return np.exp(matrix, out=matrix, where=_upper_triangle(len(matrix)))


@lru_cache(4)
def _upper_triangle(size: int) -> NDArray[np.bool_]:
    return np.triu(np.ones((size, size), bool))
