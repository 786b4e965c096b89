"""From the rows of lab files to results."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.detection_limits import counted_as, split_sign
from estimand.history.notes import Notes, Origin, quoted
from estimand.history.tables import ReadContext, TagRows
from estimand.times import MICROSECONDS, format_time


@dataclass(frozen=True)
class LabFile:
    """What the lab's sources hold."""

    labs: list[LabResult]
    """In the order of their reported times, so a revision follows what it revises."""
    assumed_delay: set[str]
    """The tags for which `lab_delay` stood in for a reported time."""
    notes: list[str]
    """What could not be taken as written."""


class _Row(NamedTuple):
    lab: LabResult
    assumed: bool
    origin: Origin
    line: int


def gather_labs(parts: Iterable[TagRows], context: ReadContext, delay: Callable[[str], float]) -> LabFile:
    rows = [row for part in parts for row in _rows(part, context, delay(part.tag))]
    rows = list(_distinct(rows, context.notes))
    return LabFile([row.lab for row in rows], {row.lab.tag for row in rows if row.assumed}, context.notes.written())


def _rows(part: TagRows, context: ReadContext, delay: float) -> Iterator[_Row]:
    assert part.cells is not None
    reports = [math.nan] * len(part.times) if part.reported is None else part.reported.tolist()
    columns = part.lines.tolist(), part.times.tolist(), reports, part.values.tolist(), part.cells
    for line, sampled, reported, number, cell in zip(*columns, strict=True):
        value, remark = _result(cell.strip(), number, context.settings.below_limit)
        if remark:
            context.notes.add(part.origin, f"{part.tag} {quoted(cell)} {remark}", [line])
        if value is None:
            continue
        if reported < sampled:
            raise InputError(
                f"{part.origin.at(line)}: reported at {format_time(reported)}, before it was sampled at "
                f"{format_time(sampled)}; mend the wrong time, or empty the reported one"
            )
        if assumed := math.isnan(reported):
            reported = round((sampled + delay) * MICROSECONDS) / MICROSECONDS
        yield _Row(LabResult(part.tag, sampled, reported, value), assumed, part.origin, line)


def _result(cell: str, number: float, below_limit: str) -> tuple[float | None, str]:
    if math.isnan(number):
        return None, "is not a number, or is marked bad; left out"
    if cell[0] == "(":
        return None, "could be negative or provisional; left out"
    sign, _ = split_sign(cell)
    if (value := counted_as(sign, number, below_limit)) is None:
        return None, "is below a limit; left out"
    if value != number:
        return value, f"is taken as {value:g}, half the limit; 'files.below_limit' decides"
    return value, f"is taken as the limit, {value:g}" if sign else ""


def _distinct(rows: list[_Row], notes: Notes) -> Iterator[_Row]:
    """Drop a result that repeats the current one; any other value is a revision."""
    stated = {row.lab._replace(reported=0) for row in rows if not row.assumed}
    current: dict[tuple[str, float], LabResult] = {}
    seen: set[LabResult] = set()
    for row in sorted(rows, key=lambda row: (row.lab.reported, row.lab.sampled, row.lab.tag)):
        lab = row.lab
        before = current.get((lab.tag, lab.sampled))
        if lab in seen or (row.assumed and lab._replace(reported=0) in stated):
            continue
        seen.add(lab)
        if before and before.value == lab.value:
            continue
        if before and before.reported == lab.reported:
            notes.add(row.origin, f"{lab.tag} has another value for the same times; the later row stands", [row.line])
        current[lab.tag, lab.sampled] = lab
        yield row
