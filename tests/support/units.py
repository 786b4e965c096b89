"""Small simulated units with a known truth, and models fitted on them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

from estimand.config.root import Config
from estimand.engine.data_clock import DataClockScheduler
from estimand.engine.sensor import Sensor
from estimand.engine.types import LabResult
from estimand.history.series import Series
from estimand.times import format_time
from estimand.training.fit import fit_sensor
from estimand.training.fit_all import until
from estimand.training.input_choice import prepare_chosen
from tests.support.playback import play

START = 1_704_067_200.0
MINUTE = 60.0
INPUTS = ["A", "B", "C", "D"]
BATCH_SCANS, IDLE_SCANS = 60, 5


def lagging(values, scans):
    kept = np.exp(-1 / scans)
    return lfilter([1 - kept], [1, -kept], values, axis=0)


def wander(random, count, width, scans):
    return lagging(random.normal(size=(count, width)), scans) * np.sqrt(2 * scans)


@dataclass
class Unit:
    history: dict
    labs: list
    truth: np.ndarray

    @property
    def times(self):
        return self.history["A"].times

    @property
    def split(self):
        return float(self.times[len(self.times) * 2 // 3])

    def with_values(self, tag, rows, values):
        changed = self.history[tag].values.copy()
        changed[rows] = values
        return Unit(self.history | {tag: Series(self.history[tag].times, changed)}, self.labs, self.truth)

    def without(self, tags, rows):
        kept = np.delete(np.arange(len(self.times)), rows)
        return Unit(self.history | {tag: self.history[tag][kept] for tag in tags}, self.labs, self.truth)

    def error(self, estimates):
        valid = [one for one in estimates if one.value is not None]
        truth = self.truth[[round((one.time - START) / MINUTE) for one in valid]]
        return float(np.sqrt(np.mean((np.array([one.value for one in valid]) - truth) ** 2)))

    def save(self, folder):
        rows = zip(map(format_time, self.times), *(one.values.tolist() for one in self.history.values()), strict=True)
        lines = [",".join(map(str, row)) for row in [["time", *self.history], *rows]]
        (folder / "history.csv").write_text("\n".join(lines) + "\n")
        lines = [f"{format_time(lab.sampled)},{format_time(lab.reported)},{lab.value}" for lab in self.labs]
        (folder / "labs.csv").write_text("\n".join(["sampled,reported,Q", *lines]) + "\n")


def unit_of(x, truth, drawn, random, noise=0.05, delay=5, **more):
    times = START + MINUTE * np.arange(len(x))
    columns = dict(zip(INPUTS, x.T, strict=True)) | more
    values = (truth[drawn] + noise * random.normal(size=len(drawn))).tolist()
    labs = [
        LabResult("Q", t, t + delay * MINUTE, value) for t, value in zip(times[drawn].tolist(), values, strict=True)
    ]
    return Unit({tag: Series(times, values) for tag, values in columns.items()}, labs, truth)


def column(seed=0, scans=1500):
    """Continuous. The quality rises with A, falls with B and drifts; C follows A, and D is idle chatter."""
    random = np.random.default_rng(seed)
    x = wander(random, scans, 4, 15)
    x[:, 2] = x[:, 0] + 0.1 * x[:, 2]
    truth = 10 + lagging(x[:, 0], 3) - 0.5 * x[:, 1] + 0.15 * wander(random, scans, 1, 200)[:, 0]
    return unit_of(x + 50, truth, np.arange(5, scans, 10), random)


def reactor(seed=0, batches=15, final=False):
    """Batches of an hour. The quality accumulates with A, and B steps up a third of the way in."""
    random, cycle = np.random.default_rng(seed), BATCH_SCANS + IDLE_SCANS
    age = np.tile(np.arange(-IDLE_SCANS, BATCH_SCANS), batches)
    x = 0.3 * wander(random, len(age), 4, 15)
    x[:, 1] += 3.0 * (age >= 20)
    truth = ((1 + x[:, 0]) * (age > 0) / 10).reshape(batches, cycle).cumsum(axis=1)
    truth = np.repeat(truth[:, -1], cycle) if final else truth.ravel()
    ids = np.array([f"B{row // cycle}" if age[row] >= 0 else "" for row in range(len(age))], dtype=object)
    drawn = np.flatnonzero(age == BATCH_SCANS - 1 if final else (age >= 0) & (age % 6 == 3))
    return unit_of(x + 50, truth, drawn, random, noise=0.02, delay=3, BATCH=ids)


def config_of(tags=None, **settings):
    sensor = {"inputs": INPUTS, "lab": "Q", "every": "1min", "model": "pls"} | settings
    return Config.model_validate({"timezone": "UTC", "tags": tags or {}, "sensors": {"q": sensor}})


def batch_config(**settings):
    return config_of(**{"batch": {"id": "BATCH"}, "modes": ["20min"]} | settings)


def fit(unit, config):
    """On the unit's first two thirds."""
    with threadpool_limits(1):
        study = prepare_chosen("q", config, *until(unit.history, unit.labs, unit.split), lambda *_: None)
        return fit_sensor(config.sensors["q"], study, lambda *_: None)


@cache
def column_model():
    return fit(column(), config_of()).model


@cache
def reactor_model():
    return fit(reactor(), batch_config()).model


def scans_of(unit, config, model, labs=None):
    """The scans after the training period."""
    plant = DataClockScheduler(config, {"q": Sensor("q", config, model)})
    for lab in unit.labs if labs is None else labs:
        plant.report(lab)
    return [scan for scan in play(plant, unit.history) if scan.estimate.time > model.trained_until]


def estimates_of(unit, config, model, labs=None):
    return [scan.estimate for scan in scans_of(unit, config, model, labs)]
