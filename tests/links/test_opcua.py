import asyncio
import itertools

import pytest
from asyncua import ua
from asyncua.client.ua_session import UaSession

from estimand.engine.types import Reason, Sample
from estimand.links.opcua import labs, subscriptions
from estimand.links.opcua.node_types import as_node_type
from tests.support.links import estimate, link_to, running, until
from tests.support.opcua import KINDS, OpcUaServer, node

NOON = 1_700_000_000
UNIQUE = itertools.count()


@pytest.fixture(scope="module", params=KINDS)
def server(request, tmp_path_factory):
    """Tests share it, each with nodes of its own. It takes only three nodes in a request."""
    with OpcUaServer(tmp_path_factory.mktemp("opcua"), {}, kind=request.param, limit=3) as server:
        yield server


def add(server, kind="Double", value=0):
    server.add(name := f"N{next(UNIQUE)}", kind, value)
    return name


def link_for(folder, server, tags, **more):
    connection = {"url": server.url, "security": "none", "publish_interval": "50ms"}
    return link_to(folder, connection, {tag: {"node": node(name)} for tag, name in tags.items()}, **more)


class Output:
    def __init__(self, server, kind="Float"):
        self.server = server
        self.value, self.status, self.beat = add(server, kind), add(server, "Int16", 192), add(server, "Byte")
        self.config = {"node": node(self.value), "status_node": node(self.status), "heartbeat_node": node(self.beat)}

    def shown(self):
        return self.server.get(self.value), self.server.get(self.status)

    def history(self):
        """What a reader could have seen, as (value, status)."""
        now, states = {self.value: 0, self.status: 192}, []
        for name, value in self.server.writes():
            if name in now:
                now[name] = value
                states.append(tuple(now.values()))
        return [state for state, _ in itertools.groupby(states)]


async def send(link, *estimates):
    for each in estimates:
        link.write(each)
        await link.drain()


async def test_every_type_arrives_within_the_servers_limits(server, tmp_path):
    nodes = {"A": ("Double", 1.5), "B": ("Int16", -3), "C": ("Boolean", True), "D": ("String", "2.5")}
    nodes |= {"E": ("String", "Bad"), "BATCH": ("Float", 7)}
    async with running(link_for(tmp_path, server, {tag: add(server, *first) for tag, first in nodes.items()})) as seen:
        await until(lambda: len(seen.samples) == 6)
    assert {s.tag: s.value for s in seen.samples} == {"A": 1.5, "B": -3, "C": 1, "D": 2.5, "E": None, "BATCH": "7"}
    assert all(sample.report_by_exception for sample in seen.samples)


async def test_status_and_stamp_are_judged(server, tmp_path):
    name = add(server)
    async with running(link_for(tmp_path, server, {"A": name}, clock="data")) as seen:
        await seen.sees("A", 0)
        for number, status in enumerate(["BadSensorFailure", "UncertainLastUsableValue"], 1):
            server.set(name, 9, status=status)
            await seen.sees("A", None)
            server.set(name, number, stamp=NOON, status="GoodLocalOverride")
            assert await seen.sees("A", number) == Sample("A", number, NOON, report_by_exception=True)
        server.set(name, 5, stamp=-11_644_473_600)
        assert (await seen.sees("A", 5)).stamp is None


async def test_the_data_clock_gets_every_write(server, tmp_path):
    name = add(server)
    async with running(link_for(tmp_path, server, {"A": name}, clock="data")) as seen:
        await seen.sees("A", 0)
        for number in range(30):
            server.set(name, 1, stamp=NOON + number)
        await until(lambda: seen.samples[-1].stamp == NOON + 29)
    assert [sample.stamp for sample in seen.samples[1:]] == [NOON + number for number in range(30)]


async def test_an_overflow_is_reported_and_its_value_stays_good(server, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(subscriptions, "LONG_QUEUE_SIZE", 2)
    name = add(server)
    async with running(link_for(tmp_path, server, {"A": name}, clock="data")) as seen:
        await seen.sees("A", 0)
        for number in range(1, 31):  # the loop stands still meanwhile, so the server cannot publish
            server.set(name, number)
        await seen.sees("A", 30)
    assert None not in seen.values("A")
    assert len(seen.samples) < 31
    assert ("queue overflowed" in caplog.text) == (server.kind == "node-opcua")  # asyncua's sets no overflow bit


async def test_an_equal_lab_result_counts_by_its_new_time(server, tmp_path, monkeypatch):
    monkeypatch.setattr(labs, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(labs, "MAX_PAIRING_SECONDS", 0.2)
    value, time = add(server, value=1.5), add(server, "DateTime", NOON)
    connection = {"url": server.url, "security": "none", "publish_interval": "50ms"}
    async with running(
        link_to(tmp_path, connection, {"LAB": {"node": node(value), "sampled_node": node(time)}})
    ) as seen:
        await until(lambda: seen.labs)
        server.set(time, NOON + 60)
        await until(lambda: seen.labs[1:])
    assert [(lab.value, lab.sampled) for lab in seen.labs] == [(1.5, NOON), (1.5, NOON + 60)]


async def test_a_node_may_be_absent_vanish_and_return(server, tmp_path):
    link = link_for(tmp_path, server, {"A": "ComesAndGoes", "B": add(server, value=1)})
    async with running(link) as seen:
        await seen.sees("B", 1)
        assert seen.values("A") == [None]
        assert link.health.missing == {"A": f"the server has no node {node('ComesAndGoes')}"}
        for value in (2, 3):
            server.add("ComesAndGoes", "Double", value)
            await seen.sees("A", value)
            await until(lambda: not link.health.missing)
            server.remove("ComesAndGoes")
            await seen.sees("A", None)
    assert (link.health.connects, seen.values("B")) == (1, [1])


async def test_an_unknown_namespace_reads_no_other_node(server, tmp_path):
    link = link_to(tmp_path, {"url": server.url, "security": "none"}, {"A": {"node": "nsu=urn:test:plnt;i=2259"}})
    async with running(link) as seen:
        assert "did you mean 'urn:test:plant'?" in link.health.missing["A"]
    assert seen.values("A") == [None]


async def test_a_status_never_flatters_its_value(server, tmp_path):
    output = Output(server)
    async with running(link := link_for(tmp_path, server, {}, outputs=[output.config])):
        await link.drain()
        await send(link, estimate(1.0), estimate(2.0, Reason.OUTSIDE_DOMAIN), estimate(3.0))
        await send(link, estimate(None, Reason.INPUTS_LOST), estimate(4.0))
        link.heartbeat(258)
        await link.drain()
    assert output.history() == [(0, 0), (1, 0), (1, 192), (1, 64), (2, 64), (3, 64), (3, 192), (3, 0), (4, 0), (4, 192)]
    assert server.get(output.beat) == 2


async def test_a_refused_value_is_reported_and_marked_bad(server, tmp_path, caplog):
    output = Output(server, "Int16")
    async with running(link := link_for(tmp_path, server, {}, outputs=[output.config])):
        await send(link, estimate(1.6), estimate(40_000.0))
        assert output.shown() == (2, 0)
        assert "Int16, which cannot hold" in link.health.refused["s"]
        await send(link, estimate(3.0))
        server.protect(output.value)
        await send(link, estimate(4.0), estimate(5.0))
        assert output.shown() == (3, 0)
        server.protect(output.value, False)
        await send(link, estimate(6.0))
    assert (output.shown(), link.health.refused, link.health.refusals) == ((6, 192), {}, 3)
    assert caplog.text.count("BadNotWritable") == 1


async def test_a_status_that_cannot_fall_stops_the_value_and_the_heartbeat(server, tmp_path):
    output = Output(server)
    async with running(link := link_for(tmp_path, server, {}, outputs=[output.config])):
        await send(link, estimate(1.0))
        server.protect(output.status)
        link.heartbeat(1)
        await send(link, estimate(2.0, Reason.INPUT_REPLACED))
        assert (output.shown(), server.get(output.beat), list(link.health.refused)) == ((1, 192), 0, ["s"])
        server.protect(output.status, False)
        link.heartbeat(2)
        await link.drain()
    assert (output.shown(), server.get(output.beat)) == ((1, 0), 2)


async def test_a_dry_run_and_a_check_write_nothing(server, tmp_path):
    output, before = Output(server), server.writes()
    link = link_for(tmp_path, server, {"A": add(server)}, outputs=[output.config], dry_run=True)
    async with running(link) as seen:
        link.heartbeat(1)
        await send(link, estimate(1.0))
        await seen.sees("A", 0)
    await link_for(tmp_path, server, {}, outputs=[output.config]).probe(0)
    assert server.writes() == before


async def test_a_lost_notification_starts_a_new_session(server, tmp_path, monkeypatch):
    name, publish = add(server), UaSession.publish

    async def lossy(session, acknowledgements):
        response = await publish(session, acknowledgements)
        if response.Parameters.NotificationMessage.NotificationData:
            monkeypatch.undo()
            return await publish(session, [])
        return response

    async with running(link := link_for(tmp_path, server, {"A": name})) as seen:
        await seen.sees("A", 0)  # a gap shows only after a first notification
        monkeypatch.setattr(UaSession, "publish", lossy)
        for value in itertools.takewhile(lambda _: link.health.connects == 1, range(1, 1000)):
            server.set(name, value)
            await asyncio.sleep(0.05)
        await seen.sees("A", value)
    assert None in seen.values("A")


async def test_a_silent_subscription_starts_a_new_session(server, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(subscriptions, "KEEP_ALIVE_SECONDS", 0.1)
    monkeypatch.setattr(subscriptions, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(UaSession, "publish", lambda *_: asyncio.Future())
    async with running(link := link_for(tmp_path, server, {"A": add(server, value=1)})) as seen:
        await until(lambda: "fell silent" in caplog.text)
        assert seen.values("A") == [None]
        monkeypatch.undo()
        await seen.sees("A", 1)
        await until(lambda: link.health.connects > 1)


@pytest.mark.parametrize("kind", KINDS)
async def test_a_server_that_freezes_dies_and_moves_its_namespace(kind, tmp_path):
    nodes = {"A": ("Double", 1), "OUT": ("Double", 0), "Q": ("Int16", 192)}
    with OpcUaServer(tmp_path, nodes, kind=kind) as server:
        link = link_for(tmp_path, server, {"A": "A"}, outputs=[{"node": node("OUT"), "status_node": node("Q")}])
        async with running(link) as seen:
            await seen.sees("A", 1)
            await send(link, estimate(1.0))
            server.freeze()
            await seen.sees("A", None)
            assert "no answer" in link.health.fault
            await send(link, estimate(2.0))
            server.thaw()
            await seen.sees("A", 1)
            await until(lambda: server.get("Q") == 0)
            assert server.get("OUT") == 1
            server.move_namespace()
            await asyncio.to_thread(server.restart)
            await until(lambda: link.health.connects == 3)
            await seen.sees("A", 1)
            await send(link, estimate(3.0))
            assert server.writes() == [["Q", 0], ["OUT", 3], ["Q", 192]]
    assert seen.values("A") == [1, None, 1, None, 1]


@pytest.mark.parametrize(
    ("value", "kind"), [(1e39, "Float"), (float("nan"), "Double"), (-1, "UInt16"), (192, "SByte"), (1, "String")]
)
def test_a_value_that_a_node_cannot_hold_is_not_sent(value, kind):
    with pytest.raises(ValueError, match=kind):
        as_node_type(value, ua.VariantType[kind])
