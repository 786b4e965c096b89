"""Opens connections to a broker, and says in the engineer's words why one failed."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

import aiomqtt

from estimand.config.protocols.mqtt import MqttConnection, MqttTlsConnection
from estimand.errors import InputError
from estimand.links.health import LinkHealth
from estimand.links.mqtt.client import ConnectRefusedError, MessageHandler, MqttClient, UnreadablePacketError, Version
from estimand.links.mqtt.limits import BrokerLimits
from estimand.links.mqtt.security import explain_tls

# MQTT 5's reason codes; paho gives those of 3.1.1 the same numbers.
VERSION_REFUSALS = range(128, 133)  # from "unspecified error" to "unsupported protocol version"
BAD_CLIENT_ID = 133
BAD_LOGIN = 134
NOT_AUTHORIZED = 135
BROKER_BUSY = (136, 137, 156)  # server unavailable; server busy; use another server for now
RETAIN_NOT_SUPPORTED = 154
QOS_NOT_SUPPORTED = 155

CONNECT_ERRORS = (aiomqtt.MqttError, ConnectRefusedError, ConnectionAbortedError)


class Connector:
    """Speaks MQTT 5, which reports a refused publish, or else 3.1.1."""

    def __init__(self, connection: MqttConnection, health: LinkHealth) -> None:
        self._connection = connection
        self._health = health
        self._broker_knows_v5 = False
        self._skip_v5 = False
        self._limits = BrokerLimits()
        """Those of the last connection. They still hold if the next is in 3.1.1, which does not name them."""

    @asynccontextmanager
    async def connect(
        self,
        on_message: MessageHandler,
        client_id: str,
        *,
        persistent: bool = False,
        will: aiomqtt.Will | None = None,
        version: Version | None = None,
    ) -> AsyncIterator[MqttClient]:
        """A connected client, in the given version or else the newest that works."""
        if version:
            versions = [version]
        elif self._skip_v5:
            versions = [Version.V311]
        else:
            versions = [Version.V5, Version.V311]
        for attempt in versions:
            try:
                client = await self._open(on_message, client_id, persistent, will, attempt)
                break
            except CONNECT_ERRORS as error:
                if attempt == versions[-1] or not self._broker_may_lack_v5(error):
                    raise _explained(error, self._connection, will) from None
        self._broker_knows_v5 = client.version == Version.V5
        self._limits = client.limits
        self._skip_v5 = False
        try:
            if expiry := client.server_certificate_expiry():
                self._health.certificates["server"] = expiry
            yield client
        except aiomqtt.MqttError as error:
            raise _explained(error, self._connection, will) from None
        except UnreadablePacketError:
            # paho refuses some properties that brokers pass on, such as text with a byte order mark. A queued or
            # retained message would end every connection in turn, but in 3.1.1 it comes without its properties.
            self._skip_v5 = client.version == Version.V5
            if self._skip_v5:
                self._health.log("the connection", "a message cannot be read in MQTT 5; the next connection uses 3.1.1")
            raise
        finally:
            client.socket.close()

    async def _open(
        self, on_message: MessageHandler, client_id: str, persistent: bool, will: aiomqtt.Will | None, version: Version
    ) -> MqttClient:
        """The will goes out before the broker has named its limits, so only a refusal shows what it must give up."""
        limits = BrokerLimits() if version == Version.V5 else self._limits
        while True:
            will = will and replace(will, qos=min(will.qos, limits.max_qos), retain=will.retain and limits.retains)
            client = MqttClient(
                self._connection, self._health, on_message, client_id, persistent, will, version, limits
            )
            try:
                await client.connect()
            except ConnectRefusedError as error:
                if error.code == RETAIN_NOT_SUPPORTED and will and will.retain:
                    limits = limits._replace(retains=False)
                elif error.code == QOS_NOT_SUPPORTED and will and will.qos:
                    limits = limits._replace(max_qos=0)
                else:
                    raise
            else:
                return client

    def _broker_may_lack_v5(self, error: Exception) -> bool:
        """An older broker refuses version 5 with one code or another, hangs up, or misreads it and waits for more."""
        if isinstance(error, ConnectRefusedError):
            return error.code in VERSION_REFUSALS
        if isinstance(error, ConnectionAbortedError):
            return True
        return isinstance(error.__context__, TimeoutError) and not self._broker_knows_v5


def _explained(error: Exception, connection: MqttConnection, will: aiomqtt.Will | None) -> Exception:
    if isinstance(error, ConnectRefusedError):
        return _explained_refusal(error, connection, will)
    inner = error.__context__
    if isinstance(inner, ssl.SSLCertVerificationError):
        return InputError(f"{connection.url}: {explain_tls(inner, connection)}")
    if isinstance(inner, ssl.SSLError):
        return ConnectionError(explain_tls(inner, connection))
    if isinstance(error, ConnectionAbortedError):
        uses_tls = isinstance(connection, MqttTlsConnection)
        needs = "a client certificate that it trusts, in 'certificate_file'" if uses_tls else "mqtts://"
        # That is how a broker of 3.1.1 refuses a will.
        or_will = ", or refuse the retained will of 'status_topic'" if will else ""
        return ConnectionError(f"the broker hung up before the login; it may require {needs}{or_will}")
    return inner if isinstance(inner, OSError) else ConnectionError(str(error))


def _explained_refusal(error: ConnectRefusedError, connection: MqttConnection, will: aiomqtt.Will | None) -> Exception:
    if error.code in BROKER_BUSY or error.code in VERSION_REFUSALS:
        return ConnectionError(f"the broker refused the connection ({error})")
    what = "the connection"
    if error.code in (BAD_LOGIN, NOT_AUTHORIZED):
        what = f"the password of '{connection.username}'" if connection.username else "a login without 'username'"
        if error.code == NOT_AUTHORIZED and will:
            what += f", or its will on {will.topic}"
    elif error.code == BAD_CLIENT_ID:
        what = "our 'client_id'"
    return InputError(f"{connection.url} refused {what} ({error})")
