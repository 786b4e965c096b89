"""Estimates beside the labs that they had not seen, and beside two baselines."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from estimand.engine.model import Model
from estimand.models.basis import Array

CLEAR_GAIN = 0.95  # of the last lab's RMSE; anything above is no better in practice
HOLDING_THE_LAB = "holding the last lab"
ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Baselines:
    """What a plant would do without this model, fitted on the same data."""

    linear: Model
    last_lab: Model
    base: Model | None = None
    """The `base` formula with a bias update."""


@dataclass(frozen=True, eq=False)
class Scorecard:
    """In the lab's units, one entry a lab."""

    sampled: Array
    lab: Array
    value: Array
    lower: Array
    upper: Array
    last_lab: Array
    """The last result reported by then; in a batch, the usual batch shifted by it."""
    linear: Array
    """PLS with a bias update."""
    uncorrected: Array | None = None
    """The estimate without any lab since its model's fit."""
    base: Array | None = None
    """The `base` formula with a bias update, where the sensor has one."""
    grades: NDArray[np.object_] | None = None
    holding: str = HOLDING_THE_LAB
    """What `last_lab` is, in words."""
    was_good: NDArray[np.bool_] | None = None
    """In a replay: whether the status was good at the lab's scan."""

    def __len__(self) -> int:
        return len(self.lab)

    def rmse(self, values: Array, among: NDArray[np.bool_] | slice = ALL) -> float:
        return float(np.sqrt(np.mean((values - self.lab)[among] ** 2)))

    @property
    def near_zero(self) -> NDArray[np.bool_]:
        """The labs against which any error is huge, so that they have no relative error."""
        return np.abs(self.lab) * len(self) <= 0.01 * float(np.abs(self.lab).sum())

    def relative_errors(self, values: Array) -> tuple[float, float]:
        """The mean and the maximum of |error / lab|, as fractions; NaN where no lab has one."""
        usable = ~self.near_zero & np.isfinite(values)
        errors = np.abs(values[usable] / self.lab[usable] - 1)
        return (float(errors.mean()), float(errors.max())) if len(errors) else (np.nan, np.nan)

    @property
    def coverage(self) -> float:
        return float(np.mean((self.lower <= self.lab) & (self.lab <= self.upper)))

    @property
    def r2(self) -> float:
        """NaN where the labs do not vary, as with a single one."""
        if np.allclose(self.lab, self.lab[0], rtol=1e-9, atol=0):
            return np.nan
        return 1 - self.rmse(self.value) ** 2 / float(self.lab.var())

    @property
    def beats_last_lab(self) -> bool:
        return self.rmse(self.value) < CLEAR_GAIN * self.rmse(self.last_lab)


def holding_of(model: Model) -> str:
    if model.ensemble.resets_per_batch:
        return f"the usual batch shifted by the {'analyser' if model.analyser else 'last lab'}"
    return "holding the analyser's last result" if model.analyser else HOLDING_THE_LAB
