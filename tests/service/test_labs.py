"""Lab results on their way through a running daemon."""

import json
import time

import pytest

from estimand.engine.model_runner import ModelRunner
from estimand.store.model_store import ModelStore
from estimand.times import format_time
from tests.support.daemon import EVERY, LATER, PATIENT, STEADY, Site, quality, seconds, wander
from tests.support.processes import wait_until

TRUTH = quality(STEADY)


def test_each_kind_of_result_gets_its_verdict(site, live):
    site.config["tags"]["LAB"] |= {"range": [0, 100], "lab_delay": "1h"}
    site.start()
    first, second, third, fourth = (seconds(live.next(status="good")) for _ in range(4))
    live.lab(TRUTH + 0.1, second)
    live.lab(TRUTH + 0.1, second)
    live.lab(TRUTH - 0.1, first)
    live.lab(TRUTH + 0.05, first)
    live.lab(-5, third)
    live.lab(TRUTH * 4, fourth)
    live.lab(TRUTH, first - 600)
    live.lab(TRUTH, first + 7200)
    live.lab(16.0)
    live.lab(16.0)
    wait_until(lambda: site.metric("lab_messages_total", receipt="duplicate") == 2)
    undated, *dated = site.ledger()
    assert (undated.time_source, undated.lab.reported - undated.lab.sampled) == ("assumed", pytest.approx(3600))
    assert [entry.lab.value for entry in dated] == [TRUTH, TRUTH + 0.05, TRUTH + 0.1, -5, TRUTH * 4, TRUTH]
    verdicts = {first: "used", second: "used", third: "impossible", fourth: "held", first - 600: "no_inputs"}
    wait_until(lambda: site.verdicts() == verdicts | {undated.lab.sampled: "no_inputs"})
    site.wait_for_log("dated in the future")
    listed = [line.split() for line in site.command("lab", "list", ...).stdout.splitlines()[1:]]
    assert [row[row.index("broker") - 1] for row in listed] == [
        *("no_inputs", "no_inputs", "used", "used", "impossible", "held", "future")
    ]


def test_a_result_added_and_withdrawn_by_hand_leaves_no_trace_in_the_correction(site, live):
    site.start()
    drawn = live.next(status="good")["time"]
    assert site.command("lab", "add", ..., "s", TRUTH + 0.6, "--sampled", drawn).returncode == 0
    wait_until(lambda: site.metric("lab_value", sensor="s"))
    wait_until(lambda: site.correction() and site.correction().entries)
    assert site.correction().current.time == seconds({"time": drawn})
    assert site.command("lab", "withdraw", ..., "LAB", "--sampled", drawn).returncode == 0
    wait_until(lambda: list(site.verdicts().values()) == ["withdrawn"])
    assert site.correction().current.time == site.correction().at_horizon.time < LATER
    assert [event.action for event in site.audit("lab_added", "lab_withdrawn")] == ["lab_added", "lab_withdrawn"]


def test_results_entered_while_the_daemon_is_down_find_their_own_scans(site, live):
    site.start()
    early = live.next(status="good")
    late = wait_until(lambda: seconds(estimate := live.next()) > seconds(early) + 1 and estimate)
    site.stop()
    for estimate in early, late:
        site.command("lab", "add", ..., "s", TRUTH, "--sampled", estimate["time"])
    assert site.command("lab", "list", ..., "s").stdout.count("waiting") == 2
    site.start()
    assert list(wait_until(site.verdicts).values()) == ["used", "used"]
    assert [entry.features.time for entry in site.correction().entries] == [seconds(early), seconds(late)]


def test_undated_results_that_waited_at_the_broker_are_spread_over_the_outage(site, live):
    site.config["tags"]["LAB"]["lab_delay"] = "10s"
    site.start()
    live.next(status="good")
    with site.stored() as state:
        wait_until(state.lab_sources.heard_until)
    site.stop()
    with site.stored() as state:
        state.lab_sources.save_heard_until({"broker": (stopped := time.time() - 10 * 3600)})
    queued = [TRUTH + number // 2 / 100 for number in range(9)]  # with equal ones, as a rounded lab has
    for value in queued:
        live.lab(value)
    site.start()
    wait_until(lambda: len(site.verdicts()) == 9)
    labs = [entry.lab for entry in site.ledger()]
    assert [lab.value for lab in labs] == queued
    assert [(lab.sampled - stopped) / 3600 for lab in labs] == pytest.approx(range(1, 10), abs=0.05)
    assert [lab.time_error for lab in labs] == pytest.approx([5 * 3600] * 9, rel=0.01)

    burst = [TRUTH + number / 1000 for number in range(1, 9)]
    for value in burst:
        live.client.publish("lab", str(value), qos=1)
    wait_until(lambda: len(site.verdicts()) == 17)
    assert [(entry.lab.value, entry.lab.time_error) for entry in site.ledger()[9:]] == [(one, 1) for one in burst]


@pytest.mark.parametrize("restart", [False, True])
def test_a_result_dated_by_a_wrong_clock_moves_to_its_true_time(site, live, restart):
    site.config["tags"]["LAB"]["lab_delay"] = "1s"
    site.config["sensors"]["s"]["lab_overdue"] = "8s"
    site.widen_lab_window()
    site.start_with_own_clock()
    site.set_clock(86400)
    wait_until(lambda: live.sample_time() > time.time() + 3600)
    leapt_at = time.time()
    wait_until(lambda: time.time() > leapt_at + 2)
    sent_at = time.time()
    live.lab(TRUTH + 0.1)
    wait_until(site.ledger)
    stored_at = time.time()
    wait_until(lambda: site.correction() and site.correction().current.time > sent_at + 3600)
    if restart:
        site.kill()
        site.start()
    else:
        site.set_clock(0)
    wait_until(lambda: site.correction().current.time < time.time())
    ((lab, _, _),) = site.ledger()
    assert lab.value == TRUTH + 0.1
    assert sent_at - 0.5 < lab.sampled + 1 < stored_at + 0.5
    live.lab(TRUTH, drawn := live.sample_time())
    wait_until(lambda: site.correction().current.time == drawn)
    wait_until(lambda: site.metric("lab_overdue", sensor="s"))


def test_a_correction_from_after_the_present_is_not_good_until_it_is_withdrawn(site, live):
    site.start_with_own_clock()
    drawn = live.next(status="good")
    live.lab(TRUTH, seconds(drawn))
    wait_until(site.verdicts)
    site.set_clock(-3600)
    live.next(reason="labs_blocked")
    site.wait_for_log("which is after the present")
    assert site.command("lab", "withdraw", ..., "s", "--sampled", drawn["time"]).returncode == 0
    live.next(status="good")


def test_two_daemons_that_share_a_client_id_are_not_good(site, live, tmp_path, models, broker):
    site.config["connections"]["lims"] = {"url": broker.url, "client_id": "shared"}
    site.config["tags"]["LAB"]["connection"] = "lims"
    twin = Site(tmp_path / "twin", models, broker.url)
    twin.config |= {key: site.config[key] for key in ("connections", "tags")}
    site.start()
    try:
        twin.start(page="/metrics")
        for daemon in site, twin:
            daemon.wait_for("labs_blocked")
            daemon.wait_for_log("another daemon has the client id shared")
    finally:
        twin.kill()
    site.wait_for("ok")


def test_a_session_that_was_lost_while_the_daemon_was_down_shows_and_spoils_no_estimate(site, live, broker):
    site.start()
    assert site.metric("link_warning_info", connection="broker", kind="session_lost") is None
    wait_until(lambda: _heard_until(site))
    site.stop()
    broker.restart()
    site.start()
    wait_until(lambda: site.metric("link_warning_info", connection="broker", kind="session_lost"))
    wait_until(lambda: site.status().links["broker"].warnings)
    assert "broker: the broker no longer had our session" in site.command("status", ...).stdout
    live.next(status="good")


def _heard_until(site):
    with site.stored() as state:
        return state.lab_sources.heard_until()


def test_on_the_data_clock_no_scan_overtakes_a_result(site, plant):
    site.config["clock"] = "data"
    site.start(program=PATIENT)
    for scan, inputs in enumerate(wander(200, 5)):
        now = round(LATER + scan * EVERY, 1)
        if scan % 10 == 9:
            plant.lab(quality(inputs), round(now - 3 * EVERY, 1), now)
        plant.client.publish("in", json.dumps({"time": format_time(now)} | inputs))
    wait_until(lambda: len(plant.estimates()) == 200 and len(site.verdicts()) == 20)
    config = site.loaded()
    run = ModelRunner("s", config, ModelStore(config, "s").load(site.model_id()))
    for entry in site.ledger():
        run.labs.add(entry.lab, None)
    site.stop()
    replayed = [run.scan(one.reading).estimate.value for one in site.recorded() if one.reading]
    assert replayed == [estimate["value"] for estimate in plant.estimates()[:200]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("add", ..., "s", "1,5", "--sampled", "2024-01-01T00:00Z"), "with a point for decimals"),
        (("add", ..., "s", "nan", "--sampled", "2024-01-01T00:00Z"), "not a number"),
        (("add", ..., "s", "-1.5", "--sampled", "2024-01-01T00:00Z"), "outside the range of LAB"),
        (("add", ..., "s", "95", "--sampled", "2024-01-01T00:00Z"), "no sensor can use 95"),
        (("add", ..., "s", "1", "--sampled", "2024-01-01T00:00"), "no UTC offset"),
        (("add", ..., "s", "1", "--sampled", format_time(time.time() // 1e8 * 1e8 + 2e8)), "in the future"),
        (("add", ..., "LAP", "1", "--sampled", "2024-01-01T00:00Z"), "did you mean 'LAB'"),
        (("withdraw", ..., "s", "--sampled", "2024-01-01T00:00Z"), "has no result sampled at"),
    ],
)
def test_a_bad_entry_is_refused_with_its_cause(site, words, message):
    site.config["tags"]["LAB"]["range"] = [0, 100]
    site.config["sensors"]["s"]["limits"] = [0, 90]
    site.write()
    done = site.command("lab", *words)
    assert (done.returncode, message in done.stderr, site.ledger()) == (1, True, [])


def test_a_rejected_result_is_not_used_and_a_cancelled_one_is_withdrawn(site, live):
    site.start()
    first, second, third = (seconds(live.next(status="good")) for _ in range(3))

    def send(*results):
        keys = "sampled", "value", "status"
        live.publish(
            site.config["tags"]["LAB"]["topic"], [dict(zip(keys, each, strict=True)) for each in results], qos=1
        )

    send((first, TRUTH, "Approved"), (second, TRUTH + 0.1, "Approved"), (third, TRUTH + 0.2, "Rejected"))
    wait_until(lambda: site.verdicts() == {first: "used", second: "used"})
    send((first, TRUTH + 5, "Rejected"), (second, None, "Cancelled"))
    wait_until(lambda: site.verdicts() == {first: "used", second: "withdrawn"})
    send((second, TRUTH + 0.1, "Approved"))
    wait_until(lambda: site.verdicts() == {first: "used", second: "used"})
