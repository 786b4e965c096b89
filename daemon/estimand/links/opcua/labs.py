"""When is what stands in a node a new lab result?

A node holds its last result for hours, and is read again at each reconnect. Some servers also stamp it anew at
each poll or restart, so a new stamp alone proves little.
"""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from datetime import datetime

from estimand.links.health import LinkHealth
from estimand.links.lab_inbox import LabInbox
from estimand.links.opcua.session import unix_time
from estimand.links.opcua.spec import OpcUaSource, OpcUaSpec
from estimand.links.types import LabMessage
from estimand.links.values import as_result, as_time

MIN_REWRITE_SECONDS = 300.0  # the same value is written anew only if its stamp had stood still for this long
MAX_PAIRING_SECONDS = 30.0  # how far apart a result's value and time may be written
SETTLE_SECONDS = 1.0  # a complete pair waits this long for a further change of its value


def sample_time(value: object, spec: OpcUaSpec) -> float | None:
    """None for an empty node. Raises ValueError."""
    if isinstance(value, datetime):
        return unix_time(value)
    return as_time(value, spec.zone) if value else None


class LabReader(ABC):
    """Turns the changes of one lab's nodes into results, for the life of one session."""

    def __init__(self, source: OpcUaSource, spec: OpcUaSpec, inbox: LabInbox, health: LinkHealth) -> None:
        self.source = source
        self._spec = spec
        self._inbox = inbox
        self._health = health
        self.nodes = source.address.addresses
        self._value: float | None = None
        self._stamp: float | None = None
        self._value_heard_at = 0.0

    @abstractmethod
    def take(self, node: str, value: object, stamp: float | None) -> None:
        """A change of one of `nodes`; the value is None if its status is not good."""

    @abstractmethod
    def close(self) -> None: ...

    def _take_value(self, value: object, stamp: float | None) -> bool:
        """Whether this looks freshly written."""
        number = as_result(value, self.source.below_limit)
        if number is None and value not in (None, ""):
            self._health.reject(self.source.address.node, f"the result {str(value)[:40]!r} is not a number", "labs")
        last = self._inbox.last(self.source.tag)
        known = self._value if self._value is not None else last and last.value
        now = (stamp or 0) if self._spec.data_clock else time.monotonic()
        rewritten = (
            self._value is not None and stamp != self._stamp and now - self._value_heard_at >= MIN_REWRITE_SECONDS
        )
        self._value = number
        self._stamp = stamp
        self._value_heard_at = now
        return number is not None and (number != known or rewritten)


class ValueReader(LabReader):
    """A result without a sample time: each new value is one."""

    def __init__(self, source: OpcUaSource, spec: OpcUaSpec, inbox: LabInbox, health: LinkHealth) -> None:
        super().__init__(source, spec, inbox, health)
        self._was_empty = False

    def close(self) -> None:
        """This reader has no timer to stop."""

    def take(self, node: str, value: object, stamp: float | None) -> None:
        first = self._value is None
        last = self._inbox.last(self.source.tag)
        is_new = self._take_value(value, stamp)
        self._was_empty |= self._value is None
        if not is_new or self._value is None:
            return
        message = LabMessage(self.source.tag, self._value, reported=stamp if first or self._spec.data_clock else None)
        if last is None and not self._was_empty:  # what stood there before we ever looked has no known age
            self._inbox.remember(self.source.tag, message)
        elif first and self._value == 0:  # a restarted PLC holds this until it has a result again
            self._value = None
        else:
            self._inbox.put(self.source.tag, message)


class ValueAndTimeReader(LabReader):
    """Only a new sample time makes a result. The two nodes are written in either order, so it waits for its value."""

    def __init__(self, source: OpcUaSource, spec: OpcUaSpec, inbox: LabInbox, health: LinkHealth) -> None:
        super().__init__(source, spec, inbox, health)
        self._sampled: float | None = None
        self._sampled_stamp: float | None = None
        self._unpaired_changes = 0
        """Changes of the value that no sample time has claimed yet."""
        self._changed_at = -math.inf
        self._pending_pair: LabMessage | None = None
        self._timer: asyncio.TimerHandle | None = None

    def take(self, node: str, value: object, stamp: float | None) -> None:
        if node == self.source.address.node:
            had_value = self._value is not None
            if self._take_value(value, stamp):
                self._unpaired_changes = self._unpaired_changes + 1 if self._value_is_new() else 1
                self._changed_at = time.monotonic()
            elif had_value == (self._value is not None):
                return
        else:
            try:
                sampled = sample_time(value, self._spec)
            except ValueError as error:
                self._health.reject(node, str(error), "labs")
                sampled = None
            if sampled == self._sampled:
                return
            if self._pending_pair:  # the next result is here before this one settled
                self._inbox.put(self.source.tag, self._pending_pair)
                self._unpaired_changes -= 1
                self._pending_pair = None
            elif self._time_is_new():
                self._health.reject(node, "a result was overwritten before its value was certain", "labs")
            self._sampled = sampled
            self._sampled_stamp = stamp
        self._restart_timer()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _value_is_new(self) -> bool:
        return self._unpaired_changes > 0 and time.monotonic() - self._changed_at < MAX_PAIRING_SECONDS

    def _time_is_new(self) -> bool:
        last = self._inbox.last(self.source.tag)
        return self._sampled is not None and (last is None or last.sampled != self._sampled)

    def _message(self) -> LabMessage | None:
        if self._value is None or not self._time_is_new():
            return None
        reported = max(self._stamp or 0, self._sampled_stamp or 0) if self._spec.data_clock else None
        return LabMessage(self.source.tag, self._value, self._sampled, reported or None)

    def _restart_timer(self) -> None:
        self.close()
        message = self._message()
        if message and self._unpaired_changes == 1 and self._value_is_new():
            self._pending_pair = self._pending_pair or message
        delay = SETTLE_SECONDS if message and self._value_is_new() else MAX_PAIRING_SECONDS
        self._timer = asyncio.get_running_loop().call_later(
            delay + self._spec.connection.publish_interval, self._on_settled
        )

    def _on_settled(self) -> None:
        if message := self._message():
            self._inbox.put(self.source.tag, message)
        elif self._unpaired_changes and self._sampled is not None and self._value is not None:
            why = f"the value became {self._value:g} with no new sample time; if it is a correction, use `estimand lab`"
            self._health.reject(self.source.address.node, why, "labs")
        self._unpaired_changes = 0
        self._pending_pair = None
