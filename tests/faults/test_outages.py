"""A broker or server fails and returns. The status leaves good, and estimates resume unaided, each within 15 s."""

import time

import pytest

from tests.support.daemon import STEADY, quality, seconds
from tests.support.opcua import KINDS, OpcUaServer, node
from tests.support.processes import wait_until

pytestmark = pytest.mark.faults

LIMIT = 15.0
LOST = ("inputs_lost", "input_replaced")  # a scan that follows a missed one is not good either
MOVED = STEADY | {"A": 5.4}
OUTPUTS = {"PV": ("Float", 0), "Q": ("Int16", 0), "HB": ("Int32", 0)}


def outage(site, fail, mend, figure):
    """After `mend` the inputs are MOVED, so only fresh samples give the right estimate."""

    def first_after(start, wanted):
        def look():
            time.sleep(0.25)
            return next((e for one in site.recorded() if (e := one.estimate).time > start and wanted(e)), None)

        return wait_until(look, 2 * LIMIT).time - start

    before = site.metric("estimate", sensor="s")
    failed = time.time()
    fail()
    noticed = first_after(failed, lambda estimate: estimate.reason in LOST)
    mend()
    expected = pytest.approx(before + quality(MOVED) - quality(STEADY), abs=0.25)
    resumed = first_after(time.time(), lambda estimate: estimate.status == "good" and estimate.value == expected)
    figure(f"left good after {noticed:.1f} s, good again after {resumed:.1f} s")
    assert max(noticed, resumed) <= LIMIT
    assert all(16.5 < one.estimate.value < 19.5 for one in site.recorded() if one.estimate.status == "good")


@pytest.mark.parametrize("fault", ["killed", "restarted", "frozen"])
def test_the_broker(site, live, broker, fault, figure):
    for tag in STEADY:
        site.config["tags"][tag]["stale_after"] = "never"  # so the link alone must notice
    site.start()
    good_at = seconds(live.next(status="good"))
    returned = []

    def mend():
        live.inputs |= MOVED
        returned.append(time.time())
        {"killed": broker.start, "restarted": lambda: None, "frozen": broker.thaw}[fault]()

    outage(site, {"killed": broker.kill, "restarted": broker.restart, "frozen": broker.freeze}[fault], mend, figure)
    live.next(status="good")
    times = [seconds(estimate) for estimate in live.estimates()]
    if fault == "killed":
        # What was estimated while the broker was away is not sent once it is back.
        lost = {one.estimate.time for one in site.recorded() if one.estimate.value is None}
        assert not {at for at in lost if good_at < at < returned[0]} & set(times)
    assert times[-1] > returned[0]


@pytest.mark.parametrize("fault", ["killed", "restarted", "frozen", "namespace moved", "node vanished"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_opcua_server(site, plant, tmp_path, kind, fault, figure):
    def nodes(inputs):
        return {tag: ("Double", value) for tag, value in inputs.items()} | OUTPUTS

    with OpcUaServer(tmp_path, nodes(STEADY), kind=kind) as server:
        site.config["connections"]["dcs"] = {"url": server.url, "security": "none"}
        for tag in STEADY:
            site.config["tags"][tag] = {"connection": "dcs", "node": node(tag), "frozen_after": "never"}
        output = {"connection": "dcs", "node": node("PV"), "status_node": node("Q"), "heartbeat_node": node("HB")}
        site.config["sensors"]["s"]["outputs"].append(output)
        site.start()
        plant.next(status="good")
        server.settings["nodes"] = nodes(MOVED)
        if fault == "namespace moved":
            server.move_namespace()

        def away():
            plant.next()  # the dead connection delays nothing on the other

        fail, mend = {
            "killed": (server.kill, lambda: (away(), server.start())),
            "restarted": (server.restart, lambda: None),
            "frozen": (server.freeze, lambda: (away(), server.thaw(), server.set("A", MOVED["A"]))),
            "namespace moved": (server.kill, server.start),
            "node vanished": (lambda: server.remove("A"), lambda: server.add("A", "Double", MOVED["A"])),
        }[fault]
        outage(site, fail, mend, figure)
        wait_until(lambda: server.get("Q") == 192 and server.get("HB") > 0)
        wait_until(lambda: server.get("PV") == pytest.approx(plant.next(status="good")["value"], abs=0.05))
