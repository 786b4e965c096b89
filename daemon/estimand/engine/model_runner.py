"""One model at work for a sensor: scans and lab results in, estimates out.

The runner takes a block of scans at a time. Live, a block is the one scan that has just been made. Over past data it
is up to some hundreds, and ends where a lab comes due. Each block goes through the same three steps:

1. The feature pipeline turns its readings into features.
2. The labs that are due correct the ensemble's state.
3. The ensemble forecasts the lab result at each scan, which is the estimate. Its status is the worst that the inputs,
   the evidence for them, and the labs give. Where the sensor limits its correction, that comes last.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from estimand.config.root import Config
from estimand.engine.analyser_correction import AnalyserCorrector
from estimand.engine.analyser_signal import AnalyserSignalState
from estimand.engine.batch_monitor import BatchMonitor, Deviation, MonitorState
from estimand.engine.batch_tracking import BatchContext
from estimand.engine.correction import LabCorrector
from estimand.engine.correction_limits import AppliedCorrection, CorrectionLimiter, Numbers
from estimand.engine.correction_state import LabOutcome
from estimand.engine.evidence import DomainCheck, UnsupportedScans
from estimand.engine.feature_pipeline import FeaturePipeline, PipelineOutput, PipelineState, first_reason
from estimand.engine.final_correction import FinalCorrector
from estimand.engine.lab_checks import LabChecks
from estimand.engine.lab_matching import LabQueue
from estimand.engine.model import Model
from estimand.engine.scan_table import ScanBlock, ScanTable
from estimand.engine.scanner import Reading
from estimand.engine.types import NAMES_INPUTS, REASONS, Estimate, LabResult, Reason, Status
from estimand.models.ensemble import NORMAL_QUANTILE
from estimand.models.ensemble_update import SURPRISING
from estimand.models.per_scan import PerScan, anywhere, clip, first, last, where
from estimand.models.scan_features import ScanFeatures

OK, BAD = Reason.OK.code, Status.BAD  # an enum's member is slow to look up, and each scan needs these often
NO_NUMBERS = (math.nan,) * 4


class EstimateBlock(NamedTuple):
    """A model's estimates over a block of scans."""

    time: PerScan
    batch: BatchContext
    reason: PerScan
    """A `Reason.code`."""
    suspects: tuple[str, ...] = ()
    """The inputs to name, wherever the reason is one that names any."""
    numbers: Numbers = NO_NUMBERS
    mode: PerScan = 0
    """Counted from 1. Like the numbers, it means nothing where the status is bad."""
    features: ScanFeatures | None = None
    outcomes: tuple[LabOutcome, ...] = ()
    """Of the labs that were taken at the first scan."""
    error: Exception | None = None
    """Behind the reason `fault`."""
    deviation: Deviation | None = None


class ModelResult(NamedTuple):
    """What a model made of one live scan."""

    estimate: Estimate
    features: ScanFeatures | None
    outcomes: tuple[LabOutcome, ...]
    error: Exception | None = None
    state_before: PipelineState | None = None
    state_after: PipelineState | None = None
    """The pipeline's states around the scan, from which the record takes its checkpoints."""


@dataclass(frozen=True, eq=False)
class RunnerState:
    """What changes at every scan. The correction changes only with a lab, and is kept apart."""

    pipeline: PipelineState
    first_scan: float
    """No lab can be overdue from before it."""
    unsupported: UnsupportedScans
    applied: AppliedCorrection | None = None
    """Only where the sensor limits its correction."""
    analyser: AnalyserSignalState | None = None
    monitor: MonitorState | None = None


class ModelRunner:
    """Holds what a model has seen: its filters, its waiting labs and its correction."""

    def __init__(self, sensor: str, config: Config, model: Model, *, is_baseline: bool = False) -> None:
        """A baseline stands for the usual practice, and so runs without the limits on the correction."""
        settings = config.sensors[sensor]
        self.sensor = sensor
        self.model = model
        self.pipeline = FeaturePipeline(model, settings)
        self.labs = LabQueue(model.lab_window)
        self.analyser = AnalyserCorrector(sensor, config, model, model.analyser) if model.analyser else None
        checks = LabChecks(model, settings, config.tag(model.lab))
        self._finals = FinalCorrector(sensor, model, checks) if model.kind.final else None
        self.corrector = self.analyser or self._finals or LabCorrector(sensor, model, checks)
        self._monitor = BatchMonitor(model, settings) if model.bands else None
        self.domain_check = DomainCheck(model)
        self.limiter = CorrectionLimiter(model, settings) if settings.limits_correction and not is_baseline else None
        self._batched = model.kind.batched
        self._limits = settings.limits
        self._overdue_after = settings.lab_overdue or model.lab_overdue
        self._first_scan = math.inf

    def checkpoint(self) -> RunnerState:
        applied = self.limiter.applied if self.limiter else None
        signal = self.analyser.signal.checkpoint() if self.analyser else None
        monitor = self._monitor.state if self._monitor else None
        return RunnerState(
            self.pipeline.state, self._first_scan, self.domain_check.unsupported, applied, signal, monitor
        )

    def restore(self, state: RunnerState) -> None:
        self.pipeline.state, self._first_scan = state.pipeline, state.first_scan
        self.domain_check.unsupported = state.unsupported
        if self.limiter:
            self.limiter.applied = state.applied
        if self.analyser and state.analyser:
            self.analyser.signal.restore(state.analyser)
        if self._monitor and state.monitor:
            self._monitor.state = state.monitor

    def take_filters_of(self, other: "ModelRunner") -> None:
        """Go on from a runner of the same model that has seen a more complete past. What was published stands."""
        self.restore(replace(other.checkpoint(), first_scan=self._first_scan, applied=self.checkpoint().applied))

    def shift(self, step: float) -> None:
        """The clock has been stepped by `step` seconds; negative is backwards."""
        self.pipeline.shift(step)
        self.domain_check.shift(step)
        if self.analyser:
            self.analyser.shift(step)
        if self._monitor:
            self._monitor.shift(step)

    def run(self, table: ScanTable) -> Iterator[EstimateBlock]:
        """Over past scans. The blocks cover the table's rows in order."""
        if len(table):
            lab_rows = table.times.searchsorted(self.labs.due_times(table.times[-1]))
            if self.analyser:
                lab_rows = np.append(lab_rows, self.analyser.signal.cycle_rows(table.times, table.values))
            yield from map(self.advance, self.pipeline.blocks(table, lab_rows))

    def scan(self, reading: Reading) -> ModelResult:
        """The live scan: a block of one."""
        time, batch, state_before = reading.time, reading.batch, self.pipeline.state
        block = self.advance(ScanBlock(time, reading.values, reading.health, batch, batch.age, reading.texts))
        reason = REASONS[block.reason]
        suspects = block.suspects if reason in NAMES_INPUTS else ()
        if reason.status is BAD:
            estimate = Estimate(time, self.sensor, reason, batch=batch.id, suspects=suspects, model=self.model.id)
        else:
            value, lower, upper, uncorrected = block.numbers
            estimate = Estimate(
                time,
                self.sensor,
                reason,
                value,
                lower,
                upper,
                block.mode,
                batch.id,
                suspects,
                self.model.id,
                uncorrected,
            )
            if block.deviation and not math.isnan(deviation := block.deviation.values.item()):
                estimate = estimate._replace(deviation=deviation, deviating=block.deviation.deviating(0))
        return ModelResult(estimate, block.features, block.outcomes, block.error, state_before, self.pipeline.state)

    def advance(self, block: ScanBlock) -> EstimateBlock:
        try:
            return self._estimate(block)
        except (ArithmeticError, ValueError) as error:
            # One model's numerical failure must cost only its own estimates.
            return EstimateBlock(block.time, block.batch, Reason.FAULT.code, error=error)

    def needs_features(self, lab: LabResult) -> bool:
        return self.corrector.needs_features(lab)

    def lab_overdue(self, features: ScanFeatures) -> PerScan:
        model, state = self.model, self.corrector.state.current
        if self.analyser and (last_lab := self.analyser.last_lab_time()) is not None:
            return features.time - max(last_lab, self._first_scan) > self._overdue_after
        # A batch model is validated on whole batches without labs too, so it misses them only once it has had some.
        if self._batched and state.time <= model.initial_state.time:
            return False
        since_lab = model.ensemble.time_since_lab(state, features).elapsed
        running_for = features.time - self._first_scan
        return (features.time > state.time) & (since_lab > self._overdue_after) & (running_for > self._overdue_after)

    def _estimate(self, block: ScanBlock) -> EstimateBlock:
        model, start = self.model, first(block.time)
        output = self.pipeline.advance(block)
        features, suspects = output.features, output.suspects

        outcomes: tuple[LabOutcome, ...] = ()
        if self.analyser and (cycle := self.analyser.signal.advance(block.time, block.values, features)):
            outcomes = tuple(self.analyser.take(cycle))
        if self._finals:
            outcomes = tuple(self._finals.follow(block.batch))
        if due := self.labs.pop_due(start, last(block.time), features):
            outcomes += tuple(self.corrector.apply(due))
        if features is None:
            return EstimateBlock(block.time, block.batch, output.reason, suspects, outcomes=outcomes)

        self._first_scan = min(self._first_scan, start)
        reason, input_error = self._judge_inputs(output, features)
        state = self.corrector.state
        value, std, uncorrected, _ = model.ensemble.forecast(state.current, features)
        if self._finals:
            value, std = self._finals.with_assays(features, value, std)
        if self.analyser:
            offset, offset_variance = self.analyser.offset(features.time)
            value, input_error = value + offset, (input_error * input_error + offset_variance) ** 0.5
        half_width = NORMAL_QUANTILE * (std * std + input_error * input_error) ** 0.5
        in_units = model.scale.inverse_transform
        numbers = in_units(value), in_units(value - half_width), in_units(value + half_width), in_units(uncorrected)
        if self.limiter:
            numbers, of_limiter = self.limiter.limit(numbers, block, has_labs=bool(state.entries or state.assays))
            reason = where(of_limiter < reason, of_limiter, reason)
        numbers, implausible = self._bounded(numbers)
        failed = where(abs(value + half_width) < math.inf, False, True)
        # The level has shifted under another grade, and no lab has shown yet whether it has for this one.
        shifted = features.grade != state.current.grade and std > SURPRISING * model.usual_error
        of_labs, overdue = self.corrector.trouble(features.batch_key), self.lab_overdue(features)
        if of_labs is not Reason.OK or anywhere(failed | implausible | shifted | overdue):
            reason = first_reason(
                reason,
                (Reason.FAULT, failed),
                (Reason.BELOW_ZERO, implausible),
                (Reason.CORRECTION_UNCONFIRMED, shifted),
                (of_labs, True),
                (Reason.LAB_OVERDUE, overdue),
            )
        deviation = self._monitor.advance(block, features) if self._monitor else None
        if deviation:
            reason = first_reason(
                reason,
                (Reason.OUT_OF_STEP, self._not_borne_out_since(deviation.out_of_step_at)),
                # A lab from just after an alarm's start cannot show its effect yet.
                (Reason.BATCH_DEVIATES, self._not_borne_out_since(deviation.alarm_start + model.ensemble.usual_wait)),
            )
        mode = model.modes.mode(features.age) + 1
        return EstimateBlock(
            block.time, block.batch, reason, suspects, numbers, mode, features, outcomes, None, deviation
        )

    def _not_borne_out_since(self, time: PerScan) -> PerScan:
        evidence = self.corrector.state.evidence
        return time > (-math.inf if evidence.contradictions else evidence.borne_out_at)

    def _judge_inputs(self, output: PipelineOutput, features: ScanFeatures) -> tuple[PerScan, PerScan]:
        """The pipeline's reason in the light of the labs' evidence, and the standard error that the inputs add."""
        model, state, check = self.model, self.corrector.state, self.domain_check
        reason, carryover_error, covered = output.reason, 0.0, False
        if output.outside_domain:
            of_domain = check.beyond_training(features, state.evidence)
            reason, covered = where(of_domain < reason, of_domain, reason), of_domain == OK
        elif not features.inputs.size:
            check.note_lost(features)
        elif anywhere(output.carryover_error > 0):
            carryover_error = check.carryover(features, state.evidence, output.carryover_error)
            reason = first_reason(reason, (Reason.FAULT_LINGERS, carryover_error > model.usual_error))
        if features.grade is not None and not state.evidence.covers_grade(model, features.grade):
            reason = first_reason(reason, (Reason.NEW_GRADE, True))
        if model.new_unit:
            reason = first_reason(reason, (Reason.NEW_UNIT, state.evidence.borne_out_at == -math.inf))
        if model.domain.unsampled_ages and anywhere(unsampled := model.domain.unsampled(features.age)):
            unsampled = where(state.evidence.covers_age(model, features.age), False, unsampled)
            reason = first_reason(reason, (Reason.UNSAMPLED_AGE, unsampled))
        if state.current.fallback:
            # What labs taught beyond the training domain holds there, but may not hold back inside it.
            reason = first_reason(reason, (Reason.CORRECTION_UNCONFIRMED, where(covered, False, True)))
        return reason, output.present_error + carryover_error

    def _bounded(self, numbers: Numbers) -> tuple[Numbers, PerScan]:
        """Within the sensor's limits; and whether each value is clearly below zero, where no lab result has been."""
        value, lower, upper, uncorrected = numbers
        if self._limits:
            value, lower, upper, uncorrected = (clip(number, *self._limits) for number in numbers)
        implausible: PerScan = False
        never_negative = self.model.lab_limits.never_negative
        if never_negative and anywhere(value < 0) and not self.corrector.state.evidence.negative_seen:
            # Within its error of zero, the quality is at zero. Further down, it may be one that can be negative.
            implausible = upper < 0
            value = where((value < 0) & (upper >= 0), 0.0, value)
        return (value, lower, upper, uncorrected), implausible
