"""What `estimand check` sees of the tags on one plain topic. It reads them as the daemon does."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice

from estimand.config.protocols.mqtt import NO_KEY
from estimand.errors import suggestion
from estimand.links.mqtt.context import as_label
from estimand.links.mqtt.fields import ABSENT, FieldFinder, FieldValue, leaves
from estimand.links.mqtt.keys import LAB_NAME_KEYS, KeyKind, plain_name
from estimand.links.mqtt.labels import LabelSurvey, labels_of, name_rank
from estimand.links.mqtt.messages import read_content
from estimand.links.mqtt.mixing import mixed_error
from estimand.links.mqtt.results import LabReader
from estimand.links.mqtt.samples import SampleReader
from estimand.links.mqtt.spec import MqttSource, MqttSpec
from estimand.links.mqtt.topics import TagReader, TagValue
from estimand.links.types import Probe
from estimand.links.values import MAX_TEXT_LENGTH

MAX_HINTS = 2000  # fields or labels, among which to find the one that was meant
MAX_HINTED_TAGS = 20  # on one topic, since the search is slow
MAX_KEPT_MESSAGES = 50


@dataclass
class _TagState:
    row: Probe | None = None
    labels: LabelSurvey = field(default_factory=LabelSurvey)
    is_unnamed: bool = False
    """Its messages name their values, and it has no `match`: the next one may be about something else."""


class TagSurvey:
    """Keeps the last value of each tag on a topic, and what is wrong with it."""

    def __init__(self, spec: MqttSpec, sources: list[MqttSource]) -> None:
        self._labs = [source for source in sources if source in spec.labs]
        self._inputs = [source for source in sources if source in spec.inputs]
        self._readers: list[SampleReader | LabReader] = []
        if self._inputs:
            self._readers.append(SampleReader(spec, self._inputs, sources))
        if self._labs:
            self._readers.append(LabReader(spec, self._labs, sources))
        self._states = {source.tag: _TagState() for source in sources}
        self._messages = 0
        self._kept: list[object] = []
        self._access = "read"
        self._unreadable = ""
        # What the kept messages hold, worked out at the end for the tags that were not heard.
        self._values: dict[str, list[FieldValue]] | None = None
        self._labels: dict[tuple[str, str], dict[str, None]] = {}
        self._hints = 0

    @property
    def has_heard_enough(self) -> bool:
        """Labs are rare, and are not waited for."""
        states = (self._states[source.tag] for source in self._inputs)
        return all(state.row and not state.is_unnamed for state in states)

    def read(self, payload: bytes | bytearray, retained: bool) -> None:
        self._access = "read, retained" if retained else "read"
        try:
            content = read_content(payload)
        except ValueError as error:
            self._unreadable = str(error)
            return
        self._messages += 1
        self._kept = [*self._kept[1 - MAX_KEPT_MESSAGES :], content]
        for reader in self._readers:
            for tag, found in reader.find(content):
                try:
                    self._note_labels(reader, tag, found)
                    for value in reader.values(tag, found)[-1:]:
                        self._states[tag.source.tag].row = self._row(reader, tag, value)
                except ValueError as error:
                    self._states[tag.source.tag].row = Probe(
                        tag.source.tag, "", access=self._access, problem=str(error)
                    )

    def rows(self) -> dict[str, Probe]:
        """By tag, for those of which anything is known. The addresses are left empty."""
        rows = {}
        for sources in (self._inputs, self._labs):
            readers_of = Counter(source.address for source in sources)
            for source in sources:
                state = self._states[source.tag]
                row = state.row or self._unheard_row(source)
                problem = self._mixing(source)
                if readers_of[source.address] > 1 and source.address.match is None and not problem:
                    twin = next(other for other in sources if other.address == source.address and other != source)
                    shared = f"{twin.tag} reads the same topic and field"
                    if state.is_unnamed or (row is None and source in self._labs):
                        problem = f"{shared}; tell them apart with 'match'"
                    elif row:
                        row = replace(row, note=f"{row.note}; {shared}".removeprefix("; "))
                if problem:
                    row = replace(row or Probe(source.tag, "", access="nothing heard"), problem=problem)
                if row:
                    rows[source.tag] = row
        return rows

    def _note_labels(self, reader: SampleReader | LabReader, tag: TagReader, found: list[FieldValue]) -> None:
        state = self._states[tag.source.tag]
        for each in found:
            if value := reader.value(tag, each):
                labels = labels_of(each)
                if isinstance(reader, LabReader):  # each result has its own sample, analyst and remark
                    labels = {key: text for key, text in labels.items() if plain_name(key) in LAB_NAME_KEYS}
                state.labels.add(labels, self._messages, each.value, value.order)
                state.is_unnamed |= bool(labels) and tag.source.address.match is None

    def _row(self, reader: SampleReader | LabReader, tag: TagReader, value: TagValue) -> Probe:
        source = tag.source
        shown: float | str | None
        if isinstance(reader, LabReader):
            result = reader.result(source, value).message
            shown, stamp, problem = None if value.quality.cause else result.value, result.sampled, ""
        else:
            tag.last_undated = None
            sample = reader.sample(tag, value, retained=False)
            shown, stamp = (sample.value, sample.stamp) if sample else (None, None)
            problem = "" if shown is not None else value.quality.cause or _why_no_value(source, value.found.value)
        problem = problem or _missing_key(source, value)
        note = _keys_taken(value, isinstance(reader, LabReader))
        return Probe(source.tag, "", type_name(shown), shown, stamp, self._access, problem, note=note)

    def _mixing(self, source: MqttSource) -> str:
        labels = self._states[source.tag].labels
        if source.address.match == {} or not (keys := labels.separating_keys()):
            return ""
        if source.address.match and not labels.recurs(keys[0]):  # it may be the message's own name
            return ""
        one, other = (((keys[0], label),) for label in labels.labels(keys[0])[:2])
        return str(mixed_error(one, other))

    def _unheard_row(self, source: MqttSource) -> Probe | None:
        row, address = Probe(source.tag, "", access=self._access), source.address
        if not self._kept:
            return replace(row, problem=self._unreadable) if self._unreadable else None
        if not (found := self._kept_values(address.field)):
            hint = self._hint(address.field, (leaf.field for content in self._kept[::-1] for leaf in leaves(content)))
            return replace(row, problem=f"the message has no field '{address.field}'{hint}")
        for key, wanted in (address.match or {}).items():
            if not (heard := self._kept_labels(address.field, key)):
                hint = self._hint(key, sorted(labels_of(found[-1]), key=name_rank))
                return replace(row, problem=f"no object on the way to '{address.field}' has the key '{key}'{hint}")
            if as_label(wanted) not in heard and source not in self._labs:  # it may be the turn of another analysis
                return replace(
                    row, problem=f"no value with the {key} '{wanted}' has arrived{self._hint(wanted, heard)}"
                )
        return None

    def _kept_values(self, field: str) -> list[FieldValue]:
        if self._values is None:
            finder = FieldFinder(source.address.field for source in self._inputs + self._labs)
            self._values = {}
            for content in self._kept:
                for name, found in finder.find(content).items():
                    self._values.setdefault(name, []).extend(each for each in found if each.value is not ABSENT)
        return self._values.get(field, [])

    def _kept_labels(self, field: str, key: str) -> dict[str, None]:
        if (field, key) not in self._labels:
            labels = (as_label(each.nearest(key)) for each in self._kept_values(field))
            self._labels[field, key] = dict.fromkeys(label for label in labels if label is not None)
        return self._labels[field, key]

    def _hint(self, wrong: str, names: Iterable[str]) -> str:
        self._hints += 1
        return f"; {suggestion(wrong, islice(names, MAX_HINTS))}" if self._hints <= MAX_HINTED_TAGS else ""


def type_name(value: object) -> str:
    if isinstance(value, str):
        return "text"
    return "number" if isinstance(value, (float, int)) else ""


def _why_no_value(source: MqttSource, value: object) -> str:
    if isinstance(value, (dict, list)) and value:
        inside = ", ".join(f"{source.address.field}.{leaf.field}" for leaf in islice(leaves(value), 5))
        return f"it holds {'an object' if isinstance(value, dict) else 'a list'}; choose a field in it: {inside}"
    return "it holds no usable value" + (f", but {value[:40]!r}" if isinstance(value, str) else "")


def _missing_key(source: MqttSource, value: TagValue) -> str:
    """A key that the config names in vain leaves the tag unguarded."""
    for setting in ("quality_field", "time_field"):
        key = getattr(source.address, setting)
        # OPC UA leaves out a status that is good.
        if key not in (None, NO_KEY, "Status", "StatusCode") and value.found.nearest(key) is ABSENT:
            keys = (each for enclosure in value.found.enclosures for each in enclosure.content)
            return f"the message has no '{key}', its {setting}; {suggestion(key, islice(keys, MAX_HINTS))}"
    return ""


def _keys_taken(value: TagValue, source_is_lab: bool) -> str:
    qualities = " and ".join(f"'{key}'" for key in value.quality.keys)
    parts = [f"quality from {qualities}" if qualities else "no quality seen"]
    if value.stamp.doubt:
        parts.append(f"a stamp that only shows repeats ({value.stamp.doubt})")
    else:
        parts.append(f"stamp from '{value.stamp.key}'" if value.stamp.key else "no stamp seen")
    if value.sampled:
        key = next(each.key for each in value.companions if each.role.kind is KeyKind.SAMPLED)
        parts.append(f"sample time from '{key}'")
    if value.quality.cause and source_is_lab:
        parts.append(f"not used, since {value.quality.cause}")
    elif value.quality.doubt and not value.quality.cause:
        parts.append(f"but {value.quality.doubt}")
    return ", ".join(parts)[: 2 * MAX_TEXT_LENGTH]
