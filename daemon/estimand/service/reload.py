"""A reload of the config, on SIGHUP.

Everything that can fail is done first, on the disk's thread, and changes nothing. Only then are the new and changed
sensors and links put in place. A config that is refused leaves the old one in force.
"""

import logging
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from estimand.config.loading import load_config
from estimand.config.root import Config
from estimand.errors import InputError
from estimand.links.link import Link
from estimand.service import sensor_loader
from estimand.service.clock import Clock
from estimand.service.lab_intake import LabIntake
from estimand.service.link_manager import LinkManager, links_for
from estimand.service.sensor_loader import RunningModels, StoredSensor
from estimand.service.sensor_set import SensorSet
from estimand.service.store_writer import StoreWriter
from estimand.service.systemd import notify
from estimand.store.status import fingerprint
from estimand.words import counted, listed

MAX_NAMED_KEYS = 20
KEYS_THAT_NEED_A_RESTART = ("state", "clock", "metrics")

log = logging.getLogger(__name__)


class _Prepared(NamedTuple):
    """A config that has passed every check, and what it needs."""

    config: Config
    fingerprint: str
    changes: str
    changed_sensors: dict[str, StoredSensor]
    links: dict[str, Link]


class Reloader:
    """Reads the config again when asked to, and keeps how that went."""

    def __init__(
        self,
        path: Path,
        sensors: SensorSet,
        links: LinkManager,
        labs: LabIntake,
        writer: StoreWriter,
        clock: Clock,
        *,
        dry_run: bool,
    ) -> None:
        self.fingerprint = fingerprint(sensors.config)
        """Of the config in force."""
        self.loaded_at = clock.now()
        self.fault = ""
        """Why the last reload was refused."""
        self._path = path
        self._sensors = sensors
        self._links = links
        self._labs = labs
        self._writer = writer
        self._clock = clock
        self._dry_run = dry_run
        self._requested = False

    def request(self) -> None:
        self._requested = True

    async def reload_if_requested(self) -> None:
        if not self._requested:
            return
        self._requested = False
        notify("RELOADING=1")
        running = {name: RunningModels.of(runtime.sensor) for name, runtime in self._sensors.runtimes.items()}
        try:
            prepared = await self._writer.run_on_record(partial(self._prepare, running))
        except Exception as error:  # whatever is in the file, the running sensors must go on
            self._refuse(error)
        else:
            await self._apply(prepared)

    def _prepare(self, running: dict[str, RunningModels]) -> _Prepared:
        old = self._sensors.config
        new = load_config(self._path, live=True)
        for key in KEYS_THAT_NEED_A_RESTART:
            if getattr(new, key) != getattr(old, key):
                raise InputError(f"{self._path}: '{key}' cannot change while the daemon runs; restart it instead")
        changed = {}
        for name in new.sensors:
            if sensor_loader.is_unchanged(old, new, name):
                continue
            models = running.get(name)
            stored = sensor_loader.find(new, name, self._writer.state, self._writer.record, models)
            if stored.fault and models and models.live:
                raise InputError(stored.fault)  # a reload must not take a working sensor's model away
            changed[name] = stored
        links = links_for(new, self._links.by_name, dry_run=self._dry_run)
        return _Prepared(new, fingerprint(new), _describe_changes(old, new), changed, links)

    async def _apply(self, prepared: _Prepared) -> None:
        new_links = [link for name, link in prepared.links.items() if link is not self._links.by_name.get(name)]
        self._writer.audit("config_loaded", str(self._path), prepared.fingerprint + prepared.changes)
        self.fingerprint = prepared.fingerprint
        started = self._sensors.reconfigure(prepared.config, prepared.changed_sensors)
        self._labs.request_missed_labs(started)
        await self._links.replace_links(prepared.links)
        self.fault = ""
        self.loaded_at = self._clock.now()
        sensors, connections = counted(len(started), "sensor"), counted(len(new_links), "connection")
        log.info("reloaded %s; new or changed: %s, %s", self._path, sensors, connections)
        notify("READY=1", "STATUS=Running")

    def _refuse(self, error: Exception) -> None:
        self.fault = str(error)
        self._writer.audit("config_refused", str(self._path), str(error))
        log.error("the new config is refused, and the old one stays in force:\n%s", error)
        notify("READY=1", f"STATUS=Running the old config; the new one is refused: {error}")


def _describe_changes(old: Config, new: Config) -> str:
    """For the audit trail, which gets the keys and not their values."""
    keys = list(_changed_keys(old.model_dump(), new.model_dump(), ()))
    return f"; changed: {listed(keys, MAX_NAMED_KEYS)}" if keys else ""


def _changed_keys(old: Any, new: Any, path: tuple[str, ...]) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changed_keys(old.get(key), new.get(key), (*path, str(key)))
    elif old != new:
        yield ".".join(path)
