"""A lab result's one path: into the ledger, and from the ledger to the models.

`take` commits a result that a link has received, and `estimand lab` writes to the same ledger. `poll` reads what has
changed there, gets each model's features at the sample time (`LabFeatures`), and queues both in its runner. The runner
corrects its estimate at the first scan at or after the report time.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from estimand.engine.model_runner import ModelRunner
from estimand.engine.types import LabResult
from estimand.links.link import Link
from estimand.links.types import LabMessage
from estimand.logs import RateLimitedLog
from estimand.service.clock import Clock
from estimand.service.lab_features import LabFeatures
from estimand.service.sensor_runtime import SensorRuntime
from estimand.service.sensor_set import SensorSet
from estimand.service.store_writer import READ_LABS, STORE_LABS, StoreWriter
from estimand.store.ledger import MAX_SKEW_SECONDS, IngestResult, LedgerRow, TimeSource
from estimand.times import format_time

MAX_SCAN_WAIT_SECONDS = 2.0  # for the disk to take a result
RETRY_SECONDS = 1.0

LedgerQuery = Callable[[], list[LabResult]]


class LabIntake:
    """Stores the lab results that the links receive, and gives each model those that it has yet to take."""

    def __init__(
        self, sensors: SensorSet, writer: StoreWriter, features: LabFeatures, clock: Clock, wakeup: asyncio.Event
    ) -> None:
        self.message_counts: Counter[tuple[str, str]] = Counter()
        """By tag, and by what the ledger did with the result."""
        self.waiting = 0
        """Results that links have handed over, and that have yet to reach the models."""
        self._sensors = sensors
        self._writer = writer
        self._features = features
        self._ledger = writer.state.ledger
        self._clock = clock
        self._wakeup = wakeup
        self._missed_labs: dict[ModelRunner, LedgerQuery] = {}
        """Those that have started since the last poll, each with the query for the results that it has missed."""
        self._last_change = self._ledger.last_change()
        self._poll_lock = asyncio.Lock()
        self._poll_requested = asyncio.Event()
        self._scans_wait_since = math.inf
        self._log = RateLimitedLog("labs")

    def request_missed_labs(self, started: Iterable[SensorRuntime]) -> None:
        """The next poll gives the live models of these sensors the results that they have missed."""
        for runtime in started:
            if runner := runtime.sensor.live:
                model_id = runner.model.id if runtime.started_with_correction else None
                self._missed_labs[runner] = partial(self._ledger.pending, runner.model.lab, runner.sensor, model_id)

    def request_changes_since(self, runner: ModelRunner, change: int) -> None:
        """The next poll gives this runner whatever has happened in the ledger since that change."""

        def missed() -> list[LabResult]:
            changed = self._ledger.changed(change, self._ledger.last_change())
            return [lab for lab in changed if lab.tag == runner.model.lab]

        self._missed_labs[runner] = missed

    def scans_must_wait(self, links: Iterable[Link]) -> bool:
        """Whether a scan would overtake a result that came before its samples. A disk that hangs is not waited for."""
        if not self._sensors.scheduler.waits_for_labs or not any(link.lab_inbox.unstored for link in links):
            self._scans_wait_since = math.inf
            return False
        now = time.monotonic()
        self._scans_wait_since = min(self._scans_wait_since, now)
        return now - self._scans_wait_since < MAX_SCAN_WAIT_SECONDS

    async def take(self, message: LabMessage, connection: str) -> None:
        """Returns once the result is on disk."""
        row = self._with_times(message, connection)
        ingest = partial(self._ledger.ingest, row, message.reported, self._clock.now())
        self.waiting += 1
        try:
            # A result that outlasts a crash must find its scan there too.
            await self._writer.flush(scans_only=True)
            while (result := await self._writer.try_run(STORE_LABS, ingest)) is None:  # noqa: ASYNC110
                await asyncio.sleep(RETRY_SECONDS)
            self._count(row, result)
            await self.poll()
            self._scans_wait_since = math.inf
        finally:
            self.waiting -= 1
            self._wakeup.set()

    def request_poll(self) -> None:
        self._poll_requested.set()

    async def run(self) -> None:
        """Polls on request. Many results at once can take long, and the writing of scans must not wait for them."""
        while True:
            await self._poll_requested.wait()
            self._poll_requested.clear()
            await self.poll()

    async def poll(self) -> None:
        """Give the models whatever has changed in the ledger, by a link or by hand."""
        async with self._poll_lock:
            pending, runtimes = dict(self._missed_labs), dict(self._sensors.runtimes)
            read = partial(self._read_ledger, self._sensors.scheduler.runners_for, pending)
            news = await self._writer.try_run(READ_LABS, read)
            if news is None:
                return
            last_change, labs = news
            # A runner that a reload has put out of service needs nothing more.
            in_service = {runner for runtime in runtimes.values() for runner in runtime.sensor.runners.values()}
            labs = {runner: own for runner, own in labs.items() if runner in in_service}
            features = await self._features.find(labs, runtimes)
            if features is None:
                return
            self._last_change = last_change
            for runner in pending:
                del self._missed_labs[runner]
            for runner, own in labs.items():
                latest = self._sensors.latest_time()
                for lab in own:
                    runner.labs.add(lab._replace(reported=min(lab.reported, latest)), features[runner].get(lab.sampled))

    def _with_times(self, message: LabMessage, connection: str) -> LedgerRow:
        """Supply the times that a result lacks, by the config's clock."""
        now = self._clock.now()
        scheduler = self._sensors.scheduler
        reported = scheduler.time(now) if message.reported is None else message.reported
        if message.sampled is None:
            sampled = reported - self._sensors.config.tag(message.tag).lab_delay
            time_source, stated_time = TimeSource.ASSUMED, reported
        else:
            sampled = message.sampled
            time_source, stated_time = TimeSource.GIVEN, sampled
        latest = scheduler.latest_time(now)
        if stated_time > latest + MAX_SKEW_SECONDS:
            # To wait for such a time would pair the result with the inputs of some other sample.
            time_source = TimeSource.FUTURE
        lab = LabResult(message.tag, round(sampled, 6), min(reported, latest), message.value)
        return LedgerRow(lab, connection, time_source)

    def _read_ledger(
        self, runners_for: Callable[[str], list[ModelRunner]], pending: dict[ModelRunner, LedgerQuery]
    ) -> tuple[int, dict[ModelRunner, list[LabResult]]]:
        """On the disk's thread. Gives the number of the last change read, and what each model is to get."""
        last_change = self._ledger.last_change()
        labs: dict[ModelRunner, list[LabResult]] = {}
        for lab in self._ledger.changed(self._last_change, last_change):
            for runner in runners_for(lab.tag):
                labs.setdefault(runner, []).append(lab)
        return last_change, labs | {runner: missed() for runner, missed in pending.items()}

    def _count(self, row: LedgerRow, result: IngestResult) -> None:
        lab = row.lab
        in_future = row.time_source is TimeSource.FUTURE and result in (IngestResult.ADDED, IngestResult.REVISED)
        self.message_counts[lab.tag, "future" if in_future else result.value] += 1
        if in_future:
            self._log.log(
                "dates",
                f"{lab.tag} {lab.value:g}, sampled {format_time(lab.sampled)}, is dated in the future and not used; "
                "check the sender's clock and time zone, and enter it with `estimand lab add`",
            )
