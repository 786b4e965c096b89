"""One tag's rows, from every file, as one series."""

from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from estimand.errors import InputError
from estimand.history.batch_ids import one_spelling
from estimand.history.cells import Mask
from estimand.history.series import Series
from estimand.history.tag_rows import TagRows
from estimand.times import format_time

ROUNDING = 1e-5  # two exports of one sample may differ in their sixth digit


def merge(parts: list[TagRows], keep: str | None, *, made_up: bool = False) -> Series:
    """Sort by time and keep one sample an instant; `keep` says which, where they differ. Times may be `made_up`."""
    times = np.concatenate([part.times for part in parts])
    values = np.concatenate([part.values for part in parts])
    if values.dtype == object:
        values = one_spelling(values)
    if (np.diff(times) > 0).all():
        return Series(times, values)
    lines = np.concatenate([part.lines for part in parts])
    by_origin = groupby(parts, lambda part: part.origin)
    sheets = [(origin, sum(len(part.times) for part in own)) for origin, own in by_origin]
    sheet = np.repeat(np.arange(len(sheets)), [count for _, count in sheets])
    bad = pd.isna(values)

    def one_an_instant(rows: NDArray[Any], tied: Mask) -> NDArray[Any]:
        early, late = rows[:-1][tied], rows[1:][tied]
        clash = ~(_alike(values[early], values[late]) | (bad[early] & bad[late]))
        if not keep and clash.any():
            pair = early[clash][0], late[clash][0]
            here, there = (sheets[sheet[row]][0].at(lines[row]) for row in pair)
            first, last = ("bad" if bad[row] else values[row] for row in pair)
            if made_up:
                raise InputError(
                    f"{there}: '{parts[0].tag}' is {last}, but {first} in {here}, at the same time of the same batch; "
                    "give each batch an id of its own, or set 'files.duplicates' in the config to first or last"
                )
            raise InputError(
                f"{there}: '{parts[0].tag}' is {last} at {format_time(times[pair[0]])}, but {first} in {here}; check "
                "that the times have kept their seconds and zone, or set 'files.duplicates' in the config "
                "to first or last"
            )
        earlier = np.flatnonzero(tied)
        return np.delete(rows, earlier if keep == "last" else earlier + 1)

    rows = np.argsort(times, kind="stable")
    rows = one_an_instant(rows, (np.diff(times[rows]) == 0) & (np.diff(sheet[rows]) == 0))
    # An export often ends in "No Data" for times that a later one fills.
    rows = rows[~(bad[rows] & np.isin(times[rows], times[rows][~bad[rows]]))]
    rows = one_an_instant(rows, np.diff(times[rows]) == 0)
    return Series(times[rows], values[rows])


def _alike(first: NDArray[Any], second: NDArray[Any]) -> Mask:
    return np.asarray(first == second if first.dtype == object else np.isclose(first, second, rtol=ROUNDING, atol=0))
