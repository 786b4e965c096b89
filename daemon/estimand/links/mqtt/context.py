"""What the objects around a value say of it: its quality, its stamp and its name."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, tzinfo
from typing import NamedTuple

from estimand.config.files import Files
from estimand.config.protocols.mqtt import NO_KEY
from estimand.links.mqtt.fields import ABSENT, FieldValue
from estimand.links.mqtt.keys import (
    LAB_FLAGS,
    LABEL_OBJECTS,
    NUMBERED_NAME_KEYS,
    SINGLE_VALUE_FLAGS,
    KeyKind,
    KeyRole,
    as_owner,
    is_value_key,
    plain_name,
    role_of,
    time_form,
)
from estimand.links.mqtt.mixing import Names
from estimand.links.mqtt.quality import QualityReader, SourceQuality, is_letter
from estimand.links.values import MAX_TEXT_LENGTH, MIN_UNIX_TIME, as_number, as_time, counted_time
from estimand.notation.numbers import TRUTHS
from estimand.times import AmbiguousTimeError

MAX_COMPANIONS = 24  # in one object; each is looked at for every value inside it
MIN_GUESSED_TIME = 1e9  # 2001; under a key such as `ts`, an earlier one is more likely an uptime in milliseconds
MAX_COUNT = 1 << 63  # a whole number below it is a stamp's count as it stands, which saves converting it
UA_TYPE_KEYS = ("Type", "UaType")
UA_STATUS_CODE_TYPE = 19  # PubSub sends a Variant of this type in place of a bad value
SECONDS_AND_NANOS = (("timeInSeconds", "offsetInNanos"), ("seconds", "nanos"))  # AWS SiteWise, and Protobuf
LIST_GOOD_CODES = "list the codes that mean good under 'files.good_quality'"
_YEAR_AND_CLOCK = re.compile(r"(?=.*\b20\d\d\b)(?=.*\d:\d\d)")


class Companion(NamedTuple):
    """A key beside a value, or in an object around it, with a name that suggests a role."""

    role: KeyRole
    key: str
    path: str
    value: object


class FoundStamp(NamedTuple):
    """A value's stamp, and the key under which it stands."""

    time: float | None = None
    key: str = ""
    doubt: str = ""
    """If the stamp is there but cannot be read as one instant, why. It holds the stamp's text."""


class FoundQuality(NamedTuple):
    """A value's quality, and the keys under which it stands."""

    quality: SourceQuality = SourceQuality.GOOD
    keys: tuple[str, ...] = ()
    cause: str = ""
    """If it is not good, what says so."""
    doubt: str = ""
    """What was ignored because it could be good or bad."""


NO_STAMP = FoundStamp()


def as_label(value: object) -> str | None:
    """One spelling for a name, whether the message has 7, 7.0 or "7". None for what cannot be a name."""
    if isinstance(value, str):
        return value.lower() if len(value) <= 5 and value.lower() in TRUTHS else value
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else str(value)
    return str(value).lower() if isinstance(value, int) else None


def as_name(role: KeyRole, value: object) -> str | None:
    """Under a key such as `measurement`, a number is a reading and no name."""
    may_be_number = role.name.endswith("id") or role.name in NUMBERED_NAME_KEYS
    return as_label(value) if isinstance(value, str) or (may_be_number and type(value) is int) else None


class ContextReader:
    """Reads the context of the values on one topic."""

    def __init__(self, zone: tzinfo | None, files: Files, for_labs: bool = False) -> None:
        self._zone = zone
        self._for_labs = for_labs
        self._single_value_flags = SINGLE_VALUE_FLAGS if for_labs else SINGLE_VALUE_FLAGS + LAB_FLAGS
        self._date_order = files.date_order
        self.qualities = QualityReader(files.good_quality, for_labs)
        self._by_object: dict[int, dict[str | None, list[Companion]]] = {}
        """For the present message: by the identity of an object, and then by owner. Many tags may share an object."""

    def start_message(self) -> None:
        self._by_object.clear()

    def companions(self, found: FieldValue, is_read_as_tag: Callable[[str], bool]) -> list[Companion]:
        """Those of the nearest object come first."""
        companions = []
        is_own = True  # whether the key leads to this value alone, and not to an object of several
        for content, prefix, key in found.enclosures:
            by_owner = self._by_object.get(id(content))
            if by_owner is None:
                by_owner = self._by_object[id(content)] = companions_by_owner(content, prefix, self._for_labs)
            is_general = (own := as_owner(key)) == "value"
            owners = (own, None) if is_own or is_general else (None,)
            is_own &= is_general
            for owner in owners:
                for companion in by_owner.get(owner, ()):
                    if companion.key != key and not is_read_as_tag(companion.path):
                        companions.append(companion)
        return companions

    def quality(self, found: FieldValue, companions: list[Companion], quality_field: str | None) -> FoundQuality:
        """A value is good only if every quality around it is."""
        if found.enclosures and _is_ua_status_code(found):
            return FoundQuality(SourceQuality.BAD, (), "an OPC UA status code stands in place of its value")
        if quality_field is None:
            said = [(key, path, role.name, value) for role, key, path, value in companions if role.kind is _QUALITY]
        elif quality_field != NO_KEY and (value := found.nearest(quality_field)) is not ABSENT:
            said = [(quality_field, quality_field, plain_name(quality_field.rpartition(".")[2]), value)]
        else:
            said = []
        worst, keys, cause, doubt = SourceQuality.GOOD, [], "", ""
        for key, path, name, value in said:
            if found.value is ABSENT and name == "error" and _is_error_code(found, key):
                quality: SourceQuality | None = SourceQuality.BAD
            elif quality_field is None and name in self._single_value_flags and not _is_beside_single_value(found, key):
                continue
            else:
                quality = self.qualities.read(path, name, value, is_named=quality_field is not None)
            if quality is SourceQuality.UNKNOWN:
                doubt = f"its '{key}' is {_shown(value)}, which could be good or bad; {LIST_GOOD_CODES}"
            elif quality is not None:
                keys.append(key)
                if quality is not SourceQuality.GOOD and worst is not SourceQuality.WITHDRAWN:
                    worst, cause = quality, f"its '{key}' is {_shown(value)}"
                    if self._for_labs and quality is SourceQuality.BAD and is_letter(value):
                        cause += f"; {LIST_GOOD_CODES}"
        return FoundQuality(worst, tuple(keys), cause, doubt)

    def stamp(self, found: FieldValue, companions: list[Companion], time_field: str | None) -> FoundStamp:
        """The nearest. Raises ValueError if the key that the config names holds something else."""
        if time_field is None:
            for role, key, _, value in companions:
                if role.kind is _STAMP and (stamp := self.usual_stamp(key, value)).key:
                    return stamp
        elif time_field != NO_KEY and (value := found.nearest(time_field)) not in (ABSENT, None):
            return FoundStamp(self.time(time_field, value), time_field)
        return NO_STAMP

    def usual_stamp(self, key: str, value: object) -> FoundStamp:
        """Under a key that only its name makes a stamp."""
        is_utc, counts_per_second = time_form(key)
        if type(value) is not str or ":" not in value:
            count = value if type(value) is int and 0 < value < MAX_COUNT else as_number(value)
            if count is not None:
                time, earliest = counted_time(count), MIN_UNIX_TIME if key == "time" else MIN_GUESSED_TIME
                return FoundStamp(time, key) if time >= earliest and count >= earliest * counts_per_second else NO_STAMP
            value = _seconds(value)
        try:
            return FoundStamp(as_time(value, UTC if is_utc else self._zone, self._date_order), key)
        except (ValueError, OverflowError) as error:
            has_other_form = isinstance(value, str) and _YEAR_AND_CLOCK.match(value[:MAX_TEXT_LENGTH])
            is_stamp = has_other_form or isinstance(error, AmbiguousTimeError)
            return FoundStamp(None, key, f"'{key}': {error}") if is_stamp else NO_STAMP

    def time(self, key: str, value: object) -> float:
        """Under a key that must hold one. Raises ValueError."""
        try:
            return as_time(_seconds(value), UTC if time_form(key).is_utc else self._zone, self._date_order)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"'{key}': {error}") from None


_QUALITY, _STAMP, _NAME = KeyKind.QUALITY, KeyKind.STAMP, KeyKind.NAME


def names_among(companions: list[Companion]) -> Names:
    return tuple(
        (key, label[:MAX_TEXT_LENGTH])
        for role, key, _, value in companions
        if role.kind is _NAME and (label := as_name(role, value)) is not None
    )


def labelled_keys(content: dict[str, object]) -> Iterator[tuple[str, str, object]]:
    """An object's keys and those of the labels in it: each by itself, as `match` spells it, and with its value."""
    for key, value in content.items():
        yield key, key, value
        if key in LABEL_OBJECTS and isinstance(value, dict):
            for label, text in value.items():
                yield label, f"{key}.{label}", text


def companions_by_owner(
    content: dict[str, object], prefix: str, for_labs: bool = False
) -> dict[str | None, list[Companion]]:
    """An object's own keys come before those of the objects in it."""
    by_owner: dict[str | None, list[Companion]] = {}
    for name, key, value in labelled_keys(content):
        if role := role_of(name):
            by_owner.setdefault(role.owner, []).append(Companion(role, key, prefix + key, value))
    if for_labs and isinstance(sample := content.get("sample"), dict):
        for key, value in sample.items():
            if (role := role_of(key)) and role.kind in (_QUALITY, KeyKind.SAMPLED) and not role.owner:
                by_owner.setdefault(None, []).append(Companion(role, f"sample.{key}", f"{prefix}sample.{key}", value))
    for companions in by_owner.values():
        companions.sort(key=lambda companion: (companion.key not in content, companion.role.rank))
        del companions[MAX_COMPANIONS:]
    return by_owner


def _is_beside_single_value(found: FieldValue, key: str) -> bool:
    content, _, own_key = found.enclosures[0]
    return key in content and is_value_key(own_key)


def _is_error_code(found: FieldValue, key: str) -> bool:
    """Whether the object that should hold the value has a number other than 0 under this key."""
    code = found.enclosures[0].content.get(key)
    return isinstance(code, int) and code != 0


def _is_ua_status_code(found: FieldValue) -> bool:
    content, _, key = found.enclosures[0]
    return key in ("Body", "Value") and UA_STATUS_CODE_TYPE in map(content.get, UA_TYPE_KEYS)


def _seconds(stamp: object) -> object:
    """Of a stamp that is an object; any other stays as it is."""
    if type(stamp) is dict:
        for whole, part in SECONDS_AND_NANOS:
            if (seconds := as_number(stamp.get(whole))) is not None:
                return seconds + (as_number(stamp.get(part)) or 0) / 1e9
    return stamp


def _shown(value: object) -> str:
    return (str(value).lower() if isinstance(value, bool) else repr(value))[:80]
