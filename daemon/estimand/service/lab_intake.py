"""A lab result's one path: into the ledger, and from the ledger to the models, with the scan at its sample time."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import chain

from estimand.config.root import Config
from estimand.engine.model_runner import ModelRunner
from estimand.engine.scheduler import Scheduler
from estimand.engine.types import LabResult
from estimand.links.link import Link
from estimand.links.types import LabMessage
from estimand.logs import RateLimitedLog
from estimand.models.ensemble import ScanFeatures
from estimand.service.clock import Clock
from estimand.service.store_writer import StoreWriter
from estimand.store.ledger import MAX_SKEW_SECONDS, IngestResult, LedgerRow, TimeSource
from estimand.store.record import ScanRow
from estimand.times import format_time

HOLD = 2.0  # how long the data clock waits for the disk to take a result
RETRY = 1.0

Found = list[tuple[ModelRunner, LabResult, ScanFeatures | None]]


def date(message: LabMessage, source: str, config: Config, now: float) -> LedgerRow:
    """Supply the times that a result lacks. `now` is by the plant's clock."""
    reported = now if message.reported is None else message.reported
    sampled, dating = message.sampled, TimeSource.GIVEN
    if sampled is None:
        sampled, dating = reported - config.tag(message.tag).lab_delay, TimeSource.ASSUMED
    if config.clock == "wall":
        # To wait for such a time would pair the result with the inputs of some other sample.
        if (reported if message.sampled is None else sampled) > now + MAX_SKEW_SECONDS:
            dating = TimeSource.FUTURE
        reported = min(reported, now)
    return LedgerRow(LabResult(message.tag, round(sampled, 6), reported, message.value), source, dating)


class LabIntake:
    def __init__(self, config: Config, plant: Scheduler, recorder: StoreWriter, clock: Clock, wake: Callable[[], None]):
        self.config, self.plant = config, plant
        self.receipts: Counter[tuple[str, str]] = Counter()
        self.waiting = 0
        """Results that links have handed over, and that have yet to reach the models."""
        self._recorder, self._ledger, self._clock, self._wake = recorder, recorder.state.ledger, clock, wake
        self._newcomers: dict[ModelRunner, Callable[[], list[LabResult]]] = {}
        self._cursor = self._ledger.last_change()
        self._turn, self._held_since = asyncio.Lock(), math.inf
        self._log = RateLimitedLog("labs")

    def holds_scans(self, links: Iterable[Link]) -> bool:
        """On the data clock a scan must not overtake a result that came before its samples, unless the disk hangs."""
        now, coming = time.monotonic(), self.config.clock == "data" and any(link.labs.undelivered for link in links)
        self._held_since = min(self._held_since, now) if coming else math.inf
        return coming and now - self._held_since < HOLD

    def enrol(self, run: ModelRunner, *, afresh: bool) -> None:
        """The next poll gives this run the results that it has missed; `afresh`, all of them."""
        model = None if afresh else run.model.id
        self._newcomers[run] = lambda: self._ledger.pending(run.model.lab, run.sensor, model)

    def resume(self, run: ModelRunner, change: int) -> None:
        """The next poll gives this run whatever has happened in the ledger since that change."""
        ledger, tag = self._ledger, run.model.lab
        self._newcomers[run] = lambda: [lab for lab in ledger.changed(change, ledger.last_change()) if lab.tag == tag]

    async def take(self, message: LabMessage, source: str) -> None:
        """Returns once the result is on disk."""
        now = self._clock.now()
        entry = date(message, source, self.config, self.plant.time(now))
        receipts: list[IngestResult] = []
        self.waiting += 1
        try:
            # A result that outlasts a crash must find its scan there too.
            await self._recorder.flush(scans_only=True)
            while not await self._recorder.attempt(  # noqa: ASYNC110
                "store lab results", lambda: receipts.append(self._ledger.ingest(entry, message.reported, now))
            ):
                await asyncio.sleep(RETRY)
            self._note(entry, receipts[0])
            await self.poll()
            self._held_since = math.inf
        finally:
            self.waiting -= 1
            self._wake()

    async def poll(self) -> None:
        """Hand the models whatever has changed in the ledger, by a link or by hand."""
        async with self._turn:
            plant, newcomers = self.plant, dict(self._newcomers)
            found: Found = []
            cursor = self._cursor

            def look() -> None:
                nonlocal cursor
                cursor = self._ledger.last_change()
                changed = self._ledger.changed(self._cursor, cursor)
                news = ((run, lab) for lab in changed for run in plant.runners_for(lab.tag) if run not in newcomers)
                missed = ((run, lab) for run, labs in newcomers.items() for lab in labs())
                recall = self._recorder.record.recall
                for run, lab in chain(news, missed):
                    found.append((run, lab, recall(run.sensor, run.model.id, lab.sampled, run.model.lab_window.within)))

            if await self._recorder.attempt("read lab results", look):
                self._cursor = cursor
                self._newcomers = {run: labs for run, labs in self._newcomers.items() if run not in newcomers}
                if found:
                    self._hand_in(found)

    def _hand_in(self, found: Found) -> None:
        unwritten: defaultdict[str, list[ScanRow]] = defaultdict(list)
        for row in reversed(self._recorder.unwritten()):
            unwritten[row.series.sensor].append(row)
        latest = self._clock.now() if self.config.clock == "wall" else math.inf
        for run, lab, recorded in found:
            fresher = (row.moment(run.model.id) for row in unwritten[run.sensor] if row.time <= lab.sampled)
            run.labs.add(lab._replace(reported=min(lab.reported, latest)), next(filter(None, fresher), recorded))

    def _note(self, entry: LedgerRow, receipt: IngestResult) -> None:
        lab = entry.lab
        future = entry.time_source is TimeSource.FUTURE and receipt in (IngestResult.ADDED, IngestResult.REVISED)
        self.receipts[lab.tag, "future" if future else receipt.value] += 1
        if future:
            self._log.log(
                "dates",
                f"{lab.tag} {lab.value:g}, sampled {format_time(lab.sampled)}, is dated in the future and not used; "
                "check the sender's clock and time zone, and enter it with `estimand lab add`",
            )
