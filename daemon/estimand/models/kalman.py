"""The Kalman filter's equations, in their usual letters.

The state x has the covariance P. Between two measurements it moves as x ← F x + w, where w has the covariance Q.
A measurement is y = H x + v, where v has the variance R. `member.py` says what x, F, Q, H and R are for a soft sensor.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimand.models.basis import Array
from estimand.models.per_scan import PerScan, plain, row_dot


@dataclass(frozen=True, eq=False)
class KalmanState:
    """The estimate of x, and its covariance P."""

    mean: Array
    covariance: Array

    def equals(self, other: "KalmanState") -> bool:
        return np.array_equal(self.mean, other.mean) and np.array_equal(self.covariance, other.covariance)


class KalmanGain(NamedTuple):
    """What a measurement would do to the state."""

    K: Array
    S: float
    """The variance of the innovation, y − H x."""


def predict(state: KalmanState, F: Array, Q: Array) -> KalmanState:
    """The time update. F and Q are those of the leading entries of x; the other entries are constants."""
    x, P, moving = state.mean.copy(), state.covariance.copy(), slice(len(F))
    # x ← F x
    x[moving] = F.dot(x[moving])
    # P ← F P Fᵀ + Q
    P[moving] = F.dot(P[moving])
    P[:, moving] = P[:, moving].dot(F.T)
    P[moving, moving] += Q
    return KalmanState(x, P)


def gain(state: KalmanState, H: Array, R: float) -> KalmanGain:
    PHt = state.covariance.dot(H)
    # S = H P Hᵀ + R; rounding can take the first term just below zero
    S = abs(float(H.dot(PHt))) + R
    # K = P Hᵀ / S
    return KalmanGain(PHt / S, S)


def update(state: KalmanState, gain: KalmanGain, innovation: float | Array) -> KalmanState:
    """The measurement update. Several series that share P can go through at once, as the columns of x."""
    # x ← x + K (y − H x)
    x = state.mean + np.multiply.outer(gain.K, innovation)
    # P ← P − K S Kᵀ, in a form that keeps P exactly symmetric
    root = gain.K[:, None] * math.sqrt(gain.S)
    reduction = root.dot(root.T.copy())
    return KalmanState(x, np.subtract(state.covariance, reduction, out=reduction))


def project(state: KalmanState, H: Array) -> tuple[PerScan, PerScan]:
    """H x and its variance H P Hᵀ, for one row H or for many."""
    return plain(H.dot(state.mean)), abs(row_dot(H.dot(state.covariance), H))
