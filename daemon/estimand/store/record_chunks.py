"""How the record packs many rows of one sensor (record_rows.py) into a chunk, and reads them back.

A chunk is a matrix of the rows' numbers, and names each distinct set of labels once. It keeps the sample times as ages
in whole milliseconds, and everything else exactly. On disk the first bytes of all its numbers come first, then the
second bytes, and so on. That puts signs, exponents and constant columns in long runs, which zlib shortens.
"""

import json
import math
import sqlite3
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from estimand.engine.batch_tracking import BatchContext
from estimand.engine.scan_table import ScanTable, boxed
from estimand.engine.scanner import Reading
from estimand.engine.types import Estimate, Reason
from estimand.models.basis import Array, Indices
from estimand.store.record_rows import RowLabels, ScanRow, SeriesKey, row_width

# A chunk's columns: the row's place in the order of writing, the index of its labels, and then its numbers.
SEQUENCE, LABELS, TIME, VALUE, LOWER, UPPER, UNCORRECTED, OFFSET, BATCH_KEY, BATCH_AGE, FIRST_INPUT = range(11)
CHUNK_HEAD = struct.Struct("<3I")  # rows, columns, and the length of the compressed labels


class DamagedScansError(sqlite3.DatabaseError):
    """SQLite gave the bytes of some scans, but they make no sense."""

    def __init__(self, sensor: str, cause: Exception) -> None:
        super().__init__(f"some scans of {sensor} are damaged ({cause})")


class ModelEstimate(NamedTuple):
    """One model's own estimate at a scan."""

    value: float
    lower: float
    upper: float


class RecordedScan(NamedTuple):
    """One row, read back."""

    estimate: Estimate
    inputs: tuple[str, ...]
    """The names of the reading's values."""
    every: float
    reading: Reading | None
    """None for a change of status between scans."""
    offset: float
    model_estimates: dict[str, ModelEstimate]
    """By model id: the live model and the shadows, where they had a value."""


class RecordedTable(NamedTuple):
    """A run of one sensor's scans, read back as columns."""

    inputs: tuple[str, ...]
    """The names of the table's columns."""
    every: float
    scans: ScanTable
    input_times: Array
    """Scans × inputs: when each sample was taken, to the millisecond; −inf where the tag had yet to be heard."""


class RowGroup(NamedTuple):
    """Rows with the same labels, and so of the same length."""

    labels: str
    sequence: list[int]
    """Each row's place in the order of writing."""
    numbers: bytes
    """The rows' numbers, end to end."""


@dataclass(frozen=True, eq=False)
class RecordChunk:
    """One row or more of a series."""

    series: SeriesKey
    labels: list[str]
    numbers: Array
    """Rows × columns. A row with fewer numbers than the widest ends in NaN."""

    @classmethod
    def of_groups(cls, series: SeriesKey, groups: Sequence[RowGroup]) -> Self:
        """The rows come out in the order of their times."""
        parts = []
        for index, group in enumerate(groups):
            count = len(group.sequence)
            try:
                rows = np.frombuffer(group.numbers, "<f8").reshape(count, row_width(group.labels, len(series.inputs)))
            except (ValueError, TypeError) as error:
                raise DamagedScansError(series.sensor, error) from None
            parts.append(np.column_stack([group.sequence, np.full(count, index), rows]))
        numbers = _stacked(parts, FIRST_INPUT + 2 * len(series.inputs))
        numbers = numbers[np.lexsort((numbers[:, SEQUENCE], numbers[:, TIME]))]
        chunk = cls(series, [group.labels for group in groups], numbers)
        # Each time is rounded by itself, so that a sample which several scans hold comes back with one time.
        chunk.sample_ages[:] = _milliseconds(chunk.times)[:, None] - _milliseconds(chunk.sample_ages)
        return chunk

    @classmethod
    def of_rows(cls, series: SeriesKey, rows: Iterable[tuple[int, ScanRow]]) -> Self:
        """Each row comes with its place in the order of writing."""
        by_labels: dict[str, dict[int, bytes]] = {}
        for sequence, row in rows:
            by_labels.setdefault(row.labels, {})[sequence] = row.numbers
        groups = [RowGroup(labels, list(group), b"".join(group.values())) for labels, group in by_labels.items()]
        return cls.of_groups(series, groups)

    @classmethod
    def concatenate(cls, chunks: Sequence["RecordChunk"]) -> Self:
        """Of one series."""
        labels: dict[str, int] = {}
        indices = []
        for chunk in chunks:
            renumbered = np.array([labels.setdefault(text, len(labels)) for text in chunk.labels])
            indices.append(renumbered[chunk.label_indices])
        numbers = _stacked([chunk.numbers for chunk in chunks])
        numbers[:, LABELS] = np.concatenate(indices)
        return cls(chunks[0].series, list(labels), numbers)

    def compress(self) -> bytes:
        rows, columns = self.numbers.shape
        labels = zlib.compress("\n".join(self.labels).encode())
        by_byte = np.ascontiguousarray(self.numbers, "<f8").view(np.uint8).reshape(rows, columns, 8).transpose()
        # To look only for runs is several times quicker than zlib's usual search, which finds nothing in noise.
        compressor = zlib.compressobj(strategy=zlib.Z_RLE)
        numbers = compressor.compress(by_byte.tobytes()) + compressor.flush()
        return CHUNK_HEAD.pack(rows, columns, len(labels)) + labels + numbers

    @classmethod
    def decompress(cls, series: SeriesKey, content: bytes) -> Self:
        try:
            rows, columns, labels_length = CHUNK_HEAD.unpack_from(content)
            labels_end = CHUNK_HEAD.size + labels_length
            labels = zlib.decompress(content[CHUNK_HEAD.size : labels_end]).decode().split("\n")
            by_byte = np.frombuffer(zlib.decompress(content[labels_end:]), np.uint8).reshape(8, columns, rows)
        except (struct.error, zlib.error, ValueError, TypeError) as error:
            raise DamagedScansError(series.sensor, error) from None
        return cls(series, labels, np.stack(list(by_byte), axis=-1).view("<f8")[:, :, 0].T)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice | Indices | NDArray[np.bool_]) -> Self:
        return type(self)(self.series, self.labels, self.numbers[rows])

    @property
    def times(self) -> Array:
        return self.numbers[:, TIME]

    @property
    def sequence(self) -> Array:
        return self.numbers[:, SEQUENCE]

    @property
    def label_indices(self) -> Indices:
        return self.numbers[:, LABELS].astype(int)

    @property
    def values(self) -> Array:
        return self.numbers[:, FIRST_INPUT : FIRST_INPUT + len(self.series.inputs)]

    @property
    def sample_ages(self) -> Array:
        """In milliseconds."""
        width = len(self.series.inputs)
        return self.numbers[:, FIRST_INPUT + width : FIRST_INPUT + 2 * width]

    @property
    def input_times(self) -> Array:
        return (_milliseconds(self.times)[:, None] - self.sample_ages) / 1000

    @property
    def is_scan(self) -> NDArray[np.bool_]:
        """Marks the rows that have a reading."""
        return ~np.isnan(self.numbers[:, BATCH_AGE])

    def table(self) -> RecordedTable:
        """Of a chunk that has only scans."""
        used, indices = np.unique(self.label_indices, return_inverse=True)
        labels = [RowLabels(*json.loads(self.labels[index])) for index in used]
        scans = ScanTable(
            times=self.times.copy(),
            values=self.values.copy(),
            health=np.array([list(bytes.fromhex(one.health)) for one in labels], np.uint8)[indices],
            batch_reasons=np.array([Reason(one.batch_reason).code for one in labels], np.uint8)[indices],
            batch_ids=np.array([one.batch for one in labels], dtype=object)[indices],
            batch_keys=self.numbers[:, BATCH_KEY].copy(),
            ages=self.numbers[:, BATCH_AGE].copy(),
            texts=boxed([one.text_pairs for one in labels])[indices],
        )
        return RecordedTable(self.series.inputs, self.series.every, scans, self.input_times)

    def rows(self) -> Iterator[RecordedScan]:
        sensor, inputs, every = self.series
        parsed = {index: RowLabels(*json.loads(self.labels[index])) for index in set(self.label_indices.tolist())}
        for row, values, input_times in zip(self.numbers.tolist(), self.values, self.input_times, strict=True):
            labels, time = parsed[int(row[LABELS])], row[TIME]
            estimate = Estimate(
                time,
                sensor,
                Reason(labels.reason),
                mode=labels.mode,
                batch=labels.batch,
                suspects=tuple(labels.suspects),
                model=labels.model,
            )
            models = {}
            if not math.isnan(row[VALUE]):
                estimate = estimate._replace(
                    value=row[VALUE], lower=row[LOWER], upper=row[UPPER], uncorrected=row[UNCORRECTED]
                )
                models[labels.model] = ModelEstimate(row[VALUE], row[LOWER], row[UPPER])
            if labels.deviating is not None:
                last_column = TIME + row_width(self.labels[int(row[LABELS])], len(inputs)) - 1
                estimate = estimate._replace(deviation=row[last_column], deviating=tuple(labels.deviating))
            if not labels.batch_reason:
                yield RecordedScan(estimate, inputs, every, None, 0.0, {})
                continue
            for position, model in enumerate(labels.models):
                first = FIRST_INPUT + 2 * len(inputs) + 3 * position
                models[model] = ModelEstimate(*row[first : first + 3])
            batch = BatchContext(Reason(labels.batch_reason), labels.batch, row[BATCH_KEY], row[BATCH_AGE])
            reading = Reading(
                time, values.copy(), bytes.fromhex(labels.health), tuple(input_times.tolist()), batch, labels.text_pairs
            )
            yield RecordedScan(estimate, inputs, every, reading, row[OFFSET], models)


def in_time_order(
    chunks: Iterable[RecordChunk], start: float, end: float, *, scans_only: bool
) -> Iterator[RecordChunk]:
    """The chunks' rows from `start` to `end` inclusive, as runs of one series each.

    Rows of the same time come in the order of writing. With `scans_only`, only the last scan of each time is given:
    where the clock has stepped back, that is the one from which the models went on.
    """
    by_series: dict[SeriesKey, list[RecordChunk]] = {}
    for chunk in chunks:
        by_series.setdefault(chunk.series, []).append(chunk)
    joined = [RecordChunk.concatenate(parts) for parts in by_series.values()]
    if not joined:
        return
    times = np.concatenate([chunk.times for chunk in joined])
    order = np.lexsort((np.concatenate([chunk.sequence for chunk in joined]), times))
    order = order[(start <= times[order]) & (times[order] <= end)]
    if scans_only:
        order = order[np.concatenate([chunk.is_scan for chunk in joined])[order]]
        order = order[np.diff(times[order], append=math.inf) > 0]
    owners = np.repeat(np.arange(len(joined)), [len(chunk) for chunk in joined])[order]
    rows = np.concatenate([np.arange(len(chunk)) for chunk in joined])[order]
    edges = np.flatnonzero(np.diff(owners, prepend=-1, append=-1))
    for first, stop in pairwise(edges):
        yield joined[owners[first]][rows[first:stop]]


def _stacked(parts: Sequence[Array], min_width: int = 0) -> Array:
    """One under the other, with NaN to fill the narrower ones."""
    width = max(min_width, *(part.shape[1] for part in parts))
    stacked = np.full((sum(map(len, parts)), width), math.nan)
    first = 0
    for part in parts:
        stacked[first : first + len(part), : part.shape[1]] = part
        first += len(part)
    return stacked


def _milliseconds(seconds: Array) -> Array:
    return np.rint(seconds * 1000)
