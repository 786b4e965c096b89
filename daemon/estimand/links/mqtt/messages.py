"""The payloads of plain MQTT. A reader raises ValueError for a message that it cannot use."""

import json
import math
from collections.abc import Iterable
from datetime import tzinfo

from pydantic_core import to_json

from estimand.engine.types import Estimate, Sample
from estimand.links.mqtt.spec import MqttSource
from estimand.links.values import MAX_TEXT_LENGTH, as_batch_id, as_number, as_result, as_time
from estimand.store.lab_sources import LabMessage

MAX_PAYLOAD_BYTES = 256 << 10
MAX_JSON_DEPTH = 16
ABSENT = object()
WORDS = {"true": True, "false": False, "null": None}

Fields = dict[str, object]


def write_estimate(estimate: Estimate) -> bytes:
    if not all(map(math.isfinite, filter(None, (estimate.value, estimate.lower, estimate.upper)))):
        raise ValueError("the estimate is not a finite number")
    fields = estimate.published()
    fields["model"] = estimate.model
    return to_json(fields)


def read_fields(payload: bytes | bytearray) -> Fields:
    """A JSON object; a bare value counts as its field `value`."""
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise ValueError(f"the message is larger than {MAX_PAYLOAD_BYTES >> 10} KiB")
    try:
        text = payload.decode("utf-8-sig").strip()
        if not text.startswith(("{", "[", '"')):
            if len(text) > MAX_TEXT_LENGTH or not text.isprintable():
                raise ValueError
            return {"value": WORDS.get(text.lower(), text)}
        content = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("the message is neither a bare value nor JSON") from None
    if isinstance(content, list):
        raise ValueError("the message is a JSON list; send an object or a bare value")
    if text.count("{") + text.count("[") > MAX_JSON_DEPTH and _too_deep(content):
        raise ValueError(f"the message is nested more than {MAX_JSON_DEPTH} deep")
    return content if isinstance(content, dict) else {"value": content}


def _too_deep(content: object) -> bool:
    level = [content]
    for _ in range(MAX_JSON_DEPTH):
        parts = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, (dict, list)))
        level = [part for each in parts for part in each]
    return any(isinstance(each, (dict, list)) for each in level)


def find_field(fields: Fields, key: str) -> object:
    """The key itself, or else the path that its dots spell."""
    if key in fields:
        return fields[key]
    found: object = fields
    for step in key.split("."):
        found = found.get(step, ABSENT) if isinstance(found, dict) else ABSENT
    return found


def read_samples(fields: Fields, sources: Iterable[MqttSource], zone: tzinfo | None, retained: bool) -> list[Sample]:
    """A field that is left out is no new sample; one that holds no number is a bad sample."""
    stamp = _time(fields, "time", zone)
    return [
        Sample(source.tag, as_batch_id(value) if source.is_text else as_number(value), stamp, retained=retained)
        for source in sources
        if (value := find_field(fields, source.address.field)) is not ABSENT
    ]


def read_lab(fields: Fields, source: MqttSource, zone: tzinfo | None) -> LabMessage | None:
    """None if the message has no result for this tag."""
    value = find_field(fields, source.address.field)
    if value is ABSENT:
        return None
    if (number := as_result(value, source.below_limit)) is None:
        raise ValueError(f"the result {str(value)[:40]!r} of {source.tag} is not a number")
    reported = _time(fields, "reported", zone) or _time(fields, "time", zone)
    return LabMessage(source.tag, number, _time(fields, "sampled", zone), reported)


def _time(fields: Fields, key: str, zone: tzinfo | None) -> float | None:
    if (value := fields.get(key)) is None:
        return None
    try:
        return as_time(value, zone)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"'{key}': {error}") from None
