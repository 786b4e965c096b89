"""The text of the config that `estimand init` writes."""

import json
import re
from collections.abc import Iterable

from estimand.config.files import Files
from estimand.times import format_duration
from estimand.training.suggest_batch import BatchTags
from estimand.training.suggest_config import ConfigSuggestion, SensorSuggestion
from estimand.training.support import Period, describe
from estimand.words import printable

SCHEMA_FILE = "estimand.schema.json"
MAX_NAMED = 40


def scalar(text: str) -> str:
    """In quotes wherever any YAML reader might take it for something other than this text."""
    plain = re.fullmatch(r"[A-Za-z_][\w./-]*", text) and not re.fullmatch(
        r"(?i)null|true|false|yes|no|on|off|y|n", text
    )
    return text if plain else json.dumps(text, ensure_ascii=False).replace("\ufffd", r"\uFFFD")


def wrapped(start: str, items: Iterable[str], indent: str, width: int) -> list[str]:
    """Items with commas between, on lines that break only between them."""
    lines = [start]
    for index, item in enumerate(items):
        if index:
            lines[-1] += ","
        if not index and start.endswith("["):
            lines[-1] += item
        elif len(lines[-1]) + len(item) + 2 > width:
            lines.append(indent + item)
        else:
            lines[-1] += f" {item}"
    return lines


def left_out_lines(suggested: ConfigSuggestion, margin: str, max_names: int) -> list[str]:
    lines = []
    for why, names in list(suggested.left_out.items())[:MAX_NAMED]:
        names = [printable(name)[:200] for name in dict.fromkeys(names)]
        if len(names) > max_names:
            names = [*names[:max_names], f"and {len(names) - max_names} more"]
        lines += wrapped(f"{margin}{why}:", names, margin + "  ", 80)
    return lines


def sensor_names(sensors: list[SensorSuggestion]) -> list[str]:
    """After the labs. A name is a folder too, and an input of the same name would mean that sensor."""
    taken = {tag for sensor in sensors for tag in sensor.inputs}
    names: list[str] = []
    for sensor in sensors:
        name = stem = re.sub(r"\W+", "_", sensor.lab.casefold()).strip("_")[:60] or "quality"
        count = 1
        while name in taken:
            count += 1
            name = f"{stem}_{count}"
        taken.add(name)
        names.append(name)
    return names


def draft(
    suggested: ConfigSuggestion, zone: str | None, files: Files, assumed_delay: set[str], *, rows_have_no_times: bool
) -> str:
    lines = [
        f"# yaml-language-server: $schema={SCHEMA_FILE}",
        "# Written by `estimand init`. It fits as it stands.",
        "",
    ]
    if zone:
        lines += [f"timezone: {scalar(zone)}  # for stamps without an offset", ""]
    if settings := files.model_dump(exclude_defaults=True):
        lines.append("files:  # what the exports leave open")
        for key, value in settings.items():
            lines.append(f"  {key}: {_value(value)}")
        lines.append("")
    names = sensor_names(suggested.sensors)
    lines.append("sensors:")
    for index, (name, sensor) in enumerate(zip(names, suggested.sensors, strict=True)):
        lines.append(f"  {scalar(name)}:")
        lines += _inputs(suggested.sensors, index)
        lines.append(f"    lab: {scalar(sensor.lab)}  # about {sensor.results} usable results")
        meaning = (
            "the time between rows, which the files do not give" if rows_have_no_times else "how often to estimate"
        )
        comment = "" if index else f"  # {meaning}"
        lines.append(f"    every: {sensor.every}{comment}")
        if suggested.batch:
            lines.append(f"    batch: {_batch(suggested.batch)}")
        lines += _knowledge(sensor)
        if not index:
            lines.append("    # limits: [0, none]  # what the quality can physically be")
            lines += ["    # outputs:", f"    #   - {{connection: broker, topic: {scalar(f'estimates/{name}')}}}"]
    if suggested.left_out:
        lines += ["", "# Left out:", *left_out_lines(suggested, "#   ", MAX_NAMED)]
    return "\n".join(lines + _hints(suggested.sensors[0], suggested.batch, assumed_delay)) + "\n"


def unit_words(batch: BatchTags | None) -> str:
    """Such as "with the batch id LOT"."""
    if not batch:
        return "for a continuous unit"
    tags = (("batch id", batch.id), ("batch age", batch.age), ("phase", batch.phase))
    return "with " + " and ".join(f"the {role} {printable(tag)}" for role, tag in tags if tag)


def _value(value: str | bool | Iterable[str]) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return scalar(value) if isinstance(value, str) else _list(value)


def _batch(batch: BatchTags) -> str:
    entries = [f"id: {scalar(batch.id)}"] if batch.id else []
    if batch.age and batch.age_unit:
        entries += [f"age: {scalar(batch.age)}", f"age_unit: {format_duration(batch.age_unit)}"]
    if batch.phase:
        entries.append(f"phase: {scalar(batch.phase)}")
    return f"{{{', '.join(entries)}}}"


def _knowledge(sensor: SensorSuggestion) -> list[str]:
    lines = []
    if sensor.running:
        lines.append(f"    running: {scalar(sensor.running.formula)}  # otherwise the unit is down")
    if sensor.grade:
        lines.append(f"    grade: {scalar(sensor.grade)}  # each of its values has its own offset")
    for tag, delay in sensor.analysers:
        if delay is not None:
            setting = f"analyser: {{tag: {scalar(tag)}, delay: {format_duration(delay)}}}"
            lines.append(f"    # {setting}  # check the delay, from the draw to the result")
    return lines


def findings(sensor: SensorSuggestion, unlike_any_lab: list[Period]) -> list[str]:
    """What to tell the user of one sensor."""
    lines = []
    if running := sensor.running:
        lines.append(f"Down from {describe(running.stops)}, so the config has 'running: {running.formula}'.")
    if unlike_any_lab:
        lines.append(f"Down, or unlike it was at any lab result: {describe(unlike_any_lab)}. A fit leaves that out.")
    if sensor.grade:
        lines.append(f"{sensor.grade} is its grade: its values last and come back, and each gets its own offset.")
    for tag, _ in sensor.analysers:
        if tag in sensor.inputs:
            lines.append(f"The input {tag} reads like the lab. If it is an analyser, name it under 'analyser' instead.")
        else:
            lines.append(f"{tag} looks like an analyser. To use it, turn on the config's 'analyser' line.")
    return lines


def _list(items: Iterable[str]) -> str:
    return f"[{', '.join(map(scalar, items))}]"


def _inputs(sensors: list[SensorSuggestion], index: int) -> list[str]:
    inputs = sensors[index].inputs
    alike = [other for other, sensor in enumerate(sensors) if sensor.inputs == inputs]
    anchor = f"inputs{alike[0] + 1 if alike[0] else ''}"
    if index != alike[0]:
        return [f"    inputs: *{anchor}"]
    start = f"    inputs: &{anchor} [" if len(alike) > 1 else "    inputs: ["
    lines = wrapped(start, map(scalar, inputs), " " * 6, 100)
    return [*lines[:-1], lines[-1] + "]"]


def _hints(sensor: SensorSuggestion, batch: BatchTags | None, assumed_delay: set[str]) -> list[str]:
    delay_hint, delay_setting = [], ""
    if sensor.lab in assumed_delay:
        delay_hint = [
            "# The labs have no 'reported' time, so each is taken to come 4h after its sample: see lab_delay."
        ]
        delay_setting = ", lab_delay: 4h"
    return [
        "",
        "# To go live, say where each input and lab is.",
        "# With the connections in place, `estimand check CONFIG --browse` lists their nodes and topics.",
        *delay_hint,
        "# connections:",
        '#   dcs: {url: "opc.tcp://dcs.example:4840"}',
        '#   broker: {url: "mqtts://broker.example", username: estimand, password_file: broker.secret}',
        "# tags:",
        *(
            f"#   {scalar(tag)}: {{connection: dcs, node: {scalar(f'nsu=urn:plant;s={tag}')}}}"
            for tag in filter(None, [sensor.inputs[0], *([batch.id, batch.age, batch.phase] if batch else [])])
        ),
        f"#   {scalar(sensor.lab)}: {{connection: broker, topic: lab/results{delay_setting}}}",
    ]
