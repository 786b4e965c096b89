"""`for_each`: an entry whose name holds a placeholder, such as <reactor>, stands for one copy a value.

Angle brackets are the one pair that YAML takes unquoted everywhere, also inside [] and {}.
"""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Annotated

from pydantic import AfterValidator, Field

from estimand.config.document import Document
from estimand.config.fields import MisplacedError, Name, Place, Section
from estimand.config.yaml_document import MAX_FILE
from estimand.errors import suggestion

SECTIONS = ("connections", "tags", "sensors")
MAX_COPIES = 100_000
PLACEHOLDER = re.compile(r"<(\w+)>")


def _word(name: str) -> str:
    if not re.fullmatch(r"\w+", name):
        raise ValueError("write a word of letters, digits or '_', without the brackets, such as reactor")
    return name


class Repetition(Section):
    for_each: dict[Annotated[str, AfterValidator(_word)], Annotated[tuple[Name, ...], Field(min_length=1)]] = Field(
        default_factory=dict
    )
    """With reactor: [R1, R2], a connection, tag or sensor with <reactor> in its name is repeated for each value."""


def expand(document: Document, content: dict[str, object]) -> dict[str, object]:
    """The content with copies in place of their patterns. The document learns which lines they came from."""
    lists = Repetition.model_validate({"for_each": content.get("for_each", {})}).for_each
    if not lists:
        return content
    sections = {section: entries for section in SECTIONS if isinstance(entries := content.get(section), dict)}
    _check(sections, lists)
    return content | {section: _expanded(document, section, entries, lists) for section, entries in sections.items()}


def _words(name: str) -> list[str]:
    return list(dict.fromkeys(PLACEHOLDER.findall(name)))


def _texts(part: object, place: Place) -> Iterator[tuple[str, Place]]:
    if isinstance(part, dict):
        for key, value in part.items():
            yield key, (*place, key)
            yield from _texts(value, (*place, key))
    elif isinstance(part, list):
        for index, item in enumerate(part):
            yield "", (*place, index)
            yield from _texts(item, (*place, index))
    elif isinstance(part, str):
        yield part, place


def _check(sections: dict[str, dict[str, object]], lists: Mapping[str, tuple[str, ...]]) -> None:
    """Before anything is copied: each placeholder has a value, and the result is of a size to load."""
    longest = {word: max(map(len, values)) for word, values in lists.items()}
    copies = size = 0
    for section, entries in sections.items():
        for name, entry in entries.items():
            own = _words(name)
            count = math.prod(len(lists.get(word, ())) for word in own)
            copies += count if own else 0
            for text, place in _texts({name: entry}, (section,)):
                words = PLACEHOLDER.findall(text)
                for word in words:
                    if word not in lists:
                        raise MisplacedError(f"'for_each' has no '{word}'; {suggestion(word, lists)}", *place)
                    if word not in own:
                        raise MisplacedError(f"put <{word}> in the name '{name}' too, or write the value here", *place)
                size += count * (len(text) + 2 + sum(longest[word] for word in words))
                if copies > MAX_COPIES or size > MAX_FILE:
                    limit = f"{MAX_COPIES:,} entries or {MAX_FILE >> 20} MB"
                    raise MisplacedError(f"'for_each' would make over {limit}; split the config", section, name)


def _expanded(
    document: Document, section: str, entries: dict[str, object], lists: Mapping[str, tuple[str, ...]]
) -> dict[str, object]:
    made: dict[str, object] = {}
    patterns: dict[str, str] = {}
    for pattern, entry in entries.items():
        if not (words := _words(pattern)):
            made.setdefault(pattern, entry)
            continue
        for values in product(*(lists[word] for word in words)):
            chosen = dict(zip(words, values, strict=True))
            name = _filled_text(pattern, chosen)
            if name in patterns:
                message = f"'{name}' is already made from '{patterns[name]}'; change a name, or a value of 'for_each'"
                raise MisplacedError(message, section, pattern)
            patterns[name] = pattern
            copy, own = _filled(entry, chosen, (section, pattern)), entries.get(name, {})
            document.patterns[section, name] = pattern
            # An entry under the copy's own name overrides it, key by key.
            made[name] = copy | own if isinstance(copy, dict) and isinstance(own, dict) else own or copy
    return made


def _filled_text(text: str, chosen: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda found: chosen[found[1]], text)


def _filled(part: object, chosen: Mapping[str, str], place: Place) -> object:
    if isinstance(part, dict):
        filled = {_filled_text(key, chosen): _filled(value, chosen, (*place, key)) for key, value in part.items()}
        if len(filled) < len(part):
            raise MisplacedError(f"two keys here are the same for {', '.join(chosen.values())}; remove one", *place)
        return filled
    if isinstance(part, list):
        return [_filled(item, chosen, (*place, index)) for index, item in enumerate(part)]
    return _filled_text(part, chosen) if isinstance(part, str) else part
