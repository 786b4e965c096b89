"""Modes of a batch process by improved density-peaks clustering (IDPC). docs/methods.md marks what is reconstructed.

Within one batch, a cut is the index of the first sample of the next mode.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from estimand.models.basis import Array, Indices, Scaling, evenly

CUTOFF_PERCENTILE = 2
KNEE = 1.3
MAX_CENTRES = 10
THRESHOLDS = np.linspace(0.90, 0.95, 11)
MIN_SAMPLES = 10  # a shorter batch has no density to speak of
MAX_BATCHES, MAX_SAMPLES = 50, 400  # more are thinned evenly


@dataclass(frozen=True, eq=False)
class Partition:
    boundaries: Array
    """The first age of each mode but the first, rising."""
    transitions: tuple[bool, ...]
    """For each mode, whether it is a transition between two steady ones."""


def idpc(batches: Sequence[tuple[Array, Array]], count: int | None = None, improved: bool = True) -> Partition:
    """Partition batches, each given as its rising ages and its rows of finite inputs.

    `count` fixes the number of steady modes; otherwise the mode partition index (MPI) chooses it. Without
    `improved` this is plain density peaks, for comparison: Euclidean distance, the score ρδ and no transitions.
    """
    usable = [(ages, x) for ages, x in batches if len(ages) >= MIN_SAMPLES and Scaling.of(x).inverse_std.any()]
    peaks = [_Peaks(*usable[int(at)], improved) for at in evenly(len(usable), MAX_BATCHES)]
    if not peaks:
        return Partition(np.zeros(0), (False,))
    count = min(count or _mode_count(peaks), *(len(batch.ages) for batch in peaks))
    # For each batch and each pair of steady modes: the ages at which the transition starts and ends.
    spans = [batch.ages[batch.transitions(count) if improved else np.repeat(batch.cuts(count), 2)] for batch in peaks]
    edges = np.array([np.median([batch.ages[0] for batch in peaks]), *np.median(spans, axis=0), np.inf])
    present = np.flatnonzero(np.diff(edges) > 0)
    return Partition(edges[present[1:]], tuple(bool(mode % 2) for mode in present))


def _mode_count(peaks: list["_Peaks"]) -> int:
    most = int(np.median([batch.candidates for batch in peaks]))
    counts = range(1, most + 3)  # the index finds an elbow, which shows only if the curve goes on past it
    errors = [sum(batch.squared_error(batch.cuts(count)) for batch in peaks) for count in counts]
    terms = np.column_stack([np.log(np.add(errors, 1e-9)), counts])
    return counts[int(Scaling.of(terms)(terms).mean(axis=1)[:most].argmin())]


class _Peaks:
    """One batch's density peaks."""

    def __init__(self, ages: Array, x: Array, improved: bool) -> None:
        kept = evenly(len(ages), MAX_SAMPLES)
        scaling = Scaling.of(x)
        self.ages, self.z = ages[kept], scaling(x[kept])[:, scaling.inverse_std > 0]
        self.distance = _distances(self.z, improved)
        cutoff = max(np.percentile(self.distance[np.triu_indices(len(kept), 1)], CUTOFF_PERCENTILE), 1e-9)
        density = np.exp(-((self.distance / cutoff) ** 2)).sum(axis=1) - 1

        self.by_density = np.argsort(-density, kind="stable")
        rank = np.argsort(self.by_density)
        to_denser = np.where(rank < rank[:, None], self.distance, np.inf)
        self.parent, separation = to_denser.argmin(axis=1), to_denser.min(axis=1)
        densest = self.by_density[0]
        separation[densest] = self.distance[densest].max()

        score = _mahalanobis(np.column_stack([density, separation])) if improved else density * separation
        score[separation < separation.mean()] = 0.0  # else a peak's close neighbours score by their density alone
        ordered = np.sort(score)[::-1][: MAX_CENTRES + 1]
        self.candidates = int(np.flatnonzero(ordered[:-1] > KNEE * ordered[1:]).max(initial=0)) + 1
        score[densest] = np.inf  # it has no denser sample to take a label from
        self.by_score = np.argsort(-score, kind="stable")

    def cuts(self, count: int) -> Indices:
        centres = np.sort(self.by_score[:count])
        labels = np.full(len(self.z), -1)
        labels[centres] = np.arange(len(centres))
        for sample in self.by_density:
            if labels[sample] < 0:
                labels[sample] = labels[self.parent[sample]]
        cuts = []
        for mode, (left, right) in enumerate(pairwise(centres)):
            between = labels[left:right]
            kept_labels = np.cumsum(between == mode) - np.cumsum(between == mode + 1)
            cuts.append(left + 1 + kept_labels.argmax())
        return np.array(cuts, dtype=np.intp)

    def transitions(self, count: int) -> Indices:
        """Two cuts for each pair of steady modes, equal where no transition lies between them."""
        cuts, pairs = self.cuts(count), pairwise(np.sort(self.by_score[:count]))
        memberships = [(left, self._membership(left, right)) for left, right in pairs]

        def at(threshold: float) -> Indices:
            edges = []
            for cut, (left, membership) in zip(cuts, memberships, strict=True):
                # The run of doubtful samples around the cut. The centres themselves are never in doubt.
                firm = left + np.flatnonzero(np.maximum(membership, 1 - membership) >= threshold)
                edges += [firm[firm < cut][-1] + 1, firm[firm >= cut][0]]
            return np.array(edges, dtype=np.intp)

        return min(map(at, THRESHOLDS), key=self.squared_error)

    def _membership(self, left: int, right: int) -> Array:
        """Of the earlier mode, for each sample from its centre to the next."""
        distance = self.distance[left : right + 1, left : right + 1]
        steps = np.arange(1, len(distance) - 1)
        a = np.tril(distance).sum(axis=1)[1:-1] / steps + 1e-12
        b = np.triu(distance).sum(axis=1)[1:-1] / steps[::-1] + 1e-12
        return np.concatenate([[1.0], b**2 / (a**2 + b**2), [0.0]])

    def squared_error(self, cuts: Indices) -> float:
        return float(sum(len(mode) * mode.var(axis=0).sum() for mode in np.split(self.z, cuts) if len(mode)))


def _distances(z: Array, improved: bool) -> Array:
    total = np.zeros((len(z), len(z)))
    for column in z.T:
        gaps = np.abs(column[:, None] - column)
        total += np.exp(-gaps) if improved else gaps**2
    return np.maximum(1 / (total / z.shape[1] + 1e-12) - 1, 0.0) if improved else np.sqrt(total)


def _mahalanobis(points: Array) -> Array:
    """Squared, from the mean."""
    centred = points - points.mean(axis=0)
    return np.asarray(np.vecdot(centred @ np.linalg.pinv(np.cov(centred.T)), centred))
