"""A config before it is checked: plain dicts, lists and text, from a YAML file or a Python dict."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from datetime import UTC, date, timedelta
from numbers import Number
from zoneinfo import ZoneInfo

from estimand.config.fields import Place
from estimand.errors import InputError

MAX_DEPTH = 20


class Document(ABC):
    """A config's content, and the means to say where in it a fault is."""

    content: object

    def __init__(self) -> None:
        self.patterns: dict[Place, str] = {}
        """For an entry that `for_each` made, the name under which it is written."""

    @abstractmethod
    def locate(self, place: Place, message: str) -> str:
        """The message, behind the place."""


class DictDocument(Document):
    """Each value becomes the text that a file would have, so that both get the same checks."""

    def __init__(self, config: Mapping[str, object]) -> None:
        super().__init__()
        self._places: set[Place] = set()
        self.content = self._convert(config, ())

    def locate(self, place: Place, message: str) -> str:
        """The message behind the keys of the nearest part that the dict has."""
        if place[:2] in self.patterns and place[:3] not in self._places:
            place = (place[0], self.patterns[place[:2]], *place[2:])
        while place not in self._places:
            place = place[:-1]
        keys = "".join(f"[{key!r}]" for key in place)
        return f"config{keys}: {message}"

    def _convert(self, value: object, place: Place) -> object:
        self._places.add(place)
        if len(place) > MAX_DEPTH:
            raise InputError(self.locate(place[:3], f"nested deeper than {MAX_DEPTH} levels; does it hold itself?"))
        if value is None:
            return None
        if isinstance(value, Mapping):
            return {str(key): self._convert(item, (*place, str(key))) for key, item in value.items()}
        if isinstance(value, set | frozenset):
            raise InputError(self.locate(place, "a set has no order; give a list"))
        if isinstance(value, Iterable) and not isinstance(value, str | bytes):
            return [self._convert(item, (*place, index)) for index, item in enumerate(value)]
        return self._text(value, place)

    def _text(self, value: object, place: Place) -> str:
        match value:
            case bool():
                return str(value).lower()
            case timedelta():
                return f"{value.total_seconds():f}".rstrip("0").removesuffix(".") + "s"
            case date():
                return value.isoformat()
            case os.PathLike():
                return os.fsdecode(value)
        if isinstance(value, str | Number | ZoneInfo) or value is UTC:
            return str(value)
        raise InputError(self.locate(place, f"expected text, a number, a list or a dict, not {type(value).__name__}"))
