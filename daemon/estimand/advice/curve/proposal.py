"""From the sliced batches to a new curve."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from scipy.stats import rankdata

from estimand.advice.curve.evidence import CurveEvidence, Gain
from estimand.advice.curve.limits import CurveLimits
from estimand.advice.curve.phases import spread, standardised
from estimand.advice.curve.step import CurveStep, fused_step
from estimand.models.basis import Array

MAX_P_VALUE = 0.03
BEST_SHARE, MIN_BEST = 0.3, 5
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
    curves: Array, objective: Array, lengths: Array, phases: list[slice], limits: CurveLimits, *, guarded: bool = True
) -> CurveProposal:
    """`curves` has a row a batch, oldest first. A higher `objective` is better."""
    sigma, count = spread(curves), len(curves)
    old, unit = np.where(sigma > 0, curves.mean(axis=0), curves[0]), np.where(sigma > 0, sigma, np.inf)
    allowed = limits.allowed(old)
    # A drift of the plant, or a longer run, must not pass for an effect of the curve.
    nuisance = np.column_stack([np.ones(count), standardised(np.column_stack([np.arange(count), lengths]))])
    evidence = CurveEvidence(standardised(curves), phases, nuisance)
    ranks, residuals = evidence.residual(rankdata(objective)), evidence.residual(objective - objective.mean())
    quality_varies = np.abs(ranks).max() > 1e-6 and np.abs(residuals).max() > 1e-9 * np.abs(objective).max()
    direction = ranks if guarded else objective
    step = fused_step(curves, direction if quality_varies else np.zeros(count), phases)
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


def _step_bound(curves: Array, ranks: Array, old: Array, sigma: Array) -> Array:
    """How far each slice may go: where the best batches went, and never past one σ or past every batch."""
    count = max(round(BEST_SHARE * len(curves)), MIN_BEST)
    weights = np.log((count + 0.5) / rankdata(-ranks)).clip(0)
    towards_best = BEYOND_BEST * np.average(curves - old, axis=0, weights=weights)
    return np.asarray((old + towards_best.clip(-sigma, sigma)).clip(curves.min(axis=0), curves.max(axis=0)))
