"""What follows each tick at the disk's pace: writing, and looking for what commands and signals have asked."""

import logging
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from estimand.config.loading import load_config
from estimand.config.root import Config
from estimand.errors import InputError
from estimand.links.link import Link
from estimand.service import sensor_loader
from estimand.service.daemon import Daemon
from estimand.service.link_manager import links_for
from estimand.service.model_manager import ModelManager
from estimand.service.systemd import notify
from estimand.store.batch_starts import BatchStart
from estimand.store.status import DaemonStatus, LinkStatus, fingerprint
from estimand.times import format_time
from estimand.words import counted

TIDY_ROUNDS = 2
MAX_NAMED = 20
DRY_RUN_SIZE = 500 * 10**6  # its record is a temporary file, perhaps in memory
FIXED = ("state", "clock", "metrics")

log = logging.getLogger(__name__)


def _changes(old: Config, new: Config) -> str:
    def differences(before: Any, after: Any, place: str) -> Iterator[str]:
        if isinstance(before, dict) and isinstance(after, dict):
            for key in before | after:
                yield from differences(before.get(key), after.get(key), f"{place}.{key}")
        elif before != after:
            yield place[1:]

    places = list(differences(old.model_dump(), new.model_dump(), ""))
    more = f" and {len(places) - MAX_NAMED} more" * (len(places) > MAX_NAMED)
    return f"; changed: {', '.join(places[:MAX_NAMED])}{more}" if places else ""


def _link_status(link: Link) -> LinkStatus:
    fields = asdict(link.health)
    del fields["name"]
    return LinkStatus(**fields)


class Housekeeping:
    def __init__(self, daemon: Daemon, path: Path, *, dry_run: bool) -> None:
        self.reload_wanted = False
        self._daemon, self._recorder, self._path, self._dry_run = daemon, daemon.recorder, path, dry_run
        self._digest = fingerprint(daemon.config)
        self.succession = ModelManager(daemon)

    async def run(self) -> None:
        daemon, rounds = self._daemon, 0
        while await daemon.ticked.wait():
            daemon.ticked.clear()
            if self.reload_wanted:
                self.reload_wanted = False
                await self._reload()
            await self.succession.look()
            await self._take_starts()
            await daemon.desk.poll()
            await self._recorder.flush()
            if rounds % TIDY_ROUNDS == 0:
                await self.tidy(running=True)
            rounds += 1

    async def tidy(self, *, running: bool) -> None:
        daemon = self._daemon
        pulse = DaemonStatus(
            time=daemon.clock.now(),
            running=running,
            links={name: _link_status(link) for name, link in daemon.board.links.items()},
            reload_fault=daemon.reload_fault,
            model_faults={name: post.fault for name, post in daemon.posts.items() if post.fault},
            models={name: self.succession.roles(post) for name, post in daemon.posts.items()},
            config=self._digest,
            disk_faults=dict(self._recorder.faults),
        )
        retention = daemon.config.record
        if self._dry_run:
            retention = retention.model_copy(update={"max_size": min(retention.max_size, DRY_RUN_SIZE)})
        await self._recorder.tidy(retention, daemon.plant.time(daemon.clock.now()), pulse)

    async def _reload(self) -> None:
        daemon = self._daemon
        notify("RELOADING=1")
        running = {name: sensor_loader.RunningModels.of(post.sensor) for name, post in daemon.posts.items()}
        try:
            config, found, links, digest = await self._recorder.disk.run(lambda: self._prepare(running))
        except Exception as error:  # whatever is in the file, the running sensors must go on
            daemon.reload_fault = str(error)
            daemon.audit("config_refused", str(self._path), str(error))
            log.error("the new config is refused, and the old one stays in force:\n%s", error)
            notify("READY=1", f"STATUS=Running the old config; the new one is refused: {error}")
            return
        replaced = [name for name, link in links.items() if daemon.board.links.get(name) is not link]
        daemon.audit("config_loaded", str(self._path), digest + _changes(daemon.config, config))
        self._digest = digest
        daemon.reconfigure(config, found)
        await daemon.board.rewire(links)
        daemon.reload_fault, daemon.loaded_at = "", daemon.clock.now()
        changed = counted(len(found), "sensor"), counted(len(replaced), "connection")
        log.info("reloaded %s; new or changed: %s, %s", self._path, *changed)
        notify("READY=1", "STATUS=Running")

    def _prepare(
        self, running: dict[str, sensor_loader.RunningModels]
    ) -> tuple[Config, dict[str, sensor_loader.StoredSensor], dict[str, Link], str]:
        """All of a reload that can fail. It changes nothing."""
        daemon, old = self._daemon, self._daemon.config
        new = load_config(self._path, live=True)
        for key in FIXED:
            if getattr(new, key) != getattr(old, key):
                raise InputError(f"{self._path}: '{key}' cannot change while the daemon runs; restart it instead")
        touched = [name for name in new.sensors if not sensor_loader.untouched(old, new, name)]
        memory, record = self._recorder.state.checkpoints, self._recorder.record
        found = {name: sensor_loader.find(new, name, memory, record, running.get(name)) for name in touched}
        for name, one in found.items():
            if one.fault and name in daemon.posts and daemon.posts[name].sensor.live:
                raise InputError(one.fault)
        return new, found, links_for(new, daemon.board.links, dry_run=self._dry_run), fingerprint(new)

    async def _take_starts(self) -> None:
        """A start waits until the batch id has been heard, and lapses if another batch is running then."""
        daemon = self._daemon
        starts: list[BatchStart] = []
        await self._recorder.attempt(
            "read batch starts", lambda: starts.extend(self._recorder.state.batch_starts.pending())
        )
        for start in starts:
            clocks = {
                post: clock
                for post in daemon.posts.values()
                if (clock := post.sensor.scanner.id_tracker) and (batch := post.sensor.settings.batch)
                if batch.id == start.tag
            }
            heard = all(not clock.lost(post.time(daemon.wall)) for post, clock in clocks.items())
            if not heard or start in self._recorder.changes.settled:
                continue
            taken = [clock.set_start(start.batch, start.start) for clock in clocks.values()]
            for post in clocks:
                post.save(daemon.wall)
            self._recorder.changes.settled[start] = None
            if any(taken):
                log.info("%s: batch %s began at %s", start.tag, start.batch, format_time(start.start))
            else:
                log.warning("%s: batch %s is not running, so its start is not used", start.tag, start.batch)
