"""Real links with their arbiters, two to a server, in one process."""

import asyncio
import json
import time
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from estimand.config.loading import load_config
from estimand.config.wiring import arbitration_note
from estimand.engine.lab_tally import LabTally
from estimand.engine.types import Reason
from estimand.links.mqtt.beats import Outputs
from estimand.links.opcua import heartbeats
from estimand.service.roles import Roles
from estimand.store.status import Role
from tests.support.links import estimate, link_to, running, until, write_config
from tests.support.mock_broker import MockBroker
from tests.support.mosquitto import Mosquitto, Peer
from tests.support.opcua import OpcUaServer, node

TAGS = {"A": {"topic": "in/a"}}
NODES = {"PV": ("Double", 0), "Q": ("Int16", 0), "HB": ("Int16", 0), "LABS": ("Int16", 0)}
OUTPUTS = [
    {"node": node("PV"), "status_node": node("Q"), "heartbeat_node": node("HB")},
    {"node": node("LABS"), "field": "lab_count"},
]


@pytest.fixture(autouse=True)
async def stall_free_clock():
    """A stall of this process stops both daemons. If it counted as time, each would find the other silent."""
    now = last = time.monotonic()

    def clock():
        nonlocal now, last
        before, last = last, time.monotonic()
        now += min(last - before, 0.1)
        return now

    async def keep_running():
        while True:  # noqa: ASYNC110
            await asyncio.sleep(0.05)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(asyncio.get_running_loop(), "time", clock)
        patch.setattr("estimand.service.roles.uptime", clock)
        ticker = asyncio.create_task(keep_running())
        yield
        ticker.cancel()


@asynccontextmanager
async def daemon(link, *, up=True):
    """Gives the link's `Roles`, and ticks as the scan loop does."""
    roles = Roles(lambda *_: None, dry_run=link.dry_run)
    roles.set_links([link])

    async def tick():
        for ticks in range(1, 1000):
            roles.tick()
            link.heartbeat(ticks)
            await asyncio.sleep(1)

    ticker = asyncio.create_task(tick())
    try:
        async with running(link, up=up):
            yield roles
    finally:
        ticker.cancel()


def mqtt_link(folder, name, broker, topics=("out/s",), client_id=None, **more):
    (folder / name).mkdir()
    connection = {"url": broker.url, "status_topic": "out/status"} | ({"client_id": client_id} if client_id else {})
    return link_to(folder / name, connection, TAGS, outputs=[{"topic": topic} for topic in topics], **more)


def opcua_link(folder, name, server):
    (folder / name).mkdir()
    return link_to(folder / name, {"url": server.url, "security": "none"}, {}, outputs=OUTPUTS)


def published(peer, topic="out/s"):
    return [json.loads(payload)["value"] for payload in peer.heard(topic)]


async def settled(roles):
    await until(lambda: not roles.is_undecided())
    return roles.role


async def test_only_a_daemon_with_some_of_our_outputs_is_a_rival(tmp_path, broker):
    first = mqtt_link(tmp_path, "first", broker)
    other = mqtt_link(tmp_path, "other", broker, ["out/other"])
    dry = mqtt_link(tmp_path, "dry", broker, dry_run=True)
    wider = mqtt_link(tmp_path, "wider", broker, ["out/s", "out/more"])
    with Peer(broker.port, "out/#") as peer:
        async with daemon(dry) as dry_roles, daemon(first) as first_roles, daemon(other) as other_roles:
            for rubbish in "", "{}", "[" * 3000, b"\xff":
                peer.publish("out/status/daemons", rubbish)
            assert [await settled(roles) for roles in (first_roles, other_roles)] == [Role.ACTIVE] * 2
            assert (dry_roles.role, first.health.peers) == (Role.DRY_RUN, [])
            async with daemon(wider) as wider_roles:
                assert await settled(wider_roles) is Role.STANDBY
                wider.write(estimate(2.0))
                await until(lambda: "outputs_differ" in first.health.warnings)
                assert not first.has_successor
            first.write(estimate(1.0))
            await until(lambda: published(peer))
            assert (published(peer), set(peer.heard("out/status"))) == ([1.0], {b"online"})


@pytest.mark.parametrize("right", ["", "read", "write"])
async def test_a_daemon_that_may_not_use_the_subtopic_works_alone_and_says_so(tmp_path, right):
    acl = "topic in/#\ntopic out/s\ntopic out/status\n" + (f"topic {right} out/status/#\n" if right else "")
    with Mosquitto(tmp_path, acl=acl) as broker, Peer(broker.port, "out/#") as peer:
        async with daemon(link := mqtt_link(tmp_path, "a", broker, clock="data")) as roles:
            for value in 1.0, 2.0:  # on the data clock, none is lost while it listens
                link.write(estimate(value))
            assert await settled(roles) is Role.ACTIVE
            await until(lambda: published(peer) == [1.0, 2.0])
        assert "out/status/daemons" in link.health.warnings["works_alone"]
        await until(lambda: peer.heard("out/status") == [b"online", b"offline"])


@pytest.mark.parametrize("together", [False, True], ids=["later", "together"])
async def test_a_daemon_with_the_writers_client_id_stays_away_and_says_why(tmp_path, broker, together):
    links = [mqtt_link(tmp_path, name, broker, client_id="same") for name in "ab"]
    async with daemon(links[0], up=not together), daemon(links[1], up=False):
        await until(
            lambda: any(link.is_writing for link in links) and any("stays" in one.health.fault for one in links)
        )
        writer, other = sorted(links, key=lambda link: not link.is_writing)
        assert "has the client id same" in other.health.fault
        assert together or (writer, writer.health.connects) == (links[0], 1)


class StrictBroker(MockBroker):
    """Like AWS IoT, it hangs up on a forbidden topic."""

    def _answer(self, kind, body):
        if b"/daemons" in body:
            raise ConnectionError
        return super()._answer(kind, body)


async def test_a_broker_that_hangs_up_on_the_subtopic_leaves_the_daemon_working_alone(tmp_path, long_limits):
    long_limits.undo()  # the look for our client id sits out the timeout
    async with StrictBroker() as broker, daemon(link := mqtt_link(tmp_path, "a", broker)):
        await until(lambda: link.is_writing)
        assert "closes the connection" in link.health.warnings["works_alone"]


async def test_a_writer_that_stops_keeps_its_outputs_if_the_standby_stops_too(tmp_path, broker):
    first, second = (mqtt_link(tmp_path, name, broker) for name in "ab")
    async with daemon(first) as roles:
        await settled(roles)
        async with daemon(second):
            await until(lambda: first.has_successor)
            stopping = asyncio.create_task(roles.prepare_to_stop())
            await until(lambda: not first.may_write())
        await stopping
        assert first.may_write()


async def test_a_takeover_behind_a_reset_heartbeat_shows_no_bad_status_and_no_new_lab(tmp_path):
    with OpcUaServer(tmp_path, NODES) as server:
        server.reset_each_write("HB")
        first, second = (opcua_link(tmp_path, name, server) for name in "ab")
        async with AsyncExitStack() as writer:
            await settled(await writer.enter_async_context(daemon(first)))
            first.write(estimate(1.0), LabTally(40))
            await until(lambda: server.get("Q") == 192)
            before = len(server.writes())
            async with daemon(second) as roles:
                second.write(estimate(2.0, Reason.OUTSIDE_DOMAIN), LabTally(3))
                assert await settled(roles) is Role.STANDBY
                await writer.aclose()
                await until(lambda: server.get("PV") == 2.0)
                second.write(estimate(3.0), LabTally(4))
                await until(lambda: server.get("Q") == 192)
        writes = [tuple(write) for write in server.writes()[before:] if write[0] != "HB"]
        restarted = link_to(tmp_path / "b", {"url": server.url, "security": "none"}, {}, outputs=OUTPUTS)
        async with daemon(restarted):
            restarted.write(estimate(4.0), LabTally(4))
            await until(lambda: (server.get("PV"), server.get("Q")) == (4.0, 192))
            assert server.get("LABS") == 41
    assert writes.index(("Q", 64)) < writes.index(("PV", 2.0))
    assert ("Q", 0) not in writes
    assert {value for name, value in writes if name == "LABS"} - {40} == {41}


async def test_a_heartbeat_that_is_slow_or_missing_stops_no_output(tmp_path, monkeypatch):
    async def why_alone(name, value):
        async with daemon(link := opcua_link(tmp_path, name, server)):
            link.write(estimate(value), LabTally())
            await until(lambda: (server.get("PV"), server.get("Q")) == (value, 192))
        return link.health.warnings["works_alone"]

    with OpcUaServer(tmp_path, NODES) as server:
        monkeypatch.setattr(heartbeats, "MAX_READ_SECONDS", 0)
        assert "takes too long" in await why_alone("slow", 1.0)
        monkeypatch.undo()
        server.remove("HB")
        assert "has no node" in await why_alone("missing", 2.0)


def test_large_sets_of_outputs_are_compared_by_a_sample():
    def outputs(numbers):
        return Outputs.of([("", f"out/{number}") for number in numbers])

    assert outputs(range(1000)).overlap(outputs(range(500, 1500)))
    assert not outputs(range(1000)).overlap(outputs(range(1000, 2000)))
    assert len(outputs(range(1000)).model_dump_json()) < 500


@pytest.mark.parametrize(
    ("connection", "output", "advice"),
    [
        ({"url": "mqtt://broker"}, {"topic": "out"}, "'status_topic'"),
        ({"url": "mqtt://broker", "status_topic": "status"}, {"topic": "out"}, ""),
        ({"url": "opc.tcp://dcs"}, {"node": "i=1", "status_node": "i=2"}, "'heartbeat_node'"),
        ({"url": "opc.tcp://dcs"}, {"node": "i=1", "status_node": "i=2", "heartbeat_node": "i=3"}, ""),
    ],
    ids=["mqtt", "status topic", "opcua", "heartbeat"],
)
def test_check_says_where_there_is_nothing_to_arbitrate_by(tmp_path, connection, output, advice):
    note = arbitration_note(load_config(write_config(tmp_path, connection, {}, outputs=[output])), "c")
    assert note.endswith(advice) if advice else not note
