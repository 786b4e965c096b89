"""Opens connections to a broker, and says in the engineer's words why one failed."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiomqtt
from paho.mqtt.reasoncodes import ReasonCode

from estimand.config.protocols.mqtt import MqttConnection, MqttTlsConnection
from estimand.errors import InputError
from estimand.links.health import LinkHealth
from estimand.links.mqtt.client import MessageHandler, MqttClient, UnreadablePacketError, Version
from estimand.links.mqtt.security import explain_tls

# MQTT 5's reason codes; paho gives those of 3.1.1 the same numbers.
LOGIN_REFUSALS = (134, 135)  # bad user name or password; not authorized
BROKER_BUSY = (136, 137)  # server unavailable; server busy


class Connector:
    """Speaks MQTT 5, which reports a refused publish, or else 3.1.1."""

    def __init__(self, connection: MqttConnection, health: LinkHealth) -> None:
        self._connection = connection
        self._health = health
        self._broker_knows_v5 = False
        self._skip_v5 = False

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
            client = MqttClient(self._connection, self._health, on_message, client_id, persistent, will, attempt)
            try:
                await client.connect()
                break
            except (aiomqtt.MqttError, ConnectionAbortedError) as error:
                if attempt == versions[-1] or not self._broker_may_lack_v5(error):
                    raise _explained(error, self._connection) from None
        self._broker_knows_v5 = client.version == Version.V5
        self._skip_v5 = False
        try:
            if expiry := client.server_certificate_expiry():
                self._health.certificates["server"] = expiry
            yield client
        except aiomqtt.MqttError as error:
            raise _explained(error, self._connection) from None
        except UnreadablePacketError:
            # paho refuses some properties that brokers pass on, such as text with a byte order mark. A queued or
            # retained message would end every connection in turn, but in 3.1.1 it comes without its properties.
            self._skip_v5 = client.version == Version.V5
            if self._skip_v5:
                self._health.log("the connection", "a message cannot be read in MQTT 5; the next connection uses 3.1.1")
            raise
        finally:
            client.abort()

    def _broker_may_lack_v5(self, error: Exception) -> bool:
        """An older broker refuses version 5 with one code or another, hangs up, or misreads it and waits for more."""
        if isinstance(error, (aiomqtt.MqttCodeError, ConnectionAbortedError)):
            return _reason_code(error) not in LOGIN_REFUSALS + BROKER_BUSY
        return isinstance(error.__context__, TimeoutError) and not self._broker_knows_v5


def _reason_code(error: Exception) -> int | None:
    code = getattr(error, "rc", None)
    return code.value if isinstance(code, ReasonCode) else None


def _explained(error: Exception, connection: MqttConnection) -> Exception:
    url, inner = connection.url, error.__context__
    if _reason_code(error) in LOGIN_REFUSALS:
        login = f"the password of '{connection.username}'" if connection.username else "a login without 'username'"
        return InputError(f"{url} refused {login} ({getattr(error, 'rc', '')})")
    if isinstance(inner, ssl.SSLCertVerificationError):
        return InputError(f"{url}: {explain_tls(inner, connection)}")
    if isinstance(inner, ssl.SSLError):
        return ConnectionError(explain_tls(inner, connection))
    if isinstance(error, ConnectionAbortedError):
        uses_tls = isinstance(connection, MqttTlsConnection)
        needs = "a client certificate that it trusts, in 'certificate_file'" if uses_tls else "mqtts://"
        return ConnectionError(f"the broker hung up before the login; it may require {needs}")
    return inner if isinstance(inner, OSError) else ConnectionError(str(error))
