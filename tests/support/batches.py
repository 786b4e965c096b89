"""Simulated batches with phases and with in-process assays."""

from functools import cache

import numpy as np

from estimand.config.root import Config
from estimand.history.series import Series
from tests.support.units import INPUTS, Unit, batch_config, fit, unit_of, wander

PHASES = {"charge": 10, "heat": 15, "react": 25}
GAINS = np.array([[1.0, -1.0], [-1.0, 0.5], [1.0, 1.0]])
IDLE_SCANS = 4
PHASED = batch_config(batch={"id": "BATCH", "phase": "PHASE"}, model="gpr", modes="auto")
FINAL = batch_config(quality="final", modes="auto")


def phased(seed=0, batches=12, offset=0.0, holds=None):
    """Each phase lasts from half to twice its usual time, and has its own level and its own gains in A and B.

    The quality also rises with C, the feed of the last phase. `holds` has the scans by which that is held, by batch.
    """
    random, parts = np.random.default_rng(seed), []
    for number in range(batches):
        stage = np.repeat(range(3), [round(scans * 2 ** random.uniform(-1, 1)) for scans in PHASES.values()])
        feed = (stage == 2) * random.uniform(1.5, 2.5)
        at = [len(stage) - 5] * (holds or {}).get(number, 0)
        stage, feed = np.insert(stage, at, 2), np.insert(feed, at, 0.0)
        x = wander(random, len(stage) + 30, 4, 6)[30:]
        x[:, 2] = feed + 0.01 * x[:, 2]
        truth = 20 + offset + 3 * stage + (GAINS[stage] * x[:, :2]).sum(axis=1) + 0.1 * feed.cumsum()
        idle = np.zeros(IDLE_SCANS)
        names = ["idle"] * IDLE_SCANS + [list(PHASES)[one] for one in stage]
        ids = [""] * IDLE_SCANS + [f"B{number}"] * len(stage)
        parts.append((np.vstack([x[:IDLE_SCANS] * 0.5, x]), np.append(idle + np.nan, truth), names, ids))
    x, truth, names, ids = (np.concatenate(column) for column in zip(*parts, strict=True))
    drawn = np.flatnonzero(np.isfinite(truth))[2::4]
    return unit_of(x + 50, truth, drawn, random, delay=3, BATCH=ids.astype(object), PHASE=names.astype(object))


def fermenter(seed=0, batches=30, scans=60):
    """The inputs tell a part of the final titre, and the assays, every sixth scan, tell the rest. So does the last."""
    random, cycle = np.random.default_rng(seed), scans + IDLE_SCANS
    age = np.tile(np.arange(-IDLE_SCANS, scans), batches)
    seen, hidden = np.repeat(random.normal(size=(2, batches)), cycle, axis=1)
    x = 0.3 * wander(random, len(age), 4, 5)
    x[:, 0] += seen
    x[:, 1] += age / 10
    x[:, 2] += x[:, 1] + 2 * np.repeat(random.normal(size=batches), cycle)
    x[:, 3] = x[:, 2] + 0.2 * x[:, 3]
    final = 30 + seen + 3 * hidden
    ids = np.array([f"B{row // cycle}" if age[row] >= 0 else "" for row in range(len(age))], dtype=object)
    drawn = np.flatnonzero((age >= 0) & (age % 6 == 5))
    unit = unit_of(x + 50, final * (age + 1) / scans, drawn, random, noise=0.1, delay=2, BATCH=ids)
    return Unit(unit.history, unit.labs, final)


@cache
def phased_fit():
    return fit(phased(), PHASED)


@cache
def final_fit():
    return fit(fermenter(), FINAL)


def pool_of(units, **settings):
    """From a unit, or None, for each name: the config, the history and the labs."""
    sensors, history, labs = {}, {}, []
    for name, unit in units.items():
        sensors[name] = {
            "inputs": [f"{name}_{tag}" for tag in INPUTS],
            "lab": f"{name}_Q",
            "every": "1min",
            "model": "gpr",
            "batch": {"id": f"{name}_BATCH", "phase": f"{name}_PHASE"},
            "pool": "reactors",
        } | settings
        if unit:
            history |= {f"{name}_{tag}": Series(series.times, series.values) for tag, series in unit.history.items()}
            labs += [lab._replace(tag=f"{name}_Q") for lab in unit.labs]
    return Config.model_validate({"timezone": "UTC", "sensors": sensors}), history, labs
