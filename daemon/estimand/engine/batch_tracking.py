"""Which batch is running, and for how long. The age is never guessed."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from estimand.config.connections import Tag
from estimand.engine.input_checks import STALE_SCANS, TagLimits
from estimand.engine.types import Reason, batch_id
from estimand.times import format_time

DEBOUNCE_SCANS = 2  # a start that is known to within this is known
PERIODIC = 2  # repeats of an id that show it to be sent all the time, and not only when it changes
NETWORK_JITTER = 5.0  # seconds of silence that any network shows now and then


class BatchContext(NamedTuple):
    reason: Reason = Reason.OK
    id: str = ""
    key: float = 0.0
    """When the batch was first seen. Ids come round again and starts get corrected; this does neither."""
    age: float = 0.0


@dataclass(frozen=True)
class BatchState:
    id: str | None = None
    """None before the first sample; empty while idle."""
    start: float | None = None
    key: float = 0.0
    known_until: float = -math.inf
    """When the id was last certain."""

    def shifted(self, step: float) -> "BatchState":
        start = None if self.start is None else self.start + step
        return replace(self, start=start, known_until=self.known_until + step)


class BatchIdTracker:
    """Times a batch from the change of its id."""

    def __init__(self, tag: Tag, habits: TagLimits, every: float) -> None:
        self.state = self._interrupted = BatchState()
        self.time = -math.inf
        self._tag, self._every = tag, every
        self._lost, self._vouched = True, False
        self._repeats, self._period = 0, 0.0
        self.expect(habits)

    def expect(self, habits: TagLimits) -> None:
        self._habits = habits
        self.stale_after = self._tag.stale_after or max(habits.stale_after, STALE_SCANS * self._every)

    def take(
        self, value: float | str | None, time: float, report_by_exception: bool = False, doubtful: bool = False
    ) -> None:
        if time < self.time and not self._lost and value is not None:
            return
        if self._vouched:
            self.witness(time)
        if value is not None:
            if (name := batch_id(value)) != self.state.id:
                self.state, self._interrupted = self._begin(name, time), self.state
                self._repeats = 0
            elif not self._lost and time - self.time <= self.stale_after:
                self._repeats, self._period = self._repeats + 1, time - self.time
            self.state = replace(self.state, known_until=time)
        self.time, self._lost, self._vouched = time, value is None, report_by_exception

    def last(self) -> tuple[str | None, float, bool, bool]:
        """The newest sample, as `take` takes it."""
        return None if self._lost else self.state.id, self.time, self._vouched, False

    def witness(self, now: float) -> None:
        """The plant can be heard, so an id that is sent on change is certain for as long as nothing comes."""
        if (self._vouched or self._repeats < PERIODIC) and not self.lost(now) and now > self.state.known_until:
            self.state = replace(self.state, known_until=now)

    def lost(self, now: float) -> bool:
        expires = not self._vouched and (self._repeats >= PERIODIC or self._tag.stale_after is not None)
        return self._lost or (expires and now - self.time > self.stale_after)

    def phase(self, now: float) -> BatchContext:
        if self._vouched:
            self.witness(now)
        name, start = self.state.id, self.state.start
        if not name:
            return BatchContext(Reason.INPUTS_LOST if name is None else Reason.NO_BATCH)
        if start is None:
            return BatchContext(Reason.BATCH_START_UNKNOWN, name, self.state.key)
        reason = Reason.BATCH_TAG_LOST if self.lost(now) else Reason.OK
        return BatchContext(reason, name, self.state.key, max(now - start, 0.0))

    def set_start(self, batch: str, start: float) -> bool:
        """An operator's word on the running batch; False where another is running."""
        if running := bool(batch) and self.state.id == batch:
            self.state = replace(self.state, start=start)
        return running

    def shift(self, step: float) -> None:
        self.state, self._interrupted = self.state.shifted(step), self._interrupted.shifted(step)
        self.time += step

    def _begin(self, name: str, time: float) -> BatchState:
        state, before, blink = self.state, self._interrupted, DEBOUNCE_SCANS * self._every
        bounced = name and name == before.id and state.start is not None and time - state.start <= blink
        # A flag that only says "running" comes back at once too, but not before its batch has had its time.
        if bounced and (before.start is None or time - before.start < self._habits.short_batch):
            return before
        if not self._lost:
            blink = max(blink, NETWORK_JITTER, self._habits.step, 2 * self._period * (self._repeats >= PERIODIC))
        seen = 0 <= time - state.known_until <= blink
        return BatchState(name, time if seen else None, max(time, state.key + 1e-3))


class BatchAgeTracker:
    """Follows the control system's own batch clock; where that falls back, a new batch has begun."""

    def __init__(self, every: float) -> None:
        self.state = BatchState()
        self.step = 0.0
        """How far that clock usually moves at once."""
        self._every = every
        self._shown, self._shown_for = math.nan, 0.0

    def phase(self, now: float, age: float, named: BatchContext | None) -> BatchContext:
        """`age` is NaN where its tag is lost; `named` is the id's view, where there is an id."""
        if named and not named.id:
            self._shown = math.nan
            return named
        state, blink = self.state, DEBOUNCE_SCANS * self._every
        if math.isnan(age):
            if not state.id or state.start is None or (named and named.id != state.id):
                return BatchContext(Reason.INPUTS_LOST, named.id if named else "")
            return BatchContext(Reason.BATCH_TAG_LOST, state.id, state.key, now - state.start)
        if age <= 0 and not named:
            self.state = BatchState("")
            return BatchContext(Reason.NO_BATCH)
        # A coarse clock runs on between its steps; one that stands for longer is on hold or stuck.
        self._shown, self._shown_for = age, self._shown_for + self._every if age == self._shown else 0.0
        stands = self._shown_for > 2 * self.step + max(blink, NETWORK_JITTER)
        shown, age = age, age + min(self._shown_for, self.step)
        # After a long silence a later batch may already be older than the last one was when we lost sight of it.
        last_age = state.known_until - state.start if state.id and state.start is not None else math.inf
        same = named.id == state.id if named else now - age <= state.known_until + blink
        if not same or shown < (last_age - self.step) / 2:
            state = BatchState(named.id if named else format_time(round(now - age)), key=now)
        self.state = replace(state, start=now - age, known_until=now)
        return BatchContext(Reason.BATCH_TAG_LOST if stands else Reason.OK, state.id or "", state.key, max(age, 0.0))
