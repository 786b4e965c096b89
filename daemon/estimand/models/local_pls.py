"""RBF-WPLS as it runs: each query gets its own PLS fit, to the radial basis outputs of its nearest samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from estimand.models.basis import Array, Indices, Scaling


@dataclass(frozen=True, eq=False)
class LocalPredictor:
    """To a member it is a basis of one column, its prediction."""

    scaling: Scaling
    samples: Array
    """The scaled training rows. Each is also the centre of a basis function exp(−γ‖z − sample‖²)."""
    targets: Array
    gamma: float
    neighbours: int
    components: int
    noise: float
    """The leave-one-out mean squared error, which stands for the variance of every prediction."""

    @property
    def size(self) -> int:
        return 1

    def __call__(self, x: Array) -> tuple[Array, float]:
        return self.predict(x)[0][..., None], 0.0

    @cached_property
    def _outputs(self) -> Array:
        return np.exp(-self.gamma * squared_distances(self.samples, self.samples))

    @cached_property
    def _products(self) -> Array:
        return self._outputs @ self._outputs

    def predict(self, x: Array) -> tuple[Array, Array]:
        """The mean and variance of a new measurement, for one row or many."""
        z = self.scaling(x)
        mean = np.array([self._predict_row(row) for row in z.reshape(-1, z.shape[-1])]).reshape(z.shape[:-1])
        return mean, np.full(mean.shape, self.noise)

    def _predict_row(self, z: Array) -> float:
        distances = squared_distances(z[None], self.samples)[0]
        near = nearest(distances)[: self.neighbours]
        query = (self._outputs @ np.exp(-self.gamma * distances))[near]
        return float(pls_path(self._products[near][:, near], query, self.targets[near], self.components)[-1])


def squared_distances(a: Array, b: Array) -> Array:
    return np.asarray(np.maximum(np.vecdot(a, a)[:, None] + np.vecdot(b, b) - 2 * (a @ b.T), 0.0))


def nearest(distances: Array) -> Indices:
    """Nearest first. Quantised inputs give ties, which rounding error must not decide."""
    return np.argsort(distances.round(8), kind="stable")


def pls_path(products: Array, query: Array, y: Array, components: int) -> Array:
    """A query's PLS predictions with 0 to `components` components, from inner products alone, within y's range.

    `products` is XXᵀ and `query` is X times the query's row, neither centred. This form costs nothing more for many
    columns, and spares the daemon scikit-learn.
    """
    means = products.mean(axis=0)
    # The query rides along as a last row, which is deflated with the others but never fitted.
    kernel = np.vstack([products, query]) - means
    kernel -= kernel.mean(axis=1, keepdims=True)
    residual = y - y.mean()
    least = 1e-11 * means.mean() * len(y) * np.linalg.norm(residual)  # below this, a score is rounding error
    path, scores = np.full(components + 1, y.mean()), np.zeros((components, len(y) + 1))
    for count in range(components):
        score = kernel @ residual
        for _ in range(2):  # once is not enough to keep the scores orthogonal
            score -= (scores[:, :-1] @ score[:-1]) @ scores
        size = np.sqrt(score[:-1] @ score[:-1])
        if size <= least:
            break
        scores[count] = score / size
        slope = scores[count, :-1] @ residual
        residual -= slope * scores[count, :-1]
        path[count + 1 :] += slope * scores[count, -1]
    # Near copies can fix a steep slope that says nothing of a query away from them.
    return path.clip(y.min(), y.max())
