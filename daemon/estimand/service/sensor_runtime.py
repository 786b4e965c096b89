"""A sensor in service: what the daemon keeps about it between scans."""

import asyncio
import logging
import math
import time
import weakref
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from estimand.engine.analyser_checks import Condition
from estimand.engine.correction_state import CorrectionState, Verdict
from estimand.engine.gains import Gain
from estimand.engine.lab_tally import COUNTED
from estimand.engine.scanner import Reading
from estimand.engine.sensor import Scan, Sensor
from estimand.engine.types import IDLE, Estimate, Reason, Status
from estimand.logs import RateLimitedLog
from estimand.service.backfill import MAX_SCANS
from estimand.service.store_writer import StoreWriter
from estimand.store.checkpoints import SensorCheckpoint
from estimand.store.record_rows import ScanRow, SeriesKey
from estimand.store.verdicts import VerdictRow
from estimand.times import format_time

MAX_NAMED_TAGS = 5
VERDICT_WARNINGS = {
    Verdict.HELD: "is held back: it is far from the estimate, and no later result has borne it out",
    Verdict.TOO_LATE: "came too late to be used",
    Verdict.NO_INPUTS: "is not used: the record has no estimate of this model at that time",
    Verdict.IMPOSSIBLE: "is not used: it is outside the tag's range or the sensor's limits, or far from all before it",
    Verdict.STUCK: "is not used: the lab repeats itself while the quality moves",
}
ANALYSER_NEWS = {
    Condition.OK: "is in use again",
    Condition.JUMPED: "has leapt far from the estimate, as in a calibration; its results are held back",
    Condition.STUCK: "is stuck, and is not used",
    Condition.LOST: "gives no possible value, and is not used",
}


class KnownGains(NamedTuple):
    """The live gains, with the model and the correction that they are of."""

    model: str
    correction: weakref.ref[CorrectionState]
    """It can take megabytes, which should go when the model has done with it."""
    calculated_at: float
    """By the monotonic clock."""
    by_input: dict[str, Gain]


class SensorRuntime:
    """Queues a sensor's scans, verdicts and checkpoints for the disk, counts them, and logs what goes wrong."""

    def __init__(
        self,
        sensor: Sensor,
        model_fault: str,
        writer: StoreWriter,
        log: RateLimitedLog,
        *,
        started_with_correction: bool,
    ) -> None:
        self.sensor = sensor
        self.started_with_correction = started_with_correction
        """If not, the live model has to be given every lab result again."""
        self.model_fault = model_fault
        """Why the promoted model is not live."""
        self.incompatible: dict[str, str] = {}
        """Why each model that should run in shadow cannot."""
        self.series = SeriesKey(sensor.name, sensor.scanner.signals.columns, sensor.settings.every)
        self.started_at = time.monotonic()
        self.forgotten_labs: dict[str, float] = {}
        """By model id, the sample time of the newest result that it has lost with its correction."""
        self.last_scan: Scan | None = None
        self.gains: KnownGains | None = None
        self.scan_count = 0
        self.verdict_counts: Counter[Verdict] = Counter()
        self.saved_at = 0.0
        """When the last regular checkpoint was made, by the monotonic clock."""
        self._backfill_readings: deque[Reading] | None = None
        self._backfill_lock = asyncio.Lock()
        self._writer = writer
        self._log = log
        self._saved_corrections: dict[str, CorrectionState] = {}
        self._saved_checkpoint: SensorCheckpoint | None = None
        self._logged_reason = Reason.OK
        self._logged_condition = Condition.OK
        self._logged_alarm: float | None = None
        """The key of the batch whose alarm stands."""

    @asynccontextmanager
    async def collecting_readings(self) -> AsyncIterator[deque[Reading]]:
        """For one backfill at a time: the readings that are made while it runs."""
        async with self._backfill_lock:
            self._backfill_readings = deque(maxlen=MAX_SCANS)
            try:
                yield self._backfill_readings
            finally:
                self._backfill_readings = None

    def has_forgotten_labs(self) -> bool:
        """True until the live model has used its newest lost result again, or a later one."""
        live = self.sensor.live
        if not live or live.model.id not in self.forgotten_labs:
            return False
        newest, state = self.forgotten_labs[live.model.id], live.corrector.state
        if any(one.verdict in COUNTED and one.lab.sampled >= newest for one in (*state.entries, *state.assays)):
            del self.forgotten_labs[live.model.id]
            return False
        return True

    def record_scan(self, scan: Scan) -> None:
        previous, self.last_scan = self.last_scan, scan
        self.scan_count += 1
        self._writer.add_scan(self.series, scan)
        if self._backfill_readings is not None:
            self._backfill_readings.append(scan.reading)
        for model_id, result in scan.results.items():
            if result.outcomes or self.sensor.runners[model_id].analyser:
                live = model_id == scan.estimate.model
                verdicts = [VerdictRow(outcome, scan.reading.time, live) for outcome in result.outcomes]
                self.record_verdicts(model_id, verdicts)
                if live:  # with the verdicts, so that a crash neither loses a count nor repeats one
                    self.save_checkpoint(scan.reading.time)
        if scan.reading.batch.key != (previous.reading.batch.key if previous else 0.0):
            self.saved_at = -math.inf  # a new batch's start must outlast a crash, so save it at the next tick
        if scan.error:
            self._log.log("faults", f"{self.sensor.name}: the model failed: {scan.error!r}", logging.ERROR)
        self._log_status(scan.estimate)
        self._log_alarm(scan)
        if self.sensor.live and self.sensor.live.analyser:
            self._log_analyser(self.sensor.live.analyser.own.health.condition)

    def record_status_change(self, estimate: Estimate) -> None:
        """Record a change of status between two scans."""
        self._writer.add(ScanRow.of_change(self.series, estimate))
        self._log_status(estimate)

    def record_stop(self, time: float) -> None:
        self._writer.add(ScanRow.of_change(self.series, Estimate(time, self.sensor.name, Reason.STOPPED)))

    def record_verdicts(self, model_id: str, verdicts: list[VerdictRow]) -> None:
        """They are saved in one transaction with the correction that they led to."""
        name, changes = self.sensor.name, self._writer.changes
        runner = self.sensor.runners[model_id]
        correction, analyser = runner.corrector.state, runner.model.analyser
        if correction is not self._saved_corrections.get(model_id):
            running = {one: saved for one, saved in self._saved_corrections.items() if one in self.sensor.runners}
            self._saved_corrections = running | {model_id: correction}
            changes.corrections[name, model_id] = correction
        for row in verdicts:
            lab, verdict = row.outcome.lab, row.outcome.verdict
            if analyser and lab.tag == analyser.tag:
                changes.analyser_results[name, model_id, lab.sampled] = row.outcome
                continue
            changes.verdicts[name, model_id, lab.sampled, row.scan] = row
            if row.live:
                self.verdict_counts[verdict] += 1
                # A LIMS brings years of results from before the training, which nobody expects to be used.
                is_old = (
                    lab.sampled <= self.sensor.runners[model_id].model.trained_until and verdict is Verdict.TOO_LATE
                )
                if not is_old and (warning := VERDICT_WARNINGS.get(verdict)):
                    text = f"{name}: the lab result {lab.value}, sampled {format_time(lab.sampled)}, {warning}"
                    self._log.log("lab results", text)

    def save_checkpoint(self, time: float) -> None:
        checkpoint = SensorCheckpoint.of(self.sensor, time)
        if checkpoint != self._saved_checkpoint:
            self._saved_checkpoint = checkpoint
            self._writer.changes.checkpoints[self.sensor.name] = checkpoint

    def _log_analyser(self, condition: Condition) -> None:
        if condition is not self._logged_condition:
            self._logged_condition = condition
            is_fault = condition in (Condition.STUCK, Condition.LOST)
            text = f"{self.sensor.name}: its analyser {ANALYSER_NEWS[condition]}"
            self._log.log("analysers", text, logging.WARNING if is_fault else logging.INFO)

    def _log_alarm(self, scan: Scan) -> None:
        """A scan without a deviation neither starts an alarm nor ends one."""
        estimate = scan.estimate
        alarm = scan.reading.batch.key if estimate.deviating else None
        if estimate.deviation is None or alarm == self._logged_alarm:
            return
        has_ended, self._logged_alarm = self._logged_alarm == scan.reading.batch.key, alarm
        batch = f"{estimate.sensor}: {f'batch {estimate.batch}' if estimate.batch else 'its batch'}"
        if estimate.deviating:
            self._log.log("deviations", f"{batch} deviates from the good batches in {', '.join(estimate.deviating)}")
        elif has_ended:
            self._log.log("deviations", f"{batch} is like the good batches again", logging.INFO)

    def _log_status(self, estimate: Estimate) -> None:
        """Only the way into and out of bad is worth a line; the record and the metrics have the rest."""
        reason = estimate.reason if estimate.value is None else Reason.OK
        if reason is self._logged_reason:
            return
        self._logged_reason = reason
        cause = " ".join((estimate.reason, *estimate.suspects[:MAX_NAMED_TAGS]))
        text = f"{estimate.sensor} is {estimate.status} ({cause})"
        if reason is Reason.BATCH_START_UNKNOWN:
            text += f"; say when batch {estimate.batch} began with `estimand batch`"
        is_fault = estimate.status is Status.BAD and reason not in IDLE
        self._log.log("statuses", text, logging.WARNING if is_fault else logging.INFO)
