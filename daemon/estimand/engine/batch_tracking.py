"""Which batch is running, and for how long. The age is never guessed.

A batch is followed by its id tag, by the control system's own batch clock, or by both. With an id alone, the age
counts from the change of the id. That instant is known only if the old id was certain just before it: so the tracker
keeps `known_until`, which moves on with each sample, and while the id is silent for a good reason. Where the change
fell in an outage, the start is unknown until an operator gives it.
"""

import math
from typing import NamedTuple

from estimand.config.connections import Tag
from estimand.engine.input_checks import TagLimits
from estimand.engine.types import Reason, batch_id
from estimand.times import format_time

DEBOUNCE_SCANS = 2  # a start that is known to within this is known, and an id that drops out for less resumes
PERIODIC_REPEATS = 2  # of an id; they show it to be sent all the time, and not only when it changes
NETWORK_JITTER = 5.0  # seconds of silence that any network shows now and then


class BatchContext(NamedTuple):
    """Where a scan stands in its batch. The default is that of a continuous unit."""

    reason: Reason = Reason.OK
    id: str = ""
    key: float = 0.0
    """When the batch was first seen. Unlike the id it is unique, and it stays when the start is corrected."""
    age: float = 0.0


class BatchState(NamedTuple):
    """What a tracker knows of the running batch."""

    id: str | None = None
    """None before the first sample; empty while idle."""
    start: float | None = None
    key: float = 0.0
    known_until: float = -math.inf
    """When the id was last certain."""

    def known_at(self, time: float) -> "BatchState":
        return BatchState(self.id, self.start, self.key, time)

    def shifted(self, step: float) -> "BatchState":
        start = None if self.start is None else self.start + step
        return BatchState(self.id, start, self.key, self.known_until + step)


class BatchIdTracker:
    """Times a batch from the change of its id."""

    def __init__(self, tag: Tag, limits: TagLimits, every: float) -> None:
        self.state = BatchState()
        self.time = -math.inf
        """Of the newest sample."""
        self._state_before = BatchState()
        self._tag = tag
        self._every = every
        self._bad = True
        self._report_by_exception = False
        self._repeats = 0
        self._period = 0.0
        self.set_limits(limits)

    def set_limits(self, limits: TagLimits) -> None:
        self._limits = limits
        self._stale_after = limits.stale_limit(self._tag, self._every)

    def take(
        self, value: float | str | None, time: float, report_by_exception: bool = False, uncertain: bool = False
    ) -> None:
        if time < self.time and not self._bad and value is not None:
            return
        if self._report_by_exception:
            self.confirm_id(time)
        if value is not None:
            name = value if value == self.state.id else batch_id(value)
            if name != self.state.id:
                self.state, self._state_before = self._begin(str(name), time), self.state
                self._repeats = 0
            elif not self._bad and time - self.time <= self._stale_after:
                self._repeats, self._period = self._repeats + 1, time - self.time
            self.state = self.state.known_at(time)
        self.time, self._bad, self._report_by_exception = time, value is None, report_by_exception

    def last(self) -> tuple[str | None, float, bool, bool]:
        """The newest sample, as `take` takes it."""
        return None if self._bad else self.state.id, self.time, self._report_by_exception, False

    def confirm_id(self, now: float) -> None:
        """The plant can be heard, so an id that is sent on change is certain for as long as nothing comes."""
        sent_on_change = self._report_by_exception or self._repeats < PERIODIC_REPEATS
        if sent_on_change and not self.lost(now) and now > self.state.known_until:
            self.state = self.state.known_at(now)

    def lost(self, now: float) -> bool:
        periodic = self._repeats >= PERIODIC_REPEATS or self._tag.stale_after is not None
        expires = periodic and not self._report_by_exception
        return self._bad or (expires and now - self.time > self._stale_after)

    def context(self, now: float) -> BatchContext:
        if self._report_by_exception:
            self.confirm_id(now)
        name, start, key, _ = self.state
        if not name:
            return BatchContext(Reason.INPUTS_LOST if name is None else Reason.NO_BATCH)
        if start is None:
            return BatchContext(Reason.BATCH_START_UNKNOWN, name, key)
        return BatchContext(Reason.BATCH_TAG_LOST if self.lost(now) else Reason.OK, name, key, max(now - start, 0.0))

    def set_start(self, batch: str, start: float) -> bool:
        """An operator's word on the running batch; False where another is running."""
        if not batch or self.state.id != batch:
            return False
        self.state = self.state._replace(start=start)
        return True

    def shift(self, step: float) -> None:
        """The clock has been stepped by `step` seconds; negative is backwards."""
        self.state, self._state_before = self.state.shifted(step), self._state_before.shifted(step)
        self.time += step

    def _begin(self, name: str, time: float) -> BatchState:
        state, before = self.state, self._state_before
        tolerance = DEBOUNCE_SCANS * self._every
        bounced = name and name == before.id and state.start is not None and time - state.start <= tolerance
        # A flag that only says "running" comes back at once too, but not before its batch has had its time.
        if bounced and (before.start is None or time - before.start < self._limits.short_batch):
            return before
        if not self._bad:
            usual_silence = 2 * self._period if self._repeats >= PERIODIC_REPEATS else 0.0
            tolerance = max(tolerance, NETWORK_JITTER, self._limits.step, usual_silence)
        start_seen = 0 <= time - state.known_until <= tolerance
        return BatchState(name, time if start_seen else None, max(time, state.key + 1e-3))


class BatchAgeTracker:
    """Follows the control system's own batch clock; where that falls back, a new batch has begun."""

    def __init__(self, every: float) -> None:
        self.state = BatchState()
        self.step = 0.0
        """How far that clock usually moves at once."""
        self._every = every
        self._shown = math.nan
        self._shown_for = 0.0

    def context(self, now: float, shown: float, by_id: BatchContext | None) -> BatchContext:
        """`shown` is the age on that clock, NaN where its tag is lost. `by_id` is the id's view, if there is an id."""
        if by_id and not by_id.id:
            self._shown = math.nan
            return by_id
        state, tolerance = self.state, DEBOUNCE_SCANS * self._every
        if math.isnan(shown):
            if not state.id or state.start is None or (by_id and by_id.id != state.id):
                return BatchContext(Reason.INPUTS_LOST, by_id.id if by_id else "")
            return BatchContext(Reason.BATCH_TAG_LOST, state.id, state.key, now - state.start)
        if shown <= 0 and not by_id:
            self.state = BatchState("")
            return BatchContext(Reason.NO_BATCH)

        # A coarse clock runs on between its steps; one that stands for longer is on hold or stuck.
        self._shown_for = self._shown_for + self._every if shown == self._shown else 0.0
        self._shown = shown
        stuck = self._shown_for > 2 * self.step + max(tolerance, NETWORK_JITTER)
        age = shown + min(self._shown_for, self.step)

        # After a long silence a later batch may already be older than the last one was when it was last heard.
        last_age = state.known_until - state.start if state.id and state.start is not None else math.inf
        same_batch = by_id.id == state.id if by_id else now - age <= state.known_until + tolerance
        name, key = state.id or "", state.key
        if not same_batch or shown < (last_age - self.step) / 2:
            name, key = by_id.id if by_id else format_time(round(now - age)), now
        self.state = BatchState(name, now - age, key, now)
        return BatchContext(Reason.BATCH_TAG_LOST if stuck else Reason.OK, name, key, max(age, 0.0))

    def shift(self, step: float) -> None:
        self.state = self.state.shifted(step)
