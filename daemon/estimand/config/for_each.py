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
from estimand.config.fields import ConfigError, Name, Place, Section
from estimand.config.yaml_document import MAX_FILE_BYTES
from estimand.errors import suggestion

SECTIONS = ("connections", "tags", "sensors")
MAX_COPIES = 100_000
PLACEHOLDER = re.compile(r"<(\w+)>")


def _placeholder_name(name: str) -> str:
    if not re.fullmatch(r"\w+", name):
        raise ValueError("write a word of letters, digits or '_', without the brackets, such as reactor")
    return name


class ForEach(Section):
    """The `for_each` section alone, which is read before all others."""

    for_each: dict[
        Annotated[str, AfterValidator(_placeholder_name)], Annotated[tuple[Name, ...], Field(min_length=1)]
    ] = Field(default_factory=dict)
    """With reactor: [R1, R2], a connection, tag or sensor with <reactor> in its name is repeated for each value."""


def expand(document: Document, content: dict[str, object]) -> dict[str, object]:
    """The content with copies in place of their patterns. The document learns which lines they came from."""
    value_lists = ForEach.model_validate({"for_each": content.get("for_each", {})}).for_each
    if not value_lists:
        return content
    sections = {section: entries for section in SECTIONS if isinstance(entries := content.get(section), dict)}
    _check_patterns(sections, value_lists)
    return content | {
        section: _expand_section(document, section, entries, value_lists) for section, entries in sections.items()
    }


def _placeholders(name: str) -> list[str]:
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


def _check_patterns(sections: dict[str, dict[str, object]], value_lists: Mapping[str, tuple[str, ...]]) -> None:
    """Before anything is copied: each placeholder has a value, and the result is of a size to load."""
    longest = {placeholder: max(map(len, values)) for placeholder, values in value_lists.items()}
    copies = 0
    size = 0
    for section, entries in sections.items():
        for name, entry in entries.items():
            own = _placeholders(name)
            count = math.prod(len(value_lists.get(placeholder, ())) for placeholder in own)
            copies += count if own else 0
            for text, place in _texts({name: entry}, (section,)):
                placeholders = PLACEHOLDER.findall(text)
                for placeholder in placeholders:
                    if placeholder not in value_lists:
                        raise ConfigError(
                            f"'for_each' has no '{placeholder}'; {suggestion(placeholder, value_lists)}", *place
                        )
                    if placeholder not in own:
                        raise ConfigError(
                            f"put <{placeholder}> in the name '{name}' too, or write the value here", *place
                        )
                size += count * (len(text) + 2 + sum(longest[placeholder] for placeholder in placeholders))
                if copies > MAX_COPIES or size > MAX_FILE_BYTES:
                    limit = f"{MAX_COPIES:,} entries or {MAX_FILE_BYTES >> 20} MB"
                    raise ConfigError(f"'for_each' would make over {limit}; split the config", section, name)


def _expand_section(
    document: Document, section: str, entries: dict[str, object], value_lists: Mapping[str, tuple[str, ...]]
) -> dict[str, object]:
    expanded: dict[str, object] = {}
    patterns: dict[str, str] = {}
    for pattern, entry in entries.items():
        if not (placeholders := _placeholders(pattern)):
            expanded.setdefault(pattern, entry)
            continue
        for values in product(*(value_lists[placeholder] for placeholder in placeholders)):
            chosen = dict(zip(placeholders, values, strict=True))
            name = _substitute_text(pattern, chosen)
            if name in patterns:
                message = f"'{name}' is already made from '{patterns[name]}'; change a name, or a value of 'for_each'"
                raise ConfigError(message, section, pattern)
            patterns[name] = pattern
            copy = _substitute(entry, chosen, (section, pattern))
            override = entries.get(name, {})
            document.patterns[section, name] = pattern
            # An entry under the copy's own name overrides it, key by key.
            if isinstance(copy, dict) and isinstance(override, dict):
                expanded[name] = copy | override
            else:
                expanded[name] = override or copy
    return expanded


def _substitute_text(text: str, chosen: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda found: chosen[found[1]], text)


def _substitute(part: object, chosen: Mapping[str, str], place: Place) -> object:
    if isinstance(part, dict):
        filled = {
            _substitute_text(key, chosen): _substitute(value, chosen, (*place, key)) for key, value in part.items()
        }
        if len(filled) < len(part):
            raise ConfigError(f"two keys here are the same for {', '.join(chosen.values())}; remove one", *place)
        return filled
    if isinstance(part, list):
        return [_substitute(item, chosen, (*place, index)) for index, item in enumerate(part)]
    return _substitute_text(part, chosen) if isinstance(part, str) else part
