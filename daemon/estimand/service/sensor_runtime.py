"""A sensor in service: what the daemon keeps about it between scans."""

import logging
import math
from collections import Counter, deque

from estimand.engine.correction import CorrectionState, Verdict
from estimand.engine.scanner import Reading
from estimand.engine.sensor import Scan, Sensor
from estimand.engine.types import Estimate, Reason, Status
from estimand.logs import RateLimitedLog
from estimand.service.store_writer import StoreWriter
from estimand.store.checkpoints import SensorCheckpoint
from estimand.store.ledger import VerdictRow
from estimand.store.record import ScanRow, SeriesKey
from estimand.times import format_time

REMARKS = {
    Verdict.HELD: "is far from the estimate; it counts only if the next result bears it out",
    Verdict.TOO_LATE: "came too late to be used",
    Verdict.NO_INPUTS: "is not used: the record has no estimate of this model at that time",
    Verdict.IMPOSSIBLE: "is not used: it is outside the tag's range or the sensor's limits",
}


class SensorRuntime:
    def __init__(self, sensor: Sensor, fault: str, recorder: StoreWriter, log: RateLimitedLog) -> None:
        self.sensor = sensor
        self.fault = fault
        """Why the model that should be live is not."""
        self.unfit: dict[str, str] = {}
        """Why each model that should run in shadow cannot."""
        self.tail: deque[Reading] | None = None
        """While a model catches up, the readings that it has yet to see."""
        self.scan: Scan | None = None
        self.scans = 0
        self.verdicts: Counter[Verdict] = Counter()
        self.saved_at = -math.inf
        self._series = SeriesKey(sensor.name, sensor.settings.inputs, sensor.settings.every)
        self._recorder, self._log = recorder, log
        self._corrections: dict[str, CorrectionState] = {}
        self._snapshot: SensorCheckpoint | None = None
        self._trouble = Reason.OK

    def scanned(self, scan: Scan) -> None:
        last, self.scan = self.scan, scan
        self.scans += 1
        self._recorder.add(ScanRow.of_scan(self._series, scan))
        if self.tail is not None:
            self.tail.append(scan.reading)
        for model, result in scan.results.items():
            if result.outcomes:
                live = model == scan.estimate.model
                self.judged(model, [VerdictRow(outcome, scan.reading.time, live) for outcome in result.outcomes])
        if last is None or last.reading.batch.key != scan.reading.batch.key:
            self.saved_at = -math.inf
        if scan.error:
            self._log.log("faults", f"{self.sensor.name}: the model failed: {scan.error!r}", logging.ERROR)
        self._remark(scan.estimate)

    def downgraded(self, estimate: Estimate) -> None:
        self._recorder.add(ScanRow.of_change(self._series, estimate))
        self._remark(estimate)

    def died(self, time: float) -> None:
        self._recorder.add(ScanRow.of_change(self._series, Estimate(time, self.sensor.name, Reason.STOPPED)))

    def time(self, wall: float | None) -> float:
        """How far the sensor has got: on the data clock, only to its last scan."""
        return wall if wall is not None else self.sensor.estimate.time if self.sensor.estimate else -math.inf

    def save(self, wall: float | None) -> None:
        if (snapshot := SensorCheckpoint.of(self.sensor, self.time(wall))) != self._snapshot:
            self._snapshot = self._recorder.changes.snapshots[self.sensor.name] = snapshot

    def judged(self, model: str, judgements: list[VerdictRow]) -> None:
        name, changes, run = self.sensor.name, self._recorder.changes, self.sensor.runners[model]
        if self._corrections.get(model) is not run.corrector.state:
            self._corrections[model] = changes.corrections[name, model] = run.corrector.state
        for judgement in judgements:
            outcome, lab = judgement.outcome, judgement.outcome.lab
            changes.judgements[name, model, lab.sampled, judgement.scan] = judgement
            if judgement.live:
                self.verdicts[outcome.verdict] += 1
                if remark := REMARKS.get(outcome.verdict):
                    text = f"{name}: the lab result {lab.value}, sampled {format_time(lab.sampled)}, {remark}"
                    self._log.log("lab results", text)

    def _remark(self, estimate: Estimate) -> None:
        """Only the way into and out of bad is worth a line; the record and the metrics have the rest."""
        trouble = estimate.reason if estimate.value is None else Reason.OK
        if trouble is self._trouble or trouble is Reason.STOPPED:
            return
        self._trouble = trouble
        text = f"{estimate.sensor} is {estimate.status} ({' '.join((estimate.reason, *estimate.suspects[:5]))})"
        if trouble is Reason.BATCH_START_UNKNOWN:
            text += f"; say when batch {estimate.batch} began with `estimand batch`"
        worrying = estimate.status is Status.BAD and trouble is not Reason.NO_BATCH
        self._log.log("statuses", text, logging.WARNING if worrying else logging.INFO)
