"""One tag as a sensor sees it: its newest sample, and whether that can be believed."""

import math
from dataclasses import dataclass
from enum import IntEnum

from estimand.config.connections import Tag
from estimand.engine.types import ABSURD

STALE_SCANS = 10
SPIKE_SCANS = 3  # a tag that sends only changes never confirms a step, so the wait is bounded


class InputHealth(IntEnum):
    """From DOUBTFUL to SPIKE there is still a value to use; after that the input is lost."""

    OK = 0
    DOUBTFUL = 1
    SPIKE = 2
    BAD = 3
    STALE = 4
    OUT_OF_RANGE = 5
    FROZEN = 6


OK = InputHealth.OK  # a member is slow to look up, and this one is needed for every input at every scan


@dataclass(frozen=True)
class TagLimits:
    """How a tag behaved in the training history, as limits on what is believable."""

    stale_after: float = 0.0
    frozen_after: float = math.inf
    largest_step: float = math.inf
    low: float = -ABSURD
    high: float = ABSURD
    step: float = 0.0
    """For a batch id, the longest silence before a start that still times it; for a batch age, its usual step."""
    short_batch: float = math.inf
    """For a batch id: no batch ends this young."""


class Gauge:
    __slots__ = (  # a site has ten thousand, and each scan visits them all
        *("value", "time", "stale_after", "_vouched", "_doubtful", "_low", "_high", "_accepted", "_resting"),
        *("_largest_step", "_flat_for", "_frozen_after", "_spike_scans", "_spike_time", "_tag", "_every"),
    )

    def __init__(self, tag: Tag, habits: TagLimits, every: float) -> None:
        self.value: float | None = None
        self.time = -math.inf
        self._vouched = self._doubtful = False
        self._accepted = self._resting = math.nan
        self._flat_for = 0.0
        self._spike_time, self._spike_scans = math.nan, 0
        self._tag, self._every = tag, every
        self.expect(habits)

    def expect(self, habits: TagLimits) -> None:
        self.stale_after = self._tag.stale_after or max(habits.stale_after, STALE_SCANS * self._every)
        self._frozen_after = self._tag.frozen_after or habits.frozen_after
        self._largest_step = habits.largest_step
        self._low, self._high = self._tag.range or (habits.low, habits.high)

    def take(
        self, value: float | str | None, time: float, report_by_exception: bool = False, doubtful: bool = False
    ) -> None:
        if isinstance(value, str):
            value = None
        if time >= self.time or value is None or self.value is None:
            self.value, self.time, self._vouched, self._doubtful = value, time, report_by_exception, doubtful

    def last(self) -> tuple[float | None, float, bool, bool]:
        """The newest sample, as `take` takes it."""
        return self.value, self.time, self._vouched, self._doubtful

    def loss(self, now: float) -> InputHealth:
        """The checks that need no scan."""
        if self.value is None:
            return InputHealth.BAD
        if now - self.time > self.stale_after and not self._vouched:
            return InputHealth.STALE
        return OK if self._low <= self.value <= self._high else InputHealth.OUT_OF_RANGE

    def scan(self, now: float, running: bool) -> tuple[float, InputHealth]:
        """The value to use, NaN where it is lost. An idle unit's tags may rest and jump as they like."""
        value, before = self.value, self._accepted
        if (loss := self.loss(now)) or value is None:
            self._accepted = math.nan
            return math.nan, loss
        if running and abs(value - before) > self._largest_step and self._unconfirmed():
            return before, InputHealth.SPIKE
        self._spike_scans = 0
        # A bad sample in between does not thaw a frozen transmitter.
        self._flat_for = self._flat_for + self._every if value == self._resting else 0.0
        self._accepted = self._resting = value if running else math.nan
        if self._flat_for > self._frozen_after:
            return math.nan, InputHealth.FROZEN
        return value, InputHealth.DOUBTFUL if self._doubtful else OK

    def _unconfirmed(self) -> bool:
        """A leap is held back until a later sample, or the link, bears it out."""
        self._spike_scans += 1
        if self._spike_scans == 1:
            self._spike_time = self.time
            return True
        return self.time == self._spike_time and not self._vouched and self._spike_scans <= SPIKE_SCANS
