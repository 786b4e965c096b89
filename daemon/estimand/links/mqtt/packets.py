"""MQTT's PUBLISH packet, and the cutting of a stream into packets (section 2 and 3.3 of versions 3.1.1 and 5).

paho takes several times as long over a message, with a lock and a system call for each part of it.
"""

from collections.abc import Iterator
from typing import NamedTuple

PUBLISH = 0x30
PING_ANSWER = b"\xd0\x00"


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool
    qos: int
    mid: int
    dup: bool


class Packets:
    """For one connection. In version 5 a message has properties; we send none and need none."""

    def __init__(self, has_properties: bool) -> None:
        self._properties = b"\0" * has_properties
        self._unread = bytearray()

    def read(self, chunk: bytes) -> Iterator[Message | bytes]:
        """The packets that this chunk completes; any but a message stays as it came. Raises ValueError."""
        data = self._unread
        data += chunk
        while (head := _length(data, 1)) and (end := head[0] + head[1]) <= len(data):
            packet = bytes(data[:end])
            del data[:end]
            yield self._message(packet, head[1]) if packet[0] & 0xF0 == PUBLISH else packet

    def write(self, topic: str, payload: bytes) -> bytes:
        """At QoS 0, and not retained."""
        name = topic.encode()
        head, rest = bytearray([PUBLISH]), 2 + len(name) + len(self._properties) + len(payload)
        while rest > 0x7F:
            head.append(rest & 0x7F | 0x80)
            rest >>= 7
        head.append(rest)
        return b"".join((head, len(name).to_bytes(2), name, self._properties, payload))

    def _message(self, packet: bytes, at: int) -> Message:
        flags, end = packet[0], at + 2 + int.from_bytes(packet[at : at + 2])
        topic, qos, mid = packet[at + 2 : end].decode(errors="replace"), flags >> 1 & 3, 0
        if qos:
            mid, end = int.from_bytes(packet[end : end + 2]), end + 2
        if self._properties:
            end = sum(_length(packet, end) or (len(packet), 1))
        if end > len(packet):
            raise ValueError("the broker sent a malformed message")
        return Message(topic, packet[end:], bool(flags & 1), qos, mid, bool(flags & 8))


def _length(data: bytes | bytearray, at: int) -> tuple[int, int] | None:
    """A variable byte integer and where it ends; None where the data end first."""
    length = shift = 0
    while at < len(data):
        length |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return length, at
        if shift == 28:
            raise ValueError("the broker sent a malformed packet")
    return None
