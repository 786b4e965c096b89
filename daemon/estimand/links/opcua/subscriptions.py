"""The subscriptions of one session, and the nodes that they monitor, within the server's limits.

They rest on the Publish service itself, not on asyncua's Subscription, which hides the keep-alives and recreates
itself behind our back. There is one subscription until the server says that it is full, and then another.
"""

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from asyncua import ua

from estimand.links.opcua.session import (
    MONITOR_LIMIT,
    SUBSCRIPTION_LIMIT,
    TIMEOUT_SECONDS,
    UNKNOWN_NODE,
    OpcUaSession,
)

KEEP_ALIVE_SECONDS = 2.0
SHORT_QUEUE_SIZE, LONG_QUEUE_SIZE = 10, 1000
NO_ROOM = ua.StatusCode("BadTooManyMonitoredItems")
FILTER_REFUSALS = {
    ua.StatusCodes.BadMonitoredItemFilterUnsupported,
    ua.StatusCodes.BadMonitoredItemFilterInvalid,
    ua.StatusCodes.BadFilterNotAllowed,
}

Changes = list[ua.MonitoredItemNotification]
Requests = list[ua.MonitoredItemCreateRequest]


@dataclass
class Subscription:
    """One subscription at the server."""

    id: int = 0
    max_silence: float = math.inf
    last_publish_at: float = field(default_factory=time.monotonic)
    sequence: int = 0
    item_ids: dict[int, int] = field(default_factory=dict)
    """The server's id of each monitored item, by our handle."""


class Subscriptions:
    """Monitors nodes, each under a handle that the caller chooses, and hands their changes to `on_changes`."""

    def __init__(
        self, session: OpcUaSession, publish_interval: float, on_changes: Callable[[Changes], Awaitable[None]]
    ) -> None:
        self._session = session
        self._interval = publish_interval
        self._on_changes = on_changes
        self._subscriptions: list[Subscription] = []
        self.slowest_interval = 0.0
        """The longest sampling or publishing interval that the server has granted, in seconds."""

    def verify(self) -> None:
        """A server can answer reads yet publish nothing."""
        if any(time.monotonic() - each.last_publish_at > each.max_silence for each in self._subscriptions):
            raise ConnectionError("the subscription fell silent")

    async def monitor(self, nodes: dict[int, str], *, every_write: bool) -> dict[int, ua.StatusCode]:
        """Monitor these nodes afresh, and return the refusals. `every_write` asks for equal values and stamps too."""
        await self._forget(list(nodes))
        refusals: dict[int, ua.StatusCode] = {}
        requests = []
        for handle, node in nodes.items():
            if (node_id := self._session.node_id(node)) is None:
                refusals[handle] = UNKNOWN_NODE
            else:
                requests.append(self._request(handle, node_id, every_write))
        # A stamp is slow to decode, so it is asked for only where it counts.
        stamps = ua.TimestampsToReturn.Source if every_write else ua.TimestampsToReturn.Neither
        for subscription in self._subscriptions:
            requests = await self._fill(subscription, requests, stamps, refusals)
        # If an empty subscription had no room, the limit is the whole server's.
        while requests and (not self._subscriptions or self._subscriptions[-1].item_ids) and await self._subscribe():
            requests = await self._fill(self._subscriptions[-1], requests, stamps, refusals)
        return refusals | {request.RequestedParameters.ClientHandle: NO_ROOM for request in requests}

    async def close(self) -> None:
        ids, self._subscriptions = [subscription.id for subscription in self._subscriptions], []
        if ids:
            await self._session.services.delete_subscriptions(ids)

    def _request(self, handle: int, node_id: ua.NodeId, every_write: bool) -> ua.MonitoredItemCreateRequest:
        parameters = ua.MonitoringParameters(ClientHandle=handle, DiscardOldest=True)
        if every_write:
            parameters.SamplingInterval = 0
            parameters.QueueSize = LONG_QUEUE_SIZE
            parameters.Filter = ua.DataChangeFilter(Trigger=ua.DataChangeTrigger.StatusValueTimestamp)
        else:
            parameters.SamplingInterval = 1000 * self._interval
            parameters.QueueSize = SHORT_QUEUE_SIZE
        target = ua.ReadValueId(NodeId=node_id, AttributeId=ua.AttributeIds.Value)
        return ua.MonitoredItemCreateRequest(target, ua.MonitoringMode.Reporting, parameters)

    async def _subscribe(self) -> bool:
        """False if the server allows no more subscriptions."""
        interval = max(self._interval, 0.01)
        count = math.ceil(KEEP_ALIVE_SECONDS / interval)
        request = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=1000 * interval,
            RequestedMaxKeepAliveCount=count,
            RequestedLifetimeCount=15 * count,
            MaxNotificationsPerPublish=0,
            PublishingEnabled=True,
        )
        subscription = Subscription()
        try:
            granted = await self._session.services.create_subscription(request, partial(self._on_publish, subscription))
        except ua.uaerrors.BadTooManySubscriptions:
            return False
        granted_interval = granted.RevisedPublishingInterval / 1000
        subscription.id = granted.SubscriptionId
        subscription.max_silence = granted_interval * (granted.RevisedMaxKeepAliveCount + 1) + TIMEOUT_SECONDS
        self.slowest_interval = max(self.slowest_interval, granted_interval)
        self._subscriptions.append(subscription)
        return True

    async def _fill(
        self,
        subscription: Subscription,
        requests: Requests,
        stamps: ua.TimestampsToReturn,
        refusals: dict[int, ua.StatusCode],
    ) -> Requests:
        """Returns the requests for which this subscription has no room, and adds to `refusals`."""
        create = partial(self._create_items, subscription, stamps)
        polled_too_often: list[ua.MonitoredItemModifyRequest] = []
        no_room: Requests = []
        while requests and not no_room:
            room = self._session.limits[SUBSCRIPTION_LIMIT] - len(subscription.item_ids)
            count = min(room, self._session.limits[MONITOR_LIMIT])
            if count <= 0:
                break
            chunk, requests = requests[:count], requests[count:]
            for request, result in zip(chunk, await self._session.in_chunks(MONITOR_LIMIT, chunk, create), strict=True):
                parameters = request.RequestedParameters
                if result.StatusCode.is_good():
                    subscription.item_ids[parameters.ClientHandle] = result.MonitoredItemId
                    granted = result.RevisedSamplingInterval / 1000
                    self.slowest_interval = max(self.slowest_interval, granted)
                    # A server that learns of each write grants 0. Any other polls its device as fast as it can.
                    if parameters.SamplingInterval == 0 and 0 < granted < self._interval:
                        parameters.SamplingInterval = 1000 * self._interval
                        polled_too_often.append(ua.MonitoredItemModifyRequest(result.MonitoredItemId, parameters))
                elif result.StatusCode == NO_ROOM:
                    no_room.append(request)
                elif result.StatusCode.value in FILTER_REFUSALS and isinstance(parameters.Filter, ua.DataChangeFilter):
                    parameters.Filter = ua.ExtensionObject()
                    requests.append(request)
                else:
                    refusals[parameters.ClientHandle] = result.StatusCode
        await self._modify_items(subscription, stamps, polled_too_often)
        return no_room + requests

    async def _create_items(
        self, subscription: Subscription, stamps: ua.TimestampsToReturn, requests: Requests
    ) -> list[ua.MonitoredItemCreateResult]:
        try:
            parameters = ua.CreateMonitoredItemsParameters(subscription.id, stamps, requests)
            return await self._session.services.create_monitored_items(parameters)
        except ua.uaerrors.BadTooManyMonitoredItems:  # some refuse the whole request
            return [ua.MonitoredItemCreateResult(NO_ROOM)] * len(requests)

    async def _modify_items(
        self, subscription: Subscription, stamps: ua.TimestampsToReturn, requests: list[ua.MonitoredItemModifyRequest]
    ) -> None:
        async def modify(chunk: list[ua.MonitoredItemModifyRequest]) -> list[ua.MonitoredItemModifyResult]:
            parameters = ua.ModifyMonitoredItemsParameters(subscription.id, stamps, chunk)
            return await self._session.services.modify_monitored_items(parameters)

        with suppress(ua.uaerrors.UaStatusCodeError):  # an item that cannot be slowed down still delivers
            await self._session.in_chunks(MONITOR_LIMIT, requests, modify)

    async def _forget(self, handles: Sequence[int]) -> None:
        async def delete(subscription: Subscription, ids: list[int]) -> list[ua.StatusCode]:
            parameters = ua.DeleteMonitoredItemsParameters(subscription.id, ids)
            return await self._session.services.delete_monitored_items(parameters)

        for subscription in self._subscriptions:
            ids = [subscription.item_ids.pop(handle) for handle in handles if handle in subscription.item_ids]
            await self._session.in_chunks(MONITOR_LIMIT, ids, partial(delete, subscription))

    async def _on_publish(self, subscription: Subscription, result: ua.PublishResult) -> None:
        subscription.last_publish_at = time.monotonic()
        message = result.NotificationMessage
        try:
            for notification in message.NotificationData or ():
                if isinstance(notification, ua.StatusChangeNotification):
                    raise ConnectionError(f"the server ended the subscription ({notification.Status.name})")
                await self._on_changes(notification.MonitoredItems or [])
            # A keep-alive bears the next number. A lost change would leave its tag at an old value for good.
            if subscription.sequence and message.SequenceNumber > subscription.sequence + 1:
                raise ConnectionError("a notification was lost")
            if message.NotificationData:
                subscription.sequence = message.SequenceNumber
        except Exception as error:  # asyncua would log it and go on
            self._session.fail(error)
