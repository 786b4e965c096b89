"""What a daemon needs to take over another's nodes so that a controller sees no change."""

import asyncio
import math
import time
from contextlib import suppress

from asyncua import ua

from estimand.engine.lab_tally import LabTally
from estimand.engine.types import Estimate
from estimand.links.health import LinkHealth
from estimand.links.opcua.count_offsets import CountOffsets
from estimand.links.opcua.session import OpcUaSession, good_value
from estimand.links.opcua.spec import OpcUaSpec

MAX_READ_SECONDS = 1.0
LATE_WRITE_SECONDS = 35.0  # a write that the network has held up can land until its session times out


class Takeover:
    """The statuses and lab counts that the last writer left, which may be this daemon in an earlier session."""

    def __init__(self, spec: OpcUaSpec, health: LinkHealth) -> None:
        self.newest: dict[str, tuple[Estimate, LabTally | None]] = {}
        """By sensor, the estimate in force."""
        self.found: dict[str, float] = {}
        """What the last writer left in the status and lab count nodes."""
        self.is_due = False
        self._finished_at = -math.inf
        outputs = [(sensor, output) for sensor, outputs in spec.outputs.items() for output in outputs]
        self._status_nodes = [output.status_node for _, output in outputs if output.status_node]
        self._count_nodes = {output.node: sensor for sensor, output in outputs if output.field == "lab_count"}
        self.count_offsets = CountOffsets(spec, self._count_nodes, health)
        self._own_counts: dict[str, int] = {}
        """By sensor, from its first estimate on."""
        self._counts_at_rival: dict[str, int] = {}
        """By sensor, our count at the rival's last beat. A result since then must still show as a change."""
        self._counts_found: dict[str, dict[str, int | None]] = {}
        """By sensor and node, those that have yet to be compared with our own."""

    def note_rival(self) -> None:
        self.is_due = True
        self._counts_at_rival, self._counts_found = dict(self._own_counts), {}
        self.count_offsets.forget()

    def note_count(self, sensor: str, count: int) -> None:
        """Before it is written."""
        self._own_counts[sensor] = count
        if sensor in self._counts_found:
            self._compare_counts(sensor)

    def lab_count(self, sensor: str) -> int:
        """How many of our results the numbers in the server include."""
        return self._counts_at_rival.get(sensor, self._own_counts.get(sensor, 0))

    async def read(self, session: OpcUaSession, *, with_statuses: bool) -> None:
        """Without the statuses, or where this fails, the outputs start as in a new session."""
        nodes = [*self._count_nodes, *(self._status_nodes if with_statuses else ())]
        self.found = {}
        with suppress(TimeoutError, ua.uaerrors.UaStatusCodeError):
            async with asyncio.timeout(MAX_READ_SECONDS):
                values = zip(nodes, map(good_value, await session.read(nodes) if nodes else ()), strict=True)
            self.found = {node: one for node, one in values if isinstance(one, (int, float)) and math.isfinite(one)}

    def begin(self) -> None:
        """The writing is about to start. A sensor with no estimate yet has its counts compared at the first."""
        for node, sensor in self._count_nodes.items():
            self._counts_found.setdefault(sensor, {})[node] = int(self.found[node]) if node in self.found else None
        for sensor in self._counts_found.keys() & self._own_counts.keys():
            self._compare_counts(sensor)

    @property
    def is_recent(self) -> bool:
        """Whether the last writer may yet overwrite a node."""
        return time.monotonic() - self._finished_at < LATE_WRITE_SECONDS

    def finish(self) -> None:
        if self.is_due:
            self._finished_at = time.monotonic()
        self.found, self._counts_at_rival, self.is_due = {}, {}, False

    def _compare_counts(self, sensor: str) -> None:
        for node, shown in self._counts_found.pop(sensor).items():
            self.count_offsets.go_on_from(node, shown, self.lab_count(sensor))
