"""Alignment by phase: where a scan stands in the usual batch, however long its own phases have taken.

The usual batch is the phases end to end, each with its median duration. A scan's **aligned age** is the start of its
phase there, plus a share of that phase which grows with the time spent in it. The share never reaches 1, so a long or
held phase stays within its own stretch. All that goes by batch age then goes by the aligned age: the modes, the domain,
the evidence and the band of the good batches. Integrals and filters still run in real time.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimand.models.basis import Array
from estimand.models.mode_map import ModeMap
from estimand.models.per_scan import PerScan, clip

USUAL_SHARE = 2 / 3  # of a phase's stretch, reached in its usual time; the rest is for longer ones
UNSEEN_SHARE = 0.1  # of a phase's usual time; if its start is not known to within this, it is in doubt


class PhaseClock(NamedTuple):
    """The time that a batch has spent in each phase, up to a scan. A phase that comes back goes on where it stopped."""

    batch_key: float = math.nan
    age: float = 0.0
    phase: int = 0
    """The last one that the model knows."""
    elapsed: Array = np.zeros(0)
    running: bool = True
    """False in a phase that the model does not know."""
    start_unseen: bool = False


@dataclass(frozen=True, eq=False)
class Phases:
    """As the training batches had them."""

    tag: str
    names: tuple[str, ...]
    """In their usual order."""
    usual: Array
    longest: Array
    """These two are durations."""

    @cached_property
    def starts(self) -> Array:
        """The aligned age at which each begins."""
        return np.append(0.0, self.usual.cumsum()[:-1])

    @cached_property
    def modes(self) -> ModeMap:
        return ModeMap(tuple(self.starts[1:].tolist()), float(self.usual.sum()), blend=0.0)

    def tick(self, clock: PhaseClock, batch_key: float, age: float, name: str | None, every: float) -> PhaseClock:
        """The clock at a later scan. Without a `name`, the phase stands."""
        if batch_key != clock.batch_key:
            clock = PhaseClock(batch_key, elapsed=np.zeros(len(self.names)))
        step, elapsed = max(age - clock.age, 0.0), clock.elapsed.copy()
        phase = self.names.index(name) if name in self.names else clock.phase
        running = clock.running if name is None else name in self.names
        start_unseen = clock.start_unseen and phase == clock.phase
        if phase != clock.phase and step > 2.5 * every:
            # The change fell in a gap. The phases before this one are taken to have had their usual times.
            start_unseen = step > UNSEEN_SHARE * self.usual.item(phase)
            for earlier in range(clock.phase, max(phase, clock.phase + 1)):
                spent = min(max(self.usual[earlier] - elapsed[earlier], 0.0), step)
                elapsed[earlier] += spent
                step -= spent
            elapsed[phase] += step
        elif clock.running:
            elapsed[clock.phase] += step
        return PhaseClock(batch_key, age, phase, elapsed, running, start_unseen)

    def time_in_phase(self, clock: PhaseClock, age: PerScan) -> PerScan:
        """At the clock's scan, and at those after it in the same phase."""
        pace = 1.0 if clock.running else 0.0
        return clock.elapsed.item(clock.phase) + pace * clip(age - clock.age, 0.0, math.inf)

    def aligned_age(self, phase: int, time_in_phase: PerScan) -> PerScan:
        usual = self.usual.item(phase)
        # Up to the usual time the share is linear. Then it bends towards 1, with no kink.
        within = USUAL_SHARE * clip(time_in_phase / usual, 0.0, 1.0)
        beyond, rest = USUAL_SHARE * clip(time_in_phase / usual - 1, 0.0, 1e6), 1 - USUAL_SHARE
        return self.starts.item(phase) + usual * (within + rest * beyond / (rest + beyond))
