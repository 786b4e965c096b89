"""Writes fetched samples and lab results as CSV files, which read back as they were."""

import csv
from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import Self, TextIO

import numpy as np

from estimand.history.series import History, Series
from estimand.offline.estimates_file import datetimes, iso_times
from estimand.store.lab_sources import LabMessage
from estimand.times import format_time
from estimand.words import as_cell

MIN_WIDE_FILL = 0.25  # the share of a wide table's cells that must hold a sample
BAD = "Bad"


class HistoryWriter:
    """The file gets its name only once it is complete, and none if it has no sample.

    It has a column a tag where the tags share their stamps. Otherwise most cells would be empty, and it has a row a
    sample. The first window decides that, and must have every tag.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._draft = path.with_name(f"{path.name}.partial")
        self._file: TextIO | None = None
        self._is_wide = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._file:
            try:
                self._file.close()
                if error is None:
                    self._draft.replace(self.path)
            finally:
                self._draft.unlink(missing_ok=True)

    def add(self, window: History) -> None:
        count = sum(map(len, window.values()))
        if not count:
            return
        times = np.unique(np.concatenate([series.times for series in window.values()]))
        if self._file is None:
            self._is_wide = count >= MIN_WIDE_FILL * len(times) * len(window)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._draft.open("w", newline="", encoding="utf-8")
            heading = ["time", *map(as_cell, window)] if self._is_wide else ["time", "tag", "value"]
            csv.writer(self._file, lineterminator="\n").writerow(heading)
        rows = _wide_rows(window, times) if self._is_wide else _long_rows(window)
        csv.writer(self._file, lineterminator="\n").writerows(rows)


def write_labs(path: Path, labs: Iterable[LabMessage]) -> None:
    """Each result must have its sample time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["sampled", "reported", "tag", "value"])
        for tag, value, sampled, reported in sorted(labs, key=lambda lab: (lab.sampled, lab.tag, lab.reported or 0)):
            times = ["" if time is None else format_time(time) for time in (sampled, reported)]
            writer.writerow([*times, as_cell(tag), value])


def _wide_rows(window: History, times: np.ndarray) -> Iterable[tuple[object, ...]]:
    columns = [iso_times(datetimes(times))]
    for series in window.values():
        column = np.full(len(times), "", dtype=object)
        column[times.searchsorted(series.times)] = _cells(series)
        columns.append(column)
    return zip(*(column.tolist() for column in columns), strict=True)


def _long_rows(window: History) -> Iterable[tuple[object, ...]]:
    times = np.concatenate([series.times for series in window.values()])
    tags = np.repeat(np.array([as_cell(tag) for tag in window], dtype=object), [len(one) for one in window.values()])
    cells = np.concatenate([_cells(series) for series in window.values()])
    order = times.argsort(kind="stable")
    return zip(iso_times(datetimes(times[order])).tolist(), tags[order].tolist(), cells[order].tolist(), strict=True)


def _cells(series: Series) -> np.ndarray:
    if series.values.dtype == object:  # a batch id; an empty cell would be no sample, so idle is 0
        return np.array([BAD if text is None else as_cell(text) or "0" for text in series.values], dtype=object)
    return np.where(np.isnan(series.values), BAD, series.values.astype(object))
