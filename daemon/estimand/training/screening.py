"""Quick Gaussian processes that find the bad labs and the time scale before any member is fitted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from estimand.estimators.marginal_likelihood import Fixed, Grouped, KernelTerm, Linear, MarginalLikelihood
from estimand.models.basis import Array, Scaling
from estimand.training.dataset import Dataset
from estimand.training.feature_candidates import FeatureSet
from estimand.training.gp_members import drifting_kernel

BLOCK = 400  # labs
OUTLIER = 4.5  # standard deviations of the leave-one-out residual
SOUND = 2.5  # the same, within which a lab that was left out is taken back
MIN_OUTLIER = 0.5  # of the labs' own spread; where labs are nearly exact, a small miss is the model's
MAX_DROPPED = 0.1
ROUNDS = 4


def screening_cost(data: Dataset, features: FeatureSet) -> float:
    """Lower is better; comparable between feature sets on the same labs."""
    return quick_process(_clipped(data).sample(BLOCK), features).cost


def bad_labs(data: Dataset, features: FeatureSet) -> np.ndarray:
    """Marks the labs that the inputs and their neighbours in time both contradict."""
    if not np.ptp(np.quantile(data.y, [0.1, 0.9], method="nearest")):
        # At a detection limit, the few results that differ are all that there is to learn from.
        return np.zeros(len(data), dtype=bool)
    data, blocks = _clipped(data), np.array_split(np.arange(len(data)), -(-len(data) // BLOCK))
    return np.concatenate([_bad_in_block(data[block], features) for block in blocks])


def _clipped(data: Dataset) -> Dataset:
    """Standardised robustly, and clipped: a slipped decimal point would pass for noise and hide every other fault."""
    low, high = np.quantile(data.y, [0.1, 0.9], method="nearest")
    span = (high - low) or float(np.ptp(data.y)) or 1.0
    return replace(data, y=(np.clip(data.y, low - 4 * span, high + 4 * span) - low) / (span / 2.56))


def _bad_in_block(data: Dataset, features: FeatureSet) -> np.ndarray:
    bad = np.zeros(len(data), dtype=bool)
    for _ in range(ROUNDS):
        kept = np.flatnonzero(~bad)
        of_kept = quick_process(data[kept], features)
        residuals, deviations = of_kept.leave_one_out()
        size = np.abs(residuals / deviations)
        # Faults inflate the fitted noise, and among few labs so much that none would stand out from it.
        size /= min(1.0, max(_robust_deviation(size), 0.6))
        beside = np.pad(size, 1)
        worst = (size > OUTLIER) & (np.abs(residuals) > MIN_OUTLIER) & (size >= np.fmax(beside[:-2], beside[2:]))
        if not worst.any() or bad.sum() + worst.sum() > max(MAX_DROPPED * len(data), 2):
            break
        bad[kept[worst]] = True
    if len(left_out := np.setdiff1d(np.arange(len(data)), kept)):
        # A gross fault bends the process, so a sound lab may have gone with it. Such a lab fits the last process.
        of_all = quick_process(data, features, steps=0)
        of_all.theta = of_kept.theta
        bad[left_out] = np.abs(of_all.leave_out(left_out)) > SOUND
    return bad


def _robust_deviation(sizes: Array) -> float:
    return float(np.quantile(sizes, 0.8)) / 1.2816


def quick_process(
    data: Dataset, features: FeatureSet, more: Sequence[KernelTerm] = (), steps: int = 25
) -> MarginalLikelihood:
    """One without relevances. `more` are its last terms."""
    x = data.x(features.columns)
    z, no_families = Scaling.of(x)(x), np.zeros((x.shape[1], 0))
    by_phase: list[KernelTerm] = []
    if data.phases:  # or else the step from one phase to the next would pass for a bad lab
        modes = data.phases.mode(data.ages)
        same_phase = (modes == modes[:, None]).astype(float)
        by_phase = [Fixed(same_phase, 0.2), Grouped(Linear(z, no_families, usual=0.05), same_phase)]
    return drifting_kernel(data, z, no_families, steps, more=[*by_phase, *more])[3]
