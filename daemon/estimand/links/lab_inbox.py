"""Hands lab results to the receiver in order, and remembers the last from each source.

The ledger knows a repeat by its sample time, but a result may have none, and one that is read again must not
undo a correction made by hand. So the link remembers, on disk, what it has passed on. A result without a time
is dated and written down first: after a crash it is handed on again with the same date.

A source key is a lab's tag. For MQTT results without a time, it is the tag and a packet number.
"""

import asyncio
import json
import time
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import quote

from estimand.links.health import LinkHealth
from estimand.links.spec import LinkSpec
from estimand.links.types import LabMessage, Receiver
from estimand.store.files import write_whole

MAX_WAITING = 10_000
FORMAT = 1


class LabInbox:
    """A link's queue of lab results, and of the acknowledgements that must wait until those are stored."""

    def __init__(self, spec: LinkSpec, health: LinkHealth, dry_run: bool) -> None:
        self._file = None if dry_run else spec.state / "links" / f"{quote(spec.name, safe='')}.json"
        self._tags = {source.tag for source in spec.labs}
        self._data_clock = spec.data_clock
        self._health = health
        self._last: dict[str, LabMessage] = {}
        self._unstored: set[str] = set()
        self._queue: asyncio.Queue[tuple[str, LabMessage] | Callable[[], object]] = asyncio.Queue()
        self.waiting = 0
        """Results and acknowledgements that are not through yet."""

    @property
    def free_slots(self) -> int:
        return MAX_WAITING - self.waiting

    @property
    def unstored(self) -> int:
        """The number of sources with a result that the receiver has yet to store."""
        return len(self._unstored)

    def last(self, source_key: str) -> LabMessage | None:
        return self._last.get(source_key)

    def put(self, source_key: str, message: LabMessage, *, may_be_repeat: bool = False) -> None:
        """Queue a result. With `may_be_repeat`, it is dropped if it equals the last one from that source."""
        last = self._last.get(source_key)
        if may_be_repeat and last and message in (last, replace(last, reported=None)):
            return
        if self.free_slots <= 0:
            self._health.reject(message.tag, f"dropped the result {message.value}: too many wait for the disk", "labs")
            return
        if message.sampled is None and message.reported is None and not self._data_clock:
            message = replace(message, reported=round(time.time(), 3))
        self._last[source_key] = message
        self._unstored.add(source_key)
        self._enqueue((source_key, message))

    def remember(self, source_key: str, message: LabMessage) -> None:
        """Remember a value that is no new result."""
        self._last[source_key] = message
        self._enqueue(lambda: None)  # so that `deliver` saves it

    def ack_after_commit(self, acknowledge: Callable[[], object]) -> None:
        """Call this once every result queued so far is on disk."""
        self._enqueue(acknowledge)

    def _enqueue(self, entry: tuple[str, LabMessage] | Callable[[], object]) -> None:
        self.waiting += 1
        self._queue.put_nowait(entry)

    async def deliver(self, receiver: Receiver) -> None:
        """Work through the queue until cancelled."""
        saved = self._saved_form()
        while True:
            entry = await self._queue.get()
            if isinstance(entry, tuple):
                source_key, message = entry
                if message.sampled is None:
                    saved = self._saved_form()
                    await self._save(saved)
                await receiver.take_lab(message)
                if self._last[source_key] is message:
                    self._unstored.discard(source_key)
            else:
                entry()
            was_last = self.waiting == 1
            if was_last and self._saved_form() != saved:
                saved = self._saved_form()
                await self._save(saved)
            self.waiting -= 1

    def load(self) -> None:
        """Read the last results from disk, and queue those that the receiver had yet to store."""
        if not self._file or not self._tags:
            return
        try:
            content = json.loads(self._file.read_bytes())
            if content["format"] != FORMAT:
                raise ValueError("it has another format")
            entries = [(source_key, LabMessage(*fields), stored) for source_key, fields, stored in content["last"]]
        except FileNotFoundError:
            return
        except (OSError, ValueError, LookupError, TypeError) as error:
            self._health.log("state", f"cannot read {self._file}, which lists the last lab results: {error}")
            return
        for source_key, message, stored in entries:
            if message.tag in self._tags:
                self._last[source_key] = message
                if not stored:
                    self.put(source_key, message)

    def _saved_form(self) -> list[tuple[str, LabMessage, bool]]:
        return [(source_key, message, source_key not in self._unstored) for source_key, message in self._last.items()]

    async def _save(self, entries: list[tuple[str, LabMessage, bool]]) -> None:
        if self._file:
            last = [(source_key, list(vars(message).values()), stored) for source_key, message, stored in entries]
            try:
                await asyncio.to_thread(write_whole, self._file, json.dumps({"format": FORMAT, "last": last}).encode())
            except OSError as error:
                self._health.log("state", f"cannot write {self._file}: {error.strerror}")
