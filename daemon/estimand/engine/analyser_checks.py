"""Whether an analyser's cycle can be believed.

An analyser fails in ways that a lab does not, and many times an hour:

- It is **lost** when several cycles in a row give no possible value.
- It is **stuck** when its value stands for longer than it did in training. A coarse analyser stands still on a steady
  plant, so there the model must have moved too.
- It has **jumped** when its value leaps in one cycle to far from the estimate, as to a calibration gas. The next
  results would bear that out, so they are all held until one comes back, or for longer than a calibration takes.
"""

import math
from enum import StrEnum
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from estimand.config.connections import Tag
from estimand.engine.lab_checks import MOVED
from estimand.engine.model import AnalyserModel, Model
from estimand.engine.types import Reason
from estimand.models.ensemble_update import OUTLIER, SURPRISING

MAX_LOST_CYCLES = 4
QUIET = 1 / 3  # of the usual step; a calibration gas reads steadier than the process
QUIET_CALIBRATIONS = 4  # times the usual calibration, for which results that quiet are held
MAX_HELD_LEVELS = 6


class Condition(StrEnum):
    """Of an analyser, as of its last cycle."""

    OK = "ok"
    JUMPED = "jumped"
    STUCK = "stuck"
    LOST = "lost"

    @property
    def reason(self) -> Reason:
        return Reason.OK if self is Condition.OK else Reason(f"analyser_{self.value}")


class Observation(NamedTuple):
    """A cycle's value beside the model's, all standardised."""

    time: float
    level: float
    expected: float
    std: float
    uncorrected: float

    @property
    def z_score(self) -> float:
        return abs(self.level - self.expected) / self.std


class AnalyserHealth(NamedTuple):
    """What the latest cycles have shown."""

    condition: Condition = Condition.OK
    lost_cycles: int = 0
    repeats: int = 0
    rest: Observation | None = None
    """The first sight of the value that stands."""
    used: Observation | None = None
    """The last one that was used."""
    jumped_at: float = math.inf
    held_levels: tuple[float, ...] = ()
    """The latest since the jump."""


class AnalyserChecks:
    """Each method gives the health after one more cycle. Its value is to be used if it has become `used`."""

    def __init__(self, model: Model, analyser: AnalyserModel, tag: Tag, calibration: float | None) -> None:
        self._usual_step = analyser.usual_step / model.scale.std
        self._resolution = analyser.resolution / model.scale.std
        self._moved = MOVED * model.usual_error + self._resolution
        self._calibration = analyser.calibration if calibration is None else calibration
        self._max_repeats = tag.frozen_after / analyser.cycle if tag.frozen_after else analyser.max_repeats
        self._max_used_repeats = min(analyser.max_repeats, self._max_repeats) if self._resolution else 0
        self._may_rest = bool(self._resolution) and not tag.frozen_after

    def lost(self, health: AnalyserHealth) -> AnalyserHealth:
        count = min(health.lost_cycles + 1, MAX_LOST_CYCLES)
        return health._replace(
            lost_cycles=count, condition=Condition.LOST if count == MAX_LOST_CYCLES else health.condition
        )

    def repeated(self, health: AnalyserHealth, seen: Observation) -> AnalyserHealth:
        rest, repeats = health.rest, health.repeats + 1
        if rest is None or abs(rest.level - seen.level) > QUIET * self._usual_step:  # it changed unseen
            rest, repeats = seen, 1
        elif health.condition is Condition.STUCK:
            return health
        health = health._replace(rest=rest, repeats=repeats)
        model_moved = abs(seen.uncorrected - rest.uncorrected) > self._moved or seen.z_score > OUTLIER
        if repeats > self._max_repeats and (model_moved or health.held_levels or not self._may_rest):
            return health._replace(condition=Condition.STUCK)
        if not self._resolution or seen.z_score > SURPRISING or not self._is_back(health, seen):
            return health
        if repeats <= self._max_used_repeats:
            return AnalyserHealth(repeats=repeats, rest=rest, used=seen)
        return health._replace(condition=Condition.OK, lost_cycles=0)

    def changed(self, health: AnalyserHealth, seen: Observation, *, may_leap: bool) -> AnalyserHealth:
        """`may_leap` says that the model cannot know the level, as for a new grade."""
        before, sound = health.used, AnalyserHealth(rest=seen, used=seen)
        is_away = bool(health.held_levels or health.lost_cycles)
        if is_away and before and seen.level == before.level and not self._resolution:
            # The last result is put back after a calibration, and is as old as before.
            return AnalyserHealth(rest=before, used=before)
        if health.held_levels:
            levels = (*health.held_levels, seen.level)[-MAX_HELD_LEVELS:]
            if self._is_back(health, seen) or self._outlasts_a_calibration(seen.time - health.jumped_at, levels):
                return sound
            return health._replace(condition=Condition.JUMPED, lost_cycles=0, repeats=0, rest=seen, held_levels=levels)
        if may_leap or not self._calibration or not self._leaps(before, seen):
            return sound
        return AnalyserHealth(Condition.JUMPED, 0, 0, seen, before, seen.time, (seen.level,))

    def _leaps(self, before: Observation | None, seen: Observation) -> bool:
        """An upset builds up over several cycles, and a fault of the model leaves the analyser where it was."""
        error = abs(seen.level - seen.expected)
        if error <= OUTLIER * seen.std + self._resolution:
            return False
        if before is None:
            return True
        is_ramp = before.z_score > SURPRISING and (before.level > before.expected) == (seen.level > seen.expected)
        step = abs(seen.level - before.level)
        return step > error / 2 and not (is_ramp and error < OUTLIER * abs(before.level - before.expected))

    def _is_back(self, health: AnalyserHealth, seen: Observation) -> bool:
        """The interval widens while results are held, and must not come to cover the gas."""
        error = abs(seen.level - seen.expected)
        return not health.held_levels or (seen.z_score <= OUTLIER and error < abs(seen.level - health.held_levels[-1]))

    def _outlasts_a_calibration(self, duration: float, levels: tuple[float, ...]) -> bool:
        is_quiet = median(abs(late - early) for early, late in pairwise(levels)) < QUIET * self._usual_step
        return duration >= self._calibration * (QUIET_CALIBRATIONS if is_quiet else 1)
