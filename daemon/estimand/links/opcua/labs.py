"""When is what stands in a node a new lab result?

A node holds its last result for hours, and is read again at each reconnect. Some servers also stamp it anew at
each poll or restart, so a new stamp alone proves little.
"""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from datetime import datetime
from typing import NamedTuple

from asyncua import ua

from estimand.links.health import LinkHealth
from estimand.links.lab_inbox import LabInbox
from estimand.links.opcua.session import SEVERITY_BITS, unix_time
from estimand.links.opcua.spec import OpcUaSource, OpcUaSpec
from estimand.links.values import as_result, as_time
from estimand.store.lab_sources import LabMessage

MIN_REWRITE_SECONDS = 300.0  # the same value is written anew only if its stamp had stood still for this long
MAX_PAIRING_SECONDS = 600.0  # how far apart a result's value and time may be written
MIN_STANDING_SECONDS = 30.0  # what a node holds for less is a slip, a blink or a step on the way
SETTLE_SECONDS = 1.0  # a complete pair waits this long for a further change of its value
LAG_JITTER_SECONDS = 5.0  # by which a program's lag between the two nodes varies, besides a quarter of that lag
STATUS_CODE_BITS = 0xFFFF0000
DEVICE_UNREACHABLE = {
    ua.StatusCodes.BadCommunicationError,
    ua.StatusCodes.BadNoCommunication,
    ua.StatusCodes.BadNotConnected,
    ua.StatusCodes.BadServerNotConnected,
    ua.StatusCodes.BadTimeout,
    ua.StatusCodes.BadWaitingForInitialData,
    ua.StatusCodes.BadNodeIdUnknown,
    ua.StatusCodes.BadOutOfService,
    ua.StatusCodes.UncertainLastUsableValue,
    ua.StatusCodes.UncertainNoCommunicationLastUsableValue,
}
"""The statuses by which a server says that it has lost sight of a value, which may well be unchanged."""


def sample_time(value: object, spec: OpcUaSpec, date_order: str | None = None) -> float | None:
    """None for an empty node. Raises ValueError."""
    if isinstance(value, datetime):
        return unix_time(value)
    return as_time(value, spec.zone, date_order) if value else None


class LabReader(ABC):
    """Turns the changes of one lab's nodes into results, for the life of one session."""

    def __init__(self, source: OpcUaSource, spec: OpcUaSpec, inbox: LabInbox, health: LinkHealth) -> None:
        self.source = source
        self._value_part = source.address.parts[0]
        self._value_address = str(self._value_part)
        self._spec = spec
        self._inbox = inbox
        self._health = health
        self._value: float | None = None
        self._stamp: float | None = None
        self._value_heard_at = 0.0

    @abstractmethod
    def take(self, node: str, value: object, stamp: float | None, status: int) -> None:
        """A change of one of the tag's parts, which `node` names; the value is None if its status is not good."""

    @abstractmethod
    def close(self) -> None: ...

    def _now(self, stamp: float | None) -> float:
        return (stamp or 0) if self._spec.data_clock else time.monotonic()

    def _take_value(self, value: object, stamp: float | None) -> bool:
        """Whether this is another number than the last, or the same one written anew."""
        number = as_result(value, self.source.below_limit, self.source.files.decimal)
        if number is None and value not in (None, ""):
            self._reject(f"the result {str(value)[:40]!r} is not a number")
        last = self._inbox.last(self.source.tag)
        if self._value is not None:
            stood_still = self._now(stamp) - self._value_heard_at >= MIN_REWRITE_SECONDS
            # An array or a structure has one stamp, which a write to any other part of it moves.
            is_rewritten = stamp != self._stamp and stood_still and self._value_part.is_whole
            is_new = number != self._value or is_rewritten
        else:
            is_new = last is None or number != last.value
        self._value = number
        self._stamp = stamp
        self._value_heard_at = self._now(stamp)
        return number is not None and is_new

    def _reject(self, why: str) -> None:
        self._health.reject(self._value_address, why, "labs")


class ValueReader(LabReader):
    """Reads undated results from one node.

    - Another value is a result. So is the same value with a new stamp, if the stamp had stood still.
    - Any value is a result after the node has been cleared: empty, or not good for a while.
    - After a reconnect, or once the server has its device back, the same value is the old result. A 0 is what a
      restarted PLC holds. Any other value is a result that came in the meantime.
    - What stands there the first time that we ever look has no known age, and is only remembered.
    """

    def __init__(self, source: OpcUaSource, spec: OpcUaSpec, inbox: LabInbox, health: LinkHealth) -> None:
        super().__init__(source, spec, inbox, health)
        self._has_read = False
        self._cleared_at = math.inf
        """From when the node counts as cleared, while it holds no number."""
        self._was_unreachable = False
        self._last_good_stamp: float | None = None
        self._holds_zero = False
        """Whether the node holds a 0 that is no result."""

    def close(self) -> None:
        """This reader has no timer to stop."""

    def take(self, node: str, value: object, stamp: float | None, status: int) -> None:
        first_read, after_gap = not self._has_read, self._value is None
        is_new = self._take_value(value, stamp)
        self._has_read = True
        if self._value is None:
            self._note_gap(status, self._now(stamp), first_read)
            return
        is_rewritten = stamp is None or stamp != self._last_good_stamp
        was_cleared = self._now(stamp) >= self._cleared_at and is_rewritten and not self._was_unreachable
        self._cleared_at, self._was_unreachable, self._last_good_stamp = math.inf, False, stamp

        tag, last = self.source.tag, self._inbox.last(self.source.tag)
        message = LabMessage(tag, self._value, reported=stamp if self._spec.data_clock else None)
        if last is None and first_read:
            self._inbox.remember(tag, message)
        elif was_cleared or (is_new and not after_gap):
            self._inbox.put(tag, message)
        elif is_new and self._value != 0:
            self._put_found(message, stamp, first_read)
        elif after_gap:
            if (is_new or not first_read) and not self._holds_zero:
                why = "since the node was only out of reach; if it is one, enter it with `estimand lab add`"
                self._health.log("labs", f"{node}: {self._value:g} is not taken as a new result, {why}")
            if is_new:
                self._value = None  # so that the PLC's old result is not new either, when it is restored
        self._holds_zero = self._value is None

    def _note_gap(self, status: int, now: float, first_read: bool) -> None:
        is_bad = bool(status & SEVERITY_BITS)
        # A server that has just started may be Bad until it has read its device.
        if status & STATUS_CODE_BITS in DEVICE_UNREACHABLE or (is_bad and first_read):
            self._was_unreachable = True
        elif is_bad:
            self._cleared_at = min(self._cleared_at, now + MIN_STANDING_SECONDS)
        else:
            self._cleared_at, self._was_unreachable = -math.inf, False

    def _put_found(self, message: LabMessage, stamp: float | None, first_read: bool) -> None:
        """A result that came while we could not see the node. A fresh stamp may only say when the server polled it."""
        if stamp is not None and (self._spec.data_clock or stamp < time.time() - MIN_STANDING_SECONDS):
            self._inbox.put(message.tag, message._replace(reported=stamp))
        else:
            self._inbox.put(message.tag, message, delayed=first_read)


class _Pairing(NamedTuple):
    """How the last two changes were paired."""

    lag: float
    """Seconds from the change of the value to that of the time; negative if the time came first."""
    made_at: float
    first_alone: LabMessage | None
    """The result that the first of the two would have made by itself."""


class ValueAndTimeReader(LabReader):
    """Reads a result's value from one node and its sample time from another. They are written in either order.

    Each change restarts one timer, and what the nodes hold when it runs out is the result:

    - Both have changed within ten minutes. That is a new result, after a second in which the value may change again.
    - Only the time has changed. After ten minutes that is a new result, with the same value as the last.
    - Only the value has changed. After ten minutes it revises the last result, unless it is 0: a cleared node.
    - Either node is empty or not good. Nothing happens until it is back.

    A new time may come before the timer has run out. The time before it then makes a result at once, if it had just
    one new value, or if it had none and stood for a while. Otherwise it is logged as overwritten.

    Where results are less than ten minutes apart, a lone change pairs with half of the next result, and every later
    pair would be off by one. So a slow pair is undone if its second half and the change after it have the usual lag.

    After a reconnect, a node has changed if it differs from the last result.
    """

    def __init__(self, source: OpcUaSource, spec: OpcUaSpec, inbox: LabInbox, health: LinkHealth) -> None:
        super().__init__(source, spec, inbox, health)
        self._sampled: float | None = None
        self._sampled_stamp: float | None = None
        self._sampled_heard_at = 0.0
        self._unpaired_changes = 0
        """Changes of the value, in quick succession, that no sample time has claimed yet."""
        self._changed_at = -math.inf
        self._pending_pair: LabMessage | None = None
        """The new time with the first value that it had, while the timer runs."""
        self._time_changed_at = -math.inf
        self._pairing: _Pairing | None = None
        self._usual_lag = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def take(self, node: str, value: object, stamp: float | None, status: int) -> None:
        before = self._message()
        if node == self._value_address:
            has_changed = self._take_value_node(value, stamp)
        else:
            has_changed = self._take_time_node(node, value, stamp)
        if has_changed:
            self._restart_timer(before)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _take_value_node(self, value: object, stamp: float | None) -> bool:
        had_value = self._value is not None
        if not self._take_value(value, stamp):
            return had_value != (self._value is not None)
        self._review_pairing(is_value=True)
        if time.monotonic() - self._changed_at >= MIN_STANDING_SECONDS:
            self._unpaired_changes = 0
        self._unpaired_changes += 1
        self._changed_at = time.monotonic()
        return True

    def _take_time_node(self, node: str, value: object, stamp: float | None) -> bool:
        try:
            sampled = sample_time(value, self._spec, self.source.files.date_order)
        except ValueError as error:
            self._health.reject(node, str(error), "labs")
            sampled = None
        if sampled == self._sampled:
            return False
        self._review_pairing(is_value=False)
        if self._pending_pair:
            self._inbox.put(self.source.tag, self._pending_pair)
            self._unpaired_changes -= 1
            self._pending_pair = None
        elif self._sampled is not None and self._time_is_new():
            message = self._message()
            has_stood = self._now(stamp) - self._sampled_heard_at >= MIN_STANDING_SECONDS
            is_next_sample = sampled is not None and sampled > self._sampled
            if message and has_stood and is_next_sample and not self._unpaired_changes:
                self._inbox.put(self.source.tag, message)
            else:
                self._health.reject(node, "a result was overwritten before its value was certain", "labs")
        self._sampled = sampled
        self._sampled_stamp = stamp
        self._sampled_heard_at = self._now(stamp)
        self._time_changed_at = time.monotonic()
        return True

    def _review_pairing(self, *, is_value: bool) -> None:
        """At the first change after a pair: undo the pair if this change is the better partner for its second half."""
        pairing, self._pairing = self._pairing, None
        if pairing is None:
            return
        elapsed = time.monotonic() - pairing.made_at
        other_lag = -elapsed if is_value else elapsed
        jitter = LAG_JITTER_SECONDS + abs(self._usual_lag) / 4
        is_unusual = abs(pairing.lag - self._usual_lag) > max(2 * jitter, MIN_STANDING_SECONDS)
        has_better_partner = is_value == (pairing.lag > 0) and abs(other_lag - self._usual_lag) <= jitter
        if not (is_unusual and has_better_partner and pairing.first_alone):
            self._usual_lag = pairing.lag
            return
        self._inbox.put(self.source.tag, pairing.first_alone._replace(reported=None))
        self._pending_pair = None
        self._unpaired_changes = 0 if is_value else 1

    def _value_is_new(self) -> bool:
        # A 0 that has stood for a while has cleared the node, and the real value is still to come.
        window = MIN_STANDING_SECONDS if self._value == 0 else MAX_PAIRING_SECONDS
        return self._unpaired_changes > 0 and time.monotonic() - self._changed_at < window

    def _time_is_new(self) -> bool:
        last = self._inbox.last(self.source.tag)
        return last is None or last.sampled != self._sampled

    def _message(self) -> LabMessage | None:
        """What the nodes hold, if both hold something."""
        if self._value is None or self._sampled is None:
            return None
        reported = max(self._stamp or 0, self._sampled_stamp or 0) if self._spec.data_clock else None
        return LabMessage(self.source.tag, self._value, self._sampled, reported or None)

    def _restart_timer(self, before: LabMessage | None) -> None:
        """`before` is what the nodes held until this change."""
        self.close()
        message = self._message()
        is_pair = message is not None and self._time_is_new() and self._value_is_new()
        if is_pair and self._unpaired_changes == 1 and not self._pending_pair:
            self._pending_pair = message
            self._pairing = _Pairing(self._time_changed_at - self._changed_at, time.monotonic(), before)
        delay = SETTLE_SECONDS if is_pair else MAX_PAIRING_SECONDS
        self._timer = asyncio.get_running_loop().call_later(
            delay + self._spec.connection.publish_interval, self._on_settled
        )

    def _on_settled(self) -> None:
        message, last = self._message(), self._inbox.last(self.source.tag)
        if message and (last is None or self._time_is_new()):
            self._inbox.put(self.source.tag, message)
        elif message and last and message.value != last.value:
            if message.value == 0:
                self._reject(
                    "the value became 0 with no new sample time; if it is a correction, use `estimand lab add`"
                )
            else:
                self._inbox.put(self.source.tag, message)
        self._unpaired_changes = 0
        self._pending_pair = None
