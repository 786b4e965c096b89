"""What a replay's report needs of the scans, which pass by in pieces and are not kept."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from estimand.engine.scan_table import ScanTable, boxed, runs
from estimand.engine.types import LabResult, text_key
from estimand.models.basis import Array


class GradeLog:
    """When each grade began."""

    def __init__(self, tag: str | None) -> None:
        self._tag = tag
        self._starts: list[float] = []
        self._grades: list[str] = []

    def follow(self, tables: Iterable[ScanTable]) -> Iterator[ScanTable]:
        for table in tables:
            for rows in runs(table.texts) if self._tag and len(table) else ():
                if (text := dict(table.texts[rows.start]).get(self._tag)) is not None:
                    self._starts.append(table.times.item(rows.start))
                    self._grades.append(text_key(text))
            yield table

    def at(self, times: Array) -> NDArray[np.object_] | None:
        """For scans that have an estimate, and so a grade. None for a model without grades."""
        return boxed(self._grades)[np.searchsorted(self._starts, times, "right") - 1] if self._tag else None


def values_at(tables: Iterable[ScanTable], times: Array, columns: list[int]) -> Array:
    """Scans × columns, at some rising scan times. It takes no table after the last of them."""
    values = np.full((len(times), len(columns)), np.nan)
    for table in filter(len, tables):
        _, wanted, rows = np.intersect1d(times, table.times, assume_unique=True, return_indices=True)
        values[wanted] = table.values[rows[:, None], columns]
        if table.times[-1] >= times[-1]:
            break
    return values


class ScanChecksum:
    """A SHA-256 of labs and scans. It does not depend on how the scans are cut into pieces."""

    def __init__(self, labs: Iterable[LabResult]) -> None:
        self._numbers = hashlib.sha256(repr([tuple(lab) for lab in labs]).encode())
        self._texts = hashlib.sha256()
        self._last_texts: object = None

    def follow(self, tables: Iterable[ScanTable]) -> Iterator[ScanTable]:
        for table in tables:
            self._numbers.update(np.column_stack([table.times, table.ages, table.values, table.health]).tobytes())
            for rows in runs(table.texts) if len(table) else ():
                if (texts := table.texts[rows.start]) != self._last_texts:
                    self._texts.update(repr((table.times.item(rows.start), texts)).encode())
                    self._last_texts = texts
            yield table

    def hexdigest(self) -> str:
        return hashlib.sha256(self._numbers.digest() + self._texts.digest()).hexdigest()
