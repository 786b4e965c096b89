"""Control of the FBP by the reflux: on the soft sensor, and on the lab results alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from estimand.demo.campaign import HOUR
from estimand.demo.column.plant import STEP, column_after

SET_POINT = 172.0  # °C
MIN_REFLUX, MAX_REFLUX = 40.0, 110.0  # t/h
GAIN = 3.0  # t/h for each °C; the column's own gain is about a third of a °C for each t/h
RESET_SECONDS = 2400.0
GOOD = 192
SETTLING_STEPS = round(12 * HOUR / STEP)  # which no spread counts, since both controllers start off their set-point
LAB_GAINS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 2.5, 3.0)  # t/h for each °C of a result


@dataclass
class PiController:
    """In velocity form. It holds its output while the estimate is not good, and resumes without a bump."""

    reflux: float
    _last_error: float | None = None

    def act(self, estimate: float, status: int) -> None:
        error = estimate - SET_POINT if status == GOOD else None
        if error is not None:
            change = 0.0 if self._last_error is None else error - self._last_error
            self.reflux = _within_limits(self.reflux + GAIN * (change + error * STEP / RESET_SECONDS))
        self._last_error = error


def spread(truths: Sequence[float | None]) -> float:
    """The root mean square distance from the set-point, while the column runs."""
    errors = [truth - SET_POINT for truth in truths[SETTLING_STEPS:] if truth is not None]
    return math.hypot(*errors) / math.sqrt(len(errors)) if errors else math.nan


def spread_on_labs(past_days: int, seed: int, steps: int) -> float:
    """Of a controller that moves the reflux at each lab result, with the gain that is best in hindsight.

    It meets the same upsets, but none of the faults.
    """
    spreads = []
    for gain in LAB_GAINS:
        column, truths = column_after(past_days, seed), []
        reflux = column.reflux
        for _ in range(steps):
            row = column.step(reflux)
            truths.append(row.truth)
            reflux = _within_limits(reflux + sum(gain * (lab.value - SET_POINT) for lab in row.labs if lab.value))
        spreads.append(spread(truths))
    return min(spreads)


def _within_limits(reflux: float) -> float:
    return min(max(reflux, MIN_REFLUX), MAX_REFLUX)
