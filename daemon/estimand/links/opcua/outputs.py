"""Writes a link's estimates and heartbeats, and notes which sensors' writes are refused.

Each sensor's `SensorWriter` decides what may be written when, and the `WriteQueue` gathers the writes into requests.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from estimand.engine.lab_tally import LabTally
from estimand.engine.types import Estimate
from estimand.links.health import LinkHealth
from estimand.links.link import until_one_ends
from estimand.links.opcua.heartbeats import HeartbeatWatch
from estimand.links.opcua.sensor_writer import SensorWriter, StatusNode
from estimand.links.opcua.session import OpcUaSession
from estimand.links.opcua.spec import OpcUaSpec
from estimand.links.opcua.takeover import Takeover
from estimand.links.opcua.write_queue import Write, WriteQueue

OVERDUE_CHECK_SECONDS = 0.25


class NodeWriter:
    """Writes all of a link's outputs. It ends with the session or with the right to write, and its queue with it."""

    def __init__(
        self,
        session: OpcUaSession,
        spec: OpcUaSpec,
        health: LinkHealth,
        may_write: Callable[[], bool],
        watch: HeartbeatWatch | None,
    ) -> None:
        self._health = health
        self._may_write = may_write
        self._watch = watch
        self._has_work = asyncio.Event()
        self.idle = asyncio.Event()
        self._queue = WriteQueue(session, self._has_work.set, may_write)
        self._by_sensor: dict[str, SensorWriter] = {}
        self._by_heartbeat: dict[str, list[StatusNode]] = defaultdict(list)
        """The statuses that each heartbeat stands beside."""
        self._nodes: dict[str, list[str]] = defaultdict(list)
        """By sensor."""
        self._sensors: dict[str, set[str]] = defaultdict(set)
        """By node."""
        for sensor, outputs in spec.outputs.items():
            writer = self._by_sensor[sensor] = SensorWriter(outputs, self._queue, self._record)
            for output in outputs:
                for node in output.heartbeat_addresses:
                    self._by_heartbeat[node] += [writer.statuses[output.status_node]] if output.status_node else []
                for node in output.addresses + output.heartbeat_addresses:
                    self._nodes[sensor].append(node)
                    self._sensors[node].add(sensor)
        self._due_heartbeats: dict[str, int] = {}
        self._refusals: dict[str, str] = {}
        self._has_work.set()

    def start(self, takeover: Takeover) -> None:
        """A sensor is marked bad until its estimate is written, unless it inherits a status."""
        for sensor, writer in self._by_sensor.items():
            writer.offset_counts(takeover.count_offsets.by_node)
            if newest := takeover.newest.get(sensor):
                writer.inherit(takeover.found, takeover.lab_count(sensor))
                writer.take(*newest)
            else:
                writer.advance()

    def write(self, estimate: Estimate, labs: LabTally | None) -> None:
        if writer := self._by_sensor.get(estimate.sensor):
            writer.take(estimate, labs)
            self._wake()

    def heartbeat(self, ticks: int) -> None:
        self._due_heartbeats = dict.fromkeys(self._by_heartbeat, ticks)
        for sensor in self._health.refused:
            if writer := self._by_sensor.get(sensor):
                writer.advance()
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
            if self._queue.has_lapsed or not self._may_write():
                return
            for node in list(self._due_heartbeats):
                # Where a status cannot be lowered, a heartbeat that stops is the only warning left.
                if not any(status.is_too_high for status in self._by_heartbeat[node]):
                    count = self._due_heartbeats.pop(node)
                    if not self._watch or self._watch.may_beat(node, count):
                        self._queue.put(Write(node, count, self._record_beat, is_counter=True))
            self._queue.send()
            if self._queue.is_idle:
                self.idle.set()

    async def _report_overdue(self) -> None:
        while True:
            await asyncio.sleep(OVERDUE_CHECK_SECONDS)
            self._queue.report_overdue()
            self._has_work.set()

    def _record_beat(self, write: Write) -> None:
        if self._watch:
            self._watch.take_result(write)
        self._record(write)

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
