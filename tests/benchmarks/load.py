"""A plant that sends to whoever is on trial, and a meter for that process."""

import json
import re
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

import psutil

from tests.benchmarks.plant import ESTIMAND, FIELDS, KINDS, LAB_DELAY, simulate
from tests.support.mosquitto import Peer
from tests.support.processes import wait_until

SETTLING, WINDOW, GRACE = 5, 30, 3  # seconds
SCRAPE = 5  # seconds, as in config/prometheus/prometheus.yml
BURSTS = 100  # a second's messages are spread over so many
SCANS = 2000  # of each kind of unit; its copies begin at different places
START_PATIENCE = 180


def streams():
    return [simulate(kind, SCANS, run=1) for kind in range(KINDS)]


@contextmanager
def repeating(period, job):
    """Calls `job` with a count, on a thread of its own."""
    stop, start = threading.Event(), time.monotonic()

    def repeat():
        for turn in count():
            if stop.wait(start + turn * period - time.monotonic()):
                return
            job(turn)

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
        assert thread.is_alive(), "the load failed"
    finally:
        stop.set()
        thread.join()


@contextmanager
def mqtt_plant(broker, sensors, lab_every=None):
    """Each sensor gets one message a second. Gives the list of the messages that come back."""
    units = [([json.dumps(dict(zip(FIELDS, row, strict=True))) for row in x.tolist()], y) for x, y in streams()]

    def send(turn):
        second, burst = divmod(turn, BURSTS)
        for number in range(burst, sensors, BURSTS):
            (messages, quality), row = units[number % KINDS], (number + second) % SCANS
            sender.client.publish(f"in/s{number}", messages[row])
            if lab_every and row % lab_every == 0:
                lab = {"value": quality[row - LAB_DELAY], "sampled": time.time() - LAB_DELAY}
                sender.client.publish(f"lab/s{number}", json.dumps(lab), qos=1)

    with Peer(broker.port) as sender, Peer(broker.port, "out/#") as listener, repeating(1 / BURSTS, send):
        yield listener.messages


@contextmanager
def running(command, log):
    with log.open("w") as file:
        process = psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT)
    try:
        yield process
        assert process.poll() is None, log.read_text()[-2000:]
    finally:
        process.kill()
        process.wait()


def page(port, path):
    """Empty until the daemon answers with success."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}") as got:
            return got.read().decode()
    except OSError:
        return ""


def total(port, metric, labels=""):
    """The sum over the series whose labels begin so."""
    values = re.findall(rf"^estimand_{metric}(?:\{{{labels}.*\}})? (\S+)$", page(port, "/metrics"), re.MULTILINE)
    assert values, f"the daemon has no {metric}"
    return sum(map(float, values))


@contextmanager
def daemon(folder, port):
    """The real daemon, scraped as Prometheus would."""

    def ready():
        assert process.poll() is None, (folder / "log").read_text()[-2000:]
        time.sleep(0.1)
        return page(port, "/ready")

    with running([*ESTIMAND, "run", folder / "plant.yaml"], folder / "log") as process:
        wait_until(ready, START_PATIENCE)
        assert not total(port, "model_fault"), (folder / "log").read_text()[-2000:]
        with repeating(SCRAPE, lambda _: total(port, "ticks_total")):
            yield process


def cpu(process):
    return sum(process.cpu_times()[:2])


def megabytes(process):
    return process.memory_info().rss / 1e6


class Usage(NamedTuple):
    cpu: float
    megabytes: float
    first: int
    last: int
    """The count of outputs, before and after the window."""
    lost: int


def watch(process, outputs, sensors, settling=SETTLING):
    """`outputs` counts what has arrived from the process so far."""
    wait_until(lambda: process.poll() is not None or outputs(), START_PATIENCE)
    # Scans fall on whole seconds, so a window that begins late in one holds each of them whole.
    time.sleep(settling + (0.9 - time.time()) % 1)
    start, used, counts, memory = time.monotonic(), [], [], 0.0
    for second in range(WINDOW + GRACE + 1):
        time.sleep(max(start + second - time.monotonic(), 0))
        used.append(cpu(process))
        counts.append(outputs())
        memory = max(memory, megabytes(process))
    # An output that is late at an end of the window catches up within the grace, and a lost one never does.
    ahead = [count - sensors * second for second, count in enumerate(counts)]
    lost = max(max(ahead[: GRACE + 1]) - max(ahead[WINDOW:]), 0)
    return Usage(used[WINDOW] - used[0], memory, counts[0], counts[WINDOW], lost)
