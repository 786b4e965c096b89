"""Find the tags that describe a batch: its age, its phase and its recipe."""

import re
from collections import Counter
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from estimand.engine.types import text_key
from estimand.history.batch_ids import MIN_BATCH_SAMPLES, MOSTLY, Batches
from estimand.history.headings import DETAIL
from estimand.history.series import History, Series
from estimand.history.timeline import PlacedBatch
from estimand.models.basis import Array, evenly
from estimand.notation.elapsed import UNITS, heads_elapsed_time
from estimand.times import format_time
from estimand.training.data_checks import MAX_GRADES, MIN_BATCHES
from estimand.training.suggest_grade import GRADE, SETTING

CLOCK = re.compile(r"time|(?<![a-z])age(?![a-z])|elapsed|clock|zeit", re.IGNORECASE)
OF_A_BATCH = re.compile(r"batch|(?<![a-z])age(?![a-z])|elapsed|ferment|culture|charge", re.IGNORECASE)
PHASE = re.compile(r"phase|step|stage|state|operation|sequence|schritt|[eé]tape|fase|фаза", re.IGNORECASE)
QUANTITY = re.compile(r"feed|flow|rate|speed|rpm|temp|press|level|power|valve|pump|agit|count|dose|day|hour", re.I)
RESET_SHARE = 0.2  # an age that falls below this share of itself has begun again
MAX_BEND = 0.03  # of a clock's rise, by which it may leave a straight line
PACE_TOLERANCE = 0.04
AGE_BINS, MIN_EXPLAINED = 10, 0.5
MAX_PHASES, MAX_JUDGED_BATCHES = 30, 60
MIN_LIKENESS = 0.7  # of a batch's phases to the usual sequence
MAX_SMALL_CODE = 9
MIN_PAUSE_ROWS = 3


class BatchTags(NamedTuple):
    """The `batch` setting."""

    id: str | None
    age: str | None
    age_unit: float | None
    phase: str | None


class Clock(NamedTuple):
    """A tag that counts the time since some start, and begins again."""

    unit: float | None
    """The seconds in one count. None where it keeps no steady pace."""
    runs: list[Series]

    def batches(self) -> Batches:
        assert self.unit
        starts = np.array([run.times[0] - run.values[0] * self.unit for run in self.runs])
        ends = np.array([run.times[-1] + np.median(np.diff(run.times)) for run in self.runs])
        starts[1:] = np.maximum(starts[1:], np.array([run.times[-1] for run in self.runs[:-1]]) + 1e-3)
        return Batches(np.array([format_time(start) for start in starts], dtype=object), starts, ends, True)


def as_clock(tag: str, series: Series) -> Clock | None:
    good = series[np.isfinite(series.values)]
    falls = np.flatnonzero(np.diff(good.values) < 0)
    if not len(falls) or len(falls) * MIN_BATCH_SAMPLES > len(good):
        return None
    is_named = bool(CLOCK.search(tag) or heads_elapsed_time(tag))
    resets = falls[good.values[falls + 1] <= RESET_SHARE * good.values[falls]]
    if len(resets) < MOSTLY * len(falls):
        return None
    runs = [_while_counting(good[rows]) for rows in map(slice, [0, *(resets + 1)], [*(resets + 1), None])]
    runs = [run for run in runs if len(np.unique(run.values)) >= MIN_BATCH_SAMPLES // 2]
    if len(runs) < 2:
        return None
    units = np.array([_steady_unit(run) for run in runs])
    if np.mean(np.isfinite(units)) >= MOSTLY:
        unit = float(np.nanmedian(units))
        usual = min(UNITS.values(), key=lambda one: abs(np.log(one / unit)))
        if np.mean(abs(units / usual - 1) < PACE_TOLERANCE) >= MOSTLY:
            return Clock(usual, runs)
        counts_rows = all((np.diff(run.values) == 1).all() for run in runs)
        if np.mean(abs(units / unit - 1) < PACE_TOLERANCE) >= MOSTLY and (is_named or counts_rows):
            return Clock(float(f"{unit:.3g}"), runs)
    return Clock(None, runs) if is_named else None


def _while_counting(run: Series) -> Series:
    """Without the idle time, in which it stands at its first or its last value."""
    rises = np.flatnonzero(np.diff(run.values) > 0)
    return run[rises[0] + 1 : rises[-1] + 2] if len(rises) else run[:0]


def _steady_unit(run: Series) -> float:
    """NaN unless the values rise along a straight line, apart from their rounding."""
    run = run[np.append(True, np.diff(run.values) != 0)]
    rise = run.values[-1] - run.values[0]
    line = np.interp(run.times, run.times[[0, -1]], run.values[[0, -1]])
    is_straight = rise > 0 and np.abs(run.values - line).max() <= MAX_BEND * rise
    return float(np.ptp(run.times) / rise) if is_straight else np.nan


def suggest_age(clocks: dict[str, Clock], history: History) -> str | None:
    """The clock of a batch, as opposed to that of a phase, of the day, or of a filter's backwash."""

    def times_batches(tag: str, clock: Clock) -> bool:
        if not clock.unit or len(clock.runs) < MIN_BATCHES:
            return False
        if OF_A_BATCH.search(tag):
            return True
        batches = clock.batches()
        if np.allclose(np.diff(batches.starts[1:]), UNITS["d"], rtol=0.01) and batches.length > 0.9 * UNITS["d"]:
            return False
        return _tags_follow_age([series for other, series in history.items() if other not in clocks], batches)

    found = [tag for tag, clock in clocks.items() if times_batches(tag, clock)]
    return min(found, key=lambda tag: len(clocks[tag].runs), default=None)


def age_of(batches: Batches, clocks: dict[str, Clock]) -> str | None:
    """The clock that starts with each of these batches. It gives the age of the first one too."""
    for tag, clock in clocks.items():
        is_in_step = clock.unit and len(clock.runs) == len(batches.ids) > 1
        if is_in_step and np.abs(clock.batches().starts - batches.starts)[1:].max() <= MAX_BEND * batches.length:
            return tag
    return None


def sheets_are_batches(sheets: list[PlacedBatch], history: History) -> bool:
    """Of sheets with dates: whether pauses part them, and the tags go the same way in each."""
    if len(sheets) < MIN_BATCHES or any(b.start - a.end < MIN_PAUSE_ROWS * a.step for a, b in pairwise(sheets)):
        return False
    ids, starts, ends = zip(*((sheet.id, sheet.start, sheet.end) for sheet in sheets), strict=True)
    batches = Batches(np.array(ids, dtype=object), np.array(starts), np.array(ends))
    has_clock = any(as_clock(tag, series) for tag, series in history.items())
    return not has_clock and _tags_follow_age(list(history.values()), batches)


def _tags_follow_age(tags: list[Series], batches: Batches) -> bool:
    """Whether a third of them do."""
    return 3 * sum(_follows_age(series, batches) for series in tags) >= max(len(tags), 1)


def _follows_age(series: Series, batches: Batches) -> bool:
    series = series[np.isfinite(series.values) & (batches.latest(series.times) >= 0)]
    if len(series) < AGE_BINS * MIN_BATCHES or not np.ptp(series.values):
        return False
    ages = series.times - batches.starts[batches.latest(series.times)]
    means = pd.Series(series.values).groupby(np.minimum(AGE_BINS * ages // batches.length, AGE_BINS)).transform("mean")
    return bool(np.var(means.to_numpy()) > MIN_EXPLAINED * np.var(series.values))


def codes_by_batch(series: Series, batches: Batches) -> list[tuple[str, ...]] | None:
    """The values that it goes through in each batch. None for a tag that is no text or code."""
    series = series[pd.notna(series.values)]
    distinct = pd.unique(series.values)
    if not 1 < len(distinct) <= MAX_GRADES or (series.values.dtype != object and (distinct % 1).any()):
        return None
    sequences = []
    for number in evenly(len(batches.ids), MAX_JUDGED_BATCHES):
        start, end = batches.starts[number], batches.ends[number]
        first, stop = series.times.searchsorted(start, "right") - 1, series.times.searchsorted(end)
        sequences.append(tuple(text_key(value) for value, _ in groupby(series.values[max(first, 0) : stop].tolist())))
    return [sequence for sequence in sequences if sequence]


def suggest_phase(sequences: dict[str, list[tuple[str, ...]]]) -> str | None:
    """Of the tags that go through much the same values in each batch, the one that is most like a phase."""
    ranks = {}
    for tag, own in sequences.items():
        if len(own) < MIN_BATCHES:
            continue
        usual = Counter(sorted(own, key=lambda one: abs(len(one) - np.median(list(map(len, own)))))).most_common(1)[0][
            0
        ]
        distinct, is_named = len(set(usual)), bool(PHASE.search(tag))
        if not 1 < distinct <= MAX_PHASES or len(usual) > (3 if is_named else 1.5) * distinct or SETTING.search(tag):
            continue
        is_text = not all(code.lstrip("-").isdigit() for code in usual)
        if not is_named and (distinct < 3 or not (is_text or _counts_steps(tag, usual))):
            continue
        likeness = [SequenceMatcher(None, usual, one[: 4 * MAX_PHASES]).ratio() for one in own]
        if np.mean(np.array(likeness) >= MIN_LIKENESS) >= MIN_LIKENESS:
            ranks[tag] = "phase" in tag.casefold(), is_named, is_text, -distinct
    return max(ranks, key=lambda tag: ranks[tag], default=None)


def _counts_steps(tag: str, codes: tuple[str, ...]) -> bool:
    """As 1, 2, 3 or 10, 20, 30 do, under a name that is no quantity's."""
    steps: Array = np.diff([int(code) for code in codes if code != "0"], prepend=0)
    return not QUANTITY.search(tag) and set(steps.tolist()) in ({1}, {10}, {100})


def suggest_recipe(sequences: dict[str, list[tuple[str, ...]]]) -> str | None:
    """A code that is constant within a batch, differs between batches, and comes back."""
    found = []
    for tag, own in sequences.items():
        codes = {sequence[-1] for sequence in own}
        if not 1 < len(codes) <= len(own) / 2 or np.mean([len(sequence) == 1 for sequence in own]) < MOSTLY:
            continue
        is_text = not all(code.lstrip("-").isdigit() for code in codes)
        is_code = is_text or (max(abs(int(code)) for code in codes) <= MAX_SMALL_CODE and not QUANTITY.search(tag))
        if GRADE.search(tag) or (is_code and not SETTING.search(tag) and not DETAIL.fullmatch(tag)):
            found.append(tag)
    return max(found, key=lambda tag: bool(GRADE.search(tag)), default=None)
