"""Bounds on a member's steady-state gains, which hold after the fit and after every lab.

A member is linear in each input that has bounds, so each such gain is a row of A times its weights w. Where A w leaves
its bounds, w moves to the most likely weights that keep them: the nearest, as measured by the weights' covariance. So
an input that is correlated with the bounded one takes over what that one may not explain.

scipy solves such problems too, but the daemon does not load it.
"""

from dataclasses import dataclass

import numpy as np

from estimand.models.basis import Array
from estimand.models.kalman import KalmanState

JITTER = 1e-12  # of a gain's variance
STEPS_PER_BOUND = 20  # after which a bound that binds is no longer released, so that the search ends


@dataclass(frozen=True, eq=False)
class GainLimits:
    """low ≤ A w ≤ high"""

    A: Array
    low: Array
    high: Array

    def enforce(self, state: KalmanState, start: int = 0, frozen: Array | None = None) -> KalmanState:
        """The weights are the state's entries from `start` on, plus any `frozen` ones. Its covariance stays."""
        own = slice(start, start + self.A.shape[1])
        gains = self.A.dot(state.mean[own] if frozen is None else state.mean[own] + frozen)
        if ((self.low <= gains) & (gains <= self.high)).all():
            return state
        PAt = state.covariance[:, own].dot(self.A.T)
        return KalmanState(state.mean + PAt.dot(self._multipliers(gains, self.A.dot(PAt[own]))), state.covariance)

    def _multipliers(self, gains: Array, S: Array) -> Array:
        """Lagrange's, by the active-set method. S is the gains' covariance."""
        S = S + JITTER * np.diag(S.diagonal())
        side = np.zeros(len(gains))  # 1 where the lower bound binds, and −1 where the upper one does
        step = 0
        while True:
            active = np.flatnonzero(side)
            targets = np.where(side > 0, self.low, self.high)[active]
            multipliers = np.zeros(len(gains))
            multipliers[active] = np.linalg.solve(S[np.ix_(active, active)], targets - gains[active])
            moved = gains + S.dot(multipliers)
            beyond = (side == 0) & ((moved < self.low) | (moved > self.high))
            needless = (side * multipliers < 0) & (step < STEPS_PER_BOUND * len(gains))
            if not (beyond | needless).any():
                return multipliers
            first = (beyond | needless).argmax()  # always the first, which is Murty's rule against cycling
            side[first] = 0 if needless[first] else 1 if moved[first] < self.low[first] else -1
            step += 1
