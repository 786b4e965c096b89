"""What `estimand check --browse` makes of the messages on one plain topic: a row for each value, with its address.

A first pass learns which keys tell the values of each field apart (`labels.py`), and a second gives each value the
`match` that picks it. Only where no key does is a value addressed by its position, which may change.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import filterfalse
from typing import NamedTuple

from estimand.links.mqtt.context import UA_TYPE_KEYS, ContextReader, FoundQuality, FoundStamp
from estimand.links.mqtt.fields import Leaf, leaves
from estimand.links.mqtt.keys import LABEL_OBJECTS, KeyKind, is_value_key
from estimand.links.mqtt.labels import LabelSurvey, labels_of
from estimand.links.mqtt.spec import MqttSpec
from estimand.links.mqtt.tag_survey import type_name
from estimand.links.types import Probe
from estimand.links.values import MAX_TEXT_LENGTH, as_number

# What OPC UA PubSub and Siemens say of the message itself.
ENVELOPE_KEYS = {"MessageId", "MessageType", "PublisherId", "SequenceNumber", "MetaDataVersion", "seq", "rseq"}

Match = tuple[tuple[str, str], ...]


class _Sighting(NamedTuple):
    message: int
    leaf: Leaf
    labels: dict[str, str]
    stamp: FoundStamp
    quality: FoundQuality


def topic_rows(spec: MqttSpec, topic: str, contents: list[object], access: str) -> Iterator[Probe]:
    by_field = _sightings(ContextReader(spec.zone, spec.files), contents)
    for field, sightings in by_field.items():
        survey = LabelSurvey()
        for each in sightings:
            survey.add(each.labels, each.message, each.leaf.found.value, each.stamp.time)
        keys = _match_keys(survey, sightings)
        by_match: dict[Match, list[_Sighting]] = defaultdict(list)
        for each in sightings:
            by_match[tuple((key, each.labels[key]) for key in keys if key in each.labels)].append(each)
        for match, own in by_match.items():
            if _is_series(own, has_match=bool(match)):
                newest = max(own, key=lambda each: (each.message, each.stamp.time or 0))
                yield _row(topic, field, match, newest, access)
            else:
                for exact_field, last in {each.leaf.exact_field: each for each in own}.items():
                    yield _row(topic, exact_field, match, last, access)


def _sightings(context: ContextReader, contents: list[object]) -> dict[str, list[_Sighting]]:
    """By field. What is only the quality, stamp or name of a value is left out."""
    by_field: dict[str, list[_Sighting]] = defaultdict(list)
    about_values: set[str] = set()
    for message, content in enumerate(contents):
        context.start_message()
        for leaf in filterfalse(_is_envelope, leaves(content)):
            companions = context.companions(leaf.found, lambda _: False)
            stamp = context.stamp(leaf.found, companions, None)
            quality = context.quality(leaf.found, companions, None)
            by_field[leaf.field].append(_Sighting(message, leaf, labels_of(leaf.found), stamp, quality))
            for role, key, path, value in companions:
                is_name = role.kind is KeyKind.NAME and _is_one_of_many(leaf) and not isinstance(value, (dict, list))
                is_stamp = (
                    role.kind is not KeyKind.QUALITY
                    and path not in about_values
                    and context.usual_stamp(key, value).key
                )
                if is_name or is_stamp or key in quality.keys:
                    about_values.add(path)
    return {
        field: sightings
        for field, sightings in by_field.items()
        if field not in about_values and field.rpartition(".")[0] not in about_values
    }


def _is_envelope(leaf: Leaf) -> bool:
    if not leaf.found.enclosures:
        return False
    content, _, key = leaf.found.enclosures[0]
    is_ua_type = key in UA_TYPE_KEYS and ("Body" in content or "Value" in content)
    return is_ua_type or any(each.key in ENVELOPE_KEYS for each in leaf.found.enclosures)


def _is_one_of_many(leaf: Leaf) -> bool:
    """Whether other things are likely to be sent under the same field, even if none has been heard."""
    has_label_object = any(key in each.content for each in leaf.found.enclosures for key in LABEL_OBJECTS)
    return leaf.field != leaf.exact_field or is_value_key(leaf.field.rpartition(".")[2]) or has_label_object


def _match_keys(survey: LabelSurvey, sightings: list[_Sighting]) -> list[str]:
    """As few as tell all the values apart."""
    keys: list[str] = []
    groups = 1
    for key in survey.separating_keys():
        count = len({tuple(map(each.labels.get, [*keys, key])) for each in sightings})
        if count > groups:
            keys.append(key)
            groups = count
    if not keys and _is_one_of_many(sightings[-1].leaf):
        return survey.names()[:1]
    return keys


def _is_series(sightings: list[_Sighting], has_match: bool) -> bool:
    """Whether the values that share a message follow each other in time."""
    times: dict[int, list[float | None]] = defaultdict(list)
    for each in sightings:
        times[each.message].append(each.stamp.time)
    return all(len(own) == 1 or len(set(own)) > 1 for own in times.values())


def _row(topic: str, field: str, match: Match, sighting: _Sighting, access: str) -> Probe:
    value = sighting.leaf.found.value
    shown = as_number(value)  # a bare number is text until a tag reads it
    text = None if value is None else str(value)[:MAX_TEXT_LENGTH]
    keys: dict[str, object] = {"topic": topic}
    if field != "value":
        keys["field"] = field
    if match:
        keys["match"] = dict(match)
    return Probe(
        _name(topic, sighting.leaf._replace(field=field), match)[:MAX_TEXT_LENGTH],
        topic,
        type_name(text if shown is None else shown),
        text if shown is None else shown,
        sighting.stamp.time,
        f"{access}, bad" if sighting.quality.cause else access,
        keys=keys,
    )


def _name(topic: str, leaf: Leaf, match: Match) -> str:
    """What tells the value from the others: its labels and its own key, or else its field or topic."""
    if not match:
        steps = leaf.field.split(".")
        while steps and is_value_key(steps[-1]):
            steps.pop()
        return ".".join(steps) or topic
    labels = [label for _, label in match]
    for content, _, key in leaf.found.enclosures:
        if not is_value_key(key) and not isinstance(content[key], list):
            return ".".join([*(label for label in labels if not label.isdigit()), key])
        if match[0][0] in content:
            break
    return ".".join(labels)
