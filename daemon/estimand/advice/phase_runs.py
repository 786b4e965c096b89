"""Which phase each past batch was in, and when, by the control system's phase tag."""

from typing import NamedTuple

import numpy as np

from estimand.engine.scan_table import runs
from estimand.engine.types import text_key
from estimand.history.series import Series
from estimand.models.basis import Array, Indices
from estimand.offline.from_history import FlaggedSeries

MAX_LAG_SCANS = 2  # by which the phase tag may lead or trail the batch tag, or be lost around a change
EMPTY = text_key("")


class PhaseRun(NamedTuple):
    """An unbroken stay in one phase, between two batch ages."""

    name: str
    start: float
    end: float


class BatchPhases(NamedTuple):
    """What the phase tag tells of one batch."""

    runs: tuple[PhaseRun, ...]
    lost_share: float
    change_unseen: bool
    """The tag was lost while the phase changed, so the time within the next phase is unknown."""


def longest_silence(series: Series) -> float:
    """After which the tag counts as lost. One that is logged on change is silent through a phase of any length."""
    if np.count_nonzero(series.values[1:] == series.values[:-1]) <= len(series) / 2:
        return np.inf
    return 1.5 * float(np.quantile(np.diff(series.times), 0.9))


def read_phases(
    series: Series, stale_after: float, every: float, scans: list[tuple[Array, Array]]
) -> list[BatchPhases]:
    """`scans` holds each batch's scan times and ages."""
    keys = {value: text_key(value) for value in set(series.values.tolist()) if value is not None}
    # The last entry, lost, is that of the scans before the first sample.
    names = np.array([*(keys.get(value, "") for value in series.values.tolist()), ""], dtype=object)
    fresh_until = np.append(series.times + stale_after, -np.inf)
    if isinstance(series, FlaggedSeries):
        fresh_until[:-1][series.report_by_exception] = np.inf

    def at(times: Array) -> np.ndarray:
        newest = series.times.searchsorted(times, "right") - 1
        return np.where(times <= fresh_until[newest], names[newest], "")

    by_batch = []
    for times, ages in scans:
        own, (before, after) = at(times), at(np.array([times[0] - every, times[-1] + every]))
        inside = _without_leftovers(own, before, after)
        by_batch.append((own[inside], np.append(ages, ages[-1] + every)[inside.start : inside.stop + 1]))
    # An empty cell and the number 0 are read alike. They are a phase if most batches have it, and else a loss.
    if 2 * sum(EMPTY in own for own, _ in by_batch) < len(by_batch):
        by_batch = [(np.where(own == EMPTY, "", own), edges) for own, edges in by_batch]
    return [_phases(own, edges) for own, edges in by_batch]


def last_known(values: np.ndarray, known: Indices) -> np.ndarray:
    """Outside the rows `known`, the last known value stands in, or the first where there is none yet."""
    return np.asarray(values[known[(known.searchsorted(np.arange(len(values)), "right") - 1).clip(0)]])


def _without_leftovers(names: np.ndarray, before: str, after: str) -> slice:
    """The phase of the time between batches may overlap a batch's first or last scans."""
    stays = runs(names)
    first, last = stays[0], stays[-1]
    if len(stays) > 1 and first.stop <= MAX_LAG_SCANS and names[0] == before:
        stays = stays[1:]
    if len(stays) > 1 and last.stop - last.start <= MAX_LAG_SCANS and names[-1] == after:
        stays = stays[:-1]
    return slice(stays[0].start, stays[-1].stop)


def _phases(names: np.ndarray, edges: Array) -> BatchPhases:
    """`names` is empty text where the tag is lost; there the last phase holds."""
    known = np.flatnonzero(names != "")
    if not len(known):
        return BatchPhases((), 1.0, True)
    changes = names[known[1:]] != names[known[:-1]]
    unseen = max(known[0], (np.diff(known)[changes] - 1).max(initial=0)) > MAX_LAG_SCANS
    held = last_known(names, known)
    found = [PhaseRun(held[stay.start], float(edges[stay.start]), float(edges[stay.stop])) for stay in runs(held)]
    return BatchPhases(tuple(run for run in found if run.end > run.start), 1 - len(known) / len(names), bool(unseen))
