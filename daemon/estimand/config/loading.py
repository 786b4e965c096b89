"""From a file or a dict to a Config, or to messages that name the place and the fix."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from estimand.config.advice import METHODS
from estimand.config.document import DictDocument, Document
from estimand.config.fields import ConfigError, Place
from estimand.config.for_each import expand
from estimand.config.protocols.dispatch import ALL_KEYS
from estimand.config.root import Config
from estimand.config.wiring import check_wiring
from estimand.config.yaml_document import YamlDocument
from estimand.errors import InputError, suggestion

MAX_FAULTS_SHOWN = 10
MESSAGES = {
    "model_type": "expected 'key: value' entries here",
    "model_attributes_type": "expected 'key: value' entries here",
    "dict_type": "expected 'key: value' entries here",
    "tuple_type": "expected a list here, such as [A, B]",
    "string_type": "expected one piece of text here",
    "float_parsing": "expected a number here, with a point for decimals",
}


def load_config(
    source: Path | Mapping[str, object], *, live: bool = False, sensors: bool = True, draft: bool = False
) -> Config:
    """With `live`, also require what it takes to reach the plant. Without `sensors`, advice alone will do.

    A `draft` needs neither.
    """
    document: Document
    if isinstance(source, Path):
        document = YamlDocument(source)
        folder = source.absolute().parent
        state = f"state/{source.stem}"
    else:
        document = DictDocument(source)
        folder = Path.cwd()
        state = "state"
    content = document.content
    try:
        if isinstance(content, dict):
            content = {"state": state} | expand(document, content)
        config = Config.model_validate(content, context={"folder": folder, "draft": draft})
        if sensors and not draft and not config.sensors:
            raise ConfigError("this config is for 'estimand advise' alone; add 'sensors' for this command")
        if live:
            check_wiring(config)
    except ConfigError as error:
        raise InputError(document.locate(error.place, str(error))) from None
    except ValidationError as error:
        faults = _once_per_pattern(_root_causes(error.errors()), document)
        lines = [document.locate(*explain(fault)) for fault in faults[:MAX_FAULTS_SHOWN]]
        if len(faults) > MAX_FAULTS_SHOWN:
            lines.append(f"and {len(faults) - MAX_FAULTS_SHOWN} more")
        raise InputError("\n".join(lines)) from None
    return config


def _root_causes(faults: list[ErrorDetails]) -> list[ErrorDetails]:
    """A misspelt key also leaves the right one missing, and a bad item leaves its list short."""
    misspelt = {fault["loc"][:-1] for fault in faults if fault["type"] == "extra_forbidden"}
    parents = {fault["loc"][:-1] for fault in faults}
    return [
        fault
        for fault in faults
        if not (fault["type"] == "missing" and fault["loc"][:-1] in misspelt)
        and not (fault["type"] == "too_short" and fault["loc"] in parents)
    ]


def _once_per_pattern(faults: list[ErrorDetails], document: Document) -> list[ErrorDetails]:
    """A fault in a pattern of `for_each` is in each of its copies."""
    first: dict[object, ErrorDetails] = {}
    for fault in faults:
        place = fault["loc"]
        written = (place[0], document.patterns[place[:2]], *place[2:]) if place[:2] in document.patterns else place
        first.setdefault((written, fault["msg"]), fault)
    return list(first.values())


def explain(fault: ErrorDetails) -> tuple[Place, str]:
    """Where a fault of pydantic's is, and what to tell the user."""
    place, context = fault["loc"], fault.get("ctx", {})
    if place[:1] == ("advice",):
        place = place[:2] + place[3:]  # pydantic puts the method after the entry's name
    match fault["type"]:
        case "extra_forbidden":
            return place, f"unknown key; {suggestion(str(place[-1]), _section_at(fault['loc'][:-1]).model_fields)}"
        case "union_tag_not_found":
            return place, f"add the key 'method': {' or '.join(METHODS)}"
        case "union_tag_invalid":
            return (*place, "method"), f"'{context['tag']}' is not a choice; {suggestion(context['tag'], METHODS)}"
        case "missing":
            return place, f"add the key '{place[-1]}'" if isinstance(place[-1], str) else "the list is too short"
        case "literal_error":
            choices = re.findall(r"'([^']*)'", context["expected"])
            return place, f"'{fault['input']}' is not a choice; {suggestion(str(fault['input']), choices)}"
        case "value_error":
            return (*place, *getattr(context["error"], "place", ())), str(context["error"])
    if fault["input"] is None:
        return place, "the value is missing; give one, or remove the key"
    return place, MESSAGES.get(
        fault["type"], fault["msg"].replace(" after validation", "").replace("Tuple", "The list")
    )


def _section_at(place: Place) -> type[BaseModel]:
    """The class that has the keys which are allowed at this place."""
    section: type[BaseModel] = Config
    if place[:1] == ("advice",):
        section, place = METHODS[str(place[2])], place[3:]
    keys = iter(place)
    for key in keys:
        annotation = section.model_fields[str(key)].annotation
        section = next(_sections_in(annotation))
        section = ALL_KEYS.get(section, section)
        if getattr(annotation, "__origin__", None) in (dict, tuple):
            next(keys)
    return section


def _sections_in(annotation: object) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for part in get_args(annotation):
        yield from _sections_in(part)
