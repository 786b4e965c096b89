"""Locally weighted PLS on radial basis outputs, with its neighbours and components chosen by leave-one-out."""

import numpy as np

from estimand.estimators.base import MIN_NOISE, Estimator, standardise
from estimand.models.basis import Array, Indices, Scaling, evenly
from estimand.models.local_pls import LocalPredictor, nearest, pls_path, squared_distances

GAMMAS = (0.05, 0.25)  # each over the number of inputs that vary
MAX_COMPONENTS = 12
NEIGHBOUR_COUNTS = 7
MAX_QUERIES = 200
NEAR_ZERO = 0.1  # of the median |y|; relative errors would be ruled by values below it


class RBFWPLS(Estimator[LocalPredictor]):
    """Held-out samples choose whatever is left as None. With groups, a sample's whole group is left out with it.

    At most `max_samples` rows, evenly spread, are kept. The choice is by relative errors if `relative`, unless y comes
    near zero or changes sign.
    """

    def __init__(
        self,
        neighbours: int | None = None,
        components: int | None = None,
        gamma: float | None = None,
        max_samples: int = 300,
        relative: bool = True,
    ) -> None:
        self.neighbours = neighbours
        self.components = components
        self.gamma = gamma
        self.max_samples = max_samples
        self.relative = relative

    def _fit(self, x: Array, y: Array, groups: Indices | None) -> LocalPredictor:
        scaling, kept = Scaling.of(x), evenly(len(x), self.max_samples)
        samples, y = scaling(x[kept]), y[kept]
        labels = kept if groups is None or not np.ptp(groups[kept]) else groups[kept]
        inputs = max(int(np.count_nonzero(scaling.inverse_std)), 1)
        gammas = [self.gamma] if self.gamma else [gamma / inputs for gamma in GAMMAS]
        ladder = np.geomspace(min(8, len(y)), len(y), NEIGHBOUR_COUNTS).round().astype(int)
        counts = [self.neighbours] if self.neighbours else np.unique(ladder).tolist()
        most = self.components or MAX_COMPONENTS

        queries, distances = evenly(len(y), MAX_QUERIES), squared_distances(samples, samples)
        errors = np.zeros((len(gammas), len(counts), most + 1, len(queries)))
        for by_count, gamma in zip(errors, gammas, strict=True):
            outputs = np.exp(-gamma * distances)
            products = outputs @ outputs
            for column, query in enumerate(queries if len(y) > 1 else ()):
                # A new row is no centre, so the centres of the held-out rows go too.
                held = labels == labels[query]
                order = nearest(distances[query])
                order = order[~held[order]]
                rows = np.append(order, query)
                own = outputs[rows][:, held]
                rest = products[rows][:, rows] - own @ own.T
                for path, count in zip(by_count, np.minimum(counts, len(order)), strict=True):
                    path[:, column] = pls_path(rest[:count, :count], rest[-1, :count], y[order[:count]], most)
                by_count[:, :, column] -= y[query]

        spread = standardise(y)[2]
        relative = self.relative and np.min(y * np.sign(y[0])) > NEAR_ZERO * np.median(np.abs(y))
        score = np.mean((errors / (y[queries] if relative else spread)) ** 2, axis=-1)
        score[:, :, : self.components or 1] = np.inf
        width, size, components = np.argwhere(score <= score.min() * (1 + 1e-6))[0]
        noise = max(float(np.mean(errors[width, size, components] ** 2)), MIN_NOISE * spread**2)
        return LocalPredictor(scaling, samples, y, gammas[width], counts[size], int(components), noise)
