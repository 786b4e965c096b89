"""What is on its way to the disk. While the disk fails it waits in memory, up to a limit, and is tried again."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from estimand.config.root import Retention
from estimand.engine.correction import CorrectionState
from estimand.service.worker_thread import DISK_FAULTS, WorkerThread
from estimand.store.audit import Event
from estimand.store.batch_starts import BatchStart
from estimand.store.checkpoints import SensorCheckpoint
from estimand.store.database import transaction
from estimand.store.ledger import VerdictRow
from estimand.store.record import Record, ScanRow
from estimand.store.state import State
from estimand.store.status import DaemonStatus
from estimand.times import format_duration

MAX_UNWRITTEN = 50_000  # scans
MAX_DROPPED = 10_000  # scans at a time, to make room
STUCK = 15.0  # seconds without a finished round of writes
MIN_USEFUL = 2 * 86400.0  # a record that is shorter may have lost a lab's scan before the result comes

log = logging.getLogger(__name__)


@dataclass
class Changes:
    """Written in one transaction, so that a correction, its verdicts and the batch clocks agree after any crash."""

    corrections: dict[tuple[str, str], CorrectionState] = field(default_factory=dict)
    judgements: dict[tuple[str, str, float, float], VerdictRow] = field(default_factory=dict)
    snapshots: dict[str, SensorCheckpoint] = field(default_factory=dict)
    settled: dict[BatchStart, None] = field(default_factory=dict)
    events: dict[Event, None] = field(default_factory=dict)

    def then(self, later: "Changes") -> "Changes":
        return Changes(**{name: earlier | vars(later)[name] for name, earlier in vars(self).items()})

    def write(self, state: State) -> None:
        with transaction(state.db):
            for (sensor, model), correction in self.corrections.items():
                state.checkpoints.save_correction(sensor, model, correction)
            state.ledger.save_verdicts(self.judgements.values())
            state.checkpoints.save_sensors(list(self.snapshots.values()))
            state.batch_starts.remove(list(self.settled))
            for event in self.events:
                state.audit.add(event)


class StoreWriter:
    def __init__(self, disk: WorkerThread, state: State, record: Record) -> None:
        self.disk, self.state, self.record = disk, state, record
        self.changes = Changes()
        self.faults: dict[str, str] = {}
        """Why each job that failed last time did so."""
        self.dropped = self.size = 0
        self.oldest: float | None = None
        self._rows: deque[ScanRow] = deque(maxlen=MAX_UNWRITTEN)
        self._writing: list[ScanRow] = []
        self._written = 0
        self._flushed_at, self._turn = time.monotonic(), asyncio.Lock()
        self._warned_short = False

    @property
    def healthy(self) -> bool:
        return not self.faults and time.monotonic() - self._flushed_at < STUCK

    @property
    def backlog(self) -> int:
        return len(self._writing) + len(self._rows)

    def add(self, row: ScanRow) -> None:
        self.dropped += len(self._rows) == MAX_UNWRITTEN
        self._rows.append(row)

    def unwritten(self) -> list[ScanRow]:
        """Oldest first. A row leaves this list only once a query would find it."""
        return [*self._writing, *self._rows]

    async def attempt(self, what: str, job: Callable[[], object]) -> bool:
        """Run a job on the disk's thread. A failure is reported when it begins and when it ends."""
        try:
            await self.disk.run(job)
        except DISK_FAULTS as error:
            if self.faults.get(what) != str(error):
                log.error("cannot %s in %s: %s; estimates go on", what, self.state.path.parent, error)
            self.faults[what] = str(error)
            return False
        if self.faults.pop(what, None):
            log.info("can %s again", what)
        return True

    async def flush(self, *, scans_only: bool = False) -> None:
        # Cut off half-way, it would not know what had been written.
        await asyncio.shield(self._flush(scans_only))

    async def tidy(self, retention: Retention, now: float, status: DaemonStatus) -> None:
        """`now` is by the plant's clock."""
        # Age takes rows hardly faster than they come, so a clock that is years ahead cannot wipe the record.
        most, self._written = 2 * self._written, 0

        def job() -> None:
            self.record.save_status(status)
            self.record.drop_before(now - retention.keep, most)
            cut = self.record.shrink_to(retention.max_size, most + MAX_DROPPED)
            self.size, self.oldest = self.record.size(), self.record.oldest()
            if cut and self.oldest and now - self.oldest < MIN_USEFUL and not self._warned_short:
                self._warned_short = True
                log.warning(
                    "the record holds only %s, and a lab result sampled before that is not used; raise record.max_size",
                    format_duration(now - self.oldest),
                )

        await self.attempt("tidy the record", job)

    async def _flush(self, scans_only: bool) -> None:
        async with self._turn:
            if self._rows:
                rows = self._writing = list(self._rows)
                self._rows.clear()
                if await self.attempt("record scans", lambda: self.record.append(rows)):
                    self._written += len(rows)
                else:
                    self.dropped += max(self.backlog - MAX_UNWRITTEN, 0)
                    self._rows = deque(self.unwritten(), MAX_UNWRITTEN)
                self._writing = []
            if not scans_only and any(vars(self.changes).values()):
                changes, self.changes = self.changes, Changes()
                if not await self.attempt("save the state", lambda: changes.write(self.state)):
                    self.changes = changes.then(self.changes)
            self._flushed_at = time.monotonic()
