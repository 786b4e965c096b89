"""The lab results behind a model's correction.

The correction depends on which results stand, and not on the order in which they came. So the corrector keeps the
recent results, each with the features of its scan, and the ensemble's state from before them. A
result that comes in order is one update of the current state. One that is late, revised or withdrawn changes the list,
and all of it is applied to that earlier state again. Its time is the horizon: a result from before it is too
late.

A faulty result stays in the list, though it teaches nothing. So a run of them lowers the status, and the first results
of a lab that later turns out to be stuck can be taken out again.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from estimand.engine.correction_state import (
    FAULTS,
    AppliedLab,
    CorrectionState,
    LabOutcome,
    Verdict,
)
from estimand.engine.evidence import Evidence
from estimand.engine.lab_checks import MAX_SCORED_LABS, LabChecks, ScoredLab, model_fails
from estimand.engine.lab_matching import MatchedLab
from estimand.engine.model import Model
from estimand.engine.types import LabResult, Reason
from estimand.models.ensemble import NORMAL_QUANTILE, EnsembleState
from estimand.models.ensemble_update import SURPRISING, UpdateResult, take_lab
from estimand.models.scan_features import ScanFeatures

REVISION_WINDOW_SECONDS = 14 * 86400.0  # seconds before the newest result
MIN_REVISABLE_LABS, MAX_REVISABLE_LABS = 30, 1000  # results after the horizon, whatever their age


class LabCorrector:
    """Applies lab results to one model's ensemble."""

    max_entries = MAX_REVISABLE_LABS

    def __init__(self, sensor: str, model: Model, checks: LabChecks) -> None:
        self._sensor = sensor
        self._model = model
        self._checks = checks
        self.state = CorrectionState.initial(model)
        self._judged: tuple[CorrectionState | None, Reason] = None, Reason.OK
        """The last state that `trouble` saw, and what its entries said."""

    def apply(self, results: list[MatchedLab]) -> list[LabOutcome]:
        """Taking a result again changes nothing, unless its scan has other features by now."""
        state = self.state
        entries = list(state.entries)
        outcomes: dict[float, LabOutcome] = {}
        first_change = len(entries)
        for lab, features in results:
            at = bisect_left(entries, lab.sampled, key=_sampled)
            known = entries[at] if at < len(entries) and entries[at].lab.sampled == lab.sampled else None
            # An impossible result is looked at again, since the config may have changed.
            is_repeat = known and known.lab.value == lab.value and known.verdict is not Verdict.IMPOSSIBLE
            if known and is_repeat and (features is None or same_scan(features, known.features)):
                outcomes[lab.sampled] = self._outcome(known)
                continue
            if known:
                del entries[at]
                first_change = min(first_change, at)
                features = features or known.features
            if refusal := self._refusal(lab, features):
                outcomes[lab.sampled] = LabOutcome(self._sensor, self._model.id, lab, refusal)
            elif features:
                entries.insert(at, AppliedLab(lab, features))
                first_change = min(first_change, at)

        if first_change < max(len(entries), len(state.entries)):
            before = list(entries)
            stuck = stuck_marks(entries, self._checks, cut_off=state.horizon > self._model.initial_state.time)
            unchanged = all(
                (entry.verdict is Verdict.STUCK) == stuck[at] for at, entry in enumerate(entries[:first_change])
            )
            if unchanged and first_change == len(state.entries):
                current, evidence = self._update(state.current, state.evidence, entries, stuck, first_change)
            else:
                current, evidence = self._update(state.at_horizon, state.evidence_at_horizon, entries, stuck, 0)
            for old, new in zip(before, entries, strict=True):
                if new.verdict != old.verdict:
                    outcomes[new.lab.sampled] = self._outcome(new)
            self.state = self._move_horizon(replace(state, entries=tuple(entries), current=current, evidence=evidence))
        return list(outcomes.values())

    def trouble(self, batch_key: float) -> Reason:
        """What the latest results say against an estimate in that batch."""
        state = self.state
        if self._judged[0] is not state:
            self._judged = state, self._judge(state.entries)
        reason, outlier = self._judged[1], state.current.outlier
        if (
            outlier
            and reason is not Reason.LAB_FAULTY
            and (self._model.kind.final or outlier.features.batch_key == batch_key)
        ):
            return Reason.LAB_DISAGREES
        return reason

    def needs_features(self, lab: LabResult) -> bool:
        """False where the result will be kept out whatever its scan was."""
        return lab.sampled > self.state.horizon and lab.value is not None and not self._model.was_fitted_on(lab.sampled)

    def _judge(self, entries: tuple[AppliedLab, ...]) -> Reason:
        # One impossible result is a slip. From the second on, the model has no lab to go by.
        if len(entries) > 1 and all(entry.verdict in FAULTS for entry in entries[-2:]):
            return Reason.LAB_FAULTY
        model = self._model
        recent = entries[-2 * MAX_SCORED_LABS :]
        used = sum(entry.verdict is Verdict.USED for entry in recent)
        # The fit's own trial counts, until there are enough new results.
        scored = list(map(ScoredLab._make, model.held_out_errors.tolist())) if used < MAX_SCORED_LABS else []
        for lab in beside_last_lab(recent, across_batches=model.kind.final):
            value, expected, held = map(model.scale.transform, (lab.value, lab.expected, lab.held))
            scored.append(ScoredLab(value - expected, value - held))
        return Reason.MODEL_FAILING if model_fails(scored, model.usual_error) else Reason.OK

    def _refusal(self, lab: LabResult, features: ScanFeatures | None) -> Verdict | None:
        """The verdict that keeps a result out of the list, if any."""
        if self._model.was_fitted_on(lab.sampled):
            return Verdict.FITTED
        if lab.sampled <= self.state.horizon:
            return Verdict.TOO_LATE
        if lab.value is None:
            return Verdict.WITHDRAWN
        if features is None:
            return Verdict.NO_INPUTS if self._checks.possible(lab.value) else Verdict.IMPOSSIBLE
        return None

    def _outcome(self, entry: AppliedLab) -> LabOutcome:
        return LabOutcome(self._sensor, self._model.id, entry.lab, entry.verdict or Verdict.USED, entry.expected)

    def _shift_and_noise(self, lab: LabResult) -> tuple[float, float]:
        """What to add to a standardised result, and to its variance, before the ensemble takes it."""
        return 0.0, 0.0

    def _interval(self, value: float, std: float) -> tuple[float, float, float]:
        """A standardised forecast as a value, a lower and an upper end in the lab's units."""
        in_units, value, half_width = self._model.scale.inverse_transform, float(value), NORMAL_QUANTILE * float(std)
        return in_units(value), in_units(value - half_width), in_units(value + half_width)

    def _update(
        self, state: EnsembleState, evidence: Evidence, entries: list[AppliedLab], stuck: list[bool], start: int
    ) -> tuple[EnsembleState, Evidence]:
        """Update the state with the entries from `start` on, and note each one's verdict in place."""
        model = self._model
        for at in range(start, len(entries)):
            lab, features = entries[at].lab, entries[at].features
            assert lab.value is not None
            if not self._checks.possible(lab.value):
                entries[at] = AppliedLab(lab, features, Verdict.IMPOSSIBLE)
                continue
            shift, noise = self._shift_and_noise(lab)
            level = model.scale.transform(lab.value) + shift
            result = take_lab(model.ensemble, state, features, level, time_error=lab.time_error, extra_noise=noise)
            value, lower, upper = self._interval(result.forecast.value - shift, result.forecast.std)
            surprising = result.z_score > SURPRISING
            if not self._checks.believable(lab.value, value, surprising=surprising):
                verdict = Verdict.IMPOSSIBLE
            elif stuck[at]:
                verdict = Verdict.STUCK
            else:
                # A grade's first result sets its offset, whatever it is, and so tells nothing of the model.
                is_a_test = features.grade is None or features.grade in state.grades
                state = result.state
                # Where the sample time is a guess, a result may be far off without telling against the model.
                if is_a_test and abs(level - result.forecast.value) <= SURPRISING * result.forecast.std:
                    evidence = evidence.borne_out(model, features, lab.value)
                elif is_a_test and surprising:
                    evidence = evidence.contradicted()
                verdict = Verdict.HELD if state.outlier else Verdict.USED
                _revise_verdicts(entries, at, result)
            entries[at] = AppliedLab(lab, features, verdict, (value, lower, upper))
        return state, evidence

    def _move_horizon(self, state: CorrectionState) -> CorrectionState:
        entries = state.entries
        closed = closed_count(entries, self.max_entries)
        if not closed:
            return state
        stuck = [entry.verdict is Verdict.STUCK for entry in entries[:closed]]
        at_horizon, evidence = self._update(
            state.at_horizon, state.evidence_at_horizon, list(entries[:closed]), stuck, 0
        )
        horizon = entries[closed - 1].lab.sampled
        return replace(
            state, horizon=horizon, at_horizon=at_horizon, evidence_at_horizon=evidence, entries=entries[closed:]
        )


def closed_count(entries: Sequence[AppliedLab], max_entries: int = MAX_REVISABLE_LABS) -> int:
    """How many of them the horizon is to pass."""
    if len(entries) <= MIN_REVISABLE_LABS:
        return 0
    old = bisect_left(entries, entries[-1].lab.sampled - REVISION_WINDOW_SECONDS, key=_sampled)
    return max(min(old, len(entries) - MIN_REVISABLE_LABS), len(entries) - max_entries)


def stuck_marks(entries: Sequence[AppliedLab], checks: LabChecks, *, cut_off: bool) -> list[bool]:
    """Marks the entries that belong to a run in which the lab was stuck.

    Where the horizon has `cut_off` the first run, that may have lost the part that gave it away.
    """
    marks = [False] * len(entries)
    breaks = [at for at in range(1, len(entries)) if not checks.repeats(entries[at].lab, entries[at - 1].lab)]
    for start, stop in pairwise([0, *breaks, len(entries)]):
        if start == 0 < stop and cut_off and entries[0].verdict is Verdict.STUCK:
            marks[:stop] = [True] * stop
        elif stop - start > 1:
            before = entries[start - 1] if start else None
            marks[start:stop] = [checks.stuck(entries[start:stop], before)] * (stop - start)
    return marks


class ComparedLab(NamedTuple):
    """A used result beside its two estimates, in the lab's units."""

    value: float
    held: float
    """The used result before it."""
    expected: float
    lower: float
    upper: float


def beside_last_lab(entries: Sequence[AppliedLab], *, across_batches: bool) -> list[ComparedLab]:
    """Nobody holds a running quality over from the last batch, so such a pair counts only `across_batches`.

    Nor does anybody hold a result over from another grade.
    """
    used = [entry for entry in entries if entry.verdict is Verdict.USED]
    return [
        ComparedLab(entry.lab.value, before.lab.value, *entry.expected)
        for before, entry in pairwise(used)
        if entry.expected and entry.lab.value is not None and before.lab.value is not None
        if across_batches or before.features.batch_key == entry.features.batch_key
        if before.features.grade == entry.features.grade
    ]


def _revise_verdicts(entries: list[AppliedLab], at: int, result: UpdateResult) -> None:
    """The entry at `at` may have confirmed the outlier before it, or have undone several."""
    earlier = [one for one in range(at) if entries[one].verdict not in FAULTS] if result.confirmed else []
    if earlier:
        entries[earlier[-1]] = replace(entries[earlier[-1]], verdict=Verdict.USED)
    for undone in range(bisect_right(entries, result.undone_after, key=lambda entry: entry.features.time), at):
        if entries[undone].verdict not in FAULTS:
            entries[undone] = replace(entries[undone], verdict=Verdict.HELD)


def same_scan(one: ScanFeatures, other: ScanFeatures) -> bool:
    """But for the rounding by which features differ once they have been rebuilt from the record."""
    same_context = (one.batch_key, one.unreliable, one.grade) == (other.batch_key, other.unreliable, other.grade)
    return bool(same_context and np.allclose(one.row, other.row, rtol=1e-6, atol=1e-6))


def _sampled(entry: AppliedLab) -> float:
    return entry.lab.sampled
