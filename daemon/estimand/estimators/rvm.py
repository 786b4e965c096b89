"""Relevance vector machine, by Tipping and Faul's fast scheme: add, re-estimate or delete one column a step."""

from dataclasses import replace

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.linalg.blas import dger

from estimand.estimators.base import Estimator, folds, in_units, standardise
from estimand.models.basis import Array, Basis, Indices, Predictor, Scaling, evenly

GAMMAS = (0.01, 0.05, 0.25)  # each over the number of inputs that vary
FOLDS = 3
ROUNDS, STEPS = 100, 20  # a round is some rank-one steps, then a noise update and a fresh factorisation
PRUNING = 0.9  # the share of columns that each pass keeps
MIN_GAIN = 1e-2  # in log likelihood
# Without the next three, rounding takes over among near-parallel columns and the fit diverges silently.
MIN_SPARSITY = 1e-7  # S/β of a candidate
MIN_ALPHA = 1e-9  # α/β
MAX_BETA = 1e8


class RVM(Estimator[Predictor]):
    """A sparse sum of exp(−γ‖z − centre‖²), z being the scaled inputs, and of z itself if `linear`.

    Without `gamma`, held-out data choose it. At most `max_centres` rows, evenly spread, are candidate centres, but
    every row counts in the fit. At most `max_vectors` columns are kept.
    """

    def __init__(
        self, gamma: float | None = None, linear: bool = True, max_centres: int = 500, max_vectors: int = 200
    ) -> None:
        self.gamma = gamma
        self.linear = linear
        self.max_centres = max_centres
        self.max_vectors = max_vectors

    def _fit(self, x: Array, y: Array, groups: Indices | None) -> Predictor:
        scaling = Scaling.of(x)
        target, centre, spread = standardise(y)

        def held_out_error(gamma: float) -> float:
            error = 0.0
            for train, held in folds(len(x), groups, FOLDS):
                mean, _ = self._solve(x[train], target[train], scaling, gamma).predict(x[held])
                error += float(np.sum((mean - target[held]) ** 2))
            return error

        inputs = max(int(np.count_nonzero(scaling.inverse_std)), 1)
        self.gamma_ = self.gamma or min((gamma / inputs for gamma in GAMMAS), key=held_out_error)
        return in_units(self._solve(x, target, scaling, self.gamma_), centre, spread)

    def _solve(self, x: Array, y: Array, scaling: Scaling, gamma: float) -> Predictor:
        rows, inputs = x.shape
        distinct = np.sort(np.unique(x, axis=0, return_index=True)[1])
        chosen = distinct[evenly(len(distinct), self.max_centres)]
        inverse_lengthscale = np.full(inputs, np.sqrt(gamma))
        linear = np.eye(inputs)[:, : inputs if self.linear else 0]
        candidates = Basis(scaling, linear, inverse_lengthscale, scaling(x[chosen]) * inverse_lengthscale)

        # Uncentred, wide kernels all look like the constant, and none would be chosen.
        columns = candidates(x)[0][:, 1:]
        means = columns.mean(axis=0)
        columns -= means
        gram = columns.T @ columns
        norms = np.sqrt(np.diag(gram))
        gains = (norms > 1e-9) / np.maximum(norms, 1e-9)
        centred = y - y.mean()
        search = _Search(gram * np.outer(gains, gains), centred @ columns * gains, float(centred @ centred), rows)
        # Given a column for nearly every row, the fit would interpolate and report no noise.
        most = min(self.max_vectors, rows // 2)
        # A search that stops adding at the cap is stuck with its first choices, so overshoot and prune.
        search.run(min(2 * most, rows // 2))
        while len(search.active) > most:
            search.run(max(most, int(PRUNING * len(search.active))))

        kept, split = search.active, linear.shape[1]
        basis = replace(
            candidates, linear=linear[:, kept[kept < split]], centres=candidates.centres[kept[kept >= split] - split]
        )
        uncentre = np.vstack([-means[kept], np.eye(len(kept))]) * gains[kept]
        weights, covariance = uncentre @ search.mean, uncentre @ search.covariance @ uncentre.T
        weights[0] += y.mean()
        covariance[0, 0] += 1 / (search.beta * rows)
        return Predictor(basis, weights, covariance, uncentre**2 @ (1 / search.alpha), 1 / search.beta)


class _Search:
    """Maximises the marginal likelihood, given only the inner products of unit columns Φ and of y.

    α are the active weights' prior precisions and β is the noise precision. With C the covariance of y under the
    model, a column's sparsity is S = φᵀC⁻¹φ and its quality is Q = φᵀC⁻¹y.
    """

    def __init__(self, gram: Array, projection: Array, total: float, rows: int) -> None:
        self.gram, self.projection, self.total, self.rows = gram, projection, total, rows
        self.active: Indices = np.zeros(0, dtype=np.intp)
        self.alpha: Array = np.zeros(0)
        self.beta = 1000.0  # too little noise at first lets in wide kernels that help only in pairs
        self._refactor()

    def run(self, most: int) -> None:
        for _ in range(ROUNDS):
            settled = not all(self._step(most) for _ in range(STEPS))
            before, self.beta = self.beta, self._best_beta()
            self._refactor()
            if settled and abs(np.log(self.beta / before)) < 1e-3:
                break

    def _refactor(self) -> None:
        order = np.argsort(self.active)
        self.active = self.active[order]
        self.alpha = np.maximum(self.alpha[order], MIN_ALPHA * self.beta)
        self.cross: Array = self.gram[self.active]
        cross = self.beta * self.cross
        factor = cholesky(cross[:, self.active] + np.diag(self.alpha), lower=True, check_finite=False)
        inverse = solve_triangular(factor, np.eye(len(factor)), lower=True, check_finite=False)
        whitened, target = inverse @ cross, inverse @ (self.beta * self.projection[self.active])
        self.covariance: Array = inverse.T @ inverse
        self.mean: Array = inverse.T @ target
        self.sparsity: Array = self.beta * np.diag(self.gram) - np.einsum("ij,ij->j", whitened, whitened)
        self.quality: Array = self.beta * self.projection - target @ whitened

    def _best_beta(self) -> float:
        residual = self.total - self.mean @ self.projection[self.active] - self.alpha @ self.mean**2 / self.beta
        freedom = max(self.rows - 1 - len(self.active) + float(self.alpha @ np.diag(self.covariance)), 1.0)
        return freedom / max(float(residual), freedom / MAX_BETA)

    def _step(self, most: int) -> bool:
        """Make the one change that gains most, if any gains enough."""
        # s and q are S and Q with the column itself left out; from the posterior, they suffer no cancellation.
        s, q = self.sparsity.copy(), self.quality.copy()
        variance = self.covariance.diagonal()
        s[self.active], q[self.active] = 1 / variance - self.alpha, self.mean / variance
        allowed = (s > MIN_SPARSITY * self.beta) & (len(self.active) < most)
        allowed[self.active] = True
        s, q2 = np.maximum(s, 1e-15 * self.beta), q * q

        # Prior variances 1/α, so that zero is a column left out.
        best = np.minimum(np.maximum(q2 - s, 0) / s**2, 1 / (MIN_ALPHA * self.beta)) * allowed
        gain = _evidence(best, s, q2)
        if len(self.active) > most:
            self._change(int(gain[self.active].argmin()), 0.0)
            return True
        gain[self.active] -= _evidence(1 / self.alpha, s[self.active], q2[self.active])
        useless = self.active[best[self.active] == 0]
        column = int(useless[0] if len(useless) else gain.argmax())
        if not len(useless) and gain[column] < MIN_GAIN:
            return False
        if len(place := np.flatnonzero(self.active == column)):
            self._change(int(place[0]), best[column])
        else:
            self._add(column, 1 / best[column])
        return True

    def _add(self, column: int, alpha: float) -> None:
        direction = np.append(-self.beta * (self.covariance @ self.cross[:, column]), 1.0)
        variance = 1 / (alpha + self.sparsity[column])
        self.active, self.alpha = np.append(self.active, column), np.append(self.alpha, alpha)
        covariance = np.zeros((len(direction), len(direction)))
        covariance[:-1, :-1] = self.covariance
        self.mean, self.covariance, self.cross = np.append(self.mean, 0.0), covariance, self.gram[self.active]
        self._update(direction, variance, variance * self.quality[column])

    def _change(self, place: int, prior: float) -> None:
        direction = self.covariance[place].copy()
        shrink = 1 / (direction[place] + prior / (1 - prior * self.alpha[place]))
        self._update(direction, -shrink, -shrink * self.mean[place])
        if prior:
            self.alpha[place] = 1 / prior
        else:
            keep = np.arange(len(self.active)) != place
            self.active, self.alpha, self.mean = self.active[keep], self.alpha[keep], self.mean[keep]
            self.covariance, self.cross = self.covariance[keep].compress(keep, axis=1), self.cross[keep]

    def _update(self, direction: Array, variance: float, shift: float) -> None:
        """Every change moves the posterior along one direction."""
        effect = self.beta * (direction @ self.cross)
        self.covariance = dger(variance, direction, direction, a=self.covariance.T, overwrite_a=True).T
        self.mean += shift * direction
        self.sparsity -= variance * effect**2
        self.quality -= shift * effect


def _evidence(prior: Array, s: Array, q2: Array) -> Array:
    """What a column with this prior variance adds to the log marginal likelihood."""
    return 0.5 * (q2 * prior / (1 + s * prior) - np.log1p(s * prior))
