"""A lab result's one path: into the ledger, and from the ledger to the models.

`take` dates a result that a link has received (`lab_dating.py`) and commits it, and `estimand lab` writes to the same
ledger. `poll` reads what has changed there, gets each model's features at the sample time (`LabFeatures`), and queues
both in its runner. The runner corrects its estimate at the first scan at or after the report time.
"""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial

from estimand.engine.correction import MAX_REVISABLE_LABS
from estimand.engine.model_runner import ModelRunner
from estimand.engine.types import LabResult
from estimand.links.link import Link
from estimand.links.types import LabDelivery
from estimand.logs import RateLimitedLog
from estimand.service.clock import Clock
from estimand.service.lab_dating import Arrival, date_lab
from estimand.service.lab_features import LabFeatures
from estimand.service.sensor_runtime import SensorRuntime
from estimand.service.sensor_set import SensorSet
from estimand.service.store_writer import READ_LABS, STORE_LABS, StoreWriter
from estimand.store.database import transaction
from estimand.store.lab_sources import LabMemory
from estimand.store.ledger import MAX_SKEW_SECONDS, IngestResult, LedgerRow, TimeSource
from estimand.store.polled_labs import PolledLab, Present
from estimand.times import format_time
from estimand.words import counted

MAX_SCAN_WAIT_SECONDS = 2.0  # for the disk to take a result
GATHER_SECONDS = 0.5  # after a poll that found results; many in one poll cost far less than a poll for each
RETRY_SECONDS = 1.0
SAVE_HEARD_UNTIL_SECONDS = 5.0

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
        self.state_file = writer.state.path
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
        self._heard_until_saved_at = -math.inf
        self._clock_changes: deque[Callable[[], int]] = deque()
        """What the ledger has yet to be told of this machine's clock."""
        self._store_lock = asyncio.Lock()
        self._logged_faults: set[str] = set()
        self._log = RateLimitedLog("labs")
        if sensors.config.clock == "wall":
            self._note_start()

    def request_missed_labs(self, started: Iterable[SensorRuntime]) -> None:
        """The next poll gives the live models of these sensors the results that they have missed."""
        for runtime in started:
            if runner := runtime.sensor.live:
                model_id = runner.model.id if runtime.started_with_correction else None
                self._missed_labs[runner] = partial(
                    self._writer.state.verdicts.pending, runner.model.lab, runner.sensor, model_id
                )

    def request_changes_since(self, runner: ModelRunner, change: int) -> None:
        """The next poll gives this runner whatever has happened in the ledger since that change."""

        def missed() -> list[LabResult]:
            changed = self._ledger.changed(change, self._ledger.last_change())
            return [lab for lab in changed if lab.tag == runner.model.lab]

        self._missed_labs[runner] = missed

    def request_labs_since(self, runner: ModelRunner, sampled: float) -> None:
        """The next poll gives this runner the results sampled since then, with the features that they have now."""
        earlier_request = self._missed_labs.get(runner, list)

        def again() -> list[LabResult]:
            rows = self._ledger.entries(runner.model.lab, MAX_REVISABLE_LABS)
            recent = [row.lab for row in rows if row.lab.sampled > sampled and row.time_source is not TimeSource.FUTURE]
            return [*earlier_request(), *recent]

        self._missed_labs[runner] = again
        self.request_poll()

    def scans_must_wait(self, links: Iterable[Link]) -> bool:
        """Whether a scan would overtake a result that came before its samples. A disk that hangs is not waited for."""
        if not self._sensors.scheduler.waits_for_labs or not any(link.lab_inbox.unstored for link in links):
            self._scans_wait_since = math.inf
            return False
        now = time.monotonic()
        self._scans_wait_since = min(self._scans_wait_since, now)
        return now - self._scans_wait_since < MAX_SCAN_WAIT_SECONDS

    def tick(self, links: Iterable[Link]) -> None:
        """About once a second."""
        lab_links = [link for link in links if link.spec.labs]
        self._note_listening(lab_links)
        self._block_sensors(lab_links)

    def on_clock_step(self, step: float) -> None:
        self._clock_changes.append(partial(self._writer.state.clock_jumps.on_step, step, self._clock.now()))
        self.request_poll()

    async def memory(self, connection: str) -> LabMemory:
        """Empty if it cannot be read, since the link's samples must not wait."""
        read = partial(self._writer.state.lab_sources.memory, connection)
        return await self._writer.try_run(READ_LABS, read) or LabMemory({}, None)

    async def take(self, delivery: LabDelivery, connection: str) -> None:
        """Returns once the result is on disk."""
        await self._take(partial(self._try_to_store, delivery, connection))

    async def take_polled(self, labs: list[PolledLab], connection: str) -> None:
        """Returns once they are on disk, all or none."""
        await self._take(partial(self._try_to_store_polled, labs, connection))

    def request_poll(self) -> None:
        self._poll_requested.set()

    async def run(self) -> None:
        """Polls on request. Many results at once can take long, and the writing of scans must not wait for them."""
        while True:
            await self._poll_requested.wait()
            self._poll_requested.clear()
            last_change = self._last_change
            await self.poll()
            if self._last_change != last_change:
                await asyncio.sleep(GATHER_SECONDS)

    async def poll(self) -> None:
        """Give the models whatever has changed in the ledger, by a link or by hand."""
        async with self._poll_lock:
            async with self._store_lock:
                await self._follow_clock()
            pending, runtimes = dict(self._missed_labs), dict(self._sensors.runtimes)
            read = partial(self._read_ledger, self._sensors.scheduler.runners_for, pending)
            news = await self._writer.try_run(READ_LABS, read)
            if news is None:
                return
            last_change, labs = news
            # A runner that a reload has put out of service needs nothing more.
            labs = {runner: own for runner, own in labs.items() if _is_in_service(runner, runtimes)}
            features = await self._features.find(labs, runtimes)
            if features is None:
                return
            self._last_change = last_change
            for runner, query in pending.items():
                if self._missed_labs[runner] is query:  # or another has come meanwhile
                    del self._missed_labs[runner]
            for runner, own in labs.items():
                latest = self._sensors.latest_time()
                for lab in own:
                    runner.labs.add(lab._replace(reported=min(lab.reported, latest)), features[runner].get(lab.sampled))

    def _note_start(self) -> None:
        """Before the disk's thread has work."""
        state = self._writer.state
        heard_until = state.lab_sources.heard_until()
        # Release 0.1.0 did not keep these times, but its last status tells when it stopped.
        if not heard_until and (status := self._writer.record.status()):
            heard_until = {name: status.time for name, link in status.links.items() if link.connects}
            self._writer.changes.heard_until |= heard_until
        last_heard = max(heard_until.values(), default=None)
        self._clock_changes.append(partial(state.clock_jumps.on_start, last_heard, self._clock.now()))

    def _note_listening(self, links: list[Link]) -> None:
        """Up to when each link has received every result."""
        now = self._sensors.time()
        if not now:
            return
        save_is_due = time.monotonic() - self._heard_until_saved_at >= SAVE_HEARD_UNTIL_SECONDS
        for link in links:
            link.lab_inbox.tick(now)
            if save_is_due and link.lab_inbox.heard_until is not None:
                self._writer.changes.heard_until[link.name] = link.lab_inbox.heard_until
                self._heard_until_saved_at = time.monotonic()

    def _block_sensors(self, links: list[Link]) -> None:
        """Those whose results go astray at a link, or cannot follow the ones that they have."""
        fault_by_tag = {source.tag: link.labs_fault for link in links if link.labs_fault for source in link.spec.labs}
        latest = self._sensors.latest_time() + MAX_SKEW_SECONDS
        faults: dict[str, str] = {}
        for name, runtime in self._sensors.runtimes.items():
            tag, runner = runtime.sensor.settings.result_tag, runtime.sensor.live
            newest = runner.corrector.state.newest_sample if runner else -math.inf
            if tag in fault_by_tag:
                faults[name] = fault_by_tag[tag]
            elif newest > latest:
                # Nothing has shown whether the clock was wrong then, or is wrong now.
                faults[name] = (
                    f"{tag} has a result sampled {format_time(newest)}, which is after the present; "
                    "check this machine's clock, and if that is right, withdraw the result and add it at its true time"
                )
        for fault in set(faults.values()) - self._logged_faults:
            self._log.log("faults", fault)
        self._logged_faults = set(faults.values())
        self._sensors.lab_blocks.set("intake", faults)

    async def _take(self, try_to_store: Callable[[], Awaitable[bool]]) -> None:
        self.waiting += 1
        try:
            # A result that outlasts a crash must find its scan there too.
            await self._writer.flush(scans_only=True)
            while not await try_to_store():  # noqa: ASYNC110
                await asyncio.sleep(RETRY_SECONDS)
            if self._sensors.scheduler.waits_for_labs:
                await self.poll()
            else:
                self.request_poll()
            self._scans_wait_since = math.inf
        finally:
            self.waiting -= 1
            self._wakeup.set()

    async def _try_to_store_polled(self, labs: list[PolledLab], connection: str) -> bool:
        async with self._store_lock:
            if not await self._follow_clock():
                return False
            now, scheduler = self._clock.now(), self._sensors.scheduler
            present = Present(now, scheduler.time(now) or 0.0, scheduler.latest_time(now))
            store = partial(self._writer.state.polled_labs.take, labs, connection, self._sensors.config, present)
            stored = await self._writer.try_run(STORE_LABS, store)
        for row, result in stored or ():
            self._count(row, result)
        return stored is not None

    async def _try_to_store(self, delivery: LabDelivery, connection: str) -> bool:
        async with self._store_lock:
            if not await self._follow_clock():
                return False
            now, scheduler = self._clock.now(), self._sensors.scheduler
            waited = time.monotonic() - delivery.arrived_at
            # After a start, the data clock has no time until the first sample.
            arrived = scheduler.time(now - waited) or delivery.outage_start or 0.0
            arrival = Arrival(arrived, scheduler.latest_time(now))
            lab_delay = self._sensors.config.tag(delivery.message.tag).lab_delay
            store = partial(self._store, delivery, connection, arrival, lab_delay, now)
            stored = await self._writer.try_run(STORE_LABS, store)
        if stored and delivery.is_result:
            self._count(*stored)
        return stored is not None

    def _store(
        self, delivery: LabDelivery, connection: str, arrival: Arrival, lab_delay: float, now: float
    ) -> tuple[LedgerRow, IngestResult]:
        """On the disk's thread."""
        state, message = self._writer.state, delivery.message
        with transaction(state.db, durable=True):
            row, sent_at = date_lab(delivery, connection, arrival, lab_delay, state.sent_labs.last_sent_at(message.tag))
            if delivery.is_cancelled:
                return row, state.sent_labs.cancel(row, message.reported, now)
            state.lab_sources.save_last(connection, delivery.source_key, message)
            if not delivery.is_result:
                return row, IngestResult.DUPLICATE
            return row, state.sent_labs.ingest(row, message.reported, now, sent_at, delivery.repeats)

    async def _follow_clock(self) -> bool:
        """Tell the ledger of the clock's steps, before it gets a result that is dated after them. False on a fault."""

        def apply_oldest() -> int:
            # All on the disk's thread, so that a caller which is cancelled cannot have a step applied twice.
            if not self._clock_changes:
                return 0
            count = self._clock_changes[0]()
            self._clock_changes.popleft()
            return count

        while self._clock_changes:
            mended = await self._writer.try_run(STORE_LABS, apply_oldest)
            if mended is None:
                return False
            if mended:
                self._log.log("dates", f"the clock is back; mended the times of {counted(mended, 'lab result')}")
        return True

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


def _is_in_service(runner: ModelRunner, runtimes: Mapping[str, SensorRuntime]) -> bool:
    return runner.sensor in runtimes and runner in runtimes[runner.sensor].sensor.runners.values()
