"""One connection to a broker: its login, subscriptions and publishes.

It never reconnects and never sends a packet twice, and a message is acknowledged only when its reader says so.
"""

import asyncio
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cryptography import x509
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from estimand.config.protocols.mqtt import MqttConnection
from estimand.links.mqtt.limits import MAX_IN_FLIGHT, SESSION_EXPIRY_SECONDS, BrokerLimits
from estimand.links.mqtt.packets import (
    FIRST_FAILURE,
    Codec,
    MalformedPacketError,
    Message,
    Verdict,
    Version,
    Will,
    packet,
    reason_text,
)
from estimand.links.mqtt.stream import PacketStream
from estimand.links.secrets import read_password
from estimand.words import printable

TIMEOUT_SECONDS = 3.0
KEEPALIVE_SECONDS = 4  # a frozen broker is noticed after twice this
DISCONNECT_TIMEOUT_SECONDS = 1.6
# The broker silently drops what is larger. Even a Sparkplug birth that we do not use must arrive, for its number.
MAX_PACKET_BYTES = 16 << 20
MAX_PACKET_ID = 0xFFFF
MAX_REQUESTS_AT_ONCE = 25  # SUBSCRIBEs that await their answer
MAX_STATED_LENGTH = 200  # of a broker's own words in our messages
SESSION_TAKEN_OVER = 142

MessageHandler = Callable[["MqttClient", Message], None]


class ConnectRefusedError(ConnectionError):
    """The broker's CONNACK refused the connection. The message holds all that it said."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(_stated_reason(PacketTypes.CONNACK, verdict))
        self.code = verdict.code


class BrokerDisconnectError(ConnectionError):
    """The broker ended the connection for a reason that it named, other than a second client with our id."""


class MqttClient:
    """A client for one attempt to connect, and for the connection that follows. It is never used twice."""

    def __init__(self, on_message: MessageHandler, version: Version, limits: BrokerLimits) -> None:
        self.version = version
        self.limits = limits
        """Under MQTT 5, those of the CONNACK replace the ones given."""
        self.session_present = False
        """Whether the broker still had a session under our id."""
        self.downgraded: set[str] = set()
        """The topics that were granted at a lower QoS than we asked for."""
        self.on_acknowledged: Callable[[int, str], None] = lambda _mid, _why_refused: None
        """Gets the broker's answer to each `publish_confirmed`. The text is empty if it took the message."""
        self.stream = PacketStream(self._on_packet, self.fail)
        self._on_message = on_message
        self._codec = Codec(version)
        self._loop = asyncio.get_running_loop()
        self._logged_in: asyncio.Future[None] = self._loop.create_future()
        self._lost: asyncio.Future[Exception] = self._loop.create_future()
        self._subacks: dict[int, asyncio.Future[bytes]] = {}
        self._last_mid = 0
        self._is_leaving = False

    # Opening and closing

    async def connect(
        self,
        connection: MqttConnection,
        tls: ssl.SSLContext | None,
        client_id: str,
        persistent: bool,
        will: Will | None,
    ) -> None:
        """Raises OSError, which is ConnectionAbortedError if the broker hangs up before it has answered."""
        properties, login = _connect_properties(persistent), (connection.username, read_password(connection))
        request = self._codec.connect(client_id, KEEPALIVE_SECONDS, not persistent, properties, will, *login)
        # Where a name has several addresses, asyncio's own attempt would merge their errors into a text.
        sock = await asyncio.to_thread(socket.create_connection, (connection.host, connection.port), TIMEOUT_SECONDS)
        async with asyncio.timeout(TIMEOUT_SECONDS):
            host = connection.host if tls else None
            await self._loop.create_connection(lambda: self.stream, sock=sock, ssl=tls, server_hostname=host)
        try:
            self.stream.send(request)
            await self._wait_for([self._logged_in])
        except BaseException:
            self.stream.abort()
            raise

    async def disconnect(self) -> None:
        """Leave in order. The broker hangs up first, or it might drop what it has yet to read of ours."""
        if not self._lost.done():
            self._is_leaving = True
            self.stream.send(packet(PacketTypes.DISCONNECT))
            with suppress(TimeoutError):
                async with asyncio.timeout(DISCONNECT_TIMEOUT_SECONDS):
                    await self.stream.closed.wait()

    def fail(self, error: Exception) -> None:
        """Give the connection up; `until_lost` raises the first such error."""
        if not self._lost.done():
            has_answered = self._logged_in.done() or isinstance(error, ConnectRefusedError)
            self._lost.set_result(error if has_answered else ConnectionAbortedError())

    async def until_lost(self) -> None:
        raise await asyncio.shield(self._lost)

    def server_certificate_expiry(self) -> float | None:
        tls = self.stream.transport.get_extra_info("ssl_object")
        certificate = tls and tls.getpeercert(binary_form=True)
        return x509.load_der_x509_certificate(certificate).not_valid_after_utc.timestamp() if certificate else None

    # Requests

    async def subscribe(self, topics: list[str], qos: int) -> dict[str, str]:
        """Returns the topics that were refused, each with the reason."""
        causes = {topic: cause for topic in topics if (cause := self.limits.why_no_subscription(topic))}
        groups = self.limits.subscribe_requests([topic for topic in topics if topic not in causes])
        for start in range(0, len(groups), MAX_REQUESTS_AT_ONCE):
            asked = {self._ask_for(group, qos): group for group in groups[start : start + MAX_REQUESTS_AT_ONCE]}
            await self._wait_for(list(asked))
            for answer, group in asked.items():
                if len(answer.result()) != len(group):
                    raise ConnectionError("the broker did not answer every part of a subscription")
                for topic, code in zip(group, answer.result(), strict=True):
                    if code >= FIRST_FAILURE:
                        causes[topic] = reason_text(PacketTypes.SUBACK, code)
                    elif code < qos:
                        self.downgraded.add(topic)
        return {topic: f"the broker refused the subscription to {topic} ({cause})" for topic, cause in causes.items()}

    def unsubscribe(self, topic: str) -> None:
        self._send(self._codec.unsubscribe(self._next_mid(), topic))

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        """At QoS 0."""
        self._send(self._codec.publish(topic, payload, retain))

    def publish_confirmed(self, topic: str, payload: bytes, retain: bool) -> int:
        """At QoS 1. Returns the message id, by which `on_acknowledged` will name the answer."""
        self._send(self._codec.publish(topic, payload, retain, mid := self._next_mid()))
        return mid

    def acknowledge(self, mid: int, qos: int) -> None:
        """Let the broker forget a message that it sent us. We ask for no QoS 2, but a broker may ignore that."""
        self._send(packet(PacketTypes.PUBACK if qos == 1 else PacketTypes.PUBREC, mid.to_bytes(2)))

    def _send(self, request: bytes) -> None:
        if not self._is_leaving:
            self.stream.send(request)

    def _next_mid(self) -> int:
        self._last_mid = self._last_mid % MAX_PACKET_ID + 1
        return self._last_mid

    def _ask_for(self, topics: list[str], qos: int) -> asyncio.Future[bytes]:
        mid = self._next_mid()
        self._subacks[mid] = self._loop.create_future()
        self._send(self._codec.subscribe(mid, topics, qos))
        return self._subacks[mid]

    async def _wait_for(self, answers: list[asyncio.Future[Any]]) -> None:
        """Raises if the connection is lost first, or if they take too long."""
        async with asyncio.timeout(TIMEOUT_SECONDS):
            for answer in answers:
                if not answer.done():
                    await asyncio.wait([answer, self._lost], return_when=asyncio.FIRST_COMPLETED)
                if not answer.done():
                    raise self._lost.result()

    # The broker's packets

    def _on_packet(self, first_byte: int, body: bytes) -> None:
        kind = first_byte >> 4
        if self._is_leaving:
            return
        if not self._logged_in.done():
            self._on_connack(kind, body)
        elif kind == PacketTypes.PUBLISH:
            self._on_message(self, self._codec.read_publish(first_byte, body))
        elif kind == PacketTypes.PUBACK:
            mid, code = self._codec.read_puback(body)
            self.on_acknowledged(mid, reason_text(kind, code) if code >= FIRST_FAILURE else "")
        elif kind == PacketTypes.SUBACK:
            mid, codes = self._codec.read_suback(body)
            if answer := self._subacks.pop(mid, None):
                answer.set_result(codes)
        elif kind == PacketTypes.PUBREL:
            self._send(packet(PacketTypes.PUBCOMP, body[:2]))
        elif kind == PacketTypes.DISCONNECT:
            raise _disconnect_error(self._codec.read_disconnect(body))
        elif kind not in (PacketTypes.PINGRESP, PacketTypes.UNSUBACK):
            raise MalformedPacketError

    def _on_connack(self, kind: int, body: bytes) -> None:
        if kind != PacketTypes.CONNACK:
            raise MalformedPacketError
        self.session_present, verdict = self._codec.read_connack(body)
        if verdict.code:
            raise ConnectRefusedError(verdict)
        if self.version == Version.V5:
            self.limits = BrokerLimits.from_connack(verdict.properties)
        # A Server Keep Alive of 0 is none at all. A client may ping more often than it is asked to.
        asked = getattr(verdict.properties, "ServerKeepAlive", 0) or KEEPALIVE_SECONDS
        self.stream.keep_alive(min(asked, KEEPALIVE_SECONDS))
        self._logged_in.set_result(None)


def _disconnect_error(verdict: Verdict) -> ConnectionError:
    if verdict.code == SESSION_TAKEN_OVER:
        return ConnectionError("another client has the same id; give each its own 'client_id'")
    kind = BrokerDisconnectError if verdict.code > FIRST_FAILURE else ConnectionError
    return kind(f"the broker closed the connection ({_stated_reason(PacketTypes.DISCONNECT, verdict)})")


def _stated_reason(kind: int, verdict: Verdict) -> str:
    """We follow no Server Reference, since our password would go to a host that the config does not name."""
    text = reason_text(kind, verdict.code)
    if detail := getattr(verdict.properties, "ReasonString", ""):
        text += f": {detail[:MAX_STATED_LENGTH]}"
    if other_server := getattr(verdict.properties, "ServerReference", ""):
        text += f"; it refers us to {other_server[:MAX_STATED_LENGTH]}, so put that in 'url' if you trust it"
    return printable(text)


def _connect_properties(persistent: bool) -> Properties:
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.SessionExpiryInterval = SESSION_EXPIRY_SECONDS if persistent else 0
    properties.MaximumPacketSize = MAX_PACKET_BYTES
    properties.ReceiveMaximum = MAX_IN_FLIGHT
    return properties
