"""Hands a link's lab results to the receiver in order, and remembers the last from each source.

The ledger knows a message that comes again by its sample time, but an undated one has none, and a node that is read
again must not undo a correction made by hand. So the link remembers what it has passed on. The receiver stores that
memory in one transaction with the result, and gives it back at the next start. A source key is a lab's tag; for undated
MQTT results, it is the tag and a packet number.

The inbox also keeps the time up to which it has heard every result. One that has waited through an outage was sent
after that time, which is all that is known of its age if it states no time.
"""

import asyncio
import json
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

from estimand.links.health import LinkHealth
from estimand.links.spec import LinkSpec
from estimand.links.types import LabDelivery, Receiver
from estimand.store.lab_sources import LabMessage
from estimand.store.ledger import Repeats

MAX_WAITING = 10_000
BACKLOG_SECONDS = 0.25  # after a connect, within which a broker begins to hand over what it has kept


class LabInbox:
    """A link's queue of lab results, and of the acknowledgements that must wait until those are stored."""

    def __init__(self, spec: LinkSpec, health: LinkHealth, dry_run: bool) -> None:
        self.waiting = 0
        """Results and acknowledgements that are not through yet."""
        self.heard_until: float | None = None
        """By the config's clock; None until the first connect."""
        self._format_1_file = None if dry_run else spec.state / "links" / f"{quote(spec.name, safe='')}.json"
        self._tags = {source.tag for source in spec.labs}
        self._health = health
        self._last: dict[str, LabMessage] = {}
        self._unstored: Counter[str] = Counter()
        """By tag."""
        self._queue: asyncio.Queue[LabDelivery | Callable[[], object]] = asyncio.Queue()
        self._outage_start: float | None = None
        self._backlog_due = math.inf
        """By when the present session's backlog has begun to arrive, by the monotonic clock."""
        self._backlog_is_through = False
        self._backlog_is_gathered = False
        self._last_tick: float | None = None

    @property
    def free_slots(self) -> int:
        return MAX_WAITING - self.waiting

    @property
    def unstored(self) -> int:
        """The number of results that the receiver has yet to store."""
        return self._unstored.total()

    def last(self, source_key: str) -> LabMessage | None:
        return self._last.get(source_key)

    # Outages

    def before_connect(self) -> None:
        self._outage_start = self.heard_until
        self._backlog_due = math.inf
        self._backlog_is_through = False
        self._backlog_is_gathered = False

    def on_connect(self) -> None:
        self._backlog_due = time.monotonic() + BACKLOG_SECONDS

    def in_backlog(self) -> bool:
        """Whether what arrives now may have waited at a broker. It sends more of its backlog with each answer."""
        if not self.waiting and time.monotonic() > self._backlog_due:
            self._backlog_is_through = True
        return not self._backlog_is_through

    def tick(self, now: float) -> None:
        """About once a second, with the time by the config's clock."""
        if self._health.up and not self.in_backlog() and not self.waiting:
            # Not up to now: a process that wakes from a freeze has yet to find that its connection is gone.
            self.heard_until = self._last_tick or now
        self._last_tick = now

    # The queue

    def put(
        self,
        source_key: str,
        message: LabMessage,
        *,
        repeats: Repeats = Repeats.NEVER,
        redelivered: bool = False,
        delayed: bool = False,
    ) -> None:
        """Queue a result.

        One that may be `redelivered` is dropped if it equals the last from that source. One that is `delayed` was sent
        at some time in the last outage.
        """
        last = self._last.get(source_key)
        # Format 1 kept the arrival in place of a missing report time.
        if redelivered and last and message in (last, last._replace(reported=None)):
            return
        if self.free_slots <= 0:
            self._health.reject(message.tag, f"dropped the result {message.value}: too many wait for the disk", "labs")
            return
        outage_start = self._outage_start if delayed else None
        self._enqueue_delivery(LabDelivery(source_key, message, time.monotonic(), repeats, outage_start))

    def remember(self, source_key: str, message: LabMessage) -> None:
        """Remember a value that is no new result."""
        self._enqueue_delivery(LabDelivery(source_key, message, time.monotonic(), is_result=False))

    def cancel(self, message: LabMessage) -> None:
        """Withdraw a result, if it was taken. The source's last stays, so that a redelivery cannot bring it back."""
        if self.free_slots <= 0:
            self._health.reject(message.tag, "dropped a cancellation: too many results wait for the disk", "labs")
            return
        self._unstored[message.tag] += 1
        self._enqueue(LabDelivery(message.tag, message, time.monotonic(), is_cancelled=True))

    def ack_after_commit(self, acknowledge: Callable[[], object]) -> None:
        """Call this once every result queued so far is on disk."""
        self._enqueue(acknowledge)

    async def deliver(self, receiver: Receiver) -> None:
        """Work through the queue until cancelled."""
        while True:
            entry = await self._queue.get()
            if isinstance(entry, LabDelivery):
                if entry.outage_start is not None and not self._backlog_is_gathered:
                    self._backlog_is_gathered = True
                    await asyncio.sleep(BACKLOG_SECONDS)  # so that its followers can be counted
                tag = entry.message.tag
                await receiver.take_lab(entry._replace(followers=self._unstored[tag] - 1))
                self._unstored[tag] -= 1
            else:
                entry()
            self.waiting -= 1

    def _enqueue_delivery(self, delivery: LabDelivery) -> None:
        self._last[delivery.source_key] = delivery.message
        self._unstored[delivery.message.tag] += 1
        self._enqueue(delivery)

    def _enqueue(self, entry: LabDelivery | Callable[[], object]) -> None:
        self.waiting += 1
        self._queue.put_nowait(entry)

    # The start

    async def load(self, receiver: Receiver) -> None:
        if self._tags:
            self._last, self.heard_until = await receiver.lab_memory()
            self._take_over_format_1()

    def _take_over_format_1(self) -> None:
        """Release 0.1.0 kept the last results in a file, and among them any that it had yet to store."""
        file = self._format_1_file
        if file is None:
            return
        try:
            content = json.loads(file.read_bytes())
            entries = [(source_key, LabMessage(*fields), stored) for source_key, fields, stored in content["last"]]
        except FileNotFoundError:
            return
        except (OSError, ValueError, LookupError, TypeError) as error:
            self._health.log("state", f"cannot read {file}, which lists the last lab results; remove it ({error})")
            return
        for source_key, message, stored in entries:
            if message.tag not in self._tags or source_key in self._last:
                continue
            if stored:
                self.remember(source_key, message)
            else:
                self.put(source_key, message, repeats=Repeats.SOMETIMES)

        def remove_file() -> None:
            with suppress(OSError):  # if it stays, the next start finds nothing new in it
                file.unlink()
                file.parent.rmdir()

        self.ack_after_commit(remove_file)
