"""Writes estimates, statuses and heartbeats, all sensors together.

A write of several nodes is not atomic, and any part may be refused. So a round has three steps: statuses that
fall, then values, then the statuses that those values have earned. A good status never stands beside an old,
worse or refused value.
"""

import asyncio
import math
from collections.abc import Iterable
from dataclasses import dataclass

from asyncua import ua

from estimand.engine.types import Estimate, Status
from estimand.links.health import LinkHealth
from estimand.links.opcua.session import WRITE_LIMIT, Session, chunks, content
from estimand.links.opcua.spec import OpcUaSpec

QUALITY = {Status.GOOD: 192, Status.UNCERTAIN: 64, Status.BAD: 0}
Kind = ua.VariantType
RANGES: dict[Kind, tuple[float, float]] = {
    Kind.SByte: (-(2**7), 2**7 - 1),
    Kind.Byte: (0, 2**8 - 1),
    Kind.Int16: (-(2**15), 2**15 - 1),
    Kind.UInt16: (0, 2**16 - 1),
    Kind.Int32: (-(2**31), 2**31 - 1),
    Kind.UInt32: (0, 2**32 - 1),
    Kind.Int64: (-(2**63), 2**63 - 1),
    Kind.UInt64: (0, 2**64 - 1),
    Kind.Float: (-3.4028234e38, 3.4028234e38),
    Kind.Double: (-1.7976931348623157e308, 1.7976931348623157e308),
}


def as_kind(value: float, kind: Kind, counter: bool = False) -> float:
    """Raises ValueError if the node cannot hold it. A counter wraps round instead."""
    if counter and kind == Kind.Boolean:
        return value % 2 == 1
    if (span := RANGES.get(kind)) is None:
        raise ValueError(f"is of type {kind.name}, not a number")
    low, high = span
    if counter:
        value %= 2**24 if kind == Kind.Float else high + 1  # beyond 2**24 a Float no longer counts by one
    if not (math.isfinite(value) and low <= value <= high):
        raise ValueError(f"is of type {kind.name}, which cannot hold the value")
    return float(value) if isinstance(high, float) else round(value)


async def node_kinds(session: Session, nodes: list[str]) -> dict[str, Kind | str]:
    """Each node's type, or why it has none."""
    declared, values = await session.read(nodes, ua.AttributeIds.DataType), await session.read(nodes)
    kinds: dict[str, Kind | str] = {}
    for node, data_type, data in zip(nodes, declared, values, strict=True):
        type_id = content(data_type)
        if not isinstance(type_id, ua.NodeId):
            kinds[node] = session.why(node, data_type.StatusCode or ua.StatusCode())
        elif type_id.NamespaceIndex == 0 and type_id.Identifier in range(Kind.Boolean, Kind.ExtensionObject):
            kinds[node] = Kind(int(str(type_id.Identifier)))
        else:  # a derived or abstract type: go by what it holds
            kinds[node] = (data.Value and data.Value.VariantType) or Kind.Double
    return kinds


@dataclass
class OutputNode:
    node: str
    status_node: str | None
    heartbeat_node: str | None
    shown: int = QUALITY[Status.GOOD]
    """The best that the status node may be showing; at first, whatever an earlier session left."""
    due: int = 0
    """What it should show."""

    @property
    def flatters(self) -> bool:
        return self.status_node is not None and self.shown > self.due


class Writer:
    """Lives for one session, so nothing waits for a reconnect. Behind a slow server, the newest estimate wins."""

    def __init__(self, session: Session, spec: OpcUaSpec, health: LinkHealth) -> None:
        self._session, self._health = session, health
        self._targets = {
            sensor: [OutputNode(output.node, output.status_node, output.heartbeat_node) for output in outputs]
            for sensor, outputs in spec.outputs.items()
        }
        self._all = [target for targets in self._targets.values() for target in targets]
        self._forms: dict[str, tuple[ua.WriteValue, ua.Variant]] = {}
        """For each node, the request in which only the value changes."""
        self._refusals: dict[str, str] = {}
        self._estimates: dict[str, Estimate] = {}
        self._ticks: int | None = None
        self._work, self.idle = asyncio.Event(), asyncio.Event()
        self._work.set()

    def write(self, estimate: Estimate) -> None:
        if estimate.sensor in self._targets:
            self._estimates[estimate.sensor] = estimate
            self._wake()

    def heartbeat(self, ticks: int) -> None:
        self._ticks = ticks
        self._wake()

    def _wake(self) -> None:
        self.idle.clear()
        self._work.set()

    async def run(self) -> None:
        try:
            while await self._work.wait():
                self._work.clear()
                estimates, ticks, self._estimates, self._ticks = self._estimates, self._ticks, {}, None
                await self._round(estimates, ticks)
                if not self._work.is_set():
                    self.idle.set()
        finally:
            self.idle.set()

    async def _round(self, estimates: dict[str, Estimate], ticks: int | None) -> None:
        fresh = [(target, estimate) for sensor, estimate in estimates.items() for target in self._targets[sensor]]
        for target, estimate in fresh:
            target.due = QUALITY[estimate.status]
        await self._show(target for target in self._all if target.flatters)
        values = {t.node: e.value for t, e in fresh if e.value is not None and not t.flatters}
        await self._send(values)
        for target, _ in fresh:
            if target.node not in values or target.node in self._refusals:
                target.due = 0
        await self._show(target for target, _ in fresh)
        if ticks is not None:
            # Where a status cannot be lowered, a heartbeat that stops is the only warning left.
            held = {target.heartbeat_node for target in self._all if target.flatters}
            beats = {t.heartbeat_node: ticks for t in self._all if t.heartbeat_node and t.heartbeat_node not in held}
            await self._send(dict(beats), counter=True)
        if self._refusals or self._health.refused:
            self._report(estimates)

    def _report(self, estimates: dict[str, Estimate]) -> None:
        for sensor, targets in self._targets.items():
            nodes = (node for t in targets for node in (t.node, t.status_node, t.heartbeat_node))
            refusal = next((self._refusals[node] for node in nodes if node in self._refusals), "")
            if sensor in estimates or (refusal and sensor not in self._health.refused):
                self._health.record_write(sensor, refusal)

    async def _show(self, targets: Iterable[OutputNode]) -> None:
        by_node = {target.status_node: target for target in targets if target.status_node}
        await self._send({node: target.due for node, target in by_node.items()})
        for node, target in by_node.items():
            if node not in self._refusals:
                target.shown = target.due

    async def _send(self, values: dict[str, float], counter: bool = False) -> None:
        for node in self._refusals.keys() & values.keys():
            del self._refusals[node]
        if unknown := [node for node in values if node not in self._forms]:
            for node, kind in (await node_kinds(self._session, unknown)).items():
                if isinstance(kind, str):
                    self._refusals[node] = kind
                elif (node_id := self._session.node_id(node)) is not None:
                    # Many servers refuse a write that carries a status or a stamp.
                    data = ua.DataValue(variant := ua.Variant(0, kind), StatusCode=None)
                    self._forms[node] = ua.WriteValue(node_id, ua.AttributeIds.Value, None, data), variant
        writes = []
        for node, value in values.items():
            if form := self._forms.get(node):
                try:
                    write, variant = form
                    variant.Value = as_kind(value, variant.VariantType, counter)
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
                    self._refuse(node, self._session.why(node, status))

    def _refuse(self, node: str, why: str) -> None:
        self._refusals[node] = why
        del self._forms[node]  # a download may have changed it
