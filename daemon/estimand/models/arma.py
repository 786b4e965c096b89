"""ARMA in continuous time and state-space form, so that labs may come at any spacing.

The residual is a sum of independent components and white noise. Sampled evenly, exponentials and damped
oscillations sum to an ordinary ARMA process.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from estimand.models.basis import Array


@dataclass(frozen=True)
class Component:
    kind: Literal["exponential", "oscillation", "walk", "trend"]
    """A walk is a random walk and a trend is an integrated one; both start at zero."""
    variance: float
    """The stationary variance; for a walk or trend, the variance reached after `tau`."""
    tau: float
    period: float = 0.0
    phase: float = 0.0
    """An oscillation's shape, from −1 (roughest) to 1 (smooth); it sets the moving-average term of ARMA(2, 1).

    With ω = 2π/period, the covariance at lag t is variance · exp(−t/τ) · (cos ωt + phase · sin ωt / (ωτ)).
    """

    @property
    def size(self) -> int:
        return 2 if self.kind in ("oscillation", "trend") else 1

    @cached_property
    def _stationary(self) -> Array:
        """An oscillation's state covariance. The last entry keeps what a step adds positive for any phase."""
        sine = self.phase * self.period / (2 * math.pi * self.tau)
        return np.asarray(self.variance * np.array([[1, sine], [sine, 1 + 2 * sine**2]]))

    def start(self) -> Array:
        if self.kind == "oscillation":
            return self._stationary.copy()
        return np.eye(self.size) * (self.variance if self.kind == "exponential" else 0.0)

    def step(self, elapsed: float) -> tuple[Array, Array]:
        """The transition matrix and the covariance that it adds."""
        u = elapsed / self.tau
        if self.kind == "walk":
            return np.ones((1, 1)), np.array([[self.variance * u]])
        if self.kind == "trend":
            return np.array([[1, u], [0, 1]]), self.variance * np.array([[u**3, 1.5 * u**2], [1.5 * u**2, 3 * u]])
        decay = math.exp(-u)
        if self.kind == "exponential":
            return np.array([[decay]]), np.array([[-self.variance * math.expm1(-2 * u)]])
        angle = 2 * math.pi * elapsed / self.period
        cos, sin = decay * math.cos(angle), decay * math.sin(angle)
        move = np.array([[cos, sin], [-sin, cos]])
        return move, self._stationary - move @ self._stationary @ move.T

    def ahead(self, elapsed: float) -> tuple[tuple[float, ...], float]:
        """The first row and first entry of `step`, which is all that a forecast needs."""
        if self.kind == "exponential":
            decay = math.exp(-elapsed / self.tau)
            return (decay,), self.variance * (1 - decay * decay)
        move, added = self.step(elapsed)
        return tuple(move[0].tolist()), float(added[0, 0])


@dataclass(frozen=True)
class Arma:
    components: tuple[Component, ...]
    noise: float
    """The variance of the white part."""

    @cached_property
    def readout(self) -> Array:
        """The residual is `readout @ state`."""
        return np.array([float(row == 0) for part in self.components for row in range(part.size)])

    def start(self) -> Array:
        """The state's covariance before any lab."""
        return _block_diagonal([part.start() for part in self.components])

    def step(self, elapsed: float) -> tuple[Array, Array]:
        steps = [part.step(elapsed) for part in self.components]
        return _block_diagonal([move for move, _ in steps]), _block_diagonal([added for _, added in steps])


def _block_diagonal(blocks: list[Array]) -> Array:
    if len(blocks) == 1:
        return blocks[0]
    size = sum(map(len, blocks))
    whole, at = np.zeros((size, size)), 0
    for block in blocks:
        whole[at : at + len(block), at : at + len(block)] = block
        at += len(block)
    return whole
