"""Modes by batch age, blended so that the estimate takes no step at a boundary."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

BLEND = 0.2  # of the shorter neighbouring mode, on either side of a boundary


@dataclass(frozen=True)
class ModeMap:
    boundaries: tuple[float, ...] = ()
    end: float = 0.0
    """The age at which a batch usually ends."""

    def __len__(self) -> int:
        return len(self.boundaries) + 1

    @cached_property
    def overlaps(self) -> list[float]:
        """How far each boundary's blend reaches to either side."""
        lengths = [late - early for early, late in pairwise((0.0, *self.boundaries, self.end))]
        return [BLEND * (min(before, after) if after > 0 else before) for before, after in pairwise(lengths)]

    def mode(self, age: float) -> int:
        return bisect_right(self.boundaries, age)

    def shares(self, age: float) -> list[tuple[int, float]]:
        """The one or two modes that speak at this age, with shares that sum to one."""
        mode = self.mode(age)
        for left in range(max(mode - 1, 0), min(mode + 1, len(self.boundaries))):
            u = (age - self.boundaries[left]) / (2 * self.overlaps[left]) + 0.5
            if 0 < u < 1:
                share = u * u * (3 - 2 * u)
                return [(left, 1 - share), (left + 1, share)]
        return [(mode, 1.0)]
