"""Servers that keep to the specification, with small limits, slow devices and a wrong clock."""

import asyncio
import itertools

import pytest
from asyncua import Client, ua
from asyncua.client.ua_client import UaClient
from asyncua.client.ua_session import UaSession

from estimand.engine.types import Reason
from estimand.links.opcua import link as opcua_link
from estimand.links.opcua import outputs, write_queue
from tests.support.links import estimate, link_to, running, until
from tests.support.opcua import NAMESPACE, OpcUaServer, node

UNIQUE = itertools.count()
CAPABILITIES = {
    "maxMonitoredItemsPerSubscription": 4,
    "maxSubscriptionsPerSession": 3,
    "maxBrowseContinuationPoints": 1,
    "operationLimits": {"maxNodesPerBrowse": 3},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    nodes = {f"T{number:02}": ("Double", number) for number in range(14)}
    with OpcUaServer(tmp_path_factory.mktemp("limits"), nodes, kind="node-opcua", capabilities=CAPABILITIES) as server:
        yield server


def connection(server, interval="50ms"):
    return {"url": server.url, "security": "none", "publish_interval": interval}


def numbered(count):
    return {f"T{number:02}": {"node": node(f"T{number:02}")} for number in range(count)}


@pytest.fixture(params=["stated", "unstated"])
def limits(request, monkeypatch):
    """A server need not state its limits."""
    read = UaSession.read_attributes

    async def without_limits(session, node_ids, attribute):
        hidden = [ua.NodeId(1, 99) if each in (ua.NodeId(24104), ua.NodeId(11710)) else each for each in node_ids]
        return await read(session, hidden, attribute)

    if request.param == "unstated":
        monkeypatch.setattr(UaSession, "read_attributes", without_limits)


async def test_tags_spread_over_subscriptions_and_the_rest_are_named(server, tmp_path, limits):
    link = link_to(tmp_path, connection(server), numbered(14))
    async with running(link) as seen:
        await until(lambda: len(seen.samples) == 14)
    assert {sample.tag: sample.value for sample in seen.samples} == {
        f"T{n:02}": n if n < 12 else None for n in range(14)
    }
    assert {row.name: row.problem for row in await link.probe(0) if row.problem} == link.health.missing
    assert list(link.health.missing) == ["T12", "T13"]
    assert "no room to monitor" in link.health.missing["T12"]


async def test_browsing_keeps_to_the_limits(server, tmp_path, limits):
    listing = await link_to(tmp_path, connection(server), {}).browse(0, None)
    assert listing.complete
    assert {row.name for row in listing.rows} >= set(numbered(14))


async def test_a_folder_is_not_empty_for_want_of_a_continuation_point(server, tmp_path, monkeypatch):
    browse, refused = UaSession.browse, []

    async def in_small_pages(session, parameters):
        parameters.RequestedMaxReferencesPerNode = 1
        results = await browse(session, parameters)
        refused.extend(result for result in results if result.StatusCode.name == "BadNoContinuationPoints")
        return results

    for name in "P1", "P2", "P3":
        server.add_folder(name, ["A", "B"])
    monkeypatch.setattr(UaSession, "browse", in_small_pages)
    listing = await link_to(tmp_path, connection(server), {}).browse(0, None)
    assert refused
    assert {row.name for row in listing.rows} >= {f"P{number}/{name}" for number in (1, 2, 3) for name in "AB"}


async def test_a_node_that_cannot_be_browsed_is_named(server, tmp_path, monkeypatch):
    async def denied(_session, parameters):
        return [ua.BrowseResult(ua.StatusCode("BadUserAccessDenied")) for _ in parameters.NodesToBrowse]

    monkeypatch.setattr(UaSession, "browse", denied)
    (row,) = (await link_to(tmp_path, connection(server), {}).browse(0, None)).rows
    assert "BadUserAccessDenied" in row.note


async def test_a_lab_is_polled_at_the_publishing_interval_but_hears_every_write(server, tmp_path):
    server.add_polled("Polled")
    server.add("Heard", "Double", 0)
    tags = {"LAB": {"node": node("Polled")}, "LAB2": {"node": node("Heard")}}
    async with running(link_to(tmp_path, connection(server, "2s"), tags)):
        assert (server.sampling_intervals("Polled"), server.sampling_intervals("Heard")) == ([2000], [0])


async def test_a_server_without_filters_still_gives_labs(server, tmp_path, monkeypatch):
    create = UaSession.create_monitored_items

    async def without_filters(session, parameters):
        if isinstance(parameters.ItemsToCreate[0].RequestedParameters.Filter, ua.DataChangeFilter):
            return [ua.MonitoredItemCreateResult(ua.StatusCode("BadMonitoredItemFilterUnsupported"))]
        return await create(session, parameters)

    monkeypatch.setattr(UaSession, "create_monitored_items", without_filters)
    server.add("Result", "Double", 1)
    async with running(link := link_to(tmp_path, connection(server), {"LAB": {"node": node("Result")}})) as seen:
        await until(lambda: link.health.samples)
        server.set("Result", 2)
        await until(lambda: seen.labs)
    assert seen.labs[0].value == 2


class Sensors:
    """A link with one output for each of some sensors, which share a heartbeat."""

    def __init__(self, folder, server, count):
        self.server, prefix = server, f"O{next(UNIQUE)}_"
        self.names = [f"{prefix}{number}" for number in range(count)]
        self.beat = f"{prefix}beat"
        for name in self.beat, *self.names, *(f"{name}q" for name in self.names):
            server.add(name, "Double", 0)
        sensors = {
            name: {"inputs": ["T01"], "lab": "T00", "every": "1s", "outputs": [self._output(name)]}
            for name in self.names
        }
        self.link = link_to(folder, connection(server), numbered(2), sensors=sensors)

    def _output(self, name):
        return {
            "connection": "c",
            "node": node(name),
            "status_node": node(f"{name}q"),
            "heartbeat_node": node(self.beat),
        }

    def write(self, value, reason=Reason.OK):
        for name in self.names:
            self.link.write(estimate(value, reason, name))
        self.link.heartbeat(value)

    def shown(self, name):
        return self.server.get(name), self.server.get(f"{name}q")

    async def show(self, names, value, status):
        await until(lambda: all(self.shown(name) == (value, status) for name in names))


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(write_queue, "SLOW_SECONDS", 0.2)
    monkeypatch.setattr(write_queue, "MAX_SEPARATE_REQUESTS", 4)
    monkeypatch.setattr(outputs, "OVERDUE_CHECK_SECONDS", 0.05)


async def test_a_write_that_fails_slowly_harms_only_its_own_output(server, tmp_path, impatient, monkeypatch):
    monkeypatch.setattr(write_queue, "SLOW_SECONDS", 0.5)  # so few requests suffice only if the sound ones are quick
    sensors = Sensors(tmp_path, server, 9)
    dead, *others = sensors.names
    async with running(link := sensors.link) as seen:
        sensors.write(1)
        await sensors.show(sensors.names, 1, 192)
        server.hold(dead)
        before = len(server.writes())
        for value in 2, 3:
            sensors.write(value)
            await sensors.show(others, value, 192)
        await sensors.show([dead], 1, 0)
        assert "no answer" in link.health.refused[dead]
        assert server.get(sensors.beat) == 3
        server.release(dead)
        await until(lambda: link.health.refusals > 1)  # the server's own answer
        await sensors.show(sensors.names, 3, 192)
        await link.drain()
    assert [sensors.shown(name) for name in sensors.names] == [(3, 192)] * 9
    assert {name for name, value in server.writes()[before:] if value == 0} == {f"{dead}q"}
    assert (link.health.connects, seen.values("T01"), link.health.refused) == (1, [1], {})


async def test_a_slow_write_that_succeeds_is_no_fault(server, tmp_path, impatient):
    sensors = Sensors(tmp_path, server, 2)
    for name in sensors.names:
        server.delay(name, 0.3, "Good")
    async with running(link := sensors.link):
        for value in 1, 2:
            sensors.write(value)
            await link.drain()
        await sensors.show(sensors.names, 2, 192)
    assert link.health.refusals == 0


async def test_a_status_falls_while_its_value_is_on_the_way(server, tmp_path, impatient):
    sensors = Sensors(tmp_path, server, 1)
    (name,) = sensors.names
    async with running(link := sensors.link):
        sensors.write(1)
        await sensors.show([name], 1, 192)
        server.hold(name, "Good")
        sensors.write(2)
        link.write(estimate(None, Reason.INPUTS_LOST, name))
        await sensors.show([name], 1, 0)
        server.release(name)
        await link.drain()
    assert sensors.shown(name) == (2, 0)


async def test_a_fault_of_the_whole_write_request_is_a_refusal(server, tmp_path, monkeypatch):
    sensors, write = Sensors(tmp_path, server, 2), UaSession.write
    spoiler, other = sensors.names

    async def spoilt(session, parameters):
        if any(each.NodeId.Identifier == spoiler for each in parameters.NodesToWrite):
            raise ua.uaerrors.BadTimeout
        return await write(session, parameters)

    monkeypatch.setattr(UaSession, "write", spoilt)
    async with running(link := sensors.link):
        for value in 1, 2:
            sensors.write(value)
            await link.drain()
    assert (sensors.shown(spoiler), sensors.shown(other)) == ((0, 0), (2, 192))
    assert (list(link.health.refused), link.health.connects) == ([spoiler], 1)


async def test_the_channel_is_renewed_with_a_server_whose_clock_is_behind(tmp_path, monkeypatch):
    renewals, revolve = [], UaClient.revolve_security_token
    monkeypatch.setattr(UaClient, "revolve_security_token", lambda client: renewals.append(revolve(client)))
    open_channel = Client.open_secure_channel

    async def due_early(client, renew=False):
        """The token lasts a minute. One that really was due within a second would run out in any stall."""
        client.secure_channel_timeout = 60_000
        await open_channel(client, renew)
        client.secure_channel_timeout = 1000

    monkeypatch.setattr(Client, "open_secure_channel", due_early)
    settings = {"kind": "node-opcua", "token_lifetime": 60_000, "clock_lag": 120_000}
    with OpcUaServer(tmp_path, {"T00": ("Double", 0)}, **settings) as server:
        async with running(link := link_to(tmp_path, connection(server), numbered(1))) as seen:
            for value in itertools.takewhile(lambda _: len(renewals) < 2, itertools.count(1)):
                server.set("T00", value)
                await seen.sees("T00", value)
    assert (link.health.connects, None in seen.values("T00")) == (1, False)


async def test_a_namespace_index_that_moves_names_no_other_node(tmp_path, monkeypatch):
    monkeypatch.setattr(opcua_link, "MAINTENANCE_SECONDS", 0.05)
    tags, output = {"A": {"node": "ns=2;s=A"}, "B": {"node": node("A")}}, {"node": "ns=2;s=OUT", "status_node": "none"}
    with OpcUaServer(tmp_path, {"A": ("Double", 1), "OUT": ("Double", 0)}) as server:
        async with running(link_to(tmp_path, connection(server), tags)) as seen:
            await seen.sees("A", 1)
            await until(lambda: list(tmp_path.glob("**/namespaces/c.json")))
        server.move_namespace()
        await asyncio.to_thread(server.restart)
        async with running(link := link_to(tmp_path, connection(server), tags, outputs=[output])) as seen:
            await seen.sees("B", 1)
            link.write(estimate(5.0))
            await link.drain()
        assert (seen.values("A"), server.writes(), list(link.health.refused)) == ([None], [], ["s"])
        assert link.health.missing["A"].endswith(f"as in nsu={NAMESPACE};s=A")
        assert (await link.probe(0))[0].problem == link.health.missing["A"]
