"""The simulated plant's OPC UA server, its MQTT broker and its MQTT client."""

import asyncio
import json
import logging
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Protocol, cast
from urllib.parse import urlsplit

import aiomqtt
from amqtt.broker import Broker
from asyncua import ua
from asyncua.common.node import Node
from asyncua.server.server import Server

from estimand.demo import addresses as at
from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.times import format_time

OUTPUTS = {
    at.ESTIMATE_NODE: ua.Variant(0.0, ua.VariantType.Float),
    at.STATUS_NODE: ua.Variant(0, ua.VariantType.Int16),
    at.HEARTBEAT_NODE: ua.Variant(0, ua.VariantType.Int32),
}


class ServedRow(Protocol):
    """What a plant shows at one time."""

    @property
    def time(self) -> float: ...

    @property
    def nodes(self) -> Mapping[str, float | str | None]:
        """Its tags on OPC UA; None is a bad sample."""

    @property
    def message(self) -> Mapping[str, float]:
        """Its tags on MQTT."""

    @property
    def labs(self) -> list[LabResult]: ...


@dataclass(frozen=True)
class Servers:
    """The plant's side of OPC UA and MQTT."""

    nodes: dict[str, Node]
    mqtt: aiomqtt.Client

    async def publish(self, row: ServedRow) -> None:
        # Labs go first: one that is reported at this time belongs to this time's scan.
        for lab in row.labs:
            result = {"value": lab.value, "sampled": format_time(lab.sampled), "reported": format_time(lab.reported)}
            await self.mqtt.publish(at.LAB_TOPIC, json.dumps(result), qos=1)
        for tag, value in _dcs_values(row).items():
            await self.nodes[tag].write_value(value)
        if row.message:
            await self.mqtt.publish(
                at.ANALYSER_TOPIC, json.dumps({"time": format_time(row.time), **row.message}), qos=1
            )

    async def written(self) -> dict[str, Any]:
        """What the output nodes hold."""
        return {name: await self.nodes[name].read_value() for name in OUTPUTS}


@asynccontextmanager
async def serve(
    addresses: at.Addresses, unit: str, first: ServedRow, outputs: Mapping[str, ua.Variant] = OUTPUTS
) -> AsyncIterator[Servers]:
    """The nodes start with the values and stamp of `first`: one stamped now would throw a data clock years ahead."""
    for library in ("asyncua", "amqtt", "transitions", "mqtt"):  # they log every client's coming and going
        logging.getLogger(library).setLevel(logging.CRITICAL)
    url = urlsplit(addresses.mqtt_url)
    async with AsyncExitStack() as stack:
        if not addresses.broker:
            await stack.enter_async_context(_broker(addresses.mqtt_port))
        nodes = await stack.enter_async_context(_dcs(addresses, unit, first, outputs))
        at_once = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
        try:
            async with aiomqtt.Client(str(url.hostname), url.port or 1883, socket_options=at_once) as client:
                yield Servers(nodes, client)
        except aiomqtt.MqttError as error:
            raise InputError(f"no connection to the broker at {addresses.mqtt_url}: {error}") from None


@asynccontextmanager
async def _broker(port: int) -> AsyncIterator[None]:
    listeners = {"default": {"type": "tcp", "bind": f"{at.LOOPBACK}:{port}"}}
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    broker = Broker({"listeners": listeners, "plugins": plugins})
    at.reserve(port, "--mqtt-port").close()
    asyncio.get_running_loop().set_exception_handler(_unless_hung_up)
    await broker.start()
    try:
        yield
    finally:
        await broker.shutdown()


def _unless_hung_up(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """amqtt lets an error escape when it refuses a client that has already left, as one that tried MQTT 5 has."""
    if not ("transport" in context and isinstance(context.get("exception"), OSError)):
        loop.default_exception_handler(context)


@asynccontextmanager
async def _dcs(
    addresses: at.Addresses, unit: str, first: ServedRow, outputs: Mapping[str, ua.Variant]
) -> AsyncIterator[dict[str, Node]]:
    server = Server()
    await server.init()
    server.set_server_name(f"estimand simulated {unit.lower()}")
    server.set_endpoint(addresses.opcua_url)
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    server.allow_remote_admin(False)
    index, nodes = await server.register_namespace(at.NAMESPACE), {}
    folder = await server.nodes.objects.add_object(index, unit)
    for tag, value in _dcs_values(first).items():
        nodes[tag] = await folder.add_variable(f"ns={index};s={tag}", f"{index}:{tag}", value.Value)
        await nodes[tag].write_value(value)
    for name, variant in outputs.items():
        nodes[name] = await folder.add_variable(f"ns={index};s={name}", f"{index}:{name}", variant)
        await nodes[name].set_writable()
    at.reserve(addresses.opcua_port, "--opcua-port").close()
    async with server:
        yield nodes


def _dcs_values(row: ServedRow) -> dict[str, ua.DataValue]:
    stamp = cast(ua.DateTime, datetime.fromtimestamp(row.time, UTC))
    bad = ua.DataValue(ua.Variant(0.0), ua.StatusCode("BadSensorFailure"), SourceTimestamp=stamp)
    return {
        tag: bad if value is None else ua.DataValue(ua.Variant(value), SourceTimestamp=stamp)
        for tag, value in row.nodes.items()
    }
