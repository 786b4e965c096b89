"""Two real daemons with the same outputs, each behind relays of its own, and the faults that a pair must survive."""

import json
import signal
import time
from contextlib import ExitStack
from itertools import pairwise
from typing import NamedTuple

from tests.support.daemon import STEADY, Plant, Site, quality
from tests.support.mosquitto import Mosquitto
from tests.support.opcua import OpcUaServer, node
from tests.support.processes import wait_until
from tests.support.relay import Relay

LEVEL = quality(STEADY) + 0.3  # of the labs, so that both daemons must keep a correction
NODES = {"PV": ("Double", 0), "Q": ("Int16", 0), "HB": ("Int32", 0), "LABS": ("Int32", 0)}
FAULTS = ("kill", "freeze", "cut", "stall")
TURN_SECONDS = 1.5  # writers that take turns faster than this write together


class Write(NamedTuple):
    time: float
    writer: object
    value: float | None
    """None marks the output bad."""


class Outcome(NamedTuple):
    silence: float
    """The longest time without a value."""
    together: float
    """The longest time with two writers."""
    step: float
    """The largest at a change of writer, as a share of the interval."""
    changes: int
    """Of the writer; more than one means that a daemon wrote after it had been replaced."""


class Pair(ExitStack):
    """`protocol` is that of the outputs: mqtt, opcua or both. Inputs and labs always come over MQTT."""

    def __init__(self, folder, models, protocol):
        super().__init__()
        self._folder, self._models, self.protocol = folder, models, protocol
        self.sites, self.relays, self.labs = [], {}, []

    def __enter__(self):
        self.broker = self.enter_context(Mosquitto(self._folder))
        self.plant = self.enter_context(Plant(self.broker.port))
        self.enter_context(self.plant.running())
        if self.protocol != "mqtt":
            self.server = self.enter_context(OpcUaServer(self._folder, NODES))
        for name in "ab":
            self.sites.append(site := self._site(name))
            self.callback(site.kill)
        return self

    def _site(self, name):
        """The sensor has the site's name, so that a message shows who sent it."""
        to_broker = self.enter_context(Relay(self.broker.port))
        site = Site(self._folder / name, self._models, f"mqtt://127.0.0.1:{to_broker.port}")
        site.name, self.relays[site], outputs = name, [to_broker], []
        if self.protocol != "opcua":
            site.config["connections"]["broker"]["status_topic"] = "out/status"
            outputs.append({"connection": "broker", "topic": "out/s"})
        if self.protocol != "mqtt":
            self.relays[site].append(to_server := self.enter_context(Relay(self.server.port)))
            site.config["connections"]["dcs"] = {"url": f"opc.tcp://127.0.0.1:{to_server.port}", "security": "none"}
            value = {"node": node("PV"), "status_node": node("Q"), "heartbeat_node": node("HB")}
            outputs += [{"connection": "dcs"} | one for one in (value, {"node": node("LABS"), "field": "lab_count"})]
        site.add_sensor(name)
        site.config["sensors"] = {name: site.config["sensors"][name] | {"outputs": outputs}}
        return site

    def writes(self, since=0.0):
        """Times are by the monotonic clock."""
        if self.protocol == "mqtt":
            messages = [one for one in list(self.plant.messages) if one.topic == "out/s" and one.timestamp > since]
            estimates = ((one.timestamp, json.loads(one.payload)) for one in messages)
            return [Write(at, estimate["sensor"], estimate["value"]) for at, estimate in estimates]
        return [
            Write(at, session, value if name == "PV" else None)
            for at, session, name, value in self.server.timed_writes(since)
            if name == "PV" or (name, value) == ("Q", 0)
        ]

    def settled(self):
        """Waits for a writer and a standby that are both good, and gives them in that order."""

        def roles():
            time.sleep(0.3)
            is_good = all(site.get("/ready")[0] == 200 and site.metric("status") == 2 for site in self.sites)
            active = [site.metric("active") for site in self.sites]
            return is_good and {(1, 0): self.sites, (0, 1): self.sites[::-1]}.get(tuple(active))

        return wait_until(roles, 90)

    def takeovers(self):
        """How many the daemons have logged."""
        return sum(site.log.count("takes over") for site in self.sites)

    def lab(self, value=LEVEL):
        self.labs.append(value)
        self.plant.lab(value, time.time())

    def lacking_labs(self):
        """Waits for each ledger to hold each result once. Gives how many do not."""

        def wrong():
            return sum([entry.lab.value for entry in site.ledger()] != self.labs for site in self.sites)

        deadline = time.monotonic() + 15
        while wrong() and time.monotonic() < deadline:
            time.sleep(0.5)
        return wrong()

    def suffer(self, fault, seconds, lab=LEVEL):
        """The writer suffers the fault for so long, while a lab result comes. It ends once the pair is whole again."""
        writer, _ = self.settled()
        interval = writer.metric("estimate_upper") - writer.metric("estimate_lower")
        since = wait_until(lambda: self.writes(time.monotonic() - 1))[0].time - 0.001
        relays = self.relays[writer]
        begin, end = {
            "kill": (writer.kill, writer.launch),
            "freeze": (
                lambda: writer.process.send_signal(signal.SIGSTOP),
                lambda: writer.process.send_signal(signal.SIGCONT),
            ),
            "cut": (lambda: [relay.cut() for relay in relays], lambda: [relay.mend() for relay in relays]),
            "stall": (lambda: [relay.stall() for relay in relays], lambda: [relay.mend() for relay in relays]),
        }[fault]
        begin()
        self.lab(lab)
        time.sleep(seconds)
        end()
        time.sleep(2)
        self.settled()
        wait_until(lambda: self.writes(time.monotonic() - 1))
        return judge(self.writes(since), interval)


def judge(writes, interval):
    values = [write for write in writes if write.value is not None]
    changes = [after.time for before, after in pairwise(writes) if after.writer != before.writer]
    together, began = 0.0, changes[0] if changes else 0.0
    for before, after in pairwise(changes):
        began = after if after - before > TURN_SECONDS else began
        together = max(together, after - began)
    steps = [abs(after.value - before.value) for before, after in pairwise(values) if after.writer != before.writer]
    silence = max(after.time - before.time for before, after in pairwise(values))
    return Outcome(silence, together, max(steps, default=0.0) / interval, len(changes))
