"""From the rows of lab files to results.

Rows that share their sample and report time are replicates, and count once, as their mean. A later report revises. A
value that a historian has held from row to row counts once too (`held_values.py`).
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from statistics import fmean
from typing import NamedTuple

import numpy as np

from estimand.engine.types import LabResult
from estimand.history.detection_limits import counted_as, split_sign
from estimand.history.held_values import held_rows
from estimand.history.notes import Notes, Origin, RowError, quoted
from estimand.history.read_context import ReadContext
from estimand.history.tag_rows import TagRows
from estimand.history.timeline import Timeline
from estimand.notation.numbers import TRUTHS
from estimand.times import MICROSECONDS, format_time

MIN_FILLED_DOWN = 0.75  # in a table of batches, a column with fewer repeats is a coarse measurement, not a held assay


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
    rejected: bool

    @property
    def result(self) -> tuple[str, float, float | None]:
        """The same in every report of one value for one sample."""
        return self.lab.tag, self.lab.sampled, self.lab.value


def gather_labs(
    parts: Iterable[TagRows], context: ReadContext, delay: Callable[[str], float], *, keep_repeats: bool = False
) -> LabFile:
    """A later report that only repeats a sample's value is left out, unless `keep_repeats`."""
    rows = [row for part in parts for row in _rows(part, context, delay(part.tag))]
    rows = _without_rejected(rows, context.notes)
    least_held = 0.0
    if context.timeline and context.timeline.made_up:
        rows, least_held = _with_final_results_once(rows, context.timeline, context.notes), MIN_FILLED_DOWN
    rows = _without_held_values(rows, least_held, context.notes)
    reports = _reports(rows, context.notes)
    rows = list(reports if keep_repeats else _without_repeats(reports))
    return LabFile([row.lab for row in rows], {row.lab.tag for row in rows if row.assumed}, context.notes.written())


def _rows(part: TagRows, context: ReadContext, delay: float) -> Iterator[_Row]:
    assert part.cells is not None
    reports = [math.nan] * len(part.times) if part.reported is None else part.reported.tolist()
    assert part.rejected is not None
    columns = (
        part.lines.tolist(),
        part.times.tolist(),
        reports,
        part.values.tolist(),
        part.cells,
        part.rejected.tolist(),
    )
    for line, sampled, reported, number, cell, rejected in zip(*columns, strict=True):
        value, remark = _result(cell.strip(), number, context.settings.below_limit)
        if rejected:
            remark = "is rejected or cancelled; left out"
        if remark:
            context.notes.add(part.origin, f"{part.tag} {quoted(cell)} {remark}", [line])
        if value is None:
            continue
        if reported < sampled and not rejected:
            raise RowError(
                part.origin,
                line,
                f"reported at {format_time(reported)}, before it was sampled at "
                f"{format_time(sampled)}; mend the wrong time, or empty the reported one",
            )
        if assumed := math.isnan(reported):
            reported = round((sampled + delay) * MICROSECONDS) / MICROSECONDS
        yield _Row(LabResult(part.tag, sampled, reported, value), assumed, part.origin, line, rejected)


def _result(cell: str, number: float, below_limit: str) -> tuple[float | None, str]:
    if math.isnan(number) or cell.lower() in TRUTHS:  # a spreadsheet's formula gives FALSE where it has no result
        return None, "is not a number, or is marked bad; left out"
    if cell[0] == "(":
        return None, "could be negative or provisional; left out"
    sign, _ = split_sign(cell)
    if (value := counted_as(sign, number, below_limit)) is None:
        return None, "is below a limit; left out"
    if value != number:
        return value, f"is taken as {value:g}, half the limit; 'files.below_limit' decides"
    return value, f"is taken as the limit, {value:g}" if sign else ""


def _without_rejected(rows: list[_Row], notes: Notes) -> list[_Row]:
    """A rejection also withdraws the same result where an earlier report or an earlier file has it."""
    files = {origin: number for number, origin in enumerate(dict.fromkeys(row.origin for row in rows))}

    def withdraws(rejection: _Row, row: _Row) -> bool:
        if rejection.assumed or row.assumed or rejection.lab.reported == row.lab.reported:
            return files[rejection.origin] > files[row.origin]
        return rejection.lab.reported > row.lab.reported

    rejections: dict[tuple[str, float, float | None], list[_Row]] = {}
    for row in rows:
        if row.rejected:
            rejections.setdefault(row.result, []).append(row)
    kept = []
    for row in (row for row in rows if not row.rejected):
        if any(withdraws(rejection, row) for rejection in rejections.get(row.result, ())):
            notes.add(row.origin, f"{row.lab.tag} was rejected or cancelled later; left out", [row.line])
        else:
            kept.append(row)
    return kept


def _with_final_results_once(rows: list[_Row], timeline: Timeline, notes: Notes) -> list[_Row]:
    """A table of batches may repeat each one's final quality in all of its rows."""
    batches = list(timeline.made_up.values())
    starts = [batch.start for batch in batches]
    by_tag: dict[str, dict[int, list[_Row]]] = {}
    for row in rows:
        by_tag.setdefault(row.lab.tag, {}).setdefault(bisect_right(starts, row.lab.sampled) - 1, []).append(row)
    finals: dict[str, list[_Row]] = {}
    for tag, by_batch in by_tag.items():
        is_constant = all(len({row.lab.value for row in own}) == 1 for own in by_batch.values())
        if not is_constant or min(len({row.lab.sampled for row in own}) for own in by_batch.values()) == 1:
            continue
        for number, (first, *_) in by_batch.items():
            end, delay = batches[number].end, first.lab.reported - first.lab.sampled
            finals.setdefault(tag, []).append(first._replace(lab=first.lab._replace(sampled=end, reported=end + delay)))
        notes.add(first.origin, f"{tag} is the same throughout each batch, and is taken as its final result")
    return [row for row in rows if row.lab.tag not in finals] + list(chain(*finals.values()))


def _without_held_values(rows: list[_Row], least_held: float, notes: Notes) -> list[_Row]:
    """A tag keeps all its rows if under the share `least_held` of them are held."""
    by_tag: dict[str, dict[float, _Row]] = {}
    for row in rows:
        by_tag.setdefault(row.lab.tag, {})[row.lab.sampled] = row
    dropped: set[tuple[str, float]] = set()
    for tag, by_time in by_tag.items():
        times = np.array(sorted(by_time))
        held = held_rows(times, np.array([by_time[time].lab.value for time in times]))
        if held.mean() < least_held:
            continue
        note = (
            f"{tag} holds its value from row to row, as a historian exports an analyser; "
            f"its {len(times)} rows count as {np.count_nonzero(~held)} results, each at its first row"
        )
        for time in times[held].tolist():
            notes.add(by_time[time].origin, note, [by_time[time].line])
            dropped.add((tag, time))
    return [row for row in rows if (row.lab.tag, row.lab.sampled) not in dropped]


def _reports(rows: list[_Row], notes: Notes) -> Iterator[_Row]:
    """One row for each report of a sample, the earliest first."""

    def report(row: _Row) -> tuple[float, float, str]:
        return row.lab.reported, row.lab.sampled, row.lab.tag

    stated = {row.result for row in rows if not row.assumed}
    rows = [row for row in rows if not (row.assumed and row.result in stated)]
    for _, same_report in groupby(sorted(rows, key=report), key=report):
        yield _mean_of_replicates(list(same_report), notes)


def _without_repeats(reports: Iterable[_Row]) -> Iterator[_Row]:
    current: dict[tuple[str, float], float | None] = {}
    for row in reports:
        tag, sampled, value = row.result
        if current.get((tag, sampled)) != value:
            current[tag, sampled] = value
            yield row


def _mean_of_replicates(rows: list[_Row], notes: Notes) -> _Row:
    """Equal values count once, since overlapping exports repeat them."""
    last = rows[-1]
    values = {row.lab.value for row in rows if row.lab.value is not None}
    if len(values) == 1:
        return rows[0]
    in_last_file = {row.lab.value for row in rows if row.origin == last.origin and row.lab.value is not None}
    in_other_files = {row.lab.value for row in rows if row.origin != last.origin}
    # Without report times, only the order of the files tells a revision from a replicate.
    if last.assumed and in_other_files and not (in_last_file <= in_other_files or in_last_file == values):
        values = in_last_file
        notes.add(last.origin, f"{last.lab.tag} has another value in an earlier file; this one stands", [last.line])
    if len(values) > 1:
        note = f"{last.lab.tag} has several values for the same times; they count once, as their mean"
        notes.add(last.origin, note, [row.line for row in rows if row.origin == last.origin])
    return last._replace(lab=last.lab._replace(value=fmean(values)))
