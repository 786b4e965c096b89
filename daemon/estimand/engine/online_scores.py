"""How a model has done on its latest labs, beside holding the last lab and beside another model."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimand.engine.correction import beside_last_lab
from estimand.engine.correction_state import AppliedLab, LabOutcome, Verdict
from estimand.models.basis import Array

WINDOW = 30
MIN_COMPARED, MAX_COMPARED = 20, 200
BLOCKS, T_QUANTILE = 10, 2.821  # Student's t for so many blocks, 1% on each side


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
    """Two models on the same labs. Each pair has the first model's figure, and then the other's."""

    labs: int
    errors: tuple[float, float]
    coverages: tuple[float, float]
    clear: bool
    """Whether the errors differ by more than chance."""
    half_widths: tuple[float, float]
    """The root mean square of half the interval."""
    span: float
    """From the first shared result's sample time to the last."""


Outcomes = Sequence[LabOutcome | AppliedLab]
"""What one model made of the lab results, in the order of their sample times."""


def compare(one: Outcomes, other: Outcomes, after: float, most: int = MAX_COMPARED) -> Comparison | None:
    """On the `most` latest results that both models scored. `after` is the end of the later one's training."""
    scored = {outcome.lab.sampled: outcome for outcome in other if outcome.expected}
    rows = [
        [(own.lab.sampled, own.lab.value, *own.expected), (twin.lab.sampled, twin.lab.value, *twin.expected)]
        for own in one
        if own.lab.sampled > after and own.expected and (twin := scored.get(own.lab.sampled)) and twin.expected
        # What both hold back is a bad result; what only one does is that model's miss.
        if Verdict.USED in (own.verdict, twin.verdict)
    ]
    if not rows:
        return None
    sampled, value, expected, lower, upper = np.array(rows).T
    misses = np.abs(value - expected)
    errors, half_widths = (
        np.sqrt((part[:, -most:] ** 2).mean(axis=1)).tolist() for part in (misses, (upper - lower) / 2)
    )
    inside = ((lower <= value) & (value <= upper))[:, -most:].mean(axis=1).tolist()
    # The test may lag behind the latest results, which must not contradict it.
    clear = _proven_difference(misses[0] - misses[1]) * (errors[0] - errors[1]) > 0
    return Comparison(
        min(len(rows), most),
        (errors[0], errors[1]),
        (inside[0], inside[1]),
        clear,
        (half_widths[0], half_widths[1]),
        float(np.ptp(sampled)),
    )


def tested_count(count: int) -> int:
    """How many of so many results the test takes: 20, 30, 40, 60, 80, 120 and so on, or none.

    A test after every result would sooner or later pass by chance. With these steps, asking more often changes nothing.
    """
    if count < MIN_COMPARED:
        return 0
    doubled = MIN_COMPARED << ((count // MIN_COMPARED).bit_length() - 1)
    return doubled * 3 // 2 if count >= doubled * 3 // 2 else doubled


def _proven_difference(differences: Array) -> float:
    """Their mean, or zero where that could be chance. They are of absolute errors, which one wild result sways less."""
    if not (count := tested_count(len(differences))):
        return 0.0
    # Neighbouring errors go together, so runs of them count as one.
    means = np.array([block.mean() for block in np.array_split(differences[:count], BLOCKS)])
    return float(means.mean()) if abs(means.mean()) > T_QUANTILE * means.std(ddof=1) / math.sqrt(BLOCKS) else 0.0
