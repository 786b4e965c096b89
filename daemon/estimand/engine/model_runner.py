"""One model at work for a sensor: readings and labs in, estimates out."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from estimand.config.root import Config
from estimand.engine.batch_tracking import BatchContext
from estimand.engine.correction import LabCorrector, LabOutcome, Verdict
from estimand.engine.feature_pipeline import FeaturePipeline, PipelineState
from estimand.engine.input_checks import InputHealth
from estimand.engine.lab_matching import LabQueue
from estimand.engine.model import Model
from estimand.engine.scanner import Reading, spare_inputs
from estimand.engine.types import ABSURD, Estimate, LabResult, Reason, Status
from estimand.models.basis import Array
from estimand.models.ensemble import NORMAL_QUANTILE, ScanFeatures

OVERRUN = 1.1  # times the longest training batch
MAX_NAMED = 5
OK, BAD = Reason.OK, Status.BAD  # a member is slow to look up, and each scan needs these often
UNBOUNDED = (-math.inf, math.inf)


class ModelResult(NamedTuple):
    estimate: Estimate
    moment: ScanFeatures | None
    """To be recorded, and recalled for a lab result that turns out to have been sampled now."""
    outcomes: list[LabOutcome]


@dataclass(frozen=True, eq=False)
class RunnerState:
    """What changes at every scan. The correction changes only with a lab, and is kept apart."""

    trail: PipelineState
    inputs: Array | None
    since: float
    """The model's first scan; no lab can be overdue from before it."""


class ModelRunner:
    def __init__(self, sensor: str, config: Config, model: Model) -> None:
        settings = config.sensors[sensor]
        self.sensor, self.model = sensor, model
        self.labs = LabQueue(model.lab_window)
        self.corrector = LabCorrector(sensor, model)
        self.trail = FeaturePipeline(model)
        self._columns = [settings.inputs.index(tag) for tag in model.inputs]
        self._take = np.array(self._columns)
        self._limits = settings.limits or UNBOUNDED
        self._lab_range = config.tag(settings.lab).range or UNBOUNDED
        self._overdue = settings.lab_overdue or model.lab_overdue
        self._inputs: Array | None = None
        self._since = math.inf

    def checkpoint(self) -> RunnerState:
        """Valid until the next scan."""
        return RunnerState(self.trail.state, self._inputs, self._since)

    def restore(self, state: RunnerState) -> None:
        self.trail.state, self._inputs, self._since = state.trail, state.inputs, state.since

    def input_trouble(self, health: bytes) -> tuple[Reason, tuple[str, ...]]:
        """What the inputs' health alone does to the status, and which inputs do it."""
        if any(health):
            own = {tag: health[column] for tag, column in zip(self.model.inputs, self._columns, strict=True)}
            if lost := tuple(tag for tag, state in own.items() if state >= InputHealth.BAD):
                return Reason.INPUTS_LOST if len(lost) > spare_inputs(len(own)) else Reason.INPUT_REPLACED, lost
            if doubtful := tuple(tag for tag, state in own.items() if state):
                return Reason.INPUT_UNCERTAIN, doubtful
        return OK, ()

    def scan(self, reading: Reading) -> ModelResult:
        time, phase, model = reading.time, reading.batch, self.model
        reason, suspects = self.input_trouble(reading.health)
        if phase.reason.status is BAD:
            reason, suspects = phase.reason, suspects if phase.reason is Reason.INPUTS_LOST else ()
        if reason.status is BAD:
            lost = Estimate(time, self.sensor, reason, batch=phase.id, suspects=suspects, model=model.id)
            return ModelResult(lost, None, self._take_labs(time, None))

        x, doubt, otherwise, doubted = reading.values[self._take], 0.0, None, suspects
        if reason is Reason.INPUT_REPLACED:
            x, errors = model.domain.infer(x, self._previous(reading), phase.age)
            doubt, otherwise = float(np.linalg.norm(errors * model.gains)), x + errors * model.domain.spread
        elif (strays := model.domain.strays(x, phase.age)) is not None:
            otherwise, doubted = x.copy(), tuple(model.inputs[column] for column in strays[:MAX_NAMED])
            otherwise[strays] = np.nan
            otherwise = model.domain.infer(otherwise, None, phase.age)[0]
        self._inputs = x
        if time < self._since:
            self._since = time
        moment, lingering = self.trail.advance(time, phase, x, otherwise, doubted)
        trouble, named = self._trouble(phase, doubted if otherwise is not None else (), lingering)
        if trouble is not OK:
            moment = moment._replace(doubtful=True)
            reason, suspects = (trouble, named) if reason is OK else (reason, suspects)
        doubt += lingering
        sampleable = moment if phase.age >= model.lab_window.least_age else None
        outcomes = self._take_labs(time, sampleable)
        return ModelResult(self.estimate(reading, moment, reason, suspects, doubt), sampleable, outcomes)

    def estimate(
        self, reading: Reading, moment: ScanFeatures, reason: Reason, suspects: tuple[str, ...], doubt: float
    ) -> Estimate:
        """`doubt` is the standard error that doubtful inputs add."""
        time, batch, model = reading.time, reading.batch.id, self.model
        if reason is OK:
            reason = self._lab_trouble(moment)
        level, deviation, plain = model.ensemble.forecast(self.corrector.state.belief, moment)
        half = NORMAL_QUANTILE * math.hypot(deviation, doubt)
        if not math.isfinite(level + half):
            return Estimate(time, self.sensor, Reason.FAULT, batch=batch, model=model.id)
        value, lower, upper, plain = map(model.scale.inverse_transform, (level, level - half, level + half, plain))
        if self._limits is not UNBOUNDED:
            low, high = self._limits
            value, lower, upper, plain = (min(max(one, low), high) for one in (value, lower, upper, plain))
        mode = model.modes.mode(moment.age) + 1
        return Estimate(time, self.sensor, reason, value, lower, upper, mode, batch, suspects, model.id, plain)

    def _previous(self, reading: Reading) -> Array | None:
        """The inputs of the scan before, less those that turn out to have been frozen for a long time."""
        state = self.trail.state.taken.features
        if self._inputs is None or reading.batch.key != state.key:
            return None
        frozen = np.frombuffer(reading.health, np.uint8)[self._take] == InputHealth.FROZEN
        return np.where(frozen, np.nan, self._inputs)

    def _trouble(
        self, phase: BatchContext, strays: tuple[str, ...], lingering: float
    ) -> tuple[Reason, tuple[str, ...]]:
        """Why this scan's features cannot be trusted."""
        model, features = self.model, self.trail.features
        if phase.reason is not OK:
            return phase.reason, ()
        if phase.age > OVERRUN * model.longest_batch:
            return Reason.BATCH_OVERRUN, ()
        if strays:
            return Reason.OUTSIDE_DOMAIN, strays
        if lingering > model.usual_error:
            return Reason.FAULT_LINGERS, self.trail.state.suspects[:MAX_NAMED]
        return Reason.GAP_BRIDGED if features.bridging else Reason.WARMING_UP if features.warming else OK, ()

    def _lab_trouble(self, moment: ScanFeatures) -> Reason:
        belief = self.corrector.state.belief
        if belief.suspect and (self.model.final or belief.suspect.moment.batch == moment.batch):
            return Reason.LAB_DISAGREES
        if belief.fallback:
            return Reason.CORRECTION_UNCONFIRMED
        return Reason.LAB_OVERDUE if self.lab_overdue(moment) else OK

    def lab_overdue(self, moment: ScanFeatures) -> bool:
        model, belief = self.model, self.corrector.state.belief
        # A batch model is validated on whole batches without labs too, so it misses them only once it has had some.
        expected = (not model.longest_batch or belief.time > model.initial_state.time) and moment.time > belief.time
        return expected and min(model.ensemble.lapse(belief, moment).elapsed, moment.time - self._since) > self._overdue

    def _take_labs(self, time: float, moment: ScanFeatures | None) -> list[LabOutcome]:
        due = self.labs.due(time, moment)
        return self.corrector.take([(lab, self._screen(lab, scan)) for lab, scan in due]) if due else []

    def _screen(self, lab: LabResult, moment: ScanFeatures | None) -> ScanFeatures | Verdict:
        fitted = self.model.fitted_labs
        if (at := int(fitted.searchsorted(lab.sampled))) < len(fitted) and fitted[at] == lab.sampled:
            return Verdict.FITTED
        if lab.value is None:
            return Verdict.WITHDRAWN
        if not is_possible(lab.value, self._lab_range, self._limits, log=self.model.scale.log):
            return Verdict.IMPOSSIBLE
        return moment or Verdict.NO_INPUTS


def is_possible(value: float, *bounds: tuple[float, float] | None, log: bool) -> bool:
    within = all(low <= value <= high for low, high in filter(None, bounds))
    return within and (value > 0 or not log) and abs(value) < ABSURD
