"""The series of one sensor.

They are read from its last scan, estimate and correction, which the scan loop replaces whole and never changes in
place. Most of them seldom change, so they are kept from one scrape to the next.
"""

import weakref
from collections.abc import Iterable, Iterator

from estimand.engine.analyser_checks import Condition
from estimand.engine.analyser_correction import AnalyserCorrector
from estimand.engine.correction_state import CorrectionState, Verdict
from estimand.engine.model_runner import ModelRunner
from estimand.engine.online_scores import WINDOW, compare, score
from estimand.engine.sensor import Scan
from estimand.engine.types import Estimate, Reason, Status
from estimand.service.metric_family import Point
from estimand.service.sensor_runtime import KnownGains, SensorRuntime
from estimand.store.batch_progress import phase_name

STATUS_CODES = {Status.BAD: 0, Status.UNCERTAIN: 1, Status.GOOD: 2}
ANALYSER_CODES = {Condition.OK: 0, Condition.JUMPED: 1, Condition.STUCK: 2, Condition.LOST: 3}


class SensorMetrics:
    """Gives one sensor's series at each scrape."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[object, list[Point]]] = {}

    def point_groups(self, runtime: SensorRuntime) -> Iterator[Iterable[Point]]:
        sensor, scan, live, gains = runtime.sensor, runtime.last_scan, runtime.sensor.live, runtime.gains
        yield _current_points(runtime)
        if scan:
            columns, health = sensor.scanner.signals.columns, scan.reading.health
            yield self._keep("health", (columns, health), _health_points(sensor.name, columns, health))
        if live:
            correction = live.corrector.state
            # A correction can take megabytes, which should go when the model has done with it.
            yield self._keep("labs", weakref.ref(correction), _lab_points(live, correction))
        if live and gains and gains.model == live.model.id:
            yield self._keep("gains", (gains.model, gains.calculated_at), _gain_points(sensor.name, gains))

    def _keep(self, group: str, version: object, points: Iterable[Point]) -> list[Point]:
        """The points are calculated only if `version` has changed."""
        if group not in self._kept or self._kept[group][0] != version:
            self._kept[group] = version, list(points)
        return self._kept[group][1]


def _current_points(runtime: SensorRuntime) -> Iterator[Point]:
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
    if live:
        yield "model_info", (name, live.model.id), 1
        if scan and (phase := phase_name(live.model, estimate, scan.reading)):
            yield "phase_info", (name, phase), 1
        result = scan.results.get(live.model.id) if scan else None
        yield "lab_overdue", labels, bool(result and result.features and live.lab_overdue(result.features))
        if live.analyser:
            yield from _analyser_points(live.analyser, labels)
        for shadow in list(sensor.runners.values()):
            if shadow is not live:
                yield from _shadow_points(shadow, live, scan)
        if scan and estimate.value is not None:
            yield from _correction_points(live, scan)


def _health_points(sensor: str, columns: tuple[str, ...], health: bytes) -> Iterator[Point]:
    for tag, code in zip(columns, health, strict=True):
        yield "input_health", (sensor, tag), code


def _gain_points(sensor: str, gains: KnownGains) -> Iterator[Point]:
    for tag, gain in gains.by_input.items():
        yield "gain", (sensor, tag), gain.live
        yield "gain_fitted", (sensor, tag), gain.fitted
        yield "gain_drift", (sensor, tag), gain.drift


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


def _lab_points(live: ModelRunner, correction: CorrectionState) -> Iterator[Point]:
    labels, applied = (live.sensor,), correction.taken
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
