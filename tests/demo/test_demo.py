"""The command as a user runs it, with the real fit and the real daemon."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from itertools import islice

import numpy as np
import psutil

from estimand.config.loading import load_config
from estimand.demo.addresses import SENSOR
from estimand.demo.campaign import BATCH, CYCLE_HOURS, campaign
from estimand.demo.files import CONFIG
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.sensor import Sensor
from estimand.history.series import Series
from estimand.offline.saved_models import newest_model
from tests.support.playback import play

COMMAND = [sys.executable, "-m", "estimand", "demo", "--speed", "1000", "--metrics-port", "0"]


@contextmanager
def demo(folder, *options):
    with psutil.Popen([*COMMAND, "--folder", folder, *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                process.terminate()


def running_in(folder):
    """The demo's children all work in its folder."""
    return [one for one in psutil.process_iter(["cwd"]) if (one.info["cwd"] or "").startswith(str(folder))]


def batches_with_alarms(folder):
    """Over the whole default run, with the demo's own model. The servers would take a minute for that."""
    config = load_config(folder / CONFIG)
    rows = list(islice(campaign(11, is_faulty=lambda number: number == 12), 3 * CYCLE_HOURS))
    times = np.array([row.time for row in rows])
    history = {tag: Series(times, np.array([row.values[tag] for row in rows])) for tag in rows[0].values}
    history[BATCH] = Series(times, np.array([row.batch for row in rows], dtype=object))
    sensor = Sensor(SENSOR, config, newest_model(config, SENSOR))
    alarms = {}
    for estimate, *_ in play(DataClockScheduler(config, {SENSOR: sensor}), history):
        if estimate.deviation is not None:
            alarms[estimate.batch] = alarms.get(estimate.batch) or estimate.deviation > 1
    return alarms


def test_the_demo_gets_good_estimates_back_on_both_protocols_and_an_alarm_for_its_faulty_batch_alone(tmp_path):
    (tmp_path / "plant.yaml").write_text("mine")
    with demo(tmp_path, "--hours", "580") as process:
        output, _ = process.communicate(timeout=600)
    assert process.returncode == 0, output
    assert "562 estimates came back, the same on MQTT and OPC UA" in output
    ours, held = map(float, re.findall(r"RMSE .* ([\d.]+) g/L", output)[:2])
    assert ours < held
    assert re.search(r"B012 at 15\d h, mode 1, feed cut .* ALARM: FEED", output)
    assert re.findall(r"with an alarm +(.*)", output) == ["0 of 1", "1 of 1; B012 at 152 h, for FEED"]
    assert batches_with_alarms(next(tmp_path.glob("estimand-demo-*"))) == {"B011": False, "B012": True, "B013": False}
    assert "\x1b" not in output
    assert (tmp_path / "plant.yaml").read_text() == "mine"
    assert not running_in(tmp_path)


def test_a_signal_during_the_fit_leaves_nothing_running(tmp_path):
    with demo(tmp_path, "--past-batches", "4") as process:
        while not running_in(tmp_path):
            assert process.poll() is None
        process.terminate()
        output, _ = process.communicate(timeout=120)
    assert process.returncode == 128 + signal.SIGTERM, output
    assert not running_in(tmp_path)
