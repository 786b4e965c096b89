"""One connection to a broker.

aiomqtt opens the connection and subscribes. Messages pass directly through the paho client inside it, because aiomqtt
would acknowledge a lab result before we have stored it, hide a refused publish, and take several times the CPU. That
client and its keep-alive are the only private names used here. `paho_socket.py` drives its socket.
"""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import aiomqtt
from cryptography import x509
from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from estimand.config.protocols.mqtt import MqttConnection
from estimand.links.health import LinkHealth
from estimand.links.mqtt.limits import MAX_IN_FLIGHT, SESSION_EXPIRY_SECONDS, BrokerLimits
from estimand.links.mqtt.paho_socket import PahoSocket
from estimand.links.mqtt.security import tls_context
from estimand.links.secrets import read_password
from estimand.words import printable

TIMEOUT_SECONDS = 3.0
KEEPALIVE_SECONDS = 4  # a frozen broker is noticed after twice this
DISCONNECT_TIMEOUT_SECONDS = 1.6
# The broker silently drops what is larger. Even a Sparkplug birth that we do not use must arrive, for its number.
MAX_PACKET_BYTES = 16 << 20
MAX_REQUESTS_AT_ONCE = 25  # SUBSCRIBEs that await their answer
MAX_STATED_LENGTH = 200  # of a broker's own words in our messages

Version = aiomqtt.ProtocolVersion
Message = paho.MQTTMessage
MessageHandler = Callable[["MqttClient", Message], None]

# We say what went wrong in the engineer's words, and at a bounded rate; aiomqtt does neither.
logging.getLogger("mqtt").setLevel(logging.CRITICAL)


class UnreadablePacketError(ConnectionError):
    """paho refused a packet from the broker, and closed the connection."""


class ConnectRefusedError(ConnectionError):
    """The broker's CONNACK refused the connection. The message holds all that it said."""

    def __init__(self, reason: ReasonCode, properties: Properties) -> None:
        super().__init__(_stated_reason(reason, properties))
        self.code: int = reason.value


class BrokerDisconnectError(ConnectionError):
    """The broker ended the connection for a reason that it named, other than a second client with our id."""


class MqttClient:
    """A client for one attempt to connect, and for the connection that follows. It is never used twice."""

    def __init__(
        self,
        connection: MqttConnection,
        health: LinkHealth,
        on_message: MessageHandler,
        identifier: str,
        persistent: bool,
        will: aiomqtt.Will | None,
        version: Version,
        limits: BrokerLimits,
    ) -> None:
        self.version = version
        self.limits = limits
        """Under MQTT 5, those of the CONNACK replace the ones given."""
        self.session_present = False
        """Whether the broker still had a session under our id."""
        self.downgraded: set[str] = set()
        """The topics that were granted at a lower QoS than we asked for."""
        self.on_acknowledged: Callable[[int, ReasonCode], None] = lambda _mid, _reason: None
        """Gets the broker's answer to each `publish_confirmed`."""

        self._handle_message = on_message
        self._loop = asyncio.get_running_loop()
        self._lost: asyncio.Future[Exception] = self._loop.create_future()
        self._logged_in = False

        is_v5 = version == Version.V5
        self._aiomqtt = aiomqtt.Client(
            connection.host,
            connection.port,
            username=connection.username,
            password=read_password(connection),
            tls_context=tls_context(connection, health),
            identifier=identifier,
            protocol=version,
            will=will,
            clean_session=None if is_v5 else not persistent,
            clean_start=not persistent if is_v5 else paho.MQTT_CLEAN_START_FIRST_ONLY,
            properties=_connect_properties(persistent) if is_v5 else None,
            timeout=TIMEOUT_SECONDS,
            keepalive=KEEPALIVE_SECONDS,
            max_inflight_messages=0,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        self._paho = self._aiomqtt._client
        self._paho.manual_ack_set(True)
        self._paho.disable_logger()
        self._paho.connect_timeout = TIMEOUT_SECONDS
        self._tell_aiomqtt_of_login: Any = self._paho.on_connect
        self._paho.on_connect = self._on_connect
        self._paho.on_disconnect = self._on_disconnect
        self._paho.on_message = self._on_message
        self._paho.on_publish = self._on_publish
        self.socket = PahoSocket(self._paho, self._on_read_error)

    # Opening and closing

    async def connect(self) -> None:
        """Raises aiomqtt.MqttError, ConnectRefusedError, or ConnectionAbortedError if the broker hangs up first."""
        opening = asyncio.create_task(self._aiomqtt.__aenter__())

        def close_when_opened(_: object) -> None:
            with suppress(BaseException):
                opening.result()
            self.socket.close()

        try:
            outcomes: list[asyncio.Future[Any]] = [opening, self._lost]
            await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
            if self._lost.done():
                opening.cancel()  # aiomqtt would sit out its timeout
                raise self._lost.result()
            opening.result()
        except BaseException:
            # No cancellation stops aiomqtt's thread, which may yet open the socket.
            self._paho.on_message = None
            opening.add_done_callback(close_when_opened)
            raise

    async def disconnect(self) -> None:
        """Leave in order, and wait until the broker has read all that we sent."""
        if self.socket.sock is None or self._lost.done():
            return
        # paho closes its socket as soon as it has sent DISCONNECT. A socket that is closed with input unread is
        # reset, and the broker then drops what it has yet to read. A duplicate keeps it open until the broker's end.
        with suppress(OSError), socket.socket(fileno=os.dup(self.socket.sock.fileno())) as duplicate:
            duplicate.setblocking(False)
            self._paho.disconnect()
            async with asyncio.timeout(DISCONNECT_TIMEOUT_SECONDS):
                await asyncio.shield(self._lost)
                while await self._loop.sock_recv(duplicate, 1 << 16):
                    pass

    def fail(self, error: Exception) -> None:
        """Give the connection up; `until_lost` raises the first such error."""
        if not self._lost.done():
            self._lost.set_result(error)

    async def until_lost(self) -> None:
        raise await asyncio.shield(self._lost)

    def server_certificate_expiry(self) -> float | None:
        if not isinstance(self.socket.sock, ssl.SSLSocket):
            return None
        certificate = self.socket.sock.getpeercert(binary_form=True)
        return x509.load_der_x509_certificate(certificate).not_valid_after_utc.timestamp() if certificate else None

    # Requests

    async def subscribe(self, topics: list[str], qos: int) -> dict[str, str]:
        """Returns the topics that were refused, each with the reason."""
        causes = {topic: cause for topic in topics if (cause := self.limits.why_no_subscription(topic))}

        async def request(group: list[str]) -> None:
            codes = await self._aiomqtt.subscribe([(topic, qos) for topic in group])
            for topic, code in zip(group, codes, strict=True):
                assert isinstance(code, ReasonCode)
                if code.is_failure:
                    causes[topic] = str(code)
                elif code.value < qos:
                    self.downgraded.add(topic)

        groups = self.limits.subscribe_requests([topic for topic in topics if topic not in causes])
        for start in range(0, len(groups), MAX_REQUESTS_AT_ONCE):
            await asyncio.gather(*map(request, groups[start : start + MAX_REQUESTS_AT_ONCE]))
        return {topic: f"the broker refused the subscription to {topic} ({cause})" for topic, cause in causes.items()}

    def unsubscribe(self, topic: str) -> None:
        self._paho.unsubscribe(topic)

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        """At QoS 0."""
        self._paho.publish(topic, payload, 0, retain)

    def publish_confirmed(self, topic: str, payload: bytes, retain: bool) -> int:
        """At QoS 1. Returns the message id, by which `on_acknowledged` will name the answer."""
        return self._paho.publish(topic, payload, 1, retain).mid

    def acknowledge(self, mid: int, qos: int) -> None:
        """Let the broker forget a message that it sent us."""
        self._paho.ack(mid, qos)

    @property
    def has_unsent(self) -> bool:
        return self._paho.want_write()

    # paho's callbacks

    def _on_connect(self, client: Any, data: Any, flags: Any, reason: ReasonCode, properties: Any) -> None:
        if reason.is_failure:
            self.fail(ConnectRefusedError(reason, properties))
            return
        self._logged_in = True
        self.session_present = flags.session_present
        if self.version == Version.V5:
            self.limits = BrokerLimits.from_connack(properties)
        # paho has adopted the Server Keep Alive, if any, and 0 is none at all. A client may ping more often than that.
        self._paho._keepalive = min(self._paho.keepalive or KEEPALIVE_SECONDS, KEEPALIVE_SECONDS)
        self._tell_aiomqtt_of_login(client, data, flags, reason, properties)

    def _on_disconnect(self, _client: Any, _data: Any, flags: Any, reason: ReasonCode, properties: Any) -> None:
        if not self._logged_in:
            self.fail(ConnectionAbortedError())
        elif reason == "Session taken over":
            self.fail(ConnectionError("another client has the same id; give each its own 'client_id'"))
        elif flags.is_disconnect_packet_from_server:
            kind = BrokerDisconnectError if reason.is_failure and reason != "Unspecified error" else ConnectionError
            self.fail(kind(f"the broker closed the connection ({_stated_reason(reason, properties)})"))
        elif reason == "Keep alive timeout":
            self.fail(TimeoutError())
        elif reason == "Protocol error":
            self.fail(UnreadablePacketError("the broker sent a packet that cannot be read"))
        else:
            self.fail(ConnectionError("the connection was closed"))

    def _on_read_error(self, error: Exception) -> None:
        self.fail(error if self._logged_in else ConnectionAbortedError())

    def _on_message(self, _client: Any, _data: Any, message: Message) -> None:
        self._handle_message(self, message)

    def _on_publish(self, _client: Any, _data: Any, mid: int, reason: ReasonCode, _properties: Any) -> None:
        self.on_acknowledged(mid, reason)


def _stated_reason(reason: ReasonCode, properties: Properties) -> str:
    """We follow no Server Reference, since our password would go to a host that the config does not name."""
    text = str(reason)
    if detail := getattr(properties, "ReasonString", ""):
        text += f": {detail[:MAX_STATED_LENGTH]}"
    if other_server := getattr(properties, "ServerReference", ""):
        text += f"; it refers us to {other_server[:MAX_STATED_LENGTH]}, so put that in 'url' if you trust it"
    return printable(text)


def _connect_properties(persistent: bool) -> Properties:
    properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
    properties.SessionExpiryInterval = SESSION_EXPIRY_SECONDS if persistent else 0
    properties.MaximumPacketSize = MAX_PACKET_BYTES
    properties.ReceiveMaximum = MAX_IN_FLIGHT
    return properties
