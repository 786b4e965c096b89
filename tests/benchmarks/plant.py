"""Simulated units of ten inputs, their exports, their fitted models, and whole sites made of copies."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from estimand.config.loading import load_config
from estimand.offline.saved_models import newest_model
from estimand.store.model_store import ModelStore
from tests.support.processes import free_port
from tests.support.units import lagging, wander

ESTIMAND = [sys.executable, "-m", "estimand"]
FIELDS = [f"x{column}" for column in range(10)]
KINDS = 4  # of unit; each has its own data and its own fit
TRAINING = 30_000  # scans
LAB_EVERY, LAB_DELAY = 60, 20  # scans


def simulate(kind, scans, run=0):
    """Correlated inputs, and a drifting quality that is curved in them and follows them with lags."""
    mixing = np.eye(10) + 0.3 * np.random.default_rng(kind).normal(size=(10, 10))
    random = np.random.default_rng([kind, run])
    x = wander(random, scans, 10, 100) @ (mixing / np.linalg.norm(mixing, axis=0))
    a, b, c, d, e = (lagging(x[:, column], tau) for column, tau in enumerate((5, 10, 20, 30, 10)))
    quality = 10 + a - 0.7 * np.tanh(b) + 0.4 * c * d + 0.3 * e**2 + 0.15 * wander(random, scans, 1, 2000)[:, 0]
    return (50 + x + 0.02 * random.normal(size=x.shape)).round(4), (quality + 0.05 * random.normal(size=scans)).round(4)


def inputs_of(sensor):
    return [f"{sensor}_{field}" for field in FIELDS]


def settings_of(sensor, model, every):
    return {"inputs": inputs_of(sensor), "lab": f"{sensor}_lab", "every": f"{every}s", "model": model}


def export(folder, model, every, scans, *, kinds=KINDS, lab_every=LAB_EVERY, end=None, run=0):
    """Writes a config and the units' exports; gives the arguments with which `fit` and `replay` read them."""
    folder.mkdir(parents=True, exist_ok=True)
    last = (end or time.time()) // every * every
    stamps = np.char.add(np.datetime_as_string((last - every * np.arange(scans)[::-1]).astype("datetime64[s]")), "Z")
    drawn = np.arange(lab_every, scans - LAB_DELAY, lab_every)
    history, labs = {"time": stamps}, {"sampled": stamps[drawn], "reported": stamps[drawn + LAB_DELAY]}
    for kind in range(kinds):
        x, quality = simulate(kind, scans, run)
        history |= dict(zip(inputs_of(f"s{kind}"), x.T, strict=True))
        labs[f"s{kind}_lab"] = quality[drawn]
    pd.DataFrame(history).to_csv(folder / "history.csv", index=False)
    pd.DataFrame(labs).to_csv(folder / "labs.csv", index=False)
    sensors = {f"s{kind}": settings_of(f"s{kind}", model, every) for kind in range(kinds)}
    (folder / "plant.yaml").write_text(json.dumps({"sensors": sensors}))
    return [folder / "plant.yaml", "--history", folder / "history.csv", "--labs", folder / "labs.csv"]


class Cost(NamedTuple):
    cpu: float
    elapsed: float
    megabytes: float
    """The peak of its largest process."""


def command(*arguments, source=None):
    """Runs estimand, from the folder `source` if one is given. The CPU time includes that of its workers."""
    env = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    began = time.monotonic()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([*ESTIMAND, *arguments], stdout=log, stderr=log, env=env)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        assert process.returncode == 0, log.read()
    return Cost(usage.ru_utime + usage.ru_stime, time.monotonic() - began, usage.ru_maxrss / 1024)


def fitted(work, model, every=1, kinds=KINDS):
    """One model for each kind of unit. They stay in the work folder for the rows that follow."""
    folder = work / f"fitted-{model}-{every}"
    if not (folder / "state" / "plant" / "reports").exists():
        command("fit", *export(folder, model, every, TRAINING, kinds=kinds))
    config = load_config(folder / "plant.yaml")
    return [newest_model(config, name) for name in config.sensors]


def names(count):
    return [f"s{number}" for number in range(count)]


def over_mqtt(sensor):
    """A sensor's tags and its output: one JSON message a scan comes in, and one goes out."""
    fields = zip(inputs_of(sensor), FIELDS, strict=True)
    tags = {tag: {"topic": f"in/{sensor}", "field": field} for tag, field in fields}
    return tags | {f"{sensor}_lab": {"topic": f"lab/{sensor}"}}, {"topic": f"out/{sensor}"}


def over_opcua(sensor):
    tags = {tag: {"node": f"ns=2;s={tag}"} for tag in [*inputs_of(sensor), f"{sensor}_lab"]}
    return tags, {"node": f"ns=2;s={sensor}_value", "status_node": f"ns=2;s={sensor}_status"}


def site(folder, models, count, connection, wire, **more):
    """Writes the config of `count` sensors, and for each a model file of its own. Gives the metrics' port."""
    folder.mkdir()
    port, tags, sensors = free_port(), {}, {}
    for sensor in names(count):
        own, output = wire(sensor)
        tags |= {tag: address | {"connection": "plant"} for tag, address in own.items()}
        sensors[sensor] = settings_of(sensor, "auto", round(models[0].features.every))
        sensors[sensor] |= {"lab_overdue": "never", "outputs": [output | {"connection": "plant"}]}
    content = {"metrics": {"listen": f"127.0.0.1:{port}"}, "connections": {"plant": connection}}
    (folder / "plant.yaml").write_text(json.dumps(content | {"tags": tags, "sensors": sensors} | more))
    config = load_config(folder / "plant.yaml")
    for number, sensor in enumerate(sensors):
        model, inputs = models[number % len(models)], tuple(inputs_of(sensor))
        habits = {tag: model.tag_limits[old] for tag, old in zip(inputs, model.inputs, strict=True)}
        ModelStore(config, sensor).save(replace(model, inputs=inputs, lab=f"{sensor}_lab", tag_limits=habits))
    return port
