"""How one formula serves a single scan and a block of scans.

A block's quantities have a leading time axis: times are (n,) and inputs (n, d). A single scan, which is what the live
daemon has, leaves that axis out: its time is a number and its inputs are (d,). Arithmetic reads the same either way,
and costs far less on plain numbers than on arrays of one entry. The few steps that do differ are here.
"""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

PerScan = Any
"""A number or a row for a single scan; for a block, an array with one of them for each scan."""


def is_block(numbers: PerScan) -> bool:
    """For a quantity with one number a scan, such as the time."""
    return isinstance(numbers, np.ndarray)


def plain(numbers: PerScan) -> PerScan:
    """A numpy scalar as a Python float, on which arithmetic is several times quicker."""
    return numbers if isinstance(numbers, np.ndarray) else float(numbers)


def row_dot(rows: PerScan, others: PerScan) -> PerScan:
    """At each scan, the dot product of its two rows."""
    return np.vecdot(rows, others) if rows.ndim > 1 else float(rows.dot(others))


def joined(numbers: Any, *rows: Any) -> Any:
    """At each scan, one row of those numbers and then of its own part of each of `rows`."""
    if rows[0].ndim == 1:
        return np.concatenate((numbers, *rows))
    return np.column_stack((*(np.full(len(rows[0]), number) for number in numbers), *rows))


def with_last(rows: PerScan, number: PerScan) -> Any:
    """At each scan, its row and then that number."""
    longer = np.empty((*rows.shape[:-1], rows.shape[-1] + 1))
    longer[..., :-1], longer[..., -1] = rows, number
    return longer


def first(numbers: PerScan) -> Any:
    return numbers.item(0) if isinstance(numbers, np.ndarray) else numbers


def last(numbers: PerScan) -> Any:
    return numbers.item(-1) if isinstance(numbers, np.ndarray) else numbers


def interval_index(numbers: PerScan, boundaries: tuple[float, ...]) -> PerScan:
    """How many of these rising boundaries each number has reached."""
    if isinstance(numbers, np.ndarray):
        return np.searchsorted(boundaries, numbers, "right")
    return bisect_right(boundaries, numbers)


def first_row(rows: PerScan) -> Any:
    return rows[0] if rows.ndim > 1 else rows


def last_row(rows: PerScan) -> Any:
    """A copy where it is part of a block, so that to keep it does not keep the block."""
    return rows[-1].copy() if rows.ndim > 1 else rows


def as_column(numbers: PerScan) -> PerScan:
    """One number a scan, shaped to combine with one row a scan."""
    return numbers[:, None] if isinstance(numbers, np.ndarray) else numbers


def positions(time: PerScan) -> PerScan:
    """0 for the first scan, 1 for the second, and so on, as a column."""
    return np.arange(len(time))[:, None] if isinstance(time, np.ndarray) else 0


def where(condition: PerScan, if_true: PerScan, if_false: PerScan) -> PerScan:
    if isinstance(condition, np.ndarray):
        return np.where(condition, if_true, if_false)
    return if_true if condition else if_false


def anywhere(condition: PerScan) -> bool:
    """Whether a Boolean, or any entry of a Boolean array, is true."""
    # On a short array, this takes a fifth of the time of `any`.
    return 1 in condition.tobytes() if isinstance(condition, np.ndarray) else bool(condition)


def clip(numbers: PerScan, low: float, high: float) -> PerScan:
    if isinstance(numbers, np.ndarray):
        return numbers.clip(low, high)
    return low if numbers < low else high if numbers > high else numbers


def previous(values: PerScan, before: Any) -> PerScan:
    """At each scan, the value of the scan before it. `before` is that of the scan before the block."""
    return np.concatenate([[before], values[:-1]]) if _has_time_axis(values, before) else before


def running_sum(values: PerScan, before: Any) -> PerScan:
    if not _has_time_axis(values, before):
        return before + values
    return np.concatenate([[before], values]).cumsum(axis=0)[1:]


def decay_in_place(rows: PerScan, decay: Any, before: Any) -> None:
    """The recursion row ← row + decay · the row before it."""
    for row in rows if rows.ndim > 1 else (rows,):
        row += decay * before
        before = row


def latest_where(condition: PerScan, rows: PerScan, before: Any) -> PerScan:
    """At each scan and in each column, the last value so far at which the condition held; else that of `before`."""
    if not _has_time_axis(rows, before):
        return np.where(condition, rows, before)
    latest = np.maximum.accumulate(condition * np.arange(1, len(rows) + 1)[:, None], axis=0)
    return np.take_along_axis(np.concatenate([[before], rows]), latest, axis=0)


def end_to_end(widths: Iterable[int]) -> list[slice]:
    """The columns of each part of a row, from the parts' widths."""
    return [slice(start, stop) for start, stop in pairwise(accumulate(widths, initial=0))]


def _has_time_axis(values: PerScan, one_scans_value: Any) -> bool:
    return getattr(values, "ndim", 0) > getattr(one_scans_value, "ndim", 0)
