"""The client against bytes that are written out here, as the standard gives them."""

import asyncio
import socket
from contextlib import asynccontextmanager

import pytest

from estimand.config.protocols.mqtt import MqttConnection
from estimand.links.mqtt.client import ConnectRefusedError, MqttClient
from estimand.links.mqtt.limits import BrokerLimits
from estimand.links.mqtt.packets import MalformedPacketError, Message, Version, find_part, packet
from estimand.links.mqtt.stream import PacketStream
from tests.support.links import until

CONNACK = {Version.V311: b"\x20\x02\0\0", Version.V5: b"\x20\x03\0\0\0"}


@asynccontextmanager
async def connected(version=Version.V5, connack=None):
    """Gives the client, the messages that it gets, and the broker's reader and writer."""
    accepted, messages = asyncio.Future(), []

    async def log_in(reader, writer):
        await reader.readexactly((await reader.readexactly(2))[1])
        writer.write(connack or CONNACK[version])
        accepted.set_result((reader, writer))

    server = await asyncio.start_server(log_in, "127.0.0.1", 0)
    connection = MqttConnection(url=f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    client = MqttClient(lambda _, message: messages.append(message), version, BrokerLimits())
    try:
        await client.connect(connection, None, "id", False, None)
        yield client, messages, *await accepted
    finally:
        client.stream.abort()
        (await accepted)[1].close()
        server.close()


@pytest.mark.parametrize(
    ("length", "written"),
    [(0, "00"), (127, "7f"), (128, "8001"), (16_383, "ff7f"), (16_384, "808001"), (2_097_152, "80808001")],
)
def test_a_length_is_written_and_read_as_in_the_standards_table(length, written):
    whole = packet(3, bytes(length))
    assert whole == b"\x30" + bytes.fromhex(written) + bytes(length)
    assert find_part(whole, 1) == slice(len(whole) - length, len(whole))
    assert find_part(whole[:-1], 1) is None


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
async def test_messages_are_whole_however_the_bytes_arrive(size):
    data = b"\x30\x05\0\x01a\0" + b"1"
    data += b"\x3b\xd1\x01\0\x02\xc2\xb5\x01\x02" + b"\x02\x01\x01" + b"2" * 200  # with an id and a property
    data += b"\xd0\0" + b"\x31\x04\0\x01b\0"  # PINGRESP, and an empty message
    async with connected() as (client, messages, _, _):
        for start in range(0, len(data), size):
            part = data[start : start + size]
            client.stream.get_buffer(-1)[: len(part)] = part
            client.stream.buffer_updated(len(part))
        await until(lambda: len(messages) == 3)
    assert messages == [
        Message("a", b"1", qos=0, retain=False, dup=False, mid=0),
        Message("µ", b"2" * 200, qos=1, retain=True, dup=True, mid=258),
        Message("b", b"", qos=0, retain=True, dup=False, mid=0),
    ]


@pytest.mark.parametrize(
    ("version", "data"),
    [
        (Version.V5, "30ffffffff01"),
        (Version.V5, "3000"),
        (Version.V5, "30040009 6100"),
        (Version.V5, "30050001 6107 31"),
        (Version.V311, "30040009 6131"),
        (Version.V311, "32040001 6100"),
        (Version.V5, "e00380 01ff"),
        (Version.V5, "1000"),
    ],
    ids=["length", "empty", "topic", "properties", "topic in 3.1.1", "packet id", "property", "kind"],
)
async def test_a_malformed_packet_ends_the_connection_and_nothing_after_it_counts(version, data):
    async with connected(version) as (client, messages, _, writer):
        writer.write(bytes.fromhex(data) + b"\x30\x05\0\x01a\0" + b"1")
        with pytest.raises(MalformedPacketError):
            await client.until_lost()
    assert messages == []


@pytest.mark.parametrize(
    ("connack", "error", "text"),
    [
        (b"\x20\x02\0\x01", ConnectRefusedError, "Unsupported protocol version"),
        (b"\x20\x02\0\x04", ConnectRefusedError, "Bad user name or password"),
        (b"\x20\x03\0\xfe\0", ConnectRefusedError, "reason code 254"),
        (b"\x20\0", ConnectionAbortedError, None),
        (b"HTTP/1.1 400 Bad Request\r\n" * 9, ConnectionAbortedError, None),
    ],
    ids=["old broker", "password", "unknown code", "empty", "web server"],
)
async def test_a_login_that_fails(connack, error, text):
    with pytest.raises(error, match=text):
        async with connected(connack=connack):
            pass


async def test_a_message_at_qos_2_is_completed_after_its_reader_has_acknowledged_it():
    async with connected(Version.V311) as (client, messages, reader, writer):
        writer.write(b"\x34\x06\0\x01a\0\x07" + b"1")
        (message,) = await until(lambda: messages)
        client.acknowledge(message.mid, message.qos)
        assert await reader.readexactly(4) == b"\x50\x02\0\x07"
        writer.write(b"\x62\x02\0\x07")
        assert await reader.readexactly(4) == b"\x70\x02\0\x07"


async def test_packet_ids_wrap_round_without_0():
    async with connected() as (client, *_):
        assert [client.publish_confirmed("a", b"", False) for _ in range(65_536)][-2:] == [65_535, 1]


async def test_what_the_follower_had_by_the_time_of_a_read_comes_before_anything_that_the_read_starts():
    loop, heard = asyncio.get_running_loop(), []
    (samples, their_broker), (labs, its_broker) = socket.socketpair(), socket.socketpair()

    class Overtaking(PacketStream):
        def get_buffer(self, sizehint):
            its_broker.send(packet(3, b"lab"))  # too late for this turn of the loop to see it
            return super().get_buffer(sizehint)

    first = Overtaking(lambda *_: loop.call_soon(heard.append, b"scan"), lambda _: None)
    first.follower = PacketStream(lambda _, body: heard.append(body), lambda _: None)
    with their_broker, its_broker:
        await loop.create_connection(lambda: first, sock=samples)
        await loop.create_connection(lambda: first.follower, sock=labs)
        their_broker.send(packet(3, b"sample"))
        await until(lambda: len(heard) == 2)
        first.abort()
        first.follower.abort()
    assert heard == [b"lab", b"scan"]
