"""Which of a model's modes speak at a scan, and with what weights."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from estimand.models.basis import Array
from estimand.models.per_scan import PerScan, as_column, interval_index

BLEND = 0.2  # of the shorter neighbouring mode, on either side of a boundary


@dataclass(frozen=True)
class ModeMap:
    """Modes by batch age, or by the aligned age where there are phases. The default is a single mode."""

    boundaries: tuple[float, ...] = ()
    """The first age of each mode but the first."""
    end: float = 0.0
    """The age at which a batch usually ends."""
    blend: float = BLEND
    """So that the estimate takes no step at a boundary. It is 0 for phases, which do begin at an instant."""

    def __len__(self) -> int:
        return len(self.boundaries) + 1

    @cached_property
    def overlaps(self) -> Array:
        """How far each boundary's blend reaches to either side."""
        lengths = [late - early for early, late in pairwise((0.0, *self.boundaries, self.end))]
        shorter = [min(before, after) if after > 0 else before for before, after in pairwise(lengths)]
        return np.array([self.blend * length for length in shorter])

    def mode(self, age: PerScan) -> PerScan:
        """Counted from 0."""
        return interval_index(age, self.boundaries)

    def weights(self, age: PerScan) -> Array:
        """A weight for each mode. They sum to one, and at most two are above zero."""
        if not self.blend:
            return np.asarray(as_column(self.mode(age)) == np.arange(len(self)), np.float64)
        u = ((as_column(age) - np.array(self.boundaries)) / (2 * self.overlaps) + 0.5).clip(0.0, 1.0)
        crossed = u * u * (3 - 2 * u)  # a smooth step from 0 to 1 at each boundary
        weights = np.zeros((*crossed.shape[:-1], len(self)))
        weights[..., 0] = 1.0
        weights[..., 1:] = crossed
        weights[..., :-1] -= crossed
        return weights
