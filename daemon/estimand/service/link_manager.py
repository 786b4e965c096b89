"""The links: samples and labs in, estimates and heartbeats out, and their replacement on a reload."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import Protocol

from estimand.config.root import Config
from estimand.engine.types import Estimate, Reason, Sample
from estimand.links.link import Link, WritingLink
from estimand.links.registry import make_link
from estimand.links.spec import link_spec
from estimand.links.types import LabMessage

DRAIN = 2.0
HANDOVER = 5.0  # how long the samples of a replaced link stand while its successor connects


class Core(Protocol):
    def take_samples(self, samples: list[Sample]) -> None: ...

    async def take_lab(self, message: LabMessage, source: str) -> None: ...

    def spawn(self, job: Awaitable[None]) -> asyncio.Future[None]:
        """An error in the job ends the daemon."""

    def time(self) -> float: ...

    def estimates(self) -> Iterable[Estimate]:
        """Those in force."""


class _RunningLink:
    """A link, and the receiver that it talks to."""

    def __init__(self, link: Link, core: Core) -> None:
        self.link, self._core = link, core
        self.take_samples: Callable[[list[Sample]], None] = core.take_samples
        self.task: asyncio.Future[None] | None = None

    async def take_lab(self, message: LabMessage) -> None:
        await self._core.take_lab(message, self.link.name)

    def open(self) -> None:
        self.task = self._core.spawn(self.link.run(self))

    async def close(self, last_words: Iterable[Estimate]) -> None:
        if isinstance(self.link, WritingLink):
            for estimate in last_words:
                self.link.write(estimate)
            with suppress(TimeoutError):
                async with asyncio.timeout(DRAIN):
                    await self.link.drain()
        self.take_samples = lambda _: None
        if self.task and self.task.cancel():
            await asyncio.wait([self.task], timeout=DRAIN)


def links_for(config: Config, running: dict[str, Link], *, dry_run: bool) -> dict[str, Link]:
    """A link for each connection that is in use: the running one where nothing about it changes."""
    links = {}
    for name in config.connections:
        spec = link_spec(config, name)
        if spec.inputs or spec.labs or spec.outputs:
            same = name in running and running[name].spec == spec
            links[name] = running[name] if same else make_link(config, name, dry_run=dry_run)
    return links


class LinkManager:
    def __init__(self, core: Core, links: dict[str, Link]) -> None:
        self._core = core
        self._lines = {name: _RunningLink(link, core) for name, link in links.items()}
        self._sessions: dict[Link, int] = {}
        self._adopt()

    @property
    def ready(self) -> bool:
        return all(link.health.up for link in self.links.values())

    def open(self) -> None:
        for line in self._lines.values():
            line.open()

    def write(self, estimate: Estimate) -> None:
        for link in self._outlets.get(estimate.sensor, ()):
            link.write(estimate)

    def heartbeat(self, ticks: int) -> None:
        for link in self._writers:
            # A new OPC UA session marks its outputs bad, and the next scan may be hours away.
            if link.resend_on_connect and self._sessions.get(link, 0) != link.health.connects:
                for estimate in self._core.estimates():
                    link.write(estimate)
            link.heartbeat(ticks)
        self._sessions = {link: link.health.connects for link in self.links.values()}

    async def close(self) -> None:
        """Mark every output bad, and leave."""
        await asyncio.gather(*(line.close(self._stopped(line.link.spec.outputs)) for line in self._lines.values()))

    async def rewire(self, links: dict[str, Link]) -> None:
        """Two sessions of one name cannot overlap, so a link leaves before its successor connects."""
        leaving = [line for name, line in self._lines.items() if links.get(name) is not line.link]
        coming = {
            name: _RunningLink(link, self._core) for name, link in links.items() if self.links.get(name) is not link
        }
        self._lines = {name: coming.get(name) or self._lines[name] for name in links}
        sent = set(self._core.estimates())
        self._adopt()
        closings = []
        for line in leaving:
            old, new = line.link.spec, links[line.link.name].spec if line.link.name in links else None
            same_server = new is not None and new.connection.location == old.connection.location
            line.take_samples = lambda _: None
            gone = old.inputs - new.inputs if new and same_server else old.inputs
            self._core.take_samples([Sample(source.tag, None) for source in gone])
            kept = new.outputs if new and same_server else {}
            closings.append(line.close(self._stopped(s for s in old.outputs if old.outputs[s] != kept.get(s))))
        await asyncio.gather(*closings)
        for line in coming.values():
            line.open()
            self._core.spawn(self._hand_over(line, sent))

    async def _hand_over(self, line: _RunningLink, sent: set[Estimate]) -> None:
        link, core = line.link, self._core
        unheard = {source.tag for source in link.spec.inputs}

        def take_samples(samples: list[Sample]) -> None:
            unheard.difference_update(sample.tag for sample in samples)
            core.take_samples(samples)

        line.take_samples = take_samples
        try:
            async with asyncio.timeout(HANDOVER):
                while not link.health.up:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
        except TimeoutError:
            if self.links.get(link.name) is link:
                core.take_samples([Sample(tag, None) for tag in unheard])
        else:
            # A new OPC UA session marks its outputs bad, and no link has sent the scans that fell in the gap.
            for estimate in core.estimates():
                if isinstance(link, WritingLink) and (link.resend_on_connect or estimate not in sent):
                    link.write(estimate)
        if line.take_samples is take_samples:
            line.take_samples = core.take_samples

    def _adopt(self) -> None:
        self.links = {name: line.link for name, line in self._lines.items()}
        self._writers = [link for link in self.links.values() if isinstance(link, WritingLink)]
        self._outlets: dict[str, list[WritingLink]] = {}
        for link in self._writers:
            for sensor in link.spec.outputs:
                self._outlets.setdefault(sensor, []).append(link)

    def _stopped(self, sensors: Iterable[str]) -> list[Estimate]:
        now = self._core.time()
        return [Estimate(now, sensor, Reason.STOPPED) for sensor in sensors]
