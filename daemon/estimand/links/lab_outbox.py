"""Hands lab results to the receiver in order, and remembers the last from each place.

The ledger knows a repeat by its sample time, but a result may have none, and one that is read again must not
undo a correction made by hand. So the link remembers, on disk, what it has passed on. A result without a time
is dated and written down first: after a crash it is offered again with the same date.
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


class LabOutbox:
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
    def room(self) -> int:
        return MAX_WAITING - self.waiting

    @property
    def undelivered(self) -> int:
        """The places with a result that the receiver has yet to store."""
        return len(self._unstored)

    def last(self, place: str) -> LabMessage | None:
        return self._last.get(place)

    def offer(self, place: str, message: LabMessage, *, again: bool = False) -> None:
        """`again` says that this may be the last result from that place, sent once more."""
        last = self._last.get(place)
        if again and last and message in (last, replace(last, reported=None)):
            return
        if self.room <= 0:
            self._health.reject(message.tag, f"dropped the result {message.value}: too many wait for the disk", "labs")
            return
        if message.sampled is None and message.reported is None and not self._data_clock:
            message = replace(message, reported=round(time.time(), 3))
        self._last[place] = message
        self._unstored.add(place)
        self._put((place, message))

    def note(self, place: str, message: LabMessage) -> None:
        """Remember a value that is no new result."""
        self._last[place] = message
        self._put(lambda: None)

    def then(self, acknowledge: Callable[[], object]) -> None:
        """Call this once everything offered so far is on disk."""
        self._put(acknowledge)

    def _put(self, entry: tuple[str, LabMessage] | Callable[[], object]) -> None:
        self.waiting += 1
        self._queue.put_nowait(entry)

    async def deliver(self, receiver: Receiver) -> None:
        saved = self._entries()
        while True:
            entry = await self._queue.get()
            if isinstance(entry, tuple):
                place, message = entry
                if message.sampled is None:
                    await self._save(saved := self._entries())
                await receiver.take_lab(message)
                if self._last[place] is message:
                    self._unstored.discard(place)
            else:
                entry()
            if self.waiting == 1 and (entries := self._entries()) != saved:
                await self._save(saved := entries)
            self.waiting -= 1

    def recall(self) -> None:
        if not self._file or not self._tags:
            return
        try:
            content = json.loads(self._file.read_bytes())
            if content["format"] != FORMAT:
                raise ValueError("it has another format")
            entries = [(place, LabMessage(*fields), stored) for place, fields, stored in content["last"]]
        except FileNotFoundError:
            return
        except (OSError, ValueError, LookupError, TypeError) as error:
            self._health.log("state", f"cannot read {self._file}, which lists the last lab results: {error}")
            return
        for place, message, stored in entries:
            if message.tag in self._tags:
                self._last[place] = message
                if not stored:
                    self.offer(place, message)

    def _entries(self) -> list[tuple[str, LabMessage, bool]]:
        return [(place, message, place not in self._unstored) for place, message in self._last.items()]

    async def _save(self, entries: list[tuple[str, LabMessage, bool]]) -> None:
        if self._file:
            last = [(place, list(vars(message).values()), stored) for place, message, stored in entries]
            try:
                await asyncio.to_thread(write_whole, self._file, json.dumps({"format": FORMAT, "last": last}).encode())
            except OSError as error:
                self._health.log("state", f"cannot write {self._file}: {error.strerror}")
