"""Writes estimates, statuses and heartbeats, so that a status never flatters its value.

A write of several nodes is not atomic, and any part may be refused or delayed. So an estimate takes three steps: lower
the status if it must fall, write the value, then raise the status once the server has accepted the value. A value that
is refused, or not accepted in time, drops its status to bad. Each output takes these steps at its own pace; the
`WriteQueue` gathers the writes into requests.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from estimand.config.protocols.opcua import OpcUaOutput
from estimand.engine.types import Estimate, Status
from estimand.links.health import LinkHealth
from estimand.links.link import until_one_ends
from estimand.links.opcua.session import OpcUaSession
from estimand.links.opcua.spec import OpcUaSpec
from estimand.links.opcua.write_queue import Write, WriteQueue

GOOD, BAD = 192, 0
QUALITY = {Status.GOOD: GOOD, Status.UNCERTAIN: 64, Status.BAD: BAD}
OVERDUE_CHECK_SECONDS = 0.25


class OutputWriter:
    """Takes one output through the three steps. `on_result` hears how each of its writes ended."""

    def __init__(self, output: OpcUaOutput, queue: WriteQueue, on_result: Callable[[Write], None]) -> None:
        self._node = output.node
        self._status_node = output.status_node
        self._queue = queue
        self._on_result = on_result
        self._next_value: float | None = None
        self._newest_quality = BAD
        self._sent_quality: int | None = None
        """Of the value that is on its way, if one is."""
        self._value_quality = BAD
        """Of the value that the node holds."""
        self._shown_quality = GOOD
        """The best that the status node may be showing; at first, whatever an earlier session left."""
        self._status_is_due = False
        self._status_is_on_its_way = False
        self.status_too_high = self._status_node is not None

    def take(self, estimate: Estimate) -> None:
        """Behind a slow node, the newest estimate wins."""
        self._next_value = estimate.value
        self._newest_quality = QUALITY[estimate.status]
        if estimate.value is None:
            self._value_quality = self._newest_quality = BAD
            self._sent_quality = None if self._sent_quality is None else BAD
            self._status_is_due = True
        self.advance(lower_status=True)

    def advance(self, *, lower_status: bool) -> None:
        """Queue what may be written now. A status that has just been refused is not lowered again at once."""
        quality = min(
            self._value_quality, self._newest_quality, GOOD if self._sent_quality is None else self._sent_quality
        )
        self.status_too_high = self._status_node is not None and self._shown_quality > quality
        if self._next_value is not None and self._sent_quality is None and not self.status_too_high:
            self._queue.put(Write(self._node, self._next_value, self._on_value_result))
            self._next_value, self._sent_quality = None, self._newest_quality
        must_write = self._status_is_due or (lower_status and self.status_too_high)
        if must_write and self._status_node and not self._status_is_on_its_way:
            self._queue.put(Write(self._status_node, quality, self._on_status_result))
            self._shown_quality = max(self._shown_quality, quality)
            self._status_is_due, self._status_is_on_its_way = False, True

    def _on_value_result(self, write: Write) -> None:
        is_outdated = write.was_overdue and self._next_value is not None
        self._value_quality = BAD if write.refusal or is_outdated else self._sent_quality or BAD
        if write.is_answered:
            self._sent_quality = None
        self._status_is_due = True
        self._on_result(write)
        self.advance(lower_status=True)

    def _on_status_result(self, write: Write) -> None:
        self._status_is_on_its_way = not write.is_answered
        if not write.refusal:
            self._shown_quality = int(write.value)
        elif self.status_too_high:  # the value stops, and the one in the node grows old
            self._next_value, self._value_quality = None, BAD
        self._on_result(write)
        if write.refusal or self.status_too_high or self._status_is_due:
            self.advance(lower_status=not write.refusal)


class NodeWriter:
    """Writes all of a link's outputs. It lives for one session, so nothing waits for a reconnect."""

    def __init__(self, session: OpcUaSession, spec: OpcUaSpec, health: LinkHealth) -> None:
        self._health = health
        self._has_work = asyncio.Event()
        self.idle = asyncio.Event()
        self._queue = WriteQueue(session, self._has_work.set)
        self._by_sensor: dict[str, list[OutputWriter]] = defaultdict(list)
        self._by_heartbeat: dict[str, list[OutputWriter]] = defaultdict(list)
        self._nodes: dict[str, list[str]] = defaultdict(list)
        """By sensor."""
        self._sensors: dict[str, set[str]] = defaultdict(set)
        """By node."""
        for sensor, outputs in spec.outputs.items():
            for output in outputs:
                writer = OutputWriter(output, self._queue, self._record)
                writer.advance(lower_status=True)
                self._by_sensor[sensor].append(writer)
                for node in output.heartbeat_addresses:
                    self._by_heartbeat[node].append(writer)
                for node in output.addresses + output.heartbeat_addresses:
                    self._nodes[sensor].append(node)
                    self._sensors[node].add(sensor)
        self._due_heartbeats: dict[str, int] = {}
        self._refusals: dict[str, str] = {}
        self._has_work.set()

    def write(self, estimate: Estimate) -> None:
        for writer in self._by_sensor.get(estimate.sensor, ()):
            writer.take(estimate)
            self._wake()

    def heartbeat(self, ticks: int) -> None:
        self._due_heartbeats = dict.fromkeys(self._by_heartbeat, ticks)
        for sensor in self._health.refused:
            for writer in self._by_sensor.get(sensor, ()):
                writer.advance(lower_status=True)
        self._wake()

    def _wake(self) -> None:
        self.idle.clear()
        self._has_work.set()

    async def run(self) -> None:
        try:
            await until_one_ends(self._send(), self._report_overdue())
        finally:
            self._queue.close()
            self.idle.set()

    async def _send(self) -> None:
        while await self._has_work.wait():
            self._has_work.clear()
            for node in list(self._due_heartbeats):
                # Where a status cannot be lowered, a heartbeat that stops is the only warning left.
                if not any(writer.status_too_high for writer in self._by_heartbeat[node]):
                    self._queue.put(Write(node, self._due_heartbeats.pop(node), self._record, is_counter=True))
            self._queue.send()
            if self._queue.is_idle:
                self.idle.set()

    async def _report_overdue(self) -> None:
        while True:
            await asyncio.sleep(OVERDUE_CHECK_SECONDS)
            self._queue.report_overdue()
            self._has_work.set()

    def _record(self, write: Write) -> None:
        if not (write.refusal or self._refusals or self._health.refused):
            return
        if not write.refusal:
            self._refusals.pop(write.node, None)
        elif write.is_answered or write.node not in self._refusals:
            self._refusals[write.node] = write.refusal
        else:  # overdue again: the server's last answer says more
            return
        for sensor in self._sensors[write.node]:
            refusal = next((self._refusals[node] for node in self._nodes[sensor] if node in self._refusals), "")
            if write.refusal or not refusal:
                self._health.record_write(sensor, refusal)
