"""The nodes that are read: changes in, samples and lab results out.

Nearly every change is a plain number for an input, and becomes a sample at once. The rest take a longer way: lab
results, arrays and structures.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from asyncua import ua

from estimand.config.protocols.opcua import NodePart
from estimand.engine.types import Sample
from estimand.links.health import LinkHealth
from estimand.links.opcua.labs import LabReader
from estimand.links.opcua.session import UNKNOWN_NODE, OpcUaSession, good_value, unix_time
from estimand.links.opcua.spec import OpcUaSpec
from estimand.links.opcua.structures import OUTDATED, Structures
from estimand.links.opcua.subscriptions import Changes, Subscriptions
from estimand.links.opcua.values import select
from estimand.links.types import Receiver
from estimand.links.values import Converter, converter
from estimand.times import format_duration

OVERFLOW_BITS = 0x480
NODE_GONE = {ua.StatusCodes.BadNodeIdUnknown, ua.StatusCodes.BadNodeIdInvalid}
PLAIN_TYPES = {float, int, bool, str, type(None)}


class Input(NamedTuple):
    """A tag that reads a node."""

    tag: str
    convert: Converter
    part: NodePart


@dataclass(slots=True)
class MonitoredItem:
    """A node, and all that read it."""

    inputs: list[Input] = field(default_factory=list)
    labs: list[tuple[LabReader, NodePart]] = field(default_factory=list)
    node: str = ""
    needs_stamps: bool = False
    """Whether each write and its stamp count. On the wall clock an input counts from its arrival."""
    is_plain: bool = True
    """Whether only inputs read it, and it has held nothing but single values."""

    @property
    def tags(self) -> list[str]:
        return [source.tag for source in self.inputs] + [reader.source.tag for reader, _ in self.labs]


class NodeReader:
    """Monitors all of a link's nodes, for the life of one session. A node's handle is its index in `_items`."""

    def __init__(
        self,
        session: OpcUaSession,
        spec: OpcUaSpec,
        readers: Sequence[LabReader],
        receiver: Receiver,
        health: LinkHealth,
    ) -> None:
        self._session = session
        self._spec = spec
        self._receiver = receiver
        self._health = health
        self._subscriptions = Subscriptions(session, spec.connection.publish_interval, self._take_changes)
        self._structures = Structures(session)
        items: dict[str, MonitoredItem] = defaultdict(MonitoredItem)
        # In order, a unit's tags are subscribed together and lie together in memory.
        for source in sorted(spec.inputs, key=lambda source: source.tag):
            convert = converter(source.is_text, source.files.decimal)
            items[source.address.node].inputs.append(Input(source.tag, convert, source.address.parts[0]))
        for reader in readers:
            for part in reader.source.address.parts:
                items[part.node].labs.append((reader, part))
        for node, item in items.items():
            item.node = node
            item.needs_stamps = bool(item.labs) or spec.data_clock
            item.is_plain = not item.labs and all(source.part.is_whole for source in item.inputs)
        self._items = list(items.values())
        self._absent = set(range(len(items)))
        """The handles of the nodes that the server does not monitor yet."""
        self._misfits: set[tuple[str, NodePart]] = set()
        """The tags whose `index` or `member` does not fit what their node holds."""
        self._closed = False

    async def start(self) -> None:
        await self._monitor_absent()
        granted, wanted = self._subscriptions.slowest_interval, self._spec.connection.publish_interval
        if granted > max(2 * wanted, 1):
            slow = f"the server reports some changes only every {format_duration(granted)}"
            self._health.log("the subscription", f"{slow}, although `publish_interval` is {format_duration(wanted)}")

    async def maintain(self) -> None:
        """A PLC download removes nodes for a while."""
        self._subscriptions.verify()
        await self._monitor_absent()

    def close(self) -> None:
        """What still arrives from a session given up must not make its tags good again."""
        self._closed = True

    async def _monitor_absent(self) -> None:
        for needs_stamps in False, True:
            handles = sorted(handle for handle in self._absent if self._items[handle].needs_stamps == needs_stamps)
            self._absent.difference_update(handles)
            nodes = {handle: self._items[handle].node for handle in handles}
            refusals = await self._subscriptions.monitor(nodes, every_write=needs_stamps)
            for handle, status in refusals.items():
                self._mark_missing(handle, status)
            # A lab may have a second node, and is missing while either is.
            found = {tag for handle in handles for tag in self._items[handle].tags}
            found -= {tag for handle in self._absent for tag in self._items[handle].tags}
            for tag in found - {tag for tag, _ in self._misfits}:
                self._health.missing.pop(tag, None)

    def _mark_missing(self, handle: int, status: ua.StatusCode) -> None:
        item = self._items[handle]
        self._absent.add(handle)
        why = self._session.explain(item.node, status)
        missing = self._health.missing
        self._receiver.take_samples([Sample(source.tag, None) for source in item.inputs if source.tag not in missing])
        for tag in item.tags:
            self._health.mark_missing(tag, why)

    async def _take_changes(self, changes: Changes) -> None:
        if self._closed:
            return
        items, samples, others, statuses = self._items, [], [], []
        self._health.samples += len(changes)
        for change in changes:
            item, data = items[change.ClientHandle], change.Value
            value = good_value(data)
            if item.is_plain and type(value) in PLAIN_TYPES:
                stamp = unix_time(data.SourceTimestamp) if item.needs_stamps else None
                for tag, convert, _ in item.inputs:
                    samples.append(Sample(tag, convert(value), stamp, True))  # by position, which is quicker
            else:
                item.is_plain = False  # so that its later changes do not overtake this one
                others.append(change)
            if data.StatusCode is not None and data.StatusCode.value:
                statuses.append((change.ClientHandle, data.StatusCode))
        self._receiver.take_samples(samples)
        if others:
            await self._take_others(others)
        for handle, status in statuses:
            self._take_status(handle, status)

    async def _take_others(self, changes: Changes) -> None:
        held = [(self._items[change.ClientHandle].node, good_value(change.Value)) for change in changes]
        values = await self._structures.decode_latest(held)
        if self._closed:
            return
        samples, results = [], []
        for change, value in zip(changes, values, strict=True):
            item, data = self._items[change.ClientHandle], change.Value
            stamp = unix_time(data.SourceTimestamp) if item.needs_stamps else None
            if value is OUTDATED:
                self._absent.add(change.ClientHandle)  # monitored afresh, it sends its value again
            for tag, convert, part in item.inputs:
                samples.append(Sample(tag, convert(self._select(tag, value, part)), stamp, report_by_exception=True))
            if item.labs:
                results.append((item, value, stamp, data.StatusCode.value if data.StatusCode else 0))
        self._receiver.take_samples(samples)
        # A server lists its changes node by node, but a value and its time pair up in the order of writing.
        for item, value, stamp, status in sorted(results, key=lambda result: result[2] or math.inf):
            for reader, part in item.labs:
                selected = self._select(reader.source.tag, value, part)
                is_out_of_reach = (reader.source.tag, part) in self._misfits and not status
                reader.take(str(part), selected, stamp, UNKNOWN_NODE.value if is_out_of_reach else status)

    def _select(self, tag: str, value: object, part: NodePart) -> object:
        try:
            selected = select(value, part)
        except ValueError as error:
            self._misfits.add((tag, part))
            self._health.mark_missing(tag, f"{part.node}: {error}")
            return None
        if value is not None and self._misfits and (tag, part) in self._misfits:
            self._misfits.remove((tag, part))
            self._health.missing.pop(tag, None)
        return selected

    def _take_status(self, handle: int, status: ua.StatusCode) -> None:
        item = self._items[handle]
        if status.value & 0xFFFF0000 in NODE_GONE:
            self._mark_missing(handle, UNKNOWN_NODE)
        elif status.value & OVERFLOW_BITS == OVERFLOW_BITS and item.needs_stamps:
            self._health.reject(item.node, "the server's queue overflowed, and changes were lost")
