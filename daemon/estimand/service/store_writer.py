"""What is on its way to the disk. While the disk fails it waits in memory, up to a limit, and is tried again."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from estimand.config.root import Retention
from estimand.engine.clock_skew import ClockSkew
from estimand.engine.correction_state import CorrectionState, LabOutcome
from estimand.engine.sensor import Scan
from estimand.service.clock import Clock
from estimand.service.worker_thread import DISK_FAULTS, WorkerThread
from estimand.store.audit import Event
from estimand.store.batch_starts import BatchStart
from estimand.store.checkpoints import SensorCheckpoint
from estimand.store.clocks import Boot
from estimand.store.database import DamagedFileError, transaction
from estimand.store.record_checkpoints import CheckpointSchedule, PipelineCheckpoint
from estimand.store.record_rows import ScanRow, SeriesKey
from estimand.store.record_writer import RecordWriter
from estimand.store.state import State
from estimand.store.status import DaemonStatus
from estimand.store.verdicts import VerdictRow
from estimand.times import format_duration

T = TypeVar("T")
STORE_LABS = "store lab results"
READ_LABS = "read lab results"
MAX_UNWRITTEN_SCANS = 50_000
MAX_UNWRITTEN_CHECKPOINTS = 10_000
MAX_QUIET_WAL_BYTES = 10**8  # far more than the daemon's own writes and reads leave
STALLED_SECONDS = 15.0  # without a finished flush
MIN_RECORD_SECONDS = 2 * 86400.0  # a record that is shorter may have lost a lab's scan before the result comes

log = logging.getLogger(__name__)


@dataclass
class Changes:
    """Written in one transaction, so that a correction, its verdicts and the checkpoints agree after any crash.

    Most are dicts, so that a later change replaces an earlier one that is still unwritten.
    """

    corrections: dict[tuple[str, str], CorrectionState] = field(default_factory=dict)
    """By sensor and model."""
    verdicts: dict[tuple[str, str, float, float], VerdictRow] = field(default_factory=dict)
    """By sensor, model, sample time and scan."""
    analyser_results: dict[tuple[str, str, float], LabOutcome] = field(default_factory=dict)
    """By sensor, model and sample time."""
    checkpoints: dict[str, SensorCheckpoint] = field(default_factory=dict)
    """By sensor."""
    heard_until: dict[str, float] = field(default_factory=dict)
    """By connection: the time up to which it has received every lab result."""
    finished_batch_starts: dict[BatchStart, None] = field(default_factory=dict)
    events: dict[Event, None] = field(default_factory=dict)
    skews: dict[str, ClockSkew] = field(default_factory=dict)
    """By source."""
    boot: Boot | None = None

    def is_empty(self) -> bool:
        return not any(vars(self).values())

    def followed_by(self, later: "Changes") -> "Changes":
        dicts = {name: earlier | getattr(later, name) for name, earlier in vars(self).items() if name != "boot"}
        return Changes(**dicts, boot=later.boot or self.boot)

    def write(self, state: State) -> None:
        with transaction(state.db):
            for (sensor, model), correction in self.corrections.items():
                state.checkpoints.save_correction(sensor, model, correction)
            state.verdicts.save(self.verdicts.values())
            state.analyser_results.save(self.analyser_results.values())
            state.checkpoints.save_sensors(list(self.checkpoints.values()))
            state.lab_sources.save_heard_until(self.heard_until)
            state.batch_starts.remove(list(self.finished_batch_starts))
            state.clocks.save_skews(self.skews)
            if self.boot:
                state.clocks.save_boot(self.boot)
            for event in self.events:
                state.audit.add(event)


class StoreWriter:
    """Buffers scans and `changes` until `flush`. Once the daemon runs, only `thread` may use `state` and `record`."""

    def __init__(self, thread: WorkerThread, state: State, record: RecordWriter, clock: Clock) -> None:
        self.thread = thread
        self.state = state
        self.record = record
        self.changes = Changes()
        self.faults: dict[str, str] = {}
        """Why each job that failed last time did so."""
        self.dropped_scans = 0
        self.record_bytes = 0
        self.oldest_scan: float | None = None
        self._clock = clock
        self._queued: deque[ScanRow] = deque(maxlen=MAX_UNWRITTEN_SCANS)
        self._being_written: list[ScanRow] = []
        self._queued_checkpoints: deque[PipelineCheckpoint] = deque(maxlen=MAX_UNWRITTEN_CHECKPOINTS)
        self._checkpoints_being_written: list[PipelineCheckpoint] = []
        self._checkpoint_schedule = CheckpointSchedule()
        self._dropped_at_last_write = 0
        self._flushed_at = time.monotonic()
        self._flush_lock = asyncio.Lock()
        self._warned_of_short_record = False
        self._warned_of_small_disk = False
        self._warned_of_long_wal = False
        self._converting = False

    @property
    def healthy(self) -> bool:
        return not self.faults and not self._stalled()

    @property
    def ledger_fails(self) -> bool:
        """Whether a lab result cannot get into the ledger, or out of it."""
        return STORE_LABS in self.faults or READ_LABS in self.faults or self._stalled()

    @property
    def backlog(self) -> int:
        return len(self._being_written) + len(self._queued)

    def add(self, row: ScanRow) -> None:
        if len(self._queued) == MAX_UNWRITTEN_SCANS:
            self.dropped_scans += 1
        self._queued.append(row)

    def add_scan(self, series: SeriesKey, scan: Scan) -> None:
        self.add(ScanRow.of_scan(series, scan))
        self._queued_checkpoints += self._checkpoint_schedule.after(scan, series.every)

    def add_checkpoints(self, checkpoints: Iterable[PipelineCheckpoint]) -> None:
        self._queued_checkpoints += checkpoints

    def audit(self, action: str, subject: str, detail: str = "", who: str = "daemon") -> None:
        self.changes.events[Event(self._clock.now(), who, action, subject, detail)] = None

    def unwritten(self) -> list[ScanRow]:
        """Oldest first. A row leaves this list only once a query would find it."""
        return [*self._being_written, *self._queued]

    def unwritten_checkpoints(self) -> list[PipelineCheckpoint]:
        return [*self._checkpoints_being_written, *self._queued_checkpoints]

    async def try_run(self, what: str, job: Callable[[], T], thread: WorkerThread | None = None) -> T | None:
        """Run a job on the disk's thread or another, and give its value; None if the disk fails."""
        try:
            return await self._run(what, job, thread)
        except DISK_FAULTS:
            return None

    async def flush(self, *, scans_only: bool = False) -> None:
        # Cut off half-way, it would not know what had been written.
        await asyncio.shield(self._flush(scans_only))

    async def maintain_record(self, status: DaemonStatus, retention: Retention, now: float) -> None:
        """Store the status, pack the scans and apply the retention. `now` is by the config's clock."""

        def job() -> None:
            try:
                self._maintain(retention, now)  # first, since on a full disk it makes the room
            finally:
                self.record.save_status(status)

        await self.try_run("tidy the record", job)

    async def run_on_record(self, job: Callable[[], T], thread: WorkerThread | None = None) -> T:
        """Run a job that may use the record. If it finds damage, the record is replaced for the next try."""
        thread = thread or self.thread
        replacements = self.record.replacements
        try:
            return await thread.run(job)
        except DamagedFileError as error:
            if error.is_record:
                await self.thread.run(partial(self._replace_record, error, replacements))
                self._checkpoint_schedule = CheckpointSchedule()  # the new file has no checkpoints
            raise

    def _replace_record(self, error: DamagedFileError, replacements: int) -> None:
        if self.record.replacements == replacements:  # or another job has met the same damage
            self.record.replace_damaged(error)

    async def close(self) -> None:
        await self.thread.run(self.record.close)
        await self.thread.run(self.state.close)

    def _stalled(self) -> bool:
        return time.monotonic() - self._flushed_at >= STALLED_SECONDS

    async def _run(self, what: str, job: Callable[[], T], thread: WorkerThread | None = None) -> T:
        """A fault of the disk is logged when it begins and when it ends, and raised each time."""
        try:
            value = await self.run_on_record(job, thread)
        except DISK_FAULTS as error:
            if isinstance(error, DamagedFileError) and error.is_record:
                raise  # the record has logged it, and is sound again
            if self.faults.get(what) != str(error):
                log.error("cannot %s in %s: %s; estimates go on", what, self.state.path.parent, error)
            self.faults[what] = str(error)
            raise
        if self.faults.pop(what, None):
            log.info("can %s again", what)
        return value

    async def _flush(self, scans_only: bool) -> None:
        async with self._flush_lock:
            if self._queued or self._queued_checkpoints:
                await self._write_scans()
            if not scans_only and not self.changes.is_empty():
                await self._write_changes()
            self._flushed_at = time.monotonic()

    async def _write_scans(self) -> None:
        rows = self._being_written = list(self._queued)
        checkpoints = self._checkpoints_being_written = list(self._queued_checkpoints)
        self._queued.clear()
        self._queued_checkpoints.clear()
        try:
            await self._run("record scans", partial(self.record.append, rows, checkpoints))
        except DISK_FAULTS:
            self.dropped_scans += max(self.backlog - MAX_UNWRITTEN_SCANS, 0)
            self._queued = deque(self.unwritten(), MAX_UNWRITTEN_SCANS)
            self._queued_checkpoints = deque(self.unwritten_checkpoints(), MAX_UNWRITTEN_CHECKPOINTS)
        else:
            if self.dropped_scans > self._dropped_at_last_write:
                # The filters have seen scans that the record lacks, so every model needs a new checkpoint.
                self._dropped_at_last_write = self.dropped_scans
                self._checkpoint_schedule = CheckpointSchedule()
        self._being_written = []
        self._checkpoints_being_written = []

    async def _write_changes(self) -> None:
        changes, self.changes = self.changes, Changes()
        try:
            await self._run("save the state", partial(changes.write, self.state))
        except DISK_FAULTS:
            self.changes = changes.followed_by(self.changes)

    def _maintain(self, retention: Retention, now: float) -> None:
        """On the disk's thread."""
        if STORE_LABS in self.faults:
            self.record.disk.start_period()  # the record may give up more room
            self.record.disk.release_spare_if_full()
        was_too_large = self.record.maintain(retention, now)
        self._log_conversion()
        self.record_bytes = self.record.retention.size()
        self.oldest_scan = self.record.oldest()
        self._warn_of_long_wal()
        if was_too_large and self.record.retention.limited_by_disk and not self._warned_of_small_disk:
            self._warned_of_small_disk = True
            log.warning(
                "the disk of %s is nearly full, so the oldest scans go at %d MB to leave room for the lab results",
                self.record.path,
                self.record_bytes // 10**6,
            )
        if not was_too_large or not self.oldest_scan or self._warned_of_short_record:
            return
        span = now - self.oldest_scan
        if span < MIN_RECORD_SECONDS:
            self._warned_of_short_record = True
            log.warning(
                "the record holds only %s, and a lab result sampled before that is not used; %s",
                format_duration(span),
                "give its disk more room" if self.record.retention.limited_by_disk else "raise record.max_size",
            )

    def _log_conversion(self) -> None:
        was_converting, self._converting = self._converting, self.record.converting
        if self._converting and not was_converting:
            log.info("converting %s to the present format in the background", self.record.path)
        elif was_converting and not self._converting:
            log.info("%s is converted", self.record.path)

    def _warn_of_long_wal(self) -> None:
        wal_bytes = self.record.retention.wal_bytes()
        too_long = wal_bytes > MAX_QUIET_WAL_BYTES
        if too_long and not self._warned_of_long_wal:
            log.warning(
                "%s-wal has %d MB, and grows while another program keeps a read of the record open; end that program",
                self.record.path,
                wal_bytes // 10**6,
            )
        self._warned_of_long_wal = too_long
