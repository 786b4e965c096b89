"""Tells another daemon's beats in a heartbeat node from our own, and from what the control system does to it.

A count has no sender, so the proof of a rival is that the node counts on while we leave it alone. A reset, an echo or a
countdown never does that. A writer that finds signs of a rival skips a beat to look for the proof. Of two writers, the
one whose count is behind does so first, and so it is the one that gives way.
"""

import math
from collections import deque
from enum import Enum, auto

MEMORY_SECONDS = 6.0  # a gateway's cache may show an earlier value for a while
MAX_EXTRA_STEPS = 2  # by which a count may rise more than once a second
STILL_SECONDS = 2.0
PAUSE_SECONDS = 1.5  # to see one more beat
SIGNS_FROM_BEHIND = 4  # a rival that is behind should have given way by then; release 0.1.0 never does
MIN_PAUSE_INTERVAL_SECONDS = 2.0
MAX_PAUSE_INTERVAL_SECONDS = 3600.0
MAX_CONFIRM_SECONDS = 1.0
BOOLEAN = 2  # its modulus


class Finding(Enum):
    """What a reading shows."""

    NOTHING = auto()
    OURS = auto()
    """The node still holds our last beat."""
    CHANGE = auto()
    """It had stood still, and now has a value that may be a rival's first."""
    RIVAL = auto()


class HeartbeatTrace:
    """One node's readings and our beats. The node's count wraps at `modulus`."""

    def __init__(self, modulus: int) -> None:
        self.modulus = modulus
        self.paused_until = -math.inf
        """Until then, we should not write the node."""
        self._own: deque[tuple[float, int]] = deque(maxlen=round(MEMORY_SECONDS))
        self._confirmed: int | None = None
        self._foreign: int | None = None
        """The last value that was not ours, other than a count's 0."""
        self._foreign_at = self._changed_at = self._signed_at = self._next_pause_at = -math.inf
        self._left_alone = False
        """Whether we have not written since `_foreign` was read."""
        self._reading: int | None = None
        self._shows_count = False
        self._began_at = -math.inf
        self._signs = 0
        self._pause_interval = MIN_PAUSE_INTERVAL_SECONDS

    def needs_close_watch(self, now: float) -> bool:
        """Whether one reading before each beat is too few. Writers meet when one of them has just begun."""
        return now < self.paused_until or now - self._began_at < MEMORY_SECONDS

    def wrote(self, count: int, now: float) -> None:
        if not self._has_written(now):
            self._began_at = now
        self._own.append((now, count % self.modulus))
        self._confirmed, self._left_alone = None, False
        self._reading = count % self.modulus

    def confirm(self, count: int, now: float) -> None:
        """The server has accepted a beat. One that was held up may have overwritten a rival's."""
        if self._own and self._own[-1][1] == count % self.modulus and now - self._own[-1][0] <= MAX_CONFIRM_SECONDS:
            self._confirmed = self._own[-1][1]

    def read(self, value: int, now: float) -> Finding:
        before, self._reading, self._shows_count = self._reading, value, bool(value)
        if self.modulus == BOOLEAN:
            return Finding.NOTHING if before in (None, value) else self._take_toggle(value, now)
        if value and value == self._confirmed:
            return Finding.OURS
        self._confirmed = None
        if not value or (self._has_written(now) and self._is_own(value)):
            return Finding.NOTHING
        return self._take_count(value, now, is_first=before is None)

    def notice(self, value: int, now: float) -> Finding:
        """A change that the server reports, perhaps late. It counts only where a reset has hidden it from the reads."""
        if self.modulus == BOOLEAN:
            return Finding.NOTHING if self._has_written(now) else self.read(value, now)
        if self._shows_count or not value or self._is_own(value):
            return Finding.NOTHING
        return self._take_count(value, now, is_first=False)

    def _has_written(self, now: float) -> bool:
        return bool(self._own) and now - self._own[-1][0] < MEMORY_SECONDS

    def _is_own(self, value: int) -> bool:
        return any(value == own for _, own in self._own)

    def _take_count(self, value: int, now: float, *, is_first: bool) -> Finding:
        previous, age, left_alone = self._foreign, now - self._foreign_at, self._left_alone
        self._foreign, self._foreign_at, self._left_alone = value, now, True
        if value == previous or is_first:
            return Finding.NOTHING
        was_still, self._changed_at = now - self._changed_at > STILL_SECONDS, now
        if previous is not None and age < MEMORY_SECONDS and (value - previous) % self.modulus <= age + MAX_EXTRA_STEPS:
            if left_alone:
                return self._found_rival()
            is_ahead = (value - self._own[-1][1]) % self.modulus < self.modulus / 2
            self._take_sign(now, 1 if is_ahead else SIGNS_FROM_BEHIND)
        elif self._has_written(now) and (value - self._own[-1][1]) % self.modulus <= MAX_EXTRA_STEPS:
            self._take_sign(now, 1)  # a rival in step with us shows only now and then
        return Finding.CHANGE if was_still else Finding.NOTHING

    def _take_toggle(self, value: int, now: float) -> Finding:
        """A reset goes one way only, so it takes a change each way to show a rival."""
        age, left_alone = now - self._foreign_at, self._left_alone
        goes_both_ways = value != self._foreign and age < MEMORY_SECONDS
        self._foreign, self._foreign_at, self._left_alone = value, now, True
        if goes_both_ways and left_alone:
            return self._found_rival()
        if goes_both_ways:
            self._take_sign(now, 1)
        return Finding.CHANGE if age > STILL_SECONDS else Finding.NOTHING

    def _found_rival(self) -> Finding:
        self._pause_interval, self._next_pause_at = MIN_PAUSE_INTERVAL_SECONDS, -math.inf
        return Finding.RIVAL

    def _take_sign(self, now: float, signs_needed: int) -> None:
        """A control system that answers each beat gives signs for ever, so the pauses become rare."""
        if now - self._signed_at > MEMORY_SECONDS:
            self._signs, self._pause_interval, self._next_pause_at = 0, MIN_PAUSE_INTERVAL_SECONDS, -math.inf
        self._signs, self._signed_at = self._signs + 1, now
        if self._signs >= signs_needed and now >= self._next_pause_at:
            self.paused_until = now + PAUSE_SECONDS
            self._next_pause_at = self.paused_until + self._pause_interval
            self._pause_interval = min(4 * self._pause_interval, MAX_PAUSE_INTERVAL_SECONDS)
