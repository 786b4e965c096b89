"""Brokers that limit what a client may do, or that lose what they should keep."""

import json
import math
import time

import pytest
from paho.mqtt import client as paho
from paho.mqtt import publish
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from typer.testing import CliRunner

from estimand.cli.main import app
from estimand.errors import InputError
from estimand.links.health import LinkHealth
from estimand.links.mqtt.warnings import BrokerWarnings
from tests.support.links import estimate, link_to, running, until, write_config
from tests.support.mock_broker import MockBroker
from tests.support.mosquitto import Mosquitto, Peer

INPUT = {"A": {"topic": "in/a"}}
TAGS = INPUT | {"LAB": {"topic": "in/lab"}}
NOON = 1_700_000_000


def link_with_outputs(folder, broker, tags=TAGS, topics=("out/s",)):
    connection = {"url": broker.url, "status_topic": "out/status"}
    return link_to(folder, connection, tags, outputs=[{"topic": topic} for topic in topics])


def published(peer, topic="out/s"):
    return [json.loads(payload)["value"] for payload in peer.heard(topic)]


@pytest.mark.parametrize(
    ("limits", "warnings"),
    [
        ({}, set()),
        ({"retain_available": "false"}, {"no_retain"}),
        ({"max_qos": 0}, {"labs_at_qos_0"}),
        ({"retain_available": "false", "max_qos": 0}, {"no_retain", "labs_at_qos_0"}),
        ({"max_inflight_messages": 1}, set()),
    ],
    ids=lambda value: str(sorted(value)),
)
async def test_status_estimates_and_labs_keep_to_the_brokers_limits(tmp_path, limits, warnings):
    with Mosquitto(tmp_path, **limits) as broker, Peer(broker.port, "out/#") as peer:
        async with running(link := link_with_outputs(tmp_path, broker)) as seen:
            link.write(estimate(math.nan))
            for number in range(3):
                link.write(estimate(float(number)))
            peer.publish("in/lab", {"value": 1, "sampled": NOON}, qos=0)
            await link.drain()
            await until(lambda: seen.labs and len(published(peer)) == 3)
            assert (link.health.connects, link.health.refused, link.labs_fault) == (1, {}, "")
        await until(lambda: peer.heard("out/status") == [b"online", b"offline"])
        await (check := link_with_outputs(tmp_path, broker)).probe(0)
    assert set(link.health.warnings) == warnings
    assert check.health.warnings == link.health.warnings


async def test_a_will_within_the_limits_is_sent_and_they_hold_in_3_1_1_too(tmp_path):
    unreadable = Properties(PacketTypes.PUBLISH)
    unreadable.UserProperty = ("source", "\ufeff")
    with Mosquitto(tmp_path, retain_available="false", max_qos=0) as broker, Peer(broker.port, "out/#") as peer:
        async with running(link := link_with_outputs(tmp_path, broker)):
            message = {"topic": "in/a", "payload": "1", "properties": unreadable}
            publish.multiple([message], "127.0.0.1", broker.port, protocol=paho.MQTTv5)
            await until(lambda: peer.heard("out/status") == [b"online", b"offline", b"online"])
            link.write(estimate(1.0))
            await until(lambda: published(peer))
    assert link.health.connects == 2


async def test_what_exceeds_the_packet_limit_is_refused_and_the_rest_goes_on(tmp_path):
    tags = {f"T{number}": {"topic": f"in/{'é' * 60}/{number}"} for number in range(50)}
    tags["LONG"] = {"topic": "x" * 600}
    long_topic = "out/" + "x" * 400
    with Mosquitto(tmp_path, max_packet_size=512) as broker, Peer(broker.port, "out/#") as peer:
        async with running(link := link_with_outputs(tmp_path, broker, tags, ["out/s", long_topic])) as seen:
            peer.publish(tags["T49"]["topic"], "1")
            await seen.sees("T49", 1)
            link.write(estimate(1.0))
            await link.drain()
            await until(lambda: published(peer))
    assert link.health.connects == 1
    assert list(link.health.missing) == ["LONG"]
    assert all("limited to 512 bytes" in why for why in (link.health.missing["LONG"], link.health.refused["s"]))


async def test_subscriptions_go_in_eights_and_without_wildcards_where_there_are_none(tmp_path):
    tags = {f"T{number}": {"topic": f"in/{number}"} for number in range(300)}
    tags["M"] = {"topic": "spBv1.0/site/NDATA/edge", "metric": "M"}
    async with (
        MockBroker(WildcardSubscriptionAvailable=0) as broker,
        running(link := link_to(tmp_path, {"url": broker.url}, tags)),
    ):
        assert sorted(broker.filters) == sorted(f"in/{number}" for number in range(300))
        assert "allows no wildcards" in link.health.missing["M"]


@pytest.mark.parametrize("seconds", [0, 600])
async def test_a_hung_broker_is_noticed_whatever_its_keep_alive(tmp_path, monkeypatch, seconds):
    monkeypatch.setattr("estimand.links.mqtt.client.KEEPALIVE_SECONDS", 1)
    async with (
        MockBroker(ServerKeepAlive=seconds) as broker,
        running(link := link_to(tmp_path, {"url": broker.url}, INPUT)),
    ):
        broker.hung = True
        assert "no answer" in await until(lambda: link.health.fault)


@pytest.mark.parametrize(
    ("code", "properties", "message"),
    [
        (133, {}, "refused our 'client_id'"),
        (137, {}, "refused the connection (Server busy)"),
        (138, {"ReasonString": "ask\nIT"}, "refused the connection (Banned: ask\\nIT)"),
        (157, {"ServerReference": "b.example"}, "(Server moved; it refers us to b.example,"),
    ],
)
async def test_a_refusal_gives_the_brokers_reason_and_is_not_tried_in_3_1_1(tmp_path, code, properties, message):
    async with MockBroker(code, **properties) as broker:
        with pytest.raises(InputError) as caught:
            await link_to(tmp_path, {"url": broker.url}, INPUT).probe(0)
    assert message in str(caught.value)
    assert broker.connects == 1


@pytest.mark.parametrize(
    ("code", "message", "is_clash"),
    [(151, "(Quota exceeded: 50 topics)", False), (141, "(Keep alive timeout", False), (142, "the same id", True)],
)
async def test_a_disconnect_gives_its_reason_and_only_a_takeover_blocks_labs(
    tmp_path, monkeypatch, code, message, is_clash
):
    monkeypatch.setattr("estimand.links.link.MAX_RETRY_SECONDS", 0.01)
    async with (
        MockBroker(disconnect=code, ReasonString="50 topics") as broker,
        running(link := link_to(tmp_path, {"url": broker.url}, TAGS), up=False),
    ):
        await until(lambda: broker.connects > 10)
    assert message in link.health.fault
    assert bool(link.labs_fault) == is_clash


@pytest.mark.parametrize(("seconds", "warning"), [(0, "keeps no session"), (86400, "for only 24h"), (2**32 - 1, None)])
async def test_a_shortened_expiry_is_a_warning_in_the_daemon_and_in_check(tmp_path, caplog, seconds, warning):
    async with MockBroker(SessionExpiryInterval=seconds) as broker:
        async with running(link := link_to(tmp_path, {"url": broker.url}, TAGS)):
            pass
        await (check := link_to(tmp_path, {"url": broker.url}, TAGS, dry_run=True)).probe(0)
    assert check.health.warnings == link.health.warnings
    if warning:
        assert warning in link.health.warnings["short_session"]
        assert warning in caplog.text
    else:
        assert link.health.warnings == {}


@pytest.mark.parametrize("persistence", [True, False])
async def test_a_restart_of_the_broker_is_a_warning_if_it_loses_the_session(tmp_path, caplog, persistence):
    with Mosquitto(tmp_path, persistence=str(persistence).lower()) as broker:
        async with running(link := link_to(tmp_path, {"url": broker.url}, TAGS)):
            assert link.health.warnings == {}
            broker.process.terminate()  # in good order, so that it saves what it may
            broker.process.wait()
            broker.restart()
            await until(lambda: link.health.connects == 2)
    assert list(link.health.warnings) == ([] if persistence else ["session_lost"])
    assert ("no longer had our session" in caplog.text) != persistence
    assert link.labs_fault == ""


def test_the_warning_of_a_lost_session_covers_every_loss_and_stands_for_a_day():
    warnings = BrokerWarnings(health := LinkHealth("c"))
    warnings.check_session(False, NOON)
    warnings.check_session(False, NOON + 600)
    warnings.check_session(True, NOON + 900)
    warnings.expire(time.monotonic() + 80_000)
    assert "published after 2023-11-14T22:13:20Z and before" in health.warnings["session_lost"]
    warnings.expire(time.monotonic() + 90_000)
    assert health.warnings == {}


def test_check_prints_a_warning_and_counts_no_problem(tmp_path):
    with Mosquitto(tmp_path, max_qos=0) as broker, Peer(broker.port) as peer:
        peer.publish("in/a", "1", qos=0, retain=True)
        result = CliRunner().invoke(app, ["check", str(write_config(tmp_path, {"url": broker.url}, TAGS))])
    assert "Warning: the broker grants only QoS 0 for in/lab" in result.output
    assert result.exit_code == 0
