"""Which inputs tell high quality from low."""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

from estimand.models.basis import Array


@dataclass(frozen=True)
class Rank:
    column: int
    strength: float
    """|AUC − 0.5|: 0 for an input that tells nothing, 0.5 for one that splits y perfectly."""
    sign: int
    """1 if y is high when the input is, −1 if the reverse, 0 if neither."""


def rank_inputs(x: Array, y: Array) -> list[Rank]:
    """Strongest first, by how well each input alone tells whether y is above its mean."""
    high, ranks = y > y.mean(), []
    for column, values in enumerate(x.T):
        excess = round(float(roc_auc_score(high, values)) - 0.5, 12) if 0 < high.sum() < len(y) else 0.0
        ranks.append(Rank(column, abs(excess), int(np.sign(excess))))
    return sorted(ranks, key=lambda rank: -rank.strength)
