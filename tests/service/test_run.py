"""The daemon as a whole: its loop, its port, its start and its end."""

import re
import shutil
import signal
import subprocess
import time
from itertools import pairwise
from pathlib import Path

import pytest

from estimand.engine.model_runner import ModelRunner
from estimand.store.model_store import ModelStore
from tests.support.daemon import EVERY, STEADY, Site, quality, seconds
from tests.support.opcua import OpcUaServer, node
from tests.support.processes import wait_until


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_estimates_flow_until_a_signal_marks_them_bad(site, live, how):
    site.start()
    estimate = live.next(status="good")
    assert estimate["lower"] < quality(STEADY) < estimate["upper"]
    assert seconds(estimate) / EVERY == pytest.approx(round(seconds(estimate) / EVERY), abs=1e-4)
    assert site.metric("estimate", sensor="s") == pytest.approx(estimate["value"], abs=0.01)
    assert site.stop(how) == 0
    wait_until(lambda: live.estimates()[-1]["reason"] == "stopped")
    assert live.estimates()[-1]["value"] is None
    assert site.recorded()[-1].estimate.reason == "stopped"


def test_the_record_replays_to_the_same_estimates(site, live):
    site.start()
    live.next(status="good")
    live.inputs["A"] = 5.3
    wait_until(lambda: live.next()["value"] > quality(STEADY) + 0.4)
    live.inputs["A"] = 4.7
    wait_until(lambda: live.next()["value"] < quality(STEADY) - 0.4)
    site.stop()
    config = site.loaded()
    run = ModelRunner("s", config, ModelStore(config, "s").load(site.model_id()))
    scans = [one for one in site.recorded() if one.reading]
    assert [run.scan(one.reading).estimate for one in scans] == [one.estimate for one in scans]
    assert len({one.estimate.value for one in scans}) > 2


def test_the_port_is_read_only_and_ready_follows_the_links(site, broker):
    broker.kill()
    site.start(page="/healthy")
    assert site.get("/ready")[0] == 503
    assert site.metric("link_up", connection="broker") == 0
    assert site.metric("estimate", sensor="s") is None
    broker.start()
    wait_until(lambda: site.get("/ready")[0] == 200)
    assert [site.get("/metrics", method)[0] for method in ("POST", "PUT", "DELETE")] == [501] * 3
    assert site.get("/plant.yaml")[0] == 404


def test_the_daemon_loads_no_training_library(site, live):
    site.start(env={"PYTHONPROFILEIMPORTTIME": "1"})
    live.next(status="good")
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in site.lines}
    assert "numpy" in imported
    assert not imported & {"sklearn", "scipy", "pandas", "matplotlib"}


def test_sensors_without_a_usable_model_are_bad_and_the_rest_run(site, live):
    site.add_sensor("new", model=None)
    site.add_sensor("unsuited")
    site.config["sensors"]["unsuited"]["every"] = "400ms"
    site.add_sensor("damaged")
    (site.state / "models" / "damaged" / site.model_id() / "arrays.bin").write_bytes(b"")
    site.start()
    live.next(status="good")
    for name, cause in ("new", "no model yet"), ("unsuited", "every: 200ms"), ("damaged", "checksum"):
        assert live.next(name)["reason"] == "no_model"
        assert site.metric("model_fault", sensor=name) == 1
        assert sum(f"{name} is bad" in line and cause in line for line in site.lines) == 1
    wait_until(lambda: any(list(one.reading.values) == [5, 5, 5] for one in site.recorded("new")))

    site.give_model("new")
    assert live.next("new", status="good")["model"] == site.model_id()
    wait_until(lambda: "new" in [event.subject for event in site.audit("model_live")])


def test_a_second_daemon_is_refused_and_a_dry_run_disturbs_nothing(site, live, models, broker):
    site.start()
    second = site.command("run", ...)
    assert (second.returncode, "another estimand is running" in second.stderr) == (1, True)

    dry = Site(site.file.parent / "elsewhere", models, broker.url)
    dry.config["state"] = str(site.state)
    dry.config["sensors"]["s"]["outputs"] = [{"connection": "broker", "topic": "out/dry"}]
    try:
        dry.start("--dry-run")
        dry.wait_for("ok")
        site.stop()
        before = {path: path.read_bytes() for path in site.state.rglob("*") if path.is_file()}
        live.lab(17.5, dry.metric("scan_timestamp_seconds", sensor="s"))
        wait_until(lambda: dry.metric("lab_value", sensor="s") == 17.5)
        assert dry.stop() == 0
    finally:
        dry.kill()
    assert not live.estimates("dry")
    assert {path: path.read_bytes() for path in site.state.rglob("*") if path.is_file()} == before
    site.start()
    assert [entry.lab.value for entry in wait_until(site.ledger)] == [17.5]


def test_the_tick_downgrades_an_estimate_between_scans(site, plant, broker):
    site.config["clock"] = "data"
    site.start()
    plant.play([STEADY] * 10)
    site.wait_for("ok")
    broker.kill()
    site.wait_for("inputs_lost")
    assert (site.metric("estimate", sensor="s"), site.metric("scans_total", sensor="s")) == (None, 10)


def test_a_refused_write_shows(site, live, tmp_path):
    with OpcUaServer(tmp_path, {"PV": ("Float", 0), "Q": ("Int16", 0), "HB": ("Int32", 0)}) as server:
        site.config["connections"]["dcs"] = {"url": server.url, "security": "none"}
        output = {"connection": "dcs", "node": node("PV"), "status_node": node("Q"), "heartbeat_node": node("HB")}
        site.config["sensors"]["s"]["outputs"].append(output)
        site.start()
        wait_until(lambda: server.get("Q") == 192 and server.get("HB") > 1)
        server.protect("PV")
        wait_until(lambda: site.metric("write_refused", sensor="s") and server.get("Q") == 0)
        wait_until(lambda: "cannot write s" in site.log and "s" in site.status().links["dcs"].refused)
        server.protect("PV", False)
        wait_until(lambda: server.get("Q") == 192 and site.metric("write_refused", sensor="s") == 0)
        assert site.stop() == 0
        assert server.get("Q") == 0


def test_steps_of_our_own_clock_keep_the_batch_age(site, live):
    site.add_sensor("s", "batch")
    site.start_with_own_clock()
    began = live.begin_batch("B1", site)
    for offset in 86400, -3600:
        site.set_clock(offset)
        wait_until(lambda: abs(seconds(live.next()) - time.time() - offset) < 60)  # noqa: B023
        assert live.next()["value"] is not None
        assert 0 < site.metric("batch_age_seconds", sensor="s") < time.time() - began
    assert site.metric("clock_steps_total") == 2
    assert site.metric("missed_scans_total", sensor="s") < 100


def test_the_manual_lists_every_metric(site):
    site.start()
    served = set(re.findall(r"^# TYPE (estimand_\w+)", site.get("/metrics")[1], re.MULTILINE))
    manual = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    assert set(re.findall(r"estimand_\w+", manual)) == served


def test_promtool_passes_the_metrics(site, live):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool: apt install prometheus")
    site.start()
    live.next(status="good")
    values = [17.5, 17.7, 17.4]
    for value in values:
        live.lab(value, seconds(live.next(status="good")))
        wait_until(lambda: site.metric("lab_value", sensor="s") == value)  # noqa: B023
    held = (sum((late - early) ** 2 for early, late in pairwise(values)) / 2) ** 0.5
    assert site.metric("hold_error_rms", sensor="s") == pytest.approx(held)
    assert 0 < site.metric("error_rms", sensor="s") < 1
    done = subprocess.run(["promtool", "check", "metrics"], input=site.get("/metrics")[1].encode(), capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
