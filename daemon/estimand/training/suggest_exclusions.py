"""Why `estimand init` leaves a tag or a lab out of every sensor. Each `fault` is empty where nothing is wrong."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from estimand.config.fields import MAX_NAME
from estimand.history.series import Series
from estimand.models.basis import Array
from estimand.notation.elapsed import heads_elapsed_time
from estimand.training.data_checks import MIN_LABS

TIME_UNITS = (0.001, 1, 60, 3600, 86_400)  # in seconds
COPY = "a copy of the lab"


@dataclass(frozen=True, eq=False)
class Results:
    """Of one lab."""

    sampled: Array
    reported: Array
    values: Array

    def __getitem__(self, rows: NDArray[np.bool_]) -> "Results":
        return Results(self.sampled[rows], self.reported[rows], self.values[rows])


def name_fault(name: str) -> str:
    fits = name.isprintable() and len(name) <= MAX_NAME
    return "" if fits else f"its name has control characters or is over {MAX_NAME} long"


def lab_fault(tag: str, own: Results, is_batch_id: bool) -> str:
    values = own.values
    if len(values) < MIN_LABS:
        return f"a lab with fewer than {MIN_LABS} results"
    if not np.ptp(values):
        return "a lab whose results are all the same"
    if heads_elapsed_time(tag) or _is_elapsed_time(own):
        return "in the lab file, but is only the time since a start"
    steps = np.diff(values)
    if is_batch_id or ((values % 1 == 0).all() and np.mean(steps[steps != 0] > 0) > 0.95 and len(set(values)) > 10):
        return "in the lab file, but numbers the samples or batches"
    return ""


def _is_elapsed_time(own: Results) -> bool:
    """Whether the values keep pace with the clock in some unit of time, though each batch may set them back."""
    order = np.argsort(own.sampled)
    for unit in TIME_UNITS:
        clock, values = own.sampled[order] / unit, own.values[order]
        pace = np.diff(values) / np.diff(clock)
        pace = pace[pace >= 0]
        if 2 * len(pace) >= len(values) and abs(np.median(pace) - 1) < 0.04 and np.mean(abs(pace - 1) < 0.1) >= 0.75:
            return True
        # Rounded to whole days, it moves in steps, but never strays.
        if np.ptp(values - clock) <= min(1.0, np.ptp(clock) / 3) and (np.diff(values) >= 0).all():
            return True
    return False


def tag_fault(series: Series, results: dict[str, Results], max_sparse: float) -> str:
    """A lab with more than `max_sparse` results is about as dense as the tags."""
    good = series[np.isfinite(series.values)]
    if not len(good):
        return "only text or bad samples (a unit beside a number makes it text)"
    steps = np.diff(good.values)
    if not (changes := int(np.count_nonzero(steps))):
        return "constant"
    for lab, own in results.items():
        if _copies(good, changes, own, is_dense=len(own.values) > max_sparse):
            return f"{COPY} {lab}, which would leak it into the fit"
    return "only ever rises, like a counter" if changes > 20 and steps.min() >= 0 else ""


def _copies(good: Series, changes: int, own: Results, *, is_dense: bool) -> bool:
    """A historian may hold a result from its sample or its report on, or draw lines between results."""
    # Many results may be the same, such as zero early in a batch, and so may an honest tag be.
    levels, counts = np.unique(own.values, return_counts=True)
    telling = (own.values != levels[counts.argmax()]) & (own.sampled >= good.times[0]) & (own.sampled <= good.times[-1])
    values = own.values[telling]
    if len(values) < 8 or not (spread := float(np.ptp(np.quantile(values, [0.1, 0.9])))):
        return False
    for seen in _views(good, own):
        seen = seen[telling]
        if np.median(np.abs(seen - values)) < 0.002 * spread:
            return True
        # Rounded or in another unit, a copy still moves only when the lab does. Beside a dense lab, every tag does.
        least = 0.9999 if is_dense else 0.98
        if changes <= 2 * len(own.values) and np.ptp(seen) and abs(np.corrcoef(seen, values)[0, 1]) > least:
            return True
    return False


def _views(good: Series, own: Results) -> Iterator[Array]:
    for times in (own.sampled, own.reported):
        yield np.interp(times, good.times, good.values)
        for rows in (good.times.searchsorted(times), good.times.searchsorted(np.append(times[1:], np.inf)) - 1):
            yield good.values[rows.clip(0, len(good) - 1)]
