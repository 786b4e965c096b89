"""MQTT packets over a socket, with many packets to each read and each write."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import cast

from paho.mqtt.packettypes import PacketTypes

from estimand.links.mqtt.packets import find_part, packet

MAX_READ_BYTES = 32 << 10  # then the event loop has its turn
PINGS_PER_KEEPALIVE = 2  # so that one which a busy loop sends late is still in time


class PacketStream(asyncio.BufferedProtocol):
    """Hands each packet's first byte and body to `on_packet`. `on_end` hears why the connection is of no more use."""

    transport: asyncio.Transport

    def __init__(self, on_packet: Callable[[int, bytes], None], on_end: Callable[[Exception], None]) -> None:
        self.read_delay = 0.0
        """For how many seconds packets may gather after each read."""
        self.follower: PacketStream | None = None
        """All that had arrived there by the time of a read here is handed on together with that read."""
        self.closed = asyncio.Event()
        self._on_packet = on_packet
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._buffer = memoryview(bytearray(MAX_READ_BYTES))
        self._reads: deque[bytes] = deque()
        self._incomplete = bytearray()
        self._unsent: list[bytes] = []
        self._pings_in_silence = 0

    def send(self, packet: bytes) -> None:
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent.append(packet)

    @property
    def has_unsent(self) -> bool:
        return not self.closed.is_set() and bool(self._unsent or self.transport.get_write_buffer_size())

    def keep_alive(self, seconds: float) -> None:
        """Give up after twice this without a byte. That is counted in pings, so a freeze of our own does not count."""
        self._loop.call_later(seconds / PINGS_PER_KEEPALIVE, self._ping, seconds)

    def _ping(self, keepalive: float) -> None:
        if self.closed.is_set():
            return
        self._pings_in_silence += 1
        if self._pings_in_silence >= 2 * PINGS_PER_KEEPALIVE:
            self._on_end(TimeoutError())
            return
        self.send(packet(PacketTypes.PINGREQ))
        self.keep_alive(keepalive)

    def abort(self) -> None:
        """Nothing more is sent or handed on."""
        if not self.closed.is_set():
            self.closed.set()
            self.transport.abort()

    # asyncio's callbacks

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._pings_in_silence = 0
        self._reads.append(bytes(self._buffer[:nbytes]))
        self._loop.call_later(0, self._take_next_read)  # a timer runs once every socket has been looked at again

    def connection_lost(self, exc: Exception | None) -> None:
        self._take_all_reads()  # the broker's last packet may say why
        self.closed.set()
        self._on_end(ConnectionError("the connection was closed"))

    def _take_next_read(self) -> None:
        if not self._reads:
            return
        data = self._reads.popleft()
        self._take(data)
        if self.follower:
            self.follower._take_all_reads()
        # Where a packet has made us send more, a pause would hold up the answer.
        if self.read_delay and len(data) < MAX_READ_BYTES and not self._unsent and not self.closed.is_set():
            self.transport.pause_reading()
            self._loop.call_later(self.read_delay, self._resume_reading)

    def _resume_reading(self) -> None:
        if not self.closed.is_set():
            self.transport.resume_reading()

    def _take_all_reads(self) -> None:
        while self._reads:
            self._take(self._reads.popleft())

    def _take(self, data: bytes) -> None:
        received, start = self._incomplete, 0
        received += data
        try:
            while not self.closed.is_set() and (body := find_part(received, start + 1)):
                self._on_packet(received[start], bytes(received[body]))
                start = body.stop
        except Exception as error:  # from the handler, or from a packet that cannot be read
            self._on_end(error)
            self.abort()
        del received[:start]

    def _flush(self) -> None:
        packets, self._unsent = self._unsent, []
        if not self.closed.is_set():
            self.transport.write(b"".join(packets))
