"""The base of the links that must ask for their lab results: a database and a folder.

The reading, and the comparison with what has been taken before, happen in a child process. So the daemon handles only
the changes, a few hundred at a time, however much the source holds and however long it takes to answer.
"""

import asyncio
import logging
import time
from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from estimand.config.connections import PollingConnection
from estimand.errors import InputError
from estimand.links.child_process import ChildProcess
from estimand.links.link import Link
from estimand.links.readings import Contents, Part, Remarks
from estimand.links.spec import LinkSpec
from estimand.links.types import Probe, Receiver
from estimand.store.lab_sources import LabMessage
from estimand.store.polled_labs import PolledLab
from estimand.words import counted


class PollingLink(Link):
    """Reads its source every `poll`. It has lab results only, and never writes."""

    spec: LinkSpec[PollingConnection]
    retraction_seconds = 0.0
    """For how long rows must have been gone before that counts, besides being gone at two readings."""

    def __init__(self, spec: LinkSpec[PollingConnection], dry_run: bool) -> None:
        super().__init__(spec, dry_run)
        self._child = ChildProcess()
        self._retractions: dict[str, dict[PolledLab, float]] = {}
        """By query or file: those that wait, each with when it was first seen, by the monotonic clock."""

    @abstractmethod
    async def _poll(self, receiver: Receiver) -> None:
        """Call `_on_reached` and hand over the changes. Raises only if the whole source is out of reach."""

    @abstractmethod
    async def _read_all(self) -> list[PolledLab]:
        """The standing row of every sample."""

    async def read_labs(self) -> list[LabMessage]:
        """Connect once and give all the results that the source holds now, by sample time, writing nothing.

        Replicates and revisions are settled, so a sample has one result. Raises InputError if it cannot read them.
        """
        async with self._connect_once():
            labs = await self._read_all()
        return [
            LabMessage(lab.tag, lab.value, lab.sampled, lab.reported if lab.report_order >= lab.sampled else None)
            for lab in sorted(labs, key=lambda lab: (lab.sampled, lab.tag))
            if lab.value is not None
        ]

    async def run(self, receiver: Receiver) -> None:
        try:
            await super().run(receiver)
        finally:
            await self._child.close()

    async def session(self, receiver: Receiver) -> None:
        while True:
            next_poll = time.monotonic() + self.spec.connection.poll
            await self._poll(receiver)
            await asyncio.sleep(next_poll - time.monotonic())

    def _on_reached(self) -> None:
        if not self.health.up:
            self.on_connect()

    async def _take(self, name: str, reading: AsyncIterator[Part], receiver: Receiver) -> None:
        """Hand over the changes in the query or file of that name."""
        now = time.monotonic()
        earlier, waiting = self._retractions.get(name, {}), {}
        async for part in reading:
            if isinstance(part, Remarks):
                self._log_remarks(part)
                continue
            labs = part.changes
            for lab in part.retractions:
                if lab in earlier and now - earlier[lab] >= self.retraction_seconds:
                    labs.append(lab)
                else:
                    waiting[lab] = earlier.get(lab, now)
            if labs:
                await receiver.take_polled_labs(labs)
        self._retractions.pop(name, None)
        if waiting:
            self._retractions[name] = waiting

    def _log_remarks(self, remarks: Remarks) -> None:
        self.health.rejected += len(remarks.rejected)
        for line in remarks.rejected:
            self.health.log("rows", line)
        for line in remarks.notes:
            self.health.log("notes", line, logging.INFO)

    @asynccontextmanager
    async def _connect_once(self) -> AsyncIterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(self.explain(error)) from None
        finally:
            await self._child.close()


async def gather(reading: AsyncIterator[Part]) -> Contents:
    """Of a reading that is compared with nothing."""
    contents = Contents([], Remarks([], []))
    async for part in reading:
        if isinstance(part, Remarks):
            contents.remarks.rejected.extend(part.rejected)
            contents.remarks.notes.extend(part.notes)
        else:
            contents.labs.extend(part.changes)
    return contents


def newest_result(tag: str, address: str, labs: list[PolledLab]) -> Probe:
    """A tag's row in `estimand check`. A lab that has no results yet is no problem."""
    results = [lab for lab in labs if lab.tag == tag and lab.value is not None]
    if not results:
        return Probe(tag, address, "no results", access="read")
    newest = max(results, key=lambda lab: lab.sampled)
    return Probe(tag, address, counted(len(results), "result"), newest.value, newest.sampled, "read")
