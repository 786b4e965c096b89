"""From the sliced batches to a new curve."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from scipy.stats import rankdata

from estimand.advice.curve.evidence import CurveEvidence, Gain
from estimand.advice.curve.limits import CurveLimits
from estimand.advice.curve.phases import spread, standardised
from estimand.advice.curve.step import CurveStep, fused_step
from estimand.advice.power import Power, assess
from estimand.models.basis import Array

MAX_P_VALUE = 0.03
BEST_SHARE, MIN_BEST = 0.3, 5
BATCHES_PER_PATTERN = 5
BEYOND_BEST = 1.3  # times the best batches' deviation from the mean curve


class CurveOutcome(Enum):
    """That the curve should change, or why it should not."""

    CHANGE = auto()
    SAME_CURVES = auto()
    SAME_QUALITY = auto()
    NO_EVIDENCE = auto()
    NO_GAIN = auto()


@dataclass(frozen=True, eq=False)
class CurveProposal:
    """The past batches' mean curve, the new one, and the evidence for the move."""

    outcome: CurveOutcome
    old: Array
    allowed: Array
    """The nearest curve to `old` within the limits."""
    new: Array
    step: CurveStep
    p_value: float = 1.0
    gain: Gain | None = None
    """In the objective, of `new` over `old`; None where they are the same, or the batches cannot tell."""


def propose(
    curves: Array,
    objective: Array,
    lengths: Array,
    phases: list[slice],
    limits: CurveLimits,
    *,
    guarded: bool = True,
    skipped: Array | None = None,
) -> CurveProposal:
    """`curves` has a row a batch, oldest first. A higher `objective` is better.

    Where the phases are those of a phase tag, `skipped` marks each batch's that it did not run.
    """
    sigma, count = spread(curves), len(curves)
    old, unit = np.where(sigma > 0, curves.mean(axis=0), curves[0]), np.where(sigma > 0, sigma, np.inf)
    allowed = limits.allowed(old)
    # A drift of the plant, a longer run or a skipped phase must not pass for an effect of the curve.
    others = np.column_stack([np.arange(count), lengths, *([] if skipped is None else _patterns(skipped))])
    nuisance = np.column_stack([np.ones(count), standardised(others)])
    evidence = CurveEvidence(standardised(curves), phases, nuisance)
    ranks, residuals = evidence.residual(rankdata(objective)), evidence.residual(objective - objective.mean())
    quality_varies = np.abs(ranks).max() > 1e-6 and np.abs(residuals).max() > 1e-9 * np.abs(objective).max()
    direction = ranks if guarded else objective
    step = fused_step(curves, direction if quality_varies else np.zeros(count), phases, scaled=skipped is not None)
    if not (quality_varies and sigma.any()):
        return CurveProposal(
            CurveOutcome.SAME_QUALITY if sigma.any() else CurveOutcome.SAME_CURVES, old, allowed, allowed, step
        )

    def gain(curve: Array) -> Gain:
        return evidence.gain(residuals, (curve - old) / unit)

    if guarded:
        corners = [old, allowed, _step_bound(curves, ranks, old, sigma)]
        floor, ceiling = np.min(corners, axis=0), np.max(corners, axis=0)
    else:
        floor, ceiling = np.where(sigma > 0, -np.inf, allowed), np.where(sigma > 0, np.inf, allowed)
    new, p_value = limits.nearest(old + step.change, allowed, floor, ceiling), evidence.p_value(ranks, residuals)
    outcome = CurveOutcome.CHANGE
    if guarded and p_value > MAX_P_VALUE:
        outcome, new = CurveOutcome.NO_EVIDENCE, allowed
    elif np.abs((new - allowed) / unit).max() < 1e-6 or (
        guarded and gain(new).expected <= max(gain(allowed).expected, 0)
    ):
        outcome, new = CurveOutcome.NO_GAIN, allowed
    return CurveProposal(outcome, old, allowed, new, step, p_value, gain(new) if (new != old).any() else None)


def power_of_test(curves: Array, phases: list[slice]) -> Power:
    """Of curves that differ."""

    def chance(z: Array, random: np.random.Generator) -> float:
        # A drift, and a random column in place of the batches' lengths.
        nuisance = np.column_stack([np.ones(len(z)), np.arange(len(z)), random.standard_normal(len(z))])
        return CurveEvidence(standardised(z), phases, nuisance).power(MAX_P_VALUE, random)

    return assess(standardised(curves), chance)


def _patterns(skipped: Array) -> list[Array]:
    """The distinct columns, those of the most skipped phases first; few enough to leave the test its batches."""
    distinct = [column for column in np.unique(skipped.T, axis=0) if column.any()]
    return sorted(distinct, key=lambda column: -column.sum())[: len(skipped) // BATCHES_PER_PATTERN]


def _step_bound(curves: Array, ranks: Array, old: Array, sigma: Array) -> Array:
    """How far each slice may go: where the best batches went, and never past one σ or past every batch."""
    count = max(round(BEST_SHARE * len(curves)), MIN_BEST)
    weights = np.log((count + 0.5) / rankdata(-ranks)).clip(0)
    towards_best = BEYOND_BEST * np.average(curves - old, axis=0, weights=weights)
    return np.asarray((old + towards_best.clip(-sigma, sigma)).clip(curves.min(axis=0), curves.max(axis=0)))
