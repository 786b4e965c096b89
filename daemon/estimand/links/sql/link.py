"""The SQL link. Each poll is a connection of its own, so nothing stays open or locked at the database between polls.

The tags' queries run in turn. One that does not answer quickly is stopped, and from then on runs in a second child
process with more time, so that it holds up no other. It comes back once it has been quick.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from estimand.config.protocols.sql import SqlAddress, SqlConnection
from estimand.errors import InputError
from estimand.links.child_process import ChildProcess
from estimand.links.link import until_one_ends
from estimand.links.polling import PollingLink, gather, newest_result
from estimand.links.readings import Contents, Part
from estimand.links.secrets import read_password
from estimand.links.spec import LinkSpec, TagSource
from estimand.links.sql.drivers import url_with_driver
from estimand.links.types import Probe, Receiver
from estimand.store.polled_labs import PolledLab
from estimand.times import format_duration
from estimand.words import counted

JOBS = "estimand.links.sql.jobs"
MAX_CONNECT_SECONDS = 10.0
MAX_QUICK_QUERY_SECONDS = 5.0
MAX_QUERY_SECONDS = 60.0
MAX_COMPARING_SECONDS = 120.0
MIN_REST_FACTOR = 10  # a query rests for so many times its own duration, however short `poll` is


class QueryTimeoutError(InputError):
    """A query has been stopped, while the database still answers."""


@dataclass
class _Query:
    """A tag's query, and how it has fared."""

    source: TagSource[SqlAddress]
    due: float = 0.0
    """When it may next run, by the monotonic clock."""
    last_duration: float = 0.0
    is_slow: bool = False
    compared_in: ChildProcess | None = None
    """The child that knows its last rows."""

    def on_run(self, duration: float) -> None:
        # One slow run may only have waited for a lock.
        self.due = time.monotonic() + MIN_REST_FACTOR * min(duration, self.last_duration)
        self.last_duration = duration


class SqlLink(PollingLink):
    """Reads each tag's results with its query."""

    spec: LinkSpec[SqlConnection, SqlAddress]

    def __init__(self, spec: LinkSpec[SqlConnection, SqlAddress], dry_run: bool) -> None:
        super().__init__(spec, dry_run)
        # These two are refused now, with the config, and not at each attempt to connect.
        read_password(spec.connection)
        url_with_driver(spec.connection.url)
        self._queries = [_Query(source) for source in sorted(spec.labs, key=lambda source: source.tag)]

    # Reading once

    async def probe(self, listen_seconds: float) -> list[Probe]:
        async with self._connect_once():
            await self._connect(self._child)
            return [await self._probe_tag(query) for query in self._queries]

    async def _probe_tag(self, query: _Query) -> Probe:
        tag, text = query.source.tag, " ".join(query.source.address.query.split())
        try:
            labs, (rejected, _) = await self._contents(query)
        except InputError as error:
            return Probe(tag, text, problem=str(error))
        note = f"{counted(len(rejected), 'row')} left out, such as {rejected[0]}" if rejected else ""
        return replace(newest_result(tag, text, labs), note=note)

    async def _read_all(self) -> list[PolledLab]:
        await self._connect(self._child)
        labs = []
        for query in self._queries:
            try:
                contents = await self._contents(query)
            except InputError as error:
                raise InputError(f"{query.source.tag}: {error}") from None
            self._log_remarks(contents.remarks)
            labs += contents.labs
        return labs

    async def _contents(self, query: _Query) -> Contents:
        await self._run(self._child, query, MAX_QUERY_SECONDS)
        return await gather(self._read(self._child, query, None))

    # Polling

    async def session(self, receiver: Receiver) -> None:
        await until_one_ends(super().session(receiver), self._poll_slow_queries(receiver))

    async def _poll(self, receiver: Receiver) -> None:
        await self._connect(self._child)
        self._on_reached()
        for query in self._due(slow=False):
            try:
                await self._take_query(self._child, query, MAX_QUICK_QUERY_SECONDS, receiver)
            except QueryTimeoutError:
                query.is_slow, query.due = True, 0.0
        await self._call(self._child, "disconnect")

    async def _poll_slow_queries(self, receiver: Receiver) -> None:
        child = ChildProcess()
        try:
            while True:
                await asyncio.sleep(min(self.spec.connection.poll, 1.0))
                for query in self._due(slow=True):
                    with suppress(InputError, OSError):  # a fault of the database is for `_poll` to report
                        await self._take_slow_query(child, query, receiver)
                    query.due = max(query.due, time.monotonic() + self.spec.connection.poll)
                if not any(query.is_slow for query in self._queries):
                    await child.close()
        finally:
            await child.close()

    async def _take_slow_query(self, child: ChildProcess, query: _Query, receiver: Receiver) -> None:
        await self._connect(child)
        try:
            await self._take_query(child, query, MAX_QUERY_SECONDS, receiver)
        except QueryTimeoutError as error:
            self.health.mark_missing(query.source.tag, str(error))
        query.is_slow = query.last_duration > MAX_QUICK_QUERY_SECONDS / 2
        await self._call(child, "disconnect")

    def _due(self, *, slow: bool) -> list[_Query]:
        return [query for query in self._queries if query.is_slow == slow and query.due <= time.monotonic()]

    async def _take_query(self, child: ChildProcess, query: _Query, seconds: float, receiver: Receiver) -> None:
        tag = query.source.tag
        try:
            await self._run(child, query, seconds)
            await self._take(tag, self._read(child, query, receiver.state_file), receiver)
        except QueryTimeoutError:
            raise
        except InputError as error:
            self.health.mark_missing(tag, str(error))
        else:
            query.compared_in = child
            if self.health.missing.pop(tag, None):
                self.health.log("tags", f"{tag} is read again", logging.INFO)

    # The child's jobs. InputError is a fault of one query, and OSError one of the database.

    async def _run(self, child: ChildProcess, query: _Query, seconds: float) -> None:
        try:
            async for duration in child.run(f"{JOBS}:run", query.source.address.query, seconds, seconds=seconds):
                query.on_run(duration)
        except (TimeoutError, ChildProcessError) as error:
            query.on_run(seconds)
            try:
                await self._connect(child)  # if this fails too, the query is not to blame
            except InputError as refusal:
                raise ConnectionError(str(refusal)) from None
            cause = str(error) or f"the query took more than {format_duration(seconds)}"
            raise QueryTimeoutError(f"{cause}; keep it to the last weeks' results") from None

    def _read(self, child: ChildProcess, query: _Query, state_file: Path | None) -> AsyncIterator[Part]:
        tag = query.source.tag
        must_compare = query.compared_in is not child or tag in self._retractions
        arguments = tag, self.spec.zone, self.spec.files, state_file, must_compare
        return child.run(f"{JOBS}:read", *arguments, seconds=MAX_COMPARING_SECONDS)

    async def _connect(self, child: ChildProcess) -> None:
        await self._call(child, "connect", self.spec.connection, read_password(self.spec.connection))

    async def _call(self, child: ChildProcess, job: str, *arguments: object) -> None:
        async for _ in child.run(f"{JOBS}:{job}", *arguments, seconds=MAX_CONNECT_SECONDS):
            pass
