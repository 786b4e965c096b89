"""The Prometheus metrics. A scrape runs on its own thread, and takes no lock that the scan loop needs.

The daemon's own figures come from its `DaemonStatus`, and those of a sensor from `sensor_metrics.py`.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, disable_created_metrics, generate_latest

from estimand.engine.online_scores import WINDOW
from estimand.service.metric_family import Family, Point
from estimand.service.sensor_metrics import SensorMetrics
from estimand.service.sensor_set import SensorSet
from estimand.store.status import DaemonStatus, LinkStatus

# Each metric's help text, grouped by the names of its labels.
METRICS: dict[tuple[str, ...], dict[str, str]] = {
    ("sensor",): {
        "estimate": "The estimate, in the lab's units; absent while it is bad.",
        "estimate_lower": "The lower end of the 90% interval for a lab result drawn now.",
        "estimate_upper": "The upper end of the 90% interval for a lab result drawn now.",
        "estimate_uncorrected": "The estimate without what the labs since the fit have taught.",
        "correction": "What the labs add to the uncorrected estimate.",
        "correction_ratio": "The correction, in standard deviations of the training labs.",
        "status": "2 good, 1 uncertain, 0 bad.",
        "model_fault": "1 where the model that should be live is missing, unreadable or unsuitable.",
        "mode": "The mode, counted from 1.",
        "batch_age_seconds": "The age of the running batch.",
        "deviation": "How far the running batch is from the past good ones; above 1 is an alarm.",
        "scan_timestamp_seconds": "The time of the last scan.",
        "scan_interval_seconds": "The setting `every`.",
        "scans_total": "Scans run.",
        "missed_scans_total": "Scans left out because the daemon came too late.",
        "write_refused": "1 where the last write to one of the sensor's outputs was refused.",
        "lab_value": "The newest lab result that the correction holds.",
        "lab_timestamp_seconds": "When that result was sampled.",
        "lab_expected": "What the results before it gave for that time.",
        "lab_overdue": "1 where a lab result is long overdue.",
        "analyser_health": "0 ok, 1 jumped, 2 stuck, 3 lost.",
        "analyser_value": "The analyser's newest result that the correction holds.",
        "analyser_timestamp_seconds": "When that result was sampled.",
        "analyser_offset": "The lab less the analyser, as the labs have shown it; on a log scale, of their logarithms.",
        "scored_labs": f"The results behind the running errors, at most {WINDOW}.",
        "error_rms": "The running error of the estimate, each lab result scored before it was used.",
        "hold_error_rms": "The running error of holding the last lab result.",
        "coverage_ratio": "The share of those results inside their interval.",
    },
    ("sensor", "reason"): {
        "reason_info": "The reason for the status.",
    },
    ("sensor", "model"): {
        "model_info": "The live model.",
        "shadow_estimate": "The estimate of a model that runs in shadow; absent while it is bad.",
        "shadow_scored_labs": f"The latest results that both the shadow and the live model scored, at most {WINDOW}.",
        "shadow_error_rms": "The shadow's error on those results.",
        "shadow_live_error_rms": "The live model's error on the same results.",
        "shadow_coverage_ratio": "The share of those results inside the shadow's interval.",
    },
    ("sensor", "phase"): {
        "phase_info": "The running batch's phase.",
    },
    ("sensor", "input"): {
        "deviating_rank": "For each input behind a deviation above 1, its place among them; 1 is the worst.",
        "input_health": "0 ok, 1 upstream uncertain, 2 spike, 3 bad, 4 stale, 5 out of range, 6 frozen.",
        "gain": "The steady-state gain as the labs have left it, in lab units for each unit of the input.",
        "gain_fitted": "The fit's gain at the same operating points.",
        "gain_drift": "The gain's change since the fit; beyond 1 either way, it has changed sign or strayed far.",
    },
    ("sensor", "verdict"): {
        "lab_verdicts_total": "Verdicts of the live model on lab results.",
    },
    ("connection",): {
        "link_up": "1 while connected and subscribed.",
        "link_connects_total": "Connections made.",
        "link_samples_total": "Samples received.",
        "link_rejected_messages_total": "Messages that could not be read.",
        "link_refused_writes_total": "Writes that the server refused.",
        "link_missing_tags": "Tags that the server does not deliver.",
    },
    ("connection", "kind"): {
        "link_warning_info": "A warning about a link that works, such as a session that the broker has lost.",
    },
    ("connection", "certificate"): {
        "certificate_expiry_timestamp_seconds": "When the client's or the server's certificate expires.",
    },
    ("tag", "receipt"): {
        "lab_messages_total": "Lab results received over a link, by what the ledger did with them.",
    },
    ("version", "clock", "dry_run"): {
        "build_info": "The version, the clock, and whether this is a dry run.",
    },
    ("role",): {
        "role_info": "active, standby, listening or dry_run.",
    },
    (): {
        "active": "1 on the daemon that writes the outputs; 0 on a standby, and until the role is settled.",
        "labs_waiting": "Connections whose next lab result is waiting for the disk.",
        "config_last_reload_successful": "0 while the config on disk is refused and an older one runs.",
        "config_loaded_timestamp_seconds": "When the running config was loaded.",
        "record_healthy": "0 while the disk refuses or holds up the daemon's reads and writes.",
        "record_size_bytes": "The size of the record of scans, with its write-ahead log.",
        "record_oldest_timestamp_seconds": "The time of the oldest recorded scan.",
        "record_backlog_scans": "Scans that wait in memory for the disk.",
        "record_dropped_scans_total": "Scans that were never recorded because too many waited.",
        "ticks_total": "Ticks of the scan loop, one a second.",
        "clock_steps_total": "Steps of this machine's clock.",
    },
}


class MetricsPage:
    """Collects the daemon's metrics, and has prometheus-client write them with the latency and the process's own."""

    def __init__(
        self, status: Callable[[], DaemonStatus], sensors: SensorSet, latency: Histogram, *, dry_run: bool
    ) -> None:
        self._status = status
        self._sensors = sensors
        self._build_labels = (version("estimand"), sensors.config.clock, str(dry_run).lower())
        self._families = {
            name: Family(name, description, label_names)
            for label_names, metrics in METRICS.items()
            for name, description in metrics.items()
        }
        self._by_sensor: dict[str, SensorMetrics] = {}
        self._one_scrape = threading.Lock()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self._registry.register(latency)
        ProcessCollector(registry=self._registry)

    def render(self) -> bytes:
        by_metric: dict[str, list[Point]] = {name: [] for name in self._families}
        with self._one_scrape:
            for group in self._point_groups():
                for point in group:
                    if point[2] is not None:
                        by_metric[point[0]].append(point)
            texts = [family.render(by_metric[name]) for name, family in self._families.items()]
        return b"".join([*texts, generate_latest(self._registry)])

    def _point_groups(self) -> Iterator[Iterable[Point]]:
        status, runtimes = self._status(), self._sensors.runtimes
        yield self._status_points(status)
        self._by_sensor = {name: self._by_sensor.get(name) or SensorMetrics() for name in runtimes}
        for name, runtime in runtimes.items():
            yield from self._by_sensor[name].point_groups(runtime)

    def _status_points(self, status: DaemonStatus) -> Iterator[Point]:
        yield "build_info", self._build_labels, 1
        yield from _daemon_points(status)
        for name, link in status.links.items():
            yield from _link_points(name, link)
        refused = {sensor for link in status.links.values() for sensor in link.refused}
        for name, missed in self._sensors.scheduler.missed.items():
            yield "missed_scans_total", (name,), missed
            yield "write_refused", (name,), name in refused
            yield "model_fault", (name,), name in status.model_faults


def _daemon_points(status: DaemonStatus) -> Iterator[Point]:
    for tag, counts in status.lab_messages.items():
        for result, count in counts.items():
            yield "lab_messages_total", (tag, result), count
    yield "active", (), status.active
    yield "role_info", (status.role,), 1
    yield "labs_waiting", (), status.labs_waiting
    yield "config_last_reload_successful", (), not status.reload_fault
    yield "config_loaded_timestamp_seconds", (), status.config_loaded_at
    yield "record_healthy", (), status.record_healthy
    yield "record_size_bytes", (), status.record_bytes
    yield "record_oldest_timestamp_seconds", (), status.oldest_scan
    yield "record_backlog_scans", (), status.unwritten_scans
    yield "record_dropped_scans_total", (), status.dropped_scans
    yield "ticks_total", (), status.ticks
    yield "clock_steps_total", (), status.clock_steps


def _link_points(name: str, link: LinkStatus) -> Iterator[Point]:
    labels = (name,)
    yield "link_up", labels, link.up
    yield "link_connects_total", labels, link.connects
    yield "link_samples_total", labels, link.samples
    yield "link_rejected_messages_total", labels, link.rejected
    yield "link_refused_writes_total", labels, link.refusals
    yield "link_missing_tags", labels, len(link.missing)
    for kind in link.warnings:
        yield "link_warning_info", (name, kind), 1
    for certificate, expiry in link.certificates.items():
        yield "certificate_expiry_timestamp_seconds", (name, certificate), expiry
