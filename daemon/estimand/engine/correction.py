"""The labs behind a model's correction.

The correction depends on which results stand, not on the order in which they came: a late, revised or withdrawn
one refolds the rest from a checkpoint. That checkpoint is the horizon, and a result from before it is too late.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from estimand.engine.model import Model
from estimand.engine.types import LabResult
from estimand.models.ensemble import NORMAL_QUANTILE, EnsembleState, ScanFeatures

HORIZON = 14 * 86400.0  # before the newest result
MIN_OPEN, MAX_OPEN = 30, 1000  # results after the checkpoint, whatever their age


class Verdict(StrEnum):
    USED = "used"
    HELD = "held"
    """Far from the estimate; it counts only if the next results bear it out."""
    WITHDRAWN = "withdrawn"
    FITTED = "fitted"
    """The model was fitted on it."""
    TOO_LATE = "too_late"
    NO_INPUTS = "no_inputs"
    """The sensor had no estimate at the sample time."""
    IMPOSSIBLE = "impossible"
    """Outside the tag's range or the sensor's limits, or not positive on a log scale."""


class LabOutcome(NamedTuple):
    """What became of a lab result. A later outcome for the same result replaces this one."""

    sensor: str
    model: str
    lab: LabResult
    verdict: Verdict
    expected: tuple[float, float, float] | None = None
    """The value, lower and upper end that the earlier results gave for the sample time."""


@dataclass(frozen=True, eq=False)
class AppliedLab:
    lab: LabResult
    moment: ScanFeatures
    verdict: Verdict | None = None
    """None until it is folded."""
    expected: tuple[float, float, float] | None = None


@dataclass(frozen=True, eq=False)
class CorrectionState:
    horizon: float
    checkpoint: EnsembleState
    entries: tuple[AppliedLab, ...]
    """The results after the horizon, in the order of their sample times."""
    belief: EnsembleState


class LabCorrector:
    def __init__(self, sensor: str, model: Model) -> None:
        self._sensor, self._model = sensor, model
        self.state = CorrectionState(model.initial_state.time, model.initial_state, (), model.initial_state)

    def take(self, results: list[tuple[LabResult, ScanFeatures | Verdict]]) -> list[LabOutcome]:
        """Each result comes with its scan, or with the verdict that keeps it out. Taking one again changes nothing."""
        state, entries, outcomes = self.state, list(self.state.entries), {}
        first_change = len(entries)
        for lab, scan in results:
            at = bisect_left(entries, lab.sampled, key=lambda entry: entry.lab.sampled)
            known = entries[at] if at < len(entries) and entries[at].lab.sampled == lab.sampled else None
            if known and scan is Verdict.NO_INPUTS:
                scan = known.moment
            if known and known.lab.value == lab.value:
                outcomes[lab.sampled] = self._outcome(known)
                continue
            if lab.sampled <= state.horizon and scan is not Verdict.FITTED:
                scan = Verdict.TOO_LATE
            if isinstance(scan, Verdict):
                outcomes[lab.sampled] = LabOutcome(self._sensor, self._model.id, lab, scan)
            if known or isinstance(scan, ScanFeatures):
                entries[at : at + bool(known)] = [AppliedLab(lab, scan)] if isinstance(scan, ScanFeatures) else []
                first_change = min(first_change, at)
        if first_change < max(len(entries), len(state.entries)):
            start = first_change if first_change == len(state.entries) else 0
            before = list(entries)
            belief = self._fold(state.belief if start else state.checkpoint, entries, start)
            changed = (new for old, new in zip(before, entries, strict=True) if new.verdict != old.verdict)
            outcomes |= {entry.lab.sampled: self._outcome(entry) for entry in changed}
            self.state = self._close_old(replace(state, entries=tuple(entries), belief=belief))
        return list(outcomes.values())

    def _outcome(self, entry: AppliedLab) -> LabOutcome:
        return LabOutcome(self._sensor, self._model.id, entry.lab, entry.verdict or Verdict.USED, entry.expected)

    def _fold(self, belief: EnsembleState, entries: list[AppliedLab], start: int) -> EnsembleState:
        """Fold the entries from `start` on, and note each one's verdict in place."""
        ensemble, scale = self._model.ensemble, self._model.scale
        for at in range(start, len(entries)):
            entry = entries[at]
            assert entry.lab.value is not None
            belief, forecast, confirmed, undone_after = ensemble.fold(
                belief, entry.moment, scale.transform(entry.lab.value)
            )
            half = NORMAL_QUANTILE * forecast.deviation
            value, lower, upper = (scale.inverse_transform(forecast.value + side) for side in (0, -half, half))
            verdict = Verdict.HELD if belief.suspect else Verdict.USED
            entries[at] = replace(entry, verdict=verdict, expected=(value, lower, upper))
            if confirmed and at:
                entries[at - 1] = replace(entries[at - 1], verdict=Verdict.USED)
            for early in range(bisect_right(entries, undone_after, key=lambda one: one.moment.time), at):
                entries[early] = replace(entries[early], verdict=Verdict.HELD)
        return belief

    def _close_old(self, state: CorrectionState) -> CorrectionState:
        entries = state.entries
        if len(entries) <= MIN_OPEN:
            return state
        old = bisect_left(entries, entries[-1].lab.sampled - HORIZON, key=lambda entry: entry.lab.sampled)
        if not (closed := max(min(old, len(entries) - MIN_OPEN), len(entries) - MAX_OPEN)):
            return state
        checkpoint = self._fold(state.checkpoint, list(entries[:closed]), 0)
        return CorrectionState(entries[closed - 1].lab.sampled, checkpoint, entries[closed:], state.belief)
