"""A sensor: its tags, the model whose estimates count, and any that run beside it in shadow."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from estimand.config.root import Config
from estimand.engine.batch_tracking import BatchState
from estimand.engine.correction_limits import HANDOVER_DECAY, NEGLIGIBLE_OFFSET, CorrectionLimiter
from estimand.engine.input_checks import Rest, TagLimits
from estimand.engine.lab_tally import NO_LABS, LabTally
from estimand.engine.model import Model
from estimand.engine.model_runner import ModelResult, ModelRunner, RunnerState
from estimand.engine.scan_table import ScanTable
from estimand.engine.scanner import Reading, Scanner
from estimand.engine.types import Estimate, Reason, Status

SEVERITY = {Status.GOOD: 0, Status.UNCERTAIN: 1, Status.BAD: 2}


class Scan(NamedTuple):
    """All that one live scan gave."""

    estimate: Estimate
    """The one that goes to the plant."""
    reading: Reading
    results: dict[str, ModelResult]
    """By model id: the live model's, and the shadows'."""
    offset: float = 0.0
    """What is left of the step from the last change of model; `estimate` includes it."""
    error: Exception | None = None
    """Behind the reason `fault`."""
    labs: LabTally = NO_LABS
    """Of the results that `estimate` includes."""


class Sources(NamedTuple):
    """Where the inputs are read. Another instrument under the same name may read differently."""

    configured: dict[str, str]
    confirmed: dict[str, str]
    """As they were when a lab last bore the model out, or when the sensor first ran."""
    changed_at: float = math.inf
    """The first scan since `configured` changed; infinite until then."""

    @property
    def moved(self) -> tuple[str, ...]:
        return tuple(tag for tag, source in self.configured.items() if self.confirmed.get(tag, source) != source)


@dataclass(frozen=True, eq=False)
class SensorState:
    """What a sensor needs to go on after a restart, besides its models and their corrections."""

    batches: tuple[BatchState, ...]
    runners: dict[str, RunnerState]
    handover_offset: float
    live: str
    previous_model: str
    rests: dict[str, Rest]
    """By input."""
    sources: Sources
    labs: LabTally = NO_LABS
    scanned_at: float = math.inf
    """The last scan that it includes; infinite where that is unknown."""


class Sensor:
    """A soft sensor in the daemon. Past data go straight to a `ModelRunner`, as a `ScanTable`."""

    def __init__(self, name: str, config: Config, model: Model | None, limits: Mapping[str, TagLimits] = {}) -> None:
        """`limits` serve a sensor that has no model to bring its own."""
        self.name, self.settings = name, config.sensors[name]
        self.scanner = Scanner(name, config, model.tag_limits if model else limits)
        self.live = ModelRunner(name, config, model) if model else None
        self.runners = {self.live.model.id: self.live} if self.live else {}
        self.estimate: Estimate | None = None
        """The last one given."""
        self.labs = NO_LABS
        self.previous_model = ""
        """The id of the model that was live before."""
        self._last_scan_estimate: Estimate | None = None
        self._handover_offset = 0.0
        self._age = 0.0
        self._scanned_at = math.inf
        self.labs_blocked = False
        """Set by the daemon while it cannot store or read lab results."""
        configured = {tag: config.source_of(tag) for tag in self.scanner.signals.measured}
        self._sources = Sources(configured, configured)

    def promote(self, runner: ModelRunner) -> None:
        """Make `runner` live from the next scan. The model that it replaces goes on in shadow."""
        self.previous_model, self.live = self.live.model.id if self.live else self.previous_model, runner
        self.runners[runner.model.id] = runner
        self.scanner.set_limits(runner.model.tag_limits)

    def scan(self, time: float) -> Scan:
        return self.take(self.scanner.read(time))

    def take(self, reading: Reading) -> Scan:
        """A scan whose tags have been read already, together with other sensors'."""
        time, live, results, error = reading.time, self.live, {}, None
        for model_id, runner in self.runners.items():
            if runner is not live:
                result = results[model_id] = runner.scan(reading)
                error = result.error or error
        if live:
            correction = live.corrector.state
            if live.limiter:
                result = results[live.model.id] = self._scan_limited(live, live.limiter, reading, results)
                estimate = result.estimate
            else:
                result = results[live.model.id] = live.scan(reading)
                estimate = self._bumpless(result.estimate, results)
            error = result.error or error
            self._age = result.features.age if result.features else reading.batch.age
            if result.outcomes:
                self.labs = self.labs.after(result.outcomes, correction)
            self.estimate = self._with_own_doubts(estimate, live)
        else:
            self.estimate = Estimate(time, self.name, Reason.NO_MODEL, batch=reading.batch.id)
        self._last_scan_estimate, self._scanned_at = self.estimate, time
        return Scan(self.estimate, reading, results, self._handover_offset, error, self.labs)

    def recheck_status(self, now: float) -> Estimate | None:
        """Between scans: lower the status while inputs are lost or the unit is down. None if unchanged."""
        # After a reload, the only estimate so far is the one that the replaced sensor left.
        scanned = self._last_scan_estimate = self._last_scan_estimate or self.estimate
        if not scanned or not self.estimate or scanned.value is None:
            return None
        losses = self.scanner.losses(now)
        without_model = Reason.NO_MODEL if any(losses) else Reason.OK
        reason, suspects = self.live.pipeline.input_trouble(losses, self._age) if self.live else (without_model, ())
        if reason is Reason.OK and self.scanner.batch_tag_lost(now):
            reason = Reason.BATCH_TAG_LOST
        if self.scanner.is_down(now):
            reason, suspects = Reason.NOT_RUNNING, ()
        if SEVERITY[reason.status] <= SEVERITY[scanned.status]:
            reason, suspects = scanned.reason, scanned.suspects
        if reason.status is self.estimate.status:
            return None
        self.estimate = scanned._replace(time=now, reason=reason, suspects=suspects)
        if reason.status is Status.BAD:
            self.estimate = self.estimate._replace(value=None, lower=None, upper=None, uncorrected=None, mode=None)
            self.estimate = self.estimate._replace(deviation=None, deviating=())
        return self.estimate

    def checkpoint(self, now: float) -> SensorState:
        runners = {model: runner.checkpoint() for model, runner in self.runners.items()}
        live = self.live.model.id if self.live else ""
        rests = dict(zip(self.scanner.signals.measured, self.scanner.checks.checkpoint(), strict=True))
        return SensorState(
            self.scanner.checkpoint(now),
            runners,
            self._handover_offset,
            live,
            self.previous_model,
            rests,
            self._sources,
            self.labs,
            self._scanned_at,
        )

    def restore(self, state: SensorState) -> None:
        self.labs, self._scanned_at = state.labs, state.scanned_at
        self.scanner.restore(state.batches)
        self.scanner.checks.restore([state.rests.get(tag, Rest()) for tag in self.scanner.signals.measured])
        configured, stored = self._sources.configured, state.sources
        changed_at = stored.changed_at if stored.configured == configured else math.inf
        self._sources = Sources(configured, configured | stored.confirmed, changed_at)
        same = self.live is not None and self.live.model.id == state.live
        self._handover_offset, self.previous_model = (
            (state.handover_offset, state.previous_model) if same else (0.0, state.live or state.previous_model)
        )
        for model in state.runners.keys() & self.runners.keys():
            self.runners[model].restore(state.runners[model])

    def run_on(self, scans: ScanTable) -> None:
        """After `restore`, over scans that were made after the checkpoint. Their labs are in the correction already."""
        if self.live:
            deque(self.live.run(scans), maxlen=0)
            self._scanned_at = scans.times.item(-1)

    def shift(self, step: float) -> None:
        self._scanned_at += step
        self.scanner.shift(step)
        for runner in self.runners.values():
            runner.shift(step)

    def _with_own_doubts(self, estimate: Estimate, live: ModelRunner) -> Estimate:
        """A model's runner knows nothing of where its inputs come from, nor of the ledger's health."""
        sources = self._sources
        moved: tuple[str, ...] = ()
        if sources.confirmed is not sources.configured:
            changed_at = min(sources.changed_at, estimate.time)
            borne_out_at = max(live.corrector.state.evidence.borne_out_at, *live.model.fitted_labs[-1:], -math.inf)
            if sources.moved and borne_out_at < changed_at:
                self._sources = sources._replace(changed_at=changed_at)
                used = self.scanner.signals.behind(*live.model.inputs)
                moved = tuple(tag for tag in sources.moved if tag in used)
            else:
                self._sources = Sources(sources.configured, sources.configured)
        if estimate.reason is not Reason.OK:
            return estimate
        if moved:
            return estimate._replace(reason=Reason.INPUT_MOVED, suspects=moved)
        return estimate._replace(reason=Reason.LABS_BLOCKED) if self.labs_blocked else estimate

    def _scan_limited(
        self, live: ModelRunner, limiter: CorrectionLimiter, reading: Reading, shadows: dict[str, ModelResult]
    ) -> ModelResult:
        """After a promotion, or a reload that brought the limits, the limiter goes on from what was published."""
        if (last := self.estimate) and (last.model != live.model.id or not limiter.applied):
            limiter.predecessor = shadows[last.model].estimate if last.model in shadows else last
        result = live.scan(reading)
        limiter.predecessor, applied = None, limiter.applied
        self._handover_offset = applied.uncorrected_offset + applied.correction_offset if applied else 0.0
        return result

    def _bumpless(self, estimate: Estimate, results: dict[str, ModelResult]) -> Estimate:
        """The estimate, plus what is left of the step from the last change of model."""
        if estimate.value is None or estimate.lower is None or estimate.upper is None:
            self._handover_offset = 0.0
            return estimate
        self._handover_offset *= HANDOVER_DECAY
        if (last := self.estimate) and last.model != estimate.model:
            # A model that no longer suits the config has left only its last value.
            old, offset = (
                (results[last.model].estimate, self._handover_offset) if last.model in results else (last, 0.0)
            )
            self._handover_offset = 0.0 if old.value is None else old.value + offset - estimate.value
        if abs(self._handover_offset) <= NEGLIGIBLE_OFFSET * (estimate.upper - estimate.lower):
            self._handover_offset = 0.0
            return estimate
        low, high = self.settings.limits or (-math.inf, math.inf)
        value = min(max(estimate.value + self._handover_offset, low), high)
        if estimate.lower <= value <= estimate.upper:
            return estimate._replace(value=value)
        # The live model does not stand behind this value. Its interval is widened to hold it.
        reason = Reason.HANDOVER if estimate.reason is Reason.OK else estimate.reason
        return estimate._replace(
            reason=reason, value=value, lower=min(estimate.lower, value), upper=max(estimate.upper, value)
        )
