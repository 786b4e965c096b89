"""One session with an OPC UA server: its namespaces, and requests cut to its limits."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from asyncua import Client, ua

from estimand.errors import InputError, suggestion
from estimand.links.health import LinkHealth
from estimand.links.opcua.namespaces import NamespaceMemory
from estimand.links.opcua.security import ClientIdentity, secure
from estimand.links.opcua.spec import OpcUaSpec
from estimand.links.secrets import read_password
from estimand.links.values import MAX_UNIX_TIME

TIMEOUT_SECONDS = 5.0
MAX_ANSWER_SECONDS = 60.0  # a gateway may retry a dead device for long; only the server's own nodes must be quick
MAX_NODES_PER_REQUEST = 1000  # it bounds the time for which one answer holds the loop
MAX_MESSAGE_BYTES = 16 << 20
UNKNOWN_NODE = ua.StatusCode("BadNodeIdUnknown")
# Nodes that every server has.
NAMESPACES = f"i={ua.ObjectIds.Server_NamespaceArray}"
STATE = f"i={ua.ObjectIds.Server_ServerStatus_State}"
READ_LIMIT = f"i={ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead}"
WRITE_LIMIT = f"i={ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerWrite}"
MONITOR_LIMIT = f"i={ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall}"
BROWSE_LIMIT = f"i={ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerBrowse}"
SUBSCRIPTION_LIMIT = f"i={ua.ObjectIds.Server_ServerCapabilities_MaxMonitoredItemsPerSubscription}"
TOO_LARGE = {
    ua.StatusCodes.BadTooManyOperations,
    ua.StatusCodes.BadRequestTooLarge,
    ua.StatusCodes.BadResponseTooLarge,
    ua.StatusCodes.BadEncodingLimitsExceeded,
}
SEVERITY_BITS = 0xC0000000  # of a status code; both are 0 for Good
LOGIN_REFUSALS = {"BadUserAccessDenied", "BadIdentityTokenRejected", "BadIdentityTokenInvalid"}

T = TypeVar("T")
ResultT = TypeVar("ResultT")

# asyncua logs a traceback for each failed attempt, and whole requests, password included, when debugging.
logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def unix_time(stamp: datetime | None) -> float | None:
    """None where a server says 'no time', which some do with the year 1601 or 9999."""
    if stamp is None:
        return None
    seconds = stamp.timestamp()
    return seconds if 0 < seconds < MAX_UNIX_TIME else None


def good_value(data: ua.DataValue) -> object:
    """The value, if its status is good."""
    if data.Value is None or (data.StatusCode is not None and data.StatusCode.value & SEVERITY_BITS):
        return None
    value: object = data.Value.Value
    return "" if value is None and data.Value.VariantType == ua.VariantType.String else value


class OpcUaSession:
    """An open session. Nodes are named as in the config, and resolved here."""

    def __init__(self, client: Client, memory: NamespaceMemory) -> None:
        self._memory = memory
        self.services = client.uaclient.session
        self.namespaces: list[str] = []
        self.limits = dict.fromkeys((READ_LIMIT, WRITE_LIMIT, MONITOR_LIMIT, BROWSE_LIMIT), 1)
        self.lost: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._ids: dict[str, ua.NodeId | None] = {}

    async def start(self) -> None:
        for node, data in zip(self.limits, await self.read(list(self.limits)), strict=True):
            limit = good_value(data)
            self.limits[node] = (
                min(limit, MAX_NODES_PER_REQUEST) if isinstance(limit, int) and limit > 0 else MAX_NODES_PER_REQUEST
            )
        limit = good_value(*await self.read([SUBSCRIPTION_LIMIT]))
        self.limits[SUBSCRIPTION_LIMIT] = limit if isinstance(limit, int) and limit > 0 else sys.maxsize
        await self.verify()

    async def verify(self) -> None:
        """Raises unless the server runs and its namespace indices mean what they did."""
        async with asyncio.timeout(TIMEOUT_SECONDS):
            namespaces, state = map(good_value, await self.read([NAMESPACES, STATE]))
        if isinstance(state, int) and state != ua.ServerState.Running:
            raise ConnectionError(f"the server is in the state {ua.ServerState(state).name}")
        if not isinstance(namespaces, list):
            raise ConnectionError("the server does not list its namespaces")
        if namespaces[: len(self.namespaces)] != self.namespaces:
            raise ConnectionError("the server renumbered its namespaces")
        if namespaces != self.namespaces:
            self.namespaces = namespaces
            self._ids = {}

    def fail(self, error: BaseException) -> None:
        if not self.lost.done():
            self.lost.set_result(error)

    async def until_lost(self) -> None:
        raise await asyncio.shield(self.lost)

    def node_id(self, node: str) -> ua.NodeId | None:
        """None if its namespace is gone or has moved. asyncua parses `nsu=` but would read from namespace 0."""
        if node not in self._ids:
            self._ids[node] = self._resolve(node)
        return self._ids[node]

    def _resolve(self, node: str) -> ua.NodeId | None:
        if not node.startswith("nsu="):
            node_id = ua.NodeId.from_string(node)
            present = self._uri(node_id.NamespaceIndex)
            return node_id if self._memory.meant(node_id.NamespaceIndex, present) == present else None
        uri, _, rest = node.removeprefix("nsu=").partition(";")
        known = uri if uri in self.namespaces else unquote(uri)
        return ua.NodeId.from_string(f"ns={self.namespaces.index(known)};{rest}") if known in self.namespaces else None

    def _uri(self, index: int) -> str:
        return (self.namespaces[index] or "") if index < len(self.namespaces) else ""

    def explain(self, node: str, status: ua.StatusCode) -> str:
        """A bad status of this node, in the engineer's words."""
        if self.node_id(node) is None and not node.startswith("nsu="):
            return self._explain_renumbering(node)
        if self.node_id(node) is None:
            uri = node.removeprefix("nsu=").partition(";")[0]
            return f"the server has no namespace '{uri}'; {suggestion(uri, filter(None, self.namespaces))}"
        if status.value == ua.StatusCodes.BadTooManyMonitoredItems:
            advice = "raise its limits on monitored items and subscriptions, or read fewer nodes"
            return f"the server has no room to monitor {node}; {advice}"
        return f"the server has no node {node}" if status == UNKNOWN_NODE else f"{node} answers {status.name}"

    def _explain_renumbering(self, node: str) -> str:
        index, identifier = ua.NodeId.from_string(node).NamespaceIndex, node.partition(";")[2]
        present = self._uri(index)
        meant = self._memory.meant(index, present)
        change = f"ns={index} was the namespace '{meant}', and is now {repr(present) if present else 'unused'}"
        uri = meant if meant in self.namespaces or not present else present
        return f"{change}; name the one that you mean, as in nsu={uri.replace(';', '%3B')};{identifier}"

    async def read(
        self, nodes: Sequence[str], attribute: ua.AttributeIds = ua.AttributeIds.Value
    ) -> list[ua.DataValue]:
        known = {node: found for node in nodes if (found := self.node_id(node)) is not None}
        answers = dict(zip(known, await self.read_ids(list(known.values()), attribute), strict=True))
        return [answers.get(node) or ua.DataValue(StatusCode=UNKNOWN_NODE) for node in nodes]

    async def read_ids(self, node_ids: Sequence[ua.NodeId], attribute: ua.AttributeIds) -> list[ua.DataValue]:
        return await self.in_chunks(READ_LIMIT, node_ids, lambda ids: self.services.read_attributes(ids, attribute))

    async def in_chunks(
        self, limit: str, operations: Sequence[T], service: Callable[[list[T]], Awaitable[list[ResultT]]]
    ) -> list[ResultT]:
        """One result for each operation. A server need not state its limit, so a request too large is halved."""
        results: list[ResultT] = []
        while chunk := list(operations[len(results) : len(results) + self.limits[limit]]):
            try:
                answers = await service(chunk)
            except ua.uaerrors.UaStatusCodeError as error:
                if error.code not in TOO_LARGE or len(chunk) == 1:
                    raise
                self.limits[limit] = len(chunk) // 2
                continue
            except ConnectionError as error:
                raise self.lost.result() if self.lost.done() else error from None
            if len(answers or ()) != len(chunk):
                raise ConnectionError("the server did not answer every part of a request")
            results += answers
        return results


@asynccontextmanager
async def open_session(
    spec: OpcUaSpec,
    identity: ClientIdentity | None,
    memory: NamespaceMemory,
    health: LinkHealth,
    timeout_seconds: float = TIMEOUT_SECONDS,
) -> AsyncIterator[OpcUaSession]:
    connection = spec.connection
    host, port = connection.host, connection.port
    url = urlsplit(connection.url)._replace(netloc=f"[{host}]:{port}" if ":" in host else f"{host}:{port}").geturl()
    client = Client(url, timeout=timeout_seconds, watchdog_intervall=timeout_seconds)
    client.name = client.description = "estimand"
    client.session_timeout = round(6000 * timeout_seconds)
    client.max_messagesize = MAX_MESSAGE_BYTES
    if connection.username:
        client.set_user(connection.username)
        client.set_password(read_password(connection) or "")
    _date_tokens_by_our_clock(client)
    session = OpcUaSession(client, memory)

    async def on_loss(error: Exception) -> None:
        session.fail(error if isinstance(error, TimeoutError) else ConnectionError("the connection was closed"))
        _abort(client)  # or requests would wait on for MAX_ANSWER_SECONDS

    client.connection_lost_callback = on_loss
    try:
        if identity:
            health.certificates["server"] = (await secure(client, spec, identity)).not_valid_after_utc.timestamp()
        await _log_in(client, spec, identity)
        await session.start()
        if protocol := client.uaclient.protocol:
            protocol.timeout = max(protocol.timeout, MAX_ANSWER_SECONDS)
        yield session
    finally:
        await _close(client)


def _date_tokens_by_our_clock(client: Client) -> None:
    """After a renewal of the secure channel a server may go on with the old token for a while (Part 4).

    asyncua judges that token's age by the server's stamp and our clock, and hangs up on a server whose clock is behind.
    """
    open_channel = client.uaclient.open_secure_channel

    async def open_and_date(params: ua.OpenSecureChannelParameters) -> ua.OpenSecureChannelResult:
        result = await open_channel(params)
        result.SecurityToken.CreatedAt = ua.UtcTime.now(UTC)
        return result

    client.uaclient.open_secure_channel = open_and_date  # type: ignore[method-assign]


async def _log_in(client: Client, spec: OpcUaSpec, identity: ClientIdentity | None) -> None:
    url, username = spec.connection.url, spec.connection.username
    try:
        await client.connect()
    except ua.uaerrors.UaStatusCodeError as error:
        name = ua.StatusCode(error.code).name
        if name in LOGIN_REFUSALS:
            cause = f"the password of '{username}'" if username else "a login without 'username' and 'password_file'"
            raise InputError(f"{url} refused {cause} ({name})") from None
        if identity and name.startswith(("BadCertificate", "BadSecurityChecksFailed")):
            raise InputError(f"{url} does not trust our certificate ({name}).\n{identity.how_to_trust()}") from None
        if not identity and name.startswith("BadSecurity"):
            raise InputError(f"{url} requires encryption ({name}); remove 'security: none'") from None
        raise
    except ua.uaerrors.UaError as error:
        if not identity and "No matching endpoints" in str(error):
            raise InputError(f"{url} requires encryption; remove 'security: none'") from None
        raise
    except ConnectionError as error:
        if identity and not isinstance(error, ConnectionRefusedError):  # it had just listed its endpoints
            cause = "the server hung up, most likely because it does not trust our certificate"
            raise ConnectionError(f"{cause}. {identity.how_to_trust()}") from None
        raise


async def _close(client: Client) -> None:
    """Servers have few sessions, so we hand ours back; but one that hangs is not waited for."""
    closing = asyncio.create_task(client.disconnect())
    try:
        await asyncio.wait([closing], timeout=1)
    finally:
        _abort(client)
    await asyncio.wait([closing], timeout=1)


def _abort(client: Client) -> None:
    if (protocol := client.uaclient.protocol) and protocol.transport:
        protocol.transport.abort()
