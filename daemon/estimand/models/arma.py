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
from estimand.models.per_scan import PerScan

Matrix = tuple[tuple[PerScan, ...], ...]
"""Row by row, so that each entry can be a number or have one for each scan."""


@dataclass(frozen=True)
class Component:
    """One part of the residual. The first entry of its state is what it adds to the residual."""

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
    def initial_covariance(self) -> Matrix:
        if self.kind == "exponential":
            return ((self.variance,),)
        if self.kind == "oscillation":
            # The last entry keeps Q positive for any phase.
            sine = self.phase * self.period / (2 * math.pi * self.tau)
            return (self.variance, self.variance * sine), (self.variance * sine, self.variance * (1 + 2 * sine**2))
        return ((0.0,) * self.size,) * self.size

    def transition(self, elapsed: PerScan) -> tuple[Matrix, Matrix]:
        """The transition matrix F over that time, and the covariance Q that it adds."""
        u, variance = elapsed / self.tau, self.variance
        if self.kind == "walk":
            return ((1.0,),), ((variance * u,),)
        if self.kind == "trend":
            shared = 1.5 * variance * u**2
            return ((1.0, u), (0.0, 1.0)), ((variance * u**3, shared), (shared, 3 * variance * u))
        decay = math.e**-u
        if self.kind == "exponential":
            return ((decay,),), ((variance * (1 - decay * decay),),)
        angle = 2 * math.pi * elapsed / self.period
        cos, sin = decay * np.cos(angle), decay * np.sin(angle)
        # The process is stationary, so Q = P₀ − F P₀ Fᵀ.
        (a, b), (_, c) = self.initial_covariance
        q00 = a - (cos**2 * a + 2 * cos * sin * b + sin**2 * c)
        q01 = b - (cos * sin * (c - a) + (cos**2 - sin**2) * b)
        q11 = c - (sin**2 * a - 2 * cos * sin * b + cos**2 * c)
        return ((cos, sin), (-sin, cos)), ((q00, q01), (q01, q11))

    def restart(self, elapsed: PerScan) -> tuple[Matrix, Matrix]:
        """F and Q where the component began afresh that long ago, and so keeps nothing of its former state."""
        F = ((0.0,) * self.size,) * self.size
        if self.kind in ("exponential", "oscillation"):
            return F, self.initial_covariance
        return F, self.transition(elapsed)[1]


@dataclass(frozen=True)
class Arma:
    """The residual: what the model's inputs do not explain, and what the labs can follow."""

    components: tuple[Component, ...]
    noise: float
    """The variance of the white part."""

    @cached_property
    def H(self) -> Array:
        """The residual is H times the components' states, end to end."""
        return np.array([float(row == 0) for component in self.components for row in range(component.size)])

    def initial_covariance(self) -> Array:
        """P before any lab."""
        return block_diagonal([component.initial_covariance for component in self.components])


def block_diagonal(blocks: list[Matrix]) -> Array:
    size = sum(map(len, blocks))
    whole, start = np.zeros((size, size)), 0
    for block in blocks:
        stop = start + len(block)
        whole[start:stop, start:stop] = block
        start = stop
    return whole
