"""From the rows of lab files to results."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from estimand.engine.types import LabResult
from estimand.errors import InputError
from estimand.history.detection_limits import counted_as, split_sign
from estimand.history.notes import Notes, quoted
from estimand.history.tables import Job, TagRows
from estimand.times import MICROSECONDS, format_time


@dataclass(frozen=True)
class LabFile:
    labs: list[LabResult]
    """In the order of their reported times, so a revision follows what it revises."""
    assumed_delay: set[str]
    """The tags for which `lab_delay` stood in for a reported time."""
    notes: list[str]
    """What could not be taken as written."""


class _Row(NamedTuple):
    lab: LabResult
    assumed: bool
    source: str
    line: int


def gather_labs(tracks: Iterable[TagRows], job: Job, delay: Callable[[str], float]) -> LabFile:
    rows = [row for track in tracks for row in _rows(track, job, delay(track.tag))]
    rows = list(_distinct(rows, job.notes))
    return LabFile([row.lab for row in rows], {row.lab.tag for row in rows if row.assumed}, job.notes.written())


def _rows(track: TagRows, job: Job, delay: float) -> Iterator[_Row]:
    assert track.cells is not None
    reports = [math.nan] * len(track.times) if track.reported is None else track.reported.tolist()
    columns = track.lines.tolist(), track.times.tolist(), reports, track.values.tolist(), track.cells
    for line, sampled, reported, number, cell in zip(*columns, strict=True):
        value, remark = _result(cell.strip(), number, job.settings.below_limit)
        if remark:
            job.notes.add(track.source, f"{track.tag} {quoted(cell)} {remark}", [line])
        if value is None:
            continue
        if reported < sampled:
            raise InputError(
                f"{track.source}, line {line}: reported at {format_time(reported)}, before it was sampled at "
                f"{format_time(sampled)}; mend the wrong time, or empty the reported one"
            )
        if assumed := math.isnan(reported):
            reported = round((sampled + delay) * MICROSECONDS) / MICROSECONDS
        yield _Row(LabResult(track.tag, sampled, reported, value), assumed, track.source, line)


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
    """Drop a result that repeats the standing one; any other value is a revision."""
    stated = {row.lab._replace(reported=0) for row in rows if not row.assumed}
    standing: dict[tuple[str, float], LabResult] = {}
    seen: set[LabResult] = set()
    for row in sorted(rows, key=lambda row: (row.lab.reported, row.lab.sampled, row.lab.tag)):
        lab = row.lab
        before = standing.get((lab.tag, lab.sampled))
        if lab in seen or (row.assumed and lab._replace(reported=0) in stated):
            continue
        seen.add(lab)
        if before and before.value == lab.value:
            continue
        if before and before.reported == lab.reported:
            notes.add(row.source, f"{lab.tag} has another value for the same times; the later row stands", [row.line])
        standing[lab.tag, lab.sampled] = lab
        yield row
