"""Many scans of one sensor as columns: the form in which a fit, a replay, a backfill and advice read the past."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from estimand.engine.batch_tracking import BatchContext
from estimand.engine.calculations import Calculations, Texts
from estimand.engine.scanner import Reading
from estimand.engine.types import REASONS, Reason, Status
from estimand.models.basis import Array, Indices
from estimand.models.per_scan import PerScan

IS_BAD = np.array([reason.status is Status.BAD for reason in REASONS])
MAX_BLOCK_SCANS = 256  # so that a block's basis columns stay in the processor's cache


class ScanBlock(NamedTuple):
    """Scans in a row, of one batch and with the same health and texts; or a single scan, without the time axis."""

    time: PerScan
    values: Array
    health: bytes
    batch: BatchContext
    """At the first scan."""
    age: PerScan
    texts: Texts = ()


@dataclass(frozen=True, eq=False)
class ScanTable:
    """One row a scan, at rising times. A row holds what a `Reading` holds, less the times of its samples."""

    times: Array
    values: Array
    """Scans × inputs; NaN where an input is lost."""
    health: NDArray[np.uint8]
    """Scans × inputs; an `InputHealth` each."""
    batch_reasons: NDArray[np.uint8]
    """The `Reason.code` of each scan's `BatchContext`."""
    batch_ids: NDArray[np.object_]
    batch_keys: Array
    ages: Array
    texts: NDArray[np.object_]
    """Each scan's `Texts`."""

    @classmethod
    def build(
        cls,
        times: Array,
        values: Array,
        health: NDArray[np.uint8],
        batches: Sequence[BatchContext] | None = None,
        texts: NDArray[np.object_] | None = None,
    ) -> Self:
        """Without `batches`, the unit is continuous."""
        if texts is None:
            texts = boxed([()]).repeat(len(times))
        if not batches:
            count = len(times)
            running, no_id = np.full(count, Reason.OK.code, np.uint8), np.full(count, "", dtype=object)
            return cls(times, values, health, running, no_id, np.zeros(count), np.zeros(count), texts)
        reasons, ids, keys, ages = zip(*batches, strict=True)
        codes = np.array([reason.code for reason in reasons], np.uint8)
        return cls(
            times,
            values,
            health,
            codes,
            np.array(ids, dtype=object),
            np.array(keys, float),
            np.array(ages, float),
            texts,
        )

    @classmethod
    def of(cls, readings: Sequence[Reading]) -> Self:
        """From one reading or more."""
        times = np.array([reading.time for reading in readings], float)
        values = np.array([reading.values for reading in readings])
        health = np.frombuffer(b"".join(reading.health for reading in readings), np.uint8).reshape(values.shape)
        return cls.build(
            times,
            values,
            health,
            [reading.batch for reading in readings],
            boxed([reading.texts for reading in readings]),
        )

    @classmethod
    def concatenate(cls, tables: Sequence["ScanTable"]) -> Self:
        """Of one table or more."""
        return cls(*(np.concatenate([getattr(table, field.name) for table in tables]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Indices | NDArray[np.bool_]) -> Self:
        columns: list[Any] = [getattr(self, field.name)[rows] for field in fields(self)]
        return type(self)(*columns)

    @property
    def running(self) -> NDArray[np.bool_]:
        """Marks the scans of a continuous unit that runs, or of a batch whose age is known."""
        return ~IS_BAD[self.batch_reasons]

    def batch(self, row: int) -> BatchContext:
        reason = REASONS[self.batch_reasons[row]]
        return BatchContext(reason, self.batch_ids[row], self.batch_keys.item(row), self.ages.item(row))

    def block_rows(self, breaks: NDArray[np.bool_], most: int = MAX_BLOCK_SCANS) -> Iterator[slice]:
        """Cut where the health, the batch or a text changes, and between each two scans that `breaks` marks."""
        breaks = breaks | (self.health[1:] != self.health[:-1]).any(axis=1)
        for column in (self.batch_reasons, self.batch_ids, self.batch_keys, self.texts):
            breaks |= column[1:] != column[:-1]
        for first, end in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(self)]):
            for start in range(first, end, most):
                yield slice(start, min(start + most, end))

    def block(self, rows: slice) -> ScanBlock:
        """One of `block_rows`."""
        start = rows.start
        health, batch = self.health[start].tobytes(), self.batch(start)
        if rows.stop - start == 1:
            return ScanBlock(self.times.item(start), self.values[start], health, batch, batch.age, self.texts[start])
        return ScanBlock(self.times[rows], self.values[rows], health, batch, self.ages[rows], self.texts[start])

    def calculated(self, calculations: Calculations) -> Self:
        """From a table of the measured columns alone."""
        parts = [
            calculations.extend(self.values[rows], self.health[rows], self.texts[rows.start])
            for rows in runs(self.texts)
        ]
        values, health = (np.concatenate(part) for part in zip(*parts, strict=True))
        return replace(self, values=values, health=health)

    def batch_rows(self) -> list[slice]:
        """Each batch's rows; one slice for a continuous unit."""
        return runs(self.batch_keys)


def runs(column: NDArray[Any]) -> list[slice]:
    """The stretches in which it has one value."""
    edges = [0, *(np.flatnonzero(column[1:] != column[:-1]) + 1).tolist(), len(column)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def boxed(items: Sequence[object]) -> NDArray[np.object_]:
    """numpy would take tuples for rows of values."""
    return np.fromiter(items, object, len(items))
