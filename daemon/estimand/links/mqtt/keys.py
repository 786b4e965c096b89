"""What gateways call a value, its quality, its stamp and its name. Letter case and separators do not count."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from estimand.notation.quality import ANSWERS

MAX_KEY_LENGTH = 200


class KeyKind(Enum):
    """What a key may say about the value beside it."""

    QUALITY = auto()
    STAMP = auto()
    SAMPLED = auto()
    REPORTED = auto()
    NAME = auto()


# Of several stamps or names in one object, the first in its list is preferred.
STAMP_KEYS = [
    *("sourcetimestamp", "sourcetime", "time", "timestamp", "timestampms", "tstamp", "ts", "tsms", "t", "datetime"),
    "servertimestamp",
]
DA_KEYS = ("q", "qual", "quality", "qualitycode", "opcquality", "dataquality")
# Qualities only if they hold true or false; each with the answer that means good.
FLAG_KEYS = {
    **dict.fromkeys(["success", "good", "approved"], True),
    **dict.fromkeys(["error", "stale", "isstale", "invalid", "rejected", "cancelled"], False),
}
SINGLE_VALUE_FLAGS = ("good", "error")
"""Beside several readings, these may as well speak of the product or the machine."""
QUALITY_KEYS = [*DA_KEYS, "qc", "status", "statuscode", *ANSWERS, *FLAG_KEYS]
SAMPLED_KEYS = [
    *("sampled", "sampledat", "sampledtime", "sampletime", "samplingtime", "drawnat", "collectedat", "collectiontime"),
    *("sampletimestamp", "sampledatetime", "sampledate", "sampleddate", "datesampled", "collectiondate"),
]
REPORTED_KEYS = ["reported", "reportedat"]
TAG_NAME_KEYS = ["nodeid", "tagpath", "tagname", "tagid", "tag", "propertyalias", "propertyid", "displayname"]
ANALYSIS_KEYS = ["analyte", "component", "parameter", "test", "samplepoint"]
OTHER_NAME_KEYS = [
    *("id", "name", "alias", "path", "key", "topic", "address", "register", "metric", "measurement", "variable"),
    *("channel", "sensor", "sensorid", "device", "deviceid", "devicename", "assetid", "datasetwriterid"),
]
PLACE_KEYS = ["point", "samplingpoint", "location"]
NAME_KEYS = TAG_NAME_KEYS + ANALYSIS_KEYS + OTHER_NAME_KEYS + PLACE_KEYS
NUMBERED_NAME_KEYS = ("alias", "address", "channel")
LAB_NAME_KEYS = frozenset(TAG_NAME_KEYS + ANALYSIS_KEYS + PLACE_KEYS)
"""Beside a lab result, an `id` or a `name` may as well be that of the sample or the analyst."""
LABEL_OBJECTS = ("tags", "meta", "metadata")
"""Telegraf and others keep a value's names in an object of their own."""

_KINDS = {
    name: (kind, rank)
    for kind, names in {
        KeyKind.QUALITY: QUALITY_KEYS,
        KeyKind.STAMP: STAMP_KEYS,
        KeyKind.SAMPLED: SAMPLED_KEYS,
        KeyKind.REPORTED: REPORTED_KEYS,
        KeyKind.NAME: NAME_KEYS,
    }.items()
    for rank, name in enumerate(names)
}
_VALUE_KEY = re.compile(r"v|val|body|result|(?:double|integer|boolean|string)?value", re.IGNORECASE)
_OWNED_KEY = re.compile(r"(.+?)[._ /-]((?:source|status|quality)?_?[a-z]+)", re.IGNORECASE)
_CAMEL_OWNED_KEY = re.compile(r"(.*?[a-z\d])((?:Source|Status|Quality)?[A-Z][a-z]+)")


class KeyRole(NamedTuple):
    """What a key's name suggests; its value has the last word."""

    kind: KeyKind
    name: str
    """As the lists above spell it."""
    rank: int
    owner: str | None = None
    """The one key that it speaks of, as `ph_quality` does of `ph`, spelt by `as_owner`."""


def plain_name(key: str) -> str:
    return re.sub(r"[\W_]", "", key).lower()


def is_value_key(key: str) -> bool:
    """Whether it says only "the value", so that its object is about a single tag."""
    return bool(_VALUE_KEY.fullmatch(key))


def as_owner(key: str) -> str:
    """A key such as `resultStatus` or `tagQuality` speaks of the value, whichever word its own key has for that."""
    return "value" if is_value_key(key) or key.lower() in ("tag", "sample") else key


def role_of(key: str) -> KeyRole | None:
    return _role_of(key) if len(key) <= MAX_KEY_LENGTH else None


@lru_cache(16_384)
def _role_of(key: str) -> KeyRole | None:
    if (name := plain_name(key)) in _KINDS:
        kind, rank = _KINDS[name]
        return KeyRole(kind, name, rank)
    for pattern in _OWNED_KEY, _CAMEL_OWNED_KEY:
        if (parts := pattern.fullmatch(key)) and (name := plain_name(parts[2])) in _KINDS:
            kind, rank = _KINDS[name]
            if kind is not KeyKind.NAME and name not in FLAG_KEYS:
                return KeyRole(kind, name, rank - len(_KINDS), owner=as_owner(parts[1]))
    return None
