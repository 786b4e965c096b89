"""status, explain and replay --recorded, against the real daemon on the wall clock."""

import csv
import time

import pytest

from estimand.times import format_time
from tests.support.daemon import STEADY, live, models, plant, quality, seconds, site  # noqa: F401
from tests.support.processes import wait_until

# ruff: noqa: F811
TRUTH = quality(STEADY)


def said(site, *words):
    done = site.command(*words)
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


def judged(site, sampled, verdict, value):
    def stands():
        with site.stored() as state:
            outcomes = state.verdicts.outcomes("s", site.model_id())
        return any((one.lab.sampled, one.verdict, one.lab.value) == (sampled, verdict, value) for one in outcomes)

    wait_until(stands)


def test_the_record_replays_to_the_same_estimates_through_late_revised_and_withdrawn_labs(site, live, tmp_path):
    site.start()
    first, second, third = (seconds(live.next(status="good")) for _ in range(3))
    live.inputs["A"] = 5.3
    for sampled, value in (third, TRUTH + 0.2), (first, TRUTH - 0.1), (second, TRUTH), (third, TRUTH + 0.1):
        live.lab(value, sampled, reported=time.time())
        judged(site, sampled, "used", value)
    said(site, "lab", "withdraw", ..., "s", "--sampled", format_time(second))
    judged(site, second, "withdrawn", None)
    live.inputs["B"] = None
    live.next(reason="input_replaced")
    site.stop()
    site.start()
    live.next(reason="input_replaced")
    site.stop()

    assert "Estimates:" in said(site, "replay", ..., "--recorded", "--out", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        rows = [[row[key] for key in ("time", "reason", "value", "lower", "upper")] for row in csv.DictReader(file)]
    estimates = [one.estimate for one in site.recorded() if one.reading]
    assert [row[:2] for row in rows] == [[format_time(one.time), one.reason] for one in estimates]
    numbers = [float(cell) for row in rows for cell in row[2:] if cell]
    assert numbers == pytest.approx([x for one in estimates for x in one[3:6] if x is not None], rel=1e-9)


def test_explain_shows_the_labs_as_they_stood_and_why_the_status_fell(site, live):
    site.start()
    sampled = seconds(live.next(status="good"))
    live.lab(17.625, sampled)
    judged(site, sampled, "used", 17.625)
    then = live.next(status="good")
    live.lab(17.375, sampled)
    judged(site, sampled, "used", 17.375)
    live.inputs["B"] = None
    wait_until(lambda: site.recorded()[-1].estimate.reason == "input_replaced")

    past, now = said(site, "explain", ..., "s", "--at", then["time"]), said(site, "explain", ..., "s")
    print(past, now)
    assert "good (ok)" in past
    assert ("17.625" in past, "17.375" in past, "17.375" in now) == (True, False, True)
    figures = {line.split()[0]: line.split()[1].rstrip(",") for line in past.splitlines() if len(line.split()) > 1}
    assert float(figures["Value"]) == pytest.approx(then["value"], abs=1e-3)
    assert float(figures["uncorrected"]) + float(figures["correction"]) == pytest.approx(then["value"], abs=2e-3)
    assert "Check that tag. It concerns B." in " ".join(now.split())
    assert [line.split()[-1] for line in now.partition("HEALTH")[2].splitlines() if line[:2] in ("A ", "B ")] == [
        "ok",
        "bad",
    ]
    assert "the record begins later" in said(site, "explain", ..., "s", "--at", "2020-01-01T00:00Z")
    assert "in the future" in said(site, "explain", ..., "s", "--at", format_time(time.time() + 3600))


def test_explain_says_what_moved_the_value_and_status_shows_the_gains(site, live):
    site.start()
    live.next(status="good")
    before = live.next(status="good")
    live.lab(TRUTH + 0.1, seconds(before))
    judged(site, seconds(before), "used", TRUTH + 0.1)
    live.inputs["A"] += 0.3
    rise = quality(live.inputs) - TRUTH
    while (after := live.next(status="good"))["uncorrected"] < before["uncorrected"] + 0.9 * rise:
        pass
    wait_until(lambda: site.recorded()[-1].estimate.time >= seconds(after))

    for since in (), ("--since", before["time"]):
        screen = said(site, "explain", ..., "s", "--at", after["time"], *since)
        print(screen)
        assert ("when the last lab was sampled" in " ".join(screen.split())) == (not since)
        rows = screen.partition("MOVE\n")[2].partition("\n\n")[0].splitlines()
        moves = {row.split()[0]: float(row.split()[-1]) for row in rows}
        assert moves.pop("In") == pytest.approx(after["value"] - before["value"], abs=0.01)
        assert sum(moves.values()) == pytest.approx(after["value"] - before["value"], abs=0.025)
        assert moves.pop("A") == pytest.approx(rise, rel=0.15)
        assert {name for name, move in moves.items() if abs(move) > 0.02} <= {"(correction)"}
    assert "no estimate at 2020" in " ".join(said(site, "explain", ..., "s", "--since", "2020-01-01T00:00Z").split())

    print(screen := said(site, "status", ...))
    gain = next(line.split() for line in screen.splitlines() if line.startswith("A "))
    assert [float(gain[1]), float(gain[2])] == pytest.approx([rise / 0.3] * 2, rel=0.15)


def test_status_says_when_the_lab_that_it_shows_is_not_in_use(site, live):
    site.start()
    live.lab(TRUTH, sampled := seconds(live.next(status="good")))
    judged(site, sampled, "used", TRUTH)
    assert "not in use" not in said(site, "status", ...)
    live.lab(4 * TRUTH, sampled := seconds(live.next(status="good")))
    judged(site, sampled, "impossible", 4 * TRUTH)
    assert "not in use (impossible)" in said(site, "status", ...)


def test_a_killed_daemons_last_value_is_never_shown_as_current(site, live):
    site.write()
    assert "never run" in said(site, "status", ...)
    assert "nothing is recorded yet" in said(site, "explain", ..., "s")
    site.start()
    wait_until(lambda: site.status() and site.recorded() and site.recorded()[-1].estimate.status == "good")
    site.kill()
    last = site.recorded()[-1].estimate
    status, value = site.command("status", ...), f"{last.value:.4g}"
    assert (status.returncode, "NOT RUNNING. It died" in status.stdout, value in status.stdout) == (3, True, False)
    assert "no estimate now: the daemon is not running" in said(site, "explain", ..., "s")
    assert "Value" in said(site, "explain", ..., "s", "--at", format_time(last.time))
    down = format_time(time.time())
    site.start()
    wait_until(lambda: site.recorded()[-1].estimate.time > last.time + 1)
    assert "had no estimate at" in said(site, "explain", ..., "s", "--at", down)


def test_status_ranks_thirty_sensors_within_80_columns(site, live):
    for number in range(25):
        site.add_sensor(f"column_{number}")
    site.add_sensor("debutaniser_bottoms_butane_content")
    site.add_sensor("reactor", "batch")
    site.add_sensor("unfitted", model=None)
    site.add_sensor("idle", "batch")
    site.config["tags"]["RESTING"] = site.config["tags"]["BATCH"] | {"field": "RESTING"}
    site.config["sensors"]["idle"]["batch"] = {"id": "RESTING"}
    live.inputs |= {"BATCH": "B-2025-000123", "RESTING": "0"}
    site.start()
    for value in 17.5, 17.7, 17.4:
        live.lab(value, sampled := seconds(live.next(status="good")))
    judged(site, sampled, "used", 17.4)
    site.config["sensors"]["s"]["evry"] = "1s"
    assert not site.reload()
    del site.config["sensors"]["s"]["evry"]
    site.write()
    wait_until(lambda: site.status().reload_fault)

    screen = said(site, "status", ...)
    print(screen)
    assert max(len(line) for line in screen.splitlines() if str(site.file) not in line) <= 80
    names = [line.split()[0] for line in screen.splitlines() if line and line.split()[0] in site.config["sensors"]]
    assert (len(names), set(names[:2]), names[-1]) == (30, {"reactor", "unfitted"}, "idle")
    for words in "last reload was refused", "broker up", "batch_start_unknown", "no model yet", "17.4":
        assert words in screen
