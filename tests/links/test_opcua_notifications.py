"""Publish responses, as asyncua's encoder writes them."""

import itertools
from datetime import UTC, datetime

import pytest
from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import struct_to_binary

from estimand.links.opcua.notifications import read_response

NOON = datetime(2025, 3, 1, 12, 0, 0, 250_001, UTC)
VALUES = {
    "Boolean": True,
    "SByte": -5,
    "Byte": 200,
    "Int16": -300,
    "UInt16": 60_000,
    "Int32": -70_000,
    "UInt32": 2**32 - 1,
    "Int64": -(2**40),
    "UInt64": 2**64 - 1,
    "Float": 0.5,
    "Double": 0.1,
    "String": "K7",
}
GOOD_WITH_OVERFLOW, UNCERTAIN, BAD = 0x480, 0x4090_0000, 0x8034_0000


def encoded(*notifications):
    message = ua.NotificationMessage(41, NOON, list(notifications))
    return struct_to_binary(ua.PublishResponse(Parameters=ua.PublishResult(7, [40, 41], False, message)))


def data_change(values, diagnostics=()):
    return ua.DataChangeNotification([ua.MonitoredItemNotification(*pair) for pair in enumerate(values)], diagnostics)


def read(*notifications):
    result = read_response(Buffer(encoded(*notifications))).Parameters
    assert (result.SubscriptionId, result.NotificationMessage.SequenceNumber) == (7, 41)
    return result.NotificationMessage.NotificationData


def test_every_type_with_every_choice_of_fields():
    held = [(value, ua.VariantType[name]) for name, value in VALUES.items()]
    held += [([1.5, 2.5], ua.VariantType.Double), (None, ua.VariantType.Null)]
    statuses, stamps, picoseconds = (None, 0, GOOD_WITH_OVERFLOW, UNCERTAIN, BAD), (None, NOON), (None, 999)
    sent, expected = [], []
    for (value, kind), status, stamp, *unused in itertools.product(
        held, statuses, stamps, stamps, picoseconds, picoseconds
    ):
        sent.append(ua.DataValue(ua.Variant(value, kind), status and ua.StatusCode(status), stamp, *unused))
        if status == 0:
            sent[-1].StatusCode = ua.StatusCode()
        good_value = None if status in (UNCERTAIN, BAD) else value
        expected.append((len(expected), good_value, status or 0, stamp and NOON.timestamp()))
    assert read(data_change(sent)) == [expected]


def test_a_change_without_a_value_or_a_real_stamp():
    # The byte after its mask is that of a Double.
    empty = ua.DataValue(StatusCode=ua.StatusCode(BAD | 11))
    empty.Value = None
    undated = ua.DataValue(ua.Variant(1.5), SourceTimestamp=datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC))
    assert read(data_change([empty, undated])) == [[(0, None, BAD | 11, None), (1, 1.5, 0, None)]]


def test_a_keep_alive_and_several_notifications():
    assert read() == []
    ended = ua.StatusChangeNotification(ua.StatusCode("BadTimeout"))
    first = data_change([ua.DataValue(1.5)], [ua.DiagnosticInfo(AdditionalInfo="why")])
    assert read(first, data_change([]), ended) == [[(0, 1.5, 0, None)], [], ended]


def test_a_response_that_is_cut_short_gives_no_value():
    whole = encoded(data_change([ua.DataValue(1.5), ua.DataValue("K7"), ua.DataValue(2.5)]))
    for length in range(len(whole) - 8):  # two empty lists follow the notifications, and are not read
        with pytest.raises(Exception):  # noqa: B017, PT011
            read_response(Buffer(whole[:length]))
