"""The daemon's side of the record: it appends scans, and sees to the upkeep.

`maintain` does a bounded share of that each time, in small transactions: it packs rows into chunks (record_packing.py),
and drops the oldest chunks (record_retention.py).

A damaged file is never mended in place. It is renamed, a new one takes its place at once, and the upkeep copies the
readable scans across (record_salvage.py). The file's name says how far that has come, so a restart goes on with it.
"""

import json
import logging
import math
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path

from estimand.config.root import Retention
from estimand.store.codec import pack
from estimand.store.database import (
    DamagedFileError,
    explained,
    move_database,
    naming_damage,
    open_database,
    transaction,
)
from estimand.store.disk_space import DiskSpace
from estimand.store.record import FORMAT, SCHEMA, SERIES_PER_SHARD, Record
from estimand.store.record_checkpoints import PipelineCheckpoint
from estimand.store.record_packing import RecordPacker
from estimand.store.record_retention import RecordRetention
from estimand.store.record_rows import ScanRow, SeriesKey
from estimand.store.record_salvage import DAMAGED_FILE, SALVAGE_FILE, RecordSalvage
from estimand.store.status import DaemonStatus

ROWS_PER_INSERT = 128  # in one statement, since each statement hands the interpreter's lock back and forth
MAX_UPKEEP_SECONDS = 0.25  # in a round, for what can wait: the conversion, a lower `max_size`, and shrinking the file
CHUNKS_PER_SALVAGE = 16  # in one transaction
MAX_ROWS_PER_SECOND = 100_000  # that any daemon writes

log = logging.getLogger(__name__)


class RecordWriter(Record):
    """Only the daemon that holds the state folder's lock may open one, since it upgrades the file."""

    def __init__(self, folder: Path) -> None:
        self.replacements = 0
        """How often a damaged file has been set aside."""
        self._salvage: RecordSalvage | None = None
        self._is_open = False
        self._appended = 0  # rows since the last round of upkeep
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
        self.retention = RecordRetention(self._db, self.path, self.disk)
        with explained(self.path):
            self._packer = RecordPacker(self._db)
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
        self._packer.count_written(entries)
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

    def maintain(self, settings: Retention, now: float) -> bool:
        """One round of upkeep; `now` is by the config's clock. Says whether scans had to go for lack of room."""
        appended, self._appended = self._appended, 0
        cutoff = now - settings.keep
        deadline = time.monotonic() + MAX_UPKEEP_SECONDS
        with self._writing():
            max_size = self.retention.max_size(settings.max_size, is_salvaging=self._salvage is not None)
            # The retention comes first, since on a full disk the rest may fail.
            self.retention.limit_wal(max_size)
            self.retention.drop_expired(cutoff, appended)
            # Scans that have yet to be converted are about to shrink, so none goes for lack of room before then.
            cut = not self.converting and self.retention.drop_to_fit(max_size, 2 * appended, deadline)
            self._packer.pack_due(cutoff, max_size, 2 * appended)
            while self.retention.release_pages(max_size) or self._convert_some():
                if time.monotonic() > deadline:
                    break
            self.salvage(settings.max_size, deadline)
            self.retention.limit_wal(max_size)
        self.disk.keep_spare()
        return cut

    def _convert_some(self) -> bool:
        """False once nothing of format 1 is left."""
        if is_converting := self.converting:
            self._packer.convert_some()
        return is_converting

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
            has_room = self.retention.used_bytes() < self.retention.max_size(max_size, is_salvaging=True)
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
                        self._packer.insert_chunk(self._register(scans.series), scans, content, "IGNORE")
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

    def _insert_checkpoint(self, checkpoint: PipelineCheckpoint) -> None:
        sensor, model, start, until, state = checkpoint
        # An older one in this span is from before the clock stepped back, and does not suit the scans to come.
        query = "DELETE FROM checkpoints WHERE sensor = ? AND model = ? AND time BETWEEN ? AND ?"
        self._db.execute(query, (sensor, model, start, until))
        self._db.execute("INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?)", (sensor, model, start, until, pack(state)))


@cache
def _insert_recent(rows: int) -> str:
    return f"INSERT INTO recent VALUES {','.join(['(?, ?, ?, ?, ?, ?)'] * rows)}"
