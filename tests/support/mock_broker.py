"""An MQTT 5 broker that only answers, for what Mosquitto cannot be configured to say."""

import asyncio
from contextlib import suppress

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers


def packet(kind, body):
    return bytes([kind << 4]) + VariableByteIntegers.encode(len(body)) + body


def packed(kind, values):
    properties = Properties(kind)
    for name, value in values.items():
        setattr(properties, name, value)
    return properties.pack()


class MockBroker:
    """For an `async with` block. The keywords are the properties of its CONNACK, and `code` is its reason code.

    It hangs up on a SUBSCRIBE of more than 8 filters. With `disconnect`, it answers each with that reason code.
    """

    def __init__(self, code=0, disconnect=None, **properties):
        self.hung = False
        self.connects = 0
        self.filters = []
        self._code, self._disconnect, self._properties = code, disconnect, properties

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"mqtt://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _serve(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                head = await reader.readexactly(2)
                while head[-1] & 0x80:
                    head += await reader.readexactly(1)
                body = await reader.readexactly(VariableByteIntegers.decode(head[1:])[0])
                if not self.hung:
                    writer.write(self._answer(head[0] >> 4, body))
        writer.close()

    def _answer(self, kind, body):
        match kind:
            case PacketTypes.CONNECT:
                self.connects += 1
                properties = packed(PacketTypes.CONNACK, self._properties)
                return packet(PacketTypes.CONNACK, bytes([0, self._code]) + properties)
            case PacketTypes.SUBSCRIBE if self._disconnect:
                properties = packed(PacketTypes.DISCONNECT, self._properties)
                return packet(PacketTypes.DISCONNECT, bytes([self._disconnect]) + properties)
            case PacketTypes.SUBSCRIBE:
                return packet(PacketTypes.SUBACK, body[:3] + self._grant(body[3:]))
            case PacketTypes.PINGREQ:
                return packet(PacketTypes.PINGRESP, b"")
            case PacketTypes.DISCONNECT:
                raise ConnectionError
        return b""

    def _grant(self, filters):
        granted = b""
        while filters:
            end = 2 + int.from_bytes(filters[:2])
            self.filters.append(filters[2:end].decode())
            granted += bytes([filters[end] & 3])
            filters = filters[end + 1 :]
        if len(granted) > 8:
            raise ConnectionError
        return granted
