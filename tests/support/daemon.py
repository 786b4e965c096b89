"""The real daemon as a child process, on a small plant whose quality is 2A - B + C/2 + 10."""

import csv
import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from estimand.config.loading import load_config
from estimand.store.model_store import ModelStore
from estimand.store.record import Record
from estimand.store.state import State
from estimand.times import format_time, parse_time
from tests.support.mosquitto import Peer
from tests.support.processes import PATIENCE, free_port, wait_until

ESTIMAND = [sys.executable, "-m", "estimand"]
EVERY = 0.2
PAST = 1_700_000_000  # the training data begin here
LATER = PAST + 10_000
STEADY = {"A": 5.0, "B": 5.0, "C": 5.0}
BATCH_LENGTH, MODE_CHANGE = 120, 60
SENSOR = {
    "inputs": list(STEADY),
    "lab": "LAB",
    "every": "200ms",
    "model": "pls",
    "lab_overdue": "never",
    "dynamics": {tag: {"filter": "200ms"} for tag in STEADY},
}
BATCH_SENSOR = SENSOR | {"batch": {"id": "BATCH"}, "modes": [f"{MODE_CHANGE}s"]}
START_PATIENCE = 90  # a busy machine imports slowly
COMMAND_PATIENCE = 300  # a fit takes ten seconds of a core, of which a busy machine gives it a small share
STEPPED_CLOCK = """
import os, time
real = time.time
time.time = lambda: real() + float(os.readlink(os.environ["STEP"]))
from estimand.cli.main import main
main()
"""


def program_with(constants):
    """The command, with other values for these constants of the package."""
    patches = [f"patch('estimand.{name}', {value!r}).start()" for name, value in constants.items()]
    lines = ["from unittest.mock import patch", *patches, "from estimand.cli.main import main", "main()"]
    return [sys.executable, "-c", "\n".join(lines)]


# For a test that needs every scan of the data clock. After a stall of two seconds, the daemon would let a scan overtake
# a lab result that waits for the disk.
PATIENT = program_with({"service.lab_intake.MAX_SCAN_WAIT_SECONDS": PATIENCE})


def quality(inputs):
    return 2 * inputs["A"] - inputs["B"] + inputs["C"] / 2 + 10


def wander(count, seed):
    """Inputs that drift about 5."""
    rng, level, rows = np.random.default_rng(seed), np.zeros(3), []
    for _ in range(count):
        level = 0.98 * level + 0.2 * rng.normal(size=3)
        rows.append(dict(zip(STEADY, (5 + level).round(5).tolist(), strict=True)))
    return rows


def fit_model(folder, name, settings, scans, dead_time=0):
    rng, bias, labs, rows = np.random.default_rng(2), 0.0, [], []
    past = wander(scans, 1)
    for scan, inputs in enumerate(past):
        stamp, (batch, age) = format_time(PAST + scan * EVERY), divmod(scan, round(BATCH_LENGTH / EVERY) + 10)
        rows.append([stamp, *inputs.values(), f"B{batch}" if age >= 10 else "0"])
        if scan % 25 == 24:
            bias = 0.95 * bias + 0.1 * rng.normal()
            labs.append(
                [stamp, stamp, quality(past[max(scan - round(dead_time / EVERY), 0)]) + bias + 0.05 * rng.normal()]
            )
    tables = {"history": [["time", *STEADY, "BATCH"], *rows], "labs": [["sampled", "reported", "LAB"], *labs]}
    for table, content in tables.items():
        with (folder / f"{table}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(content)
    (folder / "plant.yaml").write_text(yaml.safe_dump({"state": ".", "sensors": {name: settings}}))
    command = [*ESTIMAND, "fit", "plant.yaml", "--history", "history.csv", "--labs", "labs.csv"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@contextmanager
def shared_folder(tmp_path_factory, name):
    """One for all of xdist's workers, which have it in turn."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A folder with the models `continuous` and `batch`, fitted once for all of xdist's workers."""
    with shared_folder(tmp_path_factory, "fitted") as folder:
        for name, settings, scans in ("continuous", SENSOR, 3000), ("batch", BATCH_SENSOR, 4880):
            if not (folder / "models" / name / "live").exists():
                fit_model(folder, name, settings, scans)
    return folder / "models"


class Site:
    """A config and its state. At first it has the sensor `s`, wholly on the MQTT connection `broker`."""

    def __init__(self, folder, models, url):
        folder.mkdir(parents=True, exist_ok=True)
        self.file, self.state, self._models = folder / "plant.yaml", folder / "state" / "plant", models
        self.port, self.process, self.lines = free_port(), None, []
        calm = {"stale_after": "10s", "frozen_after": "never"}
        self.config = {
            "metrics": {"listen": f"127.0.0.1:{self.port}"},
            "connections": {"broker": {"url": url}},
            "tags": {tag: {"connection": "broker", "topic": "in", "field": tag} | calm for tag in [*STEADY, "BATCH"]},
            "sensors": {},
        }
        self.config["tags"]["LAB"] = {"connection": "broker", "topic": "lab"}
        self.add_sensor("s")

    def add_sensor(self, name, model="continuous"):
        settings = BATCH_SENSOR if model == "batch" else SENSOR
        self.config["sensors"][name] = settings | {"outputs": [{"connection": "broker", "topic": f"out/{name}"}]}
        shutil.rmtree(self.state / "models" / name, ignore_errors=True)
        if model:
            self.give_model(name, model)

    def give_model(self, name, model="continuous"):
        draft = shutil.copytree(self._models / model, self.state / "models" / f".{name}")
        draft.rename(self.state / "models" / name)

    def widen_lab_window(self, name="s"):
        """For a lab whose sample time is not that of a known scan. A busy machine may leave out the scans around it."""
        store = ModelStore(self.loaded(), name)
        model = store.read(store.live_id())
        store.set_live(store.save(replace(model, lab_window=replace(model.lab_window, within=5.0))).id)

    def write(self):
        self.file.write_text(yaml.safe_dump(self.config))

    def launch(self, *options, program=ESTIMAND, env=None):
        self.write()
        self.process = process = subprocess.Popen(
            [*program, "run", self.file, *options], stderr=subprocess.PIPE, text=True, env=os.environ | (env or {})
        )
        self._reader = threading.Thread(target=lambda: [self.lines.append(line) for line in process.stderr])
        self._reader.start()

    def start(self, *options, page="/ready", **more):
        self.launch(*options, **more)

        def answers():
            assert self.process.poll() is None, self.log
            return self.get(page)[0] == 200

        wait_until(answers, START_PATIENCE)

    def start_with_own_clock(self):
        self.set_clock(0)
        self.start(program=[sys.executable, "-c", STEPPED_CLOCK], env={"STEP": str(self.file.with_name("step"))})

    def set_clock(self, offset):
        self.file.with_name("draft").symlink_to(str(offset))
        self.file.with_name("draft").replace(self.file.with_name("step"))

    def stop(self, how=signal.SIGTERM):
        """Gives the exit status."""
        process, self.process = self.process, None
        if process:
            with process:
                process.send_signal(how)
                try:
                    return process.wait(25)
                finally:
                    process.kill()
                    self._reader.join()
        return None

    def kill(self):
        self.stop(signal.SIGKILL)

    def reload(self):
        """Says whether the daemon took the config."""
        before = self.log.count("reloaded"), self.log.count("is refused")
        self.write()
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: (self.log.count("reloaded"), self.log.count("is refused")) != before)
        return self.log.count("reloaded") > before[0]

    def command(self, *words, **more):
        """The config's file takes the place of `...`."""
        words = [self.file if word is ... else str(word) for word in words]
        return subprocess.run([*ESTIMAND, *words], capture_output=True, text=True, timeout=COMMAND_PATIENCE, **more)

    @property
    def log(self):
        return "".join(self.lines)

    def get(self, path, method="GET"):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", method=method)
        try:
            with opener.open(request, timeout=20) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, ""
        except OSError:
            return None, ""

    def metric(self, name, **labels):
        """None where there is no such series."""
        lines = [line for line in self.get("/metrics")[1].splitlines() if line.startswith(f"estimand_{name}")]
        samples = (one for family in text_string_to_metric_families("\n".join(lines)) for one in family.samples)
        matching = (one for one in samples if one.name == f"estimand_{name}" and labels.items() <= one.labels.items())
        return next((one.value for one in matching), None)

    def wait_for(self, reason, sensor="s"):
        wait_until(lambda: self.metric("reason_info", sensor=sensor, reason=reason))

    def wait_for_log(self, text):
        """Another thread reads the log, so a line can come after the effect that it reports."""
        wait_until(lambda: text in self.log)

    def model_id(self, sensor="s"):
        return (self.state / "models" / sensor / "live").read_text().strip()

    def stored(self):
        return closing(State(self.state))

    def recorded(self, sensor="s"):
        with closing(Record(self.state)) as record:
            return list(record.scans(sensor))

    def status(self):
        with closing(Record(self.state)) as record:
            return record.status()

    def ledger(self):
        with self.stored() as state:
            return state.ledger.entries("LAB")

    def verdicts(self, sensor="s"):
        with self.stored() as state:
            return {one.lab.sampled: one.verdict for one in state.verdicts.outcomes(sensor, self.model_id(sensor))}

    def correction(self, sensor="s"):
        with self.stored() as state:
            return state.checkpoints.correction(sensor, self.model_id(sensor))

    def audit(self, *actions):
        with self.stored() as state:
            return [event for event in state.audit.events() if event.action in actions]

    def loaded(self):
        self.write()
        return load_config(self.file)


class Plant(Peer):
    """Sends the inputs and the labs, and hears the estimates."""

    def __init__(self, port):
        super().__init__(port, "out/#")
        self.inputs = dict(STEADY)

    def estimates(self, sensor="s"):
        return [json.loads(payload) for payload in self.heard(f"out/{sensor}")]

    def estimates_since(self, start):
        """By their own times, since one from before `start` may still be on its way."""
        return [one for one in self.estimates() if seconds(one) >= start]

    def next(self, sensor="s", **wanted):
        """Waits for a new estimate with these fields."""
        skip = len(self.heard(f"out/{sensor}"))
        return wait_until(
            lambda: next((one for one in self.estimates(sensor)[skip:] if wanted.items() <= one.items()), None)
        )

    def sample_time(self):
        """That of the next scan with a value. A daemon that is ready may still wait for its first inputs."""
        return seconds(wait_until(lambda: (estimate := self.next())["status"] != "bad" and estimate))

    def lab(self, value, sampled=None, reported=None, **more):
        times = {key: format_time(at) for key, at in (("sampled", sampled), ("reported", reported)) if at}
        self.publish("lab", {"value": value} | times, **more)

    def play(self, rows, first=0):
        """For the data clock. Returns once the last row's estimate is back."""
        for scan, inputs in enumerate(rows, first):
            stamp = format_time(round(LATER + scan * EVERY, 1))
            self.publish("in", {"time": stamp} | inputs)
        wait_until(lambda: any(one["time"] == stamp for one in self.estimates()))

    def begin_batch(self, name, site):
        """Gives a time just before the start."""
        self.inputs["BATCH"] = "0"
        site.wait_for("no_batch")
        before = time.time()
        self.inputs["BATCH"] = name
        self.next(batch=name, mode=1)
        return before

    @contextmanager
    def running(self):
        """For the wall clock: sends `inputs` ten times a second."""
        done = threading.Event()

        def send():
            while not done.wait(0.1):
                self.client.publish("in", json.dumps(self.inputs))

        sender = threading.Thread(target=send)
        sender.start()
        try:
            yield self
        finally:
            done.set()
            sender.join()


def seconds(estimate):
    return parse_time(estimate["time"], None)


@pytest.fixture
def plant(broker):
    with Plant(broker.port) as peer:
        yield peer


@pytest.fixture
def live(plant):
    with plant.running():
        yield plant


@pytest.fixture
def site(tmp_path, models, broker):
    made = Site(tmp_path / "site", models, broker.url)
    yield made
    made.kill()
    print(made.log)
    assert "Traceback" not in made.log
