"""A sensor with an analyser in the daemon, and on the screens."""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import estimand
from estimand.engine.correction_state import Verdict
from estimand.engine.model_runner import ModelRunner
from estimand.offline.from_record import with_record
from estimand.service.backfill import Backfill
from estimand.training.prepare import prepare
from tests.faults.test_gaps import Unit, inputs_at, wire
from tests.service.test_recorded import recorded, scanned
from tests.support.analysers import alone, beside_labs, held, replayed
from tests.support.daemon import EVERY, LATER, PAST, PATIENT, quality, wander
from tests.support.opcua import OpcUaServer, node
from tests.support.processes import wait_until

ANALYSER = {"tag": "GC", "delay": "1s"}


def with_gc(rows):
    read = np.array([quality(row) for row in rows]) + 0.05 * np.random.default_rng(1).normal(size=len(rows))
    shown = np.nan_to_num(held(read + 0.3 * np.sin(np.arange(len(rows)) / 100), delay=5), nan=read[0])
    return [row | {"GC": value} for row, value in zip(rows, shown.round(5).tolist(), strict=True)]


def frame(rows, start):
    return pd.DataFrame(rows).assign(
        time=pd.to_datetime(start * 1000 + 200 * np.arange(len(rows)), unit="ms", utc=True)
    )


def fit_alone(site):
    site.add_sensor("s", None)
    del site.config["sensors"]["s"]["lab"], site.config["tags"]["LAB"]
    site.config["sensors"]["s"]["analyser"] = ANALYSER
    site.write()
    estimand.fit(site.file, frame(with_gc(wander(1000, 1)), PAST)).save()


def results(site, verdict):
    with site.stored() as state:
        return [one.lab for one in state.analyser_results.outcomes("s", site.model_id()) if one.verdict is verdict]


def test_the_daemon_gives_the_replays_estimates_across_a_restart_and_shows_a_stuck_analyser(site, plant):
    site.config["clock"] = "data"
    site.config["tags"]["GC"] = {"connection": "broker", "topic": "in", "field": "GC"}
    fit_alone(site)
    rows = with_gc(wander(200, 1))
    rows[150:] = [row | {"GC": rows[149]["GC"]} for row in rows[150:]]
    site.start(program=PATIENT)
    plant.play(rows[:103])
    site.stop()
    site.start(program=PATIENT)
    plant.play(rows[103:], 103)
    site.wait_for("analyser_stuck")
    assert site.metric("analyser_health", sensor="s") == 2
    assert site.metric("analyser_value", sensor="s") == rows[149]["GC"]
    wait_until(lambda: "analyser_stuck" in estimand.status(site.file)["s"].warnings)
    wait_until(lambda: estimand.status(site.file)["s"].lab.value == rows[149]["GC"])
    wait_until(lambda: results(site, Verdict.STUCK))
    screens = [site.command(*words) for words in (["lab", "list", ...], ["explain", ..., "s"])]
    site.stop()
    assert all(" used " in screen.stdout and " stuck " in screen.stdout for screen in screens)
    assert "not in use (stuck)" in screens[1].stdout
    assert "its analyser is stuck" in site.log

    live = {one["time"]: one["value"] for one in plant.estimates() if one["value"] is not None}
    for replay in estimand.replay(site.file, frame(rows, LATER)), estimand.replay(site.file, recorded=True):
        np.testing.assert_allclose(list(live.values()), replay.value.dropna(), atol=1e-9)


def test_the_results_in_a_gap_are_taken_from_the_servers_history(site, plant, tmp_path):
    nodes = dict.fromkeys(["A", "B", "C", "GC", "AGE"], ("Double", 5.0)) | {"BATCH": ("String", "")}
    with OpcUaServer(tmp_path, nodes, kind="node-opcua") as server:
        server.keep_history("GC")
        wire(site, server.url, None)
        site.config["tags"]["GC"] = {"connection": "dcs", "node": node("GC")}
        fit_alone(site)

        def analyse(cycles):
            for _ in range(cycles):
                time.sleep(1)
                now = time.time()
                value = quality(inputs_at(now - 1)) + 0.02 * (-1) ** round(now)
                server.set("GC", value, stamp=now)
                server.store("GC", [(now, value)])

        def used(start, end):
            return [lab for lab in results(site, Verdict.USED) if start < lab.reported < end]

        with Unit(server).running():
            site.start()
            analyse(4)
            wait_until(lambda: results(site, Verdict.USED) or analyse(1))
            site.stop()
            stopped = time.time()
            analyse(4)
            back = time.time()
            assert used(0, stopped)
            site.start()
            wait_until(lambda: len(used(stopped, back + EVERY)) >= 2, 60)


@pytest.mark.parametrize("case", [alone, beside_labs])
def test_a_shadow_catches_up_and_goes_on_after_a_restart_as_if_it_had_run_all_along(tmp_path, case):
    unit, config, fitted = case()
    model, scans = replace(fitted.model, id="new"), scanned(unit, config)
    recorded(tmp_path, config, scans)
    labs, state = [lab for lab in unit.labs if lab.tag == model.lab], None
    for end in scans[1290].reading.time, scans[-31].reading.time:
        job = Backfill(ModelRunner("q", config, model), config.sensors["q"], tmp_path)
        job.runner.corrector.state = state or job.runner.corrector.state
        job.from_record(labs, end)
        state, labs = job.runner.corrector.state, [lab for lab in labs if lab.reported > end]
    found = [job.runner.scan(scan.reading).estimate.value for scan in scans[-30:]]
    np.testing.assert_allclose(found, replayed(unit, config, model)[0].value[-30:], atol=1e-9)


def test_a_fit_on_the_record_finds_the_same_results(tmp_path):
    unit, config, _ = alone()
    config = recorded(tmp_path, config, scanned(unit, config))
    history, labs, _ = with_record(config, {}, [], np.inf)
    from_record, from_export = (prepare("q", config, one, labs, lambda *_: None) for one in (history, unit.history))
    assert from_record.labs == from_export.labs
