"""The payloads of plain MQTT."""

import codecs
import json
import math

from pydantic_core import from_json, to_json

from estimand.engine.types import Estimate
from estimand.links.values import MAX_TEXT_LENGTH

MAX_PAYLOAD_BYTES = 256 << 10
MAX_JSON_DEPTH = 16
WORDS = {"true": True, "false": False, "null": None}


def write_estimate(estimate: Estimate) -> bytes:
    numbers = estimate.value, estimate.lower, estimate.upper, estimate.uncorrected, estimate.deviation
    if not all(map(math.isfinite, filter(None, numbers))):
        raise ValueError("the estimate is not a finite number")
    fields = estimate.published()
    fields["model"] = estimate.model
    return to_json(fields)


def read_content(payload: bytes | bytearray) -> object:
    """A JSON object or list; a bare value counts as the field `value` of an object. Raises ValueError."""
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise ValueError(f"the message is larger than {MAX_PAYLOAD_BYTES >> 10} KiB")
    payload = payload.removeprefix(codecs.BOM_UTF8).strip()
    try:
        if not payload.startswith((b"{", b"[", b'"')):
            text = payload.decode().strip()
            if len(text) > MAX_TEXT_LENGTH or not text.isprintable():
                raise ValueError
            return {"value": WORDS.get(text.lower(), text)}
        content = _parse_json(payload)
    except (ValueError, RecursionError):
        raise ValueError("the message is neither a bare value nor JSON") from None
    if payload.count(b"{") + payload.count(b"[") > MAX_JSON_DEPTH and _too_deep(content):
        raise ValueError(f"the message is nested more than {MAX_JSON_DEPTH} deep")
    return {"value": content} if isinstance(content, str) else content


def _parse_json(payload: bytes | bytearray) -> object:
    try:
        return from_json(payload, cache_strings="keys")
    except ValueError:
        if b"\\u" not in payload:
            raise
        # The quick parser refuses half a surrogate pair, as JavaScript leaves when it cuts a text short.
        return json.loads(payload.decode())


def _too_deep(content: object) -> bool:
    level = [content]
    for _ in range(MAX_JSON_DEPTH):
        parts = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, (dict, list)))
        level = [part for each in parts for part in each]
    return any(isinstance(each, (dict, list)) for each in level)
