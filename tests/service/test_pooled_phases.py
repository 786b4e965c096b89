"""A pooled sensor with phases in the daemon."""

import numpy as np
import pandas as pd

import estimand
from tests.support.batches import phased
from tests.support.daemon import EVERY, LATER, PAST, PATIENT
from tests.support.processes import wait_until
from tests.support.units import MINUTE, START

TAGS = ["A", "B", "C", "BATCH", "PHASE"]


def frames(unit, prefix, start):
    """The history and the labs, with a scan every 200 ms."""

    def stamps(times):
        return pd.to_datetime(np.round(start * 1000 + (times - START) / MINUTE * 200), unit="ms", utc=True)

    history = pd.DataFrame({prefix + tag: unit.history[tag].values for tag in TAGS}).replace({"": "0"})
    sampled, reported, values = np.array([lab[1:4] for lab in unit.labs]).T
    labs = pd.DataFrame({"sampled": stamps(sampled), "reported": stamps(reported), f"{prefix}LAB": values})
    return history.assign(time=stamps(unit.times)), labs


def fit_pool(site):
    def sensor(prefix):
        batch = {"id": f"{prefix}BATCH", "phase": f"{prefix}PHASE"}
        inputs = [prefix + tag for tag in "ABC"]
        return {"inputs": inputs, "lab": f"{prefix}LAB", "every": "200ms", "model": "gpr", "batch": batch, "pool": "p"}

    site.add_sensor("s", None)
    site.config["sensors"]["s"] = sensor("") | {"outputs": site.config["sensors"]["s"]["outputs"]}
    site.config["tags"]["PHASE"] = {"connection": "broker", "topic": "in", "field": "PHASE"}
    pool = {"state": str(site.state), "sensors": {"s": sensor(""), "t": sensor("T_"), "new": sensor("N_")}}
    past = frames(phased(0, 3), "", PAST), frames(phased(1, 3, offset=1.0), "T_", PAST)
    fits = estimand.fit(pool, *map(list, zip(*past, strict=True)))
    assert "no lab result within a history of its own" in str(fits["new"])
    fits["s"].save()


def test_the_daemon_gives_the_replays_estimates_through_a_kill_in_mid_phase(site, plant):
    site.config["clock"] = "data"
    fit_pool(site)
    history, labs = frames(phased(5, 2, holds={1: 6}), "", LATER)
    rows = history[TAGS].to_dict("records")
    killed_at = int(np.flatnonzero((history.BATCH == "B1") & (history.PHASE == "react"))[6])

    def play(start, stop):
        for scan in range(start, stop):
            for lab in labs[labs.reported == history.time[scan]].itertuples():
                plant.lab(lab.LAB, lab.sampled.timestamp(), lab.reported.timestamp())
            plant.play(rows[scan : scan + 1], scan)

    def saved_batch():
        with site.stored() as state:
            checkpoint = state.checkpoints.sensor("s")
        return checkpoint and checkpoint.read().batches[0].id

    site.start(program=PATIENT)
    play(0, killed_at)
    wait_until(lambda: len([scan for scan in site.recorded() if scan.reading]) == killed_at)
    wait_until(lambda: saved_batch() == "B1")  # its start is written after the scans
    site.kill()
    site.start(program=PATIENT)
    play(killed_at, len(rows))
    site.stop()

    live = pd.DataFrame(one for one in plant.estimates() if one["reason"] != "stopped").drop_duplicates(
        "time", keep="last"
    )
    assert len(live) == len(rows) == round((history.time.iloc[-1].timestamp() - LATER) / EVERY) + 1
    assert (live.status[killed_at:] == "good").mean() > 0.5
    replay = estimand.replay(site.file, history, labs)
    assert live.reason.tolist() == replay.reason.tolist()
    for column in "value", "lower", "mode", "deviation":
        np.testing.assert_allclose(live[column].astype(float), replay[column].astype(float), atol=1e-9)
