"""Opens connections to a broker, and says in the engineer's words why one failed."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import aiomqtt
from paho.mqtt.reasoncodes import ReasonCode

from estimand.config.protocols.mqtt import MqttConnection, MqttTlsConnection
from estimand.errors import InputError
from estimand.links.health import LinkHealth
from estimand.links.mqtt.client import Client, Version
from estimand.links.mqtt.packets import Message
from estimand.links.mqtt.security import explain_tls

LOGIN_REFUSALS = (134, 135)
BUSY = (136, 137)


class Dialer:
    """Speaks MQTT 5, which reports a refused publish, or else 3.1.1. A client is never used twice."""

    def __init__(self, connection: MqttConnection, health: LinkHealth) -> None:
        self._connection, self._health = connection, health
        self._has_spoken_5 = False

    @asynccontextmanager
    async def connect(
        self,
        on_message: Callable[[Client, Message], None],
        identifier: str,
        *,
        persistent: bool = False,
        will: aiomqtt.Will | None = None,
        versions: tuple[Version, ...] = (Version.V5, Version.V311),
    ) -> AsyncIterator[Client]:
        for version in versions:
            client = Client(self._connection, self._health, on_message, identifier, persistent, will, version)
            try:
                await _open(client)
                break
            except (aiomqtt.MqttError, ConnectionAbortedError) as error:
                if version == versions[-1] or not self._may_be_older(error):
                    raise _cause(error, self._connection) from None
        self._has_spoken_5 = version == Version.V5
        try:
            if expiry := client.server_expiry():
                self._health.certificates["server"] = expiry
            yield client
        except aiomqtt.MqttError as error:
            raise _cause(error, self._connection) from None
        finally:
            client.abort()

    def _may_be_older(self, error: Exception) -> bool:
        """An older broker refuses version 5 with one code or another, hangs up, or misreads it and waits for more."""
        if isinstance(error, (aiomqtt.MqttCodeError, ConnectionAbortedError)):
            return _code(error) not in LOGIN_REFUSALS + BUSY
        return isinstance(error.__context__, TimeoutError) and not self._has_spoken_5


async def _open(client: Client) -> None:
    # aiomqtt connects in a thread, which no cancellation stops; its socket is closed when it is through.
    opening = asyncio.create_task(client.__aenter__())

    def abandon(_: object) -> None:
        with suppress(BaseException):
            opening.result()
        client.abort()

    try:
        await asyncio.shield(opening)
    except BaseException:
        client.on_message = lambda _client, _message: None
        opening.add_done_callback(abandon)
        raise


def _code(error: Exception) -> int | None:
    code = getattr(error, "rc", None)
    return code.value if isinstance(code, ReasonCode) else None


def _cause(error: Exception, connection: MqttConnection) -> Exception:
    url, inner = connection.url, error.__context__
    if _code(error) in LOGIN_REFUSALS:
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
