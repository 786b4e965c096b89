"""A daemon that has missed scans fills them from the server's history, and is then as if it had run all along."""

import math
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest

from estimand.engine.correction_state import Verdict
from tests.support.daemon import EVERY, SENSOR, STEADY, Site, fit_model, quality, seconds
from tests.support.opcua import OpcUaServer, node
from tests.support.processes import wait_until
from tests.support.relay import Relay

pytestmark = pytest.mark.faults


def inputs_at(time):
    return {tag: 5 + 0.5 * math.sin(time / period) for tag, period in zip(STEADY, (4, 5, 7), strict=True)}


class Unit:
    """Writes its tags to the server, and to the server's history while `is_stored`."""

    def __init__(self, server):
        self.server, self.batch, self.is_stored, self.clock_error = server, "", True, 0.0
        self._stored_batch = None
        self.batch_start, self.longest_pause = math.inf, 0.0
        for tag in [*STEADY, "BATCH", "AGE"]:
            server.keep_history(tag)

    def store_past(self, length):
        times = [time.time() - length + step * EVERY for step in range(round(length / EVERY))]
        for tag in STEADY:
            self.server.store(tag, [(at, inputs_at(at)[tag]) for at in times])

    @contextmanager
    def running(self):
        done = threading.Event()

        def write():
            last = time.time()
            while not done.wait(EVERY / 2):
                now, batch, is_stored = time.time(), self.batch, self.is_stored
                last, self.longest_pause = now, max(self.longest_pause, now - last)
                values = inputs_at(now) | ({"BATCH": batch} if batch != self._stored_batch else {})
                values["AGE"] = max(now - self.batch_start, 0.0)
                for tag, value in values.items():
                    self.server.set(tag, value, stamp=now + self.clock_error)
                    if is_stored:
                        self.server.store(tag, [(now + self.clock_error, value)])
                self._stored_batch = batch if is_stored else self._stored_batch

        writer = threading.Thread(target=write)
        writer.start()
        try:
            yield self
        finally:
            done.set()
            writer.join()


@pytest.fixture
def unit(tmp_path):
    nodes = dict.fromkeys(STEADY, ("Double", 5.0)) | {"AGE": ("Double", 0.0), "BATCH": ("String", "")}
    with OpcUaServer(tmp_path, nodes, kind="node-opcua") as server:
        yield Unit(server)


def wire(site, url, model="batch"):
    site.config["connections"]["dcs"] = {"url": url, "security": "none", "publish_interval": "50ms"}
    site.config["tags"] |= {tag: {"connection": "dcs", "node": node(tag)} for tag in [*STEADY, "BATCH", "AGE"]}
    site.add_sensor("s", model)


def paired(plant, since):
    """Each estimate beside the unbroken daemon's, where both made that scan."""
    reference = {one["time"]: one for one in plant.estimates("unbroken")}
    return [(one, reference[one["time"]]) for one in plant.estimates_since(since) if one["time"] in reference]


@pytest.mark.parametrize("fault", ["killed", "cut off"])
def test_down_across_the_start_of_a_batch(site, plant, unit, models, broker, tmp_path, fault, figure):
    unbroken = Site(tmp_path / "unbroken", models, broker.url)
    with ExitStack() as stack:
        stack.enter_context(unit.running())
        stack.callback(unbroken.kill)
        relay = stack.enter_context(Relay(unit.server.port))
        wire(site, f"opc.tcp://127.0.0.1:{relay.port}")
        wire(unbroken, unit.server.url)
        unbroken.config["sensors"]["s"]["outputs"] = [{"connection": "broker", "topic": "out/unbroken"}]
        for daemon in site, unbroken:
            daemon.start()
            daemon.wait_for("no_batch")

        site.kill() if fault == "killed" else relay.cut()
        time.sleep(2)
        unit.batch = "B7"
        plant.next("unbroken", status="good")
        time.sleep(3)
        sampled = seconds(plant.next("unbroken", status="good"))
        time.sleep(1.8)
        plant.lab(quality(inputs_at(sampled)) + 0.3, sampled)
        wait_until(lambda: unbroken.verdicts().get(sampled) is Verdict.USED)
        back_at = time.time()
        site.start() if fault == "killed" else relay.mend()

        wait_until(lambda: site.verdicts().get(sampled) is Verdict.USED, 60)
        missed = site.metric("missed_scans_total")
        good_at = seconds(plant.next(status="good"))
        wait_until(lambda: len(paired(plant, good_at)) >= 20)
        pairs = paired(plant, good_at)
        was_late = site.metric("missed_scans_total") > missed

    errors = sorted(abs(own["value"] - other["value"]) / (other["upper"] - other["lower"]) for own, other in pairs)
    figure(f"good after {good_at - back_at:.1f} s; off by {errors[len(errors) // 2]:.3f}, at worst {errors[-1]:.3f}")
    assert {own["reason"] for own, _ in pairs} <= ({"ok", "gap_bridged"} if was_late else {"ok"})
    assert errors[len(errors) // 2] < 0.1  # two daemons do not see every sample in the same scan
    # No estimate for a time in the gap was sent, and the record still says what the plant had then.
    assert not [one for one in plant.estimates() if one["value"] is not None and seconds(one) < back_at]
    in_gap = [scan for scan in site.recorded() if scan.reading and sampled - 1 < scan.reading.time < sampled]
    assert all(scan.estimate.status == "bad" for scan in in_gap)
    assert in_gap[-1].reading.batch.id == "B7"


def test_a_batch_that_is_timed_by_its_age_tag_is_one_batch_across_the_gap(site, plant, unit):
    wire(site, unit.server.url)
    site.config["sensors"]["s"]["batch"] = {"age": "AGE"}
    with unit.running():
        site.start()
        site.wait_for("no_batch")
        site.stop()
        unit.batch_start = round(time.time()) + 2
        time.sleep(6)
        sampled = unit.batch_start + 3
        plant.lab(quality(inputs_at(sampled)), sampled)
        site.start()
        wait_until(lambda: site.verdicts().get(sampled) is Verdict.USED, 60)
        plant.next(status="good")
        missed = site.metric("missed_scans_total")
        site.stop()
    standing = {scan.reading.time: scan.reading for scan in site.recorded() if scan.reading}
    readings = [reading for reading in standing.values() if reading.batch.id]
    stall = unit.longest_pause + missed * EVERY  # the age stands still while the unit or the daemon does
    assert readings[0].time < unit.batch_start + 1 + unit.longest_pause
    assert len({reading.batch.key for reading in readings}) == 1
    assert max(abs(one.time - one.batch.age - unit.batch_start) for one in readings) < 2 + stall


@pytest.mark.parametrize("fault", ["the historian is down too", "the stamps are an hour ahead"])
def test_history_that_cannot_show_the_start_is_not_believed(site, unit, fault):
    wire(site, unit.server.url)
    unit.batch, unit.clock_error = "B6", 3600.0 if "ahead" in fault else 0.0
    with unit.running():
        time.sleep(1)
        unit.is_stored = "down" not in fault
        unit.batch = "B7"
        time.sleep(7)
        unit.is_stored = True
        site.start()
        wait_until(lambda: "filled" in site.log, 60)
        time.sleep(1)
    assert {scan.estimate.status for scan in site.recorded()} == {"bad"}
    assert site.metric("reason_info", reason="batch_start_unknown")
    assert ("from the server's present time" in site.log) == ("ahead" in fault)


def test_a_first_start_has_warm_filters(site, plant, unit, tmp_path):
    slow = SENSOR | {"dynamics": {tag: {"dead_time": "40s", "filter": "200ms"} for tag in STEADY}}
    fit_model(tmp_path, "s", slow, 3000, dead_time=40)
    wire(site, unit.server.url, model=None)
    site.config["sensors"]["s"] |= slow
    (tmp_path / "models" / "s").rename(site.state / "models" / "s")
    unit.store_past(300)
    with unit.running():
        site.start()
        started = time.time()
        estimate = plant.next(status="good")
    assert seconds(estimate) - started < 30
    expected = quality(inputs_at(seconds(estimate) - 40))
    assert estimate["lower"] < expected < estimate["upper"]
    assert "warming_up" in {one["reason"] for one in plant.estimates()}
