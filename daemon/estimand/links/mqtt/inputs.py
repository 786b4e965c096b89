"""Turns a connection's messages into samples or lab results."""

import logging
from collections import Counter
from collections.abc import Iterable
from functools import partial

from estimand.engine.types import Sample
from estimand.links.health import LinkHealth
from estimand.links.lab_inbox import LabInbox
from estimand.links.mqtt.client import Message, MqttClient
from estimand.links.mqtt.messages import read_content
from estimand.links.mqtt.mixing import MixedTagsError
from estimand.links.mqtt.quality import SourceQuality
from estimand.links.mqtt.results import LabReader, SentResult
from estimand.links.mqtt.samples import SampleReader
from estimand.links.mqtt.spec import MqttSource, MqttSpec
from estimand.links.sparkplug.edge import EdgeNodes
from estimand.links.types import Receiver
from estimand.store.lab_sources import LabMessage
from estimand.store.ledger import Repeats

MAX_RESULTS = 5000  # in one message; they must fit in the inbox together
REMEMBERED_PACKETS = 128  # of a tag's undated results; more than can be in flight


def by_topic(sources: Iterable[MqttSource]) -> dict[str, list[MqttSource]]:
    """The sources that are not Sparkplug metrics, by their topic."""
    topics: dict[str, list[MqttSource]] = {}
    for source in sources:
        if not source.address.metric:
            topics.setdefault(source.address.topic, []).append(source)
    return topics


class SampleRouter:
    """Turns messages into samples, for the life of one connection."""

    qos = 0

    def __init__(self, spec: MqttSpec, receiver: Receiver, health: LinkHealth) -> None:
        self._receiver = receiver
        self._health = health
        self._plain_topics = by_topic(spec.inputs)
        neighbours = by_topic(spec.inputs | spec.labs)
        self._readers = {
            topic: SampleReader(spec, sources, neighbours[topic], self._on_refusal, self._on_bad_quality)
            for topic, sources in self._plain_topics.items()
        }
        self.edge_nodes = EdgeNodes(spec.inputs, health, spec.connection.reorder_timeout)
        self.topics = self._plain_topics | self.edge_nodes.filters
        self.silent = {source.tag: source for source in spec.inputs}
        """The inputs that have had no value yet, by tag."""

    def on_message(self, client: MqttClient, message: Message) -> None:
        topic = message.topic
        try:
            if reader := self._readers.get(topic):
                samples = reader.read(read_content(message.payload), message.retain)
            else:  # Sparkplug forbids retained messages, and a stored birth says nothing of now
                samples = [] if message.retain else self.edge_nodes.read(topic, message.payload)
        except ValueError as error:
            self._health.reject(topic, str(error))
            return
        self._health.samples += len(samples)
        self._receiver.take_samples(samples)
        if self.silent:
            self._end_silence(samples)

    def expire(self, now: float) -> None:
        """Hand on what has waited in vain for a missing Sparkplug message. `now` is by the monotonic clock."""
        if samples := self.edge_nodes.expire(now):
            self._health.samples += len(samples)
            self._receiver.take_samples(samples)
            self._end_silence(samples)

    def _end_silence(self, samples: list[Sample]) -> None:
        for sample in samples:
            if sample.value is not None and sample.tag in self.silent:
                del self.silent[sample.tag]
                self._health.missing.pop(sample.tag, None)

    def _on_refusal(self, tag: str, error: ValueError) -> None:
        self._health.reject(tag, str(error))
        if isinstance(error, MixedTagsError) and tag in self.silent:
            self._health.missing[tag] = str(error)

    def _on_bad_quality(self, tag: str, cause: str) -> None:
        if tag in self.silent:  # or it would be reported as never having arrived
            self._health.mark_missing(tag, f"it is bad, since {cause}")
        else:
            self._health.log("quality", f"{tag} is bad, since {cause}")


class LabRouter:
    """Turns messages into lab results and acknowledges each once it is stored, for the life of one connection."""

    qos = 1

    def __init__(self, spec: MqttSpec, inbox: LabInbox, health: LinkHealth) -> None:
        self._inbox = inbox
        self._health = health
        self.topics = by_topic(spec.labs)
        neighbours = by_topic(spec.inputs | spec.labs)
        self._readers = {topic: LabReader(spec, sources, neighbours[topic]) for topic, sources in self.topics.items()}
        self._input_topics = by_topic(spec.inputs).keys()
        self._inbox_was_full = False
        self._data_clock = spec.data_clock
        self._in_last_message: dict[str, bool] = {}
        """By tag: whether the last message on its topic had a result for it."""
        self._last_unused: dict[str, str] = {}
        """By tag, so that a gateway's repeats of a result that is not good count once."""
        self._last_doubts: dict[str, str] = {}

    def on_message(self, client: MqttClient, message: Message) -> None:
        topic = message.topic
        results: list[SentResult] = []
        try:
            if topic not in self._readers:
                client.unsubscribe(topic)  # left in the session by an earlier config
            elif message.payload:  # an empty one only clears what the broker retains
                results = self._read(topic, message.payload)
        except ValueError as error:
            self._health.reject(topic, str(error), "labs")
        if message.qos and not self._inbox_was_full and self._inbox.free_slots <= len(results) + 1:
            # A broker sends what we leave unanswered again only on a new connection.
            self._inbox_was_full = True
            self._health.log("labs", "too many lab results wait for the disk; the broker keeps the rest")
            self._inbox.ack_after_commit(
                partial(client.fail, ConnectionError("reconnecting for the lab results that were left"))
            )
        if message.qos and self._inbox_was_full:
            return
        self._take(results, message)
        if message.qos:
            # Even an unreadable one, or it would come back for ever and block those behind it.
            self._inbox.ack_after_commit(partial(client.acknowledge, message.mid, message.qos))

    def _read(self, topic: str, payload: bytes | bytearray) -> list[SentResult]:
        reader, sources = self._readers[topic], self.topics[topic]
        results = []
        # A message that is about an input, or about another analysis, is no mistake.
        is_expected = topic in self._input_topics or any(source.address.match for source in sources)
        for tag, found in reader.find(read_content(payload)):
            values, errors = reader.results(tag, found)
            results += values
            is_expected |= bool(values or errors)
            for error in errors:  # the message's other results still count
                self._health.reject(topic, error, "labs")
        if not is_expected:
            raise ValueError(f"the message has no field '{sources[0].address.field}'")
        if len(results) > MAX_RESULTS:
            raise ValueError(f"the message has more than {MAX_RESULTS} results; send them in parts")
        return results

    def _take(self, results: list[SentResult], message: Message) -> None:
        counts: Counter[str] = Counter()
        for lab, quality in results:
            if not quality.cause:
                self._last_unused.pop(lab.tag, None)
                if quality.doubt and self._last_doubts.get(lab.tag) != quality.doubt:
                    self._last_doubts[lab.tag] = quality.doubt
                    self._health.log("labs", f"a result of {lab.tag} is used, but {quality.doubt}")
                self._put(lab, message, counts[lab.tag])
            elif self._last_unused.get(lab.tag) != (unused := f"{lab.value} {lab.sampled} {quality.cause}"):
                self._last_unused[lab.tag] = unused
                self._health.log("labs", f"a result of {lab.tag} is not used, since {quality.cause}", logging.INFO)
                if quality.quality is SourceQuality.WITHDRAWN:
                    self._inbox.cancel(lab)
            counts[lab.tag] += 1
        for source in self.topics.get(message.topic, ()):
            self._in_last_message[source.tag] = source.tag in counts

    def _put(self, lab: LabMessage, message: Message, position: int) -> None:
        """`position` counts the message's results for this tag."""
        if lab.sampled is not None:
            self._inbox.put(lab.tag, lab, redelivered=message.retain)
            return
        # A gateway that sends a result in every message of process values is reading a register.
        is_register = message.topic in self._input_topics and self._in_last_message.get(lab.tag, True)
        repeats = Repeats.ALWAYS if is_register else Repeats.SOMETIMES
        if message.retain:
            if lab.reported is not None:  # without any time, it could be of any age
                self._inbox.put(lab.tag, lab, repeats=repeats, redelivered=True)
        elif message.qos:
            # A message that is sent again keeps its packet id, which is all that tells it from a new one.
            source_key = f"{lab.tag}\n{message.mid % REMEMBERED_PACKETS}" + (f"\n{position}" if position else "")
            delayed = self._inbox.in_backlog()
            self._inbox.put(source_key, lab, repeats=repeats, redelivered=message.dup, delayed=delayed)
        elif is_register and lab.tag not in self._in_last_message and not self._data_clock:
            # If it has changed while we were away, the message's time does not say when.
            self._inbox.put(lab.tag, lab._replace(reported=None), repeats=repeats, delayed=True)
        else:
            self._inbox.put(lab.tag, lab, repeats=repeats)


Router = SampleRouter | LabRouter
