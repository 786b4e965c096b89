"""Follows edge nodes through their births, data and deaths.

A node reports by exception, so a value holds only while we have missed nothing. A gap in the sequence makes all the
node's metrics bad, each until it is reported again. A message that cannot be read does so for its own device alone,
and the metrics of devices that we do not use are never decoded. After a death, only a birth counts.
"""

from collections.abc import Iterable, Iterator

from estimand.config.protocols.mqtt import REORDER_SECONDS, SPARKPLUG
from estimand.engine.types import Sample
from estimand.links.health import LinkHealth
from estimand.links.mqtt.spec import MqttSource
from estimand.links.sparkplug.payload import Metric, read_header, read_payload
from estimand.links.sparkplug.sequence import NodeMessage, ReorderBuffer
from estimand.links.values import as_batch_id, as_number

MESSAGE_TYPES = {"NBIRTH", "NDATA", "NDEATH", "DBIRTH", "DDATA", "DDEATH"}
UNKNOWN_SIGN = "only a birth can tell whether this integer is signed, and none has come; see 'rebirth'"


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
        self.born = False
        self.dead = False
        self.unreadable = ""
        """Why its last message could not be read; empty if it could."""
        self._names_by_alias: dict[int, str] = {}
        self._datatypes: dict[str, int] = {}
        self._of_unknown_sign: set[str] = set()

    def bad_samples(self) -> list[Sample]:
        return [Sample(source.tag, None) for sources in self.sources.values() for source in sources]

    def forget_birth(self) -> None:
        self._names_by_alias = {}
        self._datatypes = {}
        self._of_unknown_sign = set()
        self.born = False
        self.dead = False

    def take_birth(self, metrics: list[Metric]) -> None:
        self._names_by_alias = {metric.alias: metric.name for metric in metrics if metric.alias is not None}
        self._datatypes = {metric.name: metric.datatype for metric in metrics}
        self.born = True

    def can_decode(self, metrics: list[Metric]) -> bool:
        return self.born and all(metric.name or metric.alias in self._names_by_alias for metric in metrics)

    def samples(self, metrics: list[Metric]) -> Iterator[Sample]:
        for metric in metrics:
            name = metric.name or (self._names_by_alias.get(metric.alias, "") if metric.alias is not None else "")
            if name in self.sources and not metric.historical:
                datatype = self._datatypes.get(name) or metric.datatype
                value = metric.value(datatype)
                if value is None and metric.raw is not None and not datatype:
                    self._of_unknown_sign.add(name)
                elif self._of_unknown_sign:
                    self._of_unknown_sign.discard(name)
                for source in self.sources[name]:
                    converted = as_batch_id(value) if source.is_text else as_number(value)
                    yield Sample(source.tag, converted, metric.stamp, report_by_exception=True)

    def why_bad(self, name: str) -> str:
        if self.dead:
            return "its device is offline"
        if self.born and name not in self._datatypes:
            return f"the birth lists no metric '{name}'; check its name"
        return UNKNOWN_SIGN if name in self._of_unknown_sign else self.unreadable


class EdgeNode:
    """One edge node: its sequence of messages, and those of its devices that have our tags."""

    def __init__(self, group: str, name: str, health: LinkHealth, reorder_seconds: float) -> None:
        self.name = f"{group}/{name}"
        self.command_topic = f"{SPARKPLUG}{group}/NCMD/{name}"
        self.devices: dict[str, Device] = {}
        self.needs_birth = True
        self.dead = False
        self._health = health
        self._buffer = ReorderBuffer(reorder_seconds)
        self._bd_seq: object = None
        """The `bdSeq` of the birth, which the matching death repeats."""

    def read(self, message_type: str, device_name: str, data: bytes | bytearray) -> list[Sample]:
        if message_type == "NDEATH":  # the broker sends it, so it is outside the sequence
            return self._take_death(_bd_seq(data))
        seq, sent = read_header(data)
        return self._take_in_order(self._buffer.add(NodeMessage(message_type, device_name, seq, sent, data)))

    def expire(self, now: float) -> list[Sample]:
        return self._take_in_order(self._buffer.expire(now))

    def _take_in_order(self, messages: list[NodeMessage | None]) -> list[Sample]:
        samples: list[Sample] = []
        for message in messages:
            samples += self._take(message) if message else self._take_gap()
        return samples

    def _take_gap(self) -> list[Sample]:
        text = f"a message of the edge node {self.name} is missing, so each of its tags is bad until it is reported"
        self._health.log("missing messages", text)
        self.needs_birth = True
        return self._invalidate()

    def _take_death(self, bd_seq: object) -> list[Sample]:
        # While a message is missing, it may be the birth that this death belongs to.
        if None not in (bd_seq, self._bd_seq) and bd_seq != self._bd_seq and not self._buffer.is_waiting:
            return []  # the will of an earlier connection, which the broker has only now given up
        self._health.log("deaths", f"the edge node {self.name} is offline")
        self._buffer.await_birth()
        self.dead = True
        self.needs_birth = False
        return self._invalidate()

    def _take(self, message: NodeMessage) -> list[Sample]:
        bad = []
        if message.type == "NBIRTH":
            bad = self._invalidate()  # devices are born after their node, and are bad until then
            self._bd_seq = _bd_seq(message.data)
            self.dead = False
            self.needs_birth = False
        elif self.dead:
            self.needs_birth = True
            return []
        device = self.devices.get(message.device)
        if device is None:
            return bad
        if message.type in ("DBIRTH", "DDEATH"):
            bad = device.bad_samples()
            device.forget_birth()
            device.dead = message.type == "DDEATH"
        elif device.dead:
            self.needs_birth = True
        if device.dead:
            return bad
        reports = self._read_metrics(device, message)
        if not bad:
            return reports
        reported = {sample.tag for sample in reports}
        return [sample for sample in bad if sample.tag not in reported] + reports

    def _read_metrics(self, device: Device, message: NodeMessage) -> list[Sample]:
        try:
            metrics = read_payload(message.data).metrics
        except ValueError as error:
            self._health.reject(f"{message.type} of {self.name}/{message.device}".rstrip("/"), str(error))
            device.unreadable = str(error)
            self.needs_birth = True
            return device.bad_samples()
        device.unreadable = ""
        if message.type.endswith("BIRTH"):
            device.take_birth(metrics)
        self.needs_birth |= not device.can_decode(metrics)
        return list(device.samples(metrics))

    def _invalidate(self) -> list[Sample]:
        """What we missed may have been a birth, so the aliases and the `bdSeq` go too."""
        self._bd_seq = None
        for device in self.devices.values():
            device.forget_birth()
        return [sample for device in self.devices.values() for sample in device.bad_samples()]


def _bd_seq(data: bytes | bytearray) -> object:
    """That of a node's birth or death. Without one, any death matches any birth."""
    try:
        return next((metric.raw for metric in read_payload(data).metrics if metric.name == "bdSeq"), None)
    except ValueError:
        return None


class EdgeNodes:
    """The edge nodes that have some of our tags, for the life of one connection."""

    def __init__(
        self, sources: Iterable[MqttSource], health: LinkHealth, reorder_seconds: float = REORDER_SECONDS
    ) -> None:
        self.sources = [source for source in sources if source.address.metric]
        self.filters: dict[str, list[MqttSource]] = {}
        self._nodes: dict[tuple[str, str], EdgeNode] = {}
        for source in self.sources:
            group, _, name, device = _split_topic(source.address.topic)
            node = self._nodes.setdefault((group, name), EdgeNode(group, name, health, reorder_seconds))
            node.devices.setdefault(device, Device()).sources.setdefault(source.address.key, []).append(source)
            self.filters.setdefault(_node_filter(source.address.topic), []).append(source)

    def __iter__(self) -> Iterator[EdgeNode]:
        return iter(self._nodes.values())

    def read(self, topic: str, data: bytes | bytearray) -> list[Sample]:
        group, message_type, name, device = _split_topic(topic)
        node = self._nodes.get((group, name))
        if node is None or message_type not in MESSAGE_TYPES or message_type.startswith("D") != bool(device):
            return []
        return node.read(message_type, device, data)

    def expire(self, now: float) -> list[Sample]:
        """Give up the messages that are overdue by this time of the monotonic clock. Call it often."""
        return [sample for node in self for sample in node.expire(now)]

    def why_bad(self, source: MqttSource) -> str:
        """Why a tag has no value, as far as its node has shown; otherwise empty."""
        if not source.address.metric:
            return ""
        group, _, name, device = _split_topic(source.address.topic)
        node = self._nodes[group, name]
        return "its edge node is offline" if node.dead else node.devices[device].why_bad(source.address.metric)
