"""Reads the messages of one topic into samples."""

from collections.abc import Callable

from estimand.engine.types import Sample
from estimand.links.mqtt.mixing import MixedTagsError
from estimand.links.mqtt.plain import PlainReader
from estimand.links.mqtt.spec import MqttSource, MqttSpec
from estimand.links.mqtt.topics import TagReader, TagValue, TopicReader
from estimand.links.values import converter


class SampleReader(TopicReader):
    """Reads a topic's inputs. A field that is left out is no new sample; one that holds no number is a bad sample."""

    def __init__(
        self,
        spec: MqttSpec,
        sources: list[MqttSource],
        neighbours: list[MqttSource],
        on_refusal: Callable[[str, ValueError], None] = lambda *_: None,
        on_bad_quality: Callable[[str, str], None] = lambda *_: None,
    ) -> None:
        """The callbacks get a tag, and the cause."""
        super().__init__(spec, sources, neighbours)
        self._data_clock = spec.data_clock
        self._on_refusal = on_refusal
        self._on_bad_quality = on_bad_quality
        self._plain = None
        if all(source.address.is_plain for source in sources):
            is_read_as_tag = self._read_paths.for_tag(sources[0])
            self._plain = PlainReader(sources, self._finder, self.context, is_read_as_tag, self._decimal)
        self._causes: dict[str, str] = {}
        """By tag, for those that are bad because their source says so or because they are mixed."""

    def read(self, content: object, retained: bool) -> list[Sample]:
        if self._plain and not self._causes and (samples := self._plain.read(content, retained)) is not None:
            return samples
        samples = []
        for tag, found in self.find(content):
            try:
                values = self.values(tag, found)
                # The wall clock's scans see only the newest, and a backlog's lag would pass for an error of its clock.
                for value in values if self._data_clock else values[-1:]:
                    if sample := self.sample(tag, value, retained):
                        samples.append(sample)
            except ValueError as error:
                self._on_refusal(tag.source.tag, error)
                if isinstance(error, MixedTagsError):
                    self._causes[tag.source.tag] = str(error)
                    samples.append(Sample(tag.source.tag, None))
        return samples

    def sample(self, tag: TagReader, value: TagValue, retained: bool) -> Sample | None:
        """None if it only repeats the last. Raises ValueError."""
        source, stamp, cause = tag.source, value.stamp, value.quality.cause
        last_cause = self._causes.pop(source.tag, "")
        last_undated, tag.last_undated = tag.last_undated, None
        if cause:
            self._causes[source.tag] = cause
            if cause != last_cause:
                self._on_bad_quality(source.tag, cause)
            return Sample(source.tag, None, stamp.time, False, retained)
        if stamp.doubt:
            if self._data_clock or stamp.key == "time":
                raise ValueError(stamp.doubt)
            # The arrival must do for its time, but the stamp still shows a reading that is only sent again.
            tag.last_undated = value.found.value, stamp.doubt
            if tag.last_undated == last_undated:
                return None
        converted = converter(source.is_text, self._decimal)(value.found.value)
        return Sample(source.tag, converted, stamp.time, False, retained)
