"""Batch ids in a history: their spellings, and how to tell them from measurements."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimand.engine.types import batch_id
from estimand.errors import InputError
from estimand.history.cells import Cells, Floats, Integers
from estimand.history.notes import Origin, quoted
from estimand.history.series import History, Series

GROUPED = re.compile(r"(?P<whole>[1-9]\d{0,2}(?P<mark>[,.' \xa0\u202f])\d{3}(?:(?P=mark)\d{3})*)(?:[.,]0+)?")
HEADING = re.compile(r"batch|(?<![a-z])(?:lot|lote|run|heat)(?:id|no|nr)?(?![a-z])|charge|партия|批", re.IGNORECASE)
MIN_BATCH_SAMPLES = 8  # samples of the process in a batch
MOSTLY = 0.8


def id_in_cell(cell: str) -> str:
    """As `batch_id`, and 7,0 is 7 too."""
    return batch_id(re.sub(r"^(\d+),(?!000$)0+$", r"\1", cell.strip()))


def refuse_rounded_ids(cells: Cells, lines: Integers, origin: Origin) -> None:
    """A spreadsheet saves a long number to six digits, which gives different batches the same id."""
    for text in pd.unique(cells):
        if re.fullmatch(r"\s*\d[.,]\d{1,5}E\+1\d\s*", text):
            raise InputError(
                f"{origin.at(lines[(cells == text).argmax()])}: a spreadsheet has rounded the batch id "
                f"{quoted(text)}; export it again, with that column as text"
            )


def one_spelling(ids: Cells) -> Cells:
    """1,001 is 1001 where both occur; else a batch would seem to start where a resaved file does."""
    codes, spellings = pd.factorize(ids)
    known = set(spellings)
    plain = [found["whole"].replace(found["mark"], "") if (found := GROUPED.fullmatch(s)) else s for s in spellings]
    chosen = [new if new in known else old for old, new in zip(spellings, plain, strict=True)]
    return np.array([*chosen, None], dtype=object)[codes]


@dataclass(frozen=True, eq=False)
class Batches:
    """The batches that an id tag shows, without the idle time between them."""

    ids: Cells
    starts: Floats
    ends: Floats
    first_start_seen: bool = False

    @classmethod
    def of(cls, series: Series) -> "Batches":
        good = series[pd.notna(series.values)]
        first = np.flatnonzero(np.append(True, good.values[1:] != good.values[:-1])[: len(good)])
        ids, starts = good.values[first], good.times[first]
        running = ids != ""
        ends = np.append(starts[1:], np.inf)[: len(ids)]
        return cls(ids[running], starts[running], ends[running], not running[:1].all())

    @property
    def length(self) -> float:
        return float(np.median(self.ends - self.starts))

    def latest(self, times: Floats) -> Integers:
        """The number of the last batch to start by each time; −1 before the first."""
        return self.starts.searchsorted(times, "right") - 1

    def running(self, times: Floats) -> Floats:
        """Those of the times that lie in a batch."""
        return times[np.flatnonzero(times < np.append(self.ends, -np.inf)[self.latest(times)])]


def with_blanks_as_idle(ids: Series, history: History) -> Series:
    """An id that stands in every row of a batch, and in none between batches, is empty while the unit is idle."""
    clock = max((series.times for series in history.values()), key=len, default=ids.times)
    gaps, changes = np.diff(ids.times), ids.values[1:] != ids.values[:-1]
    if "" in ids.values or not changes.any() or changes.mean() * MIN_BATCH_SAMPLES > 1:
        return ids
    usual_gap = float(np.quantile(gaps[~changes], 0.99))
    # The rows in which the id was due and did not come, while other tags did.
    last_heard = np.append(-np.inf, ids.times)[ids.times.searchsorted(clock, "right")]
    blanks = clock[clock - last_heard >= usual_gap]
    places = ids.times.searchsorted(blanks)
    is_between = np.concatenate([[True], changes & (gaps > 1.5 * usual_gap), [True]])
    if np.isin(np.flatnonzero(changes) + 1, places[is_between[places]]).mean() < MOSTLY:
        return ids
    blanks, places = blanks[is_between[places]], places[is_between[places]]
    return Series(np.insert(ids.times, places, blanks), np.insert(ids.values, places, ""))


def may_be_id(series: Series, step: float) -> bool:
    """Of a tag that was read as numbers: whether it is worth reading as text."""
    numbers = series.values[np.isfinite(series.values)]
    if 2 * len(numbers) < len(series):
        return True
    steps = np.diff(numbers[numbers != 0])
    lasting = 0 < np.count_nonzero(steps) * MIN_BATCH_SAMPLES * step <= np.ptp(series.times)
    return bool(lasting and (numbers % 1 == 0).all() and np.mean(steps[steps != 0] > 0) >= MOSTLY)


def is_id(name: str, batches: Batches, step: float) -> bool:
    """An id lasts, and does not come back. A counter does the same, so numbers need a name or rests to show it."""
    count = len(batches.ids)
    if count < 3 or len(set(batches.ids)) < MOSTLY * count or batches.length < MIN_BATCH_SAMPLES * step:
        return False
    coded = np.mean([not one.isdigit() and any(map(str.isdigit, one)) for one in batches.ids]) >= MOSTLY
    rests = np.mean(batches.starts[1:] > batches.ends[:-1]) >= MOSTLY
    return bool(HEADING.search(name) or coded or rests)
