"""The rows of `estimand check`, and the lines of a config that read them."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence

import yaml

from estimand.config.fields import MAX_NAME
from estimand.links.types import Probe
from estimand.times import format_duration, format_time
from estimand.words import printable

MAX_VALUE = 32
_NEEDS_NO_QUOTES = re.compile(r"[A-Za-z_][\w./-]*", re.ASCII)


def probe_table(rows: Sequence[Probe], clock: str) -> Iterator[str]:
    """Never wrapped or cut, so that an address can be copied."""
    now = time.time()
    lines = [["Name", "Type", "Value", "Age" if clock == "wall" else "Stamp", "Access", "Address"]]
    for row in rows:
        value = f"{row.value:.6g}" if isinstance(row.value, float) else "" if row.value is None else str(row.value)
        age = ""
        if row.stamp:  # the data clock's stamps need be nowhere near today
            age = format_duration(round(now - row.stamp)) if clock == "wall" else format_time(round(row.stamp))
        cells = row.name, row.type, value[:MAX_VALUE], age, row.access, row.address
        lines.append([printable(cell) or "-" for cell in cells])
    widths = [min(max(map(len, column)), 60) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "  ".join([*(cell.ljust(width) for cell, width in zip(line[:-1], widths, strict=False)), line[-1]])


def note_lines(rows: Sequence[Probe]) -> Iterator[str]:
    """One line for all the tags with the same note."""
    names_by_note: dict[str, list[str]] = {}
    for row in rows:
        if row.note:
            names_by_note.setdefault(row.note, []).append(row.name)
    for note, names in names_by_note.items():
        yield printable(f"{', '.join(names)}: {note}")


def tag_lines(rows: Sequence[Probe], connection: str, taken: set[str]) -> Iterator[str]:
    """Entries for `tags`, as YAML. `taken` has the names that are in use, and gains these."""
    for row in rows:
        if row.keys:
            stem = name = printable(row.name).strip()[: MAX_NAME - 8] or "tag"
            number = 1
            while name in taken or name == "<<":
                number += 1
                name = f"{stem}_{number}"
            taken.add(name)
            yield f"{_flow(name)}: {_flow({'connection': connection, **row.keys})}"


def _flow(part: object) -> str:
    if isinstance(part, Mapping):
        return "{" + ", ".join(f"{_flow(key)}: {_flow(value)}" for key, value in part.items()) + "}"
    if isinstance(part, (list, tuple)):
        return "[" + ", ".join(map(_flow, part)) + "]"
    text = str(part)
    if not isinstance(part, str) or (_NEEDS_NO_QUOTES.fullmatch(text) and yaml.safe_load(text) == text):
        return text
    # The config's reader takes an unusual space for a plain one, unless it is escaped.
    return yaml.safe_dump(text, default_style='"', allow_unicode=text.isprintable(), width=float("inf")).strip()
