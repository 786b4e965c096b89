"""The Publish service: what a server reports of the monitored nodes.

asyncua would make four objects of each change, which costs more than all that the daemon then does with it. So the list
of changes is walked here (Part 6, 5.2), and asyncua decodes all but the single numbers in it.
"""

import struct
from dataclasses import dataclass
from functools import cache

from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import (
    Primitives,
    extensionobject_from_binary,
    nodeid_from_binary,
    struct_from_binary,
    unpack_uatype_array,
)

from estimand.links.opcua.session import SEVERITY_BITS, OpcUaSession, good_value, unix_time

DATA_CHANGE = ua.NodeId(ua.Int32(ua.ObjectIds.DataChangeNotification_Encoding_DefaultBinary))
# The bits of a DataValue's first byte, which say what it has.
HAS_VALUE, HAS_STATUS, HAS_SOURCE_STAMP = 1, 2, 4
UNUSED_FIELD_BYTES = {8: 8, 16: 2, 32: 2}  # the server's stamp, and each stamp's picoseconds
NUMBER_CODES = dict(enumerate("?bBhHiIqQfd", ua.VariantType.Boolean))
"""For each type from Boolean to Double, its code in `struct`."""

Change = tuple[int, object, int, float | None]
"""The item's handle, the value if its status is good, the status code, and the source's stamp."""


@dataclass
class _ResponseHead:
    """A PublishResponse up to its notifications, with the fields as the standard names them."""

    TypeId: ua.NodeId
    ResponseHeader: ua.ResponseHeader
    SubscriptionId: ua.UInt32
    AvailableSequenceNumbers: list[ua.UInt32]
    MoreNotifications: ua.Boolean
    SequenceNumber: ua.UInt32
    PublishTime: ua.DateTime
    NoOfNotificationData: ua.Int32


async def publish(session: OpcUaSession, acks: list[ua.SubscriptionAcknowledgement]) -> ua.PublishResponse:
    """As asyncua's, but with a list of `Change` in place of each DataChangeNotification."""
    data = await session.ask_without_timeout(ua.PublishRequest(Parameters=ua.PublishParameters(acks)))
    try:
        return read_response(data)
    except Exception as error:  # the next sequence number shows that a notification was lost
        raise ua.uaerrors.UaStructParsingError from error


def read_response(data: Buffer) -> ua.PublishResponse:
    head = struct_from_binary(_ResponseHead, data)
    notifications = [_read_notification(data) for _ in range(head.NoOfNotificationData)]
    message = ua.NotificationMessage(head.SequenceNumber, NotificationData=notifications)
    result = ua.PublishResult(head.SubscriptionId, NotificationMessage=message)
    return ua.PublishResponse(ResponseHeader=head.ResponseHeader, Parameters=result)


def _read_notification(data: Buffer) -> object:
    if nodeid_from_binary(data.copy()) != DATA_CHANGE:
        return extensionobject_from_binary(data)
    nodeid_from_binary(data)
    data.skip(5)  # the encoding, and a length that old servers do not fill in
    changes = _read_changes(data)
    unpack_uatype_array(ua.VariantType.DiagnosticInfo, data)
    return changes


def _read_changes(data: Buffer) -> list[Change]:
    count = Primitives.Int32.unpack(data)
    body, position = bytes(data), 0
    changes: list[Change] = []
    for _ in range(count):
        if layout := _number_layout(body[position + 4], body[position + 5]):
            handle, value, status, ticks = layout.unpack_from(body, position)
            position += layout.size
            stamp = unix_time(ua.win_epoch_to_datetime(ticks)) if ticks else None
            changes.append((handle, None if status and status & SEVERITY_BITS else value, status or 0, stamp))
        else:
            rest = Buffer(body, position)
            item = struct_from_binary(ua.MonitoredItemNotification, rest)
            position = rest.cur_pos
            status = item.Value.StatusCode.value if item.Value.StatusCode else 0
            changes.append((item.ClientHandle, good_value(item.Value), status, unix_time(item.Value.SourceTimestamp)))
    data.skip(position)
    return changes


@cache
def _number_layout(fields: int, variant_type: int) -> struct.Struct | None:
    """Of a change with these fields: its handle, number, status and stamp. One that it lacks comes out as no bytes."""
    if not fields & HAS_VALUE or variant_type not in NUMBER_CODES:
        return None
    status, stamp = "I" if fields & HAS_STATUS else "0s", "q" if fields & HAS_SOURCE_STAMP else "0s"
    unused = sum(size for bit, size in UNUSED_FIELD_BYTES.items() if fields & bit)
    return struct.Struct(f"<I2x{NUMBER_CODES[variant_type]}{status}{stamp}{unused}x")
