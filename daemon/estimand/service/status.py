"""Gathers the daemon's status from its parts."""

from estimand.links.health import LinkHealth
from estimand.service.clock import Clock
from estimand.service.lab_intake import LabIntake
from estimand.service.link_manager import LinkManager
from estimand.service.loop_stats import LoopStats
from estimand.service.model_manager import ModelManager
from estimand.service.reload import Reloader
from estimand.service.sensor_set import SensorSet
from estimand.service.store_writer import StoreWriter
from estimand.store.status import DaemonStatus, LinkStatus, Role


class StatusReporter:
    """Makes the `DaemonStatus`, for the record and for the metrics.

    A scrape calls it from another thread. That is safe because the parts replace their tables of sensors, links and
    models whole, and the few dicts that they change in place are copied here in one step.
    """

    def __init__(
        self,
        sensors: SensorSet,
        links: LinkManager,
        labs: LabIntake,
        models: ModelManager,
        reloader: Reloader,
        writer: StoreWriter,
        stats: LoopStats,
        clock: Clock,
    ) -> None:
        self._sensors = sensors
        self._links = links
        self._labs = labs
        self._models = models
        self._reloader = reloader
        self._writer = writer
        self._stats = stats
        self._clock = clock

    def status(self, *, running: bool = True) -> DaemonStatus:
        runtimes, role = self._sensors.runtimes, self._links.roles.role
        lab_messages: dict[str, dict[str, int]] = {}
        for (tag, result), count in dict(self._labs.message_counts).items():
            lab_messages.setdefault(tag, {})[result] = count
        return DaemonStatus(
            time=self._clock.now(),
            running=running,
            config=self._reloader.fingerprint,
            reload_fault=self._reloader.fault,
            links={name: _link_status(link.health) for name, link in self._links.by_name.items()},
            models={name: self._models.roles(runtime) for name, runtime in runtimes.items()},
            model_faults={name: runtime.model_fault for name, runtime in runtimes.items() if runtime.model_fault},
            disk_faults=dict(self._writer.faults),
            config_loaded_at=self._reloader.loaded_at,
            ticks=self._stats.ticks,
            clock_steps=self._clock.steps,
            labs_waiting=self._labs.waiting,
            lab_messages=lab_messages,
            record_healthy=self._writer.healthy,
            record_bytes=self._writer.record_bytes,
            oldest_scan=self._writer.oldest_scan,
            unwritten_scans=self._writer.backlog,
            dropped_scans=self._writer.dropped_scans,
            active=role is Role.ACTIVE,
            role=role,
        )


def _link_status(health: LinkHealth) -> LinkStatus:
    return LinkStatus(
        up=health.up,
        fault=health.fault,
        connects=health.connects,
        samples=health.samples,
        rejected=health.rejected,
        refusals=health.refusals,
        refused=dict(health.refused),
        certificates=dict(health.certificates),
        missing=dict(health.missing),
        warnings=dict(health.warnings),
        peers=health.peers,
    )
