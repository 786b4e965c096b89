"""Where each batch lies in time, for the files that name a batch and give no dates.

Batches without dates are laid one after another, in the order in which the history has them. So more batches at the
end move none before them. The first starts on a day of the 1970s that follows from its name and length: all lie before
any real data, and a replay can tell from a model's first scan whether the files begin as its training did.
"""

import math
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import numpy as np

from estimand.errors import InputError
from estimand.history.batch_ids import Batches
from estimand.history.cells import Floats
from estimand.history.notes import Origin
from estimand.history.series import History, Series
from estimand.times import format_duration, format_time
from estimand.words import counted, printable

MINUTE, HOUR, DAY = 60.0, 3600.0, 86_400.0
EARLIEST = datetime(1971, 1, 1, tzinfo=UTC).timestamp()
FIRST_DAYS = 1826  # after EARLIEST, on one of which the first batch starts
MAX_YEARS = 45
IDLE_SHARE, MIN_IDLE_ROWS = 0.25, 10  # the pause after a batch: a share of its length, and at least so many rows
DEFAULT_ID_TAG = "Batch"
FILLER = {"batch", "run", "lot", "lab", "labs", "assay", "assays", "online", "offline", "history", "data", "results"}


@dataclass
class PlacedBatch:
    """One batch on the time axis."""

    id: str
    start: float
    end: float
    """The time of its last row; NaN if the history ends before the batch does."""
    step: float = 0.0
    """Between its rows."""
    clock_at_start: float = 0.0
    """What its file's elapsed time reads at the start."""
    rows: int = 0
    """How many it has, where only their order times them."""
    next_start: float = math.inf


@dataclass
class Timeline:
    """The batches of one command's files. Reading the history fills it in, and the labs are then dated by it."""

    id_tags: Sequence[str] = ()
    """The tags that hold batch ids. With none, the files' own headings decide."""
    row_steps: Sequence[float] = ()
    """The `every` of each sensor. Rows without any time need these to agree."""
    after: float | None = None
    """Made-up times begin after this one."""
    made_up: dict[str, PlacedBatch] = field(default_factory=dict)
    dated: dict[tuple[str, float], PlacedBatch] = field(default_factory=dict)
    """By id and start, since an id may come back."""
    by_id_tag: dict[str, dict[str, PlacedBatch]] = field(default_factory=dict)
    """The batches whose id tag has to be made for them."""
    sheets: list[PlacedBatch] = field(default_factory=list)
    """Each sheet with dates, as the batch that it may be."""

    @property
    def row_step(self) -> float | None:
        """The time between rows, if some batches have only their order."""
        return self.row_steps[0] if any(batch.rows for batch in self.made_up.values()) else None

    def place(self, origin: Origin, name: str, length: float, step: float, clock: float, rows: int) -> PlacedBatch:
        """A batch without dates. If an earlier sheet has it too, it keeps its place."""
        last = next(reversed(self.made_up.values()), None)
        if batch := self.made_up.get(name):
            batch.end = max(batch.end, batch.start + clock - batch.clock_at_start + length)
            if batch.end + 2 * batch.step >= batch.next_start:
                raise InputError(
                    f"{origin}: batch '{printable(name)}' is far longer here than in an earlier sheet or file; "
                    "give different batches different ids, or put the longest part first"
                )
            return batch
        if last:
            start = last.next_start = _start_after(last)
        elif self.after is None:
            start = EARLIEST + zlib.crc32(f"{name} {length:.0f}".encode(errors="replace")) % FIRST_DAYS * DAY
        else:
            start = (self.after // DAY + 1) * DAY
        if start + length - next(iter(self.made_up.values()), PlacedBatch("", start, 0)).start > MAX_YEARS * 365 * DAY:
            raise InputError(
                f"{origin}: its batches would last over {MAX_YEARS} years in all; check the unit of the elapsed time"
            )
        batch = self.made_up[name] = PlacedBatch(name, start, start + length, step, clock, rows)
        return batch

    def add_dated(self, ids: Series, history: History) -> None:
        """The batches that an id tag shows."""
        batches = Batches.of(ids)
        if not len(rows := row_times(history)):
            rows = ids.times
        last_rows = rows[(rows.searchsorted(batches.ends) - 1).clip(0)]
        ends = np.where(np.isfinite(batches.ends), np.maximum(last_rows, batches.starts), np.nan)
        next_starts = np.append(batches.starts[1:], np.inf)
        for name, start, end, next_start in zip(batches.ids, batches.starts, ends, next_starts, strict=False):
            if name not in self.made_up:
                # The history may have begun in the middle of its first batch.
                known_start = start if start > ids.times[0] else math.nan
                self.dated[name, start] = PlacedBatch(name, known_start, end, next_start=next_start)

    def find(self, names: Iterable[str]) -> dict[str, PlacedBatch]:
        """The batch that each name means, where it is just one. A lab's B07_labs is the history's b7."""
        exact: dict[str, list[PlacedBatch]] = {}
        loose: dict[tuple[str, ...], list[PlacedBatch]] = {}
        for batch in (*self.made_up.values(), *self.dated.values()):
            exact.setdefault(batch.id, []).append(batch)
            loose.setdefault(_loose_key(batch.id), []).append(batch)
        matches = {name: exact.get(name) or loose.get(_loose_key(name), []) for name in names}
        spelt_exactly = set(matches).intersection(exact)
        return {
            name: found[0]
            for name, found in matches.items()
            if len(found) == 1 and (name in exact or found[0].id not in spelt_exactly)
        }

    def note(self) -> list[str]:
        """Says that times are made up, if any are."""
        if not (batches := list(self.made_up.values())):
            return []
        pace = f", with rows {format_duration(self.row_step)} apart as 'every' says" if self.row_step else ""
        return [
            f"The history has no dates, so its times are made up: {counted(len(batches), 'batch')}, one after another "
            f"from {format_time(batches[0].start)} to {format_time(batches[-1].end)}{pace}."
        ]


def id_series(batches: Iterable[PlacedBatch], history: History) -> Series:
    """The id as a control system would have shown it: with each row, and idle just before and after each batch."""
    rows = row_times(history)
    idle: dict[float, str] = {}
    running: dict[float, str] = {}
    for batch in batches:
        idle |= {batch.start - batch.step: "", batch.end + batch.step: ""}
        own = rows[rows.searchsorted(batch.start) : rows.searchsorted(batch.end, "right")]
        running |= dict.fromkeys([batch.start, *own.tolist(), batch.end], batch.id)
    samples = sorted((idle | running).items())
    return Series(np.array([time for time, _ in samples]), np.array([name for _, name in samples], dtype=object))


def row_times(history: History) -> Floats:
    """Those of the busiest measurement."""
    return max((one.times for one in history.values() if one.values.dtype != object), key=len, default=np.zeros(0))


def _start_after(batch: PlacedBatch) -> float:
    """On a round time, so that scans fall on the rows."""
    length = batch.end - batch.start
    unit = DAY if length >= DAY else HOUR if length >= 10 * MINUTE else MINUTE
    return math.ceil((batch.end + max(IDLE_SHARE * length, MIN_IDLE_ROWS * batch.step)) / unit) * unit


def _loose_key(name: str) -> tuple[str, ...]:
    words = [word.lstrip("0") or "0" for word in re.findall(r"\d+|[^\W\d_]+", name.casefold())]
    return tuple(word for word in words if word not in FILLER) or (name,)
