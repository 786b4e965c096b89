"""A sensor: its tags, the model whose estimates count, and any that run beside it in shadow."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from estimand.config.root import Config
from estimand.engine.batch_tracking import BatchState
from estimand.engine.input_checks import TagLimits
from estimand.engine.model import Model
from estimand.engine.model_runner import ModelResult, ModelRunner, RunnerState
from estimand.engine.scanner import Reading, Scanner
from estimand.engine.types import Estimate, Reason, Status

FADING = math.exp(-1 / 30)  # the step between two models fades with a time constant of 30 scans
SEVERITY = {Status.GOOD: 0, Status.UNCERTAIN: 1, Status.BAD: 2}


class Scan(NamedTuple):
    estimate: Estimate
    """The one that goes to the plant."""
    reading: Reading
    results: dict[str, ModelResult]
    """By model id: the live model's, and the shadows'."""
    offset: float = 0.0
    """What is left of the step from the last change of model; `estimate` includes it."""
    error: Exception | None = None
    """Behind the reason `fault`."""


@dataclass(frozen=True, eq=False)
class SensorState:
    batches: tuple[BatchState, ...]
    runners: dict[str, RunnerState]
    offset: float
    live: str
    former: str


class Sensor:
    def __init__(self, name: str, config: Config, model: Model | None, habits: Mapping[str, TagLimits] = {}) -> None:
        """`habits` serve a sensor that has no model to bring its own."""
        self.name, self.settings = name, config.sensors[name]
        self.scanner = Scanner(name, config, model.tag_limits if model else habits)
        self.live = ModelRunner(name, config, model) if model else None
        self.runners = {self.live.model.id: self.live} if self.live else {}
        self.estimate: Estimate | None = None
        """The last one given."""
        self.former = ""
        """The id of the model that was live before."""
        self._scanned: Estimate | None = None
        self._offset = 0.0

    def promote(self, run: ModelRunner) -> None:
        """Make `run` live from the next scan. The model that it replaces goes on in shadow."""
        self.former, self.live = self.live.model.id if self.live else self.former, run
        self.runners[run.model.id] = run
        self.scanner.expect(run.model.tag_limits)

    def scan(self, time: float) -> Scan:
        return self.take(self.scanner.read(time))

    def take(self, reading: Reading) -> Scan:
        """Scan a reading that has been made already, such as one from the record."""
        time, results, error = reading.time, {}, None
        for model, run in self.runners.items():
            try:
                results[model] = run.scan(reading)
            except (ArithmeticError, ValueError) as failure:
                # One model's numerical failure must cost only its own estimate.
                results[model], error = (
                    ModelResult(Estimate(time, self.name, Reason.FAULT, model=model), None, []),
                    failure,
                )
        if self.live:
            self.estimate = self._smoothed(results[self.live.model.id].estimate, results)
        else:
            self.estimate = Estimate(time, self.name, Reason.NO_MODEL, batch=reading.batch.id)
        self._scanned = self.estimate
        return Scan(self.estimate, reading, results, self._offset, error)

    def downgrade(self, now: float) -> Estimate | None:
        """Between scans: the last scan's estimate with a worse status while inputs are lost, and as it was after."""
        scanned = self._scanned = self._scanned or self.estimate
        if not scanned or not self.estimate or scanned.value is None:
            return None
        losses = bytes(self.scanner.losses(now))
        without_model = Reason.NO_MODEL if any(losses) else Reason.OK
        reason, suspects = self.live.input_trouble(losses) if self.live else (without_model, ())
        if reason is Reason.OK and self.scanner.batch_tag_lost(now):
            reason = Reason.BATCH_TAG_LOST
        if SEVERITY[reason.status] <= SEVERITY[scanned.status]:
            reason, suspects = scanned.reason, scanned.suspects
        if reason.status is self.estimate.status:
            return None
        self.estimate = scanned._replace(time=now, reason=reason, suspects=suspects)
        if reason.status is Status.BAD:
            self.estimate = self.estimate._replace(value=None, lower=None, upper=None, uncorrected=None, mode=None)
        return self.estimate

    def checkpoint(self, now: float) -> SensorState:
        """Valid until the next scan."""
        runs = {model: run.checkpoint() for model, run in self.runners.items()}
        live = self.live.model.id if self.live else ""
        return SensorState(self.scanner.checkpoint(now), runs, self._offset, live, self.former)

    def restore(self, state: SensorState) -> None:
        self.scanner.restore(state.batches)
        same = self.live is not None and self.live.model.id == state.live
        self._offset, self.former = (state.offset, state.former) if same else (0.0, state.live or state.former)
        for model in state.runners.keys() & self.runners.keys():
            self.runners[model].restore(state.runners[model])

    def shift(self, step: float) -> None:
        self.scanner.shift(step)
        for run in self.runners.values():
            run.trail.shift(step)

    def _smoothed(self, estimate: Estimate, results: dict[str, ModelResult]) -> Estimate:
        if estimate.value is None or estimate.lower is None or estimate.upper is None:
            self._offset = 0.0
            return estimate
        self._offset *= FADING
        if (last := self.estimate) and last.model != estimate.model:
            # A model that no longer suits the config has left only its last value.
            old, offset = (results[last.model].estimate, self._offset) if last.model in results else (last, 0.0)
            self._offset = 0.0 if old.value is None else old.value + offset - estimate.value
        if abs(self._offset) <= 1e-4 * (estimate.upper - estimate.lower):
            self._offset = 0.0
            return estimate
        low, high = self.settings.limits or (-math.inf, math.inf)
        value = min(max(estimate.value + self._offset, low), high)
        # The interval stays the new model's, widened to hold the value given.
        return estimate._replace(value=value, lower=min(estimate.lower, value), upper=max(estimate.upper, value))
