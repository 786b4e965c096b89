"""Finds the tags' fields in a message.

A field such as `values.v` is a path of keys. A key may hold dots itself, so every way to cut the path is allowed. At a
list, the path goes on at the position that it names, or else in every element. All fields of a topic are found in one
walk, so a message costs the same whether one tag reads it or a thousand.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from estimand.links.mqtt.keys import ERRORS_KEY, is_value_key

ABSENT = object()
NO_FIELD = ""
"""Stands for the objects that could hold a field under its own name, and hold none."""


class Enclosure(NamedTuple):
    """An object on the way to a value."""

    content: dict[str, object]
    prefix: str
    """The path up to it, with a dot at the end unless it is empty."""
    key: str
    """Where the way goes on."""


class FieldValue(NamedTuple):
    """A value, and the objects around it, nearest first."""

    value: object
    """ABSENT if its object is there without it, as OPC UA sends a bad sample."""
    enclosures: tuple[Enclosure, ...]

    def nearest(self, key: str) -> object:
        """What the nearest object that has this key holds under it. The key may be a path, from there or the top."""
        for content, prefix, _ in self.enclosures:
            found = look_up(content, key)
            if found is ABSENT and prefix and key.startswith(prefix):
                found = look_up(content, key.removeprefix(prefix))
            if found is not ABSENT:
                return found
        return ABSENT


def look_up(content: object, path: str) -> object:
    """One value, through objects and positions."""
    if isinstance(content, list):
        position, _, rest = path.partition(".")
        if (element := _element(content, position)) is ABSENT:
            return ABSENT
        return look_up(element, rest) if rest else element
    if not isinstance(content, dict):
        return ABSENT
    found = content.get(path, ABSENT)
    cut = len(path)
    while found is ABSENT and (cut := path.rfind(".", 0, cut)) >= 0:
        found = look_up(content.get(path[:cut]), path[cut + 1 :])
    return found


def _element(elements: list[object], position: str) -> object:
    is_there = position.isdecimal() and len(position) < 10 and int(position) < len(elements)
    return elements[int(position)] if is_there else ABSENT


def prefixes(field: str) -> list[str]:
    """Of a.b: the empty text, "a." and "a.b."."""
    path = f"{field}."
    return ["", *(path[: index + 1] for index, letter in enumerate(path) if letter == ".")]


class FieldFinder:
    """The fields that the tags of one topic read."""

    def __init__(self, fields: Iterable[str]) -> None:
        self._fields = {f"{field}.": field for field in fields}
        self.next_keys: dict[str, dict[str, str]] = {}
        """By prefix: the keys that lead on, each with the prefix that it makes."""
        self._omissible: dict[str, list[str]] = {}
        """By prefix: the fields that have only keys such as `value` left, so that the object there is their own."""
        self._named: set[str] = set()
        """The prefixes of the objects that hold fields under their own names."""
        for field in self._fields.values():
            cuts = prefixes(field)
            for index, prefix in enumerate(cuts[:-1]):
                keys = self.next_keys.setdefault(prefix, {})
                keys |= {longer[len(prefix) : -1]: longer for longer in cuts[index + 1 :]}
                if all(map(is_value_key, field[len(prefix) :].split("."))):
                    self._omissible.setdefault(prefix, []).append(field)
            if not is_value_key(field[len(cuts[-2]) :]):
                self._named.add(cuts[-2])

    def find(self, content: object) -> dict[str, list[FieldValue]]:
        """By field, in the order of the message."""
        found: dict[str, list[FieldValue]] = {}
        self._walk(content, "", (), found)
        return found

    def _walk(self, part: object, prefix: str, way: tuple[Enclosure, ...], found: dict[str, list[FieldValue]]) -> None:
        if (field := self._fields.get(prefix)) is not None:
            found.setdefault(field, []).append(FieldValue(part, way))
        if keys := self.next_keys.get(prefix):
            self._enter(part, prefix, keys, way, found)

    def _enter(
        self,
        part: object,
        prefix: str,
        keys: dict[str, str],
        way: tuple[Enclosure, ...],
        found: dict[str, list[FieldValue]],
    ) -> None:
        if isinstance(part, dict):
            present = part.keys() & keys.keys()
            for key in present:
                self._walk(part[key], keys[key], (Enclosure(part, prefix, key), *way), found)
            for field in self._omissible.get(prefix, ()):
                if not any(f"{field}.".startswith(keys[key]) for key in present):
                    own = Enclosure(part, prefix, field[len(prefix) :])
                    found.setdefault(field, []).append(FieldValue(ABSENT, (own, *way)))
            if not present and prefix in self._named:
                found.setdefault(NO_FIELD, []).append(FieldValue(ABSENT, (Enclosure(part, prefix, ""), *way)))
            if isinstance(errors := part.get(ERRORS_KEY), dict):
                for key in present:
                    self._find_errors(errors, (Enclosure(part, prefix, key), *way), found)
        elif isinstance(part, list):
            positions = {key: element for key in keys if (element := _element(part, key)) is not ABSENT}
            for key, element in positions.items():
                self._walk(element, keys[key], way, found)
            if positions:
                keys = {key: longer for key, longer in keys.items() if key.partition(".")[0] not in positions}
            for element in part if keys or not positions else ():
                self._enter(element, prefix, keys, way, found)

    def _find_errors(
        self, errors: dict[str, object], way: tuple[Enclosure, ...], found: dict[str, list[FieldValue]]
    ) -> None:
        """As in {"values": {}, "errors": {"flow": 3002}}, which is read as an `error` in place of `values.flow`."""
        content, outer, key = way[0]
        values, prefix = content[key], f"{outer}{key}."
        for name, error in errors.items():
            if isinstance(values, dict) and name not in values and (field := self._fields.get(f"{prefix}{name}.")):
                own = Enclosure({"error": error}, prefix, name)
                found.setdefault(field, []).append(FieldValue(ABSENT, (own, *way)))


class Leaf(NamedTuple):
    """A value that is neither an object nor a list, and the two fields that lead to it."""

    found: FieldValue
    field: str
    """Through every element of each list of objects."""
    exact_field: str
    """With each position."""


def leaves(part: object, prefix: str = "", exact: str = "", way: tuple[Enclosure, ...] = ()) -> Iterator[Leaf]:
    if isinstance(part, dict):
        for key, value in part.items():
            yield from leaves(value, f"{prefix}{key}.", f"{exact}{key}.", (Enclosure(part, prefix, key), *way))
    elif isinstance(part, list):
        for position, element in enumerate(part):
            own_prefix = prefix if isinstance(element, dict) else f"{prefix}{position}."
            yield from leaves(element, own_prefix, f"{exact}{position}.", way)
    else:
        yield Leaf(FieldValue(part, way), prefix[:-1], exact[:-1])
