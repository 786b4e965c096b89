"""Which changes of a node are lab results. Most cases run on a clock of their own, without a server."""

import asyncio
from types import SimpleNamespace

import pytest
from asyncua import ua

from estimand.links.opcua import labs
from estimand.store.lab_sources import LabMessage
from tests.support.links import Recorder, link_to, running, until
from tests.support.opcua import OpcUaServer, node

NOON, HOUR = 1_700_000_000, 3600
VALUE, TIME = node("V"), node("T")
GAPS = {"v?": ua.StatusCodes.Bad, "v!": ua.StatusCodes.BadNoCommunication, "v-": ua.StatusCodes.Good}


class Bench:
    """Plays a script to a reader: "v1" writes the value 1, "t2" the second sample time, "90" waits that many
    seconds, and "|" is a reconnect. "v?" is a bad status, "v!" a lost device and "v-" an empty node."""

    def __init__(self, folder, monkeypatch, paired):
        tag = {"node": VALUE} | ({"sampled_node": TIME} if paired else {})
        self.link = link_to(folder, {"url": "opc.tcp://127.0.0.1", "security": "none"}, {"LAB": tag})
        self.kind, self.now, self.timers = labs.ValueAndTimeReader if paired else labs.ValueReader, NOON, {}
        monkeypatch.setattr(labs, "time", SimpleNamespace(monotonic=lambda: self.now, time=lambda: self.now))
        monkeypatch.setattr(labs, "asyncio", SimpleNamespace(get_running_loop=lambda: self))

    def call_later(self, delay, callback):
        self.timers = {self.now + delay: callback}
        return SimpleNamespace(cancel=self.timers.clear)

    async def play(self, script):
        link, seen = self.link, Recorder()
        for session in script.split("|"):
            reader = self.kind(*link.spec.labs, link.spec, link.lab_inbox, link.health)
            for step in session.split():
                if step in GAPS:
                    reader.take(VALUE, None, self.now, GAPS[step])
                elif step[0] == "v":
                    reader.take(VALUE, float(step[1:]), self.now, 0)
                elif step[0] == "t":
                    reader.take(TIME, NOON + int(step[1:]), self.now, 0)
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
        pytest.param("t2 590 v2 5", [(2, 2)], id="time long before"),
        pytest.param("t2 40 v2 20 t3 40 v3 5 v4 300 t4 20 v5 40 t5 5", [(2, 2), (3, 3), (4, 4), (5, 5)], id="by hand"),
        pytest.param("t9 10 t2 40 v2 5", [(2, 2)], id="time typed twice"),
        pytest.param("v22 40 v2 40 t2 5", [(2, 2)], id="value typed twice"),
        pytest.param("t2 v22 40 v2 610", [(22, 2), (2, 2)], id="typo corrected"),
        pytest.param("v0 610", [], id="cleared"),
        pytest.param("v0 90 t2 40 v2 5", [(2, 2)], id="cleared long before"),
        pytest.param("v0 t2 5", [(0, 2)], id="a result of 0"),
        pytest.param("t2 200 t3 200 t4 v4 5", [(1, 2), (1, 3), (4, 4)], id="quick analyser, equal values"),
        pytest.param("t2 200 v3 t3 200 v4 t4 5", [(1, 2), (3, 3), (4, 4)], id="the same, value first"),
        pytest.param(
            "v2 40 t2 200 t3 160 v4 40 t4 160 v5 40 t5 5",
            [(2, 2), (4, 3), (2, 3), (4, 4), (5, 5)],
            id="a lone time does not shift the later pairs",
        ),
        pytest.param(
            "t2 40 v2 60 v9 100 t3 40 v3 160 t4 40 v4 5",
            [(2, 2), (9, 3), (9, 2), (3, 3), (4, 4)],
            id="nor does a lone value",
        ),
        pytest.param("v2 90 t2 90", [(2, 2)], id="value long before"),
        pytest.param("v0 t2 v2 5", [(2, 2)], id="cleared before it is written"),
        pytest.param("v1 t2 5", [(1, 2)], id="equal value, written anew"),
        pytest.param("t2 610", [(1, 2)], id="equal value, not written"),
        pytest.param("v9 900", [(9, 1)], id="value without a new time"),
        pytest.param("v9 900 t2 20 v2 5", [(9, 1), (2, 2)], id="that value pairs with no later time"),
        pytest.param("v2 t2 v3 t3 t4 v4 5", [(2, 2), (3, 3), (4, 4)], id="burst"),
        pytest.param("t2 v2 t3 v3 t4 v4 5", [(2, 2), (3, 3), (4, 4)], id="burst, time first"),
        pytest.param("v2 v3 t2 t3 5", [(3, 3)], id="burst in unknown order"),
        pytest.param("t2 v? 90 v2 5", [(2, 2)], id="bad status meanwhile"),
        pytest.param("| v1 t1 900 | t1 v1 900", [], id="read again"),
        pytest.param("| v2 t2 5", [(2, 2)], id="came while away"),
        pytest.param("| v2 t1 20 t2 5", [(2, 2)], id="reconnect between value and time"),
        pytest.param("| v1 t2 20 v2 5", [(2, 2)], id="reconnect between time and value"),
        pytest.param("t2 | v1 t2 610", [(1, 2)], id="loss while it waits"),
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
        pytest.param("v2 9 v- 9 v2 9 v- 9 v0", [2, 2, 0], id="emptied between results"),
        pytest.param("v2 9 v? 90 v2 9 v? 90 v0", [2, 2, 0], id="bad between results"),
        pytest.param("v2 9 v! 900 v2 9 v! 900 v0 9 v0 9 v2 9 v! 900 v3", [2, 3], id="device out of reach"),
        pytest.param("v2 | v? 90 v2", [2], id="server starts before its device"),
        pytest.param("v2 | v3", [2, 3], id="came while away"),
        pytest.param(f"v2 | v0 {HOUR} v2 9 v3", [2, 3], id="restarted PLC, then restored"),
        pytest.param("v2 | v0 9 v0 9 v0", [2], id="restarted PLC, polled"),
    ],
)
async def test_a_value_without_a_time_counts_once(tmp_path, monkeypatch, script, results):
    assert await Bench(tmp_path, monkeypatch, False).play(f"v1 {HOUR} {script}") == results


async def test_the_first_value_of_an_empty_node_is_a_result(tmp_path, monkeypatch):
    assert await Bench(tmp_path, monkeypatch, False).play("v? 9 v1") == [1]


@pytest.mark.parametrize("script", ["v! 90 v2", "v? v2", "| v0 9 v0"])
async def test_a_value_that_may_have_been_a_result_is_logged_once(tmp_path, monkeypatch, caplog, script):
    assert await Bench(tmp_path, monkeypatch, False).play(f"v1 v2 {script}") == [2]
    assert caplog.text.count("is not taken as a new result") == 1


async def test_results_count_once_across_restarts_of_both_sides(tmp_path, monkeypatch):
    monkeypatch.setattr(labs, "SETTLE_SECONDS", 0.1)
    nodes = {"V": ("Float", 0), "T": ("DateTime", -11_644_473_600), "LONE": ("Double", 7)}
    tags = {"LAB": {"node": VALUE, "sampled_node": TIME}, "LAB2": {"node": node("LONE")}}
    with OpcUaServer(tmp_path, nodes) as server:
        connection = {"url": server.url, "security": "none", "publish_interval": "50ms"}
        async with running(link := link_to(tmp_path, connection, tags)) as before:
            await until(lambda: link.health.samples == 3)
            server.set("V", 1.5)  # first, or the time might pair with the 0 before this arrives
            server.set("T", NOON)
            await until(lambda: before.labs and not link.lab_inbox.waiting)
            before.disk.clear()
            server.set("LONE", 8)
            await until(lambda: before.offered[1:])
        server.settings["nodes"] = {"V": ("Float", 1.5), "T": ("DateTime", NOON), "LONE": ("Double", 8)}
        server.restart()
        async with running(link := link_to(tmp_path, connection, tags), after=before) as after:
            await until(lambda: link.health.samples == 3)
            server.set("T", NOON + HOUR)
            server.set("V", 2.5)
            await until(lambda: after.labs[1:])
    assert before.labs == [LabMessage("LAB", 1.5, NOON)]
    assert after.labs == [LabMessage("LAB2", 8), LabMessage("LAB", 2.5, NOON + HOUR)]


async def test_a_server_s_status_tells_a_cleared_node_from_a_lost_device(tmp_path, monkeypatch):
    monkeypatch.setattr(labs, "MIN_STANDING_SECONDS", 0)
    with OpcUaServer(tmp_path, {"V": ("Double", 7)}) as server:
        connection = {"url": server.url, "security": "none", "publish_interval": "50ms"}
        async with running(link := link_to(tmp_path, connection, {"LAB": {"node": VALUE}})) as seen:
            writes = [(8, "Good"), (8, "BadNoCommunication"), (8, "Good"), (8, "BadSensorFailure"), (8, "Good")]
            for count, (value, status) in enumerate([*writes, (9, "Good")], 1):
                await until(lambda: link.health.samples == count)  # noqa: B023
                server.set("V", value, status=status)
            await until(lambda: seen.labs and seen.labs[-1].value == 9)
    assert [message.value for message in seen.labs] == [8, 8, 9]
