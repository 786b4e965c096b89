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

# Between rebirth requests to one node.
MIN_REBIRTH_SECONDS = 5.0
MAX_REBIRTH_SECONDS = 60.0
MESSAGE_TYPES = {"NBIRTH", "NDATA", "NDEATH", "DBIRTH", "DDATA", "DDEATH"}


def _split_topic(topic: str) -> tuple[str, str, str, str]:
    """The group, the message type, the node, and the device or nothing."""
    _, group, message_type, node, device, *_ = [*topic.split("/"), "", "", "", ""]
    return group, message_type, node, device


def _node_filter(topic: str) -> str:
    """All of a node's messages: its sequence runs through those of every device."""
    group, _, node, _ = _split_topic(topic)
    return f"{SPARKPLUG}{group}/+/{node}/#"


def data_topic(topic: str) -> str:
    """The topic by which the config names the metrics of a birth or data message; empty for other messages."""
    group, message_type, node, device = _split_topic(topic)
    if message_type not in MESSAGE_TYPES or message_type.endswith("DEATH"):
        return ""
    return f"{SPARKPLUG}{group}/DDATA/{node}/{device}" if device else f"{SPARKPLUG}{group}/NDATA/{node}"


class Device:
    """The metrics of a device, or the node's own."""

    def __init__(self) -> None:
        self.sources: dict[str, list[MqttSource]] = {}
        self.names_by_alias: dict[int, str] = {}
        self.datatypes: dict[str, int] = {}
        self.born = False

    def bad_samples(self) -> list[Sample]:
        return [Sample(source.tag, None) for sources in self.sources.values() for source in sources]

    def forget_birth(self) -> None:
        self.names_by_alias = {}
        self.datatypes = {}
        self.born = False

    def take_birth(self, birth: Payload) -> None:
        self.names_by_alias = {metric.alias: metric.name for metric in birth.metrics if metric.alias is not None}
        self.datatypes = {metric.name: metric.datatype for metric in birth.metrics}
        self.born = True

    def can_decode(self, payload: Payload) -> bool:
        return self.born and all(metric.name or metric.alias in self.names_by_alias for metric in payload.metrics)

    def samples(self, payload: Payload) -> Iterator[Sample]:
        for metric in payload.metrics:
            name = metric.name or (self.names_by_alias.get(metric.alias, "") if metric.alias is not None else "")
            if name in self.sources and not metric.historical:
                value = metric.value(self.datatypes.get(name) or metric.datatype)
                for source in self.sources[name]:
                    converted = as_batch_id(value) if source.is_text else as_number(value)
                    yield Sample(source.tag, converted, metric.stamp, report_by_exception=True)


class EdgeNode:
    """One edge node: its sequence numbers and its devices."""

    def __init__(self, group: str, name: str) -> None:
        self.name = f"{group}/{name}"
        self.command_topic = f"{SPARKPLUG}{group}/NCMD/{name}"
        self.devices: dict[str, Device] = {}
        self.needs_birth = True
        self.next_request_at = -math.inf
        self.request_interval = MIN_REBIRTH_SECONDS
        self._seq: int | None = None
        self._bd_seq: object = None
        """The `bdSeq` of the birth, which the matching death repeats."""
        self._dead = False

    def read(self, message_type: str, device_name: str, payload: Payload) -> list[Sample]:
        bd_seq = next((metric.raw for metric in payload.metrics if metric.name == "bdSeq"), None)
        if message_type == "NDEATH":
            if None not in (bd_seq, self._bd_seq) and bd_seq != self._bd_seq:
                return []  # the will of an earlier connection, which the broker has only now given up
            self._dead = True
            self.needs_birth = False
            return self.invalidate()
        samples = []
        if message_type == "NBIRTH":
            # Devices are born after their node; those that have been heard of are bad until then.
            samples = self.invalidate()
            self._bd_seq = bd_seq
            self._dead = False
            self.needs_birth = False
            self.request_interval = MIN_REBIRTH_SECONDS
        elif self._dead:
            self.needs_birth = True
            return []
        elif None not in (self._seq, payload.seq) and payload.seq != ((self._seq or 0) + 1) % 256:
            samples = self.invalidate()
            self.needs_birth = True
        self._seq = payload.seq
        if device := self.devices.get(device_name):
            if message_type == "DDEATH":
                device.forget_birth()
                return samples + device.bad_samples()
            if message_type.endswith("BIRTH"):
                device.take_birth(payload)
                samples += device.bad_samples()
            self.needs_birth |= not device.can_decode(payload)
            fresh = list(device.samples(payload))
            reported = {sample.tag for sample in fresh}
            samples = [sample for sample in dict.fromkeys(samples) if sample.tag not in reported] + fresh
        return samples

    def invalidate(self) -> list[Sample]:
        """What we missed may have been a birth, so the aliases go too."""
        self._seq = None
        for device in self.devices.values():
            device.forget_birth()
        return [sample for device in self.devices.values() for sample in device.bad_samples()]


class EdgeNodes:
    """The edge nodes that have some of our tags, for the life of one connection."""

    def __init__(self, sources: Iterable[MqttSource], health: LinkHealth) -> None:
        self.sources = [source for source in sources if source.address.metric]
        self.filters: dict[str, list[MqttSource]] = {}
        self._nodes: dict[str, EdgeNode] = {}
        self._health = health
        for source in self.sources:
            group, _, name, device = _split_topic(source.address.topic)
            node = self._nodes.setdefault(_node_filter(source.address.topic), EdgeNode(group, name))
            node.devices.setdefault(device, Device()).sources.setdefault(source.address.key, []).append(source)
            self.filters.setdefault(_node_filter(source.address.topic), []).append(source)

    def read(self, topic: str, data: bytes | bytearray) -> list[Sample]:
        _, message_type, _, device = _split_topic(topic)
        node = self._nodes.get(_node_filter(topic))
        if node is None or message_type not in MESSAGE_TYPES or message_type.startswith("D") != bool(device):
            return []
        try:
            payload = read_payload(data)
        except ValueError as error:
            self._health.reject(topic, str(error))
            node.needs_birth = True
            return node.invalidate()
        return node.read(message_type, device, payload)

    def rebirth_requests(self, allowed: bool) -> Iterator[tuple[str, bytes]]:
        """The requests that are due, each as a topic and a payload."""
        now = time.monotonic()
        for node in self._nodes.values():
            if node.needs_birth and now >= node.next_request_at:
                if allowed:
                    node.next_request_at = now + node.request_interval
                    node.request_interval = min(2 * node.request_interval, MAX_REBIRTH_SECONDS)
                    yield node.command_topic, rebirth_request()
                else:
                    node.next_request_at = now + 3600
                    why = "only 'rebirth: true' lets us ask for one, and never in a dry run"
                    self._health.log("births", f"waiting for a birth of the edge node {node.name}; {why}")
