"""The rows that run the daemon."""

import json
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np

from estimand.times import parse_time
from tests.benchmarks import load
from tests.benchmarks.figures import Figure
from tests.benchmarks.load import WINDOW, total
from tests.benchmarks.plant import FIELDS, LAB_DELAY, fitted, over_mqtt, over_opcua, simulate, site
from tests.support.mosquitto import Mosquitto, Peer
from tests.support.processes import ServerProcess, free_port, wait_until

HERE = Path(__file__).parent
SENSORS = 1000
DELIVERED, PEER_DELIVERED = 99.9, 99.5  # per cent; a peer's messages may straddle the ends of the window
LAB_SECONDS = 60
MAX_MEGABYTES = {"auto": 1200, "rvm": 500}
USED = r'sensor="\w+",verdict="used"'
UPTIME = 20  # days, and then ten times as many; for its first 14 the correction is still filling up with labs


def scratch(work):
    return Path(tempfile.mkdtemp(dir=work))


def side(who, usage, messages, sensors, memory=None, least=DELIVERED):
    estimates = sensors * WINDOW - usage.lost - (len(messages) - valued(messages))
    return [
        Figure(f"{who}: CPU an estimate", 1e6 * usage.cpu / max(estimates, 1), "µs"),
        Figure(f"{who}: estimates delivered with a value", 100 * estimates / (sensors * WINDOW), "%", least=least),
        Figure(f"{who}: memory", usage.megabytes, "MB", most=memory),
    ]


def losses(who, port):
    return [
        Figure(f"{who}: missed scans since the start", total(port, "missed_scans_total"), most=0),
        Figure(f"{who}: scans not recorded", total(port, "record_dropped_scans_total"), most=0),
    ]


def valued(messages):
    return sum(isinstance(json.loads(message.payload)["value"], float) for message in messages)


@cache
def daemon_over_mqtt(work, model, sensors):
    """Its figures, of which the CPU is the first."""
    folder, who = scratch(work), f"estimand, {sensors} sensors"
    with Mosquitto(folder) as broker:
        port = site(folder / "site", fitted(work, model), sensors, {"url": broker.url}, over_mqtt)
        with load.mqtt_plant(broker, sensors, LAB_SECONDS) as heard, load.daemon(folder / "site", port) as process:
            # A lab result counts only once the record reaches back to its sample.
            usage = load.watch(process, heard.__len__, sensors, load.SETTLING + LAB_DELAY)
            messages = heard[usage.first : usage.last]
            figures = side(who, usage, messages, sensors, MAX_MEGABYTES[model]) + losses(who, port)
            used = total(port, "lab_verdicts_total", USED)
            figures.append(Figure(f"{who}: lab results used", used, least=0.9 * sensors * WINDOW / LAB_SECONDS))
    epoch = time.time() - time.monotonic()
    delays = [epoch + one.timestamp - parse_time(json.loads(one.payload)["time"], None) for one in messages]
    return [*figures, Figure(f"{who}: p99 from scan time to a subscriber", 1e3 * np.quantile(delays, 0.99), "ms")]


def peer_over_mqtt(work, who, command):
    folder = scratch(work)
    with (
        Mosquitto(folder) as broker,
        load.mqtt_plant(broker, SENSORS) as heard,
        load.running(command(folder, broker.port), folder / "log") as process,
    ):
        usage = load.watch(process, heard.__len__, SENSORS)
    return side(who, usage, heard[usage.first : usage.last], SENSORS, least=PEER_DELIVERED)


def beside_plain_script(work, model, most):
    script = [sys.executable, "-m", "tests.benchmarks.peers.plain_mqtt"]
    ours = daemon_over_mqtt(work, model, SENSORS)
    peer = peer_over_mqtt(work, "plain script", lambda _, port: [*script, str(port), str(SENSORS)])
    return [*ours, *peer, Figure("CPU, estimand over the plain script", ours[0].value / peer[0].value, most=most)]


def auto(work):
    """1,000 `auto` sensors at 1 Hz over MQTT, each with a lab result a minute, beside the plain script"""
    return beside_plain_script(work, "auto", 0.5)


def rvm(work):
    """The same with `rvm` sensors"""
    return beside_plain_script(work, "rvm", 0.3)


def node_red(work):
    """The same beside Node-RED with a linear formula; the aim is a ratio of 1"""

    def command(folder, port):
        flow = (HERE / "peers" / "flow.json").read_text()
        (folder / "flows.json").write_text(flow.replace("BROKER_PORT", str(port)))
        options = ["--userDir", folder, "--port", str(free_port()), "-D", "uiHost=127.0.0.1", "--no-telemetry"]
        return ["node", HERE / "node_modules" / "node-red" / "red.js", *options, "flows.json"]

    ours, peer = daemon_over_mqtt(work, "rvm", SENSORS), peer_over_mqtt(work, "Node-RED", command)
    return [ours[0], *peer, Figure("CPU, estimand over Node-RED", ours[0].value / peer[0].value)]


class OpcUaPlant(ServerProcess):
    def __init__(self, folder):
        super().__init__(folder)
        self.url, self._asking = f"opc.tcp://127.0.0.1:{self.port}", threading.Lock()
        (self.folder / "units.json").write_text(json.dumps([x.tolist() for x, _ in load.streams()]))

    def command(self):
        return ["node", HERE / "peers" / "opcua_plant.js", str(self.port), str(SENSORS)]

    def wait_ready(self):
        self.written()

    def written(self, client=0):
        """How many values it has accepted, each with a status that is not bad; client 1 is the peer."""
        with self._asking:
            print(file=self.process.stdin, flush=True)
            answer = self.process.stdout.readline()
        assert answer, self.log.read_text()
        return int(answer.split()[client])


def opcua(work):
    """1,000 `rvm` sensors over OPC UA, with 10,000 items and write-back, beside the bare asyncua client"""
    folder, models = scratch(work), fitted(work, "rvm")
    script = [sys.executable, "-m", "tests.benchmarks.peers.bare_opcua"]
    # Both at once, since a shared machine's speed changes by more than this row's margin from minute to minute.
    with OpcUaPlant(folder) as server, ThreadPoolExecutor() as pool:
        port = site(folder / "site", models, SENSORS, {"url": server.url, "security": "none"}, over_opcua)
        with (
            load.running([*script, server.url, str(SENSORS)], folder / "log") as bare,
            load.daemon(folder / "site", port) as process,
        ):
            counters = server.written, partial(server.written, 1)
            own, theirs = pool.map(partial(load.watch, sensors=SENSORS), (process, bare), counters)
            ours = side("estimand", own, [], SENSORS) + losses("estimand", port)
    peer = side("bare client", theirs, [], SENSORS, least=PEER_DELIVERED)
    return [*ours, *peer, Figure("CPU, estimand over the bare client", ours[0].value / peer[0].value, most=1.8)]


def sensors(work):
    """Ten times the sensors"""
    few, many = (daemon_over_mqtt(work, "rvm", count) for count in (SENSORS // 10, SENSORS))
    return [
        *few,
        Figure("CPU, 1,000 sensors over 100", 10 * many[0].value / few[0].value, most=12),
        Figure("memory, 1,000 sensors over 100", many[2].value / few[2].value, most=12),
    ]


def uptime(work):
    """Ten times the uptime: an `auto` sensor on the data clock, with a scan a minute and a lab result an hour"""
    folder, (model, *_) = scratch(work), fitted(work, "auto", every=60, kinds=1)
    x, quality = simulate(0, 10 * UPTIME * 1440, run=1)
    marks, peak = [], 0.0
    with Mosquitto(folder) as broker, Peer(broker.port) as sender, Peer(broker.port, "out/#") as listener:
        port = site(folder / "site", [model], 1, {"url": broker.url}, over_mqtt, clock="data", record={"keep": "7d"})
        with load.daemon(folder / "site", port) as process:
            start = load.cpu(process)
            for scan, row in enumerate(x.tolist(), 1):
                now = model.trained_until + 60 * scan
                sender.client.publish("in/s0", json.dumps(dict(zip(FIELDS, row, strict=True), time=now)))
                if scan % 60 == 0:
                    lab = {"value": quality[scan - 1 - LAB_DELAY], "sampled": now - 60 * LAB_DELAY, "reported": now}
                    sender.client.publish("lab/s0", json.dumps(lab), qos=1)
                if scan % 360 == 0:
                    wait_until(lambda scan=scan: len(listener.messages) >= scan)
                    peak = max(peak, load.megabytes(process))
                if scan % (UPTIME * 1440) == 0:
                    marks.append((load.cpu(process) - start, peak))
            estimates, labs = valued(listener.messages), total(port, "lab_verdicts_total", USED)
    return [
        Figure("estimates delivered with a value", 100 * estimates / len(x), "%", least=DELIVERED),
        Figure("lab results used", 100 * labs / (len(x) // 60), "%", least=90),
        Figure(f"CPU, {10 * UPTIME} days over {UPTIME}", marks[-1][0] / marks[0][0], most=12),
        Figure(f"the most memory in {10 * UPTIME} days", marks[-1][1], "MB"),
        Figure(f"memory, that over the most in the first {UPTIME}", marks[-1][1] / marks[0][1], most=1.05),
    ]
