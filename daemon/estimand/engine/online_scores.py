"""How a model has done on its latest labs, beside holding the last lab."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimand.engine.correction import AppliedLab, LabOutcome, Verdict, beside_last_lab

WINDOW = 30
MIN_COMPARED, MAX_COMPARED = 20, 200
BLOCKS, T_QUANTILE = 10, 2.262  # Student's t for so many blocks, 5% on both sides together


class OnlineScore(NamedTuple):
    """Over the last labs that were used."""

    labs: int
    error: float
    """The root mean square of each result less what the results before it gave."""
    hold_error: float
    """The same, with the result before it as the estimate."""
    coverage: float
    """The share of the results inside their interval."""


def score(entries: Sequence[AppliedLab], *, across_batches: bool) -> OnlineScore | None:
    """None where no result can be compared with the one before it."""
    labs = beside_last_lab(entries[-4 * WINDOW :], across_batches=across_batches)[-WINDOW:]
    if not (count := len(labs)):
        return None
    return OnlineScore(
        count,
        math.hypot(*(lab.value - lab.expected for lab in labs)) / math.sqrt(count),
        math.hypot(*(lab.value - lab.held for lab in labs)) / math.sqrt(count),
        sum(lab.lower <= lab.value <= lab.upper for lab in labs) / count,
    )


class Comparison(NamedTuple):
    """Two models on the same labs."""

    labs: int
    errors: tuple[float, float]
    coverages: tuple[float, float]
    clear: bool
    """Whether the errors differ by more than chance."""


Outcomes = Sequence[LabOutcome | AppliedLab]
"""What one model made of the lab results, in the order of their sample times."""


def compare(one: Outcomes, other: Outcomes, after: float, most: int = MAX_COMPARED) -> Comparison | None:
    """On the `most` latest results that both models scored. `after` is the end of the later one's training."""
    scored = {outcome.lab.sampled: outcome for outcome in other if outcome.expected}
    rows = [
        [(own.lab.value, *own.expected), (twin.lab.value, *twin.expected)]
        for own in one
        if own.lab.sampled > after and own.expected and (twin := scored.get(own.lab.sampled)) and twin.expected
        # What both hold back is a bad result; what only one does is that model's miss.
        if Verdict.USED in (own.verdict, twin.verdict)
    ][-most:]
    if not rows:
        return None
    value, expected, lower, upper = np.array(rows).T
    squares = (value - expected) ** 2
    clear = False
    if len(rows) >= MIN_COMPARED:
        # Neighbouring errors go together, so runs of them count as one.
        gains = np.array([block.mean() for block in np.array_split(squares[0] - squares[1], BLOCKS)])
        clear = bool(abs(gains.mean()) > T_QUANTILE * gains.std(ddof=1) / math.sqrt(BLOCKS))
    errors, inside = np.sqrt(squares.mean(axis=1)).tolist(), ((lower <= value) & (value <= upper)).mean(axis=1).tolist()
    return Comparison(len(rows), (errors[0], errors[1]), (inside[0], inside[1]), clear)
