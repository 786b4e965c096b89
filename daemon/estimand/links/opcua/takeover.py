"""What a daemon needs to take over another's nodes so that a controller sees no change."""

import asyncio
import math
import time
from contextlib import suppress

from asyncua import ua

from estimand.engine.lab_tally import LabTally
from estimand.engine.types import Estimate
from estimand.links.opcua.session import OpcUaSession, good_value
from estimand.links.opcua.spec import OpcUaSpec

MAX_READ_SECONDS = 1.0
LATE_WRITE_SECONDS = 35.0  # a write that the network has held up can land until its session times out


class Takeover:
    """Each daemon counts the labs since its own first run, and a controller takes any change of count for a result."""

    def __init__(self, spec: OpcUaSpec) -> None:
        self.newest: dict[str, tuple[Estimate, LabTally | None]] = {}
        """By sensor, the estimate in force."""
        self.found: dict[str, float] = {}
        """What the last writer left in the status and lab count nodes."""
        self.count_offsets: dict[str, int] = {}
        """By node."""
        self.is_due = False
        self._finished_at = -math.inf
        outputs = [(sensor, output) for sensor, outputs in spec.outputs.items() for output in outputs]
        self._status_nodes = [output.status_node for _, output in outputs if output.status_node]
        self._count_nodes = {output.node: sensor for sensor, output in outputs if output.field == "lab_count"}
        self._counts_at_rival: dict[str, int] = {}
        """By sensor, our count at the rival's last beat. A result since then must still show as a change."""

    def note_rival(self) -> None:
        self.is_due = True
        self._counts_at_rival = {sensor: self._own_count(sensor) for sensor in self._count_nodes.values()}

    def lab_count(self, sensor: str) -> int:
        """How many of our results the numbers in the server include."""
        return self._counts_at_rival.get(sensor, self._own_count(sensor))

    async def read(self, session: OpcUaSession) -> None:
        """Where this fails, the outputs start as in a new session."""
        nodes = [*self._status_nodes, *self._count_nodes]
        with suppress(TimeoutError, ua.uaerrors.UaStatusCodeError):
            async with asyncio.timeout(MAX_READ_SECONDS):
                values = zip(nodes, map(good_value, await session.read(nodes)), strict=True)
            self.found = {node: one for node, one in values if isinstance(one, (int, float)) and math.isfinite(one)}
        for node, sensor in self._count_nodes.items():
            if self.is_due and node in self.found:
                self.count_offsets[node] = int(self.found[node]) - self.lab_count(sensor)

    @property
    def is_recent(self) -> bool:
        """Whether the last writer may yet overwrite a node."""
        return time.monotonic() - self._finished_at < LATE_WRITE_SECONDS

    def finish(self) -> None:
        if self.is_due:
            self._finished_at = time.monotonic()
        self.found, self._counts_at_rival, self.is_due = {}, {}, False

    def _own_count(self, sensor: str) -> int:
        _, labs = self.newest.get(sensor, (None, None))
        return labs.used if labs else 0
