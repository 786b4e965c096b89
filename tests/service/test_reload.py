"""SIGHUP."""

import copy

import pytest

from tests.support.daemon import EVERY, PATIENT, STEADY, quality, seconds
from tests.support.opcua import OpcUaServer, node
from tests.support.processes import wait_until


def assert_unbroken(site, plant, since):
    """No scan from `since` on lost an input, and none is missing but those that a busy machine made late."""
    last = seconds(plant.next())
    late = site.metric("missed_scans_total", sensor="s")
    site.stop()
    scans = [one.estimate for one in site.recorded() if since <= one.estimate.time <= last]
    assert {estimate.reason for estimate in scans} <= ({"ok", "gap_bridged", "warming_up"} if late else {"ok"})
    assert 0 <= round((last - since) / EVERY) + 1 - len(scans) <= late


def test_an_untouched_sensor_goes_on_while_another_comes_and_goes(site, live):
    site.start()
    since = seconds(live.next(status="good"))
    site.add_sensor("t")
    assert site.reload()
    live.next("t", status="good")
    del site.config["sensors"]["t"]
    assert site.reload()
    wait_until(lambda: live.estimates("t")[-1]["reason"] == "stopped")
    live.next(status="good")
    assert site.metric("status", sensor="t") is None
    assert_unbroken(site, live, since)
    assert len(site.audit("config_loaded")) == 3


def test_on_the_data_clock_a_reload_costs_no_scan_and_no_memory(site, plant):
    site.config["clock"] = "data"
    site.add_sensor("changed")
    site.start(program=PATIENT)
    plant.play([STEADY] * 20)
    plant.lab(quality(STEADY) + 0.5, seconds(plant.estimates()[-1]))
    wait_until(site.ledger)
    plant.play([STEADY | {"A": 5.3}] * 2, first=20)
    site.config["sensors"]["changed"]["limits"] = [0, 100]
    assert site.reload()
    plant.play([STEADY | {"A": 5.3}] * 8, first=22)
    wait_until(lambda: len(plant.estimates("changed")) == 30)
    assert [one["value"] for one in plant.estimates("changed")] == [one["value"] for one in plant.estimates()]
    assert site.metric("link_connects_total") == 1


def test_an_untouched_link_stays_connected_and_a_new_sensor_gets_its_constant_tags(site, plant, tmp_path):
    with OpcUaServer(tmp_path, {tag: ("Double", value) for tag, value in STEADY.items()}) as server:
        site.config["connections"]["dcs"] = {"url": server.url, "security": "none", "publish_interval": "100ms"}
        site.config["tags"] |= {
            tag: {"connection": "dcs", "node": node(tag), "frozen_after": "never"} for tag in STEADY
        }
        site.start()
        since = seconds(plant.next(status="good"))
        samples = site.metric("link_samples_total", connection="dcs")
        site.add_sensor("t")
        assert site.reload()
        plant.next("t", status="good")
        assert "1 sensor, 1 connection" in site.log
        assert (site.log.count("dcs: connected"), site.metric("link_samples_total", connection="dcs")) == (1, samples)
        assert_unbroken(site, plant, since)


def test_what_a_replaced_link_vouched_for_is_lost_if_its_successor_cannot_connect(site, plant, tmp_path):
    with OpcUaServer(tmp_path, {tag: ("Double", value) for tag, value in STEADY.items()}) as server:
        site.config["connections"]["dcs"] = {"url": server.url, "security": "none"}
        site.config["tags"] |= {
            tag: {"connection": "dcs", "node": node(tag), "frozen_after": "never"} for tag in STEADY
        }
        site.start()
        plant.next(status="good")
        del site.config["connections"]["dcs"]["security"]
        assert site.reload()
        plant.next(reason="inputs_lost")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda config: config["sensors"]["s"].update(evry="1s"), "did you mean 'every'"),
        (lambda config: config["sensors"]["s"].update(every="1s"), "does not suit the sensor s"),
        (lambda config: config.update(clock="data"), "'clock' cannot change"),
        (
            lambda config: config["connections"]["broker"].update(security="none", username="u", password_file="gone"),
            "cannot read the password_file",
        ),
    ],
    ids=["typo", "model", "clock", "secret"],
)
def test_a_faulty_config_changes_nothing(site, live, change, cause):
    site.start()
    since = seconds(live.next(status="good"))
    site.add_sensor("t")
    sound = copy.deepcopy(site.config)
    change(site.config)
    assert not site.reload()
    assert (site.metric("config_last_reload_successful"), site.metric("status", sensor="t")) == (0, None)
    assert cause in wait_until(lambda: site.audit("config_refused"))[0].detail
    site.config = sound
    assert site.reload()
    assert site.metric("config_last_reload_successful") == 1
    assert_unbroken(site, live, since)
