"""Writes one sensor's nodes in an order in which none of them flatters another.

A write of several nodes is not atomic, and any part may be refused or delayed. So an estimate takes these steps:

1. Lower each status that must fall.
2. Write the numbers, the verdict and the deviation.
3. Write the reason and the lab count, once the server has accepted the numbers that they speak of.
4. Raise each status, once the server has accepted all that it vouches for.

A status vouches for its own output's node, and for each of the sensor's other fields on this connection. A node that is
refused, or does not answer in time, drops those statuses to bad. Two outputs of the value itself do not wait for each
other. Behind a slow node, the newest estimate wins.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from estimand.config.protocols.opcua import OpcUaOutput, OutputField
from estimand.engine.lab_tally import LabTally
from estimand.engine.types import Estimate, Reason, Status
from estimand.links.opcua.codes import WRITE_FAILED, Word, reason_word, verdict_word
from estimand.links.opcua.write_queue import Write, WriteQueue

GOOD, BAD = 192, 0
QUALITY = {Status.GOOD: GOOD, Status.UNCERTAIN: 64, Status.BAD: BAD}
NUMBERS = ("value", "lower", "upper", "uncorrected", "correction")
NO_DEVIATION = -1.0  # is written, since a node that was left alone would go on showing an old alarm or all-clear

OnResult = Callable[[Write], None]


class Content(NamedTuple):
    """What a node gets, with the estimate's quality, and how many lab results the estimate includes."""

    value: float | Word
    quality: int
    lab_count: int = 0


class FieldNode:
    """The node of one output. It has one write on its way at a time."""

    def __init__(self, output: OpcUaOutput, queue: WriteQueue, on_result: OnResult) -> None:
        self.field: OutputField = output.field
        self.statuses: list[StatusNode] = []
        """Those that vouch for it."""
        self.next: Content | None = None
        self.sent: Content | None = None
        self.held: Content | None = None
        """What the node is known to hold; None where that is nothing, or out of date."""
        self.has_failed = False
        self.node = output.node
        self.count_offsets: Mapping[str, int | None] = {}
        """By node. One is added to a lab count, so that it goes on from another daemon's."""
        self._queue = queue
        self._on_result = on_result

    @property
    def quality(self) -> int:
        """The best status that may stand beside it."""
        held = self.held.quality if self.held else BAD
        return min(held, self.sent.quality) if self.sent else held

    @property
    def is_behind(self) -> bool:
        """Whether another word or count is on its way. Numbers change at every scan, so they do not count."""
        pending = self.next or self.sent
        if pending is None or self.field in NUMBERS or self.field == "deviation":
            return False
        return not self.held or self.held.value != pending.value

    def send(self) -> bool:
        """Says whether it could."""
        if not self.next or self.sent or any(status.is_too_high for status in self.statuses):
            return False
        self.sent, self.next = self.next, None
        # A deviation of 1.2 is an alarm, and must stay above 1 in an integer node.
        is_counter, rounds_up = self.field == "lab_count", self.field == "deviation"
        value = self.sent.value
        if is_counter and not isinstance(value, Word):
            value += self.count_offsets.get(self.node) or 0
        self._queue.put(Write(self.node, value, self._take_result, is_counter, rounds_up))
        return True

    def invalidate(self) -> None:
        """Nothing that it holds, or is about to, may be vouched for any more."""
        self.next = self.held = None
        self.sent = self.sent and self.sent._replace(quality=BAD)

    def _take_result(self, write: Write) -> None:
        self.has_failed = bool(write.refusal) or (write.was_overdue and self.next is not None)
        self.held = None if self.has_failed else self.sent
        if write.is_answered:
            self.sent = None
        for status in self.statuses:
            status.is_due = True
        self._on_result(write)


class StatusNode:
    """A node with the quality of the worst of the nodes that it vouches for."""

    def __init__(self, node: str, fields: list[FieldNode], queue: WriteQueue, on_result: OnResult) -> None:
        self.node = node
        self.is_too_high = True
        self.is_due = False
        self._fields = fields
        self._queue = queue
        self._on_result = on_result
        self._shown = GOOD
        """The best that the node may be showing; at first, whatever an earlier session left."""
        self._is_on_its_way = False
        for field in fields:
            field.statuses.append(self)

    def inherit(self, quality: int, lab_count: int) -> None:
        """The node shows this, and so the last writer has vouched for what its fields hold."""
        self._shown = quality
        for field in self._fields:
            field.held = Content(math.nan, max(quality, field.quality), lab_count)

    def advance(self, newest_quality: int, *, may_lower: bool) -> None:
        quality = newest_quality
        for field in self._fields:
            quality = min(quality, field.quality)
        if quality > self._shown and any(field.is_behind for field in self._fields):
            quality = self._shown
        self.is_too_high = self._shown > quality
        if (self.is_due or (may_lower and self.is_too_high)) and not self._is_on_its_way:
            self._queue.put(Write(self.node, quality, self._take_result))
            self._shown = max(self._shown, quality)
            self.is_due, self._is_on_its_way = False, True

    def _take_result(self, write: Write) -> None:
        self._is_on_its_way = not write.is_answered
        if not write.refusal:
            assert isinstance(write.value, int)
            self._shown = write.value
        elif self.is_too_high:  # the nodes stop, and what they hold grows old
            for field in self._fields:
                field.next = field.held = None
        self._on_result(write)


class SensorWriter:
    """Takes a sensor's outputs through the four steps. `on_result` hears how each write ended."""

    def __init__(self, outputs: Sequence[OpcUaOutput], queue: WriteQueue, on_result: OnResult) -> None:
        self._on_result = on_result
        self._fields = [FieldNode(output, queue, self._take_result) for output in outputs]
        self._numbers = [node for node in self._fields if node.field in NUMBERS]
        self._others = [node for node in self._fields if node.field not in NUMBERS]
        self.statuses: dict[str, StatusNode] = {}
        for output, own in zip(outputs, self._fields, strict=True):
            if output.status_node:
                fields = [node for node in self._fields if node is own or node.field != "value"]
                self.statuses[output.status_node] = StatusNode(output.status_node, fields, queue, self._take_result)
        self._quality = BAD
        self._reason = Reason.STOPPED
        self._labs: LabTally | None = None
        self._deviation = NO_DEVIATION
        self._unwritten: set[FieldNode] = set()
        """Those of `_others` that have yet to get the newest estimate. Each gets every one, in case it was reset."""

    def inherit(self, qualities: Mapping[str, float], lab_count: int) -> None:
        """Go on from the statuses that another writer left, without a spell of bad in between."""
        for node, status in self.statuses.items():
            if qualities.get(node) in QUALITY.values():
                status.inherit(int(qualities[node]), lab_count)

    def offset_counts(self, offsets: Mapping[str, int | None]) -> None:
        """Later changes to `offsets` count too."""
        for node in self._others:
            node.count_offsets = offsets

    def take(self, estimate: Estimate, labs: LabTally | None) -> None:
        self._reason, self._labs = estimate.reason, labs
        self._deviation = NO_DEVIATION if estimate.deviation is None else estimate.deviation
        self._quality = BAD if estimate.value is None else QUALITY[estimate.status]
        self._unwritten.update(self._others)
        if estimate.value is None:
            for node in self._fields:
                node.invalidate()
            for status in self.statuses.values():
                status.is_due = True
        else:
            for node in self._numbers:
                node.next = Content(getattr(estimate, node.field), self._quality, labs.used if labs else 0)
        self.advance()

    def advance(self, just_refused: str = "") -> None:
        """Queue what may be written now. A status node that has `just_refused` is not lowered again at once."""
        for node in self._others:
            node.next = self._next_for(node)
        for status in self.statuses.values():
            status.advance(self._quality, may_lower=status.node != just_refused)
        for node in self._fields:
            if node.send():
                self._unwritten.discard(node)

    def _next_for(self, node: FieldNode) -> Content | None:
        """The deviation, or the reason, verdict or lab count as far as the numbers in the server bear it out."""
        if node.field == "reason":
            content = self._reason_content()
        elif node.field == "deviation":
            content = Content(self._deviation, self._quality)
        elif not self._labs:
            content = None
        elif node.field == "lab_verdict":
            content = Content(verdict_word(self._labs.verdict), self._quality)
        else:
            content = self._count_content(self._labs.used)
        is_new = not node.has_failed and content != (node.sent or node.held)
        return content if is_new or node in self._unwritten else None

    def _reason_content(self) -> Content | None:
        if self._quality > BAD and any(node.has_failed for node in self._fields if node.field != "reason"):
            # Each status knows by itself whether the failed node is one of its own.
            return Content(WRITE_FAILED, self._quality)
        if any(node.quality < self._quality for node in self._numbers if not node.has_failed):
            return None
        return Content(reason_word(self._reason), self._quality)

    def _count_content(self, used: int) -> Content | None:
        """A copy of the value that has failed shows a bad status, and does not hold the count back for the others."""
        sound = [node for node in self._numbers if not node.has_failed]
        values = [node for node in self._numbers if node.field == "value"]
        if any(not node.held for node in sound) or (values and all(node.has_failed for node in values)):
            return None
        return Content(min((node.held.lab_count for node in sound if node.held), default=used), self._quality)

    def _take_result(self, write: Write) -> None:
        self._on_result(write)
        self.advance(write.node if write.refusal else "")
