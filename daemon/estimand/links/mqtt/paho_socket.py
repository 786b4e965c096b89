"""Drives a paho client's socket on the event loop, by paho's interface for an external loop.

paho says when its socket opens, closes or has something to send, and we call `loop_read`, `loop_write` and `loop_misc`.
"""

import asyncio
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from paho.mqtt import client as paho

KEEPALIVE_CHECK_SECONDS = 0.25
MAX_READS_AT_ONCE = 200  # then the event loop has its turn
READ_LEAD_SECONDS = 0.015  # before each multiple of `read_interval`, since scans fall on whole multiples


class PahoSocket:
    """`on_error` gets what a callback has raised, or paho for a packet that it cannot parse."""

    def __init__(self, client: paho.Client, on_error: Callable[[Exception], None]) -> None:
        self.sock: socket.socket | None = None
        """None unless it is open."""
        self.read_interval = 0.0
        """Above zero, messages gather and are read every so many seconds."""
        self.follower: PahoSocket | None = None
        """It is read after each read here, so that what had arrived there is not overtaken."""
        self._paho = client
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._poll = select.poll()
        self._next_read: asyncio.Handle | None = None
        client.on_socket_open = self._on_open
        client.on_socket_register_write = self._on_want_write
        client.on_socket_unregister_write = None
        client.on_socket_close = lambda *_: self._unwatch()

    def close(self) -> None:
        """Without DISCONNECT, so that the broker sends our will."""
        if sock := self.sock:
            self._unwatch()
            sock.close()

    def _on_open(self, _client: Any, _data: Any, sock: Any) -> None:
        self._loop.call_soon_threadsafe(self._watch, sock)

    def _on_want_write(self, _client: Any, _data: Any, _sock: Any) -> None:
        if threading.get_ident() == self._loop_thread:
            self._loop.call_soon(self._write)
        else:  # the thread that connects; to wake the loop costs a system call
            self._loop.call_soon_threadsafe(self._write)

    def _watch(self, sock: socket.socket) -> None:
        self.sock = sock
        self._poll.register(sock, select.POLLIN)
        self._resume_reading()
        self._keep_alive()

    def _unwatch(self) -> None:
        if self.sock:
            self._loop.remove_reader(self.sock.fileno())
            self._loop.remove_writer(self.sock.fileno())
            self.sock = None

    def _keep_alive(self) -> None:
        if self.sock:
            self._paho.loop_misc()
            self._loop.call_later(KEEPALIVE_CHECK_SECONDS, self._keep_alive)

    def _resume_reading(self) -> None:
        if self.sock:
            self._loop.add_reader(self.sock.fileno(), self._on_readable)

    def _on_readable(self) -> None:
        all_read = self._read()
        if self.follower:
            self.follower._read()
        # Where an acknowledgement has let more publishes go out, a pause would hold up theirs.
        if self.read_interval and all_read and self.sock and not self._paho.want_write():
            self._loop.remove_reader(self.sock.fileno())
            self._loop.call_later(-(time.time() + READ_LEAD_SECONDS) % self.read_interval, self._resume_reading)

    def _read(self) -> bool:
        """Returns whether all that has arrived is read."""
        if self._next_read:
            self._next_read.cancel()
        try:
            for _ in range(MAX_READS_AT_ONCE):
                if not self._has_input():
                    return True
                self._paho.loop_read()
        except Exception as error:
            self._on_error(error)
            self.close()
            return False
        # What TLS has already decrypted would not wake us again.
        self._next_read = self._loop.call_soon(self._on_readable)
        return False

    def _has_input(self) -> bool:
        if self.sock is None:
            return False
        if isinstance(self.sock, ssl.SSLSocket) and self.sock.pending():
            return True  # already decrypted, so the socket itself shows nothing
        return bool(self._poll.poll(0))

    def _write(self) -> None:
        if self.sock is None:
            return
        # paho would call this for each QoS 0 message too, and its arguments cost more to build than the message.
        on_publish, self._paho.on_publish = self._paho.on_publish, None
        with _corked(self.sock):
            self._paho.loop_write()
        self._paho.on_publish = on_publish
        if self.sock and self._paho.want_write():
            self._loop.add_writer(self.sock.fileno(), self._resume_writing)

    def _resume_writing(self) -> None:
        if self.sock:
            self._loop.remove_writer(self.sock.fileno())
            self._write()


@contextmanager
def _corked(sock: socket.socket) -> Iterator[None]:
    """paho sends each packet by itself. Inside, Linux joins them into full segments."""
    _set_cork(sock, True)
    try:
        yield
    finally:
        _set_cork(sock, False)


def _set_cork(sock: socket.socket, is_on: bool) -> None:
    with suppress(AttributeError, OSError):  # another system, or paho has closed the socket
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, is_on)
