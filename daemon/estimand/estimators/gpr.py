"""Gaussian process regression, reduced to a fixed basis so that a scan and a lab cost the same for ever."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from estimand.estimators.base import Estimator, in_units, standardise
from estimand.estimators.marginal_likelihood import LEVEL_PRIOR, KernelTerm, Linear, MarginalLikelihood, Noise, Radial
from estimand.models.basis import Array, Basis, Indices, Predictor, Scaling, evenly

MAX_LIKELIHOOD_ROWS = 500  # rows; its cost is cubic
BASIS_SIZE = 128  # radial columns
MAX_CANDIDATES = 3000
MAX_LINEAR = 64
MIN_PIVOT = 1e-7


@dataclass(frozen=True, eq=False)
class Kernel:
    """constant + linear + amplitude · RBF, on scaled features."""

    linear: Array
    inverse_lengthscale: Array
    amplitude: float

    def basis(self, scaling: Scaling, rows: Array, size: int, max_linear: int = MAX_LINEAR) -> tuple[Basis, Array]:
        """At most `size` radial columns that stand for the process where `rows` lie, and each weight's prior."""
        z = scaling(rows[evenly(len(rows), MAX_CANDIDATES)])
        linear = np.diag(self.linear)
        if len(linear) > max_linear:
            linear = linear @ np.linalg.eigh(linear @ z.T @ z @ linear)[1][:, -max_linear:]
        u = z * self.inverse_lengthscale
        chosen, factor = _pivoted_cholesky(u, size)
        whitening = solve_triangular(factor, np.eye(len(factor)), lower=True).T
        prior = np.concatenate([[LEVEL_PRIOR], np.ones(linear.shape[1]), np.full(len(chosen), self.amplitude)])
        return Basis(scaling, linear, self.inverse_lengthscale, u[chosen], whitening, self.amplitude), prior


def fit_kernel(
    z: Array, y: Array, families: Array, others: list[KernelTerm], steps: int = 50, curved: Array | float = 1.0
) -> tuple[Kernel, list[Array], MarginalLikelihood]:
    """Fit the kernel together with other terms, such as noise and drift; also gives their parameters.

    The kernel is linear in each feature for which `curved` is 0.
    """
    linear, radial = Linear(z, families), Radial(Linear(z * curved, families, usual=0.1))
    likelihood = MarginalLikelihood([linear, radial, *others], y).maximise(steps)
    of_linear, of_radial, *rest = likelihood.parameters
    kernel = Kernel(
        linear.inverse_lengthscale(of_linear),
        radial.features.inverse_lengthscale(of_radial[1:]) * curved,
        math.exp(of_radial[0]),
    )
    return kernel, rest, likelihood


def posterior(columns: Array, y: Array, prior: Array) -> tuple[Array, Array]:
    """The weights' mean and covariance, for rows whose noise has been scaled to one."""
    root = np.sqrt(prior)
    scaled = columns * root
    precision = scaled.T @ scaled
    precision[np.diag_indices_from(precision)] += 1 + 1e-13 * np.trace(precision)
    factor = cho_factor(precision)
    return root * cho_solve(factor, y @ scaled), cho_solve(factor, np.diag(root)) * root[:, None]


class GPR(Estimator[Predictor]):
    """With `relevance`, each input has its own length scale. Every row counts in the weights."""

    def __init__(self, relevance: bool = True) -> None:
        self.relevance = relevance

    def _fit(self, x: Array, y: Array, groups: Indices | None) -> Predictor:
        scaling, rows = Scaling.of(x), evenly(len(x), MAX_LIKELIHOOD_ROWS)
        target, centre, spread = standardise(y)
        families = np.eye(x.shape[1])[:, : x.shape[1] * self.relevance]
        white = Noise(np.ones(len(rows)), 0.05)
        self.kernel_, (of_noise,), _ = fit_kernel(scaling(x[rows]), target[rows], families, [white])
        noise = math.exp(of_noise[0])
        basis, prior = self.kernel_.basis(scaling, x, BASIS_SIZE)
        columns, approximation_variance = basis(x)
        deviation = np.sqrt(noise + approximation_variance)
        weights, covariance = posterior(columns / deviation[:, None], target / deviation, prior)
        scaled = in_units(Predictor(basis, weights, covariance, prior, noise), centre, spread)
        return replace(scaled, basis=replace(basis, amplitude=basis.amplitude * spread**2))


def _pivoted_cholesky(u: Array, most: int) -> tuple[list[int], Array]:
    """Pick the row that the rows so far explain least, again and again. Gives them and their Gram matrix's factor."""
    left, factor, chosen = np.ones(len(u)), np.zeros((most, len(u))), list[int]()
    norms = np.vecdot(u, u)
    pivot = int(norms.argmin())
    while len(chosen) < most and left[pivot] > MIN_PIVOT:
        done = len(chosen)
        column = np.exp(2 * (u @ u[pivot]) - norms - norms[pivot]) - factor[:done, pivot] @ factor[:done]
        factor[done] = column / math.sqrt(left[pivot])
        left -= factor[done] ** 2
        chosen.append(pivot)
        # Rounded, so that a tie falls the same way whatever the inputs' units.
        pivot = int(left.astype(np.float32).argmax())
    return chosen, np.tril(factor[: len(chosen), chosen].T)
