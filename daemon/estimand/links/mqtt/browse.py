"""What `estimand check` sees of a broker. A broker lists nothing, so we listen for a while."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from estimand.config.protocols.mqtt import SPARKPLUG, MqttAddress
from estimand.errors import InputError, suggestion
from estimand.links.mqtt.client import Message, MqttClient
from estimand.links.mqtt.inputs import by_topic
from estimand.links.mqtt.messages import Fields, read_fields, read_lab, read_samples
from estimand.links.mqtt.spec import MqttSource, MqttSpec
from estimand.links.sparkplug.edge import data_topic
from estimand.links.sparkplug.payload import read_payload
from estimand.links.sparkplug.survey import MetricSurvey
from estimand.links.types import Listing, Probe
from estimand.links.values import MAX_TEXT_LENGTH, as_number

MAX_ROWS = 20_000
MIN_LISTEN_SECONDS = 0.3  # for retained messages, which follow the subscription at once


def why_silent(address: MqttAddress) -> str:
    if address.metric:
        return f"no metric '{address.metric}' has arrived on {address.topic}; check its name, and see 'rebirth'"
    return f"no field '{address.field}' has arrived on {address.topic}; check the topic, and the right to read it"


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
        self._awaited = {source.tag for source in spec.inputs}
        if not self._awaited:
            self.finished.set()

    def on_message(self, client: MqttClient, message: Message) -> None:
        for source in self._plain_topics.get(message.topic, ()):
            self._inspect(source, message)
        if message.topic.startswith(SPARKPLUG) and not message.retain:
            self._awaited.difference_update(self._metrics.read(message.topic, message.payload))
        if not self._awaited:
            self.finished.set()

    def _inspect(self, source: MqttSource, message: Message) -> None:
        row = Probe(source.tag, "", access="read, retained" if message.retain else "read")
        try:
            fields = read_fields(message.payload)
            if source in self._spec.inputs:
                samples = read_samples(fields, [source], self._spec.zone, False)
                found = [(sample.value, sample.stamp) for sample in samples]
            else:
                lab = read_lab(fields, source, self._spec.zone)
                found = [(lab.value, lab.sampled)] if lab else []
        except ValueError as error:
            self._rows[source.tag] = replace(row, problem=str(error))
            return
        for value, stamp in found:
            self._rows[source.tag] = replace(
                row, type=_type_name(value), value=value, stamp=stamp, problem=_value_problem(value)
            )
            self._awaited.discard(source.tag)
        if not found and source.tag not in self._rows:
            hint = suggestion(source.address.key, (key for key, _ in _leaves(fields)))
            self._rows[source.tag] = replace(row, problem=f"the message has no field '{source.address.key}'; {hint}")

    def rows(self) -> list[Probe]:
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
            rows.append(replace(self._rows.get(source.tag, row), address=address))
        for sensor, outputs in self._spec.outputs.items():
            rows += [Probe(f"{sensor} output", output.topic, "JSON", access="not tried") for output in outputs]
        return rows


class TopicWatcher(Watcher):
    """Lists every topic and field that it hears."""

    def __init__(self, under: str | None) -> None:
        super().__init__([f"{under.rstrip('/#')}/#" if under and under != "#" else "#"])
        self._rows: dict[tuple[str, str], Probe] = {}

    def on_message(self, client: MqttClient, message: Message) -> None:
        topic = message.topic
        access = "read, retained" if message.retain else "read"
        found: list[tuple[str, object]]
        try:
            if topic.startswith(SPARKPLUG):
                topic = data_topic(topic)
                metrics = read_payload(message.payload).metrics if topic else []
                found = [(metric.name, metric.value(metric.datatype)) for metric in metrics if metric.name]
            else:  # a bare number is text until a tag reads it
                leaves = _leaves(read_fields(message.payload))
                found = [(key, _number_if_possible(value)) for key, value in leaves]
        except ValueError:
            found = [("", None)]
        for key, value in found:
            if len(self._rows) >= MAX_ROWS:
                self.finished.set()
                return
            shown = value if value is None or isinstance(value, float) else str(value)[:MAX_TEXT_LENGTH]
            name, address = key[:MAX_TEXT_LENGTH], topic[:1000]
            self._rows[address, name] = Probe(name, address, _type_name(value), shown, access=access)

    def listing(self) -> Listing:
        for why in self.refused.values():
            raise InputError(f"{why}; narrow it with --under TOPIC")
        return Listing([row for _, row in sorted(self._rows.items())], not self.finished.is_set())


def _leaves(fields: Fields, path: str = "") -> Iterator[tuple[str, object]]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{path}{key}.")
        else:
            yield f"{path}{key}", value


def _number_if_possible(value: object) -> object:
    number = as_number(value)
    return value if number is None else number


def _type_name(value: object) -> str:
    if isinstance(value, str):
        return "text"
    return "number" if isinstance(value, (float, int)) else ""


def _value_problem(value: object) -> str:
    return "it holds no usable value" if value is None else ""
