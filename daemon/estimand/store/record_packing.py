"""Turns the record's rows into chunks: the recent ones once a series has enough, and those of format 1."""

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from estimand.store import record_format_1
from estimand.store.database import transaction
from estimand.store.record import SERIES_PER_SHARD, select_recent, series_key
from estimand.store.record_chunks import RecordChunk

CHUNK_ROWS = 256  # at which a series' recent rows are packed
MAX_ROWS_PER_PACK = 2 * CHUNK_ROWS * SERIES_PER_SHARD
MAX_RECENT_SHARE = 0.25  # of `max_size`

RecentEntry = tuple[int, float, int, int, str, bytes]
"""A row of the table `recent`."""


@dataclass(slots=True)
class RecentRows:
    """How much of a series waits to be packed."""

    count: int = 0
    size: int = 0
    first: float = math.inf


class RecordPacker:
    """It counts the recent rows as they are written, so that it need not ask the file which are due."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._recent: defaultdict[int, RecentRows] = defaultdict(RecentRows)
        self._count_recent("true")

    def count_written(self, entries: Iterable[RecentEntry]) -> None:
        for _, scan_time, _, series_id, labels, numbers in entries:
            recent = self._recent[series_id]
            recent.count += 1
            recent.size += len(labels) + len(numbers)
            if scan_time < recent.first:
                recent.first = scan_time

    def _count_recent(self, condition: str, *values: object) -> None:
        query = f"""SELECT series, count(*), sum(length(labels) + length(numbers)), min(time) FROM recent
            WHERE {condition} GROUP BY series"""
        for series_id, *figures in self._db.execute(query, values).fetchall():
            if not all(isinstance(figure, int | float) for figure in (series_id, *figures)):
                raise sqlite3.DatabaseError("some of its newest rows are incomplete")
            self._recent[series_id] = RecentRows(*figures)

    def pack_due(self, cutoff: float, max_size: int, max_rows: int) -> None:
        """Stops once past `max_rows`, so that shards which fill up together are packed in different rounds."""
        packed = 0
        while packed <= max_rows and (due := self._due_series(cutoff, max_size)):
            packed += self._pack(due)

    def _due_series(self, cutoff: float, max_size: int) -> list[int]:
        """Series of one shard whose recent rows should be packed now."""
        if not self._recent:
            return []
        fullest = max(self._recent, key=lambda series_id: self._recent[series_id].count)
        crowded = sum(recent.size for recent in self._recent.values()) > MAX_RECENT_SHARE * max_size
        if crowded or self._recent[fullest].count >= CHUNK_ROWS:
            # The series of a shard share their pages, so it is cheapest to pack them together.
            min_rows = self._recent[fullest].count // 2
            shard = fullest // SERIES_PER_SHARD
            due = [series_id for series_id, recent in self._recent.items() if recent.count >= min_rows]
        else:
            # So that the retention can take them, which goes by chunks.
            due = [series_id for series_id, recent in self._recent.items() if recent.first < cutoff]
            shard = min(due, default=0) // SERIES_PER_SHARD
        return [series_id for series_id in due if series_id // SERIES_PER_SHARD == shard]

    def _pack(self, series_ids: list[int]) -> int:
        """Move these series' recent rows into chunks; of a long backlog, the oldest. Gives the number of rows."""
        chosen = "shard = ? AND series IN (SELECT value FROM json_each(?))"
        values = (series_ids[0] // SERIES_PER_SHARD, json.dumps(series_ids))
        end = math.inf
        with transaction(self._db):
            if sum(self._recent[series_id].count for series_id in series_ids) > MAX_ROWS_PER_PACK:
                query = f"SELECT time FROM recent WHERE {chosen} ORDER BY time LIMIT 1 OFFSET {MAX_ROWS_PER_PACK}"
                (end,) = self._db.execute(query, values).fetchone() or (end,)
            for series_id, groups in select_recent(self._db, series_ids, -math.inf, end).items():
                self._insert_chunks(series_id, RecordChunk.of_groups(series_key(self._db, series_id), groups))
            packed = self._db.execute(f"DELETE FROM recent WHERE {chosen} AND time <= ?", (*values, end)).rowcount
        for series_id in series_ids:
            del self._recent[series_id]
        self._count_recent(chosen, *values)
        return packed

    def _insert_chunks(self, series_id: int, rows: RecordChunk) -> None:
        for part in np.array_split(np.arange(len(rows)), max(len(rows) // CHUNK_ROWS, 1)):
            chunk = rows[part]
            self.insert_chunk(series_id, chunk, chunk.compress())

    def insert_chunk(self, series_id: int, chunk: RecordChunk, content: bytes, on_conflict: str = "ABORT") -> None:
        self._db.execute(
            f"INSERT OR {on_conflict} INTO chunks VALUES (?, ?, ?, ?, ?, ?)",
            (int(chunk.sequence.max()), series_id, chunk.times[0], chunk.times[-1], len(chunk), content),
        )

    def convert_some(self) -> None:
        """Turn the oldest rows of format 1 into a chunk, or clear away what is left."""
        with transaction(self._db):
            if oldest := self._db.execute("SELECT series, time FROM scans ORDER BY time LIMIT 1").fetchone():
                series_id, start = oldest
                series = series_key(self._db, series_id)
                end = record_format_1.end_of_run(
                    self._db, series_id, start, start + 2 * CHUNK_ROWS * series.every, CHUNK_ROWS
                )
                rows = record_format_1.select_rows(self._db, series_id, start, end)
                self._insert_chunks(series_id, record_format_1.to_chunk(series, rows))
                record_format_1.delete_rows(self._db, rows)
            else:
                record_format_1.drop_some_of_the_rest(self._db)
