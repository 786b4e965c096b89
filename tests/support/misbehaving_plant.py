"""A simulated continuous unit whose instruments and lab misbehave, under a daemon that is restarted and reloaded."""

from functools import cache
from typing import NamedTuple

import numpy as np

from estimand.config.root import Config
from estimand.engine.correction_state import CorrectionState
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.sensor import Sensor, SensorState
from estimand.engine.types import LabResult, Sample
from estimand.history.series import Series
from estimand.store.codec import pack, unpack
from estimand.training.fit import fit_sensor
from estimand.training.prepare import prepare
from tests.support.units import MINUTE, START, lagging, wander

TAGS = list("ABCDEF")
TRAINING, EPISODE, EPISODES = 3000, 700, 5  # scans; each episode has one fault of the inputs, the lab, or both
LAB_EVERY, LAB_DELAY, LAB_NOISE = 20, 6, 0.05
RECOVERY = 8 * LAB_EVERY  # scans after a fault, in which an alarm is not needless
INPUT_FAULTS = ("lost", "frozen", "all frozen", "spikes", "outage", "shutdown", "other instrument")
LAB_FAULTS = ("sentinel", "zero", "other units", "stuck", "typo", "silent")


class Outcome(NamedTuple):
    """For each scan after the training data."""

    good: np.ndarray
    wrong: np.ndarray
    """The truth is more than a full interval width from the value."""
    calm: np.ndarray
    """No fault is under way or just past."""
    faults: np.ndarray


def config_of(topic="a", upper=100):
    tags = {tag: {"connection": "broker", "topic": topic if tag == "A" else tag} for tag in TAGS}
    sensor = {"inputs": TAGS, "lab": "Q", "every": "1min", "limits": ["none", upper * 1e3]}
    return Config.model_validate(
        {"connections": {"broker": {"url": "mqtt://plant"}}, "tags": tags, "sensors": {"q": sensor}}
    )


def process(random, scans):
    """The quality is curved in A, B and D and lags them, and drifts. C follows A; E and F are idle chatter."""
    x = wander(random, scans, len(TAGS), 30)
    x[:, 2] = x[:, 0] + 0.3 * x[:, 2]
    drift = 0.15 * wander(random, scans, 1, 500)[:, 0]
    return 50 + x, 20 + lagging(x[:, 0], 4) - 0.8 * np.tanh(lagging(x[:, 1], 2)) + 0.15 * x[:, 3] ** 2 + drift


def shut_down(x, rows, random):
    x[rows] = 0.05 * random.normal(size=x[rows].shape)


@cache
def model_of(plant):
    """Its history has a shutdown too."""
    random = np.random.default_rng([plant, 0])
    x, truth = process(random, TRAINING)
    shut_down(x, slice(1200, 1500), random)
    times = START + MINUTE * np.arange(TRAINING)
    drawn = [row for row in range(LAB_EVERY, TRAINING - LAB_DELAY, LAB_EVERY) if not 1200 <= row < 1540]
    labs = [
        LabResult("Q", times[row], times[row + LAB_DELAY], truth[row] + random.normal(0, LAB_NOISE)) for row in drawn
    ]
    history, config = {tag: Series(times, values) for tag, values in zip(TAGS, x.T, strict=True)}, config_of()
    return fit_sensor(config.sensors["q"], prepare("q", config, history, labs, lambda *_: None), lambda *_: None).model


def with_faults(random):
    """The readings, the truth, the lab result drawn at each scan, A's topic, and the fault at each scan."""
    scans = EPISODE * EPISODES
    x, truth = process(random, scans)
    results, silent = truth + random.normal(0, LAB_NOISE, scans), np.zeros(scans, bool)
    topics, faults = np.full(scans, "a", object), np.full(scans, "", object)
    for episode in range(EPISODES):
        start = episode * EPISODE + random.integers(100, 200)
        rows, column = slice(start, start + random.integers(60, 300)), random.integers(len(TAGS))
        kinds = [random.choice(INPUT_FAULTS), random.choice(LAB_FAULTS)]
        kinds = [kinds, kinds[:1], kinds[1:]][random.integers(3)]
        faults[rows] = " + ".join(kinds)
        noise = 1e-4 * random.normal(size=x[rows].shape)
        if "lost" in kinds:
            x[rows, column] = np.nan
        if "frozen" in kinds:
            x[rows, column] = x[start, column] + noise[:, column]
        if "all frozen" in kinds:
            x[rows] = x[start] + noise
        if "spikes" in kinds:
            x[rows][::25, column] += 40
        if "outage" in kinds:
            silent[rows] = True
        if "other instrument" in kinds:
            x[rows, 0], topics[rows] = x[rows, 0] + 1.5, "other"
        wrong = {"sentinel": -9999.0, "zero": 0.0, "other units": 1.8 * results[rows] + 32, "stuck": results[start]}
        results[rows] = (wrong | {"silent": np.nan}).get(kinds[-1], results[rows])
        if "typo" in kinds:
            results[start : start + LAB_EVERY] += random.choice([-2, 2, 180])
        if "shutdown" in kinds:
            shut_down(x, rows, random)
            truth[rows], results[rows] = np.nan, np.nan  # no value is right
    return x, truth, results, silent, topics, faults


def restarted(sensor, config, now):
    """Through the stored forms, as after a restart or a reload."""
    successor = Sensor("q", config, sensor.live.model)
    successor.restore(unpack(SensorState, pack(sensor.checkpoint(now))))
    successor.live.corrector.state = unpack(CorrectionState, pack(sensor.live.corrector.state))
    successor.estimate = sensor.estimate
    return successor


def run(plant, seed):
    random = np.random.default_rng([plant, 1 + seed])
    x, truth, results, silent, topics, faults = with_faults(random)
    times = START + MINUTE * (TRAINING + np.arange(len(x)))
    sensor = Sensor("q", config_of(), model_of(plant))
    scheduler = DataClockScheduler(config_of(), {"q": sensor}, 0.0)
    good, wrong, features = np.zeros(len(x), bool), np.zeros(len(x), bool), {}
    for row, time in enumerate(times.tolist()):
        if row and (topics[row] != topics[row - 1] or random.random() < 1 / 150):
            config = config_of(topics[row], upper=random.integers(100, 200))
            sensor = restarted(sensor, config, time - MINUTE)
            scheduler = DataClockScheduler(config, {"q": sensor}, 0.0)
        drawn = row - LAB_DELAY
        if drawn >= 0 and drawn % LAB_EVERY == 0 and not np.isnan(results[drawn]):
            sensor.live.labs.add(LabResult("Q", times[drawn], time, results[drawn]), features.get(times[drawn]))
        if not silent[row]:
            values = [None if np.isnan(value) else value for value in x[row].tolist()]
            scheduler.take([Sample(tag, value, time) for tag, value in zip(TAGS, values, strict=True)], 0.0)
        for scan in scheduler.finish(time):
            estimate, at = scan.estimate, round((scan.estimate.time - times[0]) / MINUTE)
            features[estimate.time] = scan.results[""].features
            good[at] = estimate.status == "good"
            wrong[at] = good[at] and not abs(estimate.value - truth[at]) <= estimate.upper - estimate.lower
    troubled = np.convolve(np.append(True, faults[1:] != ""), np.ones(RECOVERY))[: len(x)] > 0
    return Outcome(good, wrong, ~troubled, faults)
