"""What outlasts a restart, and what happens when the disk fails."""

import resource
import sqlite3
import time
from contextlib import closing
from itertools import count

import pytest

from estimand.store.codec import pack
from estimand.times import format_time
from tests.support.daemon import (
    EVERY,
    LATER,
    MODE_CHANGE,
    START_PATIENCE,
    STEADY,
    program_with,
    quality,
    seconds,
    wander,
)
from tests.support.format_1 import format_1_record
from tests.support.processes import wait_until

TRUTH = quality(STEADY)


def test_a_batch_goes_on_after_a_kill_in_its_mode_and_with_its_correction(site, live):
    site.add_sensor("s", "batch")
    live.inputs["BATCH"] = "B7"
    site.start()
    site.wait_for("batch_start_unknown")
    wait_until(lambda: any(one.estimate.batch for one in site.recorded()) and site.status())
    began = round(time.time() - MODE_CHANGE - 10)
    assert "not B8" in site.command("batch", ..., "s", "--start", format_time(began), "--id", "B8").stderr
    assert "Batch B7" in site.command("batch", ..., "s", "--start", format_time(began)).stdout
    estimate = live.next(mode=2)
    live.lab(estimate["upper"], seconds(estimate))
    assert list(wait_until(site.verdicts).values()) == ["used"]
    before = pack(site.correction())

    site.kill()
    site.start()
    estimate = live.next(mode=2, batch="B7")
    assert site.metric("lab_timestamp_seconds", sensor="s") == site.ledger()[0].lab.sampled
    site.stop()
    last = next(one.reading for one in reversed(site.recorded()) if one.reading)
    assert last.batch.age == pytest.approx(last.time - began)
    assert pack(site.correction()) == before
    assert [event.action for event in site.audit("model_live", "batch_start_set")] == ["model_live", "batch_start_set"]


def test_a_batch_that_began_while_the_daemon_was_down_is_bad_until_its_start_is_given(site, live):
    site.add_sensor("s", "batch")
    site.start()
    live.begin_batch("B1", site)
    site.stop()
    live.inputs["BATCH"] = "B2"
    start = format_time(time.time() - MODE_CHANGE)
    assert "name the batch with --id" in site.command("batch", ..., "s", "--start", start).stderr
    assert site.command("batch", ..., "s", "--start", start, "--id", "B1").returncode == 0
    site.start()
    wait_until(lambda: "batch B1 is not running" in site.log)
    assert live.next(batch="B2")["reason"] == "batch_start_unknown"
    site.stop()
    assert site.command("batch", ..., "s", "--start", start, "--id", "B2").returncode == 0
    site.start()
    assert live.next(mode=2)["batch"] == "B2"


def test_a_full_disk_is_reported_and_stops_no_estimate(site, live):
    site.start()
    sampled = seconds(live.next(status="good"))
    limits = resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, (1, limits[1]))
    wait_until(lambda: site.metric("record_healthy") == 0 and "cannot record scans" in site.log)
    meanwhile = seconds(live.next(status="good"))
    for at in sampled, meanwhile:
        live.lab(TRUTH, at)
    wait_until(lambda: "cannot store lab results" in site.log)
    live.next(status="uncertain", reason="labs_blocked")
    assert not site.ledger()

    resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, limits)
    wait_until(lambda: site.verdicts() == {sampled: "used", meanwhile: "used"} and site.metric("record_healthy"))
    assert [one.estimate.time for one in site.recorded() if one.reading].count(meanwhile) == 1
    assert site.log.count("cannot record scans") == 1
    live.next(status="good")


def test_a_result_that_the_disk_has_not_taken_is_not_acknowledged_and_holds_up_no_scan(site, plant):
    site.config["clock"] = "data"
    site.start()
    plant.play([STEADY] * 10)
    sampled = seconds(plant.estimates()[-1])
    wait_until(lambda: len(site.recorded()) == 10)
    with site.stored() as state:
        state.db.execute("BEGIN IMMEDIATE")
        plant.lab(TRUTH, sampled)
        plant.play([STEADY] * 10, first=10)
        assert site.metric("labs_waiting") == 1
        site.kill()
    assert not site.ledger()
    site.start()
    wait_until(site.ledger)
    plant.play([STEADY] * 2, first=20)
    assert wait_until(site.verdicts) == {sampled: "used"}


def test_a_damaged_correction_is_refolded_from_the_ledger(site, live):
    site.start()
    live.lab(TRUTH + 0.2, seconds(live.next(status="good")))
    before = pack(wait_until(site.correction))
    site.stop()
    with site.stored() as state:
        state.db.executescript("UPDATE corrections SET state = x'00'; UPDATE sensors SET state = x'00'")
    site.start()
    assert pack(wait_until(site.correction)) == before


def test_a_correction_that_cannot_be_rebuilt_is_not_good_until_the_next_result(site, live):
    site.start()
    live.lab(TRUTH + 0.2, seconds(live.next(status="good")))
    wait_until(site.correction)
    site.stop()
    with site.stored() as state:
        state.db.execute("UPDATE corrections SET state = x'00'")
    (site.state / "record.db").write_bytes(b"")
    since = time.time()
    for _ in range(2):
        site.start()
        wait_until(lambda: list(site.verdicts().values()) == ["no_inputs"])
        live.next(reason="labs_blocked")
        site.stop()
    assert "good" not in {one["status"] for one in live.estimates_since(since)}
    site.start()
    live.lab(TRUTH + 0.2, seconds(live.next(reason="labs_blocked")))
    live.next(status="good")


def test_damage_that_a_lab_result_meets_in_the_record_costs_only_those_scans(site, plant):
    site.config["clock"] = "data"
    site.start()
    plant.play(wander(300, 1))
    with closing(sqlite3.connect(site.state / "record.db")) as db:
        wait_until(lambda: db.execute("SELECT first FROM chunks").fetchall())  # so that the later scans stay out of it
    plant.play(wander(50, 2), first=300)
    early, late = (round(LATER + scan * EVERY, 1) for scan in (100, 345))
    site.stop()
    with closing(sqlite3.connect(site.state / "record.db")) as db, db:
        assert db.execute("UPDATE chunks SET content = zeroblob(100)").rowcount == 1
    site.start()
    for sampled in early, late:
        plant.lab(quality(wander(50, 2)[45]), sampled, sampled)
    wait_until(lambda: "has the readable scans again" in site.log)
    scans = count(350)
    wait_until(lambda: plant.play([STEADY], first=next(scans)) or len(site.verdicts()) == 2)
    assert site.verdicts() == {early: "no_inputs", late: "used"}
    assert "record.db is damaged" in site.log
    assert "state.db" not in site.log


def test_a_file_that_is_no_database_is_refused_and_kept(site):
    site.write()
    (site.state / "state.db").write_text("notes " * 100)
    done = site.command("run", ...)
    assert (done.returncode, "state.db: file is not a database; restore it" in done.stderr) == (1, True)
    assert (site.state / "state.db").read_text() == "notes " * 100


def test_a_record_of_format_1_is_converted_while_the_sensor_runs_and_across_a_kill(site, live):
    rows = format_1_record(site.state, 100)
    size = (site.state / "record.db").stat().st_size
    old = [scan.estimate for scan in site.recorded("t")]
    site.config["record"] = {"keep": "36500d", "max_size": "5MB"}
    # In the usual time of a round, a fast machine would convert it all.
    site.start(program=program_with({"store.record_writer.MAX_UPKEEP_SECONDS": 0.02}))
    site.wait_for_log("converting")
    site.kill()
    site.start()
    live.next(status="good")
    wait_until(lambda: (site.state / "record.db").stat().st_size < size / 20, START_PATIENCE)
    assert site.stop() == 0
    assert len(old) == rows
    assert [scan.estimate for scan in site.recorded("t")] == old
