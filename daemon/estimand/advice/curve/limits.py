"""The plant's limits on a curve, and the nearest curve that keeps them."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import LinearConstraint, minimize

from estimand.errors import InputError
from estimand.models.basis import Array

TOLERANCE = 1e-7  # of the distance to be moved


@dataclass(frozen=True)
class CurveLimits:
    """Bounds, a rate limit, and whether the curve's total must stay."""

    low: float = -math.inf
    high: float = math.inf
    max_step: float | Array = math.inf
    """From one slice to the next."""
    fixed_total: bool = False
    widths: Array | None = None
    """Of the slices, where they differ."""

    def mean(self, curve: Array) -> float:
        return float(np.average(curve, weights=self.widths))

    def allowed(self, old: Array) -> Array:
        """The nearest curve to `old` that keeps the limits; `old` itself where it does."""
        level = np.full(len(old), np.clip(self.mean(old), self.low, self.high))
        if not self._satisfied_by(level, old, 0.0):
            raise InputError(
                f"the past curves average {self.mean(old):.4g}, so no curve within 'bounds' has their total; "
                "widen the bounds, or remove 'total: fixed'"
            )
        everywhere = np.full(len(old), np.inf)
        return self.nearest(old, level, -everywhere, everywhere)

    def nearest(self, wanted: Array, start: Array, floor: Array, ceiling: Array) -> Array:
        """Also between `floor` and `ceiling`. `start` keeps all of these, and gives the total."""
        floor, ceiling = np.maximum(floor, self.low), np.minimum(ceiling, self.high)
        clipped, unit = wanted.clip(floor, ceiling), float(np.abs(wanted - start).max())
        if not unit or self._satisfied_by(clipped, start, 0.0):
            return clipped
        # Slices without room stay out of the problem, which they would make degenerate.
        free = ceiling > floor
        moves, aim = np.eye(len(start))[:, free], (wanted - start)[free] / unit
        widths = np.ones(len(start)) if self.widths is None else self.widths / self.widths.mean()
        constraints = [LinearConstraint(widths[None, free], 0, 0)] if self.fixed_total else []
        if np.isfinite(self.max_step).all():
            touched = np.diff(moves, axis=0).any(axis=1)
            room = [(side * self.max_step - np.diff(start))[touched] / unit for side in (-1, 1)]
            constraints.append(LinearConstraint(np.diff(moves, axis=0)[touched], *room))
        found = minimize(
            lambda move: (0.5 * (move - aim) @ (move - aim), move - aim),
            np.zeros(len(aim)),
            jac=True,
            method="SLSQP",
            bounds=np.column_stack([floor - start, ceiling - start])[free] / unit,
            constraints=constraints,
            options={"ftol": 1e-12, "maxiter": 200},
        )
        curve: Array = (start + unit * moves @ found.x).clip(floor, ceiling)
        if not self._satisfied_by(curve, start, TOLERANCE * unit):
            raise InputError("no curve was found that keeps 'bounds', 'rate_limit' and 'total'; loosen one of them")
        return curve

    def _satisfied_by(self, curve: Array, start: Array, slack: float) -> bool:
        slack += 1e-12 * float(np.abs(start).max())
        total = not self.fixed_total or abs(self.mean(curve) - self.mean(start)) <= slack
        return bool(total and (np.abs(np.diff(curve)) <= self.max_step + slack).all())
