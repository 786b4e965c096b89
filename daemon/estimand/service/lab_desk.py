"""A lab result's one path: into the ledger, and from the ledger to the models, with the scan at its sample time."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import chain

from estimand.config.plant import Config
from estimand.engine.model_run import ModelRun
from estimand.engine.plant import Plant
from estimand.engine.vocabulary import Lab
from estimand.links.link import Link
from estimand.links.tally import Tally
from estimand.links.vocabulary import LabMessage
from estimand.models.ensemble import Moment
from estimand.service.clock import Clock
from estimand.service.recorder import Recorder
from estimand.store.ledger import SKEW, Dating, Entry, Receipt
from estimand.store.record import Row
from estimand.times import format_time

HOLD = 2.0  # how long the data clock waits for the disk to take a result
RETRY = 1.0

Found = list[tuple[ModelRun, Lab, Moment | None]]


def date(message: LabMessage, source: str, config: Config, now: float) -> Entry:
    """Supply the times that a result lacks. `now` is by the plant's clock."""
    reported = now if message.reported is None else message.reported
    sampled, dating = message.sampled, Dating.GIVEN
    if sampled is None:
        sampled, dating = reported - config.tag(message.tag).lab_delay, Dating.ASSUMED
    if config.clock == "wall":
        # To wait for such a time would pair the result with the inputs of some other sample.
        if (reported if message.sampled is None else sampled) > now + SKEW:
            dating = Dating.FUTURE
        reported = min(reported, now)
    return Entry(Lab(message.tag, round(sampled, 6), reported, message.value), source, dating)


class LabDesk:
    def __init__(self, config: Config, plant: Plant, recorder: Recorder, clock: Clock, wake: Callable[[], None]):
        self.config, self.plant = config, plant
        self.receipts: Counter[tuple[str, str]] = Counter()
        self.waiting = 0
        """Results that links have handed over, and that have yet to reach the models."""
        self._recorder, self._ledger, self._clock, self._wake = recorder, recorder.state.ledger, clock, wake
        self._newcomers: dict[ModelRun, Callable[[], list[Lab]]] = {}
        self._cursor = self._ledger.last_change()
        self._turn, self._held_since = asyncio.Lock(), math.inf
        self._tally = Tally("labs")

    def holds_scans(self, links: Iterable[Link]) -> bool:
        """On the data clock a scan must not overtake a result that came before its samples, unless the disk hangs."""
        now, coming = time.monotonic(), self.config.clock == "data" and any(link.labs.undelivered for link in links)
        self._held_since = min(self._held_since, now) if coming else math.inf
        return coming and now - self._held_since < HOLD

    def enrol(self, run: ModelRun, *, afresh: bool) -> None:
        """The next poll gives this run the results that it has missed; `afresh`, all of them."""
        model = None if afresh else run.model.id
        self._newcomers[run] = lambda: self._ledger.unjudged(run.model.lab, run.sensor, model)

    def resume(self, run: ModelRun, change: int) -> None:
        """The next poll gives this run whatever has happened in the ledger since that change."""
        ledger, tag = self._ledger, run.model.lab
        self._newcomers[run] = lambda: [lab for lab in ledger.changed(change, ledger.last_change()) if lab.tag == tag]

    async def take(self, message: LabMessage, source: str) -> None:
        """Returns once the result is on disk."""
        now = self._clock.now()
        entry = date(message, source, self.config, self.plant.time(now))
        receipts: list[Receipt] = []
        self.waiting += 1
        try:
            # A result that outlasts a crash must find its scan there too.
            await self._recorder.flush(scans_only=True)
            while not await self._recorder.attempt(  # noqa: ASYNC110
                "store lab results", lambda: receipts.append(self._ledger.deliver(entry, message.reported, now))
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
                news = ((run, lab) for lab in changed for run in plant.runs_for(lab.tag) if run not in newcomers)
                missed = ((run, lab) for run, labs in newcomers.items() for lab in labs())
                recall = self._recorder.record.recall
                for run, lab in chain(news, missed):
                    found.append((run, lab, recall(run.sensor, run.model.id, lab.sampled, run.model.reach.within)))

            if await self._recorder.attempt("read lab results", look):
                self._cursor = cursor
                self._newcomers = {run: labs for run, labs in self._newcomers.items() if run not in newcomers}
                if found:
                    self._hand_in(found)

    def _hand_in(self, found: Found) -> None:
        unwritten: defaultdict[str, list[Row]] = defaultdict(list)
        for row in reversed(self._recorder.unwritten()):
            unwritten[row.series.sensor].append(row)
        latest = self._clock.now() if self.config.clock == "wall" else math.inf
        for run, lab, recorded in found:
            fresher = (row.moment(run.model.id) for row in unwritten[run.sensor] if row.time <= lab.sampled)
            run.labs.add(lab._replace(reported=min(lab.reported, latest)), next(filter(None, fresher), recorded))

    def _note(self, entry: Entry, receipt: Receipt) -> None:
        lab = entry.lab
        future = entry.dating is Dating.FUTURE and receipt in (Receipt.ADDED, Receipt.REVISED)
        self.receipts[lab.tag, "future" if future else receipt.value] += 1
        if future:
            self._tally.say(
                "dates",
                f"{lab.tag} {lab.value:g}, sampled {format_time(lab.sampled)}, is dated in the future and not used; "
                "check the sender's clock and time zone, and enter it with `estimand lab add`",
            )
