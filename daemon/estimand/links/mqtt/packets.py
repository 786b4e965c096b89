"""The packets of MQTT 3.1.1 and 5 that a client sends and gets, as in chapters 2 and 3 of each standard.

paho supplies MQTT 5's properties and reason codes. Its client is not used, since it takes 60 µs for a message in and
one out: it reads each packet with four system calls, and builds a table of all properties for each message.
"""

from enum import IntEnum
from typing import NamedTuple

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

FIRST_FAILURE = 128  # of the reason codes; it is also "unspecified error"
REFUSALS_OF_3_1_1 = {1: 132, 2: 133, 3: 136, 4: 134, 5: 135}
"""Each with its number in MQTT 5."""


class MalformedPacketError(ConnectionError):
    """A packet breaks the standard, so nothing after it can be trusted."""

    def __init__(self) -> None:
        super().__init__("the broker sent a packet that cannot be read")


class Version(IntEnum):
    """The protocol level in CONNECT."""

    V311 = 4
    V5 = 5


class Will(NamedTuple):
    """What the broker publishes if we vanish."""

    topic: str
    payload: bytes
    qos: int
    retain: bool


class Message(NamedTuple):
    """A PUBLISH from the broker. Its properties are not read, so none of them can make it unreadable."""

    topic: str
    payload: bytes
    qos: int
    retain: bool
    dup: bool
    mid: int
    """The packet id; 0 at QoS 0."""


class Verdict(NamedTuple):
    """What a CONNACK or a DISCONNECT says."""

    code: int
    properties: Properties


class Codec:
    """Writes whole packets, and reads the bodies of the broker's. Reading may raise MalformedPacketError."""

    def __init__(self, version: Version) -> None:
        self._version = version
        self._is_v5 = version == Version.V5
        self._no_properties = b"\0" if self._is_v5 else b""

    def connect(
        self,
        client_id: str,
        keepalive: int,
        clean: bool,
        properties: Properties,
        will: Will | None,
        username: str | None,
        password: str | None,
    ) -> bytes:
        flags, payload = clean << 1, _sized(client_id.encode())
        if will:
            flags |= 0x04 | will.qos << 3 | will.retain << 5
            payload += self._no_properties + _sized(will.topic.encode()) + _sized(will.payload)
        if username is not None:
            flags |= 0x80
            payload += _sized(username.encode())
            if password is not None:
                flags |= 0x40
                payload += _sized(password.encode())
        head = _sized(b"MQTT") + bytes([self._version, flags]) + keepalive.to_bytes(2)
        packed = properties.pack() if self._is_v5 else b""  # type: ignore[no-untyped-call]
        return packet(PacketTypes.CONNECT, head + packed + payload)

    def publish(self, topic: str, payload: bytes, retain: bool, mid: int = 0) -> bytes:
        """At QoS 1 if it has a packet id."""
        body = b"".join((_sized(topic.encode()), mid.to_bytes(2) if mid else b"", self._no_properties, payload))
        return packet(PacketTypes.PUBLISH, body, (2 if mid else 0) | retain)

    def subscribe(self, mid: int, topics: list[str], qos: int) -> bytes:
        filters = b"".join(_sized(topic.encode()) + bytes([qos]) for topic in topics)
        return packet(PacketTypes.SUBSCRIBE, mid.to_bytes(2) + self._no_properties + filters, flags=2)

    def unsubscribe(self, mid: int, topic: str) -> bytes:
        return packet(PacketTypes.UNSUBSCRIBE, mid.to_bytes(2) + self._no_properties + _sized(topic.encode()), flags=2)

    def read_connack(self, body: bytes) -> tuple[bool, Verdict]:
        """With whether the session is present. An older broker refuses version 5 in its own version."""
        if len(body) < 2:
            raise MalformedPacketError
        code = REFUSALS_OF_3_1_1.get(body[1], FIRST_FAILURE) if 0 < body[1] < FIRST_FAILURE else body[1]
        return bool(body[0] & 1), Verdict(code, _read_properties(PacketTypes.CONNACK, body[2:]))

    def read_disconnect(self, body: bytes) -> Verdict:
        return Verdict(body[0] if body else 0, _read_properties(PacketTypes.DISCONNECT, body[1:]))

    def read_publish(self, flags: int, body: bytes) -> Message:
        topic_end, qos = 2 + int.from_bytes(body[:2]), flags >> 1 & 3
        mid, position = (int.from_bytes(body[topic_end : topic_end + 2]), topic_end + 2) if qos else (0, topic_end)
        payload = self._after_properties(body, position)
        return Message(body[2:topic_end].decode(errors="replace"), payload, qos, bool(flags & 1), bool(flags & 8), mid)

    def read_puback(self, body: bytes) -> tuple[int, int]:
        """The packet id and the reason code."""
        return int.from_bytes(body[:2]), body[2] if len(body) > 2 else 0

    def read_suback(self, body: bytes) -> tuple[int, bytes]:
        """The packet id, and each filter's QoS or reason code."""
        return int.from_bytes(body[:2]), self._after_properties(body, 2)

    def _after_properties(self, body: bytes, position: int) -> bytes:
        if self._is_v5:
            if not (properties := find_part(body, position)):
                raise MalformedPacketError
            return body[properties.stop :]
        if position > len(body):
            raise MalformedPacketError
        return body[position:]


def packet(kind: int, body: bytes = b"", flags: int = 0) -> bytes:
    head, length = [kind << 4 | flags], len(body)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    head.append(length)
    return bytes(head) + body


def find_part(data: bytes | bytearray, position: int) -> slice | None:
    """Where the part lies whose length stands at `position`, as a Variable Byte Integer; None if `data` ends first."""
    length, size = 0, len(data)
    for shift in (0, 7, 14, 21):
        if position >= size:
            return None
        byte = data[position]
        position += 1
        length |= (byte & 0x7F) << shift
        if byte < 0x80:
            return slice(position, position + length) if position + length <= size else None
    raise MalformedPacketError


def reason_text(kind: int, code: int) -> str:
    try:
        return str(ReasonCode(kind, identifier=code))
    except (KeyError, ValueError):
        return f"reason code {code}"


def _sized(data: bytes) -> bytes:
    return len(data).to_bytes(2) + data


def _read_properties(kind: int, data: bytes) -> Properties:
    properties = Properties(kind)  # type: ignore[no-untyped-call]
    if data:
        try:
            properties.unpack(data)  # type: ignore[no-untyped-call]
        except Exception as error:  # paho has several kinds
            raise MalformedPacketError from error
    return properties
