"""Partial least squares. The basis is the scores, so that labs can go on updating their weights."""

import warnings

import numpy as np
from sklearn.cross_decomposition import PLSRegression

from estimand.estimators.base import Estimator, folds, in_units, standardise
from estimand.models.basis import Array, Basis, Indices, Predictor, Scaling

MAX_COMPONENTS = 20
FOLDS = 5
NEAR_BEST = 1.02  # the fewest components within this factor of the least held-out squared error win


class PLS(Estimator[Predictor]):
    """Without `components`, held-out data choose their number. The inputs' rank limits it either way.

    Held-out data also give the variance of the `noise`. With both given, the fit is several times quicker.
    """

    def __init__(self, components: int | None = None, noise: float | None = None) -> None:
        self.components = components
        self.noise = noise

    def _fit(self, x: Array, y: Array, groups: Indices | None) -> Predictor:
        scaling, rows = Scaling.of(x), len(x)
        z = scaling(x)
        target, centre, spread = standardise(y)
        most = self.components or MAX_COMPONENTS
        errors = np.zeros(most)
        for train, held in () if self.components and self.noise else folds(rows, groups, FOLDS):
            errors += _squared_errors(z[train], target[train], z[held], target[held], most) / rows
        count = self.components or 1 + int(np.argmax(errors <= NEAR_BEST * errors.min() + 1e-12))

        means = z.mean(axis=0)  # not zero where an input was clipped
        rotation, slopes = _components(z - means, target, count)
        self.components_ = len(slopes)
        # With many columns the training residuals say little of the noise, since the scores were made from y.
        self.noise_ = self.noise or float(errors[count - 1]) * spread**2
        noise = self.noise_ / spread**2
        uncentre = np.eye(1 + len(slopes))
        uncentre[0, 1:] = -means @ rotation
        basis = Basis(scaling, rotation, np.zeros(x.shape[1]), np.zeros((0, x.shape[1])))
        weights, covariance = uncentre[:, 1:] @ slopes, uncentre @ uncentre.T * noise / rows
        return in_units(Predictor(basis, weights, covariance, np.ones(basis.size), noise), centre, spread)


def _squared_errors(z: Array, y: Array, held_z: Array, held_y: Array, most: int) -> Array:
    """For 1 to `most` components. They are nested, so one fit serves all."""
    means = z.mean(axis=0)
    rotation, slopes = _components(z - means, y - y.mean(), most)
    terms = np.zeros((len(held_y), most))
    terms[:, : len(slopes)] = (held_z - means) @ rotation * slopes
    return np.asarray(((terms.cumsum(axis=1) + (y.mean() - held_y)[:, None]) ** 2).sum(axis=0))


def _components(z: Array, y: Array, most: int) -> tuple[Array, Array]:
    """For centred data: the rotation to uncorrelated scores of unit variance, and y's slope on each."""
    # PLS depends on zᵀz and zᵀy alone, so it runs on z's principal axes. That leaves out the null space, where
    # scikit-learn would divide by zero, and its cost no longer grows with the rows.
    _, singular, axes = np.linalg.svd(z if len(z) < z.shape[1] else np.linalg.qr(z, mode="r"), full_matrices=False)
    real = singular > 1e-6 * max(singular[0], 1.0)
    singular, axes = singular[real], axes[real]
    projection = axes @ (y @ z) / singular
    if np.linalg.norm(projection) < 1e-9:
        return np.zeros((z.shape[1], 0)), np.zeros(0)
    mirror = np.array([[1.0], [-1.0]])  # makes the means zero, so that scikit-learn's centring changes nothing
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "y residual is constant")
        fitted = PLSRegression(min(most, len(singular)), scale=False).fit(
            np.kron(mirror, np.diag(singular)), (mirror * projection / np.linalg.norm(projection)).ravel()
        )
    rotation = axes.T @ fitted.x_rotations_
    scores = z @ rotation
    spread, products = scores.std(axis=0), y @ scores / len(y)
    useful = np.logical_and.accumulate(np.abs(products) > 1e-9 * spread + 1e-14)
    return rotation[:, useful] / spread[useful], products[useful] / spread[useful]
