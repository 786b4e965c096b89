"""Finds the values of one topic's tags in its messages.

`TopicReader` finds each tag's values (`fields.py`), keeps those that its `match` allows, and gives each its quality and
stamp (`context.py`). Several values for one tag are a series in time, unless they belong to different things
(`mixing.py`). `samples.py` and `results.py` then say what that means for an input and for a lab.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

from estimand.links.mqtt.absences import Absences
from estimand.links.mqtt.context import Companion, ContextReader, FoundQuality, FoundStamp, as_label, names_among
from estimand.links.mqtt.fields import ABSENT, NO_FIELD, FieldFinder, FieldValue, look_up, prefixes
from estimand.links.mqtt.keys import role_of
from estimand.links.mqtt.mixing import MixingGuard, Names, differing, may_be_serial, mixed_error
from estimand.links.mqtt.quality import SourceQuality
from estimand.links.mqtt.spec import MqttSource, MqttSpec

Labels = tuple[str | None, ...]


class TagValue(NamedTuple):
    """One value of a tag in a message, as it was sent."""

    found: FieldValue
    companions: list[Companion]
    quality: FoundQuality
    stamp: FoundStamp
    sampled: float | None = None
    fault: str = ""
    """Why a lab's times cannot be read."""

    @property
    def order(self) -> float | None:
        return self.sampled or self.stamp.time


class TagReader:
    """One tag's part in reading its topic."""

    def __init__(self, source: MqttSource, is_read_as_tag: Callable[[str], bool], doubts_new_names: bool) -> None:
        self.source = source
        self.is_read_as_tag = is_read_as_tag
        self.guard = None if source.address.match == {} else MixingGuard(doubts_new_names)
        self.last_undated: tuple[object, str] | None = None


class TopicReader:
    """Finds the values of some tags in the messages of their topic."""

    def __init__(self, spec: MqttSpec, sources: list[MqttSource], neighbours: Iterable[MqttSource]) -> None:
        """`neighbours` are all the tags on that topic, both inputs and labs."""
        self.context = ContextReader(spec.zone, spec.files, for_labs=sources[0] in spec.labs)
        self._decimal = spec.files.decimal
        self._finder = FieldFinder(source.address.field for source in sources)
        self._tags: dict[str, dict[tuple[str, ...], dict[Labels, list[TagReader]]]] = {}
        """By field, by the keys of their `match`, and by its values."""
        self._read_paths = _ReadPaths(neighbours)
        self._absences = Absences(self.context, [source for source in sources if source in spec.inputs])
        self._by_name: dict[str, TagReader] = {}
        for source in sources:
            match = dict(sorted((source.address.match or {}).items()))
            by_labels = self._tags.setdefault(source.address.field, {}).setdefault(tuple(match), {})
            tag = TagReader(source, self._read_paths.for_tag(source), source in spec.inputs)
            self._by_name[source.tag] = tag
            by_labels.setdefault(tuple(map(as_label, match.values())), []).append(tag)

    def find(self, content: object) -> Iterator[tuple[TagReader, list[FieldValue]]]:
        self.context.start_message()
        by_field = self._finder.find(content)
        without_field = by_field.pop(NO_FIELD, ())
        by_tag: dict[TagReader, list[FieldValue]] = {}
        for field, values in by_field.items():
            if "." in field and len(values) > 1:
                values = _without_longer_ways(values)
            for keys, tags_by_labels in self._tags[field].items():
                for labels, own in _matching(values, keys, tags_by_labels).items():
                    for tag in tags_by_labels[labels]:
                        by_tag[tag] = own
                        if tag.source.tag in self._absences.learning:
                            self._absences.note(tag.source, own[-1])
        for each in without_field:
            for source in self._absences.sources(each):
                tag = self._by_name[source.tag]
                by_tag[tag] = [*by_tag.get(tag, ()), each]
        yield from by_tag.items()

    def values(self, tag: TagReader, found: list[FieldValue]) -> list[TagValue]:
        """Oldest first. Raises ValueError."""
        values = [value for each in found if (value := self.value(tag, each))]
        if len(values) > 1 and len(doubts := {value.stamp.doubt for value in values} - {""}) > 1:
            raise ValueError(min(doubts))  # which is the newest?
        if tag.guard and values:
            names = [self._names(value) for value in values]
            if len(values) > 1:
                self._refuse_mixed_message(values, names, has_match=bool(tag.source.address.match))
            for each in names:
                tag.guard.check(each)
        if len(values) > 1:
            times = [time for value in values if (time := value.order)]
            if times and times[0] > times[-1]:
                values.reverse()  # so that values with one stamp keep their order too
            if len(times) == len(values):
                values.sort(key=lambda value: value.order or 0)
        return values

    def value(self, tag: TagReader, found: FieldValue) -> TagValue | None:
        address = tag.source.address
        companions = self.context.companions(found, tag.is_read_as_tag)
        quality = self.context.quality(found, companions, address.quality_field)
        is_good = quality.quality is SourceQuality.GOOD
        if found.value is ABSENT and is_good:
            return None
        try:
            stamp = self.context.stamp(found, companions, address.time_field)
        except ValueError:
            if is_good:
                raise
            stamp = FoundStamp()  # a source that is down may have no time to give
        return TagValue(found, companions, quality, stamp)

    def _names(self, value: TagValue) -> Names:
        return names_among(value.companions)

    def _refuse_mixed_message(self, values: list[TagValue], names: list[Names], has_match: bool) -> None:
        for one, other in pairwise(names):
            if not all(may_be_serial(*name) for name in differing(one, other)):
                raise mixed_error(one, other)
        by_time: dict[float | None, TagValue] = {}
        is_series = has_match or len({value.order for value in values}) > 1
        for value in values:
            twin = by_time.setdefault(value.order, value)
            if twin is not value and twin.found.value != value.found.value:
                self._refuse_mixed_twins(value, twin, is_series)

    def _refuse_mixed_twins(self, one: TagValue, other: TagValue, is_series: bool) -> None:
        """Two values at one time are of one thing only if no name or other text sets them apart."""
        labels, other_labels = _labels(one), _labels(other)
        if differing(labels, other_labels) or not is_series:
            raise mixed_error(labels, other_labels)


class _ReadPaths:
    """The keys that the tags of a topic read, or pass through. Those are no qualities, stamps or names."""

    def __init__(self, sources: Iterable[MqttSource]) -> None:
        self._all: set[str] = set()
        self._by_match: dict[frozenset[tuple[str, str]], set[str]] = {frozenset(): set()}
        for source in sources:
            paths = {prefix[:-1] for prefix in prefixes(source.address.field)}
            self._all |= paths
            self._by_match.setdefault(frozenset((source.address.match or {}).items()), set()).update(paths)

    def for_tag(self, source: MqttSource) -> Callable[[str], bool]:
        if not source.address.match:
            return self._all.__contains__
        # A tag with another match reads other objects.
        own, everywhere = self._by_match[frozenset(source.address.match.items())], self._by_match[frozenset()]
        return lambda path: path in own or path in everywhere


def _without_longer_ways(values: list[FieldValue]) -> list[FieldValue]:
    """The key "a.b" goes before the key b inside a."""
    present = [len(value.enclosures) for value in values if value.value is not ABSENT]
    return [value for value in values if len(value.enclosures) <= min(present)] if len(set(present)) > 1 else values


def _matching(
    values: list[FieldValue], keys: tuple[str, ...], wanted: dict[Labels, list[TagReader]]
) -> dict[Labels, list[FieldValue]]:
    """A key counts where it is nearest to the value. Failing that, any one object on the way may have all keys."""
    if not keys:
        return {(): values}
    nearest: dict[Labels, list[FieldValue]] = {}
    farther: dict[Labels, list[FieldValue]] = {}
    for value in values:
        labels = tuple([as_label(value.nearest(key)) for key in keys])
        if labels in wanted:
            nearest.setdefault(labels, []).append(value)
        for content, _, _ in value.enclosures[1:]:
            outer = tuple([as_label(look_up(content, key)) for key in keys])
            if outer != labels and outer in wanted:
                farther.setdefault(outer, []).append(value)
    return farther | nearest


def _labels(value: TagValue) -> Names:
    """Its names, and all other text in its own object."""
    names = names_among(value.companions)
    if not value.found.enclosures:
        return names
    content, _, own_key = value.found.enclosures[0]
    texts = ((key, text) for key, text in content.items() if isinstance(text, str) and key != own_key)
    return names + tuple((key, text) for key, text in texts if not role_of(key))
