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
    *("sourcets", "measuredat", "measurementtime", "measurementtimestamp", "readtime", "devicetime", "devicetimestamp"),
    *("servertimestamp", "servertime", "epoch"),
]
DA_KEYS = ("q", "qual", "quality", "qualitycode", "opcquality", "dataquality")
# Qualities only if they hold true or false; each with the answer that means good.
FLAG_KEYS = {
    **dict.fromkeys(["success", "good", "approved"], True),
    **dict.fromkeys(["error", "stale", "isstale", "invalid", "isnull", "rejected", "cancelled"], False),
}
SINGLE_VALUE_FLAGS = ("good", "error")
"""Beside several readings, these may as well speak of the product or the machine."""
LAB_FLAGS = ("approved", "rejected", "cancelled")
"""So may these, unless the readings are lab results."""
QUALITY_KEYS = [*DA_KEYS, "qc", "status", "statuscode", *ANSWERS, *FLAG_KEYS]
SAMPLED_KEYS = [
    *("sampled", "sampledat", "sampledtime", "sampletime", "samplingtime", "drawnat", "collectedat", "collectiontime"),
    *("sampletimestamp", "sampledatetime", "sampledate", "sampleddate", "datesampled", "collectiondate"),
    "sampledon",
]
REPORTED_KEYS = ["reported", "reportedat"]
TAG_NAME_KEYS = ["nodeid", "tagpath", "tagname", "tagid", "tag", "propertyalias", "propertyid", "displayname"]
ANALYSIS_KEYS = ["analyte", "component", "parameter", "test", "samplepoint"]
OTHER_NAME_KEYS = [
    *("id", "name", "alias", "path", "key", "topic", "address", "register", "metric", "measurement", "variable"),
    *("channel", "sensor", "sensorid", "device", "deviceid", "devicename", "assetid", "datasetwriterid", "node"),
]
PLACE_KEYS = ["point", "samplingpoint", "location"]
NAME_KEYS = TAG_NAME_KEYS + ANALYSIS_KEYS + OTHER_NAME_KEYS + PLACE_KEYS
NUMBERED_NAME_KEYS = ("alias", "address", "channel")
LAB_NAME_KEYS = frozenset(TAG_NAME_KEYS + ANALYSIS_KEYS + PLACE_KEYS)
"""Beside a lab result, an `id` or a `name` may as well be that of the sample or the analyst."""
SOURCE_NAME_KEYS = frozenset([*TAG_NAME_KEYS, "id", "topic", "datasetwriterid"])
"""These name one source, where a `name` or a `location` may be shared by many."""
LABEL_OBJECTS = frozenset(
    spelling
    for key in ("tags", "meta", "metadata", "metaData", "properties", "attributes")
    for spelling in (key, key[0].upper() + key[1:], f"_{key}")
)
"""Telegraf and others keep a value's names, quality or stamp in an object of their own."""
ERRORS_KEY = "errors"
"""Neuron moves a tag that it cannot read from its object of values to this one."""
PLANT_THINGS = frozenset(
    [
        *("batch", "lot", "run", "order", "job", "campaign", "cycle", "phase", "step", "stage", "recipe", "grade"),
        *("product", "steam", "pump", "motor", "fan", "valve", "agitator", "heater"),
    ]
)
"""A `batchTime`, `productQuality` or `pumpStatus` speaks of the thing itself, even beside a value of that name."""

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
_VALUE_KEY = re.compile(r"v|val|body|result|(?:double|float|integer|int|long|boolean|string)?value", re.IGNORECASE)
_OWNED_KEY = re.compile(r"(.+?)[._ /-]((?:source|status|quality)?_?[a-z]+)", re.IGNORECASE)
_CAMEL_OWNED_KEY = re.compile(r"(.+?)((?:Source|Status|Quality)?[A-Z][a-z]+)")
# Words that say only how a time is written, as in `timestampUtc` or `unix_time_ms`.
_UNITS = {"ms": 1e3, "millis": 1e3, "milliseconds": 1e3, "us": 1e6, "micros": 1e6, "ns": 1e9, "nanos": 1e9}
_FORM_WORDS = {"utc", "gmt", "local", "iso", "unix", "epoch", "sec", "seconds", *_UNITS}
_NAMES_A_TIME = re.compile("epoch|unix|utc", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


class KeyRole(NamedTuple):
    """What a key's name suggests; its value has the last word."""

    kind: KeyKind
    name: str
    """As the lists above spell it."""
    rank: int
    owner: str | None = None
    """The one key that it speaks of, as `ph_quality` does of `ph`, spelt by `as_owner`."""


class TimeForm(NamedTuple):
    """What a key's name says of how its time is written."""

    is_utc: bool
    counts_per_second: float


def plain_name(key: str) -> str:
    return re.sub(r"[\W_]", "", key).lower()


def is_value_key(key: str) -> bool:
    """Whether it says only "the value", so that its object is about a single tag."""
    return bool(_VALUE_KEY.fullmatch(key))


@lru_cache(16_384)
def as_owner(key: str) -> str:
    """A key such as `resultStatus` or `tagQuality` speaks of the value, whichever word its own key has for that."""
    return "value" if is_value_key(key) or key.lower() in ("tag", "sample") else key.lower()


@lru_cache(1024)
def time_form(key: str) -> TimeForm:
    words = {word.lower() for word in _WORD.findall(key)}
    # Under `timestamp_ms` any unit is taken. Under `time_ms`, a count that is too small is an uptime.
    units = [_UNITS[word] for word in words & _UNITS.keys() if plain_name(key) not in _KINDS]
    return TimeForm(bool(words & {"utc", "gmt"}), max(units, default=1))


def role_of(key: str) -> KeyRole | None:
    return _role_of(key) if len(key) <= MAX_KEY_LENGTH else None


@lru_cache(16_384)
def _role_of(key: str) -> KeyRole | None:
    spelt = _role_as_spelt(key)
    if spelt is None or spelt.owner in _FORM_WORDS:  # `utc_time` is not the time of a value `utc`
        bare = _WORD.sub(lambda word: "" if word[0].lower() in _FORM_WORDS else word[0], key).strip("._ /-")
        role = _role_as_spelt(bare or "epoch") if bare != key else None
        if role and role.kind not in (KeyKind.QUALITY, KeyKind.NAME) and (bare or _NAMES_A_TIME.search(key)):
            # After the usual spellings; and of two forms of one time, the one in UTC is the surer.
            return role._replace(rank=role.rank + len(_KINDS) * (2 if time_form(key).is_utc else 3))
    return spelt


def _role_as_spelt(key: str) -> KeyRole | None:
    if (name := plain_name(key)) in _KINDS:
        kind, rank = _KINDS[name]
        return KeyRole(kind, name, rank)
    for pattern in _OWNED_KEY, _CAMEL_OWNED_KEY:
        if (parts := pattern.fullmatch(key)) and (name := plain_name(parts[2])) in _KINDS:
            kind, rank = _KINDS[name]
            if kind is not KeyKind.NAME and name not in FLAG_KEYS and parts[1].lower() not in PLANT_THINGS:
                return KeyRole(kind, name, rank - len(_KINDS), owner=as_owner(parts[1]))
    return None
