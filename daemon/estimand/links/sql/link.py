"""The SQL link. Each poll is a connection of its own, so nothing stays open or locked at the database between polls."""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from pathlib import Path

from estimand.config.protocols.sql import SqlAddress, SqlConnection
from estimand.errors import InputError
from estimand.links.polling import MAX_CONNECT_SECONDS, PollingLink, gather, newest_result
from estimand.links.readings import Contents, Part
from estimand.links.secrets import read_password
from estimand.links.spec import LinkSpec, TagSource
from estimand.links.sql.drivers import url_with_driver
from estimand.links.types import Probe, Receiver
from estimand.store.polled_labs import PolledLab
from estimand.times import format_duration
from estimand.words import counted

JOBS = "estimand.links.sql.jobs"
MAX_QUERY_SECONDS = 60.0
MIN_REST_FACTOR = 10  # a query rests for so many times its own duration, however short `poll` is


@dataclass
class _Pace:
    """When a tag's query may next run, by the monotonic clock."""

    due: float = 0.0
    last_duration: float = 0.0

    def on_run(self, duration: float) -> None:
        # One slow run may only have waited for a lock.
        self.due = time.monotonic() + MIN_REST_FACTOR * min(duration, self.last_duration)
        self.last_duration = duration


class SqlLink(PollingLink):
    """Runs each tag's query in turn."""

    spec: LinkSpec[SqlConnection, SqlAddress]

    def __init__(self, spec: LinkSpec[SqlConnection, SqlAddress], dry_run: bool) -> None:
        super().__init__(spec, dry_run)
        # These two are refused now, with the config, and not at each attempt to connect.
        read_password(spec.connection)
        url_with_driver(spec.connection.url)
        self._sources = sorted(spec.labs, key=lambda source: source.tag)
        self._paces = {source.tag: _Pace() for source in spec.labs}

    async def probe(self, listen_seconds: float) -> list[Probe]:
        async with self._connect_once():
            await self._connect()
            return [await self._probe_tag(source) for source in self._sources]

    async def _probe_tag(self, source: TagSource[SqlAddress]) -> Probe:
        query = " ".join(source.address.query.split())
        try:
            labs, (rejected, _) = await self._contents(source)
        except InputError as error:
            return Probe(source.tag, query, problem=str(error))
        note = f"{counted(len(rejected), 'row')} left out, such as: {rejected[0]}" if rejected else ""
        return replace(newest_result(source.tag, query, labs), note=note)

    async def _read_all(self) -> list[PolledLab]:
        await self._connect()
        labs = []
        for source in self._sources:
            try:
                contents = await self._contents(source)
            except InputError as error:
                raise InputError(f"{source.tag}: {error}") from None
            self._log_remarks(contents.remarks)
            labs += contents.labs
        return labs

    async def _poll(self, receiver: Receiver) -> None:
        await self._connect()
        self._on_reached()
        for source in sorted(self._sources, key=lambda source: self._paces[source.tag].last_duration):
            if time.monotonic() < self._paces[source.tag].due:
                continue
            try:
                await self._take(source.tag, self._read(source, receiver.state_file), receiver)
            except InputError as error:
                self.health.mark_missing(source.tag, str(error))
            else:
                self.health.missing.pop(source.tag, None)
        await self._call("disconnect")

    async def _contents(self, source: TagSource[SqlAddress]) -> Contents:
        return await gather(self._read(source, None))

    async def _read(self, source: TagSource[SqlAddress], state_file: Path | None) -> AsyncIterator[Part]:
        """InputError is a fault of this query; a fault of the database is an OSError."""
        spec, started_at = self.spec, time.monotonic()
        must_compare = source.tag in self._retractions
        arguments = source, spec.zone, spec.files, state_file, must_compare
        try:
            async for part in self._child.run(f"{JOBS}:read", *arguments, seconds=MAX_QUERY_SECONDS):
                if isinstance(part, float):
                    self._paces[source.tag].on_run(part)
                else:
                    yield part
        except (TimeoutError, ChildProcessError) as error:
            self._paces[source.tag].on_run(time.monotonic() - started_at)
            try:
                await self._connect()  # if this fails too, the query is not to blame
            except InputError as refusal:
                raise ConnectionError(str(refusal)) from None
            slow = f"the query took more than {format_duration(MAX_QUERY_SECONDS)}; keep it to the last weeks' results"
            raise InputError(slow if isinstance(error, TimeoutError) else str(error)) from None

    async def _connect(self) -> None:
        await self._call("connect", self.spec.connection, read_password(self.spec.connection), MAX_QUERY_SECONDS)

    async def _call(self, job: str, *arguments: object) -> None:
        async for _ in self._child.run(f"{JOBS}:{job}", *arguments, seconds=MAX_CONNECT_SECONDS):
            pass
