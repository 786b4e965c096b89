import asyncio
import hashlib
import json
import logging
import shutil
import socket
from contextlib import ExitStack

import pytest
from paho.mqtt import client as paho
from paho.mqtt import publish
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from estimand.engine.types import Reason, Sample
from estimand.links import lab_inbox
from estimand.links.health import LinkHealth
from estimand.links.mqtt import link as mqtt_link
from estimand.links.mqtt.client import MqttClient
from estimand.links.mqtt.client_id import default_client_id
from estimand.store.lab_sources import LabMessage
from tests.support.links import estimate, link_to, running, until
from tests.support.mosquitto import Mosquitto, Peer
from tests.support.processes import free_port

TAGS = {"A": {"topic": "in/a"}, "B": {"topic": "in/unit", "field": "b"}, "BATCH": {"topic": "in/batch"}}
TAGS["LAB"] = {"topic": "in/lab"}
NOON = 1_700_000_000


@pytest.fixture
def peer(broker):
    with Peer(broker.port, "out/#") as peer:
        yield peer


@pytest.fixture
def make(tmp_path, broker):
    connection = {"url": broker.url, "status_topic": "out/status"}
    return lambda **more: link_to(tmp_path, connection, TAGS, outputs=[{"topic": "out/s"}], **more)


def lab(number):
    return {"value": number, "sampled": NOON + number}


def published(peer):
    return [json.loads(payload)["value"] for payload in peer.heard("out/s")]


async def test_samples_arrive_as_they_were_sent(make, peer):
    peer.publish("in/a", "1.5", retain=True)
    async with running(make()) as seen:
        peer.publish("in/unit", {"b": 2, "time": "2023-11-14T22:13:20Z"})
        peer.publish("in/batch", "B-17")
        await seen.sees("BATCH", "B-17")
    assert seen.samples == [Sample("A", 1.5, retained=True), Sample("B", 2.0, NOON), Sample("BATCH", "B-17")]


async def test_estimates_are_json_and_never_retained(make, broker, peer):
    async with running(link := make()):
        link.write(estimate(2.5))
        link.write(estimate(None, Reason.INPUTS_LOST))
        link.write(estimate(9.0, sensor="elsewhere"))
        await link.drain()
        await until(lambda: len(published(peer)) == 2)
    assert json.loads(peer.heard("out/s")[0]) == estimate(2.5).published() | {"model": "m1"}
    assert published(peer) == [2.5, None]
    with Peer(broker.port, "out/#") as late:
        late.publish("out/end", "")
        await until(lambda: late.heard("out/end"))
    assert [(message.topic, message.payload) for message in late.messages[:-1]] == [("out/status", b"offline")]


async def test_a_burst_of_estimates_arrives_whole_and_in_order(make, peer):
    async with running(link := make()):
        for number in range(500):
            link.write(estimate(float(number)))
        await until(lambda: 499 in published(peer))
    assert published(peer) == list(range(500))


async def test_an_estimate_that_is_not_finite_is_refused(make, peer):
    async with running(link := make()):
        link.write(estimate(float("nan")))
        assert "not a finite number" in link.health.refused["s"]
        link.write(estimate(1.0))
        await until(lambda: published(peer) and not link.health.refused)
    assert published(peer) == [1.0]


async def test_a_failure_sends_the_will(make, peer, monkeypatch):
    async with running(make()):
        monkeypatch.setattr("estimand.links.mqtt.inputs.read_content", lambda *_: 1 / 0)
        peer.publish("in/a", "1")
        await until(lambda: len(peer.heard("out/status")) == 3)
        assert peer.heard("out/status") == [b"online", b"offline", b"online"]


async def test_labs_wait_at_the_broker_and_samples_do_not(make, peer):
    async with running(make()):
        pass
    peer.publish("in/a", "1")
    for number in range(150):
        peer.publish("in/lab", lab(number))
    async with running(make()) as seen:
        await until(lambda: len(seen.labs) == 150)
    assert seen.labs == [LabMessage("LAB", number, NOON + number) for number in range(150)]
    assert seen.samples == []


async def test_a_lab_that_is_not_on_disk_is_not_acknowledged(make, peer):
    async with running(link := make()) as seen:
        peer.publish("in/lab", lab(0))
        await until(lambda: seen.labs and not link.lab_inbox.waiting)
        seen.disk.clear()
        for number in range(1, 31):
            peer.publish("in/lab", lab(number))
        await until(lambda: seen.offered[1:])
    async with running(make()) as seen:
        await until(lambda: len(seen.labs) >= 30)
    assert [message.value for message in seen.labs] == list(range(1, 31))


async def test_an_undated_lab_that_is_stored_but_not_acknowledged_counts_once(make, peer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(MqttClient, "acknowledge", lambda *_: None)
        async with running(make()) as before:
            peer.publish("in/lab", "4.5")
            await until(lambda: before.labs)
            before.disk.clear()
            peer.publish("in/lab", "4.6")
            await until(lambda: before.offered[1:])
    async with running(make(), after=before) as after:
        peer.publish("in/lab", "4.5")
        peer.publish("in/lab", lab(1))
        await until(lambda: after.labs and after.labs[-1].value == 1)
    assert [message.value for message in before.labs + after.labs] == [4.5, 4.6, 4.5, 1]


async def test_a_result_in_every_message_of_process_values_is_known_as_a_register(tmp_path, broker, peer):
    link = link_to(tmp_path, {"url": broker.url}, {"A": {"topic": "in"}, "LAB": {"topic": "in", "field": "q"}})
    async with running(link) as seen:
        for message in {"q": 1}, {"q": 1}, {}, {"q": 1}:
            peer.publish("in", {"value": 0} | message)
        await until(lambda: len(seen.labs) == 3)
    assert [delivery.repeats.name for delivery in seen.deliveries] == ["ALWAYS", "ALWAYS", "SOMETIMES"]


async def test_queued_labs_follow_a_new_host_name_and_not_a_copy_of_the_state(
    make, broker, peer, tmp_path, monkeypatch
):
    async with running(make()):
        pass
    monkeypatch.setattr(socket, "gethostname", lambda: "renamed")
    shutil.copytree(tmp_path / "state", tmp_path / "copy/state")
    peer.publish("in/lab", lab(1))
    async with running(link_to(tmp_path / "copy", {"url": broker.url}, TAGS)) as copy, running(make()) as original:
        peer.publish("in/lab", lab(2))
        await until(lambda: copy.labs and original.labs[1:])
    assert [[message.value for message in seen.labs] for seen in (original, copy)] == [[1, 2], [2]]


def test_the_client_id_is_that_of_0_1_0_and_goes_with_the_folder_or_its_place(tmp_path):
    first, second, health = tmp_path.resolve() / "first", tmp_path / "second", LinkHealth("c")
    digest = hashlib.sha256(f"{socket.gethostname()}\n{first}\nc".encode()).hexdigest()
    original = default_client_id(first, "c", health)
    assert original == f"estimand{digest[:10]}"
    first.rename(second)
    assert default_client_id(second, "c", health) == original
    shutil.copytree(second, first)
    assert default_client_id(first, "c", health) not in (original, default_client_id(first, "other", health))
    shutil.copytree(second, tmp_path / "backup")
    shutil.rmtree(second)
    (tmp_path / "backup").rename(second)
    assert default_client_id(second, "c", health) == original


@pytest.mark.parametrize("payload", ["4.5", lab(4.5)])
async def test_a_retained_lab_counts_once(make, peer, payload):
    async with running(link := make()) as before:
        peer.publish("in/lab", payload, retain=True)
        await until(lambda: before.labs and not link.lab_inbox.waiting)
    async with running(make(), after=before) as after:
        peer.publish("in/lab", lab(1))
        await until(lambda: after.labs)
    assert [message.value for message in before.labs + after.labs] == [4.5, 1]


async def test_a_full_queue_leaves_labs_at_the_broker(make, peer, monkeypatch, caplog):
    monkeypatch.setattr(lab_inbox, "MAX_WAITING", 10)
    async with running(link := make()) as seen:
        seen.disk.clear()
        for number in range(8):
            peer.publish("in/lab", lab(number))
        await until(lambda: "too many" in caplog.text)
        assert link.lab_inbox.waiting <= 10
        peer.publish("in/a", "3")
        await seen.sees("A", 3.0)
        seen.disk.set()
        await until(lambda: {message.value for message in seen.labs} == set(range(8)))


async def test_a_dry_run_and_a_check_leave_no_trace(make, peer, tmp_path):
    async with running(daemon := make()):
        await make(dry_run=True).probe(0)
        async with running(make(dry_run=True)):
            assert (daemon.health.up, daemon.health.connects) == (True, 1)
    peer.publish("in/lab", lab(1))
    await make().probe(0)
    async with running(link := make(dry_run=True)) as dry:
        link.write(estimate(1.0))
        peer.publish("in/lab", lab(2))
        await until(lambda: dry.labs)
    assert [message.value for message in dry.labs] == [2]
    assert [file.name for file in (tmp_path / "state").rglob("*.*")] == ["c.json"]  # the daemon's client id
    peer.publish("out/end", "")
    await until(lambda: peer.heard("out/end"))
    assert [message.payload for message in peer.messages] == [b"online", b"offline", b""]
    async with running(make()) as seen:
        await until(lambda: len(seen.labs) == 2)


async def test_a_killed_broker_makes_the_tags_bad_and_nothing_old_follows(make, broker, peer):
    async with running(link := make()) as seen:
        peer.publish("in/a", "1")
        await seen.sees("A", 1.0)
        broker.kill()
        link.write(estimate(1.0))
        await until(lambda: "refused" in link.health.fault)
        link.write(estimate(2.0))
        await link.drain()
        assert [seen.values(tag) for tag in TAGS] == [[1.0, None], [None], [None], []]
        broker.start()
        await until(lambda: link.health.up and peer.ready)
        link.write(estimate(3.0))
        peer.publish("in/a", "4")
        await seen.sees("A", 4.0)
        assert await until(lambda: published(peer)) == [3.0]


async def test_a_frozen_broker_is_noticed_and_holds_few_estimates(make, broker, peer, long_limits):
    long_limits.undo()
    async with running(link := make()) as seen:
        broker.freeze()
        slept = 0.0  # not by the clock, which runs on while this process stalls
        while link.health.up:
            link.write(estimate(slept))
            await asyncio.sleep(0.05)
            slept += 0.05
        assert seen.values("A") == [None]
        assert "no answer" in link.health.fault
        broker.thaw()
        await until(lambda: link.health.up)
        link.write(estimate(-1.0))
        await until(lambda: -1 in published(peer))
    assert max(published(peer)) < 4


@pytest.mark.parametrize(("clock", "expected"), [("data", list(range(100))), ("wall", [0, 99])])
async def test_the_data_clock_keeps_every_estimate_while_an_answer_is_late(make, peer, monkeypatch, clock, expected):
    monkeypatch.setattr("estimand.links.mqtt.outputs.STALLED_SECONDS", 0)
    async with running(link := make(clock=clock)):
        await link.drain()
        for number in range(100):
            link.write(estimate(float(number)))
        await until(lambda: 99 in published(peer))
    assert published(peer) == expected


async def test_a_denied_publish_and_a_silent_tag_are_reported(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(mqtt_link, "MAX_SILENCE_SECONDS", 0)
    with Mosquitto(tmp_path, acl="topic readwrite in/a\n") as broker, Peer(broker.port) as peer:
        link = link_to(tmp_path, {"url": broker.url}, TAGS, outputs=[{"topic": "out/s"}])
        async with running(link):
            link.write(estimate(1.0))
            await until(lambda: link.health.refused and "A" in link.health.missing)
            peer.publish("in/a", "1")
            await until(lambda: set(link.health.missing) == {"B", "BATCH"})
    assert link.health.refusals == 1
    assert "cannot write s: the broker refused the publish to out/s (Not authorized)" in caplog.text
    assert "no field 'b' has arrived on in/unit" in caplog.text


async def test_a_flood_of_rubbish_leaves_a_short_log_and_a_working_link(make, peer, caplog):
    rubbish = [b"{", b"\xff\xfe", b"[1", b"[" * 5000, b'{"b": 1, "time": "2025 1:00 %d\\nERROR forged"}']
    async with running(link := make()) as seen:
        for number in range(10_000):
            peer.client.publish("in/unit", rubbish[number % 5].replace(b"%d", b"x%d" % number))
        peer.publish("in/unit", b'{"b": 1, "pad": "%s"}' % (b"x" * 300_000))
        peer.publish("in/unit", b"1" * 17_000_000)  # the broker is told to keep this one
        peer.publish("in/lab", {"value": "pending", "sampled": NOON})
        peer.publish("in/unit", {"b": 7})
        await seen.sees("B", 7.0)
        await until(lambda: link.health.rejected >= 10_002)
    assert (seen.values("B"), seen.labs, link.health.rejected, link.health.connects) == ([7.0], [], 10_002, 1)
    lines = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
    assert len(lines) <= 21
    assert all(line.isprintable() for line in lines)
    assert "'pending' of LAB is not a number" in caplog.text


async def test_every_attempt_closes_its_socket(tmp_path, monkeypatch):
    monkeypatch.setattr("estimand.links.mqtt.client.TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        link = link_to(tmp_path, {"url": f"mqtt://127.0.0.1:{mute.getsockname()[1]}"}, TAGS)
        async with running(link, up=False):
            await until(lambda: link.health.fault)
            with mute.accept()[0] as first:
                first.settimeout(60)
                while await asyncio.to_thread(first.recv, 1000):
                    pass
    assert "no answer" in link.health.fault


async def test_nagle_is_off(make, monkeypatch):
    sockets = []
    monkeypatch.setattr(MqttClient, "server_certificate_expiry", lambda client: sockets.append(client.socket.sock))
    async with running(make()):
        assert sockets[0].getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_a_broker_without_version_5_is_served_in_3_1_1(tmp_path, long_limits):
    long_limits.undo()  # only the timeout ends the attempt in version 5
    amqtt = pytest.importorskip("amqtt.broker", reason="needs the extra 'demo'")
    port = free_port()
    settings = {
        "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
        "plugins": {
            "amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True},
            "amqtt.plugins.topic_checking.TopicTabooPlugin": {},  # refuses the topic "prohibited"
        },
    }
    broker = amqtt.Broker(settings)
    await broker.start()
    tags = TAGS | {"C": {"topic": "prohibited"}}
    link = link_to(tmp_path, {"url": f"mqtt://127.0.0.1:{port}"}, tags, outputs=[{"topic": "out/s"}])
    with ExitStack() as stack:
        peer = await asyncio.to_thread(stack.enter_context, Peer(port, "out/#"))
        async with running(link) as seen:
            peer.client.publish("in/a", "1")
            peer.client.publish("in/lab", json.dumps(lab(2)), 1)
            link.write(estimate(3.0))
            await until(lambda: seen.samples and seen.labs and published(peer))
    await broker.shutdown()
    assert (seen.values("A"), seen.labs[0].value, published(peer)) == ([1.0], 2, [3.0])
    assert "refused the subscription to prohibited" in link.health.missing["C"]


async def test_a_busy_link_reads_on_after_each_pause(make, peer, monkeypatch):
    monkeypatch.setattr(mqtt_link, "MIN_TOPICS_FOR_READ_INTERVAL", 3)
    monkeypatch.setattr(mqtt_link, "READ_INTERVAL_SECONDS", 1.0)
    async with running(make()) as seen:
        peer.publish("in/a", "0")
        await seen.sees("A", 0)
        for number in range(1, 100):
            peer.publish("in/a", str(number))
        await seen.sees("A", 99)
    assert seen.values("A") == list(range(100))


async def test_a_result_beside_half_an_emoji_is_kept(make, peer):
    async with running(make()) as seen:
        peer.publish("in/lab", lab(1) | {"note": "cut \ud83d"})
        assert await until(lambda: seen.labs) == [LabMessage("LAB", 1.0, NOON + 1)]


async def test_the_last_estimates_reach_a_slow_broker_while_input_is_unread(make, broker, peer, monkeypatch):
    # Or a pause before the writes would make `drain` wait for an answer from the frozen broker.
    monkeypatch.setattr("estimand.links.mqtt.outputs.CONFIRM_CONNECTION_SECONDS", 60)
    monkeypatch.setattr("estimand.links.mqtt.client.DISCONNECT_TIMEOUT_SECONDS", 60)
    async with running(link := make()):
        link.write(estimate(0.0))
        await link.drain()
        broker.freeze()
        for number in range(200):
            peer.client.publish("in/a", str(number))
            link.write(estimate(1.0))
        link.write(estimate(None, Reason.STOPPED))
        await link.drain()
        asyncio.get_running_loop().call_later(0.1, broker.thaw)
    await until(lambda: published(peer)[-1:] == [None])


@pytest.mark.parametrize("queued", [False, True])
async def test_a_property_that_paho_refuses_blocks_no_lab(make, broker, peer, caplog, queued):
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = ("source", "\ufeffLIMS")

    def send():
        message = {"topic": "in/lab", "payload": json.dumps(lab(1)), "qos": 1, "retain": True, "properties": properties}
        publish.multiple([message], "127.0.0.1", broker.port, protocol=paho.MQTTv5)
        peer.publish("in/lab", lab(2))

    if queued:
        async with running(make()):
            pass
        send()
    async with running(make()) as seen:
        if not queued:
            send()
        await until(lambda: len(seen.labs) >= 2)
    assert [message.value for message in seen.labs[:2]] == [1, 2]
    assert "the next connection uses 3.1.1" in caplog.text
    assert [row.value for row in await make().probe(0) if row.name == "LAB"] == [1]


async def test_estimates_that_fill_the_socket_all_leave(make, broker, peer, monkeypatch):
    def shrink_buffer(client):
        client.socket.sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)

    monkeypatch.setattr(MqttClient, "server_certificate_expiry", shrink_buffer)
    async with running(link := make()):
        broker.freeze()
        for number in range(5000):
            link.write(estimate(float(number)))
        await asyncio.sleep(0.05)
        broker.thaw()
        await until(lambda: len(peer.heard("out/s")) == 5000)
    assert published(peer) == list(range(5000))
