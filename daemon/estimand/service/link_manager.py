"""The links: samples and labs in, estimates and heartbeats out, and their replacement on a reload."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from estimand.config.root import Config
from estimand.engine.lab_tally import LabTally
from estimand.engine.types import Estimate, Sample
from estimand.links.link import Link, WritingLink
from estimand.links.registry import make_link
from estimand.links.spec import link_spec
from estimand.links.types import LabDelivery
from estimand.service.lab_intake import LabIntake
from estimand.service.roles import Roles
from estimand.service.sensor_set import SensorSet
from estimand.service.tasks import Tasks
from estimand.store.lab_sources import LabMemory
from estimand.store.polled_labs import PolledLab

MAX_DRAIN_SECONDS = 2.0
MAX_HANDOVER_SECONDS = 5.0  # how long the samples of a replaced link stand while its successor connects


def links_for(config: Config, running: dict[str, Link], *, dry_run: bool) -> dict[str, Link]:
    """A link for each connection that is in use: the running one where nothing about it changes."""
    links = {}
    for name in config.connections:
        spec = link_spec(config, name)
        if spec.inputs or spec.labs or spec.outputs:
            unchanged = name in running and running[name].spec == spec
            links[name] = running[name] if unchanged else make_link(config, name, dry_run=dry_run)
    return links


class _RunningLink:
    """A link's task, and the `Receiver` that takes what the link hears."""

    def __init__(self, link: Link, sensors: SensorSet, labs: LabIntake) -> None:
        self.link = link
        self.muted = False
        """Its samples are dropped, so that its disconnect is not taken for a loss of the inputs."""
        self.unheard_tags: set[str] = set()
        """While it takes over from another link, the tags that it has yet to deliver."""
        self._sensors = sensors
        self._labs = labs
        self._task: asyncio.Task[None] | None = None

    def take_samples(self, samples: list[Sample]) -> None:
        if self.muted:
            return
        if self.unheard_tags:
            self.unheard_tags.difference_update(sample.tag for sample in samples)
        self._sensors.take_samples(samples)

    async def lab_memory(self) -> LabMemory:
        return await self._labs.memory(self.link.name)

    async def take_lab(self, delivery: LabDelivery) -> None:
        await self._labs.take(delivery, self.link.name)

    @property
    def state_file(self) -> Path:
        return self._labs.state_file

    async def take_polled_labs(self, labs: list[PolledLab]) -> None:
        await self._labs.take_polled(labs, self.link.name)

    def open(self, tasks: Tasks) -> None:
        self._task = tasks.spawn(self.link.run(self))

    async def close(self, final_estimates: Iterable[Estimate]) -> None:
        if isinstance(self.link, WritingLink):
            for estimate in final_estimates:
                self.link.write(estimate)
            with suppress(TimeoutError):
                async with asyncio.timeout(MAX_DRAIN_SECONDS):
                    await self.link.drain()
        self.muted = True
        if self._task and self._task.cancel():
            await asyncio.wait([self._task], timeout=MAX_DRAIN_SECONDS)


class LinkManager:
    """Runs the links. Their samples go to the sensors, and their lab results to the intake."""

    def __init__(self, links: dict[str, Link], sensors: SensorSet, labs: LabIntake, roles: Roles, tasks: Tasks) -> None:
        self.roles = roles
        self._sensors = sensors
        self._labs = labs
        self._tasks = tasks
        self._running = {link: _RunningLink(link, sensors, labs) for link in links.values()}
        self._connects_at_last_tick: dict[Link, int] = {}
        self._links_by_sensor = _by_output_sensor(links)
        self.by_name = links

    def why_not_ready(self) -> str:
        """Empty once every link is up and the role is settled."""
        if not all(link.health.up for link in self.by_name.values()):
            return "not every connection is up"
        return "listening for another daemon" if self.roles.is_undecided() else ""

    def open(self) -> None:
        self.roles.set_links(_writing_links(self.by_name))
        for running in self._running.values():
            running.open(self._tasks)

    def write(self, estimate: Estimate, labs: LabTally) -> None:
        for link in self._links_by_sensor.get(estimate.sensor, ()):
            link.write(estimate, labs)

    def heartbeat(self, ticks: int) -> None:
        self.roles.tick()
        for link in _writing_links(self.by_name):
            has_connected = link.health.connects != self._connects_at_last_tick.get(link, 0)
            if has_connected and link.resend_on_connect:
                # The new session has marked its outputs bad, and the next scan may be hours away.
                for estimate in self._sensors.estimates():
                    link.write(estimate, self._sensors.labs_of(estimate.sensor))
            link.heartbeat(ticks)
        self._connects_at_last_tick = {link: link.health.connects for link in self.by_name.values()}

    async def close(self) -> None:
        """Mark every output bad, unless another daemon writes them, and disconnect."""
        await self.roles.prepare_to_stop()
        await asyncio.gather(*(self._close(running, link.spec.outputs) for link, running in self._running.items()))

    async def replace_links(self, links: dict[str, Link]) -> None:
        """Two sessions of one name cannot overlap, so a link disconnects before its successor connects."""
        old = self._running
        self._running = {
            link: old.get(link) or _RunningLink(link, self._sensors, self._labs) for link in links.values()
        }
        self._links_by_sensor = _by_output_sensor(links)
        self.by_name = links
        already_sent = set(self._sensors.estimates())
        closings = []
        for link, running in old.items():
            if link not in self._running:
                running.muted = True
                lost_tags, lost_outputs = _left_behind(link, links.get(link.name))
                self._sensors.take_samples([Sample(tag, None) for tag in lost_tags])
                closings.append(self._close(running, lost_outputs))
        await asyncio.gather(*closings)
        self.roles.set_links(_writing_links(links))
        for link, running in self._running.items():
            if link not in old:
                running.unheard_tags = {source.tag for source in link.spec.inputs}
                running.open(self._tasks)
                self._tasks.spawn(self._take_over(running, already_sent))

    async def _take_over(self, running: _RunningLink, already_sent: set[Estimate]) -> None:
        """Once a new link is up, send what fell in the gap. If that takes too long, its inputs are lost."""
        link = running.link
        try:
            async with asyncio.timeout(MAX_HANDOVER_SECONDS):
                while not link.health.up:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
        except TimeoutError:
            if link in self._running:
                self._sensors.take_samples([Sample(tag, None) for tag in running.unheard_tags])
        else:
            for estimate in self._sensors.estimates():
                if isinstance(link, WritingLink) and (link.resend_on_connect or estimate not in already_sent):
                    link.write(estimate, self._sensors.labs_of(estimate.sensor))
        running.unheard_tags = set()

    async def _close(self, running: _RunningLink, sensors_to_mark_bad: Iterable[str]) -> None:
        await running.close([self._sensors.stopped_estimate(name) for name in sensors_to_mark_bad])


def _writing_links(links: dict[str, Link]) -> list[WritingLink]:
    return [link for link in links.values() if isinstance(link, WritingLink)]


def _by_output_sensor(links: dict[str, Link]) -> dict[str, list[WritingLink]]:
    by_sensor: dict[str, list[WritingLink]] = {}
    for link in _writing_links(links):
        for sensor in link.spec.outputs:
            by_sensor.setdefault(sensor, []).append(link)
    return by_sensor


def _left_behind(link: Link, successor: Link | None) -> tuple[list[str], list[str]]:
    """The tags that no successor goes on reading at the same server, and the sensors whose outputs change."""
    old = link.spec
    if successor is None or successor.spec.connection.location != old.connection.location:
        return [source.tag for source in old.inputs], list(old.outputs)
    new = successor.spec
    tags = [source.tag for source in old.inputs - new.inputs]
    sensors = [sensor for sensor, outputs in old.outputs.items() if outputs != new.outputs.get(sensor)]
    return tags, sensors
