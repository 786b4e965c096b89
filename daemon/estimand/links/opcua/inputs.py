"""The subscription: changes in, samples and lab results out.

It rests on the Publish service itself, not on asyncua's Subscription, which hides the keep-alives and recreates
itself behind our back.
"""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from asyncua import ua

from estimand.engine.types import Sample
from estimand.links.health import LinkHealth
from estimand.links.opcua.labs import LabReader
from estimand.links.opcua.session import (
    MONITOR_LIMIT,
    TIMEOUT_SECONDS,
    UNKNOWN_NODE,
    OpcUaSession,
    chunks,
    good_value,
    unix_time,
)
from estimand.links.opcua.spec import OpcUaSource, OpcUaSpec
from estimand.links.types import Receiver
from estimand.links.values import as_batch_id, as_number

KEEP_ALIVE_SECONDS = 2.0
SHORT_QUEUE_SIZE, LONG_QUEUE_SIZE = 10, 1000
OVERFLOW_BITS = 0x480
NODE_GONE = {ua.StatusCodes.BadNodeIdUnknown, ua.StatusCodes.BadNodeIdInvalid}


@dataclass(slots=True)
class MonitoredItem:
    """A node, and all that read it."""

    inputs: list[OpcUaSource] = field(default_factory=list)
    labs: list[LabReader] = field(default_factory=list)
    node: str = ""
    needs_stamps: bool = False
    """Whether each write and its stamp count. On the wall clock an input counts from its arrival."""
    server_id: int | None = None

    @property
    def tags(self) -> list[str]:
        return [source.tag for source in self.inputs] + [reader.source.tag for reader in self.labs]


class Subscription:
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
        items: dict[str, MonitoredItem] = defaultdict(MonitoredItem)
        # In order, a unit's tags are subscribed together and lie together in memory.
        for source in sorted(spec.inputs, key=lambda source: source.tag):
            items[source.address.node].inputs.append(source)
        for reader in readers:
            for node in reader.nodes:
                items[node].labs.append(reader)
        for node, item in items.items():
            item.node = node
            item.needs_stamps = bool(item.labs) or spec.data_clock
        self._items = list(items.values())
        self._absent = set(range(len(items)))
        """The handles of the nodes that the server does not monitor yet."""
        self._id = 0
        self._sequence = 0
        self._last_publish_at = time.monotonic()
        self._max_silence = math.inf
        self._closed = False

    async def start(self) -> None:
        if not self._items:
            return
        interval = max(self._spec.connection.publish_interval, 0.01)
        count = math.ceil(KEEP_ALIVE_SECONDS / interval)
        request = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=1000 * interval,
            RequestedMaxKeepAliveCount=count,
            RequestedLifetimeCount=15 * count,
            MaxNotificationsPerPublish=0,
            PublishingEnabled=True,
        )
        granted = await self._session.services.create_subscription(request, self._on_publish)
        self._id = granted.SubscriptionId
        self._max_silence = (
            granted.RevisedPublishingInterval / 1000 * (granted.RevisedMaxKeepAliveCount + 1) + TIMEOUT_SECONDS
        )
        await self._monitor_absent()
        self._last_publish_at = time.monotonic()

    async def maintain(self) -> None:
        """A PLC download removes nodes for a while, and a server can answer reads yet publish nothing."""
        if time.monotonic() - self._last_publish_at > self._max_silence:
            raise ConnectionError("the subscription fell silent")
        await self._monitor_absent()

    def close(self) -> None:
        """What still arrives from a session given up must not make its tags good again."""
        self._closed = True

    async def _monitor_absent(self) -> None:
        # A stamp is slow to decode, so it is asked for only where it counts.
        for needs_stamps, stamps in (False, ua.TimestampsToReturn.Neither), (True, ua.TimestampsToReturn.Source):
            await self._monitor(
                sorted(handle for handle in self._absent if self._items[handle].needs_stamps == needs_stamps), stamps
            )

    async def _monitor(self, wanted: list[int], stamps: ua.TimestampsToReturn) -> None:
        services = self._session.services
        for handles in chunks(wanted, self._session.limits[MONITOR_LIMIT]):
            server_ids = (self._items[handle].server_id for handle in handles)
            if stale_ids := [server_id for server_id in server_ids if server_id is not None]:
                await services.delete_monitored_items(ua.DeleteMonitoredItemsParameters(self._id, stale_ids))
            self._absent.difference_update(handles)
            requests = {}
            for handle in handles:
                self._items[handle].server_id = None
                if (node_id := self._session.node_id(self._items[handle].node)) is None:
                    self._mark_missing(handle, UNKNOWN_NODE)
                else:
                    requests[handle] = self._request(handle, node_id)
            if not requests:
                continue
            results = await services.create_monitored_items(
                ua.CreateMonitoredItemsParameters(self._id, stamps, list(requests.values()))
            )
            for handle, result in zip(requests, results, strict=True):
                if not result.StatusCode.is_good():
                    self._mark_missing(handle, result.StatusCode)
                    continue
                self._items[handle].server_id = result.MonitoredItemId
                if handle not in self._absent:
                    for tag in self._items[handle].tags:
                        self._health.missing.pop(tag, None)

    def _request(self, handle: int, node_id: ua.NodeId) -> ua.MonitoredItemCreateRequest:
        parameters = ua.MonitoringParameters(ClientHandle=handle, DiscardOldest=True)
        if self._items[handle].needs_stamps:
            parameters.SamplingInterval = 0
            parameters.QueueSize = LONG_QUEUE_SIZE
            parameters.Filter = ua.DataChangeFilter(Trigger=ua.DataChangeTrigger.StatusValueTimestamp)
        else:
            parameters.SamplingInterval = 1000 * self._spec.connection.publish_interval
            parameters.QueueSize = SHORT_QUEUE_SIZE
        target = ua.ReadValueId(NodeId=node_id, AttributeId=ua.AttributeIds.Value)
        return ua.MonitoredItemCreateRequest(target, ua.MonitoringMode.Reporting, parameters)

    def _mark_missing(self, handle: int, status: ua.StatusCode) -> None:
        item = self._items[handle]
        self._absent.add(handle)
        why = self._session.explain(item.node, status)
        missing = self._health.missing
        self._receiver.take_samples([Sample(source.tag, None) for source in item.inputs if source.tag not in missing])
        for tag in item.tags:
            self._health.mark_missing(tag, why)

    def _on_publish(self, result: ua.PublishResult) -> None:
        if self._closed:
            return
        self._last_publish_at = time.monotonic()
        message = result.NotificationMessage
        try:
            for notification in message.NotificationData or ():
                if isinstance(notification, ua.StatusChangeNotification):
                    raise ConnectionError(f"the server ended the subscription ({notification.Status.name})")
                self._take_changes(notification.MonitoredItems or [])
            # A keep-alive bears the next number. A lost change would leave its tag at an old value for good.
            if self._sequence and message.SequenceNumber > self._sequence + 1:
                raise ConnectionError("a notification was lost")
            if message.NotificationData:
                self._sequence = message.SequenceNumber
        except Exception as error:  # asyncua would log it and go on
            self._session.fail(error)

    def _take_changes(self, changes: list[ua.MonitoredItemNotification]) -> None:
        items, samples, results, statuses = self._items, [], [], []
        self._health.samples += len(changes)
        for change in changes:
            item, data = items[change.ClientHandle], change.Value
            value = good_value(data)
            stamp = unix_time(data.SourceTimestamp) if item.needs_stamps else None
            for source in item.inputs:
                converted = as_batch_id(value) if source.is_text else as_number(value)
                samples.append(Sample(source.tag, converted, stamp, report_by_exception=True))
            if item.labs:
                results.append((item, value, stamp, data.StatusCode))
            if data.StatusCode is not None and data.StatusCode.value:
                statuses.append((change.ClientHandle, data.StatusCode))
        self._receiver.take_samples(samples)
        for handle, status in statuses:
            self._take_status(handle, status)
        # A server lists its changes node by node, but a value and its time pair up in the order of writing.
        for item, value, stamp, lab_status in sorted(results, key=lambda result: result[2] or math.inf):
            for reader in item.labs:
                reader.take(item.node, value, stamp, lab_status.value if lab_status else 0)

    def _take_status(self, handle: int, status: ua.StatusCode) -> None:
        item = self._items[handle]
        if status.value & 0xFFFF0000 in NODE_GONE:
            self._mark_missing(handle, UNKNOWN_NODE)
        elif status.value & OVERFLOW_BITS == OVERFLOW_BITS and item.needs_stamps:
            self._health.reject(item.node, "the server's queue overflowed, and changes were lost")
