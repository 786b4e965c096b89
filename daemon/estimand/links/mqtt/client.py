"""One connection to a broker. All use of aiomqtt's and paho's private attributes is in this file.

aiomqtt and its paho client open the connection, keep it alive and handle every answer. Messages go past them, in
bunches: they would acknowledge a lab before we have stored it, hide a refused publish, and take most of the CPU.
"""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from typing import Any

import aiomqtt
from cryptography import x509
from paho.mqtt import client as paho
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from estimand.config.protocols.mqtt import MqttConnection
from estimand.links.health import LinkHealth
from estimand.links.mqtt.packets import PING_ANSWER, Message, Packets
from estimand.links.mqtt.security import tls_context
from estimand.links.secrets import read_password

TIMEOUT = 3.0
KEEPALIVE = 4  # a frozen broker is noticed after twice this
FAREWELL = 0.8  # for each of its two steps
SESSION_EXPIRY = 30 * 86400
MAX_PACKET = 4 << 20
MAX_IN_FLIGHT = 100
TOPICS_A_REQUEST = 200
MAX_AT_ONCE = 1 << 16  # bytes read before the loop has its turn; more than a TLS record, so none is left half read

Version = aiomqtt.ProtocolVersion

# We say what went wrong in the engineer's words, and at a bounded rate; aiomqtt does neither.
logging.getLogger("mqtt").setLevel(logging.CRITICAL)


class Client(aiomqtt.Client):
    def __init__(
        self,
        connection: MqttConnection,
        health: LinkHealth,
        on_message: Callable[["Client", Message], None],
        identifier: str,
        persistent: bool,
        will: aiomqtt.Will | None,
        version: Version,
    ) -> None:
        modern = version == Version.V5
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.SessionExpiryInterval = SESSION_EXPIRY if persistent else 0
        properties.MaximumPacketSize = MAX_PACKET
        properties.ReceiveMaximum = MAX_IN_FLIGHT
        super().__init__(
            connection.host,
            connection.port,
            username=connection.username,
            password=read_password(connection),
            tls_context=tls_context(connection, health),
            identifier=identifier,
            protocol=version,
            will=will,
            clean_session=None if modern else not persistent,
            clean_start=not persistent if modern else paho.MQTT_CLEAN_START_FIRST_ONLY,
            properties=properties if modern else None,
            timeout=TIMEOUT,
            keepalive=KEEPALIVE,
            max_inflight_messages=0,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        self.version, self.paho = version, self._client
        self.paho.manual_ack_set(True)
        self.paho.disable_logger()
        self.paho.connect_timeout = TIMEOUT
        self.on_message = on_message
        self.window = 20
        """How many publishes may await their acknowledgement."""
        self.rest = 0.0
        """For how long messages may gather after each read."""
        self.sibling: Client | None = None
        """Read after each read here, so that our messages never get ahead of earlier ones of its own."""
        self._packets, self._unsent = Packets(modern), list[bytes]()
        self._lost: asyncio.Future[Exception] = self._loop.create_future()
        self._answered = asyncio.Event()

    @property
    def sending(self) -> bool:
        return bool(self._unsent) or self.paho.want_write()

    def send(self, topic: str, payload: bytes) -> None:
        """At QoS 0. All that is sent in one turn of the loop leaves together."""
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent.append(self._packets.write(topic, payload))

    def send_confirmed(self, topic: str, payload: bytes, retain: bool) -> int:
        """At QoS 1; gives the number by which `paho.on_publish` will name the answer."""
        self._flush()
        return self.paho.publish(topic, payload, 1, retain).mid

    async def subscribe_all(self, topics: dict[str, int]) -> dict[str, str]:
        """Subscribe to each topic at its QoS; returns why any was refused."""
        wanted, refused = list(topics.items()), {}
        for start in range(0, len(wanted), TOPICS_A_REQUEST):
            chunk = wanted[start : start + TOPICS_A_REQUEST]
            for (topic, _), code in zip(chunk, await self.subscribe(chunk), strict=True):
                if isinstance(code, ReasonCode) and code.is_failure:
                    refused[topic] = f"the broker refused the subscription to {topic} ({code})"
        return refused

    async def until_lost(self) -> None:
        raise await asyncio.shield(self._lost)

    def fail(self, error: Exception) -> None:
        if not self._lost.done():
            self._lost.set_result(error)

    def server_expiry(self) -> float | None:
        sock = self.paho.socket()
        certificate = sock.getpeercert(binary_form=True) if isinstance(sock, ssl.SSLSocket) else None
        return x509.load_der_x509_certificate(certificate).not_valid_after_utc.timestamp() if certificate else None

    def abort(self) -> None:
        """Close the socket without a word, so that the broker sends our will."""
        self.paho._sock_close()
        if not self._connected.cancel() and not self._connected.cancelled():
            self._connected.exception()  # seen, or asyncio would log it

    async def leave(self) -> None:
        """Disconnect after the broker has read all that we sent."""
        if self._lost.done():
            return
        # A socket that is closed with input unread is reset, and the broker then drops what it has yet to read.
        self._flush()
        self._answered.clear()
        self.paho._send_pingreq()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._answered.wait(), FAREWELL)
        self.paho.disconnect()
        await asyncio.wait([self._lost], timeout=FAREWELL)

    def _on_connect(self, client: Any, userdata: Any, flags: Any, reason_code: Any, properties: Any = None) -> None:
        self.window = min(getattr(properties, "ReceiveMaximum", self.window), MAX_IN_FLIGHT)
        super()._on_connect(client, userdata, flags, reason_code, properties)

    def _on_disconnect(self, client: Any, userdata: Any, flags: Any, reason_code: Any, properties: Any = None) -> None:
        # Before the broker's answer, aiomqtt would sit out its timeout.
        if not self._connected.done():
            self._connected.set_exception(ConnectionAbortedError())
        elif reason_code == "Keep alive timeout":
            self.fail(TimeoutError())
        elif reason_code == "Session taken over":
            self.fail(ConnectionError("another client has the same id; give each its own 'client_id'"))
        else:
            cause = f" ({reason_code})" if flags.is_disconnect_packet_from_server else ""
            self.fail(ConnectionError(f"the connection was closed{cause}"))

    def _on_socket_open(self, client: Any, userdata: Any, sock: Any) -> None:
        self._loop.call_soon_threadsafe(self._listen)
        self._loop.call_soon_threadsafe(self._keep_alive)

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        # aiomqtt's version would watch the descriptor even if the socket has closed meanwhile.
        def watch() -> None:
            if client.socket() is sock:
                self._loop.add_writer(sock.fileno(), client.loop_write)

        self._loop.call_soon_threadsafe(watch)

    def _keep_alive(self) -> None:
        if self.paho.loop_misc() == MQTTErrorCode.MQTT_ERR_SUCCESS:
            self._loop.call_later(0.25, self._keep_alive)

    def _listen(self) -> None:
        if sock := self.paho.socket():
            self._loop.add_reader(sock.fileno(), self._read_and_rest)

    def _read_and_rest(self) -> None:
        may_rest = self._read()
        if self.sibling:
            self.sibling._read()
        if self.rest and may_rest and (sock := self.paho.socket()):
            self._loop.remove_reader(sock.fileno())
            self._loop.call_later(self.rest, self._listen)

    def _read(self) -> bool:
        """Says whether all that has come is read, and was messages: an answer is often followed by the next."""
        taken, only_messages = 0, True
        try:
            while taken < MAX_AT_ONCE and (chunk := self._next_chunk()):
                taken += len(chunk)
                self.paho._last_bytes_received = time.monotonic()
                for packet in self._packets.read(chunk):
                    if isinstance(packet, Message):
                        self.on_message(self, packet)
                    else:
                        only_messages = False
                        self._hand_to_paho(packet)
            if taken < MAX_AT_ONCE:
                self.paho._loop_rc_handle(MQTTErrorCode.MQTT_ERR_CONN_LOST)
        except BlockingIOError:
            return only_messages
        except Exception as error:
            self.fail(error)
        return False

    def _next_chunk(self) -> bytes:
        """Empty once the connection has ended."""
        try:
            return paho.Client._sock_recv(self.paho, MAX_AT_ONCE)
        except BlockingIOError:
            raise
        except OSError:
            return b""

    def _hand_to_paho(self, packet: bytes) -> None:
        if packet == PING_ANSWER:
            self._answered.set()
        self.paho._sock_recv = BytesIO(packet).read  # type: ignore[assignment,method-assign]
        self.paho._loop_rc_handle(self.paho._packet_read())

    def _flush(self) -> None:
        if self._unsent:
            packets, self._unsent = b"".join(self._unsent), []
            self.paho._packet_queue(0, packets, 0, 0)
