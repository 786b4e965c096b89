"""What `estimand check` sees of a broker. A broker lists nothing, so we listen for a while."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

from pydantic import ValidationError

from estimand.config.protocols.mqtt import MAX_TOPIC_LENGTH, SPARKPLUG, MqttAddress
from estimand.errors import InputError
from estimand.links.mqtt.client import Message, MqttClient
from estimand.links.mqtt.inputs import by_topic
from estimand.links.mqtt.messages import read_content
from estimand.links.mqtt.spec import MqttSpec
from estimand.links.mqtt.tag_survey import TagSurvey, type_name
from estimand.links.mqtt.topic_survey import topic_rows
from estimand.links.sparkplug.edge import data_topic
from estimand.links.sparkplug.payload import read_payload
from estimand.links.sparkplug.survey import MetricSurvey
from estimand.links.types import Listing, Probe
from estimand.links.values import MAX_TEXT_LENGTH

MAX_ROWS = 20_000
# Of the messages that a listing is made from: those that are the first on their topic, and the later ones.
MAX_FIRST_BYTES = 16 << 20
MAX_LATER_BYTES = 2 << 20
MIN_LISTEN_SECONDS = 0.3  # for retained messages, which follow the subscription at once


def why_silent(address: MqttAddress) -> str:
    if address.metric:
        return f"no metric '{address.metric}' has arrived on {address.topic}; check its name, and see 'rebirth'"
    if address.match:
        return f"no field '{address.field}' with {_match_text(address)} has arrived on {address.topic}; check both"
    return f"no field '{address.field}' has arrived on {address.topic}; check the topic, and the right to read it"


def _match_text(address: MqttAddress) -> str:
    return " ".join(f"{key}={value}" for key, value in (address.match or {}).items())


class Watcher(ABC):
    """Listens to some topics until it has heard enough, or the time is up."""

    def __init__(self, topics: list[str]) -> None:
        self.topics = topics
        self.refused: dict[str, str] = {}
        self.finished = asyncio.Event()

    @abstractmethod
    def on_message(self, client: MqttClient, message: Message) -> None: ...

    async def watch(self, client: MqttClient, listen_seconds: float) -> None:
        self.refused = await client.subscribe(self.topics, qos=0)
        await asyncio.sleep(MIN_LISTEN_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(self.finished.wait(), listen_seconds)


class TagWatcher(Watcher):
    """Waits for a value of each of the config's tags."""

    def __init__(self, spec: MqttSpec) -> None:
        self._spec = spec
        self._plain_topics = by_topic(spec.inputs | spec.labs)
        self._metrics = MetricSurvey(spec)
        super().__init__([*self._plain_topics, *self._metrics.filters])
        self._rows: dict[str, Probe] = {}
        self._surveys = {topic: TagSurvey(spec, sources) for topic, sources in self._plain_topics.items()}
        self._awaited_topics = set(by_topic(spec.inputs))
        self._awaited = {source.tag for source in spec.inputs if source.address.metric}
        if not spec.inputs:
            self.finished.set()

    def on_message(self, client: MqttClient, message: Message) -> None:
        if survey := self._surveys.get(message.topic):
            survey.read(message.payload, message.retain)
            if survey.has_heard_enough:
                self._awaited_topics.discard(message.topic)
        if message.topic.startswith(SPARKPLUG) and not message.retain:
            self._awaited.difference_update(self._metrics.read(message.topic, message.payload))
        if not self._awaited and not self._awaited_topics:
            self.finished.set()

    def rows(self) -> list[Probe]:
        for survey in self._surveys.values():
            self._rows |= survey.rows()
        self._rows |= self._metrics.rows()
        sources = self._plain_topics | self._metrics.filters
        refused = {source.tag: why for topic, why in self.refused.items() for source in sources[topic]}
        rows = []
        for source in sorted(self._spec.inputs | self._spec.labs, key=lambda source: source.tag):
            # Labs are rare, and a constant Sparkplug metric is sent only when the daemon asks for a birth.
            asked_later = source.address.metric and self._spec.connection.rebirth
            silence = why_silent(source.address) if source in self._spec.inputs and not asked_later else ""
            row = Probe(source.tag, "", access="nothing heard", problem=refused.get(source.tag, silence))
            topic, key = source.address.topic, source.address.key
            address = topic if key == "value" else f"{topic} {key}"
            address = f"{address} {_match_text(source.address)}".removesuffix(" ")
            rows.append(replace(self._rows.get(source.tag, row), address=address))
        for sensor, outputs in self._spec.outputs.items():
            rows += [Probe(f"{sensor} output", output.topic, "JSON", access="not tried") for output in outputs]
        return rows


class TopicWatcher(Watcher):
    """Lists every topic and field that it hears."""

    def __init__(self, spec: MqttSpec, under: str | None) -> None:
        super().__init__([f"{under.rstrip('/#')}/#" if under and under != "#" else "#"])
        self._spec = spec
        self._metric_rows: dict[tuple[str, str], Probe] = {}
        self._payloads: dict[str, list[bytes | bytearray]] = {}
        self._access: dict[str, str] = {}
        self._first_bytes = 0
        self._later_bytes = 0

    def on_message(self, client: MqttClient, message: Message) -> None:
        topic, access = message.topic, "read, retained" if message.retain else "read"
        if len(self._metric_rows) + len(self._payloads) >= MAX_ROWS or self._first_bytes > MAX_FIRST_BYTES:
            self.finished.set()
        elif topic.startswith(SPARKPLUG):
            self._list_metrics(data_topic(topic), message.payload, access)
        elif topic not in self._payloads:
            self._payloads[topic], self._access[topic] = [message.payload], access
            self._first_bytes += len(message.payload)
        elif self._later_bytes <= MAX_LATER_BYTES:
            self._payloads[topic].append(message.payload)
            self._access[topic] = access
            self._later_bytes += len(message.payload)

    def _list_metrics(self, topic: str, payload: bytes | bytearray, access: str) -> None:
        try:
            metrics = read_payload(payload).metrics if topic else []
            found = [(metric.name, metric.value(metric.datatype)) for metric in metrics if metric.name]
        except ValueError:
            found = [("", None)]
        for name, value in found[:MAX_ROWS]:
            shown = value if value is None or isinstance(value, float) else str(value)[:MAX_TEXT_LENGTH]
            row = Probe(name[:MAX_TEXT_LENGTH], topic, type_name(value), shown, access=access)
            self._metric_rows[topic, name] = replace(row, keys={"topic": topic, "metric": name})

    def _plain_rows(self) -> Iterator[Probe]:
        for topic, payloads in self._payloads.items():
            contents = []
            for payload in payloads:
                with suppress(ValueError):
                    contents.append(read_content(payload))
            if not contents:
                yield Probe("", topic, access=self._access[topic])
            yield from topic_rows(self._spec, topic, contents, self._access[topic])

    def listing(self) -> Listing:
        for why in self.refused.values():
            raise InputError(f"{why}; narrow it with --under TOPIC")
        rows = list(islice(chain(self._metric_rows.values(), self._plain_rows()), MAX_ROWS))
        complete = not self.finished.is_set() and self._later_bytes <= MAX_LATER_BYTES and len(rows) < MAX_ROWS
        return Listing(sorted(map(_as_listed, rows), key=lambda row: (row.address, row.name)), complete)


def _as_listed(row: Probe) -> Probe:
    """Without keys that no config may have."""
    try:
        MqttAddress.model_validate(row.keys)
    except ValidationError:
        return replace(row, address=row.address[:MAX_TOPIC_LENGTH], keys={})
    return row
