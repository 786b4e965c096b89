"""Shadows and promotion in the real daemon."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from estimand.store.model_store import ModelStore
from tests.support.daemon import EVERY, STEADY, quality, seconds
from tests.support.opcua import OpcUaServer, node
from tests.support.processes import wait_until

TRUTH = quality(STEADY)


def shelve(site, shift=0.3, every=EVERY):
    """A newer model that reads higher than the first."""
    shelf = ModelStore(site.loaded(), "s")
    first = shelf.read(shelf.ids()[0])
    scale = replace(first.scale, mean=first.scale.mean + shift)
    return shelf.save(replace(first, scale=scale, features=replace(first.features, every=every))).id


def roles(site):
    status = site.status()
    return status.models.get("s", {}) if status else {}


def verdicts(site, model):
    with site.stored() as state:
        return [one.verdict for one in state.verdicts.outcomes("s", model)]


def largest_step(estimates):
    values = [one["value"] for one in estimates]
    return max(abs(late - early) for early, late in pairwise(values))


def test_a_shadow_takes_the_labs_from_before_it_started_and_those_still_to_come(site, live):
    site.start()
    early, late = (seconds(live.next(status="good")) for _ in range(2))
    live.lab(TRUTH, early)
    wait_until(site.verdicts)
    first, second = site.model_id(), shelve(site)
    wait_until(lambda: roles(site) == {first: "live", second: "shadow"})
    live.lab(TRUTH, late)
    wait_until(lambda: verdicts(site, second) == ["used", "used"])
    assert {one["model"] for one in live.estimates()} == {first}
    said = site.command("models", ...).stdout
    assert "too few labs to tell. It shares 2 new results" in said
    assert f"model {second} runs in shadow" in site.command("status", ...).stdout

    def of_shadow(name):
        return site.metric(f"shadow_{name}", sensor="s", model=second)

    with site.stored() as state:
        errors = [[one.expected[0] - TRUTH for one in state.verdicts.outcomes("s", model)] for model in (second, first)]
    assert of_shadow("scored_labs") == 2
    assert [of_shadow("error_rms"), of_shadow("live_error_rms")] == pytest.approx(
        np.hypot(*np.transpose(errors)) / 2**0.5
    )
    assert of_shadow("coverage_ratio") in (0, 0.5, 1)
    assert of_shadow("estimate") > site.metric("estimate", sensor="s")


def test_a_promotion_and_its_rollback_make_no_step_and_are_audited(site, live):
    site.start()
    before = live.next(status="good")
    first, second = site.model_id(), shelve(site, 1.0)
    assert "The daemon runs it now" in site.command("promote", ..., "s").stdout
    wait_until(lambda: live.next(model=second)["value"] > before["value"] + 0.3)
    assert "fading since the change of model" in site.command("explain", ..., "s").stdout
    assert "The daemon runs it now" in site.command("promote", ..., "s", "1").stdout
    live.next(model=first)
    wait_until(lambda: second not in site.command("status", ...).stdout)
    since = [one for one in live.estimates() if seconds(one) >= seconds(before)]
    assert largest_step(since) < 0.1
    trail = [line.split()[2:5] for line in site.command("audit", ..., "s", "--kind", "model").stdout.splitlines()[1:]]
    assert [(action, model.rstrip(",")) for action, _, model in trail] == [
        ("model_live", first),
        *[(action, model) for model in (second, first) for action in ("model_promoted", "model_live")],
    ]


def test_a_model_promoted_while_the_daemon_is_stopped_has_its_correction_at_its_first_scan(site, live):
    site.start()
    for _ in range(3):
        live.lab(TRUTH, seconds(live.next(status="good")))
    wait_until(lambda: len(site.verdicts()) == 3)
    site.stop()
    second = shelve(site)
    assert "takes this model up when it starts" in site.command("promote", ..., "s").stdout
    site.start()
    live.next(model=second, status="good")
    site.stop()
    scan = next(one for one in site.recorded() if one.estimate.model == second and one.estimate.value)
    assert scan.model_estimates[second].value < scan.estimate.uncorrected - 0.1


def test_only_two_shadows_run_and_one_is_the_model_before(site, live):
    site.start()
    first, (_, third, fourth, fifth) = site.model_id(), (shelve(site, shift) for shift in (0.1, 0.2, 0.3, 0.4))
    wait_until(lambda: roles(site) == {first: "live", fifth: "shadow", fourth: "shadow"})
    site.command("promote", ..., "s", third)
    wait_until(lambda: roles(site) == {third: "live", fifth: "shadow", first: "shadow"})


def test_a_new_scan_interval_goes_live_by_promote_and_reload(site, live):
    site.start()
    live.lab(TRUTH, seconds(live.next(status="good")))
    wait_until(site.verdicts)
    first, second = site.model_id(), shelve(site, every=1.0)
    refused = site.command("promote", ..., "s")
    assert (refused.returncode, site.model_id()) == (1, first)
    assert "it was fitted with 'every: 1s'" in refused.stderr

    site.config["sensors"]["s"]["every"] = "1s"
    site.write()
    assert "Reload it to switch" in " ".join(site.command("promote", ..., "s").stdout.split())
    assert "the config has changed" in site.command("status", ...).stdout
    live.next(model=first, status="good")
    assert site.reload()
    assert seconds(live.next(model=second)) % 1 == 0
    wait_until(lambda: verdicts(site, second))
    assert "changed: sensors.s.every" in wait_until(lambda: site.audit("config_loaded")[1:])[0].detail
    assert "the config has changed" not in wait_until(
        lambda: roles(site).get(second) == "live" and site.command("status", ...).stdout
    )


@pytest.mark.parametrize("inputs_too", [False, True])
def test_the_estimate_in_force_is_written_again_after_a_reconnect(site, plant, tmp_path, inputs_too):
    """The data clock stands still here, so no further scan can do it."""
    nodes = {"PV": ("Float", 0), "Q": ("Int16", 0), "A": ("Double", STEADY["A"])}
    with OpcUaServer(tmp_path, nodes) as server:
        site.config["connections"]["dcs"] = {"url": server.url, "security": "none"}
        site.config["sensors"]["s"]["outputs"].append(
            {"connection": "dcs", "node": node("PV"), "status_node": node("Q")}
        )
        site.config["clock"] = "data"
        site.start()
        plant.play([STEADY] * 10)
        wait_until(lambda: server.get("Q") == 192)
        if inputs_too:
            plant.publish("in", {"time": plant.estimates()[-1]["time"]} | dict.fromkeys(STEADY))
            site.wait_for("inputs_lost")
        server.restart()
        if inputs_too:
            wait_until(lambda: site.metric("link_connects_total", connection="dcs") == 2)
            ticks = site.metric("ticks_total")
            wait_until(lambda: site.metric("ticks_total") > ticks + 1)
            assert (server.get("Q"), server.get("PV")) == (0, 0)
            plant.play([STEADY], first=9)
        wait_until(lambda: server.get("Q") == 192)
        assert server.get("PV") == pytest.approx(TRUTH, abs=0.3)
        assert site.metric("scans_total", sensor="s") == 10
        assert "Stamp" in site.command("check", ..., "--connection", "dcs").stdout
