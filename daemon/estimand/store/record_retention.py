"""Keeps the record within its age and its size, and within what the disk has room for. It drops only whole chunks."""

import logging
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

from estimand.store.database import MAX_IDLE_WAL_BYTES, database_files, lock_wait, naming_damage, pragma, transaction
from estimand.store.disk_space import SPARE_BYTES, DiskSpace
from estimand.store.record import series_key
from estimand.store.record_salvage import DAMAGED_FILE

RECENT_BYTES_PER_SERIES = 2**17  # about what the recent rows take just before they are packed
MAX_WAL_SHARE = 0.1  # of `max_size`
PAGES_PER_VACUUM = 256

log = logging.getLogger(__name__)


class RecordRetention:
    """The steps of the upkeep that make room. Each is bounded, so that the scans to be written never wait long."""

    def __init__(self, db: sqlite3.Connection, path: Path, disk: DiskSpace) -> None:
        self.limited_by_disk = False
        """Whether the disk has less room than `max_size` asks for."""
        self._db = db
        self._path = path
        self._disk = disk
        self._expiry_allowance = 0

    def drop_expired(self, cutoff: float, appended: int) -> None:
        # Age takes rows at most twice as fast as they come, so a clock that is years ahead cannot wipe the record.
        self._expiry_allowance += 2 * appended
        query = "SELECT sequence, count FROM chunks WHERE first < ?1 AND last < ?1 ORDER BY first LIMIT 1"
        while expired := self._db.execute(query, (cutoff,)).fetchone():
            sequence, count = expired
            if count > self._expiry_allowance:
                return
            self._expiry_allowance -= self._drop_chunk(sequence)
        self._expiry_allowance = 0

    def drop_to_fit(self, max_size: int, min_rows: int, deadline: float) -> bool:
        """Drop the chunks written first. After `min_rows`, the rest can wait for the next round."""
        # While another program holds a read open, to drop scans only makes the log longer. So it counts up to a limit.
        room = max_size - min(self.wal_bytes(), MAX_WAL_SHARE * max_size)
        dropped = 0
        while self.used_bytes() > room and (dropped <= min_rows or time.monotonic() < deadline):
            (oldest,) = self._db.execute("SELECT min(sequence) FROM chunks").fetchone()
            if oldest is None:
                break
            dropped += self._drop_chunk(oldest)
            if self.limited_by_disk and self._disk.is_nearly_full():  # or the log of these drops would take the rest
                self.release_pages(0)
                self.limit_wal(0)
        return dropped > 0

    def _drop_chunk(self, sequence: int) -> int:
        """The checkpoints among its scans go too, as they need the scans that follow. Gives the number of rows."""
        with transaction(self._db):
            query = "SELECT series, first, last, count FROM chunks WHERE sequence = ?"
            series_id, first, last, count = self._db.execute(query, (sequence,)).fetchone()
            series = series_key(self._db, series_id)
            self._db.execute("DELETE FROM chunks WHERE sequence = ?", (sequence,))
            query = "DELETE FROM checkpoints WHERE sensor = ? AND time BETWEEN ? AND ?"
            self._db.execute(query, (series.sensor, first - series.every, last))
        return int(count)

    # The files

    def size(self) -> int:
        """The bytes in use, with the write-ahead log."""
        with naming_damage(self._path):
            return self.used_bytes() + self.wal_bytes()

    def wal_bytes(self) -> int:
        with suppress(FileNotFoundError):
            return self._path.with_name(f"{self._path.name}-wal").stat().st_size
        return 0

    def max_size(self, configured: int, *, is_salvaging: bool) -> int:
        """The configured size, or what the disk has room for."""
        size = self._file_bytes()
        room = self._disk.max_record_size(size)
        if is_salvaging:
            room += self._disk.reserve // 2  # the damaged file takes room only until the copy is made
        elif room < size and self._path.with_name(DAMAGED_FILE).exists():
            log.warning("the disk is nearly full, so %s is deleted", self._path.with_name(DAMAGED_FILE))
            for file in database_files(self._path.with_name(DAMAGED_FILE)):
                file.unlink(missing_ok=True)
            room = self._disk.max_record_size(size)
        if size - room > SPARE_BYTES:  # it is kept until the record can win it back
            self._disk.release_spare_if_full()
        self.limited_by_disk = room < configured
        return min(configured, room)

    def _file_bytes(self) -> int:
        return self._path.stat().st_size + self.wal_bytes()

    def _series_count(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM series").fetchone()[0])

    def used_bytes(self) -> int:
        pages = pragma(self._db, "page_count") - pragma(self._db, "freelist_count")
        return pages * pragma(self._db, "page_size")

    def release_pages(self, max_size: int) -> bool:
        """Give some free pages back to the disk, unless the recent rows will soon need them. Says whether it did."""
        free_pages = pragma(self._db, "freelist_count")
        spare_bytes = min(self._series_count() * RECENT_BYTES_PER_SERIES, MAX_WAL_SHARE * max_size)
        if self.limited_by_disk:
            spare_bytes = min(spare_bytes, self._disk.reserve / 4)
        if free_pages * pragma(self._db, "page_size") <= spare_bytes:
            return False
        self._db.executescript(f"PRAGMA incremental_vacuum({PAGES_PER_VACUUM})")
        return pragma(self._db, "freelist_count") < free_pages

    def limit_wal(self, max_size: int) -> None:
        """SQLite reuses the log only at a moment when nobody reads from it, so wait briefly for one."""
        if self.wal_bytes() > min(MAX_IDLE_WAL_BYTES / 2, MAX_WAL_SHARE * max_size) or self.size() > max_size:
            with lock_wait(self._db, 0.1):
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
