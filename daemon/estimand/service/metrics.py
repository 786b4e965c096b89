"""The Prometheus metrics. A scrape runs on its own thread, over what the loop has left; it holds nothing up.

The loop replaces scans, estimates, corrections and its tables of sensors and links whole, and never changes one in
place. The few dicts that it does change are copied here in one step.
"""

from collections.abc import Iterator
from importlib.metadata import version

from prometheus_client import CollectorRegistry, ProcessCollector, disable_created_metrics, generate_latest

from estimand.engine.correction import Verdict
from estimand.engine.model_runner import ModelRunner
from estimand.engine.online_scores import WINDOW, score
from estimand.engine.types import Estimate, Reason, Status
from estimand.service.daemon import Daemon
from estimand.service.exposition import Point, exposition, label
from estimand.service.sensor_runtime import SensorRuntime

STATUS_CODES = {Status.BAD: 0, Status.UNCERTAIN: 1, Status.GOOD: 2}
HELP = {
    "estimate": "The estimate, in the lab's units; absent while it is bad.",
    "estimate_lower": "The lower end of the 90% interval for a lab result drawn now.",
    "estimate_upper": "The upper end of the 90% interval for a lab result drawn now.",
    "estimate_uncorrected": "The estimate without what the labs since the fit have taught.",
    "correction": "What the labs add to the uncorrected estimate.",
    "correction_ratio": "The correction, in standard deviations of the training labs.",
    "status": "2 good, 1 uncertain, 0 bad.",
    "reason_info": "The reason for the status.",
    "model_info": "The live model.",
    "model_fault": "1 where the model that should be live is missing, unreadable or unsuitable.",
    "mode": "The mode, counted from 1.",
    "batch_age_seconds": "The age of the running batch.",
    "input_health": "0 ok, 1 doubtful, 2 spike, 3 bad, 4 stale, 5 out of range, 6 frozen.",
    "scan_timestamp_seconds": "The time of the last scan.",
    "scan_interval_seconds": "The setting `every`.",
    "scans_total": "Scans run.",
    "missed_scans_total": "Scans left out because the daemon came too late.",
    "write_refused": "1 where the last write to one of the sensor's outputs was refused.",
    "lab_value": "The newest lab result that the correction holds.",
    "lab_timestamp_seconds": "When that result was sampled.",
    "lab_expected": "What the results before it gave for that time.",
    "lab_overdue": "1 where a lab result is long overdue.",
    "lab_verdicts_total": "Verdicts of the live model on lab results.",
    "scored_labs": f"The results behind the running errors, at most {WINDOW}.",
    "error_rms": "The running error of the estimate, each lab result scored before it was used.",
    "hold_error_rms": "The running error of holding the last lab result.",
    "coverage_ratio": "The share of those results inside their interval.",
    "lab_messages_total": "Lab results received over a link, by what the ledger did with them.",
    "labs_waiting": "Connections whose next lab result is waiting for the disk.",
    "link_up": "1 while connected and subscribed.",
    "link_connects_total": "Connections made.",
    "link_samples_total": "Samples received.",
    "link_rejected_messages_total": "Messages that could not be read.",
    "link_refused_writes_total": "Writes that the server refused.",
    "link_missing_tags": "Tags that the server does not deliver.",
    "certificate_expiry_timestamp_seconds": "When the client's or the server's certificate expires.",
    "config_last_reload_successful": "0 while the config on disk is refused and an older one runs.",
    "config_loaded_timestamp_seconds": "When the running config was loaded.",
    "record_healthy": "0 while the disk refuses or holds up the daemon's reads and writes.",
    "record_size_bytes": "The size of the record of scans.",
    "record_oldest_timestamp_seconds": "The time of the oldest recorded scan.",
    "record_backlog_scans": "Scans that wait in memory for the disk.",
    "record_dropped_scans_total": "Scans that were never recorded because too many waited.",
    "ticks_total": "Ticks of the scan loop, one a second.",
    "clock_steps_total": "Steps of this machine's clock.",
    "build_info": "The version, the clock, and whether this is a dry run.",
}


class MetricsPage:
    def __init__(self, daemon: Daemon, *, dry_run: bool) -> None:
        self._daemon = daemon
        build = {"clock": daemon.config.clock, "dry_run": str(dry_run).lower(), "version": version("estimand")}
        self._build = ",".join(map(label, build, build.values()))
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._others = CollectorRegistry()
        self._others.register(daemon.latency)
        ProcessCollector(registry=self._others)

    def page(self) -> bytes:
        return exposition(self._points(), HELP) + generate_latest(self._others)

    def _points(self) -> Iterator[Point]:
        daemon, recorder, links = self._daemon, self._daemon.recorder, self._daemon.board.links
        refused = {sensor for link in links.values() for sensor in list(link.health.refused)}
        for name, post in daemon.posts.items():
            yield from _sensor_points(post)
            yield "missed_scans_total", label("sensor", name), daemon.plant.missed.get(name)
            yield "write_refused", label("sensor", name), name in refused
        for name, link in links.items():
            health, labels = link.health, label("connection", name)
            yield "link_up", labels, health.up
            yield "link_connects_total", labels, health.connects
            yield "link_samples_total", labels, health.samples
            yield "link_rejected_messages_total", labels, health.rejected
            yield "link_refused_writes_total", labels, health.refusals
            yield "link_missing_tags", labels, len(health.missing)
            for certificate, expiry in health.certificates.copy().items():
                yield "certificate_expiry_timestamp_seconds", f"{label('certificate', certificate)},{labels}", expiry
        for (tag, receipt), count in dict(daemon.desk.receipts).items():
            yield "lab_messages_total", f"{label('receipt', receipt)},{label('tag', tag)}", count
        yield "labs_waiting", "", daemon.desk.waiting
        yield "config_last_reload_successful", "", not daemon.reload_fault
        yield "config_loaded_timestamp_seconds", "", daemon.loaded_at
        yield "record_healthy", "", recorder.healthy
        yield "record_size_bytes", "", recorder.size
        yield "record_oldest_timestamp_seconds", "", recorder.oldest
        yield "record_backlog_scans", "", recorder.backlog
        yield "record_dropped_scans_total", "", recorder.dropped
        yield "ticks_total", "", daemon.ticks
        yield "clock_steps_total", "", daemon.clock.steps
        yield "build_info", self._build, 1


def _sensor_points(post: SensorRuntime) -> Iterator[Point]:
    sensor, scan, run = post.sensor, post.scan, post.sensor.live
    labels = label("sensor", sensor.name)
    estimate = sensor.estimate or Estimate(0.0, sensor.name, Reason.STOPPED if run else Reason.NO_MODEL)
    yield "estimate", labels, estimate.value
    yield "estimate_lower", labels, estimate.lower
    yield "estimate_upper", labels, estimate.upper
    yield "estimate_uncorrected", labels, estimate.uncorrected
    yield "status", labels, STATUS_CODES[estimate.status]
    yield "reason_info", f"{label('reason', estimate.reason.value)},{labels}", 1
    yield "mode", labels, estimate.mode
    yield "model_fault", labels, bool(post.fault)
    yield "scan_interval_seconds", labels, sensor.settings.every
    yield "scans_total", labels, post.scans
    for verdict, count in {Verdict.USED: 0, Verdict.HELD: 0, **post.verdicts}.items():
        yield "lab_verdicts_total", f"{labels},{label('verdict', verdict.value)}", count
    if scan:
        phase = scan.reading.batch
        yield "scan_timestamp_seconds", labels, scan.reading.time
        yield "batch_age_seconds", labels, phase.age if phase.id and phase.reason.status is not Status.BAD else None
        for tag, health in zip(sensor.settings.inputs, scan.reading.health, strict=True):
            yield "input_health", f"{label('input', tag)},{labels}", health
    if run:
        yield "model_info", f"{label('model', run.model.id)},{labels}", 1
        yield from _lab_points(run, labels)
        result = scan.results.get(run.model.id) if scan else None
        yield "lab_overdue", labels, bool(result and result.moment and run.lab_overdue(result.moment))
        if result and estimate.value is not None:
            value, plain, scale = result.estimate.value, result.estimate.uncorrected, run.model.scale
            if value is not None and plain is not None:
                yield "correction", labels, value - plain
                if not scale.log or min(value, plain) > 0:
                    yield "correction_ratio", labels, scale.transform(value) - scale.transform(plain)


def _lab_points(run: ModelRunner, labels: str) -> Iterator[Point]:
    entries = run.corrector.state.entries
    if entries:
        yield "lab_value", labels, entries[-1].lab.value
        yield "lab_timestamp_seconds", labels, entries[-1].lab.sampled
        yield "lab_expected", labels, entries[-1].expected[0] if entries[-1].expected else None
    scored = score(entries, across_batches=run.model.final)
    yield "scored_labs", labels, scored.labs if scored else 0
    if scored:
        yield "error_rms", labels, scored.error
        yield "hold_error_rms", labels, scored.hold_error
        yield "coverage_ratio", labels, scored.coverage
