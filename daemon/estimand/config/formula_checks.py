"""The checks of a config's formulas that need more than the formula itself."""

import re
from collections.abc import Collection, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter

from estimand.config.connections import Tag
from estimand.config.fields import ConfigError, Place
from estimand.config.formula import Formula, parse_formula
from estimand.config.sensors import FORMULA_KEYS, SensorConfig

MAX_CALCULATED_TAGS = 1000  # behind one sensor
QUOTED = re.compile(r"`[^`]*`|\"[^\"]*\"|'[^']*'")
HYPHENATED = re.compile(r"\w+(?:-\w+)+")


def resolve_formulas(tags: Mapping[str, Tag], sensors: Mapping[str, SensorConfig]) -> None:
    """Check them all, and tell each sensor the calculated tags and the text tags that it may need."""
    calculated = {name: parse_formula(tag.formula) for name, tag in tags.items() if tag.formula}
    formulas = dict(_all_formulas(calculated, sensors))
    texts = {name for formula in formulas.values() for name in formula.text_names}
    for sensor in sensors.values():
        texts.update(filter(None, [sensor.grade, sensor.phase, sensor.batch.id if sensor.batch else None]))
    known_names = {*tags, *sensors, *(name for sensor in sensors.values() for name in sensor.inputs)}
    for place, formula in formulas.items():
        try:
            formula.check_text_use(texts)
            _check_hyphens(formula, known_names)
        except ValueError as error:
            raise ConfigError(str(error), *place) from None
    try:
        TopologicalSorter({name: formula.names for name, formula in calculated.items()}).prepare()
    except CycleError as error:
        cycle = error.args[1]
        raise ConfigError(f"it is calculated from itself ({' -> '.join(cycle)})", "tags", cycle[0], "formula") from None
    for name in texts & calculated.keys():
        raise ConfigError(f"a formula gives a number, but '{name}' is used as text or a code", "tags", name, "formula")
    for name, sensor in sensors.items():
        _resolve(name, sensor, tags, texts, sensors)


def _all_formulas(
    calculated: Mapping[str, Formula], sensors: Mapping[str, SensorConfig]
) -> Iterator[tuple[Place, Formula]]:
    for name, formula in calculated.items():
        yield ("tags", name, "formula"), formula
    for name, sensor in sensors.items():
        for key in FORMULA_KEYS:
            if text := getattr(sensor, key):
                yield ("sensors", name, key), parse_formula(text)


def _check_hyphens(formula: Formula, known_names: Collection[str]) -> None:
    """TI-101 would read as the tag TI, less 101."""
    unquoted = QUOTED.sub(lambda found: " " * len(found[0]), formula.text)
    for found in HYPHENATED.finditer(unquoted):
        if found[0] in known_names:
            raise formula.mistake(found.start(), f"write `{found[0]}` for that tag, or spaces around a minus sign")


def _resolve(
    name: str, sensor: SensorConfig, tags: Mapping[str, Tag], texts: set[str], sensors: Collection[str]
) -> None:
    unread = [*sensor.inputs, *(operand for text in sensor.formulas.values() for operand in parse_formula(text).names)]
    unread += [sensor.analyser.tag] if sensor.analyser else []
    reached = set(filter(None, [sensor.grade, sensor.phase]))
    own: dict[str, Tag] = {}
    while unread:
        tag = unread.pop()
        if tag in tags and tag not in own and (text := tags[tag].formula):
            own[tag] = tags[tag]
            unread += parse_formula(text).names
        reached.add(tag)
        if len(own) > MAX_CALCULATED_TAGS:
            raise ConfigError(f"a sensor reads at most {MAX_CALCULATED_TAGS} calculated tags", "sensors", name)
    for tag in filter(None, [sensor.lab, *(sensor.batch.tags if sensor.batch else ())]):
        if tag in tags and tags[tag].formula:
            raise ConfigError(f"'{tag}' is a lab or a batch tag, so it cannot be calculated", "tags", tag, "formula")
    if sensor.lab in reached:
        raise ConfigError(
            f"'{sensor.lab}' is this sensor's lab, so its formulas cannot read it", "sensors", name, "lab"
        )
    if sensor.batch and sensor.batch.id in reached - set(sensor.inputs):
        message = f"'{sensor.batch.id}' is this sensor's batch id, so it is no grade and no part of a formula"
        raise ConfigError(message, "sensors", name, "batch")
    for tag in reached & texts & set(sensors):
        raise ConfigError(f"'{tag}' is a sensor, which gives a number and no text or code", "sensors", name)
    sensor.resolve(own, reached & texts)
