"""Follows edge nodes through their births, data and deaths.

A node reports by exception, so a value holds only while we have missed nothing. A death, a gap in the sequence or
an unreadable message makes its metrics bad, each until it is reported again.
"""

import math
import time
from collections.abc import Iterable, Iterator

from estimand.config.protocols.mqtt import SPARKPLUG
from estimand.engine.types import Sample
from estimand.links.health import LinkHealth
from estimand.links.mqtt.spec import MqttSource
from estimand.links.sparkplug.payload import Payload, read_payload, rebirth_request
from estimand.links.values import as_batch_id, as_number

FIRST_PAUSE, MAX_PAUSE = 5.0, 60.0  # between rebirth requests to one node
KINDS = {"NBIRTH", "NDATA", "NDEATH", "DBIRTH", "DDATA", "DDEATH"}


def _split(topic: str) -> tuple[str, str, str, str]:
    """The group, the kind of message, the node, and the device or nothing."""
    _, group, kind, node, device, *_ = [*topic.split("/"), "", "", "", ""]
    return group, kind, node, device


def _filter(topic: str) -> str:
    """All of a node's messages: its sequence runs through those of every device."""
    group, _, node, _ = _split(topic)
    return f"{SPARKPLUG}{group}/+/{node}/#"


def data_topic(topic: str) -> str:
    """The topic by which the config names the metrics of a birth or data message; empty for other messages."""
    group, kind, node, device = _split(topic)
    if kind not in KINDS or kind.endswith("DEATH"):
        return ""
    return f"{SPARKPLUG}{group}/DDATA/{node}/{device}" if device else f"{SPARKPLUG}{group}/NDATA/{node}"


class Device:
    """The metrics of a device, or the node's own."""

    def __init__(self) -> None:
        self.sources: dict[str, list[MqttSource]] = {}
        self.names: dict[int, str] = {}
        self.datatypes: dict[str, int] = {}
        self.born = False

    def spoil(self) -> list[Sample]:
        return [Sample(source.tag, None) for sources in self.sources.values() for source in sources]

    def forget(self) -> None:
        self.names, self.datatypes, self.born = {}, {}, False

    def learn(self, birth: Payload) -> None:
        self.names = {metric.alias: metric.name for metric in birth.metrics if metric.alias is not None}
        self.datatypes = {metric.name: metric.datatype for metric in birth.metrics}
        self.born = True

    def knows(self, payload: Payload) -> bool:
        return self.born and all(metric.name or metric.alias in self.names for metric in payload.metrics)

    def samples(self, payload: Payload) -> Iterator[Sample]:
        for metric in payload.metrics:
            name = metric.name or (self.names.get(metric.alias, "") if metric.alias is not None else "")
            if name in self.sources and not metric.historical:
                value = metric.value(self.datatypes.get(name) or metric.datatype)
                for source in self.sources[name]:
                    yield Sample(
                        source.tag, as_batch_id(value) if source.is_text else as_number(value), metric.stamp, True
                    )


class EdgeNode:
    def __init__(self, group: str, name: str) -> None:
        self.name, self.command_topic = f"{group}/{name}", f"{SPARKPLUG}{group}/NCMD/{name}"
        self.devices: dict[str, Device] = {}
        self.needs_birth = True
        self.ask_at, self.pause = -math.inf, FIRST_PAUSE
        self._seq: int | None = None
        self._life: object = None
        """The `bdSeq` of the birth."""
        self._dead = False

    def read(self, kind: str, device_name: str, payload: Payload) -> list[Sample]:
        life = next((metric.raw for metric in payload.metrics if metric.name == "bdSeq"), None)
        if kind == "NDEATH":
            if None not in (life, self._life) and life != self._life:
                return []  # the will of an earlier connection, which the broker has only now given up
            self._dead, self.needs_birth = True, False
            return self.lose_track()
        samples = []
        if kind == "NBIRTH":
            # Devices are born after their node; those that have been heard of are bad until then.
            samples = self.lose_track()
            self._life, self._dead, self.needs_birth, self.pause = life, False, False, FIRST_PAUSE
        elif self._dead:
            self.needs_birth = True
            return []
        elif None not in (self._seq, payload.seq) and payload.seq != ((self._seq or 0) + 1) % 256:
            samples, self.needs_birth = self.lose_track(), True
        self._seq = payload.seq
        if device := self.devices.get(device_name):
            if kind == "DDEATH":
                device.forget()
                return samples + device.spoil()
            if kind.endswith("BIRTH"):
                device.learn(payload)
                samples += device.spoil()
            self.needs_birth |= not device.knows(payload)
            fresh = list(device.samples(payload))
            reported = {sample.tag for sample in fresh}
            samples = [sample for sample in dict.fromkeys(samples) if sample.tag not in reported] + fresh
        return samples

    def lose_track(self) -> list[Sample]:
        """What we missed may have been a birth, so the aliases go too."""
        self._seq = None
        for device in self.devices.values():
            device.forget()
        return [sample for device in self.devices.values() for sample in device.spoil()]


class EdgeNodes:
    """Lives for one connection."""

    def __init__(self, sources: Iterable[MqttSource], health: LinkHealth) -> None:
        self.sources = [source for source in sources if source.address.metric]
        self.filters: dict[str, list[MqttSource]] = {}
        self._nodes: dict[str, EdgeNode] = {}
        self._health = health
        for source in self.sources:
            group, _, name, device = _split(source.address.topic)
            node = self._nodes.setdefault(_filter(source.address.topic), EdgeNode(group, name))
            node.devices.setdefault(device, Device()).sources.setdefault(source.address.key, []).append(source)
            self.filters.setdefault(_filter(source.address.topic), []).append(source)

    def read(self, topic: str, data: bytes | bytearray) -> list[Sample]:
        _, kind, _, device = _split(topic)
        node = self._nodes.get(_filter(topic))
        if node is None or kind not in KINDS or kind.startswith("D") != bool(device):
            return []
        try:
            payload = read_payload(data)
        except ValueError as error:
            self._health.reject(topic, str(error))
            node.needs_birth = True
            return node.lose_track()
        return node.read(kind, device, payload)

    def rebirth_requests(self, allowed: bool) -> Iterator[tuple[str, bytes]]:
        """The requests that are due, each as a topic and a payload."""
        now = time.monotonic()
        for node in self._nodes.values():
            if node.needs_birth and now >= node.ask_at:
                if allowed:
                    node.ask_at, node.pause = now + node.pause, min(2 * node.pause, MAX_PAUSE)
                    yield node.command_topic, rebirth_request()
                else:
                    node.ask_at = now + 3600
                    why = "only 'rebirth: true' lets us ask for one, and never in a dry run"
                    self._health.log("births", f"waiting for a birth of the edge node {node.name}; {why}")
