"""Writes estimates, statuses and heartbeats, all sensors together.

A write of several nodes is not atomic, and any part may be refused. So a round has three steps: lower the statuses
that must fall, write the values, then raise the statuses of those values that the server accepted. A refused value
drops its status to bad in the same round.
"""

import asyncio
import math
from collections.abc import Iterable
from dataclasses import dataclass

from asyncua import ua

from estimand.engine.types import Estimate, Status
from estimand.links.health import LinkHealth
from estimand.links.opcua.session import WRITE_LIMIT, OpcUaSession, chunks, good_value
from estimand.links.opcua.spec import OpcUaSpec

QUALITY = {Status.GOOD: 192, Status.UNCERTAIN: 64, Status.BAD: 0}
NodeType = ua.VariantType
TYPE_RANGES: dict[NodeType, tuple[float, float]] = {
    NodeType.SByte: (-(2**7), 2**7 - 1),
    NodeType.Byte: (0, 2**8 - 1),
    NodeType.Int16: (-(2**15), 2**15 - 1),
    NodeType.UInt16: (0, 2**16 - 1),
    NodeType.Int32: (-(2**31), 2**31 - 1),
    NodeType.UInt32: (0, 2**32 - 1),
    NodeType.Int64: (-(2**63), 2**63 - 1),
    NodeType.UInt64: (0, 2**64 - 1),
    NodeType.Float: (-3.4028234e38, 3.4028234e38),
    NodeType.Double: (-1.7976931348623157e308, 1.7976931348623157e308),
}


def as_node_type(value: float, node_type: NodeType, counter: bool = False) -> float:
    """Raises ValueError if the node cannot hold it. A counter wraps round instead."""
    if counter and node_type == NodeType.Boolean:
        return value % 2 == 1
    if (span := TYPE_RANGES.get(node_type)) is None:
        raise ValueError(f"is of type {node_type.name}, not a number")
    low, high = span
    if counter:
        value %= 2**24 if node_type == NodeType.Float else high + 1  # beyond 2**24 a Float no longer counts by one
    if not (math.isfinite(value) and low <= value <= high):
        raise ValueError(f"is of type {node_type.name}, which cannot hold the value")
    return float(value) if isinstance(high, float) else round(value)


async def node_types(session: OpcUaSession, nodes: list[str]) -> dict[str, NodeType | str]:
    """Each node's type, or why it has none."""
    declared = await session.read(nodes, ua.AttributeIds.DataType)
    values = await session.read(nodes)
    types: dict[str, NodeType | str] = {}
    for node, data_type, data in zip(nodes, declared, values, strict=True):
        type_id = good_value(data_type)
        if not isinstance(type_id, ua.NodeId):
            types[node] = session.explain(node, data_type.StatusCode or ua.StatusCode())
        elif type_id.NamespaceIndex == 0 and type_id.Identifier in range(NodeType.Boolean, NodeType.ExtensionObject):
            types[node] = NodeType(int(str(type_id.Identifier)))
        else:  # a derived or abstract type: go by what it holds
            types[node] = (data.Value and data.Value.VariantType) or NodeType.Double
    return types


@dataclass
class OutputState:
    """The nodes of one output, and what its status node shows."""

    node: str
    status_node: str | None
    heartbeat_node: str | None
    shown_quality: int = QUALITY[Status.GOOD]
    """The best that the status node may be showing; at first, whatever an earlier session left."""
    due_quality: int = 0
    """What it should show."""

    @property
    def status_too_high(self) -> bool:
        return self.status_node is not None and self.shown_quality > self.due_quality


class NodeWriter:
    """Lives for one session, so nothing waits for a reconnect. Behind a slow server, the newest estimate wins."""

    def __init__(self, session: OpcUaSession, spec: OpcUaSpec, health: LinkHealth) -> None:
        self._session = session
        self._health = health
        self._outputs = {
            sensor: [OutputState(output.node, output.status_node, output.heartbeat_node) for output in outputs]
            for sensor, outputs in spec.outputs.items()
        }
        self._all_outputs = [output for outputs in self._outputs.values() for output in outputs]
        self._requests: dict[str, tuple[ua.WriteValue, ua.Variant]] = {}
        """For each node, the request in which only the value changes."""
        self._refusals: dict[str, str] = {}
        self._estimates: dict[str, Estimate] = {}
        self._ticks: int | None = None
        self._has_work = asyncio.Event()
        self.idle = asyncio.Event()
        self._has_work.set()

    def write(self, estimate: Estimate) -> None:
        if estimate.sensor in self._outputs:
            self._estimates[estimate.sensor] = estimate
            self._wake()

    def heartbeat(self, ticks: int) -> None:
        self._ticks = ticks
        self._wake()

    def _wake(self) -> None:
        self.idle.clear()
        self._has_work.set()

    async def run(self) -> None:
        try:
            while await self._has_work.wait():
                self._has_work.clear()
                estimates = self._estimates
                ticks = self._ticks
                self._estimates = {}
                self._ticks = None
                await self._write_round(estimates, ticks)
                if not self._has_work.is_set():
                    self.idle.set()
        finally:
            self.idle.set()

    async def _write_round(self, estimates: dict[str, Estimate], ticks: int | None) -> None:
        fresh = [(output, estimate) for sensor, estimate in estimates.items() for output in self._outputs[sensor]]
        for output, estimate in fresh:
            output.due_quality = QUALITY[estimate.status]
        await self._write_statuses(output for output in self._all_outputs if output.status_too_high)
        values = {
            output.node: estimate.value
            for output, estimate in fresh
            if estimate.value is not None and not output.status_too_high
        }
        await self._write_nodes(values)
        for output, _ in fresh:
            if output.node not in values or output.node in self._refusals:
                output.due_quality = 0
        await self._write_statuses(output for output, _ in fresh)
        if ticks is not None:
            # Where a status cannot be lowered, a heartbeat that stops is the only warning left.
            stopped = {output.heartbeat_node for output in self._all_outputs if output.status_too_high}
            heartbeats = {
                output.heartbeat_node: ticks
                for output in self._all_outputs
                if output.heartbeat_node and output.heartbeat_node not in stopped
            }
            await self._write_nodes(dict(heartbeats), counter=True)
        if self._refusals or self._health.refused:
            self._report_refusals(estimates)

    def _report_refusals(self, estimates: dict[str, Estimate]) -> None:
        for sensor, outputs in self._outputs.items():
            nodes = (node for output in outputs for node in (output.node, output.status_node, output.heartbeat_node))
            refusal = next((self._refusals[node] for node in nodes if node in self._refusals), "")
            if sensor in estimates or (refusal and sensor not in self._health.refused):
                self._health.record_write(sensor, refusal)

    async def _write_statuses(self, outputs: Iterable[OutputState]) -> None:
        by_node = {output.status_node: output for output in outputs if output.status_node}
        await self._write_nodes({node: output.due_quality for node, output in by_node.items()})
        for node, output in by_node.items():
            if node not in self._refusals:
                output.shown_quality = output.due_quality

    async def _write_nodes(self, values: dict[str, float], counter: bool = False) -> None:
        for node in self._refusals.keys() & values.keys():
            del self._refusals[node]
        if unknown := [node for node in values if node not in self._requests]:
            for node, node_type in (await node_types(self._session, unknown)).items():
                if isinstance(node_type, str):
                    self._refusals[node] = node_type
                elif (node_id := self._session.node_id(node)) is not None:
                    # Many servers refuse a write that carries a status or a stamp.
                    variant = ua.Variant(0, node_type)
                    data = ua.DataValue(variant, StatusCode=None)
                    self._requests[node] = ua.WriteValue(node_id, ua.AttributeIds.Value, None, data), variant
        writes = []
        for node, value in values.items():
            if request := self._requests.get(node):
                try:
                    write, variant = request
                    variant.Value = as_node_type(value, variant.VariantType, counter)
                    writes.append((node, write))
                except ValueError as error:
                    self._refuse(node, f"{node} {error}")
        for chunk in chunks(writes, self._session.limits[WRITE_LIMIT]):
            try:
                results = await self._session.services.write(ua.WriteParameters([write for _, write in chunk]))
            except ua.uaerrors.BadUserAccessDenied:  # some refuse the whole request; inputs must flow on
                results = [ua.StatusCode("BadUserAccessDenied")] * len(chunk)
            for (node, _), status in zip(chunk, results, strict=True):
                if status.value and (not status.is_good() or status.value == ua.StatusCodes.GoodClamped):
                    self._refuse(node, self._session.explain(node, status))

    def _refuse(self, node: str, why: str) -> None:
        self._refusals[node] = why
        del self._requests[node]  # a PLC download may have changed it
