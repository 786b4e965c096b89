"""From local clock readings to instants, across daylight-saving changes."""

from datetime import datetime, timedelta, tzinfo
from functools import lru_cache

import numpy as np
import pandas as pd

from estimand.history.cells import Integers, Mask, groups
from estimand.history.timestamps import DAY
from estimand.times import MICROSECONDS

QUARTER = 900 * MICROSECONDS  # clocks change on the quarter hour
UNKNOWN, SECOND = -1, 1  # the first pass is 0


@lru_cache(maxsize=1 << 17)
def _offsets(quarter: int, zone: tzinfo) -> tuple[int, ...]:
    """The UTC offset of a clock reading on its first and second pass; they differ only where clocks change."""
    reading = datetime(1970, 1, 1, tzinfo=zone) + timedelta(microseconds=quarter * QUARTER)
    offsets = (reading.replace(fold=fold).utcoffset() or timedelta() for fold in (0, 1))
    return tuple(offset // timedelta(microseconds=1) for offset in offsets)


def localise(readings: Integers, local: Mask, zone: tzinfo) -> tuple[Integers, Integers]:
    """Each reading's first instant, and how much later it comes again: 0 as a rule, negative if clocks skipped it."""
    if not local.any():
        return readings, np.zeros_like(readings)
    codes, quarters = pd.factorize(readings // QUARTER)
    offsets = np.array([_offsets(quarter, zone) for quarter in quarters.tolist()], dtype=np.int64).reshape(-1, 2)
    return readings - offsets[codes, 0] * local, (offsets[codes, 0] - offsets[codes, 1]) * local


def repeated_hour_passes(instants: Integers, repeats: Mask, tags: Integers) -> Integers:
    """The pass through a repeated hour that each row belongs to, as far as the order of the rows tells.

    The rows are those of the repeated hours and the days around them, with the first instants of their readings.
    """
    found = np.full(len(instants), UNKNOWN)
    for day in np.unique(instants[repeats] // DAY):
        near = np.flatnonzero(np.abs(instants // DAY - day) <= 1)
        found[near] = _by_order(instants[near], repeats[near], interleaved=len(np.unique(tags[near])) > 1)
        for _, rows in groups(tags[near]):
            if (found[own := near[rows]] == UNKNOWN).all():
                found[own] = _by_order(instants[own], repeats[own], interleaved=False)
    return found


def _by_order(instants: Integers, repeats: Mask, *, interleaved: bool) -> Integers:
    """Rows that run one way, but for a single step back inside the hour, change pass at that step."""
    inside = repeats[1:] & repeats[:-1]
    found = []
    for way in (1, -1):
        steps = np.diff(instants) * way
        # An hourly log does not step back: it has the same reading twice.
        back = inside & (steps == 0) if inside.sum() == 1 and not interleaved and not (steps < 0).any() else steps < 0
        if back.sum() == 1 and inside[back].all():
            found.append((np.arange(len(instants)) > back.argmax()) == (way == 1))
    return found[0].astype(int) if len(found) == 1 else np.full(len(instants), UNKNOWN)
