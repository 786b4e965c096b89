"""The lab results behind a model's correction.

The correction depends on which results stand, and not on the order in which they came. So the corrector keeps the
recent results, each with the features of its scan, and the ensemble's state from before them. A
result that comes in order is one update of the current state. One that is late, revised or withdrawn changes the list,
and all of it is applied to that earlier state again. Its time is the horizon: a result from before it is too
late.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from estimand.engine.model import Model
from estimand.engine.types import LabResult
from estimand.models.ensemble import NORMAL_QUANTILE, EnsembleState, ScanFeatures

REVISION_WINDOW_SECONDS = 14 * 86400.0  # seconds before the newest result
MIN_REVISABLE_LABS, MAX_REVISABLE_LABS = 30, 1000  # results after the horizon, whatever their age


class Verdict(StrEnum):
    """What a model made of a lab result."""

    USED = "used"
    HELD = "held"
    """Far from the estimate, and not borne out by the results after it, so far."""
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
    """A result after the horizon."""

    lab: LabResult
    features: ScanFeatures
    verdict: Verdict | None = None
    """None until it has been applied."""
    expected: tuple[float, float, float] | None = None


@dataclass(frozen=True, eq=False)
class CorrectionState:
    """All that is saved of a model's correction."""

    horizon: float
    at_horizon: EnsembleState
    """With the results up to the horizon."""
    entries: tuple[AppliedLab, ...]
    """The results after the horizon, in the order of their sample times."""
    current: EnsembleState
    """With all of them."""


class LabCorrector:
    """Applies lab results to one model's ensemble."""

    def __init__(self, sensor: str, model: Model) -> None:
        self._sensor = sensor
        self._model = model
        self.state = CorrectionState(model.initial_state.time, model.initial_state, (), model.initial_state)

    def apply(self, results: list[tuple[LabResult, ScanFeatures | Verdict]]) -> list[LabOutcome]:
        """Each result comes with its scan, or with the verdict that keeps it out. Taking one again changes nothing."""
        state = self.state
        entries = list(state.entries)
        outcomes: dict[float, LabOutcome] = {}
        first_change = len(entries)
        for lab, scan in results:
            at = bisect_left(entries, lab.sampled, key=_sampled)
            known = entries[at] if at < len(entries) and entries[at].lab.sampled == lab.sampled else None
            if known and known.lab.value == lab.value:
                outcomes[lab.sampled] = self._outcome(known)
                continue
            if known:
                del entries[at]
                first_change = min(first_change, at)
                if scan is Verdict.NO_INPUTS:
                    scan = known.features
            if lab.sampled <= state.horizon and scan is not Verdict.FITTED:
                scan = Verdict.TOO_LATE
            if isinstance(scan, Verdict):
                outcomes[lab.sampled] = LabOutcome(self._sensor, self._model.id, lab, scan)
            else:
                entries.insert(at, AppliedLab(lab, scan))
                first_change = min(first_change, at)

        if first_change < max(len(entries), len(state.entries)):
            before = list(entries)
            if first_change == len(state.entries):
                current = self._update(state.current, entries, first_change)
            else:
                current = self._update(state.at_horizon, entries, 0)
            for old, new in zip(before, entries, strict=True):
                if new.verdict != old.verdict:
                    outcomes[new.lab.sampled] = self._outcome(new)
            self.state = self._move_horizon(CorrectionState(state.horizon, state.at_horizon, tuple(entries), current))
        return list(outcomes.values())

    def _outcome(self, entry: AppliedLab) -> LabOutcome:
        return LabOutcome(self._sensor, self._model.id, entry.lab, entry.verdict or Verdict.USED, entry.expected)

    def _update(self, state: EnsembleState, entries: list[AppliedLab], start: int) -> EnsembleState:
        """Update the state with the entries from `start` on, and note each one's verdict in place."""
        ensemble, scale = self._model.ensemble, self._model.scale
        for at in range(start, len(entries)):
            lab, features = entries[at].lab, entries[at].features
            assert lab.value is not None
            state, forecast, confirmed, undone_after = ensemble.update(state, features, scale.transform(lab.value))
            interval = forecast.value + NORMAL_QUANTILE * forecast.std * np.array([0.0, -1.0, 1.0])
            value, lower, upper = scale.inverse_transform(interval).tolist()
            verdict = Verdict.HELD if state.outlier else Verdict.USED
            entries[at] = AppliedLab(lab, features, verdict, (value, lower, upper))
            if confirmed and at:
                entries[at - 1] = replace(entries[at - 1], verdict=Verdict.USED)
            for undone in range(bisect_right(entries, undone_after, key=lambda entry: entry.features.time), at):
                entries[undone] = replace(entries[undone], verdict=Verdict.HELD)
        return state

    def _move_horizon(self, state: CorrectionState) -> CorrectionState:
        entries = state.entries
        if len(entries) <= MIN_REVISABLE_LABS:
            return state
        old = bisect_left(entries, entries[-1].lab.sampled - REVISION_WINDOW_SECONDS, key=_sampled)
        closed = max(min(old, len(entries) - MIN_REVISABLE_LABS), len(entries) - MAX_REVISABLE_LABS)
        if not closed:
            return state
        at_horizon = self._update(state.at_horizon, list(entries[:closed]), 0)
        return CorrectionState(entries[closed - 1].lab.sampled, at_horizon, entries[closed:], state.current)


def _sampled(entry: AppliedLab) -> float:
    return entry.lab.sampled
