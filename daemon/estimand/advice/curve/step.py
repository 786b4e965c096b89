"""The published step: a cosine correction in each phase, fused by the phases' CP² weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from estimand.advice.curve.phases import spread, standardised
from estimand.models.basis import Array


class CurveStep(NamedTuple):
    """The step, and the terms that it is made of."""

    cosines: Array
    """By slice."""
    cp2: Array
    weights: Array
    """By phase."""
    change: Array
    """C ω σ cos θ, by slice."""


def fused_step(curves: Array, objective: Array, phases: Sequence[slice], *, scaled: bool = False) -> CurveStep:
    """`curves` has a row a batch; a higher `objective` is better."""
    z, q = standardised(curves), standardised(objective)
    angles = np.concatenate([cosines(z[:, phase], q, scaled=scaled) for phase in phases])
    explained = np.array([cp2(z[:, phase], q) for phase in phases])
    weights = explained / (explained.sum() or 1.0)
    by_slice = np.repeat(len(phases) * weights, [phase.stop - phase.start for phase in phases])
    return CurveStep(angles, explained, weights, by_slice * spread(curves) * angles)


def cosines(z: Array, q: Array, *, scaled: bool = False) -> Array:
    """Between each slice and the quality, in the plane of the first two loadings.

    A recipe's phase often has one level throughout. Its plain loadings are then at right angles to the quality's,
    however strong the link. `scaled` by their components' sizes, they give the correlation.
    """
    _, sizes, loadings = np.linalg.svd(np.column_stack([z, q]), full_matrices=False)
    plane = loadings[:2].T * (sizes[:2] if scaled else 1)
    lengths = np.linalg.norm(plane, axis=1, keepdims=True)
    directions = plane / np.where(lengths > 1e-9, lengths, np.inf)
    return np.asarray(directions[:-1] @ directions[-1] * z.any(axis=0))


def cp2(z: Array, q: Array) -> float:
    """The squared correlation of the quality with the sum of the scores, each weighted by its own correlation."""
    if not (z.any() and q.any()):
        return 0.0
    units, sizes, _ = np.linalg.svd(z, full_matrices=False)
    correlations = units.T @ q / np.linalg.norm(q)
    weighted = sizes * correlations
    return float((weighted @ correlations) ** 2 / (weighted @ weighted or 1.0))
