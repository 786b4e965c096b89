"""The Prometheus metrics. A scrape runs on its own thread, and takes no lock that the scan loop needs.

The daemon's own figures come from its `DaemonStatus`. Those of a sensor are read from its last scan, estimate and
correction, which the loop replaces whole and never changes in place.
"""

import threading
from collections.abc import Callable, Iterator
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, disable_created_metrics, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from estimand.engine.analyser_checks import Condition
from estimand.engine.analyser_correction import AnalyserCorrector
from estimand.engine.correction import Verdict
from estimand.engine.model_runner import ModelRunner
from estimand.engine.online_scores import WINDOW, compare, score
from estimand.engine.sensor import Scan
from estimand.engine.types import Estimate, Reason, Status
from estimand.service.sensor_runtime import SensorRuntime
from estimand.service.sensor_set import SensorSet
from estimand.store.batch_progress import phase_name
from estimand.store.status import DaemonStatus, LinkStatus

STATUS_CODES = {Status.BAD: 0, Status.UNCERTAIN: 1, Status.GOOD: 2}
ANALYSER_CODES = {Condition.OK: 0, Condition.JUMPED: 1, Condition.STUCK: 2, Condition.LOST: 3}
# Each metric's help text, grouped by the names of its labels. One that ends in _total is a counter, any other a gauge.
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

Point = tuple[str, tuple[str, ...], float | None]
"""A metric, the values of its labels, and its value; None leaves the series out."""
Series = list[tuple[tuple[str, ...], float]]
"""Those of one metric: the values of the labels, and the value."""


class Family(Collector):
    """One metric. prometheus-client takes 10 µs a series, and most seldom change, so the last text is kept."""

    def __init__(self, name: str, description: str, label_names: tuple[str, ...]) -> None:
        self._name = f"estimand_{name}"
        self._description = description
        self._label_names = label_names
        self._series: Series = []
        self._text = generate_latest(self)

    def render(self, series: Series) -> bytes:
        if series != self._series:
            self._series = series
            self._text = generate_latest(self)
        return self._text

    def collect(self) -> list[Metric]:
        kind = CounterMetricFamily if self._name.endswith("_total") else GaugeMetricFamily
        family = kind(self._name, self._description, labels=self._label_names)
        for labels, value in self._series:
            family.add_metric(labels, float(value))
        return [family]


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
        self._one_scrape = threading.Lock()
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self._registry.register(latency)
        ProcessCollector(registry=self._registry)

    def render(self) -> bytes:
        series: dict[str, Series] = {name: [] for name in self._families}
        with self._one_scrape:
            for name, labels, value in self._points():
                if value is not None:
                    series[name].append((labels, value))
            texts = [family.render(series[name]) for name, family in self._families.items()]
        return b"".join([*texts, generate_latest(self._registry)])

    def _points(self) -> Iterator[Point]:
        status = self._status()
        yield "build_info", self._build_labels, 1
        yield from _daemon_points(status)
        for name, link in status.links.items():
            yield from _link_points(name, link)
        refused = {sensor for link in status.links.values() for sensor in link.refused}
        for name, runtime in self._sensors.runtimes.items():
            yield "missed_scans_total", (name,), self._sensors.scheduler.missed.get(name)
            yield "write_refused", (name,), name in refused
            yield "model_fault", (name,), name in status.model_faults
            yield from _sensor_points(runtime)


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


def _sensor_points(runtime: SensorRuntime) -> Iterator[Point]:
    sensor, scan, live = runtime.sensor, runtime.last_scan, runtime.sensor.live
    name, labels = sensor.name, (sensor.name,)
    estimate = sensor.estimate or Estimate(0.0, name, Reason.STOPPED if live else Reason.NO_MODEL)
    yield "estimate", labels, estimate.value
    yield "estimate_lower", labels, estimate.lower
    yield "estimate_upper", labels, estimate.upper
    yield "estimate_uncorrected", labels, estimate.uncorrected
    yield "status", labels, STATUS_CODES[estimate.status]
    yield "reason_info", (name, estimate.reason.value), 1
    yield "mode", labels, estimate.mode
    yield "deviation", labels, estimate.deviation
    for rank, tag in enumerate(estimate.deviating, start=1):
        yield "deviating_rank", (name, tag), rank
    yield "scan_interval_seconds", labels, sensor.settings.every
    yield "scans_total", labels, runtime.scan_count
    # The usual verdicts start at 0, so that Prometheus sees the first one as an increase.
    usual = [Verdict.USED, Verdict.HELD, *([Verdict.IN_PROCESS] if live and live.model.kind.final else [])]
    for verdict, count in {**dict.fromkeys(usual, 0), **runtime.verdict_counts}.items():
        yield "lab_verdicts_total", (name, verdict.value), count
    if scan:
        yield "scan_timestamp_seconds", labels, scan.reading.time
        batch = scan.reading.batch
        if batch.id and batch.reason.status is not Status.BAD:
            yield "batch_age_seconds", labels, batch.age
        for tag, health in zip(sensor.scanner.signals.columns, scan.reading.health, strict=True):
            yield "input_health", (name, tag), health
    if live:
        yield "model_info", (name, live.model.id), 1
        if scan and (phase := phase_name(live.model, estimate, scan.reading)):
            yield "phase_info", (name, phase), 1
        yield from _lab_points(live, scan)
        for shadow in list(sensor.runners.values()):
            if shadow is not live:
                yield from _shadow_points(shadow, live, scan)
        if (gains := runtime.gains) and gains.model == live.model.id:
            for tag, gain in gains.by_input.items():
                of_input = name, tag
                yield "gain", of_input, gain.live
                yield "gain_fitted", of_input, gain.fitted
                yield "gain_drift", of_input, gain.drift
        if scan and estimate.value is not None:
            yield from _correction_points(live, scan)


def _shadow_points(shadow: ModelRunner, live: ModelRunner, scan: Scan | None) -> Iterator[Point]:
    labels = live.sensor, shadow.model.id
    if scan and (result := scan.results.get(shadow.model.id)):
        yield "shadow_estimate", labels, result.estimate.value
    own, of_live = (runner.corrector.state.taken[-2 * WINDOW :] for runner in (shadow, live))
    comparison = compare(own, of_live, max(shadow.model.trained_until, live.model.trained_until), WINDOW)
    yield "shadow_scored_labs", labels, comparison.labs if comparison else 0
    if comparison:
        yield "shadow_error_rms", labels, comparison.errors[0]
        yield "shadow_live_error_rms", labels, comparison.errors[1]
        yield "shadow_coverage_ratio", labels, comparison.coverages[0]


def _correction_points(live: ModelRunner, scan: Scan) -> Iterator[Point]:
    result = scan.results.get(live.model.id)
    if result is None:
        return
    value, uncorrected, scale = result.estimate.value, result.estimate.uncorrected, live.model.scale
    if value is None or uncorrected is None:
        return
    yield "correction", (live.sensor,), value - uncorrected
    if not scale.log or min(value, uncorrected) > 0:
        yield "correction_ratio", (live.sensor,), scale.transform(value) - scale.transform(uncorrected)


def _analyser_points(analyser: AnalyserCorrector, labels: tuple[str]) -> Iterator[Point]:
    own = analyser.own
    yield "analyser_health", labels, ANALYSER_CODES[own.health.condition]
    if result := analyser.last_result():
        yield "analyser_value", labels, result.value
        yield "analyser_timestamp_seconds", labels, result.sampled
    if own.offset:
        yield "analyser_offset", labels, own.offset.current.level


def _lab_points(live: ModelRunner, scan: Scan | None) -> Iterator[Point]:
    labels = (live.sensor,)
    result = scan.results.get(live.model.id) if scan else None
    yield "lab_overdue", labels, bool(result and result.features and live.lab_overdue(result.features))
    if live.analyser:
        yield from _analyser_points(live.analyser, labels)
    applied = live.corrector.state.taken
    if applied:
        newest = applied[-1]
        yield "lab_value", labels, newest.lab.value
        yield "lab_timestamp_seconds", labels, newest.lab.sampled
        yield "lab_expected", labels, newest.expected[0] if newest.expected else None
    scores = score(applied, across_batches=live.model.kind.final)
    yield "scored_labs", labels, scores.labs if scores else 0
    if scores:
        yield "error_rms", labels, scores.error
        yield "hold_error_rms", labels, scores.hold_error
        yield "coverage_ratio", labels, scores.coverage
