"""The daemon's side of the record: it appends scans, packs them into chunks, and applies the retention.

`maintain` does a bounded share of the upkeep each time, in small transactions. Rows only ever become chunks, be they
recent or of format 1, and the retention only ever drops whole chunks.

A damaged file is never mended in place. It is renamed, a new one takes its place at once, and the upkeep copies the
readable scans across (record_salvage.py). The file's name says how far that has come, so a restart goes on with it.
"""

import json
import logging
import math
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np

from estimand.config.root import Retention
from estimand.store import record_format_1
from estimand.store.codec import pack
from estimand.store.database import (
    MAX_IDLE_WAL_BYTES,
    DamagedFileError,
    database_files,
    explained,
    lock_wait,
    move_database,
    naming_damage,
    open_database,
    pragma,
    transaction,
)
from estimand.store.disk_space import SPARE_BYTES, DiskSpace
from estimand.store.record import FORMAT, SCHEMA, SERIES_PER_SHARD, Record
from estimand.store.record_checkpoints import PipelineCheckpoint
from estimand.store.record_chunks import RecordChunk
from estimand.store.record_rows import ScanRow, SeriesKey
from estimand.store.record_salvage import RecordSalvage
from estimand.store.status import DaemonStatus

CHUNK_ROWS = 256  # at which a series' recent rows are packed
MAX_ROWS_PER_PACK = 2 * CHUNK_ROWS * SERIES_PER_SHARD
ROWS_PER_INSERT = 128  # in one statement, since each statement hands the interpreter's lock back and forth
RECENT_BYTES_PER_SERIES = 2**17  # about what the recent rows take just before they are packed
MAX_RECENT_SHARE = 0.25  # of `max_size`
MAX_WAL_SHARE = 0.1  # of `max_size`
MAX_UPKEEP_SECONDS = 0.25  # in a round, for what can wait: the conversion, a lower `max_size`, and shrinking the file
PAGES_PER_VACUUM = 256
CHUNKS_PER_SALVAGE = 16  # in one transaction
MAX_ROWS_PER_SECOND = 100_000  # that any daemon writes
SALVAGE_FILE = "record.db.salvage"
DAMAGED_FILE = "record.db.damaged"

log = logging.getLogger(__name__)


@dataclass(slots=True)
class RecentRows:
    """How much of a series waits to be packed."""

    count: int = 0
    size: int = 0
    first: float = math.inf


class RecordWriter(Record):
    """Only the daemon that holds the state folder's lock may open one, since it upgrades the file."""

    def __init__(self, folder: Path) -> None:
        self.replacements = 0
        """How often a damaged file has been set aside."""
        self.limited_by_disk = False
        """Whether the disk has less room than `max_size` asks for."""
        self._salvage: RecordSalvage | None = None
        self._is_open = False
        self._appended = 0  # rows since the last round of upkeep
        self._expiry_allowance = 0
        try:
            super().__init__(folder)
        except DamagedFileError as error:
            self.replace_damaged(error)

    def _open(self) -> None:
        if self.path.exists() and not self.path.stat().st_size:
            log.error("%s is empty, so the record begins afresh", self.path)
        self.disk = DiskSpace(self.path.parent)
        self.disk.release_spare_if_full()
        self._db = open_database(self.path, SCHEMA, FORMAT)
        self._is_open = True
        self._inode = self.path.stat().st_ino
        self._series_ids: dict[SeriesKey, int] = {}
        self._recent: defaultdict[int, RecentRows] = defaultdict(RecentRows)
        with explained(self.path):
            self._count_recent("true")
            query = "SELECT max(sequence) FROM recent UNION ALL SELECT max(sequence) FROM chunks"
            self._last_sequence: int = max(0, *(last or 0 for (last,) in self._db.execute(query)))
        if self.path.with_name(SALVAGE_FILE).exists():
            self._salvage = RecordSalvage(self.path.with_name(SALVAGE_FILE))
            # New rows must come after the damaged file's last one, whose number is not known.
            self._last_sequence = max(self._last_sequence, int(time.time() * MAX_ROWS_PER_SECOND))

    def close(self) -> None:
        if self._salvage:
            self._salvage.close()
        if self._is_open:
            self._is_open = False
            super().close()

    def append(self, rows: Sequence[ScanRow], checkpoints: Sequence[PipelineCheckpoint] = ()) -> None:
        """All or nothing."""
        with self._writing():
            self._append(rows, checkpoints)

    def _append(self, rows: Sequence[ScanRow], checkpoints: Sequence[PipelineCheckpoint]) -> None:
        new = dict.fromkeys(row.series for row in rows if row.series not in self._series_ids)
        if new:
            with transaction(self._db):
                registered = {series: self._register(series) for series in new}
            self._series_ids |= registered
        entries = []
        for sequence, (scan_time, series, labels, numbers) in enumerate(rows, self._last_sequence + 1):
            series_id = self._series_ids[series]
            entries.append((series_id // SERIES_PER_SHARD, scan_time, sequence, series_id, labels, numbers))
        with transaction(self._db):
            for first in range(0, len(entries), ROWS_PER_INSERT):
                part = entries[first : first + ROWS_PER_INSERT]
                if len(part) == ROWS_PER_INSERT:
                    self._db.execute(_insert_recent(ROWS_PER_INSERT), tuple(chain.from_iterable(part)))
                else:  # statements of every length would fill the connection's cache
                    self._db.executemany(_insert_recent(1), part)
            for checkpoint in checkpoints:
                self._insert_checkpoint(checkpoint)
        for _, scan_time, _, series_id, labels, numbers in entries:
            recent = self._recent[series_id]
            recent.count += 1
            recent.size += len(labels) + len(numbers)
            if scan_time < recent.first:
                recent.first = scan_time
        self._last_sequence += len(rows)
        self._appended += len(rows)

    def drop_checkpoints(self, sensor: str, after: float, until: float) -> None:
        """For a span whose scans have been replaced."""
        with self._writing(), transaction(self._db):
            query = "DELETE FROM checkpoints WHERE sensor = ? AND time > ? AND time <= ?"
            self._db.execute(query, (sensor, after, until))

    def save_status(self, status: DaemonStatus) -> None:
        with self._writing(), transaction(self._db):
            self._db.execute("INSERT OR REPLACE INTO pulse VALUES (1, ?)", (status.to_json(),))

    @property
    def converting(self) -> bool:
        """Whether a table of format 1 is left."""
        return "scans" in self._table_names()

    def size(self) -> int:
        """The bytes in use, with the write-ahead log."""
        with naming_damage(self.path):
            return self._used_bytes() + self.wal_bytes()

    def wal_bytes(self) -> int:
        with suppress(FileNotFoundError):
            return self.path.with_name(f"{self.path.name}-wal").stat().st_size
        return 0

    def maintain(self, retention: Retention, now: float) -> bool:
        """One round of upkeep; `now` is by the config's clock. Says whether scans had to go for lack of room."""
        appended, self._appended = self._appended, 0
        cutoff = now - retention.keep
        deadline = time.monotonic() + MAX_UPKEEP_SECONDS
        with self._writing():
            max_size = self._max_size(retention.max_size)
            self.limited_by_disk = max_size < retention.max_size
            # The retention comes first, since on a full disk the rest may fail.
            self._limit_wal(max_size)
            self._drop_expired(cutoff, appended)
            # Scans that have yet to be converted are about to shrink, so none goes for lack of room before then.
            cut = not self.converting and self._drop_to_fit(max_size, 2 * appended, deadline)
            self._pack_due(cutoff, max_size, 2 * appended)
            while self._release_pages(max_size) or self._convert_some():
                if time.monotonic() > deadline:
                    break
            self.salvage(retention.max_size, deadline)
            self._limit_wal(max_size)
        self.disk.keep_spare()
        return cut

    @contextmanager
    def _writing(self) -> Iterator[None]:
        if self._is_open and not (self.path.exists() and self.path.stat().st_ino == self._inode):
            log.error("%s has been deleted or replaced, and its scans are gone", self.path)
            self.close()
        if not self._is_open:  # also where the disk failed while a damaged file was being replaced
            self._open()
        with naming_damage(self.path):
            try:
                yield
            except (TypeError, ValueError, LookupError):
                self.check()  # SQLite can give nonsense from a damaged page without noticing
                raise

    # Damage

    @property
    def salvaged_since(self) -> float:
        """Scans before this time may still be on their way from a damaged file."""
        salvage = self._salvage
        return salvage.reached if salvage else -math.inf

    def replace_damaged(self, error: DamagedFileError) -> None:
        """Go on in a new file. The upkeep then copies into it what can be read of the old one."""
        log.error("%s is damaged (%s); it is replaced, and its readable scans are copied", self.path, error.cause)
        self.close()
        self.replacements += 1
        if self.path.with_name(SALVAGE_FILE).exists():
            move_database(self.path.with_name(SALVAGE_FILE), self.path.with_name(DAMAGED_FILE))
        move_database(self.path, self.path.with_name(SALVAGE_FILE))
        self._open()

    def salvage(self, max_size: int, deadline: float) -> None:
        """Copy scans from a damaged file, as far as there is room. A restart begins again, and adds none twice."""
        while self._salvage:
            has_room = self._used_bytes() < self._max_size(max_size)
            chunks = self._salvage.next_chunks(CHUNKS_PER_SALVAGE) if has_room else []
            if not chunks:
                self._salvage.close()
                move_database(self.path.with_name(SALVAGE_FILE), self.path.with_name(DAMAGED_FILE))
                self._salvage = None
                log.info("%s has the readable scans again; %s can be deleted", self.path, DAMAGED_FILE)
                return
            try:
                with transaction(self._db):
                    for scans, content in chunks:
                        self._insert_chunk(self._register(scans.series), scans, content, "IGNORE")
            except sqlite3.Error:
                self._salvage.close()
                self._salvage = RecordSalvage(self.path.with_name(SALVAGE_FILE))  # or these chunks would be missed
                raise
            if time.monotonic() > deadline:
                return

    def _register(self, series: SeriesKey) -> int:
        key = (series.sensor, json.dumps(series.inputs), series.every)
        self._db.execute("INSERT OR IGNORE INTO series (sensor, inputs, every) VALUES (?, ?, ?)", key)
        query = "SELECT id FROM series WHERE sensor = ? AND inputs = ? AND every = ?"
        return int(self._db.execute(query, key).fetchone()[0])

    def _series_key(self, series_id: int) -> SeriesKey:
        query = "SELECT sensor, inputs, every FROM series WHERE id = ?"
        sensor, inputs, every = self._db.execute(query, (series_id,)).fetchone()
        return SeriesKey(sensor, tuple(json.loads(inputs)), every)

    def _insert_checkpoint(self, checkpoint: PipelineCheckpoint) -> None:
        sensor, model, start, until, state = checkpoint
        # An older one in this span is from before the clock stepped back, and does not suit the scans to come.
        query = "DELETE FROM checkpoints WHERE sensor = ? AND model = ? AND time BETWEEN ? AND ?"
        self._db.execute(query, (sensor, model, start, until))
        self._db.execute("INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?)", (sensor, model, start, until, pack(state)))

    # Packing

    def _count_recent(self, condition: str, *values: object) -> None:
        query = f"""SELECT series, count(*), sum(length(labels) + length(numbers)), min(time) FROM recent
            WHERE {condition} GROUP BY series"""
        for series_id, *figures in self._db.execute(query, values).fetchall():
            if not all(isinstance(figure, int | float) for figure in (series_id, *figures)):
                raise sqlite3.DatabaseError("some of its newest rows are incomplete")
            self._recent[series_id] = RecentRows(*figures)

    def _pack_due(self, cutoff: float, max_size: int, max_rows: int) -> None:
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
            for series_id, groups in self._select_recent(series_ids, -math.inf, end).items():
                self._insert_chunks(series_id, RecordChunk.of_groups(self._series_key(series_id), groups))
            packed = self._db.execute(f"DELETE FROM recent WHERE {chosen} AND time <= ?", (*values, end)).rowcount
        for series_id in series_ids:
            del self._recent[series_id]
        self._count_recent(chosen, *values)
        return packed

    def _insert_chunks(self, series_id: int, rows: RecordChunk) -> None:
        for part in np.array_split(np.arange(len(rows)), max(len(rows) // CHUNK_ROWS, 1)):
            chunk = rows[part]
            self._insert_chunk(series_id, chunk, chunk.compress())

    def _insert_chunk(self, series_id: int, chunk: RecordChunk, content: bytes, on_conflict: str = "ABORT") -> None:
        self._db.execute(
            f"INSERT OR {on_conflict} INTO chunks VALUES (?, ?, ?, ?, ?, ?)",
            (int(chunk.sequence.max()), series_id, chunk.times[0], chunk.times[-1], len(chunk), content),
        )

    def _convert_some(self) -> bool:
        """Turn the oldest rows of format 1 into a chunk, or clear away what is left. False once all is done."""
        if not self.converting:
            return False
        with transaction(self._db):
            if oldest := self._db.execute("SELECT series, time FROM scans ORDER BY time LIMIT 1").fetchone():
                series_id, start = oldest
                series = self._series_key(series_id)
                end = record_format_1.end_of_run(
                    self._db, series_id, start, start + 2 * CHUNK_ROWS * series.every, CHUNK_ROWS
                )
                rows = record_format_1.select_rows(self._db, series_id, start, end)
                self._insert_chunks(series_id, record_format_1.to_chunk(series, rows))
                record_format_1.delete_rows(self._db, rows)
            else:
                record_format_1.drop_some_of_the_rest(self._db)
        return True

    # Retention

    def _drop_expired(self, cutoff: float, appended: int) -> None:
        # Age takes rows at most twice as fast as they come, so a clock that is years ahead cannot wipe the record.
        self._expiry_allowance += 2 * appended
        query = "SELECT sequence, count FROM chunks WHERE first < ?1 AND last < ?1 ORDER BY first LIMIT 1"
        while expired := self._db.execute(query, (cutoff,)).fetchone():
            sequence, count = expired
            if count > self._expiry_allowance:
                return
            self._expiry_allowance -= self._drop_chunk(sequence)
        self._expiry_allowance = 0

    def _drop_to_fit(self, max_size: int, min_rows: int, deadline: float) -> bool:
        """Drop the chunks written first. After `min_rows`, the rest can wait for the next round."""
        # While another program holds a read open, to drop scans only makes the log longer. So it counts up to a limit.
        room = max_size - min(self.wal_bytes(), MAX_WAL_SHARE * max_size)
        dropped = 0
        while self._used_bytes() > room and (dropped <= min_rows or time.monotonic() < deadline):
            (oldest,) = self._db.execute("SELECT min(sequence) FROM chunks").fetchone()
            if oldest is None:
                break
            dropped += self._drop_chunk(oldest)
            if self.limited_by_disk and self.disk.is_nearly_full():  # or the log of these drops would take the rest
                self._release_pages(0)
                self._limit_wal(0)
        return dropped > 0

    def _drop_chunk(self, sequence: int) -> int:
        """The checkpoints among its scans go too, as they need the scans that follow. Gives the number of rows."""
        with transaction(self._db):
            query = "SELECT series, first, last, count FROM chunks WHERE sequence = ?"
            series_id, first, last, count = self._db.execute(query, (sequence,)).fetchone()
            series = self._series_key(series_id)
            self._db.execute("DELETE FROM chunks WHERE sequence = ?", (sequence,))
            query = "DELETE FROM checkpoints WHERE sensor = ? AND time BETWEEN ? AND ?"
            self._db.execute(query, (series.sensor, first - series.every, last))
        return int(count)

    # The files

    def _max_size(self, configured: int) -> int:
        """The configured size, or what the disk has room for."""
        size = self._file_bytes()
        room = self.disk.max_record_size(size)
        if self._salvage:
            room += self.disk.reserve // 2  # the damaged file takes room only until the copy is made
        elif room < size and self.path.with_name(DAMAGED_FILE).exists():
            log.warning("the disk is nearly full, so %s is deleted", self.path.with_name(DAMAGED_FILE))
            for file in database_files(self.path.with_name(DAMAGED_FILE)):
                file.unlink(missing_ok=True)
            room = self.disk.max_record_size(size)
        if size - room > SPARE_BYTES:  # it is kept until the record can win it back
            self.disk.release_spare_if_full()
        return min(configured, room)

    def _file_bytes(self) -> int:
        return self.path.stat().st_size + self.wal_bytes()

    def _series_count(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM series").fetchone()[0])

    def _used_bytes(self) -> int:
        pages = pragma(self._db, "page_count") - pragma(self._db, "freelist_count")
        return pages * pragma(self._db, "page_size")

    def _release_pages(self, max_size: int) -> bool:
        """Give some free pages back to the disk, unless the recent rows will soon need them. Says whether it did."""
        free_pages = pragma(self._db, "freelist_count")
        spare_bytes = min(self._series_count() * RECENT_BYTES_PER_SERIES, MAX_WAL_SHARE * max_size)
        if self.limited_by_disk:
            spare_bytes = min(spare_bytes, self.disk.reserve / 4)
        if free_pages * pragma(self._db, "page_size") <= spare_bytes:
            return False
        self._db.executescript(f"PRAGMA incremental_vacuum({PAGES_PER_VACUUM})")
        return pragma(self._db, "freelist_count") < free_pages

    def _limit_wal(self, max_size: int) -> None:
        """SQLite reuses the log only at a moment when nobody reads from it, so wait briefly for one."""
        if self.wal_bytes() > min(MAX_IDLE_WAL_BYTES / 2, MAX_WAL_SHARE * max_size) or self.size() > max_size:
            with lock_wait(self._db, 0.1):
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()


@cache
def _insert_recent(rows: int) -> str:
    return f"INSERT INTO recent VALUES {','.join(['(?, ?, ?, ?, ?, ?)'] * rows)}"
