"""Which changes of a node are lab results. Most cases run on a clock of their own, without a server."""

import asyncio
import os
from types import SimpleNamespace

import pytest

from estimand.links.opcua import labs
from estimand.links.types import LabMessage
from tests.support.links import Recorder, link_to, running, until
from tests.support.opcua import OpcUaServer, node

NOON, HOUR = 1_700_000_000, 3600
VALUE, TIME = node("V"), node("T")


class Bench:
    """Plays a script to a reader: "v1" writes the value 1, "t2" the second sample time, "90" waits that many
    seconds, "v?" is a bad status, and "|" is a reconnect."""

    def __init__(self, folder, monkeypatch, paired):
        tag = {"node": VALUE} | ({"sampled_node": TIME} if paired else {})
        self.link = link_to(folder, {"url": "opc.tcp://127.0.0.1", "security": "none"}, {"LAB": tag})
        self.kind, self.now, self.timers = labs.ValueAndTimeReader if paired else labs.ValueReader, NOON, {}
        monkeypatch.setattr(labs, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(labs, "asyncio", SimpleNamespace(get_running_loop=lambda: self))

    def call_later(self, delay, callback):
        self.timers = {self.now + delay: callback}
        return SimpleNamespace(cancel=self.timers.clear)

    async def play(self, script):
        link, seen = self.link, Recorder()
        for session in script.split("|"):
            reader = self.kind(*link.spec.labs, link.spec, link.lab_inbox, link.health)
            for step in session.split():
                if step[0] == "v":
                    reader.take(VALUE, None if step == "v?" else float(step[1:]), self.now)
                elif step[0] == "t":
                    reader.take(TIME, NOON + int(step[1:]), self.now)
                else:
                    self.now += int(step)
                    for due in [due for due in self.timers if due <= self.now]:
                        self.timers.pop(due)()
            reader.close()
        delivery = asyncio.create_task(link.lab_inbox.deliver(seen))
        await until(lambda: not link.lab_inbox.waiting)
        delivery.cancel()
        return [(lab.value, lab.sampled - NOON) if lab.sampled else lab.value for lab in seen.labs]


@pytest.mark.parametrize(
    ("script", "results"),
    [
        pytest.param("v2 20 t2 5", [(2, 2)], id="value first"),
        pytest.param("t2 20 v2 5", [(2, 2)], id="time first"),
        pytest.param("v2 90 t2 90", [(2, 2)], id="value long before"),
        pytest.param("v0 t2 v2 5", [(2, 2)], id="cleared before it is written"),
        pytest.param("v1 t2 5", [(1, 2)], id="equal value, written anew"),
        pytest.param("t2 90", [(1, 2)], id="equal value, not written"),
        pytest.param("v9 900", [], id="value without a new time"),
        pytest.param("v9 900 t2 20 v2 5", [(2, 2)], id="that value pairs with no later time"),
        pytest.param("v2 t2 v3 t3 t4 v4 5", [(2, 2), (3, 3), (4, 4)], id="burst"),
        pytest.param("t2 v2 t3 v3 t4 v4 5", [(2, 2), (3, 3), (4, 4)], id="burst, time first"),
        pytest.param("v2 v3 t2 t3 5", [(3, 3)], id="burst in unknown order"),
        pytest.param("t2 v? 90 v2 5", [(2, 2)], id="bad status meanwhile"),
        pytest.param("| v1 t1 90 | t1 v1 90", [], id="read again"),
        pytest.param("| v2 t2 5", [(2, 2)], id="came while away"),
        pytest.param("| v2 t1 20 t2 5", [(2, 2)], id="reconnect between value and time"),
        pytest.param("| v1 t2 20 v2 5", [(2, 2)], id="reconnect between time and value"),
        pytest.param("t2 | v1 t2 90", [(1, 2)], id="loss while it waits"),
    ],
)
async def test_a_value_pairs_only_with_its_own_time(tmp_path, monkeypatch, script, results):
    assert await Bench(tmp_path, monkeypatch, True).play(f"v1 t1 {HOUR} {script}") == [(1, 1), *results]


@pytest.mark.parametrize(
    ("script", "results"),
    [
        pytest.param("", [], id="what stood there at first"),
        pytest.param("v2 9 v3", [2, 3], id="new values"),
        pytest.param(f"v2 {HOUR} v2", [2, 2], id="equal value, written anew"),
        pytest.param("v2" + " 60 v2" * 10, [2], id="stamped at each poll"),
        pytest.param(f"v2 {HOUR} | v2 {HOUR} v? v2", [2], id="read again"),
        pytest.param("v2 | v2 1 v2", [2], id="cached, then polled"),
        pytest.param("v2 | v3", [2, 3], id="came while away"),
        pytest.param(f"v2 | v0 {HOUR} v2 9 v3", [2, 3], id="restarted PLC, then restored"),
        pytest.param("v2 | v0 9 v0 9 v0", [2], id="restarted PLC, polled"),
    ],
)
async def test_a_value_without_a_time_counts_once(tmp_path, monkeypatch, script, results):
    assert await Bench(tmp_path, monkeypatch, False).play(f"v1 {HOUR} {script}") == results


async def test_the_first_value_of_an_empty_node_is_a_result(tmp_path, monkeypatch):
    assert await Bench(tmp_path, monkeypatch, False).play("v? 9 v1") == [1]


async def test_results_count_once_across_restarts_of_both_sides(tmp_path, monkeypatch):
    monkeypatch.setattr(labs, "SETTLE_SECONDS", 0.1)
    nodes = {"V": ("Float", 0), "T": ("DateTime", -11_644_473_600), "LONE": ("Double", 7)}
    tags = {"LAB": {"node": VALUE, "sampled_node": TIME}, "LAB2": {"node": node("LONE")}}
    with OpcUaServer(tmp_path, nodes) as server:
        connection = {"url": server.url, "security": "none", "publish_interval": "50ms"}
        async with running(link := link_to(tmp_path, connection, tags)) as before:
            await until(lambda: link.health.samples == 3)
            server.set("T", NOON)
            server.set("V", 1.5)
            await until(lambda: before.labs and not link.lab_inbox.waiting)
            before.disk.clear()
            server.set("LONE", 8)
            await until(lambda: before.offered[1:])
        server.settings["nodes"] = {"V": ("Float", 1.5), "T": ("DateTime", NOON), "LONE": ("Double", 8)}
        server.restart()
        async with running(link := link_to(tmp_path, connection, tags)) as after:
            await until(lambda: link.health.samples == 3)
            server.set("V", 2.5)
            server.set("T", NOON + HOUR)
            await until(lambda: after.labs[1:])
    assert before.labs == [LabMessage("LAB", 1.5, NOON)]
    assert after.labs == [before.offered[1], LabMessage("LAB", 2.5, NOON + HOUR)]


@pytest.mark.parametrize("content", ["{", '{"format": 2}', '{"format": 1, "last": [1]}'])
async def test_a_damaged_memory_is_reported_and_stops_nothing(tmp_path, monkeypatch, caplog, content):
    bench = Bench(tmp_path, monkeypatch, False)
    (tmp_path / f"state/plant/links/.c.json.{os.getpid()}").mkdir(parents=True)
    (tmp_path / "state/plant/links/c.json").write_text(content)
    bench.link.lab_inbox.load()
    assert await bench.play("v1 v2") == [2]
    assert "cannot read" in caplog.text
    assert "cannot write" in caplog.text
