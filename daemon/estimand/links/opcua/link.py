"""The OPC UA link."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager

from asyncua import ua

from estimand.engine.lab_tally import LabTally
from estimand.engine.types import Estimate
from estimand.errors import InputError
from estimand.links.arbiter import Destination
from estimand.links.history import HistoryLink, HistoryReader
from estimand.links.link import BrowsingLink, WritingLink, until_one_ends
from estimand.links.opcua import browse, history, probes
from estimand.links.opcua.heartbeats import LISTEN_SECONDS, HeartbeatWatch
from estimand.links.opcua.inputs import NodeReader
from estimand.links.opcua.labs import ValueAndTimeReader, ValueReader
from estimand.links.opcua.missed_labs import recover_missed_labs
from estimand.links.opcua.namespaces import NamespaceMemory
from estimand.links.opcua.outputs import NodeWriter
from estimand.links.opcua.security import ClientIdentity
from estimand.links.opcua.session import TIMEOUT_SECONDS, OpcUaSession, open_session
from estimand.links.opcua.spec import OpcUaSpec
from estimand.links.opcua.takeover import Takeover
from estimand.links.secrets import read_password
from estimand.links.types import Listing, Probe, Receiver
from estimand.store.status import Role

MAINTENANCE_SECONDS = 1.0
MAX_CONNECT_SECONDS = 20.0


class OpcUaLink(WritingLink, BrowsingLink, HistoryLink):
    """Subscribes to nodes, and writes estimates with their status."""

    spec: OpcUaSpec
    resend_on_connect = True

    def __init__(self, spec: OpcUaSpec, dry_run: bool) -> None:
        super().__init__(spec, dry_run)
        read_password(spec.connection)
        self._identity = ClientIdentity(spec) if spec.connection.security == "encrypted" else None
        if self._identity:
            self.health.certificates["client"] = self._identity.certificate.not_valid_after_utc.timestamp()
        self._namespaces = NamespaceMemory(spec, self.health)
        self._writer: NodeWriter | None = None
        self._watch: HeartbeatWatch | None = None
        self._takeover = Takeover(spec, self.health)
        self._role_changed = asyncio.Event()

    @property
    def watched_addresses(self) -> frozenset[str]:
        outputs = (output for outputs in self.spec.outputs.values() for output in outputs)
        return frozenset(node for output in outputs for node in output.heartbeat_addresses)

    @property
    def listen_seconds(self) -> float | None:
        return LISTEN_SECONDS if self.watched_addresses else None

    @property
    def is_writing(self) -> bool:
        return self._writer is not None and super().is_writing

    def join(self, destination: Destination, all_outputs: Collection[tuple[str, str]]) -> None:
        self.destination = destination
        destination.on_change = self._role_changed.set
        destination.on_rival = self._takeover.note_rival
        if not self._watch and self.watched_addresses:
            self._watch = HeartbeatWatch(self.watched_addresses, destination, self.health)

    async def session(self, receiver: Receiver) -> None:
        async with open_session(self.spec, self._identity, self._namespaces, self.health) as session:
            readers = [
                (ValueAndTimeReader if source.address.parts[1:] else ValueReader)(
                    source, self.spec, self.lab_inbox, self.health
                )
                for source in self.spec.labs
            ]
            inputs = NodeReader(session, self.spec, readers, receiver, self.health)
            try:
                last_labs = {source.tag: self.lab_inbox.last(source.tag) for source in self.spec.labs}
                await inputs.start()
                self.tags_with_history = await history.tags_with_history(session, self.spec.inputs | self.spec.labs)
                if not self.dry_run:
                    await self._takeover.read(session, with_statuses=False)
                jobs = [session.until_lost(), self._maintain(session, inputs)]
                jobs.append(recover_missed_labs(self, self.lab_inbox.heard_until, last_labs))
                if self.spec.outputs and not self.dry_run:
                    if self.may_write():
                        self._start_writer(session)
                    jobs.append(self._write_while_allowed(session))
                if self._watch:
                    jobs.append(self._watch.run(session, self._beat))
                self.on_connect()
                await until_one_ends(*jobs)
            except Exception as error:
                self.on_disconnect(receiver, error)
                raise
            finally:
                self._writer = None
                inputs.close()
                for reader in readers:
                    reader.close()

    async def _maintain(self, session: OpcUaSession, inputs: NodeReader) -> None:
        while True:
            await asyncio.sleep(MAINTENANCE_SECONDS)
            await session.verify()
            await inputs.maintain()
            if not self.dry_run:
                await self._namespaces.save()
                await self._takeover.count_offsets.save()

    async def _write_while_allowed(self, session: OpcUaSession) -> None:
        has_written = False
        while True:
            if self._writer:
                await self._writer.run()
                self._writer, has_written = None, True
            while not self.may_write():
                if self.destination and self.destination.arbiter.role is Role.STANDBY:
                    self.health.refused.clear()
                self._role_changed.clear()
                await self._role_changed.wait()
            await self._takeover.read(session, with_statuses=has_written or self._takeover.is_due)
            self._start_writer(session)

    def _start_writer(self, session: OpcUaSession) -> None:
        self._writer = NodeWriter(session, self.spec, self.health, self.may_write, self._watch)
        self._takeover.begin()
        self._writer.start(self._takeover)
        self._takeover.finish()
        if self._watch:
            self._watch.claim(self._beat)

    def write(self, estimate: Estimate, labs: LabTally | None = None) -> None:
        if self.destination and estimate.sensor in self.spec.outputs:
            self._takeover.newest[estimate.sensor] = estimate, labs
        if labs:
            self._takeover.note_count(estimate.sensor, labs.used)
        if self._writer:
            self._writer.write(estimate, labs)

    def heartbeat(self, ticks: int) -> None:
        if self._writer and self._takeover.is_recent:  # the next scan may be hours away
            for newest in self._takeover.newest.values():
                self._writer.write(*newest)
        if self._watch:
            self._watch.tick(ticks)
        else:
            self._beat(ticks)

    def _beat(self, ticks: int) -> None:
        if self._writer:
            self._writer.heartbeat(ticks)

    async def drain(self) -> None:
        if self._writer:
            await self._writer.idle.wait()

    async def probe(self, listen_seconds: float) -> list[Probe]:
        async with self._connect_once() as session:
            return await probes.probe(session, self.spec)

    async def browse(self, listen_seconds: float, under: str | None) -> Listing:
        async with self._connect_once() as session:
            return await browse.browse(session, under)

    @asynccontextmanager
    async def read_history(self, page_size: int) -> AsyncIterator[HistoryReader]:
        async with self._connect_once(history.TIMEOUT_SECONDS) as session:
            yield await history.open_reader(session, self.spec, page_size)

    @asynccontextmanager
    async def _connect_once(self, timeout_seconds: float = TIMEOUT_SECONDS) -> AsyncIterator[OpcUaSession]:
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(MAX_CONNECT_SECONDS):
                    session = await stack.enter_async_context(
                        open_session(self.spec, self._identity, self._namespaces, self.health, timeout_seconds)
                    )
                yield session
        except (OSError, ua.uaerrors.UaError, ValueError) as error:
            raise InputError(self.explain(error)) from None
